//! Gates: a contract's checks, run on a view in sandboxes that nothing else has used.

mod junit;
mod layers;
mod overlay;
mod reports;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio_util::sync::CancellationToken;

use layers::Layer;
pub use layers::{listing_file, read_listing};

use crate::log::Log;
use crate::{Backend, End, RetryBudget, Sandbox, SandboxRequest, Stopped};
use gatework_core::pipeline::glob::PathSet;
use gatework_core::pipeline::{Check, Contract};
use gatework_core::record::{CheckEnd, CheckResult, Extent, Fault, Oid, SandboxFacts, View};

/// What is kept of a check's output, at each end.
const OUTPUT_CAP: usize = 128 << 10;

pub struct Gate {
    pub engine: Arc<dyn Backend>,
    pub request: SandboxRequest,
    pub progress: Box<dyn Fn(String) + Send + Sync>,
    pub log: Log,
    pub stop: CancellationToken,
    /// The base's files, less the hidden ones, for layers.
    pub base: Oid,
    /// Of what the sandbox borrows from the host, taken before anything ran.
    pub fingerprints: BTreeMap<String, String>,
    /// Where whatever a layer left is discarded.
    pub guarded: Arc<[PathSet]>,
    /// Once the tests of `expect: fail` checks must pass: those checks' results from when they failed.
    pub red: Option<Vec<CheckResult>>,
}

/// What a gate measured.
pub struct Checked {
    pub facts: SandboxFacts,
    /// One for each check that ran, in order.
    pub results: Vec<CheckResult>,
    /// The one result is that of `prepare`, and no check ran.
    pub failed_to_prepare: bool,
}

impl Gate {
    /// With no base, log or listener.
    pub fn new(
        engine: Arc<dyn Backend>,
        mut request: SandboxRequest,
        stop: CancellationToken,
    ) -> Self {
        request.task_context.stop = stop.clone();
        let (base, guarded, log) = (
            request.store.objects().empty_tree(),
            Arc::default(),
            Log::default(),
        );
        Self {
            engine,
            request,
            progress: Box::new(drop),
            log,
            stop,
            base,
            fingerprints: BTreeMap::new(),
            guarded,
            red: None,
        }
    }

    /// The sandbox that the checks would get, for a person to look around in. The caller removes it.
    pub async fn populate(&self, view: View) -> Result<Box<dyn Sandbox>> {
        let mut facts = self.prepare().await?;
        match self.layers(view.open, view.removed, &mut facts).await? {
            Ok(layer) => {
                self.open(&self.request, &facts, layer.as_ref(), view.widest())
                    .await
            }
            Err(failed) => bail!("`prepare` {}", failed.problem.unwrap_or_default()),
        }
    }

    /// Shows that a sandbox starts and can run a command, and makes the base's layers. Returns the
    /// first of the programs that it doesn't have.
    pub async fn probe(&self, programs: &[String]) -> Result<Option<String>> {
        RetryBudget::default()
            .outlast(&self.request, || self.probe_once(programs))
            .await
    }

    async fn probe_once(&self, programs: &[String]) -> Result<Option<String>> {
        const SEARCH: &str = r#"for program; do command -v -- "$program" > /dev/null || { echo "$program"; break; }; done"#;
        let mut facts = self.prepare().await?;
        if !self.lacks_inputs()? {
            self.layers(self.base, None, &mut facts).await.map(drop)?;
        }
        let empty = self.request.store.objects().empty_tree();
        let mut sandbox = self
            .engine
            .start(&self.request, &facts, None, empty)
            .await?;
        let (argv, unlogged) = (
            [&["/bin/sh", "-c", SEARCH, "sh"].map(String::from), programs].concat(),
            Log::default(),
        );
        let mut output = unlogged.output(1024, 0);
        let end = sandbox
            .run(&argv, Duration::from_secs(60), &mut output)
            .await;
        sandbox.remove().await;
        let printed = output.finish();
        match end? {
            End::Exit(0) => Ok(programs
                .iter()
                .find(|program| *program == printed.trim())
                .cloned()),
            end => bail!(
                "the sandbox can't run /bin/sh ({end:?}): {}",
                printed.trim()
            ),
        }
    }

    /// An error means that it could not check. A failed check is a result.
    pub async fn run(&self, contract: &Contract, view: View, extent: Extent) -> Result<Checked> {
        RetryBudget::default()
            .outlast(&self.request, || self.run_once(contract, view, extent))
            .await
    }

    async fn run_once(&self, contract: &Contract, view: View, extent: Extent) -> Result<Checked> {
        let count = match extent {
            Extent::Whole => contract.checks.len(),
            Extent::UpTo(last) => last + 1,
            Extent::Before => contract
                .checks
                .iter()
                .rposition(|check| check.fails_before)
                .map_or(0, |last| last + 1),
        };
        let checks = &contract.checks[..count];
        let (open, hidden) = checks.split_at(checks.partition_point(|check| !check.hidden));
        let mut checked = Checked {
            facts: self.prepare().await?,
            results: Vec::new(),
            failed_to_prepare: false,
        };
        if checks.is_empty() {
            return Ok(checked);
        }
        let layer = match self
            .layers(view.open, view.removed, &mut checked.facts)
            .await?
        {
            Ok(layer) => layer,
            Err(failed) => {
                return Ok(Checked {
                    results: vec![failed],
                    failed_to_prepare: true,
                    ..checked
                });
            }
        };
        for (checks, tree) in [(open, view.open), (hidden, view.widest())] {
            if !checks.is_empty() && !checked.is_over(extent) {
                self.in_sandbox(checks, layer.as_ref(), tree, extent, &mut checked)
                    .await?;
            }
        }
        Ok(checked)
    }

