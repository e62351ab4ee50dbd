//! Reads a pipeline's agents.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::diagnostic::Span;
use super::names::check_name;
use super::reader::{Fields, Reader};
use super::yaml::{Value, YamlEntry};
use super::{Access, Command, DEFAULTS_FILE, Price, params};

pub(super) const KEYS: &[&str] = &[
    "use",
    "run",
    "model",
    "args",
    "env",
    "pass_env",
    "isolation",
    "access",
    "price",
    "silence",
];
const ADAPTERS: &[(&str, Adapter)] = &[
    ("claude", Adapter::Claude),
    ("codex", Adapter::Codex),
    ("acp", Adapter::Acp),
];
const ISOLATIONS: [Isolation; 4] = [
    Isolation::Auto,
    Isolation::None,
    Isolation::Bubblewrap,
    Isolation::Container,
];
/// gatework itself sets these variables for an agent, each with the prefix `GATEWORK_`.
const RESERVED_VARIABLES: &[&str] = &[
    "NODE",
    "ATTEMPT",
    "BRIEF",
    "HANDOFF",
    "USAGE",
    "PLAN",
    "VERDICT",
    "CALL",
    "SOCKET",
    "TOKEN",
    "OBJECTIVE",
];
/// This is longer than the ten minutes for which Claude Code lets one command run.
const DEFAULT_SILENCE: Duration = Duration::from_secs(15 * 60);

/// A program that does a node's work or reviews it.
#[derive(Debug)]
pub struct Agent {
    pub name: String,
    pub adapter: Adapter,
    pub run: Command,
    pub args: Vec<String>,
    pub model: Option<String>,
    pub env: BTreeMap<String, String>,
    pub pass_env: Vec<String>,
    pub isolation: Isolation,
    pub access: Access,
    pub price: Option<Price>,
    /// How long the program may print nothing before it is stopped.
    pub silence: Option<Duration>,
}

/// How gatework starts an agent's program and understands its output.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Adapter {
    Script,
    Claude,
    Codex,
    Acp,
}

/// How an agent is kept away from the rest of the machine.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Isolation {
    Auto,
    None,
    Bubblewrap,
    Container,
}

impl Isolation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::None => "none",
            Self::Bubblewrap => "bubblewrap",
            Self::Container => "container",
        }
    }
}

impl Agent {
    pub(super) fn with_defaults(name: &str, adapter: Adapter, run: Command) -> Self {
        let silence = match adapter {
            Adapter::Script => None,
            Adapter::Claude | Adapter::Codex | Adapter::Acp => Some(DEFAULT_SILENCE),
        };
        Self {
            name: name.into(),
            adapter,
            run,
            args: Vec::new(),
            model: None,
            env: BTreeMap::new(),
            pass_env: Vec::new(),
            isolation: Isolation::Auto,
            access: Access::default(),
            price: None,
            silence,
        }
    }

    /// A script's cost counts as known, since the script may write it to a file.
    pub(super) fn has_known_cost(&self) -> bool {
        matches!(self.adapter, Adapter::Script | Adapter::Claude) || self.price.is_some()
    }
}

/// The agents that a node or a review may name.
pub(super) struct Agents {
    /// None stands for an agent whose declaration has an error.
    pub declared: BTreeMap<String, Option<Arc<Agent>>>,
    /// These agents need no declaration: gatework's own, and those of `gatework.yaml`.
    built_in: BTreeMap<String, Arc<Agent>>,
    /// This says why the agents of `gatework.yaml` can't be read.
    shared_mistake: Option<String>,
}

impl Agents {
    pub fn read(reader: &mut Reader, value: Option<&Value>) -> Self {
        let mut declared = BTreeMap::new();
        for entry in reader.entries_or_empty(value, "`agents`").iter() {
            let agent = read_agent(reader, entry).map(Arc::new);
            declared.insert(entry.key.to_string(), agent);
        }
        let mut built_in = BTreeMap::new();
        for &(name, adapter) in ADAPTERS {
            if let Some(run) = default_command(adapter) {
                built_in.insert(
                    name.into(),
                    Arc::new(Agent::with_defaults(name, adapter, run)),
                );
            }
        }
        Self {
            declared,
            built_in,
            shared_mistake: None,
        }
    }

    /// Adds the agents that this text of `gatework.yaml` declares. A mistake in it matters only once a
    /// node names an agent that its own pipeline doesn't declare.
    pub fn add_shared(&mut self, text: &str) {
        let load = |_: &str| Ok(text.to_string());
        let mut reader = Reader::without_disk(&load);
        let shared = Self::read_shared(&mut reader);
        match reader.finish(shared) {
            Ok(shared) => {
                let declared = shared.declared.into_iter();
                self.built_in
                    .extend(declared.filter_map(|(name, agent)| Some((name, agent?))));
            }
            Err(mistakes) => self.shared_mistake = Some(mistakes.to_string()),
        }
    }

    fn read_shared(reader: &mut Reader) -> Option<Self> {
        let root = reader.file(DEFAULTS_FILE, None)?;
        let fields = Fields {
            entries: reader.entries(&root, "a pipeline")?,
            span: root.span,
        };
        reader.params = params::read(reader, fields.get("params"), &BTreeMap::new());
        Some(Self::read(reader, fields.get("agents")))
    }

