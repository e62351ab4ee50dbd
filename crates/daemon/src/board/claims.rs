//! Gives out turns at a `fetch`, a `once` or a `lock`. The client runs the command itself.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::Stream;
use gatework_core::board::{Board, ClaimKind, Claims, RESOLVE_COMMAND, Resource, may_read};
use gatework_core::record::{BoardAction, Contribution, GoalId};
use gatework_core::sync::lock;
use gatework_core::text::shell_word;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{BoardClient, BoardService};
use crate::RequestError;
use crate::scheduler::BorrowedLocks;
use crate::wire::{ClaimRequest, ClaimStatus};

/// A client is written to this often, to learn whether it is still there.
const PULSE: Duration = Duration::from_millis(200);
const MAX_COMMAND_CHARS: usize = 2000;
const MAX_CLAIMS_PER_CLIENT: usize = 256;

/// The claims that are held or waited for, over all goals.
#[derive(Default)]
pub(super) struct OpenClaims {
    pub queue: Mutex<Claims>,
    by_id: Mutex<HashMap<u64, OpenClaim>>,
    ended: watch::Sender<()>,
}

struct OpenClaim {
    client: Arc<BoardClient>,
    request: ClaimRequest,
    /// This is None until its turn has come.
    held_since: Option<Instant>,
    /// A `lock` also holds the engine's lock of the same name.
    engine_lock: Option<BorrowedLocks>,
}

pub(super) struct HeldClaim {
    pub request: ClaimRequest,
    pub since: Instant,
}

/// A lock that a running agent waits for.
pub struct AwaitedLock {
    pub name: String,
    /// No agent is in the way, so a node has the lock for its gate, or between two of its jobs.
    pub is_held_by_no_agent: bool,
}

/// Ends its claim when it is dropped, as when the client goes away.
struct ClaimTicket {
    service: Arc<BoardService>,
    client: Arc<BoardClient>,
    request: ClaimRequest,
    id: u64,
}

impl BoardService {
    /// The claim lasts as long as the stream does. The stream gives None as a pulse.
    pub async fn claim(
        self: Arc<Self>,
        client: Arc<BoardClient>,
        request: ClaimRequest,
    ) -> Result<impl Stream<Item = Option<ClaimStatus>>, RequestError> {
        let request = self.checked(&client, request).await?;
        let id = self.claims.join_queue(&client, &request)?;
        let ticket = Arc::new(ClaimTicket {
            service: self.clone(),
            client: client.clone(),
            request,
            id,
        });
        Ok(async_stream::stream! {
            let mut some_claim_ended = self.claims.ended.subscribe();
            let mut has_named_holder = false;
            while !client.ended.is_cancelled() {
                match ticket.try_to_hold().await {
                    Ok(None) => break,
                    Ok(Some(_)) if has_named_holder => yield None,
                    Ok(Some(holder)) => {
                        has_named_holder = true;
                        yield Some(ClaimStatus::Waiting { holder });
                    }
                    Err(_) => return,
                }
                let _ = tokio::time::timeout(PULSE, some_claim_ended.changed()).await;
            }
            // This gets a task of its own, so that a client who hangs up can't cut a write in half.
            let Ok(status) = tokio::spawn(ticket.clone().begin()).await else { return };
            let is_held = matches!(status, ClaimStatus::Yours { .. });
            yield Some(status);
            while is_held && !client.ended.is_cancelled() && self.claims.is_open(ticket.id) {
                tokio::time::sleep(PULSE).await;
                yield None;
            }
        })
    }

    /// Ends a claim and keeps nothing. Whether a `once` happened is then unknown, unless its command
    /// never started.
    pub async fn release(
        &self,
        client: &BoardClient,
        id: u64,
        has_started: bool,
    ) -> Result<(), RequestError> {
        let request = self.claims.held_by(client, id)?.request;
        if request.kind == ClaimKind::Once && !has_started {
            let not_begun = BoardAction::Resolve {
                key: request.key,
                happened: false,
            };
            self.contribute(client, |_| Ok(((), Some(not_begun.clone()))))
                .await?;
        }
        self.claims.end(id);
        Ok(())
    }

