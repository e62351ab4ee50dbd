//! Who uses a goal's board: a person, or an agent during one call.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::Result;
use gatework_core::board::Requester;
use gatework_core::pipeline::Node;
use gatework_core::plan::Plan;
use gatework_core::record::{Author, Call, GoalId, GoalRecord};
use gatework_core::secrets::{Secrets, new_token};
use gatework_core::sync::lock;
use gatework_sandbox::agent::CallFolder;
use gatework_sandbox::agent::WorkspaceReader;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{BoardService, SharedBoard};
use crate::RequestError;
use crate::scheduler::JobContext;

/// After a burst of `WRITE_BURST` writes, an agent is slowed to one for each `WRITE_INTERVAL`.
const WRITE_BURST: u32 = 200;
const WRITE_INTERVAL: Duration = Duration::from_millis(20);
/// The time that an agent has used is read from its folder at most this often.
const TIME_USED_MAX_AGE: Duration = Duration::from_secs(1);

pub struct BoardClient {
    pub goal: GoalId,
    /// This is None for a person.
    pub call: Option<AgentCall>,
    pub board: Arc<SharedBoard>,
    pub secrets: Secrets,
    /// This is cancelled once the agent's call has ended, or the daemon is stopping.
    pub ended: CancellationToken,
}

/// The call that an agent is in.
pub struct AgentCall {
    pub author: Author,
    pub plan: Arc<Plan>,
    /// The node's place in the plan.
    pub index: usize,
    pub record: Call,
    pub folder: CallFolder,
    /// The claims that stand for the node's `locks`.
    pub(super) lock_claims: Vec<u64>,
    /// The agent holds this while it tries its gate.
    pub trial: tokio::sync::Mutex<()>,
    /// This is set for an agent on another machine. Its folder here has only the files it began with.
    pub remote_workspace: OnceLock<Box<dyn WorkspaceReader>>,
    next_write: Mutex<Instant>,
    time_used: Mutex<Option<TimeUsed>>,
}

#[derive(Clone, Copy)]
struct TimeUsed {
    read_at: Instant,
    millis: u64,
}

/// An agent's token is good until this is dropped.
pub struct BoardPass<'a> {
    service: &'a BoardService,
    pub token: String,
    pub client: Arc<BoardClient>,
}

impl BoardService {
    /// Lets the agent of a node's call use the board. `index` is the node's place in the plan.
    pub async fn admit(
        &self,
        job: JobContext<'_>,
        index: usize,
        call: &Call,
        folder: &CallFolder,
    ) -> Result<BoardPass<'_>> {
        let board = self.board_of(job.goal).await?;
        let token = new_token()?;
        let node = &job.plan.nodes[index];
        let holder = format!("{} of {}", node.name, job.goal);
        let call = AgentCall {
            author: author_of(node, call),
            plan: job.plan.clone(),
            index,
            record: call.clone(),
            folder: folder.clone(),
            lock_claims: self.claims.add_given_locks(&node.locks, &holder),
            trial: Default::default(),
            remote_workspace: OnceLock::new(),
            next_write: Mutex::new(Instant::now()),
            time_used: Mutex::default(),
        };
        let client = Arc::new(BoardClient {
            goal: job.goal.clone(),
            call: Some(call),
            board,
            secrets: self.environments.secrets(job.goal, job.plan),
            ended: self.stopping.child_token(),
        });
        lock(&self.agents_by_token).insert(token.clone(), client.clone());
        Ok(BoardPass {
            service: self,
            token,
            client,
        })
    }

    pub fn agent(&self, token: &str) -> Option<Arc<BoardClient>> {
        lock(&self.agents_by_token).get(token).cloned()
    }

    pub async fn person(&self, goal: &GoalId) -> Result<Arc<BoardClient>, RequestError> {
        let plan = self
            .project
            .plan_of(&self.project.goal(goal).await?)
            .await?;
        Ok(Arc::new(BoardClient {
            goal: goal.clone(),
            call: None,
            board: self.board_of(goal).await?,
            secrets: self.environments.secrets(goal, &plan),
            ended: self.stopping.clone(),
        }))
    }

    pub(super) fn agents_of(&self, goal: &GoalId) -> Vec<Arc<BoardClient>> {
        let agents = lock(&self.agents_by_token);
        agents
            .values()
            .filter(|client| client.goal == *goal)
            .cloned()
            .collect()
    }
}

impl BoardClient {
    /// Returns None for a person.
    pub fn author(&self) -> Option<&Author> {
        self.call.as_ref().map(|call| &call.author)
    }

    pub(super) fn name(&self) -> String {
        match self.author() {
            Some(author) => format!("{} of {}", author.node, self.goal),
            None => "a person".into(),
        }
    }

    pub(super) fn requester<'a>(&'a self, goal: &'a GoalRecord, plan: &'a Plan) -> Requester<'a> {
        Requester {
            by: self.author(),
            is_repair: self.call.as_ref().is_some_and(AgentCall::is_repair),
            plan,
            binding_decisions: &goal.binding_decisions,
            secrets: &self.secrets,
        }
    }
}

impl AgentCall {
    pub fn node(&self) -> &Node {
        &self.plan.nodes[self.index]
    }

    pub fn is_repair(&self) -> bool {
        self.record.repair.is_some()
    }

    /// Returns how long the agent has until its node's timeout.
    pub(super) fn millis_left(&self) -> u64 {
        let mut used = lock(&self.time_used);
        if used.is_none_or(|used| used.read_at.elapsed() > TIME_USED_MAX_AGE) {
            *used = self.folder.progress().map(|progress| TimeUsed {
                read_at: Instant::now(),
                millis: progress.charge.usage.millis,
            });
        }
        let timeout = self.node().timeout.as_millis() as u64;
        timeout.saturating_sub(used.map_or(0, |used| used.millis))
    }

    /// Waits if the agent writes too fast, so that it can't hold up the commits of other goals.
    pub(super) async fn pace_write(&self) {
        let now = Instant::now();
        let due = {
            let mut next_write = lock(&self.next_write);
            *next_write = now.max(*next_write) + WRITE_INTERVAL;
            *next_write
        };
        let allowed_ahead = WRITE_INTERVAL * WRITE_BURST;
        if due > now + allowed_ahead {
            tokio::time::sleep_until(due - allowed_ahead).await;
        }
    }
}

impl Drop for BoardPass<'_> {
    fn drop(&mut self) {
        lock(&self.service.agents_by_token).remove(&self.token);
        self.client.ended.cancel();
        for claim in self.client.call.iter().flat_map(|call| &call.lock_claims) {
            self.service.claims.end(*claim);
        }
    }
}

pub fn author_of(node: &Node, call: &Call) -> Author {
    Author {
        node: node.name.to_string(),
        attempt: call.attempt,
        call: call.serial,
    }
}
