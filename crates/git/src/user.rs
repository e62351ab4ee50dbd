//! Git as the person who submitted a goal has set it up: what it ignores, and which filters it has.
//!
//! The daemon may have been started by someone with another home, so all of it is found with the
//! submitter's variables. None of it comes from a workspace.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use gix::bstr::ByteSlice;
use rustix::fs::OFlags;
use tokio_util::sync::CancellationToken;

use super::Repo;
use super::git::Git;
use super::ignore::{MAX_FILE_BYTES, patterns_in};
use gatework_core::environment::Environment;

/// The default is a user who has set nothing.
#[derive(Default)]
pub struct UserGit {
    /// The work tree that the goal was submitted from.
    pub(super) root: PathBuf,
    environment: Arc<Environment>,
    /// The last value of each key. A key that stands alone has the value `true`.
    config: HashMap<String, Vec<u8>>,
    /// The patterns of the global list and then of `info/exclude`, since the last match wins.
    pub(super) excludes: Vec<u8>,
    pub(super) info_attributes: Vec<u8>,
    pub(super) global_attributes: Vec<u8>,
    /// Once this is cancelled, a filter has only a short time to end.
    pub(super) stop: CancellationToken,
}

impl UserGit {
    pub fn read(
        repo: &Repo,
        environment: Arc<Environment>,
        stop: CancellationToken,
    ) -> Result<Self> {
        let mut user = Self {
            root: repo.root.clone(),
            environment,
            stop,
            ..Self::default()
        };
        let listed = user.git().args(["config", "--list", "-z"]).run();
        for setting in listed
            .context("can't read your git configuration")?
            .split_str("\0")
        {
            let (key, value) = setting.split_once_str("\n").unwrap_or((setting, b"true"));
            user.config
                .insert(key.to_str_lossy().into(), value.to_vec());
        }
        user.excludes = patterns_in(&user.global_file("core.excludesfile", "ignore")?);
        user.excludes.extend(patterns_in(&read_if_there(
            &repo.common.join("info/exclude"),
        )?));
        user.global_attributes = user.global_file("core.attributesfile", "attributes")?;
        user.info_attributes = read_if_there(&repo.common.join("info/attributes"))?;
        Ok(user)
    }

    /// The variables that tell git where its configuration is, or that hold some of it. A value that
    /// has nothing to do with files is left out, since it may be a token.
    pub fn variables(environment: &Environment) -> impl Iterator<Item = (&str, &str)> {
        let concerns_files = |key: &String| {
            let key = key.to_lowercase();
            key.starts_with("core.") || key.starts_with("filter.") || key.starts_with("include")
        };
        let all = environment
            .iter()
            .filter(|(name, _)| name.starts_with("GIT_CONFIG_"));
        all.map(move |(name, value)| {
            let is_harmless = match name.strip_prefix("GIT_CONFIG_VALUE_") {
                Some(number) => environment
                    .get(&format!("GIT_CONFIG_KEY_{number}"))
                    .is_some_and(concerns_files),
                None => name != "GIT_CONFIG_PARAMETERS",
            };
            (name.as_str(), if is_harmless { value.as_str() } else { "" })
        })
    }

    /// In their work tree.
    pub(super) fn git(&self) -> Git {
        self.git_in(&self.root)
    }

    pub(super) fn git_in(&self, folder: &Path) -> Git {
        Git::with_environment(folder, &self.environment)
    }

    /// `key` is spelled as `git config --list` does: in lower case, but for a subsection.
    pub(super) fn setting(&self, key: &str) -> Option<&[u8]> {
        self.config.get(key).map(Vec::as_slice)
    }

    pub(super) fn is_on(&self, key: &str) -> bool {
        let value = self
            .setting(key)
            .map(|value| gix::config::Boolean::try_from(value.as_bstr()));
        matches!(value, Some(Ok(gix::config::Boolean(true))))
    }

    pub(super) fn ignores_case(&self) -> bool {
        self.is_on("core.ignorecase")
    }

    /// The content of the file that `key` names, or else of `git/NAME` in the XDG folder.
    fn global_file(&self, key: &str, name: &str) -> Result<Vec<u8>> {
        let variable = |name| self.environment.get(name).filter(|value| !value.is_empty());
        let path = match self.setting(key) {
            Some(b"") => return Ok(Vec::new()),
            Some([b'~' | b'%', ..]) => {
                let expanded = self
                    .git()
                    .args(["config", "-z", "--path", "--get", key])
                    .run()?;
                PathBuf::from(OsStr::from_bytes(
                    expanded.strip_suffix(b"\0").unwrap_or(&expanded),
                ))
            }
            Some(path) => PathBuf::from(OsStr::from_bytes(path)),
            None => match (variable("XDG_CONFIG_HOME"), variable("HOME")) {
                (Some(folder), _) => Path::new(folder).join("git").join(name),
                (None, Some(home)) => Path::new(home).join(".config/git").join(name),
                (None, None) => return Ok(Vec::new()),
            },
        };
        read_if_there(&self.root.join(path))
    }
}

/// As for git, a file that is missing, forbidden, too large or no regular file holds nothing.
pub(super) fn read_if_there(path: &Path) -> Result<Vec<u8>> {
    let read = || -> std::io::Result<Vec<u8>> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let metadata = path.metadata()?;
        let mut bytes = Vec::new();
        if metadata.is_file() && metadata.len() <= MAX_FILE_BYTES {
            let file = File::from(rustix::fs::open(path, flags, rustix::fs::Mode::empty())?);
            file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    };
    let absent = [
        ErrorKind::NotFound,
        ErrorKind::NotADirectory,
        ErrorKind::PermissionDenied,
    ];
    match read() {
        Err(error) if absent.contains(&error.kind()) => Ok(Vec::new()),
        read => read.with_context(|| format!("can't read {}", path.display())),
    }
}
