//! Why a request wasn't carried out.

use gatework_core::engine::Refusal;
use gatework_core::pipeline::{Diagnostics, nearest};

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Mistakes(#[from] Diagnostics),
    #[error("{0}")]
    NotFound(String),
    /// The request is sound, but the goal's state doesn't allow it.
    #[error("{0}")]
    Refused(String),
    #[error("{0:#}")]
    Trouble(#[from] anyhow::Error),
}

impl RequestError {
    pub fn stopping() -> Self {
        Self::Trouble(anyhow::anyhow!("the daemon is stopping"))
    }

    pub fn not_found<'a>(
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a str> + Clone,
    ) -> Self {
        let hint = match (
            nearest(name, known.clone()),
            Vec::from_iter(known.into_iter().take(11)),
        ) {
            (Some(near), _) => format!("; did you mean `{near}`?"),
            (None, few) if (1..=10).contains(&few.len()) => {
                format!("; there is {}", few.join(", "))
            }
            (None, _) => String::new(),
        };
        Self::NotFound(format!("there is no {what} `{name}`{hint}"))
    }
}

impl From<Refusal> for RequestError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.0)
    }
}
