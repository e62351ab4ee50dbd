//! The watcher. These tests listen to the event stream, since asking for a status would itself
//! make the daemon look for changes.

use crate::harness::scenarios::run_chain;
use crate::harness::*;

/// Waits until the goal is anything but running. Returns that state, and its reason.
fn next_state(events: &mut EventStream) -> String {
    let event = events.wait_for(|event| event["kind"] == "goal" && event["state"] != "running");
    format!(
        "{} {}",
        event["state"].as_str().unwrap(),
        event["reason"].as_str().unwrap_or_default()
    )
}

/// Makes the chain stale with one edit of its pipeline, and then breaks that file with another.
/// Returns what the watcher said of the second edit.
fn break_the_pipeline(repo: &Repo) -> String {
    run_chain(repo, "");
    let mut events = EventStream::from_now(repo);
    repo.sh("echo 'objective: New.' >> p.yaml");
    assert_contains(&next_state(&mut events), &["stale"]);
    repo.sh("echo 'nodes: [' >> p.yaml");
    next_state(&mut events)
}

/// Runs the chain with `--watch`, and returns the events from then on.
fn watch_chain(repo: &Repo) -> EventStream {
    run_chain(repo, "");
    repo.cli("run p.yaml --watch", 0);
    EventStream::from_now(repo)
}

#[test]
fn changes_are_only_marked_as_they_happen_however_they_are_saved() {
    let repo = Repo::new();
    run_chain(&repo, "");
    repo.sh("mkdir contracts; git mv upper.yaml contracts; \
        sed -i 's,upper.yaml,contracts/&,' p.yaml; git commit -qam Move");
    repo.run(0);
    repo.sh(
        "mkdir ignored; cd ignored; seq 3000 | xargs mkdir; cp ../contracts/upper.yaml $S/good",
    );
    let mut events = EventStream::from_now(&repo);
    for (edit, expected) in [
        (
            "echo 'checks: x' > contracts/.swap; mv contracts/.swap contracts/upper.yaml",
            "stale upper: its contract contracts/upper.yaml changed",
        ),
        (
            "mkdir new; cp $S/good new/upper.yaml; mv contracts old; mv new contracts",
            "accepted",
        ),
        (
            "echo 'checks: y' > contracts/upper.yaml",
            "stale upper: its contract",
        ),
        ("cat $S/good > contracts/upper.yaml", "accepted"),
        (
            "git pack-refs --all; echo two > spec; git commit -qm Two spec",
            "stale upper: spec changed",
        ),
        (
            "git pack-refs --all; sed -i \"s/$(git rev-parse main) refs.heads.main/$(git \
             rev-parse main^) refs\\/heads\\/main/\" .git/packed-refs",
            "accepted",
        ),
    ] {
        repo.sh(edit);
        // The watcher may catch a save halfway.
        let event = std::iter::repeat_with(|| next_state(&mut events))
            .find(|event| !event.contains("last good"))
            .unwrap();
        assert!(event.starts_with(expected), "{edit}: {event}");
    }
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn a_half_edited_pipeline_is_reported() {
    let repo = Repo::new();
    assert_contains(
        &break_the_pipeline(&repo),
        &["stale p.yaml:", "the last good pipeline stands"],
    );
    repo.run(2);
}

#[test]
fn the_last_good_pipeline_stands_across_a_restart() {
    let repo = Repo::new();
    break_the_pipeline(&repo);
    repo.kill_daemon();
    let ran = repo.cli("status p", 0);
    assert_contains(&ran.out, &["its objective changed"]);
    assert_contains(&ran.err, &["warning: p.yaml:"]);
}

#[test]
fn the_warning_goes_once_the_pipeline_is_whole_again() {
    let repo = Repo::new();
    break_the_pipeline(&repo);
    repo.sh("git checkout -q p.yaml");
    assert_eq!(repo.json("status p", 0)["warnings"], serde_json::json!([]));
}

#[test]
fn a_watch_runs_again_what_went_stale() {
    let repo = Repo::new();
    let mut events = watch_chain(&repo);
    repo.commit("echo two > spec");
    assert_eq!(next_state(&mut events), "stale upper: spec changed");
    assert_eq!(next_state(&mut events), "accepted ");
    assert_eq!(repo.take_calls(), "twice upper");
    assert_eq!(repo.goal_file("twice"), "TWO\nTWO");
}

#[test]
fn a_cancelled_watch_runs_nothing_more() {
    let repo = Repo::new();
    let mut events = watch_chain(&repo);
    repo.commit("echo two > spec");
    events.wait_for(|event| event["kind"] == "goal" && event["state"] == "accepted");
    repo.take_calls();
    repo.cli("cancel p", 0);
    repo.commit("echo three > spec");
    // Had moving the branch set off another run, its end would come first.
    assert_contains(&next_state(&mut events), &["stale upper: spec changed"]);
    repo.cli("wait p", 1);
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn a_daemon_exits_by_itself_once_it_has_nothing_to_watch() {
    let mut repo = Repo::new();
    repo.set_env("GATEWORK_IDLE_TIMEOUT", "400ms");
    repo.commit_one_node("sleep 1; touch a", "true", "");
    repo.cli("submit p.yaml", 0);
    let pid = repo.daemon_status()["pid"].clone();
    wait_until("the branch", || {
        !repo.sh("git branch --list gatework/p").is_empty()
    });
    assert_eq!(repo.daemon_status()["pid"], pid);
    let socket = repo.socket();
    repo.cli("land p", 0);
    wait_until("the daemon to exit", || !socket.exists());
    assert_eq!(repo.status("p"), "landed: a accepted");
}
