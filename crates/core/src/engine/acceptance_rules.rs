//! Holds the rules that an acceptance rests on. A run applies them to accept work, and `staleness`
//! applies them to see whether that work still stands, so the two can't disagree.

use super::TreeQuestion;
use crate::pipeline::Node;
use crate::plan::{Plan, Subject};
use crate::record::{
    Acceptance, Base, Cause, Change, ChangedTool, Digest, GoalRecord, Miss, NodeName, NodeRecord,
    Oid, Outdated, Reads, Toolchains, Verdict,
};
use crate::text::first_few;

/// Asks for a node's input tree. `change_of` returns None for a node that delivered nothing.
///
/// The input is the output of the node's last predecessor, with whatever else is upstream. Starting
/// from that output, and not from the base, keeps the work on a long chain linear.
pub(super) fn input_question(
    plan: &Plan,
    base: Oid,
    index: usize,
    change_of: impl Fn(usize) -> Option<Change>,
) -> TreeQuestion {
    let graph = &plan.graph;
    let mut onto = base;
    let mut missing = graph.upstream[index].clone();
    for &predecessor in graph.before[index].iter().rev() {
        if let Some(change) = change_of(predecessor) {
            onto = change.to;
            missing.difference_with(&graph.upstream[predecessor]);
            missing.remove(predecessor);
            break;
        }
    }
    let changes = missing
        .ones()
        .filter_map(change_of)
        .filter(|change| !change.is_empty())
        .collect();
    TreeQuestion::Compose { onto, changes }
}

/// Asks for the artifact of one of a node's attempts to be fitted onto the node's input.
pub(super) fn fit_question(
    index: usize,
    record: &NodeRecord,
    attempt: u32,
    artifact: Change,
    outside_work: Option<Change>,
    input: Oid,
) -> TreeQuestion {
    TreeQuestion::Fit {
        node: index,
        input,
        artifact,
        outside_work,
        repair: false,
        landed: has_landed(record, attempt),
    }
}

/// Whether the artifact of this attempt counts as part of the base.
pub(super) fn has_landed(record: &NodeRecord, attempt: u32) -> bool {
    record.landed == Some(attempt)
}

/// Lists the parts of a subject's toolchain that differ from what a verdict was reached with. A pass
/// holds for the same key only while this list is empty.
pub(super) fn changed_tools(
    plan: &Plan,
    toolchains: &Toolchains,
    subject: Subject,
    verdict: &Verdict,
) -> Vec<ChangedTool> {
    match toolchains.get(&plan.spec_hashes(subject).sandbox) {
        Some(toolchain) => toolchain.changes_since(verdict).collect(),
        None => Vec::new(),
    }
}

/// Whether a node with `approval` has yet to get it for this patch, which may be its work, a plan or a fix.
pub(super) fn needs_approval(
    spec: &Node,
    record: &NodeRecord,
    attempt: u32,
    patch: Digest,
) -> bool {
    spec.approval && !is_approved(record, attempt, patch)
}

/// To land work is to approve it.
pub(super) fn is_approved(record: &NodeRecord, attempt: u32, patch: Digest) -> bool {
    has_landed(record, attempt) || record.approved.contains(&patch)
}

/// Returns the cause and the reason, if work that has passed must wait for a person.
pub(super) fn why_it_waits(
    spec: &Node,
    record: &NodeRecord,
    work: &Acceptance,
) -> Option<(Cause, String)> {
    if is_approved(record, work.attempt, work.patch) {
        return None;
    }
    let paths = reason_for_paths(&work.approval_paths);
    if let Some(proof) = work.proof.as_ref().filter(|_| work.is_unproven()) {
        let reasons: Vec<String> = std::iter::once(Miss::describe(&proof.misses))
            .chain(paths)
            .collect();
        return Some((Cause::Unproven, reasons.join("; ")));
    }
    let reason = paths.or(spec.approval.then(|| "waits for approval".into()))?;
    Some((Cause::Approval, reason))
}

pub(super) fn reason_for_paths(paths: &[String]) -> Option<String> {
    (!paths.is_empty()).then(|| format!("its change to {} waits for approval", first_few(paths, 0)))
}

/// Lists what an attempt read on the board and no longer holds. Work stands only while there is none.
pub(super) fn outdated_reads(goal: &GoalRecord, reads: &Reads) -> impl Iterator<Item = Outdated> {
    goal.binding_decisions.outdated(reads)
}

pub(super) fn reads_still_hold(goal: &GoalRecord, reads: &Reads) -> bool {
    outdated_reads(goal, reads).next().is_none()
}

/// Hashes all that a verified commit is made from. `attempts` names each node's artifact, in the
/// plan's order.
pub(super) fn assembly_key(
    plan: &Plan,
    base: Base,
    attempts: impl Iterator<Item = u32>,
    goal: &GoalRecord,
) -> Digest {
    let line = |name: &NodeName, attempt: u32| format!("{attempt} {name}");
    let mut artifacts: Vec<String> = plan
        .nodes
        .iter()
        .zip(attempts)
        .map(|(node, attempt)| line(&node.name, attempt))
        .collect();
    artifacts.sort_unstable();
    // Without a person's commits, the key is the same as in format version 1.
    let adopted = goal.adopted.iter();
    artifacts.extend(adopted.map(|branch| branch.tip.commit.to_string()));
    let fixes = goal.fixes.iter().map(|fix| line(&fix.node, fix.attempt));
    Digest::of([
        plan.shape.as_ref(),
        base.commit.0.as_bytes(),
        Digest::of(artifacts).as_ref(),
        Digest::of(fixes).as_ref(),
    ])
}
