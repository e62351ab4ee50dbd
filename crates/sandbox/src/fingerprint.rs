//! Takes fingerprints of what a sandbox borrows from the host: the programs on its PATH, and its
//! mounts.
//!
//! A fingerprint hashes each file's name, size and change time, which no program can set back.
//! Taking one reads every folder, so it is cached until the kernel reports a change in one of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, DirEntry, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use gatework_core::pipeline::Image;
use gatework_core::record::{Digest, Toolchain};
use gatework_core::sync::lock;
use gatework_platform::FolderWatch;

use crate::{SandboxRequest, host};

/// A fingerprint expires, because the kernel reports no change that another machine makes to a
/// network file system.
const MAX_AGE: Duration = Duration::from_secs(60);
const MAX_LINKS: usize = 40;
const READING_THREADS: usize = 4;
/// Python writes these folders whenever anybody imports a module. They are left out, since their
/// sources are counted.
const PYTHON_CACHE: &str = "__pycache__";

#[derive(Default)]
pub struct Fingerprints {
    cache: Mutex<FingerprintCache>,
}

impl Fingerprints {
    /// Returns the fingerprint of each part of the toolchain, by the part's name. This blocks.
    pub fn for_request(&self, request: &SandboxRequest) -> Result<BTreeMap<String, String>> {
        let parts = borrowed_parts(request)?;
        let mut cache = lock(&self.cache);
        if cache.watch.has_seen_change() {
            *cache = FingerprintCache::default();
        }
        let fingerprints = parts
            .into_iter()
            .map(|(name, files)| (name, cache.get_or_take(files).short()));
        Ok(fingerprints.collect())
    }

    /// Empties the cache. A landing needs this, because the kernel reports no write that goes
    /// through another hard link to a file.
    pub fn forget(&self) {
        lock(&self.cache).entries.clear();
    }
}

/// The files of one part of a toolchain.
#[derive(PartialEq, Eq, Hash)]
enum BorrowedFiles {
    /// The files in these folders, with their links followed.
    Programs(Vec<RealPath>),
    /// Everything at or below `top`, except the folders that a sandbox can't see.
    Mount {
        top: Option<RealPath>,
        masked: Vec<PathBuf>,
    },
}

fn borrowed_parts(request: &SandboxRequest) -> Result<Vec<(String, BorrowedFiles)>> {
    let mounts = request.mounts()?;
    let mut parts = Vec::new();
    if request.spec.image == Image::Host {
        let mut folders: Vec<RealPath> = host::program_folders(&request.spec, &mounts)
            .iter()
            .filter_map(|folder| RealPath::resolve(folder))
            .collect();
        folders.sort_by(|a, b| a.path.cmp(&b.path));
        folders.dedup();
        parts.push((Toolchain::PROGRAMS.into(), BorrowedFiles::Programs(folders)));
    }
    for (name, path) in request.spec.mounts.iter().zip(&mounts) {
        let files = BorrowedFiles::Mount {
            top: RealPath::resolve(path),
            masked: request.secret.to_vec(),
        };
        parts.push((Toolchain::mount_part(name), files));
    }
    Ok(parts)
}

#[derive(PartialEq, Eq, Hash)]
struct RealPath {
    path: PathBuf,
    /// The inode tells a folder that was replaced from the one that is watched.
    inode: u64,
}

impl RealPath {
    fn resolve(path: &Path) -> Option<Self> {
        let path = path.canonicalize().ok()?;
        let inode = path.metadata().ok()?.ino();
        Some(Self { path, inode })
    }
}

#[derive(Default)]
struct FingerprintCache {
    watch: FolderWatch,
    entries: HashMap<BorrowedFiles, CachedFingerprint>,
}

struct CachedFingerprint {
    digest: Digest,
    taken: Instant,
}

impl FingerprintCache {
    fn get_or_take(&mut self, files: BorrowedFiles) -> Digest {
        self.entries
            .retain(|_, entry| entry.taken.elapsed() < MAX_AGE);
        if let Some(entry) = self.entries.get(&files) {
            return entry.digest;
        }
        let mut walk = FingerprintWalk {
            watch: &mut self.watch,
            is_fully_watched: true,
            file_digests: Vec::new(),
        };
        match &files {
            BorrowedFiles::Programs(folders) => walk.add_programs(folders),
            BorrowedFiles::Mount { top, masked } => {
                if let Some(top) = top {
                    walk.add_mount(&top.path, masked);
                }
            }
        }
        walk.file_digests.sort_unstable();
        let digest = Digest::of(&walk.file_digests);
        if walk.is_fully_watched {
            let taken = Instant::now();
            self.entries
                .insert(files, CachedFingerprint { digest, taken });
        }
        digest
    }
}

