//! Reads the user's repository: its refs, its settings and its work trees.

mod branch_deletion;
mod committed_files;
mod default_base;
mod discover;
mod edit_tree;
mod edits;
pub(crate) mod empty_base;
mod fetch;
mod goal_branch;
pub(crate) mod history;
mod local_settings;
mod marks;
mod messages;
mod remote;
pub(crate) mod tags;
mod worktrees;

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use gatework_core::record::Oid;
use gix::bstr::ByteSlice;

use crate::command::Git;

pub use discover::NotInWorkTree;
pub use edits::Edits;
pub use goal_branch::{BranchMove, LeftBehind};
pub use remote::Remote;

/// A list of refs with more bytes than this is mapped instead of read.
const MAP_PACKED_REFS_FROM: u64 = 64 << 10;

#[derive(Clone, Debug)]
pub struct Repo {
    /// The work tree that the repository was found from.
    pub root: PathBuf,
    /// The git folder that all its work trees share.
    pub common: PathBuf,
    pub hash: gix::hash::Kind,
    /// Whether `root` was made by `git worktree add`.
    pub is_linked: bool,
}

impl Repo {
    /// Returns the same repository as seen from its main work tree, if it has one.
    pub fn main(&self) -> Self {
        match self.common.parent() {
            Some(root) if self.is_linked && self.common.ends_with(".git") => Self {
                root: root.into(),
                is_linked: false,
                ..self.clone()
            },
            _ => self.clone(),
        }
    }

    pub(crate) fn git(&self) -> Git {
        Git::in_git_dir(&self.common)
    }

    /// Returns the commit that a revision names, with the revision's full name if it is a ref.
    pub fn resolve(&self, revision: &str) -> Result<Option<(Oid, Option<String>)>> {
        if revision.starts_with('-') || revision.contains('\0') {
            return Ok(None);
        }
        if revision == "HEAD"
            && !self.is_linked
            && let Some(branch) = self.read_head_file()
            && let Some(commit) = self.read_branch_file(&branch)
        {
            return Ok(Some((commit, Some(branch))));
        }
        let rev_parse = || Git::in_folder(&self.root).args(["rev-parse", "--verify", "--quiet"]);
        let Some(commit) = rev_parse().arg(format!("{revision}^{{commit}}")).ask()? else {
            if revision == "HEAD" {
                return self.resolve_empty_head();
            }
            return Ok(None);
        };
        let name = rev_parse().args(["--symbolic-full-name", revision]).ask()?;
        let ref_name = name.filter(|name| name.starts_with("refs/"));
        Ok(Some((commit.parse()?, ref_name)))
    }

    /// Returns the commit that a ref's full name points at.
    pub fn tip(&self, name: &str) -> Result<Option<Oid>> {
        if let Some(commit) = self.read_branch_file(name) {
            return Ok(Some(commit));
        }
        let commit = self
            .git()
            .args(["rev-parse", "--verify", "--quiet"])
            .arg(format!("{name}^{{commit}}"))
            .ask()?;
        commit.map(|id| id.parse()).transpose()
    }

    pub fn has_branch(&self, short_name: &str) -> Result<bool> {
        let name = format!("refs/heads/{short_name}");
        // A branch below this name rules it out, which saves starting git.
        let mut below = fs::read_dir(self.common.join(&name))
            .into_iter()
            .flatten()
            .flatten();
        if below.any(|entry| entry.path().is_file()) {
            return Ok(false);
        }
        Ok(self.base_at(&name)?.is_some())
    }

    /// Returns the ref that the main work tree is on.
    fn read_head_file(&self) -> Option<String> {
        let head = fs::read_to_string(self.common.join("HEAD")).ok()?;
        Some(head.trim_end().strip_prefix("ref: ")?.into())
    }

