//! Moves a branch that is checked out, with its index and its files: all of them, or none.
//!
//! A process of its own does this, so that it ends well even if the daemon is killed. It holds the
//! index's lock itself, lets git work on a copy of the index, and first keeps what git will replace.
//! The move of the branch comes last, and decides: until then, everything can be put back with neither
//! git nor a filter. What that needs is in a folder on disk, so another process can do it too.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use gix::objs::Kind;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::backup::{Backup, duplicate, put_back};
use super::git::{Git, succeeded};
use super::ref_lock::{LockFile, RefLock};
use super::{Landing, remove_folder, show_path};
use gatework_core::record::Oid;

/// What our `index.lock` holds, so that it is never taken for somebody else's.
const LOCK_TEXT: &[u8] =
    b"gatework is landing a goal; if it was killed, `gatework land` mends this\n";

/// The files in the landing's folder. Whoever is at work on the landing holds `BUSY` locked.
const BUSY: &str = "busy";
const ORDER: &str = "order.json";
const REF_LOCKS: &str = "ref-locks.json";
/// Once this is there, the work tree may have been changed.
const BACKUP: &str = "backup.json";
const OLD_FILES: &str = "files";
const OLD_INDEX: &str = "old-index";
const NEW_INDEX: &str = "new-index";

#[derive(Serialize, Deserialize)]
pub struct LandingOrder {
    pub root: OsString,
    /// The git folder that all work trees share.
    pub common: OsString,
    pub branch: String,
    pub old: Oid,
    pub new: Oid,
    /// Those that differ between the two.
    pub paths: Vec<Vec<u8>>,
    /// What those paths hold in either.
    pub blobs: HashSet<Oid>,
}

pub struct LandingProcess {
    root: PathBuf,
    /// The work tree's own git folder.
    git_dir: PathBuf,
    folder: PathBuf,
}

impl LandingProcess {
    pub const SUBCOMMAND: &str = "__land";

    pub(super) fn of(root: &Path) -> Result<Self> {
        let answer = Git::in_folder(root)
            .args(["rev-parse", "--absolute-git-dir"])
            .run()?;
        let git_dir = OsStr::from_bytes(answer.strip_suffix(b"\n").unwrap_or(&answer));
        Ok(Self::at(root.into(), git_dir.into()))
    }

    fn at(root: PathBuf, git_dir: PathBuf) -> Self {
        Self {
            root,
            folder: git_dir.join("gatework-landing"),
            git_dir,
        }
    }

    /// Starts the process, and waits for it.
    pub(super) fn start(&self, order: &LandingOrder) -> Result<Landing> {
        fs::create_dir(&self.folder)
            .with_context(|| format!("can't create {}", self.folder.display()))?;
        let ended = self.write(ORDER, order).and_then(|()| self.run_process());
        if let Ok(answer) = &ended
            && let Ok(outcome) = serde_json::from_slice::<Result<Landing, String>>(answer)
        {
            return outcome.map_err(|error| anyhow!(error));
        }
        self.wait_until_idle()?;
        let has_landed = self.has_landed(order);
        if has_landed {
            return self.settle(true).map(|()| Landing::Done);
        }
        let error = ended
            .err()
            .unwrap_or(anyhow!("it gave no answer"))
            .context("the landing is undone");
        let error = self.with_edits_kept(order, error);
        self.settle(false)?;
        Err(error)
    }

