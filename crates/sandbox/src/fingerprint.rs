//! Fingerprints of what a sandbox borrows from the host: the programs on its PATH, and its mounts.
//!
//! A fingerprint hashes each file's name, size and change time, which no program can set back.
//! Taking one reads every folder, so it is kept until the kernel reports a change in one of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::folder_watch::FolderWatch;
use super::{SandboxRequest, host};
use gatework_core::pipeline::Image;
use gatework_core::record::{Digest, Toolchain};
use gatework_core::sync::lock;

/// The kernel reports no change that another machine makes to a network file system.
const MAX_AGE: Duration = Duration::from_secs(60);
const MAX_LINKS: usize = 40;
/// Python writes these whenever anybody imports a module, from sources that are counted.
const DERIVED: &str = "__pycache__";

#[derive(Default)]
pub struct Fingerprints(Mutex<Known>);

#[derive(Default)]
struct Known {
    watch: FolderWatch,
    taken: HashMap<Files, (Digest, Instant)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Files {
    /// The files in these folders, with their links followed.
    Programs(Vec<Place>),
    /// All at or below a path, less the folders that a sandbox can't see.
    Mount {
        top: Option<Place>,
        masked: Vec<PathBuf>,
    },
}

/// With its inode, since a folder that was replaced is not the one that is watched.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Place {
    path: PathBuf,
    inode: u64,
}

impl Fingerprints {
    /// The kernel reports no write through another link to a file, so a landing reads all anew.
    pub fn forget(&self) {
        lock(&self.0).taken.clear();
    }

    /// By the name of each part of the toolchain. It blocks.
    pub fn of(&self, request: &SandboxRequest) -> Result<BTreeMap<String, String>> {
        let mounts = request.mounts()?;
        let mut parts = Vec::new();
        if request.spec.image == Image::Host {
            let folders = host::program_folders(&request.spec, &mounts);
            let mut folders = Vec::from_iter(folders.iter().filter_map(|path| Place::at(path)));
            folders.sort_by(|a, b| a.path.cmp(&b.path));
            folders.dedup();
            parts.push((Toolchain::PROGRAMS.into(), Files::Programs(folders)));
        }
        for (name, path) in request.spec.mounts.iter().zip(&mounts) {
            let files = Files::Mount {
                top: Place::at(path),
                masked: request.secret.to_vec(),
            };
            parts.push((Toolchain::mount_part(name), files));
        }
        let mut known = lock(&self.0);
        if known.watch.has_seen_change() {
            *known = Known::default();
        }
        Ok(parts
            .into_iter()
            .map(|(name, files)| (name, known.get(files).short()))
            .collect())
    }
}

impl Known {
    fn get(&mut self, files: Files) -> Digest {
        self.taken.retain(|_, (_, time)| time.elapsed() < MAX_AGE);
        if let Some((digest, _)) = self.taken.get(&files) {
            return *digest;
        }
        let mut walk = Walk {
            watch: &mut self.watch,
            is_watched: true,
            stamps: Vec::new(),
        };
        match &files {
            Files::Programs(folders) => walk.programs(folders),
            Files::Mount {
                top: Some(top),
                masked,
            } => walk.mount(&top.path, masked),
            Files::Mount { top: None, .. } => {}
        }
        walk.stamps.sort_unstable();
        let digest = Digest::of(&walk.stamps);
        if walk.is_watched {
            self.taken.insert(files, (digest, Instant::now()));
        }
        digest
    }
}

impl Place {
    fn at(path: &Path) -> Option<Self> {
        let path = path.canonicalize().ok()?;
        Some(Self {
            inode: path.metadata().ok()?.ino(),
            path,
        })
    }
}

struct Walk<'a> {
    watch: &'a mut FolderWatch,
    /// Whether any change to what was read will be reported.
    is_watched: bool,
    stamps: Vec<Digest>,
}

impl Walk<'_> {
    fn programs(&mut self, folders: &[Place]) {
        let mut watched = BTreeSet::from_iter(folders.iter().map(|folder| folder.path.clone()));
        for folder in folders {
            for entry in self.list(&folder.path) {
                let program = entry.path();
                // A program is often a link, as through /etc/alternatives, and any hop may change.
                let hops = std::iter::successors(Some(program.clone()), |link| {
                    Some(link.parent()?.join(fs::read_link(link).ok()?))
                });
                for hop in hops.skip(1).take(MAX_LINKS) {
                    if let Some(holder) = hop.parent().filter(|holder| holder.is_dir())
                        && watched.insert(holder.into())
                    {
                        self.is_watched &= self.watch.add(holder);
                    }
                }
                if let Ok(metadata) = program.metadata()
                    && metadata.is_file()
                {
                    self.stamp(&program, &metadata);
                }
            }
        }
    }

    fn mount(&mut self, top: &Path, masked: &[PathBuf]) {
        let Ok(metadata) = top.metadata() else { return };
        self.stamp(top, &metadata);
        // For a mount of one file, listing only starts the watch.
        let mut folders = vec![top.to_path_buf()];
        while let Some(folder) = folders.pop() {
            for entry in self.list(&folder) {
                let path = entry.path();
                let Ok(metadata) = entry.metadata() else {
                    continue;
                };
                if entry.file_name() == DERIVED || masked.contains(&path) {
                    continue;
                }
                self.stamp(&path, &metadata);
                if metadata.is_dir() {
                    folders.push(path);
                }
            }
        }
    }

    /// The watch comes first, so that no change falls between the two.
    fn list(&mut self, folder: &Path) -> Vec<fs::DirEntry> {
        self.is_watched &= self.watch.add(folder);
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .collect()
    }

    /// A folder, a FIFO or a socket counts only by its name and permissions.
    fn stamp(&mut self, path: &Path, metadata: &Metadata) {
        let mut facts = format!("{:o}", metadata.mode());
        if metadata.is_file() || metadata.is_symlink() {
            facts += &format!(
                " {} {} {}",
                metadata.len(),
                metadata.ctime(),
                metadata.ctime_nsec()
            );
        }
        self.stamps
            .push(Digest::of([path.as_os_str().as_bytes(), facts.as_bytes()]));
    }
}
