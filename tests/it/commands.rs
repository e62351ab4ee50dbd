//! What the command line prints.

use std::io::{BufRead, BufReader, Read};

use serde_json::{Map, json};

use crate::harness::*;

/// Writes `deep/my plan.yml`, whose two nodes share the contract `c.yml`, and a copy as `p.yaml`.
fn project_in_a_subfolder() -> Repo {
    let repo = Repo::new();
    repo.commit("mkdir -p deep/er; echo 'checks: ok' > c.yml");
    repo.write_pipeline(
        "deep/my plan.yml",
        "
        nodes:
          a:
            script: x
            owns: src
            contract: c.yml
          b:
            script: x
            owns: '**/*.rs'
            contract: c.yml
        ",
    );
    repo.sh("cp deep/*.yml p.yaml");
    repo
}

/// Commits a node that fails twice and prints a control sequence, and a node that needs it.
fn failing_project() -> Repo {
    let repo = Repo::new();
    repo.commit_pipeline(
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
    repo
}

fn rejected() -> Repo {
    let repo = failing_project();
    repo.run(1);
    repo
}

#[test]
fn a_pipeline_is_found_from_a_subfolder() {
    let repo = project_in_a_subfolder();
    assert_contains(
        &repo.sh(
            "cd deep/er; $GATEWORK validate '../my plan.yml'; $GATEWORK plan 'deep/my plan.yml'",
        ),
        &[
            "deep/my plan.yml is valid: 2 nodes",
            "my-plan  2 nodes",
            "a, then b  both can write src/.rs",
        ],
    );
}

#[test]
fn plan_refuses_a_name_that_means_nothing() {
    let repo = project_in_a_subfolder();
    repo.cli("plan p.yaml --base nope", 2);
    repo.cli("plan p.yaml --after nope", 2);
}

#[test]
fn a_mistake_in_a_contract_is_reported_at_its_place() {
    let repo = project_in_a_subfolder();
    repo.sh("echo 'chekcs: ok' > c.yml");
    let failure = repo.json("validate p.yaml", 2);
    assert_eq!(failure["mistakes"][0]["file"], "c.yml");
    assert_eq!(failure["mistakes"][0]["line"], 1);
    assert_contains(
        &repo.cli("run p.yaml", 2).err,
        &["c.yml:1:1", "did you mean `checks`?", "Nothing was started"],
    );
}

#[test]
fn commands_that_only_read_a_pipeline_start_no_daemon() {
    let repo = project_in_a_subfolder();
    repo.cli("validate p.yaml", 0);
    repo.cli("plan p.yaml", 0);
    repo.cli("plan p.yaml --base nope", 2);
    repo.cli("plan p.yaml --after nope", 2);
    repo.sh("echo 'chekcs: ok' > c.yml");
    repo.cli("validate p.yaml", 2);
    repo.sh("test ! -e .git/gatework");
}

#[test]
fn a_rejection_reads_at_a_glance() {
    let ran = failing_project().cli("run p.yaml", 1);
    insta::with_settings!({filters => [(r"\b[\d.]+m?s\b", "TIME")]}, {
        insta::assert_snapshot!(
            "a_rejection_reads_at_a_glance_and_every_view_of_it_has_the_cause",
            format!("{}{}", ran.err, ran.out)
        )
    });
}

#[test]
fn every_view_of_a_rejection_has_the_cause_without_control_characters() {
    let repo = rejected();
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
}

#[test]
fn every_format_of_a_report_has_the_cause_of_a_rejection() {
    let repo = rejected();
    for format in REPORT_FORMATS {
        assert_contains(
            &repo.cli(&format!("report p --format {format}"), 0).out,
            &["quotes-are-2"],
        );
    }
}

#[test]
fn the_diff_of_a_rejected_node_is_its_last_attempt() {
    let repo = rejected();
    assert_contains(&repo.json("diff p export", 0)["diff"], &["+2"]);
}

#[test]
fn a_mistyped_node_gets_a_suggestion() {
    let repo = rejected();
    assert_contains(
        &repo.cli("report p exprot", 2).err,
        &["did you mean `export`?"],
    );
}

#[test]
fn a_mistyped_goal_gets_a_suggestion() {
    let repo = Repo::with_accepted_goal();
    assert_contains(&repo.cli("status pp", 2).err, &["did you mean `p`?"]);
}

#[test]
fn status_lists_a_rejected_goal() {
    let repo = rejected();
    assert_eq!(repo.json("status", 0)["goals"][0]["id"], "p");
}

#[test]
fn logs_follow_an_agent_as_it_prints() {
    let repo = Repo::new();
    repo.commit_one_node(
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
}

#[test]
fn a_pipe_that_closes_in_the_middle_of_a_log_is_no_error() {
    let repo = Repo::new();
    repo.commit_one_node("seq 200000; touch a", "true", "");
    repo.run(0);
    assert_eq!(
        repo.sh(
            "{ $GATEWORK logs p a || echo failed >&2; } 2> $S/err | head -1 > /dev/null; cat $S/err"
        ),
        ""
    );
}

#[test]
fn no_command_minds_a_closed_pipe() {
    let repo = project_that_prints();
    for args in STYLED_COMMANDS.iter().chain(&OTHER_COMMANDS) {
        let (_, closed) = std::io::pipe().unwrap();
        let status = repo
            .command(BINARY)
            .args(args.split(' '))
            .stdout(closed.try_clone().unwrap())
            .stderr(closed)
            .status();
        assert_eq!(status.unwrap().code(), Some(0), "{args}");
    }
}

#[test]
fn ctrl_c_only_detaches_the_client() {
    let repo = Repo::new();
    repo.commit_one_node(&format!("{HOLD}; touch a"), "true", "");
    let mut client = repo.spawn("run p.yaml");
    let mut progress = BufReader::new(client.stderr.take().unwrap());
    let mut said = String::new();
    progress.read_line(&mut said).unwrap();
    repo.sh(&format!("kill -INT {}", client.id()));
    progress.read_to_string(&mut said).unwrap();
    assert_contains(&said, &["gatework wait p", "gatework cancel p"]);
    assert_eq!(client.wait().unwrap().code(), Some(130));
    repo.release();
    repo.cli("wait p", 0);
    assert_eq!(repo.take_calls(), "a");
}

/// These commands use colour on a terminal. The first one starts the goal for the others.
const STYLED_COMMANDS: [&str; 8] = [
    "run p.yaml",
    "status",
    "status p",
    "report p a",
    "diff p",
    "why p a",
    "plan p.yaml",
    "gate p.yaml",
];

const OTHER_COMMANDS: [&str; 9] = [
    "--help",
    "logs p a",
    "stats",
    "schema",
    "completions fish",
    "board show",
    "memory search x",
    "memory export",
    "report p --format html",
];

fn project_that_prints() -> Repo {
    let repo = Repo::new();
    repo.commit_one_node("echo said; echo a > a", "true", "");
    repo
}

mod slow {
    use super::*;

    #[test]
    fn no_command_uses_colour_under_no_color() {
        let mut repo = project_that_prints();
        repo.set_env("TERM", "xterm");
        let colours = regex::Regex::new("\u{1b}\\[[0-9;]*m").unwrap();
        for args in STYLED_COMMANDS.iter().chain(&["--help", "status nope"]) {
            let is_painted = |variable: &str| {
                colours.is_match(&repo.sh(&format!(
                    "{variable} script -qc '{BINARY} {args}' /dev/null"
                )))
            };
            assert!(is_painted(""), "{args}");
            assert!(!is_painted("NO_COLOR=1"), "{args}");
        }
    }

    #[test]
    fn on_a_terminal_the_live_progress_stays_attached_through_a_pause() {
        let mut repo = Repo::new();
        repo.set_env("TERM", "xterm");
        repo.commit_one_node("touch a", "true", "approval: true");
        let mut terminal = repo.command("script");
        terminal
            .args(["-qefc", "stty cols 100 rows 24; $GATEWORK run p.yaml"])
            .arg(repo.scratch.join("screen"));
        let terminal = terminal
            .stdin(std::process::Stdio::piped())
            .stdout(std::process::Stdio::null())
            .spawn();
        let mut terminal = terminal.unwrap();
        // The terminal would close at the end of its input, so that stays open.
        let _keyboard = terminal.stdin.take();
        let screen = || repo.sh("cat $S/screen 2> /dev/null || :");
        wait_until("the hint", || {
            screen().contains("0 of 1 accepted · waiting for: gatework approve p a")
        });
        repo.cli("approve p a", 0);
        assert!(terminal.wait().unwrap().success());
        assert_contains(&screen(), &["\u{1b}[2K", "Land it: gatework land p"]);
    }

    #[test]
    fn status_lists_only_the_last_twenty_goals_that_closed() {
        let repo = Repo::new();
        repo.commit_one_node("echo $GATEWORK_OBJECTIVE > a", "true", "");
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
        assert_contains(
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
    fn of_a_large_goal_only_json_lists_the_nodes_that_are_fine() {
        let repo = Repo::new();
        let node = |at| {
            let inputs = json!({"inputs": format!("in{at}")});
            (
                format!("n{at}"),
                with_keys(node_making(&format!("n{at}"), "maker"), inputs),
            )
        };
        repo.commit_with_agents(
            json!({"maker": "touch $GATEWORK_NODE"}),
            json!({"nodes": Map::from_iter((0..201).map(node))}),
        );
        for _ in 0..2 {
            assert_contains(&repo.cli("run p.yaml", 0).out, &["201 nodes accepted"]);
        }
        assert_eq!(repo.run(0)["nodes"].as_object().unwrap().len(), 201);
        repo.commit("touch in7");
        let shown = repo.cli("status p", 0).out;
        assert_contains(
            &shown,
            &["n7  stale", "200 nodes accepted", "gatework why p n7"],
        );
        // The open risk names the first few nodes, whatever their state.
        let mut other_lines = shown.lines().filter(|line| !line.contains("exit codes"));
        assert!(!other_lines.any(|line| line.contains("n8")), "{shown}");
        let goal = repo.json("status p", 0);
        assert_eq!(goal["nodes"].as_object().unwrap().len(), 201);
        assert_eq!(goal.get("unlisted"), None);
        assert_eq!(goal["nodes"]["n8"]["usage"]["calls"], 1);
        assert_eq!(goal["usage"]["calls"], 201);
    }
}
