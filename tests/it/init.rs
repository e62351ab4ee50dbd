//! What `init` writes for each build tool, and what it says when the gate fails.

use serde_json::json;

use crate::harness::*;

/// Runs `init` on the files that a script makes. Returns the contract, on which `plan` has no advice.
#[track_caller]
fn contract_for(script: &str) -> String {
    let repo = Repo::new();
    repo.commit(&format!("mkdir -p .github/workflows tests; {script}"));
    repo.cli("init", 0);
    repo.commit("");
    assert_eq!(
        repo.json("plan pipelines/change.yaml", 0)["advice"],
        json!([])
    );
    repo.sh("cat contracts/*")
}

/// Returns a script that writes a workflow with these commands.
fn workflow(commands: &[&str]) -> String {
    let steps: Vec<_> = commands.iter().map(|run| json!({"run": run})).collect();
    let text = json!({"jobs": {"test": {"steps": steps}}});
    format!("cat > .github/workflows/ci.yml << 'END'\n{text}\nEND")
}

/// Returns a script that writes a Python project with this pyproject.toml.
fn python(pyproject: &str) -> String {
    format!("touch tests/test_a.py; cat > pyproject.toml << 'END'\n{pyproject}\nEND\n")
}

#[test]
fn the_test_command_of_ci_is_taken() {
    let package =
        r#"echo '{"scripts": {"test": "a", "test:unit": "b", "build": "c"}}' > package.json"#;
    for (files, commands, expected) in [
        (
            "touch pyproject.toml tests/test_a.py",
            &["pytest --cov tests -m 'not net' tests/"][..],
            "python -m pytest -q -m 'not net' tests/ --junitxml",
        ),
        (
            "touch setup.py tests/runtests.py",
            &["coverage run --branch tests/runtests.py -v"],
            "run: python tests/runtests.py -v",
        ),
        (
            "touch setup.py tests/a.py",
            &["python3 -m unittest discover"],
            "run: python -m unittest discover",
        ),
        (
            "touch Cargo.toml",
            &[
                "cargo test --no-default-features",
                "cargo test --release --features serde",
            ],
            "run: cargo test --offline --features serde",
        ),
        (
            "touch go.mod",
            &["go test -race -tags=db ./..."],
            "run: go test -count=1 -tags db ./...",
        ),
        (
            package,
            &["npm run build", "npm run test:unit"],
            "run: npm run build\n  - name: tests\n    run: npm run test:unit",
        ),
        (
            r"printf 'test: a\ncheck: b\n' > Makefile",
            &["make -j check"],
            "run: make check",
        ),
    ] {
        assert_contains(
            &contract_for(&format!("{files}\n{}", workflow(commands))),
            &[expected],
        );
    }
}

#[test]
fn warm_compiles_the_tests_that_the_check_will_run() {
    let files = python("[build-system]\nrequires = []") + &workflow(&["pytest -m fast"]);
    let warm = "--editable .\n    python -m pytest -q -m fast --collect-only";
    assert_contains(&contract_for(&files), &[warm]);
}

#[test]
fn each_python_tool_installs_what_the_tests_need_and_no_linter() {
    let groups = "[project]\nname = 'a'\n[dependency-groups]\ntest = ['pytest']\nlint = ['ruff']";
    let poetry = "[tool.poetry.dependencies]\n[tool.poetry.group.test.dependencies]\npytest = '*'
        [tool.poetry.group.lint.dependencies]\nruff = '*'";
    let hatch = "[project.optional-dependencies]\nfast = []\nlint = []
        [tool.hatch.envs.test]\ndependencies = ['pytest']\nfeatures = ['fast']";
    for (pyproject, more, expected) in [
        (
            groups,
            "",
            "python - project/dependencies dependency-groups/test >",
        ),
        (
            groups,
            "touch uv.lock",
            "--frozen --no-config --group=test --no-install-workspace",
        ),
        (
            groups,
            "touch pdm.lock",
            "-r /tmp/wanted.txt -c /tmp/locked.txt",
        ),
        (poetry, "", "--only=main,test\n"),
        (
            &poetry.replace("[tool.poetry.dependencies]", "[project]\ndependencies = []"),
            "touch poetry.lock",
            "--only=test\n",
        ),
        (
            hatch,
            "",
            "tool/hatch/envs/test/dependencies project/optional-dependencies/fast >",
        ),
        (
            "",
            r"printf '[testenv]\ndeps = six\n  mypy\n' > tox.ini",
            " pytest six\n",
        ),
        (
            "",
            "touch requirements.txt requirements-test.txt requirements-lint.txt",
            "-r requirements-test.txt -r requirements.txt\n",
        ),
    ] {
        let contract = contract_for(&(python(pyproject) + more));
        assert_contains(&contract, &[expected]);
        assert!(
            !contract.contains("lint") && !contract.contains("mypy"),
            "{contract}"
        );
    }
}

