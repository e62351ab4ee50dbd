//! Walks stored trees, compares them, and cuts them down.

use std::collections::BTreeMap;
use std::iter::zip;

use anyhow::{Result, ensure};
use gatework_core::pipeline::glob::Reach;
use gatework_core::plan::Scope;
use gatework_core::record::{Change, Oid};
use gix::bstr::ByteSlice;

use crate::paths::{is_dot_git, join};
use crate::{Mode, Objects, TreeEntry};

/// A path that leads through more symlinks than this counts as a loop.
const MAX_SYMLINK_HOPS: usize = 40;

/// One file before and after a change. `None` means that it is absent.
#[derive(Clone, Debug, PartialEq)]
pub struct PathChange {
    pub path: Vec<u8>,
    pub old: Option<TreeEntry>,
    pub new: Option<TreeEntry>,
}

/// One name in a folder before and after a change. Unlike a [`PathChange`], it may be a subfolder.
pub(super) struct EntryChange {
    pub name: Vec<u8>,
    pub old: Option<TreeEntry>,
    pub new: Option<TreeEntry>,
}

impl Objects {
    /// Visits every entry. A folder comes before what it holds.
    pub fn walk(
        &self,
        tree: Oid,
        visit: &mut dyn FnMut(&[u8], TreeEntry) -> Result<()>,
    ) -> Result<()> {
        let mut pending = vec![(Vec::new(), tree)];
        while let Some((folder, tree)) = pending.pop() {
            for (name, entry) in self.entries(tree)? {
                let path = join(&folder, &name);
                visit(&path, entry)?;
                if entry.is_tree() {
                    pending.push((path, entry.id));
                }
            }
        }
        Ok(())
    }

    /// This stops counting at the limit. A tree that can't be read counts as large.
    pub fn has_more_entries_than(&self, tree: Oid, limit: usize) -> bool {
        let mut entries = 0;
        let walked = self.walk(tree, &mut |_, _| {
            entries += 1;
            // The error ends the walk early.
            ensure!(entries <= limit, "it is large");
            Ok(())
        });
        walked.is_err()
    }

    pub fn lookup(&self, tree: Oid, path: &[u8]) -> Result<Option<TreeEntry>> {
        let mut entry = TreeEntry::tree(tree);
        for name in path.split_str("/").filter(|name| !name.is_empty()) {
            if !entry.is_tree() {
                return Ok(None);
            }
            let children = self.entries(entry.id)?;
            match children.into_iter().find(|(other, _)| other == name) {
                Some((_, child)) => entry = child,
                None => return Ok(None),
            }
        }
        Ok(Some(entry))
    }

    /// Lists the files that differ, in the order of their paths.
    pub fn diff(&self, change: Change) -> Result<Vec<PathChange>> {
        let mut changes = Vec::new();
        let mut pending = vec![(Vec::new(), change.from, change.to)];
        while let Some((folder, from, to)) = pending.pop() {
            for EntryChange { name, old, new } in self.changed_entries(from, to)? {
                let path = join(&folder, &name);
                let old_tree = self.tree_or_empty(old);
                let new_tree = self.tree_or_empty(new);
                if old_tree != new_tree {
                    pending.push((path.clone(), old_tree, new_tree));
                }
                let old = old.filter(|entry| !entry.is_tree());
                let new = new.filter(|entry| !entry.is_tree());
                if old != new {
                    changes.push(PathChange { path, old, new });
                }
            }
        }
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(changes)
    }

    /// Lists the names under which two trees differ, without going into subfolders.
    pub(super) fn changed_entries(&self, old: Oid, new: Oid) -> Result<Vec<EntryChange>> {
        if old == new {
            return Ok(Vec::new());
        }
        let old_bytes = self.read(old)?;
        let new_bytes = self.read(new)?;
        let old = self.parse_tree(old, &old_bytes)?;
        let new = self.parse_tree(new, &new_bytes)?;
        // Two versions of a large folder mostly begin and end alike.
        let same_start = zip(&old, &new).take_while(|(a, b)| a == b).count();
        let (old, new) = (&old[same_start..], &new[same_start..]);
        let from_end = zip(old.iter().rev(), new.iter().rev());
        let same_end = from_end.take_while(|(a, b)| a == b).count();

        let mut unmatched: BTreeMap<_, _> = old[..old.len() - same_end].iter().copied().collect();
        let mut changes = Vec::new();
        for &(name, entry) in &new[..new.len() - same_end] {
            let old = unmatched.remove(name);
            let new = Some(entry);
            if old != new {
                let name = name.to_vec();
                changes.push(EntryChange { name, old, new });
            }
        }
        for (name, entry) in unmatched {
            changes.push(EntryChange {
                name: name.to_vec(),
                old: Some(entry),
                new: None,
            });
        }
        Ok(changes)
    }

