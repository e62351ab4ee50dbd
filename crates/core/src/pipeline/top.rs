//! Reads the top level of a pipeline file.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::Duration;

use super::agents::Agents;
use super::contract::Contracts;
use super::delegation::{Graft, Setting};
use super::expansion::weight;
use super::fanout::Declared;
use super::mistake::UnplacedDiagnostic;
use super::reader::{Fields, Reader};
use super::yaml::{Kind, Value};
use super::{
    AdHocGoal, Budget, DEFAULTS_FILE, Definition, Folders, Node, Notify, Pipeline, SandboxSpec,
    nodes, param_variable, roles,
};

pub const NOTIFY_KEYS: &[&str] = &["run", "timeout"];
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
    "x-",
];

/// Notes in the definition which of the base's folders it used.
pub fn pipeline(
    reader: &mut Reader,
    definition: &mut Definition,
    list: Folders,
    graft: Option<&mut Graft>,
) -> Option<Pipeline> {
    let root = reader.file(&definition.file, None)?;
    let entries = reader.entries(&root, "a pipeline")?;
    let top = Fields {
        entries,
        place: root.place,
    };
    if let Some(value) = top.get("version") {
        let version = reader.text(value)?;
        if !matches!(version.as_str(), "1" | "1.0") {
            let message = format!("this gatework reads pipelines of version 1, not `{version}`");
            return reader.fail(value.place, message);
        }
    }
    if top.get("checks").is_some() && top.get("nodes").is_none() {
        let note = UnplacedDiagnostic::at(root.place, "this file is a contract, not a pipeline");
        reader.note(note.hint(Some("give the pipeline that names it")));
        return None;
    }
    reader.fields(&root, "a pipeline", KEYS);

    let stem = Path::new(&definition.file)
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .to_string();
    let name = top
        .get("name")
        .and_then(|value| reader.filled(value, "`name`"));
    let written = top.get("objective").and_then(|value| reader.word(value));
    let objective = match definition.objective.clone() {
        Some(given) => reader.fits(given, None, "the objective"),
        None => written.map(|text| text.trim().into()),
    };
    reader.params = params(reader, top.get("params"), &definition.params);
    let objective_bytes = objective.as_ref().map_or(0, String::len);
    let params_bytes = reader
        .params
        .iter()
        .map(|(name, text)| weight(name.len() + text.len()))
        .sum();
    let concurrency = reader
        .number(top.get("concurrency"), 1..=10_000)
        .unwrap_or(4);
    let budget = Budget::read(reader, top.get("budget"));
    let remembers = reader
        .choice(
            top.get("memory"),
            &[
                ("on", true),
                ("off", false),
                ("true", true),
                ("false", false),
            ],
        )
        .unwrap_or(true);
    let notify = top.get("notify").and_then(|value| notify(reader, value));
    let (sandbox, sandbox_bytes) =
        reader.measure(|reader| SandboxSpec::default().merged(reader, top.get("sandbox")));
    let shared = [
        ("objective", objective_bytes),
        ("params", params_bytes),
        ("sandbox", sandbox_bytes),
    ];
    let shared = shared.map(|(key, bytes)| (top.get(key).map(|value| value.place), bytes));
    let agents = Agents::read(reader, top.get("agents"));

    let defaults = top
        .get("defaults")
        .and_then(|value| reader.fields(value, "`defaults`", nodes::KEYS));
    let entries = match (&definition.sentence, top.get("nodes")) {
        (Some(sentence), None) => sentence.entries(reader, defaults.as_ref(), &agents),
        (Some(_), Some(value)) => reader.fail(
            value.place,
            format!("{DEFAULTS_FILE} holds defaults, and no `nodes`"),
        ),
        (None, Some(value)) => reader.entries(value, "`nodes`"),
        (None, None) => Some(Default::default()),
    };
    if entries.as_ref().is_some_and(|entries| entries.is_empty())
        && definition.file != DEFAULTS_FILE
    {
        reader.note(UnplacedDiagnostic::at(
            top.written("nodes").map_or(top.place, |value| value.place),
            "the pipeline has no `nodes`",
        ));
    }
    let declared = Declared::new(
        reader,
        &entries.unwrap_or_default(),
        defaults.as_ref(),
        list,
    );
    definition.folders = declared.folders.clone();
    let mut contracts = Contracts::new(sandbox.into(), &declared, &agents);
    contracts.shared = shared.into();
    let mut nodes = nodes::read(
        reader,
        &declared,
        nodes::KEYS,
        defaults.as_ref(),
        &mut contracts,
    );
    match (&definition.sentence, nodes.as_deref_mut()) {
        (Some(sentence), Some([node])) => sentence.apply(reader, node),
        // With no node, nothing else would read the default contract.
        (None, Some([])) => drop(
            defaults
                .as_ref()
                .and_then(|defaults| contracts.read(reader, defaults.get("contract")?)),
        ),
        _ => {}
    }
    let assembly = top.get("assembly").and_then(|value| {
        match reader
            .fields(value, "`assembly`", &["contract"])?
            .get("contract")
        {
            Some(contract) => contracts.read(reader, contract),
            None => reader.fail(value.place, "`assembly` has no `contract`"),
        }
    });
    if assembly
        .iter()
        .flat_map(|contract| &contract.checks)
        .any(|check| check.fails_before)
    {
        reader.warn("`fails_before` has no effect in the assembly's contract");
    }
    let nodes = nodes?;
    let reviewers = assembly.iter().flat_map(|contract| contract.reviewers());
    let agents = agents.only_with(nodes.iter().flat_map(Node::all_agents).chain(reviewers));
    let mut pipeline = Pipeline {
        name: definition
            .sentence
            .as_ref()
            .map(AdHocGoal::name)
            .or(name)
            .unwrap_or(stem),
        objective,
        params: reader.params.clone(),
        concurrency,
        remembers,
        budget,
        notify,
        agents: agents.declared.values().flatten().cloned().collect(),
        nodes,
        assembly,
        files: Vec::new(),
        warnings: std::mem::take(&mut reader.warnings),
    };
    roles::check(reader, &pipeline);
    if let Some(graft) = graft {
        let shared_bytes = objective_bytes + params_bytes + sandbox_bytes;
        let setting = Setting {
            agents: &agents,
            defaults: defaults.as_ref(),
            shared_bytes,
        };
        graft.onto(reader, &mut pipeline, &setting);
    }
    Some(pipeline)
}

