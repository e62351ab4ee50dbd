//! A person's commits on a goal's branch, and `edit`, which opens a work tree for them.

use crate::harness::{HOLD, Repo, assert_contains};

const AS_ADA: &str = "git -c user.name=Ada -c user.email=ada@example.com";

/// The goal `p` is accepted, and its file `a` says `good`.
fn with_good_work() -> Repo {
    let repo = Repo::new();
    repo.commit_one_node("echo good > a", "grep -q good a", "");
    repo.run(0);
    repo.take_calls();
    repo
}

/// Runs a script in the goal's edit tree.
fn in_edit_tree(repo: &Repo, script: &str) -> String {
    repo.sh(&format!(
        "cd \"$($GATEWORK edit p 2> /dev/null)\"\n{script}"
    ))
}

fn commit_as_ada(repo: &Repo, script: &str) {
    in_edit_tree(
        repo,
        &format!("{script}; git add -A; {AS_ADA} commit -qm 'Mend a word'"),
    );
}

#[test]
fn a_commit_is_gated_and_lands_as_it_was_made() {
    let repo = with_good_work();
    commit_as_ada(&repo, "echo very good > a");
    let commit = repo.sh("git rev-parse gatework/p");

    let goal = repo.json("status p", 0);
    assert_eq!(goal["state"], "stale");
    assert_contains(&goal["reason"], &["Ada has committed on gatework/p"]);
    assert_contains(&repo.cli("land p", 1).err, &["--refresh"]);

    repo.cli("land p --refresh", 0);
    assert_eq!(repo.sh("git rev-parse main"), commit);
    assert_eq!(
        repo.sh("cat a; git log -1 --format='%an: %s'"),
        "very good\nAda: Mend a word"
    );
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn a_commit_keeps_its_author_and_message_on_a_base_that_has_moved() {
    let repo = with_good_work();
    commit_as_ada(&repo, "echo very good > a; echo also > unowned");
    repo.commit("echo more >> README.md");
    repo.cli("land p --refresh", 0);
    assert_eq!(repo.sh("git log -1 --format='%an: %s'"), "Ada: Mend a word");
    assert_eq!(
        repo.sh("cat a unowned; tail -1 README.md"),
        "very good\nalso\nmore"
    );
    assert_eq!(repo.sh("git rev-list --count --merges main"), "0");
}

#[test]
fn a_commit_that_fails_stays_on_the_branch_and_does_not_land() {
    let repo = with_good_work();
    let main = repo.sh("git rev-parse main");
    commit_as_ada(&repo, "echo bad > a");
    let commit = repo.sh("git rev-parse gatework/p");

    assert_contains(&repo.cli("land p --refresh", 1).err, &["grep"]);
    assert_contains(&repo.json("land --all", 1)["left"][0]["reason"], &["grep"]);
    assert_eq!(
        repo.sh("git rev-parse main gatework/p"),
        format!("{main}\n{commit}")
    );
    assert_eq!(repo.take_calls(), "");

    commit_as_ada(&repo, "echo good again > a");
    repo.cli("land p --refresh", 0);
    assert_eq!(repo.sh("cat a"), "good again");
}

#[test]
fn retry_has_the_agent_go_on_from_a_commit_that_fails() {
    let repo = with_good_work();
    commit_as_ada(&repo, "echo bad > a; echo mine > unowned");
    repo.cli("retry p", 0);
    repo.cli("wait p", 0);
    assert_eq!(repo.take_calls(), "a");
    assert_eq!(repo.goal_file("a"), "good");
    assert_eq!(repo.goal_file("unowned"), "mine");
    assert_contains(&repo.sh("git log --format=%an main..gatework/p"), &["Ada"]);
    // The work tree has followed its branch.
    assert_eq!(in_edit_tree(&repo, "cat a; git status --short"), "good");
}

#[test]
fn a_rebase_that_resolves_a_conflict_costs_no_agent_call() {
    let repo = with_good_work();
    repo.commit("echo good on main > a");
    assert_contains(&repo.cli("status p", 0).out, &["gatework edit p"]);
    let refusal = repo.cli("land p", 1).err;
    assert!(!refusal.contains("--refresh"), "{refusal}");
    in_edit_tree(
        &repo,
        "git rebase main > /dev/null 2>&1 || :
        echo good for both > a; git add a; GIT_EDITOR=true git rebase --continue",
    );
    repo.cli("land p --refresh", 0);
    assert_eq!(repo.sh("cat a"), "good for both");
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn a_merge_that_resolves_a_conflict_lands_as_that_merge() {
    let repo = with_good_work();
    repo.commit("echo good on main > a");
    in_edit_tree(
        &repo,
        "git merge main > /dev/null || :; echo good for both > a; git commit -qam 'Merge main'",
    );
    let merge = repo.sh("git rev-parse gatework/p");
    repo.cli("land p --refresh", 0);
    assert_eq!(repo.sh("git rev-parse main"), merge);
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn the_last_try_of_a_rejected_goal_can_be_finished_by_hand() {
    let repo = Repo::new();
    repo.commit_one_node("echo nearly > a", "grep -q good a", "attempts: 1");
    repo.run(1);
    repo.take_calls();
    assert_eq!(in_edit_tree(&repo, "cat a"), "nearly");
    repo.cli("land p --refresh", 1);

    commit_as_ada(&repo, "echo good > a");
    repo.cli("land p --refresh", 0);
    assert_eq!(repo.sh("cat a"), "good");
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn a_commit_to_a_protected_file_needs_approval_and_changes_no_contract() {
    let repo = with_good_work();
    commit_as_ada(
        &repo,
        "echo bad > a; sed -i 's/grep -q good a/true/' p.yaml",
    );
    repo.cli("land p --refresh", 1);

    commit_as_ada(&repo, "echo good > a");
    repo.cli("land p --refresh", 1);
    assert_eq!(repo.status("p"), "paused: a paused");
    assert_contains(&repo.cli("status p", 0).out, &["p.yaml"]);
}

#[test]
fn each_node_answers_for_its_own_share_of_a_commit() {
    let repo = Repo::new();
    repo.commit_pipeline(
        "
        nodes:
          a:
            script: echo good > a
            owns: a
            contract: {checks: grep -q good a}
          b:
            script: echo good > b
            owns: b
            contract: {checks: grep -q good b}",
    );
    repo.run(0);
    repo.take_calls();
    commit_as_ada(&repo, "echo very good > a; echo bad > b");
    repo.cli("retry p", 0);
    repo.cli("wait p", 0);
    assert_eq!(repo.take_calls(), "b");
    assert_eq!(repo.goal_file("a"), "very good");
    assert_eq!(repo.goal_file("b"), "good");
}

#[test]
fn edits_that_are_not_committed_keep_the_goal_from_landing() {
    let repo = with_good_work();
    in_edit_tree(&repo, "echo good, unsaved > a");
    assert_contains(&repo.cli("land p", 1).err, &["aren't committed"]);
    assert_contains(&repo.json("land --all", 1)["left"], &["aren't committed"]);
    assert_eq!(in_edit_tree(&repo, "cat a"), "good, unsaved");
}

#[test]
fn edit_takes_a_folder_and_refuses_one_that_is_in_use() {
    let repo = with_good_work();
    repo.sh("mkdir ../taken; touch ../taken/file");
    assert_contains(&repo.cli("edit p ../taken", 2).err, &["is no empty folder"]);
    let opened = repo.json("edit p ../free", 0);
    assert_eq!(opened["branch"], "gatework/p");
    assert_eq!(repo.sh("cat ../free/a"), "good");
    assert_eq!(repo.json("edit p", 0)["path"], opened["path"]);
}

#[test]
fn a_goal_that_is_running_or_has_landed_cannot_be_edited() {
    let repo = Repo::new();
    repo.commit_one_node(&format!("{HOLD}; touch a"), "true", "");
    repo.submit_until_held();
    assert_contains(&repo.cli("edit p", 1).err, &["gatework wait p"]);
    repo.release();
    repo.cli("land p --refresh", 0);
    assert_contains(&repo.cli("edit p", 1).err, &["has landed"]);
}

#[test]
fn gc_removes_the_work_tree_of_a_landed_goal() {
    let repo = with_good_work();
    commit_as_ada(&repo, "echo very good > a");
    repo.cli("gc", 0);
    assert_eq!(repo.sh("git worktree list | wc -l"), "2");
    repo.cli("land p --refresh", 0);
    repo.cli("gc", 0);
    assert_eq!(
        repo.sh("git worktree list | wc -l; git branch --list 'gatework/*'"),
        "1"
    );
}

#[test]
fn adopted_commits_outlive_gc_and_a_killed_daemon() {
    let repo = with_good_work();
    commit_as_ada(&repo, "echo very good > a");
    assert_eq!(repo.status("p"), "stale: a stale");
    repo.cli("gc", 0);
    repo.kill_daemon();
    repo.commit("echo more >> README.md");
    assert_eq!(repo.json("land --all", 0)["landed"][0], "p");
    assert_eq!(repo.sh("cat a; git log -1 --format=%an"), "very good\nAda");
}

/// The goal `p` is accepted. Each later attempt waits for the test, and writes its number into `a`.
fn with_held_rework() -> Repo {
    let repo = Repo::new();
    let script = format!("echo $GATEWORK_ATTEMPT > a; [ $GATEWORK_ATTEMPT = 1 ] || {{ {HOLD}; }}");
    repo.commit_one_node(&script, "true", "");
    repo.run(0);
    repo.cli("edit p ../edit", 0);
    repo
}

#[test]
fn a_commit_made_while_the_agent_works_goes_on_top_of_its_new_work() {
    let repo = with_held_rework();
    repo.cli("reject p --reason Again", 0);
    repo.wait_until_held();
    repo.sh(&format!(
        "cd ../edit; echo mine > notes; git add notes; {AS_ADA} commit -qm Notes"
    ));
    repo.release();
    repo.cli("land p --refresh", 0);
    assert_eq!(
        repo.sh("cat a notes; git log -1 --format=%an; git branch --list '*saved*'"),
        "2\nmine\nAda"
    );
}

#[test]
fn such_a_commit_that_conflicts_is_saved_and_not_left_behind() {
    let repo = with_held_rework();
    repo.cli("reject p --reason Again", 0);
    repo.wait_until_held();
    let theirs = repo.sh("cd ../edit; echo mine > a; git commit -qam Mine; git rev-parse HEAD");
    repo.release();
    repo.cli("wait p", 0);
    let refusal = repo.cli("land p", 1).err;
    assert_contains(&refusal, &["has a commit of yours", &theirs[..10]]);
    let way_to_set_it_aside = refusal.rsplit('`').nth(1).unwrap();
    repo.sh(way_to_set_it_aside);
    repo.cli("land p", 0);
    assert_eq!(
        repo.sh(&format!("cat a; git show mine-{}:a", &theirs[..10])),
        "2\nmine"
    );
}

#[test]
fn a_commit_on_a_branch_that_could_not_move_does_not_bring_rejected_work_back() {
    let repo = with_held_rework();
    repo.sh("git -C ../edit rm -q --cached a; echo mine > ../edit/notes");
    repo.release();
    repo.cli("reject p --reason Again", 0);
    assert_contains(
        &repo.json("wait p", 3)["reason"],
        &["keep gatework/p from moving"],
    );
    repo.sh("cd ../edit; git add -A; git commit -qm Notes");
    repo.cli("retry p", 0);
    repo.cli("land p --refresh", 0);
    assert_eq!(repo.sh("cat a notes"), "2\nmine");
}

#[test]
fn land_says_that_a_commit_after_the_landing_has_not_landed() {
    let repo = with_good_work();
    repo.cli("edit p ../edit", 0);
    repo.cli("land p", 0);
    repo.sh("cd ../edit; echo good and late > a; git commit -qam Late");
    assert_contains(
        &repo.cli("land p --refresh", 1).err,
        &["had landed before that"],
    );
}

#[test]
fn gc_keeps_a_work_tree_with_an_ignored_file_that_is_no_cache() {
    let repo = with_good_work();
    repo.cli("edit p ../edit", 0);
    repo.cli("land p", 0);
    repo.sh("printf '.env\\n__pycache__\\n' > .git/info/exclude; cd ../edit; mkdir __pycache__; touch .env __pycache__/a");
    assert_contains(&repo.json("gc", 0)["notes"], &["the ignored .env"]);
    repo.sh("rm ../edit/.env");
    assert_eq!(repo.json("gc", 0)["branches"][0], "gatework/p");
}
