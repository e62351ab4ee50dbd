//! Shows one folder of a repository as `init` looks at it: its files, and what its CI runs there.

use std::path::PathBuf;

use anyhow::Result;
use gatework_core::pipeline::glob::escape;
use gatework_core::record::Oid;
use gatework_core::text::decode;
use gatework_git::Repo;

use super::ci::{self, CiCommand};
use super::{pattern, read_or_empty};

pub struct Checkout {
    repo: Repo,
    /// The files are those of this commit, or else those on the disk.
    commit: Option<Oid>,
    /// These are sorted.
    pub files: Vec<String>,
    ci_commands: Vec<CiCommand>,
}

/// Paths that its methods take are relative to the folder.
#[derive(Clone)]
pub struct Project<'a> {
    pub checkout: &'a Checkout,
    /// This is empty at the root.
    pub folder: String,
}

impl Checkout {
    pub fn read(repo: &Repo, commit: Option<Oid>) -> Result<Self> {
        let files = match commit {
            Some(commit) => repo.list(&commit.to_string(), false)?,
            None => repo.present_paths()?,
        };
        let mut checkout = Self {
            repo: repo.clone(),
            commit,
            files,
            ci_commands: Vec::new(),
        };
        checkout.ci_commands = ci::commands(&checkout);
        Ok(checkout)
    }

    /// A file that is missing or unreadable counts as empty.
    pub fn text_of(&self, path: &str) -> String {
        let Some(commit) = self.commit else {
            return read_or_empty(&self.repo.root.join(path));
        };
        let bytes = self.repo.committed_file(commit, path).unwrap_or_default();
        decode(&bytes.unwrap_or_default()).text.into_owned()
    }

    /// Lists the commands of CI, whichever folder they run in.
    pub fn all_ci_commands(&self) -> impl Iterator<Item = &[String]> {
        self.ci_commands.iter().map(|command| &command.words[..])
    }

    pub fn at(&self, folder: &str) -> Project<'_> {
        Project {
            checkout: self,
            folder: folder.into(),
        }
    }
}

impl<'a> Project<'a> {
    pub fn path(&self) -> PathBuf {
        self.checkout.repo.root.join(&self.folder)
    }

    pub fn files(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let prefix = self.repository_path("");
        let files = &self.checkout.files;
        let first = files.partition_point(|file| *file < prefix);
        files[first..]
            .iter()
            .map_while(move |file| file.strip_prefix(&prefix))
    }

    /// Whether there is such a file that git doesn't ignore, since only that can be in a view.
    pub fn has(&self, file: &str) -> bool {
        self.checkout
            .files
            .binary_search(&self.repository_path(file))
            .is_ok()
    }

    pub fn has_file_or_folder(&self, path: &str) -> bool {
        let path = path.trim_start_matches("./").trim_end_matches('/');
        self.has(path)
            || self
                .checkout
                .at(&self.repository_path(path))
                .files()
                .next()
                .is_some()
    }

    pub fn has_match(&self, paths: &str) -> bool {
        let paths = pattern(paths);
        self.files().any(|file| paths.is_match(file))
    }

    /// Whether any file whose path matches `paths` has a match of `text`.
    pub fn has_text(&self, paths: &str, text: &str) -> bool {
        let paths = pattern(paths);
        let text = pattern(text);
        self.files()
            .any(|file| paths.is_match(file) && text.is_match(&self.read(file)))
    }

    pub fn read(&self, file: &str) -> String {
        self.checkout
            .text_of(&self.resolve(file).unwrap_or_default())
            .replace("\r\n", "\n")
    }

    /// Lists the folder, and then those above it up to the root.
    pub fn with_ancestors(&self) -> impl Iterator<Item = Self> + use<'a> {
        std::iter::successors(Some(self.clone()), |inner| {
            let outer = inner.folder.rsplit_once('/').map_or("", |(outer, _)| outer);
            (!inner.folder.is_empty()).then(|| inner.checkout.at(outer))
        })
    }

    pub fn contains(&self, other: &Self) -> bool {
        other.folder.starts_with(&self.repository_path(""))
    }

    pub fn repository_path(&self, path: &str) -> String {
        if self.folder.is_empty() {
            return path.into();
        }
        format!("{}/{path}", self.folder)
    }

    /// Takes `.` and `..` out of a path. Returns None if it leaves the repository.
    pub fn resolve(&self, path: &str) -> Option<String> {
        let mut names: Vec<&str> = Vec::new();
        for name in self.folder.split('/').chain(path.split('/')) {
            match name {
                "" | "." => {}
                ".." => {
                    names.pop()?;
                }
                _ => names.push(name),
            }
        }
        Some(names.join("/"))
    }

    /// Makes patterns that start in the folder start at the root.
    pub fn patterns(&self, patterns: &[&str]) -> Vec<String> {
        let prefix = escape(&self.repository_path(""));
        patterns.iter().map(|it| format!("{prefix}{it}")).collect()
    }

    /// Lists the commands that CI runs in this folder, each as its words.
    pub fn ci_commands(&self) -> impl Iterator<Item = &'a [String]> + use<'a> {
        let folder = self.folder.clone();
        let commands = self.checkout.ci_commands.iter();
        commands
            .filter(move |it| it.folder == folder)
            .map(|it| &it.words[..])
    }
}
