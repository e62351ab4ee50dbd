//! Applies changes to another tree than they were made on, with a three-way merge of text.

use anyhow::Result;
use gatework_core::record::{Change, Oid};
use similar::{ConflictStyle, TextMergeConfig};

use crate::{Objects, PathChange, TreeEntry, show_path};

const MAX_LISTED_CONFLICTS: usize = 100;

pub struct MergedTree {
    /// A file in conflict stays as it was in the tree that was merged onto.
    pub tree: Oid,
    pub conflicts: Vec<MergeConflict>,
}

pub struct MergeConflict {
    pub path: Vec<u8>,
    /// The file with conflict markers, if it is text on all sides.
    pub marked: Option<Vec<u8>>,
}

#[derive(PartialEq)]
enum FileMerge {
    /// The file after the merge. `None` means that it is deleted.
    Clean(Option<TreeEntry>),
    /// Both sides changed the same lines. This holds the text with conflict markers.
    TextConflict(Vec<u8>),
    /// The sides disagree on something that has no lines, such as a deletion or a binary file.
    OtherConflict,
}

impl MergedTree {
    pub fn conflicting_paths(&self) -> Vec<String> {
        self.conflicts
            .iter()
            .take(MAX_LISTED_CONFLICTS)
            .map(|conflict| show_path(&conflict.path))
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
    ) -> Result<MergedTree> {
        let mut editor = self.edit(onto);
        let mut conflicts = Vec::new();
        for change in changes {
            let mut files = self.diff(*change)?;
            files.retain(|file| keep(&file.path));
            // Deletions come first, since they may make room.
            files.sort_by_key(|file| file.new.is_some());
            for PathChange { path, old, new } in files {
                let current = editor.get(&path)?;
                match self.merge_file(old, current, new)? {
                    FileMerge::Clean(entry) => {
                        if !editor.set(&path, entry)? {
                            conflicts.push(MergeConflict { path, marked: None });
                        }
                    }
                    FileMerge::TextConflict(text) => {
                        let marked = Some(text);
                        conflicts.push(MergeConflict { path, marked });
                    }
                    FileMerge::OtherConflict => {
                        conflicts.push(MergeConflict { path, marked: None });
                    }
                }
            }
        }
        Ok(MergedTree {
            tree: editor.write()?,
            conflicts,
        })
    }

    /// Whether a version of a file has the change from `old` to `new` in it, whatever else was edited.
    pub(crate) fn has_change(
        &self,
        version: Option<TreeEntry>,
        old: Option<TreeEntry>,
        new: Option<TreeEntry>,
    ) -> Result<bool> {
        Ok(self.merge_file(old, version, new)? == FileMerge::Clean(version))
    }

    fn merge_file(
        &self,
        old: Option<TreeEntry>,
        ours: Option<TreeEntry>,
        theirs: Option<TreeEntry>,
    ) -> Result<FileMerge> {
        if let Some(entry) = three_way(old, ours, theirs) {
            return Ok(FileMerge::Clean(entry));
        }
        let (Some(ours), Some(theirs)) = (ours, theirs) else {
            return Ok(FileMerge::OtherConflict);
        };
        let are_regular_files = ours.is_regular_file()
            && theirs.is_regular_file()
            && old.is_none_or(TreeEntry::is_regular_file);
        if !are_regular_files {
            return Ok(FileMerge::OtherConflict);
        }
        let old_mode = old.map(|old| old.mode);
        let Some(Some(mode)) = three_way(old_mode, Some(ours.mode), Some(theirs.mode)) else {
            return Ok(FileMerge::OtherConflict);
        };
        let old_id = old.map(|old| old.id);
        if let Some(Some(id)) = three_way(old_id, Some(ours.id), Some(theirs.id)) {
            return Ok(FileMerge::Clean(Some(TreeEntry { mode, id })));
        }

        let old = self.text(old)?;
        let ours = self.text(Some(ours))?;
        let theirs = self.text(Some(theirs))?;
        let (Some(old), Some(ours), Some(theirs)) = (old, ours, theirs) else {
            return Ok(FileMerge::OtherConflict);
        };
        let mut merge = TextMergeConfig::default().merge_lines(&old[..], &ours[..], &theirs[..]);
        merge.conflict_style(ConflictStyle::Diff3);
        merge.labels("before both", "now", "your earlier change");
        let mut text = Vec::new();
        merge.to_writer(&mut text)?;
        if merge.is_conflicted() {
            return Ok(FileMerge::TextConflict(text));
        }
        Ok(FileMerge::Clean(Some(self.write_file(mode, &text)?)))
    }
}

/// Returns `None` where both sides changed the value, each in its own way.
fn three_way<T: PartialEq>(old: T, ours: T, theirs: T) -> Option<T> {
    if ours == old || ours == theirs {
        Some(theirs)
    } else if theirs == old {
        Some(ours)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::Bench;

    /// Merges a change onto a tree in which the same files were edited in other ways.
    /// Returns that tree too.
    fn merge_onto_other_edits(fixture: &Bench) -> (Oid, MergedTree) {
        let base =
            fixture.tree("seq 20 | tee lines mode both gone > clash; printf '\\000a' > binary");
        let theirs = "echo end >> lines; chmod +x mode; echo x > both; echo x >> gone
            sed -i 1s/1/a/ clash; printf b >> binary; touch d; echo a > added";
        let ours = "sed -i 1s/1/b/ lines mode clash; echo x > both; rm gone
            printf c >> binary; mkdir d; touch d/x; echo b > added";
        let change = Change {
            from: base,
            to: fixture.after(base, theirs),
        };
        let onto = fixture.after(base, ours);
        let merged = fixture.objects.merge(onto, &[change], &|_| true).unwrap();
        (onto, merged)
    }

    #[test]
    fn a_change_merges_with_other_edits_of_the_same_files() {
        let fixture = Bench::new();
        let (onto, merged) = merge_onto_other_edits(&fixture);
        let expected = fixture.after(onto, "echo end >> lines; chmod +x mode");
        assert_eq!(merged.tree, expected);
        assert!(fixture.text(merged.tree, "lines").starts_with("b\n2\n"));
    }

    #[test]
    fn every_kind_of_conflict_is_named() {
        let (_, merged) = merge_onto_other_edits(&Bench::new());
        assert_eq!(
            merged.conflicting_paths(),
            ["added", "binary", "clash", "d", "gone"]
        );
    }

    #[test]
    fn a_conflict_in_text_has_markers_for_all_three_sides() {
        let (_, merged) = merge_onto_other_edits(&Bench::new());
        let marked = String::from_utf8(merged.conflicts[2].marked.clone().unwrap()).unwrap();
        let start =
            "<<<<<<< now\nb\n||||||| before both\n1\n=======\na\n>>>>>>> your earlier change\n2\n";
        assert!(marked.starts_with(start), "{marked}");
    }
}
