//! Runs the git program so that no hook runs and no stray variable redirects it.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::objects::make_git_dir;
use gatework_core::environment::{Environment, locate};

/// Variables that would point git at another repository than the one in its folder.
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
    // By itself git syncs only packs, so a power cut could take a branch or a landing.
    "core.fsync=loose-object,reference",
    "core.fsyncMethod=batch",
];

pub struct Git(pub Command);

impl Git {
    /// In a work tree of the user's, with their settings.
    pub fn in_folder(folder: &Path) -> Self {
        let mut git = Self::prepare(Command::new("git"), folder);
        git.0.env("LC_ALL", "C");
        git
    }

    /// With someone else's variables in place of this process's. Their PATH needn't have git.
    pub fn with_environment(folder: &Path, environment: &Environment) -> Self {
        let own_path =
            Environment::from_iter(std::env::var("PATH").map(|path| ("PATH".into(), path)));
        let program = locate("git", Path::new("/"), &own_path).into_iter().next();
        let mut command = Command::new(program.unwrap_or("git".into()));
        command
            .env_clear()
            .envs(environment)
            .env_remove("GIT_ATTR_SOURCE");
        Self::prepare(command, folder)
    }

    fn prepare(mut command: Command, folder: &Path) -> Self {
        command.arg("-C").arg(folder);
        for setting in SETTINGS {
            command.args(["-c", setting]);
        }
        for name in LOCATION_VARIABLES {
            command.env_remove(name);
        }
        command.envs([("GIT_OPTIONAL_LOCKS", "0"), ("GIT_TERMINAL_PROMPT", "0")]);
        command
            .env("GIT_NO_REPLACE_OBJECTS", "1")
            .stdin(Stdio::null());
        Self(command)
    }

    pub fn in_git_dir(git_dir: &Path) -> Self {
        Self::in_folder(git_dir).args(["--git-dir=."])
    }

    /// In a repository that gatework made, with none of the user's settings.
    pub fn in_own(git_dir: &Path) -> Self {
        let mut git = Self::in_git_dir(git_dir);
        git.0.envs([
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
        ]);
        git.0
            .env_remove("GIT_CONFIG_COUNT")
            .env_remove("GIT_CONFIG_PARAMETERS");
        git
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.0.args(args);
        self
    }

    pub fn run(mut self) -> Result<Vec<u8>> {
        succeeded(self.0.output().context(MISSING)?)
    }

    pub fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run()?).trim_end().into())
    }

    /// For a command that answers "no" by exiting with 1 and saying nothing.
    pub fn ask(mut self) -> Result<Option<String>> {
        let output = self.0.output().context(MISSING)?;
        if output.status.code() == Some(1) {
            return Ok(None);
        }
        Ok(Some(
            String::from_utf8_lossy(&succeeded(output)?)
                .trim_end()
                .into(),
        ))
    }

    pub fn feed(self, input: &[u8]) -> Result<Vec<u8>> {
        self.feed_into(input, None)
    }

    /// With `next`, this command's output is that one's input.
    pub fn feed_into(mut self, input: &[u8], next: Option<Self>) -> Result<Vec<u8>> {
        self.0
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = self.0.spawn().context(MISSING)?;
        let mut stdin = child.stdin.take().context("git has no input")?;
        let next = next.and_then(|mut next| {
            next.0.stdin(child.stdout.take()?);
            Some(next)
        });
        std::thread::scope(|scope| {
            // If git stops reading, its exit status says why.
            scope.spawn(move || drop(stdin.write_all(input)));
            let next = scope.spawn(|| next.map(Self::run));
            let first = child
                .wait_with_output()
                .map_err(Into::into)
                .and_then(succeeded);
            match (
                first,
                next.join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            ) {
                (Err(first), Some(Err(second))) => bail!("{first}; {second}"),
                (Ok(_), Some(second)) => second,
                (first, _) => first,
            }
        })
    }
}

/// A repository with a work tree, for one question to git. Only its owner can read it, and dropping
/// it removes it.
pub struct ScratchRepo(TempDir);

impl ScratchRepo {
    pub fn new(parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("gatework-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        make_git_dir(
            &folder.path().join(".git"),
            gix::hash::Kind::Sha1,
            "bare = false\n",
        )?;
        Ok(Self(folder))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, path: &[u8], content: &[u8]) -> Result<()> {
        let file = self.path().join(OsStr::from_bytes(path));
        fs::create_dir_all(file.parent().unwrap_or(self.path()))?;
        fs::write(&file, content).with_context(|| format!("can't write {}", file.display()))
    }

    pub fn configure(&self, settings: &[u8]) -> Result<()> {
        let mut config = File::options()
            .append(true)
            .open(self.path().join(".git/config"))?;
        Ok(config.write_all(settings)?)
    }
}

pub const MISSING: &str = "can't run git, which gatework needs on the PATH";

pub fn succeeded(output: Output) -> Result<Vec<u8>> {
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let lines = said.lines().map(|line| {
        line.trim_start_matches("fatal: ")
            .trim_start_matches("error: ")
    });
    match Vec::from_iter(lines.take(4)).join(" ").trim() {
        "" => bail!("git ended with {}", output.status),
        said => bail!("git: {said}"),
    }
}
