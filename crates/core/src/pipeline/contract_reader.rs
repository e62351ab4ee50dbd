//! Reads contracts, with their checks and reviews.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::agents::Agents;
use super::combined::combine;
use super::contract::DEFAULT_CHECK_TIMEOUT;
use super::diagnostic::Span;
use super::for_each::DeclaredNodes;
use super::pipeline_file::ON_OR_OFF;
use super::reader::{EXTENSION_PREFIX, Fields, Reader};
use super::yaml::{Value, ValueKind};
use super::{Check, Contract, Review, SandboxSpec};
use crate::record::NodeName;

pub const KEYS: &[&str] = &[
    "intent", "covers", "protect", "hidden", "approval", "sandbox", "handoff", "checks",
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
    "proof",
];
pub const REVIEW_KEYS: &[&str] = &["name", "review", "rubric", "timeout", "blame"];
/// These keys would let an agent's plan see hidden files, reach other nodes or the host, or do
/// without a proof.
const FORBIDDEN_IN_PLANS: &[&str] = &["hidden", "sandbox", "blame", "proof"];

/// Reads each contract once, however many nodes name it.
pub struct ContractReader<'a> {
    sandbox: Arc<SandboxSpec>,
    nodes: &'a DeclaredNodes,
    pub agents: &'a Agents,
    shared: Vec<SharedValue>,
    /// The index of the reader's file that an agent wrote, while a delegated plan is read.
    pub plan_file: Option<usize>,
    /// The contracts so far, by where each is written and for which item it was read.
    cache: ContractCache,
    /// The same for lists of contracts.
    combined: ContractCache,
}

type ContractCache = BTreeMap<(Span, Option<String>), Option<Arc<Contract>>>;

/// A value outside the contract that every node has too: the objective, the params or the sandbox.
/// It counts towards the limit on expansion each time that a contract is named.
pub struct SharedValue {
    pub span: Option<Span>,
    pub bytes: usize,
}

/// The entries of a contract's `checks`.
#[derive(Default)]
struct CheckList {
    checks: Vec<Check>,
    reviews: Vec<Review>,
    names: HashSet<String>,
}

impl<'a> ContractReader<'a> {
    pub fn new(
        sandbox: Arc<SandboxSpec>,
        nodes: &'a DeclaredNodes,
        agents: &'a Agents,
        shared: Vec<SharedValue>,
    ) -> Self {
        Self {
            sandbox,
            nodes,
            agents,
            shared,
            plan_file: None,
            cache: BTreeMap::new(),
            combined: BTreeMap::new(),
        }
    }

    /// Reads a value that is a contract, the path of one, or a list of those.
    pub fn read(&mut self, reader: &mut Reader, value: &Value) -> Option<Arc<Contract>> {
        let ValueKind::List(items) = &value.kind else {
            return self.read_one(reader, value);
        };
        if items.is_empty() || !items.iter().all(looks_like_contract) {
            let message = "a contract is a mapping, the path of a YAML file, or a list of those";
            reader.report_with_hint(
                value.span,
                message,
                "put a list of commands under `checks:`",
            );
            return None;
        }
        // An agent's own checks would get the sandbox and the hidden files of the contract beside them.
        if self.plan_file == Some(value.span.file) {
            return reader.fail(value.span, "in a delegated plan, a node has one contract");
        }
        let parts: Vec<_> = items
            .iter()
            .map(|item| self.read_one(reader, item))
            .collect();
        let parts: Vec<_> = parts.into_iter().collect::<Option<_>>()?;
        let key = (value.span, reader.item.clone());
        if let [only] = &parts[..] {
            return Some(only.clone());
        }
        let combined = self
            .combined
            .entry(key)
            .or_insert_with(|| match combine(&parts) {
                Ok(contract) => Some(Arc::new(contract)),
                Err(problem) => reader.fail(value.span, problem),
            });
        combined.clone()
    }

    fn read_one(&mut self, reader: &mut Reader, value: &Value) -> Option<Arc<Contract>> {
        if value.is_map() {
            return self.read_cached(reader, value, None);
        }
        let path = reader.path(value)?;
        let root = reader.file(&path, Some(value.span))?;
        self.read_cached(reader, &root, Some(&path))
    }

