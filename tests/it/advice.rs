//! What `plan` and `report` warn of, though it breaks no rule.

use crate::harness::*;

/// Commits the nodes `a` and `b` with these keys. Each adds a file that steers the tests, and
/// removes a test.
fn project(keys_of_a: &str, keys_of_b: &str) -> Repo {
    let repo = Repo::new();
    repo.commit("mkdir tests; touch Cargo.lock tests/test_a.py");
    let script = "touch tests/conftest.py; rm tests/test_a.py";
    let a = scripted_node("a", script, &format!("attempts: 1, {keys_of_a}"));
    let b = scripted_node("b", script, &format!("attempts: 1, {keys_of_b}"));
    repo.commit_pipeline(&format!("nodes:\n{a}{b}"));
    repo
}

fn careless_project() -> Repo {
    project(
        "owns: [tests, Cargo.lock], contract: {checks: ': pytest', hidden: hled}",
        "owns: Cargo.lock, inputs: dosc, contract: {checks: x}",
    )
}

fn advice_of_plan(repo: &Repo) -> Vec<String> {
    let advice = repo.json("plan p.yaml", 0)["advice"]
        .as_array()
        .unwrap()
        .clone();
    advice
        .iter()
        .map(|advice| format!("{}: {}", advice["kind"], advice["message"]))
        .collect::<Vec<_>>()
}

#[test]
fn a_careful_pipeline_gets_no_advice() {
    let repo = project(
        "owns: tests, inputs: b.py, contract: {checks: pytest, protect: '**/conftest.py'}",
        "owns: b.py, contract: {checks: pytest}",
    );
    assert_eq!(advice_of_plan(&repo), [""; 0]);
}

#[test]
fn plan_advises_on_each_weakness() {
    let advice = advice_of_plan(&careless_project());
    assert_eq!(advice.len(), 5);
    assert_contains(
        &advice.join("\n"),
        &[
            "Cargo.lock makes 2 nodes take turns",
            "`a` can write tests/conftest.py",
            "`inputs` pattern dosc",
            "`hidden` pattern hled",
            "no parallelism",
        ],
    );
}

#[test]
fn a_report_flags_work_that_steers_or_removes_tests() {
    let repo = careless_project();
    repo.run(1);
    assert_contains(
        &repo.cli("report p a", 0).out,
        &[
            "touches tests/conftest.py",
            "deletes the test file tests/test_a.py",
        ],
    );
}
