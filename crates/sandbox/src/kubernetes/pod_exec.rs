//! The proxy for a command in an agent's pod: a process of gatework's that the supervisor runs in
//! the command's place. It copies the call's files there and back, and passes on input, output and
//! signals. Like any agent, it outlives a daemon that is killed.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use gatework_core::environment::{Environment, own_environment};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::access::ClusterAccess;
use super::call_files;
use super::manifest::WORK;
use super::pod::{OutOfMemory, Pod};
use super::shell_line::ShellLine;
use super::status::PodPhase;
use crate::TransientError;
use crate::agent::{CallFolder, ExchangeFile, RemoteFailure};
use crate::carriers::CarriedVariables;
use crate::layout::BIN;
use crate::proxy::RELAY_SUBCOMMAND;
use crate::relay::{self, OuterEnd};
use crate::retry::transient;
use crate::shell::script_command;
use crate::signals::{StopSignal, StopSignals};

/// The board's socket has this path in the pod.
pub const BOARD_SOCKET: &str = "/gatework/board.sock";
/// This variable holds the submitter's environment as JSON. The proxy needs that to find the
/// cluster, since its own environment is the agent's.
pub const SUBMITTER_VARIABLE: &str = "GATEWORK_SUBMITTER";

/// A pod that the watch hasn't found after this long is gone.
const FIND_POD_TIMEOUT: Duration = Duration::from_secs(15);
/// A shell gives these exit codes for a command that SIGINT or SIGKILL ended.
const INTERRUPTED: i32 = 130;
const KILLED: i32 = 137;

/// What the proxy is told. It travels as an argument, so it holds no value of the submitter's.
#[derive(Clone, Serialize, Deserialize)]
pub struct PodExec {
    pub(super) context: Option<String>,
    pub(super) namespace: String,
    #[serde(rename = "job")]
    pub(super) job_uid: String,
    /// The call's folder.
    pub(super) folder: PathBuf,
    /// The sandbox's variables. Those of the proxy's own environment override them.
    pub(super) variables: Environment,
    /// The names of the variables whose values are written in the pipeline.
    pub(super) declared: Vec<String>,
    /// The names of the proxy's variables that the command doesn't get.
    pub(super) withheld: Vec<String>,
    /// The host's file of each program to lend, by its name.
    #[serde(rename = "lent")]
    pub(super) lent_programs: BTreeMap<String, PathBuf>,
    /// The board's socket on this machine, if the agent may use it.
    pub(super) board: Option<PathBuf>,
    /// Whether the command can go on with work that is half done.
    #[serde(rename = "resumes")]
    pub(super) can_resume: bool,
}

impl PodExec {
    /// Runs a command in the pod with this process's variables, and returns its exit code. If the
    /// pod is to blame for a failure, a [`RemoteFailure`] in the call's folder says so.
    pub async fn run(&self, argv: &[String]) -> Result<i32> {
        let mut signals = StopSignals::listen()?;
        let folder = self.call_folder();
        // This is written first, since the proxy may be killed.
        let killed_meanwhile = RemoteFailure {
            reason: "the files of its pod didn't come back in time".into(),
            is_transient: false,
        };
        killed_meanwhile.write(&folder)?;
        match self.run_with_files(argv, &mut signals).await {
            Ok(code) => {
                RemoteFailure::clear(&folder)?;
                Ok(code)
            }
            Err(error) => {
                let failure = RemoteFailure {
                    reason: format!("{error:#}"),
                    is_transient: error.is::<TransientError>(),
                };
                failure.write(&folder)?;
                Ok(1)
            }
        }
    }

    pub(super) fn call_folder(&self) -> CallFolder {
        CallFolder(self.folder.clone())
    }

    async fn run_with_files(&self, argv: &[String], signals: &mut StopSignals) -> Result<i32> {
        let pod = tokio::select! {
            pod = self.prepare_pod() => pod?,
            _ = signals.next() => return Ok(INTERRUPTED),
        };
        let result = self.run_until_stopped(&pod, argv, signals).await;
        if result.is_err() && !self.can_resume {
            return result;
        }
        let downloaded = call_files::download(&pod, &self.call_folder()).await;
        let code = result?;
        downloaded?;
        Ok(code)
    }

    /// Finds the pod, and uploads the call's files unless an earlier command has.
    async fn prepare_pod(&self) -> Result<Pod> {
        let submitter = serde_json::from_str(&std::env::var(SUBMITTER_VARIABLE)?)?;
        let access =
            ClusterAccess::find(self.context.as_deref(), Some(&self.namespace), &submitter)?;
        let pod = Pod::of_job(access.connect().await?, self.job_uid.clone());
        let mut state = pod.subscribe();
        let found = state.wait_for(|state| state.phase != PodPhase::Absent);
        if tokio::time::timeout(FIND_POD_TIMEOUT, found).await.is_err() {
            return Err(transient("the pod is gone"));
        }
        if !call_files::are_uploaded(&pod).await? {
            let variables = self.command_variables();
            call_files::upload(&pod, &self.call_folder(), &self.lent_programs, &variables).await?;
        }
        Ok(pod)
    }

