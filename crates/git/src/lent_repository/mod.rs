//! Makes the git repositories that workspaces and views have. Each is a copy, and holds only the
//! objects that it may show, so that nothing else can be read from it.

mod hidden_versions;
mod history;
mod pack_cache;
mod shared_files;
#[cfg(test)]
mod tests;
mod view;

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use gatework_core::record::{Change, Oid};
use gix::objs::{Write as _, WriteTo};

pub use self::history::BaseHistory;
pub(crate) use self::pack_cache::{CachedPack, PackCache};
pub use self::view::ViewBase;
use crate::command::Git;
use crate::folders::make_git_dir;
use crate::identity::Identity;
use crate::repo::tags::Tag;
use crate::store::transfer::{MIN_OBJECTS_FOR_PACK, QUICK_PACK, id_lines};
use crate::{Objects, show_path};

const SETTINGS: &str = "bare = false\nautocrlf = false\n[commit]\ngpgsign = false\n[gc]\nauto = 0\n\
                        [user]\nname = gatework agent\nemail = agent@localhost\n";
/// The commit has the files as they are on disk, so git must not convert them again.
const NO_CONVERSIONS: &str = "* -text -filter -ident -working-tree-encoding\n";

/// A git folder that is being filled.
pub(crate) struct LentRepository<'a> {
    objects: &'a Objects,
    git_dir: PathBuf,
}

/// What comes before a lent repository's own commit.
#[derive(Default)]
pub(crate) struct Past {
    /// The newest commit, with its tree.
    pub tip: Option<(Oid, Oid)>,
    /// The commits whose parents are left out.
    shallow: Vec<Oid>,
    /// The name of each tag, with the object that it names.
    tags: Vec<(String, Oid)>,
}

impl<'a> LentRepository<'a> {
    pub fn create(objects: &'a Objects, git_dir: &Path) -> Result<Self> {
        make_git_dir(git_dir, objects.hash_kind(), SETTINGS)?;
        fs::write(git_dir.join("info/attributes"), NO_CONVERSIONS)?;
        Ok(Self {
            objects,
            git_dir: git_dir.into(),
        })
    }

    /// Copies the objects of `tree` that `known` doesn't have at the same place.
    pub fn copy_tree(&self, known: Oid, tree: Oid) -> Result<()> {
        let mut ids = HashSet::new();
        self.objects.collect_new_objects(known, tree, &mut ids)?;
        let change = Change {
            from: known,
            to: tree,
        };
        if ids.len() >= shared_files::MIN_FILES
            && let Some(shared) = self.objects.shared_files(change)?
        {
            shared.pack.copy_into(&self.git_dir)?;
            ids.retain(|id| !shared.blobs.contains(id));
        }
        if ids.len() >= MIN_OBJECTS_FOR_PACK {
            return self.pack(&ids);
        }
        for id in ids {
            let object = self.objects.read_object(id)?;
            self.loose()
                .write_buf(object.kind, &object.bytes)
                .map_err(|error| anyhow!("{error}"))?;
        }
        Ok(())
    }

    /// Makes a commit the tip of the one branch, with this past behind it.
    pub fn write_refs(&self, head: Oid, past: &Past) -> Result<()> {
        fs::write(self.git_dir.join("refs/heads/main"), format!("{head}\n"))?;
        if !past.shallow.is_empty() {
            fs::write(self.git_dir.join("shallow"), id_lines(&past.shallow))?;
        }
        if !past.tags.is_empty() {
            let line = |(name, id): &(String, Oid)| format!("{id} refs/tags/{name}\n");
            let lines: String = past.tags.iter().map(line).collect();
            fs::write(self.git_dir.join("packed-refs"), lines)?;
        }
        Ok(())
    }

    pub fn write_commit(
        &self,
        tree: Oid,
        parent: Option<Oid>,
        seconds: i64,
        message: &str,
    ) -> Result<Oid> {
        self.write(gix::objs::Commit {
            tree: tree.0,
            parents: parent.iter().map(|parent| parent.0).collect(),
            author: Identity::gatework().signature(seconds),
            committer: Identity::gatework().signature(seconds),
            encoding: None,
            message: message.into(),
            extra_headers: Vec::new(),
        })
    }

    /// Puts a tag on another commit. Returns its name, and the object that its ref is to name.
    fn write_tag(&self, tag: &Tag, commit: Oid, seconds: i64) -> Result<(String, Oid)> {
        let mut target = commit;
        if tag.is_annotated {
            target = self.write(gix::objs::Tag {
                target: commit.0,
                target_kind: gix::objs::Kind::Commit,
                name: tag.name.as_str().into(),
                tagger: Some(Identity::gatework().signature(seconds)),
                message: format!("{}\n", tag.name).into(),
                signature: None,
            })?;
        }
        Ok((tag.name.clone(), target))
    }

    fn write(&self, object: impl WriteTo) -> Result<Oid> {
        let id = self.loose().write(&object);
        Ok(Oid(id.map_err(|error| anyhow!("{error}"))?))
    }

    fn loose(&self) -> gix::odb::loose::Store {
        gix::odb::loose::Store::at(self.git_dir.join("objects"), self.objects.hash_kind())
    }

    /// Writes a pack of objects that this repository, the store or the user's repository has.
    fn pack(&self, ids: &HashSet<Oid>) -> Result<()> {
        let pack = || {
            self.git_with_all_objects()
                // Such a repository is made anew after a power cut, so it needn't wait for the disk.
                .args(["-c", "core.fsync=none"])
                .args(QUICK_PACK)
                .arg("objects/pack/pack")
                .run_with_input(&id_lines(ids))
        };
        let stored = ids.iter().filter(|id| self.objects.has(**id));
        self.objects.retry_after_repair(stored, pack)?;
        Ok(())
    }

    /// This git has no remote, so it never fetches what a partial clone lacks.
    fn git_with_all_objects(&self) -> Git {
        let mut folders = vec![quote_for_path_list(&self.objects.folder().join("objects"))];
        if let Some(source) = self.objects.source() {
            folders.push(quote_for_path_list(&source.common.join("objects")));
        }
        Git::in_own_repo(&self.git_dir).env("GIT_ALTERNATE_OBJECT_DIRECTORIES", folders.join(":"))
    }
}

/// Git splits a list of paths at colons, except inside quotes.
fn quote_for_path_list(path: &Path) -> String {
    let shown = show_path(path.as_os_str().as_bytes());
    if shown.starts_with('"') {
        shown
    } else {
        format!("\"{shown}\"")
    }
}
