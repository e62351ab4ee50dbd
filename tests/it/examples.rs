//! The demo, the examples and the files that people copy.

use std::process::Command;

use crate::harness::*;

#[test]
fn the_demo_shows_all_that_it_promises() {
    let mut repo = Repo::new();
    let ran = repo.cli("demo ../till", 0);
    has(
        &ran.out,
        &[
            "scripted",
            "discount, then tax",
            "discount  stale",
            "Ran 1 agent call and",
            "Try next",
        ],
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
    has(
        &repo.sh("sh tests/tax.sh; sh tests/receipt.sh"),
        &["tax 100 gives 21", "tea: 3.50"],
    );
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
        &[
            "Before: 35 failed",
            "sqlparse  accepted",
            "462 tests passed",
        ],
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
    repo.commit("mkdir -p packages/a; touch packages/a/package.json");
    assert_eq!(
        repo.sh("for file in pipelines/*; do $GATEWORK validate $file; done | grep -c 'is valid'"),
        "10"
    );
    repo.sh("for file in contracts/*; do grep -q $file pipelines/*; done");
}

#[test]
fn the_librarys_review_and_exploration_run_and_catch_a_citation_of_nothing() {
    let repo = Repo::new();
    let [pipelines, contracts] =
        ["pipelines", "contracts"].map(|folder| project_file(folder).display().to_string());
    let agent = r#"mkdir -p reports; line=$((3 - GATEWORK_ATTEMPT)); file=src/${GATEWORK_ITEM:-api}/x; [ -f $file ] || file=src/api/x
        printf '# Findings\n`%s:%s`\n# Not looked at\n' $file $line > reports/${GATEWORK_NODE#*/}.md"#;
    repo.commit(&format!("cp -R '{pipelines}' '{contracts}' .; sed -i 's,use: claude,run: tools/agent.sh,' pipelines/*; mkdir tools; cat > tools/agent.sh <<'END'\n{agent}\nEND\nchmod +x tools/agent.sh"));
    repo.commit("git checkout -qb feature; for part in api storage workers; do mkdir -p src/$part; echo code > src/$part/x; done");
    for (goal, last) in [("review", "summary"), ("explore", "answer")] {
        let ended = repo.json(&format!("run pipelines/{goal}.yaml"), 0);
        assert_eq!(
            (&ended["commit"], &ended["tally"]["calls"]),
            (&ended["base_commit"], &8.into())
        );
        has(
            &repo.cli(&format!("output {goal} {last}"), 0).out,
            &["`src/api/x:1`"],
        );
    }
}

/// Makes an example's repository, with this machine's settings for its package registries.
fn example(mut repo: Repo, name: &str) -> Repo {
    repo.root.set_file_name(name);
    let mut setup = Command::new(project_file(&format!("examples/{name}/setup")));
    ended(setup.arg(&repo.root).output().unwrap(), 0, name);
    let is_wanted = |name: &str| {
        ["CERT", "CA_BUNDLE", "PROXY", "proxy"]
            .iter()
            .any(|part| name.contains(part))
    };
    repo.env
        .extend(std::env::vars().filter(|(name, _)| is_wanted(name)));
    repo
}

#[test]
fn a_rust_workspace_gains_a_dependency_offline_and_a_warm_cache_never_passes_an_old_binary() {
    let mut repo = example(Repo::new(), "rust-workspace");

    // The agent has a HOME of its own, where rustup would find no toolchain.
    repo.set(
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
    assert_eq!(
        (
            &goal["nodes"]["label"]["attempts"],
            &goal["nodes"]["hex"]["attempts"]
        ),
        (&2.into(), &1.into())
    );
    let gate = &repo.json("report receipts hex", 0)["nodes"][0]["gate"];
    assert_eq!(
        (
            &gate["sandbox"]["network"],
            &gate["sandbox"]["changed_inputs"]
        ),
        (&false.into(), &vec!["Cargo.lock", "core/Cargo.toml"].into())
    );
    let output = gate["checks"][0]["output"].as_str().unwrap();
    assert!(
        output.contains("Compiling receipts") && !output.contains("Compiling serde"),
        "{output}"
    );
}

#[test]
fn a_python_project_gets_its_dependencies_and_a_fresh_postgresql_for_each_gate() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    let repo = example(repo, "postgres");
    assert_eq!(
        repo.json("run pipeline.yaml", 0)["nodes"]["balance"]["attempts"],
        2
    );
    has(
        &repo.cli("logs ledger balance", 0).out,
        &["assert 250 == 200"],
    );
    has(
        &repo.cli("report ledger", 0).out,
        &["no network", "Services     db (sha256:"],
    );

    repo.sh("sed -i 's/ready: /run: echo no-data; exit 7, &/' pipeline.yaml");
    has(
        &repo.json("run pipeline.yaml", 3)["reason"],
        &["the service `db` isn't ready: it exited with 7", "no-data"],
    );
    assert_eq!(repo.containers(), "");
    repo.sh("docker rmi gatework-example-postgres");
}
