//! Signs a goal's commits as they land, for a user who signs all commits.

use std::collections::HashMap;

use anyhow::Result;
use gatework_core::record::Oid;
use gix::bstr::ByteSlice;

use crate::{Objects, UserGit};

impl Objects {
    /// Returns the commit to land in place of each one from `base` to `tip`, with the same tree, people,
    /// dates and message. The user's repository must have those commits already.
    pub fn sign_if_wanted(&self, user: &UserGit, base: Oid, tip: Oid) -> Result<HashMap<Oid, Oid>> {
        let mut copies = HashMap::new();
        if user.is_enabled("commit.gpgsign") {
            for commit in self.commits_between(base, tip)? {
                copies.insert(commit, self.sign(user, commit, &copies)?);
            }
        }
        Ok(copies)
    }

    /// A commit that a person has signed stays as it is, unless a parent of it was replaced.
    fn sign(&self, user: &UserGit, id: Oid, copies: &HashMap<Oid, Oid>) -> Result<Oid> {
        let commit = self.whole_commit(id)?;
        let old_parents = self.parents_of(id)?;
        let copy_of = |parent: &Oid| *copies.get(parent).unwrap_or(parent);
        let parents: Vec<Oid> = old_parents.iter().map(copy_of).collect();
        let mut headers = commit.extra_headers.iter();
        if parents == old_parents && headers.any(|(name, _)| name.starts_with(b"gpgsig")) {
            return Ok(id);
        }
        let mut git = user
            .git()
            .args(["commit-tree", "-S", &commit.tree.to_string()]);
        for parent in parents {
            git = git.args(["-p", &parent.to_string()]);
        }
        for (role, person) in [("AUTHOR", &commit.author), ("COMMITTER", &commit.committer)] {
            let date = format!("@{} +0000", person.time.seconds);
            git = git
                .env(&format!("GIT_{role}_NAME"), &*person.name.to_str_lossy())
                .env(&format!("GIT_{role}_EMAIL"), &*person.email.to_str_lossy())
                .env(&format!("GIT_{role}_DATE"), date);
        }
        git.run_with_input(&commit.message)?.to_str_lossy().parse()
    }
}
