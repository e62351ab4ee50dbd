//! A large tree, unpacked once and shared read-only. Each sandbox has a private overlay on it, which
//! holds what differs in its view and all that its checks write.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Result, ensure};

use super::{new_folder, owner};
use gatework_core::record::{Change, Oid};
use gatework_core::sync::lock;
use gatework_git::{Objects, remove_folder, whiteout};

/// A view with fewer entries is copied, and so is one that differs from each floor in more files.
const LARGE: usize = 2000;
const KEPT: usize = 2;

#[derive(Default)]
pub struct LowerDirs {
    works: OnceLock<bool>,
    /// The latest last.
    kept: Mutex<Vec<Arc<LowerDir>>>,
    unpacking: Mutex<()>,
}

pub struct LowerDir {
    pub tree: Oid,
    pub folder: PathBuf,
}

impl LowerDirs {
    /// None where the view is better copied, or must be. It blocks.
    pub fn under(
        &self,
        objects: &Objects,
        view: Oid,
        program: &Path,
        scratch: &Path,
    ) -> Result<Option<Arc<LowerDir>>> {
        let mut count = 0;
        let is_small = objects.walk(view, &mut |_, _| {
            count += 1;
            ensure!(count < LARGE, "it is large");
            Ok(())
        });
        if is_small.is_ok()
            || !self
                .works
                .get_or_init(|| try_overlay(program, scratch).is_ok())
        {
            return Ok(None);
        }
        let _turn = lock(&self.unpacking);
        let kept = self.kept().clone();
        for floor in kept.iter().rev() {
            if objects
                .diff(Change {
                    from: floor.tree,
                    to: view,
                })?
                .len()
                < LARGE / 2
            {
                return Ok(Some(floor.clone()));
            }
        }
        let floor = Arc::new(LowerDir {
            tree: view,
            folder: new_folder(scratch)?.keep(),
        });
        objects.write_folder(view, &floor.folder, owner())?;
        *self.kept() = kept[kept.len().saturating_sub(KEPT - 1)..]
            .iter()
            .chain([&floor])
            .cloned()
            .collect();
        Ok(Some(floor))
    }

    /// Each is removed once it is dropped, and no sandbox stands on it.
    pub fn give_up(&self) -> Vec<Arc<LowerDir>> {
        std::mem::take(&mut self.kept())
    }

    fn kept(&self) -> std::sync::MutexGuard<'_, Vec<Arc<LowerDir>>> {
        lock(&self.kept)
    }
}

impl Drop for LowerDir {
    fn drop(&mut self) {
        let _ = remove_folder(&self.folder);
    }
}

/// It takes bubblewrap 0.11, Linux 5.11, and a file system that can be an upper layer.
fn try_overlay(program: &Path, scratch: &Path) -> Result<()> {
    let trial = LowerDir {
        tree: Oid(gix::ObjectId::null(gix::hash::Kind::Sha1)),
        folder: tempfile::tempdir_in(scratch)?.keep(),
    };
    let [lower, upper, work, view] =
        ["lower", "upper", "work", "view"].map(|name| trial.folder.join(name));
    for folder in [
        &lower.join("folder/inner"),
        &lower.join("gone"),
        &upper,
        &work,
        &view,
    ] {
        fs::create_dir_all(folder)?;
    }
    whiteout(&upper.join("gone"))?;
    let mut command = Command::new(program);
    command
        .args(["--dev-bind", "/", "/", "--overlay-src"])
        .arg(lower)
        .arg("--overlay")
        .args([&upper, &work, &view])
        .arg("--chdir")
        .arg(&view);
    command.args([
        "/bin/sh",
        "-c",
        "[ ! -e gone ] && rm -r folder && mkdir folder && [ ! -e folder/inner ]",
    ]);
    ensure!(
        command.stdin(Stdio::null()).output()?.status.success()
            && super::files::is_opaque(&upper.join("folder")),
        "no overlay"
    );
    Ok(())
}
