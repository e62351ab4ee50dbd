//! Reads a pipeline's nodes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::agents::Agents;
use super::contract_reader::ContractReader;
use super::cycles::{Need, report_cycles};
use super::diagnostic::Span;
use super::expansion::weight;
use super::for_each::{DeclaredNodes, NodeInstance};
use super::glob::PathSet;
use super::names::{check_name, key_problem, nearest};
use super::reader::{Fields, Reader};
use super::yaml::{Value, YamlEntry};
use super::{Agent, Budget, Node};
use crate::record::{PERSON, WorkKind};

pub const KEYS: &[&str] = &[
    "agent",
    "task",
    "kind",
    "needs",
    "owns",
    "inputs",
    "locks",
    "contract",
    "attempts",
    "timeout",
    "approval",
    "allow_empty",
    "strays",
    "on_stale",
    "outputs",
    "for_each",
    "setup",
    "diff_from",
    "budget",
    "delegate",
    "decides",
];
const DEFAULT_ATTEMPTS: u32 = 3;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Reads every declared node, and reports cycles among them. Returns None if any can't be read.
pub fn read(
    reader: &mut Reader,
    declared: &DeclaredNodes,
    allowed_keys: &[&str],
    defaults: Option<&Fields>,
    contracts: &mut ContractReader,
) -> Option<Vec<Node>> {
    let mut nodes = Vec::new();
    let mut all_needs = Vec::new();
    for instance in &declared.instances {
        if reader.is_over_limit() {
            break;
        }
        reader.item = instance.item.clone();
        check_node_name(reader, &instance.entry);
        let Some(fields) = NodeFields::read(reader, instance, allowed_keys, defaults) else {
            nodes.push(None);
            all_needs.push(Vec::new());
            continue;
        };
        let needs = reader.each(fields.get("needs"), |reader, name| {
            Some(Need {
                nodes: declared.find(reader, name)?,
                span: name.span,
            })
        });
        nodes.push(read_node(reader, &fields, &needs, contracts));
        all_needs.push(needs);
    }
    reader.item = None;
    if reader.is_over_limit() {
        return None;
    }
    report_cycles(reader, &declared.instances, &all_needs);
    nodes.into_iter().collect()
}

fn check_node_name(reader: &mut Reader, entry: &YamlEntry) {
    check_name(reader, entry, "a node");
    if &*entry.key == PERSON {
        let message = "no node can be named `person`, which on the board means you";
        reader.report(entry.span, message);
    }
}

/// A node's own fields, with the pipeline's defaults behind them.
struct NodeFields<'a> {
    instance: &'a NodeInstance,
    own: Fields,
    defaults: Option<&'a Fields>,
}

impl<'a> NodeFields<'a> {
    fn read(
        reader: &mut Reader,
        instance: &'a NodeInstance,
        allowed_keys: &[&str],
        defaults: Option<&'a Fields>,
    ) -> Option<Self> {
        if let Some(defaults) = defaults {
            reader.count(defaults.span, defaults.entries.len() * weight(0));
        }
        Some(Self {
            instance,
            own: reader.fields(&instance.entry.value, "a node", allowed_keys)?,
            defaults,
        })
    }

    fn get(&self, key: &str) -> Option<&Value> {
        self.get_even_null(key).filter(|value| !value.is_null())
    }

    fn get_even_null(&self, key: &str) -> Option<&Value> {
        let own = self.own.get_even_null(key);
        own.or_else(|| self.defaults?.get_even_null(key))
    }

    /// Reports a missing key, unless it is misspelt and so is already reported as unknown.
    fn required(&self, reader: &mut Reader, key: &str) -> Option<&Value> {
        let value = self.get_even_null(key);
        if value.is_none() && !self.has_misspelling(reader, key) {
            let entry = &self.instance.entry;
            reader.report(entry.span, format!("node `{}` has no `{key}`", entry.key));
        }
        value
    }

    fn has_misspelling(&self, reader: &Reader, key: &str) -> bool {
        let of_defaults = self.defaults.iter().flat_map(|it| it.entries.iter());
        let entries = self.own.entries.iter().chain(of_defaults);
        let mut unknown = entries.filter(|entry| !KEYS.contains(&&*entry.key));
        if reader.still_suggests() {
            unknown.any(|entry| nearest(&entry.key, KEYS.iter().copied()) == Some(key))
        } else {
            // Comparing names is slow, so past the first diagnostics any unknown key will do.
            unknown.next().is_some()
        }
    }
}

