//! Summarizes the new files that git ignores, by folder, in a bounded space.

use std::collections::{BTreeMap, HashSet};

use gatework_core::record::LeftOut;
use gatework_core::secrets::Secrets;
use gix::bstr::ByteSlice;

use crate::paths::folders_above;
use crate::show_path;

const MAX_FOLDERS: usize = 30;
const MAX_PATHS_PER_FOLDER: usize = 8;
const MAX_PATH_CHARS: usize = 300;

type PathsByFolder<'a> = BTreeMap<&'a [u8], Vec<&'a [u8]>>;

/// Lists or counts each path. A path that ends with a slash is a whole folder.
pub(super) fn by_folder(paths: &[Vec<u8>], secrets: &Secrets) -> Vec<LeftOut> {
    let mut summary = Vec::new();
    for (folder, paths) in group_into_few_folders(paths) {
        let listed: Vec<String> = varied_sample(&paths)
            .into_iter()
            .map(|path| show_shortened(path, secrets))
            .collect();
        let folder = if folder.is_empty() {
            ".".into()
        } else {
            show_shortened(folder, secrets)
        };
        summary.push(LeftOut {
            folder,
            more: paths.len() - listed.len(),
            paths: listed,
        });
    }
    summary
}

/// Where there are too many folders, the deepest are counted with one above them.
fn group_into_few_folders(paths: &[Vec<u8>]) -> PathsByFolder<'_> {
    let depths = paths.iter().map(|path| folders_above(path).count());
    let mut depth = depths.max().unwrap_or(0);
    let mut groups = group_at_depth(paths, depth);
    while groups.len() > MAX_FOLDERS && depth > 1 {
        depth -= 1;
        groups = group_at_depth(paths, depth);
    }
    while groups.len() > MAX_FOLDERS
        && let Some((_, paths)) = groups.pop_last()
    {
        groups.entry(b"").or_default().extend(paths);
    }
    groups
}

/// Puts each path under the folder that holds it, or under the one above that is `depth` deep.
fn group_at_depth(paths: &[Vec<u8>], depth: usize) -> PathsByFolder<'_> {
    let mut groups = PathsByFolder::new();
    for path in paths {
        let folder = folders_above(without_slash(path)).take(depth).last();
        let group = groups.entry(folder.unwrap_or_default()).or_default();
        group.push(path);
    }
    groups
}

/// Prefers different kinds of names, so that a hundred `.o` files don't hide one `.env`.
fn varied_sample<'a>(paths: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let mut sorted = paths.to_vec();
    sorted.sort();
    let mut seen_kinds = HashSet::new();
    let mut chosen = Vec::new();
    let mut repeats = Vec::new();
    for path in sorted {
        if seen_kinds.insert(extension_or_name(path)) {
            chosen.push(path);
        } else {
            repeats.push(path);
        }
    }
    chosen.extend(repeats);
    chosen.truncate(MAX_PATHS_PER_FOLDER);
    chosen.sort();
    chosen
}

fn extension_or_name(path: &[u8]) -> &[u8] {
    let path = without_slash(path);
    let start = path.rfind_byteset("/.").map_or(0, |at| at + 1);
    &path[start..]
}

fn without_slash(path: &[u8]) -> &[u8] {
    path.strip_suffix(b"/").unwrap_or(path)
}

fn show_shortened(path: &[u8], secrets: &Secrets) -> String {
    let shown = show_path(&secrets.mask_bytes(path));
    match shown.char_indices().nth(MAX_PATH_CHARS) {
        Some((end, _)) => format!("{}…", &shown[..end]),
        None => shown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of these gives 5,000 folders, once `N` is replaced by a number.
    const MANY_FOLDERS: [&str; 2] = ["lib/N/__pycache__/", "N/x.o"];

    fn summarize(paths: impl IntoIterator<Item = String>) -> Vec<LeftOut> {
        let paths: Vec<_> = paths.into_iter().map(String::into_bytes).collect();
        by_folder(&paths, &Secrets::default())
    }

    fn summarize_many(pattern: &str) -> Vec<LeftOut> {
        let many = (0..5000).map(|number| pattern.replace('N', &number.to_string()));
        summarize(many.chain(["docs/build/".into()]))
    }

    #[test]
    fn a_rare_name_is_listed_among_many_of_one_kind() {
        let objects = (10..100).map(|number| format!("src/{number}.o"));
        let folders = summarize(objects.chain(["src/z.env".into(), "build/".into()]));
        let shown: Vec<_> = folders.iter().map(ToString::to_string).collect();
        assert_eq!(
            shown,
            [
                "build/",
                "src/10.o, src/11.o, src/12.o, src/13.o, src/14.o, src/15.o, src/16.o, src/z.env \
                 and 83 more in src/"
            ]
        );
    }

    #[test]
    fn the_number_of_folders_is_bounded() {
        for pattern in MANY_FOLDERS {
            assert!(summarize_many(pattern).len() <= MAX_FOLDERS, "{pattern}");
        }
    }

    #[test]
    fn every_path_is_counted_however_many_folders_there_are() {
        for pattern in MANY_FOLDERS {
            let total: usize = summarize_many(pattern)
                .iter()
                .map(|folder| folder.paths.len() + folder.more)
                .sum();
            assert_eq!(total, 5001, "{pattern}");
        }
    }

    #[test]
    fn a_rare_path_is_listed_among_many_folders() {
        for pattern in MANY_FOLDERS {
            let folders = summarize_many(pattern);
            let mut listed = folders.iter().flat_map(|folder| &folder.paths);
            assert!(listed.any(|path| path == "docs/build/"), "{pattern}");
        }
    }
}
