//! Takes a `fetch`, `once` or `lock` claim on the board, and prints the result. The command runs
//! only if the daemon grants the claim. Otherwise the result is what an earlier caller left.

mod holder;

use std::fs::File;
use std::io::{Read, Seek, Write};

use anyhow::Context;
use futures_util::StreamExt;
use gatework_core::board::ClaimKind;
use gatework_core::pipeline::Command;
use gatework_core::text::clean_line;
use gatework_daemon::wire::{ClaimRequest, ClaimStatus, ErrorKind, Failure};
use http_body_util::BodyExt;
use hyper::Method;

use super::connection::{DAEMON_GONE, empty_body, json_body};
use super::json_pointer::JsonPointer;
use super::{BoardConnection, ReplyLines, lines};
use holder::ClaimHolder;

/// This variable lists the ids of the claims that a command runs under.
const HELD_CLAIMS_VARIABLE: &str = "GATEWORK_CLAIMS";

pub struct ClaimedCommand {
    pub kind: ClaimKind,
    pub key: String,
    /// A `fetch` with no command only reads what is stored.
    pub command: Option<Command>,
    /// If this isn't empty, no other nodes may read what is fetched.
    pub readers: Vec<String>,
    /// A JSON Pointer to the part of the fetched value that is printed.
    pub select: Option<String>,
}

pub struct ClaimStreams {
    pub inherits_stdin: bool,
    pub stdout: File,
    /// This gets the command's errors and gatework's own messages.
    pub stderr: File,
}

struct ClaimOutcome {
    exit_code: i32,
    /// The id of a stored value that is still to be printed.
    value: Option<u32>,
}

impl ClaimedCommand {
    /// Returns the command's exit code, whether it ran now or for an earlier caller. Returns `None`
    /// if a person must first say whether an earlier run happened.
    pub async fn run(
        &self,
        board: &BoardConnection,
        streams: &ClaimStreams,
    ) -> Result<Option<i32>, Failure> {
        let pointer = match &self.select {
            Some(pointer) => Some(JsonPointer::parse(pointer).map_err(invalid)?),
            None => None,
        };
        // The claim lasts only while this reply stays open.
        let mut statuses = self.request_claim(board).await?;
        let Some(outcome) = self.wait_for_outcome(board, streams, &mut statuses).await? else {
            return Ok(None);
        };
        if let Some(id) = outcome.value {
            let value = download_value(board, id).await?;
            match pointer {
                Some(pointer) => {
                    let selected = pointer.select(value).map_err(invalid)? + "\n";
                    streams.print(selected.as_bytes())?;
                }
                None => streams.print(value)?,
            }
        }
        Ok(Some(outcome.exit_code))
    }

    async fn request_claim(&self, board: &BoardConnection) -> Result<ReplyLines, Failure> {
        let held = held_claims();
        let request = ClaimRequest {
            kind: self.kind,
            key: self.key.clone(),
            command: self.command.as_ref().map(ToString::to_string),
            readers: self.readers.clone(),
            within: held.split(' ').filter_map(|id| id.parse().ok()).collect(),
        };
        let body = json_body(&request)?;
        let reply = board.send(Method::POST, "/board/claims", "", body).await?;
        Ok(lines::split(reply))
    }

    /// Follows the claim's status, and runs the command if the claim is granted.
    async fn wait_for_outcome(
        &self,
        board: &BoardConnection,
        streams: &ClaimStreams,
        statuses: &mut ReplyLines,
    ) -> Result<Option<ClaimOutcome>, Failure> {
        let key = &self.key;
        while let Some(line) = statuses.next().await {
            let Ok(status) = serde_json::from_str(&line) else {
                continue;
            };
            match status {
                ClaimStatus::Waiting { holder } => {
                    streams.print_message(&format!("waiting for `{key}`, which {holder} has"));
                }
                ClaimStatus::Refused { reason } => {
                    return Err(Failure::new(ErrorKind::Refused, reason));
                }
                ClaimStatus::Trouble { reason } => return Err(trouble(board, reason)),
                ClaimStatus::Unknown { reason } => {
                    streams.print_message(&reason);
                    return Ok(None);
                }
                ClaimStatus::Kept { value, code, by } => {
                    let outcome = ClaimOutcome {
                        exit_code: code,
                        value,
                    };
                    if self.kind == ClaimKind::Once {
                        streams.print_message(&why_not_repeated(key, &outcome, &by));
                    }
                    return Ok(Some(outcome));
                }
                ClaimStatus::Yours { claim } => {
                    let holder = ClaimHolder {
                        id: claim,
                        claimed: self,
                        board,
                        streams,
                    };
                    return holder.run_command(statuses).await.map(Some);
                }
            }
        }
        Err(trouble(board, DAEMON_GONE.into()))
    }
}

impl ClaimStreams {
    fn print_message(&self, text: &str) {
        let _ = writeln!(&self.stderr, "gatework: {}", clean_line(text));
    }

    /// Copies a value to standard output. A reader that has gone away is no error.
    fn print(&self, mut value: impl Read) -> anyhow::Result<()> {
        match std::io::copy(&mut value, &mut &self.stdout) {
            Ok(_) => Ok(()),
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
            Err(error) => Err(error).context("can't write the value"),
        }
    }
}

fn why_not_repeated(key: &str, outcome: &ClaimOutcome, run_by: &str) -> String {
    match outcome.value {
        None => format!("a person has said that `{key}` happened, so it isn't repeated"),
        Some(_) => format!(
            "`{key}` was run by {run_by}, with exit code {}, and isn't repeated",
            outcome.exit_code
        ),
    }
}

/// Downloads a stored value into a temporary file, so that nothing is printed if it is cut off.
async fn download_value(board: &BoardConnection, id: u32) -> Result<File, Failure> {
    let path = format!("/board/values/{id}");
    let mut body = board.send(Method::GET, &path, "", empty_body()).await?;
    let mut file = tempfile::tempfile().context("can't make a temporary file")?;
    while let Some(frame) = body.frame().await {
        let frame = frame
            .context(DAEMON_GONE)
            .map_err(|error| board.note_if_trouble(error.into()))?;
        file.write_all(&frame.into_data().unwrap_or_default())
            .context("can't write a temporary file")?;
    }
    file.rewind().context("can't read a temporary file")?;
    Ok(file)
}

/// Returns the ids of the claims that this process runs under, separated by spaces.
fn held_claims() -> String {
    std::env::var(HELD_CLAIMS_VARIABLE).unwrap_or_default()
}

fn invalid(reason: String) -> Failure {
    Failure::new(ErrorKind::Invalid, reason)
}

fn trouble(board: &BoardConnection, reason: String) -> Failure {
    board.note_if_trouble(Failure::new(ErrorKind::Trouble, reason))
}
