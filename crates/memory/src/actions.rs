//! Carries out what people and agents ask of entries, and what only a gate may do: verify one.

use anyhow::Result;

use crate::term_weights::word_similarity;
use crate::text::significant_details;
use crate::{
    EntryStatus, Hit, MemoryAction, MemoryAuthor, MemoryEntry, MemoryError, MemoryReply,
    MemoryRequest, MemoryWithModel,
};

const DEFAULT_HITS: usize = 5;
/// A new problem is compared with this many of the nearest ones.
const DUPLICATE_CANDIDATES: usize = 20;
/// Two problems can count as one from this similarity on.
const SAME_PROBLEM: f32 = 0.85;
/// Two solutions can count as one from this similarity of their words on.
const SAME_SOLUTION: f32 = 0.85;
/// Past this many events, a repetition is no longer recorded.
const MAX_HISTORY: usize = 200;

impl MemoryWithModel {
    pub async fn act(
        &self,
        by: &MemoryAuthor,
        request: MemoryRequest,
    ) -> Result<MemoryReply, MemoryError> {
        match request {
            MemoryRequest::Search { text, limit } => {
                let hits = self.search(&text, limit.unwrap_or(DEFAULT_HITS)).await?;
                let by = match self.model {
                    Some(_) => "meaning".into(),
                    None => "words".into(),
                };
                Ok(MemoryReply::Hits { hits, by })
            }
            MemoryRequest::Add { problem, solution } => {
                let (entry, merged) = self.add(by, problem, solution, false).await?;
                Ok(self.entry_reply(entry, merged))
            }
            MemoryRequest::Show { id } => self.update(by, &id, Ok).await,
            MemoryRequest::Answer { id, solution } => {
                let edit = |entry| Ok(answer(entry, by, solution));
                self.update(by, &id, edit).await
            }
            MemoryRequest::Confirm { id, why } => {
                let edit = |entry| vote(entry, MemoryAction::Confirmed, by, why);
                self.update(by, &id, edit).await
            }
            MemoryRequest::Refute { id, why } => {
                let edit = |entry| vote(entry, MemoryAction::Refuted, by, why);
                self.update(by, &id, edit).await
            }
            MemoryRequest::Refine {
                id,
                problem,
                solution,
            } => {
                let edit = |entry| refine(entry, by, problem, solution);
                self.update(by, &id, edit).await
            }
        }
    }

    /// Stores what `edit` makes of an entry. That may be a new entry, beside the old one.
    async fn update(
        &self,
        by: &MemoryAuthor,
        id: &str,
        edit: impl FnOnce(MemoryEntry) -> Result<MemoryEntry, MemoryError>,
    ) -> Result<MemoryReply, MemoryError> {
        let mut transaction = self.memory.begin_write().await?;
        let is_in_scope = |entry: &MemoryEntry| {
            self.limiting_scope()
                .is_none_or(|scope| scope.includes(entry))
        };
        let Some(old) = transaction.entry(id).await?.filter(is_in_scope) else {
            let message = format!("there is no entry `{id:.200}`");
            return Err(MemoryError::Invalid(message));
        };
        let new = self.kept_in_scope(by, Some(&old), edit(old.clone())?);
        if new != old {
            transaction.put(&new).await?;
            transaction.commit().await?;
            self.embed(1).await?;
        }
        Ok(self.entry_reply(new, false))
    }

    /// Returns the entry, and whether it was merged with one that was there. `is_verified` may be set
    /// only for a solution that a gate has passed.
    pub async fn add(
        &self,
        by: &MemoryAuthor,
        problem: String,
        solution: Option<String>,
        is_verified: bool,
    ) -> Result<(MemoryEntry, bool)> {
        // The lock is taken before the search, so that two processes that add the same make one entry.
        let mut transaction = self.memory.begin_write().await?;
        let existing = match self.find_duplicate(&problem, solution.as_deref()).await? {
            Some(hit) => transaction.entry(&hit.id).await?,
            None => None,
        };

        let is_from_person = by.is_person() && solution.is_some();
        let entry = match (existing.clone(), solution) {
            (None, solution) => MemoryEntry::new(problem, solution, by),
            (Some(entry), None) => entry,
            (Some(entry), Some(solution)) => merge_solution(entry, by, solution, is_verified),
        };
        let mut entry = self.kept_in_scope(by, existing.as_ref(), entry);
        if is_from_person {
            entry.share();
        }
        if is_verified && !entry.is_verified_by(by) && entry.history.len() < MAX_HISTORY {
            entry.record(MemoryAction::Verified, by, None);
        }
        transaction.put(&entry).await?;
        transaction.commit().await?;
        self.embed(1).await?;
        let merged = existing.is_some_and(|existing| existing.id == entry.id);
        Ok((entry, merged))
    }

