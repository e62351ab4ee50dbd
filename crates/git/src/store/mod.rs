//! Reads and writes gatework's own git objects.
//!
//! The store holds a copy of every base, so nothing that the user does to their repository can take
//! away what an artifact or a piece of evidence refers to.

mod adoption;
pub(crate) mod checkout;
mod commit;
mod commit_message;
pub(crate) mod editor;
pub(crate) mod import;
mod lfs;
mod merge;
mod merge_commit;
mod new_objects;
pub(crate) mod patch;
mod prune;
mod rebase;
mod renames;
mod repair;
mod shares;
mod sync;
pub(crate) mod transfer;
mod tree;
pub(crate) mod tree_cache;
mod unfetched;

use std::collections::HashSet;
use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail};
use gatework_core::record::Oid;
use gatework_core::sync::lock;
use gix::objs::{CommitRef, Kind, TreeRefIter, WriteTo};

use crate::Repo;
use crate::checked_out::CheckoutCache;
use crate::command::Git;
use crate::folders::make_git_dir;
use crate::lent_repository::PackCache;
use crate::paths::is_dot_git;
use crate::repo::empty_base::empty_base;

pub(crate) use commit_message::{EVIDENCE_TRAILER, without_own_trailers};
pub use gix::objs::tree::EntryKind as Mode;
pub use shares::EarlierWork;
pub use tree::PathChange;

/// The store, which threads share. Each thread takes its own [`Objects`] from it.
#[derive(Clone)]
pub struct ObjectStore {
    gix_repo: gix::ThreadSafeRepository,
    state: Arc<StoreState>,
}

/// One thread's handle on the store.
pub struct Objects {
    gix_repo: gix::Repository,
    state: Arc<StoreState>,
}

#[derive(Default)]
struct StoreState {
    /// The repository that a missing or damaged object is copied from, if that has it.
    source: Option<Repo>,
    /// The objects that are known to be on the disk itself, and not only in its cache.
    synced: Mutex<HashSet<Oid>>,
    checkouts: CheckoutCache,
    packs: PackCache,
    trees: tree_cache::TreeCache,
}

pub(crate) struct RawObject {
    pub kind: Kind,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeEntry {
    pub mode: Mode,
    pub id: Oid,
}

impl RawObject {
    fn of(object: impl WriteTo) -> Result<Self> {
        let mut bytes = Vec::new();
        object.write_to(&mut bytes)?;
        Ok(Self {
            kind: object.kind(),
            bytes,
        })
    }
}

impl ObjectStore {
    pub fn open(folder: &Path, hash: gix::hash::Kind) -> Result<Self> {
        make_git_dir(folder, hash, "bare = true\n")?;
        let gix_repo = gix::open::Options::isolated()
            .open_path_as_is(true)
            .object_store_slots(gix::odb::store::init::Slots::Given(4096))
            .with_trust(gix::sec::Trust::Full)
            .open(folder)
            .map_err(|error| anyhow!("can't open {}: {error}", folder.display()))?;
        Ok(Self {
            gix_repo: gix_repo.into_sync(),
            state: Arc::default(),
        })
    }

    /// Opens the store of a repository's goals. What it loses is copied from that repository again.
    pub fn of_repository(folder: &Path, repo: &Repo) -> Result<Self> {
        repair::set_aside_unopenable_packs(folder, repo.hash)?;
        let mut store = Self::open(folder, repo.hash)?;
        store.state = Arc::new(StoreState {
            source: Some(repo.clone()),
            ..StoreState::default()
        });
        Ok(store)
    }

    pub fn objects(&self) -> Objects {
        let mut gix_repo = self.gix_repo.to_thread_local();
        gix_repo.object_cache_size(1 << 20);
        Objects {
            gix_repo,
            state: self.state.clone(),
        }
    }
}

impl Objects {
    pub(crate) fn for_another_thread(&self) -> Self {
        Self {
            gix_repo: self.gix_repo.clone(),
            state: self.state.clone(),
        }
    }

