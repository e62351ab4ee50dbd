//! Brings a goal's marks of staleness up to date with the files as they are now.

use std::collections::BTreeMap;

use super::project::CurrentInputs;
use super::{Daemon, RequestError, why};
use gatework_core::engine::{
    Event, NodeFreshness, Staleness, StalenessUpdate, changed_tools_of_assembly, in_order,
};
use gatework_core::record::{
    Base, Cause, Digest, GoalId, GoalRecord, GoalState, NodeName, NodeRecord, NodeState, Oid,
    Origin, Status, Toolchains,
};
use gatework_core::sync::lock;

/// All that a survey depends on. While it is the same, so is the result.
#[derive(PartialEq)]
pub struct Surveyed {
    revision: u32,
    source: Digest,
    base: Oid,
    toolchains: Toolchains,
    broken: Option<String>,
}

impl Daemon {
    /// The caller has the goal's turn. Returns what a run would start from, for a goal that isn't
    /// running and could.
    pub(super) async fn mark_staleness(
        &self,
        id: &GoalId,
    ) -> Result<Option<CurrentInputs>, RequestError> {
        let Some(goal) = self.db.goal(id).await? else {
            return Ok(None);
        };
        if matches!(goal.status.state, GoalState::Running | GoalState::Landed)
            || goal.status.cause == Some(Cause::After)
        {
            return Ok(None);
        }
        let (present, broken) = match self
            .project
            .present(&goal, &self.environment(id), true)
            .await
        {
            Ok(found) => found,
            Err(RequestError::Invalid(gone)) => {
                return self.mark_without_base(&goal, gone).await.map(|()| None);
            }
            Err(problem) => return Err(problem),
        };
        let mut key = Surveyed {
            revision: goal.revision,
            source: present.loaded.digest,
            base: present.base.commit,
            toolchains: present.toolchains.clone(),
            broken: broken.clone(),
        };
        if lock(&self.surveyed).get(id) == Some(&key) {
            return Ok(Some(present));
        }
        self.record_merges(&goal, present.base).await?;
        let (goal, nodes) = self.snapshot(id).await?;
        if goal.status.state == GoalState::Landed {
            return Ok(None);
        }
        key.revision = goal.revision;
        let survey = self.project.survey(&present, &goal, &nodes).await?;
        let marks = self.marks(&goal, &nodes, &present, &survey, broken).await?;
        // Records that are held while one is written are all copied.
        drop(nodes);
        if !marks.nodes.is_empty()
            || (&marks.goal, marks.seen, &marks.broken) != (&goal.status, goal.seen, &goal.broken)
        {
            let documents = if marks.seen == goal.seen {
                Vec::new()
            } else {
                present.loaded.documents(id)?
            };
            self.tell_with(id, Event::Surveyed(marks.into()), documents)
                .await?;
        }
        lock(&self.surveyed).insert(id.clone(), key);
        Ok(Some(present))
    }

    async fn mark_without_base(&self, goal: &GoalRecord, gone: String) -> Result<(), RequestError> {
        lock(&self.surveyed).remove(&goal.id);
        let status = Status::because(GoalState::Stale, Cause::BaseGone, gone);
        if !goal.status.state.has_commit() || goal.status == status {
            return Ok(());
        }
        let marks = StalenessUpdate {
            revision: goal.revision,
            seen: goal.seen,
            broken: None,
            nodes: Vec::new(),
            goal: status,
        };
        self.tell(&goal.id, Event::Surveyed(marks.into())).await
    }

    /// Records what a person has merged of the goal's work. The caller has the goal's turn.
    pub(super) async fn record_merges(
        &self,
        goal: &GoalRecord,
        base: Base,
    ) -> Result<(), RequestError> {
        match self.project.merged_by_hand(goal, base).await? {
            Some(Event::Landed) => self.record_landing(&goal.id).await,
            Some(partly) => self.tell(&goal.id, partly).await,
            None => Ok(()),
        }
    }

