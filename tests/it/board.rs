//! Decisions, messages, questions and roles on the board.

use serde_json::{Value, json};

use crate::harness::*;

fn deciding(repo: &Repo, architect: &str, more: Value) {
    let agents = json!({"architect": architect, "builder": "gatework board decision style > b", "apart": "touch c"});
    let nodes = json!({
        "a": with(making("a", "architect"), with(json!({"decides": "style"}), more)),
        "b": with(making("b", "builder"), json!({"needs": "a"})),
        "c": making("c", "apart"),
    });
    repo.cast(agents, json!({"nodes": nodes}));
}

#[test]
fn a_changed_decision_makes_its_readers_stale_and_one_changed_back_costs_nothing() {
    let repo = Repo::new();
    deciding(
        &repo,
        "gatework board decide style rest --why simple; touch a",
        json!({}),
    );
    repo.run(0);
    has(
        &repo.brief("builder", 1),
        &["`style` is decided, by a", "rest", "simple"],
    );
    repo.calls();
    has(
        &repo.cli("board decide style grpc", 0).out,
        &["a chose otherwise", "gatework reject"],
    );
    assert_eq!(repo.status("p"), "stale: a accepted, b stale, c accepted");
    has(
        &repo.cli("why p b", 0).out,
        &["the decision `style` changed", "was: rest", "now: grpc"],
    );
    assert_eq!(
        repo.json("plan p.yaml", 0)["nodes"]["b"]["would_run"],
        "agent"
    );
    repo.cli("land p --refresh", 1);
    repo.run(0);
    assert_eq!(
        (repo.result("b"), repo.calls()),
        ("grpc".into(), "builder".into())
    );
    has(
        &repo.brief("builder", 2),
        &["Bring your earlier work up to date", "by a person"],
    );
    repo.cli("board decide style rest --goal p", 0);
    repo.run(0);
    assert_eq!((repo.result("b"), repo.calls()), ("rest".into(), "".into()));
    has(
        &repo.cli("report p", 0).out,
        &["Decisions", "style is rest, by a person"],
    );
    has(
        &repo.cli("board log", 0).out,
        &[
            "a (attempt 1) decides style: rest",
            "b (attempt 2) reads decision style v2",
        ],
    );
}

#[test]
fn a_decision_binds_only_with_its_accepted_work_and_never_over_a_persons() {
    let repo = Repo::new();
    deciding(
        &repo,
        "gatework board decide style v$GATEWORK_ATTEMPT; touch a",
        json!({"approval": true}),
    );
    repo.run(4);
    repo.cli("board decision style", 1);
    has(&repo.cli("report p a", 0).out, &["style is v1"]);
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
    assert_eq!(repo.cli("board decision style", 0).out, "v1\n");
    repo.cli("board decide style mine", 0);
    repo.cli("reject p a --reason Again", 0);
    repo.cli("wait p", 4);
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
    assert_eq!(repo.result("b"), "mine");
}

#[test]
fn a_decision_in_mid_run_sends_its_readers_back_at_no_cost_in_attempts() {
    let repo = Repo::new();
    let reader = format!("gatework board decision style > b || echo guess > b; {HOLD}");
    let agents = json!({"reader": reader, "late": "until [ -e $S/bind ]; do sleep 0.02; done; gatework board decide size 9; touch a", "early": "gatework board decision size > c || :"});
    let nodes = json!({"a": with(making("a", "late"), json!({"decides": "size"})), "b": with(making("b", "reader"), json!({"attempts": 1})), "c": making("c", "early")});
    repo.cast(agents, json!({"nodes": nodes}));
    repo.cli("submit p.yaml", 0);
    repo.until_held();
    until("the early reader", || {
        repo.status("p").contains("c accepted")
    });
    repo.cli("board decide style rest", 0);
    repo.sh("touch $S/go $S/bind");
    repo.cli("wait p", 0);
    assert_eq!(
        [repo.result("b"), repo.result("c"), repo.calls()],
        ["rest", "9", "early early late reader reader"]
    );
}

#[test]
fn decisions_that_keep_undoing_each_other_come_to_an_end() {
    let repo = Repo::new();
    let contrary = |own: &str, other: &str| {
        format!(
            "gatework board decision {other}; gatework board decide {own} $GATEWORK_ATTEMPT; touch {own}"
        )
    };
    let nodes = Value::from_iter(
        ["a", "b"].map(|name| (name, with(making(name, name), json!({"decides": name})))),
    );
    repo.cast(
        json!({"a": contrary("a", "b"), "b": contrary("b", "a")}),
        json!({"nodes": nodes}),
    );
    let reason = repo.run(3)["reason"].to_string();
    has(&reason, &["keep undoing each other"]);
    assert!(
        reason.contains("settle `a`") || reason.contains("settle `b`"),
        "{reason}"
    );
}

