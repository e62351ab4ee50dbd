//! Describes changes for people to read: as unified diffs, and as counts of lines.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use gatework_core::record::{DiffStat, Digest};
use gix::bstr::ByteSlice;
use similar::{ChangeTag, TextDiff};

use crate::{Objects, PathChange, TreeEntry, show_path};

/// A larger file is treated as binary, so it is never compared or merged by lines.
const MAX_TEXT_BYTES: u64 = 8 << 20;
/// After this long on one file, a diff is still right but may be longer than it need be.
const DIFF_TIMEOUT: Duration = Duration::from_millis(500);

impl Objects {
    /// Writes a patch in git's format, so `git apply` takes it unless a file is binary. Once the text
    /// has passed `limit` bytes, the remaining files are only counted.
    pub fn patch(&self, changes: &[PathChange], limit: usize) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        for (done, change) in changes.iter().enumerate() {
            if out.len() > limit {
                truncate_to_whole_lines(&mut out, limit);
                let remaining = changes.len() - done;
                writeln!(out, "[cut here; {remaining} more files changed]")?;
                return Ok(out);
            }
            if let (Some(old), Some(new)) = (change.old, change.new)
                && old.is_symlink() != new.is_symlink()
            {
                // Git's format has no way to turn a file into a symlink in one step.
                self.write_file_patch(&mut out, &change.path, change.old, None)?;
                self.write_file_patch(&mut out, &change.path, None, change.new)?;
            } else {
                self.write_file_patch(&mut out, &change.path, change.old, change.new)?;
            }
        }
        if out.len() > limit {
            truncate_to_whole_lines(&mut out, limit);
            writeln!(out, "[cut here]")?;
        }
        Ok(out)
    }

    fn write_file_patch(
        &self,
        out: &mut Vec<u8>,
        path: &[u8],
        old: Option<TreeEntry>,
        new: Option<TreeEntry>,
    ) -> Result<()> {
        let old_name = show_path(&[b"a/", path].concat());
        let new_name = show_path(&[b"b/", path].concat());
        writeln!(out, "diff --git {old_name} {new_name}")?;
        write_mode_change(out, old, new)?;
        if old.map(|entry| entry.id) == new.map(|entry| entry.id) {
            return Ok(());
        }

        let old_name = if old.is_some() {
            &old_name
        } else {
            "/dev/null"
        };
        let new_name = if new.is_some() {
            &new_name
        } else {
            "/dev/null"
        };
        let (Some(old_text), Some(new_text)) = (self.text(old)?, self.text(new)?) else {
            writeln!(out, "Binary files {old_name} and {new_name} differ")?;
            return Ok(());
        };
        if old_text != new_text {
            // Git marks the end of a name that has a space with a tab.
            let end_of = |name: &str| if name.contains(' ') { "\t" } else { "" };
            writeln!(out, "--- {old_name}{}", end_of(old_name))?;
            writeln!(out, "+++ {new_name}{}", end_of(new_name))?;
            write_hunks(out, &old_text, &new_text)?;
        }
        Ok(())
    }

    pub fn diff_stat(&self, changes: &[PathChange]) -> Result<DiffStat> {
        let mut stat = DiffStat {
            files: changes.len(),
            ..DiffStat::default()
        };
        for change in changes {
            let (Some(old), Some(new)) = (self.text(change.old)?, self.text(change.new)?) else {
                continue;
            };
            let old_lines = split_lines(&old);
            let new_lines = split_lines(&new);
            let diff = TextDiff::configure()
                .timeout(DIFF_TIMEOUT)
                .diff_slices(&old_lines, &new_lines);
            for line in diff.iter_all_changes() {
                match line.tag() {
                    ChangeTag::Insert => stat.added += 1,
                    ChangeTag::Delete => stat.removed += 1,
                    ChangeTag::Equal => {}
                }
            }
        }
        Ok(stat)
    }

    /// Reads a file that can be compared by lines. A binary or very large file gives `None`, and an
    /// absent one is empty.
    pub(crate) fn text(&self, entry: Option<TreeEntry>) -> Result<Option<Vec<u8>>> {
        let Some(entry) = entry else {
            return Ok(Some(Vec::new()));
        };
        if entry.is_submodule() || self.size(entry.id)? > MAX_TEXT_BYTES {
            return Ok(None);
        }
        let bytes = self.read(entry.id)?;
        if bytes.contains(&0) {
            return Ok(None);
        }
        Ok(Some(bytes))
    }
}

