//! A daemon that dies each time that it is started.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use crate::harness::*;

/// Runs `script` in place of each daemon that a client starts, and counts them in `$S/starts`.
/// Only a daemon has the argument `--detached`.
fn replace_the_daemon(repo: &mut Repo, script: &str) {
    let source = r#"
        #include <stdlib.h>
        #include <string.h>
        #include <unistd.h>
        __attribute__((constructor)) static void replace(int count, char **arguments) {
            if (count == 3 && !strcmp(arguments[2], "--detached"))
                execl("/bin/sh", "sh", "-c", getenv("INSTEAD"), (char *) 0);
        }"#;
    std::fs::write(repo.scratch.join("replace.c"), source).unwrap();
    repo.sh("cc -shared -fPIC -o $S/replace.so $S/replace.c");
    repo.set_env(
        "LD_PRELOAD",
        repo.scratch.join("replace.so").to_str().unwrap(),
    );
    repo.set_env("INSTEAD", &format!("echo >> $S/starts; {script}"));
}

/// Returns the error that `status` prints when each daemon runs this script instead.
fn error_of_status(script: &str) -> String {
    let mut repo = Repo::new();
    replace_the_daemon(&mut repo, script);
    let said = repo.cli("status", 3).err;
    assert_eq!(repo.sh("wc -l < $S/starts"), "6");
    said
}

/// Commits a goal whose agent kills the daemon once it is released, at every call.
fn project_that_kills_its_daemon() -> Repo {
    let repo = Repo::new();
    let script =
        format!("echo begun; {HOLD}; kill -9 $(cut -d ' ' -f 4 /proc/$PPID/stat); sleep 600");
    let agents = json!({"a": {"run": script, "isolation": "none"}});
    repo.commit_with_agents(agents, json!({"nodes": {"a": node_making("a", "a")}}));
    repo
}

/// Ends the goal and its last agent, which no daemon has outlived.
fn clean_up(repo: &Repo) {
    repo.sh("rm $S/go");
    repo.cli("cancel p", 0);
}

#[test]
fn death_by_a_signal_is_reported_with_its_name() {
    let repo = Repo::new();
    repo.sh("$GATEWORK status; $GATEWORK daemon stop");
    let script = "ulimit -c 0; ulimit -f 1; exec $GATEWORK status";
    let ran = expect_exit(
        repo.command("sh").args(["-c", script]).output().unwrap(),
        3,
        script,
    );
    assert_contains(
        &ran.err,
        &["the daemon keeps dying", "SIGXFSZ", "daemon.log"],
    );
}

#[test]
fn an_exit_with_0_is_a_death() {
    assert_contains(
        &error_of_status("exit 0"),
        &["keeps dying", "it exited with 0"],
    );
}

#[test]
fn an_exit_with_1_is_a_death_unless_the_lock_was_taken() {
    assert_contains(
        &error_of_status("echo no library >&2; exit 1"),
        &["it exited with 1", "It said:\n  no library"],
    );
}

#[test]
fn a_panic_is_reported_with_what_this_daemon_logged() {
    let script = r#"mkdir -p .git/gatework
        echo "panic number $(wc -l < $S/starts)" >> .git/gatework/daemon.log; exit 101"#;
    assert_contains(
        &error_of_status(script),
        &["it panicked", "It logged:\n  panic number 6\nIts log is"],
    );
}

#[test]
fn a_refusal_to_start_is_reported_at_once_with_the_death_before_it() {
    let mut repo = Repo::new();
    let script = "[ $(wc -l < $S/starts) = 1 ] && kill -KILL $$; echo error: damaged >&2; exit 3";
    replace_the_daemon(&mut repo, script);
    assert_contains(
        &repo.cli("status", 3).err,
        &["didn't start: damaged", "before it died", "SIGKILL"],
    );
    assert_eq!(repo.sh("wc -l < $S/starts"), "2");
}

#[test]
fn a_process_that_the_daemon_leaves_behind_does_not_hold_up_the_report() {
    let script = "while [ -d $S ]; do sleep 0.1; done & exit 1";
    assert_contains(&error_of_status(script), &["it exited with 1"]);
}

