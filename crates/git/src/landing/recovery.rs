//! Ends a landing: releases its locks, and puts the work tree back if the branch didn't move.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use gatework_core::record::Oid;
use gix::objs::Kind;

use super::LandingProcess;
use super::backup::{Backup, put_back};
use super::journal::{BACKUP, LandingOrder, OLD_FILES, OLD_INDEX, ORDER, REF_LOCKS};
use super::ref_lock::RefLockFile;
use crate::paths::on_disk;
use crate::{remove_folder, show_path};

impl LandingProcess {
    /// Ends a landing whose process and daemon were both killed. If files had to be put back, this
    /// returns the folder in which it has kept what was in their place.
    pub(super) fn recover_abandoned(&self) -> Result<Option<PathBuf>> {
        self.journal.wait_until_idle()?;
        // Whoever has removed our lock has taken the work tree over, so nothing is put back then.
        if self.journal.may_have_changed_files()
            && self.holds_index_lock()
            && let Some(order) = self.journal.read::<LandingOrder>(ORDER)?
            && !self.has_landed(&order)
        {
            let kept = self.new_folder_for_kept_files();
            Backup::make(&self.root, &order.paths, &kept)?;
            self.roll_back()?;
            return Ok(Some(kept));
        }
        self.clean_up()?;
        Ok(None)
    }

    /// A person may save a file while a slow landing is under way, and a roll-back would replace it.
    /// So whatever isn't plainly the old or the new content is kept first, and the error says where.
    pub(super) fn keep_edits(&self, order: &LandingOrder, error: anyhow::Error) -> anyhow::Error {
        if !self.journal.may_have_changed_files() {
            return error;
        }
        let mut edited = order.paths.clone();
        edited.retain(|path| self.may_be_edited(order, path));
        let Some(first) = edited.first() else {
            return error;
        };
        let kept = self.new_folder_for_kept_files();
        match Backup::make(&self.root, &edited, &kept) {
            Ok(_) => anyhow!(
                "{error:#}. In case you edited {} or other files meanwhile, they are kept in {}",
                show_path(first),
                kept.display()
            ),
            Err(also) => anyhow!("{error:#}; and {also:#}"),
        }
    }

    fn may_be_edited(&self, order: &LandingOrder, path: &[u8]) -> bool {
        let file = on_disk(&self.root, path);
        let Ok(metadata) = file.symlink_metadata() else {
            return false;
        };
        if !metadata.is_file() || metadata.len() == 0 {
            return false;
        }
        // The backup is a link to the old file, so an edit of that file comes back with it.
        let backup = on_disk(&self.journal.path(OLD_FILES), path).symlink_metadata();
        if backup.is_ok_and(|backup| backup.ino() == metadata.ino()) {
            return false;
        }
        let Ok(bytes) = fs::read(file) else {
            return true;
        };
        let id = gix::objs::compute_hash(order.new.0.kind(), Kind::Blob, &bytes);
        !id.is_ok_and(|id| order.blobs.contains(&Oid(id)))
    }

    /// Releases the landing's locks and removes its journal. The work tree stays as it is.
    pub(super) fn clean_up(&self) -> Result<()> {
        self.release_locks()?;
        // If this fails, the next landing tries again.
        let _ = remove_folder(&self.journal.folder);
        Ok(())
    }

    /// Puts back the files and the index, and then cleans up. If they can't be put back, the journal
    /// is kept, since it has the old files.
    pub(super) fn roll_back(&self) -> Result<()> {
        let Err(error) = self.restore_backup() else {
            return self.clean_up();
        };
        self.release_locks()?;
        let mut kept = self.new_folder_for_kept_files();
        if fs::rename(&self.journal.folder, &kept).is_err() {
            kept = self.journal.folder.clone();
        }
        let old_files = kept.join(OLD_FILES);
        bail!("{error:#}; the old files are in {}", old_files.display())
    }

    fn restore_backup(&self) -> Result<()> {
        let Some(backup) = self.journal.read::<Backup>(BACKUP)? else {
            return Ok(());
        };
        // The files are put back even if the index can't be.
        let index_result = put_back(&self.journal.path(OLD_INDEX), &self.index());
        backup.restore(&self.root, &self.journal.path(OLD_FILES))?;
        index_result.context("can't put back the index")
    }

    fn release_locks(&self) -> Result<()> {
        if let Ok(Some(ref_locks)) = self.journal.read::<Vec<RefLockFile>>(REF_LOCKS) {
            for lock in ref_locks {
                lock.remove_if_ours();
            }
        }
        if self.holds_index_lock() {
            fs::remove_file(self.index_lock()).context("can't unlock the index")?;
        }
        Ok(())
    }

    fn new_folder_for_kept_files(&self) -> PathBuf {
        let name = format!("gatework-kept-{:08x}", fastrand::u32(..));
        self.git_dir.join(name)
    }
}
