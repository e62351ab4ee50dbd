//! Lets goals use the memory of problems and solutions.
//!
//! Trouble with the memory never fails a goal or holds it up, and no goal waits for a download.

mod advice;
mod lessons;
mod models;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use gatework_core::pipeline::UserConfig;
use gatework_core::plan::Plan;
use gatework_core::record::GoalId;
use gatework_memory::{
    Memory, MemoryAuthor, MemoryReply, MemoryRequest, MemoryWithModel, RepositoryScope,
};
use tokio::sync::{Mutex, OnceCell};

use crate::blocking::blocking;
use crate::environments::Environments;
use crate::scheduler::SchedulerHandle;
use crate::{Project, RequestError};
use models::Models;

/// Before each search, this many entries that lack a vector get one.
const EMBED_PER_SEARCH: u32 = 8;
/// A goal goes on without the memory after waiting this long for it.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct MemoryService {
    project: Arc<Project>,
    environments: Arc<Environments>,
    scheduler: SchedulerHandle,
    /// Goals with different environments may have different memories.
    open: Mutex<HashMap<PathBuf, OpenMemory>>,
    models: Models,
    repository_marks: OnceCell<Vec<String>>,
}

struct OpenMemory {
    /// A user may delete or replace the file, and then its inode changes.
    inode: u64,
    memory: Arc<Memory>,
}

/// The memory as one goal uses it.
#[derive(Clone, Copy)]
pub struct GoalMemory<'a> {
    service: &'a MemoryService,
    goal: &'a GoalId,
    plan: &'a Plan,
}

impl MemoryService {
    pub fn new(
        project: Arc<Project>,
        environments: Arc<Environments>,
        scheduler: SchedulerHandle,
    ) -> Self {
        Self {
            project,
            environments,
            scheduler,
            open: Mutex::default(),
            models: Models::default(),
            repository_marks: OnceCell::new(),
        }
    }

    pub fn for_goal<'a>(&'a self, goal: &'a GoalId, plan: &'a Plan) -> GoalMemory<'a> {
        GoalMemory {
            service: self,
            goal,
            plan,
        }
    }

    pub async fn close(&self) {
        for (_, open) in self.open.lock().await.drain() {
            // A memory that another process keeps busy must not keep the daemon from stopping.
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, open.memory.close()).await;
        }
    }

    async fn repository_marks(&self) -> Result<Vec<String>> {
        let repo = self.project.repo();
        let find = || blocking(move || repo.marks());
        Ok(self.repository_marks.get_or_try_init(find).await?.clone())
    }

    /// Creates the file if it doesn't exist.
    async fn open(&self, file: &Path) -> Result<Arc<Memory>> {
        let inode = || file.metadata().map_or(0, |metadata| metadata.ino());
        let mut open = self.open.lock().await;
        if let Some(known) = open.get(file).filter(|known| known.inode == inode()) {
            return Ok(known.memory.clone());
        }
        let memory = Arc::new(Memory::create(file).await?);
        open.insert(
            file.into(),
            OpenMemory {
                inode: inode(),
                memory: memory.clone(),
            },
        );
        Ok(memory)
    }
}

impl GoalMemory<'_> {
    /// Answers a request from `agent`, which works on the node at this place in the plan.
    pub async fn respond(
        &self,
        node: usize,
        agent: &str,
        request: MemoryRequest,
    ) -> Result<MemoryReply, RequestError> {
        if !self.plan.remembers {
            return Err(RequestError::Refused("this goal has `memory: off`".into()));
        }
        let Some(memory) = self.open_or_create().await? else {
            return Err(RequestError::Refused(
                "this goal was submitted with no HOME, so it has no memory".into(),
            ));
        };
        let memory = self.with_model(memory).await?;
        Ok(memory.act(&self.author(node, agent), request).await?)
    }

    /// Returns None if the goal keeps out of the memory, or has no place for one.
    fn file(&self) -> Option<PathBuf> {
        if !self.plan.remembers {
            return None;
        }
        gatework_memory::location(&self.service.environments.of(self.goal)).ok()
    }

    async fn open_or_create(&self) -> Result<Option<Arc<Memory>>> {
        match self.file() {
            Some(file) => Ok(Some(self.service.open(&file).await?)),
            None => Ok(None),
        }
    }

    async fn open_if_it_exists(&self) -> Result<Option<Arc<Memory>>> {
        match self.file() {
            Some(file) if file.exists() => Ok(Some(self.service.open(&file).await?)),
            _ => Ok(None),
        }
    }

    async fn with_model(&self, memory: Arc<Memory>) -> Result<MemoryWithModel> {
        let environment = self.service.environments.of(self.goal);
        let note = |text| self.service.scheduler.note(self.goal, text);
        let finds_all = UserConfig::read(&environment)?.shares_memory;
        let scope = RepositoryScope {
            path: self.repository(),
            marks: self.service.repository_marks().await?,
        };
        let memory = MemoryWithModel {
            memory,
            model: self.service.models.find(environment, note).await,
            scope: Some(scope),
            finds_all,
        };
        memory.embed(EMBED_PER_SEARCH).await?;
        Ok(memory)
    }

    /// Returns the default if the work fails or takes too long, and tells the goal's followers.
    async fn or_go_without<T: Default>(&self, work: impl Future<Output = Result<T>>) -> T {
        let result = tokio::time::timeout(LONGEST_WAIT, work).await;
        let result = result.unwrap_or_else(|_| Err(anyhow!("it is busy")));
        result.unwrap_or_else(|error| {
            let text = format!("going on without the memory: {error:#}");
            self.service.scheduler.note(self.goal, text);
            T::default()
        })
    }

    /// Returns the name that this repository has in the memory.
    fn repository(&self) -> String {
        self.service.project.repo().common.display().to_string()
    }

    fn author(&self, node: usize, agent: &str) -> MemoryAuthor {
        let node = &self.plan.nodes[node];
        let settings = node.agents.iter().find(|known| known.name == agent);
        MemoryAuthor {
            agent: Some(agent.into()),
            model: settings.and_then(|settings| settings.model.clone()),
            repository: Some(self.repository()),
            goal: Some(self.goal.to_string()),
            node: Some(node.name.to_string()),
        }
    }
}
