//! Builds the report of one gate from its evidence.

use anyhow::Result;
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{Evidence, Extent};

use super::Sources;
use crate::report::GateReport;
use crate::wire::from_records;

impl Sources<'_> {
    /// Returns the report of the gate whose evidence has this id, if an id is given.
    pub(super) async fn gate_report(&self, id: Option<&str>) -> Result<Option<GateReport>> {
        let Some(id) = id else { return Ok(None) };
        let evidence = self.db.evidence(&self.goal.id, id).await?;
        let not_run = checks_not_run(self.plan, &evidence);
        let earlier_failures = evidence.earlier.into_iter().filter_map(|mut run| run.pop());
        Ok(Some(GateReport {
            evidence: id.into(),
            passed: evidence.verdict.fault.is_none(),
            before: evidence.extent == Extent::Before,
            view: evidence.view.widest().to_string(),
            sandbox: evidence.ran_in.into(),
            not_run,
            checks: from_records(evidence.checks),
            earlier_failures: from_records(earlier_failures),
        }))
    }
}

/// Names the checks of the contract that have no result. There are none if the plan no longer has
/// that contract.
fn checks_not_run(plan: &Plan, evidence: &Evidence) -> Vec<String> {
    // The node that the evidence names is tried first, which spares a search of a large plan.
    let named = evidence.node.as_ref().and_then(|name| plan.find(name));
    let mut candidates = named.map(Subject::Node).into_iter().chain(plan.subjects());
    let has_contract = |subject: &Subject| plan.spec_hashes(*subject).contract == evidence.contract;
    let Some(subject) = candidates.find(has_contract) else {
        return Vec::new();
    };
    let names = plan
        .contract(subject)
        .checks
        .iter()
        .map(|check| &check.name);
    names
        .filter(|name| evidence.checks.iter().all(|ran| ran.name != **name))
        .cloned()
        .collect()
}
