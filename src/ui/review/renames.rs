//! Finds the files that were moved. The daemon's diff has each as a deletion and an addition.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use similar::TextDiff;

use super::changed_file::{ChangeKind, ChangedFile};

/// With more pairs of files than this to compare, only files that moved unchanged are found.
const MAX_COMPARISONS: usize = 10_000;
/// This share of the longer file's lines must be in both, as in git.
const MIN_SIMILARITY: f64 = 0.5;
/// After this long on one file, a diff is still right but may be longer than it need be.
const DIFF_TIMEOUT: Duration = Duration::from_millis(500);

/// A text file that was added or deleted.
struct WholeFile<'a> {
    /// Its place among the changed files.
    index: usize,
    lines: Vec<&'a str>,
}

/// Replaces each deletion and addition of much the same text with one renamed file.
pub fn join_renamed(files: Vec<ChangedFile>) -> Vec<ChangedFile> {
    let deleted = whole_files(&files, ChangeKind::Deleted);
    let added = whole_files(&files, ChangeKind::Added);
    let mut renamed = HashMap::new();
    let mut sources = HashSet::new();
    for (old, new) in likely_pairs(&deleted, &added) {
        if !renamed.contains_key(&new.index) && sources.insert(old.index) {
            let mut file = renamed_file(&files[old.index], &files[new.index]);
            write_hunks(&mut file, &old.lines, &new.lines);
            renamed.insert(new.index, file);
        }
    }
    files
        .into_iter()
        .enumerate()
        .filter(|(index, _)| !sources.contains(index))
        .map(|(index, file)| renamed.remove(&index).unwrap_or(file))
        .collect()
}

/// A path that is listed twice, as when a fix changed it again, is never taken for a move.
fn whole_files(files: &[ChangedFile], kind: ChangeKind) -> Vec<WholeFile<'_>> {
    let mut listings = HashMap::<&str, usize>::new();
    for file in files {
        *listings.entry(&file.path).or_default() += 1;
    }
    let mut whole = Vec::new();
    for (index, file) in files.iter().enumerate() {
        if file.kind == kind && !file.hunks.is_empty() && listings[file.path.as_str()] == 1 {
            let lines = lines_of(&file.hunks);
            whole.push(WholeFile { index, lines });
        }
    }
    whole
}

/// Reads a file's lines back from the one hunk that adds or deletes them all.
fn lines_of(hunk: &str) -> Vec<&str> {
    let mut lines = Vec::new();
    for line in hunk.split_inclusive('\n').skip(1) {
        if let Some(text) = line.strip_prefix(['+', '-']) {
            lines.push(text);
        } else if let Some(last) = lines.last_mut() {
            // The only line with no sign says that the file has no line feed at its end.
            *last = last.trim_end_matches('\n');
        }
    }
    lines
}

/// Lists the pairs that may be a move, with the most similar first.
fn likely_pairs<'a>(
    deleted: &'a [WholeFile<'a>],
    added: &'a [WholeFile<'a>],
) -> Vec<(&'a WholeFile<'a>, &'a WholeFile<'a>)> {
    let mut by_content = HashMap::<&[&str], Vec<&WholeFile>>::new();
    for old in deleted.iter().rev() {
        by_content.entry(&old.lines).or_default().push(old);
    }
    let mut pairs = Vec::new();
    let mut unpaired = Vec::new();
    for new in added {
        match by_content.get_mut(&new.lines[..]).and_then(Vec::pop) {
            Some(old) => pairs.push((old, new)),
            None => unpaired.push(new),
        }
    }

    let mut remaining: Vec<&WholeFile> = by_content.into_values().flatten().collect();
    if remaining.len() * unpaired.len() > MAX_COMPARISONS {
        return pairs;
    }
    remaining.sort_by_key(|old| old.index);
    let mut scored = Vec::new();
    for old in remaining {
        for new in &unpaired {
            let score = similarity(&old.lines, &new.lines);
            if score >= MIN_SIMILARITY {
                scored.push((score, old, *new));
            }
        }
    }
    scored.sort_by(|one, other| other.0.total_cmp(&one.0));
    pairs.extend(scored.into_iter().map(|(_, old, new)| (old, new)));
    pairs
}

