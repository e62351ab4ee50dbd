//! Decides whether an interactive agent may end its turn. Claude Code and Codex speak the same protocol.
//!
//! Only a turn that changed files is verified, so that a question about a half-done branch doesn't set
//! the agent to work.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gatework_core::record::{Cause, Digest, GoalState};
use gatework_core::text::clean_line;
use gatework_daemon::report::Summary;
use gatework_daemon::wire::{Failure, VerifyRequest};
use gatework_git::Repo;
use gix::bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::client::Client;
use crate::verification;

pub const START_EVENT: &str = "UserPromptSubmit";
pub const END_EVENT: &str = "Stop";
/// The agent is sent back at most this often for one prompt of its user.
const MAX_RETURNS: u32 = 3;
/// Both programs cut a longer reason short.
const MAX_REPORT_CHARACTERS: usize = 8000;
const OPENING: &str = "gatework has not accepted your work.";
const ADVICE: &str = "Mend it, without deleting, skipping or weakening a test. If you can't, or if your \
    change alters no behaviour, or if a test contradicts your task, change nothing more and tell the \
    user so. Only the user may approve the work.";

#[derive(Deserialize)]
pub struct HookEvent {
    hook_event_name: String,
    session_id: String,
    #[serde(default)]
    prompt: String,
}

/// With no field set, this lets the agent go on as it would.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HookReply {
    #[serde(skip_serializing_if = "Option::is_none")]
    decision: Option<&'static str>,
    /// The agent gets this.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// The user sees this.
    #[serde(skip_serializing_if = "Option::is_none")]
    system_message: Option<String>,
}

/// What is kept from one event of a turn to the next.
#[derive(Default, Serialize, Deserialize)]
struct Turn {
    /// This is a hash of how the files were when the agent last got to work.
    files: Option<Digest>,
    returns: u32,
    /// This says why the agent was last sent back.
    verdict: Option<String>,
}

pub async fn answer(client: &Client, event: &HookEvent) -> Result<HookReply, Failure> {
    let file = turn_file(&client.repo, &event.session_id);
    match event.hook_event_name.as_str() {
        // A program may submit gatework's own reason as a prompt, which begins no new turn.
        START_EVENT if !event.prompt.contains(OPENING) => {
            let files = Some(state_of_files(&client.repo)?);
            Turn {
                files,
                ..Turn::default()
            }
            .write(&file)?;
            Ok(HookReply::default())
        }
        END_EVENT => end_turn(client, &file).await,
        _ => Ok(HookReply::default()),
    }
}

async fn end_turn(client: &Client, file: &Path) -> Result<HookReply, Failure> {
    // If the turn's start is unknown, the work is verified.
    let stored = fs::read(file).unwrap_or_default();
    let turn: Turn = serde_json::from_slice(&stored).unwrap_or_default();
    let files = Some(state_of_files(&client.repo)?);
    if files == turn.files {
        return Ok(turn.verdict.map(HookReply::for_user).unwrap_or_default());
    }

    let goal = verification::run_quietly(client, VerifyRequest::default()).await?;
    let verdict = verdict_line(&goal);
    let can_be_mended = goal.state == GoalState::Rejected || goal.cause == Some(Cause::Unproven);
    let sends_back = can_be_mended && turn.returns < MAX_RETURNS;
    let next = Turn {
        files,
        returns: turn.returns + 1,
        verdict: Some(verdict.clone()),
    };
    next.write(file)?;
    if !sends_back {
        return Ok(HookReply::for_user(verdict));
    }
    let report = verification::verdict_text(client, &goal, false).await?;
    Ok(HookReply {
        decision: Some("block"),
        reason: Some(format!(
            "{OPENING} {ADVICE}\n\n{report:.MAX_REPORT_CHARACTERS$}"
        )),
        system_message: None,
    })
}

fn verdict_line(goal: &Summary) -> String {
    let verdict = match &goal.reason {
        Some(reason) => format!("has not accepted this work: {}", clean_line(reason)),
        None => format!("has {} this work", goal.state.name()),
    };
    format!("gatework {verdict}. See `gatework report {}`.", goal.id)
}

impl HookReply {
    pub fn for_user(message: String) -> Self {
        Self {
            system_message: Some(message),
            ..Self::default()
        }
    }
}

impl Turn {
    fn write(&self, file: &Path) -> Result<()> {
        super::replace_file(file, &serde_json::to_string(self)?)
    }
}

/// Sessions share a few files, so that those don't pile up. At worst, one more turn is verified.
fn turn_file(repo: &Repo, session: &str) -> PathBuf {
    let name = format!("{:.2}", Digest::of([session]).short());
    repo.common.join("gatework-turns").join(name)
}

/// Hashes the commit, and when each uncommitted file last changed.
fn state_of_files(repo: &Repo) -> Result<Digest> {
    let (commit, _) = repo.resolve("HEAD")?.context("HEAD names no commit")?;
    let mut parts = vec![commit.to_string()];
    for path in repo.uncommitted()? {
        let metadata = repo.root.join(path.to_path_lossy()).symlink_metadata().ok();
        let changed = metadata.map(|metadata| (metadata.ctime(), metadata.ctime_nsec()));
        parts.push(format!("{} {changed:?}", path.as_bstr()));
    }
    Ok(Digest::of(parts))
}
