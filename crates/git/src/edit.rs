//! Changes a tree in memory. Unlike git's own editors, it never lets a file replace a folder that
//! still holds something, or the other way round: that would lose another node's work unseen.

use std::collections::BTreeMap;

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::{Mode, Objects, TreeEntry};
use gatework_core::record::Oid;

pub struct Editor<'a> {
    objects: &'a Objects,
    root: Slot,
}

enum Slot {
    Stored(TreeEntry),
    Open(BTreeMap<Vec<u8>, Slot>),
}

impl Objects {
    pub fn edit(&self, tree: Oid) -> Editor<'_> {
        Editor {
            objects: self,
            root: Slot::Stored(TreeEntry {
                mode: Mode::Tree,
                id: tree,
            }),
        }
    }
}

impl Editor<'_> {
    /// The file at a path. A folder is none.
    pub fn get(&mut self, path: &[u8]) -> Result<Option<TreeEntry>> {
        let mut slot = &mut self.root;
        for name in path.split_str("/") {
            match slot
                .children(self.objects)?
                .and_then(|children| children.get_mut(name))
            {
                Some(child) => slot = child,
                None => return Ok(None),
            }
        }
        Ok(slot.file())
    }

    /// False, with no file changed, where a file is in the way of a folder or the reverse.
    pub fn set(&mut self, path: &[u8], entry: Option<TreeEntry>) -> Result<bool> {
        let mut slot = &mut self.root;
        for name in path.split_str("/") {
            let Some(children) = slot.children(self.objects)? else {
                return Ok(entry.is_none());
            };
            slot = children
                .entry(name.to_vec())
                .or_insert(Slot::Open(BTreeMap::new()));
        }
        if slot.file().is_none() && !slot.is_empty() {
            return Ok(entry.is_none());
        }
        *slot = entry.map_or(Slot::Open(BTreeMap::new()), Slot::Stored);
        Ok(true)
    }

    pub fn write(&self) -> Result<Oid> {
        Ok(self
            .root
            .write(self.objects)?
            .map_or(self.objects.empty_tree(), |entry| entry.id))
    }
}

impl Slot {
    fn file(&self) -> Option<TreeEntry> {
        match self {
            Self::Stored(entry) if entry.mode != Mode::Tree => Some(*entry),
            _ => None,
        }
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::Open(children) if children.values().all(Self::is_empty))
    }

    /// None for a file.
    fn children(&mut self, objects: &Objects) -> Result<Option<&mut BTreeMap<Vec<u8>, Self>>> {
        if let Self::Stored(TreeEntry {
            mode: Mode::Tree,
            id,
        }) = self
        {
            let entries = objects.entries(*id)?.into_iter();
            *self = Self::Open(
                entries
                    .map(|(name, entry)| (name, Self::Stored(entry)))
                    .collect(),
            );
        }
        Ok(match self {
            Self::Open(children) => Some(children),
            Self::Stored(_) => None,
        })
    }

    fn write(&self, objects: &Objects) -> Result<Option<TreeEntry>> {
        let children = match self {
            Self::Stored(entry) => return Ok(Some(*entry)),
            Self::Open(children) => children,
        };
        let mut entries = Vec::new();
        for (name, child) in children {
            entries.extend(child.write(objects)?.map(|entry| (name.clone(), entry)));
        }
        if entries.is_empty() {
            return Ok(None);
        }
        Ok(Some(TreeEntry {
            mode: Mode::Tree,
            id: objects.write_tree(entries)?,
        }))
    }
}
