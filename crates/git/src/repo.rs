//! The user's repository: what its refs say, and its work trees.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gix::bstr::ByteSlice;

use super::Identity;
use super::git::Git;
use gatework_core::record::Oid;

#[derive(Clone, Debug)]
pub struct Repo {
    /// The work tree that it was found from.
    pub root: PathBuf,
    /// The git folder that all its work trees share.
    pub common: PathBuf,
    pub hash: gix::hash::Kind,
    pub is_linked: bool,
}

/// A work tree and the branch that it is on, or is rebasing or bisecting.
pub struct Worktree {
    pub root: PathBuf,
    pub branch: Option<String>,
    /// A rebase, merge or the like that is under way.
    pub operation: Option<&'static str>,
}

impl Repo {
    /// The same repository from its main work tree, if it has one.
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

    pub(super) fn git(&self) -> Git {
        Git::in_git_dir(&self.common)
    }

    /// The commit that a revision names, and its full name if it is a ref.
    pub fn resolve(&self, revision: &str) -> Result<Option<(Oid, Option<String>)>> {
        if revision.starts_with('-') || revision.contains('\0') {
            return Ok(None);
        }
        let head = (revision == "HEAD" && !self.is_linked)
            .then(|| std::fs::read_to_string(self.common.join("HEAD")).ok())
            .flatten();
        if let Some(name) = head
            .as_ref()
            .and_then(|head| head.trim_end().strip_prefix("ref: "))
            && let Some(commit) = self.loose_branch(name)
        {
            return Ok(Some((commit, Some(name.into()))));
        }
        let parse = || Git::in_folder(&self.root).args(["rev-parse", "--verify", "--quiet"]);
        let Some(commit) = parse().args([format!("{revision}^{{commit}}")]).ask()? else {
            return Ok(None);
        };
        let name = parse().args(["--symbolic-full-name", revision]).ask()?;
        Ok(Some((
            commit.parse()?,
            name.filter(|name| name.starts_with("refs/")),
        )))
    }

    /// The commit that a ref's full name points at.
    pub fn tip(&self, name: &str) -> Result<Option<Oid>> {
        if let Some(commit) = self.loose_branch(name) {
            return Ok(Some(commit));
        }
        let parse = self.git().args(["rev-parse", "--verify", "--quiet"]);
        parse
            .args([format!("{name}^{{commit}}")])
            .ask()?
            .map(|id| id.parse())
            .transpose()
    }

    /// A branch that has moved lately is a file that holds its commit, which saves starting git.
    fn loose_branch(&self, name: &str) -> Option<Oid> {
        let file = self
            .common
            .join(Some(name).filter(|name| name.starts_with("refs/heads/"))?);
        std::fs::read_to_string(&file)
            .ok()
            .filter(|_| !file.is_symlink())?
            .parse()
            .ok()
    }

    /// False too where the repository doesn't have the commit.
    pub fn contains(&self, tip: Oid, commit: Oid) -> bool {
        let ask = self
            .git()
            .args(["merge-base", "--is-ancestor"])
            .args([commit, tip].map(|id| id.to_string()));
        tip == commit || matches!(ask.ask(), Ok(Some(_)))
    }

    /// The paths of a commit's folders, or else of its files, in order.
    pub fn list(&self, revision: &str, folders: bool) -> Result<Vec<String>> {
        let (commit, _) = self
            .resolve(revision)?
            .with_context(|| format!("there is no commit `{revision}`"))?;
        let list = self
            .git()
            .args(["ls-tree", "-r", "-z", "--name-only"])
            .args(folders.then_some("-d"))
            .args([commit.to_string()])
            .run()?;
        let mut paths = Vec::from_iter(
            list.split_str("\0")
                .filter(|path| !path.is_empty())
                .filter_map(|path| Some(path.to_str().ok()?.to_string())),
        );
        paths.sort();
        Ok(paths)
    }

    /// None where the two have no common commit, as in a clone that is too shallow.
    pub fn merge_base(&self, a: Oid, b: Oid) -> Result<Option<Oid>> {
        self.git()
            .args(["merge-base", &a.to_string(), &b.to_string()])
            .ask()?
            .map(|id| id.parse())
            .transpose()
    }

    /// Files that differ from HEAD, or are new and not ignored.
    pub fn uncommitted(&self) -> Result<Vec<Vec<u8>>> {
        let status = [
            "status",
            "--porcelain",
            "-z",
            "--no-renames",
            "-uall",
            "--ignore-submodules",
        ];
        let output = Git::in_folder(&self.root).args(status).run()?;
        Ok(output
            .split_str("\0")
            .filter_map(|entry| Some(entry.get(3..)?.to_vec()))
            .collect())
    }

    pub fn identity(&self) -> Identity {
        let get = |key: &str, fallback: &str| {
            let value = self
                .git()
                .args(["config", "--get", key])
                .ask()
                .ok()
                .flatten();
            let value = value.map(|value| value.replace(['<', '>', '\n'], ""));
            value
                .filter(|value| !value.is_empty())
                .unwrap_or(fallback.into())
        };
        Identity {
            name: get("user.name", "gatework"),
            email: get("user.email", "gatework@localhost"),
        }
    }

    /// Those of the linked work trees. Far quicker than `worktrees`.
    pub fn linked_roots(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.common.join("worktrees"))
            .into_iter()
            .flatten()
            .flatten();
        let roots = entries.filter_map(|entry| {
            let link = std::fs::read(entry.path().join("gitdir")).ok()?;
            Some(
                entry
                    .path()
                    .join(OsStr::from_bytes(link.strip_suffix(b"\n")?))
                    .parent()?
                    .into(),
            )
        });
        roots.collect()
    }

    pub fn worktrees(&self) -> Result<Vec<Worktree>> {
        let listed = self.git().args(["worktree", "list", "--porcelain"]).run()?;
        let mut worktrees = Vec::new();
        for block in listed.split_str("\n\n") {
            let field = |name: &str| {
                block
                    .lines()
                    .find_map(|line| line.strip_prefix(name.as_bytes()))
            };
            let Some(root) = field("worktree ").map(|root| Path::new(OsStr::from_bytes(root)))
            else {
                continue;
            };
            // Where the git folder lies apart, as in a submodule, git lists that in the main tree's place.
            let root = if root == self.common && !self.is_linked {
                &self.root
            } else {
                root
            };
            let Ok(git_dir) = Git::in_folder(root)
                .args(["rev-parse", "--absolute-git-dir"])
                .text()
            else {
                continue;
            };
            let read = |file: &str| std::fs::read_to_string(Path::new(&git_dir).join(file)).ok();
            let rebasing =
                read("rebase-merge/head-name").or_else(|| read("rebase-apply/head-name"));
            let bisecting = read("BISECT_START").map(|name| format!("refs/heads/{name}"));
            let operations = [
                rebasing.as_ref().map(|_| "a rebase"),
                bisecting.as_ref().map(|_| "a bisection"),
                read("MERGE_HEAD").map(|_| "a merge"),
                read("CHERRY_PICK_HEAD")
                    .or_else(|| read("REVERT_HEAD"))
                    .map(|_| "a cherry-pick or revert"),
            ];
            let on = field("branch ").map(|name| name.to_str_lossy().into_owned());
            worktrees.push(Worktree {
                root: root.into(),
                branch: on.or(rebasing).or(bisecting).map(|name| name.trim().into()),
                operation: operations.into_iter().flatten().next(),
            });
        }
        Ok(worktrees)
    }
}
