//! `outputs`: files that are checked and passed on, but never committed.

use crate::harness::*;

/// Runs `audit`, whose output lists the changes since `main`. `fix` needs that output, and first
/// tries to edit it. `later` needs only `fix`.
fn audited() -> Repo {
    let repo = Repo::new();
    repo.commit(
        "echo out > .gitignore; git checkout -qb feature; echo risky > README.md; \
         echo answer > held",
    );
    repo.commit_pipeline(
        "
        nodes:
          audit:
            script: mkdir out; grep '^+' $GATEWORK_DIFF > out/audit.md; touch out/junk
            diff_from: main
            outputs: out/*.md
            contract: {checks: grep risky out/audit.md $GATEWORK_DIFF, hidden: held}
          fix:
            script: cp out/audit.md fix; [ $GATEWORK_ATTEMPT != 1 ] || echo mine >> out/audit.md
            needs: audit
            owns: [fix, out]
            contract: {checks: cmp out/audit.md fix}
          later:
            script: touch later
            needs: fix
            owns: later
            contract: {checks: test ! -e out}
        assembly: {contract: {checks: test ! -e out}}
        ",
    );
    repo.run(0);
    repo
}

/// Lands a review of the changes since `main`, and then commits other changes and a file with the
/// name of the output.
fn reviewed_before_other_changes() -> Repo {
    let repo = Repo::new();
    repo.commit("git checkout -qb feature; echo first > code");
    repo.commit_pipeline(
        "
        nodes:
          a:
            script: cp $GATEWORK_DIFF review
            <<: {outputs: review, diff_from: main, on_stale: redo, contract: {checks: 'true'}}
        ",
    );
    repo.run(0);
    repo.cli("land p", 0);
    repo.run(0);
    repo.commit("echo second > code; touch review");
    repo
}

#[test]
fn an_output_is_protected_from_the_nodes_that_get_it() {
    let repo = audited();
    assert_contains(&repo.brief("fix", 2), &["out/audit.md (protected)"]);
}

#[test]
fn the_diff_of_an_agent_has_only_the_files_of_its_view() {
    let repo = audited();
    let output = repo.cli("output p audit", 0).out;
    assert!(
        output.contains("+risky\n") && !output.contains("answer") && !output.contains("nodes"),
        "{output}"
    );
}

#[test]
fn an_output_is_never_committed() {
    let repo = audited();
    assert_eq!(
        repo.sh("git log --format= --name-only feature..gatework/p | xargs"),
        "later fix"
    );
    repo.cli("reproduce p", 0);
}

#[test]
fn a_node_without_outputs_has_none_to_print() {
    let repo = audited();
    repo.cli("output p fix", 2);
}

#[test]
fn a_moved_diff_from_makes_the_node_stale() {
    let repo = audited();
    repo.sh("git branch -f main feature");
    assert_contains(&repo.cli("why p audit", 0).out, &["diff_from"]);
}

#[test]
fn an_output_outlasts_a_landing() {
    let repo = audited();
    let output = repo.cli("output p audit", 0).out;
    repo.cli("land p", 0);
    repo.cli("gc", 0);
    repo.take_calls();
    repo.run(0);
    assert_eq!(repo.take_calls(), "");
    assert_eq!(repo.cli("output p audit", 0).out, output);
}

#[test]
fn a_review_of_other_changes_is_redone_even_after_a_landing() {
    let repo = reviewed_before_other_changes();
    assert_contains(&repo.cli("output p a", 0).err, &["a is stale"]);
    repo.run(0);
    assert_contains(&repo.cli("output p a", 0).out, &["+second"]);
    assert_eq!(repo.take_calls(), "a a");
}

#[test]
fn plan_warns_of_an_output_that_the_base_has() {
    let repo = reviewed_before_other_changes();
    assert_eq!(
        repo.json("plan p.yaml", 0)["advice"][0]["kind"],
        "committed_output"
    );
}
