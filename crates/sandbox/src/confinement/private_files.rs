//! Writes into the private folders of a call. An earlier command of the call may have left a link
//! anywhere in them, so nothing here follows one.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use gatework_git::remove_folder;

/// A file that is written anew before each command.
pub struct PrivateFile {
    path: PathBuf,
    content: Vec<u8>,
}

impl PrivateFile {
    pub fn new(path: PathBuf, content: &[u8]) -> Self {
        let content = content.into();
        Self { path, content }
    }

    /// The file lies below the folder `call`.
    pub fn write(&self, call: &Path) -> io::Result<()> {
        replace_file(call, &self.path, &self.content)
    }
}

pub fn replace_file(call: &Path, file: &Path, content: &[u8]) -> io::Result<()> {
    ensure_folder(call, file.parent().unwrap_or(call))?;
    remove(file)?;
    let mut options = File::options();
    options.write(true).create_new(true).mode(0o600);
    options.open(file)?.write_all(content)
}

/// Makes each step from `call` down to `folder` a real folder that its owner can write to.
pub fn ensure_folder(call: &Path, folder: &Path) -> io::Result<()> {
    let mut path = call.to_path_buf();
    for name in folder.strip_prefix(call).map_err(io::Error::other)? {
        path.push(name);
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => {
                let mode = found.permissions().mode();
                if mode & 0o700 != 0o700 {
                    fs::set_permissions(&path, Permissions::from_mode(mode | 0o700))?;
                }
            }
            _ => {
                remove(&path)?;
                fs::create_dir(&path)?;
            }
        }
    }
    Ok(())
}

/// Makes an empty file, unless there is a regular one.
pub fn ensure_file(call: &Path, file: &Path) -> io::Result<()> {
    ensure_folder(call, file.parent().unwrap_or(call))?;
    if file.symlink_metadata().is_ok_and(|found| found.is_file()) {
        return Ok(());
    }
    replace_file(call, file, b"")
}

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => remove_folder(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
