//! How the proxy of a remote agent tells the supervisor that the agent is not to blame for a failure.
//! It does so in a file, since the agent could write anything to the output.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::CallFolder;

/// Why a remote command's exit says nothing about the agent's work.
#[derive(Serialize, Deserialize)]
pub struct RemoteFailure {
    #[serde(rename = "why")]
    pub reason: String,
    /// Whether the command may fare better in a new container.
    #[serde(rename = "may_pass")]
    pub is_transient: bool,
}

impl RemoteFailure {
    pub fn read(folder: &CallFolder) -> Option<Self> {
        let bytes = fs::read(file(folder)).ok()?;
        let half_written = |_| Self {
            reason: "the disk is full".into(),
            is_transient: false,
        };
        Some(serde_json::from_slice(&bytes).unwrap_or_else(half_written))
    }

    pub fn write(&self, folder: &CallFolder) -> Result<()> {
        Ok(fs::write(file(folder), serde_json::to_vec(self)?)?)
    }

    pub fn clear(folder: &CallFolder) -> Result<()> {
        Ok(fs::remove_file(file(folder))?)
    }
}

fn file(folder: &CallFolder) -> PathBuf {
    folder.0.join("mishap.json")
}
