//! Installs and removes the hooks that have an interactive agent or a push answer to `gatework verify`.
//!
//! Each hook only calls `gatework hook run`, so an upgrade needs no new hook.

mod agent_settings;
mod pre_push;
pub mod turn;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use gatework_core::text::shell_word;
use gatework_daemon::wire::Failure;
use gatework_git::{Repo, write_atomically};
use serde::Serialize;

use crate::own_program::lasting_name;

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Hook {
    Claude,
    Codex,
    PrePush,
}

#[derive(Serialize)]
pub struct HookChange {
    pub hook: Hook,
    /// The path starts at the root of the work tree, unless the file lies outside.
    pub file: PathBuf,
    /// This is false if the hook was already as it should be.
    pub changed: bool,
}

impl Hook {
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::PrePush => "pre-push",
        }
    }

    pub fn install(self, repo: &Repo) -> Result<HookChange, Failure> {
        let command = format!("{} {}", shell_word(&lasting_name()?), self.arguments());
        let changed = match self.settings_file() {
            Some(file) => agent_settings::install(repo, file, self, &command)?,
            None => pre_push::install(repo, &command)?,
        };
        Ok(self.change(repo, changed))
    }

    pub fn remove(self, repo: &Repo) -> Result<HookChange, Failure> {
        let changed = match self.settings_file() {
            Some(file) => agent_settings::remove(repo, file, self)?,
            None => pre_push::remove(repo)?,
        };
        Ok(self.change(repo, changed))
    }

    pub fn settings_file(self) -> Option<&'static str> {
        match self {
            Self::Claude => Some(".claude/settings.local.json"),
            Self::Codex => Some(".codex/hooks.json"),
            Self::PrePush => None,
        }
    }

    fn arguments(self) -> String {
        format!("hook run {}", self.name())
    }

    fn change(self, repo: &Repo, changed: bool) -> HookChange {
        let file = self
            .settings_file()
            .map_or_else(|| pre_push::file(repo), Into::into);
        let file = file.strip_prefix(&repo.root).unwrap_or(&file).into();
        HookChange {
            hook: self,
            file,
            changed,
        }
    }
}

fn read_if_there(file: &Path) -> Result<Option<Vec<u8>>> {
    match std::fs::read(file) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("can't read {}", file.display())),
    }
}

/// Writes a file of the user's in one step. It keeps its permissions, and a symlink to it stays one.
fn replace_file(file: &Path, text: &str) -> Result<()> {
    let file = file.canonicalize().unwrap_or(file.into());
    write_atomically(&file, text.as_bytes())
}
