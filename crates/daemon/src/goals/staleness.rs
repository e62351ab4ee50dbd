//! Brings a goal's stored statuses up to date with its files as they are now.

use std::collections::BTreeMap;
use std::sync::Arc;

use gatework_core::engine::{Event, Staleness, StalenessReport, StalenessUpdate};
use gatework_core::record::{Base, Digest, GoalId, GoalRecord, GoalState, Oid, Toolchains};
use gatework_core::sync::lock;

use super::{GoalGuard, Goals};
use crate::RequestError;
use crate::project::{CurrentInputs, Detail, summarize_changes};
use crate::store::Nodes;

/// What a run would start from, and what of the goal's work is stale on that.
pub struct ExaminedGoal {
    pub current: CurrentInputs,
    pub staleness: Arc<Staleness>,
}

/// The last result for a goal. It holds for as long as its key is the same.
pub(super) struct KnownStaleness {
    key: StalenessKey,
    staleness: Arc<Staleness>,
}

/// All that a goal's staleness depends on.
#[derive(PartialEq)]
pub(super) struct StalenessKey {
    revision: u32,
    definition: Digest,
    base: Oid,
    /// The goal's branch is here, where gatework didn't put it.
    moved_branch: Option<Oid>,
    toolchains: Toolchains,
    pipeline_error: Option<String>,
}

impl Goals {
    /// Returns the goal's records after a look at its files, so that they are right whether or not
    /// the watcher has seen a change.
    pub async fn up_to_date(&self, id: &GoalId) -> Result<(GoalRecord, Arc<Nodes>), RequestError> {
        let (goal, nodes) = self.project.snapshot(id).await?;
        if matches!(goal.status.state, GoalState::Running | GoalState::Landed) {
            return Ok((goal, nodes));
        }
        let objects = self.objects_lock.try_read();
        if objects.is_err()
            && let Ok(Some(seen)) = self.look_during_gc(&goal, &nodes).await
        {
            return Ok(seen);
        }
        // While these are held, the cache would have to copy all of them to change one.
        drop(nodes);
        self.update_predecessor(&goal).await?;
        let guard = self.lock(id).await;
        guard.follow_predecessor().await?;
        guard.update_staleness().await?;
        self.project.snapshot(id).await
    }

    /// Updates the goal that this one comes after, which may have been merged by hand a moment ago.
    pub async fn update_predecessor(&self, goal: &GoalRecord) -> Result<(), RequestError> {
        if let Some(after) = &goal.origin.after {
            self.lock(after).await.update_staleness().await?;
        }
        Ok(())
    }

    pub(super) fn known_staleness(
        &self,
        id: &GoalId,
        key: &StalenessKey,
    ) -> Option<Arc<Staleness>> {
        let all = lock(&self.known_staleness);
        let known = all.get(id).filter(|known| known.key == *key)?;
        Some(known.staleness.clone())
    }

    /// Puts what is stale into words and statuses.
    pub(super) async fn staleness_update(
        &self,
        examined: &ExaminedGoal,
        goal: &GoalRecord,
        nodes: &Nodes,
    ) -> Result<StalenessUpdate, RequestError> {
        let current = &examined.current;
        let report = examined.report(goal, nodes);
        let mut reasons = BTreeMap::new();
        for (node, differences) in report.nodes_to_explain() {
            let changes = self.project.explain(
                &goal.id,
                &current.run.plan,
                node,
                differences,
                Detail::Names,
            );
            reasons.insert(node, summarize_changes(&changes.await?));
        }
        Ok(report.update(reasons, current.pipeline_error.clone()))
    }
}

