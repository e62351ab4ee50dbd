//! Turns what is stale into the statuses that people see.

use std::collections::BTreeMap;

use super::outside_work::status_of_untried_commits;
use super::staleness::{changed_tools_of_assembly, records_in_plan_order};
use super::step::GoalStep;
use super::transition::{Transition, transition};
use super::{Difference, NodeFreshness, RunInputs, Staleness};
use crate::record::{
    Cause, Digest, GoalRecord, GoalState, NodeName, NodeRecord, NodeState, Status,
};

/// The new statuses of a goal that is not running, and of its nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct StalenessUpdate {
    /// The goal's revision when it was examined. An update of an earlier revision is ignored.
    pub revision: u32,
    /// The definition that was found on disk.
    pub last_valid_definition: Digest,
    /// Why the pipeline on disk can't be used, if it can't.
    pub pipeline_error: Option<String>,
    /// Only the nodes whose status changes are listed.
    pub nodes: Vec<(NodeName, Status<NodeState>)>,
    pub goal: Status<GoalState>,
}

impl StalenessUpdate {
    /// The update for a goal whose base no longer exists. Returns None if that changes nothing.
    pub fn for_missing_base(goal: &GoalRecord, reason: String) -> Option<Self> {
        let status = Status::because(GoalState::Stale, Cause::BaseGone, reason);
        if !goal.status.state.has_commit() || goal.status == status {
            return None;
        }
        Some(Self {
            revision: goal.revision,
            last_valid_definition: goal.last_valid_definition,
            pipeline_error: None,
            nodes: Vec::new(),
            goal: status,
        })
    }

    /// Whether storing the update would change any record.
    pub fn changes(&self, goal: &GoalRecord) -> bool {
        !self.nodes.is_empty()
            || self.goal != goal.status
            || self.last_valid_definition != goal.last_valid_definition
            || self.pipeline_error != goal.pipeline_error
    }

    /// Returns the new statuses of the nodes. An update of an earlier revision changes nothing.
    pub(super) fn apply_to_goal(self, goal: &mut GoalRecord) -> Vec<(NodeName, Status<NodeState>)> {
        if goal.revision != self.revision {
            return Vec::new();
        }
        goal.status = self.goal;
        goal.last_valid_definition = self.last_valid_definition;
        goal.pipeline_error = self.pipeline_error;
        self.nodes
    }
}

impl GoalStep<'_> {
    /// A goal that is at work ignores the update, since its run looks at everything anyway.
    pub fn update_staleness(&mut self, update: StalenessUpdate) {
        if self.goal.is_active {
            return;
        }
        for (name, status) in update.apply_to_goal(&mut self.goal.record) {
            let record = &mut self.goal.edit_named(&name).record;
            transition(record, Transition::To(status));
        }
    }
}

/// A goal's records, with what was found to be stale in them.
pub struct StalenessReport<'a> {
    pub inputs: &'a RunInputs,
    pub goal: &'a GoalRecord,
    pub nodes: &'a BTreeMap<NodeName, NodeRecord>,
    pub staleness: &'a Staleness,
}

