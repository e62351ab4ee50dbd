//! Writes the merges that keep the commits of a pull request in its history.

use anyhow::{Context, Result};
use gatework_core::record::{AdoptedBranch, Base, Change, Oid};

use crate::{Identities, Objects, Repo, show_path};

const JOIN_MESSAGE: &str = "Merge what was pushed to the pull request\n";

/// A goal's latest work, together with what others have pushed meanwhile.
pub struct JoinedWork {
    pub commit: Oid,
    /// These files are as the others have them, since both sides have changed the same lines.
    pub conflicts: Vec<String>,
}

impl Objects {
    /// A file that conflicts gets its version in the tree `result`, where that conflict is resolved.
    pub(super) fn merge_base_into(
        &self,
        branch: &AdoptedBranch,
        base: Base,
        result: Oid,
        identities: &Identities,
    ) -> Result<Base> {
        let merged = self.merge(base.tree, &[branch.change()], &|_| true)?;
        let conflicts = merged.conflicts.iter().map(|conflict| &conflict.path[..]);
        let tree = self.with_versions_of(merged.tree, result, conflicts)?;
        let parents = [branch.tip.commit, base.commit];
        let commit = self.write_merge(tree, parents, identities, "Merge the base branch\n")?;
        Ok(Base { commit, tree })
    }

    /// Adds to the commit `ours` what `theirs` has changed since `shared`. The repository gets the result.
    pub fn join_pushed_commits(
        &self,
        repo: &Repo,
        [ours, theirs, shared]: [Oid; 3],
        identities: &Identities,
    ) -> Result<JoinedWork> {
        let ours = self.import(repo, ours, ours)?;
        let change = Change {
            from: self.import(repo, shared, ours.commit)?.tree,
            to: self.import(repo, theirs, ours.commit)?.tree,
        };
        let merged = self.merge(ours.tree, &[change], &|_| true)?;
        let conflicts = merged.conflicts.iter().map(|conflict| &conflict.path[..]);
        let tree = self.with_versions_of(merged.tree, change.to, conflicts.clone())?;
        let commit = self.write_merge(tree, [ours.commit, theirs], identities, JOIN_MESSAGE)?;
        self.export(repo, ours.commit, commit)?;
        Ok(JoinedWork {
            commit,
            conflicts: conflicts.map(show_path).collect(),
        })
    }

    /// Returns the commit itself, unless gatework has made it to join in someone's pushed commit.
    pub(super) fn persons_commit(&self, commit: Oid) -> Result<Oid> {
        let whole = self.whole_commit(commit)?;
        let pushed = whole.parents.get(1).map(|parent| Oid(*parent));
        Ok(pushed
            .filter(|pushed| whole.message == JOIN_MESSAGE && self.has(*pushed))
            .unwrap_or(commit))
    }

    /// The date comes from the parents, so the same merge is the same commit each time.
    fn write_merge(
        &self,
        tree: Oid,
        parents: [Oid; 2],
        identities: &Identities,
        message: &str,
    ) -> Result<Oid> {
        let seconds = self.time_of(parents[0])?.max(self.time_of(parents[1])?);
        let commit = gix::objs::Commit {
            tree: tree.0,
            parents: parents.iter().map(|parent| parent.0).collect(),
            author: identities.author.signature(seconds),
            committer: identities.committer.signature(seconds),
            encoding: None,
            message: message.into(),
            extra_headers: Vec::new(),
        };
        self.write_object(commit).context("can't store a commit")
    }
}
