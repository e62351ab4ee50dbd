//! Finds the repository that a folder is in.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use gix::bstr::ByteSlice;
use rustix::process::geteuid;

use super::Repo;
use super::git::Git;

impl Repo {
    pub fn discover(folder: &Path) -> Result<Self> {
        Self::plain(folder).map_or_else(|| Self::ask_git(folder), Ok)
    }

    /// Without starting git, where nothing could make git's answer another.
    fn plain(folder: &Path) -> Option<Self> {
        let folder = folder.canonicalize().ok()?;
        let has = |place: &Path, name| place.join(name).symlink_metadata().ok();
        // A folder with a HEAD may be a git folder itself.
        let root = folder
            .ancestors()
            .find(|place| has(place, ".git").or(has(place, "HEAD")).is_some())?;
        let (common, device) = (root.join(".git"), folder.metadata().ok()?.dev());
        let is_own = |place: &Path| {
            place.symlink_metadata().is_ok_and(|found| {
                found.is_dir() && (found.uid(), found.dev()) == (geteuid().as_raw(), device)
            })
        };
        let settings = std::fs::read_to_string(common.join("config"))
            .ok()?
            .to_lowercase();
        let is_plain = [root, &common, &common.join("objects"), &common.join("refs")]
            .into_iter()
            .all(is_own)
            && has(&common, "HEAD").is_some()
            && has(&common, "commondir").is_none()
            && std::env::var_os("GIT_CEILING_DIRECTORIES").is_none()
            && settings.matches("bare").count() == settings.matches("bare = false").count()
            && !["worktree", "extensions", "include"]
                .iter()
                .any(|word| settings.contains(word));
        is_plain.then(|| Self {
            root: root.into(),
            common,
            hash: gix::hash::Kind::Sha1,
            is_linked: false,
        })
    }

    fn ask_git(folder: &Path) -> Result<Self> {
        let flags = [
            "--show-toplevel",
            "--git-dir",
            "--git-common-dir",
            "--show-object-format",
        ];
        let ask = |flags: &[&str]| {
            let output = Git::in_folder(folder)
                .args(["rev-parse"])
                .args(flags)
                .run()?;
            anyhow::Ok(output.strip_suffix(b"\n").unwrap_or(&output).to_vec())
        };
        let mut answers = Vec::from_iter(ask(&flags)?.split_str("\n").map(<[u8]>::to_vec));
        // A path may hold a line break.
        if answers.len() != flags.len() {
            answers = flags
                .iter()
                .map(|flag| ask(&[flag]))
                .collect::<Result<_>>()?;
        }
        let path = |at: usize| folder.join(OsStr::from_bytes(&answers[at])).canonicalize();
        let (root, common) = (path(0)?, path(2)?);
        let hash = if answers[3] == b"sha256" {
            gix::hash::Kind::Sha256
        } else {
            gix::hash::Kind::Sha1
        };
        Ok(Self {
            is_linked: root.join(".git").is_file() && path(1)? != common,
            root,
            common,
            hash,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::sh;

    #[test]
    fn the_short_cut_answers_as_git_does_or_not_at_all() {
        for (set_up, from, is_plain) in [
            ("", "r", true),
            ("mkdir -p a/b; ln -s r/a ../link", "link/b", true),
            ("git init -q inner", "r/inner", true),
            ("", "r/.git/refs", false),
            ("mkdir -p empty/.git", "r/empty", false),
            ("git init -q --bare inner", "r/inner/refs", false),
            ("git config core.bare true", "r", false),
            ("mkdir a; git config core.worktree $PWD/a", "r/a", false),
            ("git init -q --object-format=sha256 inner", "r/inner", false),
            (
                "git init -q --separate-git-dir ../apart inner",
                "r/inner",
                false,
            ),
            (
                "git -c user.name=a -c user.email=a@b commit -qm a --allow-empty; git worktree add -q w",
                "r/w",
                false,
            ),
        ] {
            let top = tempfile::tempdir().unwrap();
            sh(top.path(), &format!("git init -q r; cd r; {set_up}"));
            let folder = top.path().join(from);
            let [ours, gits] =
                [Repo::plain(&folder), Repo::ask_git(&folder).ok()].map(|repo| format!("{repo:?}"));
            assert_eq!(ours, if is_plain { &gits } else { "None" }, "{set_up}");
            assert!(!is_plain || ours != "None", "{set_up}");
        }
    }
}
