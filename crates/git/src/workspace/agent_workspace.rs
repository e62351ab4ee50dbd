//! Fills an agent's workspace with its files and a repository of its own. A workspace that an agent
//! has left can be made ready for the next one, for the cost of what differs.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use gatework_core::record::Oid;
use gix::objs::Write as _;
use rustix::fs::CWD;

use super::index_file::encode_index;
use super::stamp::{Stamp, wait_for_clock_tick};
use super::stat_cache::StatCache;
use crate::command::Git;
use crate::folders::{make_git_dir, remove_folder, remove_path};
use crate::store::transfer::{MIN_OBJECTS_FOR_PACK, QUICK_PACK, id_lines};
use crate::{Identity, Objects, UserGit, show_path};

const SETTINGS: &str = "bare = false\nautocrlf = false\n[commit]\ngpgsign = false\n[gc]\nauto = 0\n\
                        [user]\nname = gatework agent\nemail = agent@localhost\n";
/// The files are written as they are stored, so `git status` there must not convert them either.
const NO_CONVERSIONS: &str = "* -text -filter -ident -working-tree-encoding\n";
/// Even a small base is packed, since a pack can be kept for the next agent.
const MIN_OBJECTS_FOR_BASE_PACK: usize = 16;

/// A record of what was put into a workspace.
pub struct PopulatedWorkspace {
    pub(crate) files: StatCache,
    base_pack: BasePack,
}

#[derive(Clone, Copy)]
pub struct WorkspaceTrees {
    /// What the workspaces of a goal have in common. Its objects can be read in the workspace.
    pub base: Oid,
    /// The tree of the repository's one commit.
    pub head: Oid,
    /// The files that the agent finds.
    pub files: Oid,
}

/// The pack of a base in a workspace's repository.
struct BasePack {
    tree: Oid,
    /// The names of the pack's files, each with its stamp.
    files: Vec<(PathBuf, Stamp)>,
}

impl PopulatedWorkspace {
    /// Counts the files and folders.
    pub fn count(&self) -> usize {
        self.files.count()
    }
}

impl Objects {
    /// Writes a workspace whose repository has only the objects of `base` and `head`, so that nothing
    /// else can be read from it. `earlier` is the record of a folder that was used before.
    ///
    /// Returns the new record, or `None` on a file system whose stamps can't be trusted.
    pub fn write_workspace(
        &self,
        folder: &Path,
        trees: WorkspaceTrees,
        earlier: Option<PopulatedWorkspace>,
    ) -> Result<Option<PopulatedWorkspace>> {
        let populated = match earlier {
            None => self.populate_new(folder, trees)?,
            Some(earlier) => match self.populate(folder, trees, earlier) {
                Ok(populated) => populated,
                Err(_) => {
                    remove_path(folder)?;
                    self.populate_new(folder, trees)?
                }
            },
        };
        let probe = File::open(folder.join(".git/index"))?;
        if wait_for_clock_tick(&probe).is_err() {
            return Ok(None);
        }
        Ok(Some(populated))
    }

    fn populate_new(&self, folder: &Path, trees: WorkspaceTrees) -> Result<PopulatedWorkspace> {
        fs::create_dir_all(folder)?;
        let empty = PopulatedWorkspace {
            files: StatCache::of_empty_folder(self, folder)?,
            base_pack: BasePack {
                tree: self.empty_tree(),
                files: Vec::new(),
            },
        };
        self.populate(folder, trees, empty)
    }

    fn populate(
        &self,
        folder: &Path,
        trees: WorkspaceTrees,
        earlier: PopulatedWorkspace,
    ) -> Result<PopulatedWorkspace> {
        let mut files = earlier.files;
        files.update_folder(self, folder, trees.head)?;
        let base_pack = self.reset_repository(folder, trees.base, &earlier.base_pack)?;
        let git_dir = folder.join(".git");
        self.commit_head(&git_dir, trees)?;
        // The index is written while the files are those of the commit.
        let index = encode_index(&files, self.hash_kind())?;
        fs::write(git_dir.join("index"), index)?;
        if trees.files != trees.head {
            files.update_folder(self, folder, trees.files)?;
        }
        Ok(PopulatedWorkspace { files, base_pack })
    }

