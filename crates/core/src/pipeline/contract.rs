//! A contract: what must hold for work to be accepted.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::agents::Agents;
use super::fanout::Declared;
use super::glob::PathSet;
use super::mistake::{Place, UnplacedDiagnostic};
use super::reader::{Fields, Reader};
use super::yaml::{Kind, Value};
use super::{Agent, Command, SandboxSpec};
use crate::record::NodeName;

pub const KEYS: &[&str] = &[
    "intent", "protect", "hidden", "sandbox", "handoff", "checks",
];
pub const CHECK_KEYS: &[&str] = &[
    "name",
    "run",
    "timeout",
    "junit",
    "min_tests",
    "fails_before",
    "hidden",
    "blame",
    "retries",
    "expect",
];
pub const REVIEW_KEYS: &[&str] = &["name", "review", "rubric", "timeout", "blame"];
/// Keys that would let an agent's plan see hidden files, or reach other nodes or the host.
const ONLY_A_PERSONS: &[&str] = &["hidden", "sandbox", "blame"];
const CHECK_TIMEOUT: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Debug)]
pub struct Contract {
    /// None for a contract written into the pipeline.
    pub file: Option<String>,
    /// That of its node's `for_each`, which its commands get.
    pub item: Option<String>,
    pub intent: Option<String>,
    pub protect: PathSet,
    pub hidden: PathSet,
    /// Already merged over the pipeline's.
    pub sandbox: Arc<SandboxSpec>,
    pub needs_handoff: bool,
    /// The commands, in the order that they run: the hidden ones last.
    pub checks: Vec<Check>,
    /// These follow the commands. There is at least one of either.
    pub reviews: Vec<Review>,
    /// What its own text counts for in the limit on expansion.
    pub(super) bytes: usize,
}

#[derive(Clone, Debug)]
pub struct Review {
    pub name: String,
    pub agent: Arc<Agent>,
    pub rubric: String,
    pub timeout: Duration,
    pub blame: Option<NodeName>,
    pub(super) place: Place,
}

impl Contract {
    pub fn reviewers(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.reviews.iter().map(|review| &review.agent)
    }
}

#[derive(Clone, Debug)]
pub struct Check {
    pub name: String,
    pub run: Command,
    pub timeout: Duration,
    pub junit: Option<PathSet>,
    pub min_tests: usize,
    pub fails_before: bool,
    pub hidden: bool,
    pub blame: Option<NodeName>,
    pub retries: u32,
    /// Its tests must fail at the node's own gate, and pass once all is assembled.
    pub expects_failure: bool,
}

impl Check {
    pub fn plain(run: Command) -> Self {
        Self {
            name: run.to_string(),
            run,
            timeout: CHECK_TIMEOUT,
            junit: None,
            min_tests: 1,
            fails_before: false,
            hidden: false,
            blame: None,
            retries: 0,
            expects_failure: false,
        }
    }
}

/// Reads each contract once, however many nodes name it.
pub(super) struct Contracts<'a> {
    sandbox: Arc<SandboxSpec>,
    nodes: &'a Declared,
    pub agents: &'a Agents,
    /// The reader's file that an agent wrote.
    pub delegated: Option<usize>,
    /// Values elsewhere that every contract's node has too, each with its bytes: the objective, the
    /// params and the sandbox.
    pub shared: Vec<(Option<Place>, usize)>,
    read: BTreeMap<(Place, Option<String>), Option<Arc<Contract>>>,
}

impl<'a> Contracts<'a> {
    pub fn new(sandbox: Arc<SandboxSpec>, nodes: &'a Declared, agents: &'a Agents) -> Self {
        Self {
            sandbox,
            nodes,
            agents,
            delegated: None,
            shared: Vec::new(),
            read: BTreeMap::new(),
        }
    }