    fn read_cached(
        &mut self,
        reader: &mut Reader,
        value: &Value,
        file: Option<&str>,
    ) -> Option<Arc<Contract>> {
        for shared in &self.shared {
            reader.count(shared.span, shared.bytes)?;
        }
        let key = (value.span, reader.item.clone());
        if let Some(cached) = self.cache.get(&key) {
            // A contract is read once, but it is hashed and stored for each node.
            reader.count(value.span, cached.as_ref()?.expanded_bytes)?;
            return cached.clone();
        }
        let (contract, expanded_bytes) =
            reader.measure(|reader| self.read_contract(reader, value, file));
        let contract = contract.map(|contract| {
            Arc::new(Contract {
                expanded_bytes,
                ..contract
            })
        });
        self.cache.insert(key, contract.clone());
        contract
    }

    fn read_contract(
        &self,
        reader: &mut Reader,
        value: &Value,
        file: Option<&str>,
    ) -> Option<Contract> {
        let mut keys = KEYS.to_vec();
        if file.is_some() {
            keys.push(EXTENSION_PREFIX);
        }
        let fields = self.read_fields(reader, value, "a contract", &keys)?;
        let mut list = self.read_check_list(reader, &fields);
        let covers = fields.get("covers").map(|value| reader.paths(Some(value)));
        for check in &mut list.checks {
            check.covers = covers.is_some().then_some(0);
        }
        let handoff_choices = [("optional", false), ("required", true)];
        let needs_handoff = reader.choice(fields.get("handoff"), &handoff_choices);
        Some(Contract {
            file: file.map(Into::into),
            item: reader.item.clone(),
            intent: fields
                .get("intent")
                .and_then(|value| reader.template(value, "`intent`")),
            protect: reader.paths(fields.get("protect")),
            hidden: reader.paths(fields.get("hidden")),
            approval: reader.paths(fields.get("approval")),
            sandbox: match fields.get("sandbox") {
                Some(value) => self.sandbox.merged(reader, Some(value)).into(),
                None => self.sandbox.clone(),
            },
            covers: covers.into_iter().collect(),
            needs_handoff: needs_handoff.unwrap_or(false),
            checks: list.checks,
            reviews: list.reviews,
            expanded_bytes: 0,
        })
    }

    /// Like [`Reader::fields`], but what an agent wrote may not have every key.
    fn read_fields(
        &self,
        reader: &mut Reader,
        value: &Value,
        what: &str,
        keys: &[&str],
    ) -> Option<Fields> {
        let mut allowed = keys.to_vec();
        if self.plan_file == Some(value.span.file) {
            allowed.retain(|key| !FORBIDDEN_IN_PLANS.contains(key));
        }
        reader.fields(value, what, &allowed)
    }

    fn read_check_list(&self, reader: &mut Reader, contract: &Fields) -> CheckList {
        let checks = contract.get("checks");
        if checks.is_none_or(Value::is_empty_list) {
            let span = contract
                .get_even_null("checks")
                .map_or(contract.span, |it| it.span);
            let hint = "a contract needs at least one check";
            reader.report_with_hint(span, "this contract has no `checks`", hint);
        }
        let mut list = CheckList::default();
        reader.each(checks, |reader, item| {
            self.add_to_list(reader, item, &mut list)
        });
        list.checks.sort_by_key(|check| check.hidden);
        list
    }

    fn add_to_list(&self, reader: &mut Reader, item: &Value, list: &mut CheckList) -> Option<()> {
        // With its defaults, a check takes far more memory than its text.
        reader.count(item.span, size_of::<Check>())?;
        let duplicate = |name: &str| format!("duplicate check name `{name}`");
        if item.get("review").is_some() || item.get("rubric").is_some() {
            let review = self.read_review(reader, item)?;
            if !list.names.insert(review.name.clone()) {
                return reader.fail(item.span, duplicate(&review.name));
            }
            list.reviews.push(review);
        } else {
            let check = self.read_check(reader, item)?;
            // Running one command twice is fine, but two commands with one name can't be told apart.
            if !list.names.insert(check.name.clone()) && check.name != check.run.to_string() {
                return reader.fail(item.span, duplicate(&check.name));
            }
            list.checks.push(check);
        }
        Some(())
    }