/// Returns the share of the longer file's lines that the other has too, in any order.
fn similarity(old: &[&str], new: &[&str]) -> f64 {
    let mut unmatched = HashMap::<&str, usize>::new();
    for line in old {
        *unmatched.entry(line).or_default() += 1;
    }
    let mut shared = 0_u32;
    for line in new {
        if let Some(count) = unmatched.get_mut(line)
            && *count > 0
        {
            *count -= 1;
            shared += 1;
        }
    }
    f64::from(shared) / old.len().max(new.len()) as f64
}

fn renamed_file(old: &ChangedFile, new: &ChangedFile) -> ChangedFile {
    let mut file = ChangedFile {
        path: new.path.clone(),
        old_path: Some(old.path.clone()),
        kind: ChangeKind::Renamed,
        ..ChangedFile::default()
    };
    if old.old_mode != new.new_mode {
        file.old_mode.clone_from(&old.old_mode);
        file.new_mode.clone_from(&new.new_mode);
    }
    file
}

fn write_hunks(file: &mut ChangedFile, old: &[&str], new: &[&str]) {
    let diff = TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .diff_slices(old, new);
    for hunk in diff.unified_diff().iter_hunks() {
        file.push_hunk_line(&format!("{}\n", hunk.header()));
        for line in hunk.iter_changes() {
            let text = line.value();
            file.push_hunk_line(&format!("{}{}\n", line.tag(), text.trim_end_matches('\n')));
            if !text.ends_with('\n') {
                file.push_hunk_line("\\ No newline at end of file\n");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the patch that deletes a file, which has a line for each letter.
    fn deletion(path: &str, letters: &str) -> String {
        let lines: String = letters.chars().flat_map(|one| ['-', one, '\n']).collect();
        format!("diff --git a/{path} b/{path}\ndeleted file mode 100644\n@@ @@\n{lines}")
    }

    fn addition(path: &str, letters: &str) -> String {
        let lines: String = letters.chars().flat_map(|one| ['+', one, '\n']).collect();
        format!("diff --git a/{path} b/{path}\nnew file mode 100644\n@@ @@\n{lines}")
    }

    fn joined(patches: &[String]) -> Vec<ChangedFile> {
        join_renamed(ChangedFile::parse_all(&patches.concat()))
    }

    fn kinds(patches: &[String]) -> Vec<ChangeKind> {
        joined(patches).iter().map(|file| file.kind).collect()
    }

    #[test]
    fn a_file_that_only_moved_has_no_lines() {
        let expected = ChangedFile {
            path: "new".into(),
            old_path: Some("old".into()),
            kind: ChangeKind::Renamed,
            ..ChangedFile::default()
        };
        let files = joined(&[addition("new", "ab"), deletion("old", "ab")]);
        assert_eq!(files, [expected]);
    }

    #[test]
    fn a_moved_file_shows_what_changed_in_it() {
        let unended = addition("new", "abc") + "\\ No newline at end of file\n";
        assert_eq!(
            joined(&[unended, deletion("old", "abc")])[0].hunks,
            "@@ -1,3 +1,3 @@\n a\n b\n-c\n+c\n\\ No newline at end of file\n"
        );
    }

    #[test]
    fn a_moved_file_shows_its_new_mode() {
        let executable = addition("new", "a").replace("644", "755");
        let files = joined(&[executable, deletion("old", "a")]);
        assert_eq!(files[0].new_mode.as_deref(), Some("100755"));
    }

    #[test]
    fn only_the_most_similar_file_is_the_moved_one() {
        let patches = [
            addition("far", "abxy"),
            addition("near", "abcx"),
            deletion("old", "abcd"),
        ];
        assert_eq!(kinds(&patches), [ChangeKind::Added, ChangeKind::Renamed]);
    }

    #[test]
    fn files_with_little_in_common_stay_apart() {
        let patches = [addition("new", "axy"), deletion("old", "abc")];
        assert_eq!(kinds(&patches), [ChangeKind::Added, ChangeKind::Deleted]);
    }

    #[test]
    fn a_file_that_a_fix_deleted_again_is_not_moved() {
        let patches = [addition("same", "a"), deletion("same", "a")];
        assert_eq!(kinds(&patches), [ChangeKind::Added, ChangeKind::Deleted]);
    }
}