    fn fields(
        &self,
        reader: &mut Reader,
        value: &Value,
        what: &str,
        keys: &[&str],
    ) -> Option<Fields> {
        let is_barred =
            |key: &&str| self.delegated == Some(value.place.file) && ONLY_A_PERSONS.contains(key);
        reader.fields(
            value,
            what,
            &Vec::from_iter(keys.iter().copied().filter(|key| !is_barred(key))),
        )
    }

    /// The value is a contract, or the path of one.
    pub fn read(&mut self, reader: &mut Reader, value: &Value) -> Option<Arc<Contract>> {
        let (value, file) = match value.kind {
            Kind::Map(_) => (value.clone(), None),
            Kind::List(_) => {
                let note = UnplacedDiagnostic::at(
                    value.place,
                    "a contract is a mapping or the path of a file",
                );
                reader.note(note.hint(Some("put this list under `checks:`")));
                return None;
            }
            Kind::Scalar { .. } => {
                let path = reader.path(value)?;
                (reader.file(&path, Some(value.place))?, Some(path))
            }
        };
        for (place, bytes) in &self.shared {
            reader.count(*place, *bytes)?;
        }
        let key = (value.place, reader.item.clone());
        if let Some(known) = self.read.get(&key) {
            // It is read once, but hashed and stored for each node.
            reader.count(value.place, known.as_ref()?.bytes)?;
            return known.clone();
        }
        let (contract, bytes) =
            reader.measure(|reader| self.contract(reader, &value, file.as_deref()));
        let contract = contract.map(|contract| Arc::new(Contract { bytes, ..contract }));
        self.read.insert(key, contract.clone());
        contract
    }

    fn contract(&self, reader: &mut Reader, value: &Value, file: Option<&str>) -> Option<Contract> {
        let keys = [KEYS, if file.is_some() { &["x-"] } else { &[] }].concat();
        let fields = self.fields(reader, value, "a contract", &keys)?;
        let is_none = |value: &Value| matches!(&value.kind, Kind::List(items) if items.is_empty());
        if fields.get("checks").is_none_or(is_none) {
            let place = fields
                .written("checks")
                .map_or(value.place, |checks| checks.place);
            let note = UnplacedDiagnostic::at(place, "this contract has no `checks`");
            reader.note(note.hint(Some("a contract needs at least one check")));
        }
        let (mut names, mut reviews) = (HashSet::new(), Vec::new());
        let mut checks = reader.each(fields.get("checks"), |reader, item| {
            // With its defaults, a check takes far more memory than its text.
            reader.count(item.place, size_of::<Check>())?;
            if matches!(&item.kind, Kind::Map(keys) if keys.iter().any(|key| matches!(&*key.key, "review" | "rubric"))) {
                let review = self.review(reader, item)?;
                if !names.insert(review.name.clone()) {
                    return reader.fail(item.place, format!("duplicate check name `{}`", review.name));
                }
                reviews.push(review);
                return None;
            }
            let check = self.check(reader, item)?;
            // Running one command twice is fine; two commands under one name can't be told apart.
            if !names.insert(check.name.clone()) && check.name != check.run.to_string() {
                return reader.fail(item.place, format!("duplicate check name `{}`", check.name));
            }
            Some(check)
        });
        checks.sort_by_key(|check| check.hidden);
        let handoff = reader.choice(
            fields.get("handoff"),
            &[("optional", false), ("required", true)],
        );
        Some(Contract {
            file: file.map(Into::into),
            item: reader.item.clone(),
            intent: fields
                .get("intent")
                .and_then(|value| reader.template(value, "`intent`")),
            protect: reader.paths(fields.get("protect")),
            hidden: reader.paths(fields.get("hidden")),
            sandbox: match fields.get("sandbox") {
                None => self.sandbox.clone(),
                own => self.sandbox.merged(reader, own).into(),
            },
            needs_handoff: handoff.unwrap_or(false),
            checks,
            reviews,
            bytes: 0,
        })
    }

