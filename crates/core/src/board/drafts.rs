//! Has the rules for drafts, which are shared texts with versions and comments.

use std::collections::HashMap;

use super::{AllowedWrite, Board, BoardError, MAX_MESSAGE_BYTES, Reading, Requester, refuse};
use crate::record::{BoardAction, Contribution, PERSON, Reads};

const MAX_DRAFT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Draft {
    /// These are the ids of the contributions that wrote each version.
    versions: Vec<u32>,
    /// These are the ids of the contributions that commented.
    pub comments: Vec<u32>,
    /// The latest version was promoted, so only a person can change the draft.
    pub is_final: bool,
    /// This is the node that wrote the first version, or None if a person did.
    owner: Option<String>,
    /// This is the last version that each node has read or written.
    last_seen: HashMap<String, u32>,
}

/// One version of a draft, with the comments on all its versions.
pub struct DraftText<'a> {
    pub draft: &'a Draft,
    pub version: u32,
    pub text: &'a str,
    pub comments: Vec<&'a Contribution>,
}

impl Board {
    pub fn drafts(&self) -> impl Iterator<Item = (&String, &Draft)> {
        self.drafts.iter()
    }

    /// Reads the given version of a draft, or else its latest.
    pub fn read_draft(
        &self,
        requester: &Requester,
        name: &str,
        version: Option<u32>,
    ) -> Result<Reading<DraftText<'_>>, BoardError> {
        let draft = self.draft(name)?;
        let latest = draft.latest_version();
        let version = version.unwrap_or(latest);
        let id = version
            .checked_sub(1)
            .and_then(|index| draft.versions.get(index as usize));
        let Some(written) = id.and_then(|id| self.get(*id)) else {
            return Err(BoardError::NotFound(format!(
                "{name} has versions 1 to {latest}"
            )));
        };
        let comments = draft.comments.iter().filter_map(|id| self.get(*id));
        let reads = Reads {
            drafts: [(name.into(), version)].into(),
            ..Reads::default()
        };
        Ok(Reading {
            value: DraftText {
                draft,
                version,
                text: written.action.text(),
                comments: comments.collect(),
            },
            action: self.record_reads(requester.by, reads),
        })
    }

    /// Writes the next version of a draft. Without `if_version`, an agent's text is taken to build
    /// on the last version that its node saw, and a person's on the latest.
    pub fn put_draft(
        &self,
        requester: &Requester,
        name: &str,
        text: &str,
        if_version: Option<u32>,
    ) -> Result<AllowedWrite, BoardError> {
        let name = requester.checked_key(name)?;
        let text = requester.checked_text(text, "a draft", MAX_DRAFT_BYTES)?;
        let unwritten = Draft::default();
        let draft = self.drafts.get(&name).unwrap_or(&unwritten);
        if requester.by.is_some() && draft.is_final {
            return refuse(format!("{name} is final; only a person can change it"));
        }
        let seen = requester
            .node()
            .map(|node| draft.last_seen_by(node).unwrap_or(0));
        draft.check_version(&name, if_version.or(seen))?;
        let version = draft.latest_version() + 1;
        let note = format!("{name} is at version {version}.");
        self.allow(
            requester,
            BoardAction::Draft {
                name,
                version,
                text,
            },
            note,
        )
    }

    pub fn comment_on_draft(
        &self,
        requester: &Requester,
        name: &str,
        text: &str,
    ) -> Result<AllowedWrite, BoardError> {
        let version = self.draft(name)?.latest_version();
        let action = BoardAction::Comment {
            name: name.into(),
            version,
            text: requester.checked_text(text, "a comment", MAX_MESSAGE_BYTES)?,
        };
        let note = format!("Commented on version {version} of {name}.");
        self.allow(requester, action, note)
    }

    /// Makes the latest version of a draft final.
    pub fn promote_draft(
        &self,
        requester: &Requester,
        name: &str,
        if_version: Option<u32>,
    ) -> Result<AllowedWrite, BoardError> {
        let draft = self.draft(name)?;
        if requester.by.is_some() && requester.node() != draft.owner.as_deref() {
            let owner = draft.owner_name();
            return refuse(format!(
                "only its owner, {owner}, or a person can promote {name}"
            ));
        }
        let seen = requester.node().and_then(|node| draft.last_seen_by(node));
        draft.check_version(name, if_version.or(seen))?;
        let version = draft.latest_version();
        let action = BoardAction::Promote {
            name: name.into(),
            version,
        };
        let note = format!("Version {version} of {name} is final.");
        self.allow(requester, action, note)
    }

    fn draft(&self, name: &str) -> Result<&Draft, BoardError> {
        let known = self.drafts.keys().map(String::as_str);
        self.drafts
            .get(name)
            .ok_or_else(|| BoardError::not_found("draft", name, known))
    }
}

impl Draft {
    /// Versions are counted from 1.
    pub fn latest_version(&self) -> u32 {
        self.versions.len() as u32
    }

    /// Returns the node that wrote the first version, or `person`.
    pub fn owner_name(&self) -> &str {
        self.owner.as_deref().unwrap_or(PERSON)
    }

    pub(super) fn add_version(&mut self, id: u32, node: Option<&str>, version: u32) {
        if self.versions.is_empty() {
            self.owner = node.map(String::from);
        }
        self.versions.push(id);
        self.is_final = false;
        self.mark_seen(node, version);
    }

    pub(super) fn mark_seen(&mut self, node: Option<&str>, version: u32) {
        if let Some(node) = node {
            self.last_seen.insert(node.into(), version);
        }
    }

    fn last_seen_by(&self, node: &str) -> Option<u32> {
        self.last_seen.get(node).copied()
    }

    fn check_version(&self, name: &str, expected: Option<u32>) -> Result<(), BoardError> {
        let latest = self.latest_version();
        match expected {
            Some(expected) if expected != latest => refuse(format!(
                "{name} is at version {latest}, not {expected}; get it again, and build on that"
            )),
            _ => Ok(()),
        }
    }
}
