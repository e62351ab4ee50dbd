//! The rule "pinned": the tests that turned green catch a wrong version of the change.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use gatework_core::record::{Miss, ProofRule};
use gatework_core::text::counted;
use regex::Regex;

use super::{Edit, Prover, Side, Trial, TrialRun};
use crate::results::{TestResult, pattern};
use crate::source::{Kind, SourceFile, WrongVersion};

/// This many wrong versions are tried, once one has been caught.
const USUAL_TRIES: usize = 8;
/// If none of this many is caught, the work is unproven.
const MAX_TRIES: usize = 40;
/// A wrong version may loop for ever. It is stopped after five times a usual run, and this much more.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(10);
/// This is added to a rank for each sign that the tests don't reach the candidate's function.
const UNREACHED_PENALTY: usize = 2;
/// The source of at most this many tests is searched for the functions that they call.
const MAX_SEARCHED_TESTS: usize = 20;

struct Candidate {
    path: String,
    file: Rc<SourceFile>,
    version: WrongVersion,
    /// The candidate with the lowest rank is tried next.
    rank: usize,
}

enum Fate {
    Caught,
    /// The tests failed, but only because the wrong version crashed.
    Crashed,
    Uncaught,
    NotBuilt,
}

/// Counts the wrong versions that were caught. A function is named with the path of its file.
#[derive(Default)]
struct Catches {
    by_assertion: usize,
    /// This has the function of each wrong version that crashed.
    crashes: Vec<String>,
    /// The tests pass whatever these functions return.
    with_ignored_result: HashSet<String>,
}

impl Catches {
    /// Even a test that asserts nothing fails on a crash, so that counts only where results are checked.
    fn count(&self) -> usize {
        let crashes = self.crashes.iter();
        let counted = crashes.filter(|function| !self.with_ignored_result.contains(*function));
        self.by_assertion + counted.count()
    }
}

impl<'a> Prover<'a, '_> {
    pub(super) fn check_pinned(&mut self, green: &[&'a TestResult]) -> Result<()> {
        let mut candidates = self.candidates(green)?;
        let timeout = 5 * self.last_run + TIMEOUT_MARGIN;
        let mut untried = 0;
        let mut catches = Catches::default();
        for _ in 0..MAX_TRIES {
            let built = self.proof.caught + self.proof.uncaught.len();
            if candidates.is_empty() || (self.proof.caught > 0 && built >= USUAL_TRIES) {
                break;
            }
            if !self.has_time_until(self.comparison.deadline) {
                untried = candidates.len();
                break;
            }
            candidates.sort_by_key(|candidate| (candidate.rank, candidate.version.kind));
            let Candidate {
                path,
                file,
                version,
                ..
            } = candidates.remove(0);
            let description = format!("{path}:{}: {}", version.line, version.description);
            let text = file.with(vec![version.replacement.clone()]);
            let run = self.run(Trial {
                edits: BTreeMap::from([(path.clone(), Edit::Write(text))]),
                timeout: Some(timeout),
                ..Trial::new(
                    format!("a wrong version, {description}"),
                    green.iter().copied(),
                )
            })?;
            let function = format!("{path}:{}", version.function);
            match fate_in(&run, green) {
                // If the earlier body crashes, that crash is what the change has fixed.
                Fate::Crashed if version.kind != Kind::EarlierBody => {
                    catches.crashes.push(function)
                }
                Fate::Caught | Fate::Crashed => catches.by_assertion += 1,
                Fate::Uncaught => {
                    if version.kind == Kind::Result {
                        catches.with_ignored_result.insert(function);
                    }
                    self.proof.uncaught.push(description);
                    for other in &mut candidates {
                        if other.path == path && other.version.function == version.function {
                            other.rank += UNREACHED_PENALTY;
                        }
                    }
                }
                Fate::NotBuilt => {}
            }
            self.proof.caught = catches.count();
        }
        self.judge_wrong_versions(untried)
    }

    fn judge_wrong_versions(&mut self, untried: usize) -> Result<()> {
        if self.proof.caught > 0 {
            return Ok(());
        }
        if untried > 0 {
            let versions = counted(untried as u64, "wrong version");
            self.add_risk(format!("no test had caught a wrong version of the change when the time was up, with {versions} untried"));
        } else if self.proof.uncaught.is_empty() {
            self.add_risk("no wrong version of the change could be made and built, so nothing shows that its tests would catch one");
        } else if self.may_write_tests()? {
            let miss = Miss {
                rule: ProofRule::Pinned,
                tests: Vec::new(),
            };
            self.proof.misses.push(miss);
        } else {
            self.add_risk(
                "no test catches a wrong version of the change, and the node may write none",
            );
        }
        Ok(())
    }

    /// Ranks the wrong versions. Those in functions that the tests name come first, and the kinds and
    /// the files take turns.
    fn candidates(&self, green: &[&TestResult]) -> Result<Vec<Candidate>> {
        let mut tests_text = String::new();
        for test in green.iter().take(MAX_SEARCHED_TESTS) {
            tests_text += &self.source_of(Side::Work, test)?.unwrap_or_default();
        }
        let is_no_letter = |character: char| !character.is_alphanumeric() && character != '_';
        let named: HashSet<&str> = tests_text.split(is_no_letter).collect();
        let mut ranked = Vec::new();
        for path in &self.changed.code {
            let Some(file) = self.files.source(Side::Work, path)? else {
                continue;
            };
            let earlier = self.files.source(Side::Input, path)?;
            let mut turns = HashMap::new();
            for version in file.wrong_versions(earlier.as_deref()) {
                let function = version.function.rsplit('.').next().unwrap_or_default();
                let is_unnamed = function.is_empty() || !named.contains(function);
                let turn = turns
                    .entry((is_unnamed, version.kind as usize))
                    .or_insert(0);
                *turn += 1;
                ranked.push(Candidate {
                    path: path.clone(),
                    file: file.clone(),
                    version,
                    rank: *turn + UNREACHED_PENALTY * usize::from(is_unnamed),
                });
            }
        }
        Ok(ranked)
    }
}

/// A name that is no longer defined is what a compiler would refuse, so it counts as not built.
fn fate_in(run: &TrialRun, green: &[&TestResult]) -> Fate {
    static UNDEFINED: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(NameError|UnboundLocalError|ReferenceError)\b"));
    static CRASH: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"^(Type|Value|Key|Index|Attribute|ZeroDivision|Recursion|Range)Error\b",
            r"|panic: runtime error|index out of bounds|(?m:^attempt to |^called `\w+::unwrap)",
        ))
    });
    let has_failed = |test: &&TestResult| {
        run.outcome_of(test)
            .is_some_and(|outcome| outcome.has_run() && outcome.is_failure())
    };
    let failures = run
        .results
        .iter()
        .filter(|result| result.outcome.is_failure());
    let is_caught = green.iter().any(has_failed)
        && !failures
            .clone()
            .all(|result| UNDEFINED.is_match(&result.message));
    if is_caught
        && failures
            .clone()
            .all(|result| CRASH.is_match(&result.message))
    {
        Fate::Crashed
    } else if is_caught || run.was_cut_short {
        Fate::Caught
    } else if green.iter().all(|test| run.has_passed(test)) {
        Fate::Uncaught
    } else {
        Fate::NotBuilt
    }
}
