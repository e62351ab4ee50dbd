//! Which result branches `gc` deletes.

use serde_json::json;

use crate::harness::*;

fn accepted() -> Repo {
    let repo = Repo::new();
    repo.commit_one_node("echo work > a", "true", "");
    repo.run(0);
    repo
}

fn landed() -> Repo {
    let repo = accepted();
    repo.cli("land p", 0);
    repo
}

fn squashed_by_hand() -> Repo {
    let repo = accepted();
    repo.commit("git merge -q --squash gatework/p");
    repo
}

fn commit_on_the_branch(repo: &Repo) {
    repo.commit("git switch -q gatework/p; echo mine > mine");
    repo.sh("git switch -q main");
}

fn has_branch(repo: &Repo) -> bool {
    !repo.sh("git branch --list gatework/p").is_empty()
}

#[track_caller]
fn assert_deleted(repo: &Repo) {
    assert_eq!(repo.json("gc", 0)["branches"], json!(["gatework/p"]));
    assert!(!has_branch(repo));
}

#[track_caller]
fn assert_kept(repo: &Repo) {
    assert_eq!(repo.json("gc", 0)["branches"], json!([]));
    assert!(has_branch(repo));
}

#[test]
fn the_branch_of_a_landed_goal_is_deleted() {
    assert_deleted(&landed());
}

#[test]
fn a_dry_run_only_names_the_branch() {
    let repo = landed();
    let printed = repo.cli("gc --dry-run", 0).out;
    assert_contains(&printed, &["Would delete the merged branch gatework/p."]);
    assert!(has_branch(&repo));
}

#[test]
fn a_refused_request_deletes_no_branch() {
    let repo = landed();
    repo.cli("gc --forget nothing", 2);
    assert!(has_branch(&repo));
}

#[test]
fn the_branch_of_a_reworded_goal_is_deleted() {
    let repo = accepted();
    repo.cli("land p -m Reworded", 0);
    assert_deleted(&repo);
}

#[test]
fn a_squashed_branch_is_deleted_though_its_files_were_edited_since() {
    let repo = squashed_by_hand();
    repo.commit("echo other > a");
    assert_deleted(&repo);
}

#[test]
fn the_branch_of_a_goal_that_has_not_landed_is_kept() {
    assert_kept(&accepted());
}

#[test]
fn a_persons_commit_keeps_the_branch() {
    for repo in [landed(), squashed_by_hand()] {
        repo.cli("status p", 0);
        commit_on_the_branch(&repo);
        assert_kept(&repo);
    }
}

#[test]
fn a_persons_commit_that_is_merged_too_does_not_keep_the_branch() {
    let repo = landed();
    commit_on_the_branch(&repo);
    repo.sh("git merge -q gatework/p");
    assert_deleted(&repo);
}

#[test]
fn a_branch_that_is_checked_out_is_kept() {
    for script in [
        "git switch -q gatework/p",
        "git worktree add -q ../linked gatework/p",
        "git worktree add -q ../linked gatework/p; mv ../linked ../unmounted",
    ] {
        let repo = landed();
        repo.sh(script);
        assert_kept(&repo);
    }
}

#[test]
fn a_branch_is_kept_once_the_base_was_reset_to_before_it() {
    for repo in [landed(), squashed_by_hand()] {
        assert_eq!(repo.status("p"), "landed: a accepted");
        repo.commit("git reset -q --hard HEAD~; echo other > b");
        assert_kept(&repo);
    }
}

#[test]
fn a_branch_that_another_goal_builds_on_is_kept() {
    let repo = landed();
    repo.commit_one_node("echo more >> a", "true", "");
    repo.cli("run p.yaml --id next --base gatework/p", 0);
    assert_kept(&repo);
}