    async fn prepare(&self) -> Result<SandboxFacts> {
        let prepared = self.engine.prepare(&self.request, &self.progress);
        let facts = self
            .stop
            .run_until_cancelled(prepared)
            .await
            .ok_or(Stopped)??;
        Ok(SandboxFacts {
            fingerprints: self.fingerprints.clone(),
            ..facts
        })
    }

    async fn in_sandbox(
        &self,
        checks: &[Check],
        layer: Option<&Layer>,
        tree: Oid,
        extent: Extent,
        checked: &mut Checked,
    ) -> Result<()> {
        // Never cancelled while it starts, since then nobody would know what to remove.
        let mut sandbox = self
            .open(&self.request, &checked.facts, layer, tree)
            .await?;
        sandbox.observe(&mut checked.facts);
        let run = async {
            for check in checks {
                checked
                    .results
                    .push(self.check(&mut *sandbox, check).await?);
                if checked.is_over(extent) {
                    break;
                }
            }
            Ok(())
        };
        let result = self.stop.run_until_cancelled(run).await;
        sandbox.remove().await;
        result.ok_or(Stopped)?
    }

    async fn check(&self, sandbox: &mut dyn Sandbox, check: &Check) -> Result<CheckResult> {
        self.log.title(&format!("check `{}`", check.name));
        let started = Instant::now();
        let mut output = self.log.output(OUTPUT_CAP, OUTPUT_CAP);
        let is_clear = match &check.junit {
            Some(junit) => reports::remove(sandbox, junit, &mut output).await?,
            None => true,
        };
        let end = sandbox
            .run(&check.run.argv(), check.timeout, &mut output)
            .await?;
        let mut result = CheckResult {
            name: check.name.clone(),
            command: check.run.to_string(),
            hidden: check.hidden,
            end: CheckEnd::Failed,
            exit_code: None,
            problem: None,
            tests: None,
            output: output.finish(),
            millis: started.elapsed().as_millis() as u64,
        };
        (result.end, result.problem) = self.ending(end, check.timeout);
        if let End::Exit(code) = end {
            let report = match &check.junit {
                Some(_) if !is_clear => Some(Err("an older JUnit report is in the way".into())),
                Some(junit) => Some(reports::read(sandbox, junit).await?),
                None => None,
            };
            result.problem = match (&report, &self.red) {
                (Some(report), None) if check.expects_failure => {
                    reports::problem_failing(report, check.min_tests)
                }
                _ => reports::problem(report.as_ref(), result.problem, check.min_tests),
            };
            (result.exit_code, result.tests) = (Some(code), report.and_then(Result::ok));
            let red = self
                .red
                .iter()
                .flatten()
                .find(|red| check.expects_failure && red.name == check.name);
            result.problem = result
                .problem
                .or_else(|| reports::problem_mending(red?.tests.as_ref()?, result.tests.as_ref()?));
            result
                .tests
                .iter_mut()
                .for_each(|tests| tests.passes.clear());
            result.end = if result.problem.is_some() {
                CheckEnd::Failed
            } else {
                CheckEnd::Passed
            };
        }
        self.log.title(&format!(
            "{} ({} ms)",
            result.problem.as_deref().unwrap_or("passed"),
            result.millis
        ));
        Ok(result)
    }

    fn ending(&self, end: End, timeout: Duration) -> (CheckEnd, Option<String>) {
        let (end, problem) = match end {
            End::Exit(0) => return (CheckEnd::Passed, None),
            End::Exit(127) => (
                CheckEnd::Failed,
                "exited with 127 (a command was not found in the sandbox)".into(),
            ),
            End::Exit(code) => (CheckEnd::Failed, format!("exited with {code}")),
            End::Timeout => (
                CheckEnd::Timeout,
                format!("timed out after {}", humantime::format_duration(timeout)),
            ),
            End::OutOfMemory => (
                CheckEnd::OutOfMemory,
                format!(
                    "ran out of memory (the limit is {} MiB)",
                    self.request.spec.memory >> 20
                ),
            ),
        };
        (end, Some(problem))
    }
}

impl Checked {
    fn is_over(&self, extent: Extent) -> bool {
        extent != Extent::Before
            && self
                .results
                .iter()
                .any(|result| result.end != CheckEnd::Passed)
    }

    pub fn fault(&self, contract: &Contract, extent: Extent, evidence: &str) -> Option<Fault> {
        let (mut results, evidence) = (
            self.results.iter().zip(&contract.checks).enumerate(),
            evidence.into(),
        );
        if extent == Extent::Before && !self.failed_to_prepare {
            let (_, (_, check)) = results.find(|(_, (result, check))| {
                check.fails_before && result.end == CheckEnd::Passed
            })?;
            return Some(Fault::Vacuous {
                evidence,
                name: check.name.clone(),
            });
        }
        let (index, (result, _)) =
            results.find(|(_, (result, _))| result.end != CheckEnd::Passed)?;
        let (name, problem) = (
            result.name.clone(),
            result.problem.clone().unwrap_or_default(),
        );
        Some(Fault::Check {
            evidence,
            index,
            name,
            hidden: result.hidden,
            end: result.end,
            problem,
        })
    }

    /// How often the check that failed allows the gate to be run again.
    pub fn retries(&self, contract: &Contract) -> u32 {
        let failed = self
            .results
            .iter()
            .zip(&contract.checks)
            .find(|(result, _)| result.end != CheckEnd::Passed);
        failed
            .filter(|_| !self.failed_to_prepare)
            .map_or(0, |(_, check)| check.retries)
    }

    pub fn tests_passed(&self) -> Option<usize> {
        self.results
            .iter()
            .filter_map(|result| Some(result.tests.as_ref()?.passed))
            .reduce(|sum, more| sum + more)
            .filter(|sum| *sum > 0)
    }
}
