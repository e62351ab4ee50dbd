//! gatework's own git objects. It holds a copy of every base, so nothing that the user does to
//! their repository can take away what an artifact or a piece of evidence refers to.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail};
pub use gix::objs::tree::EntryKind as Mode;
use gix::objs::{CommitRef, Kind, TreeRefIter, WriteTo};

use super::Repo;
use super::git::Git;
use gatework_core::record::Oid;

/// Fewer objects than this are moved as loose files, so that packs don't pile up.
pub(super) const PACK_FROM: usize = 500;

/// Shared between threads. Each takes its own `Objects`.
#[derive(Clone)]
pub struct ObjectStore(gix::ThreadSafeRepository, Arc<Shared>);

pub struct Objects(pub(super) gix::Repository, pub(super) Arc<Shared>);

#[derive(Default)]
pub(super) struct Shared {
    /// The repository that a missing or damaged object is copied from, if that has it.
    pub source: Option<Repo>,
    /// The objects that are known to be on the disk itself, and not only in its cache.
    pub synced: Mutex<HashSet<Oid>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeEntry {
    pub mode: Mode,
    pub id: Oid,
}

impl ObjectStore {
    pub fn open(folder: &Path, hash: gix::hash::Kind) -> Result<Self> {
        make_git_dir(folder, hash, "bare = true\n")?;
        let slots = gix::odb::store::init::Slots::Given(4096);
        let options = gix::open::Options::isolated()
            .open_path_as_is(true)
            .object_store_slots(slots);
        let store = options.with_trust(gix::sec::Trust::Full).open(folder);
        let store = store.map_err(|error| anyhow!("can't open {}: {error}", folder.display()))?;
        Ok(Self(store.into_sync(), Arc::default()))
    }

    /// The store of a repository's goals. What it loses is copied from that repository again.
    pub fn of_repository(folder: &Path, repo: &Repo) -> Result<Self> {
        super::repair::set_aside_unopenable_packs(folder, repo.hash)?;
        let shared = Shared {
            source: Some(repo.clone()),
            ..Shared::default()
        };
        Ok(Self(Self::open(folder, repo.hash)?.0, shared.into()))
    }

    pub fn objects(&self) -> Objects {
        let mut objects = self.0.to_thread_local();
        objects.object_cache_size(1 << 20);
        Objects(objects, self.1.clone())
    }
}

/// Makes what is missing of a git folder. A CI cache may have dropped the empty parts.
pub(super) fn make_git_dir(folder: &Path, hash: gix::hash::Kind, core: &str) -> Result<()> {
    for part in ["objects/pack", "refs/heads", "info"] {
        fs::create_dir_all(folder.join(part))
            .with_context(|| format!("can't create {}", folder.display()))?;
    }
    let (version, extension) = match hash {
        gix::hash::Kind::Sha256 => (1, "[extensions]\nobjectformat = sha256\n"),
        _ => (0, ""),
    };
    let config = format!("[core]\nrepositoryformatversion = {version}\n{core}{extension}");
    for (name, text) in [
        ("config", config.as_str()),
        ("HEAD", "ref: refs/heads/main\n"),
    ] {
        if !fs::metadata(folder.join(name)).is_ok_and(|file| file.len() > 0) {
            fs::write(folder.join(name), text)?;
        }
    }
    Ok(())
}

impl Objects {
    pub fn empty_tree(&self) -> Oid {
        Oid(self.0.object_hash().empty_tree())
    }

    pub fn has(&self, id: Oid) -> bool {
        self.0.has_object(id.0)
    }

    pub fn read(&self, id: Oid) -> Result<Vec<u8>> {
        Ok(self.find(id)?.1)
    }

    /// Every read goes through here, so that each mends what it can.
    pub(super) fn find(&self, id: Oid) -> Result<(Kind, Vec<u8>)> {
        match self.0.find_object(id.0) {
            Ok(object) => Ok((object.kind, object.detach().data)),
            Err(error) => self.restore(id).map_err(|_| self.unreadable(id, error)),
        }
    }

    pub fn size(&self, id: Oid) -> Result<u64> {
        match self.0.find_header(id.0) {
            Ok(header) => Ok(header.size()),
            Err(_) => Ok(self.read(id)?.len() as u64),
        }
    }

    pub fn write_blob(&self, bytes: &[u8]) -> Result<Oid> {
        self.write(Kind::Blob, bytes).context("can't store a file")
    }

    pub(super) fn write_object(&self, object: impl WriteTo) -> Result<Oid> {
        let mut bytes = Vec::new();
        object.write_to(&mut bytes)?;
        self.write(object.kind(), &bytes)
    }

    /// A copy that is here already is kept only if it can be read.
    pub(super) fn write(&self, kind: Kind, bytes: &[u8]) -> Result<Oid> {
        let id = gix::objs::compute_hash(self.0.object_hash(), kind, bytes)?;
        // A miss would otherwise have it look for new packs, each time.
        let mut here = self.0.objects.clone();
        here.refresh_never();
        let mut stored = Vec::new();
        let found = gix::objs::Find::try_find(&here, &id, &mut stored);
        if !found.is_ok_and(|found| found.is_some_and(|found| found.data == bytes)) {
            gatework_core::sync::lock(&self.1.synced).remove(&Oid(id));
            gix::objs::Write::write_buf_with_known_id(&self.loose(), kind, bytes, id)
                .map_err(|error| anyhow!("{error}"))?;
        }
        Ok(Oid(id))
    }

