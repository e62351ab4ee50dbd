//! The values of `pass_env` stay out of all that is stored, and off every command line.

use serde_json::json;

use crate::harness::*;

const SECRET: &str = "hunter2-hunter2";

/// Commits agents and a check that print the secret wherever they can. The maker's first attempts
/// put it in a file, in a file's name, and in an error.
fn leaky_project() -> Repo {
    let mut repo = Repo::new();
    repo.set_env("TOKEN", SECRET);
    let maker = r#"printf hunter2-; sleep 0.1; echo hunter2
        echo "{\"summary\": \"$TOKEN\"}" > $GATEWORK_HANDOFF; mkdir -p a
        case $GATEWORK_ATTEMPT in 1) echo "key=$TOKEN" > a/env;; 2) touch a/$TOKEN;;
        3) echo $TOKEN >&2; exit 1;; *) touch a/fine;; esac"#;
    let judge = r#"echo "{\"pass\": true, \"findings\": [\"$TOKEN\"]}" > $GATEWORK_VERDICT"#;
    let agents = json!({
        "maker": {"run": maker, "pass_env": "TOKEN"},
        "judge": {"run": judge, "pass_env": "TOKEN"},
    });
    let checks = json!(["printf hunter2-; echo hunter2", {"review": "judge", "rubric": "Fine?"}]);
    repo.commit_with_agents(
        agents,
        json!({
            "nodes": {
                "a": {"agent": "maker", "owns": "a", "attempts": 4, "contract": {"checks": checks}},
            },
        }),
    );
    repo
}

#[test]
fn an_artifact_that_holds_a_secret_fails() {
    let repo = leaky_project();
    let ran = repo.cli("run p.yaml", 0);
    assert_contains(
        &ran.err,
        &[
            "a/env holds the secret in TOKEN",
            "a/$TOKEN holds the secret in TOKEN",
        ],
    );
    assert_eq!(repo.sh("git diff --name-only main gatework/p"), "a/fine");
}

#[test]
fn a_secret_is_masked_in_the_report() {
    let repo = leaky_project();
    repo.run(0);
    let node = &repo.json("report p", 0)["nodes"][0];
    assert_eq!(node["handoff"]["summary"], "$TOKEN");
    assert_eq!(node["reviews"][0]["findings"][0], "$TOKEN");
    assert_eq!(node["gate"]["checks"][0]["output"], "$TOKEN\n");
}

#[test]
fn a_secret_is_stored_nowhere() {
    let repo = leaky_project();
    repo.run(0);
    let objects = "git --git-dir .git/gatework/objects.git cat-file --batch-all-objects --batch";
    assert_eq!(
        repo.sh(&format!(
            "{objects} > $S/objects; grep -rla {SECRET} .git $S ~ || :"
        )),
        ""
    );
}

#[test]
fn a_value_that_the_file_had_before_is_no_leak() {
    let mut repo = Repo::new();
    repo.set_env("TOKEN", "production");
    repo.commit("echo production > a");
    repo.commit_one_node("echo more >> a; echo $TOKEN", "grep more a", "");
    repo.run(0);
}

/// Commits an agent that writes a secret address to `a` through this filter.
fn project_with_an_address(filter: &str) -> Repo {
    let mut repo = Repo::new();
    repo.set_env("TOKEN", "postgres://app:s3cret-word@db.test/app");
    repo.commit_one_node(
        &format!("echo $TOKEN | {filter} | tee a"),
        "true",
        "attempts: 1",
    );
    repo
}

const ONLY_PASSWORD: &str = "cut -d: -f3 | cut -d@ -f1";

#[test]
fn the_password_of_an_address_or_its_base64_is_a_secret_too() {
    for filter in [ONLY_PASSWORD, "base64"] {
        let repo = project_with_an_address(filter);
        assert_contains(&repo.run(1)["reason"], &["holds the secret in TOKEN"]);
        assert_contains(&repo.cli("logs p a", 0).out, &["\n$TOKEN"]);
    }
}

