//! The exchange files of a call, through which an agent gets its brief and hands back what is not
//! part of its workspace.

use std::fs;
use std::path::{Path, PathBuf};

use gatework_core::environment::Environment;
use gatework_core::pipeline::delegation::MAX_PLAN_BYTES;
use gatework_core::record::Handoff;
use gatework_core::secrets::Secrets;
use gatework_core::text::decode;

use super::folder::read_file;
use super::{CALL_VARIABLE, CallFolder, handoff};

/// This file lies beside the exchange files once the agent has found the board unreachable.
const LOST_DAEMON_FILE: &str = "lost-daemon";

/// A file beside the workspace that an agent reads or writes.
#[derive(Clone, Copy, PartialEq)]
pub enum ExchangeFile {
    Brief,
    Diff,
    Handoff,
    Plan,
    Usage,
    Verdict,
}

impl ExchangeFile {
    /// The variable that gives the agent the file's path.
    fn variable(self) -> &'static str {
        match self {
            Self::Brief => "GATEWORK_BRIEF",
            Self::Diff => "GATEWORK_DIFF",
            Self::Handoff => "GATEWORK_HANDOFF",
            Self::Plan => "GATEWORK_PLAN",
            Self::Usage => "GATEWORK_USAGE",
            Self::Verdict => "GATEWORK_VERDICT",
        }
    }

    fn file_name(self) -> &'static str {
        match self {
            Self::Brief => "brief.md",
            Self::Diff => "diff",
            Self::Handoff => "handoff.json",
            Self::Plan => "plan.yaml",
            Self::Usage => "usage.json",
            Self::Verdict => "verdict.json",
        }
    }
}

impl CallFolder {
    pub fn exchange_file(&self, file: ExchangeFile) -> PathBuf {
        self.exchange_folder().join(file.file_name())
    }

    /// The variables that name these files and the two that every agent has, and the variable that
    /// marks the call's processes.
    pub fn variables(&self, files: &[ExchangeFile]) -> Environment {
        let mut variables = Environment::from([(CALL_VARIABLE.into(), self.process_label())]);
        for &file in [ExchangeFile::Brief, ExchangeFile::Usage]
            .iter()
            .chain(files)
        {
            let path = self.exchange_file(file).display().to_string();
            variables.insert(file.variable().into(), path);
        }
        variables
    }

    /// The last section of a brief, which spells out the paths. A model's file tools expand no
    /// variable, and a conversation that goes on remembers the paths of an earlier call.
    pub fn directions(&self, files: &[ExchangeFile]) -> String {
        let mut text = String::from(
            "\n## Where things are\n\n\
             These replace any paths from earlier. Nobody reads your replies as you work.\n\n",
        );
        text += &format!("- Your working folder is {}\n", self.workspace().display());
        for &file in files {
            text += &format!(
                "- `${}` is {}\n",
                file.variable(),
                self.exchange_file(file).display()
            );
        }
        // A login shell may reset the PATH.
        if files.contains(&ExchangeFile::Handoff) {
            text += &format!("- `gatework` is {}\n", self.gatework().display());
        }
        text
    }

    /// Returns `None` if the agent wrote no handoff. The error completes "a handoff is required,
    /// but …".
    pub fn handoff(&self, secrets: &Secrets) -> Option<Result<Handoff, String>> {
        let bytes = self.written(ExchangeFile::Handoff, handoff::MAX_BYTES)?;
        Some(bytes.and_then(|bytes| handoff::parse(&bytes, secrets)))
    }

    /// The error completes "its plan can't be used: …".
    pub fn plan(&self) -> Result<String, String> {
        let Some(bytes) = self.written(ExchangeFile::Plan, MAX_PLAN_BYTES) else {
            return Err("none was written to $GATEWORK_PLAN".into());
        };
        Ok(handoff::unfenced(&decode(&bytes?).strict()?).into())
    }

    /// Reads a file that the agent wrote. Returns `None` if there is no such file.
    pub(super) fn written(
        &self,
        file: ExchangeFile,
        limit: usize,
    ) -> Option<Result<Vec<u8>, String>> {
        let path = self.exchange_file(file);
        path.symlink_metadata().ok()?;
        Some(match read_file(&path, limit + 1) {
            Ok(bytes) if bytes.len() <= limit => Ok(bytes),
            Ok(_) => Err(format!(
                "it is larger than the limit of {} KiB",
                limit >> 10
            )),
            Err(_) => Err("it is not a readable file".into()),
        })
    }

    /// Whether the agent called [`note_lost_daemon`].
    pub fn has_lost_daemon(&self) -> bool {
        self.exchange_folder().join(LOST_DAEMON_FILE).exists()
    }
}

/// An agent's own `gatework` calls this when the board doesn't answer.
pub fn note_lost_daemon() {
    if let Some(brief) = std::env::var_os(ExchangeFile::Brief.variable()) {
        let _ = fs::write(Path::new(&brief).with_file_name(LOST_DAEMON_FILE), "");
    }
}
