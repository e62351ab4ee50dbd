//! Runs a contract's checks, again in a fresh sandbox as long as they fail and retries are left.

use anyhow::Result;
use gatework_core::engine::GateOrder;
use gatework_core::pipeline::Contract;
use gatework_core::record::{CheckResult, Extent, View};
use gatework_proof::results::TestResult;
use gatework_sandbox::gate::{Checked, Gate};

use super::test_records::TestRecords;
use super::{Measured, all_passed};

/// The runs of one gate, each of which had a fresh sandbox.
pub(super) struct GateRuns {
    pub last: Checked,
    /// The checks of the runs before the last, all of which failed.
    pub earlier: Vec<Vec<CheckResult>>,
    /// The tests that failed in any of the runs.
    failed_tests: Vec<TestResult>,
}

/// Runs a contract's checks, and keeps what their tests did for the proof.
pub(super) async fn run_gate(
    records: &TestRecords,
    order: &GateOrder,
    id: &str,
) -> Result<Measured> {
    let contract = records.contract();
    // To bisect on a failure that was chance would blame a node that did nothing wrong.
    let least_retries = if order.assembled { 1 } else { 0 };
    let runs = run_with_retries(
        &records.gate,
        contract,
        order.view,
        order.extent,
        least_retries,
    )
    .await?;
    let GateRuns {
        last,
        earlier,
        failed_tests,
    } = runs;
    let fault = last.fault(contract, order.extent, id);
    let runs_tests = !last.checks_with_tests.is_empty();
    if runs_tests && order.extent == Extent::Whole {
        records
            .add_failures(
                &last.facts,
                order.view,
                failed_tests.iter().map(TestResult::id).collect(),
            )
            .await?;
        if fault.is_none() {
            records.store(&last, order.view).await?;
        }
    }
    let failed_check = last
        .failed_check()
        .filter(|_| fault.is_some() && order.extent == Extent::Whole);
    let failing = last
        .tests
        .iter()
        .filter(|test| Some(test.check) == failed_check);
    Ok(Measured {
        fault,
        tests_passed: last.tests_passed(),
        runs_tests,
        failing: records.visible_failures(failing),
        proof: None,
        earlier,
        facts: last.facts,
        checks: last.results,
    })
}

pub(super) async fn run_with_retries(
    gate: &Gate,
    contract: &Contract,
    view: View,
    extent: Extent,
    least_retries: u32,
) -> Result<GateRuns> {
    let mut earlier = Vec::new();
    let mut failed_tests = Vec::new();
    loop {
        let last = gate.run(contract, view, extent).await?;
        failed_tests.extend(
            last.tests
                .iter()
                .filter(|test| test.outcome.is_failure())
                .cloned(),
        );
        let has_failed = extent != Extent::Before && !all_passed(&last.results);
        let retries = last.retries(contract).max(least_retries);
        if !has_failed || earlier.len() as u32 >= retries {
            return Ok(GateRuns {
                last,
                earlier,
                failed_tests,
            });
        }
        earlier.push(last.results);
        gate.log.title("the gate again, in a fresh sandbox");
    }
}