    /// The nodes of a landed goal whose work its base no longer has.
    pub(super) async fn lost_work(&self, goal: &GoalRecord) -> Result<Vec<NodeName>, RequestError> {
        let own_branch = Origin {
            after: None,
            ..goal.origin.clone()
        };
        let (base, _) = self.project.base(&own_branch, goal.base.commit).await?;
        let plan = self
            .project
            .stored(&goal.id, goal.definition)
            .await?
            .plan
            .clone();
        Ok(self
            .project
            .reverted(&plan, &self.snapshot(&goal.id).await?.1, base)
            .await?)
    }

    async fn marks(
        &self,
        goal: &GoalRecord,
        records: &BTreeMap<NodeName, NodeRecord>,
        present: &CurrentInputs,
        survey: &Staleness,
        broken: Option<String>,
    ) -> Result<StalenessUpdate, RequestError> {
        let plan = &present.loaded.plan;
        // What a refresh found out says more than what changed.
        let is_explained = |cause| {
            !matches!(
                cause,
                None | Some(Cause::Changed | Cause::Upstream | Cause::BaseMoved | Cause::BaseGone)
            ) && present.is_what_ran(goal)
        };
        let (mut nodes, mut first) = (Vec::new(), None);
        for (index, record) in in_order(plan, records).into_iter().enumerate() {
            let (node, finding) = (&plan.nodes[index], &survey.nodes[index]);
            let Some(old) = record
                .filter(|record| record.position.is_some())
                .map(|record| &record.status)
            else {
                first.get_or_insert(format!("the node {} is new", node.name));
                continue;
            };
            let new = match finding {
                _ if !matches!(old.state, NodeState::Accepted | NodeState::Stale)
                    || is_explained(old.cause) =>
                {
                    old.clone()
                }
                NodeFreshness::Fresh(_) => Status::plain(NodeState::Accepted),
                NodeFreshness::Stale(differences) => {
                    let (cause, reason) = why::summary(
                        &self
                            .changes(&goal.id, plan, index, differences, false)
                            .await?,
                    );
                    Status::because(NodeState::Stale, cause, reason)
                }
                NodeFreshness::Failed | NodeFreshness::Unfinished => old.clone(),
            };
            if let Some(reason) = new
                .reason
                .as_ref()
                .filter(|_| new.state == NodeState::Stale)
            {
                first.get_or_insert_with(|| format!("{}: {reason}", node.name));
            }
            if new != *old {
                nodes.push((node.name.clone(), new));
            }
        }
        if let Some(verified) = &goal.verified {
            let tools = changed_tools_of_assembly(plan, &present.toolchains, verified);
            let changed = tools.first().map(why::tool_summary);
            first = first.or(changed.map(|changed| format!("the assembly: {changed}")));
        }
        let base_moved = goal
            .verified
            .as_ref()
            .is_some_and(|verified| verified.base != present.base);
        let status = match (goal.status.state, first) {
            (GoalState::Accepted | GoalState::Stale, _) if survey.is_current => {
                Status::plain(GoalState::Accepted)
            }
            (state, _) if !state.has_commit() || is_explained(goal.status.cause) => {
                goal.status.clone()
            }
            (_, Some(reason)) => Status::because(GoalState::Stale, Cause::Changed, reason),
            (_, None) if base_moved => {
                let reason = format!("its base has moved to {}", present.base.commit.short());
                Status::because(GoalState::Stale, Cause::BaseMoved, reason)
            }
            (_, None) => Status::because(
                GoalState::Stale,
                Cause::Changed,
                if goal.is_overruled {
                    "its assembly, or what a fix of that read on the board, has changed"
                } else {
                    "the pipeline or its assembly has changed"
                },
            ),
        };
        Ok(StalenessUpdate {
            revision: goal.revision,
            seen: present.loaded.digest,
            broken,
            nodes,
            goal: status,
        })
    }

    pub(super) async fn record_landing(&self, id: &GoalId) -> Result<(), RequestError> {
        self.tell(id, Event::Landed).await?;
        self.environments.forget(id);
        lock(&self.surveyed).remove(id);
        Ok(())
    }
}
