//! Lists the uncommitted edits of a work tree, and tells whether such a list still holds.
//!
//! gatework doesn't refresh the user's index. So after a clone or a checkout, `git status` may read every
//! file each time. Whether anything was touched since the last time can be told from change times alone.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ffi::CString;
use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use gix::bstr::ByteSlice;
use rustix::fs::{Mode, OFlags, stat};

use super::Repo;
use crate::command::Git;
use crate::paths::{file_name, on_disk};
use crate::workspace::stamp::Stamp;

pub(super) const STATUS: [&str; 6] = [
    "status",
    "--porcelain",
    "-z",
    "--no-renames",
    "-uall",
    "--ignore-submodules",
];

/// Git's settings outside the repository are not looked at, so a list holds for this long at most.
const MAX_AGE: Duration = Duration::from_secs(10 * 60);
/// A file system's clock lags behind the system's by less than this.
const CLOCK_LAG: Duration = Duration::from_millis(50);
/// A time with no fraction may have been rounded down by this much.
const COARSE_TICK: Duration = Duration::from_secs(2);

pub struct Edits {
    /// These files differ from HEAD, or are new and not ignored.
    pub paths: Vec<Vec<u8>>,
    root: PathBuf,
    ignored: HashSet<PathBuf>,
    /// Git began to look at this time.
    taken: SystemTime,
    /// This is None inside if some folder can't be read.
    folders: OnceCell<Option<Vec<ListedFolder>>>,
}

/// A folder of the work tree, with what git looks at in it apart from folders.
struct ListedFolder {
    path: PathBuf,
    files: Vec<CString>,
}

impl Edits {
    pub fn find(repo: &Repo) -> Result<Self> {
        let mut edits = Self {
            paths: Vec::new(),
            root: repo.root.clone(),
            ignored: HashSet::new(),
            taken: SystemTime::now(),
            folders: OnceCell::new(),
        };
        let status = Git::in_folder(&repo.root).args(STATUS);
        let listing = status.arg("--ignored=matching").run()?;
        // Each entry is two status letters, a space and the path.
        for entry in listing.split_str("\0") {
            if let Some(path) = entry.strip_prefix(b"!! ") {
                // A list of patterns may ignore itself, and still counts.
                if file_name(path) != b".gitignore" {
                    edits.ignored.insert(on_disk(&repo.root, path));
                }
            } else if let Some(path) = entry.get(3..) {
                edits.paths.push(path.to_vec());
            }
        }
        Ok(edits)
    }

    /// Whether git would list the same paths now.
    pub fn still_hold_for(&self, repo: &Repo) -> bool {
        repo.root == self.root
            && self.taken.elapsed().is_ok_and(|age| age < MAX_AGE)
            && self.is_git_untouched(repo)
            && self.is_work_tree_untouched()
    }

    /// Git makes a lock file in its folder to change the index, HEAD or the branch that HEAD names.
    fn is_git_untouched(&self, repo: &Repo) -> bool {
        let dot_git = repo.root.join(".git");
        let git_folder = gix::discover::path::from_gitdir_file(&dot_git).unwrap_or(dot_git);
        let paths = [
            git_folder.join("reftable"),
            git_folder,
            repo.common.join("config"),
            repo.common.join("info"),
            repo.common.join("info/exclude"),
        ];
        let mut present = paths.iter().filter_map(|path| stat(path).ok());
        present.all(|stat| self.is_before(stat.into()))
    }

    /// A folder's own change time shows that something was added to it or removed. So the folders
    /// are read only once.
    fn is_work_tree_untouched(&self) -> bool {
        let folders = self.folders.get_or_init(|| self.list_folders().ok());
        let is_untouched = |folder: &ListedFolder| self.is_folder_untouched(folder);
        folders
            .as_ref()
            .is_some_and(|all| all.iter().all(is_untouched))
    }

    fn is_folder_untouched(&self, folder: &ListedFolder) -> bool {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let Ok(open) = rustix::fs::open(&folder.path, flags, Mode::empty()) else {
            return false;
        };
        let is_untouched = |stamp: Option<Stamp>| stamp.is_some_and(|it| self.is_before(it));
        let mut files = folder.files.iter();
        is_untouched(Stamp::of_open_file(&open).ok())
            && files.all(|name| is_untouched(Stamp::at(open.as_fd(), name.as_c_str())))
    }

    fn list_folders(&self) -> io::Result<Vec<ListedFolder>> {
        let mut folders = Vec::new();
        let mut pending = vec![self.root.clone()];
        while let Some(path) = pending.pop() {
            let mut files = Vec::new();
            for entry in fs::read_dir(&path)? {
                let entry = entry?;
                let inner = entry.path();
                if inner.ends_with(".git") || self.ignored.contains(&inner) {
                    continue;
                }
                // Git doesn't look into a submodule or another work tree.
                if entry.file_type()?.is_dir() && !inner.join(".git").is_file() {
                    pending.push(inner);
                } else {
                    files.push(CString::new(entry.file_name().into_encoded_bytes())?);
                }
            }
            folders.push(ListedFolder { path, files });
        }
        Ok(folders)
    }

    /// Whether a file's last change surely came before git looked.
    fn is_before(&self, stamp: Stamp) -> bool {
        let (seconds, nanoseconds) = stamp.changed;
        let changed = UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanoseconds);
        let doubt = if nanoseconds == 0 {
            COARSE_TICK
        } else {
            CLOCK_LAG
        };
        changed + doubt < self.taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::sh;

    /// Whether a list of the edits still holds after the script has run.
    fn holds_after(script: &str) -> bool {
        let folder = tempfile::tempdir().unwrap();
        sh(
            folder.path(),
            "git init -q; git config user.name a; git config user.email a@localhost
            mkdir -p src/empty build only-ignored; echo a > src/a; touch build/out only-ignored/a.log
            printf 'build\n*.log\n' > .gitignore; git add .; git commit -qm first
            echo b > src/b; git add .; git commit -qm second; echo new > new
            git init -q src; mkdir cache; echo '*' > cache/.gitignore",
        );
        let repo = Repo::discover(folder.path()).unwrap();
        // A list that is made right after a change is in doubt, so this takes a few tries.
        let mut tries = (0..5000).map(|_| Edits::find(&repo).unwrap());
        let edits = tries.find(|edits| edits.still_hold_for(&repo)).unwrap();
        assert_eq!(edits.paths, [b"new"]);
        sh(folder.path(), script);
        edits.still_hold_for(&repo)
    }

    #[test]
    fn a_list_holds_while_only_ignored_files_change() {
        assert!(holds_after(
            "echo x > build/out; touch build/more; echo x > only-ignored/a.log"
        ));
    }

    #[test]
    fn a_list_ends_with_each_change_that_git_would_show() {
        for script in [
            "touch -r src/a ../time$$; echo c > src/a; touch -r ../time$$ src/a; rm ../time$$",
            "rm src/a",
            "echo > cache/.gitignore",
            "chmod +x src/a",
            "touch src/empty/new",
            "touch only-ignored/new",
            "git add new; git commit -qm third",
            "git reset -q --soft HEAD~",
            "git update-ref $(git symbolic-ref HEAD) HEAD~",
            "echo new >> .git/info/exclude",
        ] {
            assert!(!holds_after(script), "{script}");
        }
    }
}
