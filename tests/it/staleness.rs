//! What a change costs.

use serde_json::json;

use crate::harness::scenarios::run_chain;
use crate::harness::*;

const FRESH: &str = "accepted: apart accepted, twice accepted, upper accepted";
const STALE: &str = "stale: apart accepted, twice stale, upper stale";

/// Returns what `plan` says would run for `upper`, `twice` and `apart`.
fn forecast(repo: &Repo) -> String {
    let plan = repo.json("plan p.yaml", 0);
    ["upper", "twice", "apart"]
        .map(|node| {
            plan["nodes"][node]["would_run"]
                .as_str()
                .unwrap()
                .to_string()
        })
        .join(" ")
}

/// Runs a node that appends to the file `a`, of 20 lines.
fn appended() -> Repo {
    let repo = Repo::new();
    repo.commit("seq 20 > a");
    repo.commit_one_node("echo agent >> a", "tail -1 a | grep agent", "");
    repo.run(0);
    repo
}

#[test]
fn what_means_the_same_costs_nothing() {
    let repo = Repo::new();
    run_chain(&repo, "");
    let commit = repo.sh("git rev-parse gatework/p");
    repo.sh(
        "touch spec; echo two > spec; sed -i '1i # A comment.' p.yaml upper.yaml; \
         sed -i 's/task: Do it./&, attempts: 9/' p.yaml",
    );
    assert_eq!(repo.status("p"), FRESH);
    assert_eq!(forecast(&repo), "nothing nothing nothing");
    let goal = repo.run(0);
    assert_eq!(goal["commit"], json!(commit));
    assert_eq!(
        goal["tally"],
        json!({"calls": 0, "gates": 0, "reused_calls": 3, "reused_gates": 3})
    );
}

/// Two nodes edit a folder in which the person's commits add, change and remove other files.
#[test]
fn a_run_that_only_rebases_makes_the_commits_of_a_real_run() {
    let repo = Repo::new();
    repo.commit("mkdir -p src/old; echo 1 | tee spec src/mine src/old/mine > src/a");
    repo.commit(
        r#"cat > p.yaml <<'END'
agents: {scripted: {run: "echo new >> src/$GATEWORK_NODE"}}
defaults: {agent: scripted, task: Do it., inputs: spec, contract: {checks: "true"}}
nodes: {a: {owns: src/a}, b: {owns: src/b, needs: a}}
END"#,
    );
    repo.run(0);
    for change in [
        "echo 2 > src/mine; rm -r src/old; mkdir docs; touch docs/new",
        "rm src/mine; git config user.name Another",
    ] {
        repo.commit(change);
        let submitted = repo.json("submit p.yaml", 0);
        assert_eq!(submitted["state"], "accepted", "it took a real run");
        assert_eq!(
            submitted["commit"],
            json!(repo.sh("git rev-parse gatework/p"))
        );
        assert_eq!(
            repo.sh("git diff --name-only HEAD gatework/p"),
            "src/a\nsrc/b"
        );
        repo.sh("git fsck --strict");
        repo.cli("gc", 0);
        repo.cli("reproduce p", 0);
    }

    let rebased = repo.sh("git rev-parse gatework/p");
    repo.sh("git branch -D gatework/p");
    assert_eq!(repo.run(0)["commit"], json!(rebased));
}

#[test]
fn a_change_outside_every_view_only_moves_the_branch() {
    let repo = Repo::new();
    run_chain(&repo, "");
    repo.commit("echo more >> README.md");
    assert_eq!(repo.status("p"), FRESH.replacen("accepted", "stale", 1));
    assert_contains(
        &repo.cli("run p.yaml", 0).out,
        &["Ran 0 agent calls and 0 gates; reused 3 agent calls and 3 gates."],
    );
    assert_eq!(repo.goal_file("README.md"), "hello\nmore");
}

#[test]
fn why_follows_staleness_to_its_source() {
    let repo = Repo::new();
    run_chain(&repo, "");
    repo.commit("echo remark >> spec");
    assert_contains(
        &repo.cli("why p twice", 0).out,
        &[
            "twice is stale",
            "upper is stale",
            "spec changed",
            "+remark",
        ],
    );
}

#[test]
fn an_input_that_changes_costs_a_gate() {
    let repo = Repo::new();
    run_chain(&repo, "");
    repo.commit("echo remark >> spec");
    assert_eq!(repo.status("p"), STALE);
    assert_eq!(forecast(&repo), "gate upstream nothing");
    assert_eq!(
        repo.run(0)["tally"],
        json!({"calls": 0, "gates": 1, "reused_calls": 3, "reused_gates": 2})
    );
}

#[test]
fn an_input_that_fails_the_old_work_costs_an_agent() {
    let repo = Repo::new();
    run_chain(&repo, "");
    repo.commit("echo two > spec");
    repo.run(0);
    assert_eq!(repo.take_calls(), "twice upper");
    assert_eq!(repo.goal_file("twice"), "TWO\nTWO");
}

#[test]
fn an_input_that_changes_back_finds_the_first_artifacts() {
    let repo = Repo::new();
    run_chain(&repo, "");
    repo.commit("echo two > spec");
    repo.run(0);
    repo.take_calls();
    repo.commit("echo one > spec");
    repo.run(0);
    assert_eq!(repo.take_calls(), "");
    assert_eq!(repo.goal_file("twice"), "ONE\nONE");
}

#[test]
fn a_change_that_is_taken_back_leaves_nothing_stale() {
    let repo = Repo::new();
    run_chain(&repo, "");
    repo.commit("echo two > spec");
    assert_eq!(repo.status("p"), STALE);
    repo.sh("git reset -q --hard HEAD^");
    assert_eq!(repo.status("p"), FRESH);
}

