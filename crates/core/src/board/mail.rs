//! Delivers mail, which is the messages and answers that are addressed to a node or a person.

use super::{AllowedWrite, Board, BoardError, MAX_MESSAGE_BYTES, Reading, Requester};
use crate::record::{Author, BoardAction, Contribution, PERSON, Reads};

impl Board {
    /// `to` is the name of a node, or `person`.
    pub fn send(
        &self,
        requester: &Requester,
        to: &str,
        text: &str,
    ) -> Result<AllowedWrite, BoardError> {
        let node = match to {
            PERSON => None,
            node => Some(requester.checked_node(node)?),
        };
        let action = BoardAction::Message {
            to: node,
            text: requester.checked_text(text, "a message", MAX_MESSAGE_BYTES)?,
        };
        self.allow(requester, action, format!("Sent to {to}."))
    }

    /// Reads the unread mail, or all of it. Either way, none is unread afterwards.
    pub fn read_inbox(&self, reader: Option<&Author>, all: bool) -> Reading<Vec<&Contribution>> {
        let unread: Vec<_> = self.unread(reader).collect();
        let reads = Reads {
            messages: unread.iter().map(|message| message.id).collect(),
            ..Reads::default()
        };
        let messages = if all {
            self.mail_for(reader).collect()
        } else {
            unread
        };
        Reading {
            value: messages,
            action: (!reads.is_empty()).then_some(BoardAction::Read { reads }),
        }
    }

    /// Lists the unread mail. What an interrupted call had read is unread again for the next call
    /// of the same attempt.
    pub fn unread(&self, reader: Option<&Author>) -> impl Iterator<Item = &Contribution> {
        self.mail_for(reader).filter(move |message| {
            let Some(last_reader) = self.last_readers.get(&message.id) else {
                return true;
            };
            match (last_reader, reader) {
                (Some(last), Some(reader)) => {
                    last.attempt == reader.attempt && last.call != reader.call
                }
                _ => false,
            }
        })
    }

    pub(super) fn mail_for(
        &self,
        reader: Option<&Author>,
    ) -> impl Iterator<Item = &Contribution> + use<'_> {
        let node = reader.map(|reader| reader.node.clone());
        let ids = self.mail.get(&node).into_iter().flatten();
        ids.filter_map(|id| self.get(*id))
    }
}
