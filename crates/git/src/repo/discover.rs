//! Finds the repository that a folder is in.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use gix::bstr::ByteSlice;
use rustix::process::geteuid;

use crate::Repo;
use crate::command::Git;
use crate::paths::on_disk;

/// The error of [`Repo::discover`] for a folder outside any repository, in a bare one, or in `.git`.
#[derive(Debug, thiserror::Error)]
#[error("this folder is not in the work tree of a git repository")]
pub struct NotInWorkTree;

impl Repo {
    /// The error is [`NotInWorkTree`], or else git's own reason, such as a broken configuration.
    pub fn discover(folder: &Path) -> Result<Self> {
        if let Some(repo) = Self::discover_without_git(folder) {
            return Ok(repo);
        }
        match Self::discover_with_git(folder) {
            Err(_) if is_outside_work_tree(folder) => Err(NotInWorkTree.into()),
            result => result,
        }
    }

    /// This saves starting git, but answers only where nothing could make git's answer differ.
    fn discover_without_git(folder: &Path) -> Option<Self> {
        let folder = folder.canonicalize().ok()?;
        // A folder with a HEAD may be a git folder itself.
        let root = folder
            .ancestors()
            .find(|place| has_entry(place, ".git") || has_entry(place, "HEAD"))?;
        let common = root.join(".git");
        let device = folder.metadata().ok()?.dev();
        let config = fs::read_to_string(common.join("config")).ok()?;
        let is_ordinary = [root, &common, &common.join("objects"), &common.join("refs")]
            .into_iter()
            .all(|place| is_own_folder(place, device))
            && has_entry(&common, "HEAD")
            && !has_entry(&common, "commondir")
            && std::env::var_os("GIT_CEILING_DIRECTORIES").is_none()
            && is_ordinary_config(&config);
        if !is_ordinary {
            return None;
        }
        Some(Self {
            root: root.into(),
            common,
            hash: gix::hash::Kind::Sha1,
            is_linked: false,
        })
    }

    fn discover_with_git(folder: &Path) -> Result<Self> {
        let flags = [
            "--show-toplevel",
            "--git-dir",
            "--git-common-dir",
            "--show-object-format",
        ];
        let [root, git_dir, common, object_format] = rev_parse(folder, flags)?;
        let absolute = |path: &[u8]| on_disk(folder, path).canonicalize();
        let root = absolute(&root)?;
        let common = absolute(&common)?;
        let hash = if object_format == b"sha256" {
            gix::hash::Kind::Sha256
        } else {
            gix::hash::Kind::Sha1
        };
        Ok(Self {
            is_linked: root.join(".git").is_file() && absolute(&git_dir)? != common,
            root,
            common,
            hash,
        })
    }
}

fn has_entry(folder: &Path, name: &str) -> bool {
    folder.join(name).symlink_metadata().is_ok()
}

fn is_own_folder(path: &Path, device: u64) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| {
        metadata.is_dir() && metadata.uid() == geteuid().as_raw() && metadata.dev() == device
    })
}

/// Whether the configuration surely neither moves the work tree nor changes the object format.
fn is_ordinary_config(config: &str) -> bool {
    let config = config.to_lowercase();
    let may_be_bare = config.matches("bare").count() != config.matches("bare = false").count();
    let has_unusual_word = ["worktree", "extensions", "include"]
        .iter()
        .any(|word| config.contains(word));
    !may_be_bare && !has_unusual_word
}

/// Returns git's answer to each flag.
fn rev_parse<const N: usize>(folder: &Path, flags: [&str; N]) -> Result<[Vec<u8>; N]> {
    let ask = |flags: &[&str]| Git::in_folder(folder).arg("rev-parse").args(flags).line();
    let mut answers: Vec<_> = ask(&flags)?.split_str("\n").map(<[u8]>::to_vec).collect();
    // A path may hold a line break, and then each answer needs a run of its own.
    if answers.len() != N {
        answers.clear();
        for flag in flags {
            answers.push(ask(&[flag])?);
        }
    }
    answers
        .try_into()
        .map_err(|_| anyhow!("git gave too few answers"))
}

/// Tells a folder that is in no work tree from one whose repository git refuses to open.
fn is_outside_work_tree(folder: &Path) -> bool {
    let is_inside = Git::in_folder(folder)
        .args(["rev-parse", "--is-inside-work-tree"])
        .text();
    if let Ok(answer) = is_inside {
        return answer == "false";
    }
    // Git exits with 128 whether it found no repository or refused one, so look for one here.
    let Ok(folder) = folder.canonicalize() else {
        return false;
    };
    git_works_outside_repositories() && !would_find_repository(&folder)
}

/// This is false if git is missing, or if the user's own configuration is broken.
fn git_works_outside_repositories() -> bool {
    let git = Git::in_folder(Path::new("/")).args(["config", "--list"]);
    git.run().is_ok()
}

