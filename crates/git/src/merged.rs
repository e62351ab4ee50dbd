//! Finds a goal's work in commits that aren't the goal's own, as a squash, a rebase or a cherry-pick
//! makes them. What a person did to the files afterwards doesn't matter.

use std::sync::LazyLock;

use anyhow::Result;
use regex::bytes::Regex;
use similar::TextMergeConfig;

use super::history::Versions;
use super::{Objects, PathChange, Repo, TreeEntry};
use gatework_core::record::{Base, Change, Step};

/// Comparing a larger file word by word could take long.
const MAX_TOKEN_BYTES: usize = 128 << 10;

/// What has happened to a base since a goal was verified on it.
pub struct BaseSince<'a> {
    objects: &'a Objects,
    /// Of the files that differ now, and of those that any commit on the way wrote.
    versions: Versions,
    /// In the order of their paths.
    different_now: Vec<PathChange>,
    messages: String,
}

impl Objects {
    pub fn base_since(&self, repo: &Repo, then: Base, now: Base) -> Result<BaseSince<'_>> {
        let different_now = self.diff(Change {
            from: then.tree,
            to: now.tree,
        })?;
        // A history that was rewritten may have lost the old commit. The files tell enough then.
        let mut versions = repo
            .versions_since(then.commit, now.commit)
            .unwrap_or_default();
        let messages = repo
            .messages_with_evidence(then.commit, now.commit)
            .unwrap_or_default();
        for file in &different_now {
            versions
                .entry(file.path.clone())
                .or_default()
                .insert(0, file.new);
        }
        Ok(BaseSince {
            objects: self,
            versions,
            different_now,
            messages,
        })
    }
}

impl BaseSince<'_> {
    /// Whether each of these changes came into the base, and not all of them were undone since.
    pub fn took_in(&self, files: &[PathChange]) -> bool {
        self.differs_at_any(files) && files.iter().all(|file| self.has_had(file))
    }

    /// The same for one commit of a goal. A person may have edited it on its way in, as to resolve a
    /// conflict, and its trailer then tells.
    pub fn took_in_step(&self, step: &Step, files: &[PathChange]) -> bool {
        let trailer = format!("Gatework-Evidence: {}", step.evidence);
        self.took_in(files) || self.differs_at_any(files) && self.messages.contains(&trailer)
    }

    fn differs_at_any(&self, files: &[PathChange]) -> bool {
        let now = &self.different_now;
        files.iter().any(|file| {
            now.binary_search_by(|other| other.path.cmp(&file.path))
                .is_ok()
        })
    }

    /// A version that can't be read, as in a partial clone, shows nothing.
    fn has_had(&self, file: &PathChange) -> bool {
        let mut versions = self.versions.get(&file.path).into_iter().flatten();
        versions.any(|version| {
            self.objects
                .has_change(*version, file.old, file.new)
                .unwrap_or(false)
                || self.has_reformatted(*version, file).unwrap_or(false)
        })
    }

    /// Whether a version has the change but for its layout, as when a commit hook runs a formatter.
    fn has_reformatted(&self, version: Option<TreeEntry>, file: &PathChange) -> Result<bool> {
        if version.is_none() || file.new.is_none() {
            return Ok(false);
        }
        let tokens_of = |entry| anyhow::Ok(self.objects.text(entry)?.map(|text| tokens(&text)));
        let (Some(old), Some(new), Some(ours)) = (
            tokens_of(file.old)?,
            tokens_of(file.new)?,
            tokens_of(version)?,
        ) else {
            return Ok(false);
        };
        // A change of the layout alone would be found in every version.
        if old == new
            || [&old, &new, &ours]
                .iter()
                .any(|tokens| tokens.len() > MAX_TOKEN_BYTES)
        {
            return Ok(false);
        }
        let merge = TextMergeConfig::default().merge_lines(&old[..], &ours[..], &new[..]);
        let mut merged = Vec::new();
        merge.to_writer(&mut merged)?;
        Ok(!merge.is_conflicted() && merged == ours)
    }
}

/// One word or sign on each line, less what formatters change: spaces, separators and the kind of quote.
fn tokens(text: &[u8]) -> Vec<u8> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)[\w\x80-\xff]+|[^\s,;]").expect("the pattern is valid"));
    let mut lines = Vec::new();
    for token in TOKEN.find_iter(text).map(|token| token.as_bytes()) {
        lines.extend(if token == b"'" { b"\"" } else { token });
        lines.push(b'\n');
    }
    lines
}
