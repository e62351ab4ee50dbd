//! Who may write and read what. A request gives a reply, and the act that must be stored first.

use super::{Board, BoardReply, BoardRequest, Draft, name_of, size};
use crate::pipeline::{key_problem, nearest};
use crate::plan::Plan;
use crate::record::{
    Author, BindingDecisions, BoardAction, Contribution, Decision, NodeName, Reads,
};
use crate::secrets::Secrets;

const MAX_DECISION_BYTES: usize = 4 << 10;
const MAX_DECISIONS: usize = 200;
const MAX_MESSAGE_BYTES: usize = 16 << 10;
const MAX_DRAFT_BYTES: usize = 1 << 20;
const MAX_CALL_CONTRIBUTIONS: usize = 10_000;
const MAX_BOARD_BYTES: usize = 64 << 20;

pub struct Requester<'a> {
    /// None is a person.
    pub by: Option<&'a Author>,
    pub is_repair: bool,
    pub plan: &'a Plan,
    pub binding_decisions: &'a BindingDecisions,
    pub secrets: &'a Secrets,
}

#[derive(Debug, PartialEq)]
pub enum BoardError {
    Invalid(String),
    NotFound(String),
    Refused(String),
}

type Response = Result<(BoardReply, Option<BoardAction>), BoardError>;

impl Board {
    /// `show` and `try_gate` need more than the board, and aren't for this.
    pub fn respond(&self, asker: &Requester, request: &BoardRequest) -> Response {
        let (act, note) = match request {
            BoardRequest::Log { after } => {
                return Ok((self.logged(asker.by, after.unwrap_or(0)), None));
            }
            BoardRequest::Decision { key } => return Ok(self.decision(asker, &asker.key(key)?)),
            BoardRequest::DraftGet { name, version } => {
                return self.draft_text(asker, name, *version);
            }
            BoardRequest::Inbox { all } => return Ok(self.inbox(asker.by, *all == Some(true))),
            BoardRequest::Decide { key, value, why } => {
                decide(asker, asker.key(key)?, value, why.as_deref())?
            }
            BoardRequest::DraftPut {
                name,
                text,
                if_version,
            } => self.put(asker, asker.key(name)?, text, *if_version)?,
            BoardRequest::DraftComment { name, text } => {
                let (version, text) = (
                    self.draft(name)?.versions.len() as u32,
                    asker.text(text, "a comment", MAX_MESSAGE_BYTES)?,
                );
                (
                    BoardAction::Comment {
                        name: name.clone(),
                        version,
                        text,
                    },
                    format!("Commented on version {version} of {name}."),
                )
            }
            BoardRequest::DraftPromote { name, if_version } => {
                self.promote(asker, name, *if_version)?
            }
            BoardRequest::Send { to, text } => {
                let node = (to != "person").then(|| asker.node(to)).transpose()?;
                (
                    BoardAction::Message {
                        to: node,
                        text: asker.text(text, "a message", MAX_MESSAGE_BYTES)?,
                    },
                    format!("Sent to {to}."),
                )
            }
            BoardRequest::Ask { text } if asker.by.is_some() => {
                let note = "Asked. Now finish what you can and exit: your work is kept, and you are called again with the answer.";
                (
                    BoardAction::Question {
                        text: asker.text(text, "a question", MAX_MESSAGE_BYTES)?,
                        once: None,
                    },
                    note.into(),
                )
            }
            BoardRequest::Ask { .. } => {
                return refused("only an agent asks; a person can `send` to a node");
            }
            BoardRequest::Show {} | BoardRequest::TryGate {} => {
                return refused("only an agent at work can try its gate");
            }
            _ if asker.by.is_some() => return refused("only a person can do that"),
            BoardRequest::Answer { node, text, .. } => {
                let act = BoardAction::Answer {
                    node: asker.node(node)?,
                    text: asker.text(text, "an answer", MAX_MESSAGE_BYTES)?,
                };
                if self.settled_by(&act).is_empty() {
                    if let Some((question, _)) =
                        self.open_questions().find(|(_, by)| by.node == *node)
                    {
                        return refused(format!(
                            "no text settles this: {}",
                            super::words(&question.act)
                        ));
                    }
                    return refused(format!(
                        "{node} has no open question; `gatework board send` leaves it a message"
                    ));
                }
                (act, format!("Answered {node}."))
            }
            BoardRequest::Expire { key } => {
                self.entry(key)
                    .ok_or_else(|| missing("entry", key, self.entries.keys()))?;
                (
                    BoardAction::Expire { key: key.clone() },
                    format!("Expired {key}. Its readers are stale."),
                )
            }
            BoardRequest::Resolve { key, happened, .. } => {
                self.once(key)
                    .ok_or_else(|| missing("`once`", key, self.onces.keys()))?;
                let note = if *happened {
                    "counts as done"
                } else {
                    "may run again"
                };
                (
                    BoardAction::Resolve {
                        key: key.clone(),
                        happened: *happened,
                    },
                    format!("{key} {note}."),
                )
            }
        };
        self.has_room(asker.by, &act)?;
        let version = if let BoardAction::Draft { version, .. }
        | BoardAction::Promote { version, .. } = act
        {
            Some(version)
        } else {
            None
        };
        Ok((
            BoardReply::Done {
                id: self.next_id(),
                version,
                note,
            },
            Some(act),
        ))
    }

