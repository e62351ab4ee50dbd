//! The command under `notify`, which runs when a goal pauses or ends.

use serde_json::{Value, json};

use crate::harness::*;

/// Returns the states in each goal that the command appended to `$S/notices`.
fn notices(repo: &Repo) -> Vec<String> {
    let lines = repo.sh("cat $S/notices 2> /dev/null || :");
    lines
        .lines()
        .map(|line| states_of(&serde_json::from_str::<Value>(line).unwrap()))
        .collect()
}

/// Commits one node under this `notify`. `keys` are more keys for the node.
fn commit_notifier(repo: &Repo, notify: Value, keys: Value) {
    let node = with_keys(node_making("a", "maker"), keys);
    repo.commit_with_agents(
        json!({"maker": "touch a"}),
        json!({"notify": notify, "nodes": {"a": node}}),
    );
}

/// Runs a goal that pauses and is then accepted, and stops the daemon. The command is slow, so it
/// asks for its last report while the daemon stops.
fn notified_twice() -> Repo {
    let repo = Repo::new();
    commit_notifier(
        &repo,
        json!({"run": "sleep 0.2; $GATEWORK report $GATEWORK_GOAL > $S/$GATEWORK_GOAL_STATE; \
            cat >> $S/notices; pwd > $S/folder"}),
        json!({"approval": true}),
    );
    repo.run(4);
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
    repo.cli("daemon stop", 0);
    repo
}

#[test]
fn the_command_runs_once_for_each_pause_or_end() {
    let repo = notified_twice();
    assert_eq!(notices(&repo), ["paused: a paused", "accepted: a accepted"]);
}

#[test]
fn the_command_may_ask_a_daemon_that_is_stopping() {
    let repo = notified_twice();
    assert_contains(&repo.sh("cat $S/accepted"), &["p: accepted"]);
}

#[test]
fn the_command_runs_in_the_work_tree() {
    let repo = notified_twice();
    assert_eq!(repo.sh("cat $S/folder"), repo.sh("pwd -P"));
}

#[test]
fn going_stale_or_landing_sends_no_notice() {
    let repo = notified_twice();
    repo.commit("touch other");
    assert_eq!(repo.status("p"), "stale: a stale");
    repo.sh("git reset -q --hard HEAD^");
    repo.cli("land p", 0);
    repo.cli("daemon stop", 0);
    assert_eq!(notices(&repo).len(), 2);
}

#[test]
fn a_notice_that_a_dying_daemon_left_is_sent_by_the_next() {
    let repo = Repo::new();
    commit_notifier(
        &repo,
        json!(format!(
            "if mkdir $S/first; then {HOLD}; else cat >> $S/notices; fi"
        )),
        json!({}),
    );
    repo.run(0);
    repo.wait_until_held();
    repo.kill_daemon();
    repo.release();
    repo.start_daemon();
    repo.cli("daemon stop", 0);
    assert_eq!(notices(&repo), ["accepted: a accepted"]);
}

#[test]
fn a_command_that_fails_or_hangs_is_only_logged() {
    let repo = Repo::new();
    for notify in [
        json!("echo no webhook; exit 7"),
        json!({"run": "sleep 600", "timeout": "100ms"}),
        json!(["no-such-program"]),
    ] {
        commit_notifier(&repo, notify, json!({}));
        repo.run(0);
        repo.cli("daemon stop", 0);
    }
    assert_contains(
        &repo.sh("cat .git/gatework/daemon.log"),
        &[
            "`notify` failed: exit status: 7 (it printed: no webhook)",
            "timed out after 100ms",
            "can't start `no-such-program`",
        ],
    );
    assert_eq!(repo.take_calls(), "maker");
}

#[test]
fn a_mistyped_key_gets_a_suggestion() {
    let repo = Repo::new();
    commit_notifier(&repo, json!({"rnu": "x"}), json!({}));
    assert_contains(
        &repo.cli("validate p.yaml", 2).err,
        &["did you mean `run`?"],
    );
}
