//! Deals with the folders of calls that no running job owns: an earlier daemon's, or a forgotten goal's.

use anyhow::Result;
use gatework_core::engine::Event;
use gatework_core::pipeline::Adapter;
use gatework_core::record::{Call, GoalId};
use gatework_sandbox::agent::{CallFolder, ProcessOrder, Purpose};

use super::AgentRunner;
use super::review::opinion_in;
use crate::blocking::blocking;

impl AgentRunner {
    /// Ends the agents that an earlier daemon left, and records what they cost and what reviewers said.
    /// A workspace with paid work stays until its goal's next run captures it.
    pub async fn recover(&self) -> Result<()> {
        let folders = CallFolder::all(&self.paths.calls);
        let folders = blocking(move || {
            // All are asked first, so that they end side by side.
            for folder in &folders {
                folder.ask_to_stop();
            }
            for folder in &folders {
                folder.stop();
            }
            Ok(folders)
        });
        let folders = folders.await?;
        for folder in &folders {
            self.record_what_is_paid(folder).await;
        }
        for folder in &folders {
            if !self.is_still_to_capture(folder).await {
                folder.remove();
            }
        }
        Ok(())
    }

    /// Removes the folders of a goal's calls, with any work in them. It blocks.
    pub fn remove_calls_of(&self, goal: &GoalId) {
        for folder in CallFolder::all(&self.paths.calls) {
            if folder.order().is_some_and(|order| order.goal == *goal) {
                folder.remove();
            }
        }
    }

    async fn record_what_is_paid(&self, folder: &CallFolder) {
        let Some(order) = folder.order() else { return };
        let charged = folder
            .charge()
            .map(|charge| Event::Charged(Box::new(charge)));
        let reviewed = opinion_in(folder).map(|(key, opinion)| Event::Reviewed(key, opinion));
        for event in [charged, reviewed].into_iter().flatten() {
            if let Err(error) = self.scheduler.send_event(&order.goal, event).await {
                tracing::warn!("can't record what {} holds: {error}", folder.0.display());
            }
        }
    }

    async fn is_still_to_capture(&self, folder: &CallFolder) -> bool {
        let Some(order) = folder.order() else {
            return false;
        };
        let nodes = match self.project.db.snapshot(&order.goal).await {
            Ok(Some((_, nodes))) => nodes,
            Ok(None) => return false,
            // The goal can't be read just now, so its work may still be wanted.
            Err(_) => return true,
        };
        nodes.iter().any(|(name, node)| {
            node.call.as_ref().is_some_and(|call| {
                CallFolder::new(&self.paths.calls, &order.goal, name, call.serial) == *folder
                    && is_worth_keeping(folder, &order, call)
            })
        })
    }
}

/// Whether the folder has work that is paid for, and that a later call or the gate can use.
fn is_worth_keeping(folder: &CallFolder, order: &ProcessOrder, call: &Call) -> bool {
    let has_ended = folder.exit().is_some_and(|exit| exit.ending.is_own());
    let can_be_continued = order.adapter != Adapter::Script || call.is_over_budget;
    matches!(order.purpose, Purpose::Work { .. }) && (has_ended || can_be_continued)
}
