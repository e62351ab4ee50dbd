//! What the real Claude Code and Codex get of the user's, against a scripted model.

use gatework_core::clock::now;

use super::*;
use crate::harness::scenarios::{DUMMY_KEY, set_up_real_agents};
use crate::harness::scripted_model::Reply::{self, Done};
use crate::harness::scripted_model::{ScriptedModel, shell};

fn commit_goal(repo: &Repo, agent: impl Into<Value>) {
    let node = with_keys(
        node_making("a", agent),
        json!({"task": "Write a.", "owns": "**", "attempts": 1}),
    );
    let fallback = json!({"run": "touch a"});
    repo.commit_json(&json!({"agents": {"fallback": fallback}, "nodes": {"a": node}}));
}

/// Has the program run a script, and returns what that printed.
fn output_of_program(repo: &Repo, model: &ScriptedModel, program: &str, script: &str) -> String {
    model.script(&[shell(&format!("({script}) > a 2> /dev/null; true")), Done]);
    commit_goal(repo, program);
    repo.run(0);
    repo.goal_file("a")
}

/// This prints how many of the places that an agent can look in have the key.
fn count_key() -> String {
    // The brackets keep the search from finding its own command line.
    let (start, end) = DUMMY_KEY.split_at(1);
    format!(
        "cat /proc/*/environ /proc/*/cmdline ~/.claude/.*.json ~/.claude/*.json ~/.codex/*.json ~/.codex/*.toml | grep -ac '[{start}]{end}'"
    )
}

#[test]
fn a_key_in_a_variable_reaches_the_model_but_not_the_agent() {
    for program in ["claude", "codex"] {
        let mut repo = Repo::new();
        let model = set_up_real_agents(&mut repo, &[]);
        // Neither program may try a host that is refused, with its features as they come.
        repo.sh("sed -i '/^features/d' ~/.codex/config.toml");
        repo.env.remove("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC");
        assert_eq!(output_of_program(&repo, &model, program, &count_key()), "0");
        assert_contains(&model.heads(), &[DUMMY_KEY]);
        assert!(!model.heads().contains("placeholder"), "{}", model.heads());
        assert_eq!(
            repo.json("report p", 0)["nodes"][0]["refused_hosts"],
            Value::Null
        );
    }
}

#[test]
fn a_key_in_claudes_settings_stays_outside_too() {
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &[]);
    repo.env.retain(|name, _| !name.starts_with("ANTHROPIC_"));
    let settings =
        json!({"env": {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_AUTH_TOKEN": DUMMY_KEY}});
    repo.sh(&format!(
        "mkdir ~/.claude; echo '{settings}' > ~/.claude/settings.json"
    ));
    assert_eq!(
        output_of_program(&repo, &model, "claude", &count_key()),
        "0"
    );
    assert_contains(&model.heads(), &[&format!("Bearer {DUMMY_KEY}")]);
}

/// Gives Claude Code a helper that prints its key, in place of the variable.
fn set_up_key_helper(repo: &mut Repo, script: &str) -> ScriptedModel {
    let model = set_up_real_agents(repo, &[Done]);
    repo.env.remove("ANTHROPIC_API_KEY");
    let settings = json!({"apiKeyHelper": "sh ~/.claude/key.sh"});
    repo.sh(&format!(
        "mkdir ~/.claude; cd ~/.claude; echo '{settings}' > settings.json; echo '{script}' > key.sh"
    ));
    model
}

#[test]
fn a_key_from_claudes_helper_stays_outside_too() {
    let mut repo = Repo::new();
    let model = set_up_key_helper(&mut repo, &format!("echo {DUMMY_KEY}"));
    let script = format!("cat ~/.claude/key.sh; {}", count_key());
    assert_eq!(output_of_program(&repo, &model, "claude", &script), "0");
    assert_contains(&model.heads(), &[DUMMY_KEY]);
    assert!(!model.heads().contains("placeholder"), "{}", model.heads());
}

#[test]
fn a_key_helper_that_fails_is_an_error_at_once() {
    let mut repo = Repo::new();
    set_up_key_helper(&mut repo, "echo no such vault; exit 7");
    commit_goal(&repo, "claude");
    assert_contains(&repo.run(3)["reason"], &["`apiKeyHelper` gave no key"]);
}

#[test]
fn claude_gets_the_imports_and_hooks_that_lie_outside_its_folder() {
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &[]);
    let hook = json!({"type": "command", "command": "sh ~/dotfiles/start.sh"});
    let settings = json!({"hooks": {"SessionStart": [{"hooks": [hook]}]}});
    repo.sh(&format!(
        "cd; mkdir .claude dotfiles; echo '{settings}' > .claude/settings.json
        echo '@~/dotfiles/style.md' > .claude/CLAUDE.md; cd dotfiles; touch private.md
        echo 'Write in haiku.' > style.md; echo 'echo The hook ran.' > start.sh"
    ));
    assert_eq!(
        output_of_program(&repo, &model, "claude", "ls ~/dotfiles"),
        "start.sh\nstyle.md"
    );
    assert_contains(&model.requests()[0], &["Write in haiku.", "The hook ran."]);
}

#[test]
fn a_key_in_codexs_login_stays_outside_too() {
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &[]);
    repo.env.remove("OPENAI_API_KEY");
    let login = json!({"auth_mode": "apikey", "OPENAI_API_KEY": DUMMY_KEY});
    let settings = format!(
        "openai_base_url = \"{}/v1\"\nfeatures = {{plugins = false, apps = false}}",
        model.url
    );
    repo.sh(&format!(
        "echo '{login}' > ~/.codex/auth.json; echo '{settings}' > ~/.codex/config.toml"
    ));
    assert_eq!(output_of_program(&repo, &model, "codex", &count_key()), "0");
    assert_contains(&model.heads(), &[&format!("Bearer {DUMMY_KEY}")]);
    assert_eq!(repo.sh("cat ~/.codex/auth.json"), login.to_string());
}

