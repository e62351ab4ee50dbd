//! The memories and models that this daemon has open. No goal waits for a download.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Mutex;

use super::models::Models;
use super::{BoardClient, Daemon, RequestError};
use gatework_core::plan::Plan;
use gatework_core::record::GoalId;
use gatework_memory::{
    self as memory, Memory, MemoryAuthor, MemoryError, MemoryReply, MemoryRequest, MemoryWithModel,
};

/// Entries that lack a vector get one this many at a time, before each search.
const CATCH_UP: u32 = 8;

#[derive(Default)]
pub struct Minds {
    /// With the inode of each file, since a user may delete or replace it.
    memories: Mutex<HashMap<PathBuf, (u64, Arc<Memory>)>>,
    models: Models,
}

impl Minds {
    pub async fn close(&self) {
        for (_, (_, memory)) in self.memories.lock().await.drain() {
            let _ = tokio::time::timeout(std::time::Duration::from_secs(1), memory.close()).await;
        }
    }
}

impl From<MemoryError> for RequestError {
    fn from(objection: MemoryError) -> Self {
        match objection {
            MemoryError::Invalid(reason) => Self::Invalid(reason),
            MemoryError::Refused(reason) => Self::Refused(reason),
            MemoryError::Trouble(error) => Self::Trouble(error),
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
        let inode = || {
            file.metadata()
                .map_or(0, |found| std::os::unix::fs::MetadataExt::ino(&found))
        };
        let mut memories = self.minds.memories.lock().await;
        if memories
            .get(&file)
            .is_none_or(|(known, _)| *known != inode())
        {
            let memory = Memory::create(&file).await?.into();
            memories.insert(file.clone(), (inode(), memory));
        }
        Ok(memories.get(&file).map(|(_, memory)| memory.clone()))
    }

    pub(super) async fn mind(&self, goal: &GoalId, memory: Arc<Memory>) -> Result<MemoryWithModel> {
        let note = |text| self.note(goal, text);
        let model = self.minds.models.find(self.environment(goal), note).await;
        let mind = MemoryWithModel { memory, model };
        mind.embed(CATCH_UP).await?;
        Ok(mind)
    }

    /// Names this repository in the memory.
    pub(super) fn repository(&self) -> String {
        self.project.repo().common.display().to_string()
    }

    pub(super) fn voice(
        &self,
        goal: &GoalId,
        plan: &Plan,
        index: usize,
        agent: &str,
    ) -> MemoryAuthor {
        let node = &plan.nodes[index];
        MemoryAuthor {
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
    pub async fn recall(
        &self,
        member: &BoardClient,
        request: MemoryRequest,
    ) -> Result<MemoryReply, RequestError> {
        let (goal, request) = (&member.goal, request.checked(&member.secrets)?);
        let desk = member.desk.as_ref().filter(|desk| desk.plan.remembers);
        let desk =
            desk.ok_or_else(|| RequestError::Refused("this goal has `memory: off`".into()))?;
        let memory = self.memory(goal, &desk.plan, true).await?;
        let memory = memory.ok_or_else(|| {
            RequestError::Refused(
                "this goal was submitted with no HOME, so it has no memory".into(),
            )
        })?;
        Ok(self
            .mind(goal, memory)
            .await?
            .act(
                &self.voice(goal, &desk.plan, desk.index, &desk.call.agent),
                request,
            )
            .await?)
    }
}