    /// Replaces the workspace's git folder with a new one that has only the objects of `base`.
    fn reset_repository(&self, folder: &Path, base: Oid, earlier: &BasePack) -> Result<BasePack> {
        let git_dir = folder.join(".git");
        let packs = git_dir.join("objects/pack");
        let reused = earlier.reusable_files(base, &packs);

        let aside = tempfile::tempdir_in(folder.parent().unwrap_or(folder))?;
        move_files(&reused, &packs, aside.path())?;
        remove_path(&git_dir)?;
        make_git_dir(&git_dir, self.hash_kind(), SETTINGS)?;
        move_files(&reused, aside.path(), &packs)?;
        remove_folder(&aside.keep())?;
        fs::write(git_dir.join("info/attributes"), NO_CONVERSIONS)?;

        if reused.is_empty() {
            let mut ids = HashSet::new();
            self.collect_new_objects(self.empty_tree(), base, &mut ids)?;
            self.copy_objects(&git_dir, &ids, MIN_OBJECTS_FOR_BASE_PACK)?;
        }
        BasePack::record(base, &packs)
    }

    /// Gives the workspace's repository its one commit.
    fn commit_head(&self, git_dir: &Path, trees: WorkspaceTrees) -> Result<()> {
        let message = "The inputs of this task\n";
        let commit = self.write_commit(trees.head, None, &Identity::gatework(), 0, message)?;
        let mut ids = HashSet::from([commit]);
        self.collect_new_objects(trees.base, trees.head, &mut ids)?;
        self.copy_objects(git_dir, &ids, MIN_OBJECTS_FOR_PACK)?;
        fs::write(git_dir.join("refs/heads/main"), format!("{commit}\n"))?;
        Ok(())
    }

    fn copy_objects(&self, git_dir: &Path, ids: &HashSet<Oid>, min_for_pack: usize) -> Result<()> {
        if ids.len() >= min_for_pack {
            return self.retry_after_repair(ids, || self.pack_objects_into(git_dir, ids));
        }
        let loose = gix::odb::loose::Store::at(git_dir.join("objects"), self.hash_kind());
        for id in ids {
            let object = self.read_object(*id)?;
            loose
                .write_buf(object.kind, &object.bytes)
                .map_err(|error| anyhow!("{error}"))?;
        }
        Ok(())
    }

    fn pack_objects_into(&self, git_dir: &Path, ids: &HashSet<Oid>) -> Result<()> {
        let own_objects = quote_for_path_list(&self.folder().join("objects"));
        Git::in_own_repo(git_dir)
            .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", own_objects)
            // A workspace's repository is made anew after a power cut, so it needn't wait for the disk.
            .args(["-c", "core.fsync=none"])
            .args(QUICK_PACK)
            .arg("objects/pack/pack")
            .run_with_input(&id_lines(ids))?;
        Ok(())
    }
}

impl BasePack {
    fn record(tree: Oid, packs: &Path) -> Result<Self> {
        let mut files = Vec::new();
        for file in fs::read_dir(packs)?.flatten() {
            if let Some(stamp) = Stamp::at(CWD, file.path()) {
                files.push((file.file_name().into(), stamp));
            }
        }
        Ok(Self { tree, files })
    }

    /// Returns all of the pack's files if it holds `base` and is untouched, and otherwise none.
    fn reusable_files(&self, base: Oid, packs: &Path) -> Vec<&Path> {
        let is_reusable = self.tree == base
            && self
                .files
                .iter()
                .all(|(name, stamp)| Stamp::at(CWD, packs.join(name)) == Some(*stamp));
        if !is_reusable {
            return Vec::new();
        }
        self.files.iter().map(|(name, _)| name.as_path()).collect()
    }
}

impl UserGit {
    /// Makes `git status` in a fresh workspace ignore what the user's does, whatever home the agent
    /// has. The agent can write these files, so nothing is ever read back from them.
    pub fn share_ignores(&self, workspace: &Path) -> Result<()> {
        fs::write(workspace.join(".git/info/exclude"), &self.excludes)?;
        let settings = format!(
            "[core]\nexcludesFile = /dev/null\nignoreCase = {}\n",
            self.ignores_case()
        );
        let mut config = File::options()
            .append(true)
            .open(workspace.join(".git/config"))?;
        Ok(config.write_all(settings.as_bytes())?)
    }
}

fn move_files(names: &[&Path], from: &Path, to: &Path) -> Result<()> {
    for name in names {
        fs::rename(from.join(name), to.join(name))?;
    }
    Ok(())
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
