//! Issues in and pull requests out, on a real Gitea and on a mock of GitHub, both on loopback.

mod branches;
mod faults;
mod gitea;
mod github;
mod github_mock;
mod http;
mod issues;
mod outside_pulls;
mod pull_requests;
mod reviews;

use serde_json::{Value, json};

use crate::harness::{Repo, with_keys};

const USUAL_WORK: &str = "echo good $GATEWORK_ATTEMPT > a";

/// Commits a `gatework.yaml` whose one agent does what `agent_does` says. The file `a` must say
/// `good`, and a change to the file `guarded` waits for approval.
fn commit_settings(repo: &Repo, more: Value) {
    let script =
        "echo work >> $S/calls; cat > $S/brief-work-$GATEWORK_ATTEMPT; env > $S/env; . $S/agent";
    let settings = json!({
        "agents": {"scripted": {"run": script, "env": {"S": repo.scratch}}},
        "defaults": {"attempts": 1, "contract": {"checks": "grep -q good a", "approval": "guarded"}},
        "memory": "off",
    });
    std::fs::write(
        repo.root.join("gatework.yaml"),
        with_keys(settings, more).to_string(),
    )
    .unwrap();
    agent_does(repo, USUAL_WORK);
    repo.commit("echo good > a");
}

fn agent_does(repo: &Repo, script: &str) {
    std::fs::write(repo.scratch.join("agent"), script).unwrap();
}

fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is no text"))
}
