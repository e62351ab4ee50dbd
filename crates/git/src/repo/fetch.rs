//! Fetches objects that the user's clone lacks. No ref of the user's changes.

use std::fs;

use anyhow::{Context, Result};
use gatework_core::record::Oid;

use super::Repo;
use crate::command::Git;
use crate::store::transfer::id_lines;

impl Repo {
    /// This is asked often, so it starts git only if the configuration has the word.
    pub(crate) fn is_partial_clone(&self) -> bool {
        let config = fs::read(self.common.join("config")).unwrap_or_default();
        String::from_utf8_lossy(&config).contains("promisor")
            && self.promisor_remote().is_ok_and(|remote| remote.is_some())
    }

    /// Fetches files of a partial clone. Left to itself, git would connect once for each.
    pub(crate) fn fetch_objects(&self, ids: &[Oid]) -> Result<()> {
        let remote = self.promisor_remote()?.context("it is no partial clone")?;
        fetch(self.git().args(["-c", "fetch.negotiationAlgorithm=noop"]))
            .args(["--filter=blob:none", "--stdin", "--", &remote])
            .run_with_input(&id_lines(ids))
            .with_context(|| {
                format!("can't fetch the files that this clone lacks from {remote}")
            })?;
        Ok(())
    }

    /// Fetches a commit of a submodule, with the limits on protocols that git has for submodules.
    pub(crate) fn fetch_commit(&self, commit: Oid) -> Result<()> {
        let remotes = self.git().arg("remote").text()?;
        let mut names = remotes.lines();
        let remote = names
            .clone()
            .find(|name| *name == "origin")
            .or(names.next());
        fetch(self.git().env("GIT_PROTOCOL_FROM_USER", "0"))
            .args(["--", remote.context("it has no remote")?])
            .arg(commit.to_string())
            .run()?;
        Ok(())
    }

    fn promisor_remote(&self) -> Result<Option<String>> {
        let listing = self
            .git()
            .args(["config", "--bool", "--get-regexp"])
            .arg(r"^remote\..*\.promisor$")
            .ask()?
            .unwrap_or_default();
        let mut names = listing
            .lines()
            .filter_map(|line| line.strip_prefix("remote.")?.strip_suffix(".promisor true"));
        Ok(names.next().map(String::from))
    }
}

pub(super) fn fetch(git: Git) -> Git {
    git.args(["fetch", "--quiet", "--no-tags", "--no-write-fetch-head"])
        .args(["--no-auto-gc", "--recurse-submodules=no"])
}
