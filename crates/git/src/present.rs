//! The user's files as they are now, committed or not.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::attributes::ask_for_filters;
use super::capture::check_limits;
use super::driver::Driver;
use super::scan::{self, Found};
use super::{Mode, Objects, TreeEntry, UserGit};
use gatework_core::record::Oid;

impl Objects {
    /// `head` is the tree that is checked out. What git ignores is left out, and a file with a clean
    /// filter is stored as `git add` would. Neither the user's files nor their index is written to.
    pub fn present_files(&self, user: &UserGit, head: Oid) -> Result<Oid> {
        let found = uncommitted(user)?;
        check_limits(&found).map_err(|error| {
            anyhow::anyhow!(error.0.replace("the artifact", "what is uncommitted"))
        })?;
        let mut editor = self.edit(head);
        // Deletions first, since they may make room.
        for file in found.iter().filter(|file| file.new.is_none()) {
            editor.set(&file.path, None)?;
        }

        let paths = Vec::from_iter(found.iter().map(|file| &file.path[..]));
        let filters = ask_for_filters(user.git(), &paths)?;
        let mut to_clean = BTreeMap::<_, Vec<_>>::new();
        for Found { path, new, .. } in &found {
            let Some((mode, size)) = *new else { continue };
            let bytes = scan::read(&user.root.join(OsStr::from_bytes(path)), mode, size)?;
            // Without the driver, a checkout holds its files as they are stored.
            match filters
                .get(path)
                .filter(|filter| Driver::new(filter, user).can("clean"))
            {
                Some(filter) if mode != Mode::Link => {
                    to_clean
                        .entry(filter)
                        .or_default()
                        .push((path, mode, bytes));
                }
                _ => {
                    editor.set(
                        path,
                        Some(TreeEntry {
                            mode,
                            id: self.write_blob(&bytes)?,
                        }),
                    )?;
                }
            }
        }
        for (filter, files) in to_clean {
            let plain =
                Vec::from_iter(files.iter().map(|(path, _, bytes)| (&path[..], &bytes[..])));
            let cleaned = Driver::new(filter, user).clean(&std::env::temp_dir(), &plain)?;
            for ((path, mode, _), bytes) in files.iter().zip(cleaned) {
                editor.set(
                    path,
                    Some(TreeEntry {
                        mode: *mode,
                        id: self.write_blob(&bytes)?,
                    }),
                )?;
            }
        }
        editor.write()
    }
}

/// What `git status` shows the user.
fn uncommitted(user: &UserGit) -> Result<Vec<Found>> {
    let status = [
        "status",
        "--porcelain",
        "-z",
        "--no-renames",
        "-uall",
        "--ignore-submodules",
    ];
    let listed = user.git().args(status).run()?;
    let paths = listed.split_str("\0").filter_map(|entry| entry.get(3..));
    // One that ends with a slash is another repository.
    let found = paths.filter(|path| !path.ends_with(b"/")).map(|path| {
        let metadata = user
            .root
            .join(OsStr::from_bytes(path))
            .symlink_metadata()
            .ok();
        let new = metadata.and_then(|metadata| {
            Some((
                scan::mode(&metadata).filter(|mode| *mode != Mode::Tree)?,
                metadata.len(),
            ))
        });
        Found {
            path: path.to_vec(),
            old: None,
            new,
        }
    });
    Ok(found.collect())
}