    /// A person is never shut out.
    pub fn has_room(&self, by: Option<&Author>, act: &BoardAction) -> Result<(), BoardError> {
        match by.map(|by| self.calls.get(by).map_or(0, |(_, count)| *count)) {
            Some(MAX_CALL_CONTRIBUTIONS..) => refused(format!(
                "one call may make {MAX_CALL_CONTRIBUTIONS} contributions at most"
            )),
            Some(_) if self.bytes + size(act) > MAX_BOARD_BYTES => refused(format!(
                "the board is at its limit of {} MiB",
                MAX_BOARD_BYTES >> 20
            )),
            _ => Ok(()),
        }
    }

    /// The act that records a reading, unless this call has read just that before.
    pub fn reading(&self, by: Option<&Author>, mut reads: Reads) -> Option<BoardAction> {
        if let Some((old, _)) = self.calls.get(by?) {
            reads
                .decisions
                .retain(|key, read| old.decisions.get(key) != Some(read));
            reads
                .entries
                .retain(|key, id| old.entries.get(key) != Some(id));
            reads
                .drafts
                .retain(|name, version| old.drafts.get(name) != Some(version));
        }
        (!reads.is_empty()).then_some(BoardAction::Read { reads })
    }

    /// A node's own key gives it what it has proposed, and is no input of its.
    fn decision(&self, asker: &Requester, key: &str) -> (BoardReply, Option<BoardAction>) {
        let (bound, is_own) = (
            asker.binding_decisions.decisions.get(key),
            asker.is_own(key),
        );
        let proposed = asker
            .by
            .filter(|_| is_own)
            .and_then(|by| self.proposals.get(&by.node)?.get(key));
        let read = Reads {
            decisions: [(key.into(), bound.cloned())].into(),
            ..Reads::default()
        };
        let shown = proposed.or(bound).cloned();
        let (why, by, version) = shown
            .clone()
            .map(|shown| (shown.why, shown.by, shown.version))
            .unwrap_or_default();
        let reply = BoardReply::Decision {
            key: key.into(),
            value: shown.map(|shown| shown.value),
            why,
            by,
            version,
        };
        (reply, self.reading(asker.by, read).filter(|_| !is_own))
    }

    fn draft(&self, name: &str) -> Result<&Draft, BoardError> {
        self.drafts
            .get(name)
            .ok_or_else(|| missing("draft", name, self.drafts.keys()))
    }

    pub(super) fn owner(&self, draft: &Draft) -> &Option<Author> {
        draft
            .versions
            .first()
            .and_then(|id| self.get(*id))
            .map_or(&None, |first| &first.by)
    }

