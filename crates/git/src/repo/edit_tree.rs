//! Keeps the work trees that `gatework edit` opens. Unlike any other checkout of the user's, such a
//! tree follows its goal's branch, and `gc` removes it once the goal has landed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use gatework_core::environment::Environment;
use gatework_core::record::Oid;
use gatework_core::text::shell_word;
use gix::bstr::ByteSlice;

use super::worktrees::Worktree;
use super::{Repo, uncommitted_paths};
use crate::command::Git;
use crate::show_path;

/// A file of this name in a work tree's git folder says that gatework made the work tree.
const MARKER_FILE: &str = "gatework-edit";
/// Other tools mark their caches with a `CACHEDIR.TAG`.
const CACHE_FOLDERS: [&str; 2] = ["__pycache__", "node_modules"];

impl Repo {
    /// Returns the work tree that is on the branch. If there is none, it is made at `folder`.
    pub fn open_edit_tree(
        &self,
        branch: &str,
        folder: &Path,
        environment: &Environment,
    ) -> Result<PathBuf> {
        let ref_name = format!("refs/heads/{branch}");
        if let Some(existing) = self.worktree_on(&ref_name)? {
            return Ok(existing.root);
        }
        // Git still lists a work tree whose folder was deleted, and needs `--force` to make it anew.
        Git::with_environment(&self.root, environment)
            .args(["worktree", "add", "--quiet", "--force", "--"])
            .arg(folder)
            .arg(branch)
            .run()
            .with_context(|| format!("can't make a work tree in {}", folder.display()))?;
        let made = self
            .worktree_on(&ref_name)?
            .context("git doesn't list the new work tree")?;
        fs::write(made.git_dir.join(MARKER_FILE), "")?;
        Ok(made.root)
    }

    /// Says what is left to do in the branch's edit tree, if that has work that no commit has yet.
    pub fn unfinished_edits(&self, branch: &str) -> Result<Option<String>> {
        match self.edit_tree_of(branch)? {
            Some(tree) => tree.unfinished_work(),
            None => Ok(None),
        }
    }

    /// Returns the root of the branch's edit tree, if it has one. The error says what would be lost
    /// by removing that.
    pub fn disposable_edit_tree(&self, branch: &str) -> Result<Option<PathBuf>> {
        let Some(tree) = self.edit_tree_of(branch)? else {
            return Ok(None);
        };
        if let Some(problem) = tree.unfinished_work()? {
            bail!(problem);
        }
        if let Some(path) = tree.ignored_file_of_value()? {
            let root = shell_word(&tree.root.to_string_lossy());
            bail!(
                "its work tree has the ignored {path}; `git worktree remove {root}` deletes that too"
            );
        }
        Ok(Some(tree.root))
    }

    /// Git refuses this if the tree has work that isn't committed.
    pub fn remove_edit_tree(&self, root: &Path) -> Result<()> {
        self.git()
            .args(["worktree", "remove", "--"])
            .arg(root)
            .run()?;
        Ok(())
    }

    fn edit_tree_of(&self, branch: &str) -> Result<Option<Worktree>> {
        // Most repositories have none, which can be told without starting git.
        let git_dirs = crate::folders::readable_entries(&self.common.join("worktrees"));
        if !git_dirs.iter().any(|dir| dir.join(MARKER_FILE).exists()) {
            return Ok(None);
        }
        let worktree = self.worktree_on(&format!("refs/heads/{branch}"))?;
        Ok(worktree.filter(Worktree::is_edit_tree))
    }
}

impl Worktree {
    /// Brings the files to `commit`, to which the branch is about to move. Uncommitted edits stay.
    pub(super) fn follow_branch(&self, branch: &str, commit: Oid) -> Result<()> {
        let root = self.root.display();
        if !self.is_edit_tree() {
            bail!(
                "the branch {branch} is checked out in {root}, so it wasn't moved; switch to another and run again"
            );
        }
        if let Some(operation) = self.operation {
            bail!(
                "{operation} is under way in {root}, so {branch} wasn't moved; finish that and run again"
            );
        }
        let git = || Git::in_folder(&self.root);
        git().args(["update-index", "-q", "--refresh"]).output()?;
        let update = git().args(["read-tree", "-m", "-u", "HEAD", &commit.to_string()]);
        update.run().with_context(|| {
            format!("your edits in {root} keep {branch} from moving; commit or discard them, and run again")
        })?;
        Ok(())
    }

    fn is_edit_tree(&self) -> bool {
        self.git_dir.join(MARKER_FILE).exists()
    }

    fn unfinished_work(&self) -> Result<Option<String>> {
        let root = self.root.display();
        if let Some(operation) = self.operation {
            return Ok(Some(format!(
                "{operation} is under way in {root}; finish it there, or abort it"
            )));
        }
        let has_edits = !uncommitted_paths(Git::in_folder(&self.root))?.is_empty();
        Ok(has_edits.then(|| {
            format!("your edits in {root} aren't committed; commit them there, or discard them")
        }))
    }

    /// Looks for an ignored file that is in no tool's cache, such as a `.env`.
    fn ignored_file_of_value(&self) -> Result<Option<String>> {
        let listing = Git::in_folder(&self.root)
            .args([
                "ls-files",
                "-z",
                "--others",
                "--ignored",
                "--exclude-standard",
                "--directory",
            ])
            .run()?;
        let is_cache = |folder: &Path| {
            CACHE_FOLDERS.iter().any(|name| folder.ends_with(name))
                || self.root.join(folder).join("CACHEDIR.TAG").exists()
        };
        let mut paths = listing.split_str("\0").filter(|path| !path.is_empty());
        let of_value = paths.find(|path| !path.to_path_lossy().ancestors().any(is_cache));
        Ok(of_value.map(show_path))
    }
}
