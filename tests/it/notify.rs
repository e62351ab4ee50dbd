//! `notify`.

use serde_json::{Value, json};

use crate::harness::*;

fn notices(repo: &Repo) -> Vec<String> {
    let lines = repo.sh("cat $S/notices 2> /dev/null || :");
    lines
        .lines()
        .map(|line| states(&serde_json::from_str::<Value>(line).unwrap()))
        .collect()
}

fn pipeline(repo: &Repo, notify: Value, approval: bool) {
    repo.cast(json!({"maker": "touch a"}), json!({"notify": notify, "nodes": {"a": with(making("a", "maker"), json!({"approval": approval}))}}));
}

#[test]
fn it_runs_once_for_each_pause_and_end_and_may_ask_the_daemon_while_that_stops() {
    let repo = Repo::new();
    pipeline(
        &repo,
        json!({"run": "sleep 0.2; $GATEWORK report $GATEWORK_GOAL > $S/$GATEWORK_GOAL_STATE; cat >> $S/notices; pwd > $S/folder"}),
        true,
    );
    repo.run(4);
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
    repo.cli("daemon stop", 0);
    assert_eq!(notices(&repo), ["paused: a paused", "accepted: a accepted"]);
    has(&repo.sh("cat $S/accepted"), &["p: accepted"]);
    assert_eq!(repo.sh("cat $S/folder"), repo.sh("pwd -P"));

    repo.commit("touch other");
    assert_eq!(repo.status("p"), "stale: a stale");
    repo.sh("git reset -q --hard HEAD^");
    repo.cli("land p", 0);
    repo.cli("daemon stop", 0);
    assert_eq!(notices(&repo).len(), 2);
}

#[test]
fn one_that_a_dying_daemon_left_is_run_by_the_next() {
    let repo = Repo::new();
    pipeline(
        &repo,
        json!(format!(
            "if mkdir $S/first; then {HOLD}; else cat >> $S/notices; fi"
        )),
        false,
    );
    repo.run(0);
    repo.until_held();
    repo.kill_daemon();
    repo.release();
    repo.cli("status", 0);
    repo.cli("daemon stop", 0);
    assert_eq!(notices(&repo), ["accepted: a accepted"]);
}

#[test]
fn one_that_fails_or_hangs_is_logged_and_changes_nothing() {
    let repo = Repo::new();
    for notify in [
        json!("echo no webhook; exit 7"),
        json!({"run": "sleep 600", "timeout": "100ms"}),
        json!(["no-such-program"]),
    ] {
        pipeline(&repo, notify, false);
        repo.run(0);
        repo.cli("daemon stop", 0);
    }
    has(
        &repo.sh("cat .git/gatework/daemon.log"),
        &[
            "`notify` failed: exit status: 7 (it printed: no webhook)",
            "timed out after 100ms",
            "can't start `no-such-program`",
        ],
    );
    assert_eq!(repo.calls(), "maker");
    pipeline(&repo, json!({"rnu": "x"}), false);
    has(
        &repo.cli("validate p.yaml", 2).err,
        &["did you mean `run`?"],
    );
}
