//! Shows the board's log a page at a time, without what is private to others.

use std::collections::HashMap;

use super::{Board, may_read};
use crate::record::{Author, BoardAction, Contribution, Reads};

const ENTRIES_PER_PAGE: usize = 1000;
/// At most this many reads are listed with a contribution.
const MAX_LISTED_READS: usize = 50;
const PRIVATE: &str = "(not for you)";

pub struct LogPage {
    pub entries: Vec<LogEntry>,
    pub has_more: bool,
}

pub struct LogEntry {
    pub contribution: Contribution,
    /// This names what the author had read so far in the same call, as in `decision style v2`.
    pub read_before: Vec<String>,
}

impl Board {
    /// Returns the page that follows the contribution with the id `after`.
    pub fn log_page(&self, reader: Option<&Author>, after: u32) -> LogPage {
        let end = self.log.len().min(after as usize + ENTRIES_PER_PAGE);
        let mut reads_by_call = HashMap::<&Author, Reads>::new();
        let mut entries = Vec::new();
        for contribution in &self.log[..end] {
            let is_on_page = contribution.id > after;
            let mut read_before = Vec::new();
            if let Some(by) = &contribution.by {
                let reads_so_far = reads_by_call.entry(by).or_default();
                if let BoardAction::Read { reads } = &contribution.action {
                    reads_so_far.extend(reads.clone());
                } else if is_on_page {
                    read_before.extend(reads_so_far.versions().take(MAX_LISTED_READS));
                }
            }
            if is_on_page {
                entries.push(LogEntry {
                    contribution: as_shown_to(reader, contribution),
                    read_before,
                });
            }
        }
        LogPage {
            entries,
            has_more: end < self.log.len(),
        }
    }
}

/// An agent sees neither the messages of others nor the command of an entry that isn't for it. A
/// draft is cut to its first line for every reader, since `draft get` gives the rest.
fn as_shown_to(reader: Option<&Author>, contribution: &Contribution) -> Contribution {
    let may_read_message = |to: Option<&str>| {
        reader.is_none_or(|reader| [to, contribution.node()].contains(&Some(&reader.node)))
    };
    let mut shown = contribution.clone();
    match &mut shown.action {
        BoardAction::Message { to, text } if !may_read_message(to.as_deref()) => {
            *text = PRIVATE.into();
        }
        BoardAction::Fetch { command, .. } if !may_read(contribution, reader) => {
            *command = PRIVATE.into();
        }
        BoardAction::Draft { text, .. } => {
            *text = format!("{:.200}", text.lines().next().unwrap_or_default());
        }
        _ => {}
    }
    shown
}
