//! Builds the list of a node's attempts, with why each failed and what it changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use bstr::ByteSlice;
use gatework_core::record::{
    Attempt, Change, Charge, Fault, Miss, NodeRecord, Role, Usage, Verdict, VerdictKind,
};
use gatework_git::ObjectStore;

use super::changes::has_passed;
use super::{NodeHistory, Sources};
use crate::report::{AttemptReport, Consumed};
use crate::wire::{CheckResult, from_records};

/// This many of a node's latest attempts are shown with their failed check and their diff.
const DETAILED_ATTEMPTS: usize = 10;

impl Sources<'_> {
    /// The node's report already shows the gate with the evidence `shown`, so no attempt repeats
    /// it.
    pub(super) async fn attempt_reports(
        &self,
        record: &NodeRecord,
        history: &NodeHistory<'_>,
        shown: Option<&str>,
        patch_bytes: usize,
    ) -> Result<Vec<AttemptReport>> {
        let mut reports = Vec::new();
        for (index, attempt) in history.attempts.iter().enumerate() {
            // Each earlier attempt of a verification is another state of the branch, judged by itself.
            let is_other_work =
                self.goal.origin.verifies.is_some() && Some(attempt.number()) != record.head;
            if is_other_work {
                continue;
            }
            let verdict = history.failing_verdict(index);
            let gate_fault = verdict.and_then(|verdict| verdict.fault.as_ref());
            let failure = why_it_failed(attempt, verdict, record, &history.charges);
            let mut report = attempt_report(attempt, failure, record, &history.charges);
            if index + DETAILED_ATTEMPTS >= history.attempts.len() {
                let evidence = gate_fault.and_then(Fault::evidence);
                if attempt.fault.is_none() && evidence != shown {
                    report.failed_check = self.last_check(evidence).await;
                }
                if !reports.is_empty() && attempt.plan.is_none() {
                    let earlier = history.attempts[index - 1];
                    report.delta = self.delta(earlier, attempt, patch_bytes / 4).await?;
                }
            }
            reports.push(report);
        }
        Ok(reports)
    }

    /// Returns None if the evidence is gone, since `gc` removes that of superseded attempts.
    async fn last_check(&self, evidence: Option<&str>) -> Option<CheckResult> {
        let mut gate = self.gate_report(evidence).await.ok()??;
        gate.checks.pop()
    }

    /// Returns None if the files are gone, since `gc` removes those of superseded attempts.
    async fn delta(
        &self,
        earlier: &Arc<Attempt>,
        later: &Arc<Attempt>,
        max_bytes: usize,
    ) -> Result<Option<String>> {
        let store = self.store.clone();
        let earlier = earlier.clone();
        let later = later.clone();
        let diff = move || diff_between(&store, &earlier, &later, max_bytes).ok();
        Ok(tokio::task::spawn_blocking(diff).await?)
    }
}

impl NodeHistory<'_> {
    /// Returns the verdict that found the attempt at this index wanting. An artifact that repeats an
    /// earlier one shares its verdicts.
    fn failing_verdict(&self, index: usize) -> Option<&Verdict> {
        let attempt = self.attempts[index];
        let verdicts = self.attempts[..=index]
            .iter()
            .rev()
            .filter(|other| other.output == attempt.output)
            .find_map(|other| self.verdicts.get(&other.number()))?;
        // An artifact is checked again on new inputs. A failure there is not the attempt's.
        if verdicts
            .iter()
            .all(|verdict| verdict.fault.is_some() && verdict.kind == VerdictKind::Gate)
        {
            return verdicts.first().copied();
        }
        let of_proof = verdicts
            .iter()
            .rfind(|verdict| verdict.kind == VerdictKind::Proof)?;
        (of_proof.final_word_on(&attempt.call) == Some(false)).then_some(of_proof)
    }
}

fn why_it_failed(
    attempt: &Attempt,
    verdict: Option<&Verdict>,
    record: &NodeRecord,
    charges: &[&Charge],
) -> Option<String> {
    let gate_fault = verdict.and_then(|verdict| verdict.fault.as_ref());
    if let Some(fault) = attempt.fault.as_ref().or(gate_fault) {
        return Some(fault.to_string());
    }
    let number = attempt.number();
    if let Some(proof) = verdict.and_then(|verdict| verdict.proof.as_ref())
        && !record.passed.contains(&number)
    {
        return Some(Miss::describe(&proof.misses));
    }
    if record.head == Some(number) && !has_passed(record) {
        return record.fault.as_ref().map(Fault::to_string);
    }
    let was_reviewed = charges
        .iter()
        .any(|charge| charge.role == Role::Review && charge.attempt == number);
    let was_sent_back = was_reviewed
        && attempt.call.repair.is_none()
        && record.head > Some(number)
        && !record.passed.contains(&number);
    was_sent_back.then(|| "it was sent back after its review".into())
}

fn attempt_report(
    attempt: &Attempt,
    failure: Option<String>,
    record: &NodeRecord,
    charges: &[&Charge],
) -> AttemptReport {
    let call = &attempt.call;
    let mut own_charges = charges.to_vec();
    own_charges.retain(|charge| charge.role != Role::Review && charge.attempt == call.attempt);
    let usage: Usage = own_charges.iter().copied().sum();
    let last_call_millis = attempt.ended.saturating_sub(attempt.started);
    AttemptReport {
        number: call.attempt,
        agent: call.agent.clone(),
        repair: call.repair.is_some(),
        millis: last_call_millis.max(usage.millis),
        usage: usage.into(),
        isolation: own_charges
            .last()
            .and_then(|charge| charge.isolation.clone()),
        diff: attempt.stat.into(),
        failure,
        passed: record.passed.contains(&call.attempt),
        unproven: record
            .acceptance
            .as_ref()
            .is_some_and(|work| work.attempt == call.attempt && work.is_unproven()),
        failed_check: None,
        delta: None,
        bad_handoff: attempt.bad_handoff.clone(),
        dropped: attempt.dropped.clone(),
        left_out: from_records(attempt.left_out.clone()),
        consumed: Consumed {
            base: call.base.to_string(),
            input: call.input.to_string(),
            view: call.view.widest().to_string(),
            task: call.spec_hashes.task.to_string(),
            contract: call.spec_hashes.contract.to_string(),
            sandbox: call.spec_hashes.sandbox.to_string(),
            board: attempt.call_activity.reads.versions().collect(),
            memory: attempt.memory_use.hits.clone(),
        },
    }
}

/// Compares only the paths that either attempt changed, since their inputs may differ in any other.
fn diff_between(
    store: &ObjectStore,
    earlier: &Attempt,
    later: &Attempt,
    max_bytes: usize,
) -> Result<String> {
    let objects = store.objects();
    let mut files = objects.diff(later.change())?;
    // A first fix is made on top of the earlier work, so its own change is the whole difference.
    let is_first_fix = later.call.repair.is_some() && earlier.call.repair.is_none();
    if !is_first_fix {
        files.extend(objects.diff(earlier.change())?);
        let changed: BTreeSet<_> = files.into_iter().map(|file| file.path).collect();
        files = objects.diff(Change {
            from: earlier.output,
            to: later.output,
        })?;
        files.retain(|file| changed.contains(&file.path));
    }
    Ok(objects.patch(&files, max_bytes)?.to_str_lossy().into())
}