#[test]
fn a_password_that_the_base_has_is_an_ordinary_word() {
    let repo = project_with_an_address(ONLY_PASSWORD);
    repo.commit("echo 'The default is s3cret-word.' > README.md");
    repo.run(0);
    assert_contains(&repo.cli("logs p a", 0).out, &["s3cret-word"]);
}

/// Returns the command lines of this machine's processes that hold the text.
fn command_lines_with(text: &str) -> Vec<String> {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let lines = processes.filter_map(|process| std::fs::read(process.path().join("cmdline")).ok());
    let lines = lines.map(|line| String::from_utf8_lossy(&line).replace('\0', " "));
    lines.filter(|line| line.contains(text)).collect()
}

fn no_layer_has_a_secret_on_a_command_line(mut repo: Repo) {
    let secret = format!("canary-{:016x}", fastrand::u64(..));
    repo.set_env("TOKEN", &secret);
    repo.set_env("HTTPS_PROXY", &format!("http://me:{secret}@localhost"));
    for kind in ["prepare", "warm"] {
        let marker = format!("{kind}-{:016x}", fastrand::u64(..));
        // The marker is on a command line only where the variable has arrived.
        let run = format!(r#"sh -c 'sleep 600; :' "{marker}-${{#TOKEN}}""#);
        let sandbox = json!({kind: {"run": run, "pass_env": "TOKEN"}});
        repo.commit_with_agents(
            json!({"a": "touch a"}),
            json!({"sandbox": sandbox, "nodes": {"a": node_making("a", "a")}}),
        );
        let mut gate = repo.spawn("gate p.yaml");
        wait_until(kind, || {
            !command_lines_with(&format!("{marker}-23")).is_empty()
        });
        let leaks = command_lines_with(&secret);
        gate.kill().unwrap();
        gate.wait().unwrap();
        assert_eq!(leaks, [""; 0]);
    }
}

#[test]
fn no_layer_has_a_secret_on_a_command_line_under_bubblewrap() {
    no_layer_has_a_secret_on_a_command_line(Repo::new());
}

fn no_agent_has_its_key_or_token_on_a_command_line(mut repo: Repo, isolation: &str) {
    let secret = format!("canary-{:016x}", fastrand::u64(..));
    repo.set_env("TOKEN", &secret);
    let marker = format!("agent-{:016x}", fastrand::u64(..));
    let wait = format!(r#"sh -c 'sleep 600; :' {marker}-${{#TOKEN}}"#);
    let run = format!("echo $GATEWORK_TOKEN > token; gatework board lock key -- {wait}");
    let agent = json!({"run": run, "pass_env": "TOKEN", "isolation": isolation});
    repo.commit_json(&json!({
        "agents": {"a": agent},
        "nodes": {"a": with_keys(node_making("a", "a"), json!({"task": "Wait."}))},
    }));
    repo.cli("submit p.yaml", 0);
    wait_until("the agent", || {
        command_lines_with(&format!("{marker}-23")).len() > 1
    });
    let token = repo.sh("cat ~/.cache/gatework/work/*/calls/*/workspace/token");
    assert_eq!(
        [command_lines_with(&secret), command_lines_with(&token)].concat(),
        [""; 0]
    );
}

#[test]
fn no_agent_has_its_key_or_token_on_a_command_line_under_bubblewrap() {
    no_agent_has_its_key_or_token_on_a_command_line(Repo::new(), "bubblewrap");
}

mod slow {
    use super::*;

    #[test]
    fn no_layer_has_a_secret_on_a_command_line_on_docker() {
        let Some(repo) = Repo::on_docker() else {
            return;
        };
        no_layer_has_a_secret_on_a_command_line(repo);
    }

    #[test]
    fn no_agent_has_its_key_or_token_on_a_command_line_in_a_container() {
        let Some(repo) = Repo::on_docker() else {
            return;
        };
        no_agent_has_its_key_or_token_on_a_command_line(repo, "container");
    }
}