    pub fn hash_blob(&self, bytes: &[u8]) -> Result<Oid> {
        Ok(Oid(gix::objs::compute_hash(
            self.0.object_hash(),
            Kind::Blob,
            bytes,
        )?))
    }

    pub fn entries(&self, tree: Oid) -> Result<Vec<(Vec<u8>, TreeEntry)>> {
        let bytes = self.read(tree)?;
        let entries = TreeRefIter::from_bytes(&bytes, self.0.object_hash()).map(|entry| {
            let entry = entry.map_err(|error| anyhow!("{tree} is no tree: {error}"))?;
            let name = entry.filename.to_vec();
            if matches!(&name[..], b"" | b"." | b"..") || name.contains(&b'/') || is_dot_git(&name)
            {
                bail!(
                    "the tree {tree} holds the forbidden name {:?}",
                    entry.filename
                );
            }
            Ok((
                name,
                TreeEntry {
                    mode: entry.mode.kind(),
                    id: Oid(entry.oid.into()),
                },
            ))
        });
        entries.collect()
    }

    pub fn write_tree(
        &self,
        entries: impl IntoIterator<Item = (Vec<u8>, TreeEntry)>,
    ) -> Result<Oid> {
        let mut entries =
            Vec::from_iter(
                entries
                    .into_iter()
                    .map(|(name, entry)| gix::objs::tree::Entry {
                        mode: entry.mode.into(),
                        filename: name.into(),
                        oid: entry.id.0,
                    }),
            );
        entries.sort();
        self.write_object(gix::objs::Tree { entries })
            .context("can't store a tree")
    }

    /// Copies the commits that lead from the base to `tip` into the user's repository.
    pub fn export(&self, repo: &Repo, base: Oid, tip: Oid) -> Result<()> {
        if repo.tip(&base.to_string())?.is_none() {
            bail!(
                "the base commit {} is no longer in the repository; run the goal again",
                base.short()
            );
        }
        let (mut ids, mut commit) = (HashSet::new(), tip);
        while commit != base {
            let parent = self.parent_of(commit)?;
            ids.insert(commit);
            self.new_objects(self.tree_of(parent)?, self.tree_of(commit)?, &mut ids)?;
            commit = parent;
        }
        let ids = Vec::from_iter(ids);
        self.supply_lfs_content(repo, &ids)?;
        self.repairing(&ids, || transfer(self.git(), repo.git(), &ids))
            .context("can't copy the goal's commits")
    }

    pub fn tree_of(&self, commit: Oid) -> Result<Oid> {
        self.of_commit(commit, |commit| Oid(commit.tree()))
    }

    pub fn parent_of(&self, commit: Oid) -> Result<Oid> {
        let parent = self.of_commit(commit, |commit| commit.parents().next().map(Oid))?;
        parent.with_context(|| format!("the commit {commit} has no parent"))
    }

    pub(super) fn of_commit<T>(&self, id: Oid, part: impl FnOnce(&CommitRef) -> T) -> Result<T> {
        let bytes = self.read(id)?;
        let commit = CommitRef::from_bytes(&bytes, self.0.object_hash());
        Ok(part(
            &commit.map_err(|error| anyhow!("{id} is no commit: {error}"))?,
        ))
    }

    /// Adds the objects of `new` that aren't at the same place in `old`.
    pub fn new_objects(&self, old: Oid, new: Oid, ids: &mut HashSet<Oid>) -> Result<()> {
        if old == new || !ids.insert(new) {
            return Ok(());
        }
        for (_, old, new) in self.pairs(old, new)? {
            match new {
                Some(TreeEntry {
                    mode: Mode::Tree,
                    id,
                }) => self.new_objects(self.as_tree(old), id, ids)?,
                Some(TreeEntry {
                    mode: Mode::Commit, ..
                })
                | None => {}
                Some(TreeEntry { id, .. }) => drop(ids.insert(id)),
            }
        }
        Ok(())
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.0.git_dir().into()
    }

    /// The objects that are files of their own, outside any pack.
    pub(super) fn loose(&self) -> gix::odb::loose::Store {
        gix::odb::loose::Store::at(self.folder().join("objects"), self.0.object_hash())
    }

    fn unreadable(&self, id: Oid, cause: impl std::fmt::Display) -> anyhow::Error {
        let folder = self.folder();
        if !folder.exists() {
            return anyhow!(
                "can't read gatework's objects, since {} is gone",
                folder.display()
            );
        }
        anyhow!(
            "can't read {} from gatework's objects ({cause}), and the repository has no copy; if it was damaged, \
             `gatework gc --forget GOAL` lets its goal start afresh",
            id.short()
        )
    }

    pub(super) fn git(&self) -> Git {
        Git::in_own(&self.folder())
    }
}

pub(super) fn is_dot_git(name: &[u8]) -> bool {
    name.eq_ignore_ascii_case(b".git")
}

/// Packs without looking for new deltas, which would cost far more time than it saves space.
pub(super) const PACK: [&str; 3] = ["pack-objects", "--quiet", "--window=0"];

pub(super) fn id_lines<'a>(ids: impl IntoIterator<Item = &'a Oid>) -> Vec<u8> {
    String::from_iter(ids.into_iter().map(|id| format!("{id}\n"))).into_bytes()
}

pub(super) fn transfer(from: Git, to: Git, ids: &[Oid]) -> Result<()> {
    let receive = match ids.len() {
        0 => return Ok(()),
        1..PACK_FROM => to.args(["unpack-objects", "-q"]),
        _ => to.args(["index-pack", "--stdin"]),
    };
    from.args(PACK)
        .args(["--stdout"])
        .feed_into(&id_lines(ids), Some(receive))
        .map(drop)
}
