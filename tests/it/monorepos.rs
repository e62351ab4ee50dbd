//! Repositories with several projects: `init`, lists of contracts, and commands typed in a subfolder.

use serde_json::{Value, json};

use crate::harness::*;

/// Makes the projects `api` and `web`, which are tested with make. The tests of `api` fail.
fn monorepo() -> Repo {
    let repo = Repo::new();
    repo.commit(
        r"mkdir -p api web/src examples/one; touch web/src/page
        printf 'test:\n\tfalse\n' | tee api/Makefile > examples/one/Makefile
        printf 'test:\n\ttest -e src/page\n' > web/Makefile",
    );
    repo
}

/// Adds the agent `scripted` to the defaults that `init` wrote.
fn commit_agent(repo: &Repo, script: &str) {
    let agents = json!({"scripted": {"run": script}});
    let text = repo.sh("cat gatework.yaml") + &format!("\n  attempts: 1\nagents: {agents}\n");
    std::fs::write(repo.root.join("gatework.yaml"), text).unwrap();
    repo.commit("");
}

/// Has an agent run a script under the contracts that `init` wrote. Returns the goal's reason.
fn reason_for(repo: &Repo, script: &str, code: i32) -> Value {
    repo.sh("rm -f gatework.yaml; $GATEWORK init");
    commit_agent(repo, script);
    repo.json(&format!("do try{} --agent scripted", script.len()), code)["reason"].clone()
}

#[test]
fn init_gives_each_project_a_contract_that_plan_has_no_advice_on() {
    let repo = monorepo();
    assert_eq!(
        repo.json("init", 0)["projects"],
        json!([
            {"folder": "api", "language": "make", "contract": "contracts/api.yaml"},
            {"folder": "web", "language": "make", "contract": "contracts/web.yaml"},
        ])
    );
    repo.commit("");
    assert_eq!(
        repo.json("plan pipelines/change.yaml", 0)["advice"],
        json!([])
    );
}

#[test]
fn a_contract_runs_only_when_its_files_change() {
    let repo = monorepo();
    assert_eq!(
        reason_for(&repo, "touch web/new; echo more >> README.md", 0),
        Value::Null
    );
    assert_contains(&reason_for(&repo, "rm web/src/page", 1), &["`web: tests`"]);
    assert_contains(&reason_for(&repo, "touch api/new", 1), &["`api: tests`"]);
}

#[test]
fn a_change_that_no_contract_covers_runs_them_all() {
    let reason = reason_for(&monorepo(), "touch web/new shared.h", 1);
    assert_contains(&reason, &["`api: tests`"]);
}

#[test]
fn init_in_a_subfolder_means_the_project_there() {
    let mut repo = monorepo();
    repo.root.push("web/src");
    assert_eq!(repo.json("init", 0)["written"][0], "contracts/web.yaml");
    repo.cli("gate", 0);
}

#[test]
fn the_paths_and_checks_of_do_start_where_it_is_typed() {
    let mut repo = monorepo();
    let agents = json!({"scripted": {"run": "echo 2 | tee web/src/page api/page"}});
    repo.commit(&format!(
        "echo 'agents: {agents}' > gatework.yaml; echo 'grep -q 2 src/page' > web/t"
    ));
    repo.root.push("web");
    let printed = repo.sh("$GATEWORK do Two --owns src --owns ../api --check 'true; sh t' --json");
    assert_eq!(
        serde_json::from_str::<Value>(&printed).unwrap()["state"],
        "accepted"
    );
}

#[test]
fn a_refactoring_of_code_that_no_contract_covers_waits_for_a_person() {
    let repo = monorepo();
    repo.sh("cd web; $GATEWORK init");
    commit_agent(&repo, "touch api/main.c api/README.md web/main.c");
    let printed = repo.cli("do Tidy --agent scripted --kind refactor", 4).out;
    assert_contains(
        &printed,
        &["touches api/main.c, which no contract `covers`"],
    );
}

#[test]
fn an_edited_test_is_a_risk_where_only_exit_codes_are_known() {
    let repo = monorepo();
    repo.sh("cd web; $GATEWORK init; mkdir tests; echo false > tests/old.sh");
    commit_agent(&repo, "echo true | tee web/tests/old.sh web/tests/new.sh");
    let printed = repo.cli("do Fix --agent scripted", 0).out;
    assert_contains(
        &printed,
        &["edits the tests in web/tests/old.sh, and nothing"],
    );
}