    fn command_variables(&self) -> CarriedVariables {
        let mut variables = self.variables.clone();
        for (name, value) in own_environment() {
            if name != SUBMITTER_VARIABLE && !self.withheld.contains(&name) {
                variables.insert(name, value);
            }
        }
        let is_declared = |name: &str| self.declared.iter().any(|declared| declared == name);
        CarriedVariables::new(&variables, is_declared)
    }

    /// Runs the command beside the board's relay, until it ends or a signal's grace is over.
    async fn run_until_stopped(
        &self,
        pod: &Pod,
        argv: &[String],
        signals: &mut StopSignals,
    ) -> Result<i32> {
        let may_start = Notify::new();
        let command = async {
            may_start.notified().await;
            self.run_command(pod, argv).await
        };
        let result = tokio::select! {
            result = command => result,
            () = forward_signal(pod, signals) => Ok(KILLED),
            never = self.relay_board(pod, &may_start) => match never {},
        };
        // This kills what is left, and proves that the command didn't die with its pod.
        let killed = pod
            .run_script(WORK, "kill -9 -1 2> /dev/null; :", &[])
            .await;
        match result.and_then(|code| killed.and(Ok(code))) {
            Err(error) if error.is::<OutOfMemory>() => {
                eprintln!("gatework: {error}; its limit is the sandbox's `memory`");
                Ok(KILLED)
            }
            result => result,
        }
    }

    async fn run_command(&self, pod: &Pod, argv: &[String]) -> Result<i32> {
        // An `exec` lasts while any process has its output open, so none may outlive the command.
        let clean_up = "status=$?; kill -9 -1 2> /dev/null; exit $status";
        let script = format!(r#"PATH=$PATH:{BIN}; trap : INT TERM; (exec "$@"); {clean_up}"#);
        let folder = self.call_folder();
        let workspace = folder.workspace().display().to_string();
        let brief = folder
            .exchange_file(ExchangeFile::Brief)
            .display()
            .to_string();
        let mut line = ShellLine {
            folder: &workspace,
            variables: &self.command_variables(),
            argv: &script_command(&script, argv),
            input_file: None,
        };
        let mut output = tokio::io::stdout();
        let mut errors = tokio::io::stderr();
        if input_is_the_brief() {
            line.input_file = Some(&brief);
            pod.run(line, None, &mut output, &mut errors).await
        } else {
            let mut input = tokio::io::stdin();
            pod.run(line, Some(&mut input), &mut output, &mut errors)
                .await
        }
    }

    /// Brings the board's socket into the pod. `may_start` is notified once the socket is there, or
    /// once it is clear that the command shouldn't wait for it.
    async fn relay_board(&self, pod: &Pod, may_start: &Notify) -> Infallible {
        if let Some(socket) = &self.board {
            let errors = self.relay_while_possible(pod, socket, may_start).await;
            eprintln!(
                "gatework: there is no board here, since the image can't run gatework: {}",
                errors.trim()
            );
        }
        may_start.notify_one();
        std::future::pending().await
    }

    /// Starts the relay again whenever its connection breaks. Returns only if the pod's end fails by
    /// itself, with what that printed.
    async fn relay_while_possible(&self, pod: &Pod, socket: &Path, may_start: &Notify) -> String {
        let program = self.call_folder().gatework().display().to_string();
        let argv = [
            "/bin/sh",
            "-c",
            r#"exec "$@""#,
            "sh",
            &program,
            RELAY_SUBCOMMAND,
            BOARD_SOCKET,
        ];
        let board = OuterEnd {
            socket,
            inner_listens: may_start,
        };
        loop {
            let (board_stream, pod_stream) = tokio::io::duplex(relay::FRAME_BYTES);
            let (mut input, mut output) = tokio::io::split(pod_stream);
            let mut errors = Vec::new();
            let code = tokio::select! {
                code = pod.exec(WORK, &argv, Some(&mut input), &mut output, &mut errors) => code.ok(),
                _ = board.run(board_stream) => None,
            };
            if let Some(1..=127) = code {
                return String::from_utf8_lossy(&errors).into_owned();
            }
            // If the pod is lost, the command will find that out.
            may_start.notify_one();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

/// Sends the next signal to every process in the pod, and returns once they have had time to end.
async fn forward_signal(pod: &Pod, signals: &mut StopSignals) {
    let signal = signals.next().await;
    let grace = match signal {
        StopSignal::Interrupt => Duration::from_secs(8),
        StopSignal::Terminate => Duration::from_secs(2),
    };
    let script = format!("kill -{} -1; :", signal.name());
    let _ = tokio::time::timeout(grace, pod.run_script(WORK, &script, &[])).await;
    tokio::time::sleep(grace).await;
}

/// The supervisor gives a program either the brief's file or a pipe as its input.
fn input_is_the_brief() -> bool {
    let input = rustix::fs::fstat(std::io::stdin());
    input.is_ok_and(|input| FileType::from_raw_mode(input.st_mode).is_file())
}
