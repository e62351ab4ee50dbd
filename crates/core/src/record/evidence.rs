//! Records what a gate measured.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Call, Digest, Fault, Millis, NodeName, Oid, Proof, ProofScope, Toolchain, is_default};

/// The record of one gate that reached a verdict. A gate that could not check leaves none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub verdict: Verdict,
    /// This is the node whose contract ran, or None for the assembly's contract.
    pub node: Option<NodeName>,
    pub view: View,
    pub extent: Extent,
    pub contract: Digest,
    pub sandbox: Digest,
    pub ran_in: SandboxFacts,
    pub checks: Vec<CheckResult>,
    /// These are the checks of each earlier run on the same files. All those runs failed.
    pub earlier: Vec<Vec<CheckResult>>,
    pub started: Millis,
    pub ended: Millis,
}

/// The small part of the evidence that the engine's decisions rest on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub id: String,
    /// Two gates with the same key ask the same question. `Plan::gate_key` says what goes into it.
    pub key: Digest,
    pub run: u32,
    /// If the gate checked a node's new artifact against that node's contract, these are the node
    /// and the attempt.
    #[serde(rename = "offered")]
    pub artifact_of: Option<(NodeName, u32)>,
    /// This is the id of the image that the gate ran in.
    pub image: Option<String>,
    /// This has everything else that the gate ran with.
    #[serde(default)]
    pub toolchain: Toolchain,
    /// This counts the tests that passed, if a check gave results by test.
    pub tests: Option<usize>,
    /// The gate passed, but only after it had failed on the same files.
    pub flaky: bool,
    pub fault: Option<Fault>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: VerdictKind,
    /// A check may run tests, so a pass is not enough to accept work on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runs_tests: bool,
    /// For an input, these are the visible tests that fail on it. For a gate, they are those that it
    /// failed for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failing: Vec<String>,
    /// A proof's verdict has none if no check gave results by test.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proof: Option<Arc<Proof>>,
}

/// Says which question a verdict answers. It follows from the evidence's extent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VerdictKind {
    #[default]
    Gate,
    Input,
    Proof,
}

impl Verdict {
    /// Says whether the work of a call is good, if this verdict on it has the last word. A pass has
    /// not while a proof is still to come.
    pub fn final_word_on(&self, call: &Call) -> Option<bool> {
        match self.kind {
            _ if self.fault.is_some() => Some(false),
            VerdictKind::Gate if self.runs_tests || call.runs_tests => None,
            _ => Some(self.proof.as_deref().is_none_or(Proof::is_complete)),
        }
    }
}

/// What a reviewer said of one diff, for one task and under one rubric.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opinion {
    /// This is the name of the check that asked for the review.
    pub name: String,
    pub reviewer: String,
    pub passed: bool,
    pub findings: Vec<String>,
    pub millis: u64,
}

/// The files that a gate gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct View {
    /// The visible checks run on this tree.
    pub open: Oid,
    /// This tree has the hidden files too. It is None if the contract has no hidden checks.
    pub full: Option<Oid>,
    /// This tree has the base's files that the goal's work removed, in or outside the view. It is
    /// only there to hide them from `warm`, so it is None for a sandbox without `warm`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removed: Option<Oid>,
    /// The checks of these contracts don't run, since the work concerns only others of the list.
    #[serde(default, skip_serializing_if = "SkippedContracts::is_empty")]
    pub skipped: SkippedContracts,
}

/// A set of places in a contract's `covers`. Each place is one bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SkippedContracts(u64);

impl SkippedContracts {
    pub const CAPACITY: usize = u64::BITS as usize;

    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, place: usize) -> bool {
        self.0 & (1 << place) != 0
    }
}

impl FromIterator<usize> for SkippedContracts {
    fn from_iter<I: IntoIterator<Item = usize>>(places: I) -> Self {
        Self(
            places
                .into_iter()
                .fold(0, |bits, place| bits | (1 << place)),
        )
    }
}