#[test]
fn redo_calls_only_its_own_agent_when_the_output_is_the_same() {
    let repo = Repo::new();
    run_chain(&repo, "on_stale: redo");
    repo.commit("echo remark >> spec");
    assert_eq!(forecast(&repo), "agent upstream nothing");
    repo.run(0);
    assert_eq!(repo.take_calls(), "upper");
}

/// Makes an edit to the chain, and asserts what `why` says of it and which agents it then costs.
#[track_caller]
fn assert_change(edit: &str, words: &[&str], calls: &str) {
    let repo = Repo::new();
    run_chain(&repo, "");
    repo.sh(edit);
    assert_contains(&repo.cli("why p upper", 0).out, words);
    repo.run(0);
    assert_eq!(repo.take_calls(), calls, "{edit}");
}

#[test]
fn a_new_contract_calls_no_agent() {
    let words = [
        "its contract upper.yaml changed (check 1 run)",
        "now: test -s upper",
    ];
    assert_change("echo 'checks: test -s upper' > upper.yaml", &words, "");
}

#[test]
fn a_new_sandbox_calls_no_agent() {
    assert_change(
        "echo 'sandbox: {env: {A: b}}' >> upper.yaml",
        &["its sandbox changed (env A)"],
        "",
    );
}

#[test]
fn a_wider_view_calls_no_agent() {
    let edit = "sed -i 's/inputs: spec/inputs: [spec, README.md]/' p.yaml";
    assert_change(edit, &["README.md is new in its view"], "");
}

#[test]
fn a_change_to_what_a_node_owns_calls_its_agent() {
    let edit = "sed -i 's/owns: upper/owns: [upper, more]/' p.yaml";
    assert_change(
        edit,
        &["its owns changed", "was: [upper]", "now: [more, upper]"],
        "upper",
    );
}

#[test]
fn a_new_objective_calls_every_agent() {
    assert_change(
        "echo 'objective: Shout.' >> p.yaml",
        &["its objective changed"],
        "apart twice upper",
    );
}

#[test]
fn old_work_is_merged_onto_a_persons_edit() {
    let repo = appended();
    repo.commit("sed -i 1s/.*/person/ a");
    repo.run(0);
    assert_eq!(repo.take_calls(), "a");
    assert_eq!(repo.goal_file("a | sed -n '1p; $p'"), "person\nagent");
}

#[test]
fn a_conflict_with_a_persons_edit_goes_to_its_owner() {
    let repo = appended();
    repo.commit("echo their-end >> a");
    assert_contains(
        &repo.json("status p", 0)["reason"],
        &["conflicts with the new a"],
    );
    repo.run(0);
    assert_contains(
        &repo.brief("a", 2),
        &["## Conflict", "+agent", "<<<<<<< now\ntheir-end"],
    );
    assert_eq!(repo.goal_file("a | tail -2"), "their-end\nagent");
}

#[test]
fn a_corrected_contract_accepts_rejected_work_without_its_agent() {
    let repo = Repo::new();
    repo.commit_one_node("echo $GATEWORK_ATTEMPT > a", "grep -qx typo a", "");
    repo.run(1);
    repo.commit_one_node("echo $GATEWORK_ATTEMPT > a", "grep -qx 2 a", "");
    repo.run(0);
    assert_eq!(repo.take_calls(), "a a a");
    assert_eq!(repo.goal_file("a"), "2");
}

#[test]
fn a_run_keeps_the_base_that_it_began_with() {
    let repo = Repo::new();
    repo.commit_one_node(&format!("{HOLD}; touch a"), "test ! -e later", "inputs: []");
    let base = repo.json("submit p.yaml", 0)["base_commit"].clone();
    repo.wait_until_held();
    repo.commit("touch later");
    repo.release();
    assert_eq!(repo.json("wait p", 1)["cause"], "base_moved");
    assert_eq!(repo.sh("git rev-parse gatework/p^"), base);
}

#[test]
fn an_id_belongs_to_one_pipeline() {
    let repo = Repo::with_accepted_goal();
    repo.sh("mkdir sub; cp p.yaml sub");
    assert_contains(
        &repo.cli("run sub/p.yaml", 2).err,
        &["already exists, with the pipeline p.yaml", "--id"],
    );
}

#[test]
fn an_id_belongs_to_one_base() {
    let repo = Repo::with_accepted_goal();
    repo.sh("git checkout -qb other");
    assert_contains(
        &repo.cli("run p.yaml --id p", 2).err,
        &["the base main, not other", "--id"],
    );
}

#[test]
fn a_pipeline_gets_another_id_on_a_second_branch_and_keeps_it() {
    let repo = Repo::with_accepted_goal();
    repo.sh("git checkout -qb other");
    let second = repo.run(0);
    assert!(second["id"].as_str().unwrap().starts_with("p-"));
    assert_eq!(second["base"], "other");
    assert_eq!(second["warnings"], serde_json::json!([]));
    repo.cli("land p", 0);
    assert_eq!(repo.run(0)["id"], second["id"]);
    assert_eq!(repo.json("plan p.yaml", 0)["id"], second["id"]);
}

#[test]
fn another_objective_gets_an_id_of_its_own() {
    let repo = Repo::with_accepted_goal();
    let variant = repo.json("run p.yaml --objective More", 0)["id"].clone();
    assert!(
        variant.as_str().unwrap().starts_with("p-")
            && variant == repo.json("plan p.yaml --objective More", 0)["id"]
    );
}

#[test]
fn an_id_is_free_once_its_goal_has_landed() {
    let repo = Repo::with_accepted_goal();
    repo.sh("mkdir sub; cp p.yaml sub");
    repo.sh("git checkout -qb other");
    repo.cli("land p", 0);
    repo.cli("run sub/p.yaml --base main --id p", 0);
}
