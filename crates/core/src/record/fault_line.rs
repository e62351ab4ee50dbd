//! Puts a fault into words.

use std::fmt;

use super::{Breach, Fault, Miss, Opinion, Violation};
use crate::text::{counted, first_few, first_line};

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
