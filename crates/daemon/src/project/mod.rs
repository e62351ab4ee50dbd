//! A repository together with its stored state: what the services read, and none of them owns.
//!
//! Nothing here changes a record, so `gatework plan` can use it without a daemon.

mod commits;
mod differences;
mod forecast;
mod inputs;
mod location;
mod merges;
mod plan_cache;
mod plans;
mod sandboxes;
mod staleness;
#[cfg(test)]
mod tests;
pub mod trees;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use gatework_core::record::{
    CheckResult, Digest, Fault, GoalId, GoalRecord, GoalState, NodeName, Origin,
};
use gatework_git::{ObjectStore, Objects, Repo};
use gatework_sandbox::Backends;
use gatework_sandbox::log::Log;

use crate::blocking::blocking;
use crate::store::{Db, Nodes, StateLayout};
use crate::wire::Submission;
use crate::{Address, RequestError};
pub(crate) use commits::{find_attempt, latest_work};
pub use differences::{Detail, summarize_changes};
pub use forecast::Forecast;
pub use inputs::CurrentInputs;
use location::Location;
use plan_cache::PlanCache;
pub(crate) use plans::committed_text;
pub use plans::{LoadedPlan, ReadPipeline};

pub struct Project {
    pub(crate) db: Db,
    pub(crate) backends: Backends,
    location: Location,
    /// The folders in which the daemon keeps its workspaces and its sockets.
    daemon_folders: Vec<PathBuf>,
    plans: PlanCache,
}

impl Project {
    /// `daemon` is the address of the repository's daemon, if it has ever had one.
    pub fn open(
        repo: Repo,
        layout: StateLayout,
        db: Db,
        backends: Backends,
        daemon: Option<&Address>,
    ) -> Result<Self> {
        Ok(Self {
            location: Location::open(repo, layout, db.clone())?,
            db,
            backends,
            daemon_folders: daemon.map(Address::folders).unwrap_or_default(),
            plans: PlanCache::default(),
        })
    }

    /// The repository may move at any time, so callers don't keep this for long.
    pub(crate) fn repo(&self) -> Repo {
        self.location.now().repo.clone()
    }

    pub(crate) fn layout(&self) -> StateLayout {
        self.location.now().layout.clone()
    }

    pub(crate) fn object_store(&self) -> ObjectStore {
        self.location.now().store.clone()
    }

