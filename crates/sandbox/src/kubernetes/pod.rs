//! Runs commands in a Job's pod through `exec`, and notices when the pod is lost meanwhile.

use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::Api;
use kube::api::AttachParams;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;

use super::manifest::{HELPER, WORK};
use super::namespace::Namespace;
use super::pod_watch::{PodState, PodWatch};
use super::shell_line::{LINE_RUNNER, ShellLine};
use super::status::{self, PodPhase};
use crate::TransientError;
use crate::archive::BUFFER_BYTES;
use crate::retry::transient;

/// After a command has broken off, the pod's status may take this long to say why.
const STATUS_DELAY: Duration = Duration::from_secs(5);
/// The time that a script of gatework's own gets.
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(60);

pub type ExecInput<'a> = &'a mut (dyn AsyncRead + Send + Unpin);
pub type ExecOutput<'a> = &'a mut (dyn AsyncWrite + Send + Unpin);

/// The pod of one Job, which is watched for as long as a clone of this exists.
#[derive(Clone)]
pub struct Pod {
    pub namespace: Namespace,
    pub job_uid: String,
    watch: PodWatch,
}

#[derive(Debug, thiserror::Error)]
#[error("a command ran out of memory, which ended its container")]
pub struct OutOfMemory;

impl Pod {
    /// Starts to watch for the Job's pod, which need not exist yet.
    pub fn of_job(namespace: Namespace, job_uid: String) -> Self {
        let watch = PodWatch::start(namespace.clone(), job_uid.clone());
        Self {
            namespace,
            job_uid,
            watch,
        }
    }

    pub fn name(&self) -> String {
        self.watch.state.borrow().name.clone()
    }

    pub fn phase(&self) -> PodPhase {
        self.watch.state.borrow().phase.clone()
    }

    pub fn image_id(&self, container: &str) -> String {
        status::image_id(&self.watch.state.borrow().status, container).into()
    }

    /// Returns a receiver that can wait for the pod's state to change.
    pub fn subscribe(&self) -> watch::Receiver<PodState> {
        self.watch.state.clone()
    }

    /// Runs a command in the sandbox's image, and returns its exit code.
    pub async fn run(
        &self,
        line: ShellLine<'_>,
        input: Option<ExecInput<'_>>,
        output: ExecOutput<'_>,
        errors: ExecOutput<'_>,
    ) -> Result<i32> {
        let line = line.to_string();
        let mut no_input = tokio::io::empty();
        let mut input = line.as_bytes().chain(input.unwrap_or(&mut no_input));
        self.exec(WORK, &LINE_RUNNER, Some(&mut input), output, errors)
            .await
    }

    /// Runs a script of gatework's own, and returns what it printed. Such a script fails only when
    /// its container is going away, so any failure is transient.
    pub async fn run_script(
        &self,
        container: &str,
        script: &str,
        arguments: &[&str],
    ) -> Result<String> {
        let argv = [&["/bin/sh", "-c", script, "sh"], arguments].concat();
        let mut output = Vec::new();
        let mut errors = Vec::new();
        let exec = self.exec(container, &argv, None, &mut output, &mut errors);
        let cause = match tokio::time::timeout(SCRIPT_TIMEOUT, exec).await {
            Ok(Ok(0)) => return Ok(String::from_utf8_lossy(&output).into()),
            Ok(Ok(code)) => {
                let errors = String::from_utf8_lossy(&errors);
                format!("exit code {code}: {}", errors.trim())
            }
            Ok(Err(error)) => return Err(error),
            Err(_) => "timed out".into(),
        };
        let error = transient(format!("the pod stopped answering ({cause})"));
        Err(self.loss_or(container, error).await)
    }