fn read_node(
    reader: &mut Reader,
    fields: &NodeFields,
    needs: &[Need],
    contracts: &mut ContractReader,
) -> Option<Node> {
    let task = fields
        .required(reader, "task")
        .and_then(|value| reader.template(value, "`task`"));
    let agents = fields
        .required(reader, "agent")
        .and_then(|value| read_agents(reader, value, contracts.agents));
    let kind = reader.choice(fields.get("kind"), &WorkKind::ALL);
    let outputs = reader.paths(fields.get("outputs"));
    let owns = read_owns(reader, fields, &outputs);
    let contract = fields
        .required(reader, "contract")
        .and_then(|value| contracts.read(reader, value));
    let locks = read_locks(reader, fields.get("locks"));
    let drop_strays = reader.choice(fields.get("strays"), &[("fail", false), ("drop", true)]);
    let redo_on_stale = reader.choice(fields.get("on_stale"), &[("verify", false), ("redo", true)]);
    let inputs = fields.get("inputs").map(|value| reader.paths(Some(value)));
    let setup = fields.get("setup").and_then(|value| reader.command(value));
    let diff_from = fields
        .get("diff_from")
        .and_then(|value| reader.non_blank(value, "`diff_from`"));
    let attempts = reader.number(fields.get("attempts"), 1..=1000);
    let timeout = reader.duration(fields.get("timeout"));
    let approval = reader.flag(fields.get("approval"));
    let allow_empty = reader.flag(fields.get("allow_empty"));
    let budget = Budget::read(reader, fields.get("budget"));
    let delegate = reader.flag(fields.get("delegate"));
    let decides = read_decides(reader, fields.get("decides"));
    // Every key is read before any `?`, so that a problem with one key hides no other.
    Some(Node {
        name: fields.instance.name.as_str().into(),
        task: task?,
        kind: kind.unwrap_or_default(),
        given_work: None,
        issue: None,
        agents: agents?,
        needs: needed_indices(needs),
        owns: owns?,
        outputs,
        setup,
        diff_from,
        inputs,
        locks,
        contract: contract?,
        attempts: attempts.unwrap_or(DEFAULT_ATTEMPTS),
        timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
        approval: approval.unwrap_or(false),
        allow_empty: allow_empty.unwrap_or(false),
        drop_strays: drop_strays.unwrap_or(false),
        redo_on_stale: redo_on_stale.unwrap_or(false),
        budget,
        delegate: delegate.unwrap_or(false),
        decides,
        delegated: None,
        parent: None,
    })
}

fn needed_indices(needs: &[Need]) -> Vec<usize> {
    let mut indices: Vec<_> = needs.iter().flat_map(|need| need.nodes.clone()).collect();
    indices.sort_unstable();
    indices.dedup();
    indices
}

fn read_agents(reader: &mut Reader, value: &Value, agents: &Agents) -> Option<Vec<Arc<Agent>>> {
    // A bad name stays in the list as None, so that the list isn't reported as empty too.
    let found = reader.each(Some(value), |reader, name| Some(agents.find(reader, name)));
    if found.is_empty() {
        return reader.fail(value.span, "`agent` is empty");
    }
    found.into_iter().collect()
}

/// A node owns its outputs, so one that has outputs needs no `owns`.
fn read_owns(reader: &mut Reader, fields: &NodeFields, outputs: &PathSet) -> Option<PathSet> {
    if !outputs.is_empty() {
        return Some(reader.paths(fields.get("owns")).with(outputs));
    }
    let value = fields.required(reader, "owns")?;
    if value.is_empty_list() {
        return reader.fail(value.span, "`owns` is empty");
    }
    Some(reader.paths(Some(value)))
}

fn read_locks(reader: &mut Reader, value: Option<&Value>) -> Vec<String> {
    let mut locks = reader.each(value, |reader, item| {
        reader.non_blank(item, "a lock's name")
    });
    locks.sort();
    locks.dedup();
    locks
}

fn read_decides(reader: &mut Reader, value: Option<&Value>) -> BTreeMap<String, Span> {
    let keys = reader.each(value, |reader, item| {
        let key = reader.template(item, "a decision's key")?;
        match key_problem(&key) {
            Some(problem) => reader.fail(item.span, problem),
            None => Some((key, item.span)),
        }
    });
    keys.into_iter().collect()
}
