//! Replays a goal's contributions into the state of its board, and has the rules for adding more.
//!
//! Nothing here does I/O or knows the API. A method that would change the board only returns an
//! action. The caller stores that as a contribution, and then hands it to `Board::apply`.

mod brief;
mod claims;
mod drafts;
mod log_page;
mod mail;
mod questions;
mod reads;
mod requester;
#[cfg(test)]
mod tests;
mod writes;

use std::collections::{BTreeMap, HashMap};

pub use claims::{ClaimKind, Claims, Resource};
pub use drafts::{Draft, DraftText};
pub use log_page::{LogEntry, LogPage};
pub use reads::{Reading, may_read};
pub use requester::Requester;
pub use writes::AllowedWrite;

use crate::pipeline::nearest;
use crate::record::{Author, BoardAction, CallActivity, Contribution, Decision, Reads};

/// A `fetch` keeps a value of at most this size.
pub const MAX_VALUE_BYTES: u64 = 1 << 30;
/// A person says with this command whether a `once` happened.
pub const RESOLVE_COMMAND: &str = "gatework board resolve";
/// This limits a message, a comment, a question and an answer.
pub const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// The log of a goal's board, with indexes into it. Each `u32` is the id of a contribution.
#[derive(Default)]
pub struct Board {
    log: Vec<Contribution>,
    /// This is roughly how much memory the log takes.
    bytes: usize,
    /// Each node's latest decision for each key is here, whether or not it binds yet.
    proposals: HashMap<String, BTreeMap<String, Decision>>,
    drafts: BTreeMap<String, Draft>,
    /// Messages and answers are listed under the node that they are for, or None for a person.
    mail: HashMap<Option<String>, Vec<u32>>,
    /// This says who last read each message or answer.
    last_readers: HashMap<u32, Option<Author>>,
    /// This maps each question to the contribution that answered it, if one has.
    questions: BTreeMap<u32, Option<u32>>,
    /// This maps each key to the fetch whose value it has.
    entries: BTreeMap<String, u32>,
    /// This maps the key of each `once` to the last contribution about it.
    onces: BTreeMap<String, u32>,
    calls: HashMap<Author, CallUse>,
}

/// How one call of an agent has used the board.
#[derive(Default)]
struct CallUse {
    reads: Reads,
    contributions: usize,
}

#[derive(Debug, PartialEq)]
pub enum BoardError {
    Invalid(String),
    NotFound(String),
    Refused(String),
}

impl Board {
    pub fn new(log: Vec<Contribution>) -> Self {
        let mut board = Self::default();
        for contribution in log {
            board.apply(contribution);
        }
        board
    }

    pub fn get(&self, id: u32) -> Option<&Contribution> {
        self.log.get((id as usize).checked_sub(1)?)
    }

    pub fn next_id(&self) -> u32 {
        self.log.len() as u32 + 1
    }

    /// Returns the fetch whose value this key has.
    pub fn entry(&self, key: &str) -> Option<&Contribution> {
        self.get(*self.entries.get(key)?)
    }

    /// Returns the last contribution about a `once`, or None if it is free to run.
    pub fn once(&self, key: &str) -> Option<&Contribution> {
        self.get(*self.onces.get(key)?)
    }

    /// Lists the key of each `once` that was begun, with the last contribution about it.
    pub fn onces(&self) -> impl Iterator<Item = (&String, &Contribution)> {
        self.onces
            .iter()
            .filter_map(|(key, id)| Some((key, self.get(*id)?)))
    }

    /// Returns what a call that has ended did on the board.
    pub fn call_activity(&self, by: &Author) -> CallActivity {
        let all_reads = self
            .calls
            .get(by)
            .map(|call| call.reads.clone())
            .unwrap_or_default();
        CallActivity {
            question: self.unanswered_questions(by, &all_reads),
            // Only these reads can make the work stale.
            reads: Reads {
                decisions: all_reads.decisions,
                entries: all_reads.entries,
                ..Reads::default()
            },
            decisions: self.proposals.get(&by.node).cloned().unwrap_or_default(),
            tools: Vec::new(),
        }
    }

    /// Adds a contribution that has been stored.
    pub fn apply(&mut self, contribution: Contribution) {
        if let Some(by) = &contribution.by {
            let call = self.calls.entry(by.clone()).or_default();
            call.contributions += 1;
            if let BoardAction::Read { reads } = &contribution.action {
                call.reads.extend(reads.clone());
            }
        }
        self.bytes += size_of_action(&contribution.action);
        for question in self.questions_answered_by(&contribution.action) {
            self.questions.insert(question, Some(contribution.id));
        }
        self.index(&contribution);
        self.log.push(contribution);
    }

    fn index(&mut self, contribution: &Contribution) {
        let id = contribution.id;
        let author = contribution.node();
        match &contribution.action {
            BoardAction::Decide { key, value, why } => {
                // A person's decision binds at once, and is kept in the goal's record.
                let Some(node) = author else { return };
                let decision = Decision {
                    value: value.clone(),
                    why: why.clone(),
                    by: Some(node.into()),
                    version: 0,
                };
                let proposals = self.proposals.entry(node.into()).or_default();
                proposals.insert(key.clone(), decision);
            }
            BoardAction::Draft { name, version, .. } => {
                self.draft_mut(name).add_version(id, author, *version);
            }
            BoardAction::Comment { name, .. } => self.draft_mut(name).comments.push(id),
            BoardAction::Promote { name, .. } => self.draft_mut(name).is_final = true,
            BoardAction::Message { to, .. } => self.mail.entry(to.clone()).or_default().push(id),
            BoardAction::Answer { node, .. } => {
                self.mail.entry(Some(node.clone())).or_default().push(id);
            }
            BoardAction::Question { .. } => {
                self.questions.insert(id, None);
            }
            BoardAction::Fetch { key, .. } => {
                self.entries.insert(key.clone(), id);
            }
            BoardAction::Expire { key } => {
                self.entries.remove(key);
            }
            BoardAction::Resolve { key, happened } if !happened => {
                self.onces.remove(key);
            }
            BoardAction::Begin { key, .. }
            | BoardAction::End { key, .. }
            | BoardAction::Resolve { key, .. } => {
                self.onces.insert(key.clone(), id);
            }
            BoardAction::Lock { .. } => {}
            BoardAction::Read { reads } => {
                for message in &reads.messages {
                    self.last_readers.insert(*message, contribution.by.clone());
                }
                for (name, version) in &reads.drafts {
                    self.draft_mut(name).mark_seen(author, *version);
                }
            }
        }
    }

    fn draft_mut(&mut self, name: &str) -> &mut Draft {
        self.drafts.entry(name.into()).or_default()
    }

    fn proposal(&self, node: &str, key: &str) -> Option<&Decision> {
        self.proposals.get(node)?.get(key)
    }
}

impl BoardError {
    /// Says that there is no such thing, and suggests the nearest of the names that are known.
    fn not_found<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Self {
        let mut message = format!("there is no {what} `{name:.200}`");
        if let Some(near) = nearest(name, known) {
            message += &format!("; did you mean `{near}`?");
        }
        Self::NotFound(message)
    }
}

fn refuse<T>(reason: impl Into<String>) -> Result<T, BoardError> {
    Err(BoardError::Refused(reason.into()))
}

/// Estimates how many bytes an action takes in memory.
fn size_of_action(action: &BoardAction) -> usize {
    256 + action.text().len()
}
