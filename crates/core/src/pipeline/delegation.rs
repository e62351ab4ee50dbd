//! Grafts the plans that agents wrote onto a pipeline. A plan is read like a person's nodes, but
//! has no key that would reach outside its parent.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::agents::Agents;
use super::contract::Contracts;
use super::expansion::weight;
use super::fanout::Declared;
use super::mistake::UnplacedDiagnostic;
use super::reader::{Fields, Reader};
use super::sentence::FLAGS;
use super::{Command, Diagnostics, Node, Pipeline, nodes, roles};
use crate::record::{Digest, NodeName};

pub const MAX_PLAN_BYTES: usize = 256 << 10;
pub const MAX_CHILDREN: usize = 100;
/// How many plans may lie one within another.
pub const MAX_LEVELS: usize = 3;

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
const INHERITED: &[&str] = &["agent", "attempts", "timeout", "strays"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Delegated {
    /// The parent's attempt that wrote it, and the task that it was written for.
    pub attempt: u32,
    pub task: Digest,
    pub text: Arc<str>,
}

/// By the name of the parent, which sorts before those of its children.
pub type Plans = BTreeMap<NodeName, Delegated>;

/// Gives the reasons why a plan can't stand, beyond those that reading it finds. It gets the
/// pipeline as it is without the plan, the parent and the children.
pub type Vet<'a> = &'a dyn Fn(&Pipeline, &Node, &Delegated, &[Node]) -> Vec<String>;

pub struct Graft<'a> {
    pub plans: &'a Plans,
    pub vet: Vet<'a>,
    /// The plans that were left out for their mistakes.
    pub refused: BTreeMap<NodeName, Diagnostics>,
}

/// What a plan's nodes get from the top level of the pipeline.
pub(super) struct Setting<'a> {
    pub agents: &'a Agents,
    pub defaults: Option<&'a Fields>,
    /// What the objective, params and sandbox count for in each node.
    pub shared_bytes: usize,
}

impl Graft<'_> {
    pub(super) fn onto(&mut self, reader: &mut Reader, pipeline: &mut Pipeline, setting: &Setting) {
        reader.count_afresh();
        for (name, plan) in self.plans {
            let Some(at) = pipeline
                .nodes
                .iter()
                .position(|node| node.name == *name && node.delegate)
            else {
                continue;
            };
            let without = pipeline.nodes.clone();
            let mistakes = reader.apart(|reader| {
                let children = children(reader, &without, at, plan, setting)?;
                for problem in (self.vet)(pipeline, &without[at], plan, &children) {
                    reader.note(UnplacedDiagnostic::at(None, problem));
                }
                splice(&mut pipeline.nodes, at, children, plan.attempt);
                roles::check(reader, pipeline);
                Some(())
            });
            if let Some(mistakes) = mistakes {
                pipeline.nodes = without;
                self.refused.insert(name.clone(), mistakes);
            }
        }
    }
}

/// Their `needs` are indices among themselves.
fn children(
    reader: &mut Reader,
    nodes: &[Node],
    at: usize,
    plan: &Delegated,
    setting: &Setting,
) -> Option<Vec<Node>> {
    let parent = &nodes[at];
    let root = reader.parse("plan.yaml", plan.text.to_string())?;
    let top = reader.fields(&root, "a plan", &["nodes", "x-"])?;
    let entries = top.get("nodes").map_or(Some(Default::default()), |value| {
        reader.entries(value, "`nodes`")
    })?;
    if !(1..=MAX_CHILDREN).contains(&entries.len()) {
        let count = entries.len();
        return reader.fail(
            root.place,
            format!("a plan has 1 to {MAX_CHILDREN} `nodes`, not {count}"),
        );
    }
    let owners = Vec::from_iter(parent.agents.iter().map(|agent| &agent.name));
    let last_resort = reader.parse(FLAGS, serde_json::json!({"agent": owners}).to_string())?;
    let last_resort = reader.entries(&last_resort, "the defaults")?;
    let given = setting
        .defaults
        .into_iter()
        .flat_map(|defaults| defaults.entries.iter());
    let inherited = given
        .filter(|entry| INHERITED.contains(&&*entry.key))
        .chain(&*last_resort);
    let defaults = Fields {
        entries: inherited.cloned().collect(),
        place: root.place,
    };

    let mut declared = Declared::new(reader, &entries, None, &|| Ok(Vec::new()));
    declared
        .nodes
        .iter_mut()
        .for_each(|child| child.item = parent.contract.item.clone());
    let mut contracts = Contracts::new(parent.contract.sandbox.clone(), &declared, setting.agents);
    contracts.shared = vec![(
        Some(root.place),
        setting.shared_bytes + inherited_bytes(parent, nodes),
    )];
    contracts.delegated = Some(root.place.file);
    let mut children = nodes::read(reader, &declared, KEYS, Some(&defaults), &mut contracts)?;

    let level = std::iter::successors(Some(parent), |node| nodes.get(node.parent?)).count();
    let taken = HashSet::<&NodeName>::from_iter(nodes.iter().map(|node| &node.name));
    for (child, instance) in children.iter_mut().zip(&declared.nodes) {
        child.name = format!("{}/{}", parent.name, child.name).as_str().into();
        let place = instance.entry.place;
        if taken.contains(&child.name) {
            reader.note(UnplacedDiagnostic::at(
                place,
                format!("there is a node `{}` already", child.name),
            ));
        }
        if child.delegate && level == MAX_LEVELS {
            let rule = format!("plans nest {MAX_LEVELS} levels at most");
            reader.note(UnplacedDiagnostic::at(
                place,
                format!("`{}` can't delegate: {rule}", child.name),
            ));
        }
        child.locks.extend(parent.locks.iter().cloned());
        child.locks.sort();
        child.locks.dedup();
        (child.outputs, child.setup) = (parent.outputs.clone(), parent.setup.clone());
        (child.diff_from, child.redo_on_stale) = (parent.diff_from.clone(), parent.redo_on_stale);
    }
    Some(children)
}

/// What each child has from its parent, for the limit on expansion. The parent's contract stands
/// for the sandbox in it.
fn inherited_bytes(parent: &Node, nodes: &[Node]) -> usize {
    let needs = parent
        .needs
        .iter()
        .map(|need| nodes[*need].name.as_str().len());
    let locks = parent.locks.iter().map(String::len);
    let outputs = parent
        .outputs
        .patterns()
        .into_iter()
        .map(|pattern| pattern.len());
    let setup = parent
        .setup
        .iter()
        .flat_map(Command::argv)
        .map(|word| word.len());
    let diff_from = parent.diff_from.iter().map(String::len);
    let texts = needs
        .chain(locks)
        .chain(outputs)
        .chain(setup)
        .chain(diff_from);
    parent.name.as_str().len() + parent.contract.bytes + texts.map(weight).sum::<usize>()
}

/// Puts the children right before their parent, which then needs them, as they need what it did.
/// The plan's order keeps them there.
fn splice(nodes: &mut Vec<Node>, at: usize, mut children: Vec<Node>, attempt: u32) {
    let count = children.len();
    for index in nodes
        .iter_mut()
        .flat_map(|node| node.needs.iter_mut().chain(&mut node.parent))
    {
        *index += if *index >= at { count } else { 0 };
    }
    for child in &mut children {
        child.needs = child
            .needs
            .iter()
            .map(|sibling| at + sibling)
            .chain(nodes[at].needs.clone())
            .collect();
        child.parent = Some(at + count);
    }
    nodes[at].needs.extend(at..at + count);
    nodes[at].delegated = Some(attempt);
    nodes.splice(at..at, children);
}
