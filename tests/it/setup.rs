//! `init` and `doctor`, which need no daemon.

use serde_json::{Value, json};

use crate::harness::*;

/// Leaves these programs, and no other, on the PATH.
fn limit_path(repo: &mut Repo, programs: &str) {
    repo.sh(&format!(
        "mkdir -p $S/bin; for program in {programs}; do ln -s $(command -v $program) $S/bin; done"
    ));
    repo.set_env("PATH", &format!("{}/bin", repo.scratch.display()));
}

/// Makes a repository with no project in it, and no agent program on the PATH.
fn bare_machine() -> Repo {
    let mut repo = Repo::new();
    limit_path(&mut repo, "git sh cat touch rm ln");
    repo
}

/// Like `bare_machine`, with the files of both Go and Node, and a program named `codex`.
fn go_project() -> Repo {
    let repo = bare_machine();
    repo.sh("touch go.mod pnpm-lock.yaml; echo '{}' > package.json; ln -s sh $S/bin/codex");
    repo
}

/// Runs `init` in `go_project`, and then once for each other language.
fn with_every_language() -> Repo {
    let repo = go_project();
    repo.cli("init", 0);
    for language in ["node", "python", "rust"] {
        repo.cli(&format!("init --language {language} --image"), 0);
    }
    repo
}

/// Makes a repository with git and bubblewrap, but no Docker and no agent program.
fn machine_to_examine() -> Repo {
    let mut repo = Repo::new();
    repo.set_env(
        "DOCKER_HOST",
        &format!("unix://{}/no.sock", repo.scratch.display()),
    );
    limit_path(&mut repo, "git sh rm ln bwrap");
    repo
}

/// Runs `doctor`, and asserts that just the faults have a fix. Returns a line for each check.
#[track_caller]
fn examine(repo: &Repo, code: i32) -> String {
    let checks = repo.json("doctor", code)["checks"]
        .as_array()
        .unwrap()
        .clone();
    let mut lines = String::new();
    for check in checks {
        assert_eq!(check["status"] == "ok", check["fix"].is_null(), "{check}");
        lines += &format!(
            "{} {}: {} {}\n",
            check["name"], check["status"], check["detail"], check["fix"]
        );
    }
    lines.replace('"', "")
}

#[test]
fn init_writes_only_the_defaults_where_it_finds_no_language() {
    let repo = bare_machine();
    let none = repo.json("init", 0);
    assert_eq!(none["language"], Value::Null);
    assert_eq!(none["written"], json!(["gatework.yaml"]));
    assert_eq!(none["agents"], json!([]));
    assert_contains(&repo.cli("gate", 2).err, &["gatework.yaml has no contract"]);
}

#[test]
fn init_sets_up_what_it_finds() {
    let repo = go_project();
    assert_contains(
        &repo.cli("init", 0).out,
        &[
            "wrote contracts/go.yaml",
            "init --language node",
            "needs `go`, which is not on your PATH",
        ],
    );
    assert_contains(
        &repo.sh("cat gatework.yaml contracts/go.yaml"),
        &["agent: codex", "tools: [go]", "go mod download"],
    );
}

#[test]
fn init_never_overwrites() {
    let repo = go_project();
    repo.cli("init", 0);
    repo.sh("echo '# mine' >> gatework.yaml");
    let before = repo.sh("cat gatework.yaml pipelines/*");
    for language in ["node", "python", "rust"] {
        let again = repo.json(&format!("init --language {language} --image"), 0);
        assert_eq!(
            again["kept"],
            json!(["gatework.yaml", "pipelines/change.yaml"])
        );
    }
    assert_eq!(repo.sh("cat gatework.yaml pipelines/*"), before);
}

#[test]
fn init_says_how_to_use_the_contract_of_another_language() {
    let repo = with_every_language();
    assert_contains(
        &repo.cli("init --language rust", 0).out,
        &[
            "gatework.yaml doesn't use contracts/rust.yaml",
            "No rust project is in this folder",
        ],
    );
}

#[test]
fn init_uses_the_package_manager_of_the_project() {
    let repo = with_every_language();
    assert_contains(
        &repo.sh("cat contracts/node.yaml"),
        &[
            "npm install --global",
            "pnpm@10",
            "pnpm install --ignore-scripts",
        ],
    );
}

#[test]
fn all_that_init_writes_is_valid() {
    let repo = with_every_language();
    repo.sh(
        "for contract in contracts/*; do echo \"defaults: {contract: $contract}\" > \
         gatework.yaml; $GATEWORK validate gatework.yaml; done",
    );
    repo.cli("validate pipelines/change.yaml", 0);
}

#[test]
fn doctor_only_warns_while_a_goal_can_run() {
    let repo = machine_to_examine();
    assert_contains(
        &examine(&repo, 0),
        &[
            "git ok",
            "docker warning: no Docker engine answers",
            "bubblewrap ok",
            "isolation ok",
            "claude warning: it is not on the PATH",
            "embedding model warning",
            "gatework init",
        ],
    );
}