    pub fn awaited_locks(&self) -> Vec<AwaitedLock> {
        let claims = lock(&self.claims.by_id);
        let queue = lock(&self.claims.queue);
        let mut awaited = Vec::new();
        for (id, claim) in claims.iter() {
            if claim.held_since.is_none()
                && claim.client.call.is_some()
                && let Resource::Lock(name) = resource(&claim.client, &claim.request)
            {
                awaited.push(AwaitedLock {
                    name,
                    is_held_by_no_agent: queue.waits_for(*id).is_none(),
                });
            }
        }
        awaited.sort_by(|a, b| a.name.cmp(&b.name));
        awaited
    }

    async fn checked(
        &self,
        client: &BoardClient,
        request: ClaimRequest,
    ) -> Result<ClaimRequest, RequestError> {
        let goal = self.project.goal(&client.goal).await?;
        let plan = self.project.plan_of(&goal).await?;
        let requester = client.requester(&goal, &plan);
        let shorten_and_mask =
            |command: String| format!("{:.MAX_COMMAND_CHARS$}", client.secrets.mask(&command));
        let readers = request
            .readers
            .iter()
            .map(|name| requester.checked_reader(name));
        let mut within = request.within;
        if let Some(call) = &client.call {
            within.extend(&call.lock_claims);
        }
        Ok(ClaimRequest {
            key: requester.checked_key(&request.key)?,
            command: request.command.map(shorten_and_mask),
            readers: readers.collect::<Result<_, _>>()?,
            within,
            kind: request.kind,
        })
    }
}

impl OpenClaims {
    /// Adds a claim for each of a node's `locks`, which the engine has given it already.
    pub fn add_given_locks(&self, locks: &[String], holder: &str) -> Vec<u64> {
        let mut queue = lock(&self.queue);
        locks
            .iter()
            .map(|name| queue.add_held_lock(name, holder.into()))
            .collect()
    }

    pub fn end(&self, id: u64) {
        let claim = lock(&self.by_id).remove(&id);
        lock(&self.queue).end(id);
        // The engine's lock goes back before those who wait are woken.
        drop(claim);
        self.ended.send_replace(());
    }

    pub fn is_once_running(&self, goal: &GoalId, key: &str) -> bool {
        lock(&self.queue).is_once_running(goal, key)
    }

    pub fn held_by(&self, client: &BoardClient, id: u64) -> Result<HeldClaim, RequestError> {
        if let Some(claim) = lock(&self.by_id).get(&id)
            && let Some(since) = claim.held_since
            && claim.client.goal == client.goal
            && claim.client.author() == client.author()
        {
            return Ok(HeldClaim {
                request: claim.request.clone(),
                since,
            });
        }
        Err(RequestError::Refused("you hold no such claim".into()))
    }

    fn is_open(&self, id: u64) -> bool {
        lock(&self.by_id).contains_key(&id)
    }

    fn join_queue(
        &self,
        client: &Arc<BoardClient>,
        request: &ClaimRequest,
    ) -> Result<u64, RequestError> {
        let mut by_id = lock(&self.by_id);
        let own = by_id
            .values()
            .filter(|claim| Arc::ptr_eq(&claim.client, client));
        if own.count() >= MAX_CLAIMS_PER_CLIENT {
            return Err(RequestError::Refused(format!(
                "one agent may hold or wait for {MAX_CLAIMS_PER_CLIENT} claims at most"
            )));
        }
        let queued = lock(&self.queue).queue(
            resource(client, request),
            client.name(),
            request.within.clone(),
        );
        let id = queued.map_err(|holder| {
            RequestError::Refused(format!(
                "waiting for `{}` would be a deadlock: {holder} holds it, and can't go on until \
                 you do",
                request.key
            ))
        })?;
        let claim = OpenClaim {
            client: client.clone(),
            request: request.clone(),
            held_since: None,
            engine_lock: None,
        };
        by_id.insert(id, claim);
        Ok(id)
    }

    fn hold(&self, id: u64, engine_lock: Option<BorrowedLocks>) {
        lock(&self.queue).hold(id);
        if let Some(claim) = lock(&self.by_id).get_mut(&id) {
            claim.held_since = Some(Instant::now());
            claim.engine_lock = engine_lock;
        }
    }
}

impl ClaimTicket {
    /// Returns who is in the way, or None once the claim is held.
    async fn try_to_hold(&self) -> Result<Option<String>, RequestError> {
        let claims = &self.service.claims;
        if let Some(holder) = lock(&claims.queue).waits_for(self.id) {
            return Ok(Some(holder.into()));
        }
        let mut engine_lock = None;
        if let Resource::Lock(name) = resource(&self.client, &self.request) {
            engine_lock = self
                .service
                .scheduler
                .borrow_locks(&self.client.goal, vec![name])
                .await?;
            if engine_lock.is_none() {
                return Ok(Some("a node that has it in `locks`".into()));
            }
        }
        claims.hold(self.id, engine_lock);
        Ok(None)
    }

