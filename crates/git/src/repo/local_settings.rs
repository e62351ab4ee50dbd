//! Reads and writes what belongs to one clone alone: its hooks, and its own list of ignored files.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Repo;
use crate::command::Git;

impl Repo {
    /// Returns the folder that `core.hooksPath` names, if the user has set it.
    pub fn custom_hooks_folder(&self) -> Result<Option<PathBuf>> {
        // gatework sets this key itself on every command line, and that value comes last.
        let values = Git::in_folder(&self.root)
            .args([
                "config",
                "--show-scope",
                "--type=path",
                "--get-all",
                "core.hooksPath",
            ])
            .ask()?
            .unwrap_or_default();
        let mut values = values.lines().filter_map(|line| line.split_once('\t'));
        let own = values.rfind(|(scope, _)| *scope != "command");
        Ok(own.map(|(_, folder)| self.root.join(folder)))
    }

    pub fn is_tracked(&self, path: &str) -> Result<bool> {
        let listing = Git::in_folder(&self.root)
            .args(["ls-files", "--", path])
            .run()?;
        Ok(!listing.is_empty())
    }

    /// Has git ignore a file in this clone, unless it does already.
    pub fn ignore_locally(&self, path: &str) -> Result<()> {
        let is_ignored = Git::in_folder(&self.root)
            .args(["check-ignore", "--quiet", "--no-index", path])
            .ask()?
            .is_some();
        if is_ignored {
            return Ok(());
        }
        let folder = self.common.join("info");
        let append = || {
            fs::create_dir_all(&folder)?;
            let mut list = File::options()
                .create(true)
                .append(true)
                .open(folder.join("exclude"))?;
            write!(list, "\n/{path}\n")
        };
        append().context("can't write to git's info/exclude")
    }
}
