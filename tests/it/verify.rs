//! `verify`, which judges work from outside gatework. Its proof is tested in `slow::proof::branches`.

use serde_json::json;

use crate::harness::scenarios::on_branch;
use crate::harness::*;

fn must_stay_good() -> Repo {
    on_branch(json!({"checks": "cat a; grep -q good a", "protect": "guarded"}))
}

#[test]
fn the_present_files_count_unless_a_ref_is_named() {
    let repo = must_stay_good();
    repo.commit("echo better >> a");
    repo.sh("echo broken > a");
    assert_contains(&repo.cli("verify", 1).out, &["exited with 1", "│ broken"]);
    let goal = repo.json("verify topic", 0);
    assert_eq!(goal["state"], "accepted");
    assert_eq!(goal["tally"]["calls"], 0);
}

#[test]
fn a_report_has_only_the_state_that_was_judged_last() {
    let repo = must_stay_good();
    for text in ["first", "second", "first"] {
        repo.sh(&format!("echo {text} > a"));
        repo.cli("verify", 1);
    }
    let report = repo.cli("report verify-topic", 0).out;
    assert!(
        report.contains("+first") && !report.contains("second"),
        "{report}"
    );
}

#[test]
fn it_leaves_the_repository_as_it_was() {
    let repo = must_stay_good();
    repo.sh("touch new");
    let describe = "git status --short; git for-each-ref; git count-objects";
    let before = repo.sh(describe);
    repo.cli("verify", 0);
    assert_eq!(repo.sh(describe), before);
}

#[test]
fn the_contract_of_the_branch_does_not_count() {
    let repo = must_stay_good();
    repo.commit("echo broken > a; echo 'defaults: {contract: {checks: ls}}' > gatework.yaml");
    repo.cli("verify", 1);
    assert_eq!(repo.json("status verify-topic", 0)["state"], "rejected");
}

#[test]
fn the_contract_is_that_of_the_tip_of_the_base() {
    let repo = must_stay_good();
    repo.commit("touch new");
    repo.sh("git switch -q main");
    repo.commit("sed -i 's/cat a/! ls new || exit/' gatework.yaml");
    repo.cli("verify topic", 1);
}

#[test]
fn the_changes_are_those_since_the_merge_base() {
    let repo = must_stay_good();
    repo.commit("echo 1 > new");
    repo.sh("git switch -q main");
    repo.commit("echo broken > a; touch guarded");
    assert_eq!(
        repo.json("verify topic", 0)["nodes"]["work"]["diff"]["files"],
        1
    );
}

