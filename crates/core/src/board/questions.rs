//! Has the rules for the questions that agents ask, and that only a person can answer.
//!
//! An ordinary question is answered with a text. A question about whether a `once` happened is
//! answered by resolving that `once`.

use super::{AllowedWrite, Board, BoardError, MAX_MESSAGE_BYTES, Requester, refuse};
use crate::record::{Author, BoardAction, Contribution, Reads};

impl Board {
    pub fn ask(&self, requester: &Requester, text: &str) -> Result<AllowedWrite, BoardError> {
        if requester.by.is_none() {
            return refuse("only an agent asks; a person can `send` to a node");
        }
        let action = BoardAction::Question {
            text: requester.checked_text(text, "a question", MAX_MESSAGE_BYTES)?,
            once: None,
        };
        let note = "Asked. Now finish what you can and exit: your work is kept, and you are called \
                    again with the answer.";
        self.allow(requester, action, note.into())
    }

    /// Answers all the ordinary questions that a node has open.
    pub fn answer(
        &self,
        requester: &Requester,
        node: &str,
        text: &str,
    ) -> Result<AllowedWrite, BoardError> {
        requester.must_be_person()?;
        let action = BoardAction::Answer {
            node: requester.checked_node(node)?,
            text: requester.checked_text(text, "an answer", MAX_MESSAGE_BYTES)?,
        };
        if self.questions_answered_by(&action).is_empty() {
            let about_once = self
                .open_questions()
                .find(|question| question.node() == Some(node));
            return refuse(match about_once {
                Some(question) => format!("no text settles this: {}", question.action.text()),
                None => format!(
                    "{node} has no open question; `gatework board send` leaves it a message"
                ),
            });
        }
        self.allow(requester, action, format!("Answered {node}."))
    }

    /// Says whether a `once` happened.
    pub fn resolve(
        &self,
        requester: &Requester,
        key: &str,
        happened: bool,
    ) -> Result<AllowedWrite, BoardError> {
        requester.must_be_person()?;
        if self.once(key).is_none() {
            let known = self.onces.keys().map(String::as_str);
            return Err(BoardError::not_found("`once`", key, known));
        }
        let outcome = if happened {
            "counts as done"
        } else {
            "may run again"
        };
        let action = BoardAction::Resolve {
            key: key.into(),
            happened,
        };
        self.allow(requester, action, format!("{key} {outcome}."))
    }

    pub fn open_questions(&self) -> impl Iterator<Item = &Contribution> {
        self.questions
            .iter()
            .filter(|(_, answer)| answer.is_none())
            .filter_map(|(id, _)| self.get(*id))
    }

    /// Lists each node that waits to hear whether a `once` happened, with the key of that `once`.
    pub fn unresolved(&self) -> impl Iterator<Item = (&str, &str)> {
        self.open_questions()
            .filter_map(|question| match &question.action {
                BoardAction::Question { once, .. } => Some((question.node()?, once.as_deref()?)),
                _ => None,
            })
    }

    /// Lists the nodes that this action would leave with no open question. Each comes with the id
    /// that the action will get, which is higher than that of any of its questions.
    pub fn released_by(&self, action: &BoardAction) -> Vec<(String, u32)> {
        let (answered, still_open): (Vec<_>, Vec<_>) = self
            .open_questions()
            .partition(|question| answers(action, question));
        answered
            .into_iter()
            .filter(|question| still_open.iter().all(|other| other.by != question.by))
            .filter_map(|question| Some((question.node()?.into(), self.next_id())))
            .collect()
    }

    /// Returns the ids of the open questions that this action would answer.
    pub(super) fn questions_answered_by(&self, action: &BoardAction) -> Vec<u32> {
        if !matches!(
            action,
            BoardAction::Answer { .. } | BoardAction::Resolve { .. }
        ) {
            return Vec::new();
        }
        self.open_questions()
            .filter(|question| answers(action, question))
            .map(|question| question.id)
            .collect()
    }

    /// Returns the id of a call's last open question, and the text of all its open ones. If it has
    /// none open but never read an answer, the id is 0, so that its agent is called again at once.
    pub(super) fn unanswered_questions(&self, by: &Author, reads: &Reads) -> Option<(u32, String)> {
        let mut unanswered: Option<(u32, String)> = None;
        for (id, answer) in &self.questions {
            let Some(question) = self
                .get(*id)
                .filter(|question| question.by.as_ref() == Some(by))
            else {
                continue;
            };
            let Some(answer) = answer.and_then(|id| self.get(id)) else {
                let (_, earlier) = unanswered.unwrap_or_default();
                let text = format!("{earlier} {}", question.action.text());
                unanswered = Some((question.id, text.trim().into()));
                continue;
            };
            let is_text = matches!(answer.action, BoardAction::Answer { .. });
            if is_text && !reads.messages.contains(&answer.id) {
                unanswered.get_or_insert_default();
            }
        }
        unanswered
    }
}

fn answers(action: &BoardAction, question: &Contribution) -> bool {
    let BoardAction::Question { once, .. } = &question.action else {
        return false;
    };
    match action {
        BoardAction::Answer { node, .. } => once.is_none() && question.node() == Some(node),
        BoardAction::Resolve { key, .. } => once.as_ref() == Some(key),
        _ => false,
    }
}
