//! Fills an agent's workspace with its files and a repository of its own. A workspace that an agent
//! has left can be made ready for the next one, for the cost of what differs.

use std::fs::{self, File};
use std::io::Write as _;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use gatework_core::record::{Digest, Oid};
use rustix::fs::CWD;

use super::index_file::encode_index;
use super::stamp::{Stamp, wait_for_clock_tick};
use super::stat_cache::StatCache;
use crate::folders::{remove_folder, remove_path};
use crate::lent_repository::{CachedPack, LentRepository, Past};
use crate::{BaseHistory, Objects, UserGit};

/// A record of what was put into a workspace.
pub struct PopulatedWorkspace {
    pub(crate) files: StatCache,
    base_pack: BasePack,
}

#[derive(Clone, Copy)]
pub struct WorkspaceTrees {
    /// What the workspaces of a goal have in common. Its objects can be read in the workspace.
    pub base: Oid,
    /// The tree of the repository's last commit.
    pub head: Oid,
    /// The files that the agent finds.
    pub files: Oid,
}

/// The pack of a base in a workspace's repository.
#[derive(Default)]
struct BasePack {
    key: Digest,
    /// The names of the pack's files, each with its stamp.
    files: Vec<(PathBuf, Stamp)>,
}

impl PopulatedWorkspace {
    /// Counts the files and folders.
    pub fn count(&self) -> usize {
        self.files.count()
    }

    /// Looks at each file once, for both the capture and the next use of the folder. The agent and all
    /// that it started must have ended.
    pub fn inspect(&mut self, folder: &Path) {
        self.files.inspect(folder);
    }
}

impl Objects {
    /// Writes a workspace whose repository has only the objects of `base`, `head` and the history.
    /// `earlier` is the record of a folder that was used before.
    ///
    /// Returns the new record, or `None` on a file system whose stamps can't be trusted.
    pub fn write_workspace(
        &self,
        folder: &Path,
        trees: WorkspaceTrees,
        history: Option<BaseHistory>,
        earlier: Option<PopulatedWorkspace>,
    ) -> Result<Option<PopulatedWorkspace>> {
        let writer = WorkspaceWriter {
            objects: self,
            folder,
            trees,
            history,
            seconds: history.map_or(Ok(0), |history| self.time_of(history.commit))?,
        };
        let populated = match earlier {
            None => writer.populate_new()?,
            Some(earlier) => match writer.populate(earlier) {
                Ok(populated) => populated,
                Err(_) => {
                    remove_path(folder)?;
                    writer.populate_new()?
                }
            },
        };
        let probe = File::open(folder.join(".git/index"))?;
        if wait_for_clock_tick(&probe).is_err() {
            return Ok(None);
        }
        Ok(Some(populated))
    }
}

struct WorkspaceWriter<'a> {
    objects: &'a Objects,
    folder: &'a Path,
    trees: WorkspaceTrees,
    history: Option<BaseHistory<'a>>,
    /// The time of the base's commit.
    seconds: i64,
}

impl WorkspaceWriter<'_> {
    fn populate_new(&self) -> Result<PopulatedWorkspace> {
        fs::create_dir_all(self.folder)?;
        self.populate(PopulatedWorkspace {
            files: StatCache::of_empty_folder(self.objects, self.folder)?,
            base_pack: BasePack::default(),
        })
    }

    fn populate(&self, earlier: PopulatedWorkspace) -> Result<PopulatedWorkspace> {
        let Self {
            objects,
            folder,
            trees,
            ..
        } = *self;
        let mut files = earlier.files;
        let pack = self.pack_while(|| files.update_folder(objects, folder, trees.head))?;
        let base_pack = self.reset_repository(&pack, &earlier.base_pack)?;
        // The index is written while the files are those of the commit.
        let index = encode_index(&files, objects.hash_kind())?;
        fs::write(folder.join(".git/index"), index)?;
        if trees.files != trees.head {
            files.update_folder(objects, folder, trees.files)?;
        }
        files.forget_inspection();
        Ok(PopulatedWorkspace { files, base_pack })
    }

    /// Returns the pack of the base's files and history. Git makes that on one core, so the files can be
    /// written meanwhile.
    fn pack_while(&self, write_files: impl FnOnce() -> Result<()>) -> Result<Arc<CachedPack>> {
        let objects = self.objects.for_another_thread();
        let Self { trees, history, .. } = *self;
        std::thread::scope(|scope| {
            let packing = scope.spawn(move || objects.pack_for_workspace(trees.base, history));
            write_files()?;
            packing.join().unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    /// Replaces the workspace's git folder with a new one, and keeps its pack if that is untouched.
    fn reset_repository(&self, pack: &CachedPack, earlier: &BasePack) -> Result<BasePack> {
        let git_dir = self.folder.join(".git");
        let packs = git_dir.join("objects/pack");
        let reused = earlier.reusable_files(pack.key, &packs);

        let aside = tempfile::tempdir_in(self.folder.parent().unwrap_or(self.folder))?;
        move_files(&reused, &packs, aside.path())?;
        remove_path(&git_dir)?;
        let repository = LentRepository::create(self.objects, &git_dir)?;
        move_files(&reused, aside.path(), &packs)?;
        remove_folder(&aside.keep())?;
        if reused.is_empty() {
            pack.copy_into(&git_dir)?;
        }
        let base_pack = BasePack::record(pack.key, &packs)?;
        self.commit_head(&repository, &pack.past)?;
        Ok(base_pack)
    }

    /// The base's own commit is the last one, if it has just the files that the agent starts from.
    fn commit_head(&self, repository: &LentRepository, past: &Past) -> Result<()> {
        let WorkspaceTrees { base, head, .. } = self.trees;
        repository.copy_tree(base, head)?;
        let commit = match past.tip {
            Some((commit, tree)) if tree == head => commit,
            tip => {
                let parent = tip.map(|(commit, _)| commit);
                repository.write_commit(head, parent, self.seconds, "The inputs of this task\n")?
            }
        };
        repository.write_refs(commit, past)
    }
}

impl BasePack {
    fn record(key: Digest, packs: &Path) -> Result<Self> {
        let mut files = Vec::new();
        for file in fs::read_dir(packs)?.flatten() {
            if let Some(stamp) = Stamp::at(CWD, file.path()) {
                files.push((file.file_name().into(), stamp));
            }
        }
        Ok(Self { key, files })
    }

    /// Returns all of the pack's files if it is the wanted one and is untouched, and otherwise none.
    fn reusable_files(&self, wanted: Digest, packs: &Path) -> Vec<&Path> {
        let is_reusable = self.key == wanted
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
