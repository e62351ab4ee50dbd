//! An agent's workspace: its files, and a repository of its own. One that an agent has left can be
//! made ready for the next, for the cost of what differs.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gix::objs::Write as _;
use rustix::fs::CWD;

use super::git::Git;
use super::laid::{Stamp, StatCache, outlast_stamps, remove};
use super::objects::{PACK, PACK_FROM, id_lines, make_git_dir};
use super::{Identity, Mode, Objects, UserGit, remove_folder};
use gatework_core::record::Oid;

const SETTINGS: &str = "bare = false\nautocrlf = false\n[commit]\ngpgsign = false\n[gc]\nauto = 0\n\
                        [user]\nname = gatework agent\nemail = agent@localhost\n";

/// What was put into a workspace.
pub struct PopulatedWorkspace {
    pub(super) files: StatCache,
    /// The tree that is packed in its repository, and the files of that pack.
    packed: (Oid, Vec<(PathBuf, Stamp)>),
}

#[derive(Clone, Copy)]
pub struct WorkspaceTrees {
    /// What the workspaces of a goal have in common. Its objects can be read there.
    pub base: Oid,
    /// The tree of the repository's one commit.
    pub head: Oid,
    pub files: Oid,
}

impl PopulatedWorkspace {
    pub fn count(&self) -> usize {
        self.files.count()
    }
}

impl UserGit {
    /// Has `git status` in a fresh workspace ignore what the user's does, whatever home the agent has.
    /// The agent can write these files, so nothing is ever read back from them.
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

impl Objects {
    /// The repository has only the objects of `base` and `head`, so nothing else can be read from it.
    /// `earlier` tells what a used folder was given. The result is None where stamps can't be trusted.
    pub fn write_workspace(
        &self,
        folder: &Path,
        contents: WorkspaceTrees,
        earlier: Option<PopulatedWorkspace>,
    ) -> Result<Option<PopulatedWorkspace>> {
        let populated = match earlier.map(|earlier| self.populate(folder, contents, earlier)) {
            Some(Ok(populated)) => populated,
            failed => {
                if failed.is_some() {
                    remove(folder)?;
                }
                fs::create_dir_all(folder)?;
                self.populate(
                    folder,
                    contents,
                    PopulatedWorkspace {
                        files: StatCache::empty(self, folder)?,
                        packed: (self.empty_tree(), Vec::new()),
                    },
                )?
            }
        };
        Ok(outlast_stamps(&File::open(folder.join(".git/index"))?)
            .ok()
            .map(|()| populated))
    }

    fn populate(
        &self,
        folder: &Path,
        WorkspaceTrees {
            base,
            head,
            files: tree,
        }: WorkspaceTrees,
        earlier: PopulatedWorkspace,
    ) -> Result<PopulatedWorkspace> {
        let (
            PopulatedWorkspace {
                mut files,
                packed: (packed, mut pack),
            },
            git_dir,
        ) = (earlier, folder.join(".git"));
        files.relay(self, folder, head)?;

        let packs = git_dir.join("objects/pack");
        if packed != base
            || pack
                .iter()
                .any(|(name, stamp)| Stamp::at(CWD, packs.join(name)) != Some(*stamp))
        {
            pack.clear();
        }
        let aside = tempfile::tempdir_in(folder.parent().unwrap_or(folder))?;
        pack.iter()
            .try_for_each(|(name, _)| fs::rename(packs.join(name), aside.path().join(name)))?;
        remove(&git_dir)?;
        make_git_dir(&git_dir, self.0.object_hash(), SETTINGS)?;
        pack.iter()
            .try_for_each(|(name, _)| fs::rename(aside.path().join(name), packs.join(name)))?;
        remove_folder(&aside.keep())?;
        // The files are as stored, so `git status` there must not convert them either.
        fs::write(
            git_dir.join("info/attributes"),
            "* -text -filter -ident -working-tree-encoding\n",
        )?;
        if pack.is_empty() {
            self.copy_into(&git_dir, self.empty_tree(), base, None)?;
        }
        let names = fs::read_dir(&packs)?
            .flatten()
            .map(|file| PathBuf::from(file.file_name()));
        pack = names
            .filter_map(|name| Stamp::at(CWD, packs.join(&name)).map(|stamp| (name, stamp)))
            .collect();

        let identity = Identity {
            name: "gatework".into(),
            email: "gatework@localhost".into(),
        };
        let commit = self.commit(head, None, &identity, 0, "The inputs of this task\n")?;
        self.copy_into(&git_dir, base, head, Some(commit))?;
        fs::write(git_dir.join("refs/heads/main"), format!("{commit}\n"))?;
        fs::write(git_dir.join("index"), self.index(&files)?)?;
        if tree != head {
            files.relay(self, folder, tree)?;
        }
        Ok(PopulatedWorkspace {
            files,
            packed: (base, pack),
        })
    }

