//! `fetch`, `once` and `lock`. The caller runs the command; the daemon only says whose turn it is,
//! and keeps what it printed.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use super::members::BoardClient;
use super::pump::Message;
use super::{Daemon, RequestError, blocking};
use gatework_core::board::{
    Board, ClaimKind, ClaimRequest, ClaimStatus, Claims, MAX_VALUE_BYTES, RESOLVE, Resource,
    may_read, name_of,
};
use gatework_core::engine::HeldLocks;
use gatework_core::record::{BoardAction, Reads, StoredOutput};
use gatework_core::sync::lock;
use gatework_git::sync_all;

/// How often a caller is written to, to learn whether it is still there.
const PULSE: Duration = Duration::from_millis(200);
const MAX_COMMAND_CHARS: usize = 2000;
const MAX_CLAIMS_EACH: usize = 256;

#[derive(Default)]
pub struct Leases {
    pub claims: Mutex<Claims>,
    open: Mutex<HashMap<u64, Lease>>,
    changed: tokio::sync::watch::Sender<()>,
}

struct Lease {
    member: Arc<BoardClient>,
    request: ClaimRequest,
    /// When its turn came.
    since: Option<Instant>,
    /// The scheduler's lock of the same name.
    hold: Option<HeldLocks>,
}

/// Ends a claim when its caller goes.
struct Ticket(Arc<Daemon>, u64);

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.end_claim(self.1);
    }
}

impl Daemon {
    /// The stream gives None as a pulse, and lasts as long as the claim.
    pub async fn claim(
        self: Arc<Self>,
        member: Arc<BoardClient>,
        request: ClaimRequest,
    ) -> Result<impl Stream<Item = Option<ClaimStatus>>, RequestError> {
        let request = self.checked(&member, request).await?;
        let ticket = Ticket(self.clone(), self.queue(&member, &request)?);
        Ok(async_stream::stream! {
            let (id, mut changed, mut told) = (ticket.1, self.leases.changed.subscribe(), false);
            while !member.ended.is_cancelled() {
                match self.try_to_hold(&member, &request, id).await {
                    Ok(None) => break,
                    Ok(Some(holder)) => yield (!std::mem::replace(&mut told, true)).then_some(ClaimStatus::Waiting { holder }),
                    Err(_) => return,
                }
                drop(tokio::time::timeout(PULSE, changed.changed()).await);
            }
            // In a task of its own, so that a caller who hangs up can't cut a write in half.
            let (daemon, its_member) = (self.clone(), member.clone());
            let begun = tokio::spawn(async move { (daemon.contribute(&its_member, |board| turn(board, &its_member, &request, id)).await, ticket) });
            let Ok((begun, _ticket)) = begun.await else { return };
            let is_held = matches!(begun, Ok(ClaimStatus::Yours { .. }));
            yield Some(begun.unwrap_or_else(|problem| match problem {
                RequestError::Trouble(_) => ClaimStatus::Trouble { reason: problem.to_string() },
                _ => ClaimStatus::Refused { reason: problem.to_string() },
            }));
            while is_held && !member.ended.is_cancelled() && lock(&self.leases.open).contains_key(&id) {
                tokio::time::sleep(PULSE).await;
                yield None;
            }
        })
    }

    async fn checked(
        &self,
        member: &BoardClient,
        request: ClaimRequest,
    ) -> Result<ClaimRequest, RequestError> {
        let current = self.current_plan(&member.goal).await?;
        let asker = member.asker(&current);
        Ok(ClaimRequest {
            key: asker.key(&request.key)?,
            command: request
                .command
                .map(|command| format!("{:.MAX_COMMAND_CHARS$}", member.secrets.mask(&command))),
            readers: request
                .readers
                .iter()
                .map(|name| asker.reader(name))
                .collect::<Result<_, _>>()?,
            within: request
                .within
                .into_iter()
                .chain(member.desk.iter().flat_map(|desk| desk.locks.clone()))
                .collect(),
            kind: request.kind,
        })
    }

    fn queue(
        &self,
        member: &Arc<BoardClient>,
        request: &ClaimRequest,
    ) -> Result<u64, RequestError> {
        let mut open = lock(&self.leases.open);
        if open
            .values()
            .filter(|lease| Arc::ptr_eq(&lease.member, member))
            .count()
            >= MAX_CLAIMS_EACH
        {
            return Err(RequestError::Refused(format!(
                "one agent may hold or wait for {MAX_CLAIMS_EACH} claims at most"
            )));
        }
        let queued = lock(&self.leases.claims).queue(
            resource(member, request),
            member.name(),
            request.within.clone(),
        );
        let id = queued.map_err(|holder| {
            RequestError::Refused(format!("waiting for `{}` would be a deadlock: {holder} holds it, and can't go on until you do", request.key))
        })?;
        open.insert(
            id,
            Lease {
                member: member.clone(),
                request: request.clone(),
                since: None,
                hold: None,
            },
        );
        Ok(id)
    }

