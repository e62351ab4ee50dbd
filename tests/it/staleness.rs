//! What a change costs.

use serde_json::json;

use crate::harness::*;

/// `upper` holds the first line of `spec` in capitals, `twice` doubles that, and `apart` reads neither.
pub fn chain(repo: &Repo, more: &str) {
    repo.commit(
        "echo one > spec; echo 'checks: head -1 spec | tr a-z A-Z | cmp - upper' > upper.yaml",
    );
    repo.pipeline(&format!(
        "
        nodes:
          upper:
            script: head -1 spec | tr a-z A-Z > upper
            owns: upper
            inputs: spec
            contract: upper.yaml
            {more}
          twice:
            script: cat upper upper > twice
            needs: upper
            owns: twice
            inputs: []
            contract: {{checks: cat upper upper | cmp - twice}}
          apart:
            script: touch apart
            owns: apart
            inputs: []
            contract: {{checks: test -f apart}}
        "
    ));
    repo.run(0);
    repo.calls();
}

const FRESH: &str = "accepted: apart accepted, twice accepted, upper accepted";
const STALE: &str = "stale: apart accepted, twice stale, upper stale";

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

#[test]
fn what_means_the_same_costs_nothing() {
    let repo = Repo::new();
    chain(&repo, "");
    let commit = repo.sh("git rev-parse gatework/p");
    repo.sh("touch spec; echo two > spec; sed -i '1i # A comment.' p.yaml upper.yaml; sed -i 's/task: Do it./&, attempts: 9/' p.yaml");
    assert_eq!(
        (repo.status("p"), forecast(&repo)),
        (FRESH.into(), "nothing nothing nothing".into())
    );
    let goal = repo.run(0);
    assert_eq!(
        (&goal["commit"], &goal["tally"]),
        (
            &json!(commit),
            &json!({"calls": 0, "gates": 0, "reused_calls": 3, "reused_gates": 3})
        )
    );

    repo.commit("git checkout -q spec; echo more >> README.md");
    assert_eq!(repo.status("p"), FRESH.replacen("accepted", "stale", 1));
    has(
        &repo.cli("run p.yaml", 0).out,
        &["Ran 0 agent calls and 0 gates; reused 3 agent calls and 3 gates."],
    );
    assert_eq!(repo.result("README.md"), "hello\nmore");
}

#[test]
fn an_input_that_changes_costs_a_gate_and_only_a_failure_costs_an_agent() {
    let repo = Repo::new();
    chain(&repo, "");
    repo.commit("echo remark >> spec");
    assert_eq!(
        (repo.status("p"), forecast(&repo)),
        (STALE.into(), "gate upstream nothing".into())
    );
    has(
        &repo.cli("why p twice", 0).out,
        &[
            "twice is stale",
            "upper is stale",
            "spec changed",
            "+remark",
        ],
    );
    assert_eq!(
        repo.run(0)["tally"],
        json!({"calls": 0, "gates": 1, "reused_calls": 3, "reused_gates": 2})
    );

    repo.commit("echo two > spec");
    repo.run(0);
    assert_eq!(
        (repo.calls(), repo.result("twice")),
        ("twice upper".into(), "TWO\nTWO".into())
    );

    repo.commit("echo one > spec");
    repo.run(0);
    assert_eq!(
        (repo.calls(), repo.result("twice")),
        ("".into(), "ONE\nONE".into()),
        "the first artifacts pass again"
    );
}

#[test]
fn a_change_that_is_taken_back_leaves_nothing_stale() {
    let repo = Repo::new();
    chain(&repo, "");
    repo.commit("echo two > spec");
    assert_eq!(repo.status("p"), STALE);
    repo.sh("git reset -q --hard HEAD^");
    assert_eq!(repo.status("p"), FRESH);
}

#[test]
fn redo_always_calls_the_agent_and_the_same_output_stops_the_wave() {
    let repo = Repo::new();
    chain(&repo, "on_stale: redo");
    repo.commit("echo remark >> spec");
    assert_eq!(forecast(&repo), "agent upstream nothing");
    repo.run(0);
    assert_eq!(repo.calls(), "upper");
}

