//! Runs the command of a granted claim as a child of this process, and then ends the claim.

use std::fs::File;
use std::io::Seek;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt};
use gatework_core::board::{ClaimKind, MAX_VALUE_BYTES};
use gatework_daemon::wire::{EndedClaim, ErrorKind, Failure};
use http_body_util::{BodyExt, StreamBody};
use hyper::Method;
use hyper::body::Frame;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio_util::io::ReaderStream;

use super::{
    ClaimOutcome, ClaimStreams, ClaimedCommand, HELD_CLAIMS_VARIABLE, held_claims, trouble,
};
use crate::client::connection::{RequestBody, empty_body};
use crate::client::{BoardConnection, Reaper, ReplyLines};

/// Only this much of a `once` command's output is stored for later callers.
const MAX_ONCE_BYTES: u64 = 1 << 20;
const UPLOAD_CHUNK_BYTES: usize = 256 << 10;
/// A command that is asked to end has this long before it is killed.
const TERMINATION_GRACE: Duration = Duration::from_secs(5);
/// A shell gives the same exit code for a command that it can't start.
const NOT_STARTED_CODE: i32 = 127;
const UNREADABLE_OUTPUT: &str = "can't read the output";

pub struct ClaimHolder<'a> {
    pub id: u64,
    pub claimed: &'a ClaimedCommand,
    pub board: &'a BoardConnection,
    pub streams: &'a ClaimStreams,
}

struct ClaimProcess {
    reaper: Reaper,
    child: Child,
    /// This file gets the command's standard output. Under a `lock` it stays empty, because that
    /// output goes straight to the caller.
    output: File,
}