    /// Returns who is in the way.
    async fn try_to_hold(
        &self,
        member: &BoardClient,
        request: &ClaimRequest,
        id: u64,
    ) -> Result<Option<String>, RequestError> {
        if let Some(holder) = lock(&self.leases.claims).ahead(id) {
            return Ok(Some(holder.into()));
        }
        let mut hold = None;
        if let Resource::Lock(name) = resource(member, request) {
            // Not cancelled half way, which would lose the lock.
            let (mailbox, goal, (reply, answer)) = (
                self.mailbox.clone(),
                member.goal.clone(),
                tokio::sync::oneshot::channel(),
            );
            drop(mailbox.send(Message::Borrow {
                goal,
                locks: vec![name],
                reply,
            }));
            let borrowed =
                tokio::spawn(async move { Some(Borrowed(mailbox, Some(answer.await.ok()??))) });
            let Some(mut borrowed) = borrowed.await.context("the daemon is stopping")? else {
                return Ok(Some("a node that has it in `locks`".into()));
            };
            hold = borrowed.1.take();
        }
        lock(&self.leases.claims).hold(id);
        match lock(&self.leases.open).get_mut(&id) {
            Some(lease) => (lease.since, lease.hold) = (Some(Instant::now()), hold),
            None => drop(Borrowed(self.mailbox.clone(), hold)),
        }
        Ok(None)
    }

    pub(super) fn end_claim(&self, id: u64) {
        let lease = lock(&self.leases.open).remove(&id);
        lock(&self.leases.claims).end(id);
        drop(Borrowed(
            self.mailbox.clone(),
            lease.and_then(|lease| lease.hold),
        ));
        self.leases.changed.send_replace(());
    }

    fn held(&self, member: &BoardClient, id: u64) -> Result<(ClaimRequest, Instant), RequestError> {
        let open = lock(&self.leases.open);
        let own = open
            .get(&id)
            .filter(|lease| (&lease.member.goal, lease.member.by()) == (&member.goal, member.by()));
        own.and_then(|lease| Some((lease.request.clone(), lease.since?)))
            .ok_or_else(|| RequestError::Refused("you hold no such claim".into()))
    }

    /// Ends a claim and keeps nothing. A `once` is then unknown, unless its command never started.
    pub async fn release(
        &self,
        member: &BoardClient,
        id: u64,
        has_started: bool,
    ) -> Result<(), RequestError> {
        let (request, _) = self.held(member, id)?;
        if request.kind == ClaimKind::Once && !has_started {
            self.contribute(member, |_| {
                Ok((
                    (),
                    Some(BoardAction::Resolve {
                        key: request.key.clone(),
                        happened: false,
                    }),
                ))
            })
            .await?;
        }
        self.end_claim(id);
        Ok(())
    }

    /// Ends a claim with what its command printed, and returns the id of that.
    pub async fn keep(
        &self,
        member: &BoardClient,
        id: u64,
        code: i32,
        output: impl Stream<Item = anyhow::Result<Bytes>>,
    ) -> Result<u32, RequestError> {
        let (request, since) = self.held(member, id)?;
        if request.kind == ClaimKind::Lock || request.kind == ClaimKind::Fetch && code != 0 {
            return Err(RequestError::Invalid(
                "only a `once`, or a `fetch` that succeeded, keeps its output".into(),
            ));
        }
        let (millis, folder) = (
            since.elapsed().as_millis() as u64,
            self.project.layout().values(&member.goal),
        );
        let (file, bytes) = write(member, folder, output).await?;
        let name = file
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into();
        let (
            ClaimRequest {
                key,
                command,
                readers,
                ..
            },
            value,
        ) = (
            request.clone(),
            StoredOutput {
                file: name,
                bytes,
                millis,
            },
        );
        let act = match request.kind {
            ClaimKind::Fetch => BoardAction::Fetch {
                key,
                command: command.unwrap_or_default(),
                readers,
                value,
            },
            _ => BoardAction::End { key, code, value },
        };
        let kept = self
            .contribute(member, |board| {
                self.held(member, id)
                    .map(|_| (board.next_id(), Some(act.clone())))
            })
            .await?;
        file.keep().context("can't keep the value")?;
        self.end_claim(id);
        Ok(kept)
    }

    /// The file of a kept output, once the reading is recorded.
    pub async fn value(
        &self,
        member: &BoardClient,
        id: u32,
    ) -> Result<tokio::fs::File, RequestError> {
        let name = self.contribute(member, |board| {
            match board
                .get(id)
                .filter(|kept| may_read(kept, member.by()))
                .map(|kept| &kept.act)
            {
                Some(BoardAction::Fetch { key, value, .. })
                    if board.entry(key).is_some_and(|entry| entry.id == id) =>
                {
                    let reads = Reads {
                        entries: [(key.clone(), id)].into(),
                        ..Reads::default()
                    };
                    Ok((value.file.clone(), board.reading(member.by(), reads)))
                }
                Some(BoardAction::End { value, .. }) => Ok((value.file.clone(), None)),
                _ => Err(RequestError::Refused(
                    "there is no such value for you; it may have just been expired".into(),
                )),
            }
        });
        let path = self.project.layout().values(&member.goal).join(name.await?);
        Ok(tokio::fs::File::open(path)
            .await
            .context("the kept value is lost; a person can `gatework board expire` it")?)
    }
}

