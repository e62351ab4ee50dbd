//! The real Claude Code and Codex, with a scratch HOME and a dummy key, against a scripted model.

use serde_json::{Value, json};

use crate::harness::scenarios::{DUMMY_KEY, set_up_real_agents};
use crate::harness::scripted_model::Reply::{Done, Hang, Status};
use crate::harness::scripted_model::{
    CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS, ScriptedModel, shell,
};
use crate::harness::*;

/// Commits one node, which must write `good` to `a`. `agent` and `node` have more keys.
fn commit_goal(repo: &Repo, program: &str, agent: Value, node: Value) {
    let own = json!({
        "agent": "coder",
        "task": "Write a.",
        "owns": "[ab]",
        "contract": {"checks": "cat a; grep -q good a"},
    });
    repo.commit_json(&json!({
        "agents": {"coder": with_keys(json!({"use": program}), agent)},
        "nodes": {"a": with_keys(own, node)},
    }));
}

#[track_caller]
fn assert_billed(usage: &Value, replies: u64) {
    let tokens =
        ["input_tokens", "cached_input_tokens", "output_tokens"].map(|key| usage[key].as_u64());
    assert_eq!(
        tokens,
        [INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS].map(|each| Some(each * replies))
    );
}

/// Makes two tests of each function: one with Claude Code, and one with Codex.
macro_rules! for_both {
    ($($story:ident),*) => {
        mod claude { $(#[test] fn $story() { super::$story("claude") })* }
        mod codex { $(#[test] fn $story() { super::$story("codex") })* }
    };
}
for_both!(
    a_goal_of_one_sentence_runs_from_end_to_end,
    a_repair_continues_the_conversation,
    a_conversation_that_is_gone_starts_afresh,
    a_refused_key_is_an_error_that_uses_no_attempt,
    a_rate_limit_only_delays_the_work,
    a_hang_is_stopped_with_its_usage_counted,
    work_that_a_budget_stopped_goes_on_under_a_larger_one,
    a_killed_daemon_loses_nothing_that_was_paid_for,
    it_works_with_no_isolation,
    it_works_in_a_container
);

fn a_goal_of_one_sentence_runs_from_end_to_end(program: &str) {
    let leak = "echo $ANTHROPIC_API_KEY $OPENAI_API_KEY; echo good > a; sleep 1.5";
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &[shell(leak), Done]);
    let touch = format!("touch {}/hooked", repo.scratch.display());
    let on_start = json!([{"hooks": [{"type": "command", "command": touch}]}]);
    let hook = json!({"hooks": {"SessionStart": on_start}});
    repo.commit(&format!(
        "echo 'Indent with haiku.' | tee CLAUDE.md > AGENTS.md; mkdir .claude; \
         echo '{hook}' > .claude/settings.json"
    ));
    let mut command = repo.command(BINARY);
    command.args([
        "do",
        "Write a.",
        "--check",
        "grep good a",
        "--agent",
        program,
        "--id",
        "p",
        "--json",
    ]);
    let ran = expect_exit(command.output().unwrap(), 0, "do");
    assert_contains(&ran.err, &["$ echo $ANTHROPIC_API_KEY"]);
    assert_contains(
        &model.requests()[0],
        &["Write a.", "grep good a", "Indent with haiku."],
    );
    assert!(!repo.scratch.join("hooked").exists());

    let goal: Value = serde_json::from_str(&ran.out).unwrap();
    assert_billed(&goal["usage"], 2);
    assert_eq!(goal["usage"]["usd"].is_null(), program == "codex");
    let log = repo.cli("logs p work", 0).out;
    assert_contains(&log, &["\n$ echo ", "All done, trust me."]);
    assert!(!log.contains("{\""), "{log}");
    assert_contains(&repo.cli("report p", 0).out, &["Isolation    bubblewrap"]);
    assert_eq!(repo.sh(&format!("grep -rl {DUMMY_KEY} .git || :")), "");
    repo.assert_clean();
}

fn a_repair_continues_the_conversation(program: &str) {
    let mut repo = Repo::new();
    let model = set_up_real_agents(
        &mut repo,
        &[
            shell("echo first-try > a"),
            Done,
            shell("echo good > a"),
            Done,
        ],
    );
    commit_goal(&repo, program, json!({}), json!({}));
    assert_billed(&repo.run(0)["usage"], 4);
    assert_contains(&model.requests()[2], &["echo first-try", "What failed"]);
    let history = &repo.json("report p", 0)["nodes"][0]["history"];
    assert_billed(&history[1]["usage"], 2);
    assert_eq!(history[0]["usage"]["usd"], history[1]["usage"]["usd"]);
}

fn a_conversation_that_is_gone_starts_afresh(program: &str) {
    let mut repo = Repo::new();
    let model = set_up_real_agents(
        &mut repo,
        &[
            shell("echo first-try > a"),
            Done,
            shell("echo good > a"),
            Done,
        ],
    );
    commit_goal(&repo, program, json!({}), json!({"attempts": 1}));
    repo.run(1);
    repo.sh("rm -rf ~/.claude/projects ~/.codex/sessions ~/.codex/*.sqlite*");
    let goal = repo.run(0);
    assert_eq!(goal["nodes"]["a"]["attempts"], 2);
    assert_billed(&goal["usage"], 4);
    assert!(!model.requests()[2].contains("echo first-try"));
    assert_contains(&repo.cli("logs p a", 0).out, &["starts afresh"]);
}

fn a_refused_key_is_an_error_that_uses_no_attempt(program: &str) {
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &[shell("echo kept > b"), Status(401)]);
    commit_goal(&repo, program, json!({}), json!({"attempts": 1}));
    let node = &repo.run(3)["nodes"]["a"];
    assert_contains(
        &node["reason"],
        &["API key or login was refused", "scripted 401"],
    );
    assert_eq!(node["state"], "error");
    assert_eq!(node["attempts"], 0);
    assert_contains(&repo.cli("diff p a", 0).out, &["+kept"]);
    model.script(&[shell("echo good > a"), Done]);
    assert_billed(&repo.run(0)["usage"], 3);
    assert_eq!(repo.goal_file("b"), "kept");
}

fn a_rate_limit_only_delays_the_work(program: &str) {
    let mut repo = Repo::new();
    let model = set_up_real_agents(
        &mut repo,
        &[
            shell("echo kept > b"),
            Status(429),
            Status(500),
            shell("echo good > a"),
            Done,
        ],
    );
    commit_goal(&repo, program, json!({}), json!({"attempts": 1}));
    assert_contains(
        &repo.cli("run p.yaml", 0).err,
        &["backs off for 2s", "backs off for 4s"],
    );
    assert_contains(&model.requests()[3], &["echo kept"]);
    assert_eq!(repo.goal_file("b"), "kept");
    assert_billed(&repo.json("status p", 0)["usage"], 3);
}

fn a_hang_is_stopped_with_its_usage_counted(program: &str) {
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &[shell("echo good > a"), Hang]);
    commit_goal(
        &repo,
        program,
        json!({"silence": "15s"}),
        json!({"attempts": 1}),
    );
    let goal = repo.run(1);
    assert_contains(&goal["reason"], &["silent for 15s"]);
    assert_billed(&goal["usage"], model.billed());
    assert_eq!(
        goal["usage"]["usd"].as_f64().is_some_and(|usd| usd > 0.0),
        program == "claude"
    );
    repo.assert_clean();
}

fn work_that_a_budget_stopped_goes_on_under_a_larger_one(program: &str) {
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &[shell("echo kept > b"), shell("sleep 0.5")]);
    let price = if program == "codex" {
        json!({"price": {"input": 5, "output": 20}})
    } else {
        json!({})
    };
    commit_goal(
        &repo,
        program,
        price.clone(),
        json!({"budget": {"usd": 0.03}}),
    );
    let stopped = repo.run(4);
    assert_eq!(stopped["cause"], "budget");
    assert_eq!(stopped["nodes"]["a"]["attempts"], 0);
    assert!(
        stopped["usage"]["usd"].as_f64().unwrap() >= 0.03,
        "{stopped}"
    );
    repo.assert_clean();

    model.script(&[shell("echo good > a"), Done]);
    commit_goal(&repo, program, price, json!({"budget": {"usd": 50}}));
    assert_eq!(repo.run(0)["nodes"]["a"]["attempts"], 1);
    assert_eq!(repo.goal_file("b"), "kept");
    assert_contains(model.requests().last().unwrap(), &["echo kept"]);
}

