//! Parts that pass alone and fail together.

use crate::harness::scenarios::commit_collision;
use crate::harness::*;

/// Runs a collision that the culprit fixes at its second try.
fn fixed_collision() -> Repo {
    let repo = Repo::new();
    commit_collision(
        &repo,
        "if grep -q truce culprit; then echo peace > culprit; else echo truce >> culprit; fi",
        "",
    );
    repo.run(0);
    repo
}

/// Commits the nodes `a` and `b`, which write the number of their attempt, under an assembly that
/// has this check.
fn project_with_assembly_check(check: &str) -> Repo {
    let repo = Repo::new();
    let nodes = "nodes:
  a:
    script: mkdir -p src; echo $GATEWORK_ATTEMPT > src/a.py
    owns: src/a.py
    contract: {checks: 'true'}
  b:
    script: echo $GATEWORK_ATTEMPT > b
    owns: b
    contract: {checks: 'true'}
";
    repo.commit_pipeline(&format!(
        "{nodes}assembly: {{contract: {{checks: [{check}]}}}}"
    ));
    repo
}

/// Commits to the branch of the goal `p` in another work tree. Returns that commit.
fn commit_on_the_goals_branch(repo: &Repo) -> String {
    repo.sh(
        "git worktree add -q ../other gatework/p; cd ../other; touch mine; git add mine; \
         git commit -qm Mine",
    );
    repo.sh("git rev-parse gatework/p")
}

#[test]
fn bisection_sends_the_failure_to_the_culprit() {
    let repo = fixed_collision();
    assert_eq!(
        repo.take_calls(),
        "culprit culprit culprit early late victim"
    );
    assert_contains(
        &repo.brief("culprit", 2),
        &["The assembly failed", "victim's check `peace`", "war"],
    );
}

#[test]
fn the_tries_of_a_fix_become_one_commit_after_all_else() {
    let repo = fixed_collision();
    assert_eq!(
        repo.sh("git log --reverse --format=%s main..gatework/p | cut -d: -f1 | xargs"),
        "victim early culprit late culprit"
    );
    assert_eq!(repo.goal_file("culprit"), "peace");
}

#[test]
fn a_fix_is_kept_on_a_new_base() {
    let repo = fixed_collision();
    repo.take_calls();
    repo.commit("echo more >> README.md");
    repo.run(0);
    assert_eq!(repo.take_calls(), "");
    assert_eq!(repo.goal_file("culprit"), "peace");
    repo.cli("reproduce p", 0);
}

#[test]
fn a_node_that_is_redone_loses_its_fix() {
    let repo = fixed_collision();
    repo.take_calls();
    repo.cli("reject p culprit --reason Again.", 0);
    repo.cli("wait p", 0);
    assert!(repo.take_calls().starts_with("culprit culprit"));
}

#[test]
fn a_culprit_that_cannot_fix_the_assembly_is_rejected() {
    let repo = Repo::new();
    commit_collision(&repo, "touch victim.patch", "attempts: 2");
    let goal = repo.run(1);
    assert_eq!(
        states_of(&goal),
        "rejected: culprit rejected, early accepted, late accepted, victim accepted"
    );
    assert_contains(
        &repo.cli("report p", 0).out,
        &["victim.patch (not owned)", "The assembly failed", "│ war"],
    );
    assert_eq!(repo.sh("git branch --list 'gatework/*'"), "");
}

#[test]
fn a_failed_assembly_check_goes_to_the_node_that_it_blames() {
    let repo = project_with_assembly_check("{run: grep -qx 2 src/a.py, blame: a}");
    repo.run(0);
    assert_eq!(repo.take_calls(), "a a b");
}

#[test]
fn a_failed_assembly_check_with_no_blame_is_bisected() {
    let repo = project_with_assembly_check("'! grep -sx 1 b'");
    repo.run(0);
    assert_eq!(repo.take_calls(), "a b b");
}

#[test]
fn a_failure_with_no_culprit_only_names_the_owners_of_the_paths_in_its_output() {
    let repo = project_with_assembly_check("'echo File \"$PWD/src/a.py\", line 1; false'");
    repo.run(1);
    assert_eq!(repo.take_calls(), "a b");
    let owners = &repo.json("report p", 0)["assembly"]["owners"];
    assert_eq!(
        *owners,
        serde_json::json!([{"path": "src/a.py", "nodes": ["a"]}])
    );
}

#[test]
fn one_nodes_file_never_replaces_anothers_folder() {
    let repo = Repo::new();
    repo.commit_pipeline(
        "
        nodes:
          folder:
            script: mkdir x; touch x/a.py
            owns: x/*.py
            contract: {checks: 'true'}
          file:
            script: touch x
            owns: x*
            contract: {checks: 'true'}
        ",
    );
    assert_contains(
        &repo.run(1)["reason"],
        &["a file and a folder of the same name, at x"],
    );
}

#[test]
fn the_goals_branch_is_not_moved_while_it_is_checked_out() {
    let repo = Repo::with_accepted_goal();
    let theirs = commit_on_the_goals_branch(&repo);
    repo.commit("touch moved");
    assert_contains(&repo.run(3)["reason"], &["gatework/p is checked out"]);
    assert_eq!(repo.sh("git rev-parse gatework/p"), theirs);
}
