//! Records one call of an agent, and what came of it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{CallActivity, Digest, Fault, Millis, Oid, SpecHashes, View, is_default};
use crate::text::counted;

/// A finished agent call. If it has no fault, its change is an artifact. If it has one, the change
/// is only what the next attempt starts from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub call: Call,
    /// This is the input tree with the permitted changes applied.
    pub output: Oid,
    /// This hash identifies the change itself, whatever tree it was made on. An approval refers to
    /// it.
    pub patch: Digest,
    pub stat: DiffStat,
    pub fault: Option<Fault>,
    pub handoff: Option<Handoff>,
    /// This says why the handoff that the agent wrote can't be used.
    pub bad_handoff: Option<String>,
    /// These are the paths that `strays: drop` discarded.
    pub dropped: Vec<String>,
    /// These are the new files that git ignores.
    #[serde(default)]
    pub left_out: Vec<LeftOut>,
    /// Each of these completes "this change …" with something that a reviewer should look at.
    #[serde(default, skip_serializing_if = "is_default")]
    pub flags: Vec<String>,
    /// These are the first few of the input's test files that the change edits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub edited_tests: Vec<String>,
    /// A node that delegates gives this YAML in place of a change. `patch` is then its hash.
    pub plan: Option<Arc<str>>,
    #[serde(rename = "conduct")]
    pub call_activity: CallActivity,
    #[serde(rename = "recall")]
    pub memory_use: MemoryUse,
    pub started: Millis,
    pub ended: Millis,
}

impl Attempt {
    /// Makes an attempt that took no time, and that has nothing to say beyond its change.
    pub fn bare(call: Call, output: Oid, patch: Digest, time: Millis) -> Self {
        Self {
            call,
            output,
            patch,
            stat: DiffStat::default(),
            fault: None,
            handoff: None,
            bad_handoff: None,
            dropped: Vec::new(),
            left_out: Vec::new(),
            flags: Vec::new(),
            edited_tests: Vec::new(),
            plan: None,
            call_activity: CallActivity::default(),
            memory_use: MemoryUse::default(),
            started: time,
            ended: time,
        }
    }

    pub fn change(&self) -> Change {
        Change {
            from: self.call.input,
            to: self.output,
        }
    }

    /// Returns why the agent asks for a person, if it does.
    pub fn needs_review(&self) -> Option<&str> {
        self.handoff.as_ref()?.needs_review.as_deref()
    }

    /// Lists what a reviewer should know of the change itself, and what its agent warns of.
    pub fn risks(&self) -> Vec<String> {
        let mut risks: Vec<String> = self
            .flags
            .iter()
            .map(|flag| format!("this change {flag}"))
            .collect();
        risks.extend(
            self.needs_review()
                .map(|why| format!("the agent asks for a review: {why}")),
        );
        let warnings = self.handoff.iter().flat_map(|handoff| &handoff.risks);
        risks.extend(warnings.map(|risk| format!("the agent warns: {risk}")));
        risks
    }

    pub fn number(&self) -> u32 {
        self.call.attempt
    }
}

/// The new files in and below one folder that aren't part of the work, since git ignores them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    /// The path starts at the root of the repository, which is itself `.`.
    pub folder: String,
    /// These are some of the files, from the root. A path that ends with a slash is a whole folder.
    pub paths: Vec<String>,
    /// This counts the files that `paths` doesn't list.
    pub more: usize,
}

impl std::fmt::Display for LeftOut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.paths.join(", "))?;
        if self.more > 0 {
            write!(f, " and {} more in {}/", self.more, self.folder)?;
        }
        Ok(())
    }
}

/// How a call used the memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryUse {
    /// These are the ids of the memory's entries in the call's brief.
    pub hits: Vec<String>,
    /// This is the failure of a visible check that the call was to fix, with the tree that had it.
    pub failure: Option<(String, Oid)>,
}

/// The intent to call an agent, with everything that the call consumes. It is stored before the
/// agent starts, so that the next daemon can collect the result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// This counts every start of the node's agent, including those that used no attempt.
    pub serial: u32,
    pub attempt: u32,
    pub run: u32,
    pub agent: String,
    pub base: Oid,
    pub input: Oid,
    /// This is the node's view of the input tree.
    pub view: View,
    #[serde(rename = "basis")]
    pub spec_hashes: SpecHashes,
    pub repair: Option<Repair>,
    /// A budget stopped the agent, and its work couldn't be stored then. The work is kept as soon
    /// as it can be.
    #[serde(default)]
    pub is_over_budget: bool,
    /// A check may run tests on the input, so the work needs a proof.
    #[serde(default, skip_serializing_if = "is_default")]
    pub runs_tests: bool,
    /// The agent was called because its earlier work is unproven.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_for_proof: bool,
    /// No agent was called. The work was made outside gatework, by whoever `agent` names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_outside_work: bool,
    /// The attempt is this work from outside, or goes on from it. So it may hold each path that this
    /// changes, whatever the node's rules say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outside_work: Option<Change>,
}

/// Marks a call that is to fix the assembly.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    /// This is the attempt whose artifact the node had in the assembly.
    pub over: u32,
    /// This is the earlier fix that the call continues and replaces.
    pub replaces: Option<u32>,
}

/// The difference between two trees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Change {
    pub from: Oid,
    pub to: Oid,
}

impl Change {
    pub fn is_empty(&self) -> bool {
        self.from == self.to
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DiffStat {
    pub files: usize,
    pub added: usize,
    pub removed: usize,
}

impl std::fmt::Display for DiffStat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}, +{} -{}",
            counted(self.files as u64, "file"),
            self.added,
            self.removed
        )
    }
}

/// What an agent says of its work. It is only a claim, so no work is accepted because of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Handoff {
    pub summary: String,
    pub interfaces: Vec<String>,
    pub checks: Vec<String>,
    pub risks: Vec<String>,
    pub evidence: Vec<String>,
    /// This says why the work can't be proven, so that a person must judge it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_review: Option<String>,
    /// The agent proposes this message for the commit of its work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit_message: Option<String>,
}

impl Handoff {
    /// Returns the lists that aren't empty, with their titles.
    pub fn lists(&self) -> Vec<(&'static str, &[String])> {
        let lists: [(_, &[String]); 4] = [
            ("Interfaces", &self.interfaces),
            ("Checks", &self.checks),
            ("Risks", &self.risks),
            ("Evidence", &self.evidence),
        ];
        lists
            .into_iter()
            .filter(|(_, items)| !items.is_empty())
            .collect()
    }
}
