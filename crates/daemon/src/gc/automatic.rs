//! Frees disk without being asked, whenever the daemon has come to rest.
//!
//! It takes only what can be made again, and the logs of work that landed long ago. Git objects and
//! records are left for `gc`, since every request would have to wait while they are packed.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use gatework_core::clock::now;
use gatework_core::record::{GoalId, GoalRecord, GoalState, Millis};
use gatework_sandbox::gate::StoredLayer;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::GarbageCollector;
use super::layer_ranking::Spares;
use crate::RequestError;
use crate::wire::GcResult;

/// The daemon is at rest once it has stored nothing for this long.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// `gatework gate` makes layers and stores nothing, and the settings may change at any time.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const OLD_FILES_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);
const LANDED_LOGS_KEPT_FOR: Millis = 30 * 24 * 60 * 60 * 1000;

/// Layers are slow to measure, so they are collected again only once some of this differs.
#[derive(Default, PartialEq)]
struct LayerDemand {
    stored: BTreeSet<String>,
    needed: HashSet<String>,
    cap: u64,
}

impl GarbageCollector {
    pub async fn collect_at_rest(self: Arc<Self>, stopping: CancellationToken) {
        stopping.run_until_cancelled(self.keep_collecting()).await;
    }

    async fn keep_collecting(&self) {
        let mut commits = self.scheduler.watch_commits();
        let mut served = LayerDemand::default();
        let mut old_files_due = Instant::now();
        let mut last_error = String::new();
        loop {
            while let Ok(Ok(())) = timeout(QUIET_TIME, commits.changed()).await {}
            let collected = async {
                let _turn = self.turn.lock().await;
                // A goal that is at work stores its end, which brings this back.
                if !self.scheduler.busy_goals().await?.is_empty() {
                    return Ok::<_, RequestError>(true);
                }
                if Instant::now() >= old_files_due {
                    old_files_due = Instant::now() + OLD_FILES_INTERVAL;
                    self.remove_old_files().await?;
                }
                self.collect_layers(&mut served).await
            };
            match collected.await {
                Ok(true) => {}
                Ok(false) => continue,
                Err(error) if error.to_string() == last_error => {}
                Err(error) => {
                    last_error = error.to_string();
                    tracing::warn!("can't free disk just now: {error}");
                }
            }
            if let Ok(Err(_)) = timeout(LONGEST_PAUSE, commits.changed()).await {
                return;
            }
        }
    }

    /// Returns false if it gave way to a goal or a request, and so is to be tried again soon.
    async fn collect_layers(&self, served: &mut LayerDemand) -> Result<bool, RequestError> {
        let folder = self.project.layout().layers();
        let stored = StoredLayer::ids_in(&folder);
        if stored.is_empty() {
            return Ok(true);
        }
        let mut demand = LayerDemand {
            stored,
            needed: self.layers_of_open_goals().await?,
            cap: self.layer_cap()?,
        };
        if demand == *served {
            return Ok(true);
        }
        let choosing = self.layers_to_remove(&demand.needed, Spares::Keep, demand.cap);
        let mut failure = None;
        for layer in choosing.await? {
            // Only this one layer stays locked while it is removed, so goals can start meanwhile.
            let Some(all_goals) = self.goals.try_lock_all() else {
                return Ok(false);
            };
            let was_used_since = StoredLayer::last_use(&folder, &layer.id) != layer.last_used;
            if was_used_since || !self.scheduler.busy_goals().await?.is_empty() {
                return Ok(false);
            }
            let _layer = layer.lock().await;
            drop(all_goals);
            match self.remove_layer(&layer).await {
                Ok(bytes) => {
                    tracing::info!("removed the layer {}, which freed {bytes} bytes", layer.id);
                    demand.stored.remove(&layer.id);
                }
                Err(error) => failure = Some(error),
            }
        }
        *served = demand;
        failure.map_or(Ok(true), |error| Err(error.into()))
    }

    async fn layers_of_open_goals(&self) -> Result<HashSet<String>, RequestError> {
        let mut needed = HashSet::new();
        for id in self.project.db.latest_goal_ids(0).await? {
            // A goal whose records are damaged runs no gate.
            if let Ok((_, nodes)) = self.project.snapshot(&id).await {
                needed.extend(self.layers_of(&id, &nodes).await.unwrap_or_default());
            }
        }
        Ok(needed)
    }

    pub(super) async fn remove_old_files(&self) -> Result<(), RequestError> {
        let mut result = GcResult::default();
        for goal in self.project.db.goals().await? {
            if has_landed_long_ago(&goal) && self.project.layout().logs(&goal.id).exists() {
                self.remove_old_logs(&goal.id, &mut result).await?;
            }
        }
        self.remove_old_test_results(&mut result).await
    }

    async fn remove_old_logs(
        &self,
        id: &GoalId,
        result: &mut GcResult,
    ) -> Result<(), RequestError> {
        let guard = self.goals.lock(id).await;
        // The goal may have been run again meanwhile.
        if has_landed_long_ago(&guard.record().await?) {
            self.trim_logs(id, 0, result).await?;
        }
        Ok(())
    }
}

fn has_landed_long_ago(goal: &GoalRecord) -> bool {
    let age = now().saturating_sub(goal.ended.unwrap_or(goal.started));
    goal.status.state == GoalState::Landed && age > LANDED_LOGS_KEPT_FOR
}
