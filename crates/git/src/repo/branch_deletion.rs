//! Deletes a branch of the user's repository, unless a person is using it.

use anyhow::Result;
use gatework_core::record::Oid;

use crate::Repo;

impl Repo {
    /// Whether a work tree is on the branch, or is rebasing or bisecting it.
    pub fn is_branch_in_use(&self, branch: &str) -> Result<bool> {
        let ref_name = format!("refs/heads/{branch}");
        // This also knows of a work tree that can't be entered, as on a disk that isn't mounted.
        let work_tree = self
            .git()
            .args(["for-each-ref", "--format=%(worktreepath)", &ref_name])
            .run()?;
        Ok(!work_tree.trim_ascii().is_empty() || self.worktree_on(&ref_name)?.is_some())
    }

    /// Fails unless the branch is still at `tip`.
    pub fn delete_branch(&self, branch: &str, tip: Oid) -> Result<()> {
        self.git()
            .args(["update-ref", "--no-deref", "-d"])
            .args([format!("refs/heads/{branch}"), tip.to_string()])
            .run()?;
        // A later branch of this name must not get this one's upstream. Most have no such settings.
        let _ = self
            .git()
            .args(["config", "--local", "--remove-section"])
            .arg(format!("branch.{branch}"))
            .run();
        Ok(())
    }
}
