//! Adds the plans that agents wrote to a pipeline. A plan is read like a person's nodes, but it may
//! have no key that would reach outside its parent.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::agents::Agents;
use super::contract_reader::{ContractReader, SharedValue};
use super::diagnostic::{GENERATED_FILE, Span};
use super::expansion::weight;
use super::for_each::DeclaredNodes;
use super::reader::{EXTENSION_PREFIX, Fields, Reader};
use super::{Diagnostics, Node, Pipeline, consistency, nodes};
use crate::record::{Digest, NodeName};

pub const MAX_PLAN_BYTES: usize = 256 << 10;
pub const MAX_CHILDREN: usize = 100;
/// How many plans may lie one within another.
pub const MAX_LEVELS: usize = 3;

/// The keys that a node of a plan may have.
const KEYS: &[&str] = &[
    "agent",
    "task",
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
    "budget",
    "delegate",
];
/// The pipeline's defaults that a child gets.
const INHERITED_KEYS: &[&str] = &["agent", "attempts", "timeout", "strays"];

/// A plan as its parent's agent wrote it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Delegated {
    /// The parent's attempt that wrote the plan.
    pub attempt: u32,
    /// The hash of the task that the plan was written for.
    pub task: Digest,
    pub text: Arc<str>,
}

/// Each plan by the name of its parent. A parent's name sorts before those of its children.
pub type Plans = BTreeMap<NodeName, Delegated>;

/// Lists the problems of a plan that reading it doesn't find. The arguments are the pipeline
/// without the plan, the parent, the plan and its nodes.
pub(crate) type ValidatePlan = fn(&Pipeline, &Node, &Delegated, &[Node]) -> Vec<String>;

/// The plans to add to a pipeline while it is parsed.
pub(crate) struct DelegatedPlans<'a> {
    pub plans: &'a Plans,
    pub validate: ValidatePlan,
    /// After parsing, this holds the problems of each plan that was left out.
    pub refused: BTreeMap<NodeName, Diagnostics>,
}

/// What a plan's nodes get from the top level of the pipeline.
pub(super) struct Inherited<'a> {
    pub agents: &'a Agents,
    pub defaults: Option<&'a Fields>,
    /// What the objective, the params and the sandbox count for in each node.
    pub shared_bytes: usize,
}

impl DelegatedPlans<'_> {
    pub(super) fn add_to(
        &mut self,
        reader: &mut Reader,
        pipeline: &mut Pipeline,
        inherited: &Inherited,
    ) {
        reader.restart_count();
        for (name, plan) in self.plans {
            let is_parent = |node: &Node| node.name == *name && node.delegate;
            let Some(parent_index) = pipeline.nodes.iter().position(is_parent) else {
                continue;
            };
            let nodes_before = pipeline.nodes.clone();
            let parent = &nodes_before[parent_index];
            let added = reader.read_separately(|reader| {
                let children = read_children(reader, &nodes_before, parent, plan, inherited)?;
                for problem in (self.validate)(pipeline, parent, plan, &children) {
                    reader.report(None, problem);
                }
                insert_children(&mut pipeline.nodes, parent_index, children, plan.attempt);
                consistency::validate(reader, pipeline);
                Some(())
            });
            if let Err(diagnostics) = added {
                pipeline.nodes = nodes_before;
                self.refused.insert(name.clone(), diagnostics);
            }
        }
    }
}