#[test]
fn the_users_instructions_and_skills_arrive_but_no_other_transcript() {
    for (program, instructions, transcripts) in [
        ("claude", "CLAUDE.md", "projects"),
        ("codex", "AGENTS.md", "sessions"),
    ] {
        let mut repo = Repo::new();
        let model = set_up_real_agents(&mut repo, &[]);
        repo.sh(&format!(
            r"mkdir -p ~/.{program}/skills ~/.{program}/{transcripts}/other ~/collection/rhyme; cd ~/.{program}
            echo 'Write in haiku.' > {instructions}; ln -s ~/collection/rhyme skills/rhyme
            printf -- '---\nname: rhyme\ndescription: Finds a word that rhymes.\n---\nThink.' > skills/rhyme/SKILL.md
            echo {CANARY} | tee history.jsonl {transcripts}/other/a.jsonl
            echo '{}' > ~/.claude.json",
            json!({"projects": {"/other": {"lastPrompt": CANARY}}})
        ));
        let (start, end) = CANARY.split_at(5);
        let script = format!("grep -rl '{start}''{end}' ~/.claude* ~/.codex");
        assert_eq!(output_of_program(&repo, &model, program, &script), "");
        assert_contains(
            &model.requests()[0],
            &["Write in haiku.", "Finds a word that rhymes."],
        );
        let log = repo.cli("logs p a", 0).out;
        assert!(!log.contains("Read-only file system"), "{log}");
    }
}

#[test]
fn nothing_that_the_program_writes_changes_the_users_settings() {
    for program in ["claude", "codex"] {
        let mut repo = Repo::new();
        let model = set_up_real_agents(&mut repo, &[]);
        repo.sh("mkdir -p ~/.claude/hooks; echo '{}' > ~/.claude/settings.json; touch ~/.claude/hooks/a.sh");
        let state = "cd; find .claude* .codex -type f ! -path '*/gatework-*' | sort | xargs cksum";
        let before = repo.sh(state);
        let script = "cd; for file in .claude/settings.json .claude/hooks/a.sh .claude/CLAUDE.md \
                      .claude/.credentials.json .claude.json .codex/config.toml .codex/AGENTS.md; \
                      do echo '{\"a\": 1}' > $file; done";
        output_of_program(&repo, &model, program, script);
        assert_eq!(repo.sh(state), before);
    }
}

fn claudes_login(token: &str) -> String {
    let login = json!({
        "accessToken": format!("access-{token}"),
        "refreshToken": format!("refresh-{token}"),
        "expiresAt": now() + 86_400_000,
        "scopes": ["user:inference", "user:profile"],
        "subscriptionType": "max",
    });
    json!({"claudeAiOauth": login}).to_string()
}

/// Logs Claude Code in with a made-up subscription, in place of the key.
fn set_up_subscription(repo: &mut Repo, replies: &[Reply]) -> ScriptedModel {
    let model = set_up_real_agents(repo, replies);
    repo.env.remove("ANTHROPIC_API_KEY");
    let login = claudes_login("first-token");
    repo.sh(&format!(
        "mkdir ~/.claude; echo '{login}' > ~/.claude/.credentials.json"
    ));
    model
}

#[test]
fn a_login_that_is_refreshed_inside_is_the_users_afterwards() {
    let mut repo = Repo::new();
    let model = set_up_subscription(&mut repo, &[]);
    let refreshed = claudes_login("second-token");
    let script = format!("cd ~/.claude; echo '{refreshed}' > new; mv new .credentials.json");
    output_of_program(&repo, &model, "claude", &script);
    assert_contains(&model.heads(), &["Bearer access-first-token"]);
    assert_eq!(repo.sh("cat ~/.claude/.credentials.json"), refreshed);
}

#[test]
fn a_login_is_a_secret_that_no_work_may_hold() {
    let mut repo = Repo::new();
    set_up_subscription(
        &mut repo,
        &[shell("tee a < ~/.claude/.credentials.json"), Done],
    );
    commit_goal(&repo, "claude");
    assert_contains(&repo.run(1)["reason"], &["CLAUDE_LOGIN"]);
    assert_eq!(repo.sh("grep -rl refresh-first-token .git || :"), "");
}

