//! Projects that the tests of several topics start from.

use super::scripted_model::{Reply, ScriptedModel};
use super::{LoopbackServer, Repo, installed_path, scripted_node};

/// Commits a chain of nodes, and runs it until it is accepted. Its agent calls are then forgotten.
///
/// `upper` holds the first line of `spec` in capitals, `twice` doubles that, and `apart` reads
/// neither. `more` is another line of YAML for `upper`.
pub fn run_chain(repo: &Repo, more: &str) {
    repo.commit(
        "echo one > spec; echo 'checks: head -1 spec | tr a-z A-Z | cmp - upper' > upper.yaml",
    );
    repo.commit_pipeline(&format!(
        "
        nodes:
          upper:
            script: head -1 spec | tr a-z A-Z > upper
            owns: upper
            inputs: spec
            contract: upper.yaml
            {more}
          twice:
            script: cat upper upper > twice
            needs: upper
            owns: twice
            inputs: []
            contract: {{checks: cat upper upper | cmp - twice}}
          apart:
            script: touch apart
            owns: apart
            inputs: []
            contract: {{checks: test -f apart}}
        "
    ));
    repo.run(0);
    repo.take_calls();
}

/// Commits four nodes, of which `culprit` writes a file that breaks the contract of `victim`.
///
/// Called again on the assembled work, `culprit` runs `repair`. `more` is another line of YAML for
/// `culprit`. The nodes `early` and `late` have no part in the collision.
pub fn commit_collision(repo: &Repo, repair: &str, more: &str) {
    let bystander = |name: &str| {
        let keys = format!("owns: {name}, contract: {{checks: test -f {name}}}");
        scripted_node(name, &format!("touch {name}"), &keys)
    };
    repo.commit_pipeline(&format!(
        "nodes:
  victim:
    script: touch victim
    owns: victim
    contract: {{checks: [{{name: peace, run: '! grep -s war culprit'}}, 'true']}}
{}  culprit:
    script: if [ -f victim ]; then {repair}; else echo war $GATEWORK_ATTEMPT > culprit; fi
    owns: culprit
    contract: {{checks: test -s culprit}}
    {more}
{}",
        bystander("early"),
        bystander("late"),
    ));
}

/// Makes a repository that is on the branch `topic`. Its base has this contract, and a file `a`.
pub fn on_branch(contract: serde_json::Value) -> Repo {
    let repo = Repo::new();
    let defaults = serde_json::json!({"defaults": {"contract": contract}});
    repo.commit(&format!("echo good > a; echo '{defaults}' > gatework.yaml"));
    repo.sh("git switch -qc topic");
    repo
}

/// The key that the real agent programs are given. Only the scripted model ever sees it.
pub const DUMMY_KEY: &str = "dummy-key-for-a-scripted-model";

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

/// Sets up the real Claude Code and Codex as a user would, but against a model with these replies.
pub fn set_up_real_agents(repo: &mut Repo, replies: &[Reply]) -> ScriptedModel {
    let model = ScriptedModel::start(replies);
    let claude = installed_path("claude_agent_sdk/_bundled");
    let codex = installed_path("codex_cli_bin/bin");
    repo.set_env(
        "PATH",
        &format!("{claude}:{codex}:/usr/local/bin:/usr/bin:/bin"),
    );
    // Whatever else a program asks of the network ends at this server.
    repo.set_env("HTTPS_PROXY", &LoopbackServer::start().url());
    repo.set_env("NO_PROXY", "127.0.0.1");
    repo.set_env("ANTHROPIC_BASE_URL", &model.url);
    repo.set_env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    repo.set_env("CLAUDE_CODE_MAX_RETRIES", "0");
    repo.set_env("ANTHROPIC_API_KEY", DUMMY_KEY);
    repo.set_env("OPENAI_API_KEY", DUMMY_KEY);
    let settings = CODEX_SETTINGS.replace("URL", &model.url);
    repo.sh(&format!(
        "mkdir ~/.codex; echo '{settings}' > ~/.codex/config.toml"
    ));
    model
}
