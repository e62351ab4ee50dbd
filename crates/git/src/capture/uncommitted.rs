//! Stores the user's own files as they are now, committed or not.

use std::collections::BTreeMap;

use anyhow::Result;
use gatework_core::record::{Change, Oid};
use gix::bstr::ByteSlice;

use super::difference::{DiskEntry, FileDifference, check_limits};
use crate::filter::attributes::ask_for_filters;
use crate::filter::driver::{FilterDriver, FilterInput};
use crate::filter::known::KnownFilter;
use crate::paths::on_disk;
use crate::repo::uncommitted_paths;
use crate::{Mode, Objects, UserGit, show_path};

/// A file that waits for its clean filter.
struct UncleanedFile<'a> {
    path: &'a [u8],
    mode: Mode,
    bytes: Vec<u8>,
}

impl Objects {
    /// Returns the tree that committing everything would give. `head` is the tree that is checked out.
    ///
    /// What git ignores is left out, and a file with a clean filter is stored as `git add` would store
    /// it. Neither the user's files nor their index is written to.
    pub fn present_files(&self, user: &UserGit, head: Oid) -> Result<Oid> {
        let files = uncommitted_files(user)?;
        check_limits(&files, "what is uncommitted")?;
        let mut editor = self.edit(head);
        // Deletions come first, since they may make room.
        for file in files.iter().filter(|file| file.new.is_none()) {
            editor.set(&file.path, None)?;
        }

        let paths: Vec<&[u8]> = files.iter().map(|file| &file.path[..]).collect();
        let filters = ask_for_filters(user.git(), &paths)?;
        let mut queued: BTreeMap<&String, Vec<UncleanedFile>> = BTreeMap::new();
        for file in &files {
            let Some(new) = file.new else { continue };
            let bytes = new.read(&user.root, &file.path)?;
            let mut mode = new.mode;
            if !user.trusts_file_modes() && !file.is_symlink() {
                let old = editor.get(&file.path)?.filter(|old| old.is_regular_file());
                mode = old.map_or(Mode::Blob, |old| old.mode);
            }
            // Without the driver, a checkout holds its files as they are stored.
            if let Some(filter) = filters.get(&file.path)
                && FilterDriver::new(filter, user).can_clean()
                && !file.is_symlink()
            {
                queued.entry(filter).or_default().push(UncleanedFile {
                    path: &file.path,
                    mode,
                    bytes,
                });
            } else {
                editor.set(&file.path, Some(self.write_file(mode, &bytes)?))?;
            }
        }
        for (filter, files) in queued {
            let inputs: Vec<_> = files.iter().map(UncleanedFile::as_input).collect();
            let cleaned = FilterDriver::new(filter, user).clean(&std::env::temp_dir(), &inputs)?;
            for (file, bytes) in files.iter().zip(cleaned) {
                if KnownFilter::named(filter) == Some(KnownFilter::Lfs) {
                    self.keep_lfs_content(&bytes, &file.bytes)?;
                }
                editor.set(file.path, Some(self.write_file(file.mode, &bytes)?))?;
            }
        }
        self.with_stored_line_ends(Change {
            from: head,
            to: editor.write()?,
        })
    }
}

impl UserGit {
    /// Returns a warning for each submodule whose files or commit differ from those that HEAD records.
    pub fn warnings_of_edited_submodules(&self) -> Result<Vec<String>> {
        if !self.root.join(".gitmodules").exists() {
            return Ok(Vec::new());
        }
        let listing = self
            .git()
            .args(["status", "--porcelain=v2", "-z", "--no-renames", "-uno"])
            .arg("--ignore-submodules=untracked")
            .run()?;
        // A changed entry has nine fields. The third starts with `S` for a submodule, and the last is its path.
        let entries = listing
            .split_str("\0")
            .map(|entry| entry.splitn_str(9, " ").collect());
        let submodules = entries.filter_map(|fields: Vec<&[u8]>| match fields[..] {
            [b"1", _, [b'S', ..], .., path] => Some(show_path(path)),
            _ => None,
        });
        let as_warning = |path| {
            format!(
                "your changes to the submodule {path} are left out, since checks get the commit that HEAD records"
            )
        };
        Ok(submodules.map(as_warning).collect())
    }
}

impl UncleanedFile<'_> {
    fn as_input(&self) -> FilterInput<'_> {
        FilterInput {
            path: self.path,
            bytes: &self.bytes,
        }
    }
}

/// Lists what `git status` shows the user.
fn uncommitted_files(user: &UserGit) -> Result<Vec<FileDifference>> {
    let mut files = Vec::new();
    for path in uncommitted_paths(user.git())? {
        // A path that ends with a slash is another repository.
        if path.ends_with(b"/") {
            continue;
        }
        let metadata = on_disk(&user.root, &path).symlink_metadata().ok();
        let entry = metadata.as_ref().and_then(DiskEntry::of);
        files.push(FileDifference {
            path,
            old: None,
            new: entry.filter(|entry| entry.mode != Mode::Tree),
        });
    }
    Ok(files)
}
