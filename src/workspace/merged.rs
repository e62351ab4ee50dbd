//! Finds a goal's work in commits that aren't the goal's own, as a squash, a rebase or a cherry-pick
//! makes them. What a person did to the files afterwards doesn't matter.

use anyhow::Result;

use super::history::Versions;
use super::{Objects, PathChange, Repo};
use crate::record::{Base, Change, Step};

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
        let different_now = self.diff(Change { from: then.tree, to: now.tree })?;
        // A history that was rewritten may have lost the old commit. The files tell enough then.
        let mut versions = repo.versions_since(then.commit, now.commit).unwrap_or_default();
        let messages = repo.messages_with_evidence(then.commit, now.commit).unwrap_or_default();
        for file in &different_now {
            versions.entry(file.path.clone()).or_default().insert(0, file.new);
        }
        Ok(BaseSince { objects: self, versions, different_now, messages })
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
        files.iter().any(|file| now.binary_search_by(|other| other.path.cmp(&file.path)).is_ok())
    }

    /// A version that can't be read, as in a partial clone, shows nothing.
    fn has_had(&self, file: &PathChange) -> bool {
        let mut versions = self.versions.get(&file.path).into_iter().flatten();
        versions
            .any(|version| self.objects.has_change(*version, file.old, file.new).unwrap_or(false))
    }
}