#[test]
fn why_names_each_kind_of_change_and_only_a_new_task_calls_the_agent() {
    let repo = Repo::new();
    chain(&repo, "");
    for (edit, words, calls) in [
        (
            "echo 'checks: test -s upper' > upper.yaml",
            &[
                "its contract upper.yaml changed (check 1 run)",
                "now: test -s upper",
            ][..],
            "",
        ),
        (
            "echo 'sandbox: {env: {A: b}}' >> upper.yaml",
            &["its sandbox changed (env A)"],
            "",
        ),
        (
            "sed -i 's/inputs: spec/inputs: [spec, README.md]/' p.yaml",
            &["README.md is new in its view"],
            "",
        ),
        (
            "sed -i 's/owns: upper/owns: [upper, more]/' p.yaml",
            &["its owns changed", "was: [upper]", "now: [more, upper]"],
            "upper",
        ),
        (
            "echo 'objective: Shout.' >> p.yaml",
            &["its objective changed"],
            "apart twice upper",
        ),
    ] {
        repo.sh(edit);
        has(&repo.cli("why p upper", 0).out, words);
        repo.run(0);
        assert_eq!(repo.calls(), calls, "{edit}");
    }
}

#[test]
fn old_work_is_merged_onto_a_persons_edit_and_a_conflict_goes_to_its_owner() {
    let repo = Repo::new();
    repo.commit("seq 20 > a");
    repo.one_node("echo agent >> a", "tail -1 a | grep agent", "");
    repo.run(0);
    repo.commit("sed -i 1s/.*/person/ a");
    repo.run(0);
    assert_eq!(
        (repo.calls(), repo.result("a | sed -n '1p; $p'")),
        ("a".into(), "person\nagent".into())
    );

    repo.commit("echo their-end >> a");
    has(
        &repo.json("status p", 0)["reason"],
        &["conflicts with the new a"],
    );
    repo.run(0);
    has(
        &repo.brief("a", 2),
        &["## Conflict", "+agent", "<<<<<<< now\ntheir-end"],
    );
    assert_eq!(repo.result("a | tail -2"), "their-end\nagent");
}

#[test]
fn a_mended_contract_accepts_rejected_work_without_its_agent() {
    let repo = Repo::new();
    repo.one_node("echo $GATEWORK_ATTEMPT > a", "grep -qx typo a", "");
    repo.run(1);
    repo.one_node("echo $GATEWORK_ATTEMPT > a", "grep -qx 2 a", "");
    repo.run(0);
    assert_eq!(
        (repo.calls(), repo.result("a")),
        ("a a a".into(), "2".into())
    );
}

#[test]
fn a_run_keeps_the_base_that_it_began_with() {
    let repo = Repo::new();
    repo.one_node(&format!("{HOLD}; touch a"), "test ! -e later", "inputs: []");
    let base = repo.json("submit p.yaml", 0)["base_commit"].clone();
    repo.until_held();
    repo.commit("touch later");
    repo.release();
    assert_eq!(repo.json("wait p", 1)["cause"], "base_moved");
    assert_eq!(repo.sh("git rev-parse gatework/p^"), base);
}

#[test]
fn an_id_belongs_to_one_pipeline_and_base_until_it_lands() {
    let repo = Repo::new();
    repo.one_node("touch a", "true", "");
    repo.run(0);
    repo.sh("mkdir sub; cp p.yaml sub");
    has(
        &repo.cli("run sub/p.yaml", 2).err,
        &["already exists, with the pipeline p.yaml", "--id"],
    );
    repo.sh("git checkout -qb other");
    has(
        &repo.cli("run p.yaml", 2).err,
        &["the base main, not other", "--id"],
    );
    let variant = repo.json("run p.yaml --objective More", 0)["id"].clone();
    assert!(
        variant.as_str().unwrap().starts_with("p-")
            && variant == repo.json("plan p.yaml --objective More", 0)["id"]
    );
    repo.cli("land p", 0);
    repo.cli("run sub/p.yaml --base main --id p", 0);
}
