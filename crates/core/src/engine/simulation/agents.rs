//! Stands in for the agents. An agent makes at most two mistakes for each node, and hands each of them
//! in as if nothing had caught it.

use serde_json::json;

use super::daemon::SimulatedDaemon;
use super::pipelines::{HIDDEN_FILE, PROTECTED_FILE, SECOND_CHILD_OFFSET, SHARED_FILES, files_of};
use crate::engine::fakes::{FakeFiles, FakeTrees, wanted_sum};
use crate::engine::{CallOrder, Job};
use crate::pipeline::Node;
use crate::record::{Attempt, Change, Fault};

const MAX_MISTAKES: u32 = 2;
/// No `sum` check ever wants this number.
pub const WRONG_NUMBER: u32 = 7;
/// An agent writes this number into a file that it may not change.
pub const FORBIDDEN_NUMBER: u32 = 666;
/// No check minds a file with this number in it, but every reviewer does.
const UGLY_NUMBER: u32 = 555;

#[derive(Clone, Copy, PartialEq)]
enum AgentMistake {
    WrongNumber,
    ForgetsFix,
    ChangesProtectedFile,
    WritesStrayFile,
    Crashes,
    WritesUglyNote,
    LeavesNoTest,
}

const ALL_MISTAKES: [AgentMistake; 7] = [
    AgentMistake::WrongNumber,
    AgentMistake::ForgetsFix,
    AgentMistake::ChangesProtectedFile,
    AgentMistake::WritesStrayFile,
    AgentMistake::Crashes,
    AgentMistake::WritesUglyNote,
    AgentMistake::LeavesNoTest,
];

impl SimulatedDaemon {
    pub fn run_agent(&mut self, job: &Job, order: &CallOrder) -> Attempt {
        let node = &job.plan.nodes[order.node];
        let mistake = self.choose_mistake(job, node);
        let mut attempt = if node.delegate && order.call.repair.is_none() {
            let takes_too_much = mistake.is_some_and(|mistake| mistake != AgentMistake::Crashes);
            let plan = delegated_plan(node, order, takes_too_much);
            self.repository.attempt_with_plan(&order.call, &plan)
        } else {
            let files = self.write_files(node, order, mistake);
            self.repository.attempt(&order.call, files)
        };
        if mistake == Some(AgentMistake::Crashes) || node.task.starts_with("hopeless") {
            attempt.fault = Some(Fault::Exit {
                how: "exited with 1".into(),
                output: String::new(),
            });
        }
        attempt
    }

    fn choose_mistake(&mut self, job: &Job, node: &Node) -> Option<AgentMistake> {
        if !self.goes_wrong(2) {
            return None;
        }
        let key = (job.goal.clone(), node.name.clone());
        let made = self.agent_mistakes.entry(key).or_default();
        if *made == MAX_MISTAKES {
            return None;
        }
        *made += 1;
        self.rng.choice(ALL_MISTAKES)
    }

    fn write_files(
        &mut self,
        node: &Node,
        order: &CallOrder,
        mistake: Option<AgentMistake>,
    ) -> FakeFiles {
        let mut files = self.repository.trees.get(order.call.input).clone();
        let number = file_number(node);
        let own_file = format!("n{number}");
        let note_file = format!("note{number}");
        let sum = wanted_sum(&sum_check(node), &files);
        files.insert(own_file.clone(), sum);
        let test_file = format!("test{number}");
        files.insert(test_file.clone(), 1);
        if order.call.repair.is_none() {
            for file in shared_files(node) {
                files.insert(file, number as u32);
            }
        } else if mistake != Some(AgentMistake::ForgetsFix) {
            files.insert(format!("fix{number}"), 1);
        }
        // Work that was sent back has to differ from what was rejected.
        let is_child_of_new_plan = node.parent.is_some() && node.task != "task 0";
        if order.objection.is_some() || is_child_of_new_plan {
            files.insert(note_file.clone(), order.call.attempt);
        }
        match mistake {
            Some(AgentMistake::WrongNumber) => {
                files.insert(own_file, WRONG_NUMBER);
            }
            Some(AgentMistake::ChangesProtectedFile) => {
                let file = self.rng.choice([PROTECTED_FILE, HIDDEN_FILE]).unwrap();
                files.insert(file.into(), FORBIDDEN_NUMBER);
            }
            Some(AgentMistake::WritesStrayFile) => {
                files.insert("stray".into(), FORBIDDEN_NUMBER);
            }
            Some(AgentMistake::WritesUglyNote) => {
                files.insert(note_file, UGLY_NUMBER);
            }
            Some(AgentMistake::LeavesNoTest) => {
                files.remove(&test_file);
            }
            Some(AgentMistake::ForgetsFix | AgentMistake::Crashes) | None => {}
        }
        files
    }
}

/// Writes a plan with one child for the node's own file, and a second child for another file.
fn delegated_plan(node: &Node, order: &CallOrder, takes_too_much: bool) -> String {
    let attempt = order.call.attempt;
    let failed_review = order.faults.iter().any(|f| !f.opinions().is_empty());
    // Only a new task makes the children redo work that has passed their own gates.
    let task = if order.objection.is_some() || failed_review {
        format!("task {attempt}")
    } else {
        "task 0".into()
    };
    let child = |owns: Vec<String>, check: String| {
        let contract = json!({"checks": [check]});
        json!({"task": task, "owns": owns, "allow_empty": true, "contract": contract})
    };
    let number = file_number(node);
    let mut owns = files_of(number);
    owns.extend(shared_files(node));
    if takes_too_much {
        owns.push("stray".into());
    }
    let second = number + SECOND_CHILD_OFFSET;
    let nodes = json!({
        "main": child(owns, sum_check(node)),
        "side": child(files_of(second), format!("sum n{second} 0 spec0")),
    });
    json!({"nodes": nodes, "x-attempt": attempt}).to_string()
}

fn sum_check(node: &Node) -> String {
    node.contract.checks[0].run.to_string()
}

/// Returns 3 for a node whose `sum` check is about the file `n3`.
fn file_number(node: &Node) -> usize {
    let check = sum_check(node);
    let file = check.split_whitespace().nth(1).unwrap();
    file[1..].parse().unwrap()
}

pub fn shared_files(node: &Node) -> Vec<String> {
    SHARED_FILES
        .into_iter()
        .filter(|file| node.owns.matches(file.as_bytes()))
        .map(String::from)
        .collect()
}

/// Whether a reviewer would fail this change.
pub fn is_ugly(trees: &FakeTrees, change: Change) -> bool {
    let files = trees.get(change.to);
    let paths = trees.changed_paths(change);
    paths
        .iter()
        .any(|path| files.get(path) == Some(&UGLY_NUMBER))
}
