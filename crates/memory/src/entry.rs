//! One problem with one solution, and who said what of it. Its JSON is the stored format.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use gatework_core::clock::now;
use gatework_core::record::Digest;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Entry)]
pub struct MemoryEntry {
    pub id: String,
    pub problem: String,
    pub solution: Option<String>,
    /// Oldest first. It is empty for an entry that was imported without one.
    pub history: Vec<EntryEvent>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Event)]
pub struct EntryEvent {
    pub deed: MemoryAction,
    pub by: MemoryAuthor,
    pub time: u64,
    /// A reason, or the text that was replaced.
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

/// Who did something. With no `agent`, it is a person.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = Voice)]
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
    pub fn new(problem: String, solution: Option<String>, by: &MemoryAuthor) -> Self {
        let id =
            Digest::of([problem.as_bytes(), &fastrand::u64(..).to_le_bytes()]).short()[..10].into();
        let deed = if solution.is_some() {
            MemoryAction::Answered
        } else {
            MemoryAction::Asked
        };
        Self {
            id,
            problem,
            solution,
            history: Vec::new(),
        }
        .with(deed, by, None)
    }

    pub fn with(mut self, deed: MemoryAction, by: &MemoryAuthor, text: Option<String>) -> Self {
        self.history.push(EntryEvent {
            deed,
            by: by.clone(),
            time: now(),
            text,
        });
        self
    }

    /// What was said of the solution as it stands, from its answer on.
    fn record(&self) -> &[EntryEvent] {
        &self.history[self
            .history
            .iter()
            .rposition(|event| event.deed == MemoryAction::Answered)
            .unwrap_or(0)..]
    }

    /// Each voice counts once, by its last word. A person's settles it.
    pub fn status(&self) -> EntryStatus {
        let mut votes = Vec::<&EntryEvent>::new();
        for vote in self.record().iter().filter(|event| {
            matches!(
                event.deed,
                MemoryAction::Verified | MemoryAction::Confirmed | MemoryAction::Refuted
            )
        }) {
            votes.retain(|earlier| {
                earlier.deed == MemoryAction::Verified || !earlier.by.is_same(&vote.by)
            });
            votes.push(vote);
        }
        let count = |deed| votes.iter().filter(|vote| vote.deed == deed).count();
        let persons = votes
            .iter()
            .rfind(|vote| vote.by.agent.is_none())
            .map(|vote| vote.deed == MemoryAction::Refuted);
        match (
            count(MemoryAction::Verified),
            count(MemoryAction::Confirmed),
        ) {
            _ if self.solution.is_none() => EntryStatus::Open,
            (verified, confirmed)
                if persons.unwrap_or(count(MemoryAction::Refuted) > verified + confirmed) =>
            {
                EntryStatus::Refuted
            }
            (1.., _) => EntryStatus::Verified,
            (_, 1..) => EntryStatus::Confirmed,
            _ => EntryStatus::Proposed,
        }
    }

    pub fn is_answer_of(&self, voice: &MemoryAuthor) -> bool {
        self.record().iter().any(|event| {
            matches!(event.deed, MemoryAction::Answered | MemoryAction::Repeated)
                && event.by.is_same(voice)
        })
    }

    /// Who gave the solution, or else posted the problem.
    pub fn origin(&self) -> String {
        self.record()
            .first()
            .filter(|event| matches!(event.deed, MemoryAction::Asked | MemoryAction::Answered))
            .map_or("an import".into(), |event| event.by.to_string())
    }
}

impl MemoryAuthor {
    /// One node is one voice, through all its attempts and in a later goal of its pipeline too.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.repository, &self.node) == (&other.repository, &other.node)
            && (self.goal == other.goal || self.agent == other.agent)
    }
}

impl std::fmt::Display for MemoryAuthor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some(agent) = &self.agent else {
            return f.write_str("a person");
        };
        let model = self
            .model
            .as_ref()
            .map(|model| format!(" ({model})"))
            .unwrap_or_default();
        let [repository, goal, node] =
            [&self.repository, &self.goal, &self.node].map(|part| part.as_deref().unwrap_or("?"));
        let repository = repository
            .trim_end_matches("/.git")
            .rsplit('/')
            .next()
            .unwrap_or(repository);
        write!(
            f,
            "agent {agent}{model}, as {node} of {goal} in {repository}"
        )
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
