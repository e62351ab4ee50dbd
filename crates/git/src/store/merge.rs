//! Applies changes to another tree than they were made on, with a three-way merge of text.

use std::iter::zip;

use anyhow::Result;
use gatework_core::record::{Change, Oid};
use similar::{ConflictStyle, MergeResolution, TextMerge, TextMergeConfig};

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
            let mut files = self.remembered_diff(*change)?;
            files.retain(|file| keep(&file.path));
            self.follow_renames(&mut editor, change.from, &mut files, keep)?;
            // Deletions come first, since they may make room.
            files.sort_by_key(|file| file.new.is_some());
            for PathChange { path, old, new } in files {
                let current = editor.get(&path)?;
                let is_union = || self.merges_by_union(onto, &path);
                match self.merge_file(old, current, new, &is_union)? {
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
        Ok(self.merge_file(old, version, new, &|| Ok(false))? == FileMerge::Clean(version))
    }

    /// `is_union` is asked only after a conflict, and says whether to keep the lines of both sides.
    fn merge_file(
        &self,
        old: Option<TreeEntry>,
        ours: Option<TreeEntry>,
        theirs: Option<TreeEntry>,
        is_union: &dyn Fn() -> Result<bool>,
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
        if merge.is_conflicted() && is_union()? {
            return Ok(FileMerge::Clean(Some(
                self.write_file(mode, &union(&merge))?,
            )));
        }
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

/// Returns the merged text with both sides of each conflict, ours first. As in git, the lines that both
/// sides have at the start and at the end of a conflict appear once.
fn union(merge: &TextMerge<[u8]>) -> Vec<u8> {
    let mut lines: Vec<&[u8]> = Vec::new();
    for region in merge.regions() {
        let ours: Vec<_> = region
            .ours_range()
            .flat_map(|at| merge.ours_line(at))
            .collect();
        let theirs: Vec<_> = region
            .theirs_range()
            .flat_map(|at| merge.theirs_line(at))
            .collect();
        if region.is_conflict() {
            let start = zip(&ours, &theirs).take_while(|(a, b)| a == b).count();
            let from_end = zip(ours[start..].iter().rev(), theirs[start..].iter().rev());
            let end = from_end.take_while(|(a, b)| a == b).count();
            lines.extend(&ours[..ours.len() - end]);
            lines.extend(&theirs[start..]);
        } else if region.resolution() == MergeResolution::Theirs {
            lines.extend(theirs);
        } else {
            lines.extend(ours);
        }
    }
    let mut text = Vec::new();
    for line in lines {
        // Our last line may have had no end.
        if text.last().is_some_and(|last| *last != b'\n') {
            text.push(b'\n');
        }
        text.extend_from_slice(line);
    }
    text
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

    /// Merges the change that the script `theirs` makes onto the one that `ours` makes. Returns the
    /// paths in conflict, or else compares the result with what the script `expected` makes of the base.
    fn conflicts_of(base: &str, ours: &str, theirs: &str, expected: &str) -> Vec<String> {
        let fixture = Bench::new();
        let base = fixture.tree(base);
        let change = Change {
            from: base,
            to: fixture.after(base, theirs),
        };
        let onto = fixture.after(base, ours);
        let merged = fixture.objects.merge(onto, &[change], &|_| true).unwrap();
        if merged.conflicts.is_empty() {
            assert_eq!(merged.tree, fixture.after(base, expected));
        }
        merged.conflicting_paths()
    }

    #[test]
    fn a_file_with_union_merging_keeps_the_lines_of_both_sides() {
        let base = "echo 'NEWS merge=union' > .gitattributes; seq 9 > NEWS";
        let ours = "printf 'head\\nours' >> NEWS";
        let theirs = "sed -i 1d NEWS; printf 'head\\ntheirs\\n' >> NEWS";
        let expected = "sed -i 1d NEWS; printf 'head\\nours\\ntheirs\\n' >> NEWS";
        assert_eq!(conflicts_of(base, ours, theirs, expected), [""; 0]);
    }

    #[test]
    fn an_edit_follows_a_rename_on_either_side() {
        let base = "seq 20 > old";
        let rename = "mkdir src; sed 1d old > src/new; rm old; seq 50 60 > other";
        let edit = "echo end >> old";
        let expected = format!("{edit}; {rename}");
        assert_eq!(conflicts_of(base, rename, edit, &expected), [""; 0]);
        assert_eq!(conflicts_of(base, edit, rename, &expected), [""; 0]);
    }

    #[test]
    fn an_edit_follows_no_rename_that_is_in_doubt() {
        for ours in ["cp old a; mv old b", "seq 30 50 > new; rm old"] {
            assert_eq!(
                conflicts_of("seq 20 > old", ours, "echo end >> old", ""),
                ["old"]
            );
        }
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
