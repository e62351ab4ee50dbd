//! Reading trees: walking, comparing and cutting them down.

use std::collections::BTreeMap;

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::{Mode, Objects, TreeEntry};
use gatework_core::pipeline::glob::Reach;
use gatework_core::plan::Scope;
use gatework_core::record::{Change, Oid};

/// One file before and after. None is absent.
#[derive(Clone, Debug, PartialEq)]
pub struct PathChange {
    pub path: Vec<u8>,
    pub old: Option<TreeEntry>,
    pub new: Option<TreeEntry>,
}

type Pair = (Vec<u8>, Option<TreeEntry>, Option<TreeEntry>);

pub(super) fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() {
        name.to_vec()
    } else {
        [folder, b"/", name].concat()
    }
}

impl Objects {
    /// Visits every entry, a folder before what it holds.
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
                if entry.mode == Mode::Tree {
                    pending.push((path, entry.id));
                }
            }
        }
        Ok(())
    }

    pub fn lookup(&self, tree: Oid, path: &[u8]) -> Result<Option<TreeEntry>> {
        let mut entry = TreeEntry {
            mode: Mode::Tree,
            id: tree,
        };
        for name in path.split_str("/").filter(|name| !name.is_empty()) {
            let children = if entry.mode == Mode::Tree {
                self.entries(entry.id)?
            } else {
                Vec::new()
            };
            match children.into_iter().find(|(other, _)| other == name) {
                Some((_, child)) => entry = child,
                None => return Ok(None),
            }
        }
        Ok(Some(entry))
    }

    /// The files that differ, in the order of their paths.
    pub fn diff(&self, change: Change) -> Result<Vec<PathChange>> {
        let (mut changes, mut pending) = (Vec::new(), vec![(Vec::new(), change.from, change.to)]);
        while let Some((folder, from, to)) = pending.pop() {
            if from == to {
                continue;
            }
            for (name, old, new) in self.pairs(from, to)? {
                let path = join(&folder, &name);
                pending.push((path.clone(), self.as_tree(old), self.as_tree(new)));
                let [old, new] =
                    [old, new].map(|entry| entry.filter(|entry| entry.mode != Mode::Tree));
                if old != new {
                    changes.push(PathChange { path, old, new });
                }
            }
        }
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(changes)
    }

    /// The names under which two trees differ.
    pub(super) fn pairs(&self, old: Oid, new: Oid) -> Result<Vec<Pair>> {
        let mut old = BTreeMap::from_iter(self.entries(old)?);
        let new = self
            .entries(new)?
            .into_iter()
            .map(|(name, entry)| (old.remove(&name), name, entry));
        let differing = new.filter(|(old, _, new)| *old != Some(*new));
        let mut pairs = Vec::from_iter(differing.map(|(old, name, new)| (name, old, Some(new))));
        pairs.extend(
            old.into_iter()
                .map(|(name, entry)| (name, Some(entry), None)),
        );
        Ok(pairs)
    }

    pub(super) fn as_tree(&self, entry: Option<TreeEntry>) -> Oid {
        entry
            .filter(|entry| entry.mode == Mode::Tree)
            .map_or(self.empty_tree(), |entry| entry.id)
    }

    /// The part of a tree that is in scope.
    pub fn filter(&self, tree: Oid, scope: &Scope) -> Result<Oid> {
        self.filter_folder(tree, b"", scope)
    }

    fn filter_folder(&self, tree: Oid, folder: &[u8], scope: &Scope) -> Result<Oid> {
        match scope.reach(folder) {
            Reach::All => return Ok(tree),
            Reach::Nothing => return Ok(self.empty_tree()),
            Reach::Some => {}
        }
        let (mut kept, mut is_whole) = (Vec::new(), true);
        for (name, entry) in self.entries(tree)? {
            let path = join(folder, &name);
            let id = match entry.mode {
                Mode::Tree => Some(self.filter_folder(entry.id, &path, scope)?)
                    .filter(|id| *id != self.empty_tree()),
                Mode::Commit => (scope.reach(&path) != Reach::Nothing).then_some(entry.id),
                _ => scope.matches(&path).then_some(entry.id),
            };
            is_whole &= id == Some(entry.id);
            kept.extend(id.map(|id| (name, TreeEntry { id, ..entry })));
        }
        if is_whole {
            Ok(tree)
        } else {
            self.write_tree(kept)
        }
    }

    /// A tree of the files that a change removes. None if it removes none.
    pub fn removed_by(&self, change: Change) -> Result<Option<Oid>> {
        let mut removed = self.edit(self.empty_tree());
        for file in self.diff(change)?.iter().filter(|file| file.new.is_none()) {
            removed.set(&file.path, file.old)?;
        }
        Ok(Some(removed.write()?).filter(|tree| *tree != self.empty_tree()))
    }

    /// A tree less the files at the paths that another tree has.
    pub fn without(&self, tree: Oid, files: Oid) -> Result<Oid> {
        let mut rest = self.edit(tree);
        for file in self.diff(Change {
            from: self.empty_tree(),
            to: files,
        })? {
            rest.set(&file.path, None)?;
        }
        rest.write()
    }

    /// Whether some file of `base` differs from that of `one` and also from that of `other`. It
    /// reads only the folders in which both differ.
    pub fn change_same_file(&self, base: Oid, one: Oid, other: Oid) -> Result<bool> {
        if base == one || base == other {
            return Ok(false);
        }
        let others = self.pairs(base, other)?.into_iter();
        let others = BTreeMap::from_iter(others.map(|(name, _, entry)| (name, entry)));
        for (name, old, new) in self.pairs(base, one)? {
            let Some(theirs) = others.get(&name).copied() else {
                continue;
            };
            let is_file = [old, new, theirs]
                .iter()
                .flatten()
                .any(|entry| entry.mode != Mode::Tree);
            if is_file
                || self.change_same_file(
                    self.as_tree(old),
                    self.as_tree(new),
                    self.as_tree(theirs),
                )?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether following the symlink at `path`, and any that it leads through, leaves the tree.
    pub fn link_escapes(&self, tree: Oid, path: &[u8]) -> Result<bool> {
        const MAX_HOPS: usize = 40;
        let mut ahead = Vec::from_iter(path.rsplit_str("/").map(<[u8]>::to_vec));
        let (mut here, mut hops) = (Vec::<Vec<u8>>::new(), 0);
        while let Some(name) = ahead.pop() {
            match &name[..] {
                b"" | b"." => continue,
                b".." if here.pop().is_none() => return Ok(true),
                b".." => continue,
                name if super::objects::is_dot_git(name) => return Ok(true),
                _ => here.push(name),
            }
            if let Some(TreeEntry {
                mode: Mode::Link,
                id,
            }) = self.lookup(tree, &here.join(&b'/'))?
            {
                let target = self.read(id)?;
                hops += 1;
                if target.starts_with(b"/") || hops > MAX_HOPS {
                    // A loop leads nowhere, and so not outside.
                    return Ok(hops <= MAX_HOPS);
                }
                here.pop();
                ahead.extend(target.rsplit_str("/").map(<[u8]>::to_vec));
            }
        }
        Ok(false)
    }

    /// Paths whose real content isn't in the tree, each with what it is instead.
    pub fn placeholders(&self, tree: Oid) -> Result<Vec<(Vec<u8>, &'static str)>> {
        let (mut found, mut files, mut uses_lfs) = (Vec::new(), Vec::new(), false);
        self.walk(tree, &mut |path, entry| {
            match entry.mode {
                Mode::Commit => found.push((path.to_vec(), "a submodule")),
                Mode::Blob if path.ends_with(b".gitattributes") => {
                    uses_lfs |= self.read(entry.id)?.contains_str("filter=lfs");
                }
                Mode::Blob | Mode::BlobExecutable => files.push((path.to_vec(), entry.id)),
                Mode::Tree | Mode::Link => {}
            }
            Ok(())
        })?;
        for (path, id) in files.into_iter().filter(|_| uses_lfs) {
            if self.size(id)? < 1024 && self.read(id)?.starts_with(b"version https://git-lfs") {
                found.push((path, "stored in Git LFS"));
            }
        }
        Ok(found)
    }
}
