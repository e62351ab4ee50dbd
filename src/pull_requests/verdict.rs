//! Says in a few words what gatework has found, for a commit status and for the start of a longer text.

use gatework_core::forge_text::defused;
use gatework_core::record::GoalState;
use gatework_core::text::first_line;
use gatework_daemon::report::Report;

pub const NO_VERDICT: &str = "It could not be verified; the log of the run says why";

pub enum Verdict {
    Verified,
    NeedsApproval,
    Failed,
    Unknown,
}

pub fn verdict_of(report: &Report) -> Verdict {
    match report.goal.state {
        GoalState::Accepted | GoalState::Landed => Verdict::Verified,
        GoalState::Stale if report.goal.is_merely_behind() => Verdict::Verified,
        GoalState::Paused => Verdict::NeedsApproval,
        GoalState::Rejected | GoalState::Stale => Verdict::Failed,
        GoalState::Running | GoalState::Error | GoalState::Cancelled => Verdict::Unknown,
    }
}

/// Writes the description of a commit status.
pub fn verdict_line(report: &Report) -> String {
    let reason = defused(&first_line(reason_of(report)));
    match verdict_of(report) {
        Verdict::Verified => {
            let proof = report
                .nodes
                .iter()
                .find_map(|node| node.summary.proof.as_ref());
            match proof.filter(|_| report.nodes.len() == 1) {
                Some(proof) if proof.proven => format!("Verified: {proof}"),
                _ if report.nodes.iter().any(|node| node.approved) => {
                    "The checks pass, and a person has approved".into()
                }
                _ => "The checks pass".into(),
            }
        }
        Verdict::NeedsApproval => format!("Needs an approving review: {reason}"),
        Verdict::Failed => reason,
        Verdict::Unknown => NO_VERDICT.into(),
    }
}

/// The name of a goal's only node means nothing to a reviewer, so it is left out.
pub fn reason_of(report: &Report) -> &str {
    let reason = report.goal.reason.as_deref().unwrap_or_default();
    match &report.nodes[..] {
        [only] => reason
            .strip_prefix(&format!("{}: ", only.name))
            .unwrap_or(reason),
        _ => reason,
    }
}