    /// Runs a command in a container, and returns its exit code. The cluster logs `argv`.
    pub async fn exec(
        &self,
        container: &str,
        argv: &[&str],
        input: Option<ExecInput<'_>>,
        output: ExecOutput<'_>,
        errors: ExecOutput<'_>,
    ) -> Result<i32> {
        // A lost node leaves the connection open, so only the watch can end the command then.
        let result = tokio::select! {
            biased;
            error = self.until_lost(container) => return Err(error),
            result = self.exec_unwatched(container, argv, input, output, errors) => result,
        };
        match result {
            Err(error) if error.is::<TransientError>() => Err(self.loss_or(container, error).await),
            Ok(127) if container == HELPER => Err(anyhow!(
                "the `helper_image` lacks a program such as `tar` or `nc`; it must be BusyBox"
            )),
            result => result,
        }
    }

    /// Returns why the container was lost if the pod's status says so within a moment, and `error`
    /// otherwise.
    pub async fn loss_or(&self, container: &str, error: anyhow::Error) -> anyhow::Error {
        tokio::time::timeout(STATUS_DELAY, self.until_lost(container))
            .await
            .unwrap_or(error)
    }

    /// Returns once the container can't be used any more. The helper container goes on when the
    /// work runs out of memory.
    async fn until_lost(&self, container: &str) -> anyhow::Error {
        let mut state = self.subscribe();
        loop {
            match &state.borrow_and_update().phase {
                PodPhase::Lost(reason) => return transient(reason),
                PodPhase::OutOfMemory if container == WORK => return OutOfMemory.into(),
                _ => {}
            }
            if state.changed().await.is_err() {
                return anyhow!("the pod's watch has ended");
            }
        }
    }

    async fn exec_unwatched(
        &self,
        container: &str,
        argv: &[&str],
        input: Option<ExecInput<'_>>,
        output: ExecOutput<'_>,
        errors: ExecOutput<'_>,
    ) -> Result<i32> {
        let namespace = &self.namespace;
        let pods = Api::<core::v1::Pod>::namespaced(namespace.client.clone(), &namespace.name);
        let params = AttachParams::default()
            .container(container)
            .stdin(input.is_some())
            .max_stdin_buf_size(BUFFER_BYTES)
            .max_stdout_buf_size(BUFFER_BYTES);
        let name = self.name();
        let request = pods.exec(&name, argv.iter().copied(), &params);
        let mut process = namespace.send(request).await?;

        let stdin = process.stdin();
        let send_input = async {
            if let (Some(input), Some(mut stdin)) = (input, stdin) {
                tokio::io::copy(input, &mut stdin).await?;
                stdin.shutdown().await?;
            }
            // The command is over when its output ends, and not when its input does.
            std::future::pending::<std::io::Result<()>>().await
        };
        let receive_output = futures_util::future::try_join(
            copy_to_end(process.stdout(), output),
            copy_to_end(process.stderr(), errors),
        );
        tokio::select! {
            sent = send_input => sent?,
            received = receive_output => {
                received?;
            }
        }

        let broken = || transient("the connection to the pod broke");
        let status = process.take_status().ok_or_else(broken)?;
        exit_code(status.await.ok_or_else(broken)?)
    }
}

async fn copy_to_end(
    from: Option<impl AsyncRead + Unpin>,
    to: ExecOutput<'_>,
) -> std::io::Result<()> {
    if let Some(mut from) = from {
        tokio::io::copy(&mut from, to).await?;
    }
    Ok(())
}

/// Reads the status with which the API server ends an `exec`.
fn exit_code(status: Status) -> Result<i32> {
    if status.status.as_deref() == Some("Success") {
        return Ok(0);
    }
    let causes = status.details.and_then(|details| details.causes);
    let code = causes
        .unwrap_or_default()
        .into_iter()
        .find(|cause| cause.reason.as_deref() == Some("ExitCode"))
        .and_then(|cause| cause.message?.parse().ok());
    code.ok_or_else(|| {
        let message = status.message.unwrap_or_default();
        transient(format!("the pod ran no command ({message})"))
    })
}
