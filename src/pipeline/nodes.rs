//! Reads a pipeline's nodes, and finds cycles among them.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use petgraph::graph::{DiGraph, NodeIndex};

use super::contract::Contracts;
use super::mistake::{Note, Place, nearest};
use super::reader::{Fields, Reader};
use super::yaml::{Entry, Kind, Value};
use super::{Agent, Node};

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
    "on_stale",
];
const MAX_NAME_CHARS: usize = 200;

/// None stands for an agent that is declared with a mistake.
pub type Agents = BTreeMap<String, Option<Arc<Agent>>>;

/// The nodes by name, before any is read.
pub struct Declared {
    entries: Rc<[Entry]>,
    index: HashMap<Rc<str>, usize>,
}

impl Declared {
    /// The node that a value names.
    pub fn find(&self, reader: &mut Reader, value: &Value) -> Option<(usize, &str)> {
        let name = reader.text(value)?;
        let found = self.index.get_key_value(name.as_str());
        if found.is_none() {
            reader.unknown(
                value.place,
                "node",
                &name,
                self.entries.iter().map(|entry| &*entry.key),
            );
        }
        found.map(|(name, index)| (*index, &**name))
    }
}

pub fn declared(reader: &mut Reader, top: &Fields) -> Declared {
    let entries = match top.get("nodes") {
        Some(value) => reader.entries(value, "`nodes`"),
        None => Some(Rc::default()),
    };
    if entries.as_ref().is_some_and(|entries| entries.is_empty()) {
        let place = top.written("nodes").map_or(top.place, |value| value.place);
        reader.note(Note::at(place, "the pipeline has no `nodes`"));
    }
    let entries = entries.unwrap_or_default();
    let index = entries.iter().enumerate().map(|(at, entry)| (entry.key.clone(), at)).collect();
    Declared { entries, index }
}

pub fn check_name(reader: &mut Reader, entry: &Entry, what: &str) {
    let name = &entry.key;
    let odd = name.contains(|c: char| c == '/' || c.is_control()) || name.trim() != &**name;
    if odd || !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) {
        let rule = format!("up to {MAX_NAME_CHARS} characters on one line, with no `/`");
        reader.note(Note::at(entry.place, format!("bad name for {what}: use {rule}")));
    }
}

pub fn read(
    reader: &mut Reader,
    declared: &Declared,
    defaults: Option<&Value>,
    agents: &Agents,
    contracts: &mut Contracts,
) -> Option<Vec<Node>> {
    let defaults = defaults.and_then(|value| reader.fields(value, "`defaults`", KEYS));
    let mut edges = Vec::new();
    let nodes = Vec::from_iter(declared.entries.iter().map(|entry| {
        check_name(reader, entry, "a node");
        let own = reader.fields(&entry.value, "a node", KEYS);
        let keys = own.map(|own| Keys { entry, own, defaults: defaults.as_ref() });
        let needs = reader
            .each(keys.as_ref().and_then(|keys| keys.get("needs")), |reader, item| {
                Some((declared.find(reader, item)?.0, item.place))
            });
        let mut indices = Vec::from_iter(needs.iter().map(|(index, _)| *index));
        indices.sort_unstable();
        indices.dedup();
        edges.push(needs);
        node(reader, &keys?, indices, agents, contracts)
    }));
    report_cycles(reader, &declared.entries, &edges);
    nodes.into_iter().collect()
}

/// A node's own keys, over the defaults.
struct Keys<'a> {
    entry: &'a Entry,
    own: Fields,
    defaults: Option<&'a Fields>,
}

