//! Makes sure that a repository has one daemon, and tells clients where its socket and workspaces are.

#[cfg(test)]
mod tests;

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::net::UnixListener;

use crate::store::StateLayout;
use gatework_core::environment::{Environment, user_folder};
use gatework_core::record::Digest;
use gatework_git::Repo;

const LOCK_TRIES: usize = 10;
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(5);

pub struct DaemonInstance {
    /// Every daemon of one state folder has the same id, wherever the folder is moved. A copy has another.
    pub id: String,
    pub address: Address,
    /// Whether the daemon before this one ended without cleaning up.
    pub follows_crash: bool,
    /// The git folder that the address file names at present.
    repository: Mutex<PathBuf>,
    lock: File,
}

/// What a daemon tells its clients, and the daemon after it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Address {
    id: String,
    /// The path that the lock file had when the id was made. None means its present path.
    #[serde(default)]
    first_lock: Option<PathBuf>,
    pub pid: u32,
    /// The git folder of the repository that it serves.
    pub repository: PathBuf,
    /// The socket is not in the state folder, whose path may be too long for one, and which may get copied.
    pub socket: PathBuf,
    /// The folder of the workspaces. It is outside the checkout, so that no tool in a workspace finds
    /// the user's files above it.
    pub scratch: PathBuf,
}

#[derive(Debug, thiserror::Error)]
#[error("a daemon is already running for this repository")]
pub struct AlreadyRunning;

impl Address {
    /// Returns the address of the last daemon of this very folder. That daemon may have died since.
    pub fn read(layout: &StateLayout) -> Option<Self> {
        let address: Self = serde_json::from_slice(&fs::read(layout.address()).ok()?).ok()?;
        let lock = layout.lock().canonicalize().ok()?;
        let inode = inode_of(&lock)?;
        let first = address.first_lock.as_ref().unwrap_or(&lock);
        // A snapshot of a file system has the same inodes, but its original is still there.
        let is_copy = *first != lock && inode_of(first) == Some(inode);
        (address.id == identity(first, inode) && !is_copy).then_some(address)
    }

    fn write(&self, layout: &StateLayout) -> Result<()> {
        let draft = layout.address().with_extension("new");
        fs::write(&draft, serde_json::to_vec(self)?)
            .with_context(|| format!("can't write {}", draft.display()))?;
        Ok(fs::rename(draft, layout.address())?)
    }

    /// Lists the folders of the daemon's workspaces and of its sockets.
    pub fn folders(&self) -> Vec<PathBuf> {
        [self.scratch.as_path()]
            .into_iter()
            .chain(self.socket.parent())
            .map(Into::into)
            .collect()
    }

    /// Whether some process holds the daemon's lock.
    pub fn is_held(layout: &StateLayout) -> bool {
        File::open(layout.lock()).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }
}

/// While a daemon has the lock file open, no other file can get its inode.
fn identity(lock: &Path, inode: u64) -> String {
    Digest::of([lock.as_os_str().as_encoded_bytes(), &inode.to_le_bytes()]).short()
}

fn inode_of(file: &Path) -> Option<u64> {
    Some(fs::metadata(file).ok()?.ino())
}

impl DaemonInstance {
    /// `environment` is the daemon's own, which says where the user's cache folder is.
    pub fn claim(repo: &Repo, layout: &StateLayout, environment: &Environment) -> Result<Self> {
        let lock = File::options()
            .create(true)
            .append(true)
            .open(layout.lock());
        let lock = lock.with_context(|| format!("can't open {}", layout.lock().display()))?;
        take_lock(&lock)?;
        let earlier = Address::read(layout);
        let first_lock = match earlier
            .as_ref()
            .and_then(|earlier| earlier.first_lock.clone())
        {
            Some(path) => path,
            None => layout
                .lock()
                .canonicalize()
                .context("the state folder is gone")?,
        };
        let id = identity(&first_lock, lock.metadata()?.ino());
        let follows_crash = earlier
            .as_ref()
            .is_some_and(|earlier| earlier.socket.exists() || earlier.scratch.exists());
        let scratch = match earlier
            .map(|earlier| earlier.scratch)
            .filter(|scratch| private_folder(scratch).is_ok())
        {
            Some(scratch) => scratch,
            None => scratch_folder(repo, &id, environment)?,
        };
        let socket = own_temporary_folder(Path::new("/tmp"))?.join(format!("{id}.sock"));
        let address = Address {
            id: id.clone(),
            first_lock: Some(first_lock),
            pid: std::process::id(),
            repository: repo.common.clone(),
            socket,
            scratch,
        };
        address.write(layout)?;
        Ok(Self {
            id,
            address,
            follows_crash,
            repository: repo.common.clone().into(),
            lock,
        })
    }

