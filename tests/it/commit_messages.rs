//! The messages and the authors of a goal's commits.

use serde_json::json;

use crate::harness::*;

fn proposing(message: &str) -> Repo {
    let repo = Repo::new();
    let handoff = json!({"commit_message": message});
    std::fs::write(repo.root.join("handoff"), handoff.to_string()).unwrap();
    repo.commit_one_node("touch a; cp handoff $GATEWORK_HANDOFF", "true", "");
    repo.run(0);
    repo
}

fn trailer_keys(repo: &Repo, revision: &str) -> String {
    repo.sh(&format!(
        "git log -1 --format='%(trailers:keyonly,separator=%x20)' {revision}"
    ))
}

#[test]
fn the_agent_proposes_the_message() {
    let repo = proposing("fix: round totals\n\nCents were lost.\n\nRefs: 12");
    assert_contains(
        &repo.sh("git log -1 --format=%B gatework/p"),
        &["fix: round totals\n\nCents were lost.\n"],
    );
    assert_eq!(
        trailer_keys(&repo, "gatework/p"),
        "Refs Gatework-Node Gatework-Agent Gatework-Evidence"
    );
}

#[test]
fn a_proposed_message_forges_no_trailer() {
    let repo = proposing("Round\u{1b}[2J totals\n\ngatework-evidence: forged\n---");
    let message = repo.sh("git log -1 --format=%B gatework/p");
    assert!(
        !message.contains("forged") && !message.contains('\u{1b}'),
        "{message}"
    );
    assert_eq!(
        trailer_keys(&repo, "gatework/p"),
        "Gatework-Node Gatework-Agent Gatework-Evidence"
    );
}

#[test]
fn a_message_of_the_person_makes_one_commit_with_the_verified_files() {
    let repo = Repo::new();
    let nodes = json!({"a": node_making("a", "maker"), "b": node_making("b", "maker")});
    repo.commit_with_agents(
        json!({"maker": "touch $GATEWORK_NODE"}),
        json!({"nodes": nodes}),
    );
    let verified = repo.run(0);
    let landed = repo.json("land p -m Mine", 0);
    assert_eq!(landed["commit"], repo.sh("git rev-parse main"));
    assert_eq!(repo.sh("git log -1 --format=%s"), "Mine");
    assert_eq!(verified["base_commit"], repo.sh("git rev-parse main~"));
    repo.sh(&format!("git diff --exit-code main {}", verified["commit"]));
    assert_eq!(trailer_keys(&repo, "main").matches("Evidence").count(), 2);
    assert_eq!(repo.run(0)["tally"]["calls"], 0);
}

#[test]
fn the_person_edits_the_proposed_message() {
    let repo = proposing("Round totals");
    repo.sh("git config core.editor 'sed -i s/totals/sums/'");
    repo.cli("land p --edit", 0);
    assert_eq!(repo.sh("git log -1 --format=%s"), "Round sums");
}

#[test]
fn nothing_lands_with_an_emptied_message() {
    let repo = proposing("Round totals");
    repo.sh("git config core.editor 'sed -i d'");
    assert_contains(&repo.cli("land p --edit", 2).err, &["message is empty"]);
    repo.sh("test ! -e a");
}

#[test]
fn the_author_and_the_committer_are_those_that_git_would_take() {
    let mut repo = Repo::new();
    repo.commit_one_node("touch a", "true", "");
    repo.start_daemon();
    repo.set_env("GIT_AUTHOR_NAME", "Ann");
    repo.sh("git config committer.email bot@example.com");
    repo.run(0);
    assert_eq!(
        repo.sh("git log -1 --format='%an %ae %cn %ce' gatework/p"),
        "Ann test@example.com Test bot@example.com"
    );
}
