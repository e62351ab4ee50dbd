//! The demo, the examples and the files that people copy.

use std::process::Command;

use crate::harness::*;

#[test]
fn the_demo_shows_all_that_it_promises() {
    let mut repo = Repo::new();
    let ran = repo.cli("demo ../till", 0);
    has(
        &ran.out,
        &["scripted", "discount, then tax", "discount  stale", "Ran 1 agent call and", "Try next"],
    );
    let failures = Vec::from_iter(ran.err.lines().filter(|line| line.starts_with('✗')));
    let expected = [
        "✗ discount  failed     changed tests/discount.sh (protected)",
        "✗ tax       failed     check `unit`: exited with 1",
        "✗ currency  failed     once assembled, receipt's check `unit`: exited with 1",
        "✗ tax       failed     check `unit`: exited with 1",
    ];
    assert_eq!(failures, expected);
    repo.cli("demo ../till", 2);
    repo.root.set_file_name("till");
    repo.cli("land till", 0);
    has(&repo.sh("sh tests/tax.sh; sh tests/receipt.sh"), &["tax 100 gives 21", "tea: 3.50"]);
}

/// In Docker where there is an engine. It downloads from PyPI.
#[test]
fn sqlparse_is_upgraded_and_passes_the_newer_releases_tests() {
    let repo = Repo::on_docker().unwrap_or_else(Repo::new);
    let mut example = Command::new(project_file("examples/sqlparse/run"));
    example
        .arg(&repo.scratch)
        .env("GATEWORK", BINARY)
        .env("GATEWORK_ENGINE", &repo.env["GATEWORK_ENGINE"]);
    has(
        &ended(example.output().unwrap(), 0, "the example").out,
        &["Before: 35 failed", "sqlparse  accepted", "462 tests passed"],
    );
    repo.sh("cd $S/repo; git checkout -q gatework/sqlparse; diff -r sqlparse ../downloads/sqlparse-0.5.3/sqlparse");
}

#[test]
fn every_pipeline_in_the_library_and_the_manual_is_valid() {
    let repo = Repo::new();
    let [pipelines, contracts, sandbox] = ["pipelines", "contracts", "sandbox"]
        .map(|folder| project_file(folder).display().to_string());
    repo.sh(&format!("cp -R '{pipelines}' '{contracts}' '{sandbox}' ."));
    let yaml = |page: &str| {
        let text = std::fs::read_to_string(project_file(page)).unwrap();
        Vec::from_iter(
            text.split("```yaml\n")
                .skip(1)
                .map(|rest| rest.split("```").next().unwrap().to_string()),
        )
    };
    let (readme, reference) = (yaml("README.md"), yaml("docs/pipelines.md"));
    for (file, text) in [
        ("pipelines/readme.yaml", &readme[0]),
        ("pipelines/reference.yaml", &reference[0]),
        ("contracts/model.yaml", &reference[1]),
        ("contracts/system.yaml", &reference[1]),
    ] {
        std::fs::write(repo.root.join(file), text).unwrap();
    }
    has(
        &repo.sh("for file in pipelines/*; do $GATEWORK validate $file; done"),
        &["pipelines/feature.yaml is valid"],
    );
}
