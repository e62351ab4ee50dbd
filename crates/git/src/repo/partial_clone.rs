//! Fetches what a partial clone lacks. Left to itself, git would connect once for each file.

use anyhow::{Context, Result};
use gatework_core::record::Oid;

use super::Repo;

impl Repo {
    /// Does nothing in a repository that is no partial clone.
    pub(crate) fn fetch_missing_files(&self, commit: Oid) -> Result<()> {
        let Some(remote) = self.promisor_remote()? else {
            return Ok(());
        };
        // In a clone with no trees, this fetches all of the commit's.
        let tree = format!("{commit}^{{tree}}");
        let tree = self.git().args(["rev-parse", "--verify", &tree]).text()?;
        let listing = self
            .git()
            .args(["rev-list", "--objects", "--missing=print", &tree])
            .text()?;
        let missing: Vec<&str> = listing
            .lines()
            .filter_map(|line| line.strip_prefix('?'))
            .collect();
        if missing.is_empty() {
            return Ok(());
        }
        self.git()
            .args(["-c", "fetch.negotiationAlgorithm=noop"])
            .args(["fetch", "--quiet", "--no-tags", "--no-write-fetch-head"])
            .args([
                "--no-auto-gc",
                "--recurse-submodules=no",
                "--filter=blob:none",
            ])
            .args(["--stdin", "--", &remote])
            .run_with_input((missing.join("\n") + "\n").as_bytes())
            .with_context(|| {
                format!("can't fetch the files that this clone lacks from {remote}")
            })?;
        Ok(())
    }

    fn promisor_remote(&self) -> Result<Option<String>> {
        let listing = self
            .git()
            .args([
                "config",
                "--bool",
                "--get-regexp",
                r"^remote\..*\.promisor$",
            ])
            .ask()?
            .unwrap_or_default();
        let mut names = listing
            .lines()
            .filter_map(|line| line.strip_prefix("remote.")?.strip_suffix(".promisor true"));
        Ok(names.next().map(String::from))
    }
}