#[test]
fn a_watched_goal_runs_again_for_a_decision() {
    let repo = Repo::new();
    deciding(
        &repo,
        "gatework board decide style rest; touch a",
        json!({}),
    );
    repo.cli("run p.yaml --watch", 0);
    repo.cli("board decide style grpc", 0);
    until("the new result", || repo.result("b") == "grpc");
}

#[test]
fn a_question_pauses_the_node_with_its_work_and_its_attempt_until_the_answer() {
    let repo = Repo::new();
    let asker = "if [ -e a ]; then echo whole >> a; else echo half > a; gatework board send person Hello; gatework board ask 'Which colour?'; exit 1; fi";
    repo.cast(
        json!({"asker": asker}),
        json!({"nodes": {"a": with(making("a", "asker"), json!({"attempts": 1}))}}),
    );
    let ran = repo.cli("run p.yaml", 4);
    has(
        &ran.out,
        &[
            "asks: Which colour?",
            "gatework board answer a TEXT",
            "1 message for you",
        ],
    );
    has(&ran.err, &["a says: Hello"]);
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
    has(
        &repo.cli("board show", 0).out,
        &["a asks:", "Which colour?"],
    );
    has(&repo.cli("board inbox", 0).out, &["Hello"]);
    assert_eq!(repo.cli("board inbox", 0).out, "");
    repo.cli("board answer a Teal", 0);
    assert_eq!(repo.json("wait p", 0)["nodes"]["a"]["attempts"], 1);
    assert_eq!(
        (repo.result("a"), repo.calls()),
        ("half\nwhole".into(), "asker asker".into())
    );
    has(&repo.brief("asker", 1), &["Which colour?", "Teal", "Psst"]);
    repo.cli("board answer a Again", 1);
}

#[test]
fn an_answer_that_comes_before_the_agent_exits_is_not_lost() {
    let repo = Repo::new();
    let asker = format!(
        "grep -q Teal $GATEWORK_BRIEF && echo Teal > a && exit; touch a; gatework board ask Colour?; {HOLD}"
    );
    repo.cast(
        json!({"asker": asker}),
        json!({"nodes": {"a": making("a", "asker")}}),
    );
    repo.cli("submit p.yaml", 0);
    repo.until_held();
    repo.cli("board answer a Teal", 0);
    repo.release();
    repo.cli("wait p", 0);
    assert_eq!(repo.result("a"), "Teal");
}

#[test]
fn of_agents_racing_for_one_version_of_a_draft_exactly_one_wins() {
    let repo = Repo::new();
    let racer = "echo $GATEWORK_NODE | gatework board draft put notes --if-version 0; echo $? > $GATEWORK_NODE";
    let nodes = Value::from_iter(["a", "b", "c", "d"].map(|name| (name, making(name, "racer"))));
    repo.cast(json!({"racer": racer}), json!({"nodes": nodes}));
    repo.run(0);
    let winner = repo.cli("board draft get notes", 0).out;
    assert_eq!(
        ["a", "b", "c", "d"].map(|name| repo.result(name)),
        ["a\n", "b\n", "c\n", "d\n"].map(|name| if name == winner { "0" } else { "1" })
    );
    repo.sh(r"printf '\357\273\277one\r\ntwo' | $GATEWORK board draft put notes; $GATEWORK board draft comment notes -Hm; $GATEWORK board draft promote notes");
    let got = repo.cli("board draft get notes", 0);
    assert_eq!(got.out, "one\r\ntwo");
    has(&got.err, &["Version 2 of 2, final", "-Hm"]);
    has(
        &repo.sh("yes | $GATEWORK board draft put big 2>&1 || :"),
        &["limit of 1024 KiB"],
    );
}

