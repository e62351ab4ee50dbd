//! Reads a pipeline's agents.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::mistake::UnplacedDiagnostic;
use super::reader::{Fields, Reader};
use super::yaml::{Value, YamlEntry};
use super::{Command, Price, nodes};

pub const KEYS: &[&str] = &[
    "use",
    "run",
    "model",
    "args",
    "env",
    "pass_env",
    "isolation",
    "price",
    "silence",
];
const ADAPTERS: &[(&str, Adapter)] = &[
    ("claude", Adapter::Claude),
    ("codex", Adapter::Codex),
    ("acp", Adapter::Acp),
];
const OWN_VARIABLES: &[&str] = &[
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
/// Longer than the ten minutes that Claude Code lets one command run.
const SILENCE: Duration = Duration::from_secs(15 * 60);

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
    pub price: Option<Price>,
    /// How long it may print nothing.
    pub silence: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Adapter {
    Script,
    Claude,
    Codex,
    Acp,
}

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
    fn plain(name: &str, adapter: Adapter, run: Command) -> Self {
        Self {
            name: name.into(),
            adapter,
            run,
            args: Vec::new(),
            model: None,
            env: BTreeMap::new(),
            pass_env: Vec::new(),
            isolation: Isolation::Auto,
            price: None,
            silence: (adapter != Adapter::Script).then_some(SILENCE),
        }
    }

    /// A script is taken at its word: it may write its cost to a file.
    pub fn tells_cost(&self) -> bool {
        matches!(self.adapter, Adapter::Script | Adapter::Claude) || self.price.is_some()
    }
}

/// The agents that may be named.
#[derive(Clone, Default)]
pub struct Agents {
    /// None stands for one that is declared with a mistake.
    pub declared: BTreeMap<String, Option<Arc<Agent>>>,
    /// Those that need no declaration.
    built_in: BTreeMap<&'static str, Arc<Agent>>,
}

impl Agents {
    pub fn read(reader: &mut Reader, value: Option<&Value>) -> Self {
        let entries = value
            .and_then(|value| reader.entries(value, "`agents`"))
            .unwrap_or_default();
        let declared = entries
            .iter()
            .map(|entry| (entry.key.to_string(), agent(reader, entry).map(Arc::new)));
        let built_in = ADAPTERS.iter().filter_map(|(name, adapter)| {
            Some((
                *name,
                Agent::plain(name, *adapter, program(*adapter)?).into(),
            ))
        });
        Self {
            declared: declared.collect(),
            built_in: built_in.collect(),
        }
    }

    pub fn find(&self, reader: &mut Reader, value: &Value) -> Option<Arc<Agent>> {
        let name = reader.text(value)?;
        if let Some(agent) = self.declared.get(&name) {
            return agent.clone();
        }
        let agent = self.built_in.get(&*name).cloned();
        if agent.is_none() {
            let mut known = BTreeSet::new();
            if reader.still_suggests() {
                known.extend(self.declared.keys().map(String::as_str));
                known.extend(self.built_in.keys());
            }
            reader.unknown(value.place, "agent", &name, known);
        }
        agent
    }

    /// Those that the pipeline declares or names. A delegated plan may use no other.
    pub fn only_with<'a>(&self, named: impl Iterator<Item = &'a Arc<Agent>>) -> Self {
        let mut declared = self.declared.clone();
        declared.extend(named.map(|agent| (agent.name.clone(), Some(agent.clone()))));
        Self {
            declared,
            built_in: BTreeMap::new(),
        }
    }
}

fn program(adapter: Adapter) -> Option<Command> {
    match adapter {
        Adapter::Claude => Some(Command::Exec(vec!["claude".into()])),
        Adapter::Codex => Some(Command::Exec(vec!["codex".into()])),
        Adapter::Script | Adapter::Acp => None,
    }
}

fn agent(reader: &mut Reader, entry: &YamlEntry) -> Option<Agent> {
    nodes::check_name(reader, entry, "an agent");
    let fields = reader.fields(&entry.value, "an agent", KEYS)?;
    let adapter = match fields.get("use") {
        Some(value) => reader.choice(Some(value), ADAPTERS),
        // So that `claude: {model: opus}` does what it says.
        None if fields.get("run").is_none() && matches!(&*entry.key, "claude" | "codex") => {
            ADAPTERS
                .iter()
                .find(|(name, _)| *name == &*entry.key)
                .map(|(_, adapter)| *adapter)
        }
        None => Some(Adapter::Script),
    };
    let isolations = [
        Isolation::Auto,
        Isolation::None,
        Isolation::Bubblewrap,
        Isolation::Container,
    ];
    let isolation = reader.choice(
        fields.get("isolation"),
        &isolations.map(|kind| (kind.name(), kind)),
    );
    let model = fields
        .get("model")
        .and_then(|value| reader.filled(value, "`model`"));
    let args = reader.each(fields.get("args"), Reader::word);
    let env = reader.env(fields.get("env"));
    let pass_env = reader.variable_names(fields.get("pass_env"));
    for name in pass_env.iter().chain(env.keys()) {
        let problem = match name {
            _ if name.contains('*') => "isn't a variable's name; list each one",
            _ if OWN_VARIABLES.contains(&name.trim_start_matches("GATEWORK_"))
                && name.starts_with("GATEWORK_") =>
            {
                "is set by gatework"
            }
            _ if env.contains_key(name) && pass_env.contains(name) => {
                "is in both `env` and `pass_env`"
            }
            _ => continue,
        };
        reader.note(UnplacedDiagnostic::at(
            entry.place,
            format!("`{name}` {problem}"),
        ));
    }
    if let [only] = &args[..]
        && only.starts_with('-')
        && only
            .split('=')
            .next()
            .is_some_and(|flag| flag.contains(' '))
    {
        reader.warn(&format!(
            "`{only}` is one argument of agent `{}`; write `args` as a list",
            entry.key
        ));
    }
    let price = fields
        .get("price")
        .and_then(|value| Price::read(reader, value));
    let silence = reader.duration(fields.get("silence"));
    let run = command(reader, entry, &fields, adapter?)?;
    let plain = Agent::plain(&entry.key, adapter?, run);
    let (isolation, silence) = (
        isolation.unwrap_or(plain.isolation),
        silence.or(plain.silence),
    );
    Some(Agent {
        args,
        model,
        env,
        pass_env,
        isolation,
        price,
        silence,
        ..plain
    })
}

fn command(
    reader: &mut Reader,
    entry: &YamlEntry,
    fields: &Fields,
    adapter: Adapter,
) -> Option<Command> {
    let run = match (fields.get("run"), program(adapter)) {
        (Some(run), _) => reader.command(run),
        (None, Some(program)) => Some(program),
        (None, None) => {
            let hint = match adapter {
                Adapter::Acp => {
                    "give the command that speaks the protocol, as in `run: gemini --acp`"
                }
                _ => "give a command, or `use: claude`, `codex` or `acp`",
            };
            let note =
                UnplacedDiagnostic::at(entry.place, format!("agent `{}` has no `run`", entry.key));
            reader.note(note.hint(Some(hint)));
            return None;
        }
    };
    for key in ["model", "args"]
        .into_iter()
        .filter(|_| adapter == Adapter::Script)
    {
        if let Some(value) = fields.get(key) {
            let note =
                UnplacedDiagnostic::at(value.place, format!("`{key}` is for an agent with `use`"));
            reader.note(note.hint(Some("put it into the command")));
        }
    }
    run
}
