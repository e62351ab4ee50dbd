//! Copies a person's commits from a goal's branch into the store, and puts them on another base.

use anyhow::{Context, Result};
use gatework_core::clock::now;
use gatework_core::record::{AdoptedBranch, Base, Change, Oid};
use gatework_core::text::clean_line;
use gix::bstr::ByteSlice;

use crate::repo::empty_base::empty_base;
use crate::{Objects, Repo};

impl Objects {
    /// Imports the commits that `tip` has beyond all of `bases`. Returns None if there are none, or
    /// if the branch has nothing in common with any base.
    pub fn import_branch(
        &self,
        repo: &Repo,
        tip: Oid,
        bases: &[Oid],
    ) -> Result<Option<AdoptedBranch>> {
        let Some(fork) = self.latest_fork(repo, tip, bases)? else {
            return Ok(None);
        };
        let fork = self.import(repo, fork, bases[0])?;
        let listing = repo
            .git()
            .args([
                "rev-list",
                "--first-parent",
                "--reverse",
                "--ignore-missing",
            ])
            .args([tip.to_string(), format!("^{}", fork.commit), "--".into()])
            .text()?;
        let mut commits = Vec::new();
        let mut last = fork;
        for line in listing.lines() {
            last = self.import(repo, line.parse()?, last.commit)?;
            commits.push(last.commit);
        }
        let Some(first) = commits.first() else {
            return Ok(None);
        };
        // Where the base was merged in, the first commit starts from an older one than the fork.
        let start = self.import(repo, self.parent_of(*first)?, fork.commit)?;
        commits.insert(0, start.commit);
        let committer = self.whole_commit(self.persons_commit(tip)?)?.committer;
        Ok(Some(AdoptedBranch {
            fork,
            tip: last,
            commits,
            person: clean_line(&committer.name.to_str_lossy()),
            time: now(),
            has_run: false,
            is_published: false,
        }))
    }

    /// A base that was rewritten, or another goal's commit, shares less with the branch than the base
    /// that the goal last ran on.
    fn latest_fork(&self, repo: &Repo, tip: Oid, bases: &[Oid]) -> Result<Option<Oid>> {
        let empty = empty_base(self.hash_kind())?;
        let mut latest = bases.contains(&empty).then_some(empty);
        for base in bases {
            if *base == empty || repo.tip(&base.to_string())?.is_none() {
                continue;
            }
            if let Some(fork) = repo.merge_base(*base, tip)?
                && latest.is_none_or(|latest| latest == empty || repo.contains(fork, latest))
            {
                latest = Some(fork);
            }
        }
        Ok(latest)
    }

    /// Copies the commits from `known` up to `tip` onto the commit `onto`, and gives the repository the
    /// result. Returns None if they conflict there, or if they aren't plain commits on top of `known`.
    pub(crate) fn carry_over(
        &self,
        repo: &Repo,
        known: Oid,
        tip: Oid,
        onto: Oid,
    ) -> Result<Option<Oid>> {
        let branch = self.import_branch(repo, tip, &[known])?;
        let Some(branch) = branch.filter(|branch| branch.fork.commit == known) else {
            return Ok(None);
        };
        let onto = self.import(repo, onto, known)?;
        let merged = self.merge(onto.tree, &[branch.change()], &|_| true)?;
        if !merged.conflicts.is_empty() {
            return Ok(None);
        }
        let carried = self.replay(&branch, onto, merged.tree)?;
        if carried.tree != merged.tree || carried == onto {
            return Ok(None);
        }
        self.export(repo, onto.commit, carried.commit)?;
        Ok(Some(carried.commit))
    }

    /// Whether the branch's commits can follow `base` just as they are.
    pub(super) fn is_on_base(&self, branch: &AdoptedBranch, base: Base) -> Result<bool> {
        for commit in &branch.commits[1..] {
            if base == branch.fork && self.parents_of(*commit)?.contains(&base.commit) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Puts the branch's commits on `base`, as a rebase would. A file that conflicts gets its version
    /// in the tree `result`, where that conflict is resolved.
    pub(super) fn replay(&self, branch: &AdoptedBranch, base: Base, result: Oid) -> Result<Base> {
        let mut tip = base;
        for [parent, commit] in branch.commits.array_windows().copied() {
            if self.parents_of(commit)?.len() > 1 {
                continue;
            }
            let change = Change {
                from: self.tree_of(parent)?,
                to: self.tree_of(commit)?,
            };
            let merged = self.merge(tip.tree, &[change], &|_| true)?;
            let conflicts = merged.conflicts.iter().map(|conflict| &conflict.path[..]);
            let tree = self.with_versions_of(merged.tree, result, conflicts)?;
            if tree != tip.tree || change.is_empty() {
                let commit = self.copy_commit(commit, tip.commit, tree)?;
                tip = Base { commit, tree };
            }
        }
        Ok(tip)
    }

    /// Returns the branch's last merge, or else its tip.
    pub(super) fn last_merge(&self, branch: &AdoptedBranch) -> Result<Oid> {
        for commit in branch.commits[1..].iter().rev() {
            if self.parents_of(*commit)?.len() > 1 {
                return Ok(*commit);
            }
        }
        Ok(branch.tip.commit)
    }

    /// The copy has the same people, dates and message. A signature would no longer fit it.
    pub(super) fn copy_commit(&self, original: Oid, parent: Oid, tree: Oid) -> Result<Oid> {
        let commit = gix::objs::Commit {
            tree: tree.0,
            parents: self.as_parent(parent)?.into_iter().collect(),
            extra_headers: Vec::new(),
            ..self.whole_commit(original)?
        };
        self.write_object(commit).context("can't store a commit")
    }
}