    /// Runs work on gatework's git objects, on a thread that may block.
    pub(crate) async fn with_objects<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Objects) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.object_store();
        blocking(move || work(&store.objects())).await
    }

    /// An open store goes on believing in objects that were removed, so `gc` calls this afterwards.
    pub(crate) fn reopen_object_store(&self) -> Result<()> {
        self.location.now().reopen_store()?;
        self.plans.forget_those_with_objects();
        Ok(())
    }

    /// Returns the root of the work tree that a goal was submitted from.
    pub(crate) fn root_of(&self, origin: &Origin) -> PathBuf {
        origin.worktree.clone().unwrap_or_else(|| self.repo().root)
    }

    /// Returns the repository as seen from a work tree that a client has named.
    pub(crate) async fn work_tree(&self, path: Option<PathBuf>) -> Result<Repo, RequestError> {
        let main = self.repo();
        let Some(path) = path.filter(|path| *path != main.root) else {
            return Ok(main);
        };
        let reason = format!("{} is not a work tree of this repository", path.display());
        match blocking(move || Repo::discover(&path)).await {
            Ok(repo) if repo.common == main.common => Ok(repo),
            _ => Err(RequestError::Invalid(reason)),
        }
    }

    /// Opens a node's log, or with None the log of the assembly.
    pub(crate) fn open_log(&self, goal: &GoalId, node: Option<&NodeName>) -> Log {
        Log::open(&self.layout().log(goal, node))
    }

    /// Finds the goal that a person has named.
    /// The start of an id will do, if no other goal has it.
    pub(crate) async fn find_goal(&self, name: &str) -> Result<GoalId, RequestError> {
        if let Ok(id) = GoalId::parse(name)
            && self.db.goal(&id).await?.is_some()
        {
            return Ok(id);
        }
        let known = self.db.goal_ids().await?;
        let has_prefix = |id: &&GoalId| !name.is_empty() && id.as_str().starts_with(name);
        match known.iter().filter(has_prefix).collect::<Vec<_>>()[..] {
            [] => Err(RequestError::not_found(
                "goal",
                name,
                known.iter().map(GoalId::as_str),
            )),
            [only] => Ok(only.clone()),
            [first, second, ..] => Err(RequestError::NotFound(format!(
                "there is no goal `{name}`, and several start with that, such as {first} and {second}"
            ))),
        }
    }

    /// Returns the id of a submission's goal. If the usual id is taken by an open goal of the same
    /// pipeline on another branch, this one gets a suffix. It keeps that once the other has landed.
    pub async fn id_on_branch(
        &self,
        submission: &Submission,
        usual: GoalId,
        origin: &Origin,
    ) -> Result<GoalId> {
        let Some(branch) = origin.base_name() else {
            return Ok(usual);
        };
        // With `--after`, the base is that of the other goal.
        if submission.id.is_some() || submission.after.is_some() {
            return Ok(usual);
        }
        let own = GoalId::from_name(usual.as_str(), Some(Digest::of([branch])));
        let is_taken = self.db.goal(&usual).await?.is_some_and(|goal| {
            goal.status.state != GoalState::Landed
                && goal.origin.pipeline == origin.pipeline
                && !goal.was_submitted_on(&origin.base_ref)
                && goal.origin.base_name().is_some_and(|other| other != branch)
        });
        if is_taken || self.db.goal(&own).await?.is_some() {
            return Ok(own);
        }
        Ok(usual)
    }

    pub(crate) async fn goal(&self, id: &GoalId) -> Result<GoalRecord, RequestError> {
        self.db.goal(id).await?.ok_or_else(|| no_such_goal(id))
    }

    /// Lists the goals of every landing queue, each queue in its order.
    pub(crate) async fn queued_goals(&self) -> Result<Vec<GoalRecord>> {
        let mut goals = self.db.latest_goals(0).await?;
        goals.retain(|goal| goal.queued.is_some());
        goals.sort_by_key(|goal| goal.queued.as_ref().map(|entry| entry.place));
        Ok(goals)
    }

    /// Returns a goal and its nodes as they were stored at one moment.
    pub(crate) async fn snapshot(
        &self,
        id: &GoalId,
    ) -> Result<(GoalRecord, Arc<Nodes>), RequestError> {
        self.db.snapshot(id).await?.ok_or_else(|| no_such_goal(id))
    }

    /// Returns the check behind a fault, if a command found the fault.
    pub(crate) async fn failed_check(
        &self,
        goal: &GoalId,
        fault: &Fault,
    ) -> Result<Option<CheckResult>> {
        match fault.evidence() {
            Some(id) if fault.opinions().is_empty() && fault.misses().is_empty() => {
                Ok(self.db.evidence(goal, id).await?.checks.pop())
            }
            _ => Ok(None),
        }
    }
}

fn no_such_goal(id: &GoalId) -> RequestError {
    RequestError::not_found("goal", id.as_str(), [])
}

/// Finds the node that a person has named, among those that the goal's pipeline still has.
pub fn find_node(nodes: &Nodes, name: &str) -> Result<NodeName, RequestError> {
    let present = nodes.iter().filter(|(_, node)| node.position.is_some());
    let names = present.map(|(name, _)| name.as_str());
    if names.clone().any(|known| known == name) {
        Ok(name.into())
    } else {
        Err(RequestError::not_found("node", name, names))
    }
}

/// Returns a pipeline's path as it is stored: from the root if it lies below that, and else absolute.
/// Only its folder is resolved, so that a symlink stays the file that the user named.
pub fn locate_pipeline(root: &Path, path: &Path) -> Result<String> {
    let named: PathBuf = root
        .join(path)
        .components()
        .filter(|part| *part != Component::CurDir)
        .collect();
    let real_folder = named.parent().and_then(|folder| folder.canonicalize().ok());
    let real = match (real_folder, named.file_name()) {
        (Some(folder), Some(name)) => folder.join(name),
        _ => named,
    };
    match real.strip_prefix(root).unwrap_or(&real).to_str() {
        Some("") => Ok(".".into()),
        Some(text) => Ok(text.into()),
        None => Err(anyhow!("the path {} is not UTF-8", real.display())),
    }
}
