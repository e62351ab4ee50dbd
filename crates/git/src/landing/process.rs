//! Moves a branch that is checked out, with its index and its files: all of them, or none.
//!
//! A process of its own does this, so that it ends well even if the daemon is killed. It holds the
//! index's lock itself, lets git work on a copy of the index, and first backs up what git will replace.
//! The move of the branch comes last, and decides. Until then, everything can be put back with neither
//! git nor a filter. What that needs is in the journal on disk, so another process can do it too.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use gatework_core::record::Oid;

use super::Landing;
use super::backup::{Backup, link_or_copy};
use super::journal::{
    BACKUP, LandingJournal, LandingOrder, NEW_INDEX, OLD_FILES, OLD_INDEX, ORDER, REF_LOCKS,
};
use super::ref_lock::RefLock;
use crate::command::{Git, stdout_or_error};

/// Our `index.lock` holds this text, so that it is never taken for somebody else's.
const INDEX_LOCK_TEXT: &[u8] =
    b"gatework is landing a goal; if it was killed, `gatework land` mends this\n";
/// `git read-tree` exits with this when it refuses. Being killed, for one, gives another status.
const READ_TREE_REFUSED: i32 = 128;

/// The process prints this as JSON.
type PrintedOutcome = Result<Landing, String>;

/// A landing in one work tree, as both the daemon and the landing's own process see it.
pub struct LandingProcess {
    pub(super) root: PathBuf,
    /// The work tree's own git folder.
    pub(super) git_dir: PathBuf,
    pub(super) journal: LandingJournal,
}

impl LandingProcess {
    pub const SUBCOMMAND: &str = "__land";

    pub(super) fn in_work_tree(root: &Path) -> Result<Self> {
        let git_dir = Git::in_folder(root)
            .args(["rev-parse", "--absolute-git-dir"])
            .line()?;
        Ok(Self::new(root.into(), OsString::from_vec(git_dir).into()))
    }

    fn new(root: PathBuf, git_dir: PathBuf) -> Self {
        Self {
            root,
            journal: LandingJournal::in_git_dir(&git_dir),
            git_dir,
        }
    }

    /// Starts the process and waits for it. If it dies without an answer, this cleans up after it.
    pub(super) fn run(&self, order: &LandingOrder) -> Result<Landing> {
        self.journal.create()?;
        let error = match self.spawn_and_wait(order) {
            Ok(Ok(landing)) => return Ok(landing),
            Ok(Err(message)) => bail!(message),
            Err(error) => error,
        };
        self.journal.wait_until_idle()?;
        if self.has_landed(order) {
            self.clean_up()?;
            return Ok(Landing::Done);
        }
        let error = self.keep_edits(order, error.context("the landing is undone"));
        self.roll_back()?;
        Err(error)
    }

    fn spawn_and_wait(&self, order: &LandingOrder) -> Result<PrintedOutcome> {
        self.journal.write(ORDER, order)?;
        let busy = self.journal.mark_busy()?;
        let output = Command::new(gatework_platform::running_program()?)
            .arg0("gatework")
            .arg(Self::SUBCOMMAND)
            .arg(&self.root)
            .arg(&self.git_dir)
            // In a group of its own, the process gets no Ctrl-C that is meant for the daemon.
            .process_group(0)
            // The process inherits the lock as its input, and passes it on to the git that writes files.
            .stdin(busy)
            .stderr(Stdio::null())
            .output()?;
        if !output.status.success() {
            bail!("its process ended with {}", output.status);
        }
        serde_json::from_slice(&output.stdout).map_err(|_| anyhow!("it gave no answer"))
    }

    /// Does the work of the landing's own process, and prints the outcome.
    pub fn serve(root: PathBuf, git_dir: PathBuf) {
        let outcome: PrintedOutcome = Self::new(root, git_dir)
            .land()
            .map_err(|error| format!("{error:#}"));
        // The daemon may be gone, so a failure to print is no error.
        let mut stdout = std::io::stdout();
        let _ = stdout.write_all(&serde_json::to_vec(&outcome).unwrap_or_default());
        let _ = stdout.flush();
    }

    fn land(&self) -> Result<Landing> {
        let order: LandingOrder = self
            .journal
            .read(ORDER)?
            .context("there is no order to land")?;
        let landing = match self.fast_forward(&order) {
            Ok(landing) => landing,
            // Git may have been killed just after it moved the branch.
            Err(_) if self.journal.may_have_changed_files() && self.has_landed(&order) => {
                Landing::Done
            }
            Err(error) => {
                let error = self.keep_edits(&order, error);
                if let Err(also) = self.roll_back() {
                    bail!("{error:#}; and {also:#}");
                }
                return Err(error);
            }
        };
        if landing == Landing::Done {
            self.clean_up()?;
        } else {
            self.roll_back()?;
        }
        Ok(landing)
    }

