//! Gives a branch that has no commit yet something to build on: an empty commit, which is the same in
//! every repository. No history ever has it, since a commit on top of it is written with no parent.

use anyhow::{Result, anyhow};
use gatework_core::record::Oid;
use gix::ObjectId;
use gix::objs::{Kind, Write, compute_hash};

use super::Repo;
use crate::command::Git;

pub(crate) fn empty_base(hash: gix::hash::Kind) -> Result<Oid> {
    let id = compute_hash(hash, Kind::Commit, commit_text(hash).as_bytes());
    Ok(Oid(id.map_err(|error| anyhow!("{error}"))?))
}

fn commit_text(hash: gix::hash::Kind) -> String {
    let tree = ObjectId::empty_tree(hash);
    let person = "gatework <gatework@localhost> 0 +0000";
    format!("tree {tree}\nauthor {person}\ncommitter {person}\n\nNo commit yet\n")
}

impl Repo {
    /// Like `tip`, but gives the empty base for a branch that is checked out and has no commit yet.
    pub fn base_at(&self, name: &str) -> Result<Option<Oid>> {
        match self.tip(name)? {
            None if self.worktree_on(name)?.is_some() => self.empty_base_for(name),
            tip => Ok(tip),
        }
    }

    /// Returns the empty base and the branch's full name, if this work tree's branch has no commit yet.
    pub(super) fn resolve_empty_head(&self) -> Result<Option<(Oid, Option<String>)>> {
        let git = Git::in_folder(&self.root).args(["symbolic-ref", "--quiet", "HEAD"]);
        let Some(branch) = git.ask()? else {
            return Ok(None);
        };
        Ok(self.empty_base_for(&branch)?.map(|id| (id, Some(branch))))
    }

    /// The commit is put among the repository's objects, so that git can compare with it.
    fn empty_base_for(&self, branch: &str) -> Result<Option<Oid>> {
        // A branch that names a lost commit is damaged, and not empty.
        let named = self
            .git()
            .args(["rev-parse", "--verify", "--quiet", branch]);
        if self.common.join(branch).is_file() || named.ask()?.is_some() {
            return Ok(None);
        }
        let loose = gix::odb::loose::Store::at(self.common.join("objects"), self.hash);
        for (kind, text) in [
            (Kind::Tree, String::new()),
            (Kind::Commit, commit_text(self.hash)),
        ] {
            let written = loose.write_buf(kind, text.as_bytes());
            written.map_err(|error| anyhow!("can't store an empty commit: {error}"))?;
        }
        empty_base(self.hash).map(Some)
    }
}
