//! Describes a contract: what must hold for work to be accepted.

use std::sync::Arc;
use std::time::Duration;

use super::diagnostic::Span;
use super::glob::PathSet;
use super::{Agent, Command, SandboxSpec};
use crate::record::{NodeName, SkippedContracts};

pub(super) const DEFAULT_CHECK_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// A contract has at least one check or review.
#[derive(Clone, Debug)]
pub struct Contract {
    /// The path of the contract's file, or None if it is written into the pipeline.
    pub file: Option<String>,
    /// The item of its node's `for_each`, which its commands get as a variable.
    pub item: Option<String>,
    pub intent: Option<String>,
    pub protect: PathSet,
    pub hidden: PathSet,
    /// A change to one of these paths waits for a person.
    pub approval: PathSet,
    /// This is already merged over the pipeline's sandbox.
    pub sandbox: Arc<SandboxSpec>,
    /// The `covers` of each contract that this one is made of, for those that have the key.
    pub covers: Vec<PathSet>,
    pub needs_handoff: bool,
    /// The checks, in the order in which they run. The hidden ones come last.
    pub checks: Vec<Check>,
    /// The reviews follow the checks.
    pub reviews: Vec<Review>,
    /// What the contract's own text counts for in the limit on expansion.
    pub(super) expanded_bytes: usize,
}

impl Contract {
    pub fn reviewers(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.reviews.iter().map(|review| &review.agent)
    }

    pub fn is_covered(&self, path: &[u8]) -> bool {
        self.covers.iter().any(|set| set.matches(path))
    }

    /// Whether a check's command starts this file, by itself or with an interpreter.
    pub fn runs_script(&self, path: &str) -> bool {
        const INTERPRETERS: [&str; 7] = ["sh", "bash", "python", "python3", "node", "ruby", "perl"];
        self.checks.iter().any(|check| {
            let command = check.run.to_string();
            let words = command.split(|c: char| c.is_whitespace() || ";&|()".contains(c));
            let mut is_program = true;
            for word in words.filter(|word| !word.starts_with('-')) {
                if is_program && word.trim_start_matches("./") == path {
                    return true;
                }
                is_program = word.is_empty() || INTERPRETERS.contains(&word);
            }
            false
        })
    }

    /// Whether no check is meant for the files outside `covers`.
    pub(crate) fn checks_only_what_it_covers(&self) -> bool {
        !self.covers.is_empty() && self.checks.iter().all(|check| check.covers.is_some())
    }

    /// Says which contracts of a list have no bearing on work that changes these paths. A path that
    /// none of them covers could break any, unless `is_harmless` says otherwise.
    pub fn skipped_for(
        &self,
        changed: &[Vec<u8>],
        is_harmless: fn(&[u8]) -> bool,
    ) -> SkippedContracts {
        if !changed.iter().any(|path| self.is_covered(path))
            || changed
                .iter()
                .any(|path| !self.is_covered(path) && !is_harmless(path))
        {
            return SkippedContracts::default();
        }
        let is_untouched =
            |place: &usize| !changed.iter().any(|path| self.covers[*place].matches(path));
        (0..self.covers.len()).filter(is_untouched).collect()
    }

    /// Whether any check has `expect: fail`.
    pub(crate) fn expects_failure(&self) -> bool {
        self.checks.iter().any(|check| check.expects_failure)
    }
}

/// A command that a gate runs.
#[derive(Clone, Debug)]
pub struct Check {
    pub name: String,
    pub run: Command,
    pub timeout: Duration,
    pub junit: Option<PathSet>,
    pub min_tests: usize,
    pub fails_before: bool,
    pub hidden: bool,
    pub blame: Option<NodeName>,
    pub retries: u32,
    /// Whether its tests must fail at the node's own gate, and pass once all work is assembled.
    pub expects_failure: bool,
    /// Whether its tests are read one by one, and compared with those of the input.
    pub proves: bool,
    /// The place in [`Contract::covers`] of the paths that the check is for.
    pub covers: Option<usize>,
}

impl Check {
    pub fn with_defaults(run: Command) -> Self {
        Self {
            name: run.to_string(),
            run,
            timeout: DEFAULT_CHECK_TIMEOUT,
            junit: None,
            min_tests: 1,
            fails_before: false,
            hidden: false,
            blame: None,
            retries: 0,
            expects_failure: false,
            proves: true,
            covers: None,
        }
    }

    pub fn is_among(&self, skipped: SkippedContracts) -> bool {
        self.covers.is_some_and(|place| skipped.contains(place))
    }
}

/// A judgement of the change by another agent.
#[derive(Clone, Debug)]
pub struct Review {
    pub name: String,
    pub agent: Arc<Agent>,
    pub rubric: String,
    pub timeout: Duration,
    pub blame: Option<NodeName>,
    /// Where the contract names the reviewer.
    pub(super) span: Span,
}
