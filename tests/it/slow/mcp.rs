//! `gatework mcp`, with PyPI's client and with the real Claude Code and Codex.

use serde_json::{Value, json};

use crate::harness::scenarios::set_up_real_agents;
use crate::harness::scripted_model::Reply::{Done, Tool};
use crate::harness::scripted_model::shell;
use crate::harness::*;

/// Returns a script that starts `PROGRAM mcp`, makes these calls, and prints what came of them.
fn client_script(program: &str, calls: Value) -> String {
    let script = project_file("tests/agents/mcp_client.py");
    format!(
        "PYTHONPATH={} {} {} {program} '{calls}'",
        installed_path(""),
        installed_path("bin/python3"),
        script.display()
    )
}

/// Makes these calls as a person's assistant would.
fn call_as_assistant(repo: &Repo, calls: Value) -> Value {
    serde_json::from_str(&repo.sh(&client_script(BINARY, calls))).unwrap()
}

fn project_with_approval() -> Repo {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "ls a", "approval: true");
    repo
}

#[test]
fn an_agent_can_do_its_whole_job_through_the_tools() {
    let repo = Repo::new();
    // Each step is a tool, its arguments, whether it fails, and a part of its answer.
    let story = [
        (
            "decide",
            json!({"key": "style", "value": "rest"}),
            false,
            "binds once",
        ),
        (
            "decide",
            json!({"key": "other", "value": "x"}),
            true,
            "only a person",
        ),
        ("decide", json!({"kee": "style"}), true, "no argument `kee`"),
        (
            "draft_put",
            json!({"name": "notes", "text": "Hello"}),
            false,
            "version 1",
        ),
        ("draft_get", json!({"name": "notes"}), false, "Hello"),
        (
            "fetch",
            json!({"key": "k", "command": "echo [1,22]", "select": "/1"}),
            false,
            "22",
        ),
        (
            "fetch",
            json!({"key": "raw", "command": "head -c 9 /dev/zero"}),
            false,
            "isn't text",
        ),
        ("try_gate", json!({}), true, "No such file"),
        (
            "once",
            json!({"key": "k", "command": "touch a; echo made"}),
            false,
            "made",
        ),
        (
            "lock",
            json!({"name": "db", "command": "echo oops >&2; exit 5"}),
            true,
            "exited with 5.\noops",
        ),
        ("try_gate", json!({}), false, "pass"),
        ("show", json!({}), false, "notes"),
        (
            "memory_add",
            json!({"problem": "The kettle is cold", "solution": "Plug it in"}),
            false,
            "proposed",
        ),
        (
            "memory_search",
            json!({"text": "cold kettle"}),
            false,
            "Plug it in",
        ),
        (
            "handoff",
            json!({"summary": "Made a", "risks": ["none known"]}),
            false,
            "written",
        ),
    ];
    let calls = Value::from_iter(
        story
            .iter()
            .map(|(tool, arguments, ..)| json!([tool, arguments])),
    );
    let node = json!({
        "agent": "maker",
        "owns": "a",
        "decides": "style",
        "contract": {"checks": "ls a", "handoff": "required"},
    });
    let run = format!("{} > $S/said", client_script("gatework", calls));
    repo.commit_with_agents(
        json!({"maker": {"run": run, "access": {"read": test_agent_folders()}}}),
        json!({"nodes": {"a": node}}),
    );
    repo.run(0);
    let said: Value = serde_json::from_str(&repo.sh("cat $S/said")).unwrap();
    assert!(
        said["instructions"]
            .as_str()
            .unwrap()
            .starts_with("# Read first")
    );
    for (at, (tool, _, is_error, text)) in story.iter().enumerate() {
        assert_eq!(
            said["results"][at][0], *is_error,
            "{tool}: {}",
            said["results"][at]
        );
        assert_contains(said["results"][at][1].as_str().unwrap(), &[text]);
    }
    assert_eq!(repo.cli("board decision style", 0).out, "rest\n");
}

#[test]
fn a_persons_assistant_has_no_tool_that_decides() {
    let said = call_as_assistant(&project_with_approval(), json!([]));
    assert_eq!(
        said["tools"],
        json!([
            "verify",
            "submit",
            "status",
            "report",
            "diff",
            "board",
            "memory_search",
            "memory_show"
        ])
    );
}

