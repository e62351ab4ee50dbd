//! The variables that an agent gets, and what happens when something that a run needs is missing.

use crate::harness::*;

/// Commits an agent that needs `TOKEN`, and writes the names of its variables to `a`.
fn project_that_needs_a_token() -> Repo {
    let mut repo = Repo::new();
    repo.commit_one_node(
        r#"env | cut -d= -f1 | LC_ALL=C sort | xargs > a; test "${#TOKEN}" = 12 -a -n "$TOKEN""#,
        "true",
        "",
    );
    repo.set_env("OTHER", "other-secret");
    repo
}

/// Commits one node, where Docker is the engine but none answers.
fn project_with_no_docker() -> Repo {
    let mut repo = Repo::new();
    repo.commit_one_node("touch a", "true", "");
    repo.set_env("GATEWORK_ENGINE", "docker");
    repo.set_env(
        "DOCKER_HOST",
        &format!("unix://{}/none.sock", repo.scratch.display()),
    );
    repo
}

#[test]
fn a_missing_variable_is_an_error_until_a_client_has_it() {
    let mut repo = project_that_needs_a_token();
    let node = &repo.run(3)["nodes"]["a"];
    assert_eq!(node["state"], "error");
    assert_eq!(node["attempts"], 0);
    assert_contains(&node["reason"], &["TOKEN is not set"]);
    repo.set_env("TOKEN", "token-secret");
    repo.cli("wait p", 0);
}

#[test]
fn an_agent_gets_only_the_named_variables() {
    let mut repo = project_that_needs_a_token();
    repo.set_env("TOKEN", "token-secret");
    repo.run(0);
    let own = "GATEWORK_ATTEMPT GATEWORK_BRIEF GATEWORK_CALL GATEWORK_HANDOFF GATEWORK_NODE \
        GATEWORK_OBJECTIVE";
    let names = repo.goal_file("a");
    let mut names: Vec<&str> = names.split(' ').collect();
    names.retain(|name| !["SHLVL", "_"].contains(name) && !name.to_uppercase().ends_with("_PROXY"));
    assert_eq!(
        names.join(" "),
        format!(
            "{own} GATEWORK_SOCKET GATEWORK_TOKEN GATEWORK_USAGE HOME JAVA_TOOL_OPTIONS PATH PWD S \
             TMPDIR TOKEN"
        )
    );
}

#[test]
fn no_variable_of_a_client_is_stored() {
    let mut repo = project_that_needs_a_token();
    repo.run(3);
    repo.set_env("TOKEN", "token-secret");
    repo.cli("wait p", 0);
    assert_eq!(repo.sh("grep -rlae -secret .git ~ || :"), "");
}

#[test]
fn a_missing_agent_program_uses_no_attempt() {
    let repo = Repo::new();
    repo.commit(
        "echo '{agents: {x: {run: ./agent --flag}}, \
         nodes: {a: {agent: x, task: t, owns: a, contract: {checks: [\"true\"]}}}}' > q.yaml",
    );
    let node = &repo.json("run q.yaml", 3)["nodes"]["a"];
    assert_eq!(node["attempts"], 0);
    assert_contains(
        &node["reason"],
        &["can't start the agent program `./agent`"],
    );
}

#[test]
fn a_script_that_cannot_start_is_an_error_that_says_why() {
    let repo = Repo::new();
    repo.commit(
        "echo '{agents: {x: {run: ./agent}}, nodes: \
         {a: {agent: x, task: t, owns: a, contract: {checks: x}}}}' > p.yaml",
    );
    for (first_line, words) in [
        (r"#!/bin/sh\r", "CRLF"),
        ("#!/usr/bin/env no-such-shell", "no-such-shell, is missing"),
    ] {
        repo.commit(&format!(
            "printf '{first_line}\\ntouch a\\n' > agent; chmod +x agent"
        ));
        assert_contains(&repo.run(3)["reason"], &[words]);
    }
}

#[test]
fn a_missing_docker_engine_calls_no_agent() {
    let repo = project_with_no_docker();
    assert_contains(&repo.run(3)["reason"], &["no Docker engine answers"]);
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn with_no_docker_engine_auto_falls_back_on_bubblewrap() {
    let mut repo = project_with_no_docker();
    repo.run(3);
    repo.set_env("GATEWORK_ENGINE", "auto");
    assert_eq!(repo.run(0)["nodes"]["a"]["attempts"], 1);
    assert_eq!(
        repo.json("report p", 0)["nodes"][0]["gate"]["sandbox"]["engine"],
        "bubblewrap"
    );
}
