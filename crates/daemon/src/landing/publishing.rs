//! Points a goal's branch, in the user's repository, at its verified commit.

use std::sync::Arc;

use anyhow::Result;
use gatework_core::record::{GoalId, Oid};
use gatework_git::BranchMove;
use gatework_sandbox::Stopped;
use tokio::sync::Mutex;

use crate::Project;
use crate::scheduler::SchedulerHandle;

pub struct BranchPublisher {
    project: Arc<Project>,
    scheduler: SchedulerHandle,
    /// Goals take turns, so that they don't fail on each other's locks in the user's repository.
    turn: Mutex<()>,
}

#[derive(PartialEq)]
enum Export {
    Needed,
    Done,
}

impl BranchPublisher {
    pub fn new(project: Arc<Project>, scheduler: SchedulerHandle) -> Self {
        Self {
            project,
            scheduler,
            turn: Mutex::new(()),
        }
    }

    /// Fails with `Stopped` if the commit is no longer the one that the goal has verified.
    pub async fn publish(&self, goal: &GoalId, commit: Oid) -> Result<()> {
        self.move_branch(goal, commit, Export::Needed).await
    }

    /// Does the same for a commit that the repository has already, with all that it refers to.
    pub async fn publish_exported(&self, goal: &GoalId, commit: Oid) -> Result<()> {
        self.move_branch(goal, commit, Export::Done).await
    }

    async fn move_branch(&self, goal: &GoalId, commit: Oid, export: Export) -> Result<()> {
        let record = self.project.db.goal(goal).await?.ok_or(Stopped)?;
        let base = match &record.verified {
            Some(verified) if verified.commit == commit => verified.base.commit,
            _ => return Err(Stopped.into()),
        };
        if record.origin.verifies.is_some() {
            return Ok(());
        }
        let _turn = self.turn.lock().await;
        let repo = self.project.repo();
        let branch = record.branch();
        let known_tip = record.branch_tip;
        let yields_to_person = record.refresh;
        let saved_branch = self.project.with_objects(move |objects| {
            if export == Export::Needed
                && repo.tip(&format!("refs/heads/{branch}"))? != Some(commit)
            {
                objects.export(&repo, base, commit)?;
            }
            let wanted = BranchMove {
                branch: &branch,
                to: commit,
                known_tip,
                yields_to_person,
            };
            repo.publish(objects, &wanted)
        });
        if let Some(saved) = saved_branch.await? {
            let text = format!(
                "your commits on {} don't fit on its new work, and are kept on the branch {saved}",
                record.branch()
            );
            self.scheduler.note(goal, text);
        }
        Ok(())
    }
}