    fn fast_forward(&self, order: &LandingOrder) -> Result<Landing> {
        self.lock_index()?;
        let Some(branch) = self.lock_branch(order)? else {
            return Ok(Landing::BaseMoved);
        };
        self.copy_index()?;
        if let Some(reason) = self.refusal_of_dry_run(order)? {
            return Ok(Landing::Refused(reason));
        }

        let backup = Backup::make(&self.root, &order.paths, &self.journal.path(OLD_FILES))?;
        self.journal.write(BACKUP, &backup)?;
        // The backup's links have given the files new change times.
        let git = self
            .git_on_new_index()
            .args(["-c", "core.trustctime=false"]);
        read_tree(git, order, &[]).run()?;
        fs::rename(self.journal.path(NEW_INDEX), self.index()).context("can't write the index")?;
        branch.commit()?;
        Ok(Landing::Done)
    }

    /// Returns `None` if the branch has moved, or is no longer checked out here.
    fn lock_branch(&self, order: &LandingOrder) -> Result<Option<RefLock>> {
        let git = Git::in_folder(&self.root);
        let common = Path::new(&order.common);
        let mut lock = match RefLock::take(git, common, &order.branch, order.old, order.new) {
            Ok(lock) => lock,
            Err(_) if self.tip(order).is_some_and(|tip| tip != order.old) => return Ok(None),
            Err(error) => return Err(error),
        };
        // The user may have switched to another branch a moment ago.
        let head = Git::in_folder(&self.root)
            .args(["symbolic-ref", "--quiet", "HEAD"])
            .ask()?;
        if head.as_ref() != Some(&order.branch) {
            return Ok(None);
        }
        lock.include_head(&self.git_dir);
        self.journal.write(REF_LOCKS, &lock.files)?;
        Ok(Some(lock))
    }

    fn copy_index(&self) -> Result<()> {
        let index = self.index();
        if index.exists() {
            for copy in [OLD_INDEX, NEW_INDEX] {
                link_or_copy(&index, &self.journal.path(copy)).context("can't copy the index")?;
            }
        }
        Ok(())
    }

    /// Returns the reason, if git would refuse to update the files.
    fn refusal_of_dry_run(&self, order: &LandingOrder) -> Result<Option<String>> {
        // A file that was only touched isn't an edit. Where there are edits, this fails harmlessly.
        let _ = self
            .git_on_new_index()
            .args(["update-index", "-q", "--refresh"])
            .run();
        let output = read_tree(self.git_on_new_index(), order, &["--dry-run"]).output()?;
        let was_refused = output.status.code() == Some(READ_TREE_REFUSED);
        match stdout_or_error(output) {
            Ok(_) => Ok(None),
            Err(error) if was_refused => {
                Ok(Some(format!("it would overwrite local changes ({error})")))
            }
            Err(error) => Err(error),
        }
    }

    fn git_on_new_index(&self) -> Git {
        Git::in_folder(&self.root)
            .env("GIT_INDEX_FILE", self.journal.path(NEW_INDEX))
            .stdin(Stdio::inherit())
    }

    fn lock_index(&self) -> Result<()> {
        let path = self.index_lock();
        let mut lock = match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!(
                "{} exists, so another git seems to be running; if none is, remove that file",
                path.display()
            ),
            result => result.with_context(|| format!("can't create {}", path.display()))?,
        };
        let written = lock.write_all(INDEX_LOCK_TEXT);
        if written.is_err() {
            let _ = fs::remove_file(&path);
        }
        written.with_context(|| format!("can't write {}", path.display()))
    }

    pub(super) fn index(&self) -> PathBuf {
        self.git_dir.join("index")
    }

    pub(super) fn index_lock(&self) -> PathBuf {
        self.git_dir.join("index.lock")
    }

    pub(super) fn holds_index_lock(&self) -> bool {
        fs::read(self.index_lock()).is_ok_and(|text| text == INDEX_LOCK_TEXT)
    }

    pub(super) fn has_landed(&self, order: &LandingOrder) -> bool {
        self.tip(order) == Some(order.new)
    }

    fn tip(&self, order: &LandingOrder) -> Option<Oid> {
        // A branch that has just moved is a file that holds its commit, unless refs are in a reftable.
        if let Ok(text) = fs::read_to_string(Path::new(&order.common).join(&order.branch))
            && let Ok(commit) = text.parse()
        {
            return Some(commit);
        }
        let git = Git::in_folder(&self.root).args(["rev-parse", "--verify", &order.branch]);
        git.text().ok()?.parse().ok()
    }
}

fn read_tree(git: Git, order: &LandingOrder, flags: &[&str]) -> Git {
    git.args(["read-tree", "--no-recurse-submodules", "-m", "-u"])
        .args(flags)
        .args([order.old.to_string(), order.new.to_string()])
}
