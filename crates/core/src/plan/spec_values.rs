//! Lists what a task, a contract or a sandbox means, as named values.
//!
//! One list gives both the hash that decides staleness and the explanation of what changed, so
//! the two can't disagree. A value at its default is left out, so that a new key in the pipeline
//! format makes no old work stale.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Build;
use crate::pipeline::glob::PathSet;
use crate::pipeline::{Check, Contract, EngineChoice, Image, Node, SandboxSpec, Service};
use crate::record::{Digest, Oid, WorkKind};
use crate::text::counted;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SpecValues(BTreeMap<String, String>);

/// A value's name, its old text and its new text. None means absent, or at its default.
pub type SpecValueChange<'a> = (&'a str, Option<&'a str>, Option<&'a str>);

impl SpecValues {
    pub const DIFF: &str = "diff_from";

    /// Lists what an agent is asked to do. After a change here, the agent is called again.
    pub fn of_task(
        node: &Node,
        objective: Option<&str>,
        params: &BTreeMap<String, String>,
    ) -> Self {
        let mut values = Self::default();
        values.set("task", &node.task);
        values.set_paths("owns", &node.owns);
        values.set_paths("outputs", &node.outputs);
        values.set_optional("objective", objective);
        values.set_flag("delegate", node.delegate);
        for key in node.decides.keys() {
            values.set(&format!("decision {key}"), "its own");
        }
        for (name, value) in params {
            values.set(&format!("param {name}"), value);
        }
        values
    }

    pub fn of_contract(contract: &Contract, diff: Option<Oid>) -> Self {
        let mut values = Self::default();
        values.set_optional("item", contract.item.as_ref());
        values.set_optional(Self::DIFF, diff);
        values.set_optional("intent", contract.intent.as_ref());
        values.set_paths("protect", &contract.protect);
        values.set_paths("hidden", &contract.hidden);
        values.set_paths("approval paths", &contract.approval);
        if contract.needs_handoff {
            values.set("handoff", "required");
        }
        for (index, check) in contract.checks.iter().enumerate() {
            values.add_check(index + 1, check);
            if let Some(place) = check.covers {
                values.set_paths(
                    &format!("check {} covers", index + 1),
                    &contract.covers[place],
                );
            }
        }
        for review in &contract.reviews {
            let name = |key: &str| format!("review {} {key}", review.name);
            values.set(&name("reviewer"), &review.agent.name);
            values.set(&name("rubric"), &review.rubric);
            values.set_optional(&name("blame"), review.blame.as_ref());
        }
        values
    }

    /// Adds to a contract's values what else decides how its work is judged.
    pub fn with_proof_settings(
        mut self,
        kind: WorkKind,
        known_failures: &BTreeSet<String>,
    ) -> Self {
        if kind != WorkKind::default() {
            self.set("kind", kind.name());
        }
        if !known_failures.is_empty() {
            let tests = counted(known_failures.len() as u64, "test");
            self.set(
                "known failures",
                format!("{tests} ({})", Digest::of(known_failures).short()),
            );
        }
        self
    }

    pub fn of_sandbox(sandbox: &SandboxSpec, builds: &BTreeMap<String, Build>) -> Self {
        let mut values = Self::default();
        if sandbox.engine != EngineChoice::Auto {
            values.set("engine", sandbox.engine.name());
        }
        match &sandbox.image {
            Image::Host => {}
            Image::Named(name) => values.set("image", name),
            Image::Built(path) => {
                values.set("build", path);
                let context = builds.get(path).map(|build| build.context);
                values.set_optional(&format!("files of {path}"), context);
            }
        }
        for mount in &sandbox.mounts {
            values.set(&format!("mount {mount}"), "read-only");
        }
        if !sandbox.tools.is_empty() {
            values.set("tools", sandbox.tools.join(", "));
        }
        for (name, value) in &sandbox.env {
            values.set(&format!("env {name}"), value);
        }
        values.set_flag("network", sandbox.network);
        values.set("memory", sandbox.memory);
        if sandbox.disk != SandboxSpec::DEFAULT_DISK {
            values.set("disk", sandbox.disk);
        }
        values.set_optional("cpus", sandbox.cpus);
        values.set("pids", sandbox.pids);
        if let Some(prepare) = &sandbox.prepare {
            values.set("prepare", &prepare.run);
            values.set_paths("prepare inputs", &prepare.inputs);
        }
        if let Some(warm) = &sandbox.warm {
            values.set("warm", &warm.run);
        }
        for (name, service) in &sandbox.services {
            values.add_service(name, service);
        }
        values
    }

    pub fn digest(&self) -> Digest {
        Digest::of_map(&self.0)
    }

    /// Lists the values that differ in `newer`, sorted by name.
    pub fn changes<'a>(&'a self, newer: &'a Self) -> Vec<SpecValueChange<'a>> {
        let names: BTreeSet<_> = self.0.keys().chain(newer.0.keys()).collect();
        let mut changes = Vec::new();
        for name in names {
            let old = self.0.get(name).map(String::as_str);
            let new = newer.0.get(name).map(String::as_str);
            if old != new {
                changes.push((name.as_str(), old, new));
            }
        }
        changes
    }

    fn add_check(&mut self, number: usize, check: &Check) {
        let name = |key: &str| format!("check {number} {key}");
        let run = check.run.to_string();
        if check.name != run {
            self.set(&name("name"), &check.name);
        }
        self.set(&name("run"), run);
        self.set(&name("timeout"), humantime::format_duration(check.timeout));
        if let Some(junit) = &check.junit {
            self.set_paths(&name("junit"), junit);
        }
        if check.min_tests > 1 {
            self.set(&name("min_tests"), check.min_tests);
        }
        self.set_flag(&name("fails_before"), check.fails_before);
        self.set_flag(&name("hidden"), check.hidden);
        if check.retries > 0 {
            self.set(&name("retries"), check.retries);
        }
        if check.expects_failure {
            self.set(&name("expect"), "fail");
        }
        if !check.proves {
            self.set(&name("proof"), "off");
        }
        self.set_optional(&name("blame"), check.blame.as_ref());
    }

    fn add_service(&mut self, service_name: &str, service: &Service) {
        let name = |key: &str| format!("service {service_name} {key}");
        self.set(&name("image"), &service.image);
        self.set_optional(&name("run"), service.run.as_ref());
        self.set_optional(&name("ready"), service.ready.as_ref());
        self.set_optional(&name("user"), service.user);
        for (variable, value) in &service.env {
            self.set(&name(&format!("env {variable}")), value);
        }
    }

    fn set(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.into(), value.to_string());
    }

    fn set_optional(&mut self, name: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }

    fn set_flag(&mut self, name: &str, is_on: bool) {
        if is_on {
            self.set(name, true);
        }
    }

    fn set_paths(&mut self, name: &str, paths: &PathSet) {
        if !paths.is_empty() {
            self.set(name, format!("[{}]", paths.patterns().join(", ")));
        }
    }
}
