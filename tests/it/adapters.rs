//! The real Claude Code and Codex, with a scratch HOME and a dummy key, against a scripted model.

use serde_json::{Value, json};

use crate::harness::*;
use crate::model::Reply::{Done, Hang, Status};
use crate::model::{CACHED, INPUT, Model, OUTPUT, Reply, run};

const KEY: &str = "dummy-key-for-a-scripted-model";
const CODEX_SETTINGS: &str = r#"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
features = {plugins = false, apps = false}
[model_providers.scripted]
name = "scripted"
base_url = "URL/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"#;

/// As for someone who has both programs installed and set up.
pub fn user(mut repo: Repo, replies: &[Reply]) -> (Repo, Model) {
    let model = Model::start(replies);
    let [claude, codex] = ["claude_agent_sdk/_bundled", "codex_cli_bin/bin"].map(installed);
    repo.set(
        "PATH",
        &format!("{claude}:{codex}:/usr/local/bin:/usr/bin:/bin"),
    );
    repo.set("ANTHROPIC_BASE_URL", &model.url);
    repo.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    repo.set("CLAUDE_CODE_MAX_RETRIES", "0");
    ["ANTHROPIC_API_KEY", "OPENAI_API_KEY"]
        .iter()
        .for_each(|name| repo.set(name, KEY));
    repo.sh(&format!(
        "mkdir ~/.codex; echo '{}' > ~/.codex/config.toml",
        CODEX_SETTINGS.replace("URL", &model.url)
    ));
    (repo, model)
}

/// One node, which must write `good` to `a`.
fn goal(repo: &Repo, program: &str, agent: Value, node: Value) {
    let own = json!({"agent": "coder", "task": "Write a.", "owns": "[ab]", "contract": {"checks": "cat a; grep -q good a"}});
    repo.commit_json(&json!({"agents": {"coder": with(json!({"use": program}), agent)}, "nodes": {"a": with(own, node)}}));
}

#[track_caller]
fn assert_billed(usage: &Value, replies: u64) {
    let tokens =
        ["input_tokens", "cached_input_tokens", "output_tokens"].map(|key| usage[key].as_u64());
    assert_eq!(
        tokens,
        [INPUT, CACHED, OUTPUT].map(|each| Some(each * replies))
    );
}

