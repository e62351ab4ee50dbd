//! Makes the tree that an image is built from: a Dockerfile and the files that it copies.
//!
//! Sending the whole base would make every commit a new sandbox, and so make all work stale.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use bstr::ByteSlice;
use gatework_core::pipeline::glob::{PathSet, Pattern};
use gatework_core::plan::{Build, Scope};
use gatework_core::record::{Change, Oid};
use gatework_core::text::decode;
use gatework_git::{Mode, Objects, TreeEntry};

use crate::dockerfile::copied_sources;

/// The Dockerfile has this name in a context.
pub const DOCKERFILE: &str = ".gatework.Dockerfile";

/// Makes the context of the Dockerfile at the path `dockerfile`. Each copied file comes from the
/// base: from its root or, failing that, from beside the Dockerfile. No `hidden` file is included.
pub fn build_context(
    objects: &Objects,
    base: Oid,
    root: &Path,
    dockerfile: &str,
    hidden: &[&PathSet],
) -> Result<Build> {
    let content = read_dockerfile(objects, base, root, dockerfile)?;
    let without_hidden = Scope {
        drop: hidden.to_vec(),
        ..Scope::default()
    };
    let visible = objects.filter(base, &without_hidden)?;
    let mut folders = vec![""];
    if let Some((folder, _)) = dockerfile.rsplit_once('/') {
        folders.push(folder);
    }

    let mut context = objects.edit(objects.empty_tree());
    let mut sources = Vec::new();
    for source in copied_sources(&decode(&content).text) {
        let pattern = Pattern::parse(source.trim_start_matches('/'))
            .map_err(|problem| anyhow!("{dockerfile} copies `{source}`: {problem}"))?;
        let paths: PathSet = [pattern].into_iter().collect();
        // Sources are protected, and `COPY . .` would protect every file from every node.
        let is_protected = paths.patterns() != ["**"];
        for folder in &folders {
            let files = objects.diff(Change {
                from: objects.empty_tree(),
                to: matching_tree(objects, visible, folder, &paths)?,
            })?;
            for file in &files {
                context.set(&file.path, file.new)?;
                if is_protected {
                    let path = Path::new(folder).join(&*file.path.to_str_lossy());
                    sources.push(path.display().to_string());
                }
            }
            if !files.is_empty() {
                break;
            }
        }
    }

    let entry = TreeEntry {
        mode: Mode::Blob,
        id: objects.write_blob(&content)?,
    };
    context.set(DOCKERFILE.as_bytes(), Some(entry))?;
    Ok(Build {
        context: context.write()?,
        sources,
    })
}

/// Reads the Dockerfile from the base, or from the checkout at `root` if it isn't committed yet.
fn read_dockerfile(objects: &Objects, base: Oid, root: &Path, path: &str) -> Result<Vec<u8>> {
    if let Some(entry) = objects.lookup(base, path.as_bytes())?
        && matches!(entry.mode, Mode::Blob | Mode::BlobExecutable)
    {
        return objects.read(entry.id);
    }
    let file = root.join(path);
    if !file.is_file() {
        bail!("the sandbox's `build`, {path}, is not a file");
    }
    std::fs::read(file).with_context(|| format!("can't read {path}"))
}

/// The files of one folder of `tree` that match `paths`, which are relative to that folder.
fn matching_tree(objects: &Objects, tree: Oid, folder: &str, paths: &PathSet) -> Result<Oid> {
    let only_matches = Scope {
        keep: Some(vec![paths]),
        ..Scope::default()
    };
    match objects.lookup(tree, folder.as_bytes())? {
        Some(entry) if matches!(entry.mode, Mode::Tree) => objects.filter(entry.id, &only_matches),
        _ => Ok(objects.empty_tree()),
    }
}
