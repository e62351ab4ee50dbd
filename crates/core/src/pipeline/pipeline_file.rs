//! Reads the top-level keys of a pipeline file, and puts the pipeline together.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::agents::Agents;
use super::contract_reader::{ContractReader, SharedValue};
use super::delegation::{DelegatedPlans, Inherited};
use super::expansion::weight;
use super::for_each::DeclaredNodes;
use super::reader::{EXTENSION_PREFIX, Fields, Reader};
use super::yaml::{Value, YamlEntry};
use super::{
    Budget, Contract, DEFAULTS_FILE, Definition, ListFolders, Node, Notify, Pipeline, SandboxSpec,
    consistency, given_work, nodes, params,
};

pub const KEYS: &[&str] = &[
    "version",
    "name",
    "objective",
    "params",
    "concurrency",
    "budget",
    "memory",
    "notify",
    "sandbox",
    "defaults",
    "agents",
    "nodes",
    "assembly",
    EXTENSION_PREFIX,
];
pub const NOTIFY_KEYS: &[&str] = &["run", "timeout"];
pub const ON_OR_OFF: &[(&str, bool)] = &[
    ("on", true),
    ("off", false),
    ("true", true),
    ("false", false),
];
const DEFAULT_CONCURRENCY: usize = 4;
const DEFAULT_NOTIFY_TIMEOUT: Duration = Duration::from_secs(30);

/// Reads the definition's pipeline file, and records in the definition which of the base's folders
/// a `for_each` matched.
pub fn read(
    reader: &mut Reader,
    definition: &mut Definition,
    list_folders: ListFolders,
    plans: Option<&mut DelegatedPlans>,
) -> Option<Pipeline> {
    if let Some(goal) = &definition.sentence {
        reader.withheld = goal.withheld;
    }
    let fields = read_root(reader, &definition.file)?;
    let mut pipeline = read_settings(reader, &fields, definition);
    let (sandbox, sandbox_bytes) =
        reader.measure(|reader| SandboxSpec::default().merged(reader, fields.get("sandbox")));
    let shared = shared_values(&fields, &pipeline, sandbox_bytes);
    let shared_bytes = shared.iter().map(|value| value.bytes).sum();
    let mut agents = Agents::read(reader, fields.get("agents"));
    if let Some(text) = &definition.shared_agents {
        agents.add_shared(text);
    }
    let defaults = fields
        .get("defaults")
        .and_then(|value| reader.fields(value, "`defaults`", nodes::KEYS));
    let defaults = defaults.as_ref();

    let entries = node_entries(reader, &fields, definition, defaults, &agents).unwrap_or_default();
    let declared = DeclaredNodes::new(reader, &entries, defaults, list_folders);
    definition.folders = declared.matched_folders.clone();
    let mut contracts = ContractReader::new(sandbox.into(), &declared, &agents, shared);
    let nodes = read_nodes(reader, definition, &declared, defaults, &mut contracts);
    pipeline.assembly = fields
        .get("assembly")
        .and_then(|value| read_assembly(reader, value, &mut contracts));
    pipeline.nodes = nodes?;
    if let Some(tree) = definition.given_work() {
        given_work::adapt(reader, &mut pipeline, tree);
    }

    let of_nodes = pipeline.nodes.iter().flat_map(Node::all_agents);
    let of_assembly = pipeline.assembly.iter().flat_map(|it| it.reviewers());
    let agents = agents.declared_or_named(of_nodes.chain(of_assembly));
    pipeline.agents = agents.declared.values().flatten().cloned().collect();
    pipeline.warnings = std::mem::take(&mut reader.warnings);
    consistency::validate(reader, &pipeline);

    if let Some(plans) = plans {
        let inherited = Inherited {
            agents: &agents,
            defaults,
            shared_bytes,
        };
        plans.add_to(reader, &mut pipeline, &inherited);
    }
    Some(pipeline)
}

/// A contract, or a pipeline of another version, gets one diagnostic rather than one for each key.
fn read_root(reader: &mut Reader, file: &str) -> Option<Fields> {
    let root = reader.file(file, None)?;
    let fields = Fields {
        entries: reader.entries(&root, "a pipeline")?,
        span: root.span,
    };
    if let Some(value) = fields.get("version") {
        let version = reader.text(value)?;
        if !matches!(version.as_str(), "1" | "1.0") {
            let message = format!("this gatework reads pipelines of version 1, not `{version}`");
            return reader.fail(value.span, message);
        }
    }
    if fields.get("checks").is_some() && fields.get("nodes").is_none() {
        let message = "this file is a contract, not a pipeline";
        reader.report_with_hint(root.span, message, "give the pipeline that names it");
        return None;
    }
    // This is called only to report unknown keys.
    reader.fields(&root, "a pipeline", KEYS);
    Some(fields)
}