/// Reads the nodes of a plan. Their `needs` are indices among themselves.
fn read_children(
    reader: &mut Reader,
    nodes: &[Node],
    parent: &Node,
    plan: &Delegated,
    inherited: &Inherited,
) -> Option<Vec<Node>> {
    let root = reader.parse("plan.yaml", plan.text.to_string())?;
    let fields = reader.fields(&root, "a plan", &["nodes", EXTENSION_PREFIX])?;
    let entries = match fields.get("nodes") {
        Some(value) => reader.entries(value, "`nodes`")?,
        None => Default::default(),
    };
    let count = entries.len();
    if !(1..=MAX_CHILDREN).contains(&count) {
        let message = format!("a plan has 1 to {MAX_CHILDREN} `nodes`, not {count}");
        return reader.fail(root.span, message);
    }
    let defaults = child_defaults(reader, parent, inherited.defaults, root.span)?;

    let mut declared = DeclaredNodes::new(reader, &entries, None, &|| Ok(Vec::new()));
    for instance in &mut declared.instances {
        instance.item = parent.contract.item.clone();
    }
    let shared = SharedValue {
        span: Some(root.span),
        bytes: inherited.shared_bytes + bytes_from_parent(parent, nodes),
    };
    let sandbox = parent.contract.sandbox.clone();
    let mut contracts = ContractReader::new(sandbox, &declared, inherited.agents, vec![shared]);
    contracts.plan_file = Some(root.span.file);
    let mut children = nodes::read(reader, &declared, KEYS, Some(&defaults), &mut contracts)?;

    let level = parent.lineage(nodes).count();
    let taken_names: HashSet<_> = nodes.iter().map(|node| &node.name).collect();
    for (child, instance) in children.iter_mut().zip(&declared.instances) {
        inherit_from_parent(child, parent);
        let name = &child.name;
        let span = instance.entry.span;
        if taken_names.contains(name) {
            reader.report(span, format!("there is a node `{name}` already"));
        }
        if child.delegate && level == MAX_LEVELS {
            let rule = format!("plans nest {MAX_LEVELS} levels at most");
            reader.report(span, format!("`{name}` can't delegate: {rule}"));
        }
    }
    Some(children)
}

/// Returns the pipeline's defaults that a child gets. If those name no agent, the parent's do.
fn child_defaults(
    reader: &mut Reader,
    parent: &Node,
    pipeline_defaults: Option<&Fields>,
    span: Span,
) -> Option<Fields> {
    let owners: Vec<_> = parent.agents.iter().map(|agent| &agent.name).collect();
    let fallback = serde_json::json!({"agent": owners}).to_string();
    let fallback = reader.parse(GENERATED_FILE, fallback)?;
    let fallback = reader.entries(&fallback, "the defaults")?;
    // The first entry with a key wins, so the fallback goes last.
    let entries = pipeline_defaults
        .into_iter()
        .flat_map(|defaults| defaults.entries.iter())
        .filter(|entry| INHERITED_KEYS.contains(&&*entry.key))
        .chain(fallback.iter())
        .cloned()
        .collect();
    Some(Fields { entries, span })
}

fn inherit_from_parent(child: &mut Node, parent: &Node) {
    child.name = format!("{}/{}", parent.name, child.name).as_str().into();
    child.locks.extend_from_slice(&parent.locks);
    child.locks.sort();
    child.locks.dedup();
    child.kind = parent.kind;
    child.outputs = parent.outputs.clone();
    child.setup = parent.setup.clone();
    child.diff_from = parent.diff_from.clone();
    child.redo_on_stale = parent.redo_on_stale;
}

/// Measures what each child has from its parent, for the limit on expansion. The parent's contract
/// stands for the sandbox in it.
fn bytes_from_parent(parent: &Node, nodes: &[Node]) -> usize {
    let weigh = |texts: &[String]| texts.iter().map(|text| weight(text.len())).sum::<usize>();
    let mut bytes = parent.name.as_str().len() + parent.contract.expanded_bytes;
    for need in &parent.needs {
        bytes += weight(nodes[*need].name.as_str().len());
    }
    bytes += weigh(&parent.locks);
    bytes += weigh(&parent.outputs.patterns());
    bytes += weigh(parent.diff_from.as_slice());
    if let Some(setup) = &parent.setup {
        bytes += weigh(&setup.argv());
    }
    bytes
}

/// Puts the children right before their parent, where sorting the nodes later keeps them. The
/// children need what the parent needed, and the parent needs the children.
fn insert_children(
    nodes: &mut Vec<Node>,
    parent_index: usize,
    mut children: Vec<Node>,
    attempt: u32,
) {
    let first_child = parent_index;
    let count = children.len();
    for node in nodes.iter_mut() {
        node.renumber(|index| {
            if index >= first_child {
                index + count
            } else {
                index
            }
        });
    }
    let parent = &mut nodes[parent_index];
    for child in &mut children {
        child.renumber(|sibling| first_child + sibling);
        child.needs.extend_from_slice(&parent.needs);
        child.parent = Some(parent_index + count);
    }
    parent.needs.extend(first_child..first_child + count);
    parent.delegated = Some(attempt);
    nodes.splice(first_child..first_child, children);
}