/// One reading of the files of a part.
struct FingerprintWalk<'a> {
    watch: &'a mut FolderWatch,
    /// Whether every change to what was read will be reported.
    is_fully_watched: bool,
    file_digests: Vec<Digest>,
}

impl FingerprintWalk<'_> {
    fn add_programs(&mut self, folders: &[RealPath]) {
        let mut watched: BTreeSet<PathBuf> =
            folders.iter().map(|folder| folder.path.clone()).collect();
        for folder in folders {
            for entry in self.list(&folder.path) {
                let program = entry.path();
                self.watch_link_targets(&program, &mut watched);
                if let Ok(metadata) = program.metadata()
                    && metadata.is_file()
                {
                    self.file_digests.push(file_digest(&program, &metadata));
                }
            }
        }
    }

    /// A program is often a chain of links, as through /etc/alternatives, and any of them may change.
    fn watch_link_targets(&mut self, program: &Path, watched: &mut BTreeSet<PathBuf>) {
        let follow = |link: &Path| Some(link.parent()?.join(fs::read_link(link).ok()?));
        let targets = std::iter::successors(follow(program), |link| follow(link));
        for target in targets.take(MAX_LINKS) {
            if let Some(folder) = target.parent()
                && folder.is_dir()
                && watched.insert(folder.into())
            {
                self.is_fully_watched &= self.watch.add(folder);
            }
        }
    }

    fn add_mount(&mut self, top: &Path, masked: &[PathBuf]) {
        let Ok(metadata) = top.metadata() else {
            return;
        };
        self.file_digests.push(file_digest(top, &metadata));
        // If the mount is one file, listing it only starts the watch.
        let mut folders = vec![top.to_path_buf()];
        while !folders.is_empty() {
            // Each watch starts before its folder is read, so that no change falls between the two.
            for folder in &folders {
                self.is_fully_watched &= self.watch.add(folder);
            }
            let readings = read_side_by_side(&std::mem::take(&mut folders), masked);
            for reading in readings {
                self.file_digests.extend(reading.file_digests);
                folders.extend(reading.inner_folders);
            }
        }
    }

    /// Starts the watch before it lists the folder, so that no change falls between the two.
    fn list(&mut self, folder: &Path) -> Vec<DirEntry> {
        self.is_fully_watched &= self.watch.add(folder);
        match fs::read_dir(folder) {
            Ok(entries) => entries.flatten().collect(),
            Err(_) => Vec::new(),
        }
    }
}

/// What one thread has found in the folders that it took.
#[derive(Default)]
struct FolderReading {
    file_digests: Vec<Digest>,
    inner_folders: Vec<PathBuf>,
}

impl FolderReading {
    fn add(&mut self, folder: &Path, masked: &[PathBuf]) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = entry.path();
            let Ok(metadata) = entry.metadata() else {
                continue;
            };
            if entry.file_name() == PYTHON_CACHE || masked.contains(&path) {
                continue;
            }
            self.file_digests.push(file_digest(&path, &metadata));
            if metadata.is_dir() {
                self.inner_folders.push(path);
            }
        }
    }
}

/// A toolchain has tens of thousands of files, and a gate waits until all have been looked at.
fn read_side_by_side(folders: &[PathBuf], masked: &[PathBuf]) -> Vec<FolderReading> {
    let next = AtomicUsize::new(0);
    let read = || {
        let mut reading = FolderReading::default();
        while let Some(folder) = folders.get(next.fetch_add(1, Ordering::Relaxed)) {
            reading.add(folder, masked);
        }
        reading
    };
    thread::scope(|scope| {
        let count = folders.len().min(READING_THREADS);
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(read)).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}

/// A folder, a FIFO or a socket counts only by its name and permissions.
fn file_digest(path: &Path, metadata: &Metadata) -> Digest {
    let mut facts = format!("{:o}", metadata.mode());
    if metadata.is_file() || metadata.is_symlink() {
        facts += &format!(
            " {} {} {}",
            metadata.len(),
            metadata.ctime(),
            metadata.ctime_nsec()
        );
    }
    Digest::of([path.as_os_str().as_bytes(), facts.as_bytes()])
}
