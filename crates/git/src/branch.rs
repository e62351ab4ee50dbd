//! A goal's branch in the user's repository, and the commits that a person has put on it.

use anyhow::{Context, Result, bail};

use super::{Objects, Repo};
use gatework_core::record::Oid;

/// What the reflog says of each move that gatework makes.
const MOVED_BY_US: &str = "gatework: verified";

/// A branch with commits of a person's that a landing would not take along.
pub struct LeftBehind {
    pub branch: String,
    pub tip: Oid,
}

impl Repo {
    /// Points a goal's branch at a commit that the repository has. If a person had committed on
    /// that branch, their commits get a branch of their own, whose name is returned.
    pub fn publish(&self, objects: &Objects, branch: &str, commit: Oid) -> Result<Option<String>> {
        let name = format!("refs/heads/{branch}");
        let old = self.tip(&name)?;
        if old == Some(commit) {
            return Ok(None);
        }
        if let Some(worktree) = self
            .worktrees()?
            .iter()
            .find(|tree| tree.branch.as_ref() == Some(&name))
        {
            let root = worktree.root.display();
            bail!(
                "the branch {branch} is checked out in {root}, so it wasn't moved; switch to another and run again"
            );
        }
        let mut saved = None;
        if let Some(old) = old
            && !self.contains(commit, old)
            && !self.is_ours(objects, &name, old)?
        {
            let kept = saved.insert(format!("{branch}-saved-{}", old.short()));
            self.update_ref(&format!("refs/heads/{kept}"), old, None)?;
        }
        let expected = old.map(|old| old.to_string()).unwrap_or_default();
        self.update_ref(&name, commit, Some(&expected))
            .with_context(|| format!("can't move {branch}"))?;
        Ok(saved)
    }

    /// Looks at a goal's branch, and at those that `publish` has saved from it. A commit is not left
    /// behind if one of `kept` has it.
    pub fn left_behind(
        &self,
        objects: &Objects,
        branch: &str,
        kept: &[Oid],
    ) -> Result<Option<LeftBehind>> {
        let own = format!("refs/heads/{branch}");
        let saved = format!("{own}-saved-{}", "[0-9a-f]".repeat(kept[0].short().len()));
        let list = [
            "for-each-ref",
            "--format=%(objectname) %(refname)",
            &own,
            &saved,
        ];
        for line in self.git().args(list).text()?.lines() {
            let Some((tip, name)) = line.split_once(' ') else {
                continue;
            };
            let tip = tip.parse()?;
            let is_kept = kept.iter().any(|kept| self.contains(*kept, tip));
            if !is_kept && (name != own || !self.is_ours(objects, name, tip)?) {
                let branch = name.trim_start_matches("refs/heads/").into();
                return Ok(Some(LeftBehind { branch, tip }));
            }
        }
        Ok(None)
    }

    /// Whether gatework put this commit on the branch. The trailer alone doesn't tell, since an
    /// amended commit keeps it and another goal's has one too.
    fn is_ours(&self, objects: &Objects, name: &str, commit: Oid) -> Result<bool> {
        let moves = [
            "log",
            "--walk-reflogs",
            "--no-show-signature",
            "--format=%H %gs",
            name,
            "--",
        ];
        let moves = self.git().args(moves).text()?;
        if !moves.is_empty() {
            let our_move = format!("{commit} {MOVED_BY_US}");
            return Ok(moves.lines().any(|line| line == our_move));
        }
        // The reflog is turned off, or has expired.
        let text = self
            .git()
            .args(["cat-file", "commit", &commit.to_string()])
            .text()?;
        Ok(objects.has(commit) && text.contains("\nGatework-Evidence: "))
    }

    fn update_ref(&self, name: &str, commit: Oid, expected: Option<&str>) -> Result<()> {
        let update = [
            "update-ref",
            "--no-deref",
            "-m",
            MOVED_BY_US,
            name,
            &commit.to_string(),
        ];
        self.git().args(update).args(expected).run().map(drop)
    }
}