    /// Anything but a folder counts as the empty tree.
    pub(crate) fn tree_or_empty(&self, entry: Option<TreeEntry>) -> Oid {
        match entry {
            Some(entry) if entry.is_tree() => entry.id,
            _ => self.empty_tree(),
        }
    }

    /// `tree` is the folder at the path `folder`. This does the work of [`Self::filter`].
    pub(super) fn filter_folder(&self, tree: Oid, folder: &[u8], scope: &Scope) -> Result<Oid> {
        match scope.reach(folder) {
            Reach::All => return Ok(tree),
            Reach::Nothing => return Ok(self.empty_tree()),
            Reach::Some => {}
        }
        let mut kept = Vec::new();
        let mut is_unchanged = true;
        for (name, original) in self.entries(tree)? {
            let path = join(folder, &name);
            let mut entry = original;
            let is_kept = match entry.mode {
                Mode::Tree => {
                    entry.id = self.filter_folder(entry.id, &path, scope)?;
                    entry.id != self.empty_tree()
                }
                Mode::Commit => scope.reach(&path) != Reach::Nothing,
                _ => scope.matches(&path),
            };
            if is_kept {
                kept.push((name, entry));
            }
            is_unchanged &= is_kept && entry == original;
        }
        if is_unchanged {
            return Ok(tree);
        }
        self.write_tree(kept)
    }

    /// Returns a tree of the files that a change removes, or `None` if it removes none.
    pub fn removed_by(&self, change: Change) -> Result<Option<Oid>> {
        let mut editor = self.edit(self.empty_tree());
        for file in self.diff(change)? {
            if file.new.is_none() {
                editor.set(&file.path, file.old)?;
            }
        }
        let removed = editor.write()?;
        if removed == self.empty_tree() {
            return Ok(None);
        }
        Ok(Some(removed))
    }

    /// Returns `tree` without any file at a path that the tree `files` has.
    pub fn without(&self, tree: Oid, files: Oid) -> Result<Oid> {
        let all_files = Change {
            from: self.empty_tree(),
            to: files,
        };
        let mut editor = self.edit(tree);
        for file in self.diff(all_files)? {
            editor.set(&file.path, None)?;
        }
        editor.write()
    }

    /// Whether some file of `base` is changed both in `ours` and in `theirs`. This reads only the
    /// folders that both have changed.
    pub fn change_same_file(&self, base: Oid, ours: Oid, theirs: Oid) -> Result<bool> {
        if base == ours || base == theirs {
            return Ok(false);
        }
        let their_entries: BTreeMap<_, _> = self
            .changed_entries(base, theirs)?
            .into_iter()
            .map(|change| (change.name, change.new))
            .collect();
        for change in self.changed_entries(base, ours)? {
            let Some(&their_entry) = their_entries.get(&change.name) else {
                continue;
            };
            let versions = [change.old, change.new, their_entry];
            if versions.iter().flatten().any(|entry| !entry.is_tree()) {
                return Ok(true);
            }
            let [base, ours, theirs] = versions.map(|entry| self.tree_or_empty(entry));
            if self.change_same_file(base, ours, theirs)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether following the symlink at `path`, and any that it leads through, leaves the tree.
    pub(crate) fn link_escapes(&self, tree: Oid, path: &[u8]) -> Result<bool> {
        // The next name to follow is the last one in `remaining`.
        let mut remaining: Vec<_> = path.rsplit_str("/").map(<[u8]>::to_vec).collect();
        let mut resolved: Vec<Vec<u8>> = Vec::new();
        let mut hops = 0;
        while let Some(name) = remaining.pop() {
            if name.is_empty() || name == b"." {
                continue;
            }
            if name == b".." {
                if resolved.pop().is_none() {
                    return Ok(true);
                }
                continue;
            }
            if is_dot_git(&name) {
                return Ok(true);
            }
            resolved.push(name);
            let entry = self.lookup(tree, &resolved.join(&b'/'))?;
            let Some(link) = entry.filter(|entry| entry.is_symlink()) else {
                continue;
            };
            hops += 1;
            if hops > MAX_SYMLINK_HOPS {
                // A loop leads nowhere, so it doesn't lead outside.
                return Ok(false);
            }
            let target = self.read(link.id)?;
            if target.starts_with(b"/") {
                return Ok(true);
            }
            resolved.pop();
            remaining.extend(target.rsplit_str("/").map(<[u8]>::to_vec));
        }
        Ok(false)
    }
}