    fn draft_text(&self, asker: &Requester, name: &str, version: Option<u32>) -> Response {
        let draft = self.draft(name)?;
        let latest = draft.versions.len() as u32;
        let version = version.unwrap_or(latest);
        let written = version
            .checked_sub(1)
            .and_then(|at| self.get(*draft.versions.get(at as usize)?));
        let written = written
            .ok_or_else(|| BoardError::NotFound(format!("{name} has versions 1 to {latest}")))?;
        let reply = BoardReply::Draft {
            name: name.into(),
            text: super::words(&written.act).into(),
            version,
            latest,
            owner: name_of(self.owner(draft)).into(),
            is_final: draft.is_final && version == latest,
            comments: draft
                .comments
                .iter()
                .filter_map(|id| self.get(*id).cloned())
                .collect(),
        };
        Ok((
            reply,
            self.reading(
                asker.by,
                Reads {
                    drafts: [(name.into(), version)].into(),
                    ..Reads::default()
                },
            ),
        ))
    }

    /// With no `if_version`, an agent's text is taken to build on the last version that it saw.
    fn put(
        &self,
        asker: &Requester,
        name: String,
        text: &str,
        if_version: Option<u32>,
    ) -> Result<(BoardAction, String), BoardError> {
        let (text, draft) = (
            asker.text(text, "a draft", MAX_DRAFT_BYTES)?,
            self.drafts.get(&name),
        );
        let seen = asker.by.map(|by| {
            draft
                .and_then(|draft| draft.seen.get(&by.node).copied())
                .unwrap_or(0)
        });
        if asker.by.is_some() && draft.is_some_and(|draft| draft.is_final) {
            return refused(format!("{name} is final; only a person can change it"));
        }
        let version = is_at(&name, draft, if_version.or(seen))? + 1;
        Ok((
            BoardAction::Draft {
                name: name.clone(),
                version,
                text,
            },
            format!("{name} is at version {version}."),
        ))
    }

    fn promote(
        &self,
        asker: &Requester,
        name: &str,
        if_version: Option<u32>,
    ) -> Result<(BoardAction, String), BoardError> {
        let draft = self.draft(name)?;
        let owner = self.owner(draft);
        if asker
            .by
            .is_some_and(|by| owner.as_ref().is_none_or(|owner| owner.node != by.node))
        {
            return refused(format!(
                "only its owner, {}, or a person can promote {name}",
                name_of(owner)
            ));
        }
        let version = is_at(
            name,
            Some(draft),
            if_version.or(asker.by.and_then(|by| draft.seen.get(&by.node).copied())),
        )?;
        Ok((
            BoardAction::Promote {
                name: name.into(),
                version,
            },
            format!("Version {version} of {name} is final."),
        ))
    }

    fn inbox(&self, by: Option<&Author>, all: bool) -> (BoardReply, Option<BoardAction>) {
        let unread = Vec::from_iter(self.unread(by).cloned());
        let reads = Reads {
            messages: unread.iter().map(|letter| letter.id).collect(),
            ..Reads::default()
        };
        let messages = if all {
            self.mail_for(by).cloned().collect()
        } else {
            unread
        };
        (
            BoardReply::Inbox { messages },
            (!reads.is_empty()).then_some(BoardAction::Read { reads }),
        )
    }
}

fn decide(
    asker: &Requester,
    key: String,
    value: &str,
    why: Option<&str>,
) -> Result<(BoardAction, String), BoardError> {
    let value = asker.text(value, "a decision", MAX_DECISION_BYTES)?;
    let why = why
        .filter(|why| !why.trim().is_empty())
        .map(|why| asker.text(why, "a reason", MAX_DECISION_BYTES))
        .transpose()?;
    let (decider, bound) = (
        asker.plan.decider(&key).map(|node| node.name.as_str()),
        asker.binding_decisions.decisions.get(&key),
    );
    let note = match asker.by {
        Some(by) if decider != Some(&by.node) => {
            let who = decider.map_or("a person".into(), |node| format!("{node} or a person"));
            return refused(format!(
                "only {who} can decide `{key}`; `send` them what you know, or write a draft"
            ));
        }
        Some(_) if asker.is_repair => {
            return refused("a fix of the assembly can't change a decision");
        }
        Some(_) => match bound.filter(|bound| bound.by.is_none()) {
            Some(bound) => {
                format!(
                    "Noted, but a person has decided `{key}`, and that stands: {}",
                    bound.value
                )
            }
            None => format!("Noted. `{key}` binds once your work is accepted."),
        },
        None if bound.is_none() && asker.binding_decisions.decisions.len() >= MAX_DECISIONS => {
            return refused(format!("a goal has {MAX_DECISIONS} decisions at most"));
        }
        None => match bound {
            Some(bound) if bound.value == value => format!("Decided `{key}`, as it was before."),
            Some(Decision { by: Some(node), .. }) => format!(
                "Decided `{key}`, and its readers are stale. {node} chose otherwise and stays accepted; if its files say so too, `gatework reject` it."
            ),
            None if decider.is_none() => {
                format!("Decided `{key}`, a new key that no node has in `decides`.")
            }
            _ => format!(
                "Decided `{key}`. Any work on another value is done again when the goal runs."
            ),
        },
    };
    Ok((BoardAction::Decide { key, value, why }, note))
}