    /// Returns the agent that a value names.
    pub fn find(&self, reader: &mut Reader, value: &Value) -> Option<Arc<Agent>> {
        let name = reader.text(value)?;
        if let Some(agent) = self.declared.get(&name) {
            return agent.clone();
        }
        if let Some(mistake) = &self.shared_mistake {
            let message = format!(
                "{DEFAULTS_FILE} may declare the agent `{name}`, but can't be read: {mistake}"
            );
            return reader.fail(value.span, message);
        }
        if let Some(agent) = self.built_in.get(name.as_str()) {
            return Some(agent.clone());
        }
        let mut known = BTreeSet::new();
        if reader.still_suggests() {
            known.extend(self.declared.keys().map(String::as_str));
            known.extend(self.built_in.keys().map(String::as_str));
        }
        reader.report_unknown(value.span, "agent", &name, known);
        None
    }

    /// Keeps only the agents that the pipeline declares or names. A delegated plan may use no other.
    pub fn declared_or_named<'a>(&self, named: impl Iterator<Item = &'a Arc<Agent>>) -> Self {
        let mut declared = self.declared.clone();
        for agent in named {
            declared.insert(agent.name.clone(), Some(agent.clone()));
        }
        Self {
            declared,
            built_in: BTreeMap::new(),
            shared_mistake: None,
        }
    }
}

fn default_command(adapter: Adapter) -> Option<Command> {
    match adapter {
        Adapter::Claude => Some(Command::Exec(vec!["claude".into()])),
        Adapter::Codex => Some(Command::Exec(vec!["codex".into()])),
        Adapter::Script | Adapter::Acp => None,
    }
}

fn read_agent(reader: &mut Reader, entry: &YamlEntry) -> Option<Agent> {
    check_name(reader, entry, "an agent");
    let fields = reader.fields(&entry.value, "an agent", KEYS)?;
    let adapter = read_adapter(reader, &entry.key, &fields);
    let isolations = ISOLATIONS.map(|isolation| (isolation.name(), isolation));
    let isolation = reader.choice(fields.get("isolation"), &isolations);
    let access = Access::from_yaml(reader, fields.get("access"));
    let model = fields
        .get("model")
        .and_then(|value| reader.non_blank(value, "`model`"));
    let args = reader.each(fields.get("args"), Reader::argument);
    let env = reader.env(fields.get("env"));
    let pass_env = reader.passed_variables(fields.get("pass_env"));
    check_variables(reader, entry.span, &env, &pass_env);
    warn_of_unsplit_args(reader, &entry.key, &args);
    let price = fields
        .get("price")
        .and_then(|value| Price::read(reader, value));
    let silence = reader.duration(fields.get("silence"));
    let adapter = adapter?;
    let run = read_run(reader, entry, &fields, adapter)?;
    let defaults = Agent::with_defaults(&entry.key, adapter, run);
    Some(Agent {
        args,
        model,
        env,
        pass_env,
        isolation: isolation.unwrap_or(defaults.isolation),
        access,
        price,
        silence: silence.or(defaults.silence),
        ..defaults
    })
}

fn read_adapter(reader: &mut Reader, name: &str, fields: &Fields) -> Option<Adapter> {
    if let Some(value) = fields.get("use") {
        return reader.choice(Some(value), ADAPTERS);
    }
    // The name is enough, so that `claude: {model: opus}` does what it says.
    let has_run = fields.get("run").is_some();
    Some(match name {
        "claude" if !has_run => Adapter::Claude,
        "codex" if !has_run => Adapter::Codex,
        _ => Adapter::Script,
    })
}

fn check_variables(
    reader: &mut Reader,
    span: Span,
    env: &BTreeMap<String, String>,
    pass_env: &[String],
) {
    for name in pass_env.iter().chain(env.keys()) {
        let is_reserved = name.starts_with("GATEWORK_")
            && RESERVED_VARIABLES.contains(&name.trim_start_matches("GATEWORK_"));
        let problem = if name.contains('*') {
            "isn't a variable's name; list each one"
        } else if is_reserved {
            "is set by gatework"
        } else if env.contains_key(name) && pass_env.contains(name) {
            "is in both `env` and `pass_env`"
        } else {
            continue;
        };
        reader.report(span, format!("`{name}` {problem}"));
    }
}

/// `args: --effort high` is one argument, which is seldom what was meant.
fn warn_of_unsplit_args(reader: &mut Reader, agent: &str, args: &[String]) {
    let [only] = args else {
        return;
    };
    let flag = only.split('=').next().unwrap_or_default();
    if flag.starts_with('-') && flag.contains(' ') {
        reader.warn(&format!(
            "`{only}` is one argument of agent `{agent}`; write `args` as a list"
        ));
    }
}

fn read_run(
    reader: &mut Reader,
    entry: &YamlEntry,
    fields: &Fields,
    adapter: Adapter,
) -> Option<Command> {
    let Some(value) = fields.get("run") else {
        let default = default_command(adapter);
        if default.is_none() {
            let hint = match adapter {
                Adapter::Acp => {
                    "give the command that speaks the protocol, as in `run: gemini --acp`"
                }
                _ => "give a command, or `use: claude`, `codex` or `acp`",
            };
            let message = format!("agent `{}` has no `run`", entry.key);
            reader.report_with_hint(entry.span, message, hint);
        }
        return default;
    };
    let run = reader.command(value);
    if adapter == Adapter::Script {
        for key in ["model", "args"] {
            if let Some(value) = fields.get(key) {
                let message = format!("`{key}` is for an agent with `use`");
                reader.report_with_hint(value.span, message, "put it into the command");
            }
        }
    }
    run
}
