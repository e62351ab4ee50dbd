//! What a confined Codex needs.

use std::fs;
use std::path::Path;

use anyhow::Result;
use gatework_core::environment::Environment;
use gatework_core::pipeline::Adapter;
use gatework_core::text::decode;
use serde_json::json;
use toml::{Table, Value};

use super::ConfinementRequest;
use super::program::{ProgramFolder, ProgramNeeds, entries_of};
use crate::agent::program_folder;
use crate::network::{ModelRoute, hosts_in_addresses, rules};
use crate::shell::path_text;

pub const LOGIN_FILE: &str = "auth.json";
const SETTINGS_FILE: &str = "config.toml";
const SHARED_FOLDERS: &[&str] = &[
    "agents",
    "hooks",
    "hooks.json",
    "plugins",
    "prompts",
    "rules",
];
const SKILLS: &str = "skills";
/// Codex writes its own skills into this folder among the user's, so the agent's is private.
const BUILT_IN_SKILLS: &str = ".system";
/// Codex also takes skills from this folder of the home.
const SKILLS_IN_HOME: &str = ".agents/skills";

const HOSTS: &[&str] = &["api.openai.com", "auth.openai.com", "chatgpt.com"];
const OWN_PROVIDER: &str = "openai";
const USUAL_BASE_URL: &str = "https://api.openai.com/v1";
const BASE_URL_VARIABLE: &str = "OPENAI_BASE_URL";
/// The providers of local models that Codex knows without any settings.
const LOCAL_PROVIDERS: [(&str, &str); 2] = [
    ("ollama", "http://localhost:11434"),
    ("lmstudio", "http://localhost:1234"),
];
const MODEL_PATHS: &[&str] = &[
    "/responses",
    "/responses/compact",
    "/chat/completions",
    "/models",
];
const SEARCH_PATH: &str = "/alpha/search";
const CODEX_KEY: &str = "CODEX_API_KEY";
const OPENAI_KEY: &str = "OPENAI_API_KEY";
/// These turn off what OpenAI would fetch for the agent, and traffic that would be refused.
const WITHOUT_NETWORK: &[&str] = &[
    r#"web_search="disabled""#,
    "features.apps=false",
    "check_for_update_on_startup=false",
    "analytics.enabled=false",
];
/// With plugins on, Codex fetches their catalogue from GitHub at each start.
const WITHOUT_PLUGINS: &str = "features.plugins=false";

pub fn needs(
    request: &ConfinementRequest,
    variables: &mut Environment,
    proxy: &str,
) -> Result<ProgramNeeds> {
    let folder = program_folder(Adapter::Codex, variables);
    let mut files = CodexFiles::read(folder.as_deref());
    let words = [request.agent.run.argv(), request.agent.args.clone()].concat();
    let settings = Settings::new(&words, &files.settings);
    let provider = settings.text(&["model_provider"]).unwrap_or(OWN_PROVIDER);
    let base_url = settings.base_url(provider, variables);

    let mut paths = MODEL_PATHS.to_vec();
    if request.access.opens_network() {
        paths.push(SEARCH_PATH);
    }
    let mut model = ModelRoute::new(&base_url, &paths)?;
    files.hide_keys(&mut model, &settings, provider, variables)?;
    // A key that Codex won't use has no business inside, unless the pipeline gives it by name.
    for name in [CODEX_KEY, OPENAI_KEY].map(String::from) {
        let agent = &request.agent;
        let is_named = agent.pass_env.contains(&name) || agent.env.contains_key(&name);
        if !is_named && !model.keys().any(|(hidden, _)| *hidden == name) {
            variables.remove(&name);
        }
    }

    let mut needs = ProgramNeeds {
        hosts: rules(HOSTS),
        ..ProgramNeeds::default()
    };
    for address in [base_url.as_str()]
        .into_iter()
        .chain(settings.other_addresses())
    {
        needs.hosts.extend(hosts_in_addresses(address));
    }
    let mut overrides = Vec::new();
    if model.has_keys() {
        let inner = model.base_url_at(proxy);
        overrides.push(match provider {
            OWN_PROVIDER => format!("openai_base_url={}", json!(inner)),
            _ => format!("model_providers.{provider}.base_url={}", json!(inner)),
        });
        if variables.get(BASE_URL_VARIABLE) == Some(&base_url) {
            needs.own_variables.insert(BASE_URL_VARIABLE.into(), inner);
        }
        needs.model = Some(model);
    }
    if !request.access.opens_network() {
        overrides.extend(WITHOUT_NETWORK.iter().map(ToString::to_string));
        if settings.get(&["plugins"]).is_none() {
            overrides.push(WITHOUT_PLUGINS.into());
        }
    }
    for setting in overrides {
        needs.arguments.extend(["-c".into(), setting]);
    }
    if let Some(path) = folder {
        needs
            .own_variables
            .insert("CODEX_HOME".into(), path_text(&path));
        needs.folder = Some(files.into_folder(&path, variables));
    }
    Ok(needs)
}

