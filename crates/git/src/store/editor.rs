//! Changes a tree in memory.
//!
//! Unlike git's own editors, this one never lets a file replace a folder that still holds something,
//! or the other way round. That would silently lose another node's work.

use std::collections::BTreeMap;

use anyhow::Result;
use gatework_core::record::Oid;
use gix::bstr::ByteSlice;

use crate::{Objects, TreeEntry};

pub struct TreeEditor<'a> {
    objects: &'a Objects,
    root: EditedEntry,
}

enum EditedEntry {
    /// A file, or a folder that hasn't been read yet.
    Stored(TreeEntry),
    /// A folder that has been read. An empty one is not written, so it also stands for a deletion.
    Expanded(BTreeMap<Vec<u8>, EditedEntry>),
}

impl Objects {
    pub fn edit(&self, tree: Oid) -> TreeEditor<'_> {
        TreeEditor {
            objects: self,
            root: EditedEntry::Stored(TreeEntry::tree(tree)),
        }
    }
}

impl TreeEditor<'_> {
    /// Returns the file at a path. A folder gives `None`.
    pub fn get(&mut self, path: &[u8]) -> Result<Option<TreeEntry>> {
        let mut current = &mut self.root;
        for name in path.split_str("/") {
            let children = current.children(self.objects)?;
            match children.and_then(|children| children.get_mut(name)) {
                Some(child) => current = child,
                None => return Ok(None),
            }
        }
        Ok(current.file())
    }

    /// Puts a file at a path, or deletes the one there. Returns false, with no file changed, where a
    /// file is in the way of a folder or the reverse.
    pub fn set(&mut self, path: &[u8], entry: Option<TreeEntry>) -> Result<bool> {
        // Where something is in the way there is no such file, so a deletion has nothing to do.
        let is_deletion = entry.is_none();
        let mut current = &mut self.root;
        for name in path.split_str("/") {
            let Some(children) = current.children(self.objects)? else {
                return Ok(is_deletion);
            };
            current = children.entry(name.to_vec()).or_insert(EditedEntry::ABSENT);
        }
        if current.file().is_none() && !current.is_empty() {
            return Ok(is_deletion);
        }
        *current = entry.map_or(EditedEntry::ABSENT, EditedEntry::Stored);
        Ok(true)
    }

    pub fn write(&self) -> Result<Oid> {
        let root = self.root.write(self.objects)?;
        Ok(self.objects.tree_or_empty(root))
    }
}

impl EditedEntry {
    const ABSENT: Self = Self::Expanded(BTreeMap::new());

    fn file(&self) -> Option<TreeEntry> {
        match self {
            Self::Stored(entry) if !entry.is_tree() => Some(*entry),
            _ => None,
        }
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::Expanded(children) if children.values().all(Self::is_empty))
    }

    /// Reads a folder if that hasn't been done yet. A file gives `None`.
    fn children(&mut self, objects: &Objects) -> Result<Option<&mut BTreeMap<Vec<u8>, Self>>> {
        if let Self::Stored(folder) = self
            && folder.is_tree()
        {
            let children = objects
                .entries(folder.id)?
                .into_iter()
                .map(|(name, entry)| (name, Self::Stored(entry)))
                .collect();
            *self = Self::Expanded(children);
        }
        match self {
            Self::Expanded(children) => Ok(Some(children)),
            Self::Stored(_) => Ok(None),
        }
    }

    fn write(&self, objects: &Objects) -> Result<Option<TreeEntry>> {
        let children = match self {
            Self::Stored(entry) => return Ok(Some(*entry)),
            Self::Expanded(children) => children,
        };
        let mut entries = Vec::new();
        for (name, child) in children {
            if let Some(entry) = child.write(objects)? {
                entries.push((name.clone(), entry));
            }
        }
        if entries.is_empty() {
            return Ok(None);
        }
        Ok(Some(TreeEntry::tree(objects.write_tree(entries)?)))
    }
}
