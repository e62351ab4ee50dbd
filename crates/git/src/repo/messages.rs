//! Helps a person edit the message of a goal's commits, with git's own settings.

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::Repo;
use crate::command::Git;
use crate::store::without_own_trailers;

impl Repo {
    /// Returns the messages of the commits that `tip` has and none of `bases` has, the oldest first.
    pub fn messages_between(&self, bases: &[&str], tip: &str) -> Result<String> {
        let list = [
            "log",
            "--reverse",
            "--no-show-signature",
            "--ignore-missing",
            "--format=%B",
        ];
        let messages = self
            .git()
            .args(list)
            .args(bases.iter().map(|base| format!("^{base}")))
            .args([tip, "--"])
            .run()?;
        Ok(without_own_trailers(&messages.to_str_lossy()))
    }

    /// Returns a command for a shell, which takes the file as a further argument.
    pub fn editor(&self) -> Result<String> {
        Git::in_folder(&self.root)
            .args(["var", "GIT_EDITOR"])
            .text()
    }
}