    /// Finds out what the claim comes to, now that nobody else holds it, and records that.
    async fn begin(self: Arc<Self>) -> ClaimStatus {
        match self
            .service
            .contribute(&self.client, |board| self.decide(board))
            .await
        {
            Ok(status) => status,
            Err(error @ RequestError::Environment(_)) => ClaimStatus::Trouble {
                reason: error.to_string(),
            },
            Err(error) => ClaimStatus::Refused {
                reason: error.to_string(),
            },
        }
    }

    fn decide(&self, board: &Board) -> Result<(ClaimStatus, Option<BoardAction>), RequestError> {
        let key = &self.request.key;
        let earlier = match self.request.kind {
            ClaimKind::Fetch => board.entry(key),
            ClaimKind::Once => board.once(key),
            ClaimKind::Lock => None,
        };
        let Some(earlier) = earlier else {
            return self.let_run(board);
        };
        if !may_read(earlier, self.client.author()) {
            return Err(RequestError::Refused(format!(
                "the entry `{key}` is not for this node"
            )));
        }
        let kept = |value, code| ClaimStatus::Kept {
            value,
            code,
            by: earlier.author_name().into(),
        };
        Ok(match &earlier.action {
            BoardAction::Fetch { .. } => (kept(Some(earlier.id), 0), None),
            BoardAction::End { code, .. } => (kept(Some(earlier.id), *code), None),
            BoardAction::Resolve { .. } => (kept(None, 0), None),
            _ => self.ask_person(board, earlier),
        })
    }

    fn let_run(&self, board: &Board) -> Result<(ClaimStatus, Option<BoardAction>), RequestError> {
        let key = self.request.key.clone();
        let Some(command) = self.request.command.clone() else {
            return Err(RequestError::Refused(format!(
                "nothing is kept as `{key}`; give the command after `--`"
            )));
        };
        let action = match self.request.kind {
            ClaimKind::Lock => BoardAction::Lock { name: key, command },
            ClaimKind::Once | ClaimKind::Fetch => BoardAction::Begin { key, command },
        };
        board.check_room(self.client.author(), &action)?;
        let status = ClaimStatus::Yours { claim: self.id };
        // A `fetch` is safe to repeat, so it is recorded only once it has a value.
        if self.request.kind == ClaimKind::Fetch {
            return Ok((status, None));
        }
        Ok((status, Some(action)))
    }

    /// A `once` was begun and never ended, so only a person can say whether it happened.
    fn ask_person(
        &self,
        board: &Board,
        begun: &Contribution,
    ) -> (ClaimStatus, Option<BoardAction>) {
        let key = &self.request.key;
        let text = format!(
            "did `{key}` happen? {} began it, and was cut off. Say so with `{RESOLVE_COMMAND} {} \
             done --goal {}`, or with `again` in place of `done`",
            begun.author_name(),
            shell_word(key),
            self.client.goal
        );
        let status = ClaimStatus::Unknown {
            reason: format!("only a person can settle this: {text}"),
        };
        let Some(author) = self.client.author() else {
            return (status, None);
        };
        let open_questions = board.call_activity(author).question;
        if open_questions.is_some_and(|(_, asked)| asked.contains(&text)) {
            return (status, None);
        }
        (
            status,
            Some(BoardAction::Question {
                text,
                once: Some(key.clone()),
            }),
        )
    }
}

impl Drop for ClaimTicket {
    fn drop(&mut self) {
        self.service.claims.end(self.id);
    }
}

fn resource(client: &BoardClient, request: &ClaimRequest) -> Resource {
    let goal = client.goal.clone();
    let key = request.key.clone();
    match (request.kind, &client.call) {
        // The node holds this lock already, so only the processes of its own agent take turns.
        (ClaimKind::Lock, Some(call)) if call.node().locks.contains(&key) => {
            Resource::LockOfCall(goal, call.author.clone(), key)
        }
        (ClaimKind::Lock, _) => Resource::Lock(key),
        (kind, _) => Resource::Key(goal, kind, key),
    }
}