#[test]
fn tests_that_need_only_node_get_no_linter() {
    let package = r#"echo '{"scripts": {"test": "node --test"}, "devDependencies": {"tool": "1"}}' > package.json"#;
    let without_tools = "npm pkg delete devDependencies";
    assert_contains(&contract_for(package), &[without_tools]);
    let importing = contract_for(&format!(
        r#"{package}; echo 'require("tool")' > tests/a.js"#
    ));
    assert!(!importing.contains(without_tools), "{importing}");
}

#[test]
fn each_other_build_tool_gets_its_test_command() {
    let java = "mkdir -p src/test; touch src/test/A.java";
    for (files, expected) in [
        (format!("{java}; touch pom.xml"), "mvn -B --offline test"),
        (
            format!("{java}; touch build.gradle.kts gradlew"),
            "sh gradlew --no-daemon --offline",
        ),
        (
            r#"echo '{"workspaces": ["a"]}' > package.json"#.into(),
            "npm test --workspaces",
        ),
        (
            r#"echo '{"packageManager": "yarn@4.5.0+sha1.a"}' > package.json"#.into(),
            "@yarnpkg/cli-dist@4.5.0\n",
        ),
        (
            r#"printf "project('a')\ntest('a', a)\n" > meson.build"#.into(),
            "meson test",
        ),
        ("touch configure.ac".into(), "autoreconf --install"),
    ] {
        assert_contains(&contract_for(&files), &[expected]);
    }
}

#[test]
fn the_language_with_the_tests_and_the_most_source_is_chosen() {
    let files = r"touch a.c b.c c.h tests/run.py pyproject.toml; echo {} > package.json; echo 'test: a' > Makefile";
    assert_contains(&contract_for(files), &["run: make test"]);
}

#[test]
fn the_projects_own_source_is_never_protected() {
    let repo = Repo::new();
    repo.commit("mkdir -p src/pluggy; touch pyproject.toml src/pluggy/a.py src/sitecustomize.py");
    repo.cli("init", 0);
    let contract = repo.sh("sed -n '/^protect/,/^sandbox/p' contracts/python.yaml");
    assert_contains(&contract, &["!src/sitecustomize.py", "_pytest,pluggy.py}"]);
}

#[test]
fn a_project_covers_what_it_is_built_from() {
    let contracts = contract_for(
        r#"mkdir -p app lib; touch lib/Cargo.toml; echo 'lib = { path = "../lib" }' > app/Cargo.toml"#,
    );
    assert_contains(&contracts, &["covers: [app, lib]", "covers: [lib]"]);
}

mod slow {
    use super::*;

    /// Runs `init` at a terminal, and types the answer.
    fn init_at_terminal(recipe: &str, answer: &str) -> String {
        let repo = Repo::new();
        repo.commit(&format!(r"printf 'test:\n\t{recipe}\n' > Makefile"));
        repo.sh(&format!(
            r#"echo {answer} | script -qec "$GATEWORK init" /dev/null"#
        ))
    }

    #[test]
    fn at_a_terminal_the_gate_is_offered() {
        assert_contains(
            &init_at_terminal("true", "y"),
            &["Run the gate now?", "The gate passed"],
        );
        assert!(!init_at_terminal("true", "n").contains("The gate passed"));
    }

    #[test]
    fn a_gate_that_fails_names_the_likely_cause() {
        for (recipe, cause) in [
            ("no-such-tool", "the program `no-such-tool`"),
            ("curl -sS http://example.invalid", "needs the network"),
            ("false", "fails outside it too"),
        ] {
            assert_contains(&init_at_terminal(recipe, "y"), &[cause]);
        }
    }

    #[test]
    fn a_cmake_project_is_built_again_from_the_files_under_test() {
        let repo = Repo::new();
        repo.commit(
            r#"echo 'int main(void) { return 0; }' > unit.c
            printf 'cmake_minimum_required(VERSION 3.20)\nproject(a C)\noption(A_BUILD_TESTS "" OFF)
            if(A_BUILD_TESTS)\nenable_testing()\nadd_executable(unit unit.c)\nadd_test(unit unit)\nendif()\n' > CMakeLists.txt"#,
        );
        repo.cli("init", 0);
        assert_contains(&repo.cli("gate", 0).out, &["1 test passed"]);
        repo.sh("sed -i s/0/1/ unit.c");
        assert_contains(&repo.cli("gate", 1).out, &["unit failed"]);
    }

    #[test]
    fn a_slow_prepare_shows_its_output_as_it_runs() {
        let repo = Repo::new();
        let prepare =
            "\nsandbox: {prepare: 'for n in $(seq 12); do echo step-$n; sleep 0.6; done'}";
        repo.commit_one_node("touch a", "true", prepare);
        assert_contains(&repo.cli("run p.yaml", 0).err, &["prepare: step-"]);
    }
}
