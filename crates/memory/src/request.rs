//! Defines what people and agents can ask of the memory, what it replies, and the limits on a request.

use gatework_core::secrets::Secrets;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{EntryStatus, Hit, ShownEntry};

const MAX_TEXT_BYTES: usize = 64 << 10;
const MAX_HITS: usize = 1000;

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
        entry: ShownEntry,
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
    /// Checks the request against the limits, and masks the secrets in each text that would be stored.
    pub fn checked(mut self, secrets: &Secrets) -> Result<Self, MemoryError> {
        if let Self::Search {
            limit: Some(limit), ..
        } = &self
            && !(1..=MAX_HITS).contains(limit)
        {
            let message = format!("the limit is 1 to {MAX_HITS}");
            return Err(MemoryError::Invalid(message));
        }
        if let Self::Refine {
            problem: None,
            solution: None,
            ..
        } = &self
        {
            let message = "give a better problem, a better solution or both";
            return Err(MemoryError::Invalid(message.into()));
        }
        for text in self.texts_to_store().into_iter().flatten() {
            check_text(text).map_err(|flaw| MemoryError::Invalid(format!("a text {flaw}")))?;
            *text = secrets.mask(text);
        }
        Ok(self)
    }

    fn texts_to_store(&mut self) -> Vec<Option<&mut String>> {
        match self {
            Self::Search { .. } | Self::Show { .. } => Vec::new(),
            Self::Add { problem, solution } => vec![Some(problem), solution.as_mut()],
            Self::Answer { solution, .. } => vec![Some(solution)],
            Self::Confirm { why, .. } | Self::Refute { why, .. } => vec![why.as_mut()],
            Self::Refine {
                problem, solution, ..
            } => vec![problem.as_mut(), solution.as_mut()],
        }
    }
}

/// The error is the end of a sentence, which the caller starts by naming the text.
pub(crate) fn check_text(text: &str) -> Result<(), String> {
    if text.trim().is_empty() {
        return Err("is empty".into());
    }
    if text.len() > MAX_TEXT_BYTES {
        return Err(format!("is past the limit of {} KiB", MAX_TEXT_BYTES >> 10));
    }
    Ok(())
}