/// The draft's version, if that is the one expected.
fn is_at(name: &str, draft: Option<&Draft>, expected: Option<u32>) -> Result<u32, BoardError> {
    match (
        draft.map_or(0, |draft| draft.versions.len() as u32),
        expected,
    ) {
        (latest, Some(expected)) if latest != expected => refused(format!(
            "{name} is at version {latest}, not {expected}; get it again, and build on that"
        )),
        (latest, _) => Ok(latest),
    }
}

/// Whether a fetched entry is for this reader. A name covers the nodes below it.
pub fn may_read(entry: &Contribution, reader: Option<&Author>) -> bool {
    let (BoardAction::Fetch { readers, .. }, Some(reader)) = (&entry.act, reader) else {
        return true;
    };
    let name = NodeName::from(reader.node.as_str());
    readers.is_empty()
        || entry.by.as_ref().is_some_and(|by| by.node == reader.node)
        || readers
            .iter()
            .any(|listed| *listed == reader.node || name.is_below(&listed.as_str().into()))
}

impl Requester<'_> {
    pub fn key(&self, key: &str) -> Result<String, BoardError> {
        key_problem(key).map_or(Ok(self.secrets.mask(key)), |problem| {
            Err(BoardError::Invalid(problem))
        })
    }

    /// Whether it is this node's to decide, and no person has.
    pub(super) fn is_own(&self, key: &str) -> bool {
        let node = self
            .by
            .and_then(|by| self.plan.find(&by.node.as_str().into()));
        node.is_some_and(|index| self.plan.nodes[index].decides.contains_key(key))
            && self
                .binding_decisions
                .decisions
                .get(key)
                .is_none_or(|bound| bound.by.is_some())
    }

    fn text(&self, text: &str, what: &str, limit: usize) -> Result<String, BoardError> {
        match text.len() {
            _ if text.trim().is_empty() => {
                Err(BoardError::Invalid(format!("{what} can't be empty")))
            }
            bytes if bytes > limit => Err(BoardError::Invalid(format!(
                "{what} is past the limit of {} KiB",
                limit >> 10
            ))),
            _ => Ok(self.secrets.mask(text)),
        }
    }

    fn node(&self, name: &str) -> Result<String, BoardError> {
        let names = self.plan.nodes.iter().map(|node| node.name.as_str());
        self.plan
            .find(&name.into())
            .map(|_| name.into())
            .ok_or_else(|| missing("node", name, names))
    }

    /// A node, or the name that those of a `for_each` share.
    pub fn reader(&self, name: &str) -> Result<String, BoardError> {
        let is_group = self
            .plan
            .nodes
            .iter()
            .any(|node| node.name.is_below(&name.into()));
        if is_group {
            Ok(name.into())
        } else {
            self.node(name)
        }
    }
}

fn refused<T>(reason: impl Into<String>) -> Result<T, BoardError> {
    Err(BoardError::Refused(reason.into()))
}

fn missing<'a, T: AsRef<str> + ?Sized + 'a>(
    what: &str,
    name: &str,
    known: impl Iterator<Item = &'a T>,
) -> BoardError {
    let hint =
        nearest(name, known.map(AsRef::as_ref)).map(|near| format!("; did you mean `{near}`?"));
    BoardError::NotFound(format!(
        "there is no {what} `{name:.200}`{}",
        hint.unwrap_or_default()
    ))
}
