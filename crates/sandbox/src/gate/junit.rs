//! Counts the tests in a JUnit report.
//!
//! The code under test writes the report, so it is read as a stream: no nesting can overflow the
//! stack, and no entity is expanded. Test cases are counted; totals are believed only when worse.

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use gatework_core::record::{FailedTest, Tests};

const MAX_NAMED: usize = 100;
const MAX_TEXT_BYTES: usize = 1000;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum TestOutcome {
    Passed,
    Skipped,
    Failed,
    Error,
}

/// The error completes "the report …".
pub fn add(tests: &mut Tests, report: &[u8]) -> Result<(), String> {
    let text = encoding_rs::UTF_8.decode(report).0;
    let mut reader = Reader::from_str(&text);
    reader.config_mut().expand_empty_elements = true;
    let (mut depth, mut has_suite, mut claims_failure) = (0usize, false, false);
    let bad_before = tests.failed + tests.errors;
    // The open test case and its depth.
    let mut case: Option<(FailedTest, TestOutcome, usize)> = None;
    let mut wants_message = false;
    loop {
        match reader
            .read_event()
            .map_err(|error| format!("is not valid XML: {error}"))?
        {
            Event::Start(tag) => {
                depth += 1;
                let outcome = match tag.local_name().as_ref() {
                    "testsuite" | "testsuites" if case.is_none() => {
                        has_suite = true;
                        claims_failure |= ["failures", "errors"]
                            .iter()
                            .any(|name| attribute(&tag, name).parse().unwrap_or(0u64) > 0);
                        continue;
                    }
                    "testcase" if case.is_none() => {
                        case = Some((named(&tag), status(&tag), depth));
                        continue;
                    }
                    "failure" => TestOutcome::Failed,
                    "error" => TestOutcome::Error,
                    "skipped" => TestOutcome::Skipped,
                    _ => continue,
                };
                match &mut case {
                    Some((test, worst, at)) if depth == *at + 1 && outcome > *worst => {
                        (*worst, test.message) = (outcome, attribute(&tag, "message"));
                        wants_message = test.message.is_empty();
                    }
                    None => claims_failure |= outcome > TestOutcome::Skipped,
                    Some(_) => {}
                }
            }
            Event::Text(text) if wants_message => extend_message(&mut case, &text.xml10_content()),
            Event::CData(text) if wants_message => extend_message(&mut case, &text.xml10_content()),
            Event::GeneralRef(name) if wants_message => {
                let entity = format!("&{};", name.xml10_content());
                extend_message(
                    &mut case,
                    &quick_xml::escape::unescape(&entity).unwrap_or_default(),
                );
            }
            Event::End(_) => {
                if let Some((test, outcome, _)) = case.take_if(|(_, _, at)| *at == depth) {
                    count(tests, test, outcome);
                }
                (depth, wants_message) = (depth.saturating_sub(1), false);
            }
            Event::Eof if depth > 0 => return Err("is cut short".into()),
            Event::Eof if !has_suite => return Err("has no test suite".into()),
            Event::Eof => break,
            _ => {}
        }
    }
    if claims_failure && tests.failed + tests.errors == bad_before {
        let message = "the report counts a failure outside any test case".into();
        count(
            tests,
            FailedTest {
                class: String::new(),
                name: "the test suite".into(),
                message,
            },
            TestOutcome::Error,
        );
    }
    Ok(())
}

fn named(tag: &BytesStart) -> FailedTest {
    FailedTest {
        class: attribute(tag, "classname"),
        name: attribute(tag, "name"),
        message: String::new(),
    }
}

/// GoogleTest and CTest mark some outcomes only by an attribute.
fn status(tag: &BytesStart) -> TestOutcome {
    match attribute(tag, "status").as_str() {
        "notrun" | "skipped" | "disabled" => TestOutcome::Skipped,
        _ => TestOutcome::Passed,
    }
}