impl StalenessReport<'_> {
    /// Lists the stale nodes whose differences the caller must put into words for `update`.
    /// That takes files and stored documents, which the engine can't read.
    pub fn nodes_to_explain(&self) -> Vec<(usize, &[Difference])> {
        let mut found = Vec::new();
        let records = records_in_plan_order(&self.inputs.plan, self.nodes);
        for (index, record) in records.into_iter().enumerate() {
            if let NodeFreshness::Stale(differences) = &self.staleness.nodes[index]
                && record.is_some_and(|record| self.follows_staleness(record))
            {
                found.push((index, differences.as_slice()));
            }
        }
        found
    }

    /// `reasons` has a line for each of `nodes_to_explain`, by the node's place in the plan.
    pub fn update(
        &self,
        mut reasons: BTreeMap<usize, String>,
        pipeline_error: Option<String>,
    ) -> StalenessUpdate {
        let plan = &self.inputs.plan;
        let mut changed_nodes = Vec::new();
        let mut first_reason = None;
        for (index, record) in records_in_plan_order(plan, self.nodes)
            .into_iter()
            .enumerate()
        {
            let name = &plan.nodes[index].name;
            let Some(record) = record.filter(|record| record.position.is_some()) else {
                first_reason.get_or_insert_with(|| format!("the node {name} is new"));
                continue;
            };
            let status = self.node_status(index, record, reasons.remove(&index));
            if status.state == NodeState::Stale
                && let Some(reason) = &status.reason
            {
                first_reason.get_or_insert_with(|| format!("{name}: {reason}"));
            }
            if status != record.status {
                changed_nodes.push((name.clone(), status));
            }
        }
        StalenessUpdate {
            revision: self.goal.revision,
            last_valid_definition: self.inputs.definition,
            pipeline_error,
            nodes: changed_nodes,
            goal: self.goal_status(first_reason.or_else(|| self.assembly_reason())),
        }
    }

    fn node_status(
        &self,
        index: usize,
        record: &NodeRecord,
        reason: Option<String>,
    ) -> Status<NodeState> {
        if !self.follows_staleness(record) {
            return record.status.clone();
        }
        match &self.staleness.nodes[index] {
            NodeFreshness::Fresh(_) => Status::plain(NodeState::Accepted),
            NodeFreshness::Stale(differences) => {
                let is_upstream = |difference| matches!(difference, &Difference::Upstream(_));
                let cause = if differences.iter().all(is_upstream) {
                    Cause::Upstream
                } else {
                    Cause::Changed
                };
                Status::because(NodeState::Stale, cause, reason.unwrap_or_default())
            }
            NodeFreshness::Failed | NodeFreshness::Unfinished => record.status.clone(),
        }
    }

    fn goal_status(&self, first_reason: Option<String>) -> Status<GoalState> {
        if let Some(status) = status_of_untried_commits(self.goal) {
            return status;
        }
        let status = &self.goal.status;
        let was_verified = matches!(status.state, GoalState::Accepted | GoalState::Stale);
        if was_verified && self.staleness.is_current {
            return Status::plain(GoalState::Accepted);
        }
        if !status.state.has_commit() || self.is_explained_by_last_run(status.cause) {
            return status.clone();
        }
        if let Some(reason) = first_reason {
            let cause = if self.has_conflict() {
                Cause::Conflict
            } else {
                Cause::Changed
            };
            return Status::because(GoalState::Stale, cause, reason);
        }
        let base = self.inputs.base;
        if self
            .goal
            .verified
            .as_ref()
            .is_some_and(|verified| verified.base != base)
        {
            let reason = format!("its base has moved to {}", base.commit.short());
            return Status::because(GoalState::Stale, Cause::BaseMoved, reason);
        }
        let reason = if self.goal.is_overruled {
            "its assembly, or what a fix of that read on the board, has changed"
        } else {
            "the pipeline or its assembly has changed"
        };
        Status::because(GoalState::Stale, Cause::Changed, reason)
    }

    /// Whether some work no longer merges, which no gate can mend.
    fn has_conflict(&self) -> bool {
        let is_conflict = |difference: &Difference| matches!(difference, Difference::Unfit(fault) if fault.cause() == Cause::Conflict);
        self.staleness.nodes.iter().any(|node| {
            matches!(node, NodeFreshness::Stale(differences) if differences.iter().any(is_conflict))
        })
    }

    fn assembly_reason(&self) -> Option<String> {
        let verified = self.goal.verified.as_ref()?;
        let tools = changed_tools_of_assembly(self.inputs, verified);
        Some(format!("the assembly: {}", tools.first()?))
    }

    /// Whether the node moves between `accepted` and `stale` as its inputs change.
    fn follows_staleness(&self, record: &NodeRecord) -> bool {
        record.position.is_some()
            && matches!(record.status.state, NodeState::Accepted | NodeState::Stale)
            && !self.is_explained_by_last_run(record.status.cause)
    }

    /// A refresh on these very inputs may have found a failure. That says more than a list of what
    /// changed, so such a status is kept.
    fn is_explained_by_last_run(&self, cause: Option<Cause>) -> bool {
        let only_names_a_change = matches!(
            cause,
            None | Some(Cause::Changed | Cause::Upstream | Cause::BaseMoved | Cause::BaseGone)
        );
        !only_names_a_change && self.inputs.match_last_run(self.goal)
    }
}
