//! Keeps what each test did on a view, for all goals of the repository.
//!
//! These are files in the state folder. One that is missing or damaged is measured again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use gatework_core::pipeline::{Check, Contract};
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{CheckEnd, Digest, Extent, SandboxFacts, View};
use gatework_git::Mode;
use gatework_proof::results::TestResult;
use gatework_proof::rules::{Role, role_of};
use gatework_sandbox::Stopped;
use gatework_sandbox::disk::create_in_state;
use gatework_sandbox::gate::{Checked, Gate};
use gatework_sandbox::keyed_mutex::KeyedMutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::blocking::blocking;

/// A verdict names at most this many failing tests.
const MAX_FAILING: usize = 2000;
const OBJECTIVE_VARIABLE: &str = "GATEWORK_OBJECTIVE";

/// There is a lock for each file, so that goals that need the same results measure them once.
static FILE_LOCKS: KeyedMutex = KeyedMutex::new();

/// The records of one subject's tests, with the gate that can add to them.
pub struct TestRecords {
    folder: PathBuf,
    pub gate: Arc<Gate>,
    pub plan: Arc<Plan>,
    pub subject: Subject,
}

/// What a contract's tests did on one view.
#[derive(Default, Serialize, Deserialize)]
pub struct TestRecord {
    pub results: Vec<TestResult>,
    /// The checks took this long together.
    pub millis: u64,
    /// A check ran out of time or memory, or `prepare` failed.
    pub is_incomplete: bool,
}

impl TestRecords {
    pub fn new(folder: PathBuf, gate: Arc<Gate>, plan: Arc<Plan>, subject: Subject) -> Self {
        Self {
            folder,
            gate,
            plan,
            subject,
        }
    }

    pub fn contract(&self) -> &Contract {
        self.plan.contract(self.subject)
    }

    /// Returns the results on a view. Only if no goal has them yet do the tests run.
    pub async fn find_or_measure(&self, facts: &SandboxFacts, view: View) -> Result<TestRecord> {
        let file = self.results_file(facts, view);
        let key = file.to_string_lossy().to_string();
        let lock = self.gate.stop.run_until_cancelled(FILE_LOCKS.take(&key));
        let _guard = lock.await.ok_or(Stopped)?;
        if let Some(record) = read(&file).await {
            self.gate
                .log
                .title("the results of the tests on these files are known");
            return Ok(record);
        }
        let checked = self.gate.run(self.contract(), view, Extent::Input).await?;
        self.store(&checked, view).await
    }

    /// The checks must not have stopped at a failure.
    pub async fn store(&self, checked: &Checked, view: View) -> Result<TestRecord> {
        let mut ends = checked.results.iter().map(|result| result.end);
        let record = TestRecord {
            results: checked.tests.clone(),
            millis: checked.results.iter().map(|result| result.millis).sum(),
            is_incomplete: checked.failed_to_prepare
                || ends.any(|end| matches!(end, CheckEnd::Timeout | CheckEnd::OutOfMemory)),
        };
        write(self.results_file(&checked.facts, view), &record).await?;
        Ok(record)
    }

    /// Returns the ids of the tests that have ever failed on this view's code and tests.
    pub async fn failures(&self, facts: &SandboxFacts, view: View) -> Result<BTreeSet<String>> {
        Ok(read(&self.failures_file(facts, view).await?)
            .await
            .unwrap_or_default())
    }

    pub async fn add_failures(
        &self,
        facts: &SandboxFacts,
        view: View,
        mut ids: BTreeSet<String>,
    ) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let file = self.failures_file(facts, view).await?;
        let _guard = FILE_LOCKS.take(&file.to_string_lossy()).await;
        ids.append(&mut read(&file).await.unwrap_or_default());
        write(file, &ids).await
    }

    /// Names those of the tests that have failed, apart from hidden ones and known failures.
    pub fn visible_failures<'a>(&self, tests: impl Iterator<Item = &'a TestResult>) -> Vec<String> {
        let checks = &self.contract().checks;
        let failed = tests.filter(|test| test.outcome.is_failure() && !checks[test.check].hidden);
        let ids = failed
            .map(TestResult::id)
            .filter(|id| !self.plan.known_failures.contains(id));
        ids.take(MAX_FAILING).collect()
    }

    fn results_file(&self, facts: &SandboxFacts, view: View) -> PathBuf {
        let files = format!(
            "{} {} {:?}{}",
            view.open,
            view.widest(),
            view.removed,
            view.skipped
        );
        let key = Digest::of([self.setting(facts), Digest::of([files])]);
        self.folder.join(format!("{key}.json"))
    }

    /// An agent that tries again often changes the docs, which tells nothing about a flaky test.
    async fn failures_file(&self, facts: &SandboxFacts, view: View) -> Result<PathBuf> {
        let store = self.gate.request.store.clone();
        let files = blocking(move || {
            let mut files = Vec::new();
            store.objects().walk(view.widest(), &mut |path, entry| {
                if entry.mode != Mode::Tree && role_of(&String::from_utf8_lossy(path)) != Role::Docs
                {
                    files.push([path, entry.id.0.as_bytes()].concat());
                }
                Ok(())
            })?;
            files.sort_unstable();
            Ok(Digest::of(files))
        });
        let key = Digest::of([self.setting(facts), files.await?]);
        Ok(self.folder.join(format!("{key}.failed.json")))
    }

    /// Hashes all but the files that could change a result. The rest of the contract, the kind of work
    /// and the objective differ between goals that could well share results.
    fn setting(&self, facts: &SandboxFacts) -> Digest {
        let describe = |check: &Check| {
            let junit = check.junit.as_ref().map(|paths| paths.patterns());
            serde_json::json!([
                check.run.argv(),
                check.timeout,
                junit,
                check.hidden,
                check.proves
            ])
            .to_string()
        };
        let checks: Vec<String> = self.contract().checks.iter().map(describe).collect();
        let mut variables = self.gate.request.variables.clone();
        if !checks
            .iter()
            .any(|check| check.contains(OBJECTIVE_VARIABLE))
        {
            variables.remove(OBJECTIVE_VARIABLE);
        }
        let sandbox = self.plan.spec_hashes(self.subject).sandbox;
        let tools = serde_json::json!([facts.engine, facts.image_id, facts.toolchain()]);
        let given = serde_json::json!([variables, self.gate.request.diff]);
        Digest::of([
            Digest::of(checks),
            sandbox,
            Digest::of([tools.to_string(), given.to_string()]),
        ])
    }
}

async fn read<T: DeserializeOwned>(file: &Path) -> Option<T> {
    serde_json::from_slice(&tokio::fs::read(file).await.ok()?).ok()
}

/// The file appears whole or not at all.
async fn write(file: PathBuf, record: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(record)?;
    let written = blocking(move || {
        let folder = file.parent().context("it has no folder")?;
        create_in_state(folder)?;
        let temporary = NamedTempFile::new_in(folder)?;
        std::fs::write(&temporary, json)?;
        temporary.persist(&file)?;
        Ok(())
    });
    written
        .await
        .context("can't store the results of the tests")
}
