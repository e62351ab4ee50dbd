//! A run of a goal whose base has moved only in files that none of its views holds. Every verdict
//! still stands, so all that a real run would do is to put the same commits onto the new base.

use super::acceptance_rules::assembly_key;
use super::staleness::{delivered, has_verified_work, records_in_plan_order};
use super::{NoopRun, Refusal, Staleness, StalenessReport};
use crate::plan::Plan;
use crate::record::{Base, Cause, Digest, GoalRecord, GoalState, Millis, Oid, Origin, Status};

/// Stands in for a run that would only make the goal's commits again.
///
/// The nodes' acceptances and the provenance keep their trees on the earlier base. Those give the same
/// changes and the same views as trees on the new base would.
pub struct RebaseRun {
    revision: u32,
    base: Base,
    key: Digest,
    ending: NoopRun,
}

/// What was verified is stored before the branch moves, so the run is recorded in two steps. Only the
/// second stores the assembly's key. After a crash between them the goal is stale, and takes a real run.
pub enum RebaseStep {
    Sealed {
        revision: u32,
        base: Base,
        sealed: Base,
    },
    Published {
        commit: Oid,
        key: Digest,
        ending: Box<NoopRun>,
    },
}

impl RebaseRun {
    /// Returns None if the submission needs a real run. `moved` is as for `Staleness::find`.
    pub fn new(
        report: &StalenessReport,
        moved: &[Vec<u8>],
        origin: Origin,
        branch_tip: Option<Oid>,
    ) -> Option<Self> {
        let StalenessReport {
            inputs,
            goal,
            nodes,
            staleness,
        } = report;
        let plan = &inputs.plan;
        let verified = goal.verified.as_ref()?;
        let has_only_base_moved = goal.status.cause == Some(Cause::BaseMoved)
            && Staleness::may_skip_nodes(inputs, goal)
            && staleness.nodes.iter().all(|node| node.is_fresh())
            && inputs.toolchains == goal.toolchains
            && verified.base == goal.base
            && has_verified_work(inputs, goal, nodes);
        let is_plain_work = goal.fixes.is_empty()
            && goal.adopted.is_none()
            && goal.queued.is_none()
            && !goal.is_overruled
            && nodes.values().all(|node| node.landed.is_none());
        let can_stand_in = has_only_base_moved
            && is_plain_work
            && branch_tip == Some(verified.commit)
            && NoopRun::is_same_submission(goal, &origin)
            && !may_change_a_view(plan, moved);
        if !can_stand_in {
            return None;
        }
        let records = records_in_plan_order(plan, nodes).into_iter().flatten();
        let attempts = records.filter_map(delivered).map(|work| work.attempt);
        Some(Self {
            revision: goal.revision,
            base: inputs.base,
            key: assembly_key(plan, inputs.base, attempts, goal),
            ending: NoopRun::at_revision(goal.revision + 1, origin, plan),
        })
    }

    /// `sealed` is the last of the goal's commits on the new base. The caller moves the branch there
    /// between the two steps.
    pub fn steps(self, sealed: Base) -> [RebaseStep; 2] {
        let first = RebaseStep::Sealed {
            revision: self.revision,
            base: self.base,
            sealed,
        };
        let second = RebaseStep::Published {
            commit: sealed.commit,
            key: self.key,
            ending: self.ending.into(),
        };
        [first, second]
    }
}

impl RebaseStep {
    pub(super) fn apply(self, record: &mut GoalRecord, now: Millis) -> Result<(), Refusal> {
        match self {
            Self::Sealed {
                revision,
                base,
                sealed,
            } => {
                let verified = match &mut record.verified {
                    Some(verified) if record.revision == revision => verified,
                    _ => return Err(NoopRun::refusal()),
                };
                let published = std::mem::replace(&mut verified.commit, sealed.commit);
                verified.tree = sealed.tree;
                verified.base = base;
                record.branch_tip = Some(published);
                record.base = base;
                record.revision += 1;
                Ok(())
            }
            Self::Published {
                commit,
                key,
                ending,
            } => {
                record.verified.as_mut().ok_or_else(NoopRun::refusal)?.key = key;
                record.status = Status::plain(GoalState::Accepted);
                record.run += 1;
                record.set_branch_tip(commit);
                ending.apply(record, now)
            }
        }
    }
}

/// The assembly's own contract sees every file. With `warm` or a list of `covers`, a view also says how
/// its tree differs from the base, which a tree on the earlier base would get wrong.
fn may_change_a_view(plan: &Plan, moved: &[Vec<u8>]) -> bool {
    plan.assembly.is_some()
        || plan.nodes.iter().enumerate().any(|(index, node)| {
            node.contract.sandbox.warm.is_some()
                || node.contract.covers.len() > 1
                || moved.iter().any(|path| plan.concerns(index, path))
        })
}