#[test]
fn a_persons_assistant_can_verify_its_own_work() {
    let repo = scenarios::on_branch(json!({"checks": "cat a; grep -q good a"}));
    repo.sh("echo broken > a");
    let said = call_as_assistant(&repo, json!([["verify", {}], ["verify", {"ref": "main"}]]));
    assert_contains(&said["results"][0][1], &["rejected", "│ broken"]);
    assert_contains(&said["results"][1][1], &["accepted"]);
}

#[test]
fn a_persons_assistant_can_submit() {
    let repo = project_with_approval();
    let said = call_as_assistant(
        &repo,
        json!([["submit", {"pipeline": "p.yaml"}], ["submit", {"pipeline": "none.yaml"}]]),
    );
    assert_eq!(said["results"][0][0], false);
    assert_eq!(said["results"][1][0], true);
    assert_eq!(
        said["results"][1][1]
            .to_string()
            .matches("none.yaml")
            .count(),
        1,
        "{said}"
    );
    repo.cli("wait p", 4);
}

#[test]
fn a_persons_assistant_can_look() {
    let repo = project_with_approval();
    repo.run(4);
    let said = call_as_assistant(
        &repo,
        json!([
            ["status", {}],
            ["report", {"goal": "p"}],
            ["diff", {"goal": "p", "node": "a"}],
            ["board", {"goal": "p"}],
        ]),
    );
    for (at, text) in ["\"paused\"", "waits for approval", "new file", "Tasks"]
        .iter()
        .enumerate()
    {
        assert_contains(said["results"][at][1].as_str().unwrap(), &[text]);
    }
}

fn assert_has_the_tools(program: &str, isolation: &str) {
    let replies = [
        Tool(
            "fetch",
            json!({"key": "k", "command": "echo fetched-$GATEWORK_NODE"}),
        ),
        shell("touch a; ${GATEWORK_BRIEF%/*}/bin/gatework board send person from-the-shell"),
        Tool("try_gate", json!({})),
        Tool("handoff", json!({"summary": "Made a"})),
        Done,
    ];
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &replies);
    let node = json!({
        "agent": "coder",
        "task": "Write a.",
        "owns": "a",
        "attempts": 1,
        "contract": {"checks": "ls a", "handoff": "required"},
    });
    repo.commit_json(&json!({
        "agents": {"coder": {"use": program, "isolation": isolation}},
        "nodes": {"a": node},
    }));
    repo.run(0);
    assert_contains(
        &model.requests()[4],
        &["fetched-a", "The visible checks pass"],
    );
    assert_contains(&repo.cli("board inbox", 0).out, &["from-the-shell"]);
    assert_contains(&repo.cli("logs p a", 0).out, &["gatework fetch"]);
}

#[test]
fn claude_code_gets_the_tools_by_itself() {
    assert_has_the_tools("claude", "auto");
}

#[test]
fn codex_gets_the_tools_by_itself() {
    assert_has_the_tools("codex", "auto");
}

#[test]
fn codex_gets_the_tools_with_no_isolation() {
    assert_has_the_tools("codex", "none");
}

#[test]
fn the_report_names_what_agents_each_did_or_touched_with_no_lock() {
    let each = |file: &str| {
        [
            shell("echo done | tr a-z A-Z # https://docs.example/page"),
            shell("ls"),
            shell(&format!("touch {file}; echo postgres://me@db/app")),
            Done,
        ]
    };
    let mut repo = Repo::new();
    set_up_real_agents(&mut repo, &[each("a"), each("b")].concat());
    let nodes = json!({
        "a": node_making("a", "claude"),
        "b": with_keys(node_making("b", "codex"), json!({"needs": "a"})),
    });
    repo.commit_json(&json!({"defaults": {"task": "Do it."}, "nodes": nodes}));
    repo.run(0);
    let redundancy = &repo.json("report p", 0)["redundancy"];
    assert_eq!(
        redundancy["repeated"].as_array().unwrap().len(),
        1,
        "{redundancy}"
    );
    assert_contains(
        &repo.cli("report p", 0).out,
        &[
            "a, b each did `echo done | tr a-z A-Z",
            "would have saved 1 run",
            "a, b touched postgres://db with no lock",
        ],
    );
}
