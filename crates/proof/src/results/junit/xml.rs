//! Reads the test cases out of a JUnit report, as they are written.
//!
//! The code under test writes the report, so it is read as a stream: no nesting can overflow the
//! stack, and no entity is expanded.

use gatework_core::text::decode;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::{Outcome, TestCase};

const MAX_TEXT_BYTES: usize = 1000;

#[derive(Default)]
pub struct WrittenReport {
    /// Plain text is read without an error, but has no element.
    pub has_element: bool,
    pub suites: Vec<WrittenSuite>,
    pub cases: Vec<WrittenCase>,
    /// Whether a `failure` or an `error` stands outside every test case.
    pub has_loose_failure: bool,
}

/// A `testsuite` or `testsuites` element.
pub struct WrittenSuite {
    pub name: String,
    /// The suite's own count of its tests.
    pub tests: Option<usize>,
    /// The suite's own count of its failures and errors.
    pub failures: usize,
    /// Whether the suite has the property `go.version`.
    pub is_of_go: bool,
}

/// A `testcase` element. Its outcome is the worst one that it names.
pub struct WrittenCase {
    pub test: TestCase,
    /// The index of the innermost suite around the case.
    pub suite: Option<usize>,
    /// The `type` of the element that gave the outcome.
    pub outcome_type: String,
    /// Whether it has a `skipped` element of the type `todo`.
    pub is_todo: bool,
    /// How many `flakyFailure` and `flakyError` elements it has.
    pub failed_runs: usize,
}

/// The error completes "the report …".
pub fn read(report: &[u8]) -> Result<WrittenReport, String> {
    // Tests print any bytes into a report, and a few malformed ones change no count.
    let text = decode(report).text;
    let mut reader = Reader::from_str(&text);
    reader.config_mut().expand_empty_elements = true;
    let mut collector = Collector::default();
    loop {
        let event = reader
            .read_event()
            .map_err(|error| format!("is not valid XML: {error}"))?;
        match event {
            Event::Start(tag) => collector.start_element(&tag),
            Event::End(_) => collector.end_element(),
            Event::Text(text) if collector.is_in_message => {
                collector.add_to_message(&text.xml10_content())
            }
            Event::CData(text) if collector.is_in_message => {
                collector.add_to_message(&text.xml10_content())
            }
            Event::GeneralRef(name) if collector.is_in_message => {
                let entity = format!("&{};", name.xml10_content());
                collector.add_to_message(&quick_xml::escape::unescape(&entity).unwrap_or_default());
            }
            Event::Eof if collector.depth > 0 => return Err("is cut short".into()),
            Event::Eof => return Ok(collector.report),
            _ => {}
        }
    }
}

#[derive(Default)]
struct Collector {
    report: WrittenReport,
    depth: usize,
    open_suites: Vec<OpenSuite>,
    open_case: Option<OpenCase>,
    /// Whether the text that comes next belongs to the open case's message.
    is_in_message: bool,
}

struct OpenSuite {
    index: usize,
    depth: usize,
}

struct OpenCase {
    case: WrittenCase,
    depth: usize,
}

impl Collector {
    fn start_element(&mut self, tag: &BytesStart) {
        self.depth += 1;
        let name = tag.local_name();
        let name: &str = name.as_ref();
        self.report.has_element = true;
        if let Some(open) = &self.open_case {
            // Only a direct child of a test case says how it ended.
            if self.depth == open.depth + 1 {
                self.start_child_of_case(name, tag);
            }
            return;
        }
        match name {
            "testsuite" | "testsuites" => self.start_suite(tag),
            "testcase" => self.start_case(tag),
            "failure" | "error" => self.report.has_loose_failure = true,
            "property" if attribute(tag, "name") == "go.version" => {
                if let Some(suite) = self.open_suites.last() {
                    self.report.suites[suite.index].is_of_go = true;
                }
            }
            _ => {}
        }
    }

    fn start_suite(&mut self, tag: &BytesStart) {
        let total = |name| attribute(tag, name).parse::<usize>().ok();
        let failures = total("failures").unwrap_or(0);
        self.open_suites.push(OpenSuite {
            index: self.report.suites.len(),
            depth: self.depth,
        });
        self.report.suites.push(WrittenSuite {
            name: attribute(tag, "name"),
            tests: total("tests"),
            failures: failures.saturating_add(total("errors").unwrap_or(0)),
            is_of_go: false,
        });
    }

    fn start_case(&mut self, tag: &BytesStart) {
        // GoogleTest and CTest mark some outcomes only by an attribute.
        let outcome = match attribute(tag, "status").as_str() {
            "notrun" | "skipped" | "disabled" => Outcome::Skipped,
            _ => Outcome::Passed,
        };
        let case = WrittenCase {
            test: TestCase {
                class: attribute(tag, "classname"),
                name: attribute(tag, "name"),
                outcome,
                message: String::new(),
            },
            suite: self.open_suites.last().map(|suite| suite.index),
            outcome_type: String::new(),
            is_todo: false,
            failed_runs: 0,
        };
        let depth = self.depth;
        self.open_case = Some(OpenCase { case, depth });
    }

    fn start_child_of_case(&mut self, name: &str, tag: &BytesStart) {
        let Some(OpenCase { case, .. }) = &mut self.open_case else {
            return;
        };
        let outcome = match name {
            "failure" => Outcome::Failed,
            "error" => Outcome::Error,
            "skipped" => {
                case.is_todo |= attribute(tag, "type") == "todo";
                Outcome::Skipped
            }
            "flakyFailure" | "flakyError" => {
                case.failed_runs += 1;
                return;
            }
            _ => return,
        };
        if outcome > case.test.outcome {
            case.test.outcome = outcome;
            case.test.message = attribute(tag, "message");
            case.outcome_type = attribute(tag, "type");
            self.is_in_message = case.test.message.is_empty();
        }
    }

    fn add_to_message(&mut self, text: &str) {
        if let Some(open) = &mut self.open_case {
            let message = &mut open.case.test.message;
            let room = MAX_TEXT_BYTES.saturating_sub(message.len());
            message.push_str(&text[..text.floor_char_boundary(room)]);
        }
    }

    fn end_element(&mut self) {
        if let Some(open) = self.open_case.take_if(|open| open.depth == self.depth) {
            self.report.cases.push(open.case);
        }
        self.open_suites.pop_if(|suite| suite.depth == self.depth);
        self.depth = self.depth.saturating_sub(1);
        self.is_in_message = false;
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
