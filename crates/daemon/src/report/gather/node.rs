//! Builds one node's part of a report.

use anyhow::Result;
use bstr::ByteSlice;
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{Attempt, Change, Charge, Fault, NodeRecord};
use gatework_git::ObjectStore;
use indexmap::IndexSet;

use super::changes::{changes_of, present_acceptance};
use super::{NodeHistory, Sources};
use crate::blocking::blocking;
use crate::project::trees;
use crate::report::{NodeReport, NodeSummary};
use crate::wire::{Decision, Handoff, from_records};

impl Sources<'_> {
    /// `index` is the node's place in the plan. Its diff is cut to `patch_bytes`.
    pub(super) async fn node_report(
        &self,
        index: usize,
        record: &NodeRecord,
        summary: &NodeSummary,
        history: &NodeHistory<'_>,
        patch_bytes: usize,
    ) -> Result<NodeReport> {
        let node = &self.plan.nodes[index];
        let acceptance = present_acceptance(record);
        let evidence = match &record.fault {
            Some(fault) => fault.evidence(),
            None => acceptance.map(|acceptance| acceptance.verdict.id.as_str()),
        };
        let reviews = match (&record.fault, acceptance) {
            (Some(fault), _) => fault.opinions(),
            (None, Some(acceptance)) => &acceptance.opinions,
            (None, None) => &[],
        };
        let attempt_reports = self
            .attempt_reports(record, history, evidence, patch_bytes)
            .await?;

        let attempts = history.attempts.iter().map(|attempt| attempt.as_ref());
        let head = attempts
            .clone()
            .find(|attempt| Some(attempt.number()) == record.head);
        let changes = changes_of(self.goal, &node.name, self.nodes, attempts);
        let store = self.store.clone();
        let describe = move || describe_changes(&store, &changes, patch_bytes);
        let (patch, flags) = blocking(describe).await?;

        let upstream = self.plan.graph.before[index]
            .iter()
            .map(|earlier| self.plan.nodes[*earlier].name.to_string());
        let agent_output = record.fault.as_ref().and_then(Fault::agent_output);
        let handoff = head.and_then(|attempt| attempt.handoff.clone());
        let decides = head.map(|attempt| Decision::by_key(&attempt.call_activity.decisions));
        // The summary knows only of work that has passed, and nothing of its fixes.
        let mut risks: IndexSet<String> = summary.risks.iter().cloned().collect();
        risks.extend(flags.iter().map(|flag| format!("this change {flag}")));
        risks.extend(head.map(Attempt::risks).unwrap_or_default());
        let misses = match (
            &record.fault,
            acceptance.and_then(|acceptance| acceptance.proof.as_ref()),
        ) {
            (Some(fault), _) => fault.misses(),
            (None, Some(proof)) => &proof.misses,
            (None, None) => &[],
        };
        let given = history.charges.iter().flat_map(|charge| &charge.access);
        Ok(NodeReport {
            name: node.name.to_string(),
            summary: NodeSummary {
                risks: Vec::from_iter(risks),
                ..summary.clone()
            },
            unproven: from_records(misses.iter().cloned()),
            task: node.task.clone(),
            owns: node.owns.patterns(),
            contract: node.contract.file.clone(),
            intent: node.contract.intent.clone(),
            upstream: upstream.collect(),
            view: view_patterns(self.plan, index),
            gate: self.gate_report(evidence).await?,
            reviews: from_records(reviews.iter().cloned()),
            agent_output: agent_output.map(String::from),
            handoff: handoff.map(Handoff::from),
            decides: decides.unwrap_or_default(),
            history: attempt_reports,
            approved: acceptance
                .is_some_and(|acceptance| record.approved.contains(&acceptance.patch)),
            objection: record.objection.clone(),
            earlier_objections: record.earlier_objections(),
            exchanges: from_records(history.exchanges.iter().copied().cloned()),
            access: Vec::from_iter(IndexSet::<String>::from_iter(given.cloned())),
            refused_hosts: open_refusals(&history.charges),
            flags,
            patch,
        })
    }
}

/// Returns the hosts that were refused to an agent since its `access` last changed.
fn open_refusals(charges: &[&Charge]) -> Vec<String> {
    let is_current = |charge: &Charge| {
        let last = charges.iter().rfind(|other| other.agent == charge.agent);
        last.is_some_and(|last| last.access == charge.access)
    };
    let current = charges.iter().filter(|charge| is_current(charge));
    let hosts: IndexSet<&String> = current.flat_map(|charge| &charge.refused_hosts).collect();
    hosts.into_iter().cloned().collect()
}

/// Returns the patterns of the files that the node's gate sees, or None if it sees them all.
fn view_patterns(plan: &Plan, index: usize) -> Option<Vec<String>> {
    let (visible, _) = plan.view_scopes(Subject::Node(index));
    let sets = visible.keep?;
    let distinct: IndexSet<_> = sets.iter().flat_map(|set| set.patterns()).collect();
    Some(distinct.into_iter().collect())
}

/// Returns the changes as one unified diff, and what a reviewer should look at in it.
fn describe_changes(
    store: &ObjectStore,
    changes: &[Change],
    max_bytes: usize,
) -> Result<(String, Vec<String>)> {
    let objects = store.objects();
    let mut files = Vec::new();
    for change in changes {
        files.extend(objects.diff(*change)?);
    }
    let patch = objects.patch(&files, max_bytes)?.to_str_lossy().into();
    Ok((patch, trees::flags(&files)))
}
