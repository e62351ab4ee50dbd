//! Runs a command under a `fetch`, `once` or `lock`, as a child of this process.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::Context;
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::Method;
use hyper::body::Frame;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use super::{BoardConnection, GONE, Lines, Reaper, payload, pointer};
use gatework_core::board::{ClaimKind, ClaimRequest, ClaimStatus, MAX_VALUE_BYTES};
use gatework_core::pipeline::Command;
use gatework_core::text::clean_line;
use gatework_daemon::api::{Ended, ErrorKind, Failure};

/// Lists the claims that a command runs under.
const HELD_VARIABLE: &str = "GATEWORK_CLAIMS";
/// Of what a `once` printed, for those who come after.
const ONCE_BYTES: u64 = 1 << 20;
/// Between asking a command to end and killing it.
const GRACE: Duration = Duration::from_secs(5);

pub struct Claimed {
    pub kind: ClaimKind,
    pub key: String,
    pub command: Option<Command>,
    pub readers: Vec<String>,
    /// A JSON Pointer into what was fetched.
    pub select: Option<String>,
}

pub struct Streams {
    pub has_input: bool,
    pub out: File,
    /// For the command's errors, and for what gatework has to say.
    pub err: File,
}

impl Claimed {
    /// Returns the exit code of the command, whenever it ran. None where a person must say whether it did.
    pub async fn run(
        &self,
        door: &BoardConnection,
        streams: &Streams,
    ) -> Result<Option<i32>, Failure> {
        let steps = self
            .select
            .as_deref()
            .map(pointer::parse)
            .transpose()
            .map_err(|reason| Failure::new(ErrorKind::Invalid, reason))?;
        let held = std::env::var(HELD_VARIABLE).unwrap_or_default();
        let request = ClaimRequest {
            kind: self.kind,
            key: self.key.clone(),
            command: self.command.as_ref().map(ToString::to_string),
            readers: self.readers.clone(),
            within: held.split(' ').filter_map(|id| id.parse().ok()).collect(),
        };
        let body = payload(serde_json::to_vec(&request).context("can't write the request")?);
        let mut lines = Lines::new(door.send(Method::POST, "/board/claims", "", body).await?);
        let (value, code) = 'turn: loop {
            let text = lines
                .next()
                .await
                .ok_or_else(|| door.noted(Failure::new(ErrorKind::Trouble, GONE)))?;
            for turn in text
                .lines()
                .filter_map(|line| serde_json::from_str(line).ok())
            {
                match turn {
                    ClaimStatus::Waiting { holder } => {
                        streams.say(&format!("waiting for `{}`, which {holder} has", self.key))
                    }
                    ClaimStatus::Refused { reason } => {
                        return Err(Failure::new(ErrorKind::Refused, reason));
                    }
                    ClaimStatus::Trouble { reason } => {
                        return Err(door.noted(Failure::new(ErrorKind::Trouble, reason)));
                    }
                    ClaimStatus::Unknown { reason } => {
                        streams.say(&reason);
                        return Ok(None);
                    }
                    ClaimStatus::Kept { value, code, by } => {
                        if self.kind == ClaimKind::Once && value.is_none() {
                            streams.say(&format!(
                                "a person has said that `{}` happened, so it isn't repeated",
                                self.key
                            ));
                        } else if self.kind == ClaimKind::Once {
                            streams.say(&format!(
                                "`{}` was run by {by}, with exit code {code}, and isn't repeated",
                                self.key
                            ));
                        }
                        break 'turn (value, code);
                    }
                    ClaimStatus::Yours { claim } => {
                        break 'turn self
                            .execute(door, streams, (claim, &held), &mut lines)
                            .await?;
                    }
                }
            }
        };
        if let Some(id) = value {
            deliver(door, id, steps, streams).await?;
        }
        Ok(Some(code))
    }

    /// Returns the value that is still to be printed, and the exit code.
    async fn execute(
        &self,
        door: &BoardConnection,
        streams: &Streams,
        (claim, held): (u64, &str),
        lines: &mut Lines,
    ) -> Result<(Option<u32>, i32), Failure> {
        let route = format!("/board/claims/{claim}");
        let release = async |query| {
            door.json::<Ended>(Method::DELETE, &route, query, payload(Vec::new()))
                .await
        };
        let spawned = self.spawn(streams, format!("{held} {claim}"));
        let (mut child, mut output, warden) = match spawned {
            Ok(spawned) => spawned,
            Err(error) => {
                streams.say(&format!("{error:#}"));
                return release("started=false").await.map(|_| (None, 127));
            }
        };
        let is_lost = tokio::select! {
            biased;
            _ = child.wait() => false,
            () = async { while lines.next().await.is_some() {} } => true,
        };
        if is_lost && self.kind == ClaimKind::Lock {
            let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
            let _ = pid.map(|pid| kill_process(pid, Signal::TERM));
            let _ = tokio::time::timeout(GRACE, child.wait()).await;
            let reason = format!(
                "the lock `{}` was lost with the daemon, so the command was ended",
                self.key
            );
            return Err(door.noted(Failure::new(ErrorKind::Trouble, reason)));
        }
        let status = child.wait().await;
        if status.as_ref().is_ok_and(|status| status.code().is_some()) {
            warden.dismiss()
        } else {
            drop(warden)
        }
        let status: ExitStatus = status.context("can't wait for the command")?;
        let code = status.code().unwrap_or(128 + status.signal().unwrap_or(0));
        if is_lost {
            output.rewind().context("can't read the output")?;
            if self.select.is_none() {
                streams.copy(output)?;
            }
            let reason = format!(
                "the command exited with {code}, but the daemon had stopped, so nothing is kept as `{}`",
                self.key
            );
            return Err(door.noted(Failure::new(ErrorKind::Trouble, reason)));
        }
        let size = output.metadata().context("can't read the output")?.len();
        let limit = match (self.kind, status.code()) {
            (ClaimKind::Fetch, Some(0)) if size > MAX_VALUE_BYTES => {
                return Err(Failure::new(
                    ErrorKind::TooLarge,
                    format!(
                        "the value is past the limit of {} GiB",
                        MAX_VALUE_BYTES >> 30
                    ),
                ));
            }
            (ClaimKind::Fetch, Some(0)) => Some(size),
            (ClaimKind::Once, Some(_)) => {
                if size > ONCE_BYTES {
                    streams.say(&format!(
                        "later callers get only the first {} MiB of this output",
                        ONCE_BYTES >> 20
                    ));
                }
                Some(size.min(ONCE_BYTES))
            }
            _ => None,
        };
        let ended = match limit {
            Some(limit) => {
                output.rewind().context("can't read the output")?;
                let file =
                    tokio::fs::File::from_std(output.try_clone().context("can't read the output")?)
                        .take(limit);
                let body = StreamBody::new(
                    ReaderStream::with_capacity(file, 256 << 10).map_ok(Frame::data),
                )
                .boxed_unsync();
                door.json::<Ended>(Method::PUT, &route, &format!("exit_code={code}"), body)
                    .await
            }
            None => release("").await,
        };
        // The first to fetch reads it back, so that it gets the very bytes that the others do.
        if self.kind == ClaimKind::Fetch && limit.is_some() {
            return Ok((ended?.value, code));
        }
        output.rewind().context("can't read the output")?;
        streams.copy(output)?;
        ended.map(|_| (None, code))
    }

    fn spawn(
        &self,
        streams: &Streams,
        held: String,
    ) -> anyhow::Result<(tokio::process::Child, File, Reaper)> {
        let argv = self.command.as_ref().map(Command::argv).unwrap_or_default();
        let (program, arguments) = argv.split_first().context("there is no command")?;
        let (mut command, output) = (
            tokio::process::Command::new(program),
            tempfile::tempfile().context("can't make a temporary file")?,
        );
        let warden = Reaper::post()?;
        let stdout = if self.kind == ClaimKind::Lock {
            &streams.out
        } else {
            &output
        };
        command
            .args(arguments)
            .env(HELD_VARIABLE, held)
            .env(&warden.variable, "1")
            .stdout(stdout.try_clone()?)
            .stderr(streams.err.try_clone()?);
        command
            .stdin(if streams.has_input {
                Stdio::inherit()
            } else {
                Stdio::null()
            })
            .kill_on_drop(true);
        // Sooner than the warden, and also where the command clears its environment.
        #[cfg(target_os = "linux")]
        // SAFETY: it makes one system call, and allocates nothing.
        unsafe {
            command.pre_exec(|| {
                Ok(rustix::process::set_parent_process_death_signal(Some(
                    rustix::process::Signal::KILL,
                ))?)
            })
        };
        Ok((
            command
                .spawn()
                .with_context(|| format!("can't run `{program}`"))?,
            output,
            warden,
        ))
    }
}