/// This goes into hashes. It is empty for the empty set, so that those stay as they are stored.
impl std::fmt::Display for SkippedContracts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_empty() {
            return Ok(());
        }
        write!(f, ", skipping {:b}", self.0)
    }
}

impl View {
    pub fn has_same_files(&self, other: &Self) -> bool {
        self.open == other.open && self.full == other.full
    }

    /// Two views can be compared test by test only if the same checks run on both.
    pub fn with_checks_of(self, other: Self) -> Self {
        Self {
            skipped: other.skipped,
            ..self
        }
    }

    /// Returns the tree with the hidden files if there is one, and else the visible tree.
    pub fn widest(&self) -> Oid {
        self.full.unwrap_or(self.open)
    }
}

/// How much of a contract a gate runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    Whole,
    /// The gate stops after the check with this index, as when it bisects a failure.
    UpTo(usize),
    /// The gate runs as far as the last `fails_before` check, and doesn't stop at a failure. It
    /// passes if every `fails_before` check fails.
    Before,
    /// The checks that run tests are run on some work's input, and none stops at a failure. It always passes.
    Input,
    /// The gate has passed on this view, and its tests are now compared with those of the input.
    Proof {
        input: View,
        scope: ProofScope,
    },
}

impl Extent {
    pub fn verdict_kind(self) -> VerdictKind {
        match self {
            Self::Whole | Self::UpTo(_) | Self::Before => VerdictKind::Gate,
            Self::Input => VerdictKind::Input,
            Self::Proof { .. } => VerdictKind::Proof,
        }
    }
}

/// The sandbox that a gate ran in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SandboxFacts {
    pub engine: String,
    /// This is the image as the pipeline names it, or `host` for the host's system folders.
    pub image: String,
    pub image_id: Option<String>,
    pub network: bool,
    /// On Kubernetes, this says whether the deny-all policy of a sandbox without network held.
    pub network_policy: Option<NetworkPolicy>,
    /// The checks could read these host folders. Their content is not hashed, but `fingerprints`
    /// covers their files' sizes and change times.
    pub unhashed_mounts: Vec<String>,
    /// There is one fingerprint for the host's `programs`, and one for each `mount FOLDER`.
    #[serde(default)]
    pub fingerprints: BTreeMap<String, String>,
    /// The sandbox could not enforce these limits.
    pub unenforced: Vec<String>,
    /// The gate started from these layers: that of `prepare`, and then that of `warm`.
    pub layers: Vec<LayerFacts>,
    /// These inputs of `prepare` differ from the base's, so an agent changed them.
    pub changed_inputs: Vec<String>,
    /// This maps each service's name to the id of its image.
    pub services: BTreeMap<String, String>,
}

impl SandboxFacts {
    /// Returns every part but the image, for which a verdict has a field of its own.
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
    /// The pod made no connection but that proves nothing, or another policy lets some traffic
    /// through.
    Unknown,
    /// The pod made a connection that the policy forbids.
    NotEnforced,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LayerFacts {
    /// The kind is `prepare` or `warm`.
    pub kind: String,
    pub id: String,
    /// This can be false only for `warm`, which makes a layer even if it fails.
    pub succeeded: bool,
    /// These phrases say what its command was given beyond the defaults.
    #[serde(default, skip_serializing_if = "is_default")]
    pub access: Vec<String>,
    /// Its command tried to reach these hosts, and wasn't let.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refused_hosts: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub name: String,
    pub command: String,
    pub hidden: bool,
    pub end: CheckEnd,
    pub exit_code: Option<i32>,
    /// This says in a few words why the check didn't pass.
    pub problem: Option<String>,
    pub tests: Option<Tests>,
    /// This has standard output and error together. A long output keeps its head and tail.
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tests {
    pub passed: usize,
    pub failed: usize,
    pub errors: usize,
    pub skipped: usize,
    /// These tests failed too, but they are known failures, and so aren't counted as failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub known: usize,
    /// These are the first few tests that failed or had an error.
    pub failures: Vec<FailedTest>,
    /// These are the full names of the tests that passed. They are known only while the gate judges
    /// the report, and are never stored.
    #[serde(skip)]
    pub passes: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
