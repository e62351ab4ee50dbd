//! Changes as people read them: unified diffs, and counts of lines.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use gix::bstr::ByteSlice;
use similar::{ChangeTag, TextDiff};

use super::{Mode, Objects, PathChange, TreeEntry};
use gatework_core::record::{DiffStat, Digest};

/// A larger file is treated as binary: never compared or merged by lines.
const MAX_TEXT_BYTES: u64 = 8 << 20;
/// After this long on one file, a diff is still right but may be longer than it need be.
const DIFF_TIME: Duration = Duration::from_millis(500);

impl Objects {
    /// None for a binary or a very large file. An absent one is empty.
    pub(super) fn text(&self, entry: Option<TreeEntry>) -> Result<Option<Vec<u8>>> {
        let Some(entry) = entry else {
            return Ok(Some(Vec::new()));
        };
        if entry.mode == Mode::Commit || self.size(entry.id)? > MAX_TEXT_BYTES {
            return Ok(None);
        }
        Ok(Some(self.read(entry.id)?).filter(|bytes| !bytes.contains(&0)))
    }

    pub fn stat(&self, changes: &[PathChange]) -> Result<DiffStat> {
        let mut stat = DiffStat {
            files: changes.len(),
            ..DiffStat::default()
        };
        for change in changes {
            let Some((old, new)) = self.text(change.old)?.zip(self.text(change.new)?) else {
                continue;
            };
            let [old, new] = [&old, &new].map(|text| Vec::from_iter(text.lines_with_terminator()));
            for line in TextDiff::configure()
                .timeout(DIFF_TIME)
                .diff_slices(&old, &new)
                .iter_all_changes()
            {
                stat.added += usize::from(line.tag() == ChangeTag::Insert);
                stat.removed += usize::from(line.tag() == ChangeTag::Delete);
            }
        }
        Ok(stat)
    }

    /// In git's format, so `git apply` takes it unless a file is binary. Once the text has passed
    /// `limit` bytes, the remaining files are only counted.
    pub fn patch(&self, changes: &[PathChange], limit: usize) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        for (done, change) in changes.iter().enumerate() {
            if out.len() > limit {
                out.truncate(out[..limit].rfind_byte(b'\n').map_or(0, |end| end + 1));
                writeln!(
                    out,
                    "[cut here; {} more files changed]",
                    changes.len() - done
                )?;
                return Ok(out);
            }
            let is_link = |entry: TreeEntry| entry.mode == Mode::Link;
            match change.old.zip(change.new) {
                Some((old, new)) if is_link(old) != is_link(new) => {
                    self.file_patch(&mut out, &change.path, change.old, None)?;
                    self.file_patch(&mut out, &change.path, None, change.new)?;
                }
                _ => self.file_patch(&mut out, &change.path, change.old, change.new)?,
            }
        }
        if out.len() > limit {
            out.truncate(out[..limit].rfind_byte(b'\n').map_or(0, |end| end + 1));
            writeln!(out, "[cut here]")?;
        }
        Ok(out)
    }

    fn file_patch(
        &self,
        out: &mut Vec<u8>,
        path: &[u8],
        old: Option<TreeEntry>,
        new: Option<TreeEntry>,
    ) -> Result<()> {
        let [a, b] = [b"a/", b"b/"].map(|side| show_path(&[side, path].concat()));
        writeln!(out, "diff --git {a} {b}")?;
        match [old, new].map(|entry| entry.map(|entry| entry.mode.as_octal_str())) {
            [None, Some(mode)] => writeln!(out, "new file mode {mode}")?,
            [Some(mode), None] => writeln!(out, "deleted file mode {mode}")?,
            [Some(old), Some(new)] if old != new => {
                writeln!(out, "old mode {old}\nnew mode {new}")?
            }
            _ => {}
        }
        let [a, b] =
            [(old, a), (new, b)].map(|(entry, name)| entry.map_or("/dev/null".into(), |_| name));
        match self.text(old)?.zip(self.text(new)?) {
            _ if old.map(|entry| entry.id) == new.map(|entry| entry.id) => {}
            None => writeln!(out, "Binary files {a} and {b} differ")?,
            Some((old, new)) if old == new => {}
            Some((old, new)) => {
                let tab = |name: &str| if name.contains(' ') { "\t" } else { "" };
                writeln!(out, "--- {a}{}\n+++ {b}{}", tab(&a), tab(&b))?;
                // Split here, since git ends a line only at a line feed.
                let [old, new] =
                    [&old, &new].map(|text| Vec::from_iter(text.lines_with_terminator()));
                let diff = TextDiff::configure()
                    .timeout(DIFF_TIME)
                    .diff_slices(&old, &new);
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
            }
        }
        Ok(())
    }
}

/// Identifies a change by what it does to each file.
pub(super) fn patch_id(changes: &[PathChange]) -> Digest {
    let side = |entry: Option<TreeEntry>| match entry {
        Some(entry) => format!("{} {}", entry.mode.as_octal_str(), entry.id).into_bytes(),
        None => Vec::new(),
    };
    Digest::of(
        changes
            .iter()
            .flat_map(|change| [change.path.clone(), side(change.old), side(change.new)]),
    )
}

/// A path as text. One that isn't plain is quoted as git would.
pub fn show_path(path: &[u8]) -> String {
    let is_odd = |c: char| c.is_control() || c == '"' || c == '\\';
    if let Some(plain) = path.to_str().ok().filter(|text| !text.contains(is_odd)) {
        return plain.into();
    }
    let escaped = path.iter().map(|byte| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(*byte)),
        b' '..=b'~' => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", String::from_iter(escaped))
}
