//! Names the files in a repository's state folder.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use gatework_core::record::{Digest, GoalId, NodeName};

pub(super) const OBJECTS: &str = "objects.git";

#[derive(Clone, Debug)]
pub struct StateLayout {
    pub folder: PathBuf,
}

impl StateLayout {
    /// The folder is `$GATEWORK_STATE`, from the root of the work tree if that is relative. Without the
    /// variable, it is in the git folder.
    pub fn new(root: &Path, git_dir: &Path) -> Self {
        let chosen = std::env::var_os("GATEWORK_STATE").filter(|path| !path.is_empty());
        Self {
            folder: chosen.map_or(git_dir.join("gatework"), |path| root.join(path)),
        }
    }

    pub fn create(&mut self) -> Result<()> {
        let failed = || format!("can't create the state folder {}", self.folder.display());
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.folder)
            .with_context(failed)?;
        // A folder inside the work tree must not show in `git status`.
        if fs::read_dir(&self.folder)?.next().is_none() {
            fs::write(self.folder.join(".gitignore"), "*\n").with_context(failed)?;
        }
        self.folder = self.folder.canonicalize()?;
        Ok(())
    }

    pub fn database(&self) -> PathBuf {
        self.folder.join("state.db")
    }

    /// This is SQLite's write-ahead log.
    pub fn database_log(&self) -> PathBuf {
        self.folder.join("state.db-wal")
    }

    pub fn objects(&self) -> PathBuf {
        self.folder.join(OBJECTS)
    }

    /// The daemon keeps this file locked for as long as it lives.
    pub fn lock(&self) -> PathBuf {
        self.folder.join("daemon.lock")
    }

    /// This file says where the daemon that last ran keeps its socket and workspaces.
    pub fn address(&self) -> PathBuf {
        self.folder.join("daemon.json")
    }

    pub fn daemon_log(&self) -> PathBuf {
        self.folder.join("daemon.log")
    }

    /// This file says until when agents' subscriptions allow no call.
    pub fn usage_limits(&self) -> PathBuf {
        self.folder.join("usage-limits.json")
    }

    /// This folder holds the forge's replies, to ask again conditionally.
    pub fn forge(&self) -> PathBuf {
        self.folder.join("forge")
    }

    pub fn layers(&self) -> PathBuf {
        self.folder.join("layers")
    }

    /// This folder holds the results of tests. All of it can be measured again.
    pub fn test_results(&self) -> PathBuf {
        self.folder.join("tests")
    }

    /// This folder holds the outputs that `fetch` and `once` have kept.
    pub fn values(&self, goal: &GoalId) -> PathBuf {
        self.folder.join("board").join(goal.as_str())
    }

    pub fn logs(&self, goal: &GoalId) -> PathBuf {
        self.folder.join("logs").join(goal.as_str())
    }

    /// A node's log has the output of its agent and its checks. With None, this is the assembly's log.
    pub fn log(&self, goal: &GoalId, node: Option<&NodeName>) -> PathBuf {
        let name = node.map_or("assembly".into(), |node| {
            Digest::of([node.as_str()]).short()
        });
        self.logs(goal).join(format!("{name}.log"))
    }
}
