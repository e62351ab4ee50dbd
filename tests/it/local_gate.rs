//! `gate`, which runs a contract on the present files of the work tree.

use std::io::{BufReader, Read};

use serde_json::json;

use crate::harness::*;

/// Commits the node `a`, which has a visible check, a hidden one and a review, and the node `b`.
fn commit_project(repo: &Repo) {
    repo.commit(
        "mkdir src; echo old > src/a; echo gone > src/b; echo secret > held; \
         echo '*.log' > .gitignore; echo 1 > deps",
    );
    let checks = json!([
        {
            "name": "files",
            "run": "find . -name .git -prune -o -type f -print | sort | xargs; grep -q new src/a && cat ~/installed",
        },
        {"name": "held", "run": "cat held", "hidden": true},
        {"review": "judge", "rubric": "Be strict."},
    ]);
    let node = json!({
        "agent": "maker",
        "owns": "src",
        "inputs": [],
        "contract": {"hidden": "held", "checks": checks},
    });
    let sandbox =
        json!({"prepare": {"run": "echo preparing; cp deps ~/installed", "inputs": "deps"}});
    repo.commit_with_agents(
        json!({
            "maker": "echo new > src/a",
            "judge": r#"echo '{"pass": true}' > $GATEWORK_VERDICT"#,
        }),
        json!({"sandbox": sandbox, "nodes": {"a": node, "b": node_making("b", "maker")}}),
    );
}

/// Commits the project, and then makes uncommitted changes of every kind, with which `a` passes.
fn project_with_passing_edits() -> Repo {
    let repo = Repo::new();
    commit_project(&repo);
    repo.sh("echo new > src/a; rm src/b; touch src/c src/x.log outside; git add src/c");
    repo
}

#[test]
fn a_gate_that_fails_says_why() {
    let repo = Repo::new();
    commit_project(&repo);
    let failed = repo.cli("gate p.yaml a", 1);
    assert_contains(
        &failed.out,
        &[
            "The gate failed",
            "files: exited with 1",
            "./deps ./src/a ./src/b",
            "held: not run",
        ],
    );
    assert_contains(&failed.err, &["preparing"]);
}

#[test]
fn a_gate_sees_the_present_files_of_the_nodes_view() {
    let repo = project_with_passing_edits();
    let result = repo.json("gate p.yaml a", 0);
    assert_eq!(result["checks"][0]["output"], "./deps ./src/a ./src/c\n1\n");
}

#[test]
fn a_gate_runs_the_hidden_checks_but_no_review() {
    let repo = project_with_passing_edits();
    let result = repo.json("gate p.yaml a", 0);
    assert_eq!(result["checks"][1]["output"], "secret\n");
    assert_eq!(result["not_run"], json!(["judge"]));
}

#[test]
fn a_second_gate_uses_the_layer_of_the_first() {
    let repo = Repo::new();
    commit_project(&repo);
    repo.cli("gate p.yaml a", 1);
    repo.sh("echo new > src/a; rm src/b; touch src/c src/x.log outside; git add src/c");
    let passed = repo.cli("gate p.yaml a --json", 0);
    assert!(!passed.err.contains("preparing"), "{}", passed.err);
}

#[test]
fn a_gate_leaves_no_trace() {
    let repo = project_with_passing_edits();
    let before = repo.sh("git status --short; cksum .git/index");
    repo.cli("gate p.yaml a", 0);
    assert_eq!(repo.sh("git status --short; cksum .git/index"), before);
    assert_eq!(repo.take_calls(), "");
    assert_eq!(repo.json("status", 0), json!({"goals": [], "total": 0}));
    repo.assert_clean();
}

#[test]
fn a_gate_with_nothing_clear_to_run_says_what_to_name() {
    let repo = Repo::new();
    commit_project(&repo);
    assert_contains(&repo.cli("gate p.yaml aa", 2).err, &["did you mean `a`?"]);
    assert_contains(
        &repo.cli("gate p.yaml", 2).err,
        &["name a node, such as a, b"],
    );
    assert_contains(&repo.cli("gate", 2).err, &["gatework init"]);
}

#[test]
fn a_gate_whose_client_has_gone_is_stopped() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "echo begun; sleep 600", "");
    let mut client = repo.spawn("gate p.yaml");
    let mut said = String::new();
    let mut bytes = BufReader::new(client.stderr.take().unwrap()).bytes();
    while !said.contains("\nbegun") {
        said.push(bytes.next().unwrap().unwrap().into());
    }
    client.kill().unwrap();
    client.wait().unwrap();
    repo.assert_clean();
}

mod slow {
    use std::io::Write;
    use std::process::Stdio;

    use super::*;

    /// Asserts that a shell with no terminal runs in a copy of the view, as the sandbox's user.
    fn assert_shell_reads_a_pipe(repo: &Repo) {
        commit_project(repo);
        repo.sh("echo new > src/a");
        let piped = repo.sh(
            "echo 'id -u; cat src/a ~/installed; echo x > src/a; exit 5' | \
             $GATEWORK gate p.yaml a --shell || echo $?; cat src/a",
        );
        assert_eq!(piped, "65534\nnew\n1\n5\nnew");
    }

    /// Asserts that a shell on a terminal has job control.
    fn assert_shell_is_interactive(repo: &Repo) {
        commit_project(repo);
        let mut terminal = repo.command("script");
        terminal
            .args([
                "-qec",
                &format!("{BINARY} gate p.yaml a --shell"),
                "/dev/null",
            ])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut terminal = terminal.spawn().unwrap();
        let mut screen = String::new();
        let mut bytes = BufReader::new(terminal.stdout.take().unwrap()).bytes();
        let mut keys = terminal.stdin.take().unwrap();
        // Ctrl-C ends the command, and not the shell.
        for (cue, typed) in [
            (
                "gate:/gatework/view$ ",
                "sh -c 'echo $((6 * 7))!; exec sleep 600'\n",
            ),
            ("42!", "\u{3}"),
            ("gate:/gatework/view$ ", "exit 4\n"),
        ] {
            while !screen.ends_with(cue) {
                screen.push(
                    bytes
                        .next()
                        .unwrap_or_else(|| panic!("no {cue:?} in {screen}"))
                        .unwrap()
                        .into(),
                );
            }
            keys.write_all(typed.as_bytes()).unwrap();
        }
        assert_eq!(terminal.wait().unwrap().code(), Some(4));
        assert!(!screen.contains("job control"), "{screen}");
        repo.assert_clean();
    }

    #[test]
    fn a_shell_reads_a_pipe_under_bubblewrap() {
        assert_shell_reads_a_pipe(&Repo::new());
    }

    #[test]
    fn a_shell_is_interactive_under_bubblewrap() {
        assert_shell_is_interactive(&Repo::new());
    }

    #[test]
    fn a_shell_reads_a_pipe_in_docker() {
        let Some(repo) = Repo::on_docker() else {
            return;
        };
        assert_shell_reads_a_pipe(&repo);
        wait_until("the container to go", || repo.containers().is_empty());
    }

    #[test]
    fn a_shell_is_interactive_in_docker() {
        let Some(repo) = Repo::on_docker() else {
            return;
        };
        assert_shell_is_interactive(&repo);
        wait_until("the container to go", || repo.containers().is_empty());
    }
}
