//! Defines how a reply shows what checks and reviewers found, and the sandbox of the checks.

use std::collections::BTreeMap;

use gatework_core::record::{self, CheckEnd, NetworkPolicy};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::from_records;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CheckResult {
    pub name: String,
    pub command: String,
    pub hidden: bool,
    pub end: CheckEnd,
    pub exit_code: Option<i32>,
    /// Why it didn't pass, in a few words.
    pub problem: Option<String>,
    pub tests: Option<Tests>,
    /// Standard output and error together. A long one keeps its head and tail.
    pub output: String,
    pub millis: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tests {
    pub passed: usize,
    pub failed: usize,
    pub errors: usize,
    pub skipped: usize,
    /// Known failures, which count as neither passed nor failed.
    #[serde(default)]
    pub known: usize,
    /// The first of the tests that failed or erred.
    pub failures: Vec<FailedTest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FailedTest {
    pub class: String,
    pub name: String,
    pub message: String,
}

/// What a reviewer said of one diff, for one task and under one rubric.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Opinion {
    /// The check's.
    pub name: String,
    pub reviewer: String,
    pub passed: bool,
    pub findings: Vec<String>,
    pub millis: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SandboxFacts {
    pub engine: String,
    /// The image as the pipeline names it, or `host` for the host's system folders.
    pub image: String,
    pub image_id: Option<String>,
    pub network: bool,
    /// On Kubernetes, what came of the deny-all policy of a sandbox that is to have no network.
    pub network_policy: Option<NetworkPolicy>,
    /// Host folders that the checks could read. `fingerprints` has their files' sizes and change
    /// times, and their content is not hashed.
    pub unhashed_mounts: Vec<String>,
    /// For the host's `programs`, and for each `mount FOLDER`.
    #[serde(default)]
    pub fingerprints: BTreeMap<String, String>,
    /// Limits that the engine could not enforce.
    pub unenforced: Vec<String>,
    /// What the gate started from: the `prepare` layer, then the `warm` one.
    pub layers: Vec<LayerFacts>,
    /// Inputs of `prepare` that differ from the base's, and so were changed by an agent.
    pub changed_inputs: Vec<String>,
    /// The id of each service's image, by its name.
    pub services: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LayerFacts {
    /// `prepare` or `warm`.
    pub kind: String,
    pub id: String,
    /// Only a `warm` that failed still makes a layer.
    pub succeeded: bool,
    /// What its command was given beyond the defaults, such as `reach example.com`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub access: Vec<String>,
    /// The hosts that its command tried to reach, and was refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused_hosts: Vec<String>,
}

impl FailedTest {
    pub fn full_name(&self) -> String {
        record::FailedTest::from(self.clone()).full_name()
    }
}

impl From<record::CheckResult> for CheckResult {
    fn from(check: record::CheckResult) -> Self {
        Self {
            name: check.name,
            command: check.command,
            hidden: check.hidden,
            end: check.end,
            exit_code: check.exit_code,
            problem: check.problem,
            tests: check.tests.map(Tests::from),
            output: check.output,
            millis: check.millis,
        }
    }
}

impl From<record::Tests> for Tests {
    fn from(tests: record::Tests) -> Self {
        Self {
            passed: tests.passed,
            failed: tests.failed,
            errors: tests.errors,
            skipped: tests.skipped,
            known: tests.known,
            failures: from_records(tests.failures),
        }
    }
}

impl From<record::FailedTest> for FailedTest {
    fn from(test: record::FailedTest) -> Self {
        Self {
            class: test.class,
            name: test.name,
            message: test.message,
        }
    }
}

impl From<FailedTest> for record::FailedTest {
    fn from(test: FailedTest) -> Self {
        Self {
            class: test.class,
            name: test.name,
            message: test.message,
        }
    }
}

impl From<record::Opinion> for Opinion {
    fn from(opinion: record::Opinion) -> Self {
        Self {
            name: opinion.name,
            reviewer: opinion.reviewer,
            passed: opinion.passed,
            findings: opinion.findings,
            millis: opinion.millis,
        }
    }
}

impl From<record::SandboxFacts> for SandboxFacts {
    fn from(facts: record::SandboxFacts) -> Self {
        Self {
            engine: facts.engine,
            image: facts.image,
            image_id: facts.image_id,
            network: facts.network,
            network_policy: facts.network_policy,
            unhashed_mounts: facts.unhashed_mounts,
            fingerprints: facts.fingerprints,
            unenforced: facts.unenforced,
            layers: from_records(facts.layers),
            changed_inputs: facts.changed_inputs,
            services: facts.services,
        }
    }
}

impl From<record::LayerFacts> for LayerFacts {
    fn from(layer: record::LayerFacts) -> Self {
        Self {
            kind: layer.kind,
            id: layer.id,
            succeeded: layer.succeeded,
            access: layer.access,
            refused_hosts: layer.refused_hosts,
        }
    }
}