fn would_find_repository(folder: &Path) -> bool {
    for place in searched_folders(folder) {
        let dot_git = place.join(".git");
        if dot_git.is_file() {
            // Git's search ends at such a file. Unless that is damaged, it names the git folder.
            let is_link = fs::read(&dot_git).is_ok_and(|text| text.starts_with(b"gitdir: "));
            return !is_link || is_git_dir(&dot_git);
        }
        if dot_git.is_dir() && is_git_dir(&dot_git) {
            return true;
        }
        if has_entry(place, "HEAD") && is_git_dir(place) {
            return true;
        }
    }
    false
}

/// Git searches upwards from the folder, and stops at a ceiling or at another file system.
fn searched_folders(folder: &Path) -> Vec<&Path> {
    let ceilings = std::env::var_os("GIT_CEILING_DIRECTORIES").unwrap_or_default();
    let ceilings: Vec<PathBuf> = std::env::split_paths(&ceilings)
        .filter(|ceiling| ceiling.is_absolute())
        .filter_map(|ceiling| ceiling.canonicalize().ok())
        .collect();
    let device_of = |place: &Path| place.metadata().ok().map(|metadata| metadata.dev());
    let mut searched = vec![folder];
    for place in folder.ancestors().skip(1) {
        if ceilings.iter().any(|ceiling| ceiling == place) || device_of(place) != device_of(folder)
        {
            break;
        }
        searched.push(place);
    }
    searched
}

/// Git answers this without opening the repository, so its owner and its settings don't matter.
fn is_git_dir(path: &Path) -> bool {
    Git::in_folder(Path::new("/"))
        .args(["rev-parse", "--resolve-git-dir"])
        .arg(path)
        .run()
        .is_ok()
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::test_support::sh;

    const ADD_WORKTREE: &str =
        "git -c user.name=a -c user.email=a@b commit -qm a --allow-empty; git worktree add -q w";

    /// Makes a folder with the repository `r` in it, and runs the script in `r`.
    fn set_up(script: &str) -> TempDir {
        let top = tempfile::tempdir().unwrap();
        sh(top.path(), &format!("git init -q r; cd r; {script}"));
        top
    }

    fn discovery_error(script: &str, folder: &str) -> anyhow::Error {
        Repo::discover(&set_up(script).path().join(folder)).unwrap_err()
    }

    #[test]
    fn an_ordinary_repository_is_found_without_git_as_git_finds_it() {
        for (script, folder) in [
            ("", "r"),
            ("mkdir -p a/b; ln -s r/a ../link", "link/b"),
            ("git init -q inner", "r/inner"),
        ] {
            let top = set_up(script);
            let folder = top.path().join(folder);
            let without_git = Repo::discover_without_git(&folder).expect(script);
            let with_git = Repo::discover_with_git(&folder).expect(script);
            assert_eq!(format!("{without_git:?}"), format!("{with_git:?}"));
        }
    }

    #[test]
    fn an_unusual_repository_is_left_to_git() {
        for (script, folder) in [
            ("", "r/.git/refs"),
            ("mkdir -p empty/.git", "r/empty"),
            ("git init -q --bare inner", "r/inner/refs"),
            ("git config core.bare true", "r"),
            ("mkdir a; git config core.worktree $PWD/a", "r/a"),
            ("git init -q --object-format=sha256 inner", "r/inner"),
            ("git init -q --separate-git-dir ../apart inner", "r/inner"),
            (ADD_WORKTREE, "r/w"),
        ] {
            let top = set_up(script);
            let repo = Repo::discover_without_git(&top.path().join(folder));
            assert!(repo.is_none(), "{script}");
        }
    }

    #[test]
    fn a_folder_outside_any_repository_is_not_in_a_work_tree() {
        for script in [
            "rm -rf .git",
            "rm -rf .git/*",
            "rm -rf .git; echo 'gitdir: ../gone' > .git",
        ] {
            let error = discovery_error(script, "r");
            assert!(error.is::<NotInWorkTree>(), "{script}: {error}");
        }
    }

    #[test]
    fn a_git_folder_is_not_in_a_work_tree() {
        for (script, folder) in [
            ("", "r/.git/refs"),
            ("git init -q --bare inner", "r/inner"),
            ("git config core.bare true", "r"),
        ] {
            let error = discovery_error(script, folder);
            assert!(error.is::<NotInWorkTree>(), "{script}: {error}");
        }
    }

    #[test]
    fn a_repository_that_git_refuses_keeps_gits_reason() {
        for (script, folder) in [
            ("mkdir a; echo '[include' >> .git/config", "r/a"),
            (
                "git config core.repositoryformatversion 1; git config extensions.unknown on",
                "r",
            ),
            ("rm -rf .git; echo damaged > .git", "r"),
        ] {
            let error = discovery_error(script, folder).to_string();
            assert!(error.starts_with("git: "), "{script}: {error}");
        }
    }

    #[test]
    fn the_words_in_gits_message_decide_nothing() {
        let script = "mkdir 'work tree'; echo damaged > 'work tree/.git'";
        let error = discovery_error(script, "r/work tree").to_string();
        assert!(error.starts_with("git: "), "{error}");
    }
}
