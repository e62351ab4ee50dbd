//! Parts that pass alone and fail together.

use crate::harness::*;

/// `culprit` writes a file that breaks `victim`'s contract. Its repair runs `repair`.
pub fn collision(repo: &Repo, repair: &str, more: &str) {
    let bystander = |name| {
        format!(
            "  {name}:\n    script: touch {name}\n    owns: {name}\n    contract: {{checks: test -f {name}}}\n"
        )
    };
    repo.pipeline(&format!(
        "nodes:
  victim:
    script: touch victim
    owns: victim
    contract: {{checks: [{{name: peace, run: '! grep -s war culprit'}}, 'true']}}
{}  culprit:
    script: if [ -f victim ]; then {repair}; else echo war $GATEWORK_ATTEMPT > culprit; fi
    owns: culprit
    contract: {{checks: test -s culprit}}
    {more}
{}",
        bystander("early"),
        bystander("late"),
    ));
}

#[test]
fn bisection_finds_the_culprit_and_its_tries_become_one_fix_after_all_else() {
    let repo = Repo::new();
    collision(
        &repo,
        "if grep -q truce culprit; then echo peace > culprit; else echo truce >> culprit; fi",
        "",
    );
    repo.run(0);
    assert_eq!(repo.calls(), "culprit culprit culprit early late victim");
    has(
        &repo.brief("culprit", 2),
        &["The assembly failed", "victim's check `peace`", "war"],
    );
    assert_eq!(
        repo.sh("git log --reverse --format=%s main..gatework/p | cut -d: -f1 | xargs"),
        "victim early culprit late culprit"
    );
    assert_eq!(repo.result("culprit"), "peace");

    repo.commit("echo more >> README.md");
    repo.run(0);
    assert_eq!(
        (repo.calls(), repo.result("culprit")),
        ("".into(), "peace".into())
    );
    repo.cli("reproduce p", 0);

    repo.cli("reject p culprit --reason Again.", 0);
    repo.cli("wait p", 0);
    assert!(
        repo.calls().starts_with("culprit culprit"),
        "a node that is redone loses its fix"
    );
}

#[test]
fn a_culprit_that_cannot_mend_it_is_rejected_and_there_is_no_branch() {
    let repo = Repo::new();
    collision(&repo, "touch victim.patch", "attempts: 2");
    let goal = repo.run(1);
    assert_eq!(
        states(&goal),
        "rejected: culprit rejected, early accepted, late accepted, victim accepted"
    );
    has(
        &repo.cli("report p", 0).out,
        &["victim.patch (not owned)", "The assembly failed", "│ war"],
    );
    assert_eq!(repo.sh("git branch --list 'gatework/*'"), "");
}

#[test]
fn the_assemblys_own_check_goes_by_blame_then_bisection_and_else_to_nobody() {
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
    for (id, check, code, calls) in [
        ("blamed", "{run: grep -qx 2 src/a.py, blame: a}", 0, "a a b"),
        ("bisected", "'! grep -sx 1 b'", 0, "a b b"),
        (
            "nobody",
            "'echo File \"$PWD/src/a.py\", line 1; false'",
            1,
            "a b",
        ),
    ] {
        repo.pipeline(&format!(
            "{nodes}assembly: {{contract: {{checks: [{check}]}}}}"
        ));
        repo.cli(&format!("run p.yaml --id {id}"), code);
        assert_eq!(repo.calls(), calls, "{id}");
    }
    let owners = &repo.json("report nobody", 0)["assembly"]["owners"];
    assert_eq!(
        *owners,
        serde_json::json!([{"path": "src/a.py", "nodes": ["a"]}])
    );
}

#[test]
fn one_nodes_file_never_replaces_anothers_folder() {
    let repo = Repo::new();
    repo.pipeline(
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
    has(
        &repo.run(1)["reason"],
        &["a file and a folder of the same name, at x"],
    );
}

#[test]
fn the_goals_branch_is_not_moved_under_a_person_and_their_commits_on_it_are_kept() {
    let repo = Repo::new();
    repo.one_node("touch a", "true", "");
    repo.run(0);
    repo.sh("git worktree add -q ../other gatework/p; cd ../other; touch mine; git add mine; git commit -qm Mine");
    let theirs = repo.sh("git rev-parse gatework/p");
    has(&repo.run(3)["reason"], &["gatework/p is checked out"]);
    assert_eq!(repo.sh("git rev-parse gatework/p"), theirs);
    repo.sh("git worktree remove ../other");
    assert_eq!(repo.run(0)["commit"], repo.sh("git rev-parse gatework/p"));
    assert_eq!(
        repo.sh("git for-each-ref --format='%(objectname)' 'refs/heads/gatework/p-saved-*'"),
        theirs
    );
}
