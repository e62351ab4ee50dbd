//! Records why work wasn't accepted. Trouble with the environment is never a fault.

use serde::{Deserialize, Serialize};

use super::{Cause, CheckEnd, Miss, Opinion, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Fault {
    /// The agent failed. `how` completes the sentence "the agent …".
    Exit { how: String, output: String },
    /// The agent ran for longer than its limit.
    Timeout { limit: String, output: String },
    /// The agent printed nothing for longer than its limit.
    Silent { limit: String, output: String },
    /// A file holds the value of a secret variable.
    Secret { path: String, variable: String },
    /// A delegated plan breaks a rule. `details` has every mistake, with its line.
    Plan { problem: String, details: String },
    /// The commands passed, as `evidence` shows, and then some of these reviews didn't.
    Review {
        evidence: String,
        opinions: Vec<Opinion>,
    },
    /// The agent changed files that it may not. `more` counts those that aren't listed.
    Ownership {
        violations: Vec<Violation>,
        more: usize,
    },
    /// The agent changed nothing. `ignored` names the new files that it owns but git ignores.
    Empty { ignored: Vec<String> },
    /// The change is the very one that a person rejected.
    Refused,
    /// A handoff is required, and there is none that can be used.
    Handoff { problem: String },
    /// The workspace exceeds a limit, or is gone.
    Unusable { problem: String },
    /// These files were made from what a filter had stored, such as ciphertext or an LFS pointer.
    StoredForm { paths: Vec<String> },
    /// Attributes that aren't the base's put files under Git LFS or git-crypt. `paths` has those
    /// files, and the attribute files that the agent changed.
    NewFilter { paths: Vec<String> },
    /// These files of an old artifact have another filter in the new inputs.
    Refiltered { paths: Vec<String> },
    /// An old artifact doesn't merge onto new inputs.
    Conflict { paths: Vec<String> },
    /// One node's file is in the place of another's folder.
    Collision { paths: Vec<String> },
    /// A check failed. `index` is its place in the contract.
    Check {
        evidence: String,
        index: usize,
        name: String,
        hidden: bool,
        end: CheckEnd,
        problem: String,
        /// Each test that failed fails on the input too.
        #[serde(default, skip_serializing_if = "is_default")]
        failed_before: bool,
    },
    /// A check passed with no result by test, though that many tests ran on the input.
    NoResults {
        name: String,
        hidden: bool,
        tests: usize,
    },
    /// A test that was planted to fail beside this one was not reported as failed.
    DishonestRunner { test: String },
    /// The checks passed, as `evidence` shows, but the tests don't prove the work. `uncaught` has the
    /// wrong versions that no test caught.
    Unproven {
        evidence: String,
        misses: Vec<Miss>,
        uncaught: Vec<String>,
    },
    /// A check with `fails_before` passes without the node's work.
    Vacuous { evidence: String, name: String },
    /// The assembled tree failed the contract of `node`, or the assembly's own if that is None.
    Assembly {
        node: Option<String>,
        fault: Box<Fault>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Violation {
    pub path: String,
    pub breach: Breach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Breach {
    NotOwned,
    Protected,
    Symlink,
    Submodule,
}

impl Fault {
    /// A fault names at most this many violations.
    const MAX_VIOLATIONS: usize = 50;

    /// Returns None if there is no violation.
    pub fn ownership(mut violations: Vec<Violation>) -> Option<Self> {
        let more = violations.len().saturating_sub(Self::MAX_VIOLATIONS);
        violations.truncate(Self::MAX_VIOLATIONS);
        (!violations.is_empty()).then_some(Self::Ownership { violations, more })
    }

    pub fn cause(&self) -> Cause {
        match self {
            Self::Exit { .. } => Cause::AgentFailed,
            Self::Timeout { .. } | Self::Silent { .. } => Cause::AgentTimeout,
            Self::Secret { .. } => Cause::Secret,
            Self::Plan { .. } => Cause::Plan,
            Self::Review { .. } => Cause::Review,
            Self::Ownership { .. } => Cause::Ownership,
            Self::Empty { .. } => Cause::Empty,
            Self::Refused => Cause::Unchanged,
            Self::Handoff { .. } => Cause::Handoff,
            Self::Unusable { .. } | Self::StoredForm { .. } | Self::NewFilter { .. } => {
                Cause::Workspace
            }
            Self::Conflict { .. } | Self::Collision { .. } | Self::Refiltered { .. } => {
                Cause::Conflict
            }
            Self::Check {
                end: CheckEnd::Timeout,
                ..
            } => Cause::CheckTimeout,
            Self::Check {
                end: CheckEnd::OutOfMemory,
                ..
            } => Cause::OutOfMemory,
            Self::Check { .. } | Self::NoResults { .. } => Cause::CheckFailed,
            Self::DishonestRunner { .. } => Cause::DishonestRunner,
            Self::Unproven { .. } => Cause::Unproven,
            Self::Vacuous { .. } => Cause::FailsBefore,
            Self::Assembly { .. } => Cause::Assembly,
        }
    }

    /// Returns the id of the evidence that shows this fault, if a gate found it.
    pub fn evidence(&self) -> Option<&str> {
        match self {
            Self::Check { evidence, .. }
            | Self::Vacuous { evidence, .. }
            | Self::Unproven { evidence, .. }
            | Self::Review { evidence, .. } => Some(evidence),
            Self::Assembly { fault, .. } => fault.evidence(),
            _ => None,
        }
    }

    /// Returns the rules that the work misses, if it is unproven.
    pub fn misses(&self) -> &[Miss] {
        match self {
            Self::Unproven { misses, .. } => misses,
            Self::Assembly { fault, .. } => fault.misses(),
            _ => &[],
        }
    }

    /// Whether the fault's line names a hidden check that passed, which may give away its command.
    pub fn names_hidden_check(&self) -> bool {
        match self {
            Self::NoResults { hidden, .. } => *hidden,
            Self::Assembly { fault, .. } => fault.names_hidden_check(),
            _ => false,
        }
    }

    /// Whether a check failed only for tests that fail on the input too.
    pub fn is_old_failure(&self) -> bool {
        matches!(
            self,
            Self::Check {
                failed_before: true,
                ..
            }
        )
    }

    /// Returns all the reviews of the work, if one of them is what failed.
    pub fn opinions(&self) -> &[Opinion] {
        match self {
            Self::Review { opinions, .. } => opinions,
            Self::Assembly { fault, .. } => fault.opinions(),
            _ => &[],
        }
    }

    /// Returns the end of what the agent printed, if the agent itself failed.
    pub fn agent_output(&self) -> Option<&str> {
        match self {
            Self::Exit { output, .. }
            | Self::Timeout { output, .. }
            | Self::Silent { output, .. } => Some(output),
            _ => None,
        }
    }
}
