//! What a confined Claude Code needs.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use gatework_core::environment::{Environment, PROXIES};
use gatework_core::hosts::HostRule;
use gatework_core::pipeline::Adapter;
use gatework_core::text::decode;
use serde_json::Value;

use super::ConfinementRequest;
use super::named_files::{files_in_command, imported_by, is_script};
use super::program::{ProgramFolder, ProgramNeeds};
use crate::agent::program_folder;
use crate::network::{KeyCommand, ModelRoute, hosts_in_addresses, rules};
use crate::shell::path_text;

pub const LOGIN_FILE: &str = ".credentials.json";
const SETTINGS_FILE: &str = "settings.json";
const INSTRUCTIONS_FILE: &str = "CLAUDE.md";
const STATE_FILE: &str = ".claude.json";
/// These parts of the state tell of other projects, or hold the keys of servers that aren't started.
const PRIVATE_STATE: &[&str] = &[
    "projects",
    "githubRepoPaths",
    "mcpServers",
    "customApiKeyResponses",
];
const SHARED_FOLDERS: &[&str] = &[
    "agents",
    "bin",
    "commands",
    "hooks",
    "output-styles",
    "plugins",
    "rules",
    "scripts",
    "skills",
];

const HOSTS: &[&str] = &["api.anthropic.com", "claude.ai", "platform.claude.com"];
const BASE_URL: &str = "ANTHROPIC_BASE_URL";
const USUAL_BASE_URL: &str = "https://api.anthropic.com";
const MODEL_PATHS: &[&str] = &["/v1/messages", "/v1/messages/count_tokens", "/v1/models"];
const KEY_VARIABLES: &[&str] = &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"];
/// On a Mac, this stands in for the login in the keychain. It lasts for a year, so it stays outside as a
/// key does.
const LOGIN_TOKEN_VARIABLE: &str = "CLAUDE_CODE_OAUTH_TOKEN";
/// The state has the key of a login to the Console here.
const STORED_KEY: &str = "primaryApiKey";
/// This setting is a command that prints the key.
const KEY_HELPER: &str = "apiKeyHelper";
const KEY_LIFETIME_VARIABLE: &str = "CLAUDE_CODE_API_KEY_HELPER_TTL_MS";
const USUAL_KEY_LIFETIME: Duration = Duration::from_secs(300);
/// Without this, Claude Code asks for updates and sends reports, and each refusal would be reported.
const NO_SIDE_TRAFFIC: &str = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC";

pub fn needs(
    request: &ConfinementRequest,
    variables: &mut Environment,
    proxy: &str,
) -> Result<ProgramNeeds> {
    let folder = program_folder(Adapter::Claude, variables);
    let mut settings = read_settings(variables);
    let mut state = read_state(variables);
    let mut needs = ProgramNeeds::default();
    if let Some(Value::Object(declared)) = settings.as_mut().and_then(|all| all.get_mut("env")) {
        // Settings win over the environment, so those that gatework must control move into it.
        declared.retain(|name, value| {
            let is_moved =
                name == BASE_URL || [KEY_VARIABLES, PROXIES].concat().contains(&name.as_str());
            let target = if is_moved {
                &mut *variables
            } else {
                &mut needs.variables
            };
            target.extend(value.as_str().map(|value| (name.clone(), value.into())));
            !is_moved
        });
    }

    let base_url = variables.get(BASE_URL).filter(|url| !url.is_empty());
    let base_url = base_url.map_or(USUAL_BASE_URL, String::as_str).to_string();
    let mut model = ModelRoute::new(&base_url, MODEL_PATHS)?;
    for name in KEY_VARIABLES {
        model.hide_variable(variables, name)?;
    }
    if request.virtual_machine.is_some() {
        model.hide_variable(variables, LOGIN_TOKEN_VARIABLE)?;
    }
    if let Some(Value::String(key)) = state.as_mut().and_then(|all| all.get_mut(STORED_KEY)) {
        *key = model.hide(KEY_VARIABLES[0], key)?;
    }
    if let Some(Value::String(helper)) = settings.as_mut().and_then(|all| all.get_mut(KEY_HELPER))
        && !helper.trim().is_empty()
    {
        needs.hidden = files_in_command(helper, variables);
        needs
            .hidden
            .retain(|file| folder.as_ref().is_some_and(|own| file.starts_with(own)));
        let command = key_command(helper, request, &needs.variables);
        *helper = format!("echo {}", model.hide_command(command)?);
    }
    if model.has_keys() {
        needs
            .own_variables
            .insert(BASE_URL.into(), model.base_url_at(proxy));
        needs.model = Some(model);
    }
    needs.hosts = [rules(HOSTS), hosts_in_addresses(&base_url)].concat();
    needs
        .hosts
        .extend(cloud_hosts(&[&needs.variables, variables]));
    if !request.access.opens_network() {
        needs
            .own_variables
            .insert(NO_SIDE_TRAFFIC.into(), "1".into());
        needs.arguments = vec!["--disallowedTools".into(), "WebSearch".into()];
    }

    let Some(path) = folder else {
        return Ok(needs);
    };
    needs.named_files = imported_by(&path.join(INSTRUCTIONS_FILE), variables);
    if let Some(settings) = &settings {
        needs
            .named_files
            .extend(scripts_of_hooks(settings, variables));
    }
    // With this variable set, the state is in the folder too, and so in the private one.
    needs
        .own_variables
        .insert("CLAUDE_CONFIG_DIR".into(), path_text(&path));
    let mut copies = Vec::new();
    for (name, json) in [(SETTINGS_FILE, settings), (STATE_FILE, state)] {
        copies.extend(json.map(|json| (name.to_string(), format!("{json:#}").into_bytes())));
    }
    needs.folder = Some(ProgramFolder {
        path,
        copies,
        shared: SHARED_FOLDERS.iter().map(Into::into).collect(),
        conversations: "projects",
        login: Some(LOGIN_FILE),
    });
    Ok(needs)
}

