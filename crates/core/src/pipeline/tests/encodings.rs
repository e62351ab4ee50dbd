//! A file gives the same pipeline however an editor saved it, or else a clear error.

use super::{Checkout, HEAD};

fn clean_text() -> String {
    format!("{HEAD}nodes:\n  größe:\n    owns: a\n    task: |\n      one\n      two\n")
}

fn windows_text() -> String {
    format!("\u{feff}{}", clean_text().replace('\n', "\r\n"))
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[track_caller]
fn assert_same_pipeline(bytes: impl AsRef<[u8]>) {
    let (definition, from_disk) = Checkout::new(bytes).read().unwrap();
    for pipeline in [from_disk, definition.parse().unwrap()] {
        assert_eq!(pipeline.nodes[0].name.as_str(), "größe");
        assert_eq!(pipeline.nodes[0].task, "one\ntwo");
    }
}

#[test]
fn utf8_as_windows_saves_it_is_read() {
    assert_same_pipeline(windows_text());
}

#[test]
fn a_second_byte_order_mark_changes_nothing() {
    assert_same_pipeline(format!("\u{feff}{}", windows_text()));
}

#[test]
fn utf16_with_a_byte_order_mark_is_read() {
    assert_same_pipeline(utf16(&windows_text(), u16::to_le_bytes));
    assert_same_pipeline(utf16(&windows_text(), u16::to_be_bytes));
}

#[test]
fn a_carriage_return_alone_ends_a_line() {
    assert_same_pipeline(clean_text().replace('\n', "\r"));
}

#[test]
fn the_last_line_needs_no_line_end() {
    assert_same_pipeline(clean_text().trim_end());
}

#[test]
fn document_markers_change_nothing() {
    assert_same_pipeline(format!("%YAML 1.2\n---\n{}...\n", clean_text()));
    assert_same_pipeline(format!("---\n{}---\n", clean_text()));
}

#[test]
fn saving_a_file_in_another_encoding_keeps_its_digest() {
    let digest = |bytes: &[u8]| Checkout::new(bytes).read().unwrap().0.digest();
    assert_eq!(
        digest(&utf16(&windows_text(), u16::to_le_bytes)),
        digest(clean_text().as_bytes())
    );
}

#[test]
fn a_pipeline_in_latin_1_is_refused_by_name() {
    let checkout = Checkout::new(b"name: a\nobjective: gr\xf6\xdfe\n");
    assert_eq!(
        checkout.pipeline().unwrap_err().to_string(),
        "can't read p.yaml: line 2 is not UTF-8 text; save it as UTF-8"
    );
}

#[test]
fn a_contract_in_latin_1_is_refused_by_name() {
    let checkout = Checkout::new(format!("{HEAD}nodes: {{a: {{owns: a, contract: c.yaml}}}}"))
        .with_file("c.yaml", b"checks: echo gr\xf6\xdfe\n");
    assert_eq!(
        checkout.pipeline().unwrap_err().listed[0].message,
        "can't read c.yaml: line 1 is not UTF-8 text; save it as UTF-8"
    );
}

#[test]
fn utf16_without_a_byte_order_mark_is_refused_by_name() {
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let checkout = Checkout::new(utf16(HEAD, to_bytes));
        assert_eq!(
            checkout.pipeline().unwrap_err().to_string(),
            "can't read p.yaml: line 1 is not UTF-8 text; save it as UTF-8"
        );
    }
}