/// Identifies a change by what it does to each file.
pub fn patch_id(changes: &[PathChange]) -> Digest {
    let describe = |entry: Option<TreeEntry>| match entry {
        Some(entry) => format!("{} {}", entry.mode.as_octal_str(), entry.id).into_bytes(),
        None => Vec::new(),
    };
    let parts = changes
        .iter()
        .flat_map(|file| [file.path.clone(), describe(file.old), describe(file.new)]);
    Digest::of(parts)
}

fn write_mode_change(
    out: &mut Vec<u8>,
    old: Option<TreeEntry>,
    new: Option<TreeEntry>,
) -> std::io::Result<()> {
    let old = old.map(|entry| entry.mode.as_octal_str());
    let new = new.map(|entry| entry.mode.as_octal_str());
    match (old, new) {
        (None, Some(mode)) => writeln!(out, "new file mode {mode}"),
        (Some(mode), None) => writeln!(out, "deleted file mode {mode}"),
        (Some(old), Some(new)) if old != new => writeln!(out, "old mode {old}\nnew mode {new}"),
        _ => Ok(()),
    }
}

fn write_hunks(out: &mut Vec<u8>, old: &[u8], new: &[u8]) -> Result<()> {
    let old_lines = split_lines(old);
    let new_lines = split_lines(new);
    let diff = TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .diff_slices(&old_lines, &new_lines);
    for hunk in diff.unified_diff().iter_hunks() {
        writeln!(out, "{}", hunk.header())?;
        for line in hunk.iter_changes() {
            write!(out, "{}", line.tag())?;
            out.extend(line.value());
            if !out.ends_with(b"\n") {
                out.extend(b"\n\\ No newline at end of file\n");
            }
        }
    }
    Ok(())
}

/// The diff library would also end a line at a carriage return, but git ends one only at a line feed.
fn split_lines(text: &[u8]) -> Vec<&[u8]> {
    text.lines_with_terminator().collect()
}

fn truncate_to_whole_lines(text: &mut Vec<u8>, limit: usize) {
    let length = text[..limit].rfind_byte(b'\n').map_or(0, |end| end + 1);
    text.truncate(length);
}

#[cfg(test)]
mod tests {
    use gatework_core::record::Change;

    use crate::test_support::Bench;

    fn change_of_every_kind(fixture: &Bench) -> Change {
        let before =
            r"seq 30 > 'two words'; printf 'a\rb\r\nend' > cr; echo x | tee gone mode kind";
        let edits = r#"sed -i '2d; 25s/$/!/' 'two words'; printf '\351\n' >> cr; rm gone kind
            ln -s cr kind; chmod +x mode; : > empty; echo y > 'gr"öße'"#;
        let from = fixture.tree(before);
        let to = fixture.after(from, edits);
        Change { from, to }
    }

    #[test]
    fn git_applies_a_patch_to_give_the_same_tree() {
        let fixture = Bench::new();
        let change = change_of_every_kind(&fixture);
        let files = fixture.objects.diff(change).unwrap();
        let patch = fixture.folder.path().join("patch");
        std::fs::write(&patch, fixture.objects.patch(&files, usize::MAX).unwrap()).unwrap();
        let apply = format!("git apply --whitespace=nowarn {}", patch.display());
        assert_eq!(fixture.after(change.from, &apply), change.to);
    }

    #[test]
    fn a_stat_counts_the_changed_lines() {
        let fixture = Bench::new();
        let files = fixture.objects.diff(change_of_every_kind(&fixture));
        let stat = fixture.objects.diff_stat(&files.unwrap()).unwrap();
        assert_eq!(stat.to_string(), "7 files, +4 -5");
    }

    #[test]
    fn a_patch_past_its_limit_counts_the_remaining_files() {
        let fixture = Bench::new();
        let files = fixture.objects.diff(change_of_every_kind(&fixture));
        let patch = fixture.objects.patch(&files.unwrap(), 100).unwrap();
        assert!(patch.ends_with(b"more files changed]\n"));
    }
}