/// Reads the keys that apply to the whole goal, into a pipeline that has no agents or nodes yet.
fn read_settings(reader: &mut Reader, fields: &Fields, definition: &Definition) -> Pipeline {
    let name = read_name(reader, fields, definition);
    let objective = read_objective(reader, fields, definition);
    reader.params = params::read(reader, fields.get("params"), &definition.params);
    let concurrency = reader.number(fields.get("concurrency"), 1..=10_000);
    let budget = Budget::read(reader, fields.get("budget"));
    let memory = reader.choice(fields.get("memory"), ON_OR_OFF);
    let notify = fields
        .get("notify")
        .and_then(|value| read_notify(reader, value));
    Pipeline {
        name,
        objective,
        params: reader.params.clone(),
        concurrency: concurrency.unwrap_or(DEFAULT_CONCURRENCY),
        remembers: memory.unwrap_or(true),
        budget,
        notify,
        agents: Vec::new(),
        nodes: Vec::new(),
        assembly: None,
        files: Vec::new(),
        defaults_files: Vec::new(),
        known_failures: Arc::default(),
        warnings: Vec::new(),
    }
}

fn read_name(reader: &mut Reader, fields: &Fields, definition: &Definition) -> String {
    let written = fields
        .get("name")
        .and_then(|value| reader.non_blank(value, "`name`"));
    if let Some(goal) = &definition.sentence {
        return goal.name();
    }
    let stem = Path::new(&definition.file).file_stem().unwrap_or_default();
    written.unwrap_or_else(|| stem.to_string_lossy().into())
}

fn read_objective(reader: &mut Reader, fields: &Fields, definition: &Definition) -> Option<String> {
    let written = fields
        .get("objective")
        .and_then(|value| reader.argument(value));
    match &definition.objective {
        Some(given) => reader.check_argument(given.clone(), None, "the objective"),
        None => written.map(|text| text.trim().into()),
    }
}

/// The value is a mapping, or a command alone.
fn read_notify(reader: &mut Reader, value: &Value) -> Option<Notify> {
    if !value.is_map() {
        return Some(Notify {
            run: reader.command(value)?,
            timeout: DEFAULT_NOTIFY_TIMEOUT,
        });
    }
    let fields = reader.fields(value, "`notify`", NOTIFY_KEYS)?;
    let timeout = reader.duration(fields.get("timeout"));
    let Some(run) = fields.get("run") else {
        return reader.fail(value.span, "`notify` has no `run`");
    };
    Some(Notify {
        run: reader.command(run)?,
        timeout: timeout.unwrap_or(DEFAULT_NOTIFY_TIMEOUT),
    })
}

/// Measures the top-level values that every node has, for the limit on expansion.
fn shared_values(fields: &Fields, pipeline: &Pipeline, sandbox_bytes: usize) -> Vec<SharedValue> {
    let objective_bytes = pipeline.objective.as_ref().map_or(0, String::len);
    let params_bytes = pipeline
        .params
        .iter()
        .map(|(name, text)| weight(name.len() + text.len()))
        .sum();
    let shared = |key, bytes| SharedValue {
        span: fields.get(key).map(|value| value.span),
        bytes,
    };
    vec![
        shared("objective", objective_bytes),
        shared("params", params_bytes),
        shared("sandbox", sandbox_bytes),
    ]
}

/// Returns the entries of `nodes`, or the one entry of an ad hoc goal.
fn node_entries(
    reader: &mut Reader,
    fields: &Fields,
    definition: &Definition,
    defaults: Option<&Fields>,
    agents: &Agents,
) -> Option<Rc<[YamlEntry]>> {
    let entries = match (&definition.sentence, fields.get("nodes")) {
        (Some(goal), None) => goal.node_entries(reader, defaults, agents)?,
        (Some(_), Some(nodes)) => {
            let message = format!("{DEFAULTS_FILE} holds defaults, and no `nodes`");
            return reader.fail(nodes.span, message);
        }
        (None, Some(nodes)) => reader.entries(nodes, "`nodes`")?,
        (None, None) => Rc::default(),
    };
    if entries.is_empty() && definition.file != DEFAULTS_FILE {
        let span = fields
            .get_even_null("nodes")
            .map_or(fields.span, |nodes| nodes.span);
        reader.report(span, "the pipeline has no `nodes`");
    }
    Some(entries)
}

fn read_nodes(
    reader: &mut Reader,
    definition: &Definition,
    declared: &DeclaredNodes,
    defaults: Option<&Fields>,
    contracts: &mut ContractReader,
) -> Option<Vec<Node>> {
    let mut nodes = nodes::read(reader, declared, nodes::KEYS, defaults, contracts)?;
    match (&definition.sentence, nodes.as_mut_slice()) {
        (Some(goal), [node]) => goal.apply_to(reader, node),
        (None, []) => {
            // With no node, nothing else would report what is wrong with the default contract.
            if let Some(contract) = defaults.and_then(|defaults| defaults.get("contract")) {
                contracts.read(reader, contract);
            }
        }
        _ => {}
    }
    Some(nodes)
}

fn read_assembly(
    reader: &mut Reader,
    value: &Value,
    contracts: &mut ContractReader,
) -> Option<Arc<Contract>> {
    let fields = reader.fields(value, "`assembly`", &["contract"])?;
    let Some(contract) = fields.get("contract") else {
        return reader.fail(value.span, "`assembly` has no `contract`");
    };
    let contract = contracts.read(reader, contract)?;
    if contract.checks.iter().any(|check| check.fails_before) {
        reader.warn("`fails_before` has no effect in the assembly's contract");
    }
    Some(contract)
}
