//! The user's files as they are now, committed or not.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use super::capture::check_limits;
use super::scan::{self, Found};
use super::{Entry, Mode, Objects, Repo};
use crate::record::Oid;

impl Objects {
    /// `head` is the tree that is checked out. What git ignores is left out, and nothing of the
    /// user's is written to, not even the index.
    pub fn present_files(&self, repo: &Repo, head: Oid) -> Result<Oid> {
        let on_disk = |path: &[u8]| repo.root.join(OsStr::from_bytes(path));
        // One that ends with a slash is another repository.
        let edited = repo.uncommitted()?.into_iter().filter(|path| !path.ends_with(b"/"));
        let mut found = Vec::from_iter(edited.map(|path| {
            let metadata = on_disk(&path).symlink_metadata().ok();
            let new = metadata.and_then(|metadata| {
                Some((scan::mode(&metadata).filter(|mode| *mode != Mode::Tree)?, metadata.len()))
            });
            Found { path, old: None, new }
        }));
        check_limits(&found).map_err(|error| {
            anyhow::anyhow!(error.0.replace("the artifact", "what is uncommitted"))
        })?;
        // Deletions first, since they may make room.
        found.sort_by_key(|file| file.new.is_some());
        let mut editor = self.edit(head);
        for Found { path, new, .. } in found {
            let entry = new.map(|(mode, size)| {
                anyhow::Ok(Entry {
                    mode,
                    id: self.write_blob(&scan::read(&on_disk(&path), mode, size)?)?,
                })
            });
            editor.set(&path, entry.transpose()?)?;
        }
        editor.write()
    }
}
