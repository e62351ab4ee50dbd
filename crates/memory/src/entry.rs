//! Defines an entry: one problem, one solution, and who said what of it. Its JSON is the stored format.

use std::fmt;

use gatework_core::clock::now;
use gatework_core::record::Digest;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const ID_CHARS: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryEntry {
    pub id: String,
    pub problem: String,
    pub solution: Option<String>,
    /// The oldest event comes first. The list is empty for an entry that was imported without a history.
    pub history: Vec<EntryEvent>,
    /// These are the marks of the repository whose agent last wrote the text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repository_marks: Vec<String>,
    /// A person has made an agent's entry one for all repositories.
    #[serde(default, rename = "shared", skip_serializing_if = "std::ops::Not::not")]
    pub is_shared: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EntryEvent {
    #[serde(rename = "deed")]
    pub action: MemoryAction,
    pub by: MemoryAuthor,
    pub time: u64,
    /// This is a vote's reason, or the text that the event replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Deed)]
pub enum MemoryAction {
    Asked,
    /// The solution as it stands is this one's.
    Answered,
    /// The same was posted again.
    Repeated,
    /// A gate failed with the problem, and passed with the solution.
    Verified,
    Confirmed,
    Refuted,
}

/// Says who did something. An author without an `agent` is a person.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryAuthor {
    pub agent: Option<String>,
    pub model: Option<String>,
    pub repository: Option<String>,
    pub goal: Option<String>,
    pub node: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Status)]
pub enum EntryStatus {
    Open,
    Proposed,
    Confirmed,
    Verified,
    Refuted,
}

impl MemoryEntry {
    pub(crate) fn new(problem: String, solution: Option<String>, by: &MemoryAuthor) -> Self {
        let salt = fastrand::u64(..).to_le_bytes();
        let digest = Digest::of([problem.as_bytes(), &salt]);
        let mut entry = Self {
            id: digest.short()[..ID_CHARS].into(),
            problem,
            solution,
            history: Vec::new(),
            repository_marks: Vec::new(),
            is_shared: false,
        };
        entry.record(entry.posting_action(), by, None);
        entry
    }

    /// Appends an event to the history.
    pub(crate) fn record(&mut self, action: MemoryAction, by: &MemoryAuthor, text: Option<String>) {
        self.history.push(EntryEvent {
            action,
            by: by.clone(),
            time: now(),
            text,
        });
    }

    /// Replaces the problem, the solution or both. The old text goes into the history, and the votes on
    /// it no longer count.
    pub(crate) fn replace_text(
        &mut self,
        by: &MemoryAuthor,
        problem: Option<String>,
        solution: Option<String>,
    ) {
        let mut replaced = Vec::new();
        if let Some(problem) = problem {
            replaced.push(std::mem::replace(&mut self.problem, problem));
        }
        if let Some(solution) = solution
            && let Some(old) = self.solution.replace(solution)
        {
            replaced.push(old);
        }
        let old_text = replaced.join("\n\n");
        let old_text = if old_text.is_empty() {
            None
        } else {
            Some(old_text)
        };
        self.record(self.posting_action(), by, old_text);
    }

    fn posting_action(&self) -> MemoryAction {
        if self.solution.is_some() {
            MemoryAction::Answered
        } else {
            MemoryAction::Asked
        }
    }

    /// Works the status out from the votes. A person's latest vote decides whether the solution is
    /// refuted. Without one, it is refuted if most votes are against it.
    pub fn status(&self) -> EntryStatus {
        if self.solution.is_none() {
            return EntryStatus::Open;
        }
        let votes = self.votes();
        let count = |action| votes.iter().filter(|vote| vote.action == action).count();
        let verified = count(MemoryAction::Verified);
        let confirmed = count(MemoryAction::Confirmed);
        let is_refuted = match votes.iter().rfind(|vote| vote.by.is_person()) {
            Some(vote) => vote.action == MemoryAction::Refuted,
            None => count(MemoryAction::Refuted) > verified + confirmed,
        };
        if is_refuted {
            EntryStatus::Refuted
        } else if verified > 0 {
            EntryStatus::Verified
        } else if confirmed > 0 {
            EntryStatus::Confirmed
        } else {
            EntryStatus::Proposed
        }
    }

