//! What a person does to a goal's work with git: merging it, editing it, and taking it back.

use crate::harness::*;

/// Runs two nodes. `notes` adds a line in the middle of its file, and the file `scrap`. `extra`
/// adds a file of its own name.
fn two_nodes() -> Repo {
    let repo = Repo::new();
    repo.commit("seq 20 > notes");
    repo.commit_pipeline(
        "
        nodes:
          notes:
            script: sed -i '10a feature on' notes; echo scrap > scrap
            owns: [notes, scrap]
            contract: {checks: 'true'}
          extra:
            script: seq 100 120 > extra
            owns: extra
            contract: {checks: 'true'}
        ",
    );
    repo.run(0);
    repo.take_calls();
    repo
}

fn landed() -> Repo {
    let repo = two_nodes();
    repo.cli("land p", 0);
    repo
}

/// Runs the goal, and returns what it would change in main.
fn run_again(repo: &Repo) -> String {
    repo.run(0);
    repo.sh("git diff --name-only main gatework/p | xargs")
}

#[test]
fn an_edit_after_any_kind_of_merge_stays() {
    for merge in [
        "git merge -q --squash gatework/p; git commit -qm Squashed",
        "sed -i 1d notes; git commit -qam Moved; git merge -q --squash gatework/p; \
         git commit -qm Squashed",
        "git commit -q --allow-empty -m Moved; git cherry-pick main..gatework/p",
        "git diff main gatework/p | git apply --index; git commit -qm Patched",
        "git merge -q --squash gatework/p; git rm -qf scrap; git commit -q --no-edit",
        "git merge -q --squash gatework/p; sed -i 's/feature on/  feature on;/' notes; \
         git commit -qam Formatted",
    ] {
        let repo = two_nodes();
        // No daemon sees the merge before the edit.
        repo.cli("daemon stop", 0);
        repo.sh(merge);
        repo.commit("rm -f scrap; sed -i 's/feature on/feature off/' notes");
        assert_eq!(
            repo.json("plan p.yaml", 0)["nodes"]["notes"]["would_run"],
            "gate",
            "{merge}"
        );
        assert_eq!(run_again(&repo), "", "{merge}");
        assert_eq!(repo.take_calls(), "", "{merge}");
    }
}

#[test]
fn a_squashed_goal_shows_as_landed() {
    let repo = two_nodes();
    repo.sh("git merge -q --squash gatework/p; git commit -qm Squashed");
    assert_eq!(repo.status("p"), "landed: extra accepted, notes accepted");
    let head = repo.sh("git rev-parse main");
    repo.cli("land p", 0);
    assert_eq!(repo.sh("git rev-parse main"), head);
}

#[test]
fn one_picked_commit_lands_only_its_node() {
    let repo = two_nodes();
    repo.sh("git commit -q --allow-empty -m Moved; \
        git cherry-pick $(git rev-list -1 gatework/p -- notes)");
    repo.commit("rm scrap");
    assert_eq!(repo.json("status p", 0)["state"], "stale");
    assert_eq!(run_again(&repo), "extra");
}

#[test]
fn another_edit_of_the_same_file_lands_nothing() {
    let repo = two_nodes();
    repo.commit("sed -i 1d notes; echo scrap > scrap");
    assert_eq!(repo.json("status p", 0)["state"], "stale");
    assert_eq!(run_again(&repo), "extra notes");
}

#[test]
fn work_of_which_nothing_is_left_is_done_again() {
    let revert = "git revert --no-edit $(git rev-list -1 main -- notes)";
    for taking_back in [
        revert.into(),
        format!("sed -i 1d notes; git commit -qam Edit; {revert}^{{/Gatework-Node:.notes}}"),
        format!("{revert}; sed -i '10a mine' notes"),
        "rm scrap; sed -i /feature/d notes".into(),
        format!("{revert}; echo scrap > another"),
    ] {
        let repo = landed();
        repo.commit(&taking_back);
        let plan = repo.json("plan p.yaml", 0);
        assert_eq!(
            plan["nodes"]["notes"]["would_run"], "agent",
            "{taking_back}"
        );
        assert_eq!(run_again(&repo), "notes scrap", "{taking_back}");
        assert_eq!(repo.take_calls(), "notes", "{taking_back}");
    }
}

#[test]
fn work_that_was_only_edited_is_not_done_again() {
    for edit in [
        "rm scrap",
        "rm scrap; sed -i 's/feature on/feature off/' notes",
        "echo mine > extra",
        "git mv extra moved; echo more >> moved",
        "git revert --no-edit HEAD HEAD^; git revert --no-edit HEAD HEAD^",
    ] {
        let repo = landed();
        repo.commit(edit);
        assert_eq!(run_again(&repo), "", "{edit}");
        assert_eq!(repo.take_calls(), "", "{edit}");
    }
}

