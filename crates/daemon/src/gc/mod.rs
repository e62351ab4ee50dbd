//! Frees disk: the records, logs, layers, git objects and branches that nothing needs.
//!
//! It runs in the task of its request, so goals that are at work go on meanwhile. `automatic` does a
//! part of it unasked.

mod automatic;
mod branches;
mod disk_use;
mod files;
mod forgetting;
mod layer_ranking;
mod layers;
mod objects;
mod records;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use gatework_core::record::{GoalId, Oid};
use gatework_git::remove_folder;
use tokio::time::Instant;

use crate::agents::AgentRunner;
use crate::blocking::blocking;
use crate::environments::Environments;
use crate::goals::{AllGoalsGuard, Goals};
use crate::scheduler::SchedulerHandle;
use crate::store::Deletion;
use crate::wire::{GcRequest, GcResult};
use crate::{Project, RequestError};
use disk_use::DiskUse;

/// `gc` waits this long for other requests to end, before it goes on without objects and layers.
const WAIT_FOR_REQUESTS: Duration = Duration::from_secs(2);
const WAIT_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Results by test that are needed after this long are measured again.
const TEST_RESULTS_KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub struct GarbageCollector {
    project: Arc<Project>,
    environments: Arc<Environments>,
    scheduler: SchedulerHandle,
    goals: Arc<Goals>,
    agents: Arc<AgentRunner>,
    /// One collection runs at a time, whether it was asked for or not.
    turn: tokio::sync::Mutex<()>,
}

/// What the goals that are kept still need of what all goals share.
#[derive(Default)]
struct StillNeeded {
    objects: HashSet<Oid>,
    layers: HashSet<String>,
    /// A workspace that is not captured yet refers to trees that no record names.
    has_uncaptured_call: bool,
    /// These goals have a record that can't be read, so any object may belong to them.
    damaged_goals: Vec<GoalId>,
}

impl GarbageCollector {
    pub fn new(
        project: Arc<Project>,
        environments: Arc<Environments>,
        scheduler: SchedulerHandle,
        goals: Arc<Goals>,
        agents: Arc<AgentRunner>,
    ) -> Self {
        Self {
            project,
            environments,
            scheduler,
            goals,
            agents,
            turn: Default::default(),
        }
    }

    pub async fn collect_garbage(&self, request: &GcRequest) -> Result<GcResult, RequestError> {
        let _turn = self.turn.lock().await;
        // A request that will be refused must delete nothing.
        self.choose_to_forget(request, &self.project.db.goal_ids().await?)
            .await?;
        let mut result = GcResult {
            dry_run: request.dry_run,
            ..GcResult::default()
        };
        let database_before = self.database_bytes();
        self.delete_merged_branches(&mut result).await?;

        let all_goals = self.lock_all_if_idle().await?;
        let ids = self.project.db.goal_ids().await?;
        let mut to_forget = self.choose_to_forget(request, &ids).await?;
        let mut needed = StillNeeded::default();
        for id in &ids {
            // Unless all goals are locked, any of them may have been started or finished meanwhile.
            let mut _guard = None;
            if all_goals.is_none() {
                if !to_forget.contains(id) && self.is_busy(id).await? {
                    continue;
                }
                _guard = Some(self.goals.lock(id).await);
                if to_forget.contains(id) {
                    to_forget = self.choose_to_forget(request, &ids).await?;
                }
                if self.is_busy(id).await? {
                    continue;
                }
            }
            if to_forget.contains(id) {
                self.forget_goal(id, &mut result).await?;
            } else {
                self.trim_goal(id, &mut needed, &mut result).await?;
            }
        }

        if let Some(all_goals) = &all_goals
            && !needed.has_uncaptured_call
            && self.scheduler.busy_goals().await?.is_empty()
        {
            self.prune_layers(&needed.layers, &mut result).await?;
            if let Some(damaged) = needed.damaged_goals.first() {
                result.notes.push(format!(
                    "no object was collected, since a damaged record of {damaged} may name any of them"
                ));
            } else {
                let mut goals = self.project.db.goals().await?;
                goals.retain(|goal| !to_forget.contains(&goal.id));
                result.objects = self
                    .prune_objects(all_goals, needed.objects, goals, request.dry_run)
                    .await?;
            }
        } else {
            result
                .notes
                .push("objects and layers are collected only while no goal is at work".into());
        }
        self.remove_old_test_results(&mut result).await?;
        if all_goals.is_some() && request.dry_run {
            result.records.bytes += DiskUse::of(&self.project.layout().database_log()).taken;
        } else if all_goals.is_some() {
            self.project.db.shrink().await?;
            result.records.bytes += database_before.saturating_sub(self.database_bytes());
        }
        result.bytes =
            result.objects.bytes + result.records.bytes + result.logs.bytes + result.layers.bytes;
        Ok(result)
    }

