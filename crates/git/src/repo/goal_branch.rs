//! Moves a goal's branch in the user's repository, without losing commits that a person put on it.

use anyhow::{Context, Result, bail};
use gatework_core::record::Oid;

use crate::store::EVIDENCE_TRAILER;
use crate::{Objects, Repo};

/// The reflog records this for each move that gatework makes.
const REFLOG_MESSAGE: &str = "gatework: verified";

/// A branch with commits of a person's that a landing would not take along.
pub struct LeftBehind {
    pub branch: String,
    pub tip: Oid,
}

impl Repo {
    /// Points a goal's branch at a commit that the repository has. If a person had committed on
    /// that branch, their commits get a branch of their own, whose name is returned.
    pub fn publish(&self, objects: &Objects, branch: &str, commit: Oid) -> Result<Option<String>> {
        let ref_name = format!("refs/heads/{branch}");
        let old = self.tip(&ref_name)?;
        if old == Some(commit) {
            return Ok(None);
        }
        if let Some(worktree) = self.worktree_on(&ref_name)? {
            bail!(
                "the branch {branch} is checked out in {}, so it wasn't moved; switch to another and run again",
                worktree.root.display()
            );
        }
        let mut saved_branch = None;
        if let Some(old) = old
            && !self.contains(commit, old)
            && !self.was_published(objects, &ref_name, old)?
        {
            let name = format!("{branch}-saved-{}", old.short());
            self.update_ref(&format!("refs/heads/{name}"), old, None)?;
            saved_branch = Some(name);
        }
        let expected = old.map(|old| old.to_string()).unwrap_or_default();
        self.update_ref(&ref_name, commit, Some(&expected))
            .with_context(|| format!("can't move {branch}"))?;
        Ok(saved_branch)
    }

    /// Looks for a person's commits on a goal's branch, and on the branches that `publish` has saved
    /// from it. A commit is not left behind if it is in the history of one of `kept`.
    pub fn left_behind(
        &self,
        objects: &Objects,
        branch: &str,
        kept: &[Oid],
    ) -> Result<Option<LeftBehind>> {
        let goal_ref = format!("refs/heads/{branch}");
        let short_id_pattern = "[0-9a-f]".repeat(kept[0].short().len());
        let listing = self
            .git()
            .args(["for-each-ref", "--format=%(objectname) %(refname)"])
            .arg(&goal_ref)
            .arg(format!("{goal_ref}-saved-{short_id_pattern}"))
            .text()?;
        for line in listing.lines() {
            let Some((tip, ref_name)) = line.split_once(' ') else {
                continue;
            };
            let tip = tip.parse()?;
            if kept.iter().any(|kept| self.contains(*kept, tip)) {
                continue;
            }
            if ref_name == goal_ref && self.was_published(objects, ref_name, tip)? {
                continue;
            }
            let branch = ref_name.trim_start_matches("refs/heads/").into();
            return Ok(Some(LeftBehind { branch, tip }));
        }
        Ok(None)
    }

    /// Whether gatework put this commit on the branch. The trailer alone doesn't show that, since an
    /// amended commit keeps it and another goal's commit has one too.
    fn was_published(&self, objects: &Objects, ref_name: &str, commit: Oid) -> Result<bool> {
        let reflog = self
            .git()
            .args(["log", "--walk-reflogs", "--no-show-signature"])
            .args(["--format=%H %gs", ref_name, "--"])
            .text()?;
        if !reflog.is_empty() {
            let our_move = format!("{commit} {REFLOG_MESSAGE}");
            return Ok(reflog.lines().any(|line| line == our_move));
        }
        // The reflog is turned off, or has expired.
        let raw_commit = self
            .git()
            .args(["cat-file", "commit", &commit.to_string()])
            .text()?;
        Ok(objects.has(commit) && raw_commit.contains(&format!("\n{EVIDENCE_TRAILER}")))
    }

    /// With `expected`, the ref must hold that commit now. An empty one means that it must not exist.
    fn update_ref(&self, ref_name: &str, commit: Oid, expected: Option<&str>) -> Result<()> {
        self.git()
            .args(["update-ref", "--no-deref", "-m", REFLOG_MESSAGE, ref_name])
            .arg(commit.to_string())
            .args(expected)
            .run()?;
        Ok(())
    }
}
