//! Why a request wasn't carried out.

use gatework_core::board::BoardError;
use gatework_core::engine::Refusal;
use gatework_core::pipeline::{Diagnostics, nearest};
use gatework_core::record::GoalId;
use gatework_memory::MemoryError;

/// An error lists the names that exist only if there are at most this many.
const MAX_LISTED_NAMES: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{0}")]
    Invalid(String),
    /// The pipeline has mistakes.
    #[error(transparent)]
    Pipeline(#[from] Diagnostics),
    #[error("{0}")]
    NotFound(String),
    /// The request is sound, but the goal's state doesn't allow it.
    #[error("{0}")]
    Refused(String),
    /// Something around gatework failed, such as git, the disk or a sandbox engine.
    #[error("{0:#}")]
    Environment(#[from] anyhow::Error),
}

impl RequestError {
    pub fn stopping() -> Self {
        Self::Environment(anyhow::anyhow!("the daemon is stopping"))
    }

    pub fn still_running(goal: &GoalId) -> Self {
        Self::Refused(format!("{goal} is running; cancel it first"))
    }

    /// The message suggests the nearest of the `known` names, or lists them if they are few.
    pub fn not_found<'a>(
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str> + Clone,
    ) -> Self {
        let listed: Vec<&str> = known
            .clone()
            .into_iter()
            .take(MAX_LISTED_NAMES + 1)
            .collect();
        let hint = if let Some(near) = nearest(name, known) {
            format!("; did you mean `{near}`?")
        } else if (1..=MAX_LISTED_NAMES).contains(&listed.len()) {
            format!("; there is {}", listed.join(", "))
        } else {
            String::new()
        };
        Self::NotFound(format!("there is no {what} `{name}`{hint}"))
    }
}

impl From<Refusal> for RequestError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.0)
    }
}

impl From<BoardError> for RequestError {
    fn from(error: BoardError) -> Self {
        match error {
            BoardError::Invalid(reason) => Self::Invalid(reason),
            BoardError::NotFound(reason) => Self::NotFound(reason),
            BoardError::Refused(reason) => Self::Refused(reason),
        }
    }
}

impl From<MemoryError> for RequestError {
    fn from(error: MemoryError) -> Self {
        match error {
            MemoryError::Invalid(reason) => Self::Invalid(reason),
            MemoryError::Refused(reason) => Self::Refused(reason),
            MemoryError::Trouble(error) => Self::Environment(error),
        }
    }
}

/// Puts an error and its causes on one line, as the reason of a status.
pub fn one_line(error: &anyhow::Error) -> String {
    format!("{error:#}").replace('\n', " ")
}