    fn database_bytes(&self) -> u64 {
        let layout = self.project.layout();
        DiskUse::of(&layout.database()).taken + DiskUse::of(&layout.database_log()).taken
    }

    async fn choose_to_forget(
        &self,
        request: &GcRequest,
        ids: &[GoalId],
    ) -> Result<HashSet<GoalId>, RequestError> {
        let goals = self.project.db.goals().await?;
        let busy = self.scheduler.busy_goals().await?;
        forgetting::choose(request, ids, &goals, &busy)
    }

    async fn is_busy(&self, id: &GoalId) -> Result<bool, RequestError> {
        Ok(self.scheduler.busy_goals().await?.contains(id))
    }

    /// Returns a guard only if no goal is at work and no other request is under way.
    async fn lock_all_if_idle(&self) -> Result<Option<AllGoalsGuard>, RequestError> {
        let deadline = Instant::now() + WAIT_FOR_REQUESTS;
        while Instant::now() < deadline {
            if let Some(guard) = self.goals.try_lock_all() {
                let is_idle = self.scheduler.busy_goals().await?.is_empty();
                return Ok(if is_idle { Some(guard) } else { None });
            }
            tokio::time::sleep(WAIT_POLL_INTERVAL).await;
        }
        Ok(None)
    }

    /// Removes all that is stored of a goal. Its branch is not touched here.
    async fn forget_goal(&self, id: &GoalId, result: &mut GcResult) -> Result<(), RequestError> {
        let rows = self.project.db.rows(id).await?;
        if !result.dry_run {
            self.scheduler.delete(Deletion::Goal(id.clone())).await?;
        }
        count_rows(rows.len(), rows.iter().map(|row| row.bytes).sum(), result);
        self.trim_logs(id, 0, result).await?;
        result.forgotten.push(id.to_string());

        let values = self.project.layout().values(id);
        let agents = self.agents.clone();
        let goal = id.clone();
        let dry_run = result.dry_run;
        let value_bytes = blocking(move || {
            let bytes = DiskUse::of(&values).freeable;
            if !dry_run {
                agents.remove_calls_of(&goal);
                remove_folder(&values)?;
            }
            Ok(bytes)
        });
        result.records.bytes += value_bytes.await?;
        if !dry_run {
            self.goals.forget(id);
        }
        Ok(())
    }

    /// Removes what a goal no longer needs, and adds the rest to `needed`.
    async fn trim_goal(
        &self,
        id: &GoalId,
        needed: &mut StillNeeded,
        result: &mut GcResult,
    ) -> Result<(), RequestError> {
        let mut rows = self.sort_rows(id, &mut result.notes).await?;
        needed.objects.extend(rows.references.objects.drain());
        needed.layers.extend(rows.layers.drain(..));
        needed.has_uncaptured_call |= rows.has_uncaptured_call;
        if rows.has_damaged_row {
            needed.damaged_goals.push(id.clone());
        }
        count_rows(rows.dead.len(), rows.dead_bytes, result);
        if !result.dry_run && !rows.dead.is_empty() {
            self.scheduler.delete(Deletion::Rows(rows.dead)).await?;
        }
        self.trim_logs(id, rows.log_bytes, result).await
    }

    async fn remove_old_test_results(&self, result: &mut GcResult) -> Result<(), RequestError> {
        let dry_run = result.dry_run;
        let folder = self.project.layout().test_results();
        let removed =
            blocking(move || files::remove_older_than(&folder, TEST_RESULTS_KEPT_FOR, dry_run))
                .await?;
        result.records.count += removed.count;
        result.records.bytes += removed.bytes;
        Ok(())
    }

    async fn trim_logs(
        &self,
        id: &GoalId,
        kept_bytes: u64,
        result: &mut GcResult,
    ) -> Result<(), RequestError> {
        let dry_run = result.dry_run;
        let logs = self.project.layout().logs(id);
        let trimmed = blocking(move || files::trim_logs(&logs, kept_bytes, dry_run)).await?;
        result.logs.count += trimmed.count;
        result.logs.bytes += trimmed.bytes;
        Ok(())
    }
}

/// The rows' own size is only an estimate. What their removal frees is measured on the database's files.
fn count_rows(count: usize, bytes: u64, result: &mut GcResult) {
    result.records.count += count;
    if result.dry_run {
        result.records.bytes += bytes;
    }
}
