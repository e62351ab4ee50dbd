use std::sync::LazyLock;

use gatework_core::record::NodeState;
use quick_xml::events::Event;
use serde_json::{Value, json};

use super::*;

/// This text tries to be markup in every form, and to control a terminal.
const HOSTILE: &str = "<script>x</script> ``` ]]> [a](b) @all \u{1b}]0;title\u{7}\u{1b}[2Jbeacon\0";
const ALL_FORMATS: [Format; 5] = [
    Format::Text,
    Format::Markdown,
    Format::Html,
    Format::Junit,
    Format::Json,
];

/// Makes the report of a rejected goal, with `text` wherever an agent or a check can put its own.
fn report(text: &str) -> Report {
    let goal = json!({
        "id": "invoices", "state": "rejected", "reason": text, "branch": "gatework/invoices",
        "pipeline": "p.yaml", "base": "main", "base_commit": "fedcba98765", "watch": false,
        "started": 0, "ended": 140_000, "warnings": [], "last_event": 0,
        "tally": {"calls": 1, "gates": 1, "reused_calls": 0, "reused_gates": 0},
        "usage": usage(), "agents": {"coder": usage()}, "nodes": {"export": node_summary(text)},
    });
    serde_json::from_value(json!({"goal": goal, "nodes": [node(text)]})).unwrap()
}

fn usage() -> Value {
    json!({
        "input_tokens": 12_000, "output_tokens": 345, "usd": 0.41, "calls": 1, "millis": 134_000,
    })
}

fn node_summary(text: &str) -> Value {
    json!({
        "usage": usage(), "state": "rejected", "agent": "coder", "attempts": 1, "flaky": false,
        "reason": format!("check `unit`: {text}"), "cause": "check_failed",
        "risks": ["the agent warns: leap years"],
    })
}

fn node(text: &str) -> Value {
    let review = json!({
        "name": "security", "reviewer": "judge", "passed": true, "findings": [text], "millis": 900,
    });
    let handoff = json!({
        "summary": text, "interfaces": [], "checks": [], "risks": ["leap years"], "evidence": [],
    });
    let attempt = json!({
        "number": 1, "agent": "coder", "repair": false, "millis": 134_000, "usage": usage(),
        "diff": {"files": 1, "added": 1, "removed": 0},
        "isolation": "bubblewrap", "failure": text, "dropped": [],
        "consumed": {
            "base": "", "input": "", "view": "", "task": "", "contract": "", "sandbox": "",
        },
    });
    let mut node = json!({
        "name": "export", "task": "Write CSV.", "owns": ["billing/**"],
        "contract": "contracts/export.yaml", "gate": gate(text), "flags": [],
        "reviews": [review], "handoff": handoff, "history": [attempt],
        "patch": format!("diff --git a/x b/x\n+{text}\n"),
    });
    for (key, value) in node_summary(text).as_object().unwrap() {
        node[key] = value.clone();
    }
    node
}

fn gate(text: &str) -> Value {
    let tests = json!({
        "passed": 11, "failed": 1, "errors": 0, "skipped": 0,
        "failures": [{"class": "csv", "name": "test_quotes", "message": text}],
    });
    let check = json!({
        "name": "unit", "command": "pytest -q", "hidden": false, "end": "failed", "exit_code": 1,
        "problem": "test_quotes failed", "tests": tests, "millis": 1500,
        "output": format!("the output: {text}\n"),
    });
    let sandbox = json!({
        "engine": "docker", "image": "python:3", "image_id": "sha256:abc", "network": false,
        "unhashed_mounts": ["/opt/sdk"], "unenforced": ["cpus"],
        "layers": [], "changed_inputs": [], "services": {},
    });
    json!({
        "evidence": "e1", "passed": false, "before": false, "view": "0123456789abc",
        "sandbox": sandbox, "checks": [check], "not_run": ["lint"], "earlier_failures": [],
    })
}

fn render(text: &str, format: Format) -> String {
    report(text).render(format, false).unwrap()
}

/// These goals are far too large, with few or many nodes, of which one or all are rejected. They
/// take seconds to render, so the tests share them.
static MARKDOWN_OF_LARGE_GOALS: LazyLock<[String; 5]> = LazyLock::new(|| {
    [(1, 1), (40, 1), (40, 40), (3000, 1), (3000, 3000)].map(|(nodes, rejected)| {
        let report = large_report(nodes, rejected);
        report.render(Format::Markdown, false).unwrap()
    })
});

