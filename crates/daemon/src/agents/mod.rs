//! Runs agents: a node's owner in its workspace, and a reviewer on a copy of the view.

mod backoff;
mod call;
mod capture;
mod isolation;
mod layer;
mod limits;
mod process;
mod progress;
mod recovery;
mod review;
mod spending;
#[cfg(test)]
mod tests;
mod trial;
mod usage_limits;
mod waiting;
mod workspace;
mod workspace_pool;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use gatework_core::record::{Call, GoalId, NodeName, Oid};
use gatework_git::{Repo, UserGit, remove_folder};
use gatework_sandbox::agent::CallFolder;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::Project;
use crate::blocking::blocking;
use crate::board::BoardService;
use crate::environments::Environments;
use crate::gates::{GateRunner, WaitReasons};
use crate::memory::MemoryService;
use crate::scheduler::{Cleanup, JobContext, SchedulerHandle};
pub use backoff::Backoff;
use limits::Lines;
use usage_limits::UsageLimits;
use workspace_pool::WorkspacePool;

/// More trials than these wait, so that they can't crowd out the gates that count.
const TRIALS_AT_ONCE: usize = 4;

pub struct AgentRunner {
    project: Arc<Project>,
    environments: Arc<Environments>,
    scheduler: SchedulerHandle,
    services: AgentServices,
    paths: AgentPaths,
    stopping: CancellationToken,
    workspaces: Arc<WorkspacePool>,
    trials: Semaphore,
    usage_limits: UsageLimits,
    lines: Lines,
}

/// What an agent draws on while it works.
pub struct AgentServices {
    pub board: Arc<BoardService>,
    pub memory: Arc<MemoryService>,
    pub gates: Arc<GateRunner>,
    pub backoff: Arc<Backoff>,
    /// These tell people which calls the user's `limits` hold back.
    pub slot_waits: WaitReasons,
}

pub struct AgentPaths {
    /// The folder that holds one folder for each call.
    pub calls: PathBuf,
    /// The folder that holds workspaces between calls.
    pub spare_workspaces: PathBuf,
    /// The folder that holds the workspaces of every repository. No agent may see it.
    pub all_workspaces: Option<PathBuf>,
    /// The socket on which agents reach the board.
    pub socket: PathBuf,
}

impl AgentRunner {
    pub fn new(
        project: Arc<Project>,
        environments: Arc<Environments>,
        scheduler: SchedulerHandle,
        services: AgentServices,
        paths: AgentPaths,
        stopping: CancellationToken,
    ) -> Self {
        Self {
            workspaces: Arc::new(WorkspacePool::new(paths.spare_workspaces.clone())),
            trials: Semaphore::new(TRIALS_AT_ONCE),
            usage_limits: UsageLimits::load(project.clone()),
            lines: Lines::default(),
            project,
            environments,
            scheduler,
            services,
            paths,
            stopping,
        }
    }

    /// Keeps a finished call's workspace for the next call. The rest of its folder is to be removed.
    pub fn sweep(&self, goal: &GoalId, node: &NodeName, serial: u32) -> Cleanup {
        let folder = CallFolder::new(&self.paths.calls, goal, node, serial);
        self.workspaces.take_back(&folder);
        Box::new(move || folder.remove())
    }

    /// If the base can't be searched, every password stays a secret.
    pub async fn find_ordinary_passwords(&self, job: JobContext<'_>, base: Oid) {
        let finding = self
            .environments
            .find_ordinary_passwords(&self.project, job, base);
        if let Err(error) = finding.await {
            tracing::warn!("can't search the base for passwords: {error:#}");
        }
    }

    pub fn release_spare_workspaces(&self) -> Cleanup {
        let folders = self.workspaces.release_spares();
        Box::new(move || {
            for folder in folders {
                // What stays is removed when the next daemon starts.
                let _ = remove_folder(&folder);
            }
        })
    }

    fn folder_of(&self, job: JobContext<'_>, node: usize, call: &Call) -> CallFolder {
        CallFolder::new(
            &self.paths.calls,
            job.goal,
            &job.plan.nodes[node].name,
            call.serial,
        )
    }

    /// Returns git as the goal's submitter has it, in the work tree that they submitted from.
    pub async fn user_git(&self, job: JobContext<'_>) -> Result<UserGit> {
        let goal = self.project.db.goal(job.goal).await?;
        let goal = goal.with_context(|| format!("there is no goal {}", job.goal))?;
        let main = self.project.repo();
        let environment = self.environments.of(job.goal);
        let stop = job.stop.clone();
        blocking(move || {
            let repo = match goal.origin.worktree {
                // A linked work tree may have been removed since.
                Some(root) if root.join(".git").exists() => Repo {
                    root,
                    is_linked: true,
                    ..main
                },
                _ => main,
            };
            UserGit::read(&repo, environment, stop)
        })
        .await
    }
}
