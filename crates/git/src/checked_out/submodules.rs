//! Finds a tree's submodules, and puts their files in place of the commits that it records.

use std::path::Path;

use anyhow::Result;
use gatework_core::plan::Scope;
use gatework_core::record::Oid;
use gix::bstr::ByteSlice;
use gix::config::file::{Metadata, init::Options};

use crate::paths::{folders_above, on_disk};
use crate::{Objects, Repo, TreeEntry};

pub(super) const MODULES_FILE: &[u8] = b".gitmodules";

pub(super) struct Submodule {
    name: Vec<u8>,
    pub path: Vec<u8>,
    pub commit: Oid,
}

impl Objects {
    /// A submodule whose commit the store lacks stays as it is, and so is an empty folder on disk.
    pub(super) fn with_submodules(&self, tree: Oid) -> Result<Oid> {
        let mut editor = self.edit(tree);
        for submodule in self.submodules(tree)? {
            if self.has(submodule.commit) {
                let stored = self.tree_of(submodule.commit)?;
                let files = self.checked_out(stored, &Scope::default())?;
                editor.set(&submodule.path, Some(TreeEntry::tree(files)))?;
            }
        }
        editor.write()
    }

    /// Lists those that `.gitmodules` names. No clone could check out any other.
    pub(super) fn submodules(&self, tree: Oid) -> Result<Vec<Submodule>> {
        let mut submodules = Vec::new();
        let file = self.lookup(tree, MODULES_FILE)?;
        let Some(file) = file.filter(|file| file.is_regular_file()) else {
            return Ok(submodules);
        };
        let text = self.read(file.id)?;
        let parsed =
            gix::config::File::from_bytes_no_includes(&text, Metadata::api(), Options::default());
        let Ok(config) = parsed else {
            return Ok(submodules);
        };
        for section in config.sections_by_name("submodule").into_iter().flatten() {
            if let Some(name) = section.header().subsection_name()
                && let Some(path) = section.value("path")
                && let Some(entry) = self.lookup(tree, &path)?
                && entry.is_submodule()
            {
                let names: Vec<_> = path.split_str("/").filter(|it| !it.is_empty()).collect();
                submodules.push(Submodule {
                    name: name.to_vec(),
                    path: names.join(&b'/'),
                    commit: entry.id,
                });
            }
        }
        Ok(submodules)
    }

    /// Returns those of the paths that lie in a submodule of the stored tree, or in its place.
    pub(crate) fn paths_in_submodules<'a>(
        &self,
        tree: Oid,
        paths: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Vec<&'a [u8]>> {
        let submodules = self.submodules(tree)?;
        let is_submodule = |path: &[u8]| submodules.iter().any(|it| it.path == path);
        let is_inside = |path: &&[u8]| is_submodule(path) || folders_above(path).any(is_submodule);
        Ok(paths.filter(is_inside).collect())
    }
}

impl Submodule {
    /// Returns the user's clone of the submodule, if they have ever initialized it.
    pub fn clone_in(&self, parent: &Repo) -> Option<Repo> {
        let root = on_disk(&parent.root, &self.path);
        if root.join(".git").exists()
            && let Ok(repo) = Repo::discover(&root)
        {
            return Some(repo);
        }
        let common = on_disk(&parent.common.join("modules"), &self.name);
        let leaves_folder = self.name.starts_with(b"/") || self.name.contains_str("..");
        (!leaves_folder && is_git_dir(&common)).then_some(Repo {
            root,
            common,
            hash: parent.hash,
            is_linked: false,
        })
    }
}

fn is_git_dir(folder: &Path) -> bool {
    folder.join("objects").is_dir()
}
