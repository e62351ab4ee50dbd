//! Signs a goal's commits as they land, for a user who signs all commits.

use anyhow::Result;
use gatework_core::record::Oid;
use gix::bstr::ByteSlice;

use crate::repo::empty_base::empty_base;
use crate::{Objects, UserGit};

impl Objects {
    /// Returns the commit to land in place of `tip`. Its history back to `base` has the same trees,
    /// people, dates and messages. The user's repository must have those commits already.
    pub fn sign_if_wanted(&self, user: &UserGit, base: Oid, tip: Oid) -> Result<Oid> {
        if !user.is_enabled("commit.gpgsign") {
            return Ok(tip);
        }
        let mut signed = base;
        for commit in self.commits_between(base, tip)? {
            signed = self.sign(user, commit, signed)?;
        }
        Ok(signed)
    }

    fn sign(&self, user: &UserGit, id: Oid, parent: Oid) -> Result<Oid> {
        let commit = self.whole_commit(id)?;
        let mut git = user
            .git()
            .args(["commit-tree", "-S", &commit.tree.to_string()]);
        if parent != empty_base(self.hash_kind())? {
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