    pub fn empty_tree(&self) -> Oid {
        Oid(self.hash_kind().empty_tree())
    }

    pub fn has(&self, id: Oid) -> bool {
        self.gix_repo.has_object(id.0)
    }

    pub fn read(&self, id: Oid) -> Result<Vec<u8>> {
        Ok(self.read_object(id)?.bytes)
    }

    /// Every read goes through here, so that each one restores a lost object if it can.
    pub(crate) fn read_object(&self, id: Oid) -> Result<RawObject> {
        match self.gix_repo.find_object(id.0) {
            Ok(object) => Ok(RawObject {
                kind: object.kind,
                bytes: object.detach().data,
            }),
            Err(cause) => self
                .restore(id)
                .or_else(|_| self.fetch_one(id))
                .map_err(|_| self.read_error(id, cause)),
        }
    }

    pub fn size(&self, id: Oid) -> Result<u64> {
        match self.gix_repo.find_header(id.0) {
            Ok(header) => Ok(header.size()),
            Err(_) => Ok(self.read(id)?.len() as u64),
        }
    }

    pub fn hash_blob(&self, bytes: &[u8]) -> Result<Oid> {
        let id = gix::objs::compute_hash(self.hash_kind(), Kind::Blob, bytes)?;
        Ok(Oid(id))
    }

    pub fn write_blob(&self, bytes: &[u8]) -> Result<Oid> {
        self.write(Kind::Blob, bytes).context("can't store a file")
    }

    /// Stores a file's content, and returns the entry that a tree would have for it.
    pub(crate) fn write_file(&self, mode: Mode, bytes: &[u8]) -> Result<TreeEntry> {
        let id = self.write_blob(bytes)?;
        Ok(TreeEntry { mode, id })
    }

    fn write_object(&self, object: impl WriteTo) -> Result<Oid> {
        let raw = RawObject::of(object)?;
        self.write(raw.kind, &raw.bytes)
    }

    /// A copy that the store has already is kept only if it reads back correctly.
    fn write(&self, kind: Kind, bytes: &[u8]) -> Result<Oid> {
        let id = gix::objs::compute_hash(self.hash_kind(), kind, bytes)?;
        let mut buffer = Vec::new();
        let stored = gix::objs::Find::try_find(&self.known_objects(), &id, &mut buffer);
        let is_intact = matches!(stored, Ok(Some(stored)) if stored.data == bytes);
        if !is_intact {
            lock(&self.state.synced).remove(&Oid(id));
            gix::objs::Write::write_buf_with_known_id(&self.loose(), kind, bytes, id)
                .map_err(|error| anyhow!("{error}"))?;
        }
        Ok(Oid(id))
    }

    /// Lists a tree's entries with their names. A name that could leave a folder on disk is an error.
    pub fn entries(&self, tree: Oid) -> Result<Vec<(Vec<u8>, TreeEntry)>> {
        let bytes = self.read(tree)?;
        let entries = self.parse_tree(tree, &bytes)?.into_iter();
        Ok(entries
            .map(|(name, entry)| (name.to_vec(), entry))
            .collect())
    }

    /// Does the same for the bytes of a tree, and copies no name.
    fn parse_tree<'a>(&self, tree: Oid, bytes: &'a [u8]) -> Result<Vec<(&'a [u8], TreeEntry)>> {
        let mut entries = Vec::new();
        for raw in TreeRefIter::from_bytes(bytes, self.hash_kind()) {
            let raw = raw.map_err(|error| anyhow!("{tree} is no tree: {error}"))?;
            if is_forbidden_name(raw.filename) {
                bail!(
                    "the tree {tree} holds the forbidden name {:?}",
                    raw.filename
                );
            }
            let entry = TreeEntry {
                mode: raw.mode.kind(),
                id: Oid(raw.oid.into()),
            };
            entries.push((&**raw.filename, entry));
        }
        Ok(entries)
    }

