//! What the command line prints.

use std::io::{BufRead, BufReader, Read};

use serde_json::{Map, json};

use crate::harness::*;

#[test]
fn validate_and_plan_work_from_a_subfolder_and_start_nothing() {
    let repo = Repo::new();
    repo.commit("mkdir -p deep/er; echo 'checks: ok' > c.yml");
    repo.write_pipeline("deep/my plan.yml", "nodes:\n  a:\n    script: x\n    owns: src\n    contract: c.yml\n  b:\n    script: x\n    owns: '**/*.rs'\n    contract: c.yml");
    has(
        &repo.sh(
            "cd deep/er; $GATEWORK validate '../my plan.yml'; $GATEWORK plan 'deep/my plan.yml'",
        ),
        &[
            "deep/my plan.yml is valid: 2 nodes",
            "my-plan  2 nodes",
            "a, then b  both can write src/.rs",
        ],
    );
    repo.sh("cp deep/*.yml p.yaml");
    repo.cli("plan p.yaml --base nope", 2);
    repo.cli("plan p.yaml --after nope", 2);
    repo.sh("echo 'chekcs: ok' > c.yml");
    let failure = repo.json("validate p.yaml", 2);
    assert_eq!(
        (
            &failure["mistakes"][0]["file"],
            &failure["mistakes"][0]["line"]
        ),
        (&"c.yml".into(), &1.into())
    );
    repo.sh("test ! -e .git/gatework");
    has(
        &repo.cli("run p.yaml", 2).err,
        &["c.yml:1:1", "did you mean `checks`?", "Nothing was started"],
    );
}

#[test]
fn a_rejection_reads_at_a_glance_and_every_view_of_it_has_the_cause() {
    let repo = Repo::new();
    repo.pipeline(
        r"
        nodes:
          export:
            script: printf 'said\033[2J\n'; echo $GATEWORK_ATTEMPT > export
            owns: export
            attempts: 2
            contract: {checks: {name: unit, run: echo quotes-are-$((1 + 1)); false}}
          docs:
            script: x
            needs: export
            owns: docs
            contract: {checks: x}
        ",
    );
    let ran = repo.cli("run p.yaml", 1);
    insta::with_settings!({filters => [(r"\b[\d.]+m?s\b", "TIME")]}, { insta::assert_snapshot!(format!("{}{}", ran.err, ran.out)) });
    for command in [
        "report p",
        "report p export",
        "why p docs",
        "logs p export",
        "logs p export --json",
    ] {
        let out = repo.cli(command, 0).out;
        assert!(
            out.contains("quotes-are-2") && !out.contains('\u{1b}'),
            "{command}: {out}"
        );
    }
    for format in ["text", "markdown", "html", "junit", "json"] {
        has(
            &repo.cli(&format!("report p --format {format}"), 0).out,
            &["quotes-are-2"],
        );
    }
    has(&repo.json("diff p export", 0)["diff"], &["+2"]);
    has(
        &repo.cli("report p exprot", 2).err,
        &["did you mean `export`?"],
    );
    assert_eq!(repo.json("status", 0)["goals"][0]["id"], "p");
}

#[test]
fn logs_follow_an_agent_as_it_prints_and_a_closed_pipe_is_no_error() {
    let repo = Repo::new();
    repo.one_node(
        &format!("echo early; {HOLD}; seq 200000; touch a"),
        "echo checked",
        "",
    );
    assert_eq!(repo.cli("submit p.yaml", 0).out, "p\n");
    let mut logs = repo.spawn("logs p a -f");
    let mut lines = BufReader::new(logs.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|line| line == "early"));
    repo.release();
    assert!(lines.any(|line| line == "checked") && logs.wait().unwrap().success());
    assert_eq!(
        repo.sh(
            "{ $GATEWORK logs p a || echo failed >&2; } 2> $S/err | head -1 > /dev/null; cat $S/err"
        ),
        ""
    );
}