impl GoalGuard<'_> {
    /// Returns None for a goal that can't begin a run now: it is running, has landed, waits for
    /// another goal, or has lost its base.
    pub async fn update_staleness(&self) -> Result<Option<ExaminedGoal>, RequestError> {
        let project = &self.goals.project;
        let Some(goal) = project
            .db
            .goal(&self.id)
            .await?
            .filter(Staleness::applies_to)
        else {
            return Ok(None);
        };
        let environment = self.goals.environments.of(&self.id);
        let current = match project.last_good_inputs(&goal, &environment).await {
            Err(RequestError::Invalid(reason)) => {
                self.record_missing_base(&goal, reason).await?;
                return Ok(None);
            }
            current => current?,
        };
        let moved_branch = project.moved_branch_tip(&goal).await?;
        let key = StalenessKey::new(&goal, &current, moved_branch);
        if let Some(staleness) = self.goals.known_staleness(&self.id, &key) {
            return Ok(Some(ExaminedGoal { current, staleness }));
        }

        self.record_work_by_hand(&goal, current.run.base).await?;
        let (goal, nodes) = project.snapshot(&self.id).await?;
        if goal.status.state == GoalState::Landed {
            return Ok(None);
        }
        let staleness = Arc::new(project.staleness(&current.run, &goal, &nodes).await?);
        let examined = ExaminedGoal { current, staleness };
        self.store_statuses(&examined, &goal, nodes).await?;

        let known = KnownStaleness {
            key: StalenessKey::new(&goal, &examined.current, moved_branch),
            staleness: examined.staleness.clone(),
        };
        lock(&self.goals.known_staleness).insert(self.id.clone(), known);
        Ok(Some(examined))
    }

    /// Records what a person has merged of the goal's work, and what they have committed on its branch.
    pub(super) async fn record_work_by_hand(
        &self,
        goal: &GoalRecord,
        base: Base,
    ) -> Result<(), RequestError> {
        let project = &self.goals.project;
        match project.merged_by_hand(goal, base).await? {
            Some(Event::Landed(copy)) => return self.record_landing(copy).await,
            Some(partly_landed) => self.send_event(partly_landed).await?,
            None => {}
        }
        if let Some(adoption) = project.new_commits(goal, base.commit).await? {
            self.send_event(Event::Adopt(adoption.into())).await?;
        }
        Ok(())
    }

    /// A run that is about to go on must not pass over a person's commits.
    pub(super) async fn notice_new_commits(&self) -> Result<(), RequestError> {
        let goal = self.record().await?;
        if self.goals.project.moved_branch_tip(&goal).await?.is_some() {
            self.update_staleness().await?;
        }
        Ok(())
    }

    async fn record_missing_base(
        &self,
        goal: &GoalRecord,
        reason: String,
    ) -> Result<(), RequestError> {
        lock(&self.goals.known_staleness).remove(&self.id);
        match StalenessUpdate::for_missing_base(goal, reason) {
            Some(update) => {
                self.send_event(Event::StalenessUpdated(Box::new(update)))
                    .await
            }
            None => Ok(()),
        }
    }

    async fn store_statuses(
        &self,
        examined: &ExaminedGoal,
        goal: &GoalRecord,
        nodes: Arc<Nodes>,
    ) -> Result<(), RequestError> {
        let current = &examined.current;
        let update = self.goals.staleness_update(examined, goal, &nodes).await?;
        // While these are held, the cache would have to copy all of them to change one.
        drop(nodes);
        if !update.changes(goal) {
            return Ok(());
        }
        let mut documents = Vec::new();
        if update.last_valid_definition != goal.last_valid_definition {
            documents = current.loaded.documents(&self.id)?;
        }
        let event = Event::StalenessUpdated(Box::new(update));
        self.goals
            .scheduler
            .send_event_with(&self.id, event, documents)
            .await
    }
}

impl ExaminedGoal {
    /// Puts the result beside the goal's records, in the form that the engine decides on.
    pub fn report<'a>(&'a self, goal: &'a GoalRecord, nodes: &'a Nodes) -> StalenessReport<'a> {
        StalenessReport {
            inputs: &self.current.run,
            goal,
            nodes,
            staleness: &self.staleness,
        }
    }
}

impl StalenessKey {
    pub(super) fn new(
        goal: &GoalRecord,
        current: &CurrentInputs,
        moved_branch: Option<Oid>,
    ) -> Self {
        Self {
            revision: goal.revision,
            definition: current.run.definition,
            base: current.run.base.commit,
            moved_branch,
            toolchains: current.run.toolchains.clone(),
            pipeline_error: current.pipeline_error.clone(),
        }
    }
}
