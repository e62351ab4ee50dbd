//! What people and agents can do with entries, and what only a gate can.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::entry::MemoryAction;
use super::search::overlap;
use super::store::get;
use super::text::particulars;
use super::{EntryStatus, Hit, MemoryAuthor, MemoryEntry, MemoryWithModel};
use gatework_core::secrets::Secrets;

pub const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_HITS: usize = 1000;
/// Two problems are one from this likeness on, and two solutions from this overlap.
const SAME_PROBLEM: f32 = 0.85;
const SAME_SOLUTION: f32 = 0.85;
/// Past this many events, a repetition is no longer noted.
const MAX_HISTORY: usize = 200;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
pub enum MemoryRequest {
    Search {
        text: String,
        limit: Option<usize>,
    },
    Show {
        id: String,
    },
    Add {
        problem: String,
        solution: Option<String>,
    },
    Answer {
        id: String,
        solution: String,
    },
    Confirm {
        id: String,
        why: Option<String>,
    },
    Refute {
        id: String,
        why: Option<String>,
    },
    Refine {
        id: String,
        problem: Option<String>,
        solution: Option<String>,
    },
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum MemoryReply {
    /// `by` is `meaning`, or `words` where there is no model.
    Hits { hits: Vec<Hit>, by: String },
    Entry {
        #[serde(flatten)]
        entry: MemoryEntry,
        status: EntryStatus,
        /// Whether what was added was there already.
        merged: bool,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0:#}")]
    Trouble(#[from] anyhow::Error),
}

impl MemoryRequest {
    /// With each text masked, if they are all within the limits.
    pub fn checked(mut self, secrets: &Secrets) -> Result<Self, MemoryError> {
        let (needed, optional): (Option<&mut String>, Vec<&mut Option<String>>) = match &mut self {
            Self::Search {
                limit: Some(limit), ..
            } if !(1..=MAX_HITS).contains(limit) => {
                return Err(MemoryError::Invalid(format!(
                    "the limit is 1 to {MAX_HITS}"
                )));
            }
            Self::Refine {
                problem: None,
                solution: None,
                ..
            } => {
                return Err(MemoryError::Invalid(
                    "give a better problem, a better solution or both".into(),
                ));
            }
            Self::Search { .. } | Self::Show { .. } => (None, Vec::new()),
            Self::Add { problem, solution } => (Some(problem), vec![solution]),
            Self::Answer { solution, .. } => (Some(solution), Vec::new()),
            Self::Confirm { why, .. } | Self::Refute { why, .. } => (None, vec![why]),
            Self::Refine {
                problem, solution, ..
            } => (None, vec![problem, solution]),
        };
        for text in needed.into_iter().chain(optional.into_iter().flatten()) {
            if let Some(problem) = text_problem(text) {
                return Err(MemoryError::Invalid(format!("a text {problem}")));
            }
            *text = secrets.mask(text);
        }
        Ok(self)
    }
}

pub(super) fn text_problem(text: &str) -> Option<String> {
    match text.len() {
        _ if text.trim().is_empty() => Some("is empty".into()),
        bytes => (bytes > MAX_TEXT_BYTES)
            .then(|| format!("is past the limit of {} KiB", MAX_TEXT_BYTES >> 10)),
    }
}

impl MemoryWithModel {
    pub async fn act(
        &self,
        by: &MemoryAuthor,
        request: MemoryRequest,
    ) -> Result<MemoryReply, MemoryError> {
        let (entry, merged) = match request {
            MemoryRequest::Search { text, limit } => {
                let by = if self.model.is_some() {
                    "meaning"
                } else {
                    "words"
                }
                .into();
                return Ok(MemoryReply::Hits {
                    hits: self.search(&text, limit.unwrap_or(5)).await?,
                    by,
                });
            }
            MemoryRequest::Add { problem, solution } => {
                self.add(by, problem, solution, false).await?
            }
            MemoryRequest::Show { id } => (self.edit(&id, Ok).await?, false),
            MemoryRequest::Answer { id, solution } => (
                self.edit(&id, |entry| Ok(answered(entry, by, solution)))
                    .await?,
                false,
            ),
            MemoryRequest::Confirm { id, why } => (
                self.edit(&id, |entry| voted(entry, MemoryAction::Confirmed, by, why))
                    .await?,
                false,
            ),
            MemoryRequest::Refute { id, why } => (
                self.edit(&id, |entry| voted(entry, MemoryAction::Refuted, by, why))
                    .await?,
                false,
            ),
            MemoryRequest::Refine {
                id,
                problem,
                solution,
            } => (
                self.edit(&id, |entry| refined(entry, by, problem, solution))
                    .await?,
                false,
            ),
        };
        Ok(MemoryReply::Entry {
            status: entry.status(),
            entry,
            merged,
        })
    }

    async fn edit(
        &self,
        id: &str,
        edit: impl FnOnce(MemoryEntry) -> Result<MemoryEntry, MemoryError>,
    ) -> Result<MemoryEntry, MemoryError> {
        let mut change = self.memory.change().await?;
        let (_, old) = get(&mut change.transaction, id)
            .await?
            .ok_or_else(|| MemoryError::Invalid(format!("there is no entry `{id:.200}`")))?;
        let new = edit(old.clone())?;
        if new != old {
            change.put(&new).await?;
            change.commit().await?;
            self.embed(1).await?;
        }
        Ok(new)
    }

    /// Returns the entry, and whether it merged with one that was there. Only a gate's word may
    /// come with `is_verified`.
    pub async fn add(
        &self,
        by: &MemoryAuthor,
        problem: String,
        solution: Option<String>,
        is_verified: bool,
    ) -> Result<(MemoryEntry, bool)> {
        // Locked first, so that two processes with the same news make one entry.
        let mut change = self.memory.change().await?;
        let same = self
            .search(&problem, 20)
            .await?
            .into_iter()
            .filter(|hit| {
                hit.likeness >= SAME_PROBLEM && particulars(&hit.problem) == particulars(&problem)
            })
            .find(|hit| {
                solution
                    .as_ref()
                    .zip(hit.solution.as_ref())
                    .is_none_or(|(own, theirs)| is_same_solution(own, theirs))
            });
        let old = match same {
            Some(hit) => get(&mut change.transaction, &hit.id)
                .await?
                .map(|(_, entry)| entry),
            None => None,
        };
        let merged = old.is_some();
        let mut entry = match (old, solution) {
            (None, solution) => MemoryEntry::new(problem, solution, by),
            (Some(old), Some(solution)) if old.solution.is_none() => answered(old, by, solution),
            // A gate vouches only for the very text that it saw.
            (Some(old), Some(solution))
                if is_verified
                    && old.status() != EntryStatus::Verified
                    && old.solution.as_ref() != Some(&solution) =>
            {
                replaced(old, by, None, Some(solution))
            }
            (Some(old), Some(_))
                if !is_verified && !old.is_answer_of(by) && old.history.len() < MAX_HISTORY =>
            {
                old.with(MemoryAction::Repeated, by, None)
            }
            (Some(old), _) => old,
        };
        let has_vouched = entry.status() == EntryStatus::Verified
            && entry
                .history
                .iter()
                .any(|event| event.deed == MemoryAction::Verified && event.by == *by);
        if is_verified && !has_vouched && entry.history.len() < MAX_HISTORY {
            entry = entry.with(MemoryAction::Verified, by, None);
        }
        change.put(&entry).await?;
        change.commit().await?;
        self.embed(1).await?;
        Ok((entry, merged))
    }
}

fn is_same_solution(a: &str, b: &str) -> bool {
    a == b || overlap(a, b) >= SAME_SOLUTION && particulars(a) == particulars(b)
}

/// A second answer is an entry of its own.
fn answered(entry: MemoryEntry, by: &MemoryAuthor, solution: String) -> MemoryEntry {
    match &entry.solution {
        Some(old) if is_same_solution(old, &solution) => entry,
        Some(_) => MemoryEntry::new(entry.problem, Some(solution), by),
        None => MemoryEntry {
            solution: Some(solution),
            ..entry
        }
        .with(MemoryAction::Answered, by, None),
    }
}

fn voted(
    entry: MemoryEntry,
    deed: MemoryAction,
    by: &MemoryAuthor,
    why: Option<String>,
) -> Result<MemoryEntry, MemoryError> {
    let is_said = entry
        .history
        .last()
        .is_some_and(|last| last.deed == deed && last.by.is_same(by) && last.text == why);
    match deed {
        _ if entry.solution.is_none() => Err(MemoryError::Refused(format!(
            "{} has no solution yet; `answer` it",
            entry.id
        ))),
        MemoryAction::Confirmed if entry.is_answer_of(by) => Err(MemoryError::Refused(
            "this solution is your own, so another must confirm it".into(),
        )),
        _ if is_said => Ok(entry),
        _ => Ok(entry.with(deed, by, why)),
    }
}

/// What was vouched for stays as it is, and the new text is an entry of its own.
fn refined(
    entry: MemoryEntry,
    by: &MemoryAuthor,
    problem: Option<String>,
    solution: Option<String>,
) -> Result<MemoryEntry, MemoryError> {
    let is_kept = solution
        .as_ref()
        .zip(entry.solution.as_ref())
        .is_none_or(|(new, old)| is_same_solution(new, old));
    match entry.status() {
        EntryStatus::Verified | EntryStatus::Confirmed => Ok(MemoryEntry::new(
            problem.unwrap_or(entry.problem),
            solution.or(entry.solution),
            by,
        )),
        EntryStatus::Refuted if is_kept && by.agent.is_some() => Err(MemoryError::Refused(
            "this solution is refuted; give another".into(),
        )),
        _ => Ok(replaced(entry, by, problem, solution)),
    }
}

/// The old text goes into the history, and what was said of it no longer counts.
pub(super) fn replaced(
    mut entry: MemoryEntry,
    by: &MemoryAuthor,
    problem: Option<String>,
    solution: Option<String>,
) -> MemoryEntry {
    let old_problem = problem.map(|problem| std::mem::replace(&mut entry.problem, problem));
    let old_solution = solution.and_then(|solution| entry.solution.replace(solution));
    let old = Vec::from_iter(old_problem.into_iter().chain(old_solution)).join("\n\n");
    let deed = if entry.solution.is_some() {
        MemoryAction::Answered
    } else {
        MemoryAction::Asked
    };
    entry.with(deed, by, Some(old).filter(|old| !old.is_empty()))
}
