//! Keeps what the command of a `fetch` or a `once` printed, and hands it out again.

use std::path::PathBuf;
use std::pin::pin;

use anyhow::Context;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use gatework_core::board::{Board, ClaimKind, MAX_VALUE_BYTES, may_read};
use gatework_core::record::{BoardAction, Reads, StoredOutput};
use gatework_git::sync_all;
use gatework_sandbox::disk::create_in_state;
use tempfile::TempPath;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;

use super::claims::HeldClaim;
use super::{BoardClient, BoardService};
use crate::RequestError;
use crate::blocking::blocking;
use crate::wire::ClaimRequest;

const CANT_STORE: &str = "can't store the value";

/// A value that is on the disk. Its file is removed unless `path` is kept.
struct WrittenValue {
    path: TempPath,
    bytes: u64,
}

impl BoardService {
    /// Ends a claim with its command's output. Returns the id of the contribution that keeps it.
    pub async fn keep(
        &self,
        client: &BoardClient,
        claim: u64,
        exit_code: i32,
        output: impl Stream<Item = anyhow::Result<Bytes>>,
    ) -> Result<u32, RequestError> {
        let HeldClaim { request, since } = self.claims.held_by(client, claim)?;
        let ClaimRequest {
            kind,
            key,
            command,
            readers,
            ..
        } = request;
        if kind == ClaimKind::Lock || kind == ClaimKind::Fetch && exit_code != 0 {
            return Err(RequestError::Invalid(
                "only a `once`, or a `fetch` that succeeded, keeps its output".into(),
            ));
        }
        let millis = since.elapsed().as_millis() as u64;
        let written =
            write_value(client, self.project.layout().values(&client.goal), output).await?;
        let value = StoredOutput {
            file: written
                .path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            bytes: written.bytes,
            millis,
        };
        let action = match kind {
            ClaimKind::Fetch => BoardAction::Fetch {
                key,
                command: command.unwrap_or_default(),
                readers,
                value,
            },
            _ => BoardAction::End {
                key,
                code: exit_code,
                value,
            },
        };
        let id = self.contribute(client, |board| {
            // The claim may have ended while the output came in.
            self.claims.held_by(client, claim)?;
            Ok((board.next_id(), Some(action.clone())))
        });
        let id = id.await?;
        written.path.keep().context("can't keep the value")?;
        self.claims.end(claim);
        Ok(id)
    }

    /// Opens the output that a contribution keeps, once it is recorded that the client has read it.
    pub async fn open_value(&self, client: &BoardClient, id: u32) -> Result<File, RequestError> {
        let name = self
            .contribute(client, |board| read_value(board, client, id))
            .await?;
        let file = File::open(self.project.layout().values(&client.goal).join(name)).await;
        Ok(file.context("the kept value is lost; a person can `gatework board expire` it")?)
    }
}

/// Returns the name of the value's file, and the action that records its reading.
fn read_value(
    board: &Board,
    client: &BoardClient,
    id: u32,
) -> Result<(String, Option<BoardAction>), RequestError> {
    let readable = board.get(id).filter(|kept| may_read(kept, client.author()));
    match readable.map(|kept| &kept.action) {
        Some(BoardAction::Fetch { key, value, .. })
            if board.entry(key).is_some_and(|entry| entry.id == id) =>
        {
            let reads = Reads {
                entries: [(key.clone(), id)].into(),
                ..Reads::default()
            };
            Ok((
                value.file.clone(),
                board.record_reads(client.author(), reads),
            ))
        }
        Some(BoardAction::End { value, .. }) => Ok((value.file.clone(), None)),
        _ => Err(RequestError::Refused(
            "there is no such value for you; it may have just been expired".into(),
        )),
    }
}

/// Writes the output to a new file in `folder`, with secrets masked on the way.
async fn write_value(
    client: &BoardClient,
    folder: PathBuf,
    output: impl Stream<Item = anyhow::Result<Bytes>>,
) -> Result<WrittenValue, RequestError> {
    create_in_state(&folder).context(CANT_STORE)?;
    let created = tempfile::Builder::new()
        .prefix("value-")
        .rand_bytes(12)
        .tempfile_in(folder);
    let (file, path) = created.context(CANT_STORE)?.into_parts();
    let mut file = File::from_std(file);
    let mut output = pin!(output);
    let mut unmasked = Vec::new();
    let mut bytes = 0;
    let mut is_end = false;
    while !is_end {
        let next = client.ended.run_until_cancelled(output.next()).await;
        match next.context("the attempt has ended")? {
            Some(chunk) => unmasked.extend_from_slice(&chunk?),
            None => is_end = true,
        }
        let masked = client.secrets.mask_stream(&mut unmasked, is_end);
        bytes += masked.len() as u64;
        if bytes > MAX_VALUE_BYTES {
            return Err(RequestError::Invalid(format!(
                "the value is past the limit of {} GiB",
                MAX_VALUE_BYTES >> 30
            )));
        }
        file.write_all(&masked).await.context(CANT_STORE)?;
    }
    file.flush().await.context(CANT_STORE)?;
    // These are the file, its goal's folder, the folder of all boards, and the state folder.
    let to_sync: Vec<PathBuf> = path.ancestors().take(4).map(PathBuf::from).collect();
    blocking(move || sync_all(&to_sync))
        .await
        .context(CANT_STORE)?;
    Ok(WrittenValue { path, bytes })
}