/// Whether Claude Code's own files hold a key, or name a command that prints one.
pub fn claude_stores_key(environment: &Environment) -> bool {
    let settings = read_settings(environment).unwrap_or_default();
    let state = read_state(environment).unwrap_or_default();
    let mut places = vec![&state[STORED_KEY], &settings[KEY_HELPER]];
    places.extend(KEY_VARIABLES.iter().map(|name| &settings["env"][name]));
    let mut texts = places.into_iter().filter_map(Value::as_str);
    texts.any(|text| !text.trim().is_empty())
}

/// The helper runs outside, with what it has when the user runs Claude Code.
fn key_command(helper: &str, request: &ConfinementRequest, declared: &Environment) -> KeyCommand {
    let mut environment = (*request.sandbox.environment).clone();
    environment.extend(declared.clone());
    let millis = environment.get(KEY_LIFETIME_VARIABLE);
    let millis = millis.and_then(|text| text.parse().ok());
    let lifetime = millis.map_or(USUAL_KEY_LIFETIME, Duration::from_millis);
    KeyCommand::new(KEY_HELPER, helper, environment, lifetime)
}

fn scripts_of_hooks(settings: &Value, variables: &Environment) -> Vec<PathBuf> {
    let events = settings["hooks"].as_object().into_iter().flatten();
    let matchers = events.filter_map(|(_, list)| list.as_array()).flatten();
    let hooks = matchers.filter_map(|matcher| matcher["hooks"].as_array());
    let commands = hooks.flatten().filter_map(|hook| hook["command"].as_str());
    let files = commands.flat_map(|command| files_in_command(command, variables));
    files.filter(|file| is_script(file)).collect()
}

fn read_settings(variables: &Environment) -> Option<Value> {
    read_json(&program_folder(Adapter::Claude, variables)?.join(SETTINGS_FILE))
}

fn read_state(variables: &Environment) -> Option<Value> {
    let folder = variables
        .get("CLAUDE_CONFIG_DIR")
        .or(variables.get("HOME"))?;
    let mut state = read_json(&Path::new(folder).join(STATE_FILE))?;
    state
        .as_object_mut()?
        .retain(|key, _| !PRIVATE_STATE.contains(&key.as_str()));
    Some(state)
}

/// Claude Code goes on without a file that isn't JSON, so the agent gets no copy of one.
fn read_json(file: &Path) -> Option<Value> {
    serde_json::from_str(&decode(&fs::read(file).ok()?).text).ok()
}

/// The hosts of the cloud that the model is reached through, if any. Earlier variables win.
fn cloud_hosts(layers: &[&Environment]) -> Vec<HostRule> {
    let variable = |name: &str| layers.iter().find_map(|variables| variables.get(name));
    let mut hosts = Vec::new();
    if variable("CLAUDE_CODE_USE_BEDROCK").is_some() {
        let region = variable("AWS_REGION").map_or("us-east-1", String::as_str);
        for service in ["bedrock-runtime", "bedrock", "sts", "oidc", "portal.sso"] {
            hosts.push(format!("{service}.{region}.amazonaws.com"));
        }
    }
    if variable("CLAUDE_CODE_USE_VERTEX").is_some() {
        let region = variable("CLOUD_ML_REGION").map_or("us-east5", String::as_str);
        hosts.push(format!("{region}-aiplatform.googleapis.com"));
        hosts.extend(["aiplatform", "oauth2"].map(|name| format!("{name}.googleapis.com")));
    }
    if let Some(resource) = variable("ANTHROPIC_FOUNDRY_RESOURCE") {
        hosts.push(format!("{resource}.services.ai.azure.com"));
    }
    hosts.iter().map(|host| HostRule::new(host, None)).collect()
}
