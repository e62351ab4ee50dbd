//! Gives an agent copies of what `prepare` and `warm` made. Only copies, so that nothing the agent
//! does can reach a gate.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::agent::CallFolder;

const PATHS_PER_COPY: usize = 500;

/// Copies the layer's `home` into the private home, and what its `view` has beyond the workspace's own
/// files into the workspace. `is_wanted` is asked about each path from the workspace's root. Returns
/// the paths that were copied there. This blocks.
pub fn copy_layer(
    layer: &Path,
    call: &CallFolder,
    is_wanted: &dyn Fn(&Path) -> bool,
) -> Result<Vec<PathBuf>> {
    fs::create_dir_all(call.private_home())?;
    copy_into(&[layer.join("home/.")], &call.private_home())?;

    let mut copied = Vec::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        let mut sources = Vec::new();
        for entry in fs::read_dir(layer.join("view").join(&folder))? {
            let entry = entry?;
            let path = folder.join(entry.file_name());
            // A link in the workspace is never followed, since an agent may have made it.
            match call.workspace().join(&path).symlink_metadata() {
                _ if entry.file_name() == ".git" => {}
                Ok(own) if own.is_dir() && entry.file_type()?.is_dir() => folders.push(path),
                Err(_) if is_wanted(&path) => {
                    sources.push(entry.path());
                    copied.push(path);
                }
                _ => {}
            }
        }
        for batch in sources.chunks(PATHS_PER_COPY) {
            copy_into(batch, &call.workspace().join(&folder))?;
        }
    }
    Ok(copied)
}

fn copy_into(sources: &[PathBuf], folder: &Path) -> Result<()> {
    let output = gatework_platform::copy_into(sources, folder)?;
    ensure!(
        output.status.success(),
        "can't copy the layer: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}
