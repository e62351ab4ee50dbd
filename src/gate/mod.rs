//! Gates: a contract's checks, run on a view in sandboxes that nothing else has used.

mod junit;
mod reports;

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use tokio_util::sync::CancellationToken;

use crate::pipeline::{Check, Contract};
use crate::record::{CheckEnd, CheckResult, Extent, Fault, Oid, SandboxFacts, View};
use crate::sandbox::{End, Engine, Request, Sandbox};
use crate::store::Log;

/// What is kept of a check's output, at each end.
const OUTPUT_CAP: usize = 128 << 10;

pub struct Gate {
    pub engine: Arc<dyn Engine>,
    pub request: Request,
    pub progress: Box<dyn Fn(String) + Send + Sync>,
    pub log: Log,
    pub stop: CancellationToken,
}

/// What a gate measured.
pub struct Checked {
    pub facts: SandboxFacts,
    /// One for each check that ran, in order.
    pub results: Vec<CheckResult>,
}

/// The gate was told to stop.
#[derive(Debug, thiserror::Error)]
#[error("stopped")]
pub struct Stopped;

impl Gate {
    /// Shows that a sandbox starts and can run a command.
    pub async fn probe(&self) -> Result<()> {
        let facts = self.prepare().await?;
        let empty = self.request.store.objects().empty_tree();
        let mut sandbox = self.engine.start(&self.request, &facts, empty).await?;
        let (argv, mut output) =
            (["/bin/sh", "-c", ":"].map(String::from), self.log.output(1024, 0));
        let end = sandbox.run(&argv, std::time::Duration::from_secs(60), &mut output).await;
        sandbox.remove().await;
        match end? {
            End::Exit(0) => Ok(()),
            end => bail!("the sandbox can't run /bin/sh ({end:?}): {}", output.finish().trim()),
        }
    }

    /// An error means that it could not check. A failed check is a result.
    pub async fn run(&self, contract: &Contract, view: View, extent: Extent) -> Result<Checked> {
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
        let mut checked = Checked { facts: self.prepare().await?, results: Vec::new() };
        for (checks, tree) in [(open, view.open), (hidden, view.widest())] {
            if !checks.is_empty() && !checked.is_over(extent) {
                self.in_sandbox(checks, tree, extent, &mut checked).await?;
            }
        }
        Ok(checked)
    }

    async fn prepare(&self) -> Result<SandboxFacts> {
        self.stop
            .run_until_cancelled(self.engine.prepare(&self.request, &self.progress))
            .await
            .ok_or(Stopped)?
    }

    async fn in_sandbox(
        &self,
        checks: &[Check],
        tree: Oid,
        extent: Extent,
        checked: &mut Checked,
    ) -> Result<()> {
        // Never cancelled while it starts, since then nobody would know what to remove.
        let mut sandbox = self.engine.start(&self.request, &checked.facts, tree).await?;
        let run = async {
            for check in checks {
                checked.results.push(self.check(&mut *sandbox, check).await?);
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
        let end = sandbox.run(&check.run.argv(), check.timeout, &mut output).await?;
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
        (result.end, result.problem) = match end {
            End::Timeout => (
                CheckEnd::Timeout,
                Some(format!("timed out after {}", humantime::format_duration(check.timeout))),
            ),
            End::OutOfMemory => (
                CheckEnd::OutOfMemory,
                Some(format!(
                    "ran out of memory (the limit is {} MiB)",
                    self.request.spec.memory >> 20
                )),
            ),
            End::Exit(code) => {
                let report = match &check.junit {
                    Some(_) if !is_clear => Some(Err("an older JUnit report is in the way".into())),
                    Some(junit) => Some(reports::read(sandbox, junit).await?),
                    None => None,
                };
                let problem = reports::problem(code, report.as_ref(), check.min_tests);
                (result.exit_code, result.tests) = (Some(code), report.and_then(Result::ok));
                (if problem.is_some() { CheckEnd::Failed } else { CheckEnd::Passed }, problem)
            }
        };
        self.log.title(&format!(
            "{} ({} ms)",
            result.problem.as_deref().unwrap_or("passed"),
            result.millis
        ));
        Ok(result)
    }
}

impl Checked {
    fn is_over(&self, extent: Extent) -> bool {
        extent != Extent::Before && self.results.iter().any(|result| result.end != CheckEnd::Passed)
    }

    pub fn fault(&self, contract: &Contract, extent: Extent, evidence: &str) -> Option<Fault> {
        let (mut results, evidence) =
            (self.results.iter().zip(&contract.checks).enumerate(), evidence.into());
        if extent == Extent::Before {
            let (_, (_, check)) = results.find(|(_, (result, check))| {
                check.fails_before && result.end == CheckEnd::Passed
            })?;
            return Some(Fault::Vacuous { evidence, name: check.name.clone() });
        }
        let (index, (result, _)) =
            results.find(|(_, (result, _))| result.end != CheckEnd::Passed)?;
        let (name, problem) = (result.name.clone(), result.problem.clone().unwrap_or_default());
        Some(Fault::Check {
            evidence,
            index,
            name,
            hidden: result.hidden,
            end: result.end,
            problem,
        })
    }

    pub fn tests_passed(&self) -> Option<usize> {
        self.results
            .iter()
            .filter_map(|result| Some(result.tests.as_ref()?.passed))
            .reduce(|sum, more| sum + more)
    }
}