    pub(crate) fn write_tree(&self, entries: Vec<(Vec<u8>, TreeEntry)>) -> Result<Oid> {
        self.write_object(tree_object(entries))
            .context("can't store a tree")
    }

    pub fn tree_of(&self, commit: Oid) -> Result<Oid> {
        self.read_commit(commit, |commit| Oid(commit.tree()))
    }

    /// Returns a commit's time in seconds, which is 0 if it can't be parsed.
    pub(crate) fn time_of(&self, commit: Oid) -> Result<i64> {
        self.read_commit(commit, |commit| {
            commit.time().map_or(0, |time| time.seconds)
        })
    }

    /// The parent of a first commit is the empty base.
    pub fn parent_of(&self, commit: Oid) -> Result<Oid> {
        let parent = self.read_commit(commit, |commit| commit.parents().next().map(Oid))?;
        parent.map_or_else(|| empty_base(self.hash_kind()), Ok)
    }

    pub(crate) fn read_commit<T>(
        &self,
        id: Oid,
        select: impl FnOnce(&CommitRef) -> T,
    ) -> Result<T> {
        let bytes = self.read(id)?;
        let commit = CommitRef::from_bytes(&bytes, self.hash_kind())
            .map_err(|error| anyhow!("{id} is no commit: {error}"))?;
        Ok(select(&commit))
    }

    pub(crate) fn hash_kind(&self) -> gix::hash::Kind {
        self.gix_repo.object_hash()
    }

    pub(crate) fn folder(&self) -> &Path {
        self.gix_repo.git_dir()
    }

    /// Returns the user's repository, unless this store belongs to none.
    pub(crate) fn source(&self) -> Option<&Repo> {
        self.state.source.as_ref()
    }

    pub(crate) fn checkout_cache(&self) -> &CheckoutCache {
        &self.state.checkouts
    }

    pub(crate) fn pack_cache(&self) -> &PackCache {
        &self.state.packs
    }

    /// Returns the objects that are files of their own, outside any pack.
    fn loose(&self) -> gix::odb::loose::Store {
        gix::odb::loose::Store::at(self.folder().join("objects"), self.hash_kind())
    }

    /// Returns a handle for lookups that often miss. The usual one looks for new packs at each miss.
    fn known_objects(&self) -> gix::OdbHandle {
        let mut handle = self.gix_repo.objects.clone();
        handle.refresh_never();
        handle
    }

    fn git(&self) -> Git {
        Git::in_own_repo(self.folder())
    }

    fn read_error(&self, id: Oid, cause: impl Display) -> anyhow::Error {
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
}

impl TreeEntry {
    pub(crate) fn tree(id: Oid) -> Self {
        Self {
            mode: Mode::Tree,
            id,
        }
    }

    pub fn is_tree(self) -> bool {
        self.mode == Mode::Tree
    }

    pub fn is_regular_file(self) -> bool {
        matches!(self.mode, Mode::Blob | Mode::BlobExecutable)
    }

    pub fn is_symlink(self) -> bool {
        self.mode == Mode::Link
    }

    pub(crate) fn is_submodule(self) -> bool {
        self.mode == Mode::Commit
    }

    /// A submodule that has not been checked out is an empty folder.
    pub(crate) fn is_folder_on_disk(self) -> bool {
        self.is_tree() || self.is_submodule()
    }
}

fn tree_object(entries: impl IntoIterator<Item = (Vec<u8>, TreeEntry)>) -> gix::objs::Tree {
    let mut entries: Vec<_> = entries
        .into_iter()
        .map(|(name, entry)| gix::objs::tree::Entry {
            mode: entry.mode.into(),
            filename: name.into(),
            oid: entry.id.0,
        })
        .collect();
    entries.sort();
    gix::objs::Tree { entries }
}

fn is_forbidden_name(name: &[u8]) -> bool {
    matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || is_dot_git(name)
}
