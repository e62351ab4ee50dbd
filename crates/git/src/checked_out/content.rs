//! Copies into the store what a base only points to: its submodules, its Git LFS files, and the files
//! that a partial clone lacks.
//!
//! What the user chose not to have, as by not initializing a submodule, is not downloaded.

use anyhow::Result;
use gatework_core::record::Oid;
use gatework_core::sync::lock;

use super::attributes::Conversion;
use super::submodules::{MODULES_FILE, Submodule};
use crate::filter::attributes::FILE_NAME;
use crate::paths::{file_name, join};
use crate::{Objects, Repo, show_first_path, show_path};

/// These files say how the others are checked out, or which are ignored.
const FILES_OF_GIT: [&[u8]; 3] = [FILE_NAME, MODULES_FILE, b".gitignore"];

/// Says whether a view may hold a path, or something below it.
type IsNeeded<'a> = &'a dyn Fn(&[u8]) -> bool;

struct ContentImport<'a> {
    objects: &'a Objects,
    is_needed: IsNeeded<'a>,
    may_download: bool,
    lacking_submodules: Vec<Vec<u8>>,
    lacking_lfs_files: Vec<Vec<u8>>,
}

impl Objects {
    /// Returns a warning for each kind of content that the views need and can't have.
    pub fn import_content(
        &self,
        repo: &Repo,
        tree: Oid,
        is_needed: IsNeeded,
    ) -> Result<Vec<String>> {
        let mut import = ContentImport::new(self, is_needed);
        import.may_download = true;
        import.add_tree(b"", repo, tree)?;
        let mut warnings = Vec::new();
        if let Some(paths) = show_first_path(&import.lacking_submodules) {
            warnings.push(format!(
                "a submodule is empty for agents and checks, since your clone lacks its commit: \
                 {paths}; `git submodule update --init --recursive` gets it"
            ));
        }
        if let Some(paths) = show_first_path(&import.lacking_lfs_files) {
            warnings.push(format!(
                "a Git LFS file is a pointer for agents and checks, since your clone lacks its \
                 content: {paths}; `git lfs pull` gets it"
            ));
        }
        Ok(warnings)
    }

    /// Imports all that the user's clone has, and downloads nothing.
    pub fn import_local_content(&self, repo: &Repo, tree: Oid) -> Result<()> {
        ContentImport::new(self, &|_| true).add_tree(b"", repo, tree)
    }
}

impl<'a> ContentImport<'a> {
    fn new(objects: &'a Objects, is_needed: IsNeeded<'a>) -> Self {
        Self {
            objects,
            is_needed,
            may_download: false,
            lacking_submodules: Vec::new(),
            lacking_lfs_files: Vec::new(),
        }
    }

    /// `folder` is the path of the submodule that `repo` is, and empty at the top.
    fn add_tree(&mut self, folder: &[u8], repo: &Repo, tree: Oid) -> Result<()> {
        let objects = self.objects;
        if self.may_download {
            // A submodule is checked out whole before a view's part of it is taken.
            let is_fetched = |path: &[u8]| {
                !folder.is_empty()
                    || FILES_OF_GIT.contains(&file_name(path))
                    || (self.is_needed)(path)
            };
            objects.import_unfetched(repo, tree, &is_fetched)?;
        }
        if !objects.may_differ_on_disk(tree)? {
            return Ok(());
        }
        objects.walk_with_conversions(tree, tree, &mut |path, file, conversion| {
            if conversion != Conversion::Lfs || objects.has_lfs_content(file.id) {
                return Ok(());
            }
            let whole_path = join(folder, path);
            if !(self.is_needed)(&whole_path) {
                return Ok(());
            }
            if objects.import_lfs_content(repo, path, file.id, self.may_download)? {
                lock(&objects.checkout_cache().converted).clear();
            } else {
                self.lacking_lfs_files.push(whole_path);
            }
            Ok(())
        })?;
        for submodule in objects.submodules(tree)? {
            self.add_submodule(&join(folder, &submodule.path), repo, &submodule)?;
        }
        Ok(())
    }

    fn add_submodule(&mut self, path: &[u8], parent: &Repo, submodule: &Submodule) -> Result<()> {
        let clone = submodule.clone_in(parent);
        if let Some(clone) = &clone
            && let Err(error) = self.import_commit(clone, submodule.commit)
        {
            tracing::warn!("can't copy the submodule {}: {error:#}", show_path(path));
        }
        if !self.objects.has(submodule.commit) {
            if (self.is_needed)(path) {
                self.lacking_submodules.push(path.into());
            }
        } else if let Some(clone) = clone {
            self.add_tree(path, &clone, self.objects.tree_of(submodule.commit)?)?;
        }
        Ok(())
    }

    /// After a pull, the user's clone may lack the commit. `git submodule update` would fetch it too.
    fn import_commit(&self, clone: &Repo, commit: Oid) -> Result<()> {
        if self.objects.has(commit) {
            return Ok(());
        }
        if self.may_download && clone.tip(&commit.to_string())?.is_none() {
            clone.fetch_commit(commit)?;
        }
        self.objects.import(clone, commit, commit)?;
        Ok(())
    }
}
