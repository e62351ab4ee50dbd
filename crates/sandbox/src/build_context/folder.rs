//! Finds the files that one source of a `COPY` stands for, as Docker would in a folder on disk.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use bstr::ByteSlice;
use gatework_core::pipeline::glob::{PathSet, Pattern, escape};
use gatework_core::plan::Scope;
use gatework_core::record::{Change, Oid};
use gatework_core::text::decode;
use gatework_git::{Objects, TreeEntry};

use super::dockerignore::DockerIgnore;

/// A longer chain of links is taken for a circle.
const MAX_LINK_HOPS: usize = 40;

type Files = BTreeMap<Vec<u8>, TreeEntry>;

/// A folder of the base that a Dockerfile may mean as its context.
pub struct ContextFolder<'a> {
    pub path: &'a str,
    objects: &'a Objects,
    tree: Oid,
    ignore: DockerIgnore,
}

impl<'a> ContextFolder<'a> {
    pub fn read(objects: &'a Objects, base: Oid, path: &'a str, dockerfile: &str) -> Result<Self> {
        let folder = objects.lookup(base, path.as_bytes())?;
        let folder = folder.filter(|entry| entry.is_tree());
        let tree = folder.map_or(objects.empty_tree(), |entry| entry.id);
        let own = objects.lookup(base, format!("{dockerfile}.dockerignore").as_bytes())?;
        let ignore_file = own.or(objects.lookup(tree, b".dockerignore")?);
        let content = match ignore_file {
            Some(file) if file.is_regular_file() => objects.read(file.id)?,
            _ => Vec::new(),
        };
        Ok(Self {
            path,
            objects,
            tree,
            ignore: DockerIgnore::parse(&decode(&content).text),
        })
    }

    /// Returns what the source matches, with each link on the way and what that leads to.
    pub fn files_of(&self, source: &str) -> Result<Files> {
        let mut files = Files::new();
        let mut pending = vec![(source.to_string(), 0)];
        while let Some((source, hops)) = pending.pop() {
            files.extend(self.matching(&with_content(&source)?)?);
            let names = names_in(&source);
            for end in 1..=names.len() {
                for (path, link) in self.links_at(&names[..end].join("/"))? {
                    let target = resolve(&path, &self.objects.read(link.id)?);
                    if hops < MAX_LINK_HOPS {
                        let rest = names[end..].join("/");
                        pending.push((format!("{}/{rest}", escape(&target)), hops + 1));
                    }
                    files.insert(path, link);
                }
            }
        }
        Ok(files)
    }

    /// Returns the links that a pattern names itself, and none from within a folder that it names.
    fn links_at(&self, pattern: &str) -> Result<Files> {
        let mut links = Files::new();
        if pattern.contains(['*', '?', '[', '\\']) {
            links = self.matching(&[parse(pattern)?].into_iter().collect())?;
        } else if let Some(entry) = self.objects.lookup(self.tree, pattern.as_bytes())? {
            links.insert(pattern.into(), entry);
        }
        links.retain(|path, entry| {
            let is_as_deep = path.split_str("/").count() == pattern.split('/').count();
            entry.is_symlink() && is_as_deep && !self.ignore.ignores(path)
        });
        Ok(links)
    }

    fn matching(&self, paths: &PathSet) -> Result<Files> {
        let only_matches = Scope {
            keep: Some(vec![paths]),
            ..Scope::default()
        };
        let files = self.objects.diff(Change {
            from: self.objects.empty_tree(),
            to: self.objects.filter(self.tree, &only_matches)?,
        })?;
        let kept = files
            .into_iter()
            .filter(|file| !self.ignore.ignores(&file.path));
        Ok(kept
            .filter_map(|file| Some((file.path, file.new?)))
            .collect())
    }
}

pub fn takes_every_file(source: &str) -> bool {
    matches!(names_in(source)[..], [] | ["*" | "**"])
}

pub fn is_whole_context(source: &str) -> bool {
    names_in(source).is_empty()
}

/// Returns the paths that a pattern of Docker's matches, and all that is below them.
pub fn with_content(pattern: &str) -> Result<PathSet> {
    let mut names = names_in(pattern);
    let itself = parse(&format!("./{}", names.join("/")))?;
    names.push("**");
    let content = parse(&format!("./{}", names.join("/")))?;
    Ok([itself, content].into_iter().collect())
}

fn parse(pattern: &str) -> Result<Pattern> {
    Pattern::parse(pattern).map_err(|problem| anyhow!(problem))
}

fn names_in(path: &str) -> Vec<&str> {
    let names = path.split('/');
    names.filter(|name| !matches!(*name, "" | ".")).collect()
}

/// Returns the path that a link leads to. For Docker, the context is the root of the file system.
fn resolve(link: &[u8], target: &[u8]) -> String {
    let link = link.to_str_lossy();
    let target = target.to_str_lossy();
    let mut names = Vec::new();
    if !target.starts_with('/') {
        names = names_in(&link);
        names.pop();
    }
    for name in names_in(&target) {
        if name == ".." {
            names.pop();
        } else {
            names.push(name);
        }
    }
    names.join("/")
}
