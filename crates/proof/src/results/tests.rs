//! The binary's tests run the real runners. These cases are the ones that are hard to bring about there.

use super::*;

const RUNNING: &str = "     Running unittests src/lib.rs (target/debug/deps/calc-c6626fb655a8d231)\n\nrunning 2 tests\n";

fn outcomes(format: &str, text: &str) -> Vec<(String, Outcome)> {
    let results = read(format, text, "/view");
    results
        .iter()
        .map(|result| (result.id(), result.outcome))
        .collect()
}

fn expected<const N: usize>(pairs: [(&str, Outcome); N]) -> Vec<(String, Outcome)> {
    pairs.map(|(id, outcome)| (id.into(), outcome)).into()
}

#[test]
fn what_a_failed_rust_test_prints_is_no_result() {
    let text = format!(
        "{RUNNING}test a ... FAILED\n\nfailures:\n\n---- a stdout ----\ntest fake ... ok\n\n\
         failures:\n    a\n\ntest result: FAILED. 0 passed; 1 failed\n"
    );
    assert_eq!(
        outcomes("libtest", &text),
        expected([("calc::a", Outcome::Failed)])
    );
}

#[test]
fn a_rust_test_may_print_before_its_outcome() {
    let text =
        format!("{RUNNING}test a ... hello\nok\nnoisetest b ... ok\n\ntest result: ok. 2 passed\n");
    let both = expected([("calc::a", Outcome::Passed), ("calc::b", Outcome::Passed)]);
    assert_eq!(outcomes("libtest", &text), both);
}

#[test]
fn a_rust_program_that_ends_early_has_not_loaded() {
    let found = outcomes("libtest", &format!("{RUNNING}test a ... ok\n"));
    assert_eq!(
        found,
        expected([("calc::a", Outcome::Passed), ("calc", Outcome::NotLoaded)])
    );
}

#[test]
fn a_doc_test_keeps_its_id_when_its_line_moves() {
    let at_line = |line| {
        format!(
            "   Doc-tests calc\nrunning 1 test\ntest src/lib.rs - A<T>::f (line {line}) ... ok\ntest result: ok.\n"
        )
    };
    let id = expected([("src/lib.rs::A<T>::f - doc test", Outcome::Passed)]);
    assert_eq!(outcomes("libtest", &at_line(3)), id);
    assert_eq!(outcomes("libtest", &at_line(9)), id);
}

#[test]
fn a_go_package_that_panics_has_not_run_all_its_tests() {
    let text = r#"{"Action":"output","Package":"m","Test":"TestA","Output":"panic: boom\n"}
{"Action":"fail","Package":"m","Test":"TestA"}
{"Action":"fail","Package":"m"}"#;
    assert_eq!(
        outcomes("go", text),
        expected([("m::TestA", Outcome::Failed), ("m", Outcome::NotLoaded)])
    );
}

#[test]
fn a_report_of_vitest_is_read_as_one_of_jest() {
    let text = r#"{"testResults": [
        {"name": "/view/a.test.ts", "status": "passed", "assertionResults": [
            {"ancestorTitles": ["sum"], "title": "adds", "status": "passed"},
            {"ancestorTitles": [], "title": "later", "status": "todo"}]},
        {"name": "/view/b.test.ts", "status": "failed", "message": "no module", "assertionResults": []}]}"#;
    let all = [
        ("a.test.ts::sum::adds", Outcome::Passed),
        ("a.test.ts::later", Outcome::Skipped),
        ("b.test.ts", Outcome::NotLoaded),
    ];
    assert_eq!(outcomes("vitest", text), expected(all));
}

#[test]
fn a_damaged_file_gives_no_results() {
    for format in [
        "lines", "libtest", "nextest", "go", "jest", "ctest", "junit",
    ] {
        assert_eq!(
            outcomes(format, "{\"name\": 5\n<testsuite\n\0"),
            [],
            "{format}"
        );
    }
}

#[test]
fn titles_that_differ_in_a_number_are_of_one_function() {
    let titled = |name: &str| TestResult {
        runner: Runner::Mocha,
        name: name.into(),
        ..TestResult::default()
    };
    assert_eq!(
        titled("stores 3fa85f64-5717").function_key(),
        titled("stores 9c1d77e0-b3fc").function_key()
    );
}
