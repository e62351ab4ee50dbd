//! Which filter each path has, by the `.gitattributes` files of a tree. Git itself matches them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use gix::bstr::ByteSlice;

use super::git::{Git, ScratchRepo};
use super::tree::join;
use super::user::read_if_there;
use super::{Mode, Objects, PathChange, UserGit};
use gatework_core::record::Oid;

const FILE_NAME: &[u8] = b".gitattributes";

/// The name of the filter, for each path that has one.
pub type FilterNames = HashMap<Vec<u8>, String>;

/// The content of `.gitattributes` files, by their paths.
#[derive(Clone, PartialEq)]
pub struct AttributeFiles(pub BTreeMap<Vec<u8>, Vec<u8>>);

pub fn is_attribute_file(path: &[u8]) -> bool {
    path.rsplit_str("/").next() == Some(FILE_NAME)
}

impl Objects {
    /// Those of a tree that bear on these paths.
    pub(super) fn attribute_files(&self, tree: Oid, paths: &[&[u8]]) -> Result<AttributeFiles> {
        let mut folders = BTreeSet::from([&b""[..]]);
        for path in paths {
            folders.extend(path.find_iter("/").map(|end| &path[..end]));
        }
        let mut tree = self.edit(tree);
        let mut files = BTreeMap::new();
        for folder in folders {
            let path = join(folder, FILE_NAME);
            if let Some(file) = tree.get(&path)?
                && matches!(file.mode, Mode::Blob | Mode::BlobExecutable)
            {
                files.insert(path, self.read(file.id)?);
            }
        }
        Ok(AttributeFiles(files))
    }

    /// The written files that have another filter in `onto` than in `from`, where they were written.
    /// What is stored of them is in the wrong form there: it may be plain text that should be encrypted.
    pub fn with_other_filter(
        &self,
        changes: &[PathChange],
        from: Oid,
        onto: Oid,
    ) -> Result<Vec<Vec<u8>>> {
        if from == onto {
            return Ok(Vec::new());
        }
        let written = changes
            .iter()
            .filter(|file| file.new.is_some_and(|new| new.mode != Mode::Link));
        let paths = Vec::from_iter(written.map(|file| &file.path[..]));
        let before = self.attribute_files(from, &paths)?;
        let now = self.attribute_files(onto, &paths)?;
        if before == now {
            return Ok(Vec::new());
        }
        let before = before.filters(&UserGit::default(), &paths)?;
        let now = now.filters(&UserGit::default(), &paths)?;
        let changed = paths
            .into_iter()
            .filter(|path| before.get(*path) != now.get(*path));
        Ok(changed.map(<[u8]>::to_vec).collect())
    }
}

impl AttributeFiles {
    /// The user's own attribute files count too, in git's order.
    pub fn filters(&self, user: &UserGit, paths: &[&[u8]]) -> Result<FilterNames> {
        let system = read_if_there(Path::new("/etc/gitattributes"))?;
        let mut all =
            self.0
                .values()
                .chain([&user.info_attributes, &user.global_attributes, &system]);
        if paths.is_empty() || !all.any(|content| content.contains_str("filter")) {
            return Ok(FilterNames::new());
        }
        let scratch = ScratchRepo::new(&std::env::temp_dir())?;
        for (path, content) in &self.0 {
            scratch.write(path, content)?;
        }
        scratch.write(b".git/info/attributes", &user.info_attributes)?;
        let global = scratch.path().join(".git/global-attributes");
        fs::write(&global, &user.global_attributes)?;
        let global = [b"core.attributesFile=", global.as_os_str().as_bytes()].concat();
        let git = user
            .git_in(scratch.path())
            .args([OsStr::new("-c"), OsStr::from_bytes(&global)])
            .args(["-c", &format!("core.ignoreCase={}", user.ignores_case())]);
        ask_for_filters(git, paths)
    }
}

/// By the attributes of the work tree that `git` runs in.
pub fn ask_for_filters(git: Git, paths: &[&[u8]]) -> Result<FilterNames> {
    let input = Vec::from_iter(
        paths
            .iter()
            .flat_map(|path| path.iter().copied().chain([0])),
    );
    let answer = git
        .args(["check-attr", "-z", "--stdin", "filter"])
        .feed(&input);
    let answer = answer.context("can't read the attributes")?;
    let fields = Vec::from_iter(answer.split_str("\0"));
    let mut names = FilterNames::new();
    for [path, _attribute, value] in fields.as_chunks().0 {
        if !matches!(*value, b"unspecified" | b"unset" | b"set" | b"") {
            names.insert(path.to_vec(), value.to_str_lossy().into());
        }
    }
    Ok(names)
}
