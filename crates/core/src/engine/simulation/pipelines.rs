//! Makes random pipelines, and random edits of them.
//!
//! The node `n3` must write the file `n3`. It may also write `fix3`, `note3` and `test3`.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::engine::fakes::{TESTS_CHECK, definition};
use crate::pipeline::Definition;

/// The base has these files for nodes to read.
pub const SPEC_FILES: [&str; 3] = ["spec0", "spec1", "spec2"];
/// Several nodes may own each of these files.
pub const SHARED_FILES: [&str; 2] = ["shared0", "shared1"];
pub const PROTECTED_FILE: &str = "protected";
pub const HIDDEN_FILE: &str = "secret";
/// A node also owns the files of its own number plus this, to give to a second child if it delegates.
pub const SECOND_CHILD_OFFSET: usize = 10;

#[derive(Clone)]
pub struct SimulatedPipeline {
    nodes: Vec<SimulatedNode>,
    concurrency: usize,
    /// The assembly fails on a tree with this node's work, until the node adds its fix.
    assembly_clashes_with: Option<usize>,
    /// A change of this number changes the file, but not its meaning.
    pub comment: u32,
    pub budget: Option<SimulatedBudget>,
}

/// Each call costs a dollar, so both units run out alike.
#[derive(Clone, Copy)]
pub struct SimulatedBudget {
    unit: &'static str,
    amount: usize,
}

#[derive(Clone)]
struct SimulatedNode {
    needs: Vec<usize>,
    spec_file: &'static str,
    /// A change of this number changes the contract, and the number that the node must write.
    contract_version: u32,
    task_version: u32,
    /// The node's agent always fails.
    is_hopeless: bool,
    shared_file: Option<&'static str>,
    /// The node's contract fails on a tree with that node's work, until that node adds its fix.
    clashes_with: Option<usize>,
    lock: Option<usize>,
    has_inputs: bool,
    has_hidden_check: bool,
    runs_tests: bool,
    needs_approval: bool,
    is_redone_when_stale: bool,
    /// A node that isn't listed has been taken out of the pipeline, and may come back.
    is_listed: bool,
    is_reviewed: bool,
    delegates: bool,
    is_on_cluster: bool,
}

impl SimulatedPipeline {
    pub fn random(rng: &mut Rng) -> Self {
        let count = rng.usize(1..=6);
        Self {
            nodes: (0..count)
                .map(|index| SimulatedNode::random(rng, index, count))
                .collect(),
            concurrency: rng.usize(1..=3),
            assembly_clashes_with: one_in(rng, 3).then(|| rng.usize(..count)),
            comment: 0,
            budget: random_budget(rng),
        }
    }

    pub fn edit(&mut self, rng: &mut Rng) {
        let index = rng.usize(..self.nodes.len());
        let node = &mut self.nodes[index];
        match rng.u8(..10) {
            0 => node.task_version = rng.u32(..2),
            1 => node.contract_version = rng.u32(..3),
            2 => node.is_hopeless = !node.is_hopeless && rng.bool(),
            3 => node.shared_file = random_shared_file(rng, 2),
            4 => node.needs_approval = !node.needs_approval,
            5 => node.has_inputs = !node.has_inputs,
            // The first node always stays, since a pipeline needs one.
            6 => node.is_listed = index == 0 || !node.is_listed,
            7 => node.delegates = !node.delegates && rng.bool(),
            8 => self.budget = random_budget(rng),
            _ => self.comment += 1,
        }
    }

    pub fn definition(&self) -> Definition {
        let mut nodes = Map::new();
        for (index, node) in self.nodes.iter().enumerate() {
            if node.is_listed {
                nodes.insert(format!("n{index}"), self.node_json(index));
            }
        }
        let assembly = self
            .assembly_clashes_with
            .map(|other| json!({"contract": {"checks": [clash_check(other)]}}));
        let pipeline = json!({
            "concurrency": self.concurrency,
            "budget": self.budget.map(|budget| json!({budget.unit: budget.amount})),
            "agents": {"scripted": {"run": "true"}, "judge": {"run": "true"}},
            "defaults": {"agent": "scripted", "attempts": 6, "allow_empty": true},
            "nodes": nodes,
            "assembly": assembly,
        });
        definition(format!("# {}\n{pipeline}", self.comment))
    }

