//! The demo, the examples and the files that people copy.

use std::process::Command;

use crate::harness::*;

/// Returns the text of each YAML block on a page of the manual.
fn yaml_blocks(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(project_file(page)).unwrap();
    text.split("```yaml\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_string())
        .collect::<Vec<_>>()
}

/// Makes a repository with a copy of the library: its pipelines, contracts and sandboxes.
fn copy_of_the_library() -> Repo {
    let repo = Repo::new();
    let [pipelines, contracts, sandbox] = ["pipelines", "contracts", "sandbox"]
        .map(|folder| project_file(folder).display().to_string());
    repo.sh(&format!("cp -R '{pipelines}' '{contracts}' '{sandbox}' ."));
    repo
}

/// Makes an example's repository, with this machine's settings for its package registries.
fn set_up_example(mut repo: Repo, name: &str) -> Repo {
    repo.root.set_file_name(name);
    let mut setup = Command::new(project_file(&format!("examples/{name}/setup")));
    expect_exit(setup.arg(&repo.root).output().unwrap(), 0, name);
    repo.inherit_env(|name| {
        ["CERT", "CA_BUNDLE", "PROXY", "proxy"]
            .iter()
            .any(|part| name.contains(part))
    });
    repo
}

#[test]
fn the_demo_shows_all_that_it_promises() {
    let mut repo = Repo::new();
    let ran = repo.cli("demo ../till", 0);
    assert_contains(
        &ran.out,
        &[
            "scripted",
            "discount, then tax",
            "discount  stale",
            "Ran 1 agent call and",
            "Try next",
        ],
    );
    let mut failures: Vec<_> = ran
        .err
        .lines()
        .filter(|line| line.starts_with('✗'))
        .collect();
    failures.sort_unstable();
    let expected = [
        "✗ currency  failed     once assembled, receipt's check `unit`: tests/receipt.sh and 1 more failed",
        "✗ discount  failed     changed tests/discount.sh (protected)",
        "✗ receipt   failed     unproven: lib/receipt_test.sh no longer runs",
        "✗ tax       failed     check `unit`: exited with 1",
        "✗ tax       failed     check `unit`: exited with 1",
    ];
    assert_eq!(failures, expected);
    repo.cli("demo ../till", 2);
    repo.root.set_file_name("till");
    repo.cli("land till", 0);
    assert_contains(
        &repo.sh("sh tests/tax.sh; sh tests/receipt.sh"),
        &["tax 100 gives 21", "tea: 3.50"],
    );
}

#[test]
fn the_demo_adds_nothing_to_the_users_memory() {
    let mut repo = Repo::new();
    repo.cli("demo ../till", 0);
    repo.root.set_file_name("till");
    assert_eq!(repo.cli("memory export", 0).out, "");
}

/// It runs in Docker where there is an engine, and it downloads from PyPI.
#[test]
fn sqlparse_is_upgraded_until_it_passes_the_newer_releases_tests() {
    let repo = Repo::on_docker().unwrap_or_else(Repo::new);
    let mut example = Command::new(project_file("examples/sqlparse/run"));
    example
        .arg(&repo.scratch)
        .env("GATEWORK", BINARY)
        .env("GATEWORK_ENGINE", &repo.env["GATEWORK_ENGINE"]);
    assert_contains(
        &expect_exit(example.output().unwrap(), 0, "the example").out,
        &[
            "Before: 35 failed",
            "sqlparse  accepted",
            "462 tests passed",
        ],
    );
    repo.sh("cd $S/repo; git checkout -q gatework/sqlparse; \
        diff -r sqlparse ../downloads/sqlparse-0.5.3/sqlparse");
}

#[test]
fn every_pipeline_that_people_copy_is_valid() {
    let repo = copy_of_the_library();
    let readme = yaml_blocks("README.md");
    let reference = yaml_blocks("docs/reference/pipelines.md");
    let contract = &reference[3];
    for (file, text) in [
        ("pipelines/readme.yaml", &readme[0]),
        ("pipelines/reference.yaml", &reference[0]),
        ("contracts/model.yaml", contract),
        ("contracts/system.yaml", contract),
    ] {
        std::fs::write(repo.root.join(file), text).unwrap();
    }
    repo.commit("mkdir -p packages/a; touch packages/a/package.json");
    assert_eq!(
        repo.sh("for file in pipelines/*; do $GATEWORK validate $file; done | grep -c 'is valid'"),
        "10"
    );
}

#[test]
fn every_contract_in_the_library_is_used_by_a_pipeline() {
    let repo = copy_of_the_library();
    repo.sh("for file in contracts/*; do grep -q $file pipelines/*; done");
}

#[test]
fn the_librarys_reporting_pipelines_catch_a_citation_of_nothing() {
    let repo = Repo::new();
    let [pipelines, contracts] =
        ["pipelines", "contracts"].map(|folder| project_file(folder).display().to_string());
    let agent = r#"mkdir -p reports; line=$((3 - GATEWORK_ATTEMPT))
        file=src/${GATEWORK_ITEM:-api}/x; [ -f $file ] || file=src/api/x
        printf '# Findings\n`%s:%s`\n# Not looked at\n' $file $line > reports/${GATEWORK_NODE#*/}.md"#;
    repo.commit(&format!(
        "cp -R '{pipelines}' '{contracts}' .; \
         sed -i 's,use: claude,run: tools/agent.sh,' pipelines/*; mkdir tools; \
         cat > tools/agent.sh <<'END'\n{agent}\nEND\nchmod +x tools/agent.sh"
    ));
    repo.commit(
        "git checkout -qb feature; for part in api storage workers; do mkdir -p src/$part; \
         echo code > src/$part/x; done",
    );
    for (goal, last) in [("review", "summary"), ("explore", "answer")] {
        let outcome = repo.json(&format!("run pipelines/{goal}.yaml"), 0);
        assert_eq!(outcome["commit"], outcome["base_commit"]);
        assert_eq!(outcome["tally"]["calls"], 8);
        assert_contains(
            &repo.cli(&format!("output {goal} {last}"), 0).out,
            &["`src/api/x:1`"],
        );
    }
}

#[test]
fn a_rust_workspace_is_judged_offline_on_its_own_changes_over_a_warm_cache() {
    let mut repo = set_up_example(Repo::new(), "rust-workspace");

    // The agent has a HOME of its own, where rustup would find no toolchain.
    repo.set_env(
        "PATH",
        &format!(
            "{}:{}",
            repo.sh("grep -o '/[^:]*/bin' pipeline.yaml | head -1"),
            repo.env["PATH"]
        ),
    );
    // The base's binary would pass this check, and the agent's first change must not.
    repo.sh("sed -i 's/\\^total 2/^total [12]/' pipeline.yaml");
    let goal = repo.json("run pipeline.yaml", 0);
    assert_eq!(goal["nodes"]["label"]["attempts"], 2);
    assert_eq!(goal["nodes"]["hex"]["attempts"], 1);
    let gate = &repo.json("report receipts hex", 0)["nodes"][0]["gate"];
    assert_eq!(gate["sandbox"]["network"], false);
    assert_eq!(
        gate["sandbox"]["changed_inputs"],
        serde_json::json!(["Cargo.lock", "core/Cargo.toml"])
    );
    let output = gate["checks"][0]["output"].as_str().unwrap();
    assert!(
        output.contains("Compiling receipts") && !output.contains("Compiling serde"),
        "{output}"
    );
}

#[test]
fn a_python_project_gets_a_fresh_postgresql_for_each_gate() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    let repo = set_up_example(repo, "postgres");
    assert_eq!(
        repo.json("run pipeline.yaml", 0)["nodes"]["balance"]["attempts"],
        2
    );
    assert_contains(
        &repo.cli("logs ledger balance", 0).out,
        &["assert 250 == 200"],
    );
    assert_contains(
        &repo.cli("report ledger", 0).out,
        &["no network", "Services     db (sha256:"],
    );

    repo.sh("sed -i 's/ready: /run: echo no-data; exit 7, &/' pipeline.yaml");
    assert_contains(
        &repo.json("run pipeline.yaml", 3)["reason"],
        &["the service `db` isn't ready: it exited with 7", "no-data"],
    );
    assert_eq!(repo.containers(), "");
    repo.sh("docker rmi gatework-example-postgres");
}