/// Goes back to the scheduler when it is dropped.
struct Borrowed(
    tokio::sync::mpsc::UnboundedSender<Message>,
    Option<HeldLocks>,
);

impl Drop for Borrowed {
    fn drop(&mut self) {
        if let Some(hold) = self.1.take() {
            drop(self.0.send(Message::GiveBack(hold)));
        }
    }
}

fn resource(member: &BoardClient, request: &ClaimRequest) -> Resource {
    let (goal, key) = (member.goal.clone(), request.key.clone());
    match (request.kind, &member.desk) {
        (ClaimKind::Lock, Some(desk)) if desk.plan.nodes[desk.index].locks.contains(&key) => {
            Resource::Inner(goal, desk.author.clone(), key)
        }
        (ClaimKind::Lock, _) => Resource::Lock(key),
        (kind, _) => Resource::Of(goal, kind, key),
    }
}

/// What a claim comes to, now that nobody else holds it.
fn turn(
    board: &Board,
    member: &BoardClient,
    request: &ClaimRequest,
    claim: u64,
) -> Result<(ClaimStatus, Option<BoardAction>), RequestError> {
    let (key, by) = (request.key.clone(), member.by());
    let earlier = match request.kind {
        ClaimKind::Fetch => board.entry(&key),
        ClaimKind::Once => board.once(&key),
        ClaimKind::Lock => None,
    };
    let Some(earlier) = earlier else {
        let command = request.command.clone().ok_or_else(|| {
            RequestError::Refused(format!(
                "nothing is kept as `{key}`; give the command after `--`"
            ))
        })?;
        let act = if request.kind == ClaimKind::Lock {
            BoardAction::Lock { name: key, command }
        } else {
            BoardAction::Begin { key, command }
        };
        board.has_room(by, &act)?;
        return Ok((
            ClaimStatus::Yours { claim },
            (request.kind != ClaimKind::Fetch).then_some(act),
        ));
    };
    let kept = |value, code| {
        Ok((
            ClaimStatus::Kept {
                value,
                code,
                by: name_of(&earlier.by).into(),
            },
            None,
        ))
    };
    match &earlier.act {
        _ if !may_read(earlier, by) => Err(RequestError::Refused(format!(
            "the entry `{key}` is not for this node"
        ))),
        BoardAction::Fetch { .. } => kept(Some(earlier.id), 0),
        BoardAction::End { code, .. } => kept(Some(earlier.id), *code),
        BoardAction::Resolve { .. } => kept(None, 0),
        _ => {
            let word = gatework_core::text::shell_word(&key);
            let text = format!(
                "did `{key}` happen? {} began it, and was cut off. Say so with `{RESOLVE} {word} done --goal {}`, or with `again` in place of `done`",
                name_of(&earlier.by),
                member.goal
            );
            let is_asked = by.is_none_or(|by| {
                board
                    .call_activity(by)
                    .question
                    .is_some_and(|(_, asked)| asked.contains(&text))
            });
            let reason = format!("only a person can settle this: {text}");
            Ok((
                ClaimStatus::Unknown { reason },
                (!is_asked).then_some(BoardAction::Question {
                    text,
                    once: Some(key),
                }),
            ))
        }
    }
}

/// Masks secrets on the way. The file is removed unless it is kept.
async fn write(
    member: &BoardClient,
    folder: PathBuf,
    output: impl Stream<Item = anyhow::Result<Bytes>>,
) -> Result<(tempfile::TempPath, u64), RequestError> {
    const FAILED: &str = "can't store the value";
    gatework_sandbox::disk::create_in_state(&folder).context(FAILED)?;
    let (file, path) = tempfile::Builder::new()
        .prefix("value-")
        .rand_bytes(12)
        .tempfile_in(folder)
        .context(FAILED)?
        .into_parts();
    let (mut file, mut output, mut pending, mut bytes) = (
        tokio::fs::File::from_std(file),
        std::pin::pin!(output),
        Vec::new(),
        0,
    );
    loop {
        let chunk = member
            .ended
            .run_until_cancelled(output.next())
            .await
            .context("the attempt has ended")?
            .transpose()?;
        pending.extend_from_slice(chunk.as_deref().unwrap_or_default());
        let masked = member.secrets.mask_stream(&mut pending, chunk.is_none());
        bytes += masked.len() as u64;
        if bytes > MAX_VALUE_BYTES {
            return Err(RequestError::Invalid(format!(
                "the value is past the limit of {} GiB",
                MAX_VALUE_BYTES >> 30
            )));
        }
        file.write_all(&masked).await.context(FAILED)?;
        if chunk.is_none() {
            file.flush().await.context(FAILED)?;
            // The file, its goal's folder, the folder of all boards, and the state folder.
            let named_in = Vec::from_iter(path.ancestors().take(4).map(PathBuf::from));
            blocking(move || sync_all(&named_in))
                .await
                .context(FAILED)?;
            return Ok((path, bytes));
        }
    }
}
