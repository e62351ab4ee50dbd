//! The memories and models that this daemon has open. No goal waits for a download.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Mutex;

use super::{Daemon, Member, Problem, blocking};
use crate::environment::Environment;
use crate::memory::{self, Memory, Mind, Model, Objection, Reply, Request, Source, Voice};
use crate::plan::Plan;
use crate::record::GoalId;

/// Entries that lack a vector get one this many at a time, before each search.
const CATCH_UP: u32 = 8;

#[derive(Default)]
pub struct Minds {
    /// With the inode of each file, since a user may delete or replace it.
    memories: Mutex<HashMap<PathBuf, (u64, Arc<Memory>)>>,
    /// None is one that doesn't load.
    models: Mutex<HashMap<PathBuf, Option<Arc<Model>>>>,
    downloads: Mutex<HashSet<PathBuf>>,
}

impl Minds {
    pub async fn close(&self) {
        for (_, (_, memory)) in self.memories.lock().await.drain() {
            let _ = tokio::time::timeout(std::time::Duration::from_secs(1), memory.close()).await;
        }
    }
}

impl From<Objection> for Problem {
    fn from(objection: Objection) -> Self {
        match objection {
            Objection::Invalid(reason) => Self::Invalid(reason),
            Objection::Refused(reason) => Self::Refused(reason),
            Objection::Trouble(error) => Self::Trouble(error),
        }
    }
}

impl Daemon {
    /// None where the goal keeps out of it, or there is none yet and `creates` is false.
    pub(super) async fn memory(
        &self,
        goal: &GoalId,
        plan: &Plan,
        creates: bool,
    ) -> Result<Option<Arc<Memory>>> {
        let file = memory::location(&self.environment(goal)).ok();
        let Some(file) = file.filter(|file| plan.remembers && (creates || file.exists())) else {
            return Ok(None);
        };
        let inode =
            || file.metadata().map_or(0, |found| std::os::unix::fs::MetadataExt::ino(&found));
        let mut memories = self.minds.memories.lock().await;
        if memories.get(&file).is_none_or(|(known, _)| *known != inode()) {
            let memory = Memory::create(&file).await?.into();
            memories.insert(file.clone(), (inode(), memory));
        }
        Ok(memories.get(&file).map(|(_, memory)| memory.clone()))
    }

    pub(super) async fn mind(&self, goal: &GoalId, memory: Arc<Memory>) -> Result<Mind> {
        let mind = Mind { memory, model: self.model(goal, self.environment(goal)).await };
        mind.embed(CATCH_UP).await?;
        Ok(mind)
    }

    async fn model(&self, goal: &GoalId, environment: Arc<Environment>) -> Option<Arc<Model>> {
        match Source::of(&environment) {
            Source::None(_) => None,
            Source::Hub(folder) => {
                if self.minds.downloads.lock().await.insert(folder.clone()) {
                    self.note(goal, format!("memory is searched by words alone until its model is downloaded ({} MB)", Source::BYTES / 1_000_000));
                    std::thread::spawn(move || {
                        Source::download(&folder, &environment, &drop)
                            .inspect_err(|error| tracing::warn!("{error:#}"))
                    });
                }
                None
            }
            Source::Folder(folder) => {
                let mut models = self.minds.models.lock().await;
                if !models.contains_key(&folder) {
                    let its_folder = folder.clone();
                    let loaded = blocking(move || Model::load(&its_folder)).await;
                    let loaded = loaded.inspect_err(|error| {
                        self.note(goal, format!("memory is searched by words alone: {error:#}"))
                    });
                    models.insert(folder.clone(), loaded.ok().map(Arc::new));
                }
                models.get(&folder)?.clone()
            }
        }
    }

    /// Names this repository in the memory.
    pub(super) fn repository(&self) -> String {
        self.project.repo().common.display().to_string()
    }

    pub(super) fn voice(&self, goal: &GoalId, plan: &Plan, index: usize, agent: &str) -> Voice {
        let node = &plan.nodes[index];
        Voice {
            agent: Some(agent.into()),
            model: node
                .agents
                .iter()
                .find(|known| known.name == agent)
                .and_then(|known| known.model.clone()),
            repository: Some(self.repository()),
            goal: Some(goal.to_string()),
            node: Some(node.name.to_string()),
        }
    }

    /// An agent's request.
    pub async fn recall(&self, member: &Member, request: Request) -> Result<Reply, Problem> {
        let (goal, request) = (&member.goal, request.checked(&member.secrets)?);
        let desk = member.desk.as_ref().filter(|desk| desk.plan.remembers);
        let desk = desk.ok_or_else(|| Problem::Refused("this goal has `memory: off`".into()))?;
        let memory = self.memory(goal, &desk.plan, true).await?;
        let memory = memory.ok_or_else(|| {
            Problem::Refused("this goal was submitted with no HOME, so it has no memory".into())
        })?;
        Ok(self
            .mind(goal, memory)
            .await?
            .act(&self.voice(goal, &desk.plan, desk.index, &desk.call.agent), request)
            .await?)
    }
}
