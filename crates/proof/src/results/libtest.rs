//! Reads the results of Rust's tests: the lines of `cargo test`, and the events of nextest.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::{MAX_MESSAGE_BYTES, Outcome, Runner, TestResult, json_lines, pattern};

pub const ENDED_EARLY: &str = "the program ended before its tests did";

static PROGRAM: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^\s+Running (?:unittests )?(?:(\S+) \()?.*deps/([\w-]+)-[0-9a-f]{16}")
});
/// A program that the test starts may print in the middle of this line.
static TEST: LazyLock<Regex> = LazyLock::new(|| pattern(r"test (\S.*?) \.\.\. (.*)$"));
static DOC_TEST: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(.+?) - (.*?) ?\(line (\d+)\)(.*)$"));

pub fn read_lines(text: &str) -> Vec<TestResult> {
    let mut reader = LineReader::default();
    for line in console::strip_ansi_codes(text).lines() {
        reader.read(line);
    }
    reader.end_program();
    reader.results
}

#[derive(Default)]
struct LineReader {
    results: Vec<TestResult>,
    /// What the tests of the present program have in common.
    program: TestResult,
    /// The tests that the program has named so far. One that has no outcome yet is None.
    started: Vec<(String, Option<Outcome>)>,
    /// The program has said how many tests it runs, and has not summed them up yet.
    is_running: bool,
    /// The program has come to what its tests printed, where any line may stand.
    is_past_tests: bool,
    /// What each failed test printed, with its name.
    messages: Vec<(String, String)>,
    failed: Vec<String>,
}

impl LineReader {
    fn read(&mut self, line: &str) {
        if self.is_running && line.starts_with("test result: ") {
            self.is_running = false;
            self.end_program();
        } else if self.is_past_tests {
            self.read_printed(line);
        } else if let Some(found) = PROGRAM.captures(line) {
            let target = found.get(1).map_or("", |target| target.as_str());
            self.begin_program(Runner::Cargo, &found[2], target);
        } else if let Some(package) = line.trim_start().strip_prefix("Doc-tests ") {
            self.begin_program(Runner::Rustdoc, package, "");
        } else if line.starts_with("running ") && line.contains(" test") {
            self.is_running = true;
        } else if self.is_running {
            self.read_test(line);
        } else if line.starts_with("error: could not compile") {
            self.add_not_loaded("the build", line);
        }
    }

    fn read_test(&mut self, line: &str) {
        if line == "failures:" || line == "successes:" {
            self.is_past_tests = true;
        } else if let Some(found) = TEST.captures(line) {
            self.started.push((found[1].into(), outcome_of(&found[2])));
        } else if let Some((_, outcome @ None)) = self.started.last_mut() {
            *outcome = outcome_of(line);
        }
    }

    fn read_printed(&mut self, line: &str) {
        if let Some(heading) = line.strip_prefix("---- ") {
            let name = heading.trim_end_matches(" stdout ----");
            self.messages.push((name.into(), String::new()));
        } else if line == "failures:" {
            // The last list under this heading names the tests that failed.
            self.failed.clear();
            self.messages.push(Default::default());
        } else if let Some((name, message)) = self.messages.last_mut() {
            if name.is_empty() {
                self.failed.push(line.trim().into());
            } else if message.len() < MAX_MESSAGE_BYTES {
                *message += &format!("{line}\n");
            }
        }
    }

    fn begin_program(&mut self, runner: Runner, name: &str, target: &str) {
        self.end_program();
        self.program = TestResult {
            runner,
            suite: name.into(),
            target: target.into(),
            ..TestResult::default()
        };
    }

    fn end_program(&mut self) {
        let has_crashed = std::mem::take(&mut self.is_running);
        let messages = std::mem::take(&mut self.messages);
        let failed = std::mem::take(&mut self.failed);
        for (name, outcome) in std::mem::take(&mut self.started) {
            let outcome = match outcome {
                _ if failed.contains(&name) => Outcome::Failed,
                Some(outcome) => outcome,
                None if has_crashed => Outcome::Error,
                None => Outcome::Passed,
            };
            let message = messages.iter().find(|(of, _)| *of == name);
            self.results.push(TestResult {
                outcome,
                message: message
                    .map(|(_, text)| text.trim().into())
                    .unwrap_or_default(),
                ..named(&self.program, &name)
            });
        }
        if has_crashed {
            let program = self.program.suite.clone();
            self.add_not_loaded(&program, ENDED_EARLY);
        }
        self.is_past_tests = false;
    }

    fn add_not_loaded(&mut self, suite: &str, message: &str) {
        self.results.push(TestResult {
            runner: Runner::Cargo,
            suite: suite.into(),
            outcome: Outcome::NotLoaded,
            message: message.into(),
            ..TestResult::default()
        });
    }
}

fn outcome_of(text: &str) -> Option<Outcome> {
    match text.split([' ', ',']).next()? {
        "ok" => Some(Outcome::Passed),
        "FAILED" => Some(Outcome::Failed),
        "ignored" => Some(Outcome::Skipped),
        _ => None,
    }
}

/// The id of a doc test leaves out its line, which any edit above it changes.
fn named(program: &TestResult, name: &str) -> TestResult {
    if program.runner == Runner::Rustdoc
        && let Some(found) = DOC_TEST.captures(name)
    {
        return TestResult {
            suite: found[1].into(),
            name: format!("{} - doc test{}", &found[2], &found[4]),
            line: found[3].parse().ok(),
            ..program.clone()
        };
    }
    let mut groups: Vec<String> = name.split("::").map(String::from).collect();
    TestResult {
        name: groups.pop().unwrap_or_default(),
        groups,
        ..program.clone()
    }
}

#[derive(Deserialize)]
struct NextestEvent {
    event: String,
    /// This has the form `package::program$path`.
    name: String,
    #[serde(default)]
    stdout: String,
}

pub fn read_nextest(text: &str) -> Vec<TestResult> {
    let as_result = |event: NextestEvent| {
        let outcome = match event.event.as_str() {
            "ok" => Outcome::Passed,
            "failed" => Outcome::Failed,
            "ignored" => Outcome::Skipped,
            _ => return None,
        };
        let (program, path) = event.name.split_once('$')?;
        let program = TestResult {
            runner: Runner::Nextest,
            suite: program.into(),
            outcome,
            message: event.stdout.trim().into(),
            ..TestResult::default()
        };
        // A test that was retried has the number of its last run after its name.
        Some(named(&program, path.split('#').next()?))
    };
    json_lines(text).filter_map(as_result).collect()
}
