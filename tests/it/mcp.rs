//! `gatework mcp`, with PyPI's client and with the real Claude Code and Codex.

use serde_json::{Value, json};

use crate::adapters::user;
use crate::harness::*;
use crate::model::Reply::{Done, Tool};
use crate::model::run;

fn client(program: &str, calls: Value) -> String {
    let script = project_file("tests/agents/mcp_client.py");
    format!(
        "PYTHONPATH={} {} {} {program} '{calls}'",
        installed(""),
        installed("bin/python3"),
        script.display()
    )
}

#[test]
fn an_agent_gets_the_board_its_handoff_and_its_gate() {
    let repo = Repo::new();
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
    let node = json!({"agent": "maker", "owns": "a", "decides": "style", "contract": {"checks": "ls a", "handoff": "required"}});
    repo.cast(
        json!({"maker": format!("{} > $S/said", client("gatework", calls))}),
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
        has(said["results"][at][1].as_str().unwrap(), &[text]);
    }
    assert_eq!(repo.cli("board decision style", 0).out, "rest\n");
}

#[test]
fn a_persons_assistant_can_submit_and_look_but_not_decide() {
    let repo = Repo::new();
    repo.one_node("touch a", "ls a", "approval: true");
    let call = |calls| serde_json::from_str::<Value>(&repo.sh(&client(BINARY, calls))).unwrap();
    let said =
        call(json!([["submit", {"pipeline": "p.yaml"}], ["submit", {"pipeline": "none.yaml"}]]));
    assert_eq!(
        said["tools"],
        json!([
            "submit",
            "status",
            "report",
            "diff",
            "board",
            "memory_search",
            "memory_show"
        ])
    );
    assert_eq!(
        [&said["results"][0][0], &said["results"][1][0]],
        [false, true]
    );
    assert_eq!(
        said["results"][1][1]
            .to_string()
            .matches("none.yaml")
            .count(),
        1,
        "{said}"
    );
    repo.cli("wait p", 4);
    let said = call(
        json!([["status", {}], ["report", {"goal": "p"}], ["diff", {"goal": "p", "node": "a"}], ["board", {"goal": "p"}]]),
    );
    for (at, text) in ["\"paused\"", "waits for approval", "new file", "Tasks"]
        .iter()
        .enumerate()
    {
        has(said["results"][at][1].as_str().unwrap(), &[text]);
    }
}

fn the_adapter_wires_it_up(program: &str, isolation: &str, repo: Repo) {
    let replies = [
        Tool(
            "fetch",
            json!({"key": "k", "command": "echo fetched-$GATEWORK_NODE"}),
        ),
        run("touch a; ${GATEWORK_BRIEF%/*}/bin/gatework board send person from-the-shell"),
        Tool("try_gate", json!({})),
        Tool("handoff", json!({"summary": "Made a"})),
        Done,
    ];
    let (repo, model) = user(repo, &replies);
    let node = json!({"agent": "coder", "task": "Write a.", "owns": "a", "attempts": 1, "contract": {"checks": "ls a", "handoff": "required"}});
    repo.commit_json(&json!({"agents": {"coder": {"use": program, "isolation": isolation}}, "nodes": {"a": node}}));
    repo.run(0);
    has(
        &model.requests()[4],
        &["fetched-a", "The visible checks pass"],
    );
    has(&repo.cli("board inbox", 0).out, &["from-the-shell"]);
    has(&repo.cli("logs p a", 0).out, &["gatework fetch"]);
}

#[test]
fn claude_code_gets_the_tools_by_itself() {
    the_adapter_wires_it_up("claude", "auto", Repo::new());
}

#[test]
fn codex_gets_the_tools_by_itself() {
    the_adapter_wires_it_up("codex", "auto", Repo::new());
    the_adapter_wires_it_up("codex", "none", Repo::new());
}

#[test]
fn the_report_names_what_agents_each_did_or_touched_with_no_lock() {
    let each = |file: &str| {
        [
            run("echo done | tr a-z A-Z # https://docs.example/page"),
            run("ls"),
            run(&format!("touch {file}; echo postgres://me@db/app")),
            Done,
        ]
    };
    let (repo, _) = user(Repo::new(), &[each("a"), each("b")].concat());
    let nodes =
        json!({"a": making("a", "claude"), "b": with(making("b", "codex"), json!({"needs": "a"}))});
    repo.commit_json(&json!({"defaults": {"task": "Do it."}, "nodes": nodes}));
    repo.run(0);
    let redundancy = &repo.json("report p", 0)["redundancy"];
    assert_eq!(
        redundancy["repeated"].as_array().unwrap().len(),
        1,
        "{redundancy}"
    );
    has(
        &repo.cli("report p", 0).out,
        &[
            "a, b each did `echo done | tr a-z A-Z",
            "would have saved 1 run",
            "a, b touched postgres://db with no lock",
        ],
    );
}