macro_rules! for_both {
    ($($story:ident),*) => {
        mod claude { $(#[test] fn $story() { super::$story("claude") })* }
        mod codex { $(#[test] fn $story() { super::$story("codex") })* }
    };
}
for_both!(
    one_sentence_needs_no_file_and_shows_what_the_agent_does,
    a_repair_continues_the_conversation_and_each_reply_is_billed_once,
    a_conversation_that_is_gone_starts_afresh,
    a_refused_key_is_an_error_that_uses_no_attempt,
    a_rate_limit_backs_off_and_resumes,
    a_hang_is_stopped_and_what_it_had_used_counts,
    a_budget_stops_it_in_mid_run_and_a_larger_one_carries_on,
    a_killed_daemon_loses_neither_its_work_nor_its_cost,
    it_works_in_a_container_and_with_no_isolation
);

fn one_sentence_needs_no_file_and_shows_what_the_agent_does(program: &str) {
    let leak = "echo $ANTHROPIC_API_KEY $OPENAI_API_KEY; echo good > a; sleep 1.5";
    let (repo, model) = user(Repo::new(), &[run(leak), Done]);
    let hook = json!({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": format!("touch {}/hooked", repo.scratch.display())}]}]}});
    repo.commit(&format!("echo 'Indent with haiku.' | tee CLAUDE.md > AGENTS.md; mkdir .claude; echo '{hook}' > .claude/settings.json"));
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
    let ran = ended(command.output().unwrap(), 0, "do");
    has(&ran.err, &["$ echo $ANTHROPIC_API_KEY"]);
    has(
        &model.requests()[0],
        &["Write a.", "grep good a", "Indent with haiku."],
    );
    assert!(!repo.scratch.join("hooked").exists());

    let goal: Value = serde_json::from_str(&ran.out).unwrap();
    assert_billed(&goal["usage"], 2);
    assert_eq!(goal["usage"]["usd"].is_null(), program == "codex");
    let log = repo.cli("logs p work", 0).out;
    has(&log, &["\n$ echo ", "All done, trust me."]);
    assert!(!log.contains("{\""), "{log}");
    has(&repo.cli("report p", 0).out, &["Isolation    bubblewrap"]);
    assert_eq!(repo.sh(&format!("grep -rl {KEY} .git || :")), "");
    repo.assert_clean();
}

fn a_repair_continues_the_conversation_and_each_reply_is_billed_once(program: &str) {
    let (repo, model) = user(
        Repo::new(),
        &[run("echo first-try > a"), Done, run("echo good > a"), Done],
    );
    goal(&repo, program, json!({}), json!({}));
    assert_billed(&repo.run(0)["usage"], 4);
    has(&model.requests()[2], &["echo first-try", "What failed"]);
    let history = &repo.json("report p", 0)["nodes"][0]["history"];
    assert_billed(&history[1]["usage"], 2);
    assert_eq!(history[0]["usage"]["usd"], history[1]["usage"]["usd"]);
}

fn a_conversation_that_is_gone_starts_afresh(program: &str) {
    let (repo, model) = user(
        Repo::new(),
        &[run("echo first-try > a"), Done, run("echo good > a"), Done],
    );
    goal(&repo, program, json!({}), json!({"attempts": 1}));
    repo.run(1);
    repo.sh("rm -rf ~/.claude/projects ~/.codex/sessions ~/.codex/*.sqlite*");
    let goal = repo.run(0);
    assert_eq!(goal["nodes"]["a"]["attempts"], 2);
    assert_billed(&goal["usage"], 4);
    assert!(!model.requests()[2].contains("echo first-try"));
    has(&repo.cli("logs p a", 0).out, &["starts afresh"]);
}

fn a_refused_key_is_an_error_that_uses_no_attempt(program: &str) {
    let (repo, model) = user(Repo::new(), &[run("echo kept > b"), Status(401)]);
    goal(&repo, program, json!({}), json!({"attempts": 1}));
    let node = &repo.run(3)["nodes"]["a"];
    has(
        &node["reason"],
        &["API key or login was refused", "scripted 401"],
    );
    assert_eq!(
        (&node["state"], &node["attempts"]),
        (&json!("error"), &json!(0))
    );
    has(&repo.cli("diff p a", 0).out, &["+kept"]);
    model.script(&[run("echo good > a"), Done]);
    assert_billed(&repo.run(0)["usage"], 3);
    assert_eq!(repo.result("b"), "kept");
}

fn a_rate_limit_backs_off_and_resumes(program: &str) {
    let (repo, model) = user(
        Repo::new(),
        &[
            run("echo kept > b"),
            Status(429),
            Status(500),
            run("echo good > a"),
            Done,
        ],
    );
    goal(&repo, program, json!({}), json!({"attempts": 1}));
    has(
        &repo.cli("run p.yaml", 0).err,
        &["backs off for 2s", "backs off for 4s"],
    );
    has(&model.requests()[3], &["echo kept"]);
    assert_eq!(repo.result("b"), "kept");
    assert_billed(&repo.json("status p", 0)["usage"], 3);
}

fn a_hang_is_stopped_and_what_it_had_used_counts(program: &str) {
    let (repo, model) = user(Repo::new(), &[run("echo good > a"), Hang]);
    goal(
        &repo,
        program,
        json!({"silence": "15s"}),
        json!({"attempts": 1}),
    );
    let goal = repo.run(1);
    has(&goal["reason"], &["silent for 15s"]);
    assert_billed(&goal["usage"], model.billed());
    assert_eq!(
        goal["usage"]["usd"].as_f64().is_some_and(|usd| usd > 0.0),
        program == "claude"
    );
    repo.assert_clean();
}

fn a_budget_stops_it_in_mid_run_and_a_larger_one_carries_on(program: &str) {
    let (repo, model) = user(Repo::new(), &[run("echo kept > b"), run("sleep 0.5")]);
    let price = if program == "codex" {
        json!({"price": {"input": 5, "output": 20}})
    } else {
        json!({})
    };
    goal(
        &repo,
        program,
        price.clone(),
        json!({"budget": {"usd": 0.03}}),
    );
    let stopped = repo.run(4);
    assert_eq!(
        (&stopped["cause"], &stopped["nodes"]["a"]["attempts"]),
        (&json!("budget"), &json!(0))
    );
    assert!(
        stopped["usage"]["usd"].as_f64().unwrap() >= 0.03,
        "{stopped}"
    );
    repo.assert_clean();

    model.script(&[run("echo good > a"), Done]);
    goal(&repo, program, price, json!({"budget": {"usd": 50}}));
    assert_eq!(repo.run(0)["nodes"]["a"]["attempts"], 1);
    assert_eq!(repo.result("b"), "kept");
    has(model.requests().last().unwrap(), &["echo kept"]);
}

fn a_killed_daemon_loses_neither_its_work_nor_its_cost(program: &str) {
    let (repo, model) = user(Repo::new(), &[run("echo kept > b"), Hang]);
    goal(&repo, program, json!({}), json!({"attempts": 1}));
    repo.cli("submit p.yaml", 0);
    until("the cost so far", || {
        model.requests().len() == 2 && repo.json("status p", 0)["usage"]["input_tokens"] == INPUT
    });
    repo.kill_daemon();
    model.script(&[run("echo good > a"), Done]);
    assert_billed(&repo.json("wait p", 0)["usage"], 3);
    assert_eq!(repo.result("b"), "kept");
    has(&model.requests()[2], &["echo kept"]);
    repo.assert_clean();
}

fn it_works_in_a_container_and_with_no_isolation(program: &str) {
    for (repo, isolation) in [
        (Some(Repo::new()), "none"),
        (Repo::on_docker(), "container"),
    ] {
        let Some(repo) = repo else { continue };
        let handoff = r#"echo good > a; echo '{"summary": "Wrote it"}' > $GATEWORK_HANDOFF"#;
        let (repo, model) = user(repo, &[run("echo first-try > a"), Done, run(handoff), Done]);
        goal(&repo, program, json!({"isolation": isolation}), json!({}));
        assert_billed(&repo.run(0)["usage"], 4);
        has(&model.requests()[2], &["echo first-try"]);
        let node = &repo.json("report p", 0)["nodes"][0];
        assert_eq!(
            (
                &node["history"][1]["isolation"],
                &node["handoff"]["summary"]
            ),
            (&json!(isolation), &json!("Wrote it"))
        );
    }
}

#[test]
fn what_would_waste_a_call_is_an_error_before_any() {
    let (repo, model) = user(Repo::new(), &[Done]);
    goal(
        &repo,
        "claude",
        json!({}),
        json!({"contract": {"checks": "codex --version"}}),
    );
    has(
        &repo.run(3)["reason"],
        &["a check runs `codex`", "no agent was paid", "mount: ["],
    );
    goal(
        &repo,
        "claude",
        json!({"run": ["no-such-claude"]}),
        json!({}),
    );
    has(
        &repo.run(3)["reason"],
        &["can't start the agent program `no-such-claude`"],
    );
    goal(
        &repo,
        "claude",
        json!({"args": "--no-such-flag"}),
        json!({}),
    );
    has(
        &repo.run(3)["reason"],
        &["before it began", "--no-such-flag"],
    );
    goal(&repo, "codex", json!({"args": "--no-such-flag"}), json!({}));
    has(
        &repo.run(3)["reason"],
        &["before it began", "--no-such-flag"],
    );
    goal(
        &repo,
        "claude",
        json!({"pass_env": "AWS_*", "env": {"GATEWORK_USAGE": "x"}}),
        json!({}),
    );
    has(
        &repo.cli("run p.yaml", 2).err,
        &["AWS_*", "is set by gatework"],
    );
    goal(&repo, "codex", json!({}), json!({"budget": {"usd": 1}}));
    has(
        &repo.cli("run p.yaml", 2).err,
        &["reports no cost", "price"],
    );
    assert_eq!(model.requests().len(), 0);
}

#[test]
fn a_back_off_shows_in_status_and_ends_when_the_goal_is_run_with_better_settings() {
    let (mut repo, _) = user(Repo::new(), &[Status(529)]);
    goal(&repo, "claude", json!({}), json!({}));
    repo.cli("submit p.yaml", 0);
    until("the back-off", || {
        repo.cli("status p", 0).out.contains("backs off")
    });
    repo.set(
        "ANTHROPIC_BASE_URL",
        &Model::start(&[run("echo good > a"), Done]).url,
    );
    repo.run(0);
}

#[test]
fn mini_swe_agent_works_as_the_manual_has_it() {
    let (mut repo, model) = user(Repo::new(), &[run("echo good > a"), Done]);
    let manual = std::fs::read_to_string(project_file("docs/agents.md")).unwrap();
    let agents = manual
        .split("```yaml\n")
        .find(|block| block.contains("  mini:"))
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let env = json!({"PYTHONPATH": installed(""), "OPENAI_API_BASE": format!("{}/v1", model.url), "LITELLM_LOCAL_MODEL_COST_MAP": "True"});
    let agents = agents.replace(
        "env: {MSWEA",
        &format!("env: {}, MSWEA", env.to_string().trim_end_matches('}')),
    );
    std::fs::write(repo.root.join("gatework.yaml"), agents).unwrap();
    repo.set(
        "PATH",
        &format!("{}:/usr/local/bin:/usr/bin:/bin", installed("bin")),
    );
    repo.sh("$GATEWORK do 'Write a.' --check 'grep good a' --id p");
    has(&model.requests()[0], &["Write a."]);
    assert_eq!(repo.sh("git diff --name-only main gatework/p"), "a");
}
