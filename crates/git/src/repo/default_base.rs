//! Finds the branch that other branches are meant to be merged into.

use anyhow::Result;

use super::Repo;

impl Repo {
    /// Returns the remote's default branch, or else `main` or `master`. Of several remotes, `origin` counts.
    pub fn default_base(&self) -> Result<Option<String>> {
        let listing = self
            .git()
            .args(["for-each-ref", "--format=%(symref)", "refs/remotes/*/HEAD"])
            .text()?;
        let mut names: Vec<&str> = listing.lines().filter(|name| !name.is_empty()).collect();
        names.sort_by_key(|name| !name.starts_with("refs/remotes/origin/"));
        // Only a clone records which branch is the remote's default.
        names.extend(["refs/remotes/origin/main", "refs/remotes/origin/master"]);
        names.extend(["refs/heads/main", "refs/heads/master"]);
        for name in names {
            if self.tip(name)?.is_some() {
                return Ok(Some(name.into()));
            }
        }
        Ok(None)
    }
}