    fn node_json(&self, index: usize) -> Value {
        let node = &self.nodes[index];
        let needs: Vec<String> = node
            .needs
            .iter()
            .filter(|need| self.nodes[**need].is_listed)
            .map(|need| format!("n{need}"))
            .collect();
        let kind = if node.is_hopeless { "hopeless" } else { "task" };
        let sandbox = json!({"engine": "kubernetes", "image": "any"});
        json!({
            "task": format!("{kind} {}", node.task_version),
            "needs": needs,
            "owns": node.owned_files(index),
            "inputs": node.has_inputs.then_some([node.spec_file]),
            "locks": node.lock.map(|lock| format!("lock{lock}")),
            "approval": node.needs_approval,
            "delegate": node.delegates,
            "on_stale": if node.is_redone_when_stale { "redo" } else { "verify" },
            "contract": {
                "checks": node.checks(index, &needs),
                "protect": PROTECTED_FILE,
                "hidden": HIDDEN_FILE,
                "sandbox": node.is_on_cluster.then_some(sandbox),
            },
        })
    }
}

impl SimulatedNode {
    fn random(rng: &mut Rng, index: usize, node_count: usize) -> Self {
        let other = rng.usize(..node_count);
        Self {
            needs: (0..index).filter(|_| one_in(rng, 4)).collect(),
            spec_file: SPEC_FILES[rng.usize(..SPEC_FILES.len())],
            contract_version: 0,
            task_version: 0,
            is_hopeless: one_in(rng, 20),
            shared_file: random_shared_file(rng, 3),
            clashes_with: (one_in(rng, 4) && other != index).then_some(other),
            lock: one_in(rng, 4).then(|| rng.usize(..2)),
            has_inputs: rng.bool(),
            has_hidden_check: one_in(rng, 6),
            runs_tests: one_in(rng, 3),
            needs_approval: one_in(rng, 6),
            is_redone_when_stale: one_in(rng, 6),
            is_listed: true,
            is_reviewed: one_in(rng, 5),
            delegates: one_in(rng, 8),
            is_on_cluster: one_in(rng, 4),
        }
    }

    fn owned_files(&self, index: usize) -> Vec<String> {
        let mut files = files_of(index);
        files.extend(files_of(index + SECOND_CHILD_OFFSET));
        if let Some(file) = self.shared_file {
            files.push(file.into());
        }
        // The first node owns these too, so that only their protection keeps it from changing them.
        if index == 0 {
            files.push(PROTECTED_FILE.into());
            files.push(HIDDEN_FILE.into());
        }
        files
    }

    fn checks(&self, index: usize, needs: &[String]) -> Vec<Value> {
        let inputs = format!("{} {}", self.spec_file, needs.join(" "));
        let sum = format!("sum n{index} {} {inputs}", self.contract_version);
        let mut checks = vec![json!(sum)];
        if let Some(other) = self.clashes_with {
            checks.push(json!(clash_check(other)));
        }
        if self.has_hidden_check {
            checks.push(json!({"run": format!("has {HIDDEN_FILE}"), "hidden": true}));
        }
        if self.runs_tests {
            checks.push(json!(TESTS_CHECK));
        }
        if self.is_reviewed {
            checks.push(json!({"review": "judge", "rubric": "Is it ugly?"}));
        }
        checks
    }
}

pub fn files_of(number: usize) -> Vec<String> {
    vec![
        format!("n{number}"),
        format!("fix{number}"),
        format!("note{number}"),
        format!("test{number}"),
    ]
}

fn clash_check(other: usize) -> String {
    format!("n{other} implies fix{other}")
}

fn random_shared_file(rng: &mut Rng, odds: u32) -> Option<&'static str> {
    one_in(rng, odds).then(|| SHARED_FILES[rng.usize(..SHARED_FILES.len())])
}

fn random_budget(rng: &mut Rng) -> Option<SimulatedBudget> {
    one_in(rng, 4).then(|| SimulatedBudget {
        unit: if rng.bool() { "usd" } else { "calls" },
        amount: rng.usize(..8),
    })
}

pub fn one_in(rng: &mut Rng, odds: u32) -> bool {
    rng.u32(..odds) == 0
}
