//! Makes the folder on the host that holds one sandbox's writable files, and saves it as a layer.
//! Every function here blocks.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gatework_core::record::Oid;
use gatework_git::{Mode, Objects, remove_folder};
use rustix::fs::XattrFlags;
use rustix::process::geteuid;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::fetch::OPAQUE_ATTRIBUTE;
use super::underlay::Underlay;
use crate::layout::USER;
use crate::{SandboxRequest, host};

/// A layer keeps these folders of a sandbox.
const WRITABLE_FOLDERS: &[&str] = &["view", "home", "tmp"];

/// Makes a sandbox's folder with all but the view in it. `layer` is the folder of a saved layer.
pub fn create(
    scratch: &Path,
    request: &SandboxRequest,
    layer: Option<&Path>,
    underlay: &Underlay,
) -> Result<TempDir> {
    fs::create_dir_all(scratch)?;
    let folder = create_empty(scratch).context("can't make a folder for the sandbox")?;
    let owner = file_owner();
    for (name, mode) in [
        ("view", 0o755),
        ("home", 0o755),
        ("tmp", 0o1777),
        ("shm", 0o1777),
    ] {
        let path = folder.path().join(name);
        fs::create_dir(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        chown(&path, owner, owner)?;
    }
    for (name, below) in [
        ("view", underlay.below_view()),
        ("home", underlay.below_home()),
    ] {
        if below.is_some() {
            fs::create_dir(work_folder(folder.path(), name))?;
        }
    }
    if let Underlay::Layer(layer) = underlay {
        // A sandbox has this folder at two paths, which two overlays couldn't keep alike.
        copy_folders(layer, folder.path(), &["tmp"])?;
    } else if let Some(layer) = layer {
        copy_folders(layer, folder.path(), WRITABLE_FOLDERS)?;
    }
    for (name, text) in host::replaced_etc_files() {
        write_for_all_to_read(&folder.path().join(name), text.as_bytes())?;
    }
    if let Some(diff) = request.diff {
        let diff = request.store.objects().read(diff)?;
        write_for_all_to_read(&folder.path().join("diff"), &diff)?;
    }
    Ok(folder)
}

/// The empty folder that the kernel needs for an overlay on one of the sandbox's folders.
pub fn work_folder(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("{name}-work"))
}

/// Makes a folder with no default ACL. One inherited from `scratch` would take the place of the
/// umask for everything that is made inside.
pub fn create_empty(scratch: &Path) -> std::io::Result<TempDir> {
    let folder = tempfile::tempdir_in(scratch)?;
    // The call fails if there is no ACL to remove.
    let _ = rustix::fs::removexattr(folder.path(), "system.posix_acl_default");
    Ok(folder)
}

/// Turns a sandbox's folder into the layer at `layer`, in place of any that is there.
pub fn save_as_layer(folder: &Path, layer: &Path) -> Result<()> {
    remove_folder(layer)?;
    // bubblewrap makes the places for mounts as root, and they may be in the home.
    give_to_owner(folder, WRITABLE_FOLDERS)?;
    // Renaming works only within one file system.
    if fs::rename(folder, layer).is_ok() {
        return Ok(());
    }
    fs::create_dir(layer)?;
    copy_folders(folder, layer, WRITABLE_FOLDERS)
}

/// Makes room for a tree's folders in the upper folder of an overlay. What is in the way there may
/// hide a lower folder, whose files must not come back.
pub fn hide_replaced_folders(objects: &Objects, tree: Oid, upper: &Path) -> Result<()> {
    let owner = file_owner();
    // A folder comes before what it holds, so no path leads through a link.
    objects.walk(tree, &mut |path, entry| {
        let path = upper.join(OsStr::from_bytes(path));
        let is_folder = matches!(entry.mode, Mode::Tree | Mode::Commit);
        if is_folder && path.symlink_metadata().is_ok_and(|old| !old.is_dir()) {
            fs::remove_file(&path)?;
            fs::create_dir(&path)?;
            fs::set_permissions(&path, Permissions::from_mode(0o755))?;
            rustix::fs::setxattr(&path, OPAQUE_ATTRIBUTE, b"y", XattrFlags::empty())?;
            chown(&path, owner, owner)?;
        }
        Ok(())
    })
}

/// Copies folders and files into a sandbox's folder. A command may have left a link in the way, which
/// is never followed.
pub fn copy_over(source: &Path, target: &Path) -> Result<()> {
    let owner = file_owner();
    for entry in WalkDir::new(source) {
        let entry = entry?;
        let path: PathBuf = target
            .join(entry.path().strip_prefix(source)?)
            .components()
            .collect();
        let is_folder = entry.file_type().is_dir();
        match path.symlink_metadata() {
            Ok(old) if old.is_dir() && is_folder => {}
            Ok(old) if old.is_dir() => remove_folder(&path)?,
            Ok(_) => fs::remove_file(&path)?,
            Err(_) => {}
        }
        if is_folder {
            fs::create_dir_all(&path)?;
        } else {
            fs::copy(entry.path(), &path)?;
        }
        let mode = if is_folder { 0o755 } else { 0o644 };
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
        chown(&path, owner, owner)?;
    }
    Ok(())
}

/// The user who must own a sandbox's files, if that isn't the daemon's own user.
///
/// Root that is mapped into a user namespace would still own the host's files and devices. So root
/// gets no user namespace, and its commands really become another user.
pub fn file_owner() -> Option<u32> {
    if geteuid().is_root() && gatework_platform::has_other_users() {
        Some(USER)
    } else {
        None
    }
}

/// A layer may come from a CI cache, which keeps no owners. Only a copy of it is given new ones.
pub fn has_right_owner(layer: &Path) -> bool {
    let owner = file_owner().unwrap_or(geteuid().as_raw());
    let view = layer.join("view").metadata();
    view.is_ok_and(|view| view.uid() == owner)
}

fn write_for_all_to_read(file: &Path, content: &[u8]) -> std::io::Result<()> {
    fs::write(file, content)?;
    fs::set_permissions(file, Permissions::from_mode(0o644))
}

/// The copies keep their time stamps. `cp` shares blocks where the disk can.
fn copy_folders(from: &Path, to: &Path, names: &[&str]) -> Result<()> {
    run_for_copy(
        Command::new("cp")
            .args(["-a", "--reflink=auto"])
            .args(names.iter().map(|name| from.join(name)))
            .arg(to),
    )?;
    if !has_right_owner(from) {
        give_to_owner(to, names)?;
    }
    Ok(())
}

fn give_to_owner(folder: &Path, names: &[&str]) -> Result<()> {
    if let Some(owner) = file_owner() {
        run_for_copy(
            Command::new("chown")
                .args(["-hR", &format!("{owner}:{owner}")])
                .args(names.iter().map(|name| folder.join(name))),
        )?;
    }
    Ok(())
}

fn run_for_copy(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "can't copy the layer: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}
