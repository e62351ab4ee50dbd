//! A small world for the engine to run in: pipelines, trees of numbered files, gates and agents.
//!
//! Each node must write one number that follows from the files it reads. An agent gets that right
//! in the end unless its task is hopeless, so a pipeline and a base have one right verdict.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use serde_json::json;

use crate::engine::{Answer, Fitted, TreeQuestion};
use crate::pipeline::{Definition, Node};
use crate::plan::{Plan, Scope, Subject};
use crate::record::{Base, CallOrder, Change, Digest, Extent, Fault, Oid, View, Violation};

pub type Files = BTreeMap<String, u32>;
pub const SPECS: [&str; 3] = ["spec0", "spec1", "spec2"];
pub const PROTECTED: &str = "test";
pub const HIDDEN: &str = "secret";
/// No check minds a file with this in it, but every reviewer does.
pub const UGLY: u32 = 555;

#[derive(Clone)]
pub struct NodeSpec {
    pub needs: Vec<usize>,
    pub spec: usize,
    pub salt: u32,
    pub task: u32,
    pub is_hopeless: bool,
    pub shares: Option<usize>,
    /// Fails on a tree with that node's work, until that node adds its fix.
    pub clashes_with: Option<usize>,
    pub lock: Option<usize>,
    pub has_inputs: bool,
    pub has_hidden: bool,
    pub approval: bool,
    pub redo: bool,
    pub is_listed: bool,
    pub is_reviewed: bool,
    pub delegates: bool,
    pub is_on_cluster: bool,
}

#[derive(Clone)]
pub struct Spec {
    pub nodes: Vec<NodeSpec>,
    pub concurrency: usize,
    pub assembly_clash: Option<usize>,
    pub comment: u32,
    /// Its key and its amount. Each call costs a dollar.
    pub budget: Option<(&'static str, usize)>,
}

fn maybe(rng: &mut Rng, one_in: u8, below: usize) -> Option<usize> {
    (rng.u8(..one_in) == 0).then(|| rng.usize(..below))
}

fn budget(rng: &mut Rng) -> Option<(&'static str, usize)> {
    maybe(rng, 4, 8).map(|amount| (["usd", "calls"][rng.usize(..2)], amount))
}

impl Spec {
    pub fn random(rng: &mut Rng) -> Self {
        let count = rng.usize(1..=6);
        let nodes = (0..count).map(|index| NodeSpec {
            needs: (0..index).filter(|_| rng.u8(..4) == 0).collect(),
            spec: rng.usize(..SPECS.len()),
            salt: 0,
            task: 0,
            is_hopeless: rng.u8(..20) == 0,
            shares: maybe(rng, 3, 2),
            clashes_with: maybe(rng, 4, count).filter(|other| *other != index),
            lock: maybe(rng, 4, 2),
            has_inputs: rng.bool(),
            has_hidden: rng.u8(..6) == 0,
            approval: rng.u8(..6) == 0,
            redo: rng.u8(..6) == 0,
            is_listed: true,
            is_reviewed: rng.u8(..5) == 0,
            delegates: rng.u8(..8) == 0,
            is_on_cluster: rng.u8(..4) == 0,
        });
        Self {
            nodes: nodes.collect(),
            concurrency: rng.usize(1..=3),
            assembly_clash: maybe(rng, 3, count),
            comment: 0,
            budget: budget(rng),
        }
    }

    pub fn edit(&mut self, rng: &mut Rng) {
        let index = rng.usize(..self.nodes.len());
        let node = &mut self.nodes[index];
        match rng.u8(..10) {
            8 => node.delegates = !node.delegates && rng.bool(),
            9 => self.budget = budget(rng),
            0 => node.task = rng.u32(..2),
            1 => node.salt = rng.u32(..3),
            2 => node.is_hopeless = !node.is_hopeless && rng.bool(),
            3 => node.shares = maybe(rng, 2, 2),
            4 => node.approval ^= true,
            5 => node.has_inputs ^= true,
            6 => node.is_listed = index == 0 || !node.is_listed,
            _ => self.comment += 1,
        }
    }

