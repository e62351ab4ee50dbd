//! The folder of one agent call: its workspace, and the files by which daemon and supervisor talk.
//!
//! They talk through files so that a later daemon can do all that the first could, with no
//! process id to go stale.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::OFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::order::CallProgress;
use super::{CALL_VARIABLE, ProcessExit, ProcessOrder, Purpose, SUBCOMMAND, handoff};
use crate::process;
use gatework_core::environment::Environment;
use gatework_core::pipeline::decode;
use gatework_core::pipeline::delegation::MAX_PLAN_BYTES;
use gatework_core::record::{Charge, Digest, GoalId, Handoff, NodeName, ToolUse};
use gatework_core::secrets::Secrets;
use gatework_git::remove_folder;

/// Set aside for the exit record, so that a full disk can't lose it.
const EXIT_BYTES: usize = 64 << 10;
const LOST_DAEMON: &str = "lost-daemon";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CallFolder(pub PathBuf);

/// A file that an agent reads or writes, beside its workspace.
#[derive(Clone, Copy, PartialEq)]
pub enum ExchangeFile {
    Brief,
    Diff,
    Handoff,
    Plan,
    Usage,
    Verdict,
}

impl ExchangeFile {
    /// Its variable, and its file.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Brief => ("GATEWORK_BRIEF", "brief.md"),
            Self::Diff => ("GATEWORK_DIFF", "diff"),
            Self::Handoff => ("GATEWORK_HANDOFF", "handoff.json"),
            Self::Plan => ("GATEWORK_PLAN", "plan.yaml"),
            Self::Usage => ("GATEWORK_USAGE", "usage.json"),
            Self::Verdict => ("GATEWORK_VERDICT", "verdict.json"),
        }
    }
}

impl CallFolder {
    pub fn new(calls: &Path, goal: &GoalId, node: &NodeName, serial: u32) -> Self {
        Self(calls.join(format!(
            "{}-{serial}",
            Digest::of([goal.as_str(), node.as_str()]).short()
        )))
    }

    pub fn for_review(calls: &Path, goal: &GoalId, charge: u32) -> Self {
        Self(calls.join(format!(
            "{}-review-{charge}",
            Digest::of([goal.as_str()]).short()
        )))
    }