    /// Returns the socket that agents get. It serves only the board and the memory.
    pub fn agents_socket(&self) -> PathBuf {
        self.address.socket.with_extension("agents.sock")
    }

    pub fn listen(socket: &Path) -> Result<UnixListener> {
        private_folder(socket.parent().unwrap_or(socket))?;
        let _ = fs::remove_file(socket);
        let listener = UnixListener::bind(socket)
            .with_context(|| format!("can't listen on {}", socket.display()))?;
        fs::set_permissions(socket, PermissionsExt::from_mode(0o600))?;
        Ok(listener)
    }

    /// Writes the address again if the repository has moved. Returns whether clients can still find
    /// this daemon in that state folder.
    pub fn keep_address(&self, repo: &Repo, layout: &StateLayout) -> bool {
        if inode_of(&layout.lock()) != self.lock.metadata().ok().map(|lock| lock.ino()) {
            return false;
        }
        let mut written = gatework_core::sync::lock(&self.repository);
        if *written != repo.common {
            let address = Address {
                repository: repo.common.clone(),
                ..self.address.clone()
            };
            match address.write(layout) {
                Ok(()) => *written = address.repository,
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
        true
    }

    pub fn calls(&self) -> PathBuf {
        self.address.scratch.join("calls")
    }

    /// Returns a label for sandboxes on other machines. Copies of one machine image may share the
    /// plain id, and must not remove each other's sandboxes.
    pub fn id_across_machines(&self) -> String {
        let born = self.lock.metadata().and_then(|lock| lock.created()).ok();
        let host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .to_string();
        let machine = born.map_or(host, |born| {
            humantime::format_rfc3339_nanos(born).to_string()
        });
        Digest::of([&self.id, &machine]).short()
    }

    pub fn sandboxes(&self) -> PathBuf {
        self.address.scratch.join("sandboxes")
    }

    /// Removes the socket, and the scratch folder unless it holds work that is still to collect.
    pub fn tidy(&self) {
        // A state folder that was only moved may be opened again, and its work collected then.
        let is_state_deleted = self.lock.metadata().is_ok_and(|lock| lock.nlink() == 0);
        if is_state_deleted {
            let _ = gatework_git::remove_folder(&self.address.scratch);
        }
        for folder in [&self.calls(), &self.sandboxes(), &self.address.scratch] {
            let _ = fs::remove_dir(folder);
        }
        for socket in [&self.address.socket, &self.agents_socket()] {
            let _ = fs::remove_file(socket);
        }
    }
}

/// A client that looks whether the lock is held holds it for a moment itself, so this tries a few times.
fn take_lock(file: &File) -> Result<(), AlreadyRunning> {
    for _ in 0..LOCK_TRIES {
        if file.try_lock().is_ok() {
            return Ok(());
        }
        std::thread::sleep(LOCK_RETRY_INTERVAL);
    }
    Err(AlreadyRunning)
}

/// Prefers the user's cache folder, which is on disk and outlasts a reboot, to a temporary one.
fn scratch_folder(repo: &Repo, id: &str, environment: &Environment) -> Result<PathBuf> {
    let cache = user_folder(environment, "XDG_CACHE_HOME", ".cache");
    let is_outside = |folder: &PathBuf| {
        folder
            .ancestors()
            .find_map(|part| part.canonicalize().ok())
            .is_some_and(|real| !real.starts_with(&repo.root))
    };
    let in_cache = cache
        .filter(is_outside)
        .and_then(|cache| private_folder(&cache.join("gatework/work").join(id)).ok());
    let temporary = Some(std::env::temp_dir())
        .filter(is_outside)
        .unwrap_or("/tmp".into());
    in_cache.map_or_else(
        || private_folder(&own_temporary_folder(&temporary)?.join(id)),
        Ok,
    )
}

/// Falls back to a random name, since another user may have taken the usual one.
fn own_temporary_folder(parent: &Path) -> Result<PathBuf> {
    let name = format!("gatework-{}", rustix::process::geteuid().as_raw());
    private_folder(&parent.join(&name))
        .or_else(|_| private_folder(&parent.join(format!("{name}-{:08x}", fastrand::u32(..)))))
}

fn private_folder(folder: &Path) -> Result<PathBuf> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .with_context(|| format!("can't create {}", folder.display()))?;
    let metadata = folder.symlink_metadata()?;
    let is_private = metadata.is_dir()
        && metadata.uid() == rustix::process::geteuid().as_raw()
        && metadata.mode() & 0o077 == 0;
    anyhow::ensure!(is_private, "{} is open to other users", folder.display());
    Ok(folder.canonicalize()?)
}