impl Keys<'_> {
    fn written(&self, key: &str) -> Option<&Value> {
        self.own.written(key).or_else(|| self.defaults?.written(key))
    }

    fn get(&self, key: &str) -> Option<&Value> {
        self.written(key).filter(|value| !value.is_null())
    }

    fn required(&self, reader: &mut Reader, key: &str) -> Option<&Value> {
        // A misspelt key is one mistake, and is reported as unknown.
        let all =
            self.own.entries.iter().chain(self.defaults.iter().flat_map(|d| d.entries.iter()));
        let misspelt = |entry: &Entry| {
            !KEYS.contains(&&*entry.key) && nearest(&entry.key, KEYS.iter().copied()) == Some(key)
        };
        if self.written(key).is_none() && !all.into_iter().any(misspelt) {
            reader.note(Note::at(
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
    agents: &Agents,
    contracts: &mut Contracts,
) -> Option<Node> {
    let task = keys.required(reader, "task").and_then(|value| reader.template(value, "`task`"));
    let agent = keys.required(reader, "agent").and_then(|value| {
        let name = reader.text(value)?;
        if !agents.contains_key(&name) {
            reader.unknown(value.place, "agent", &name, agents.keys().map(String::as_str));
        }
        agents.get(&name)?.clone()
    });
    let owns = keys.required(reader, "owns").and_then(|value| match &value.kind {
        Kind::List(items) if items.is_empty() => reader.fail(value.place, "`owns` is empty"),
        _ => Some(reader.paths(Some(value))),
    });
    let contract =
        keys.required(reader, "contract").and_then(|value| contracts.read(reader, value));
    let mut locks =
        reader.each(keys.get("locks"), |reader, item| reader.filled(item, "a lock's name"));
    locks.sort();
    locks.dedup();
    let strays = reader.choice(keys.get("strays"), &[("fail", false), ("drop", true)]);
    let on_stale = reader.choice(keys.get("on_stale"), &[("verify", false), ("redo", true)]);
    Some(Node {
        name: (*keys.entry.key).into(),
        needs,
        inputs: keys.get("inputs").map(|value| reader.paths(Some(value))),
        locks,
        attempts: reader.number(keys.get("attempts"), 1..=1000).unwrap_or(3),
        timeout: reader.duration(keys.get("timeout")).unwrap_or(Duration::from_secs(30 * 60)),
        approval: reader.flag(keys.get("approval")).unwrap_or(false),
        allow_empty: reader.flag(keys.get("allow_empty")).unwrap_or(false),
        drop_strays: strays.unwrap_or(false),
        redo_on_stale: on_stale.unwrap_or(false),
        // Last, so that a mistake in one of these hides none above.
        task: task?,
        agent: agent?,
        owns: owns?,
        contract: contract?,
    })
}

/// Notes one shortest cycle for each knot of nodes that need each other.
fn report_cycles(reader: &mut Reader, entries: &[Entry], edges: &[Vec<(usize, Place)>]) {
    let pairs = edges.iter().enumerate().flat_map(|(from, needs)| {
        needs.iter().map(move |(to, _)| (NodeIndex::new(from), NodeIndex::new(*to)))
    });
    for knot in petgraph::algo::kosaraju_scc(&DiGraph::<(), ()>::from_edges(pairs)) {
        let members = HashSet::<usize>::from_iter(knot.iter().map(|node| node.index()));
        let Some(&start) = members.iter().min() else { continue };
        let (mut came_from, mut queue) = (HashMap::new(), VecDeque::from([start]));
        while let Some(node) = queue.pop_front() {
            for (next, place) in edges[node].iter().filter(|(next, _)| members.contains(next)) {
                came_from.entry(*next).or_insert_with(|| {
                    queue.push_back(*next);
                    (node, *place)
                });
            }
        }
        let Some(&(mut node, place)) = came_from.get(&start) else { continue };
        let mut names = vec![&*entries[start].key];
        while node != start {
            names.push(&entries[node].key);
            node = came_from[&node].0;
        }
        names.push(&entries[start].key);
        names.reverse();
        let note = Note::at(place, format!("`needs` form a cycle: {}", names.join(" -> ")));
        reader.note(note.hint(Some("this closes the cycle")));
    }
}
