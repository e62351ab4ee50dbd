use gatework_core::record::Tests;

use crate::results::count;

fn read(report: impl AsRef<[u8]>) -> Result<Tests, String> {
    let results = super::read(report.as_ref())?;
    Ok(count(&results.unwrap_or_default()))
}

/// Returns how many tests passed, failed, had an error and were skipped.
fn counts(report: impl AsRef<[u8]>) -> [usize; 4] {
    let tests = read(report).unwrap();
    [tests.passed, tests.failed, tests.errors, tests.skipped]
}

#[test]
fn reports_of_real_runners_are_read() {
    for (report, name, message) in [
        (
            include_str!("samples/pytest.xml"),
            "test_sample::test_fails",
            "assert 1 < 0",
        ),
        (
            include_str!("samples/nextest.xml"),
            "sample::fails",
            "panicked",
        ),
        (include_str!("samples/node.xml"), "test::fails", "1 < 0"),
    ] {
        let tests = read(report).unwrap();
        assert_eq!(tests.passed, 2, "{name}");
        assert_eq!(tests.failed, 1, "{name}");
        assert_eq!(tests.failures[0].full_name(), name);
        assert!(
            tests.failures[0].message.contains(message),
            "{:?}",
            tests.failures[0]
        );
    }
}

#[test]
fn cases_are_counted_wherever_they_are_nested() {
    let report = "<testsuites tests='99'><testsuite>
        <testsuite><testcase name='a'/></testsuite><testcase name='b'><error/></testcase>
        </testsuite></testsuites>";
    assert_eq!(counts(report), [1, 0, 1, 0]);
}

#[test]
fn the_worst_outcome_of_a_case_wins() {
    let report = "<testsuite><testcase><skipped/><failure/></testcase></testsuite>";
    assert_eq!(counts(report), [0, 1, 0, 0]);
}

#[test]
fn only_a_direct_child_of_a_case_gives_its_outcome() {
    let case = "<testcase><flakyFailure/><system-out><error/></system-out></testcase>";
    assert_eq!(
        counts(format!("<testsuite>{case}</testsuite>")),
        [1, 0, 0, 0]
    );
}

#[test]
fn an_attribute_can_mark_a_case_as_skipped() {
    let report = "<testsuite><testcase status='notrun'/></testsuite>";
    assert_eq!(counts(report), [0, 0, 0, 1]);
}

#[test]
fn a_failure_without_a_message_is_described_by_its_text() {
    let case = "<testcase><skipped/><failure>x &lt; <![CDATA[y]]></failure></testcase>";
    let tests = read(format!("<testsuite>{case}</testsuite>")).unwrap();
    assert_eq!(tests.failures[0].message, "x < y");
}

#[test]
fn a_failure_that_only_the_suite_knows_of_counts() {
    assert_eq!(
        counts("<testsuite errors='1'><testcase name='a'/></testsuite>"),
        [1, 0, 1, 0]
    );
    assert_eq!(
        counts("<testsuite><error/><testcase name='a'/></testsuite>"),
        [1, 0, 1, 0]
    );
}

#[test]
fn a_report_in_utf16_is_read() {
    let report = "\u{feff}<testsuite><testcase name='é'/></testsuite>";
    let bytes: Vec<_> = report.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(counts(bytes), [1, 0, 0, 0]);
}

#[test]
fn malformed_bytes_change_no_count() {
    let report = b"<testsuite><testcase name='\xe9\x1b'/></testsuite>";
    assert_eq!(counts(report), [1, 0, 0, 0]);
}

#[test]
fn deep_nesting_is_read() {
    let deep = format!(
        "{}<testcase/>{}",
        "<testsuite>".repeat(50_000),
        "</testsuite>".repeat(50_000)
    );
    assert_eq!(counts(deep), [1, 0, 0, 0]);
}

#[test]
fn what_is_no_whole_report_is_refused() {
    for (report, problem) in [
        ("", "has no test suite"),
        ("All tests pass", "has no test suite"),
        ("<testcase><failure/></testcase>", "has no test suite"),
        ("<testsuite><testcase name='a'/>", "is cut short"),
        ("<testsuite></testcase>", "is not valid XML"),
    ] {
        assert!(read(report).unwrap_err().starts_with(problem), "{report}");
    }
}

#[test]
fn a_todo_test_of_node_is_skipped_though_it_fails() {
    assert_eq!(counts(include_str!("samples/node_todo.xml")), [3, 0, 0, 2]);
}

#[test]
fn a_test_that_surefire_ran_until_it_passed_is_one_pass() {
    let report = include_str!("samples/surefire_reruns.xml");
    assert_eq!(counts(report), [2, 0, 0, 0]);
}

#[test]
fn a_total_of_failures_that_reruns_do_not_explain_counts() {
    let report =
        "<testsuite failures='1' errors='1'><testcase><flakyFailure/></testcase></testsuite>";
    assert_eq!(counts(report), [1, 0, 1, 0]);
}

#[test]
fn each_test_that_pytest_ran_again_counts_once_as_it_ended() {
    let tests = read(include_str!("samples/pytest_reruns.xml")).unwrap();
    assert_eq!(
        Vec::from_iter(tests.passes),
        ["test_sum::test_adds", "test_sum::test_plain"]
    );
    assert_eq!([tests.passed, tests.failed], [2, 1]);
}

#[test]
fn a_test_that_gotestsum_ran_until_it_passed_is_one_pass() {
    let report = include_str!("samples/gotestsum_reruns.xml");
    assert_eq!(counts(report), [2, 0, 0, 0]);
}

#[test]
fn a_passing_test_of_the_same_name_hides_no_failure() {
    let cases = "<testcase name='a'><failure/></testcase><testcase name='a'/>";
    let report = |total: usize| format!("<testsuite tests='{total}'>{cases}</testsuite>");
    assert_eq!(counts(report(2)), [1, 1, 0, 0]);
    assert_eq!(counts(report(1)), [0, 1, 0, 0]);
}

#[test]
fn a_setup_script_of_nextest_is_no_test() {
    let tests = read(include_str!("samples/nextest_setup.xml")).unwrap();
    assert_eq!(
        Vec::from_iter(tests.passes),
        ["sample::flaky", "sample::plain"]
    );
}

#[test]
fn a_setup_script_that_fails_is_an_error() {
    let report = "<testsuite name='@setup-script:seed'><testcase><failure/></testcase></testsuite>";
    assert_eq!(counts(report), [0, 0, 1, 0]);
}

#[test]
fn a_file_that_cannot_load_is_an_error() {
    let failed = |attributes: &str| {
        format!("<testsuite><testcase {attributes}><failure/></testcase></testsuite>")
    };
    for report in [
        include_str!("samples/node_load_failure.xml"),
        include_str!("samples/gotestsum_build_failure.xml"),
        &failed("classname='src/add.test.ts' name='src/add.test.ts'"),
        &failed("classname='example.com/m' name='[build failed]'"),
    ] {
        assert_eq!(counts(report), [0, 0, 1, 0], "{report}");
    }
}

#[test]
fn a_test_whose_name_ends_like_a_file_is_still_a_test() {
    let failure = "<failure type='testCodeFailure' message='1 == 2'/>";
    let case = format!("<testcase classname='test' name='loads add.js'>{failure}</testcase>");
    assert_eq!(
        counts(format!("<testsuites>{case}</testsuites>")),
        [0, 1, 0, 0]
    );
}
