//! Makes the tree that an image is built from: a Dockerfile and the files that it copies.
//!
//! Sending the whole base would make every commit a new sandbox, and so make all work stale.

mod dockerfile;
mod dockerignore;
mod folder;

use std::path::Path;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use gatework_core::pipeline::glob::PathSet;
use gatework_core::plan::{Build, Scope};
use gatework_core::record::Oid;
use gatework_core::text::decode;
use gatework_git::{Mode, Objects, TreeEntry};

use self::dockerfile::copied_sources;
use self::folder::{ContextFolder, takes_every_file};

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
    let folders = folders
        .into_iter()
        .map(|folder| ContextFolder::read(objects, visible, folder, dockerfile));
    let folders = folders.collect::<Result<Vec<_>>>()?;
    for source in copied_sources(&decode(&content).text) {
        // Sources are protected, and `COPY . .` would protect every file from every node.
        let is_protected = !takes_every_file(&source);
        for folder in &folders {
            let files = folder
                .files_of(&source)
                .with_context(|| format!("{dockerfile} copies `{source}`"))?;
            for (path, entry) in &files {
                context.set(path, Some(*entry))?;
                if is_protected {
                    let path = Path::new(folder.path).join(&*path.to_str_lossy());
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
        && entry.is_regular_file()
    {
        return objects.read(entry.id);
    }
    let file = root.join(path);
    if !file.is_file() {
        bail!("the sandbox's `build`, {path}, is not a file");
    }
    std::fs::read(file).with_context(|| format!("can't read {path}"))
}

#[cfg(test)]
mod tests {
    use gatework_core::record::Change;
    use gatework_git::test_support::Bench;

    use super::*;

    /// Returns the files that a Dockerfile with this line gets from the tree that the script makes.
    fn context_of(line: &str, script: &str) -> Vec<String> {
        let bench = Bench::new();
        let base = bench.tree(&format!(
            "printf 'FROM scratch\\n%s\\n' '{line}' > Dockerfile; {script}"
        ));
        let objects = &bench.objects;
        let build = build_context(objects, base, Path::new("/"), "Dockerfile", &[]).unwrap();
        let change = Change {
            from: objects.empty_tree(),
            to: build.context,
        };
        let files = objects.diff(change).unwrap().into_iter();
        let paths = files.map(|file| file.path.to_str_lossy().into_owned());
        paths.filter(|path| path != DOCKERFILE).collect()
    }

    #[test]
    fn a_wildcard_takes_the_folders_that_it_matches() {
        let script = "mkdir -p conf/more; touch conf/top conf/more/deep other";
        assert_eq!(
            context_of("COPY conf/* /opt/", script),
            ["conf/more/deep", "conf/top"]
        );
    }

    #[test]
    fn a_link_in_a_source_brings_what_it_leads_to() {
        let script = "mkdir -p real app; touch real/one real/two other
            ln -s ../real app/conf; ln -s app/conf/two chain.txt; ln -s circle circle";
        assert_eq!(
            context_of("COPY app/conf/one /opt/", script),
            ["app/conf", "real/one"]
        );
        assert_eq!(
            context_of("COPY *.txt /opt/", script),
            ["app/conf", "chain.txt", "real/two"]
        );
        assert_eq!(context_of("COPY circle /opt/", script), ["circle"]);
    }

    #[test]
    fn a_link_within_a_copied_folder_stays_a_link() {
        let script = "mkdir app; touch real; ln -s ../real app/conf";
        assert_eq!(context_of("COPY app /opt/", script), ["app/conf"]);
    }

    #[test]
    fn what_dockerignore_lists_stays_out() {
        let script = "mkdir docs; touch a docs/a docs/kept
            printf '.*\\nDockerfile\\ndocs\\n!docs/kept\\n' > .dockerignore";
        assert_eq!(context_of("COPY . /opt/", script), ["a", "docs/kept"]);
    }

    #[test]
    fn a_dockerfiles_own_ignore_file_replaces_the_common_one() {
        let script = "touch a b; echo a > .dockerignore; echo b > Dockerfile.dockerignore";
        assert_eq!(context_of("COPY ? /opt/", script), ["a"]);
    }
}