fn count(tests: &mut Tests, test: FailedTest, outcome: TestOutcome) {
    *match outcome {
        TestOutcome::Passed => &mut tests.passed,
        TestOutcome::Skipped => &mut tests.skipped,
        TestOutcome::Failed => &mut tests.failed,
        TestOutcome::Error => &mut tests.errors,
    } += 1;
    tests
        .passes
        .extend((outcome == TestOutcome::Passed).then(|| test.full_name()));
    if outcome > TestOutcome::Skipped && tests.failures.len() < MAX_NAMED {
        tests.failures.push(FailedTest {
            message: test.message.trim().into(),
            ..test
        });
    }
}

fn extend_message(case: &mut Option<(FailedTest, TestOutcome, usize)>, text: &str) {
    if let Some((test, ..)) = case {
        test.message.push_str(
            &text[..text.floor_char_boundary(MAX_TEXT_BYTES.saturating_sub(test.message.len()))],
        );
    }
}

fn attribute(tag: &BytesStart, name: &str) -> String {
    let Ok(Some(attribute)) = tag.try_get_attribute(name) else {
        return String::new();
    };
    let value = attribute
        .normalized_value(XmlVersion::Implicit1_0)
        .unwrap_or(attribute.value.clone());
    value[..value.floor_char_boundary(MAX_TEXT_BYTES)].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(report: impl AsRef<[u8]>) -> Result<Tests, String> {
        let mut tests = Tests::default();
        add(&mut tests, report.as_ref()).map(|()| tests)
    }

    fn counts(report: impl AsRef<[u8]>) -> [usize; 4] {
        let tests = read(report).unwrap();
        [tests.passed, tests.failed, tests.errors, tests.skipped]
    }

    #[test]
    fn reports_of_real_runners_are_read() {
        for (report, name, message) in [
            (
                include_str!("junit_samples/pytest.xml"),
                "test_sample::test_fails",
                "assert 1 < 0",
            ),
            (
                include_str!("junit_samples/nextest.xml"),
                "sample::fails",
                "panicked",
            ),
            (
                include_str!("junit_samples/node.xml"),
                "test::fails",
                "1 < 0",
            ),
        ] {
            let tests = read(report).unwrap();
            assert_eq!((tests.passed, tests.failed), (2, 1), "{name}");
            assert_eq!(tests.failures[0].full_name(), name);
            assert!(
                tests.failures[0].message.contains(message),
                "{:?}",
                tests.failures[0]
            );
        }
    }

    #[test]
    fn cases_are_counted_wherever_they_are_nested_and_the_worst_outcome_wins() {
        let report = "<testsuites tests='99'><testsuite><testsuite><testcase name='a'/></testsuite>
            <testcase name='b'><skipped/><failure>x &lt; <![CDATA[y]]></failure></testcase>
            <testcase name='c'><flakyFailure/><system-out><error/></system-out></testcase>
            <testcase name='d' status='notrun'/><testcase name='e'><error/></testcase></testsuite></testsuites>";
        assert_eq!(counts(report), [2, 1, 1, 1]);
        assert_eq!(read(report).unwrap().failures[0].message, "x < y");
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
    fn odd_encodings_and_deep_nesting_are_read() {
        let report = "\u{feff}<testsuite><testcase name='é'/></testsuite>";
        assert_eq!(
            counts(Vec::from_iter(
                report.encode_utf16().flat_map(u16::to_le_bytes)
            )),
            [1, 0, 0, 0]
        );
        assert_eq!(
            counts(b"<testsuite><testcase name='\xe9\x1b'/></testsuite>"),
            [1, 0, 0, 0]
        );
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
            ("<testsuite><testcase name='a'/>", "is cut short"),
            ("<testsuite></testcase>", "is not valid XML"),
        ] {
            assert!(read(report).unwrap_err().starts_with(problem), "{report}");
        }
    }
}