#[test]
fn losing_the_race_for_the_lock_is_no_death_however_often() {
    let mut repo = Repo::new();
    let script = r#"[ $(wc -l < $S/starts) -gt 25 ] &&
            exec env -u LD_PRELOAD $GATEWORK daemon --detached
        echo "error: a daemon is already running for this repository" >&2; exit 1"#;
    replace_the_daemon(&mut repo, script);
    repo.cli("status", 0);
}

#[test]
fn the_page_does_not_open_on_a_daemon_that_keeps_dying() {
    let mut repo = Repo::new();
    replace_the_daemon(&mut repo, "kill -USR1 $$");
    assert_contains(&repo.cli("ui", 3).err, &["keeps dying", "SIGUSR1"]);
}

#[test]
fn an_assistant_is_told_how_the_daemon_died() {
    let mut repo = Repo::new();
    replace_the_daemon(&mut repo, "kill -KILL $$");
    let mut command = repo.command(BINARY);
    let mut server = command
        .arg("mcp")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = server.stdin.take().unwrap();
    let mut replies = BufReader::new(server.stdout.take().unwrap()).lines();
    let client = json!({"name": "test", "version": "1"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    let call = json!({"name": "status", "arguments": {}});
    for message in [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call}),
    ] {
        writeln!(input, "{message}").unwrap();
    }
    assert_contains(
        &replies.nth(1).unwrap().unwrap(),
        &["keeps dying", "SIGKILL"],
    );
    drop(input);
    server.wait().unwrap();
}

#[test]
fn run_gives_up_on_a_daemon_that_dies_at_the_same_step_each_time() {
    let repo = project_that_kills_its_daemon();
    repo.release();
    assert_contains(
        &repo.cli("run p.yaml", 3).err,
        &["keeps dying", "SIGKILL", "listens on"],
    );
    clean_up(&repo);
}

#[test]
fn a_followed_log_goes_on_after_a_kill_with_nothing_repeated() {
    let repo = Repo::new();
    repo.commit_one_node(
        &format!("echo call $(wc -l < $S/calls); {HOLD}; touch a"),
        "true",
        "",
    );
    repo.cli("submit p.yaml", 0);
    let mut follower = repo.spawn("logs p a --follow");
    let mut printed = BufReader::new(follower.stdout.take().unwrap());
    let mut seen = String::new();
    let mut read_until = |wanted: &str| {
        while !seen.contains(wanted) {
            assert!(
                printed.read_line(&mut seen).unwrap() > 0,
                "no {wanted:?} in {seen}"
            );
        }
    };
    read_until("call 1");
    repo.kill_daemon();
    read_until("call 2");
    repo.release();
    std::io::Read::read_to_string(&mut printed, &mut seen).unwrap();
    assert!(follower.wait().unwrap().success());
    assert_eq!(seen, repo.cli("logs p a", 0).out);
}

#[test]
fn a_followed_log_gives_up_on_a_daemon_that_keeps_dying() {
    let repo = project_that_kills_its_daemon();
    repo.cli("submit p.yaml", 0);
    let mut follower = repo.spawn("logs p a --follow");
    let mut printed = BufReader::new(follower.stdout.take().unwrap()).lines();
    assert!(printed.any(|line| line.unwrap() == "begun"));
    repo.release();
    assert_contains(
        &expect_exit(follower.wait_with_output().unwrap(), 3, "logs").err,
        &["keeps dying", "SIGKILL"],
    );
    clean_up(&repo);
}

#[test]
fn a_followed_log_leaves_a_stopped_daemon_stopped() {
    let repo = project_that_kills_its_daemon();
    repo.cli("submit p.yaml", 0);
    let mut follower = repo.spawn("logs p a --follow");
    let mut printed = BufReader::new(follower.stdout.take().unwrap()).lines();
    assert!(printed.any(|line| line.unwrap() == "begun"));
    repo.cli("daemon stop", 0);
    assert!(follower.wait().unwrap().success());
    assert_eq!(repo.daemon_status()["running"], false);
}
