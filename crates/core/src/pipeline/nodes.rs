//! Reads a pipeline's nodes, and finds cycles among them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use petgraph::graph::{DiGraph, NodeIndex};

use super::contract::Contracts;
use super::expansion::weight;
use super::fanout::{Declared, NodeInstance};
use super::mistake::{Place, UnplacedDiagnostic, nearest};
use super::reader::{Fields, Reader};
use super::yaml::{Kind, Value, YamlEntry};
use super::{Budget, Node};

pub const KEYS: &[&str] = &[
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
    "on_stale",
    "outputs",
    "for_each",
    "setup",
    "diff_from",
    "budget",
    "delegate",
    "decides",
];
const MAX_NAME_CHARS: usize = 200;

pub fn check_name(reader: &mut Reader, entry: &YamlEntry, what: &str) {
    let name = &entry.key;
    let odd = name.contains(|c: char| c == '/' || c.is_control()) || name.trim() != &**name;
    if odd || !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) {
        let rule = format!("up to {MAX_NAME_CHARS} characters on one line, with no `/`");
        reader.note(UnplacedDiagnostic::at(
            entry.place,
            format!("bad name for {what}: use {rule}"),
        ));
    }
}

pub fn read(
    reader: &mut Reader,
    declared: &Declared,
    allowed: &[&str],
    defaults: Option<&Fields>,
    contracts: &mut Contracts,
) -> Option<Vec<Node>> {
    let mut nodes = Vec::new();
    let mut edges = Vec::new();
    for instance in &declared.nodes {
        if reader.is_over_limit() {
            break;
        }
        let entry = &instance.entry;
        reader.item = instance.item.clone();
        check_name(reader, entry, "a node");
        if &*entry.key == "person" {
            reader.note(UnplacedDiagnostic::at(
                entry.place,
                "no node can be named `person`, which on the board means you",
            ));
        }
        if let Some(defaults) = defaults {
            reader.count(defaults.place, defaults.entries.len() * weight(0));
        }
        let keys = reader
            .fields(&entry.value, "a node", allowed)
            .map(|own| Keys {
                entry,
                own,
                defaults,
            });
        let needs = reader.each(
            keys.as_ref().and_then(|keys| keys.get("needs")),
            |reader, item| {
                Some(Need {
                    nodes: declared.find(reader, item)?,
                    place: item.place,
                })
            },
        );
        let mut indices = Vec::from_iter(needs.iter().flat_map(|need| need.nodes.clone()));
        indices.sort_unstable();
        indices.dedup();
        edges.push(needs);
        let node = keys.and_then(|keys| node(reader, &keys, indices, contracts));
        nodes.push(node.map(|node| Node {
            name: instance.name.as_str().into(),
            ..node
        }));
    }
    reader.item = None;
    if reader.is_over_limit() {
        return None;
    }
    report_cycles(reader, &declared.nodes, &edges);
    nodes.into_iter().collect()
}

/// One name in a node's `needs`.
struct Need {
    nodes: Range<usize>,
    place: Place,
}

/// A node's own keys, over the defaults.
struct Keys<'a> {
    entry: &'a YamlEntry,
    own: Fields,
    defaults: Option<&'a Fields>,
}

impl Keys<'_> {
    fn written(&self, key: &str) -> Option<&Value> {
        self.own
            .written(key)
            .or_else(|| self.defaults?.written(key))
    }

    fn get(&self, key: &str) -> Option<&Value> {
        self.written(key).filter(|value| !value.is_null())
    }

    fn required(&self, reader: &mut Reader, key: &str) -> Option<&Value> {
        // A misspelt key is one mistake, and is reported as unknown.
        let all = self
            .own
            .entries
            .iter()
            .chain(self.defaults.iter().flat_map(|d| d.entries.iter()));
        // Looking for one is slow, so past the first mistakes any unknown key is taken for it.
        let is_thorough = reader.still_suggests();
        let misspelt = |entry: &YamlEntry| {
            !KEYS.contains(&&*entry.key)
                && (!is_thorough || nearest(&entry.key, KEYS.iter().copied()) == Some(key))
        };
        if self.written(key).is_none() && !all.into_iter().any(misspelt) {
            reader.note(UnplacedDiagnostic::at(
                self.entry.place,
                format!("node `{}` has no `{key}`", self.entry.key),
            ));
        }
        self.written(key)
    }
}

