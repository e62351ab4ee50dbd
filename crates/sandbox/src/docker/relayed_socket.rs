//! Offers a socket of this machine in a container that can't mount it. The relay runs over an `exec`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use bollard::container::LogOutput;
use bollard::exec::StartExecResults;
use bollard::models::ExecConfig;
use futures_util::TryStreamExt;
use gatework_core::sync::lock;
use gatework_core::text::last_words;
use tokio::sync::Notify;
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use super::container::{Container, IDLE_USER};
use super::errors::explain;
use crate::relay::OuterEnd;
use crate::shell::script_command;
use crate::virtual_machine::RelayedSocket;

/// The program's first start reads it through the file sharing, which may be slow.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// Dropping this ends the relay.
pub type RunningRelay = AbortOnDropHandle<()>;

impl Container {
    /// Returns once the socket is there.
    pub async fn relay(&self, socket: &RelayedSocket) -> Result<RunningRelay> {
        let config = ExecConfig {
            // As another user than the command, the relay gets none of the signals for that. The
            // socket must then be open to all.
            user: Some(format!("{IDLE_USER}:{IDLE_USER}")),
            cmd: Some(script_command(r#"umask 0; exec "$@""#, &socket.command)),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..ExecConfig::default()
        };
        let id = self.create_exec(config).await?;
        let started = self.docker.start_exec(&id, None).await.map_err(explain)?;
        let StartExecResults::Attached { output, input } = started else {
            bail!("the engine didn't attach to the relay");
        };

        let errors = Arc::new(Mutex::new(String::new()));
        let noted_errors = errors.clone();
        let frames = output.map_ok(move |chunk| match chunk {
            LogOutput::StdErr { message } => {
                keep_start(&mut lock(&noted_errors), &message);
                Default::default()
            }
            other => other.into_bytes(),
        });
        let frames = StreamReader::new(frames.map_err(std::io::Error::other));
        let inner_listens = Arc::new(Notify::new());
        let notified = inner_listens.clone();
        let outer = socket.outer.clone();
        let mut relay = AbortOnDropHandle::new(tokio::spawn(async move {
            let end = OuterEnd {
                socket: &outer,
                inner_listens: &notified,
            };
            let _ = end.run(tokio::io::join(frames, input)).await;
        }));
        tokio::select! {
            () = inner_listens.notified() => Ok(relay),
            () = tokio::time::sleep(START_TIMEOUT) => bail!("gatework didn't start in the container in time"),
            _ = &mut relay => bail!(
                "the gatework for Linux doesn't run in this image ({})",
                last_words(&lock(&errors))
            ),
        }
    }
}

/// Only what the relay prints before it listens is of interest, so the text stops growing.
fn keep_start(text: &mut String, printed: &[u8]) {
    if text.len() < 4096 {
        text.push_str(&String::from_utf8_lossy(printed));
    }
}
