use serde_json::json;

use super::*;

const HOSTILE: &str = "<script>x</script> ``` ]]> [a](b) @all \u{1b}]0;title\u{7}\u{1b}[2Jbeacon\0";

fn report(text: &str) -> Report {
    let usage = json!({"input_tokens": 12_000, "output_tokens": 345, "usd": 0.41, "calls": 1, "millis": 134_000});
    let node = json!({"usage": usage, "state": "rejected", "agent": "coder", "attempts": 1, "flaky": false, "reason": format!("check `unit`: {text}"), "cause": "check_failed"});
    let tests = json!({"passed": 11, "failed": 1, "errors": 0, "skipped": 0, "failures": [{"class": "csv", "name": "test_quotes", "message": text}]});
    let check = json!({"name": "unit", "command": "pytest -q", "hidden": false, "end": "failed", "exit_code": 1,
        "problem": "test_quotes failed", "tests": tests, "output": format!("the output: {text}\n"), "millis": 1500});
    let sandbox = json!({"engine": "docker", "image": "python:3", "image_id": "sha256:abc", "network": false, "unhashed_mounts": ["/opt/sdk"], "unenforced": ["cpus"],
        "layers": [], "changed_inputs": [], "services": {}});
    let consumed =
        json!({"base": "", "input": "", "view": "", "task": "", "contract": "", "sandbox": ""});
    let mut full = json!({"name": "export", "task": "Write CSV.", "owns": ["billing/**"], "contract": "contracts/export.yaml",
        "gate": {"evidence": "e1", "passed": false, "before": false, "view": "0123456789abc", "sandbox": sandbox, "checks": [check], "not_run": ["lint"], "earlier_failures": []}, "flags": [],
        "reviews": [{"name": "security", "reviewer": "judge", "passed": true, "findings": [text], "millis": 900}],
        "handoff": {"summary": text, "interfaces": [], "checks": [], "risks": ["leap years"], "evidence": []},
        "history": [{"number": 1, "agent": "coder", "repair": false, "millis": 134_000, "diff": {"files": 1, "added": 1, "removed": 0},
            "usage": usage, "isolation": "bubblewrap", "failure": text, "dropped": [], "consumed": consumed}],
        "patch": format!("diff --git a/x b/x\n+{text}\n")});
    full.as_object_mut()
        .unwrap()
        .extend(node.as_object().unwrap().clone());
    let goal = json!({"id": "invoices", "state": "rejected", "reason": text, "branch": "gatework/invoices", "pipeline": "p.yaml", "base": "main",
        "base_commit": "fedcba98765", "watch": false, "started": 0, "ended": 140_000, "warnings": [], "last_event": 0,
        "tally": {"calls": 1, "gates": 1, "reused_calls": 0, "reused_gates": 0}, "usage": usage, "agents": {"coder": usage}, "nodes": {"export": node}});
    serde_json::from_value(json!({"goal": goal, "nodes": [full]})).unwrap()
}

#[test]
fn the_forms_that_people_read_look_as_reviewed() {
    let report = report("1 != 2");
    insta::assert_snapshot!("summary", text::summary(&report.goal, false));
    for (name, format) in [
        ("text", Format::Text),
        ("markdown", Format::Markdown),
        ("junit", Format::Junit),
    ] {
        insta::assert_snapshot!(name, report.render(format, false).unwrap());
    }
}

#[test]
fn every_form_has_the_failing_output_and_keeps_it_as_text() {
    let form = |format| report(HOSTILE).render(format, false).unwrap();
    for format in [
        Format::Text,
        Format::Markdown,
        Format::Html,
        Format::Junit,
        Format::Json,
    ] {
        let text = form(format);
        assert!(
            text.lines()
                .any(|line| line.contains("the output: ") && line.contains("beacon")),
            "{format:?}"
        );
        assert!(
            !text.contains(|c: char| c.is_control() && c != '\n'),
            "{format:?}"
        );
    }
    assert!(!form(Format::Html).contains("<script>"));
    let outside_code = String::from_iter(form(Format::Markdown).split("````").step_by(2));
    assert!(
        ["<script>", "```", "[a](b)", "@all"]
            .iter()
            .all(|live| !outside_code.contains(live)),
        "{outside_code}"
    );

    let junit = form(Format::Junit);
    let mut reader = quick_xml::Reader::from_str(&junit);
    let tags = std::iter::from_fn(|| {
        Some(reader.read_event().unwrap().into_owned())
            .filter(|event| *event != quick_xml::events::Event::Eof)
    });
    let opened = tags.filter_map(|event| {
        if let quick_xml::events::Event::Start(tag) = event {
            Some(tag.name().as_ref().to_string())
        } else {
            None
        }
    });
    assert_eq!(
        Vec::from_iter(opened),
        [
            "testsuites",
            "testsuite",
            "properties",
            "testcase",
            "failure",
            "testcase",
            "skipped"
        ]
    );
}

#[test]
fn markdown_fits_a_pull_request_and_keeps_the_failure_however_large_the_goal() {
    let long = "a line of a long diff or output\n".repeat(20_000);
    for (count, rejected) in [(1, 1), (40, 1), (40, 40), (3000, 1), (3000, 3000)] {
        let mut whole = report("1 != 2");
        whole.goal.nodes.clear();
        whole.nodes = Vec::from_iter((0..count).map(|at| {
            let mut node = report("1 != 2").nodes.remove(0);
            (node.name, node.patch) = (format!("node{at}"), long[..long.len() / count].into());
            node.gate.as_mut().unwrap().checks[0].output =
                format!("{}beacon", "x".repeat(200_000 / count));
            if at < count - rejected {
                (node.summary.state, node.gate) =
                    (gatework_core::record::NodeState::Accepted, None);
            }
            whole
                .goal
                .nodes
                .insert(node.name.clone(), node.summary.clone());
            node
        }));
        let text = whole.render(Format::Markdown, false).unwrap();
        assert!(
            text.len() <= 60_000 && text.contains("beacon") && text.contains("cut to fit"),
            "{count} {rejected}: {}",
            text.len()
        );
        assert_eq!(
            text.matches("<details>").count(),
            text.matches("</details>").count()
        );
    }
}

#[test]
fn a_diff_hides_nothing_behind_an_escape_and_starts_no_line_of_its_own() {
    let report = report("\u{1b}]0;system(payload)\u{7}\r-forged");
    for format in [Format::Text, Format::Markdown, Format::Html] {
        assert!(
            report
                .render(format, false)
                .unwrap()
                .contains("+\u{fffd}]0;system(payload)\u{fffd}\u{fffd}-forged"),
            "{format:?}"
        );
    }
}
