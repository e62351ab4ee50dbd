//! Paths inside a tree. As in git, they are bytes with slashes between the names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;

/// Shows a path as text. A path with unusual bytes is quoted as git would quote it.
pub fn show_path(path: &[u8]) -> String {
    let needs_quotes = |c: char| c.is_control() || c == '"' || c == '\\';
    if let Ok(text) = path.to_str()
        && !text.contains(needs_quotes)
    {
        return text.into();
    }
    let escaped: String = path
        .iter()
        .map(|byte| match byte {
            b'"' | b'\\' => format!("\\{}", char::from(*byte)),
            b' '..=b'~' => char::from(*byte).to_string(),
            _ => format!("\\{byte:03o}"),
        })
        .collect();
    format!("\"{escaped}\"")
}

/// Shows the first of the paths, and counts the others. Returns None if there is none.
pub fn show_first_path(paths: &[Vec<u8>]) -> Option<String> {
    let (first, others) = paths.split_first()?;
    Some(match others.len() {
        0 => show_path(first),
        count => format!("{} and {count} more", show_path(first)),
    })
}

pub(crate) fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit_str("/").next().unwrap_or(path)
}

/// The top of a tree is the empty folder.
pub(crate) fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() {
        name.to_vec()
    } else {
        [folder, b"/", name].concat()
    }
}

/// Returns where a path lies when its tree is written into `root`.
pub(crate) fn on_disk(root: &Path, path: &[u8]) -> PathBuf {
    root.join(OsStr::from_bytes(path))
}

/// Lists the folders above a path, outermost first. The top of the tree is not among them.
pub(crate) fn folders_above(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.find_iter("/").map(move |end| &path[..end])
}

pub(crate) fn is_dot_git(name: &[u8]) -> bool {
    name.eq_ignore_ascii_case(b".git")
}