fn node(
    reader: &mut Reader,
    keys: &Keys,
    needs: Vec<usize>,
    contracts: &mut Contracts,
) -> Option<Node> {
    let task = keys
        .required(reader, "task")
        .and_then(|value| reader.template(value, "`task`"));
    let agents = keys.required(reader, "agent").and_then(|value| {
        let agents = reader.each(Some(value), |reader, item| {
            Some(contracts.agents.find(reader, item))
        });
        match agents.is_empty() {
            true => reader.fail(value.place, "`agent` is empty"),
            false => agents.into_iter().collect(),
        }
    });
    let outputs = reader.paths(keys.get("outputs"));
    let owns = match keys.get("outputs") {
        Some(_) if !outputs.is_empty() => Some(reader.paths(keys.get("owns")).with(&outputs)),
        _ => keys
            .required(reader, "owns")
            .and_then(|value| match &value.kind {
                Kind::List(items) if items.is_empty() => {
                    reader.fail(value.place, "`owns` is empty")
                }
                _ => Some(reader.paths(Some(value))),
            }),
    };
    let contract = keys
        .required(reader, "contract")
        .and_then(|value| contracts.read(reader, value));
    let mut locks = reader.each(keys.get("locks"), |reader, item| {
        reader.filled(item, "a lock's name")
    });
    locks.sort();
    locks.dedup();
    let strays = reader.choice(keys.get("strays"), &[("fail", false), ("drop", true)]);
    let on_stale = reader.choice(keys.get("on_stale"), &[("verify", false), ("redo", true)]);
    Some(Node {
        name: (*keys.entry.key).into(),
        needs,
        inputs: keys.get("inputs").map(|value| reader.paths(Some(value))),
        locks,
        outputs,
        setup: keys.get("setup").and_then(|value| reader.command(value)),
        diff_from: keys
            .get("diff_from")
            .and_then(|value| reader.filled(value, "`diff_from`")),
        attempts: reader.number(keys.get("attempts"), 1..=1000).unwrap_or(3),
        timeout: reader
            .duration(keys.get("timeout"))
            .unwrap_or(Duration::from_secs(30 * 60)),
        approval: reader.flag(keys.get("approval")).unwrap_or(false),
        allow_empty: reader.flag(keys.get("allow_empty")).unwrap_or(false),
        drop_strays: strays.unwrap_or(false),
        redo_on_stale: on_stale.unwrap_or(false),
        budget: Budget::read(reader, keys.get("budget")),
        delegate: reader.flag(keys.get("delegate")).unwrap_or(false),
        decides: reader
            .each(keys.get("decides"), |reader, item| {
                Some((decision_key(reader, item)?, item.place))
            })
            .into_iter()
            .collect(),
        delegated: None,
        parent: None,
        // Last, so that a mistake in one of these hides none above.
        task: task?,
        agents: agents?,
        owns: owns?,
        contract: contract?,
    })
}

fn decision_key(reader: &mut Reader, value: &Value) -> Option<String> {
    let key = reader.template(value, "a decision's key")?;
    key_problem(&key).map_or(Some(key), |problem| reader.fail(value.place, problem))
}

/// Why this can't name anything on the board.
pub fn key_problem(key: &str) -> Option<String> {
    let is_odd = key.contains(char::is_control)
        || key.trim() != key
        || !(1..=MAX_NAME_CHARS).contains(&key.chars().count());
    is_odd.then(|| {
        format!(
            "{:?} can't be a name on the board: use 1 to {MAX_NAME_CHARS} printable characters, with no space at either end",
            format!("{key:.40}")
        )
    })
}

/// Notes one shortest cycle for each knot of nodes that need each other.
fn report_cycles(reader: &mut Reader, nodes: &[NodeInstance], edges: &[Vec<Need>]) {
    let needed_by = |node: usize| {
        edges[node]
            .iter()
            .flat_map(|need| need.nodes.clone().map(|index| (index, need.place)))
    };
    let pairs = (0..edges.len()).flat_map(|from| {
        needed_by(from).map(move |(to, _)| (NodeIndex::new(from), NodeIndex::new(to)))
    });
    for knot in petgraph::algo::kosaraju_scc(&DiGraph::<(), ()>::from_edges(pairs)) {
        let members = HashSet::<usize>::from_iter(knot.iter().map(|node| node.index()));
        let Some(&start) = members.iter().min() else {
            continue;
        };
        let (mut came_from, mut queue) = (HashMap::new(), VecDeque::from([start]));
        while let Some(node) = queue.pop_front() {
            for (next, place) in needed_by(node).filter(|(next, _)| members.contains(next)) {
                came_from.entry(next).or_insert_with(|| {
                    queue.push_back(next);
                    (node, place)
                });
            }
        }
        let Some(&(mut node, place)) = came_from.get(&start) else {
            continue;
        };
        let mut names = vec![nodes[start].name.as_str()];
        while node != start {
            names.push(&nodes[node].name);
            node = came_from[&node].0;
        }
        names.push(&nodes[start].name);
        names.reverse();
        let note = UnplacedDiagnostic::at(
            place,
            format!("`needs` form a cycle: {}", names.join(" -> ")),
        );
        reader.note(note.hint(Some("this closes the cycle")));
    }
}
