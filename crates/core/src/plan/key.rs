//! What a task, a contract and a sandbox mean, as lists of named values.
//!
//! One list gives both the hash that decides staleness and the explanation of what changed, so
//! the two can't disagree. A value at its default is left out, so that a new key in the pipeline
//! format makes no old work stale.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Build;
use crate::pipeline::glob::PathSet;
use crate::pipeline::{Contract, EngineChoice, Image, Node, SandboxSpec};
use crate::record::{Digest, Oid};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SpecValues(BTreeMap<String, String>);

/// A named value before and after. None is absent, or at its default.
pub type SpecValueChange<'a> = (&'a str, Option<&'a str>, Option<&'a str>);

impl SpecValues {
    pub const DIFF: &str = "diff_from";

    /// What an agent is asked to do. A change here calls it again.
    pub fn of_task(
        node: &Node,
        objective: Option<&str>,
        params: &BTreeMap<String, String>,
    ) -> Self {
        let mut facets = Self::default();
        facets.put("task", &node.task);
        facets.paths("owns", &node.owns);
        facets.paths("outputs", &node.outputs);
        facets.maybe("objective", objective);
        facets.maybe("delegate", node.delegate.then_some(true));
        node.decides
            .keys()
            .for_each(|key| facets.put(&format!("decision {key}"), "its own"));
        for (name, value) in params {
            facets.put(&format!("param {name}"), value);
        }
        facets
    }

    pub fn of_contract(contract: &Contract, diff: Option<Oid>) -> Self {
        let mut facets = Self::default();
        facets.maybe("item", contract.item.as_ref());
        facets.maybe(Self::DIFF, diff);
        facets.maybe("intent", contract.intent.as_ref());
        facets.paths("protect", &contract.protect);
        facets.paths("hidden", &contract.hidden);
        facets.maybe("handoff", contract.needs_handoff.then_some("required"));
        for (index, check) in contract.checks.iter().enumerate() {
            let key = |key: &str| format!("check {} {key}", index + 1);
            let run = check.run.to_string();
            facets.maybe(&key("name"), (check.name != run).then_some(&check.name));
            facets.put(&key("run"), run);
            facets.put(&key("timeout"), humantime::format_duration(check.timeout));
            facets.paths(&key("junit"), &check.junit.clone().unwrap_or_default());
            facets.maybe(
                &key("min_tests"),
                (check.min_tests > 1).then_some(check.min_tests),
            );
            facets.maybe(&key("fails_before"), check.fails_before.then_some(true));
            facets.maybe(&key("hidden"), check.hidden.then_some(true));
            facets.maybe(
                &key("retries"),
                (check.retries > 0).then_some(check.retries),
            );
            facets.maybe(&key("expect"), check.expects_failure.then_some("fail"));
            facets.maybe(&key("blame"), check.blame.as_ref());
        }
        for review in &contract.reviews {
            let key = |key: &str| format!("review {} {key}", review.name);
            facets.put(&key("reviewer"), &review.agent.name);
            facets.put(&key("rubric"), &review.rubric);
            facets.maybe(&key("blame"), review.blame.as_ref());
        }
        facets
    }

    pub fn of_sandbox(sandbox: &SandboxSpec, builds: &BTreeMap<String, Build>) -> Self {
        let mut facets = Self::default();
        facets.maybe(
            "engine",
            (sandbox.engine != EngineChoice::Auto).then_some(sandbox.engine.name()),
        );
        match &sandbox.image {
            Image::Host => {}
            Image::Named(name) => facets.put("image", name),
            Image::Built(path) => {
                facets.put("build", path);
                facets.maybe(
                    &format!("files of {path}"),
                    builds.get(path).map(|build| build.context),
                );
            }
        }
        for mount in &sandbox.mounts {
            facets.put(&format!("mount {mount}"), "read-only");
        }
        for (name, value) in &sandbox.env {
            facets.put(&format!("env {name}"), value);
        }
        facets.maybe("network", sandbox.network.then_some(true));
        facets.put("memory", sandbox.memory);
        facets.maybe("cpus", sandbox.cpus);
        facets.put("pids", sandbox.pids);
        facets.maybe(
            "prepare",
            sandbox.prepare.as_ref().map(|recipe| &recipe.run),
        );
        facets.paths(
            "prepare inputs",
            &sandbox
                .prepare
                .as_ref()
                .map(|recipe| recipe.inputs.clone())
                .unwrap_or_default(),
        );
        facets.maybe("warm", sandbox.warm.as_ref().map(|recipe| &recipe.run));
        for (name, service) in &sandbox.services {
            facets.put(&format!("service {name} image"), &service.image);
            facets.maybe(&format!("service {name} run"), service.run.as_ref());
            facets.maybe(&format!("service {name} ready"), service.ready.as_ref());
            facets.maybe(&format!("service {name} user"), service.user);
            service
                .env
                .iter()
                .for_each(|(key, value)| facets.put(&format!("service {name} env {key}"), value));
        }
        facets
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.0.iter().flat_map(|(name, value)| [name, value]))
    }

    pub fn changes<'a>(&'a self, new: &'a Self) -> Vec<SpecValueChange<'a>> {
        let names = BTreeSet::from_iter(self.0.keys().chain(new.0.keys()));
        let value = |facets: &'a Self, name| facets.0.get(name).map(String::as_str);
        let all = names
            .into_iter()
            .map(|name| (name.as_str(), value(self, name), value(new, name)));
        all.filter(|(_, old, new)| old != new).collect()
    }

    fn put(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.into(), value.to_string());
    }

    fn maybe(&mut self, name: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.put(name, value);
        }
    }

    fn paths(&mut self, name: &str, set: &PathSet) {
        self.maybe(
            name,
            (!set.is_empty()).then(|| format!("[{}]", set.patterns().join(", "))),
        );
    }
}