    pub fn definition(&self) -> Definition {
        let clash = |other: usize| format!("clash {other}");
        let nodes = self.nodes.iter().enumerate().filter(|(_, node)| node.is_listed).map(|(index, node)| {
            let needs = node.needs.iter().filter(|need| self.nodes[**need].is_listed);
            let needs = Vec::from_iter(needs.map(|need| format!("n{need}")));
            let mut checks = vec![json!(format!("right n{index} {} {} {}", node.salt, SPECS[node.spec], needs.join(" ")))];
            checks.extend(node.clashes_with.map(clash).map(Into::into));
            checks.extend(node.has_hidden.then(|| json!({"run": format!("has {HIDDEN}"), "hidden": true})));
            checks.extend(node.is_reviewed.then(|| json!({"review": "judge", "rubric": "Is it ugly?"})));
            let owns = files_of(index).into_iter().chain(files_of(index + 10)).chain(node.shares.map(|file| format!("shared{file}")));
            let body = json!({
                "task": format!("{} {}", if node.is_hopeless { "hopeless" } else { "task" }, node.task),
                "needs": needs,
                "owns": Vec::from_iter(owns.chain([PROTECTED, HIDDEN].map(String::from).into_iter().filter(|_| index == 0))),
                "inputs": node.has_inputs.then(|| [SPECS[node.spec]]),
                "locks": node.lock.map(|lock| format!("lock{lock}")),
                "approval": node.approval,
                "delegate": node.delegates,
                "on_stale": if node.redo { "redo" } else { "verify" },
                "contract": {
                    "checks": checks,
                    "protect": PROTECTED,
                    "hidden": HIDDEN,
                    "sandbox": node.is_on_cluster.then(|| json!({"engine": "kubernetes", "image": "any"})),
                },
            });
            (format!("n{index}"), body)
        });
        let pipeline = json!({
            "concurrency": self.concurrency,
            "budget": self.budget.map(|(key, amount)| json!({key: amount})),
            "agents": {"scripted": {"run": "true"}, "judge": {"run": "true"}},
            "defaults": {"agent": "scripted", "attempts": 6, "allow_empty": true},
            "nodes": serde_json::Map::from_iter(nodes),
            "assembly": self.assembly_clash.map(|other| json!({"contract": {"checks": [clash(other)]}})),
        });
        let texts = [("p.yaml".into(), format!("# {}\n{pipeline}", self.comment))].into();
        Definition {
            file: "p.yaml".into(),
            texts,
            ..Definition::default()
        }
    }
}

fn files_of(index: usize) -> [String; 3] {
    ["n", "fix", "note"].map(|file| format!("{file}{index}"))
}

/// A lead's plan: one child for its own number, and one for another. A bad one takes too much.
pub fn delegated(node: &Node, order: &CallOrder, is_bad: bool) -> String {
    let attempt = order.call.attempt;
    let is_redone = order.objection.is_some()
        || order
            .faults
            .iter()
            .any(|fault| !fault.opinions().is_empty());
    let task = format!("task {}", if is_redone { attempt } else { 0 });
    let index: usize = node.name.as_str()[1..].parse().unwrap();
    let shared = ["shared0", "shared1"]
        .into_iter()
        .filter(|file| node.owns.matches(file.as_bytes()));
    let owns = Vec::from_iter(
        files_of(index)
            .into_iter()
            .chain(shared.chain(is_bad.then_some("stray")).map(String::from)),
    );
    let child = |owns: &[String], check: String| json!({"task": task, "owns": owns, "allow_empty": true, "contract": {"checks": [check]}});
    let nodes = json!({
        "main": child(&owns, node.contract.checks[0].run.to_string()),
        "side": child(&files_of(index + 10), format!("right n{} 0 spec0", index + 10)),
    });
    json!({"nodes": nodes, "x-attempt": attempt}).to_string()
}

/// The file that a `right` check is about, and what it must hold.
pub fn wanted(command: &str, files: &Files) -> (String, u32) {
    let words = Vec::from_iter(command.split_whitespace());
    let sum: u32 = words[3..]
        .iter()
        .map(|file| files.get(*file).copied().unwrap_or(100))
        .sum();
    (
        words[1].into(),
        (sum + words[2].parse::<u32>().unwrap()) % 3,
    )
}

fn passes(command: &str, files: &Files) -> bool {
    match command.split_once(' ').unwrap() {
        ("has", file) => files.contains_key(file),
        ("clash", other) => {
            !files.contains_key(&format!("n{other}")) || files.contains_key(&format!("fix{other}"))
        }
        _ => {
            let (file, value) = wanted(command, files);
            files.get(&file) == Some(&value)
        }
    }
}

#[derive(Clone, Default)]
pub struct Trees(HashMap<Oid, Files>);

pub fn oid(of: impl std::fmt::Debug) -> Oid {
    Digest::of([format!("{of:?}")]).to_string()[..40]
        .parse()
        .unwrap()
}

impl Trees {
    pub fn put(&mut self, files: Files) -> Oid {
        let id = oid(&files);
        self.0.insert(id, files);
        id
    }

