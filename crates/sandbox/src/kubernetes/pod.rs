//! A Job's pod: watched for as long as it is used, and entered through `exec`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::StreamExt;
use k8s_openapi::api::core;
use kube::api::{AttachParams, DynamicObject};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::access::Namespace;
use super::manifest::{HELPER, WORK};
use super::status::{self, Phase};
use crate::TransientError;
use crate::archive::BUFFER;
use crate::handover::Handover;

/// How long after a command has broken off the pod's status may take to say why.
const HINDSIGHT: Duration = Duration::from_secs(5);
/// For a command that only looks.
const QUICK: Duration = Duration::from_secs(60);

/// Runs the first line of its input. The command of an `exec` is in its URL, which is logged.
const RUN_LINE: &str = "nl='\n'; IFS= read -r line && eval \"$line\"";

pub type Input<'a> = Option<&'a mut (dyn AsyncRead + Send + Unpin)>;
pub type Sink<'a> = &'a mut (dyn AsyncWrite + Send + Unpin);

#[derive(Clone)]
pub struct Pod {
    pub namespace: Namespace,
    /// The id of its Job.
    pub job: String,
    pub seen: watch::Receiver<Seen>,
    _watch: Arc<AbortOnDropHandle<()>>,
}

pub struct Seen {
    /// Empty while there is no pod.
    pub name: String,
    pub phase: Phase,
    pub status: Value,
}

/// A command for the sandbox's image.
pub struct Line<'a> {
    pub folder: &'a str,
    pub variables: &'a Handover,
    pub argv: &'a [String],
    /// A file for its input. With None, it gets what follows the line.
    pub input: Option<&'a str>,
}

#[derive(Debug, thiserror::Error)]
#[error("a command ran out of memory, which ended its container")]
pub struct OutOfMemory;

impl Pod {
    pub fn follow(namespace: Namespace, job: String) -> Self {
        let blank = Seen {
            name: String::new(),
            phase: Phase::Absent,
            status: Value::Null,
        };
        let (sender, seen) = watch::channel(blank);
        let watch = tokio::spawn(watch(namespace.clone(), job.clone(), sender));
        Self {
            namespace,
            job,
            seen,
            _watch: AbortOnDropHandle::new(watch).into(),
        }
    }

    pub fn name(&self) -> String {
        self.seen.borrow().name.clone()
    }

    pub fn image_id(&self, container: &str) -> String {
        status::image_id(&self.seen.borrow().status, container).into()
    }

    /// Returns once the container can't be used any more. The helper outlives the work's memory.
    async fn lost(&self, container: &str) -> anyhow::Error {
        let mut seen = self.seen.clone();
        loop {
            match &seen.borrow_and_update().phase {
                Phase::Lost(why) => return TransientError(why.clone()).into(),
                Phase::OutOfMemory if container == WORK => return OutOfMemory.into(),
                _ => {}
            }
            if seen.changed().await.is_err() {
                return anyhow!("the pod's watch has ended");
            }
        }
    }

    /// The error that the pod's status gives within a moment, or else this one.
    pub async fn in_hindsight(&self, container: &str, error: anyhow::Error) -> anyhow::Error {
        tokio::time::timeout(HINDSIGHT, self.lost(container))
            .await
            .unwrap_or(error)
    }

    /// Returns its exit code. A lost node leaves a connection open, so only the watch can end that.
    pub async fn exec(
        &self,
        container: &str,
        argv: &[&str],
        input: Input<'_>,
        output: Sink<'_>,
        errors: Sink<'_>,
    ) -> Result<i32> {
        let ended = tokio::select! {
            biased;
            error = self.lost(container) => return Err(error),
            ended = self.attached(container, argv, input, output, errors) => ended,
        };
        match ended {
            Err(error) if error.is::<TransientError>() => {
                Err(self.in_hindsight(container, error).await)
            }
            Ok(127) if container == HELPER => Err(anyhow!(
                "the `helper_image` lacks a program such as `tar` or `nc`; it must be BusyBox"
            )),
            ended => ended,
        }
    }

    async fn attached(
        &self,
        container: &str,
        argv: &[&str],
        input: Input<'_>,
        output: Sink<'_>,
        errors: Sink<'_>,
    ) -> Result<i32> {
        let pods =
            Api::<core::v1::Pod>::namespaced(self.namespace.client.clone(), &self.namespace.name);
        let streams = AttachParams::default()
            .container(container)
            .stdin(input.is_some());
        let streams = streams
            .max_stdin_buf_size(BUFFER)
            .max_stdout_buf_size(BUFFER);
        let mut process = self
            .namespace
            .ask(pods.exec(&self.name(), argv.iter().copied(), &streams))
            .await?;
        let (stdin, stdout, stderr) = (process.stdin(), process.stdout(), process.stderr());
        let feed = async {
            if let Some((input, mut stdin)) = input.zip(stdin) {
                tokio::io::copy(input, &mut stdin).await?;
                stdin.shutdown().await?;
            }
            std::future::pending::<std::io::Result<()>>().await
        };
        tokio::select! {
            fed = feed => fed?,
            drained = futures_util::future::try_join(drain(stdout, output), drain(stderr, errors)) => drop(drained?),
        }
        let broke = || TransientError("the connection to the pod broke".into());
        let status = process
            .take_status()
            .ok_or_else(broke)?
            .await
            .ok_or_else(broke)?;
        let causes = status
            .details
            .and_then(|details| details.causes)
            .unwrap_or_default();
        let code = causes
            .into_iter()
            .find(|cause| cause.reason.as_deref() == Some("ExitCode"));
        match code.and_then(|cause| cause.message?.parse().ok()) {
            _ if status.status.as_deref() == Some("Success") => Ok(0),
            Some(code) => Ok(code),
            None => Err(TransientError(format!(
                "the pod ran no command ({})",
                status.message.unwrap_or_default()
            ))
            .into()),
        }
    }

