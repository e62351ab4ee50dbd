//! Lists the uncommitted edits of a work tree, and tells whether such a list still holds.
//!
//! gatework doesn't refresh the user's index. So after a clone or a checkout, `git status` may read every
//! file each time. Whether anything was touched since the last time can be told from change times alone.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::Repo;
use crate::command::Git;
use crate::paths::{file_name, on_disk};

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
}

impl Edits {
    pub fn find(repo: &Repo) -> Result<Self> {
        let mut edits = Self {
            paths: Vec::new(),
            root: repo.root.clone(),
            ignored: HashSet::new(),
            taken: SystemTime::now(),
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
            && self.is_work_tree_untouched().unwrap_or(false)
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
        let mut present = paths.iter().filter_map(|path| path.metadata().ok());
        present.all(|metadata| self.is_untouched(&metadata))
    }

    /// A folder's own change time shows that something was added to it or removed.
    fn is_work_tree_untouched(&self) -> io::Result<bool> {
        if !self.is_untouched(&self.root.metadata()?) {
            return Ok(false);
        }
        let mut pending = vec![self.root.clone()];
        while let Some(folder) = pending.pop() {
            for entry in fs::read_dir(&folder)? {
                let entry = entry?;
                let metadata = entry.metadata()?;
                let is_untouched = self.is_untouched(&metadata);
                if is_untouched && !metadata.is_dir() {
                    continue;
                }
                let path = entry.path();
                if path.ends_with(".git") || self.ignored.contains(&path) {
                    continue;
                }
                if !is_untouched {
                    return Ok(false);
                }
                // Git doesn't look into a submodule or another work tree.
                if !path.join(".git").is_file() {
                    pending.push(path);
                }
            }
        }
        Ok(true)
    }

    fn is_untouched(&self, metadata: &Metadata) -> bool {
        let nanoseconds = metadata.ctime_nsec() as u32;
        let changed = UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, nanoseconds);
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
