//! Puts changes onto another tree than they were made on, with a three-way merge of text.

use anyhow::Result;
use similar::{ConflictStyle, TextMergeConfig};

use super::edit::Editor;
use super::{Mode, Objects, PathChange, TreeEntry};
use gatework_core::record::{Change, Oid};

pub struct Merged {
    /// A file in conflict stays as it was in the tree that was merged onto.
    pub tree: Oid,
    pub conflicts: Vec<Conflict>,
}

pub struct Conflict {
    pub path: Vec<u8>,
    /// The file with conflict markers, where it is text on all sides.
    pub marked: Option<Vec<u8>>,
}

impl Merged {
    pub fn conflicting_paths(&self) -> Vec<String> {
        self.conflicts
            .iter()
            .take(100)
            .map(|conflict| super::show_path(&conflict.path))
            .collect()
    }
}

impl Objects {
    /// Applies the changes in order, to the paths that `keep` allows.
    pub fn merge(
        &self,
        onto: Oid,
        changes: &[Change],
        keep: &dyn Fn(&[u8]) -> bool,
    ) -> Result<Merged> {
        let (mut editor, mut conflicts) = (self.edit(onto), Vec::new());
        for change in changes {
            let mut files = self.diff(*change)?;
            files.retain(|file| keep(&file.path));
            // Deletions first, since they may make room.
            files.sort_by_key(|file| file.new.is_some());
            for file in files {
                if let Err(marked) = self.merge_file(&mut editor, &file)? {
                    conflicts.push(Conflict {
                        path: file.path,
                        marked,
                    });
                }
            }
        }
        Ok(Merged {
            tree: editor.write()?,
            conflicts,
        })
    }

    /// Whether a version of a file has the change from `old` to `new` in it, whatever else was edited.
    pub(super) fn has_change(
        &self,
        version: Option<TreeEntry>,
        old: Option<TreeEntry>,
        new: Option<TreeEntry>,
    ) -> Result<bool> {
        Ok(match (three_way(old, version, new), version, new) {
            (Some(merged), ..) => merged == version,
            (None, Some(ours), Some(theirs)) => self.merge_content(old, ours, theirs)? == Ok(ours),
            (None, ..) => false,
        })
    }

    fn merge_file(
        &self,
        editor: &mut Editor,
        file: &PathChange,
    ) -> Result<Result<(), Option<Vec<u8>>>> {
        let present = editor.get(&file.path)?;
        let merged = match (three_way(file.old, present, file.new), present, file.new) {
            (Some(merged), ..) => merged,
            (None, Some(ours), Some(theirs)) => match self.merge_content(file.old, ours, theirs)? {
                Ok(merged) => Some(merged),
                Err(marked) => return Ok(Err(marked)),
            },
            (None, ..) => return Ok(Err(None)),
        };
        Ok(if editor.set(&file.path, merged)? {
            Ok(())
        } else {
            Err(None)
        })
    }

    fn merge_content(
        &self,
        old: Option<TreeEntry>,
        ours: TreeEntry,
        theirs: TreeEntry,
    ) -> Result<Result<TreeEntry, Option<Vec<u8>>>> {
        let is_file = |entry: &TreeEntry| matches!(entry.mode, Mode::Blob | Mode::BlobExecutable);
        let mode = three_way(old.map(|old| old.mode), Some(ours.mode), Some(theirs.mode)).flatten();
        let Some(mode) = mode.filter(|_| old.iter().chain([&ours, &theirs]).all(is_file)) else {
            return Ok(Err(None));
        };
        if let Some(Some(id)) = three_way(old.map(|old| old.id), Some(ours.id), Some(theirs.id)) {
            return Ok(Ok(TreeEntry { mode, id }));
        }
        let (Some(old), Some(ours), Some(theirs)) = (
            self.text(old)?,
            self.text(Some(ours))?,
            self.text(Some(theirs))?,
        ) else {
            return Ok(Err(None));
        };
        let mut merge = TextMergeConfig::default().merge_lines(&old[..], &ours[..], &theirs[..]);
        merge.conflict_style(ConflictStyle::Diff3).labels(
            "before both",
            "now",
            "your earlier change",
        );
        let mut text = Vec::new();
        merge.to_writer(&mut text)?;
        Ok(if merge.is_conflicted() {
            Err(Some(text))
        } else {
            Ok(TreeEntry {
                mode,
                id: self.write_blob(&text)?,
            })
        })
    }
}

/// None where both sides changed it, each in its own way.
fn three_way<T: PartialEq>(old: T, ours: T, theirs: T) -> Option<T> {
    if ours == old || ours == theirs {
        Some(theirs)
    } else {
        (theirs == old).then_some(ours)
    }
}
