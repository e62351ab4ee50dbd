//! Lists the work trees of the user's repository, and what each is busy with.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gix::bstr::ByteSlice;

use crate::Repo;
use crate::command::Git;
use crate::folders::readable_entries;
use crate::paths::on_disk;

pub(crate) struct Worktree {
    pub root: PathBuf,
    pub git_dir: PathBuf,
    /// The full name of the branch that the work tree is on, or is rebasing or bisecting.
    branch: Option<String>,
    /// A rebase, merge or the like that is under way.
    pub operation: Option<&'static str>,
}

impl Repo {
    /// Lists the roots of the linked work trees. This is quick, since it starts no git.
    pub fn linked_roots(&self) -> Vec<PathBuf> {
        readable_entries(&self.common.join("worktrees"))
            .iter()
            .filter_map(|git_dir| linked_root(git_dir))
            .collect()
    }

    /// Finds the work tree that is using a branch, which is given by its full name.
    pub(crate) fn worktree_on(&self, branch: &str) -> Result<Option<Worktree>> {
        let listing = self.git().args(["worktree", "list", "--porcelain"]).run()?;
        Ok(listing
            .split_str("\n\n")
            .filter_map(|record| self.inspect_worktree(record))
            .find(|worktree| worktree.branch.as_deref() == Some(branch)))
    }

    /// `record` is one work tree's part of git's listing. One that git can't enter gives `None`.
    fn inspect_worktree(&self, record: &[u8]) -> Option<Worktree> {
        let field = |name: &str| {
            record
                .lines()
                .find_map(|line| line.strip_prefix(name.as_bytes()))
        };
        let mut root = Path::new(OsStr::from_bytes(field("worktree ")?));
        // Where the git folder lies apart, as in a submodule, git lists it in the main tree's place.
        if root == self.common && !self.is_linked {
            root = &self.root;
        }
        let git_dir = Git::in_folder(root)
            .args(["rev-parse", "--absolute-git-dir"])
            .text()
            .ok()?;
        let read = |file: &str| fs::read_to_string(Path::new(&git_dir).join(file)).ok();

        let checked_out = field("branch ").map(|name| name.to_str_lossy().into_owned());
        let rebasing = read("rebase-merge/head-name").or_else(|| read("rebase-apply/head-name"));
        let bisecting = read("BISECT_START").map(|name| format!("refs/heads/{name}"));
        let operation = if rebasing.is_some() {
            Some("a rebase")
        } else if bisecting.is_some() {
            Some("a bisection")
        } else if read("MERGE_HEAD").is_some() {
            Some("a merge")
        } else if read("CHERRY_PICK_HEAD").is_some() || read("REVERT_HEAD").is_some() {
            Some("a cherry-pick or revert")
        } else {
            None
        };
        let branch = checked_out.or(rebasing).or(bisecting);
        Some(Worktree {
            root: root.into(),
            git_dir: git_dir.into(),
            branch: branch.map(|name| name.trim().into()),
            operation,
        })
    }
}

/// The file `gitdir` in a linked work tree's git folder names the `.git` file at its root.
fn linked_root(git_dir: &Path) -> Option<PathBuf> {
    let link = fs::read(git_dir.join("gitdir")).ok()?;
    let dot_git = on_disk(git_dir, link.strip_suffix(b"\n")?);
    Some(dot_git.parent()?.into())
}
