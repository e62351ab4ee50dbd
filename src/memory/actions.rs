//! What people and agents can do with entries, and what only a gate can.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::entry::Deed;
use super::search::overlap;
use super::store::get;
use super::text::particulars;
use super::{Entry, Hit, Mind, Status, Voice};
use crate::store::Secrets;

pub const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_HITS: usize = 1000;
/// Two problems are one from this likeness on, and two solutions from this overlap.
const SAME_PROBLEM: f32 = 0.85;
const SAME_SOLUTION: f32 = 0.85;
/// Past this many events, a repetition is no longer noted.
const MAX_HISTORY: usize = 200;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
#[schema(as = MemoryRequest)]
pub enum Request {
    Search { text: String, limit: Option<usize> },
    Show { id: String },
    Add { problem: String, solution: Option<String> },
    Answer { id: String, solution: String },
    Confirm { id: String, why: Option<String> },
    Refute { id: String, why: Option<String> },
    Refine { id: String, problem: Option<String>, solution: Option<String> },
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
#[schema(as = MemoryReply)]
pub enum Reply {
    /// `by` is `meaning`, or `words` where there is no model.
    Hits { hits: Vec<Hit>, by: String },
    Entry {
        #[serde(flatten)]
        entry: Entry,
        status: Status,
        /// Whether what was added was there already.
        merged: bool,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum Objection {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0:#}")]
    Trouble(#[from] anyhow::Error),
}

impl Request {
    /// With each text masked, if they are all within the limits.
    pub fn checked(mut self, secrets: &Secrets) -> Result<Self, Objection> {
        let (needed, optional): (Option<&mut String>, Vec<&mut Option<String>>) = match &mut self {
            Self::Search { limit: Some(limit), .. } if !(1..=MAX_HITS).contains(limit) => {
                return Err(Objection::Invalid(format!("the limit is 1 to {MAX_HITS}")));
            }
            Self::Refine { problem: None, solution: None, .. } => {
                return Err(Objection::Invalid(
                    "give a better problem, a better solution or both".into(),
                ));
            }
            Self::Search { .. } | Self::Show { .. } => (None, Vec::new()),
            Self::Add { problem, solution } => (Some(problem), vec![solution]),
            Self::Answer { solution, .. } => (Some(solution), Vec::new()),
            Self::Confirm { why, .. } | Self::Refute { why, .. } => (None, vec![why]),
            Self::Refine { problem, solution, .. } => (None, vec![problem, solution]),
        };
        for text in needed.into_iter().chain(optional.into_iter().flatten()) {
            if let Some(problem) = text_problem(text) {
                return Err(Objection::Invalid(format!("a text {problem}")));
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

impl Mind {
    pub async fn act(&self, by: &Voice, request: Request) -> Result<Reply, Objection> {
        let (entry, merged) = match request {
            Request::Search { text, limit } => {
                let by = if self.model.is_some() { "meaning" } else { "words" }.into();
                return Ok(Reply::Hits { hits: self.search(&text, limit.unwrap_or(5)).await?, by });
            }
            Request::Add { problem, solution } => self.add(by, problem, solution, false).await?,
            Request::Show { id } => (self.edit(&id, Ok).await?, false),
            Request::Answer { id, solution } => {
                (self.edit(&id, |entry| Ok(answered(entry, by, solution))).await?, false)
            }
            Request::Confirm { id, why } => {
                (self.edit(&id, |entry| voted(entry, Deed::Confirmed, by, why)).await?, false)
            }
            Request::Refute { id, why } => {
                (self.edit(&id, |entry| voted(entry, Deed::Refuted, by, why)).await?, false)
            }
            Request::Refine { id, problem, solution } => {
                (self.edit(&id, |entry| refined(entry, by, problem, solution)).await?, false)
            }
        };
        Ok(Reply::Entry { status: entry.status(), entry, merged })
    }

    async fn edit(
        &self,
        id: &str,
        edit: impl FnOnce(Entry) -> Result<Entry, Objection>,
    ) -> Result<Entry, Objection> {
        let mut change = self.memory.change().await?;
        let (_, old) = get(&mut change.transaction, id)
            .await?
            .ok_or_else(|| Objection::Invalid(format!("there is no entry `{id:.200}`")))?;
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
        by: &Voice,
        problem: String,
        solution: Option<String>,
        is_verified: bool,
    ) -> Result<(Entry, bool)> {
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
            Some(hit) => get(&mut change.transaction, &hit.id).await?.map(|(_, entry)| entry),
            None => None,
        };
        let merged = old.is_some();
        let mut entry = match (old, solution) {
            (None, solution) => Entry::new(problem, solution, by),
            (Some(old), Some(solution)) if old.solution.is_none() => answered(old, by, solution),
            // A gate vouches only for the very text that it saw.
            (Some(old), Some(solution))
                if is_verified
                    && old.status() != Status::Verified
                    && old.solution.as_ref() != Some(&solution) =>
            {
                replaced(old, by, None, Some(solution))
            }
            (Some(old), Some(_))
                if !is_verified && !old.is_answer_of(by) && old.history.len() < MAX_HISTORY =>
            {
                old.with(Deed::Repeated, by, None)
            }
            (Some(old), _) => old,
        };
        let has_vouched = entry.status() == Status::Verified
            && entry.history.iter().any(|event| event.deed == Deed::Verified && event.by == *by);
        if is_verified && !has_vouched && entry.history.len() < MAX_HISTORY {
            entry = entry.with(Deed::Verified, by, None);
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
fn answered(entry: Entry, by: &Voice, solution: String) -> Entry {
    match &entry.solution {
        Some(old) if is_same_solution(old, &solution) => entry,
        Some(_) => Entry::new(entry.problem, Some(solution), by),
        None => Entry { solution: Some(solution), ..entry }.with(Deed::Answered, by, None),
    }
}

fn voted(entry: Entry, deed: Deed, by: &Voice, why: Option<String>) -> Result<Entry, Objection> {
    let is_said = entry
        .history
        .last()
        .is_some_and(|last| last.deed == deed && last.by.is_same(by) && last.text == why);
    match deed {
        _ if entry.solution.is_none() => {
            Err(Objection::Refused(format!("{} has no solution yet; `answer` it", entry.id)))
        }
        Deed::Confirmed if entry.is_answer_of(by) => {
            Err(Objection::Refused("this solution is your own, so another must confirm it".into()))
        }
        _ if is_said => Ok(entry),
        _ => Ok(entry.with(deed, by, why)),
    }
}

/// What was vouched for stays as it is, and the new text is an entry of its own.
fn refined(
    entry: Entry,
    by: &Voice,
    problem: Option<String>,
    solution: Option<String>,
) -> Result<Entry, Objection> {
    let is_kept = solution
        .as_ref()
        .zip(entry.solution.as_ref())
        .is_none_or(|(new, old)| is_same_solution(new, old));
    match entry.status() {
        Status::Verified | Status::Confirmed => {
            Ok(Entry::new(problem.unwrap_or(entry.problem), solution.or(entry.solution), by))
        }
        Status::Refuted if is_kept && by.agent.is_some() => {
            Err(Objection::Refused("this solution is refuted; give another".into()))
        }
        _ => Ok(replaced(entry, by, problem, solution)),
    }
}

/// The old text goes into the history, and what was said of it no longer counts.
pub(super) fn replaced(
    mut entry: Entry,
    by: &Voice,
    problem: Option<String>,
    solution: Option<String>,
) -> Entry {
    let old_problem = problem.map(|problem| std::mem::replace(&mut entry.problem, problem));
    let old_solution = solution.and_then(|solution| entry.solution.replace(solution));
    let old = Vec::from_iter(old_problem.into_iter().chain(old_solution)).join("\n\n");
    let deed = if entry.solution.is_some() { Deed::Answered } else { Deed::Asked };
    entry.with(deed, by, Some(old).filter(|old| !old.is_empty()))
}
