//! Reads how the person who submitted a goal has set up git: what it ignores, and its filters.
//!
//! The daemon may have been started by someone with another home, so everything is found with the
//! submitter's variables. Nothing comes from a workspace.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use gatework_core::environment::Environment;
use gix::bstr::ByteSlice;
use rustix::fs::OFlags;
use tokio_util::sync::CancellationToken;

use crate::Repo;
use crate::capture::ignore::{MAX_FILE_BYTES, patterns_in};
use crate::command::Git;

/// One user's git settings. The default is a user who has set nothing.
#[derive(Default)]
pub struct UserGit {
    /// The work tree that the goal was submitted from.
    pub(crate) root: PathBuf,
    environment: Arc<Environment>,
    /// The last value of each key. A key that stands alone has the value `true`.
    config: HashMap<String, Vec<u8>>,
    /// The patterns of the global list and then of `info/exclude`, since the last match wins.
    pub(crate) excludes: Vec<u8>,
    pub(crate) info_attributes: Vec<u8>,
    pub(crate) global_attributes: Vec<u8>,
    /// Once this is cancelled, a filter has only a short time to end.
    pub(crate) stop: CancellationToken,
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
        user.config = user.read_config()?;
        let global_excludes = user.read_global_file("core.excludesfile", "ignore")?;
        let info_excludes = read_settings_file(&repo.common.join("info/exclude"))?;
        user.excludes = [patterns_in(&global_excludes), patterns_in(&info_excludes)].concat();
        user.global_attributes = user.read_global_file("core.attributesfile", "attributes")?;
        user.info_attributes = read_settings_file(&repo.common.join("info/attributes"))?;
        Ok(user)
    }

    /// Lists the variables that tell git where its configuration is, or that hold some of it. A value
    /// that has nothing to do with files is made empty, since it may be a token.
    pub fn variables(environment: &Environment) -> impl Iterator<Item = (&str, &str)> {
        environment
            .iter()
            .filter(|(name, _)| name.starts_with("GIT_CONFIG_"))
            .map(move |(name, value)| {
                if may_hold_token(name, environment) {
                    (name.as_str(), "")
                } else {
                    (name.as_str(), value.as_str())
                }
            })
    }

    /// Returns a git configuration file that has the user's name and address, and nothing else.
    pub fn identity_file(&self) -> String {
        let mut file = String::from("[user]\n");
        for key in ["name", "email"] {
            if let Some(value) = self.setting(&format!("user.{key}")) {
                let escaped = value
                    .to_str_lossy()
                    .replace('\\', r"\\")
                    .replace('"', r#"\""#)
                    .replace('\n', r"\n");
                file += &format!("\t{key} = \"{escaped}\"\n");
            }
        }
        file
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str)
    }

    /// Prepares a command in the user's work tree.
    pub(crate) fn git(&self) -> Git {
        self.git_in(&self.root)
    }

    pub(crate) fn git_in(&self, folder: &Path) -> Git {
        Git::with_environment(folder, &self.environment)
    }

    /// `key` is spelled as `git config --list` spells it: in lower case, except for a subsection.
    pub(crate) fn setting(&self, key: &str) -> Option<&[u8]> {
        self.config.get(key).map(Vec::as_slice)
    }

    pub(crate) fn is_enabled(&self, key: &str) -> bool {
        let Some(value) = self.setting(key) else {
            return false;
        };
        gix::config::Boolean::try_from(value.as_bstr()).is_ok_and(|boolean| boolean.0)
    }

    pub(crate) fn ignores_case(&self) -> bool {
        self.is_enabled("core.ignorecase")
    }

    /// Where the disk has no modes of its own, every file may look executable.
    pub(crate) fn trusts_file_modes(&self) -> bool {
        self.setting("core.filemode").is_none() || self.is_enabled("core.filemode")
    }

    fn read_config(&self) -> Result<HashMap<String, Vec<u8>>> {
        let listing = self
            .git()
            .args(["config", "--list", "-z"])
            .run()
            .context("can't read your git configuration")?;
        let mut config = HashMap::new();
        for setting in listing.split_str("\0") {
            let (key, value) = setting.split_once_str("\n").unwrap_or((setting, b"true"));
            config.insert(key.to_str_lossy().into(), value.to_vec());
        }
        Ok(config)
    }

    /// Reads the file that `key` names, or else `git/NAME` in the XDG folder.
    fn read_global_file(&self, key: &str, name: &str) -> Result<Vec<u8>> {
        let path = match self.setting(key) {
            Some(b"") => None,
            Some([b'~' | b'%', ..]) => Some(self.expanded_path(key)?),
            Some(path) => Some(OsStr::from_bytes(path).into()),
            None => self.xdg_folder().map(|folder| folder.join(name)),
        };
        match path {
            Some(path) => read_settings_file(&self.root.join(path)),
            None => Ok(Vec::new()),
        }
    }

    fn expanded_path(&self, key: &str) -> Result<PathBuf> {
        let answer = self
            .git()
            .args(["config", "-z", "--path", "--get", key])
            .run()?;
        let path = answer.strip_suffix(b"\0").unwrap_or(&answer);
        Ok(OsStr::from_bytes(path).into())
    }

    fn xdg_folder(&self) -> Option<PathBuf> {
        let variable = |name: &str| self.environment.get(name).filter(|value| !value.is_empty());
        match variable("XDG_CONFIG_HOME") {
            Some(folder) => Some(Path::new(folder).join("git")),
            None => Some(Path::new(variable("HOME")?).join(".config/git")),
        }
    }
}

fn may_hold_token(variable: &str, environment: &Environment) -> bool {
    let Some(number) = variable.strip_prefix("GIT_CONFIG_VALUE_") else {
        return variable == "GIT_CONFIG_PARAMETERS";
    };
    let Some(key) = environment.get(&format!("GIT_CONFIG_KEY_{number}")) else {
        return true;
    };
    let key = key.to_lowercase();
    let concerns_files = ["core.", "filter.", "include"]
        .iter()
        .any(|section| key.starts_with(section));
    !concerns_files
}

/// Reads an ignore or attributes file. As for git, a file that is missing, forbidden, too large or not
/// a regular file holds nothing.
pub(crate) fn read_settings_file(path: &Path) -> Result<Vec<u8>> {
    const COUNTS_AS_EMPTY: [ErrorKind; 3] = [
        ErrorKind::NotFound,
        ErrorKind::NotADirectory,
        ErrorKind::PermissionDenied,
    ];
    match read_regular_file(path) {
        Err(error) if COUNTS_AS_EMPTY.contains(&error.kind()) => Ok(Vec::new()),
        result => result.with_context(|| format!("can't read {}", path.display())),
    }
}

fn read_regular_file(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = path.metadata()?;
    let mut bytes = Vec::new();
    if metadata.is_file() && metadata.len() <= MAX_FILE_BYTES {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, rustix::fs::Mode::empty())?);
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
