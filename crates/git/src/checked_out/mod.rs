//! Turns a stored tree into the files that a clone would have on disk. Submodules and Git LFS files
//! have their content, and line ends are as the committed attributes say.
//!
//! Views and workspaces are made of such trees. Artifacts and commits never are.

mod attributes;
mod content;
mod line_ends;
mod submodules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use anyhow::Result;
use gatework_core::plan::Scope;
use gatework_core::record::{Digest, Oid};
use gatework_core::sync::lock;

use self::attributes::{AttributeStack, Conversion, may_convert};
use crate::filter::attributes::is_attribute_file;
use crate::paths::join;
use crate::store::tree_cache::remember;
use crate::{Objects, TreeEntry};

/// What is known of folders, so that each new tree costs only what differs from earlier ones.
#[derive(Default)]
pub(crate) struct CheckoutCache {
    may_differ: Mutex<HashMap<Oid, bool>>,
    converted: Mutex<HashMap<Digest, Oid>>,
}

impl Objects {
    /// Returns the part of a tree that is in scope, as a clone would have it.
    pub fn checked_out(&self, tree: Oid, scope: &Scope) -> Result<Oid> {
        if !self.may_differ_on_disk(tree)? {
            return self.filter(tree, scope);
        }
        let files = self.filter(self.with_submodules(tree)?, scope)?;
        self.convert_folder(b"", tree, files, &mut AttributeStack::new()?)
    }

    /// Like `checked_out`, but leaves out what a partial clone lacks and no view has needed.
    pub fn workspace_files(&self, tree: Oid, scope: &Scope) -> Result<Oid> {
        self.checked_out(self.without_unfetched(tree)?, scope)
    }

    /// Whether a folder holds a submodule, or attributes that change how a file is checked out.
    fn may_differ_on_disk(&self, tree: Oid) -> Result<bool> {
        let cache = &self.checkout_cache().may_differ;
        if let Some(known) = lock(cache).get(&tree) {
            return Ok(*known);
        }
        let mut may_differ = false;
        for (name, entry) in self.entries(tree)? {
            may_differ = if entry.is_tree() {
                self.may_differ_on_disk(entry.id)?
            } else if entry.is_regular_file() && is_attribute_file(&name) {
                may_convert(&self.read(entry.id)?)
            } else {
                entry.is_submodule()
            };
            if may_differ {
                break;
            }
        }
        remember(cache, tree, may_differ);
        Ok(may_differ)
    }

    /// `files` is the part of the folder `stored` that is wanted. All of `stored` gives attributes.
    fn convert_folder(
        &self,
        folder: &[u8],
        stored: Oid,
        files: Oid,
        attributes: &mut AttributeStack,
    ) -> Result<Oid> {
        if !attributes.may_convert() && !self.may_differ_on_disk(stored)? {
            return Ok(files);
        }
        let cache = &self.checkout_cache().converted;
        let outer = attributes.digest();
        let trees = [stored.0.as_bytes(), files.0.as_bytes()].concat();
        let key = Digest::of([outer.as_ref(), folder, &trees]);
        if let Some(known) = lock(cache).get(&key) {
            return Ok(*known);
        }

        let stored: BTreeMap<_, _> = self.entries(stored)?.into_iter().collect();
        attributes.enter(self, folder, &stored)?;
        let original = self.entries(files)?;
        let mut entries = original.clone();
        for (name, entry) in &mut entries {
            let path = join(folder, name);
            match stored.get(name) {
                Some(inner) if inner.is_tree() => {
                    entry.id = self.convert_folder(&path, inner.id, entry.id, attributes)?;
                }
                Some(file) if file.is_regular_file() => {
                    entry.id = self.convert_file(*entry, attributes.conversion_of(&path))?;
                }
                _ => {}
            }
        }
        attributes.leave();
        let mut converted = files;
        if entries != original {
            converted = self.write_tree(entries)?;
        }
        remember(cache, key, converted);
        Ok(converted)
    }

    fn convert_file(&self, file: TreeEntry, conversion: Conversion) -> Result<Oid> {
        match conversion {
            Conversion::None => Ok(file.id),
            Conversion::Lfs => Ok(self.lfs_content(file.id)?.unwrap_or(file.id)),
            Conversion::LineEnds(rule) => self.with_line_ends_on_disk(file.id, rule),
        }
    }
}
