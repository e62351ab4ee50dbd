//! Sums up the new files that git ignores, by folder, in a bounded space.

use std::collections::{BTreeMap, HashSet};

use gix::bstr::ByteSlice;

use super::show_path;
use gatework_core::record::LeftOut;
use gatework_core::secrets::Secrets;

const MAX_FOLDERS: usize = 30;
/// For each folder.
const MAX_PATHS: usize = 8;
const MAX_PATH_CHARACTERS: usize = 300;

type Groups<'a> = BTreeMap<&'a [u8], Vec<&'a [u8]>>;

/// A path that ends with a slash is a whole folder. Each path is listed or counted: where there are
/// too many folders, the deepest are counted with one above them.
pub fn by_folder(paths: &[Vec<u8>], secrets: &Secrets) -> Vec<LeftOut> {
    let mut depth = paths
        .iter()
        .map(|path| path.find_iter("/").count())
        .max()
        .unwrap_or(0);
    let mut groups = group(paths, depth);
    while groups.len() > MAX_FOLDERS && depth > 1 {
        depth -= 1;
        groups = group(paths, depth);
    }
    while groups.len() > MAX_FOLDERS
        && let Some((_, paths)) = groups.pop_last()
    {
        groups.entry(b"").or_default().extend(paths);
    }
    let show = |path: &[u8]| {
        let shown = show_path(&secrets.mask_bytes(path));
        match shown.char_indices().nth(MAX_PATH_CHARACTERS) {
            Some((end, _)) => format!("{}…", &shown[..end]),
            None => shown,
        }
    };
    let summed_up = groups.into_iter().map(|(folder, paths)| {
        let listed = Vec::from_iter(sample(&paths).into_iter().map(show));
        LeftOut {
            folder: if folder.is_empty() {
                ".".into()
            } else {
                show(folder)
            },
            more: paths.len() - listed.len(),
            paths: listed,
        }
    });
    summed_up.collect()
}

/// Puts each path under the folder that holds it, or under the one above that is `depth` deep.
fn group(paths: &[Vec<u8>], depth: usize) -> Groups<'_> {
    let mut groups = Groups::new();
    for path in paths {
        let end = without_slash(path)
            .find_iter("/")
            .take(depth)
            .last()
            .unwrap_or(0);
        groups.entry(&path[..end]).or_default().push(path);
    }
    groups
}

/// Prefers different kinds of names, so that a hundred `.o` files don't hide one `.env`.
fn sample<'a>(paths: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let mut sorted = paths.to_vec();
    sorted.sort();
    let mut kinds = HashSet::new();
    let (mut chosen, others): (Vec<_>, Vec<_>) = sorted.into_iter().partition(|path| {
        let path = without_slash(path);
        kinds.insert(&path[path.rfind_byteset("/.").map_or(0, |at| at + 1)..])
    });
    chosen.extend(others);
    chosen.truncate(MAX_PATHS);
    chosen.sort();
    chosen
}

fn without_slash(path: &[u8]) -> &[u8] {
    path.strip_suffix(b"/").unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summed_up(paths: impl IntoIterator<Item = String>) -> Vec<LeftOut> {
        by_folder(
            &Vec::from_iter(paths.into_iter().map(String::into_bytes)),
            &Secrets::default(),
        )
    }

    #[test]
    fn a_rare_name_is_listed_among_many_of_one_kind() {
        let objects = (10..100).map(|number| format!("src/{number}.o"));
        let folders = summed_up(objects.chain(["src/z.env".into(), "build/".into()]));
        assert_eq!(
            Vec::from_iter(folders.iter().map(ToString::to_string)),
            [
                "build/",
                "src/10.o, src/11.o, src/12.o, src/13.o, src/14.o, src/15.o, src/16.o, src/z.env \
                 and 83 more in src/"
            ]
        );
    }

    #[test]
    fn any_number_of_folders_is_bounded_and_every_path_is_counted() {
        for pattern in ["lib/N/__pycache__/", "N/x.o"] {
            let many = (0..5000).map(|number| pattern.replace('N', &number.to_string()));
            let folders = summed_up(many.chain(["docs/build/".into()]));
            assert!(folders.len() <= MAX_FOLDERS);
            let total: usize = folders
                .iter()
                .map(|folder| folder.paths.len() + folder.more)
                .sum();
            assert_eq!(total, 5001);
            assert!(
                folders
                    .iter()
                    .any(|folder| folder.paths.contains(&"docs/build/".into()))
            );
        }
    }
}
