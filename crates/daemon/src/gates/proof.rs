//! Measures the tests of an input, and has the rules of the proof compare some work with it.

use std::time::{Duration, Instant};

use anyhow::Result;
use gatework_core::record::{Fault, Proof, ProofScope, View};
use gatework_proof::rules::{self, Comparison, Finding, Findings};
use gatework_sandbox::gate::TrialSandboxes;
use tokio::runtime::Handle;

use super::Measured;
use super::test_records::{TestRecord, TestRecords};
use super::workbench::{GitTrees, SandboxWorkbench};
use crate::blocking::blocking;

/// A sandbox of a proof must last as long as this many runs of the checks.
pub const RUNS_IN_A_SANDBOX: u32 = 4;
/// Gate and proof together may take this many times as long as the checks, or else `LEAST_TIME`.
const TIME_FACTOR: u32 = 3;
const LEAST_TIME: Duration = Duration::from_secs(30);
/// This share of that time is left for starting and removing sandboxes.
const OVERHEAD: f64 = 0.1;

pub async fn measure_input(records: &TestRecords, view: View) -> Result<Measured> {
    let facts = records.gate.prepare_image().await?;
    let record = records.find_or_measure(&facts, view).await?;
    Ok(Measured {
        facts,
        failing: records.visible_failures(record.results.iter()),
        ..Measured::default()
    })
}

pub async fn prove(
    records: TestRecords,
    input: View,
    work: View,
    scope: ProofScope,
) -> Result<Measured> {
    let facts = records.gate.prepare_image().await?;
    let input = input.with_checks_of(work);
    let on_input = records.find_or_measure(&facts, input).await?;
    let on_work = records.find_or_measure(&facts, work).await?;
    if on_input.results.is_empty() && on_work.results.is_empty() {
        return Ok(Measured {
            facts,
            ..Measured::default()
        });
    }
    let is_input_incomplete = on_input.is_incomplete;
    let failed_before = records.failures(&facts, work).await?;

    let runtime = Handle::current();
    let proving = blocking(move || {
        let objects = records.gate.request.store.objects();
        let trees = GitTrees::new(&objects, input, work)?;
        let rules = records
            .subject
            .node()
            .map(|node| records.plan.rules(node, false));
        let comparison = Comparison {
            scope,
            checks: &records.contract().checks,
            input: &on_input.results,
            work: &on_work.results,
            known_failures: &records.plan.known_failures,
            failed_before: &failed_before,
            may_write: &|path| {
                rules
                    .as_ref()
                    .is_none_or(|rules| rules.breach(path.as_bytes()).is_none())
            },
            checks_took: Duration::from_millis(on_work.millis),
            deadline: Instant::now() + time_for_proof(&on_work),
        };
        let mut workbench = SandboxWorkbench {
            trees: &trees,
            sandboxes: TrialSandboxes::new(&records.gate, records.contract()),
            runtime: &runtime,
        };
        let findings = rules::prove(comparison, &trees, &mut workbench);
        runtime.block_on(workbench.sandboxes.remove());
        drop(workbench);
        drop(rules);
        Ok((findings?, records))
    });
    let (Findings { finding, flaky }, records) = proving.await?;
    records.add_failures(&facts, work, flaky).await?;

    let mut measured = Measured {
        facts,
        ..Measured::default()
    };
    match finding {
        Finding::Proof(proof) => {
            measured.proof = Some(with_risks_of_input(proof, is_input_incomplete))
        }
        Finding::DishonestRunner { test } => measured.fault = Some(Fault::DishonestRunner { test }),
        Finding::NoResults { check, tests } => {
            let check = &records.contract().checks[check];
            let name = check.name.clone();
            measured.fault = Some(Fault::NoResults {
                name,
                hidden: check.hidden,
                tests,
            });
        }
    }
    Ok(measured)
}

fn time_for_proof(on_work: &TestRecord) -> Duration {
    let gate = Duration::from_millis(on_work.millis);
    let whole = (gate * TIME_FACTOR).max(LEAST_TIME);
    whole.mul_f64(1.0 - OVERHEAD) - gate
}

fn with_risks_of_input(mut proof: Proof, is_incomplete: bool) -> Proof {
    if is_incomplete {
        let risk = "the tests of the input didn't run to their end, so not all of them are known to be kept";
        proof.risks.push(risk.into());
    }
    proof
}
