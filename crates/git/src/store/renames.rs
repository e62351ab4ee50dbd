//! Lets a merge follow a file that one side has renamed and the other has edited.

use std::collections::HashMap;

use anyhow::Result;
use gatework_core::record::{Change, Oid};
use gix::bstr::ByteSlice;

use super::editor::TreeEditor;
use crate::paths::file_name;
use crate::{Objects, PathChange, TreeEntry};

/// As in git, a file is renamed if this much of it is the same.
const MIN_PERCENT_SAME: usize = 50;
/// Among more new files than this, only an unchanged one is looked for.
const MAX_COMPARED_FILES: usize = 1000;

impl Objects {
    /// Moves each side's edit of a renamed file to the new name, so that `files` can be merged path by
    /// path. They are the changes from the tree `from` that are about to go into `editor`.
    pub(super) fn follow_renames(
        &self,
        editor: &mut TreeEditor,
        from: Oid,
        files: &mut [PathChange],
        keep: &dyn Fn(&[u8]) -> bool,
    ) -> Result<()> {
        let mut new_in_editor: Option<Vec<PathChange>> = None;
        for at in 0..files.len() {
            let Some(old) = files[at].old.filter(|old| old.is_regular_file()) else {
                continue;
            };
            let path = files[at].path.clone();
            match (editor.get(&path)?, files[at].new) {
                (None, Some(_)) => {
                    if new_in_editor.is_none() {
                        let to = editor.write()?;
                        new_in_editor = Some(self.diff(Change { from, to })?);
                    }
                    let candidates = new_in_editor.as_deref().unwrap_or_default();
                    if let Some(found) = self.find_renamed(&path, old, candidates)?
                        && let new_path = &candidates[found].path
                        && keep(new_path)
                        && files.iter().all(|file| file.path != *new_path)
                    {
                        files[at].path = new_path.clone();
                    }
                }
                (Some(edited), None) if edited != old && edited.is_regular_file() => {
                    if let Some(found) = self.find_renamed(&path, old, files)?
                        && editor.get(&files[found].path)?.is_none()
                        && editor.set(&files[found].path, Some(edited))?
                    {
                        editor.set(&path, None)?;
                        files[found].old = Some(old);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns the place of the new file that is most like the old one. Between two that are equally
    /// alike, only the file's name decides.
    fn find_renamed(
        &self,
        path: &[u8],
        old: TreeEntry,
        changes: &[PathChange],
    ) -> Result<Option<usize>> {
        let content = self.read(old.id)?;
        if content.is_empty() {
            return Ok(None);
        }
        let new_files = changes.iter().enumerate().filter_map(|(at, change)| {
            let new = change.new.filter(|new| new.is_regular_file())?;
            change.old.is_none().then_some((at, new))
        });
        let new_files: Vec<(usize, TreeEntry)> = new_files.collect();
        let mut ranked = Vec::new();
        for (at, new) in &new_files {
            let percent = if new.id == old.id {
                100
            } else if new_files.len() <= MAX_COMPARED_FILES {
                percent_same(&content, &self.text(Some(*new))?.unwrap_or_default())
            } else {
                0
            };
            let has_same_name = file_name(&changes[*at].path) == file_name(path);
            if percent >= MIN_PERCENT_SAME {
                ranked.push(((percent, has_same_name), *at));
            }
        }
        ranked.sort();
        Ok(match ranked[..] {
            [.., (second, _), (best, _)] if second == best => None,
            [.., (_, at)] => Some(at),
            [] => None,
        })
    }
}

/// Returns how much of the larger text is in lines that the other has too. `old` must not be empty.
fn percent_same(old: &[u8], new: &[u8]) -> usize {
    let mut unmatched = HashMap::<&[u8], usize>::new();
    for line in old.lines_with_terminator() {
        *unmatched.entry(line).or_default() += 1;
    }
    let mut same_bytes = 0;
    for line in new.lines_with_terminator() {
        if let Some(count) = unmatched.get_mut(line).filter(|count| **count > 0) {
            *count -= 1;
            same_bytes += line.len();
        }
    }
    same_bytes * 100 / old.len().max(new.len())
}