#[test]
fn the_default_branch_of_the_remote_is_the_base() {
    let repo = must_stay_good();
    repo.commit("touch guarded");
    repo.sh("git update-ref refs/remotes/origin/trunk HEAD
        git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/trunk");
    assert_contains(
        &repo.cli("verify", 0).err,
        &["nothing has changed since origin/trunk"],
    );
}

#[test]
fn a_commit_on_main_is_judged_by_the_main_of_the_remote() {
    let repo = must_stay_good();
    repo.sh("git switch -q main; git update-ref refs/remotes/origin/main main");
    repo.commit("echo broken > a; echo 'defaults: {contract: {checks: ls}}' > gatework.yaml");
    repo.cli("verify", 1);
}

#[test]
fn an_edit_of_the_script_that_a_check_runs_is_a_risk() {
    let repo = Repo::new();
    repo.commit(
        "echo false > check.sh; echo 'defaults: {contract: {checks: sh check.sh}}' > gatework.yaml",
    );
    repo.sh("echo true > check.sh");
    assert_contains(&repo.cli("verify", 0).out, &["edits the tests in check.sh"]);
}

#[test]
fn a_verification_has_no_owner_to_go_back_to() {
    let repo = must_stay_good();
    repo.sh("touch guarded");
    repo.cli("verify", 4);
    assert_contains(
        &repo.cli("reject verify-topic --reason no", 1).err,
        &["has no agent"],
    );
    repo.cli("approve verify-topic", 0);
}

#[test]
fn each_kind_of_protected_file_needs_a_person() {
    let repo = must_stay_good();
    for path in ["guarded", "gatework.yaml", "contracts/known-failures.txt"] {
        repo.sh(&format!(
            "git stash -qu; mkdir -p contracts; echo >> {path}"
        ));
        assert_contains(&repo.json("verify", 4)["reason"], &[path]);
    }
}

#[test]
fn an_approval_holds_for_that_very_change() {
    let repo = must_stay_good();
    repo.commit("touch guarded");
    repo.cli("verify", 4);
    repo.cli("approve verify-topic", 0);
    repo.cli("verify topic", 0);
    repo.sh("echo more > guarded");
    repo.cli("verify", 4);
}

#[test]
fn a_review_is_left_out_with_a_warning() {
    let review = json!({"review": "codex", "rubric": "Be strict."});
    let repo = on_branch(json!({"checks": ["true", review]}));
    repo.sh("touch new");
    assert_contains(
        &repo.cli("verify", 0).err,
        &["is left out, since it needs an agent"],
    );
}

#[test]
fn with_no_defaults_the_contract_is_what_init_would_write_for_the_base() {
    let repo = Repo::new();
    repo.commit(r"echo good > a; printf 'test:\n\tgrep good a\n' > Makefile; git switch -qc topic; git branch -D main");
    repo.sh("git branch master; touch new");
    assert_contains(&repo.cli("verify", 0).err, &["master has no gatework.yaml"]);
    assert_eq!(repo.sh("git status --short"), "?? new");
    repo.sh(r"printf 'check:\n\ttrue\n' > Makefile");
    repo.cli("verify", 1);
}

#[test]
fn a_report_can_have_any_format() {
    let repo = must_stay_good();
    repo.sh("echo broken > a");
    assert_contains(&repo.cli("verify --format junit", 1).out, &["<failure"]);
    assert_contains(&repo.cli("verify --format html", 1).out, &["<html"]);
}

#[test]
fn a_verification_is_no_open_goal() {
    let repo = must_stay_good();
    repo.commit("touch new");
    repo.cli("verify", 0);
    assert_contains(&repo.cli("land verify-topic", 1).err, &["nothing to land"]);
    repo.sh("echo 'agents: {maker: {run: touch b}}' > gatework.yaml");
    assert_eq!(repo.json("do Work --check true", 0)["warnings"], json!([]));
}

#[test]
fn a_verification_outlasts_gc() {
    let repo = must_stay_good();
    repo.sh("echo unsaved > guarded");
    repo.cli("verify", 4);
    repo.cli("gc", 0);
    repo.cli("approve verify-topic", 0);
    repo.cli("wait verify-topic", 0);
    repo.cli("reproduce verify-topic", 0);
    assert_contains(&repo.cli("diff verify-topic", 0).out, &["+unsaved"]);
}

#[test]
fn each_mistake_is_named() {
    let repo = must_stay_good();
    assert_contains(
        &repo.cli("verify nothing", 2).err,
        &["`nothing` is no branch"],
    );
    repo.commit("git switch -q --orphan alone; touch file");
    assert_contains(
        &repo.cli("verify", 2).err,
        &["no commit in common with main"],
    );
    assert_contains(
        &repo.cli("verify --base alone", 2).err,
        &["alone has no gatework.yaml"],
    );
    repo.sh("git branch -m main trunk");
    assert_contains(&repo.cli("verify", 2).err, &["name the base with --base"]);
}

#[test]
fn commits_of_the_local_base_that_count_as_the_work_get_a_warning() {
    let repo = Repo::new();
    repo.commit("echo 'defaults: {contract: {checks: \"true\"}}' > gatework.yaml");
    repo.sh("git update-ref refs/remotes/origin/main main");
    repo.commit("touch unpushed");
    repo.commit("git switch -qc topic; touch mine");
    assert_contains(
        &repo.cli("verify topic", 0).err,
        &["`--base main` leaves them out"],
    );
    assert!(!repo.cli("verify main", 0).err.contains("--base"));
}