    /// Each person or agent has one vote, and only the latest counts. A gate's verification always counts.
    fn votes(&self) -> Vec<&EntryEvent> {
        let mut votes: Vec<&EntryEvent> = Vec::new();
        for event in self.events_since_answer() {
            if !event.action.is_vote() {
                continue;
            }
            votes.retain(|earlier| {
                earlier.action == MemoryAction::Verified || !earlier.by.is_same(&event.by)
            });
            votes.push(event);
        }
        votes
    }

    /// Returns the events that concern the current solution, starting with the one that gave it.
    fn events_since_answer(&self) -> &[EntryEvent] {
        let answer = self
            .history
            .iter()
            .rposition(|event| event.action == MemoryAction::Answered);
        &self.history[answer.unwrap_or(0)..]
    }

    /// Whether this author posted the current solution, first or again.
    pub(crate) fn is_answer_of(&self, author: &MemoryAuthor) -> bool {
        self.events_since_answer().iter().any(|event| {
            matches!(
                event.action,
                MemoryAction::Answered | MemoryAction::Repeated
            ) && event.by.is_same(author)
        })
    }

    pub(crate) fn is_verified_by(&self, author: &MemoryAuthor) -> bool {
        self.status() == EntryStatus::Verified
            && self
                .history
                .iter()
                .any(|event| event.action == MemoryAction::Verified && event.by == *author)
    }

    /// Says who gave the solution, or else who posted the problem.
    pub fn origin(&self) -> String {
        match self.events_since_answer().first() {
            Some(event) if matches!(event.action, MemoryAction::Asked | MemoryAction::Answered) => {
                event.by.to_string()
            }
            _ => "an import".into(),
        }
    }
}

impl MemoryAction {
    fn is_vote(self) -> bool {
        matches!(self, Self::Verified | Self::Confirmed | Self::Refuted)
    }
}

impl MemoryAuthor {
    pub(crate) fn is_person(&self) -> bool {
        self.agent.is_none()
    }

    /// One node is one author, through all its attempts and in a later goal of its pipeline too.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.repository == other.repository
            && self.node == other.node
            && (self.goal == other.goal || self.agent == other.agent)
    }
}

impl fmt::Display for MemoryAuthor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(agent) = &self.agent else {
            return f.write_str("a person");
        };
        write!(f, "agent {agent}")?;
        if let Some(model) = &self.model {
            write!(f, " ({model})")?;
        }
        let node = self.node.as_deref().unwrap_or("?");
        let goal = self.goal.as_deref().unwrap_or("?");
        let path = self.repository.as_deref().unwrap_or("?");
        let root = path.trim_end_matches("/.git");
        let repository = root.rsplit_once('/').map_or(root, |(_, name)| name);
        write!(f, ", as {node} of {goal} in {repository}")
    }
}

impl EntryStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Proposed => "proposed",
            Self::Confirmed => "confirmed",
            Self::Verified => "verified",
            Self::Refuted => "refuted",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agent(node: &str) -> MemoryAuthor {
        MemoryAuthor {
            agent: Some("coder".into()),
            node: Some(node.into()),
            ..MemoryAuthor::default()
        }
    }

    fn answered_entry() -> MemoryEntry {
        MemoryEntry::new("it fails".into(), Some("fix it".into()), &agent("author"))
    }

    #[test]
    fn only_the_latest_vote_of_an_author_counts() {
        let mut entry = answered_entry();
        entry.record(MemoryAction::Confirmed, &agent("a"), None);
        entry.record(MemoryAction::Refuted, &agent("a"), None);
        assert_eq!(entry.status(), EntryStatus::Refuted);
    }

    #[test]
    fn a_tie_refutes_nothing() {
        let mut entry = answered_entry();
        entry.record(MemoryAction::Confirmed, &agent("a"), None);
        entry.record(MemoryAction::Refuted, &agent("b"), None);
        assert_eq!(entry.status(), EntryStatus::Confirmed);
    }

    #[test]
    fn a_person_outvotes_any_number_of_agents() {
        let mut entry = answered_entry();
        entry.record(MemoryAction::Refuted, &MemoryAuthor::default(), None);
        entry.record(MemoryAction::Verified, &agent("a"), None);
        entry.record(MemoryAction::Confirmed, &agent("b"), None);
        assert_eq!(entry.status(), EntryStatus::Refuted);
    }

    #[test]
    fn votes_on_a_replaced_solution_no_longer_count() {
        let mut entry = answered_entry();
        entry.record(MemoryAction::Refuted, &agent("a"), None);
        entry.replace_text(&agent("b"), None, Some("try this".into()));
        assert_eq!(entry.status(), EntryStatus::Proposed);
    }
}
