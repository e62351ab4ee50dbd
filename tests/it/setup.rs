//! `init`, `doctor`, `schema`, `completions`, and manners on a command line.

use serde_json::{Value, json};

use crate::harness::*;

/// With this machine's toolchains, and its way to the package registries.
fn online() -> Repo {
    let mut repo = Repo::new();
    let is_passed = |name: &str| {
        ["PROXY", "CERT", "CA_BUNDLE", "CAINFO", "INDEX_URL"]
            .iter()
            .any(|part| name.to_uppercase().contains(part))
    };
    repo.env
        .extend(std::env::vars().filter(|(name, _)| is_passed(name)));
    let real = |program: &str, args: &[&str]| {
        ended(
            std::process::Command::new(program)
                .args(args)
                .output()
                .unwrap(),
            0,
            program,
        )
        .out
    };
    let [rust, python] = [
        real("rustc", &["--print", "sysroot"]),
        real("python3", &["-c", "import sys; print(sys.base_prefix)"]),
    ];
    repo.set(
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

/// With these programs, and no other, on the PATH.
fn with_only(repo: &mut Repo, programs: &str) {
    repo.sh(&format!(
        "mkdir -p $S/bin; for program in {programs}; do ln -s $(command -v $program) $S/bin; done"
    ));
    repo.set("PATH", &format!("{}/bin", repo.scratch.display()));
}

/// An agent that runs this, on what `init` wrote.
fn attempt(repo: &Repo, script: &str, code: i32) -> String {
    let agents = json!({"scripted": {"run": script}});
    repo.sh("git checkout gatework.yaml");
    let text = repo.sh("cat gatework.yaml") + &format!("\n  attempts: 1\nagents: {agents}\n");
    std::fs::write(repo.root.join("gatework.yaml"), text).unwrap();
    repo.json(&format!("do try{} --agent scripted", script.len()), code)["reason"].to_string()
}

#[test]
fn init_gives_a_rust_crate_a_gate_that_passes_and_that_an_agent_cannot_steer() {
    let repo = online();
    repo.commit(
        r#"mkdir src tests; echo '#[test] fn adds() { assert_eq!(itoa::Buffer::new().format(tiny::two()), "2") }' > tests/sum.rs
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
    has(&repo.cli("gate", 0).err, &["test adds ... ok"]);
    repo.commit("");
    has(
        &attempt(&repo, "sed -i s/2/3/ src/lib.rs", 1),
        &["check `tests`"],
    );
    has(
        &attempt(&repo, "mkdir .cargo; echo > .cargo/config.toml", 1),
        &[".cargo/config.toml (protected)"],
    );
}

#[test]
fn init_gives_a_python_project_a_gate_that_passes_and_that_an_agent_cannot_steer() {
    let repo = online();
    repo.commit(
        r#"mkdir -p src/tiny tests; echo 'two = 2' > src/tiny/__init__.py
        printf 'import six, tiny\ndef test_two(): assert tiny.two == 2\n' > tests/test_two.py
        printf '[project]\nname = "tiny"\nversion = "1"\n[project.optional-dependencies]\ntest = ["six"]\ndocs = ["no-such-package-at-all"]\n' > pyproject.toml"#,
    );
    repo.cli("init", 0);
    has(
        &repo.cli("gate pipelines/change.yaml change", 0).out,
        &["1 test passed"],
    );
    repo.commit("");
    has(
        &attempt(&repo, "touch conftest.py src/pytest.py", 1),
        &["conftest.py (protected), src/pytest.py (protected)"],
    );
}

#[test]
fn init_tells_languages_and_agents_apart_and_never_overwrites() {
    let mut repo = Repo::new();
    with_only(&mut repo, "git sh cat touch rm ln");
    let none = repo.json("init", 0);
    assert_eq!(
        (&none["language"], &none["written"], &none["agents"]),
        (&Value::Null, &json!(["gatework.yaml"]), &json!([]))
    );
    has(&repo.cli("gate", 2).err, &["gatework.yaml has no contract"]);
    repo.sh("rm gatework.yaml; touch go.mod pnpm-lock.yaml; echo '{}' > package.json; ln -s sh $S/bin/codex");
    has(
        &repo.cli("init", 0).out,
        &[
            "wrote contracts/go.yaml",
            "init --language node",
            "names an image",
        ],
    );
    has(
        &repo.sh("cat gatework.yaml contracts/go.yaml"),
        &["agent: codex", "image: golang:1", "go mod download"],
    );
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
    has(
        &repo.cli("init --language rust", 0).out,
        &[
            "put `contract: contracts/rust.yaml` under its `defaults`",
            "No rust project is at the root",
        ],
    );
    has(
        &repo.sh("cat contracts/node.yaml"),
        &["pnpm install --frozen-lockfile"],
    );
    repo.sh("for contract in contracts/*; do echo \"defaults: {contract: $contract}\" > gatework.yaml; $GATEWORK validate gatework.yaml; done");
    repo.cli("validate pipelines/change.yaml", 0);
}

#[test]
fn doctor_gives_a_fix_for_each_fault_and_fails_only_where_no_goal_can_run() {
    let mut repo = Repo::new();
    repo.set(
        "DOCKER_HOST",
        &format!("unix://{}/no.sock", repo.scratch.display()),
    );
    let examine = |repo: &Repo, code| {
        let checks = repo.json("doctor", code)["checks"]
            .as_array()
            .unwrap()
            .clone();
        assert!(
            checks
                .iter()
                .all(|check| (check["status"] == "ok") == check["fix"].is_null()),
            "{checks:?}"
        );
        String::from_iter(checks.iter().map(|check| {
            format!(
                "{} {}: {} {}\n",
                check["name"], check["status"], check["detail"], check["fix"]
            )
            .replace('"', "")
        }))
    };
    with_only(&mut repo, "git sh rm ln bwrap");
    has(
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

    repo.sh(&format!(
        "ln -s {} $S/bin/claude; echo 'agents: {{own: {{run: nowhere}}}}' > gatework.yaml",
        installed("claude_agent_sdk/_bundled/claude")
    ));
    has(
        &examine(&repo, 0),
        &[
            "claude warning: 2.",
            "ANTHROPIC_API_KEY",
            "agent own warning: can't start the agent program `nowhere`",
        ],
    );
    repo.set("ANTHROPIC_API_KEY", "dummy-key");
    repo.sh("echo 'agnets: {}' > gatework.yaml; rm $S/bin/bwrap");
    let found = examine(&repo, 3);
    has(
        &found,
        &[
            "claude ok",
            "bubblewrap error",
            "apt install bubblewrap",
            "isolation warning",
            "gatework.yaml error",
        ],
    );
    assert!(!found.contains("dummy-key"));
    repo.sh("test ! -e .git/gatework; rm $S/bin/git");
    has(&examine(&repo, 3), &["git error: it is not on the PATH"]);
}

#[test]
fn the_schemas_take_every_shipped_file_and_refuse_a_mistyped_key() {
    let repo = Repo::new();
    repo.sh("$GATEWORK schema > pipeline.json; $GATEWORK schema contract > contract.json; touch Cargo.toml; $GATEWORK init");
    repo.sh("echo 'nodes: {a: {contract: {checks: [{run: x, junti: y}]}}}' > bad.yaml");
    let check = |schema: &str, files: &str| {
        let (python, script) = (
            installed("bin/python3"),
            project_file("tests/agents/check_schema.py"),
        );
        repo.sh(&format!(
            "P='{}'; PYTHONPATH={} {python} {} {schema} {files}",
            project_file("").display(),
            installed(""),
            script.display()
        ))
    };
    assert_eq!(
        check(
            "pipeline.json",
            "gatework.yaml pipelines/* $P/pipelines/* $P/examples/*/*.yaml $P/examples/*/p*/*.yaml"
        ),
        ""
    );
    assert_eq!(
        check(
            "contract.json",
            "contracts/* $P/contracts/* $P/examples/demo/contracts/*"
        ),
        ""
    );
    has(
        &check("pipeline.json", "bad.yaml"),
        &["'junti' was unexpected"],
    );
}

#[test]
fn bash_completes_commands_and_flags_but_no_hidden_command() {
    let repo = Repo::new();
    let complete = |words: &str| {
        let script = format!(
            "source <($GATEWORK completions bash); COMP_WORDS=(gatework {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _gatework gatework ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[*]}}"
        );
        ended(
            repo.command("bash").args(["-c", &script]).output().unwrap(),
            0,
            words,
        )
        .out
    };
    assert_eq!(
        [
            complete("su"),
            complete("gate --sh"),
            complete("report p --format ma")
        ],
        ["submit\n", "--shell\n", "markdown\n"]
    );
    has(&repo.cli("completions zsh", 0).out, &["#compdef gatework"]);
    has(
        &repo.cli("land --help", 0).out,
        &["Examples:\n  gatework land invoices"],
    );
}

#[test]
fn no_command_minds_a_closed_pipe_or_paints_under_no_color() {
    let mut repo = Repo::new();
    repo.one_node("echo said; echo a > a", "true", "");
    let looks = [
        "run p.yaml",
        "status",
        "status p",
        "report p a",
        "diff p",
        "why p a",
        "plan p.yaml",
        "gate p.yaml",
    ];
    let others = [
        "--help",
        "logs p a",
        "stats",
        "schema",
        "completions fish",
        "board show",
        "memory search x",
        "memory export",
        "report p --format html",
    ];
    for args in looks.iter().chain(&others) {
        let (_, closed) = std::io::pipe().unwrap();
        let status = repo
            .command(BINARY)
            .args(args.split(' '))
            .stdout(closed.try_clone().unwrap())
            .stderr(closed)
            .status();
        assert_eq!(status.unwrap().code(), Some(0), "{args}");
    }
    repo.set("TERM", "xterm");
    let colours = regex::Regex::new("\u{1b}\\[[0-9;]*m").unwrap();
    for args in looks.iter().chain(&["--help", "status nope"]) {
        let is_painted = |variable: &str| {
            colours.is_match(&repo.sh(&format!(
                "{variable} script -qc '{BINARY} {args}' /dev/null"
            )))
        };
        assert_eq!(
            (is_painted(""), is_painted("NO_COLOR=1")),
            (true, false),
            "{args}"
        );
    }
    has(&repo.cli("status pp", 2).err, &["did you mean `p`?"]);
}
