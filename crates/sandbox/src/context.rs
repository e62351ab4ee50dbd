//! What a Dockerfile is built from: itself and the files that it copies, and nothing else.
//!
//! Sending the whole tree would make every commit a new sandbox, and so all work stale.

use std::path::Path;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;

use gatework_core::pipeline::glob::{PathSet, Pattern};
use gatework_core::plan::{Build, Scope};
use gatework_core::record::{Change, Oid};
use gatework_git::{Mode, Objects, TreeEntry};

/// The Dockerfile's name in a context.
pub(super) const DOCKERFILE: &str = ".gatework.Dockerfile";

/// The Dockerfile comes from the base, or from disk if it isn't committed yet. What it copies
/// comes from the base: from the root or, failing that, from beside the Dockerfile.
pub fn build_context(
    objects: &Objects,
    base: Oid,
    root: &Path,
    dockerfile: &str,
    hidden: &[&PathSet],
) -> Result<Build> {
    let text = match objects.lookup(base, dockerfile.as_bytes())? {
        Some(TreeEntry {
            mode: Mode::Blob | Mode::BlobExecutable,
            id,
        }) => objects.read(id)?,
        _ if !root.join(dockerfile).is_file() => {
            bail!("the sandbox's `build`, {dockerfile}, is not a file")
        }
        _ => std::fs::read(root.join(dockerfile))
            .with_context(|| format!("can't read {dockerfile}"))?,
    };
    let visible = objects.filter(
        base,
        &Scope {
            drop: hidden.to_vec(),
            ..Scope::default()
        },
    )?;
    let beside = dockerfile.rsplit_once('/').map(|(folder, _)| folder);
    let (mut editor, mut sources) = (objects.edit(objects.empty_tree()), Vec::new());
    for source in copied(&text.to_str_lossy()) {
        let pattern = Pattern::parse(source.trim_start_matches('/'));
        let set = PathSet::from_iter([pattern
            .map_err(|problem| anyhow::anyhow!("{dockerfile} copies `{source}`: {problem}"))?]);
        for folder in [""].into_iter().chain(beside) {
            let Some(TreeEntry {
                mode: Mode::Tree,
                id,
            }) = objects.lookup(visible, folder.as_bytes())?
            else {
                continue;
            };
            let part = objects.filter(
                id,
                &Scope {
                    keep: Some(vec![&set]),
                    ..Scope::default()
                },
            )?;
            let files = objects.diff(Change {
                from: objects.empty_tree(),
                to: part,
            })?;
            for file in &files {
                editor.set(&file.path, file.new)?;
            }
            // `COPY . .` would otherwise protect every file from every node.
            if set.patterns() != ["**"] {
                sources.extend(files.iter().map(|file| {
                    Path::new(folder)
                        .join(&*file.path.to_str_lossy())
                        .display()
                        .to_string()
                }));
            }
            if !files.is_empty() {
                break;
            }
        }
    }
    editor.set(
        DOCKERFILE.as_bytes(),
        Some(TreeEntry {
            mode: Mode::Blob,
            id: objects.write_blob(&text)?,
        }),
    )?;
    Ok(Build {
        context: editor.write()?,
        sources,
    })
}

/// The sources of COPY and ADD. One with a variable in it could be anything.
fn copied(dockerfile: &str) -> Vec<String> {
    let lines = dockerfile
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with('#') && !line.is_empty());
    let joined = String::from_iter(lines.map(|line| {
        line.strip_suffix('\\')
            .map_or(format!("{line}\n"), String::from)
    }));
    let mut sources = Vec::new();
    for (instruction, mut rest) in joined
        .lines()
        .filter_map(|line| line.split_once(char::is_whitespace))
    {
        let mut is_from_context = ["COPY", "ADD"]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(instruction));
        while let Some((flag, after)) = rest
            .trim_start()
            .split_once(' ')
            .filter(|(word, _)| word.starts_with("--"))
        {
            is_from_context &= !flag.starts_with("--from=");
            rest = after;
        }
        let mut words: Vec<String> = serde_json::from_str(rest).unwrap_or_else(|_| {
            rest.split_whitespace()
                .map(|word| word.trim_matches('"').into())
                .collect()
        });
        words.pop();
        let local = words
            .into_iter()
            .filter(|word| is_from_context && !word.contains("://"));
        sources.extend(local.map(|word| if word.contains('$') { ".".into() } else { word }));
    }
    sources
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_comes_from_the_context_counts_as_copied() {
        let dockerfile = "FROM x\n# COPY no /\ncopy --chown=1 a b* \\\r\n  # note\n  c/ /d/\nCOPY --from=y /e /e\n\
                          ADD [\"f g\", \"/h\"]\nADD https://example.com/i /i\nRUN cp j k\nCOPY $NAME /l\n";
        assert_eq!(copied(dockerfile), ["a", "b*", "c/", "f g", "."]);
    }
}
