//! Records why work wasn't accepted. Trouble with the environment is never a fault.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CheckEnd, Miss, Opinion, is_default};
use crate::text::{counted, first_line};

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

/// What `reason` says, for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    AgentFailed,
    AgentTimeout,
    Ownership,
    Empty,
    /// The change is still the one that a person rejected.
    Unchanged,
    Secret,
    Plan,
    Review,
    Budget,
    Handoff,
    Workspace,
    Conflict,
    CheckFailed,
    CheckTimeout,
    OutOfMemory,
    FailsBefore,
    /// A test that was planted to fail was not reported as failed.
    DishonestRunner,
    /// The checks pass, but the tests don't prove the work.
    Unproven,
    Assembly,
    Upstream,
    Lock,
    Approval,
    Question,
    Environment,
    Client,
    After,
    Changed,
    BaseMoved,
    BaseGone,
    /// A person has committed on the goal's branch, and no run has verified that yet.
    Commits,
    Cancelled,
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

/// Writes one line for a person. The line may reveal what a hidden check found, so a brief doesn't
/// use it for a failed check.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit { how, .. } => write!(f, "the agent {how}"),
            Self::Timeout { limit, .. } => write!(f, "the agent timed out after {limit}"),
            Self::Silent { limit, .. } => write!(f, "the agent timed out, silent for {limit}"),
            Self::Secret { path, variable } => {
                write!(
                    f,
                    "{path} holds the secret in {variable}, so it was left out"
                )
            }
            Self::Plan { problem, .. } => write!(f, "its plan can't be used: {problem}"),
            Self::Review { opinions, .. } => {
                let failed = opinions.iter().filter(|opinion| !opinion.passed);
                let failures: Vec<_> = failed.map(review_failure).collect();
                f.write_str(&first_few(&failures, 0))
            }
            Self::Ownership { violations, more } => {
                let all = violations
                    .iter()
                    .map(Violation::to_string)
                    .collect::<Vec<_>>();
                write!(f, "changed {}", first_few(&all, *more))
            }
            Self::Empty { ignored } if ignored.is_empty() => {
                f.write_str("the agent changed nothing")
            }
            Self::Empty { ignored } => {
                write!(
                    f,
                    "the agent changed nothing but what git ignores: {}",
                    first_few(ignored, 0)
                )
            }
            Self::Refused => f.write_str("the change is still the one that a person rejected"),
            Self::Handoff { problem } => write!(f, "a handoff is required, but {problem}"),
            Self::Unusable { problem } => f.write_str(problem),
            Self::StoredForm { paths } => write!(
                f,
                "the change to {} was left out: it was made from what a git filter had \
                 stored, such as ciphertext or an LFS pointer, and such a file can only be \
                 written anew, whole",
                first_few(paths, 0)
            ),
            Self::NewFilter { paths } => write!(
                f,
                "the change to {} was left out: only the base's .gitattributes can put a path \
                 under Git LFS or git-crypt, so a person must commit that line first",
                first_few(paths, 0)
            ),
            Self::Refiltered { paths } => write!(
                f,
                "the git filter of {} has changed since it was written, so it must be written anew",
                first_few(paths, 0)
            ),
            Self::Conflict { paths } => {
                write!(
                    f,
                    "its change conflicts with the new {}",
                    first_few(paths, 0)
                )
            }
            Self::Collision { paths } => write!(
                f,
                "two nodes made a file and a folder of the same name, at {}",
                first_few(paths, 0)
            ),
            Self::Check {
                name,
                problem,
                failed_before,
                ..
            } => {
                let remark = if *failed_before {
                    ", as before this work"
                } else {
                    ""
                };
                write!(f, "check `{}`: {problem}{remark}", first_line(name))
            }
            Self::NoResults { name, tests, .. } => write!(
                f,
                "check `{}`: it reported no test, but {} ran before this work",
                first_line(name),
                counted(*tests as u64, "test")
            ),
            Self::DishonestRunner { test } => write!(
                f,
                "the test runner no longer reports failures: a test that was planted to fail beside {} didn't fail",
                first_line(test)
            ),
            Self::Unproven { misses, .. } => f.write_str(&Miss::describe(misses)),
            Self::Vacuous { name, .. } => write!(
                f,
                "check `{}` has `fails_before`, but passes without this node's work",
                first_line(name)
            ),
            Self::Assembly { fault, .. }
                if matches!(
                    **fault,
                    Self::Unproven { .. } | Self::DishonestRunner { .. }
                ) =>
            {
                write!(f, "once assembled, {fault}")
            }
            Self::Assembly {
                node: Some(node),
                fault,
            } => {
                let possessive = if node.ends_with('s') { "'" } else { "'s" };
                write!(f, "once assembled, {node}{possessive} {fault}")
            }
            Self::Assembly { node: None, fault } => write!(f, "the assembly's {fault}"),
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let breach = match self.breach {
            Breach::NotOwned => "not owned",
            Breach::Protected => "protected",
            Breach::Symlink => "a symlink that leaves the tree",
            Breach::Submodule => "in a submodule, which is read-only",
        };
        write!(f, "{} ({breach})", self.path)
    }
}

/// Names a review that failed, with its first finding.
fn review_failure(opinion: &Opinion) -> String {
    let finding = opinion
        .findings
        .first()
        .map_or("it did not pass", String::as_str);
    let mut text = format!(
        "review `{}`: {:.200}",
        first_line(&opinion.name),
        first_line(finding)
    );
    if opinion.findings.len() > 1 {
        text += &format!(" (and {} more)", opinion.findings.len() - 1);
    }
    text
}

/// Joins the first few items, and counts the rest together with `more` that aren't listed.
pub fn first_few(items: &[String], more: usize) -> String {
    const SHOWN: usize = 8;
    let shown = items[..items.len().min(SHOWN)].join(", ");
    match items.len().saturating_sub(SHOWN) + more {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}