/// The rejected nodes come last, and the output of each ends with "beacon".
fn large_report(nodes: usize, rejected: usize) -> Report {
    let long = "a line of a long diff or output\n".repeat(20_000);
    let template = node("1 != 2");
    let mut report = report("1 != 2");
    report.goal.nodes.clear();
    report.nodes.clear();
    for index in 0..nodes {
        let mut node = NodeReport::deserialize(&template).unwrap();
        node.name = format!("node{index}");
        node.patch = long[..long.len() / nodes].into();
        if index < nodes - rejected {
            node.summary.state = NodeState::Accepted;
            node.gate = None;
        } else {
            node.gate.as_mut().unwrap().checks[0].output = "x".repeat(200_000 / nodes) + "beacon";
        }
        report
            .goal
            .nodes
            .insert(node.name.clone(), node.summary.clone());
        report.nodes.push(node);
    }
    report
}

#[test]
fn the_summary_matches_its_snapshot() {
    let report = report("1 != 2");
    insta::assert_snapshot!("summary", text::summary(&report.goal, false));
}

#[test]
fn each_form_matches_its_snapshot() {
    let report = report("1 != 2");
    for (name, format) in [
        ("text", Format::Text),
        ("markdown", Format::Markdown),
        ("junit", Format::Junit),
    ] {
        insta::assert_snapshot!(name, report.render(format, false).unwrap());
    }
}

#[test]
fn every_form_has_the_failing_output() {
    for format in ALL_FORMATS {
        let is_output = |line: &str| line.contains("the output: ") && line.contains("beacon");
        assert!(render(HOSTILE, format).lines().any(is_output), "{format:?}");
    }
}

#[test]
fn no_form_passes_on_a_control_character() {
    for format in ALL_FORMATS {
        let is_control = |c: char| c.is_control() && c != '\n';
        assert!(!render(HOSTILE, format).contains(is_control), "{format:?}");
    }
}

#[test]
fn output_cannot_become_html() {
    assert!(!render(HOSTILE, Format::Html).contains("<script>"));
}

#[test]
fn output_cannot_become_markdown() {
    let markdown = render(HOSTILE, Format::Markdown);
    let outside_code: String = markdown.split("````").step_by(2).collect();
    for markup in ["<script>", "```", "[a](b)", "@all"] {
        assert!(!outside_code.contains(markup), "{markup} in {outside_code}");
    }
}

#[test]
fn output_cannot_become_xml() {
    let junit = render(HOSTILE, Format::Junit);
    let mut reader = quick_xml::Reader::from_str(&junit);
    let mut opened = Vec::new();
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) => opened.push(tag.name().as_ref().to_string()),
            Event::Eof => break,
            _ => {}
        }
    }
    assert_eq!(
        opened.join(" "),
        "testsuites testsuite properties testcase failure testcase skipped"
    );
}

#[test]
fn the_markdown_of_a_large_goal_is_cut_to_fit_a_pull_request() {
    for text in MARKDOWN_OF_LARGE_GOALS.iter() {
        assert!(text.len() <= 60_000, "{} bytes", text.len());
        assert!(text.contains("cut to fit"));
    }
}

#[test]
fn markdown_that_is_cut_keeps_the_end_of_the_failing_output() {
    for text in MARKDOWN_OF_LARGE_GOALS.iter() {
        assert!(text.contains("beacon"));
    }
}

#[test]
fn markdown_that_is_cut_closes_every_fold() {
    for text in MARKDOWN_OF_LARGE_GOALS.iter() {
        assert_eq!(
            text.matches("<details>").count(),
            text.matches("</details>").count()
        );
    }
}

#[test]
fn a_diff_shows_each_control_character_in_its_place() {
    for format in [Format::Text, Format::Markdown, Format::Html] {
        let text = render("\u{1b}]0;system(payload)\u{7}\r-forged", format);
        let expected = "+\u{fffd}]0;system(payload)\u{fffd}\u{fffd}-forged";
        assert!(text.contains(expected), "{format:?}");
    }
}
