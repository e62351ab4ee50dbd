//! The watcher. These tests listen to the event stream, since asking for a status would look too.

use std::io::{BufRead, BufReader, Lines};
use std::os::unix::net::UnixStream;

use serde_json::Value;

use crate::harness::*;
use crate::staleness::chain;

pub struct Events(Lines<BufReader<UnixStream>>);

impl Events {
    pub fn of(repo: &Repo) -> Self {
        let after = &repo.json("status p", 0)["last_event"];
        Self(BufReader::new(repo.send(&format!("GET /v1/events?after={after}"), "")).lines())
    }

    pub fn until(self, is_awaited: impl Fn(&Value) -> bool) {
        let lines = self.0.take(500).map(Result::unwrap);
        let mut events = lines
            .filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
        assert!(
            events.any(|event| is_awaited(&event)),
            "the event never came"
        );
    }

    /// The next event of the goal itself that isn't about it running.
    fn next(&mut self) -> String {
        let lines = self.0.by_ref().take(500).map(Result::unwrap);
        let mut events = lines
            .filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
        let event = events
            .find(|event| event["kind"] == "goal" && event["state"] != "running")
            .unwrap();
        format!(
            "{} {}",
            event["state"].as_str().unwrap(),
            event["reason"].as_str().unwrap_or_default()
        )
    }
}

#[test]
fn changes_are_marked_as_they_happen_however_they_are_saved_and_nothing_runs() {
    let repo = Repo::new();
    chain(&repo, "");
    repo.sh("mkdir contracts; git mv upper.yaml contracts; sed -i 's,upper.yaml,contracts/&,' p.yaml; git commit -qam Move");
    repo.run(0);
    repo.sh(
        "mkdir ignored; cd ignored; seq 3000 | xargs mkdir; cp ../contracts/upper.yaml $S/good",
    );
    let mut events = Events::of(&repo);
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
            "git pack-refs --all; sed -i \"s/$(git rev-parse main) refs.heads.main/$(git rev-parse main^) refs\\/heads\\/main/\" .git/packed-refs",
            "accepted",
        ),
    ] {
        repo.sh(edit);
        // The watcher may catch a save halfway.
        let event = std::iter::repeat_with(|| events.next())
            .find(|event| !event.contains("last good"))
            .unwrap();
        assert!(event.starts_with(expected), "{edit}: {event}");
    }
    assert_eq!(repo.calls(), "");
}

#[test]
fn a_half_edited_pipeline_is_reported_and_the_last_good_one_stands() {
    let repo = Repo::new();
    chain(&repo, "");
    let mut events = Events::of(&repo);
    repo.sh("echo 'objective: New.' >> p.yaml");
    has(&events.next(), &["stale"]);
    repo.sh("echo 'nodes: [' >> p.yaml");
    has(
        &events.next(),
        &["stale p.yaml:", "the last good pipeline stands"],
    );
    repo.kill_daemon();
    let ran = repo.cli("status p", 0);
    has(&ran.out, &["its objective changed"]);
    has(&ran.err, &["warning: p.yaml:"]);
    repo.run(2);
    repo.sh("git checkout -q p.yaml");
    assert_eq!(repo.json("status p", 0)["warnings"], serde_json::json!([]));
}

#[test]
fn watch_runs_again_what_went_stale_once_and_until_it_is_cancelled() {
    let repo = Repo::new();
    chain(&repo, "");
    repo.cli("run p.yaml --watch", 0);
    let mut events = Events::of(&repo);
    repo.commit("echo two > spec");
    assert_eq!(
        [events.next(), events.next()],
        ["stale upper: spec changed", "accepted "]
    );
    assert_eq!(
        (repo.calls(), repo.result("twice")),
        ("twice upper".into(), "TWO\nTWO".into())
    );
    repo.cli("cancel p", 0);
    repo.commit("echo three > spec");
    // Had moving the branch set off another run, its end would come first.
    has(&events.next(), &["stale upper: spec changed"]);
    repo.cli("wait p", 1);
    assert_eq!(repo.calls(), "");
}

#[test]
fn a_daemon_exits_by_itself_once_it_has_nothing_to_watch() {
    let mut repo = Repo::new();
    repo.set("GATEWORK_IDLE_TIMEOUT", "400ms");
    repo.one_node("sleep 1; touch a", "true", "");
    repo.cli("submit p.yaml", 0);
    let pid = repo.daemon()["pid"].clone();
    until("the branch", || {
        !repo.sh("git branch --list gatework/p").is_empty()
    });
    assert_eq!(repo.daemon()["pid"], pid);
    let socket = std::path::PathBuf::from(repo.daemon()["socket"].as_str().unwrap());
    repo.cli("land p", 0);
    until("the daemon to exit", || !socket.exists());
    assert_eq!(repo.status("p"), "landed: a accepted");
}