    pub async fn run(
        &self,
        line: Line<'_>,
        input: Input<'_>,
        output: Sink<'_>,
        errors: Sink<'_>,
    ) -> Result<i32> {
        let (line, mut nothing) = (line.to_string(), tokio::io::empty());
        let mut input = line.as_bytes().chain(input.unwrap_or(&mut nothing));
        self.exec(
            WORK,
            &["/bin/sh", "-c", RUN_LINE],
            Some(&mut input),
            output,
            errors,
        )
        .await
    }

    /// What a script of gatework's own prints. It fails only where its container is going.
    pub async fn ask(&self, container: &str, script: &str, arguments: &[&str]) -> Result<String> {
        let (argv, mut printed, mut errors) = (
            [&["/bin/sh", "-c", script, "sh"], arguments].concat(),
            Vec::new(),
            Vec::new(),
        );
        let why = match tokio::time::timeout(
            QUICK,
            self.exec(container, &argv, None, &mut printed, &mut errors),
        )
        .await
        {
            Ok(Ok(0)) => return Ok(String::from_utf8_lossy(&printed).into()),
            Ok(code) => format!(
                "exit code {}: {}",
                code?,
                String::from_utf8_lossy(&errors).trim()
            ),
            Err(_) => "timed out".into(),
        };
        Err(self
            .in_hindsight(
                container,
                TransientError(format!("the pod stopped answering ({why})")).into(),
            )
            .await)
    }
}

async fn drain(from: Option<impl AsyncRead + Unpin>, to: Sink<'_>) -> std::io::Result<()> {
    if let Some(mut from) = from {
        tokio::io::copy(&mut from, to).await?;
    }
    Ok(())
}

impl std::fmt::Display for Line<'_> {
    fn fmt(&self, line: &mut std::fmt::Formatter) -> std::fmt::Result {
        let quoted = |word: &str| {
            format!(
                "'{}'",
                word.replace('\'', r"'\''").replace('\n', r#"'"$nl"'"#)
            )
        };
        write!(line, "cd {}", quoted(self.folder))?;
        // `export` is built into the shell, so no process has these as its arguments.
        for (name, value) in &self.variables.carriers {
            write!(line, " && export {name}={}", quoted(value))?;
        }
        write!(line, " && exec")?;
        for word in self.variables.prefix.iter().chain(self.argv) {
            write!(line, " {}", quoted(word))?;
        }
        self.input
            .iter()
            .try_for_each(|file| write!(line, " < {}", quoted(file)))?;
        writeln!(line)
    }
}

/// The watcher resumes where it was, or lists again. A pod that is lost stays so.
async fn watch(namespace: Namespace, job: String, seen: watch::Sender<Seen>) {
    let query =
        watcher::Config::default().labels(&format!("batch.kubernetes.io/controller-uid={job}"));
    let mut events = watcher(namespace.api::<core::v1::Pod>(), query)
        .default_backoff()
        .boxed();
    let (mut name, mut is_listed) = (None, false);
    let mut is_ours = |pod: &DynamicObject| *name.get_or_insert(pod.name_any()) == pod.name_any();
    while let Some(event) = events.next().await {
        let is_deleted = matches!(event, Ok(watcher::Event::Delete(_)));
        let phase = match event {
            Ok(watcher::Event::Init) => {
                is_listed = false;
                continue;
            }
            Ok(
                watcher::Event::InitApply(mut pod)
                | watcher::Event::Apply(mut pod)
                | watcher::Event::Delete(mut pod),
            ) if is_ours(&pod) => {
                let status = pod.data["status"].take();
                let phase = status::phase(
                    &status,
                    is_deleted || pod.metadata.deletion_timestamp.is_some(),
                );
                seen.send_replace(Seen {
                    name: pod.name_any(),
                    phase: phase.clone(),
                    status,
                });
                is_listed = true;
                phase
            }
            Ok(watcher::Event::InitDone) if !is_listed && !seen.borrow().name.is_empty() => {
                status::phase(&Value::Null, true)
            }
            Err(
                watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error),
            ) => match namespace.explained(error) {
                error if error.is::<TransientError>() => continue,
                error => Phase::Broken(error.to_string()),
            },
            _ => continue,
        };
        seen.send_if_modified(|seen| std::mem::replace(&mut seen.phase, phase.clone()) != phase);
        if matches!(phase, Phase::Lost(_)) {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;
    use gatework_core::environment::Environment;

    /// Runs a line in this machine's shell, as a pod's would. Returns what it printed.
    fn run_here(line: &str) -> String {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", RUN_LINE])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut shell = command.spawn().unwrap();
        shell
            .stdin
            .take()
            .unwrap()
            .write_all(line.as_bytes())
            .unwrap();
        String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap()
    }

    #[test]
    fn a_line_sets_its_variables_with_no_value_in_an_argument() {
        let value = "hunter2 it's \"$nl\"\n`x`\n";
        let variables = Handover::new(&Environment::from([("KEY".into(), value.into())]), |_| {
            false
        });
        let argv = ["/bin/sh", "-c", r#"printf %s "$KEY""#].map(String::from);
        let line = Line {
            folder: "/",
            variables: &variables,
            argv: &argv,
            input: None,
        };
        let line = line.to_string();
        assert_eq!(run_here(&line), value);

        let arguments = run_here(&line.replacen(" && exec ", " && echo ", 1));
        assert!(
            arguments.contains("$KEY") && !arguments.contains("hunter2"),
            "{arguments}"
        );
    }
}
