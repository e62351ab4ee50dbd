//! Defines how a reply shows what the tests prove of some work.

use std::fmt;

use gatework_core::record::{self, ProofRule};
use gatework_core::text::counted;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::from_records;

/// What came of comparing a node's work with its input, test by test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Proof {
    /// The work misses no rule.
    pub proven: bool,
    /// How many tests pass on both the input and the work.
    pub kept: usize,
    /// The tests that pass on the work, and not without it.
    pub turned_green: Vec<String>,
    /// How many wrong versions of the change were run against those tests, and how many of them were caught.
    pub wrong_versions: usize,
    pub caught: usize,
    /// The wrong versions that no test caught.
    pub uncaught: Vec<String>,
    /// The rules that the work misses.
    pub misses: Vec<ProofRule>,
}

/// A rule of the proof that some work doesn't meet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Miss {
    pub rule: ProofRule,
    /// What is wrong, in one line.
    pub reason: String,
    pub tests: Vec<MissedTest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MissedTest {
    pub name: String,
    /// As in `is now skipped`.
    pub problem: String,
    /// The test's source in the input and in the work, for the first ten tests. A long test is
    /// quoted where it has changed.
    pub before: Option<String>,
    pub after: Option<String>,
}

/// Writes a line such as "341 kept · 2 turned green · 5 of 6 wrong versions caught".
impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} kept", self.kept)?;
        if !self.turned_green.is_empty() {
            write!(f, " · {} turned green", self.turned_green.len())?;
        }
        if self.wrong_versions > 0 {
            let versions = counted(self.wrong_versions as u64, "wrong version");
            write!(f, " · {} of {versions} caught", self.caught)?;
        }
        if !self.proven {
            write!(f, " · unproven")?;
        }
        Ok(())
    }
}

impl From<&record::Proof> for Proof {
    fn from(proof: &record::Proof) -> Self {
        Self {
            proven: proof.is_complete(),
            kept: proof.kept,
            turned_green: proof.turned_green.clone(),
            wrong_versions: proof.caught + proof.uncaught.len(),
            caught: proof.caught,
            uncaught: proof.uncaught.clone(),
            misses: proof.misses.iter().map(|miss| miss.rule).collect(),
        }
    }
}

impl From<record::Miss> for Miss {
    fn from(miss: record::Miss) -> Self {
        Self {
            rule: miss.rule,
            reason: miss.to_string(),
            tests: from_records(miss.tests),
        }
    }
}

impl From<record::MissedTest> for MissedTest {
    fn from(test: record::MissedTest) -> Self {
        Self {
            name: test.name,
            problem: test.problem,
            before: test.before,
            after: test.after,
        }
    }
}
