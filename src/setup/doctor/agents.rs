//! Checks that agents could start: the built-in programs, and those that a repository declares.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use gatework_core::environment::Environment;
use gatework_core::pipeline::{
    AdHocGoal, Adapter, DEFAULTS_FILE, Definition, Image, Isolation, Pipeline,
};
use gatework_sandbox::Backends;
use gatework_sandbox::agent::{self, why_it_cannot_start};
use gatework_sandbox::confinement::{claude_stores_key, codex_key_variable};

use super::DoctorFinding;
use crate::setup::{find_on_path, program_output};

pub const BUILT_IN_PROGRAMS: [BuiltInProgram; 2] = [
    BuiltInProgram {
        name: "claude",
        npm_package: "@anthropic-ai/claude-code",
        key_variables: &[
            "ANTHROPIC_API_KEY",
            "ANTHROPIC_AUTH_TOKEN",
            "CLAUDE_CODE_OAUTH_TOKEN",
            "CLAUDE_CODE_USE_BEDROCK",
            "CLAUDE_CODE_USE_VERTEX",
        ],
        config_variable: "CLAUDE_CONFIG_DIR",
        config_folder_in_home: ".claude",
        login_file: ".credentials.json",
        how_to_log_in: agent::CLAUDE_LOGIN_HINT,
    },
    BuiltInProgram {
        name: "codex",
        npm_package: "@openai/codex",
        key_variables: &["CODEX_API_KEY"],
        config_variable: "CODEX_HOME",
        config_folder_in_home: ".codex",
        login_file: "auth.json",
        how_to_log_in: "run `codex login`, or set CODEX_API_KEY",
    },
];

/// An agent program that a pipeline can name without declaring it.
pub struct BuiltInProgram {
    name: &'static str,
    npm_package: &'static str,
    /// Any one of these variables takes the place of a stored login.
    key_variables: &'static [&'static str],
    /// This variable names the program's folder of settings, if that isn't in its usual place.
    config_variable: &'static str,
    config_folder_in_home: &'static str,
    login_file: &'static str,
    how_to_log_in: &'static str,
}

impl BuiltInProgram {
    /// A login is only looked for, since trying it would call a model.
    pub async fn check(&self, environment: &Environment) -> DoctorFinding {
        let name = self.name;
        let install = format!("npm install --global {}", self.npm_package);
        let Some(program) = find_on_path(name, environment) else {
            let fix = format!("to use it: {install}");
            return DoctorFinding::warning(name, "it is not on the PATH", fix);
        };
        let Some(version) = program_output(Path::new("/"), &program, &["--version"]).await else {
            let detail = format!("`{} --version` fails", program.display());
            return DoctorFinding::warning(name, detail, format!("install it again: {install}"));
        };

        let mut keys: Vec<String> = self.key_variables.iter().map(ToString::to_string).collect();
        if name == "codex" {
            keys.extend(codex_key_variable(environment));
        }
        let is_set = |key: &&String| environment.get(*key).is_some_and(|key| !key.is_empty());
        if let Some(key) = keys.iter().find(is_set) {
            DoctorFinding::ok(name, format!("{version}, with {key} set (not tried)"))
        } else if name == "claude" && claude_stores_key(environment) {
            DoctorFinding::ok(
                name,
                format!("{version}, with a key from its settings (not tried)"),
            )
        } else if self.has_stored_login(environment) {
            DoctorFinding::ok(name, format!("{version}, with a stored login (not tried)"))
        } else {
            let detail = format!("{version}, with no key or stored login in sight");
            DoctorFinding::warning(name, detail, self.how_to_log_in)
        }
    }

    fn has_stored_login(&self, environment: &Environment) -> bool {
        let folder = if let Some(folder) = environment.get(self.config_variable) {
            PathBuf::from(folder)
        } else if let Some(home) = environment.get("HOME") {
            Path::new(home).join(self.config_folder_in_home)
        } else {
            return false;
        };
        folder.join(self.login_file).is_file()
    }
}

/// Checks the agents of a pipeline that are more than the name of a built-in program.
pub fn check_declared(
    pipeline: &Pipeline,
    root: &Path,
    environment: &Environment,
) -> Vec<DoctorFinding> {
    let has_local_image = LazyCell::new(|| default_contract_has_local_image(root, environment));
    let mut findings = Vec::new();
    for agent in &pipeline.agents {
        let is_built_in = agent.adapter != Adapter::Script && agent.run.to_string() == agent.name;
        if is_built_in {
            continue;
        }
        let is_in_container = agent.isolation == Isolation::Container
            || (agent.isolation == Isolation::Auto && *has_local_image);
        let problem = match agent::environment(agent, environment) {
            Ok(_) if is_in_container => None,
            Ok(variables) => why_it_cannot_start(&agent.run, root, &variables, &|_| false),
            Err(error) => Some(format!("{error:#}")),
        };
        let name = format!("agent {}", agent.name);
        findings.push(match problem {
            None if is_in_container => {
                let detail = "its variables are there; it runs in a container, which wasn't tried";
                DoctorFinding::ok(&name, detail)
            }
            None => DoctorFinding::ok(&name, "its program and variables are there"),
            Some(problem) => {
                let fix = format!("mend that, or its entry in {DEFAULTS_FILE}");
                DoctorFinding::warning(&name, problem, fix)
            }
        });
    }
    findings
}

/// Only a node has a contract, so this reads the defaults as `gatework do` would.
/// An image in a cluster doesn't count, since an agent runs there only if it asks to.
fn default_contract_has_local_image(root: &Path, environment: &Environment) -> bool {
    let definition = Definition {
        file: DEFAULTS_FILE.into(),
        sentence: Some(AdHocGoal::for_contract_alone()),
        ..Definition::default()
    };
    let Ok((_, pipeline)) = definition.read(root, &|| Ok(Vec::new())) else {
        return false;
    };
    let backends = Backends::for_queries();
    let mut sandboxes = pipeline.nodes.iter().map(|node| &node.contract.sandbox);
    sandboxes
        .any(|sandbox| sandbox.image != Image::Host && !backends.is_remote(sandbox, environment))
}