#[test]
fn a_line_that_a_later_node_rewrote_was_not_reverted() {
    let repo = Repo::new();
    repo.commit("echo 0 > a");
    repo.commit_pipeline(
        "
        nodes:
          first:
            script: echo 1 > a; touch temporary
            owns: [a, temporary]
            contract: {checks: 'true'}
          second:
            script: echo 2 > a; rm temporary
            needs: first
            owns: [a, temporary]
            contract: {checks: 'true'}
        ",
    );
    repo.run(0);
    repo.sh("git merge -q --squash gatework/p; git commit -qm Squashed");
    assert_eq!(run_again(&repo), "");
    assert_eq!(repo.take_calls(), "first second");
    repo.sh("git revert --no-edit HEAD");
    assert_eq!(run_again(&repo), "a");
    assert_eq!(repo.take_calls(), "first second");
}

#[test]
fn reverted_work_is_done_again_for_a_person_but_never_by_a_watch() {
    let repo = landed();
    repo.cli("run p.yaml --watch", 0);
    repo.commit("rm extra");
    let head = repo.sh("git rev-parse main");
    wait_until("the watch to run", || {
        repo.json("status p", 0)["commit"] == *head
    });
    assert_eq!(repo.take_calls(), "");
    assert_eq!(run_again(&repo), "extra");
}

#[test]
fn work_that_is_done_again_is_not_still_approved() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "true", "approval: true");
    repo.run(4);
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
    repo.cli("land p", 0);
    repo.sh("git revert --no-edit HEAD");
    assert_contains(&repo.cli("land p", 1).err, &["has reverted the work of a"]);
    assert_eq!(repo.run(4)["cause"], "approval");
}

#[test]
fn land_takes_a_persons_commit_along_however_it_was_made() {
    for (commit, then) in [
        ("git commit -qam Mine", "true"),
        ("git commit -qa --amend --no-edit", "true"),
        (
            "git commit -qam Mine",
            "git commit -q --allow-empty -m Moved",
        ),
        (
            "git commit -qa --amend --no-edit",
            "git commit -q --allow-empty -m Moved; $GATEWORK run p.yaml",
        ),
    ] {
        let repo = two_nodes();
        repo.sh(&format!(
            "git switch -q gatework/p; echo mine > extra; {commit}; git switch -q main"
        ));
        repo.sh(then);
        repo.cli("land p --refresh", 0);
        assert_eq!(repo.sh("git show main:extra"), "mine");
    }
}

#[test]
fn the_branch_of_a_forgotten_goal_is_not_taken_for_a_persons() {
    let repo = two_nodes();
    repo.cli("gc --forget p", 0);
    repo.commit("touch other");
    repo.run(0);
    repo.cli("land p", 0);
}

#[test]
fn another_goal_that_landed_on_the_branch_is_not_left_behind() {
    let repo = two_nodes();
    repo.write_pipeline(
        "q.yaml",
        "
        nodes:
          q:
            script: touch q
            owns: q
            contract: {checks: 'true'}
        ",
    );
    repo.cli("run q.yaml --base gatework/p --id q", 0);
    repo.cli("land q", 0);
    repo.cli("land p", 1);
    repo.cli("land p --refresh", 0);
    repo.sh("git cat-file -e main:q");
}

#[test]
fn with_no_reflog_only_a_persons_commit_is_adopted() {
    let repo = two_nodes();
    repo.sh("git config core.logAllRefUpdates false; rm -r .git/logs");
    repo.commit("touch one");
    assert_eq!(repo.run(0).get("edited_by"), None);
    repo.sh(
        "git switch -q gatework/p; echo mine > extra; git commit -qa --amend --no-edit; \
         git switch -q main",
    );
    assert_eq!(repo.run(0)["edited_by"], "Test");
    assert_eq!(repo.goal_file("extra"), "mine");
}

#[test]
fn a_change_of_signs_or_layout_is_not_found_where_it_was_not_made() {
    for edit in ["s/x < y/x <= y/", "s/x < y/x<y/"] {
        let repo = Repo::new();
        repo.commit("(seq 9; echo 'x < y') > a");
        repo.commit_one_node(&format!("sed -i '{edit}' a"), "true", "");
        repo.run(0);
        repo.commit("sed -i 1d a");
        assert_eq!(repo.json("status p", 0)["state"], "stale", "{edit}");
    }
}