    pub fn all(calls: &Path) -> Vec<Self> {
        fs::read_dir(calls)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| Self(entry.path()))
            .collect()
    }

    pub fn workspace(&self) -> PathBuf {
        self.0.join("workspace")
    }

    /// An isolated agent sees this and its workspace, and nothing else of the call's folder.
    pub fn papers(&self) -> PathBuf {
        self.0.join("papers")
    }

    pub fn paper(&self, paper: ExchangeFile) -> PathBuf {
        self.papers().join(paper.names().1)
    }

    /// A link to this program.
    pub fn gatework(&self) -> PathBuf {
        self.papers().join("bin/gatework")
    }

    pub fn has_lost_daemon(&self) -> bool {
        self.papers().join(LOST_DAEMON).exists()
    }

    /// One line of JSON for each.
    pub(super) fn tools_file(&self) -> PathBuf {
        self.0.join("tools.jsonl")
    }

    pub fn tools(&self) -> Vec<ToolUse> {
        let lines = read_file(&self.tools_file(), 256 << 10).unwrap_or_default();
        serde_json::Deserializer::from_slice(&lines)
            .into_iter()
            .map_while(Result::ok)
            .collect()
    }

    /// The variables that name these papers, and the one that marks the call's processes.
    pub fn variables(&self, papers: &[ExchangeFile]) -> Environment {
        let all = [ExchangeFile::Brief, ExchangeFile::Usage]
            .iter()
            .chain(papers);
        let named = all.map(|paper| {
            (
                paper.names().0.into(),
                self.paper(*paper).display().to_string(),
            )
        });
        named
            .chain([(CALL_VARIABLE.into(), self.label())])
            .collect()
    }

    /// For the end of a brief. A model's file tools expand no variable, and a conversation that goes
    /// on remembers the paths of an earlier call.
    pub fn directions(&self, papers: &[ExchangeFile]) -> String {
        let paths = papers.iter().map(|paper| {
            format!(
                "- `${}` is {}\n",
                paper.names().0,
                self.paper(*paper).display()
            )
        });
        // A login shell may reset the PATH.
        let program = papers
            .contains(&ExchangeFile::Handoff)
            .then(|| format!("- `gatework` is {}\n", self.gatework().display()));
        let paths = paths.chain(program);
        format!(
            "\n## Where things are\n\nThese replace any paths from earlier. Nobody reads your replies as you work.\n\n- Your working folder is {}\n{}",
            self.workspace().display(),
            String::from_iter(paths)
        )
    }

    /// If the agent deletes its `.git`, git stops at this one instead of finding the user's.
    pub(super) fn fence(&self) -> PathBuf {
        self.0.join(".git")
    }

    /// The supervisor stops the agent once this is gone. Removing a file works on a full disk.
    pub(super) fn permit(&self) -> PathBuf {
        self.0.join("permit")
    }

    fn label(&self) -> String {
        Digest::of([self.0.as_os_str().as_encoded_bytes()]).short()
    }

    pub fn create(&self, brief: &str) -> Result<()> {
        remove_folder(&self.0)?;
        fs::create_dir_all(self.workspace())?;
        fs::create_dir_all(self.papers().join("bin"))?;
        std::os::unix::fs::symlink(program_file()?, self.gatework())?;
        fs::write(self.fence(), "not a repository\n")?;
        Ok(fs::write(self.paper(ExchangeFile::Brief), brief)?)
    }

    /// Says what `run` is to run.
    pub fn place(&self, order: &ProcessOrder) -> Result<()> {
        fs::write(self.0.join("exit.json"), [b' '; EXIT_BYTES])?;
        fs::write(self.permit(), "")?;
        let _ = fs::remove_file(self.0.join("progress.json"));
        Ok(fs::write(
            self.0.join("order.json"),
            serde_json::to_vec(order)?,
        )?)
    }

    pub fn order(&self) -> Option<ProcessOrder> {
        self.read("order.json")
    }

    /// There is one only after the agent and all that it started have ended.
    pub fn exit(&self) -> Option<ProcessExit> {
        self.read("exit.json")
    }

    pub fn progress(&self) -> Option<CallProgress> {
        self.read("progress.json")
    }

    /// The most that is known of what an agent here has cost. None where none has run.
    pub fn charge(&self) -> Option<Charge> {
        self.order()
            .filter(|order| !matches!(order.purpose, Purpose::Setup))?;
        match self.exit() {
            Some(exit) => exit.ending.has_run().then_some(exit.charge),
            None => self.progress().map(|progress| progress.charge),
        }
    }

    /// On a full disk the last one stands.
    pub(super) fn report(&self, progress: &CallProgress) {
        let draft = self.0.join("progress.new");
        let written = fs::write(&draft, serde_json::to_vec(progress).unwrap_or_default());
        let _ = written.and_then(|()| fs::rename(draft, self.0.join("progress.json")));
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&read_file(&self.0.join(name), 16 << 20).ok()?).ok()
    }

    pub(super) fn record(&self, exit: &impl Serialize) -> Result<()> {
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.0.join("exit.json"))?;
        Ok(file.write_all(&serde_json::to_vec(exit)?)?)
    }

    /// None where there is no file.
    pub(super) fn written(
        &self,
        paper: ExchangeFile,
        limit: usize,
    ) -> Option<Result<Vec<u8>, String>> {
        self.paper(paper).symlink_metadata().ok()?;
        Some(match read_file(&self.paper(paper), limit + 1) {
            Ok(bytes) if bytes.len() > limit => Err(format!(
                "it is larger than the limit of {} KiB",
                limit >> 10
            )),
            read => read.map_err(|_| "it is not a readable file".into()),
        })
    }

    /// The error completes "a handoff is required, but …". None where there is no file.
    pub fn handoff(&self, secrets: &Secrets) -> Option<Result<Handoff, String>> {
        Some(
            self.written(ExchangeFile::Handoff, handoff::MAX_BYTES)?
                .and_then(|bytes| handoff::parse(&bytes, secrets)),
        )
    }

    /// The error completes "its plan can't be used: …".
    pub fn plan(&self) -> Result<String, String> {
        let bytes = self
            .written(ExchangeFile::Plan, MAX_PLAN_BYTES)
            .ok_or("none was written to $GATEWORK_PLAN")??;
        Ok(handoff::unfenced(&decode(&bytes)?).into())
    }

    /// Runs the agent under a supervisor until it ends, or `stop` says so.
    pub async fn run(&self, environment: &Environment, stop: &CancellationToken) -> Result<()> {
        // The supervisor inherits the lock, so it is held from before that process exists until it ends.
        let lock = File::create(self.0.join("lock"))?;
        lock.lock()?;
        let mut supervisor = tokio::process::Command::new(own_program()?)
            .arg0("gatework")
            .arg(SUBCOMMAND)
            .arg(&self.0)
            .env_clear()
            .envs(environment)
            .stdin(lock)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("can't start the agent's supervisor")?;
        stop.run_until_cancelled(supervisor.wait()).await;
        let folder = self.clone();
        tokio::task::spawn_blocking(move || folder.stop()).await?;
        supervisor.wait().await?;
        Ok(())
    }

    pub fn ask_to_stop(&self) {
        let _ = fs::remove_file(self.permit());
    }

    /// Returns once no process of this call is left.
    pub fn stop(&self) {
        self.ask_to_stop();
        let deadline = Instant::now() + Duration::from_secs(25);
        let pause = || {
            std::thread::sleep(Duration::from_millis(10));
            Instant::now() < deadline
        };
        if let Ok(lock) = File::open(self.0.join("lock")) {
            while lock.try_lock().is_err() && pause() {}
        }
        // With no record, the supervisor died too and left its work undone.
        if self.exit().is_none() {
            while process::kill_labelled(&format!("{CALL_VARIABLE}={}", self.label())) > 0
                && pause()
            {}
        }
    }

    pub fn remove(&self) {
        if let Err(error) = remove_folder(&self.0) {
            tracing::warn!("can't remove {}: {error}", self.0.display());
        }
    }
}

/// For an agent's own `gatework`, when the board doesn't answer.
pub fn note_lost_daemon() {
    let _ = std::env::var_os(ExchangeFile::Brief.names().0)
        .map(|brief| fs::write(Path::new(&brief).with_file_name(LOST_DAEMON), ""));
}

/// Where this program was started from. After an upgrade, the new one is there.
pub(super) fn program_file() -> Result<PathBuf> {
    let file = std::env::current_exe()?;
    Ok(file
        .to_str()
        .and_then(|path| path.strip_suffix(" (deleted)"))
        .map_or(file.clone(), Into::into))
}

/// On Linux it is still this very program if the file has since been replaced.
pub(super) fn own_program() -> Result<PathBuf> {
    Ok(if cfg!(target_os = "linux") {
        "/proc/self/exe".into()
    } else {
        std::env::current_exe()?
    })
}

/// Reads a file that an agent could have replaced with a symlink or a FIFO.
pub(super) fn read_file(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, rustix::fs::Mode::empty())?);
    anyhow::ensure!(file.metadata()?.is_file(), "not a file");
    let mut bytes = Vec::new();
    file.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
