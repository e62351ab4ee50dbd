//! What a daemon does first: it ends what the daemon before it left, and carries on with its goals.

use std::sync::Arc;

use anyhow::Result;
use gatework_core::environment::Environment;
use gatework_core::record::{GoalRecord, GoalState};
use gatework_git::remove_folder;

use super::Daemon;
use crate::Project;

/// `environment` is the daemon's own.
pub async fn recover(daemon: &Daemon, environment: Arc<Environment>) -> Result<()> {
    daemon.agents.recover().await?;
    let goals = daemon.project.db.goals().await?;
    remove_folder(&daemon.instance.sandboxes())?;
    daemon
        .project
        .with_objects(|objects| objects.remove_cached_packs())
        .await?;
    let follows_crash = daemon.instance.follows_crash;
    if follows_crash {
        daemon
            .project
            .backends
            .remove_local_leftovers(&environment)
            .await;
    }
    for goal in &goals {
        daemon.notifier.notify_if_due(goal).await;
    }
    for goal in goals
        .iter()
        .filter(|goal| goal.status.state == GoalState::Running)
    {
        if follows_crash {
            let cleanup =
                remove_old_sandboxes(daemon.project.clone(), goal.clone(), environment.clone());
            daemon.lifetime.chores.spawn(cleanup);
        }
        let guard = daemon.goals.lock(&goal.id).await;
        if let Err(error) = guard.resume_after_restart(goal).await {
            tracing::error!("can't resume {}: {error}", goal.id);
        }
    }
    daemon.queues.resume(&goals);
    Ok(())
}

/// Removes what the goal's sandboxes left on other machines. This doesn't wait for the goal's own
/// work, which may be cancelled or may never go on.
async fn remove_old_sandboxes(
    project: Arc<Project>,
    goal: GoalRecord,
    environment: Arc<Environment>,
) {
    let Ok(plan) = project.plan_of(&goal).await else {
        return;
    };
    let sandboxes: Vec<_> = plan
        .subjects()
        .map(|subject| &*plan.contract(subject).sandbox)
        .collect();
    project
        .backends
        .remove_remote_leftovers(&sandboxes, &environment)
        .await;
}