/// By way of a file, so that a value that is cut off prints nothing.
async fn deliver(
    door: &BoardConnection,
    id: u32,
    steps: Option<Vec<String>>,
    streams: &Streams,
) -> Result<(), Failure> {
    let mut body = door
        .send(
            Method::GET,
            &format!("/board/values/{id}"),
            "",
            payload(Vec::new()),
        )
        .await?;
    let mut file = tempfile::tempfile().context("can't make a temporary file")?;
    while let Some(frame) = body.frame().await {
        let frame = frame
            .context(GONE)
            .map_err(|error| door.noted(error.into()))?;
        file.write_all(&frame.into_data().unwrap_or_default())
            .context("can't write a temporary file")?;
    }
    file.rewind().context("can't read a temporary file")?;
    match steps.map(|steps| pointer::select(&file, &steps)) {
        Some(selected) => streams.copy(
            (selected.map_err(|reason| Failure::new(ErrorKind::Invalid, reason))? + "\n")
                .as_bytes(),
        ),
        None => streams.copy(file),
    }
}

impl Streams {
    fn say(&self, text: &str) {
        let _ = writeln!(&self.err, "gatework: {}", clean_line(text));
    }

    fn copy(&self, mut from: impl Read) -> Result<(), Failure> {
        match std::io::copy(&mut from, &mut &self.out) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
                Err(anyhow::Error::from(error)
                    .context("can't write the value")
                    .into())
            }
            _ => Ok(()),
        }
    }
}
