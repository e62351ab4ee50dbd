//! Questions, messages, drafts and trial gates on the board, and what an agent's token allows.

use serde_json::{Value, json};

use crate::harness::*;

/// Commits an agent that does half of its work, sends a message and asks a question. Called again,
/// it does the rest.
fn project_with_a_question() -> Repo {
    let repo = Repo::new();
    let asker = "if [ -e a ]; then echo whole >> a; else echo half > a; \
        gatework board send person Hello; gatework board ask 'Which colour?'; exit 1; fi";
    repo.commit_with_agents(
        json!({"asker": asker}),
        json!({"nodes": {"a": with_keys(node_making("a", "asker"), json!({"attempts": 1}))}}),
    );
    repo
}

/// Runs `project_with_a_question` until it pauses.
fn paused_by_a_question() -> Repo {
    let repo = project_with_a_question();
    repo.run(4);
    repo
}

/// Starts a goal with a hidden check. Its agent runs `script`, and is then held.
fn held_after(script: &str) -> Repo {
    let mut repo = Repo::new();
    repo.set_env("TOKEN", "hunter2-hunter2");
    let script = format!("{script}; {HOLD}");
    let contract = json!({
        "checks": ["ls a", {"name": "holdout", "run": "ls a # secret-answer", "hidden": true}],
    });
    repo.commit_with_agents(
        json!({"maker": {"run": script, "pass_env": "TOKEN"}}),
        json!({
            "nodes": {"a": with_keys(node_making("a", "maker"), json!({"contract": contract}))},
        }),
    );
    repo.submit_until_held();
    repo
}

/// Runs an agent that tries the gate with no file, with a stray file, and with good work. It then
/// hands in work that a hidden check fails. Returns the goal.
fn run_with_trial_gates(repo: &Repo) -> Value {
    let script = "try() { gatework try-gate; echo exit $?; }; \
        { try; touch a stray; try; rm stray; try; } > $S/tried; rm a; echo bad > a";
    let contract =
        json!({"checks": ["ls a", {"run": "echo secret-answer; ! grep bad a", "hidden": true}]});
    repo.commit_with_agents(json!({"maker": script}), json!({
        "nodes": {
            "a": with_keys(node_making("a", "maker"), json!({"contract": contract, "attempts": 1})),
        },
    }));
    repo.run(1)
}

#[test]
fn a_question_pauses_the_goal() {
    let repo = project_with_a_question();
    let ran = repo.cli("run p.yaml", 4);
    assert_contains(
        &ran.out,
        &[
            "asks: Which colour?",
            "gatework board answer a TEXT",
            "1 message for you",
        ],
    );
    assert_contains(&ran.err, &["a says: Hello"]);
}

#[test]
fn only_an_answer_ends_the_pause_of_a_question() {
    let repo = paused_by_a_question();
    repo.kill_daemon();
    for (command, code) in [
        ("approve p a", 1),
        ("reject p a --reason No", 1),
        ("board send a Psst", 0),
        ("run p.yaml", 4),
        ("gc", 0),
    ] {
        repo.cli(command, code);
    }
    assert_contains(
        &repo.cli("board show", 0).out,
        &["a asks:", "Which colour?"],
    );
    repo.cli("board answer a Teal", 0);
    assert_eq!(repo.json("wait p", 0)["nodes"]["a"]["attempts"], 1);
    assert_eq!(repo.goal_file("a"), "half\nwhole");
    assert_eq!(repo.take_calls(), "asker asker");
}

#[test]
fn an_agent_that_asked_gets_all_that_was_said_meanwhile() {
    let repo = paused_by_a_question();
    repo.cli("board send a Psst", 0);
    repo.kill_daemon();
    repo.cli("board answer a Teal", 0);
    repo.cli("wait p", 0);
    assert_contains(&repo.brief("asker", 1), &["Which colour?", "Teal", "Psst"]);
}

#[test]
fn a_question_is_answered_only_once() {
    let repo = paused_by_a_question();
    repo.cli("board answer a Teal", 0);
    repo.cli("wait p", 0);
    repo.cli("board answer a Again", 1);
}

#[test]
fn the_inbox_gives_each_message_once() {
    let repo = paused_by_a_question();
    repo.kill_daemon();
    assert_contains(&repo.cli("board inbox", 0).out, &["Hello"]);
    assert_eq!(repo.cli("board inbox", 0).out, "");
}

#[test]
fn an_answer_that_comes_before_the_agent_exits_is_not_lost() {
    let repo = Repo::new();
    let asker = format!(
        "grep -q Teal $GATEWORK_BRIEF && echo Teal > a && exit; touch a; \
         gatework board ask Colour?; {HOLD}"
    );
    repo.commit_with_agents(
        json!({"asker": asker}),
        json!({"nodes": {"a": node_making("a", "asker")}}),
    );
    repo.submit_until_held();
    repo.cli("board answer a Teal", 0);
    repo.release();
    repo.cli("wait p", 0);
    assert_eq!(repo.goal_file("a"), "Teal");
}

#[test]
fn of_agents_racing_for_one_version_of_a_draft_exactly_one_wins() {
    let repo = Repo::new();
    let racer = "echo $GATEWORK_NODE | gatework board draft put notes --if-version 0; \
        echo $? > $GATEWORK_NODE";
    let nodes =
        Value::from_iter(["a", "b", "c", "d"].map(|name| (name, node_making(name, "racer"))));
    repo.commit_with_agents(json!({"racer": racer}), json!({"nodes": nodes}));
    repo.run(0);
    let winner = repo.cli("board draft get notes", 0).out;
    for name in ["a", "b", "c", "d"] {
        let exit_code = if winner == format!("{name}\n") {
            "0"
        } else {
            "1"
        };
        assert_eq!(repo.goal_file(name), exit_code, "{name}");
    }
}

