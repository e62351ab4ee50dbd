//! The board: what a goal's contributions add up to, and the rules for making more. No I/O.

mod claims;
mod digest;
mod rules;
#[cfg(test)]
mod tests;
mod view;
mod wire;

use std::collections::{BTreeMap, HashMap};

pub use claims::{Claims, Resource};
pub use rules::{BoardError, Requester, may_read};
pub use view::versions;
pub use wire::{
    BoardReply, BoardRequest, ClaimKind, ClaimRequest, ClaimStatus, Overview, Task, Trial,
};

use crate::record::{Author, BoardAction, CallActivity, Contribution, Decision, Reads};

/// Of one value that `fetch` keeps.
pub const MAX_VALUE_BYTES: u64 = 1 << 30;
/// The question about a `once` names this command.
pub const RESOLVE: &str = "gatework board resolve";

#[derive(Default)]
pub struct Board {
    log: Vec<Contribution>,
    /// Of the texts in the log.
    bytes: usize,
    /// The latest of each node, by key.
    proposals: HashMap<String, BTreeMap<String, Decision>>,
    drafts: BTreeMap<String, Draft>,
    /// Messages and answers, by whom they are for.
    mail: HashMap<Option<String>, Vec<u32>>,
    /// Who last read each of those.
    receipts: HashMap<u32, Option<Author>>,
    /// Each question, and the contribution that settled it.
    questions: BTreeMap<u32, Option<u32>>,
    entries: BTreeMap<String, u32>,
    /// The last contribution about each `once`.
    onces: BTreeMap<String, u32>,
    /// What each call has read, and how many contributions it has made.
    calls: HashMap<Author, (Reads, usize)>,
}

#[derive(Default)]
struct Draft {
    versions: Vec<u32>,
    comments: Vec<u32>,
    is_final: bool,
    /// The last version that each node has read or written.
    seen: HashMap<String, u32>,
}

impl Board {
    pub fn new(log: Vec<Contribution>) -> Self {
        let mut board = Self::default();
        log.into_iter()
            .for_each(|contribution| board.apply(contribution));
        board
    }

    pub fn get(&self, id: u32) -> Option<&Contribution> {
        self.log.get((id as usize).checked_sub(1)?)
    }

    pub fn next_id(&self) -> u32 {
        self.log.len() as u32 + 1
    }

    /// The fetch whose value stands under this key.
    pub fn entry(&self, key: &str) -> Option<&Contribution> {
        self.get(*self.entries.get(key)?)
    }

    /// None where it is free to run.
    pub fn once(&self, key: &str) -> Option<&Contribution> {
        self.get(*self.onces.get(key)?)
    }

    pub fn apply(&mut self, contribution: Contribution) {
        let (id, node) = (
            contribution.id,
            contribution.by.as_ref().map(|by| by.node.clone()),
        );
        if let Some(by) = &contribution.by {
            let (all, count) = self.calls.entry(by.clone()).or_default();
            *count += 1;
            if let BoardAction::Read { reads } = &contribution.act {
                all.extend(reads.clone());
            }
        }
        self.bytes += size(&contribution.act);
        for question in self.settled_by(&contribution.act) {
            self.questions.insert(question, Some(id));
        }
        match &contribution.act {
            BoardAction::Decide { key, value, why } => {
                let decision = Decision {
                    value: value.clone(),
                    why: why.clone(),
                    by: node.clone(),
                    version: 0,
                };
                node.map(|node| {
                    self.proposals
                        .entry(node)
                        .or_default()
                        .insert(key.clone(), decision)
                });
            }
            BoardAction::Draft { name, version, .. } => {
                let draft = self.drafts.entry(name.clone()).or_default();
                draft.versions.push(id);
                draft.seen.extend(node.zip(Some(*version)));
                draft.is_final = false;
            }
            BoardAction::Comment { name, .. } => self
                .drafts
                .entry(name.clone())
                .or_default()
                .comments
                .push(id),
            BoardAction::Promote { name, .. } => {
                self.drafts.entry(name.clone()).or_default().is_final = true
            }
            BoardAction::Message { to, .. } => self.mail.entry(to.clone()).or_default().push(id),
            BoardAction::Answer { node, .. } => {
                self.mail.entry(Some(node.clone())).or_default().push(id)
            }
            BoardAction::Question { .. } => _ = self.questions.insert(id, None),
            BoardAction::Fetch { key, .. } => _ = self.entries.insert(key.clone(), id),
            BoardAction::Expire { key } => _ = self.entries.remove(key),
            BoardAction::Resolve {
                key,
                happened: false,
            } => _ = self.onces.remove(key),
            BoardAction::Begin { key, .. }
            | BoardAction::End { key, .. }
            | BoardAction::Resolve { key, .. } => _ = self.onces.insert(key.clone(), id),
            BoardAction::Lock { .. } => {}
            BoardAction::Read { reads } => {
                self.receipts.extend(
                    reads
                        .messages
                        .iter()
                        .map(|message| (*message, contribution.by.clone())),
                );
                for (name, version) in &reads.drafts {
                    self.drafts
                        .entry(name.clone())
                        .or_default()
                        .seen
                        .extend(node.clone().zip(Some(*version)));
                }
            }
        }
        self.log.push(contribution);
    }

