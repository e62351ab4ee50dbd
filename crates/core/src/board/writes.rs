//! Has the limits that apply to every write, and the rules for decisions and fetched entries.

use super::{Board, BoardError, Requester, refuse, size_of_action};
use crate::record::{Author, BoardAction, Decision};

const MAX_DECISION_BYTES: usize = 4 << 10;
const MAX_DECISIONS: usize = 200;
const MAX_CALL_CONTRIBUTIONS: usize = 10_000;
const MAX_BOARD_BYTES: usize = 64 << 20;

/// A write that the rules allow. It takes effect once its action is stored and applied.
#[derive(Debug, PartialEq)]
pub struct AllowedWrite {
    pub action: BoardAction,
    /// The writer is told this once the action is stored.
    pub note: String,
}

impl Board {
    pub fn decide(
        &self,
        requester: &Requester,
        key: &str,
        value: &str,
        why: Option<&str>,
    ) -> Result<AllowedWrite, BoardError> {
        let key = requester.checked_key(key)?;
        let value = requester.checked_text(value, "a decision", MAX_DECISION_BYTES)?;
        let why = match why {
            Some(why) if !why.trim().is_empty() => {
                Some(requester.checked_text(why, "a reason", MAX_DECISION_BYTES)?)
            }
            _ => None,
        };
        let note = match requester.node() {
            Some(node) => allow_node_to_decide(requester, node, &key)?,
            None => allow_person_to_decide(requester, &key, &value)?,
        };
        self.allow(requester, BoardAction::Decide { key, value, why }, note)
    }

    /// Drops a fetched entry, so that it is fetched again.
    pub fn expire(&self, requester: &Requester, key: &str) -> Result<AllowedWrite, BoardError> {
        requester.must_be_person()?;
        if self.entry(key).is_none() {
            let known = self.entries.keys().map(String::as_str);
            return Err(BoardError::not_found("entry", key, known));
        }
        let note = format!("Expired {key}. Its readers are stale.");
        self.allow(requester, BoardAction::Expire { key: key.into() }, note)
    }

    /// Refuses an agent's action if its call or the board is full. A person is never refused.
    pub fn check_room(&self, by: Option<&Author>, action: &BoardAction) -> Result<(), BoardError> {
        let Some(by) = by else { return Ok(()) };
        let contributions = self.calls.get(by).map_or(0, |call| call.contributions);
        if contributions >= MAX_CALL_CONTRIBUTIONS {
            return refuse(format!(
                "one call may make {MAX_CALL_CONTRIBUTIONS} contributions at most"
            ));
        }
        if self.bytes + size_of_action(action) > MAX_BOARD_BYTES {
            return refuse(format!(
                "the board is at its limit of {} MiB",
                MAX_BOARD_BYTES >> 20
            ));
        }
        Ok(())
    }

    pub(super) fn allow(
        &self,
        requester: &Requester,
        action: BoardAction,
        note: String,
    ) -> Result<AllowedWrite, BoardError> {
        self.check_room(requester.by, &action)?;
        Ok(AllowedWrite { action, note })
    }
}

/// Returns the note for the agent, unless it may not decide the key.
fn allow_node_to_decide(
    requester: &Requester,
    node: &str,
    key: &str,
) -> Result<String, BoardError> {
    let decider = requester
        .plan
        .decider(key)
        .map(|decider| decider.name.as_str());
    if decider != Some(node) {
        let who = match decider {
            Some(decider) => format!("{decider} or a person"),
            None => "a person".into(),
        };
        return refuse(format!(
            "only {who} can decide `{key}`; `send` them what you know, or write a draft"
        ));
    }
    if requester.is_repair {
        return refuse("a fix of the assembly can't change a decision");
    }
    Ok(match requester.binding_decision(key) {
        Some(Decision {
            by: None, value, ..
        }) => format!("Noted, but a person has decided `{key}`, and that stands: {value}"),
        _ => format!("Noted. `{key}` binds once your work is accepted."),
    })
}

/// Returns the note for the person, unless the goal has no room for another key.
fn allow_person_to_decide(
    requester: &Requester,
    key: &str,
    value: &str,
) -> Result<String, BoardError> {
    let binding = requester.binding_decision(key);
    if binding.is_none() && requester.binding_decisions.decisions.len() >= MAX_DECISIONS {
        return refuse(format!("a goal has {MAX_DECISIONS} decisions at most"));
    }
    Ok(match binding {
        Some(binding) if binding.value == value => format!("Decided `{key}`, as it was before."),
        Some(Decision { by: Some(node), .. }) => format!(
            "Decided `{key}`, and its readers are stale. {node} chose otherwise and stays \
             accepted; if its files say so too, `gatework reject` it."
        ),
        None if requester.plan.decider(key).is_none() => {
            format!("Decided `{key}`, a new key that no node has in `decides`.")
        }
        _ => {
            format!("Decided `{key}`. Any work on another value is done again when the goal runs.")
        }
    })
}
