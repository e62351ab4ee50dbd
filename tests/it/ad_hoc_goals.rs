//! `do`, which makes a goal of one sentence and the defaults in `gatework.yaml`.

use crate::harness::*;

/// Runs `gatework do` with these flags, on a sentence that looks like a template.
#[track_caller]
fn do_sentence(repo: &Repo, flags: &str, code: i32) -> Printed {
    let script = format!("$GATEWORK do 'Fix ${{{{ params.x }}}}: now' {flags}");
    expect_exit(
        repo.command("sh").args(["-c", &script]).output().unwrap(),
        code,
        flags,
    )
}

/// Commits one agent, which copies its task to `fixed` and removes the README.
fn project() -> Repo {
    let repo = Repo::new();
    repo.commit("echo 'agents: {only: {run: grep ^Fix > fixed; rm README.md}}' > gatework.yaml");
    repo
}

/// Like `project`, with a default contract that protects the README and that the work would fail.
fn project_with_a_default_contract() -> Repo {
    let repo = project();
    repo.commit(
        "echo 'defaults: {attempts: 1, \
         contract: {protect: README.md, checks: test ! -e fixed}}' \
         >> gatework.yaml",
    );
    repo
}

/// Has the sentence rejected, corrects the agent, and retries. Returns the id of the goal.
fn retry_with_a_better_agent(repo: &Repo) -> String {
    do_sentence(repo, "--check 'test -s fixed'", 1);
    let id = repo.json("status", 0)["goals"][0]["id"]
        .as_str()
        .unwrap()
        .to_string();
    repo.sh("sed -i 's/; rm README.md/; git checkout README.md/' gatework.yaml");
    repo.cli(&format!("retry {id}"), 0);
    repo.cli(&format!("wait {id}"), 0);
    id
}

#[test]
fn a_sentence_needs_an_agent() {
    let repo = Repo::new();
    assert_contains(
        &do_sentence(&repo, "--check true", 2).err,
        &["no agent is declared"],
    );
}

#[test]
fn a_sentence_needs_a_check() {
    let repo = project();
    assert_contains(
        &do_sentence(&repo, "", 2).err,
        &["nothing would check this work", "--check"],
    );
}

#[test]
fn a_mistyped_agent_gets_a_suggestion() {
    let repo = project();
    assert_contains(
        &do_sentence(&repo, "--check true --agent olny", 2).err,
        &["did you mean `only`?"],
    );
}

#[test]
fn the_file_of_defaults_is_valid_but_cannot_be_run() {
    let repo = project();
    repo.cli("validate gatework.yaml", 0);
    repo.cli("run gatework.yaml", 2);
}

#[test]
fn a_check_on_the_command_line_keeps_the_default_protection() {
    let repo = project_with_a_default_contract();
    assert_contains(
        &do_sentence(&repo, "--check 'test -s fixed'", 1).out,
        &["README.md (protected)"],
    );
}

#[test]
fn the_id_of_the_goal_comes_from_the_sentence() {
    let repo = project();
    do_sentence(&repo, "--check 'test -s fixed'", 0);
    let id = repo.json("status", 0)["goals"][0]["id"]
        .as_str()
        .unwrap()
        .to_string();
    assert!(id.starts_with("fix-params-x-now-"), "{id}");
}

#[test]
fn the_sentence_reaches_the_agent_as_it_was_typed() {
    let repo = project_with_a_default_contract();
    let id = retry_with_a_better_agent(&repo);
    assert_eq!(
        repo.sh(&format!("git show gatework/{id}:fixed")),
        "Fix ${{ params.x }}: now"
    );
}

#[test]
fn the_same_sentence_again_calls_no_agent() {
    let repo = project_with_a_default_contract();
    retry_with_a_better_agent(&repo);
    assert_contains(
        &do_sentence(&repo, "--check 'test -s fixed'", 0).out,
        &["Ran 0 agent calls"],
    );
}

/// Commits `gatework.yaml`, and a pipeline whose node has the agent `maker`.
fn with_shared_agents(defaults: &str, own_agents: &str) -> Repo {
    let repo = Repo::new();
    let node = "{agent: maker, task: Write., owns: a, contract: {checks: test -s a}}";
    repo.commit(&format!(
        "echo '{defaults}' > gatework.yaml; echo '{{agents: {own_agents}, nodes: {{a: {node}}}}}' > p.yaml"
    ));
    repo
}

#[test]
fn a_pipeline_has_the_agents_of_the_defaults() {
    let repo = with_shared_agents("agents: {maker: {run: echo shared > a}}", "{}");
    repo.run(0);
    repo.cli("daemon stop", 0);
    repo.cli("reproduce p", 0);
    assert_eq!(repo.goal_file("a"), "shared");
}

#[test]
fn an_agent_of_the_pipeline_wins_even_over_a_mistake_in_the_defaults() {
    let repo = with_shared_agents("agents: {maker: {rnu: ls}}", "{maker: {run: echo own > a}}");
    repo.run(0);
    assert_eq!(repo.goal_file("a"), "own");
}

#[test]
fn a_mistake_in_a_shared_agent_is_named() {
    let repo = with_shared_agents("agents: {maker: {run: ls, modle: big}}", "{}");
    assert_contains(&repo.cli("run p.yaml", 2).err, &["gatework.yaml", "modle"]);
}