fn a_killed_daemon_loses_nothing_that_was_paid_for(program: &str) {
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &[shell("echo kept > b"), Hang]);
    commit_goal(&repo, program, json!({}), json!({"attempts": 1}));
    repo.cli("submit p.yaml", 0);
    wait_until("the cost so far", || {
        model.requests().len() == 2
            && repo.json("status p", 0)["usage"]["input_tokens"] == INPUT_TOKENS
    });
    repo.kill_daemon();
    model.script(&[shell("echo good > a"), Done]);
    assert_billed(&repo.json("wait p", 0)["usage"], 3);
    assert_eq!(repo.goal_file("b"), "kept");
    assert_contains(&model.requests()[2], &["echo kept"]);
    repo.assert_clean();
}

fn it_works_with_no_isolation(program: &str) {
    assert_works_with_isolation(Repo::new(), program, "none");
}

fn it_works_in_a_container(program: &str) {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    assert_works_with_isolation(repo, program, "container");
}

fn assert_works_with_isolation(mut repo: Repo, program: &str, isolation: &str) {
    let handoff = r#"echo good > a; echo '{"summary": "Wrote it"}' > $GATEWORK_HANDOFF"#;
    let model = set_up_real_agents(
        &mut repo,
        &[shell("echo first-try > a"), Done, shell(handoff), Done],
    );
    commit_goal(&repo, program, json!({"isolation": isolation}), json!({}));
    assert_billed(&repo.run(0)["usage"], 4);
    assert_contains(&model.requests()[2], &["echo first-try"]);
    let node = &repo.json("report p", 0)["nodes"][0];
    assert_eq!(node["history"][1]["isolation"], json!(isolation));
    assert_eq!(node["handoff"]["summary"], "Wrote it");
}

