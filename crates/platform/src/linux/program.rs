//! Finds the files of the running gatework, which an upgrade may have replaced since it started.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

/// The kernel adds this to the path of a file that has been removed.
const DELETED: &str = " (deleted)";

/// The path that this program was started from. After an upgrade, the new version is there.
///
/// The first answer is kept, because the kernel follows a file that is moved, and pip moves the old
/// version aside before it removes it. So a process that runs for long has to ask as it starts.
pub fn installed_program() -> io::Result<PathBuf> {
    static FIRST_ANSWER: OnceLock<PathBuf> = OnceLock::new();
    let file = std::env::current_exe()?;
    let path = match file.to_str().and_then(|path| path.strip_suffix(DELETED)) {
        Some(path) => path.into(),
        None => file,
    };
    Ok(FIRST_ANSWER.get_or_init(|| path).clone())
}

/// A path that runs this very program, even after an upgrade.
pub fn running_program() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// The shared libraries of this process that still exist, with its loader.
pub fn loaded_libraries() -> io::Result<BTreeSet<PathBuf>> {
    let maps = fs::read("/proc/self/maps")?;
    let maps = String::from_utf8_lossy(&maps);
    let files = maps.lines().filter_map(|line| {
        let path = line[line.find('/')?..].trim_end_matches(DELETED);
        let name = Path::new(path).file_name()?.to_str()?;
        let is_library = name.starts_with("lib") || name.starts_with("ld-");
        (is_library && name.contains(".so")).then(|| PathBuf::from(path))
    });
    let files: BTreeSet<PathBuf> = files.collect();
    Ok(files.into_iter().filter(|file| file.exists()).collect())
}