#[test]
fn a_token_is_good_for_its_own_goal_and_attempt_and_shows_nothing_hidden() {
    let mut repo = Repo::new();
    repo.set("TOKEN", "hunter2-hunter2");
    let script = format!(
        "gatework board show --json > $S/shown; gatework board send person $TOKEN; gatework board show --goal other; echo $? > a
         echo $GATEWORK_SOCKET $GATEWORK_TOKEN > $S/pass; {HOLD}"
    );
    let contract = json!({"checks": ["ls a", {"name": "holdout", "run": "ls a # secret-answer", "hidden": true}]});
    repo.cast(
        json!({"maker": {"run": script, "pass_env": "TOKEN"}}),
        json!({"nodes": {"a": with(making("a", "maker"), json!({"contract": contract}))}}),
    );
    repo.cli("submit p.yaml", 0);
    repo.until_held();
    let shown = repo.sh("cat $S/shown");
    assert!(
        shown.contains("ls a") && !shown.contains("holdout") && !shown.contains("secret-answer"),
        "{shown}"
    );
    assert!(repo.json("board show", 0)["tasks"][0]["millis_left"].as_u64() > Some(0));
    let request = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); \
        s.send(f\"{sys.argv[3]} HTTP/1.0\\r\\nAuthorization: Bearer {sys.argv[2]}\\r\\n\\r\\n\".encode()); print(s.recv(12)[9:].decode())";
    let status = |line: &str| {
        repo.sh(&format!(
            "/usr/bin/python3 -c '{request}' $(cat $S/pass) '{line}'"
        ))
    };
    let routes = [
        "GET /v1/board",
        "POST /v1/goals",
        "POST /v1/goals/p/approve",
        "POST /v1/goals/p/land",
        "GET /v1/goals/p/report",
        "GET /v1/goals/p/board",
    ];
    assert_eq!(
        routes.map(status),
        ["200", "403", "403", "403", "403", "403"]
    );
    repo.release();
    repo.cli("wait p", 0);
    assert_eq!(
        (status("GET /v1/board"), repo.result("a")),
        ("403".into(), "1".into())
    );
    has(&repo.cli("board inbox", 0).out, &["$TOKEN"]);
}

#[test]
fn an_agent_that_lost_its_board_with_the_daemon_is_called_again_for_free_and_misses_no_message() {
    let repo = Repo::new();
    let agents = json!({"first": "gatework board send b Mind-the-gap; touch a", "second": format!("{HOLD}; gatework board show > b")});
    repo.cast(agents, json!({"nodes": {"a": making("a", "first"), "b": with(making("b", "second"), json!({"needs": "a", "attempts": 1}))}}));
    repo.cli("submit p.yaml", 0);
    repo.until_held();
    repo.kill_daemon();
    repo.release();
    until("the agent to end", || repo.survivors().is_empty());
    repo.cli("wait p", 0);
    assert_eq!(repo.calls(), "first second second");
    has(&repo.brief("second", 1), &["Mind-the-gap"]);
}

#[test]
fn trying_the_gate_runs_the_visible_checks_and_accepts_nothing() {
    let repo = Repo::new();
    let script = "try() { gatework try-gate; echo exit $?; }; { try; touch a stray; try; rm stray; try; } > $S/tried; rm a; echo bad > a";
    let contract =
        json!({"checks": ["ls a", {"run": "echo secret-answer; ! grep bad a", "hidden": true}]});
    repo.cast(json!({"maker": script}), json!({"nodes": {"a": with(making("a", "maker"), json!({"contract": contract, "attempts": 1}))}}));
    assert_eq!(repo.run(1)["tally"]["gates"], 1);
    let tried = repo.sh("cat $S/tried");
    has(&tried, &["No such file", "stray (not owned)", "✓ ls a"]);
    assert_eq!(
        repo.sh("grep ^exit $S/tried | xargs"),
        "exit 1 exit 1 exit 0"
    );
    assert!(!tried.contains("secret-answer"));
    repo.assert_clean();
}

#[test]
fn two_nodes_cannot_decide_one_key() {
    let repo = Repo::new();
    let nodes = Value::from_iter(["a", "b"].map(|name| {
        (
            name,
            with(making(name, "maker"), json!({"decides": "style"})),
        )
    }));
    repo.cast(json!({"maker": "true"}), json!({"nodes": nodes}));
    has(
        &repo.cli("validate p.yaml", 2).err,
        &["only one node may decide `style`"],
    );
}

#[test]
fn a_fix_of_the_assembly_tries_the_check_that_it_is_to_mend() {
    let repo = Repo::new();
    let script =
        format!("if [ -e a ]; then {BINARY} try-gate || echo good > a; else echo bad > a; fi");
    let assembly = json!({"contract": {"checks": [{"run": "grep -q good a", "blame": "a"}]}});
    repo.cast(
        json!({"a": script}),
        json!({"nodes": {"a": making("a", "a")}, "assembly": assembly}),
    );
    repo.run(0);
    assert_eq!(repo.result("a"), "good");
}
