//! A repository whose folder is renamed.

use crate::harness::*;

/// Renames the repository's folder. Later commands run in the new one.
fn rename(repo: &mut Repo) {
    let new_root = repo.root.with_file_name("renamed");
    std::fs::rename(&repo.root, &new_root).unwrap();
    repo.root = new_root;
}

/// Starts a goal, and waits until its agent is held.
fn with_agent_at_work() -> Repo {
    let repo = Repo::new();
    let script =
        format!("{HOLD}; gatework board send person hello || :; echo a >> a; touch $S/done");
    repo.commit_one_node(&script, "test -s a", "\nsandbox: {warm: 'true'}");
    repo.submit_until_held();
    repo
}

#[test]
fn a_daemon_follows_its_repository_with_the_agent_still_at_work() {
    let mut repo = with_agent_at_work();
    let old_root = repo.root.clone();
    let pid = repo.daemon_status()["pid"].clone();
    rename(&mut repo);
    assert_eq!(repo.status("p"), "running: a running");
    repo.release();
    assert_eq!(repo.json("wait p", 0)["unread"], 1);
    repo.cli("land p", 0);
    assert_eq!(repo.sh("cat a"), "a");
    assert_eq!(repo.take_calls(), "a");
    assert_eq!(repo.daemon_status()["pid"], pid);
    assert!(!old_root.exists(), "something was written at the old path");
}

#[test]
fn work_that_ends_after_a_rename_is_accepted_with_no_client() {
    let mut repo = with_agent_at_work();
    rename(&mut repo);
    repo.release();
    wait_until("the branch", || {
        !repo.sh("git branch --list gatework/p").is_empty()
    });
    assert_eq!(repo.take_calls(), "a");
}

#[test]
fn work_that_a_killed_daemon_left_is_collected_after_a_rename() {
    let mut repo = Repo::new();
    repo.commit_one_node(&format!("{HOLD}; echo a >> a"), "test -s a", "");
    repo.submit_until_held();
    repo.finish_agent_without_daemon();
    rename(&mut repo);
    repo.run(0);
    assert_eq!(repo.take_calls(), "a");
}

#[test]
fn a_new_repository_at_the_old_path_is_left_alone() {
    let mut repo = with_agent_at_work();
    rename(&mut repo);
    repo.sh("git init -q ../repo");
    repo.release();
    repo.cli("wait p", 0);
    assert_eq!(
        repo.sh("cd ../repo; git count-objects; ls .git | grep gatework || :"),
        "0 objects, 0 kilobytes"
    );
}

#[test]
fn a_state_folder_outside_the_repository_stays_with_it() {
    let mut repo = Repo::new();
    let state = repo.scratch.join("state");
    repo.set_env("GATEWORK_STATE", state.to_str().unwrap());
    repo.commit_one_node("touch a", "true", "");
    repo.run(0);
    rename(&mut repo);
    repo.cli("land p", 0);
    repo.sh("test -e a");
}

#[test]
fn a_copy_of_a_repository_gets_a_daemon_of_its_own() {
    let repo = with_agent_at_work();
    let socket = "$GATEWORK status > /dev/null; $GATEWORK daemon status | grep socket";
    let of_the_copy = repo.sh(&format!(
        "cp -a . ../copy; cd ../copy; {socket}; $GATEWORK daemon stop > /dev/null"
    ));
    assert_ne!(of_the_copy, repo.sh(socket));
    repo.release();
    repo.cli("wait p", 0);
}

#[test]
fn a_client_that_waits_follows_the_repository_too() {
    let mut repo = Repo::new();
    repo.commit_one_node(&format!("{HOLD}; touch a"), "true", "");
    let client = repo.spawn("run p.yaml");
    repo.wait_until_held();
    rename(&mut repo);
    repo.sh("git init -q ../repo");
    repo.release();
    assert_contains(
        &expect_exit(client.wait_with_output().unwrap(), 0, "run").out,
        &["accepted"],
    );
}

#[test]
fn a_goal_whose_work_tree_has_gone_says_so() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "true", "");
    repo.sh(
        "git worktree add -q ../linked; cd ../linked; $GATEWORK run p.yaml; cd ../repo; \
         git worktree move ../linked ../moved",
    );
    assert_contains(
        &repo.json("status p", 0)["warnings"],
        &["linked, which its pipeline was read from, is gone"],
    );
    repo.cli("land p", 0);
}