#[test]
fn doctor_warns_of_an_agent_that_cannot_start() {
    let repo = machine_to_examine();
    repo.sh("echo 'agents: {own: {run: nowhere}}' > gatework.yaml");
    assert_contains(
        &examine(&repo, 0),
        &["agent own warning: can't start the agent program `nowhere`"],
    );
}

#[test]
fn doctor_does_not_look_on_the_host_for_the_program_of_an_agent_in_a_container() {
    let repo = machine_to_examine();
    for defaults in [
        "agents: {own: {run: nowhere, isolation: container}}",
        "{agents: {own: {run: nowhere}}, sandbox: {image: any}, defaults: {contract: {checks: x}}}",
    ] {
        repo.sh(&format!("echo '{defaults}' > gatework.yaml"));
        assert_contains(&examine(&repo, 0), &["agent own ok", "in a container"]);
    }
}

#[test]
fn doctor_looks_on_the_host_for_an_agent_whose_gates_alone_are_in_a_cluster() {
    let repo = machine_to_examine();
    repo.sh("echo 'agents: {own: {run: nowhere}}
sandbox: {image: any, engine: kubernetes}
defaults: {contract: {checks: x}}' > gatework.yaml");
    assert_contains(&examine(&repo, 0), &["agent own warning", "nowhere"]);
}

#[test]
fn doctor_finds_a_key_in_the_files_of_claude_code() {
    let repo = machine_to_examine();
    repo.sh("ln -s /bin/echo $S/bin/claude; /bin/mkdir ~/.claude");
    let settings = "~/.claude/settings.json";
    for (file, text, status) in [
        (settings, r#"{"apiKeyHelper": " "}"#, "warning"),
        (settings, r#"{"apiKeyHelper": "print-key"}"#, "ok"),
        (settings, r#"{"env": {"ANTHROPIC_API_KEY": "dummy"}}"#, "ok"),
        ("~/.claude.json", r#"{"primaryApiKey": "dummy"}"#, "ok"),
    ] {
        repo.sh(&format!("rm -f {settings}; echo '{text}' > {file}"));
        assert_contains(&examine(&repo, 0), &[&format!("claude {status}")]);
    }
}

#[test]
fn doctor_fails_where_no_goal_can_run() {
    let repo = machine_to_examine();
    repo.sh("echo 'agnets: {}' > gatework.yaml; rm $S/bin/bwrap");
    let found = examine(&repo, 3);
    assert_contains(
        &found,
        &[
            "bubblewrap error",
            "apt install bubblewrap",
            "isolation error",
            "gatework.yaml error",
        ],
    );
}

#[test]
fn doctor_takes_openai_api_key_for_a_codex_login_only_if_a_provider_names_it() {
    let mut repo = machine_to_examine();
    repo.sh("ln -s /bin/echo $S/bin/codex");
    repo.set_env("OPENAI_API_KEY", "dummy-key");
    assert_contains(&examine(&repo, 0), &["codex warning"]);
    repo.sh(r#"/bin/mkdir ~/.codex; echo 'model_provider = "own"
        model_providers.own.env_key = "OPENAI_API_KEY"' > ~/.codex/config.toml"#);
    assert_contains(&examine(&repo, 0), &["codex ok"]);
}

#[test]
fn doctor_fails_with_no_git() {
    let repo = machine_to_examine();
    repo.sh("rm $S/bin/git");
    assert_contains(&examine(&repo, 3), &["git error: it is not on the PATH"]);
}

#[test]
fn doctor_starts_no_daemon() {
    let repo = machine_to_examine();
    examine(&repo, 0);
    repo.sh("test ! -e .git/gatework");
}

#[test]
fn the_help_of_a_command_has_examples() {
    let repo = Repo::new();
    assert_contains(
        &repo.cli("land --help", 0).out,
        &["Examples:\n  gatework land invoices"],
    );
}

mod slow {
    use super::*;

    /// Makes a repository with this machine's toolchains, and its way to the package registries.
    fn repo_with_toolchains() -> Repo {
        let mut repo = Repo::new();
        let is_passed = |name: &str| {
            ["PROXY", "CERT", "CA_BUNDLE", "CAINFO", "INDEX_URL"]
                .iter()
                .any(|part| name.to_uppercase().contains(part))
        };
        repo.inherit_env(is_passed);
        let real = |program: &str, args: &[&str]| {
            expect_exit(
                std::process::Command::new(program)
                    .args(args)
                    .output()
                    .unwrap(),
                0,
                program,
            )
            .out
        };
        let rust = real("rustc", &["--print", "sysroot"]);
        let python = real("python3", &["-c", "import sys; print(sys.base_prefix)"]);
        repo.set_env(
            "PATH",
            &format!(
                "{}/bin:{}/bin:{}",
                rust.trim(),
                python.trim(),
                repo.env["PATH"]
            ),
        );
        repo
    }

    /// Has an agent run this script under what `init` wrote. Returns the reason that the goal
    /// gives.
    fn reason_for_attempt(repo: &Repo, script: &str, code: i32) -> String {
        let agents = json!({"scripted": {"run": script}});
        repo.sh("git checkout gatework.yaml");
        let text = repo.sh("cat gatework.yaml") + &format!("\n  attempts: 1\nagents: {agents}\n");
        std::fs::write(repo.root.join("gatework.yaml"), text).unwrap();
        repo.json(&format!("do try{} --agent scripted", script.len()), code)["reason"].to_string()
    }

    /// Returns what a schema finds wrong with some files. In `files`, `$P` is this project's
    /// folder.
    fn check_schema(repo: &Repo, schema: &str, files: &str) -> String {
        let python = installed_path("bin/python3");
        let script = project_file("tests/agents/check_schema.py");
        repo.sh(&format!(
            "P='{}'; PYTHONPATH={} {python} {} {schema} {files}",
            project_file("").display(),
            installed_path(""),
            script.display()
        ))
    }

    #[test]
    fn init_gives_a_rust_crate_a_working_gate_that_an_agent_cannot_steer() {
        let repo = repo_with_toolchains();
        repo.commit(
        r#"mkdir src tests
        echo '#[test] fn adds() { assert_eq!(itoa::Buffer::new().format(tiny::two()), "2") }' > tests/sum.rs
        echo 'pub fn two() -> u8 { 2 }' > src/lib.rs
        printf '[package]\nname = "tiny"\nedition = "2021"\n[[test]]\nname = "sum"\n[dev-dependencies]\nitoa = "1"\n' > Cargo.toml"#,
    );
        assert_eq!(
            repo.json("init", 0)["written"],
            json!([
                "contracts/rust.yaml",
                "gatework.yaml",
                "pipelines/change.yaml"
            ])
        );
        assert_contains(&repo.cli("gate", 0).err, &["test adds ... ok"]);
        repo.commit("");
        assert_contains(
            &reason_for_attempt(&repo, "sed -i s/2/3/ src/lib.rs", 1),
            &["check `tests`"],
        );
        assert_contains(
            &reason_for_attempt(&repo, "mkdir .cargo; echo > .cargo/config.toml", 4),
            &[".cargo/config.toml waits for approval"],
        );
    }

    #[test]
    fn init_gives_a_python_project_a_working_gate_that_an_agent_cannot_steer() {
        let repo = repo_with_toolchains();
        repo.commit(
        r#"mkdir -p src/tiny tests; echo 'two = 2' > src/tiny/__init__.py
        printf 'import six, tiny\ndef test_two(): assert tiny.two == 2\n' > tests/test_two.py
        printf '[project]\nname = "tiny"\nversion = "1"\n[project.optional-dependencies]\ntest = ["six"]\ndocs = ["no-such-package-at-all"]\n' > pyproject.toml"#,
    );
        repo.cli("init", 0);
        assert_contains(
            &repo.cli("gate pipelines/change.yaml change", 0).out,
            &["1 test passed"],
        );
        repo.commit("");
        assert_contains(
            &reason_for_attempt(&repo, "touch src/pytest.py", 1),
            &["src/pytest.py (protected)"],
        );
        assert_contains(
            &reason_for_attempt(&repo, "touch conftest.py", 4),
            &["conftest.py waits for approval"],
        );
    }

    #[test]
    fn doctor_asks_for_a_key_without_showing_it() {
        let mut repo = machine_to_examine();
        let claude = installed_path("claude_agent_sdk/_bundled/claude");
        repo.sh(&format!("ln -s {claude} $S/bin/claude"));
        assert_contains(
            &examine(&repo, 0),
            &["claude warning: 2.", "ANTHROPIC_API_KEY"],
        );
        repo.set_env("ANTHROPIC_API_KEY", "dummy-key");
        let found = examine(&repo, 0);
        assert_contains(&found, &["claude ok"]);
        assert!(!found.contains("dummy-key"));
    }

    #[test]
    fn the_schemas_take_every_shipped_file() {
        let repo = Repo::new();
        repo.sh(
            "$GATEWORK schema > pipeline.json; $GATEWORK schema contract > contract.json; \
             touch Cargo.toml; $GATEWORK init",
        );
        assert_eq!(
            check_schema(
                &repo,
                "pipeline.json",
                "gatework.yaml pipelines/* $P/pipelines/* $P/examples/*/*.yaml \
                 $P/examples/*/p*/*.yaml"
            ),
            ""
        );
        assert_eq!(
            check_schema(
                &repo,
                "contract.json",
                "contracts/* $P/contracts/* $P/examples/demo/contracts/*"
            ),
            ""
        );
    }

    #[test]
    fn the_schema_refuses_a_mistyped_key() {
        let repo = Repo::new();
        repo.sh("$GATEWORK schema > pipeline.json");
        repo.sh("echo 'nodes: {a: {contract: {checks: [{run: x, junti: y}]}}}' > bad.yaml");
        assert_contains(
            &check_schema(&repo, "pipeline.json", "bad.yaml"),
            &["'junti' was unexpected"],
        );
    }
}