    fn review(&self, reader: &mut Reader, value: &Value) -> Option<Review> {
        let fields = self.fields(reader, value, "a review", REVIEW_KEYS)?;
        let [agent, rubric] = ["review", "rubric"].map(|key| {
            fields
                .get(key)
                .or_else(|| reader.fail(value.place, format!("this review has no `{key}`")))
        });
        let name = fields
            .get("name")
            .and_then(|value| reader.filled(value, "`name`"));
        let rubric = rubric.and_then(|value| reader.filled(value, "`rubric`"));
        let timeout = reader
            .duration(fields.get("timeout"))
            .unwrap_or(CHECK_TIMEOUT);
        let blame = self.blame(reader, &fields);
        let (place, agent) = (agent?.place, self.agents.find(reader, agent?)?);
        Some(Review {
            name: name.unwrap_or(agent.name.clone()),
            agent,
            rubric: rubric?,
            timeout,
            blame,
            place,
        })
    }

    fn blame(&self, reader: &mut Reader, fields: &Fields) -> Option<NodeName> {
        let value = fields.get("blame")?;
        match self.nodes.find(reader, value)? {
            one if one.len() == 1 => Some(self.nodes.nodes[one.start].name.as_str().into()),
            _ => reader.fail(value.place, "`blame` names one node, as in `name/item`"),
        }
    }

    fn check(&self, reader: &mut Reader, value: &Value) -> Option<Check> {
        match &value.kind {
            Kind::Map(entries) if entries.len() == 1 && entries[0].key.contains(' ') => {
                let note = UnplacedDiagnostic::at(
                    entries[0].place,
                    "YAML reads this command as `key: value`",
                );
                reader.note(note.hint(Some("put a command that contains `: ` in quotes")));
                return None;
            }
            Kind::Map(_) => {}
            _ => return reader.command(value).map(Check::plain),
        }
        let fields = self.fields(reader, value, "a check", CHECK_KEYS)?;
        let run = match fields.get("run") {
            Some(run) => reader.command(run),
            None => reader.fail(value.place, "this check has no `run`"),
        };
        if let (Some(count), None) = (fields.get("min_tests"), fields.get("junit")) {
            reader.note(UnplacedDiagnostic::at(
                count.place,
                "`min_tests` needs a `junit` report to count in",
            ));
        }
        let name = fields
            .get("name")
            .and_then(|value| reader.filled(value, "`name`"));
        let hidden = reader.flag(fields.get("hidden")).unwrap_or(false);
        let blame = self.blame(reader, &fields);
        let junit = fields.get("junit").map(|value| reader.paths(Some(value)));
        let min_tests = reader.number(fields.get("min_tests"), 1..=100_000_000);
        let timeout = reader.duration(fields.get("timeout"));
        let fails_before = reader.flag(fields.get("fails_before"));
        let retries = reader.number(fields.get("retries"), 0..=20);
        let expects_failure = reader
            .choice(fields.get("expect"), &[("pass", false), ("fail", true)])
            .unwrap_or(false);
        let clash = junit.as_ref().map_or(Some("needs a `junit` report"), |_| {
            (fails_before == Some(true)).then_some("can't go with `fails_before`")
        });
        if let Some(clash) = clash.filter(|_| expects_failure) {
            let place = fields.get("expect").map(|value| value.place);
            reader.note(UnplacedDiagnostic::at(
                place,
                format!("`expect: fail` {clash}"),
            ));
        }
        let plain = Check::plain(run?);
        Some(Check {
            name: name.unwrap_or(plain.name),
            run: plain.run,
            timeout: timeout.unwrap_or(plain.timeout),
            junit,
            min_tests: min_tests.unwrap_or(plain.min_tests),
            fails_before: fails_before.unwrap_or(false),
            hidden,
            blame,
            retries: retries.unwrap_or(0),
            expects_failure,
        })
    }
}
