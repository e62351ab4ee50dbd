//! Finds which filter or way of merging each path has, by the `.gitattributes` files of a tree. Git itself matches them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use gatework_core::record::Oid;
use gix::bstr::ByteSlice;

use crate::command::Git;
use crate::paths::{file_name, folders_above, join};
use crate::scratch_repo::ScratchRepo;
use crate::user_git::read_settings_file;
use crate::{Objects, PathChange, UserGit};

pub(crate) const FILE_NAME: &[u8] = b".gitattributes";

/// The name of the filter, for each path that has one.
pub(crate) type FilterNames = AttributeValues;
type AttributeValues = HashMap<Vec<u8>, String>;

/// The contents of some `.gitattributes` files.
#[derive(PartialEq)]
pub(super) struct AttributeFiles {
    pub by_path: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl AttributeFiles {
    /// Reads those files of a tree that can apply to these paths.
    pub fn read(objects: &Objects, tree: Oid, paths: &[&[u8]]) -> Result<Self> {
        let mut folders = BTreeSet::from([&b""[..]]);
        for path in paths {
            folders.extend(folders_above(path));
        }
        // An editor reads each folder only once, however many lookups pass through it.
        let mut editor = objects.edit(tree);
        let mut by_path = BTreeMap::new();
        for folder in folders {
            let path = join(folder, FILE_NAME);
            if let Some(file) = editor.get(&path)?
                && file.is_regular_file()
            {
                by_path.insert(path, objects.read(file.id)?);
            }
        }
        Ok(Self { by_path })
    }

    pub fn filters(&self, user: &UserGit, paths: &[&[u8]]) -> Result<FilterNames> {
        self.values("filter", user, paths)
    }

    /// Finds one attribute of these paths. The user's own attribute files count too, in git's order.
    fn values(&self, attribute: &str, user: &UserGit, paths: &[&[u8]]) -> Result<AttributeValues> {
        let system = read_settings_file(Path::new("/etc/gitattributes"))?;
        let is_mentioned = self
            .by_path
            .values()
            .chain([&user.info_attributes, &user.global_attributes, &system])
            .any(|content| content.contains_str(attribute));
        if paths.is_empty() || !is_mentioned {
            return Ok(AttributeValues::new());
        }
        let scratch = ScratchRepo::new(&std::env::temp_dir())?;
        for (path, content) in &self.by_path {
            scratch.write(path, content)?;
        }
        scratch.write(b".git/info/attributes", &user.info_attributes)?;
        let global_file = scratch.path().join(".git/global-attributes");
        fs::write(&global_file, &user.global_attributes)?;
        let mut global_setting = OsString::from("core.attributesFile=");
        global_setting.push(global_file);
        let git = user
            .git_in(scratch.path())
            .arg("-c")
            .arg(global_setting)
            .args(["-c", &format!("core.ignoreCase={}", user.ignores_case())]);
        ask_for_values(git, attribute, paths)
    }
}

impl Objects {
    /// Whether the attributes of a tree give a path `merge=union`.
    pub(crate) fn merges_by_union(&self, tree: Oid, path: &[u8]) -> Result<bool> {
        let attributes = AttributeFiles::read(self, tree, &[path])?;
        let drivers = attributes.values("merge", &UserGit::default(), &[path])?;
        Ok(drivers.get(path).is_some_and(|driver| driver == "union"))
    }

    /// Lists the written files that have another filter in `onto` than in `from`, where they were
    /// written. They are stored in the wrong form for `onto`: plain text may need to be encrypted.
    pub fn with_other_filter(
        &self,
        changes: &[PathChange],
        from: Oid,
        onto: Oid,
    ) -> Result<Vec<Vec<u8>>> {
        if from == onto {
            return Ok(Vec::new());
        }
        let written: Vec<&[u8]> = changes
            .iter()
            .filter(|file| file.new.is_some_and(|new| !new.is_symlink()))
            .map(|file| &file.path[..])
            .collect();
        let old_attributes = AttributeFiles::read(self, from, &written)?;
        let new_attributes = AttributeFiles::read(self, onto, &written)?;
        if old_attributes == new_attributes {
            return Ok(Vec::new());
        }
        let old_filters = old_attributes.filters(&UserGit::default(), &written)?;
        let new_filters = new_attributes.filters(&UserGit::default(), &written)?;
        Ok(written
            .into_iter()
            .filter(|path| old_filters.get(*path) != new_filters.get(*path))
            .map(<[u8]>::to_vec)
            .collect())
    }
}

/// Finds the filters of these paths by the attributes of the work tree that `git` runs in.
pub(crate) fn ask_for_filters(git: Git, paths: &[&[u8]]) -> Result<FilterNames> {
    ask_for_values(git, "filter", paths)
}

fn ask_for_values(git: Git, attribute: &str, paths: &[&[u8]]) -> Result<AttributeValues> {
    let mut input = Vec::new();
    for path in paths {
        input.extend_from_slice(path);
        input.push(0);
    }
    let answer = git
        .args(["check-attr", "-z", "--stdin", attribute])
        .run_with_input(&input)
        .context("can't read the attributes")?;
    let fields: Vec<_> = answer.split_str("\0").collect();
    let mut names = AttributeValues::new();
    for [path, _attribute, value] in fields.as_chunks().0 {
        if !matches!(*value, b"unspecified" | b"unset" | b"set" | b"") {
            names.insert(path.to_vec(), value.to_str_lossy().into());
        }
    }
    Ok(names)
}

pub(crate) fn is_attribute_file(path: &[u8]) -> bool {
    file_name(path) == FILE_NAME
}