impl ClaimHolder<'_> {
    /// Runs the command. If `statuses` ends meanwhile, the claim was lost with the daemon.
    pub(super) async fn run_command(
        &self,
        statuses: &mut ReplyLines,
    ) -> Result<ClaimOutcome, Failure> {
        let mut process = match self.spawn() {
            Ok(process) => process,
            Err(error) => {
                self.streams.print_message(&format!("{error:#}"));
                self.release("started=false").await?;
                return Ok(ClaimOutcome {
                    exit_code: NOT_STARTED_CODE,
                    value: None,
                });
            }
        };
        let is_claim_lost = tokio::select! {
            biased;
            _ = process.child.wait() => false,
            () = async { while statuses.next().await.is_some() {} } => true,
        };
        if is_claim_lost && self.claimed.kind == ClaimKind::Lock {
            process.terminate().await;
            let reason = format!(
                "the lock `{}` was lost with the daemon, so the command was ended",
                self.claimed.key
            );
            return Err(trouble(self.board, reason));
        }

        let (status, output) = process.wait().await?;
        if is_claim_lost {
            if self.claimed.select.is_none() {
                self.print_output(output)?;
            }
            let reason = format!(
                "the command exited with {}, but the daemon had stopped, so nothing is kept as `{}`",
                exit_code(status),
                self.claimed.key
            );
            return Err(trouble(self.board, reason));
        }
        self.end_claim(status, output).await
    }

    fn spawn(&self) -> anyhow::Result<ClaimProcess> {
        let argv = match &self.claimed.command {
            Some(command) => command.argv(),
            None => Vec::new(),
        };
        let (program, arguments) = argv.split_first().context("there is no command")?;
        let output = tempfile::tempfile().context("can't make a temporary file")?;
        let reaper = Reaper::start()?;
        let stdin = if self.streams.inherits_stdin {
            Stdio::inherit()
        } else {
            Stdio::null()
        };
        let stdout = if self.claimed.kind == ClaimKind::Lock {
            &self.streams.stdout
        } else {
            &output
        };

        let mut command = Command::new(program);
        command
            .args(arguments)
            .env(
                HELD_CLAIMS_VARIABLE,
                format!("{} {}", held_claims(), self.id),
            )
            .env(&reaper.variable, "1")
            .stdin(stdin)
            .stdout(stdout.try_clone()?)
            .stderr(self.streams.stderr.try_clone()?)
            .kill_on_drop(true);
        // The kernel acts sooner than the reaper.
        gatework_platform::kill_when_parent_dies(command.as_std_mut());
        let child = command
            .spawn()
            .with_context(|| format!("can't run `{program}`"))?;
        Ok(ClaimProcess {
            reaper,
            child,
            output,
        })
    }

    /// Ends the claim, and stores the output for later callers if they are to get it.
    async fn end_claim(&self, status: ExitStatus, output: File) -> Result<ClaimOutcome, Failure> {
        let exit_code = exit_code(status);
        let stored_bytes = self.bytes_to_store(status, &output)?;
        let ended = match stored_bytes {
            Some(length) => {
                let body = upload_body(&output, length).context(UNREADABLE_OUTPUT)?;
                let query = format!("exit_code={exit_code}");
                self.send(Method::PUT, &query, body).await
            }
            None => self.release("").await,
        };

        if self.claimed.kind == ClaimKind::Fetch && stored_bytes.is_some() {
            // The first caller reads the value back, so that it gets the same bytes as later ones.
            let value = ended?.value;
            return Ok(ClaimOutcome { exit_code, value });
        }
        // The command has run, so its output is printed even if the claim couldn't be ended.
        self.print_output(output)?;
        ended?;
        Ok(ClaimOutcome {
            exit_code,
            value: None,
        })
    }

    /// Returns how much of the output is stored, or `None` if later callers get no result.
    fn bytes_to_store(&self, status: ExitStatus, output: &File) -> Result<Option<u64>, Failure> {
        let length = output.metadata().context(UNREADABLE_OUTPUT)?.len();
        match self.claimed.kind {
            ClaimKind::Fetch if status.success() => {
                if length > MAX_VALUE_BYTES {
                    let limit = MAX_VALUE_BYTES >> 30;
                    let reason = format!("the value is past the limit of {limit} GiB");
                    return Err(Failure::new(ErrorKind::TooLarge, reason));
                }
                Ok(Some(length))
            }
            ClaimKind::Once if status.code().is_some() => {
                if length > MAX_ONCE_BYTES {
                    let limit = MAX_ONCE_BYTES >> 20;
                    self.streams.print_message(&format!(
                        "later callers get only the first {limit} MiB of this output"
                    ));
                }
                Ok(Some(length.min(MAX_ONCE_BYTES)))
            }
            _ => Ok(None),
        }
    }

    /// Ends the claim without storing anything.
    async fn release(&self, query: &str) -> Result<EndedClaim, Failure> {
        self.send(Method::DELETE, query, empty_body()).await
    }

    async fn send(
        &self,
        method: Method,
        query: &str,
        body: RequestBody,
    ) -> Result<EndedClaim, Failure> {
        let path = format!("/board/claims/{}", self.id);
        self.board.send_for_json(method, &path, query, body).await
    }

    fn print_output(&self, mut output: File) -> anyhow::Result<()> {
        output.rewind().context(UNREADABLE_OUTPUT)?;
        self.streams.print(output)
    }
}

impl ClaimProcess {
    /// Waits for the command to end, and returns its status and its output.
    async fn wait(mut self) -> anyhow::Result<(ExitStatus, File)> {
        let status = self.child.wait().await;
        let status = status.context("can't wait for the command")?;
        // A command that exited by itself may have left a server running on purpose.
        if status.code().is_some() {
            self.reaper.disarm();
        }
        Ok((status, self.output))
    }

    /// Asks the command to end. Whatever still runs after that is killed when `self` is dropped.
    async fn terminate(&mut self) {
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process(pid, Signal::TERM);
        }
        let _ = tokio::time::timeout(TERMINATION_GRACE, self.child.wait()).await;
    }
}

fn upload_body(mut output: &File, length: u64) -> std::io::Result<RequestBody> {
    output.rewind()?;
    let file = tokio::fs::File::from_std(output.try_clone()?).take(length);
    let chunks = ReaderStream::with_capacity(file, UPLOAD_CHUNK_BYTES);
    Ok(StreamBody::new(chunks.map_ok(Frame::data)).boxed_unsync())
}

/// Returns the exit code, or 128 plus the number of the signal, as a shell does.
fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}
