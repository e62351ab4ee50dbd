//! Finds attributes of an agent's that would put files under Git LFS or git-crypt.
//!
//! An agent's attributes start no program. But once they were committed, they would claim that plain
//! text is encrypted, or is a pointer. So the change to them is refused, along with those files.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::attributes::{AttributeFiles, is_attribute_file};
use super::is_output;
use super::known::KnownFilter;
use crate::capture::difference::FileDifference;
use crate::{CaptureRules, Objects, PathChange};

/// Returns the paths to refuse.
pub(super) fn newly_filtered_paths(
    objects: &Objects,
    root: &Path,
    rules: &CaptureRules,
    files: &[FileDifference],
) -> Result<BTreeSet<Vec<u8>>> {
    let earlier_work = objects.diff(rules.start)?;
    let mut written = written_paths(&earlier_work, files);
    written.retain(|path| !is_output(rules, path));
    let in_base = AttributeFiles::read(objects, rules.base, &written)?;
    let mut proposed = AttributeFiles::read(objects, rules.start.to, &written)?;

    let mut refused = BTreeSet::new();
    let edited: Vec<_> = files
        .iter()
        .filter(|file| is_attribute_file(&file.path))
        .collect();
    for file in &edited {
        proposed.by_path.remove(&file.path);
        if let Some(new) = file.new
            && !file.is_symlink()
        {
            let content = new.read(root, &file.path)?;
            // A line that matches no file here may match one that another node writes.
            if adds_known_filter(&in_base, &file.path, &content) {
                refused.insert(file.path.clone());
            }
            proposed.by_path.insert(file.path.clone(), content);
        }
    }
    if proposed == in_base {
        return Ok(refused);
    }

    let base_filters = in_base.filters(rules.user, &written)?;
    for (path, filter) in proposed.filters(rules.user, &written)? {
        if KnownFilter::named(&filter).is_some() && base_filters.get(&path) != Some(&filter) {
            refused.insert(path);
        }
    }
    if !refused.is_empty() {
        refused.extend(edited.iter().map(|file| file.path.clone()));
    }
    Ok(refused)
}

/// Lists the files that this attempt or the node's earlier work wrote, and that are still there.
fn written_paths<'a>(earlier_work: &'a [PathChange], files: &'a [FileDifference]) -> Vec<&'a [u8]> {
    let mut written: BTreeSet<&[u8]> = earlier_work
        .iter()
        .filter(|file| file.new.is_some())
        .map(|file| &file.path[..])
        .collect();
    for file in files {
        if file.new.is_none() || file.is_symlink() {
            written.remove(&file.path[..]);
        } else {
            written.insert(&file.path[..]);
        }
    }
    written.into_iter().collect()
}

/// Whether the file has a line for Git LFS or git-crypt that it doesn't have in the base.
fn adds_known_filter(in_base: &AttributeFiles, path: &[u8], content: &[u8]) -> bool {
    let old_content = in_base.by_path.get(path).map_or(&[][..], Vec::as_slice);
    let old_lines: HashSet<Vec<&[u8]>> = old_content.lines().map(words).collect();
    content
        .lines()
        .map(words)
        .any(|line| sets_known_filter(&line) && !old_lines.contains(&line))
}

fn sets_known_filter(line: &[&[u8]]) -> bool {
    let [pattern, attributes @ ..] = line else {
        return false;
    };
    !pattern.starts_with(b"#")
        && attributes
            .iter()
            .filter_map(|attribute| attribute.strip_prefix(b"filter="))
            .any(|name| KnownFilter::named(&name.to_str_lossy()).is_some())
}

fn words(line: &[u8]) -> Vec<&[u8]> {
    line.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
        .collect()
}
