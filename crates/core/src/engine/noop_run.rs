//! A run of an accepted goal in which nothing has changed. A real run would work through every node
//! to find that out, but the goal's staleness shows it already.

use super::{Refusal, StalenessReport};
use crate::plan::Plan;
use crate::record::{GoalRecord, GoalState, Millis, NodeName, Oid, Origin, Tally};

/// Stands in for a run that would find nothing to do.
pub struct NoopRun {
    /// The goal's revision when it was examined.
    revision: u32,
    origin: Origin,
    nodes: u32,
    notifies: bool,
}

impl NoopRun {
    /// Returns None if the submission needs a real run. That is also so where a run would only have
    /// to record new inputs, or to put the goal's branch back at `verified.commit`.
    pub fn new(
        report: &StalenessReport,
        reverted: &[NodeName],
        origin: Origin,
        branch_tip: Option<Oid>,
    ) -> Option<Self> {
        let StalenessReport {
            inputs,
            goal,
            staleness,
            ..
        } = report;
        let is_recorded_so = goal.status.state == GoalState::Accepted
            && Self::is_same_submission(goal, &origin)
            && inputs.definition == goal.definition
            && inputs.base == goal.base;
        let is_published = branch_tip == Some(goal.verified.as_ref()?.commit);
        if !is_recorded_so || !is_published || !staleness.leaves_nothing_to_run(goal, reverted) {
            return None;
        }
        Some(Self::at_revision(goal.revision, origin, &inputs.plan))
    }

    pub(super) fn at_revision(revision: u32, origin: Origin, plan: &Plan) -> Self {
        Self {
            revision,
            origin,
            nodes: plan.nodes.len() as u32,
            notifies: plan.notify.is_some(),
        }
    }

    /// Whether a submission asks for what the goal's last run was asked, from a pipeline that can be read.
    pub(super) fn is_same_submission(goal: &GoalRecord, origin: &Origin) -> bool {
        // A submission may change these two settings without any effect on the work.
        let old_origin = Origin {
            watch: origin.watch,
            environment: origin.environment,
            ..goal.origin.clone()
        };
        old_origin == *origin && goal.pipeline_error.is_none()
    }

    pub(super) fn apply(self, record: &mut GoalRecord, now: Millis) -> Result<(), Refusal> {
        let is_unchanged =
            record.revision == self.revision && record.status.state == GoalState::Accepted;
        let verified = match &record.verified {
            Some(verified) if is_unchanged => verified,
            _ => return Err(Self::refusal()),
        };
        record.tally = Tally {
            calls: 0,
            gates: 0,
            reused_calls: self.nodes,
            reused_gates: verified.gates,
        };
        record.origin = self.origin;
        record.started = now;
        record.ended = Some(now);
        if self.notifies {
            record.notices += 1;
        }
        Ok(())
    }

    pub(super) fn refusal() -> Refusal {
        Refusal("the goal has moved on since it was surveyed".into())
    }
}