    /// Makes the text that an agent has just written its repository's. A solution that was for all
    /// stays as it was, and the agent's text becomes an entry of its own.
    fn kept_in_scope(
        &self,
        by: &MemoryAuthor,
        old: Option<&MemoryEntry>,
        mut new: MemoryEntry,
    ) -> MemoryEntry {
        let Some(scope) = &self.scope else {
            return new;
        };
        if let Some(old) = old.filter(|old| old.id == new.id) {
            if old.problem == new.problem && old.solution == new.solution {
                return new;
            }
            if old.solution.is_some() && old.confining_writer().is_none() && !self.finds_all {
                new = MemoryEntry::new(new.problem, new.solution, by);
            }
        }
        new.repository_marks = scope.marks.clone();
        new.is_shared = false;
        new
    }

    fn entry_reply(&self, entry: MemoryEntry, merged: bool) -> MemoryReply {
        let entry = match self.limiting_scope() {
            Some(scope) => scope.without_foreign_texts(entry),
            None => entry,
        };
        MemoryReply::Entry {
            status: entry.status(),
            entry: entry.into(),
            merged,
        }
    }

    /// Finds an entry with the same problem, unless it has a different solution.
    async fn find_duplicate(&self, problem: &str, solution: Option<&str>) -> Result<Option<Hit>> {
        for hit in self.search(problem, DUPLICATE_CANDIDATES).await? {
            let is_same_problem = hit.similarity >= SAME_PROBLEM
                && significant_details(&hit.problem) == significant_details(problem);
            if is_same_problem && !are_different_solutions(solution, hit.solution.as_deref()) {
                return Ok(Some(hit));
            }
        }
        Ok(None)
    }
}

/// Adds a solution to an entry that has none, or one that is nearly the same.
fn merge_solution(
    mut entry: MemoryEntry,
    by: &MemoryAuthor,
    solution: String,
    is_verified: bool,
) -> MemoryEntry {
    let Some(current) = &entry.solution else {
        return answer(entry, by, solution);
    };
    if is_verified {
        // A gate vouches only for the very text that it saw.
        if entry.status() != EntryStatus::Verified && *current != solution {
            entry.replace_text(by, None, Some(solution));
        }
    } else if !entry.is_answer_of(by) && entry.history.len() < MAX_HISTORY {
        entry.record(MemoryAction::Repeated, by, None);
    }
    entry
}

/// A second, different answer becomes an entry of its own.
fn answer(mut entry: MemoryEntry, by: &MemoryAuthor, solution: String) -> MemoryEntry {
    match &entry.solution {
        Some(current) if is_same_solution(current, &solution) => entry,
        Some(_) => MemoryEntry::new(entry.problem, Some(solution), by),
        None => {
            entry.solution = Some(solution);
            entry.record(MemoryAction::Answered, by, None);
            entry
        }
    }
}

fn vote(
    mut entry: MemoryEntry,
    action: MemoryAction,
    by: &MemoryAuthor,
    why: Option<String>,
) -> Result<MemoryEntry, MemoryError> {
    if entry.solution.is_none() {
        let reason = format!("{} has no solution yet; `answer` it", entry.id);
        return Err(MemoryError::Refused(reason));
    }
    if action == MemoryAction::Confirmed && entry.is_answer_of(by) {
        let reason = "this solution is your own, so another must confirm it";
        return Err(MemoryError::Refused(reason.into()));
    }
    let repeats_last_event = entry
        .history
        .last()
        .is_some_and(|last| last.action == action && last.by.is_same(by) && last.text == why);
    if !repeats_last_event {
        entry.record(action, by, why);
    }
    Ok(entry)
}

/// A verified or confirmed entry stays as it is, and the new text becomes an entry of its own.
fn refine(
    mut entry: MemoryEntry,
    by: &MemoryAuthor,
    problem: Option<String>,
    solution: Option<String>,
) -> Result<MemoryEntry, MemoryError> {
    let status = entry.status();
    if matches!(status, EntryStatus::Verified | EntryStatus::Confirmed) {
        let problem = problem.unwrap_or(entry.problem);
        return Ok(MemoryEntry::new(problem, solution.or(entry.solution), by));
    }
    let keeps_solution = !are_different_solutions(solution.as_deref(), entry.solution.as_deref());
    if status == EntryStatus::Refuted && keeps_solution && !by.is_person() {
        let reason = "this solution is refuted; give another";
        return Err(MemoryError::Refused(reason.into()));
    }
    entry.replace_text(by, problem, solution);
    Ok(entry)
}

/// A missing solution differs from no other.
fn are_different_solutions(a: Option<&str>, b: Option<&str>) -> bool {
    match (a, b) {
        (Some(a), Some(b)) => !is_same_solution(a, b),
        _ => false,
    }
}

fn is_same_solution(a: &str, b: &str) -> bool {
    if a == b {
        return true;
    }
    word_similarity(a, b) >= SAME_SOLUTION && significant_details(a) == significant_details(b)
}