/// Returns the variable that the user's settings tell Codex to take its key from, if they name one.
pub fn codex_key_variable(environment: &Environment) -> Option<String> {
    let files = CodexFiles::read(program_folder(Adapter::Codex, environment).as_deref());
    let settings = Settings::new(&[], &files.settings);
    let provider = settings.text(&["model_provider"])?;
    settings
        .text(&["model_providers", provider, "env_key"])
        .map(String::from)
}

/// The files of Codex's folder that the agent gets copies of.
#[derive(Default)]
struct CodexFiles {
    /// The name and the text of each file of settings.
    settings: Vec<(String, String)>,
    login: serde_json::Value,
    /// The login is an API key, which the copy has a placeholder for.
    is_login_hidden: bool,
}

impl CodexFiles {
    fn read(folder: Option<&Path>) -> Self {
        let mut files = Self::default();
        for file in folder.map(entries_of).unwrap_or_default() {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            let read = || fs::read(&file).map(|bytes| decode(&bytes).text.to_string());
            if name == LOGIN_FILE {
                files.login = serde_json::from_str(&read().unwrap_or_default()).unwrap_or_default();
            } else if name.ends_with(SETTINGS_FILE) {
                files
                    .settings
                    .extend(read().map(|text| (name.to_string(), text)));
            }
        }
        files
    }

    /// Hides each key that Codex would send to this provider.
    fn hide_keys(
        &mut self,
        model: &mut ModelRoute,
        settings: &Settings,
        provider: &str,
        variables: &mut Environment,
    ) -> Result<()> {
        let of_provider = |key: &str| settings.get(&["model_providers", provider, key]);
        if let Some(Value::String(name)) = of_provider("env_key") {
            return model.hide_variable(variables, name);
        }
        if let Some(Value::String(token)) = of_provider("experimental_bearer_token") {
            let placeholder = model.hide("experimental_bearer_token", token)?;
            for (_, text) in self.settings.iter_mut().filter(|_| !token.is_empty()) {
                *text = text.replace(token, &placeholder);
            }
            return Ok(());
        }
        let uses_login = of_provider("requires_openai_auth").and_then(Value::as_bool);
        if provider != OWN_PROVIDER && uses_login != Some(true) {
            return Ok(());
        }
        model.hide_variable(variables, CODEX_KEY)?;
        let is_subscription = match self.login["auth_mode"].as_str() {
            Some(mode) => mode != "apikey",
            None => self.login["tokens"].is_object() && self.login[OPENAI_KEY].is_null(),
        };
        if !is_subscription {
            model.hide_variable(variables, OPENAI_KEY)?;
            if let Some(serde_json::Value::String(key)) = self.login.get_mut(OPENAI_KEY) {
                *key = model.hide(LOGIN_FILE, key)?;
                self.is_login_hidden = true;
            }
        }
        Ok(())
    }