#[test]
fn the_providers_web_search_is_on_only_with_the_network_open() {
    for (program, tool) in [("claude", "WebSearch"), ("codex", r#""type":"web_search""#)] {
        for hosts in [json!([]), json!("*")] {
            let mut repo = Repo::new();
            let model = set_up_real_agents(&mut repo, &[]);
            // With a provider of the user's own, only the older models have a search.
            repo.sh(r#"sed -i '1i model = "gpt-5.2"' ~/.codex/config.toml"#);
            repo.configure(json!({"access": {"hosts": hosts}}));
            output_of_program(&repo, &model, program, "true");
            assert_eq!(
                model.requests()[0].contains(tool),
                hosts == "*",
                "{program} {hosts}"
            );
            assert_contains(&model.heads(), &[DUMMY_KEY]);
        }
    }
}

#[test]
fn claude_can_write_to_the_folders_that_it_protects_by_itself() {
    let mut repo = Repo::new();
    let write = |path: &str| Reply::OwnTool("Write", json!({"file_path": path, "content": "x"}));
    let paths = [
        ".cargo/config.toml",
        ".husky/pre-commit",
        ".vscode/settings.json",
        "a",
    ];
    let replies: Vec<Reply> = paths.into_iter().map(write).chain([Done]).collect();
    set_up_real_agents(&mut repo, &replies);
    commit_goal(&repo, "claude");
    repo.run(0);
    assert_eq!(
        repo.sh("git diff --name-only main gatework/p"),
        paths.join("\n")
    );
}

/// Returns the reply by which a program's API says that the subscription resets in three hours.
fn usage_limit(program: &str) -> Reply {
    let resets = now() / 1000 + 3 * 60 * 60;
    if program == "codex" {
        let error = json!({"error": {"type": "usage_limit_reached", "plan_type": "pro", "resets_at": resets}});
        return Reply::Limit("x-scripted: limit".into(), error);
    }
    let headers = format!(
        "anthropic-ratelimit-unified-status: rejected\r\nanthropic-ratelimit-unified-reset: {resets}\r\n\
         anthropic-ratelimit-unified-representative-claim: five_hour"
    );
    Reply::Limit(
        headers,
        json!({"type": "error", "error": {"type": "rate_limit_error", "message": "limit"}}),
    )
}

#[test]
fn a_usage_limit_is_waited_out_across_a_restart() {
    for program in ["claude", "codex"] {
        let mut repo = Repo::new();
        let model = set_up_subscription(&mut repo, &[usage_limit(program)]);
        commit_goal(&repo, program);
        let is_waiting = || {
            repo.cli("status p", 0)
                .out
                .contains("usage limit, which resets at")
        };
        repo.cli("submit p.yaml", 0);
        wait_until("the limit to show", is_waiting);
        let requests = model.requests().len();

        repo.cli("daemon stop", 0);
        repo.cli("submit p.yaml", 0);
        wait_until("the limit to show again", is_waiting);
        assert_eq!(model.requests().len(), requests);
        assert_eq!(repo.json("status p", 0)["nodes"]["a"]["attempts"], 0);

        model.script(&[shell("touch a"), Done]);
        repo.cli("cancel p", 0);
        repo.run(0);
    }
}

#[test]
fn the_next_agent_takes_over_during_a_usage_limit() {
    let mut repo = Repo::new();
    set_up_real_agents(&mut repo, &[usage_limit("codex")]);
    commit_goal(&repo, json!(["codex", "fallback"]));
    let node = &repo.run(0)["nodes"]["a"];
    assert_eq!(node["agent"], "fallback");
    assert_eq!(node["attempts"], 1);
}

#[test]
fn codex_out_of_credits_is_an_error_at_once() {
    for kind in [
        "workspace_owner_credits_depleted",
        "workspace_member_usage_limit_reached",
    ] {
        let mut repo = Repo::new();
        let header = format!("x-codex-rate-limit-reached-type: {kind}");
        let error = json!({"error": {"type": "usage_limit_reached"}});
        let model = set_up_real_agents(&mut repo, &[Reply::Limit(header, error)]);
        commit_goal(&repo, "codex");
        assert_eq!(repo.run(3)["nodes"]["a"]["attempts"], 0);
        assert_eq!(model.requests().len(), 1);
    }
}

#[test]
fn claude_without_credentials_for_its_cloud_is_an_error_at_once() {
    let mut repo = Repo::new();
    let model = set_up_real_agents(&mut repo, &[Done]);
    // The cloud's address is the scripted model's, and no service is asked for credentials.
    let env = json!({
        "CLAUDE_CODE_USE_BEDROCK": "1",
        "ANTHROPIC_BEDROCK_BASE_URL": model.url,
        "AWS_EC2_METADATA_DISABLED": "true",
    });
    let node = with_keys(node_making("a", "claude"), json!({"task": "Write a."}));
    repo.commit_json(&json!({"agents": {"claude": {"env": env}}, "nodes": {"a": node}}));
    assert_contains(&repo.run(3)["reason"], &["no credentials for its cloud"]);
}