#[test]
fn ctrl_c_detaches_and_says_how_to_come_back() {
    let repo = Repo::new();
    repo.one_node(&format!("{HOLD}; touch a"), "true", "");
    let mut client = repo.spawn("run p.yaml");
    let (mut progress, mut said) = (BufReader::new(client.stderr.take().unwrap()), String::new());
    progress.read_line(&mut said).unwrap();
    repo.sh(&format!("kill -INT {}", client.id()));
    progress.read_to_string(&mut said).unwrap();
    has(&said, &["gatework wait p", "gatework cancel p"]);
    assert_eq!(client.wait().unwrap().code(), Some(130));
    repo.release();
    repo.cli("wait p", 0);
    assert_eq!(repo.calls(), "a");
}

#[test]
fn on_a_terminal_progress_is_live_and_a_paused_goal_stays_attached() {
    let mut repo = Repo::new();
    repo.set("TERM", "xterm");
    repo.one_node("touch a", "true", "approval: true");
    let mut terminal = repo.command("script");
    terminal
        .args(["-qefc", "stty cols 100 rows 24; $GATEWORK run p.yaml"])
        .arg(repo.scratch.join("screen"));
    let terminal = terminal
        .stdin(std::process::Stdio::piped())
        .stdout(std::process::Stdio::null())
        .spawn();
    let mut terminal = terminal.unwrap();
    let (_keyboard, screen) = (terminal.stdin.take(), || {
        repo.sh("cat $S/screen 2> /dev/null || :")
    });
    until("the hint", || {
        screen().contains("0 of 1 accepted · waiting for: gatework approve p a")
    });
    repo.cli("approve p a", 0);
    assert!(terminal.wait().unwrap().success());
    has(&screen(), &["\u{1b}[2K", "Land it: gatework land p"]);
}

#[test]
fn status_lists_every_open_goal_and_only_the_last_twenty_that_closed() {
    let repo = Repo::new();
    repo.one_node("echo $GATEWORK_OBJECTIVE > a", "true", "");
    repo.cli("run p.yaml --id open --objective open", 0);
    // Their ids fall as time goes on.
    for number in (10..32).rev() {
        repo.cli(
            &format!("run p.yaml --id closed-{number} --objective {number}"),
            0,
        );
        repo.cli(&format!("land closed-{number}"), 0);
    }
    let listed = repo.cli("status", 0).out;
    has(
        &listed,
        &[
            " open ",
            "closed-10",
            "closed-29",
            "And 2 older goals: gatework status --all",
        ],
    );
    assert!(
        !listed.contains("closed-30") && !listed.contains("closed-31"),
        "{listed}"
    );
    assert_eq!(repo.cli("status --all", 0).out.lines().count(), 23);
    assert_eq!(
        repo.json("status", 0)["goals"].as_array().unwrap().len(),
        23
    );
}

#[test]
fn of_a_large_goal_a_person_sees_what_is_wrong_and_a_program_every_node() {
    let repo = Repo::new();
    let node = |at| {
        let inputs = json!({"inputs": format!("in{at}")});
        (
            format!("n{at}"),
            with(making(&format!("n{at}"), "maker"), inputs),
        )
    };
    repo.cast(
        json!({"maker": "touch $GATEWORK_NODE"}),
        json!({"nodes": Map::from_iter((0..201).map(node))}),
    );
    for _ in 0..2 {
        has(&repo.cli("run p.yaml", 0).out, &["201 nodes accepted"]);
    }
    assert_eq!(repo.run(0)["nodes"].as_object().unwrap().len(), 201);
    repo.commit("touch in7");
    let shown = repo.cli("status p", 0).out;
    has(
        &shown,
        &["n7  stale", "200 nodes accepted", "gatework why p n7"],
    );
    assert!(!shown.contains("n8"), "{shown}");
    let goal = repo.json("status p", 0);
    assert_eq!(
        (
            goal["nodes"].as_object().unwrap().len(),
            goal.get("unlisted")
        ),
        (201, None)
    );
    assert_eq!(
        (
            &goal["nodes"]["n8"]["usage"]["calls"],
            &goal["usage"]["calls"]
        ),
        (&json!(1), &json!(201))
    );
}
