//! Compares checked-out trees, and the way back, with what git itself does.

use gatework_core::pipeline::glob::PathSet;
use gatework_core::plan::Scope;

use crate::test_support::{Bench, sh};

/// Writes files with each kind of line end, under each way to spell the attributes.
const FILES: &str = r#"mkdir -p sub/deep plain
    printf '[attr]dos text eol=crlf\n*.a text\n*.b text eol=crlf\n*.c text=auto eol=crlf\n*.d eol=crlf
        *.e -text eol=crlf\n*.f dos\n*.g crlf\n*.h text=auto\n*.i eol=lf\nsub/*.j binary eol=crlf\n' > .gitattributes
    printf '*.b eol=lf\n/*.a eol=crlf\n' > sub/.gitattributes
    for folder in . sub sub/deep plain; do for ending in a b c d e f g h i j k; do
        printf 'one\ntwo\n' > $folder/lf.$ending; printf 'one\r\ntwo\r\n' > $folder/crlf.$ending
        printf 'one\r\ntwo\n\r' > $folder/mixed.$ending; printf '\000\r\n\n' > $folder/binary.$ending
    done; done"#;

#[test]
fn line_ends_are_stored_and_checked_out_as_git_does_it() {
    let bench = Bench::new();
    let with_git = format!(
        "git init -q one; cd one; {FILES}; git add -A 2> /dev/null; git write-tree
        git checkout-index -a --prefix=../two/; cd ../two; git init -q
        echo '* -text' > .git/info/attributes; git add -A; git write-tree"
    );
    let stored = bench.tree(FILES);
    let on_disk = bench
        .objects
        .checked_out(stored, &Scope::default())
        .unwrap();
    assert_ne!(stored, on_disk);
    assert_eq!(
        format!("{stored}\n{on_disk}\n"),
        sh(bench.folder.path(), &with_git)
    );
}

#[test]
fn attributes_outside_the_scope_still_count() {
    let bench = Bench::new();
    let tree = bench.tree("echo '*.bat eol=crlf' > .gitattributes; mkdir a; echo hi > a/run.bat");
    let folder = PathSet::of(&["a"]);
    let scope = Scope {
        keep: Some(vec![&folder]),
        ..Scope::default()
    };
    let view = bench.objects.checked_out(tree, &scope).unwrap();
    assert_eq!(
        bench.changed(bench.objects.empty_tree(), view),
        ["+a/run.bat"]
    );
    assert_eq!(bench.text(view, "a/run.bat"), "hi\r\n");
}

#[test]
fn a_converted_file_is_no_change_until_its_text_changes() {
    let bench = Bench::new();
    let tree = bench.tree("echo '* eol=crlf' > .gitattributes; echo hi | tee a b c");
    let script =
        r#"test -z "$(git status --porcelain)"; touch a; echo hi > b; printf 'more\r\n' >> c"#;
    let output = bench.after(tree, script);
    assert_eq!(bench.changed(tree, output), ["~c"]);
    assert_eq!(bench.text(output, "c"), "hi\nmore\n");
}

#[test]
fn with_text_auto_a_file_that_was_stored_with_crlf_keeps_it() {
    let bench = Bench::new();
    let old = bench.tree(r"printf 'a\r\n' > old");
    let script = r"echo '* text=auto' > .gitattributes; printf 'b\r\n' | tee -a old new";
    let output = bench.after(old, script);
    assert_eq!(bench.text(output, "old"), "a\r\nb\r\n");
    assert_eq!(bench.text(output, "new"), "b\n");
}