    fn into_folder(self, path: &Path, variables: &Environment) -> ProgramFolder {
        let settings = self.settings.into_iter();
        let mut copies: Vec<_> = settings
            .map(|(name, text)| (name, text.into_bytes()))
            .collect();
        if self.is_login_hidden {
            copies.push((LOGIN_FILE.into(), self.login.to_string().into_bytes()));
        }
        let mut shared: Vec<_> = SHARED_FOLDERS.iter().map(Into::into).collect();
        let skills = entries_of(&path.join(SKILLS)).into_iter();
        shared.extend(skills.filter(|skill| !skill.ends_with(BUILT_IN_SKILLS)));
        shared.extend(
            variables
                .get("HOME")
                .map(|home| Path::new(home).join(SKILLS_IN_HOME)),
        );
        ProgramFolder {
            path: path.into(),
            copies,
            shared,
            conversations: "sessions",
            login: (!self.is_login_hidden).then_some(LOGIN_FILE),
        }
    }
}

/// Codex's settings, from its arguments and its files. An earlier table wins.
struct Settings(Vec<Table>);

impl Settings {
    /// `words` are those of Codex's command.
    fn new(words: &[String], files: &[(String, String)]) -> Self {
        let file = |wanted: &str| {
            let (_, text) = files.iter().find(|(name, _)| name == wanted)?;
            text.parse::<Table>().ok()
        };
        let overrides = values_of(words, "-c", "--config").into_iter().rev();
        let mut settings = Self(overrides.filter_map(parse_override).collect());
        let overridden = settings.0.len();
        settings.0.extend(file(SETTINGS_FILE));
        let named = values_of(words, "-p", "--profile").pop();
        if let Some(profile) = named.or(settings.text(&["profile"])) {
            let section = settings
                .get(&["profiles", profile])
                .and_then(Value::as_table);
            let table = file(&format!("{profile}.{SETTINGS_FILE}")).or(section.cloned());
            settings.0.splice(overridden..overridden, table);
        }
        settings
    }

    fn get(&self, keys: &[&str]) -> Option<&Value> {
        let (first, others) = keys.split_first()?;
        self.0.iter().find_map(|table| {
            others
                .iter()
                .try_fold(table.get(*first)?, |value, key| value.get(key))
        })
    }

    fn text(&self, keys: &[&str]) -> Option<&str> {
        self.get(keys)?.as_str()
    }

    fn base_url(&self, provider: &str, variables: &Environment) -> String {
        let declared = if provider == OWN_PROVIDER {
            let variable = variables
                .get(BASE_URL_VARIABLE)
                .filter(|url| !url.is_empty());
            self.text(&["openai_base_url"])
                .or(variable.map(String::as_str))
        } else {
            let local = LOCAL_PROVIDERS.iter().find(|(name, _)| *name == provider);
            self.text(&["model_providers", provider, "base_url"])
                .or(local.map(|(_, url)| *url))
        };
        declared.unwrap_or(USUAL_BASE_URL).into()
    }

    /// The addresses of the MCP servers, and of ChatGPT if that is another than the usual.
    fn other_addresses(&self) -> Vec<&str> {
        let lists = self
            .0
            .iter()
            .filter_map(|table| table.get("mcp_servers")?.as_table());
        let servers = lists.flat_map(Table::values);
        let addresses = servers.filter_map(|server| server.get("url")?.as_str());
        addresses.chain(self.text(&["chatgpt_base_url"])).collect()
    }
}

/// Returns the value of each use of an option, in order.
fn values_of<'a>(words: &'a [String], short: &str, long: &str) -> Vec<&'a str> {
    let mut values = Vec::new();
    for (index, word) in words.iter().enumerate() {
        if word == short || word == long {
            values.extend(words.get(index + 1).map(String::as_str));
        } else {
            values.extend(word.strip_prefix(&format!("{long}=")));
        }
    }
    values
}

/// As in Codex, a value that isn't TOML is text.
fn parse_override(setting: &str) -> Option<Table> {
    let (key, value) = setting.split_once('=')?;
    let as_text = || format!("{key}={}", json!(value.trim())).parse().ok();
    setting.parse().ok().or_else(as_text)
}
