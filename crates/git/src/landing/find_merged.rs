//! Finds a goal's work in commits that aren't the goal's own, as a squash, a rebase or a cherry-pick
//! makes them. What a person did to the files afterwards doesn't matter.

use std::sync::LazyLock;

use anyhow::Result;
use gatework_core::record::{Base, Change, Step};
use regex::bytes::Regex;
use similar::TextMergeConfig;

use crate::repo::history::VersionsByPath;
use crate::store::EVIDENCE_TRAILER;
use crate::{Objects, PathChange, Repo, TreeEntry};

/// Comparing a larger file word by word could take long.
const MAX_TOKEN_BYTES: usize = 128 << 10;

/// What has happened to a base since a goal was verified on it.
pub struct BaseChanges<'a> {
    objects: &'a Objects,
    /// The versions of the files that differ now, and of those that any commit on the way wrote.
    versions: VersionsByPath,
    /// The files that differ now, in the order of their paths.
    different_now: Vec<PathChange>,
    /// The messages of the commits on the way that name evidence.
    messages: String,
}

impl Objects {
    pub fn base_since(&self, repo: &Repo, then: Base, now: Base) -> Result<BaseChanges<'_>> {
        let different_now = self.diff(Change {
            from: then.tree,
            to: now.tree,
        })?;
        // A history that was rewritten may have lost the old commit. The files are enough then.
        let mut versions = repo
            .versions_since(then.commit, now.commit)
            .unwrap_or_default();
        let messages = repo
            .messages_with_evidence(then.commit, now.commit)
            .unwrap_or_default();
        for file in &different_now {
            let file_versions = versions.entry(file.path.clone()).or_default();
            file_versions.insert(0, file.new);
        }
        Ok(BaseChanges {
            objects: self,
            versions,
            different_now,
            messages,
        })
    }
}

impl BaseChanges<'_> {
    /// Whether each of these changes came into the base, and not all of them were undone since.
    pub fn took_in(&self, files: &[PathChange]) -> bool {
        self.differs_at_any(files) && files.iter().all(|file| self.has_ever_had(file))
    }

    /// Answers the same for one commit of a goal. A person may have edited the commit on its way in,
    /// as to resolve a conflict, and then its trailer identifies it.
    pub fn took_in_step(&self, step: &Step, files: &[PathChange]) -> bool {
        let trailer = format!("{EVIDENCE_TRAILER}{}", step.evidence);
        self.took_in(files) || (self.differs_at_any(files) && self.messages.contains(&trailer))
    }

    fn differs_at_any(&self, files: &[PathChange]) -> bool {
        files.iter().any(|file| {
            self.different_now
                .binary_search_by(|other| other.path.cmp(&file.path))
                .is_ok()
        })
    }

    fn has_ever_had(&self, file: &PathChange) -> bool {
        let Some(versions) = self.versions.get(&file.path) else {
            return false;
        };
        // A version that can't be read, as in a partial clone, shows nothing.
        versions.iter().any(|&version| {
            let has_change = self.objects.has_change(version, file.old, file.new);
            has_change.unwrap_or(false) || self.has_reformatted(version, file).unwrap_or(false)
        })
    }

    /// Whether a version has the change in another layout, as when a commit hook runs a formatter.
    fn has_reformatted(&self, version: Option<TreeEntry>, file: &PathChange) -> Result<bool> {
        if version.is_none() || file.new.is_none() {
            return Ok(false);
        }
        let old = self.read_tokens(file.old)?;
        let new = self.read_tokens(file.new)?;
        let ours = self.read_tokens(version)?;
        let (Some(old), Some(new), Some(ours)) = (old, new, ours) else {
            return Ok(false);
        };
        // A change of the layout alone would be found in every version.
        if old == new {
            return Ok(false);
        }
        let merge = TextMergeConfig::default().merge_lines(&old[..], &ours[..], &new[..]);
        let mut merged = Vec::new();
        merge.to_writer(&mut merged)?;
        Ok(!merge.is_conflicted() && merged == ours)
    }

    /// Returns `None` for a file that is binary or too large.
    fn read_tokens(&self, entry: Option<TreeEntry>) -> Result<Option<Vec<u8>>> {
        let tokens = self.objects.text(entry)?.map(|text| token_lines(&text));
        Ok(tokens.filter(|tokens| tokens.len() <= MAX_TOKEN_BYTES))
    }
}

/// Puts each word or sign on a line of its own, and leaves out what formatters change: spaces,
/// separators and the kind of quote.
fn token_lines(text: &[u8]) -> Vec<u8> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)[\w\x80-\xff]+|[^\s,;]").expect("the pattern is valid"));
    let mut lines = Vec::new();
    for token in TOKEN.find_iter(text) {
        match token.as_bytes() {
            b"'" => lines.push(b'"'),
            token => lines.extend(token),
        }
        lines.push(b'\n');
    }
    lines
}
