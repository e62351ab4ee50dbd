//! Takes every trace of the hidden files out of the trees of a history.
//!
//! A hidden test may once have had another name, or have been part of a file that is still visible.
//! So an old tree keeps only paths that the base shows, and only versions with no hidden line.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, anyhow};
use gatework_core::plan::Scope;
use gatework_core::record::{Change, Oid};
use gix::bstr::ByteSlice;
use gix::objs::{Tree, TreeRef};

use super::{BaseHistory, LentRepository};
use crate::store::import::RepoObjects;
use crate::{Mode, TreeEntry};

/// A shorter line, such as a closing brace, gives nothing away.
const MIN_LINE_BYTES: usize = 8;

pub(super) struct HistoryFilter<'a> {
    repository: &'a LentRepository<'a>,
    source: &'a RepoObjects,
    /// The base's tree without the hidden files.
    visible: Oid,
    hidden_blobs: HashSet<Oid>,
    hidden_lines: HashSet<Vec<u8>>,
    /// What is kept of an old entry, by its id and that of the base's entry at its path.
    kept: HashMap<(Oid, Oid), Option<Oid>>,
}

impl<'a> HistoryFilter<'a> {
    pub fn new(
        repository: &'a LentRepository<'a>,
        source: &'a RepoObjects,
        history: BaseHistory,
    ) -> Result<Self> {
        let objects = repository.objects;
        let base = objects.tree_of(history.commit)?;
        let scope = Scope {
            drop: history.hidden.iter().collect(),
            ..Scope::default()
        };
        let mut filter = Self {
            repository,
            source,
            visible: objects.filter(base, &scope)?,
            hidden_blobs: HashSet::new(),
            hidden_lines: HashSet::new(),
            kept: HashMap::new(),
        };
        let to_hidden = Change {
            from: filter.visible,
            to: base,
        };
        for file in objects.diff(to_hidden)? {
            if let Some(hidden) = file.new.filter(|new| !new.is_submodule()) {
                let text = objects.read(hidden.id)?;
                filter.hidden_blobs.insert(hidden.id);
                filter.hidden_lines.extend(long_lines(&text).map(Vec::from));
            }
        }
        Ok(filter)
    }

    pub fn visible_part(&mut self, tree: Oid) -> Result<Oid> {
        match self.keep(TreeEntry::tree(tree), TreeEntry::tree(self.visible))? {
            Some(kept) => Ok(kept),
            None => self.repository.write(Tree::empty()),
        }
    }

    /// `present` is what the base shows at the old entry's path.
    fn keep(&mut self, old: TreeEntry, present: TreeEntry) -> Result<Option<Oid>> {
        if old.is_tree() != present.is_tree() || old.is_submodule() != present.is_submodule() {
            return Ok(None);
        }
        if old.id == present.id || old.is_submodule() {
            return Ok(Some(old.id));
        }
        if let Some(known) = self.kept.get(&(old.id, present.id)) {
            return Ok(*known);
        }
        // What a partial clone lacks can't be looked at, so it is left out.
        let kept = match self.source.read(old.id) {
            Err(_) => None,
            Ok(object) if old.is_tree() => self.keep_folder(&object.bytes, present.id)?,
            Ok(object) => self
                .shows_nothing_hidden(old.id, &object.bytes, present.id)
                .then_some(old.id),
        };
        self.kept.insert((old.id, present.id), kept);
        Ok(kept)
    }

    fn keep_folder(&mut self, old: &[u8], present: Oid) -> Result<Option<Oid>> {
        let objects = self.repository.objects;
        let present: BTreeMap<_, _> = objects.entries(present)?.into_iter().collect();
        let old = TreeRef::from_bytes(old, objects.hash_kind());
        let mut entries = Vec::new();
        for mut entry in old
            .map_err(|error| anyhow!("{error}"))?
            .into_owned()
            .entries
        {
            let mode: Mode = entry.mode.kind();
            let id = Oid(entry.oid);
            if let Some(present) = present.get(&entry.filename[..])
                && let Some(kept) = self.keep(TreeEntry { mode, id }, *present)?
            {
                entry.oid = kept.0;
                entries.push(entry);
            }
        }
        if entries.is_empty() {
            return Ok(None);
        }
        self.repository.write(Tree { entries }).map(Some)
    }

    /// A line that the file still has is no secret.
    fn shows_nothing_hidden(&self, id: Oid, text: &[u8], present: Oid) -> bool {
        if self.hidden_blobs.contains(&id) {
            return false;
        }
        let mut suspect: HashSet<&[u8]> = long_lines(text)
            .filter(|line| self.hidden_lines.contains(*line))
            .collect();
        if !suspect.is_empty()
            && let Ok(present) = self.source.read(present)
        {
            for line in long_lines(&present.bytes) {
                suspect.remove(line);
            }
        }
        suspect.is_empty()
    }
}

fn long_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = text.lines().map(<[u8]>::trim_ascii);
    lines.filter(|line| line.len() >= MIN_LINE_BYTES)
}