    /// A branch is a file that holds its commit, or else a line of `packed-refs`. Reading those saves
    /// starting git.
    fn read_branch_file(&self, name: &str) -> Option<Oid> {
        let file = self.common.join(name);
        if !name.starts_with("refs/heads/") || file.is_symlink() {
            return None;
        }
        match fs::read_to_string(&file) {
            Ok(text) => text.parse().ok(),
            Err(error) if error.kind() == ErrorKind::NotFound => self.read_packed_ref(name),
            Err(_) => None,
        }
    }

    fn read_packed_ref(&self, name: &str) -> Option<Oid> {
        let file = self.common.join("packed-refs");
        let refs = gix::refs::packed::Buffer::open(file, MAP_PACKED_REFS_FROM, self.hash).ok()?;
        let found = refs.try_find(name).ok()??;
        (found.name.as_bstr() == name).then(|| Oid(found.target()))
    }

    /// Whether `commit` is in the history of `tip`. A commit that the repository lacks is not.
    pub fn contains(&self, tip: Oid, commit: Oid) -> bool {
        if tip == commit {
            return true;
        }
        let answer = self
            .git()
            .args(["merge-base", "--is-ancestor"])
            .args([commit.to_string(), tip.to_string()])
            .ask();
        matches!(answer, Ok(Some(_)))
    }

    /// Lists the paths of a commit's folders, or else of its files, in order.
    pub fn list(&self, revision: &str, folders: bool) -> Result<Vec<String>> {
        let (commit, _) = self
            .resolve(revision)?
            .with_context(|| format!("there is no commit `{revision}`"))?;
        let listing = self
            .git()
            .args(["ls-tree", "-r", "-z", "--name-only"])
            .args(folders.then_some("-d"))
            .arg(commit.to_string())
            .run()?;
        Ok(sorted_paths(&listing))
    }

    /// Returns `None` where the two have no common commit, as in a clone that is too shallow.
    pub fn merge_base(&self, a: Oid, b: Oid) -> Result<Option<Oid>> {
        let commit = self
            .git()
            .args(["merge-base", &a.to_string(), &b.to_string()])
            .ask()?;
        commit.map(|id| id.parse()).transpose()
    }

    /// Lists the work tree's files that are tracked, or new and not ignored, in order.
    pub fn present_paths(&self) -> Result<Vec<String>> {
        let listing = Git::in_folder(&self.root)
            .args([
                "ls-files",
                "-z",
                "--cached",
                "--others",
                "--exclude-standard",
            ])
            .run()?;
        let mut paths = sorted_paths(&listing);
        // A file with a conflict is listed once for each side.
        paths.dedup();
        Ok(paths)
    }

    /// Lists the files that differ from HEAD, or are new and not ignored.
    pub fn uncommitted(&self) -> Result<Vec<Vec<u8>>> {
        uncommitted_paths(Git::in_folder(&self.root))
    }

    /// Returns git's table of the lines that a patch changes in each file. It applies nothing.
    pub fn stat_of_patch(&self, patch: &[u8]) -> Result<String> {
        if patch.is_empty() {
            return Ok(String::new());
        }
        let apply = Git::in_folder(&self.root).args(["apply", "--stat", "--whitespace=nowarn"]);
        Ok(apply.run_with_input(patch)?.to_str_lossy().into())
    }
}

/// Lists the paths that `git status` shows in the work tree that `git` runs in.
pub(crate) fn uncommitted_paths(git: Git) -> Result<Vec<Vec<u8>>> {
    let listing = git.args(edits::STATUS).run()?;
    // Each entry is two status letters, a space and the path.
    let paths = listing.split_str("\0").filter_map(|entry| entry.get(3..));
    Ok(paths.map(<[u8]>::to_vec).collect())
}

/// Reads a list that git wrote with `-z`. A path that isn't UTF-8 is left out.
fn sorted_paths(listing: &[u8]) -> Vec<String> {
    let mut paths: Vec<String> = listing
        .split_str("\0")
        .filter(|path| !path.is_empty())
        .filter_map(|path| path.to_str().ok().map(String::from))
        .collect();
    paths.sort();
    paths
}
