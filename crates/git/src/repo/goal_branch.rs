//! Moves a goal's branch in the user's repository, without losing commits that a person put on it.

use anyhow::{Context, Result};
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

/// A move of a goal's branch to a commit that the repository has.
pub struct BranchMove<'a> {
    pub branch: &'a str,
    pub to: Oid,
    /// The goal's work includes all that this commit has.
    pub known_tip: Option<Oid>,
    /// The commit has no new work, so a person's commits since `known_tip` are the goal's latest.
    pub yields_to_person: bool,
}

impl Repo {
    /// If a person has committed on the branch meanwhile, it stays where it is, or their commits go on
    /// top of the new one. If they don't fit there, they get a branch of their own, whose name is returned.
    pub fn publish(&self, objects: &Objects, wanted: &BranchMove) -> Result<Option<String>> {
        let BranchMove {
            branch, to: commit, ..
        } = *wanted;
        let ref_name = format!("refs/heads/{branch}");
        let old = self.tip(&ref_name)?;
        if old == Some(commit) {
            return Ok(None);
        }
        let mut persons_tip = None;
        if let Some(old) = old
            && Some(old) != wanted.known_tip
            && !self.contains(commit, old)
            && !self.was_published(objects, &ref_name, old)?
        {
            if wanted.yields_to_person || self.contains(old, commit) {
                return Ok(None);
            }
            if let Some(known) = wanted.known_tip
                && let Some(carried) = objects.carry_over(self, known, old, commit)?
            {
                self.move_for_person(branch, Some(old), carried)?;
                return Ok(None);
            }
            persons_tip = Some(old);
        }
        if let Some(worktree) = self.worktree_on(&ref_name)? {
            worktree.follow_branch(branch, commit)?;
        }
        let mut saved_branch = None;
        if let Some(tip) = persons_tip {
            let name = format!("{branch}-saved-{}", tip.short());
            self.update_ref(&format!("refs/heads/{name}"), tip, None)?;
            saved_branch = Some(name);
        }
        let expected = old.map(|old| old.to_string()).unwrap_or_default();
        self.update_ref(&ref_name, commit, Some(&expected))
            .with_context(|| format!("can't move {branch}"))?;
        Ok(saved_branch)
    }

    /// Moves the branch as a person would, so that the commits there are adopted. `old` is where it is now.
    pub fn move_for_person(&self, branch: &str, old: Option<Oid>, commit: Oid) -> Result<()> {
        let ref_name = format!("refs/heads/{branch}");
        if let Some(worktree) = self.worktree_on(&ref_name)? {
            worktree.follow_branch(branch, commit)?;
        }
        self.git()
            .args([
                "update-ref",
                "--no-deref",
                "-m",
                "gatework: commits to adopt",
                &ref_name,
            ])
            .args([
                commit.to_string(),
                old.map(|old| old.to_string()).unwrap_or_default(),
            ])
            .run()
            .with_context(|| format!("can't move {branch}"))?;
        Ok(())
    }

    /// Whether the branch is at `tip` by a person's doing, and not by gatework's.
    pub fn was_moved_by_person(&self, objects: &Objects, branch: &str, tip: Oid) -> Result<bool> {
        let moves = self.moves_of(&format!("refs/heads/{branch}"))?;
        match moves.lines().next() {
            Some(last) => Ok(last != our_move(tip)),
            None => Ok(!self.looks_sealed(objects, tip)?),
        }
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
        let moves = self.moves_of(ref_name)?;
        if moves.is_empty() {
            return self.looks_sealed(objects, commit);
        }
        Ok(moves.lines().any(|line| line == our_move(commit)))
    }

    /// Returns a line for each move of a ref, the latest first. There is none if the reflog is turned
    /// off, or has expired.
    fn moves_of(&self, ref_name: &str) -> Result<String> {
        self.git()
            .args(["log", "--walk-reflogs", "--no-show-signature"])
            .args(["--format=%H %gs", ref_name, "--"])
            .text()
    }

    fn looks_sealed(&self, objects: &Objects, commit: Oid) -> Result<bool> {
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

fn our_move(commit: Oid) -> String {
    format!("{commit} {REFLOG_MESSAGE}")
}