    fn run_process(&self) -> Result<Vec<u8>> {
        // The process inherits the lock as its input, and passes it on to the git that writes files.
        let busy = File::create(self.folder.join(BUSY))?;
        busy.lock()?;
        let program = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        };
        let mut command = Command::new(program);
        command
            .arg0("gatework")
            .arg(Self::SUBCOMMAND)
            .arg(&self.root)
            .arg(&self.git_dir);
        // In a group of its own, a Ctrl-C that is meant for the daemon doesn't reach it.
        let output = command
            .process_group(0)
            .stdin(busy)
            .stderr(Stdio::null())
            .output()?;
        if !output.status.success() {
            bail!("its process ended with {}", output.status);
        }
        Ok(output.stdout)
    }

    /// The process's own work. It prints the outcome, which nobody may be left to read.
    pub fn serve(root: PathBuf, git_dir: PathBuf) {
        let lander = Self::at(root, git_dir);
        let outcome = lander.land().map_err(|error| format!("{error:#}"));
        let mut out = std::io::stdout();
        let _ = out.write_all(&serde_json::to_vec(&outcome).unwrap_or_default());
        let _ = out.flush();
    }

    fn land(&self) -> Result<Landing> {
        let order: LandingOrder = self.read(ORDER)?.context("there is no order to land")?;
        let outcome = match self.advance(&order) {
            // Git may have been killed just after it moved the branch.
            Err(_) if self.folder.join(BACKUP).exists() && self.has_landed(&order) => {
                Ok(Landing::Done)
            }
            Err(error) => Err(self.with_edits_kept(&order, error)),
            outcome => outcome,
        };
        let settled = self.settle(matches!(outcome, Ok(Landing::Done)));
        match (outcome, settled) {
            (Err(error), Err(also)) => bail!("{error:#}; and {also:#}"),
            (outcome, settled) => settled.and(outcome),
        }
    }

    fn advance(&self, order: &LandingOrder) -> Result<Landing> {
        self.lock_index()?;
        let git = Git::in_folder(&self.root);
        let common = Path::new(&order.common);
        let mut branch = match RefLock::take(git, common, &order.branch, order.old, order.new) {
            Ok(branch) => branch,
            Err(_) if self.tip(order).is_some_and(|tip| tip != order.old) => {
                return Ok(Landing::BaseMoved);
            }
            Err(error) => return Err(error),
        };
        // The user may have switched to another branch a moment ago.
        let head = Git::in_folder(&self.root)
            .args(["symbolic-ref", "--quiet", "HEAD"])
            .ask()?;
        if head.as_ref() != Some(&order.branch) {
            return Ok(Landing::BaseMoved);
        }
        branch.include_head(&self.git_dir);
        self.write(REF_LOCKS, &branch.files)?;

        let index = self.git_dir.join("index");
        if index.exists() {
            for copy in [OLD_INDEX, NEW_INDEX] {
                duplicate(&index, &self.folder.join(copy)).context("can't copy the index")?;
            }
        }
        // A file that was only touched isn't an edit. This fails where there are edits.
        let _ = self
            .on_new_index()
            .args(["update-index", "-q", "--refresh"])
            .run();
        let trial = read_tree(self.on_new_index(), order, &["--dry-run"])
            .0
            .output()?;
        let has_said_no = trial.status.code() == Some(128);
        match succeeded(trial) {
            Ok(_) => {}
            Err(error) if has_said_no => {
                return Ok(Landing::Refused(format!(
                    "it would overwrite local changes ({error})"
                )));
            }
            Err(error) => return Err(error),
        }

        let backup = Backup::make(&self.root, &order.paths, &self.folder.join(OLD_FILES))?;
        self.write(BACKUP, &backup)?;
        // The backup's links have given the files new change times.
        let git = self.on_new_index().args(["-c", "core.trustctime=false"]);
        read_tree(git, order, &[]).run()?;
        fs::rename(self.folder.join(NEW_INDEX), index).context("can't write the index")?;
        branch.commit()?;
        Ok(Landing::Done)
    }

    fn on_new_index(&self) -> Git {
        let mut git = Git::in_folder(&self.root);
        git.0
            .env("GIT_INDEX_FILE", self.folder.join(NEW_INDEX))
            .stdin(Stdio::inherit());
        git
    }

    fn lock_index(&self) -> Result<()> {
        let path = self.index_lock();
        let mut lock = match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!(
                "{} exists, so another git seems to be running; if none is, remove that file",
                path.display()
            ),
            created => created.with_context(|| format!("can't create {}", path.display()))?,
        };
        lock.write_all(LOCK_TEXT).with_context(|| {
            let _ = fs::remove_file(&path);
            format!("can't write {}", path.display())
        })
    }

    fn index_lock(&self) -> PathBuf {
        self.git_dir.join("index.lock")
    }

    fn holds_index_lock(&self) -> bool {
        fs::read(self.index_lock()).is_ok_and(|text| text == LOCK_TEXT)
    }

    /// A branch that has just moved is a file that holds its commit, unless the refs are in a reftable.
    fn tip(&self, order: &LandingOrder) -> Option<Oid> {
        let loose = fs::read_to_string(Path::new(&order.common).join(&order.branch)).ok();
        loose.and_then(|id| id.parse().ok()).or_else(|| {
            let ask = Git::in_folder(&self.root).args(["rev-parse", "--verify", &order.branch]);
            ask.text().ok()?.parse().ok()
        })
    }

    fn has_landed(&self, order: &LandingOrder) -> bool {
        self.tip(order) == Some(order.new)
    }

    /// Ends a landing whose process and daemon were both killed. If files had to be put back, it
    /// returns the folder in which it has kept what was in their place.
    pub(super) fn settle_abandoned(&self) -> Result<Option<PathBuf>> {
        self.wait_until_idle()?;
        // Whoever has removed our lock has taken the work tree over.
        let is_ours = self.folder.join(BACKUP).exists() && self.holds_index_lock();
        let order = if is_ours {
            self.read::<LandingOrder>(ORDER)?
        } else {
            None
        };
        let Some(order) = order.filter(|order| !self.has_landed(order)) else {
            return self.settle(true).map(|()| None);
        };
        let saved = self.place_to_keep();
        Backup::make(&self.root, &order.paths, &saved)?;
        self.settle(false)?;
        Ok(Some(saved))
    }

    /// A person may save a file while a slow landing is under way, and undoing it would replace that.
    /// So whatever isn't plainly the old or the new content is kept first, and the error says where.
    fn with_edits_kept(&self, order: &LandingOrder, error: anyhow::Error) -> anyhow::Error {
        if !self.folder.join(BACKUP).exists() {
            return error;
        }
        let edited = order
            .paths
            .iter()
            .filter(|path| self.may_be_edited(order, path));
        let edited = Vec::from_iter(edited.cloned());
        let Some(first) = edited.first().map(|path| show_path(path)) else {
            return error;
        };
        let place = self.place_to_keep();
        match Backup::make(&self.root, &edited, &place) {
            Ok(_) => anyhow!(
                "{error:#}. In case you edited {first} or other files meanwhile, they are kept in {}",
                place.display()
            ),
            Err(also) => anyhow!("{error:#}; and {also:#}"),
        }
    }

    fn may_be_edited(&self, order: &LandingOrder, path: &[u8]) -> bool {
        let file = self.root.join(OsStr::from_bytes(path));
        let Some(found) = file.symlink_metadata().ok().filter(|found| found.is_file()) else {
            return false;
        };
        // The backup is a link to the old file, so that comes back with any edit.
        let backup = self
            .folder
            .join(OLD_FILES)
            .join(OsStr::from_bytes(path))
            .symlink_metadata();
        if found.len() == 0 || backup.is_ok_and(|backup| backup.ino() == found.ino()) {
            return false;
        }
        let hash =
            |bytes: Vec<u8>| gix::objs::compute_hash(order.new.0.kind(), Kind::Blob, &bytes).ok();
        fs::read(file)
            .ok()
            .and_then(hash)
            .is_none_or(|id| !order.blobs.contains(&Oid(id)))
    }

    fn wait_until_idle(&self) -> Result<()> {
        match File::options().write(true).open(self.folder.join(BUSY)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            busy => Ok(busy?.lock()?),
        }
    }

    /// Leaves no lock of ours, and no folder.
    fn settle(&self, keeps_changes: bool) -> Result<()> {
        let undone = if keeps_changes { Ok(()) } else { self.undo() };
        let ref_locks = self
            .read::<Vec<LockFile>>(REF_LOCKS)
            .ok()
            .flatten()
            .unwrap_or_default();
        ref_locks.iter().for_each(LockFile::remove_if_left);
        if self.holds_index_lock() {
            fs::remove_file(self.index_lock()).context("can't unlock the index")?;
        }
        if let Err(error) = undone {
            let saved = self.place_to_keep();
            let saved = fs::rename(&self.folder, &saved).map_or(&self.folder, |()| &saved);
            bail!(
                "{error:#}; the old files are in {}",
                saved.join(OLD_FILES).display()
            );
        }
        // The next landing tries again.
        let _ = remove_folder(&self.folder);
        Ok(())
    }

    fn undo(&self) -> Result<()> {
        let Some(backup) = self.read::<Backup>(BACKUP)? else {
            return Ok(());
        };
        let index = put_back(&self.folder.join(OLD_INDEX), &self.git_dir.join("index"));
        backup.restore(&self.root, &self.folder.join(OLD_FILES))?;
        index.context("can't put back the index")
    }

    fn place_to_keep(&self) -> PathBuf {
        self.git_dir
            .join(format!("gatework-kept-{:08x}", fastrand::u32(..)))
    }

    /// The file appears whole or not at all.
    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let draft = self.folder.join("draft");
        fs::write(&draft, serde_json::to_vec(value)?)
            .and_then(|()| fs::rename(&draft, self.folder.join(name)))
            .with_context(|| format!("can't write in {}", self.folder.display()))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.folder.join(name);
        let read = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(anyhow::Error::from),
        };
        read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
            .with_context(|| format!("can't read {}", path.display()))
    }
}

fn read_tree(git: Git, order: &LandingOrder, flags: &[&str]) -> Git {
    git.args(["read-tree", "--no-recurse-submodules", "-m", "-u"])
        .args(flags)
        .args([order.old.to_string(), order.new.to_string()])
}