#[test]
fn a_check_that_needs_an_unmounted_program_is_an_error_before_any_call() {
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &[Done]);
    commit_goal(
        &repo,
        "claude",
        json!({}),
        json!({"contract": {"checks": "codex --version"}}),
    );
    assert_contains(
        &repo.run(3)["reason"],
        &[
            "a check runs `codex`",
            "no agent was paid",
            "tools: [codex]",
        ],
    );
    assert_eq!(model.requests().len(), 0);
}

#[test]
fn a_missing_agent_program_is_an_error_before_any_call() {
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &[Done]);
    commit_goal(
        &repo,
        "claude",
        json!({"run": ["no-such-claude"]}),
        json!({}),
    );
    assert_contains(
        &repo.run(3)["reason"],
        &["can't start the agent program `no-such-claude`"],
    );
    assert_eq!(model.requests().len(), 0);
}

#[test]
fn a_flag_that_the_program_refuses_is_an_error_before_any_call() {
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &[Done]);
    commit_goal(
        &repo,
        "claude",
        json!({"args": "--no-such-flag"}),
        json!({}),
    );
    assert_contains(
        &repo.run(3)["reason"],
        &["before it began", "--no-such-flag"],
    );
    commit_goal(&repo, "codex", json!({"args": "--no-such-flag"}), json!({}));
    assert_contains(
        &repo.run(3)["reason"],
        &["before it began", "--no-such-flag"],
    );
    assert_eq!(model.requests().len(), 0);
}

#[test]
fn variables_that_an_agent_cannot_have_are_refused_before_any_call() {
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &[Done]);
    commit_goal(
        &repo,
        "claude",
        json!({"pass_env": "AWS_*", "env": {"GATEWORK_USAGE": "x"}}),
        json!({}),
    );
    assert_contains(
        &repo.cli("run p.yaml", 2).err,
        &["AWS_*", "is set by gatework"],
    );
    assert_eq!(model.requests().len(), 0);
}

#[test]
fn a_budget_in_dollars_needs_a_price_for_a_program_that_reports_no_cost() {
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &[Done]);
    commit_goal(&repo, "codex", json!({}), json!({"budget": {"usd": 1}}));
    assert_contains(
        &repo.cli("run p.yaml", 2).err,
        &["reports no cost", "price"],
    );
    assert_eq!(model.requests().len(), 0);
}

#[test]
fn a_back_off_ends_when_the_goal_is_run_with_better_settings() {
    let mut repo = Repo::new();
    set_up_real_agents(&mut repo, &[Status(529)]);
    commit_goal(&repo, "claude", json!({}), json!({}));
    repo.cli("submit p.yaml", 0);
    wait_until("the back-off", || {
        repo.cli("status p", 0).out.contains("backs off")
    });
    repo.set_env(
        "ANTHROPIC_BASE_URL",
        &ScriptedModel::start(&[shell("echo good > a"), Done]).url,
    );
    repo.run(0);
}

#[test]
fn mini_swe_agent_works_as_the_manual_has_it() {
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &[shell("echo good > a"), Done]);
    let manual = std::fs::read_to_string(project_file("docs/guides/agents.md")).unwrap();
    let agents = manual
        .split("```yaml\n")
        .find(|block| block.contains("  mini:"))
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let env = json!({
        "PYTHONPATH": installed_path(""),
        "OPENAI_API_BASE": format!("{}/v1", model.url),
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    });
    let agents = agents.replace(
        "env: {MSWEA",
        &format!("env: {}, MSWEA", env.to_string().trim_end_matches('}')),
    );
    std::fs::write(repo.root.join("gatework.yaml"), agents).unwrap();
    repo.set_env(
        "PATH",
        &format!("{}:/usr/local/bin:/usr/bin:/bin", installed_path("bin")),
    );
    repo.configure(json!({"access": {"read": test_agent_folders()}}));
    repo.sh("$GATEWORK do 'Write a.' --check 'grep good a' --id p");
    assert_contains(&model.requests()[0], &["Write a."]);
    assert_eq!(repo.sh("git diff --name-only main gatework/p"), "a");
}