#[test]
fn a_draft_keeps_its_text_as_written_but_for_a_byte_order_mark() {
    let repo = Repo::with_accepted_goal();
    repo.sh(r"printf '\357\273\277one\r\ntwo' | $GATEWORK board draft put notes");
    assert_eq!(repo.cli("board draft get notes", 0).out, "one\r\ntwo");
}

#[test]
fn a_draft_is_shown_with_its_history() {
    let repo = Repo::with_accepted_goal();
    repo.sh("for text in one two; do echo $text | $GATEWORK board draft put notes; done");
    repo.cli("board draft comment notes -Hm", 0);
    repo.cli("board draft promote notes", 0);
    let got = repo.cli("board draft get notes", 0);
    assert_contains(&got.err, &["Version 2 of 2, final", "-Hm"]);
}

#[test]
fn a_draft_has_a_limit_on_its_size() {
    let repo = Repo::with_accepted_goal();
    assert_contains(
        &repo.sh("yes | $GATEWORK board draft put big 2>&1 || :"),
        &["limit of 1024 KiB"],
    );
}

#[test]
fn the_board_shows_an_agent_no_hidden_check() {
    let repo = held_after("gatework board show --json > $S/shown");
    let shown = repo.sh("cat $S/shown");
    assert!(
        shown.contains("ls a") && !shown.contains("holdout") && !shown.contains("secret-answer"),
        "{shown}"
    );
}

#[test]
fn the_board_shows_how_long_a_running_task_has_left() {
    let repo = held_after("true");
    assert!(repo.json("board show", 0)["tasks"][0]["millis_left"].as_u64() > Some(0));
}

#[test]
fn an_agent_cannot_see_the_board_of_another_goal() {
    let repo = held_after("gatework board show --goal other; echo $? > a");
    repo.release();
    repo.cli("wait p", 0);
    assert_eq!(repo.goal_file("a"), "1");
}

#[test]
fn a_secret_in_a_message_is_masked() {
    let repo = held_after("gatework board send person $TOKEN");
    assert_contains(&repo.cli("board inbox", 0).out, &["$TOKEN"]);
}

#[test]
fn an_agent_that_lost_its_board_with_the_daemon_starts_over_for_free() {
    let repo = Repo::new();
    let agents = json!({
        "first": "gatework board send b Mind-the-gap; touch a",
        "second": format!("{HOLD}; gatework board show > b"),
    });
    repo.commit_with_agents(
        agents,
        json!({
            "nodes": {
                "a": node_making("a", "first"),
                "b": with_keys(node_making("b", "second"), json!({"needs": "a", "attempts": 1})),
            },
        }),
    );
    repo.submit_until_held();
    repo.finish_agent_without_daemon();
    repo.cli("wait p", 0);
    assert_eq!(repo.take_calls(), "first second second");
    assert_contains(&repo.brief("second", 1), &["Mind-the-gap"]);
}

#[test]
fn a_trial_gate_runs_only_the_visible_checks() {
    let repo = Repo::new();
    run_with_trial_gates(&repo);
    let tried = repo.sh("cat $S/tried");
    assert_contains(&tried, &["No such file", "stray (not owned)", "✓ ls a"]);
    assert_eq!(
        repo.sh("grep ^exit $S/tried | xargs"),
        "exit 1 exit 1 exit 0"
    );
    assert!(!tried.contains("secret-answer"));
    repo.assert_clean();
}

#[test]
fn a_trial_gate_accepts_nothing() {
    let repo = Repo::new();
    assert_eq!(run_with_trial_gates(&repo)["tally"]["gates"], 1);
}

#[test]
fn a_trial_gate_in_a_fix_of_the_assembly_runs_the_check_that_failed() {
    let repo = Repo::new();
    let script =
        format!("if [ -e a ]; then {BINARY} try-gate || echo good > a; else echo bad > a; fi");
    let assembly = json!({"contract": {"checks": [{"run": "grep -q good a", "blame": "a"}]}});
    repo.commit_with_agents(
        json!({"a": script}),
        json!({"nodes": {"a": node_making("a", "a")}, "assembly": assembly}),
    );
    repo.run(0);
    assert_eq!(repo.goal_file("a"), "good");
}

mod slow {
    use super::*;

    /// Starts an agent that leaves the path of its socket, and its token, in `$S/pass`.
    fn held_with_its_token() -> Repo {
        held_after("touch a; echo $GATEWORK_SOCKET $GATEWORK_TOKEN > $S/pass")
    }

    /// Returns the status of a request with the agent's token, at the agent's socket.
    fn status_with_token(repo: &Repo, line: &str) -> String {
        let request = r#"
import socket, sys
path, token, line = sys.argv[1:]
client = socket.socket(socket.AF_UNIX)
client.connect(path)
client.send(f"{line} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n".encode())
print(client.recv(12)[9:].decode())"#;
        repo.sh(&format!(
            "/usr/bin/python3 -c '{request}' $(cat $S/pass) '{line}'"
        ))
    }

    #[test]
    fn a_token_opens_only_the_agents_own_routes() {
        let repo = held_with_its_token();
        assert_eq!(status_with_token(&repo, "GET /v1/board"), "200");
        for line in [
            "POST /v1/goals",
            "POST /v1/goals/p/approve",
            "POST /v1/goals/p/land",
            "GET /v1/goals/p/report",
            "GET /v1/goals/p/board",
        ] {
            assert_eq!(status_with_token(&repo, line), "403", "{line}");
        }
    }

    #[test]
    fn a_token_ends_with_its_attempt() {
        let repo = held_with_its_token();
        repo.release();
        repo.cli("wait p", 0);
        assert_eq!(status_with_token(&repo, "GET /v1/board"), "403");
    }
}
