//! Runs the git program so that no hook runs and no stray variable redirects it.
//!
//! Callers branch on git's exit status and on its machine-readable output. Git's messages differ
//! between versions and languages, so they are only ever shown.

use std::ffi::OsStr;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Output, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use gatework_core::environment::{Environment, locate};

/// The variables that would point git at another repository than the one in its folder.
pub const LOCATION_VARIABLES: &[&str] = &[
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_QUARANTINE_PATH",
    "GIT_NAMESPACE",
    "GIT_GRAFT_FILE",
    "GIT_SHALLOW_FILE",
    "GIT_PREFIX",
    "GIT_CONFIG",
];

const SETTINGS: [&str; 5] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    // By default git syncs only packs, so a power cut could lose a branch or a landing.
    "core.fsync=loose-object,reference",
    "core.fsyncMethod=batch",
];

pub(crate) const GIT_IS_MISSING: &str = "can't run git, which gatework needs on the PATH";
/// An error quotes at most this many lines of what git printed.
const MAX_MESSAGE_LINES: usize = 4;

/// One git command that has not been started yet.
pub(crate) struct Git {
    command: Command,
}

impl Git {
    /// Runs in a work tree of the user's, with their settings.
    pub fn in_folder(folder: &Path) -> Self {
        Self::prepare(Command::new("git"), folder).env("LC_ALL", "C")
    }

    /// Runs with someone else's variables in place of this process's. Their PATH needn't have git.
    pub fn with_environment(folder: &Path, environment: &Environment) -> Self {
        let mut own_path = Environment::new();
        if let Ok(path) = std::env::var("PATH") {
            own_path.insert("PATH".into(), path);
        }
        let program = locate("git", Path::new("/"), &own_path).into_iter().next();
        let mut command = Command::new(program.unwrap_or("git".into()));
        command
            .env_clear()
            .envs(environment)
            .env_remove("GIT_ATTR_SOURCE");
        Self::prepare(command, folder)
    }

    pub fn in_git_dir(git_dir: &Path) -> Self {
        Self::in_folder(git_dir).arg("--git-dir=.")
    }

    /// Runs in a repository that gatework made, with none of the user's settings.
    pub fn in_own_repo(git_dir: &Path) -> Self {
        let mut git = Self::in_git_dir(git_dir);
        git.command
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env_remove("GIT_CONFIG_COUNT")
            .env_remove("GIT_CONFIG_PARAMETERS");
        git
    }

    fn prepare(mut command: Command, folder: &Path) -> Self {
        command.arg("-C").arg(folder);
        for setting in SETTINGS {
            command.args(["-c", setting]);
        }
        for name in LOCATION_VARIABLES {
            command.env_remove(name);
        }
        command
            .env("GIT_OPTIONAL_LOCKS", "0")
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_NO_REPLACE_OBJECTS", "1")
            .stdin(Stdio::null());
        Self { command }
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(mut self, input: impl Into<Stdio>) -> Self {
        self.command.stdin(input);
        self
    }

    pub fn into_command(self) -> Command {
        self.command
    }

    /// Runs git, and leaves the judging of its exit status to the caller.
    pub fn output(mut self) -> Result<Output> {
        self.command.output().context(GIT_IS_MISSING)
    }

    /// Returns what git printed, or an error if it failed.
    pub fn run(self) -> Result<Vec<u8>> {
        stdout_or_error(self.output()?)
    }

    /// Returns git's answer without its last line break. The answer may be a path of any bytes.
    pub fn line(self) -> Result<Vec<u8>> {
        let mut line = self.run()?;
        if line.ends_with(b"\n") {
            line.pop();
        }
        Ok(line)
    }

    pub fn text(self) -> Result<String> {
        Ok(trimmed_text(&self.run()?))
    }

    /// Runs a command that answers "no" by exiting with 1, which gives `None`.
    pub fn ask(self) -> Result<Option<String>> {
        let output = self.output()?;
        if output.status.code() == Some(1) {
            return Ok(None);
        }
        Ok(Some(trimmed_text(&stdout_or_error(output)?)))
    }

    pub fn run_with_input(self, input: &[u8]) -> Result<Vec<u8>> {
        feed_and_wait(self.spawn_piped()?, input)
    }

    /// Sends this command's output into `next`, and returns what `next` printed.
    pub fn pipe_into(self, input: &[u8], next: Self) -> Result<Vec<u8>> {
        let mut child = self.spawn_piped()?;
        let pipe = child.stdout.take().context("git has no output")?;
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| next.stdin(pipe).run());
            let first = feed_and_wait(child, input);
            let second = reader
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            match (first, second) {
                (Err(first), Err(second)) => bail!("{first}; {second}"),
                (Err(first), Ok(_)) => Err(first),
                (Ok(_), second) => second,
            }
        })
    }

    pub fn spawn_piped(mut self) -> Result<Child> {
        self.command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context(GIT_IS_MISSING)
    }
}

/// Turns a failure of git's into an error that quotes the start of its message.
pub(crate) fn stdout_or_error(output: Output) -> Result<Vec<u8>> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(git_error(
        output.status,
        stderr.lines().take(MAX_MESSAGE_LINES),
    ))
}

/// Makes one line of what git printed as it failed.
pub(crate) fn git_error<'a>(
    status: ExitStatus,
    lines: impl Iterator<Item = &'a str>,
) -> anyhow::Error {
    // The error is shown under a label of gatework's, so git's own labels would only repeat it.
    let lines: Vec<_> = lines
        .map(|line| line.trim_start_matches("fatal: "))
        .map(|line| line.trim_start_matches("error: "))
        .collect();
    match lines.join(" ").trim() {
        "" => anyhow!("git ended with {status}"),
        message => anyhow!("git: {message}"),
    }
}

fn feed_and_wait(mut child: Child, input: &[u8]) -> Result<Vec<u8>> {
    let mut stdin = child.stdin.take().context("git has no input")?;
    std::thread::scope(|scope| {
        scope.spawn(move || {
            // If git stops reading, its exit status says why.
            let _ = stdin.write_all(input);
        });
        stdout_or_error(child.wait_with_output()?)
    })
}

fn trimmed_text(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end().into()
}