    fn read_review(&self, reader: &mut Reader, value: &Value) -> Option<Review> {
        let fields = self.read_fields(reader, value, "a review", REVIEW_KEYS)?;
        for key in ["review", "rubric"] {
            if fields.get(key).is_none() {
                reader.report(value.span, format!("this review has no `{key}`"));
            }
        }
        let name = fields
            .get("name")
            .and_then(|value| reader.non_blank(value, "`name`"));
        let rubric = fields
            .get("rubric")
            .and_then(|value| reader.non_blank(value, "`rubric`"));
        let timeout = reader.duration(fields.get("timeout"));
        let blame = self.read_blame(reader, &fields);
        let reviewer = fields.get("review")?;
        let agent = self.agents.find(reader, reviewer)?;
        Some(Review {
            name: name.unwrap_or(agent.name.clone()),
            agent,
            rubric: rubric?,
            timeout: timeout.unwrap_or(DEFAULT_CHECK_TIMEOUT),
            blame,
            span: reviewer.span,
        })
    }

    fn read_blame(&self, reader: &mut Reader, fields: &Fields) -> Option<NodeName> {
        let value = fields.get("blame")?;
        let found = self.nodes.find(reader, value)?;
        match &self.nodes.instances[found] {
            [only] => Some(only.name.as_str().into()),
            _ => reader.fail(value.span, "`blame` names one node, as in `name/item`"),
        }
    }

    /// The value is a mapping, or a command alone.
    fn read_check(&self, reader: &mut Reader, value: &Value) -> Option<Check> {
        let ValueKind::Map(entries) = &value.kind else {
            return reader.command(value).map(Check::with_defaults);
        };
        if let [only] = &**entries
            && only.key.contains(' ')
        {
            let hint = "put a command that contains `: ` in quotes";
            reader.report_with_hint(only.span, "YAML reads this command as `key: value`", hint);
            return None;
        }
        let fields = self.read_fields(reader, value, "a check", CHECK_KEYS)?;
        self.read_check_fields(reader, &fields)
    }

    fn read_check_fields(&self, reader: &mut Reader, fields: &Fields) -> Option<Check> {
        let run = match fields.get("run") {
            Some(run) => reader.command(run),
            None => reader.fail(fields.span, "this check has no `run`"),
        };
        if let Some(min_tests) = fields.get("min_tests")
            && fields.get("junit").is_none()
        {
            reader.report(
                min_tests.span,
                "`min_tests` needs a `junit` report to count in",
            );
        }
        let name = fields
            .get("name")
            .and_then(|value| reader.non_blank(value, "`name`"));
        let hidden = reader.flag(fields.get("hidden")).unwrap_or(false);
        let blame = self.read_blame(reader, fields);
        let junit = fields.get("junit").map(|value| reader.paths(Some(value)));
        let min_tests = reader.number(fields.get("min_tests"), 1..=100_000_000);
        let timeout = reader.duration(fields.get("timeout"));
        let fails_before = reader.flag(fields.get("fails_before")).unwrap_or(false);
        let retries = reader.number(fields.get("retries"), 0..=20);
        let expects_failure = read_expects_failure(reader, fields, fails_before);
        let proves = reader.choice(fields.get("proof"), ON_OR_OFF);
        let defaults = Check::with_defaults(run?);
        Some(Check {
            name: name.unwrap_or(defaults.name),
            run: defaults.run,
            timeout: timeout.unwrap_or(defaults.timeout),
            junit,
            min_tests: min_tests.unwrap_or(defaults.min_tests),
            fails_before,
            hidden,
            blame,
            retries: retries.unwrap_or(defaults.retries),
            expects_failure,
            proves: proves.unwrap_or(defaults.proves),
            covers: defaults.covers,
        })
    }
}

/// This tells a list of contracts from a list of checks that has lost its `checks:`.
fn looks_like_contract(item: &Value) -> bool {
    match &item.kind {
        ValueKind::Map(_) => item.get("run").is_none() && item.get("review").is_none(),
        ValueKind::Scalar { text, .. } => [".yaml", ".yml", ".json"]
            .iter()
            .any(|ending| text.ends_with(ending)),
        ValueKind::List(_) => false,
    }
}

fn read_expects_failure(reader: &mut Reader, check: &Fields, fails_before: bool) -> bool {
    let Some(expect) = check.get("expect") else {
        return false;
    };
    if reader.choice(Some(expect), &[("pass", false), ("fail", true)]) != Some(true) {
        return false;
    }
    if check.get("junit").is_none() {
        reader.report(expect.span, "`expect: fail` needs a `junit` report");
    } else if fails_before {
        reader.report(expect.span, "`expect: fail` can't go with `fails_before`");
    }
    true
}