    pub fn get(&self, id: Oid) -> &Files {
        &self.0[&id]
    }

    pub fn base(&mut self, files: Files, version: u32) -> Base {
        let tree = self.put(files);
        Base {
            commit: oid((tree, version)),
            tree,
        }
    }

    pub fn changed(&self, change: Change) -> Vec<String> {
        let (from, to) = (self.get(change.from), self.get(change.to));
        let mut paths = Vec::from_iter(
            from.keys()
                .chain(to.keys())
                .filter(|path| from.get(*path) != to.get(*path))
                .cloned(),
        );
        paths.sort();
        paths.dedup();
        paths
    }

    pub fn is_ugly(&self, change: Change) -> bool {
        self.changed(change)
            .iter()
            .any(|path| self.get(change.to).get(path) == Some(&UGLY))
    }

    /// The error names the paths in conflict.
    pub fn merge(&mut self, onto: Oid, changes: &[Change]) -> Result<Oid, Vec<String>> {
        let (mut files, mut conflicts) = (self.get(onto).clone(), Vec::new());
        for change in changes {
            for path in self.changed(*change) {
                let [old, new] =
                    [change.from, change.to].map(|tree| self.get(tree).get(&path).copied());
                match (files.get(&path).copied(), new) {
                    (present, _) if present != old && present != new => conflicts.push(path),
                    (_, Some(value)) => drop(files.insert(path, value)),
                    (_, None) => drop(files.remove(&path)),
                }
            }
        }
        if conflicts.is_empty() {
            Ok(self.put(files))
        } else {
            Err(conflicts)
        }
    }

    pub fn view(&mut self, plan: &Plan, subject: Subject, tree: Oid) -> View {
        let mut cut = |scope: Scope| {
            let mut files = self.get(tree).clone();
            files.retain(|path, _| scope.matches(path.as_bytes()));
            self.put(files)
        };
        let (open, full) = plan.view_scopes(subject);
        View {
            open: cut(open),
            full: full.map(cut),
            removed: None,
        }
    }

    /// The index of the first check that fails.
    pub fn gate(&self, plan: &Plan, subject: Subject, view: View, extent: Extent) -> Option<usize> {
        let count = if let Extent::UpTo(last) = extent {
            last + 1
        } else {
            usize::MAX
        };
        let mut checks = plan.contract(subject).checks.iter().take(count);
        checks.position(|check| {
            !passes(
                &check.run.to_string(),
                self.get(if check.hidden {
                    view.widest()
                } else {
                    view.open
                }),
            )
        })
    }

    pub fn answer(&mut self, plan: &Plan, question: TreeQuestion) -> Answer {
        match question {
            TreeQuestion::Compose { onto, changes } => Answer::Composed(
                self.merge(onto, &changes)
                    .map_err(|paths| Fault::Collision { paths }),
            ),
            TreeQuestion::Fit {
                node,
                input,
                artifact,
                repair,
                landed,
            } => {
                let artifact = if landed {
                    Change {
                        from: input,
                        to: input,
                    }
                } else {
                    artifact
                };
                Answer::Fitted(self.fit(plan, node, input, artifact, repair))
            }
            TreeQuestion::View { subject, tree } => Answer::View(self.view(plan, subject, tree)),
            TreeQuestion::Views { tree } => Answer::Views(
                plan.subjects()
                    .map(|subject| self.view(plan, subject, tree))
                    .collect(),
            ),
        }
    }

    pub fn fit(
        &mut self,
        plan: &Plan,
        node: usize,
        input: Oid,
        artifact: Change,
        repair: bool,
    ) -> Result<Fitted, Fault> {
        let output = self
            .merge(input, &[artifact])
            .map_err(|paths| Fault::Conflict { paths })?;
        let (rules, paths) = (
            plan.rules(node, repair),
            self.changed(Change {
                from: input,
                to: output,
            }),
        );
        let violations = paths.into_iter().filter_map(|path| {
            Some(Violation {
                breach: rules.breach(path.as_bytes())?,
                path,
            })
        });
        match Fault::ownership(violations.collect()) {
            Some(fault) => Err(fault),
            None => Ok(Fitted {
                output,
                view: self.view(plan, Subject::Node(node), output),
            }),
        }
    }
}
