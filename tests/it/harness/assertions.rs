//! Assertions whose failures show what was there instead.

use std::collections::BTreeMap;
use std::process::Output;
use std::time::{Duration, Instant};

use serde_json::Value;

/// What a program wrote to its standard output and to its standard error.
pub struct Printed {
    pub out: String,
    pub err: String,
}

/// Asserts that a program exited with `code`. `what` names the program in a failure.
#[track_caller]
pub fn expect_exit(output: Output, code: i32, what: &str) -> Printed {
    let out = String::from_utf8_lossy(&output.stdout).into_owned();
    let err = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(code), "`{what}`\n{out}\n{err}");
    Printed { out, err }
}

/// Asserts that each part is in the text. A JSON value is searched as it would be printed.
#[track_caller]
pub fn assert_contains(text: &(impl ToString + ?Sized), parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Polls until the condition holds, and fails after 90 seconds. `what` completes "waited for".
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Returns a goal's state and then its nodes', in order of name: "stale: a stale, b accepted".
pub fn states_of(goal: &Value) -> String {
    let by_name: BTreeMap<_, _> = goal["nodes"].as_object().unwrap().iter().collect();
    let mut nodes = Vec::new();
    for (name, node) in by_name {
        nodes.push(format!("{name} {}", node["state"].as_str().unwrap()));
    }
    format!("{}: {}", goal["state"].as_str().unwrap(), nodes.join(", "))
}