    fn open_questions(&self) -> impl Iterator<Item = (&Contribution, &Author)> {
        let open = self.questions.iter().filter(|(_, answer)| answer.is_none());
        open.filter_map(|(id, _)| self.get(*id))
            .filter_map(|question| Some((question, question.by.as_ref()?)))
    }

    /// Each node that waits to hear whether a `once` happened, with its key.
    pub fn unresolved(&self) -> impl Iterator<Item = (&str, &str)> {
        self.open_questions()
            .filter_map(|(question, by)| match &question.act {
                BoardAction::Question { once, .. } => Some((by.node.as_str(), once.as_deref()?)),
                _ => None,
            })
    }

    fn settled_by(&self, act: &BoardAction) -> Vec<u32> {
        if !matches!(
            act,
            BoardAction::Answer { .. } | BoardAction::Resolve { .. }
        ) {
            return Vec::new();
        }
        let settled = self
            .open_questions()
            .filter(|(question, by)| match (act, &question.act) {
                (BoardAction::Answer { node, .. }, BoardAction::Question { once: None, .. }) => {
                    by.node == *node
                }
                (BoardAction::Resolve { key, .. }, BoardAction::Question { once, .. }) => {
                    once.as_ref() == Some(key)
                }
                _ => false,
            });
        settled.map(|(question, _)| question.id).collect()
    }

    /// The nodes that this leaves with no open question, each with the id of its last.
    pub fn released_by(&self, act: &BoardAction) -> Vec<(String, u32)> {
        let settled = self.settled_by(act);
        let (done, left): (Vec<_>, Vec<_>) = self
            .open_questions()
            .partition(|(question, _)| settled.contains(&question.id));
        let free = done
            .into_iter()
            .filter(|(_, by)| left.iter().all(|(_, other)| other != by));
        free.map(|(_, by)| (by.node.clone(), self.next_id()))
            .collect()
    }

    /// What a call that has ended did here. One that never read its answer is asked again at once.
    pub fn call_activity(&self, by: &Author) -> CallActivity {
        let reads = self
            .calls
            .get(by)
            .map(|(reads, _)| reads.clone())
            .unwrap_or_default();
        let own = self
            .questions
            .iter()
            .filter_map(|(id, answer)| Some((self.get(*id)?, answer.and_then(|id| self.get(id)))));
        let unheard = own.filter(|(question, answer)| {
            question.by.as_ref() == Some(by)
                && answer.is_none_or(|answer| {
                    matches!(answer.act, BoardAction::Answer { .. })
                        && !reads.messages.contains(&answer.id)
                })
        });
        let question = unheard.fold(None, |all, (question, answer)| {
            let (id, text) = all.unwrap_or((0, String::new()));
            Some(if answer.is_some() {
                (id, text)
            } else {
                (
                    question.id,
                    format!("{text} {}", words(&question.act)).trim().into(),
                )
            })
        });
        let reads = Reads {
            decisions: reads.decisions,
            entries: reads.entries,
            ..Reads::default()
        };
        CallActivity {
            reads,
            decisions: self.proposals.get(&by.node).cloned().unwrap_or_default(),
            question,
            tools: Vec::new(),
        }
    }

    /// What a call that was interrupted had read is unread again for the next.
    pub fn unread(&self, by: Option<&Author>) -> impl Iterator<Item = &Contribution> {
        self.mail_for(by)
            .filter(move |letter| match (self.receipts.get(&letter.id), by) {
                (Some(Some(reader)), Some(by)) => {
                    reader.attempt == by.attempt && reader.call != by.call
                }
                (receipt, _) => receipt.is_none(),
            })
    }

    fn mail_for(&self, by: Option<&Author>) -> impl Iterator<Item = &Contribution> + use<'_> {
        self.mail
            .get(&by.map(|by| by.node.clone()))
            .into_iter()
            .flatten()
            .filter_map(|id| self.get(*id))
    }
}

/// The free text of an act.
pub fn words(act: &BoardAction) -> &str {
    match act {
        BoardAction::Draft { text, .. }
        | BoardAction::Comment { text, .. }
        | BoardAction::Message { text, .. }
        | BoardAction::Question { text, .. }
        | BoardAction::Answer { text, .. } => text,
        BoardAction::Decide { value: text, .. }
        | BoardAction::Fetch { command: text, .. }
        | BoardAction::Begin { command: text, .. }
        | BoardAction::Lock { command: text, .. } => text,
        BoardAction::Expire { .. }
        | BoardAction::Promote { .. }
        | BoardAction::End { .. }
        | BoardAction::Resolve { .. }
        | BoardAction::Read { .. } => "",
    }
}

fn size(act: &BoardAction) -> usize {
    256 + words(act).len()
}

pub fn name_of(by: &Option<Author>) -> &str {
    by.as_ref().map_or("person", |by| &by.node)
}
