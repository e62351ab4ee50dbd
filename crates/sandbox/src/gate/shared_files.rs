//! Has a layer that is a folder share its unchanged files with the layer below, as an image does.
//!
//! `warm` makes a layer for each new base, and each began as a copy of all that `prepare` installed.
//! Hard links between layers are safe, since a sandbox or an agent only ever gets a copy of one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

/// Replaces each file that is the same in `below` by a link to that. A file that can't be linked stays
/// as it is. This blocks.
pub fn share_unchanged_files(layer: &Path, below: &Path) {
    let originals: HashMap<PathBuf, Metadata> = files_in(below).collect();
    // The names of one file stay names of one file, and two files never become one.
    let mut names_by_inode: BTreeMap<u64, Vec<PathBuf>> = BTreeMap::new();
    for (name, metadata) in files_in(layer) {
        names_by_inode.entry(metadata.ino()).or_default().push(name);
    }
    let mut linked_inodes = HashSet::new();
    for names in names_by_inode.values() {
        let original = below.join(&names[0]);
        if let Some(metadata) = originals.get(&names[0])
            && is_same(&layer.join(&names[0]), &original, metadata).unwrap_or(false)
            && linked_inodes.insert(metadata.ino())
        {
            for name in names {
                let _ = replace_with_link(layer, name, &original);
            }
        }
    }
}

/// Lists the regular files by their paths within the folder. No symlink is followed on the way.
fn files_in(folder: &Path) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let entries = WalkDir::new(folder).into_iter().flatten();
    entries.filter_map(move |entry| {
        let metadata = entry.metadata().ok().filter(Metadata::is_file)?;
        Some((entry.path().strip_prefix(folder).ok()?.into(), metadata))
    })
}

/// The content is compared too, since a recipe may change a file and keep its time stamp.
fn is_same(file: &Path, original: &Path, of_original: &Metadata) -> io::Result<bool> {
    let own = file.symlink_metadata()?;
    let looks_same = own.len() == of_original.len()
        && own.mode() == of_original.mode()
        && own.uid() == of_original.uid()
        && own.modified()? == of_original.modified()?;
    Ok(looks_same && has_same_content(file, original)?)
}

fn has_same_content(one: &Path, other: &Path) -> io::Result<bool> {
    let open = |path| File::open(path).map(|file| BufReader::with_capacity(64 << 10, file));
    let (mut one, mut other) = (open(one)?, open(other)?);
    loop {
        let (left, right) = (one.fill_buf()?, other.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}

/// The file's folder keeps its time stamp, which build tools look at too.
fn replace_with_link(layer: &Path, name: &Path, original: &Path) -> io::Result<()> {
    let file = layer.join(name);
    let folder = File::open(file.parent().unwrap_or(layer))?;
    let modified = folder.metadata()?.modified()?;
    // No recipe can write at the top of the layer's folder, so this name is free.
    let link = layer.join("link");
    fs::hard_link(original, &link)?;
    if let Err(error) = fs::rename(&link, file) {
        fs::remove_file(link)?;
        return Err(error);
    }
    folder.set_modified(modified)
}

#[cfg(test)]
mod tests {
    use gatework_git::test_support::sh;
    use tempfile::TempDir;

    use super::*;

    /// The first script fills the layer below, and the second changes its copy.
    fn shared_layers(prepare: &str, warm: &str) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        let script = format!(
            "mkdir -p below/view; (cd below/view; {prepare}); cp -a below top; cd top/view; {warm}"
        );
        sh(folder.path(), &script);
        share_unchanged_files(&folder.path().join("top"), &folder.path().join("below"));
        folder
    }

    fn are_one_file(folder: &TempDir, one: &str, other: &str) -> bool {
        let inode = |name| folder.path().join(name).metadata().unwrap().ino();
        inode(one) == inode(other)
    }

    #[test]
    fn an_unchanged_file_is_stored_once_under_all_its_names() {
        let folder = shared_layers("echo 1 > a; ln a b", ":");
        assert!(are_one_file(&folder, "top/view/a", "below/view/a"));
        assert!(are_one_file(&folder, "top/view/b", "below/view/a"));
    }

    #[test]
    fn a_changed_file_is_kept_however_alike_it_looks() {
        for change in ["echo 2 > a; touch -d @9 a", "chmod +x a", "touch a"] {
            let folder = shared_layers("echo 1 > a; touch -d @9 a", change);
            assert!(!are_one_file(&folder, "top/view/a", "below/view/a"));
        }
    }

    #[test]
    fn files_that_the_recipe_has_parted_stay_apart() {
        let folder = shared_layers("echo 1 > a; ln a b", "rm b; cp -p a b");
        assert!(!are_one_file(&folder, "top/view/a", "top/view/b"));
    }

    #[test]
    fn nothing_is_linked_through_a_symlink() {
        let prepare = "mkdir ../../outside; echo 1 > ../../outside/a; ln -s ../../outside lib";
        let folder = shared_layers(prepare, "rm lib; cp -a ../../outside lib");
        assert!(!are_one_file(&folder, "top/view/lib/a", "outside/a"));
    }

    #[test]
    fn a_folder_keeps_its_time_stamp() {
        let folder = shared_layers("echo 1 > a; touch -d @9 .", ":");
        let view = folder.path().join("top/view");
        assert_eq!(view.metadata().unwrap().mtime(), 9);
    }
}
