//! `gate`.

use std::io::{Read, Write};
use std::process::Stdio;

use serde_json::json;

use crate::harness::*;

fn project(repo: &Repo) {
    repo.commit("mkdir src; echo old > src/a; echo gone > src/b; echo secret > held; echo '*.log' > .gitignore; echo 1 > deps");
    let checks = json!([
        {"name": "files", "run": "find . -type f | sort | xargs; grep -q new src/a && cat ~/installed"},
        {"name": "held", "run": "cat held", "hidden": true},
        {"review": "judge", "rubric": "Be strict."},
    ]);
    let node = json!({"agent": "maker", "owns": "src", "inputs": [], "contract": {"hidden": "held", "checks": checks}});
    let sandbox =
        json!({"prepare": {"run": "echo preparing; cp deps ~/installed", "inputs": "deps"}});
    repo.cast(json!({"maker": "echo new > src/a", "judge": r#"echo '{"pass": true}' > $GATEWORK_VERDICT"#}), json!({"sandbox": sandbox, "nodes": {"a": node, "b": making("b", "maker")}}));
}

#[test]
fn a_contract_runs_on_the_present_files_and_leaves_no_goal_and_no_change() {
    let repo = Repo::new();
    project(&repo);
    let failed = repo.cli("gate p.yaml a", 1);
    has(
        &failed.out,
        &[
            "The gate failed",
            "files: exited with 1",
            "./deps ./src/a ./src/b",
            "held: not run",
        ],
    );
    has(&failed.err, &["preparing"]);

    repo.sh("echo new > src/a; rm src/b; touch src/c src/x.log outside; git add src/c");
    let before = repo.sh("git status --short; cksum .git/index");
    let passed = repo.cli("gate p.yaml a --json", 0);
    assert!(!passed.err.contains("preparing"), "{}", passed.err);
    let result: serde_json::Value = serde_json::from_str(&passed.out).unwrap();
    assert_eq!(result["checks"][0]["output"], "./deps ./src/a ./src/c\n1\n");
    assert_eq!(
        (&result["checks"][1]["output"], &result["not_run"]),
        (&json!("secret\n"), &json!(["judge"]))
    );
    assert_eq!(repo.sh("git status --short; cksum .git/index"), before);
    assert_eq!(
        (repo.calls(), repo.json("status", 0)),
        (String::new(), json!({"goals": [], "total": 0}))
    );

    has(&repo.cli("gate p.yaml aa", 2).err, &["did you mean `a`?"]);
    has(
        &repo.cli("gate p.yaml", 2).err,
        &["name a node, such as a, b"],
    );
    has(&repo.cli("gate", 2).err, &["gatework init"]);
    repo.assert_clean();
}

#[test]
fn a_gate_whose_client_has_gone_is_stopped() {
    let repo = Repo::new();
    repo.one_node("touch a", "echo begun; sleep 600", "");
    let (mut client, mut said) = (repo.spawn("gate p.yaml"), String::new());
    let mut bytes = std::io::BufReader::new(client.stderr.take().unwrap()).bytes();
    while !said.contains("\nbegun") {
        said.push(bytes.next().unwrap().unwrap().into());
    }
    client.kill().unwrap();
    client.wait().unwrap();
    repo.assert_clean();
}

fn a_shell_opens(repo: &Repo) {
    project(repo);
    repo.sh("echo new > src/a");
    let piped = repo.sh("echo 'id -u; cat src/a ~/installed; echo x > src/a; exit 5' | $GATEWORK gate p.yaml a --shell || echo $?; cat src/a");
    assert_eq!(piped, "65534\nnew\n1\n5\nnew");

    let mut terminal = repo.command("script");
    terminal
        .args([
            "-qec",
            &format!("{BINARY} gate p.yaml a --shell"),
            "/dev/null",
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let (mut terminal, mut screen) = (terminal.spawn().unwrap(), String::new());
    let mut bytes = std::io::BufReader::new(terminal.stdout.take().unwrap()).bytes();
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
fn a_shell_opens_under_bubblewrap() {
    a_shell_opens(&Repo::new());
}

#[test]
fn a_shell_opens_in_docker_and_its_container_goes() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    a_shell_opens(&repo);
    until("the container to go", || repo.containers().is_empty());
}
