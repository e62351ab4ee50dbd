//! Records what the tests prove of a change, beyond that its checks passed.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::text::{counted, first_line};

/// What came of comparing some work with its input, test by test.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    /// This counts the tests that pass on both the input and the work.
    pub kept: usize,
    /// These tests pass on the work, and not without it.
    pub turned_green: Vec<String>,
    /// This counts the wrong versions of the change that a test caught.
    pub caught: usize,
    /// No test caught these wrong versions.
    pub uncaught: Vec<String>,
    /// The work is unproven unless this is empty.
    pub misses: Vec<Miss>,
    /// Each of these says where a rule could not be applied.
    pub risks: Vec<String>,
}

/// A rule that the work doesn't meet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Miss {
    pub rule: ProofRule,
    pub tests: Vec<MissedTest>,
}

/// A test that keeps the work from meeting a rule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MissedTest {
    /// A hidden check's test has a name that tells nothing of it.
    pub name: String,
    /// This completes a sentence that starts with the name, as in "is skipped".
    pub problem: String,
    /// These are the test's source in the input and in the work, where that was found.
    pub before: Option<String>,
    pub after: Option<String>,
}

/// A rule of the proof that work can miss and still be approved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProofRule {
    /// Each test that ran on the input still runs, and passes.
    Kept,
    /// The input's version of each changed test passes on the new code.
    Unweakened,
    /// A change to code turns a test green.
    Shown,
    /// Those tests catch a wrong version of the change.
    Pinned,
    /// Those tests pass every time.
    Steady,
}

/// What kind of work a person has asked for. It decides which rules of the proof apply.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum WorkKind {
    /// It changes behaviour, which a test must show
    #[default]
    Change,
    /// It changes no behaviour, so it needs no new test
    Refactor,
    /// It rewrites the tests too, so their old versions need not pass
    Migration,
}

/// Says which rules one proof applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProofScope {
    Change,
    Refactor,
    Migration,
    /// The node has `expect: fail`, so its own tests fail.
    TestsFirst,
    /// The work was proven before, and has been merged with other work since.
    Merge,
}

impl WorkKind {
    pub const ALL: [(&str, Self); 3] = [
        ("change", Self::Change),
        ("refactor", Self::Refactor),
        ("migration", Self::Migration),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }
}

impl ProofScope {
    pub fn name(self) -> &'static str {
        match self {
            Self::Change => "change",
            Self::Refactor => "refactor",
            Self::Migration => "migration",
            Self::TestsFirst => "tests first",
            Self::Merge => "merge",
        }
    }

    pub fn has(self, rule: ProofRule) -> bool {
        match rule {
            ProofRule::Kept => true,
            ProofRule::Unweakened => !matches!(self, Self::Migration | Self::Merge),
            ProofRule::Shown | ProofRule::Pinned => self == Self::Change,
            ProofRule::Steady => self.tries_runner(),
        }
    }

    /// Whether a test is planted, to see that the runner reports its failure.
    pub fn tries_runner(self) -> bool {
        !matches!(self, Self::TestsFirst | Self::Merge)
    }
}

impl Proof {
    pub fn is_complete(&self) -> bool {
        self.misses.is_empty()
    }

    /// Lists the tests that ran on the input, and were not kept.
    pub fn lost_tests(&self) -> impl Iterator<Item = &MissedTest> {
        let misses = self.misses.iter();
        misses
            .filter(|miss| miss.rule == ProofRule::Kept)
            .flat_map(|miss| &miss.tests)
    }

    /// Returns this proof for the same work on other inputs. `merge` says which tests are kept there.
    pub fn after_merge(&self, merge: &Self) -> Self {
        let mut misses = merge.misses.clone();
        let others = self
            .misses
            .iter()
            .filter(|miss| miss.rule != ProofRule::Kept);
        misses.extend(others.cloned());
        Self {
            kept: merge.kept,
            misses,
            ..self.clone()
        }
    }
}

impl Miss {
    /// Says in one line why some work is unproven.
    pub fn describe(misses: &[Self]) -> String {
        let lines: Vec<String> = misses.iter().map(ToString::to_string).collect();
        format!("unproven: {}", lines.join("; "))
    }
}

/// Writes one line for a person or an agent.
impl fmt::Display for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.rule, self.tests.split_first()) {
            (ProofRule::Pinned, _) => {
                f.write_str("its tests pass on every wrong version of the change too")
            }
            (_, None) => f.write_str("code was changed, but no test fails without that change"),
            (_, Some((first, others))) => {
                write!(f, "{} {}", first_line(&first.name), first.problem)?;
                if !others.is_empty() {
                    write!(f, " (and {})", counted(others.len() as u64, "more test"))?;
                }
                Ok(())
            }
        }
    }
}
