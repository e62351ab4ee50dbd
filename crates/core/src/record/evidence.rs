//! What a gate measured.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Digest, Fault, Millis, NodeName, Oid, Toolchain};

/// The record of one gate that ran to a verdict. "Could not check" leaves none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub verdict: Verdict,
    /// Whose contract ran. None is the assembly's.
    pub node: Option<NodeName>,
    pub view: View,
    pub extent: Extent,
    pub contract: Digest,
    pub sandbox: Digest,
    pub ran_in: SandboxFacts,
    pub checks: Vec<CheckResult>,
    /// The checks of each run before this one, all of which failed.
    pub earlier: Vec<Vec<CheckResult>>,
    pub started: Millis,
    pub ended: Millis,
}

/// The little of the evidence that decisions rest on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub id: String,
    /// Hashes the view, contract, sandbox and extent.
    pub key: Digest,
    pub run: u32,
    /// The node and attempt whose artifact was put to its own gate, if that is what this was.
    pub offered: Option<(NodeName, u32)>,
    /// The id of its image.
    pub image: Option<String>,
    /// The rest of what it ran with.
    #[serde(default)]
    pub toolchain: Toolchain,
    /// Tests that passed, where a check has a JUnit report.
    pub tests: Option<usize>,
    /// It passed, but only after failing on the same files.
    pub flaky: bool,
    pub fault: Option<Fault>,
}

/// What a reviewer said of one diff, for one task and under one rubric.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Opinion {
    /// The check's.
    pub name: String,
    pub reviewer: String,
    #[serde(rename = "passed")]
    pub pass: bool,
    pub findings: Vec<String>,
    pub millis: u64,
}

/// The files that a gate gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct View {
    /// For the visible checks.
    pub open: Oid,
    /// With the hidden files too, where the contract has hidden checks.
    pub full: Option<Oid>,
    /// A tree of the base's files that the goal's work has removed, in or outside the view. `warm`
    /// must not see them, so this is None for a sandbox without `warm`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removed: Option<Oid>,
}

impl View {
    pub fn has_same_files(&self, other: &Self) -> bool {
        self.open == other.open && self.full == other.full
    }
    pub fn widest(&self) -> Oid {
        self.full.unwrap_or(self.open)
    }
}

/// How much of a contract a gate runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    Whole,
    /// As far as the check with this index, to bisect.
    UpTo(usize),
    /// Past failures, as far as the last `fails_before` check. It passes when all of those fail.
    Before,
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
    pub fingerprints: std::collections::BTreeMap<String, String>,
    /// Limits that the engine could not enforce.
    pub unenforced: Vec<String>,
    /// What the gate started from: the `prepare` layer, then the `warm` one.
    pub layers: Vec<LayerFacts>,
    /// Inputs of `prepare` that differ from the base's, and so were changed by an agent.
    pub changed_inputs: Vec<String>,
    /// The id of each service's image, by its name.
    pub services: std::collections::BTreeMap<String, String>,
}

impl SandboxFacts {
    /// All but the image, which a verdict has by itself.
    pub fn toolchain(&self) -> Toolchain {
        let services = self
            .services
            .iter()
            .map(|(name, id)| (Toolchain::service_part(name), id.clone()));
        self.fingerprints
            .clone()
            .into_iter()
            .chain(services)
            .collect()
    }
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NetworkPolicy {
    /// The pod couldn't make a connection that a pod without the policy could.
    Enforced,
    /// It made none, but that shows nothing, or another policy lets some traffic through.
    Unknown,
    /// It made the connection.
    NotEnforced,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LayerFacts {
    /// `prepare` or `warm`.
    pub kind: String,
    pub id: String,
    /// Only a `warm` that failed still makes a layer.
    pub succeeded: bool,
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckEnd {
    Passed,
    Failed,
    Timeout,
    OutOfMemory,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tests {
    pub passed: usize,
    pub failed: usize,
    pub errors: usize,
    pub skipped: usize,
    /// The first of the tests that failed or erred.
    pub failures: Vec<FailedTest>,
    /// The full names of those that passed, while the report is being judged.
    #[serde(skip)]
    pub passes: std::collections::BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FailedTest {
    pub class: String,
    pub name: String,
    pub message: String,
}

impl FailedTest {
    pub fn full_name(&self) -> String {
        match self.class.as_str() {
            "" => self.name.clone(),
            class => format!("{class}::{}", self.name),
        }
    }
}