    /// Copies the objects of `new` that `old` doesn't have: as a pack, unless they are a commit's few.
    fn copy_into(&self, git_dir: &Path, old: Oid, new: Oid, commit: Option<Oid>) -> Result<()> {
        let mut ids = HashSet::from_iter(commit);
        self.new_objects(old, new, &mut ids)?;
        if ids.len() < if commit.is_some() { PACK_FROM } else { 16 } {
            let loose = gix::odb::loose::Store::at(git_dir.join("objects"), self.0.object_hash());
            return ids.iter().try_for_each(|id| {
                let (kind, bytes) = self.find(*id)?;
                loose
                    .write_buf(kind, &bytes)
                    .map(drop)
                    .map_err(|error| anyhow::anyhow!("{error}"))
            });
        }
        self.repairing(&ids, || {
            // A workspace's repository is made anew after a power cut, so it waits for no disk.
            let git = Git::in_own(git_dir).args(["-c", "core.fsync=none"]);
            let mut pack = git.args(PACK).args(["objects/pack/pack"]);
            pack.0.env(
                "GIT_ALTERNATE_OBJECT_DIRECTORIES",
                quoted(&self.folder().join("objects")),
            );
            pack.feed(&id_lines(&ids)).map(drop)
        })
    }

    /// Version 2 of git's index, with each file's stamp, so that the agent's first `git status` reads no file.
    fn index(&self, files: &StatCache) -> Result<Vec<u8>> {
        fn entries(folder: &StatCache, path: &mut Vec<u8>, out: &mut Vec<u8>) -> u32 {
            let (start, mut count) = (path.len(), 0);
            for child in &folder.children {
                path.truncate(start);
                path.extend(&child.name);
                if child.entry.mode == Mode::Tree {
                    path.push(b'/');
                    count += entries(child, path, out);
                    continue;
                }
                let (
                    Stamp {
                        inode,
                        changed,
                        modified,
                        size,
                        owner,
                        ..
                    },
                    from,
                ) = (child.stamp, out.len());
                let mode = u32::from(gix::objs::tree::EntryMode::from(child.entry.mode).value());
                let words = [
                    changed.0 as u32,
                    changed.1,
                    modified.0 as u32,
                    modified.1,
                    0,
                    inode as u32,
                    mode,
                    owner.0,
                    owner.1,
                    size as u32,
                ];
                out.extend(words.into_iter().flat_map(u32::to_be_bytes));
                out.extend(child.entry.id.0.as_bytes());
                out.extend((path.len().min(0xfff) as u16).to_be_bytes());
                out.extend(&*path);
                out.resize(out.len() + 8 - (out.len() - from) % 8, 0);
                count += 1;
            }
            count
        }
        let mut out = b"DIRC\0\0\0\x02....".to_vec();
        let count = entries(files, &mut Vec::new(), &mut out);
        out[8..12].copy_from_slice(&count.to_be_bytes());
        let mut hasher = gix::hash::hasher(self.0.object_hash());
        hasher.update(&out);
        out.extend(
            hasher
                .try_finalize()
                .map_err(|error| anyhow::anyhow!("{error}"))?
                .as_bytes(),
        );
        Ok(out)
    }
}

/// For a list of paths that git splits at colons.
fn quoted(path: &Path) -> String {
    let shown = super::show_path(path.as_os_str().as_bytes());
    if shown.starts_with('"') {
        shown
    } else {
        format!("\"{shown}\"")
    }
}