/// A command alone will do.
fn notify(reader: &mut Reader, value: &Value) -> Option<Notify> {
    let mut timeout = Duration::from_secs(30);
    let run = if matches!(value.kind, Kind::Map(_)) {
        let fields = reader.fields(value, "`notify`", NOTIFY_KEYS)?;
        timeout = reader.duration(fields.get("timeout")).unwrap_or(timeout);
        fields
            .get("run")
            .cloned()
            .or_else(|| reader.fail(value.place, "`notify` has no `run`"))?
    } else {
        value.clone()
    };
    Some(Notify {
        run: reader.command(&run)?,
        timeout,
    })
}

fn params(
    reader: &mut Reader,
    value: Option<&Value>,
    given: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let (mut params, mut variables) = (BTreeMap::new(), HashMap::new());
    for entry in value
        .and_then(|value| reader.entries(value, "`params`"))
        .unwrap_or_default()
        .iter()
    {
        let name = &entry.key;
        if name.is_empty()
            || !name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        {
            let rule = "use ASCII letters, digits, `_` and `-`";
            reader.note(UnplacedDiagnostic::at(
                entry.place,
                format!("bad name for a param, `{name}`: {rule}"),
            ));
        }
        let variable = param_variable(name);
        if let Some(other) = variables.insert(variable.clone(), name.clone()) {
            reader.note(UnplacedDiagnostic::at(
                entry.place,
                format!("`{other}` and `{name}` are both {variable}"),
            ));
        }
        params.insert(
            name.to_string(),
            reader.word(&entry.value).unwrap_or_default(),
        );
    }
    for (name, value) in given {
        if !params.contains_key(name) {
            reader.unknown(None, "param", name, params.keys().map(String::as_str));
        } else if let Some(value) = reader.fits(value.clone(), None, &format!("param `{name}`")) {
            params.insert(name.clone(), value);
        }
    }
    params
}
