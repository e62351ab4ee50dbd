//! Counts the tests in a JUnit report.
//!
//! The code under test writes the report, so it is read as a stream: no nesting can overflow the
//! stack, and no entity is expanded. Test cases are counted one by one. A suite's totals are believed
//! only when they are worse.

use gatework_core::record::{FailedTest, Tests};
use gatework_core::text::decode;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

const MAX_NAMED_FAILURES: usize = 100;
const MAX_TEXT_BYTES: usize = 1000;

/// Adds a report's tests to the counts. The error completes "the report …".
pub fn add_report(tests: &mut Tests, report: &[u8]) -> Result<(), String> {
    // Tests print any bytes into a report, and a few malformed ones change no count.
    let text = decode(report).text;
    let mut reader = Reader::from_str(&text);
    reader.config_mut().expand_empty_elements = true;
    let mut counter = TestCounter::new(tests);
    loop {
        let event = reader
            .read_event()
            .map_err(|error| format!("is not valid XML: {error}"))?;
        match event {
            Event::Start(tag) => counter.start_element(&tag),
            Event::End(_) => counter.end_element(),
            Event::Text(text) if counter.is_in_message => {
                counter.add_to_message(&text.xml10_content())
            }
            Event::CData(text) if counter.is_in_message => {
                counter.add_to_message(&text.xml10_content())
            }
            Event::GeneralRef(name) if counter.is_in_message => {
                let entity = format!("&{};", name.xml10_content());
                counter.add_to_message(&quick_xml::escape::unescape(&entity).unwrap_or_default());
            }
            Event::Eof => return counter.finish(),
            _ => {}
        }
    }
}

struct TestCounter<'a> {
    tests: &'a mut Tests,
    depth: usize,
    open_case: Option<OpenCase>,
    /// Whether the text that comes next belongs to the open case's message.
    is_in_message: bool,
    has_suite: bool,
    /// Whether the report speaks of a failure anywhere outside a test case.
    claims_failure: bool,
    has_failed_case: bool,
}

/// A test case whose end is still to come.
struct OpenCase {
    test: FailedTest,
    outcome: TestOutcome,
    depth: usize,
}

/// The outcomes are ordered from the best to the worst.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum TestOutcome {
    Passed,
    Skipped,
    Failed,
    Error,
}

impl TestOutcome {
    fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Error)
    }
}

impl<'a> TestCounter<'a> {
    fn new(tests: &'a mut Tests) -> Self {
        Self {
            tests,
            depth: 0,
            open_case: None,
            is_in_message: false,
            has_suite: false,
            claims_failure: false,
            has_failed_case: false,
        }
    }

    fn start_element(&mut self, tag: &BytesStart) {
        self.depth += 1;
        match tag.local_name().as_ref() {
            "testsuite" | "testsuites" if self.open_case.is_none() => self.start_suite(tag),
            "testcase" if self.open_case.is_none() => self.start_case(tag),
            "failure" => self.start_outcome(tag, TestOutcome::Failed),
            "error" => self.start_outcome(tag, TestOutcome::Error),
            "skipped" => self.start_outcome(tag, TestOutcome::Skipped),
            _ => {}
        }
    }

    fn start_suite(&mut self, tag: &BytesStart) {
        self.has_suite = true;
        let total = |name| attribute(tag, name).parse::<u64>().unwrap_or(0);
        self.claims_failure |= total("failures") > 0 || total("errors") > 0;
    }

    fn start_case(&mut self, tag: &BytesStart) {
        // GoogleTest and CTest mark some outcomes only by an attribute.
        let outcome = match attribute(tag, "status").as_str() {
            "notrun" | "skipped" | "disabled" => TestOutcome::Skipped,
            _ => TestOutcome::Passed,
        };
        let test = FailedTest {
            class: attribute(tag, "classname"),
            name: attribute(tag, "name"),
            message: String::new(),
        };
        let depth = self.depth;
        self.open_case = Some(OpenCase {
            test,
            outcome,
            depth,
        });
    }

    /// Only a direct child of a test case gives its outcome, and the worst one wins.
    fn start_outcome(&mut self, tag: &BytesStart, outcome: TestOutcome) {
        let Some(case) = &mut self.open_case else {
            self.claims_failure |= outcome.is_failure();
            return;
        };
        if self.depth == case.depth + 1 && outcome > case.outcome {
            case.outcome = outcome;
            case.test.message = attribute(tag, "message");
            self.is_in_message = case.test.message.is_empty();
        }
    }

    fn add_to_message(&mut self, text: &str) {
        if let Some(case) = &mut self.open_case {
            let message = &mut case.test.message;
            let room = MAX_TEXT_BYTES.saturating_sub(message.len());
            message.push_str(&text[..text.floor_char_boundary(room)]);
        }
    }

    fn end_element(&mut self) {
        if let Some(case) = self.open_case.take_if(|case| case.depth == self.depth) {
            self.count(case.test, case.outcome);
        }
        self.depth = self.depth.saturating_sub(1);
        self.is_in_message = false;
    }

    fn finish(mut self) -> Result<(), String> {
        if self.depth > 0 {
            return Err("is cut short".into());
        }
        if !self.has_suite {
            return Err("has no test suite".into());
        }
        if self.claims_failure && !self.has_failed_case {
            let suite = FailedTest {
                class: String::new(),
                name: "the test suite".into(),
                message: "the report counts a failure outside any test case".into(),
            };
            self.count(suite, TestOutcome::Error);
        }
        Ok(())
    }

    fn count(&mut self, mut test: FailedTest, outcome: TestOutcome) {
        match outcome {
            TestOutcome::Passed => {
                self.tests.passed += 1;
                self.tests.passes.insert(test.full_name());
            }
            TestOutcome::Skipped => self.tests.skipped += 1,
            TestOutcome::Failed => self.tests.failed += 1,
            TestOutcome::Error => self.tests.errors += 1,
        }
        if outcome.is_failure() {
            self.has_failed_case = true;
            if self.tests.failures.len() < MAX_NAMED_FAILURES {
                test.message = test.message.trim().into();
                self.tests.failures.push(test);
            }
        }
    }
}

/// Returns the start of an attribute's value. A missing or broken attribute is empty.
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
        add_report(&mut tests, report.as_ref()).map(|()| tests)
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
            ("<testsuite><testcase name='a'/>", "is cut short"),
            ("<testsuite></testcase>", "is not valid XML"),
        ] {
            assert!(read(report).unwrap_err().starts_with(problem), "{report}");
        }
    }
}
