//! Puts a goal's commits onto a new base that differs only in files which they don't touch.
//!
//! This gives the same commits as sealing them again, but it reads and writes only the folders in which
//! the base has changed.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use anyhow::{Result, ensure};
use gatework_core::record::{Base, Change, Oid, Verified};

use super::new_objects::NewObjects;
use super::tree::EntryChange;
use super::tree_object;
use crate::{Identities, Objects, Repo, TreeEntry};

impl Objects {
    /// Returns the last of the new commits, which both the store and the repository then have. The
    /// repository must have the old ones. Returns None for a base that is older than the last one, since
    /// the old commits don't tell which dates they would have there.
    pub fn rebase(
        &self,
        repo: &Repo,
        verified: &Verified,
        base: Base,
        identities: &Identities,
    ) -> Result<Option<Base>> {
        let base_seconds = self.time_of(base.commit)?;
        if base_seconds < self.time_of(verified.base.commit)? {
            return Ok(None);
        }
        let base_change = Change {
            from: verified.base.tree,
            to: base.tree,
        };
        let mut grafter = Grafter {
            objects: self,
            made: NewObjects::new(self.hash_kind()),
            base_changes: HashMap::new(),
            grafted: HashMap::new(),
        };
        let mut tip = base;
        for old in self.whole_commits_of(verified)? {
            let tree = grafter.graft(base_change, Oid(old.tree))?;
            let seconds = old.committer.time.seconds.max(base_seconds);
            let commit = grafter.made.add(gix::objs::Commit {
                tree: tree.0,
                parents: self.as_parent(tip.commit)?.into_iter().collect(),
                author: identities.author.signature(seconds),
                committer: identities.committer.signature(seconds),
                ..old
            })?;
            tip = Base { commit, tree };
        }
        grafter.made.write_to_both(self, repo)?;
        Ok(Some(tip))
    }

    /// The oldest comes first.
    fn whole_commits_of(&self, verified: &Verified) -> Result<Vec<gix::objs::Commit>> {
        let mut commits = Vec::new();
        let mut next = Some(verified.commit);
        while let Some(id) = next.filter(|id| *id != verified.base.commit) {
            let commit = self.whole_commit(id)?;
            next = commit.parents.first().copied().map(Oid);
            commits.push(commit);
        }
        commits.reverse();
        Ok(commits)
    }
}

/// Makes one change of the base in many trees. Most of those share most of their folders.
struct Grafter<'a> {
    objects: &'a Objects,
    made: NewObjects,
    base_changes: HashMap<Change, Rc<[EntryChange]>>,
    grafted: HashMap<(Change, Oid), Oid>,
}

impl Grafter<'_> {
    /// `change` is that of one folder of the base, and `folder` is the goal's version of that folder.
    fn graft(&mut self, change: Change, folder: Oid) -> Result<Oid> {
        if change.is_empty() {
            return Ok(folder);
        }
        if let Some(known) = self.grafted.get(&(change, folder)) {
            return Ok(*known);
        }
        let mut entries: BTreeMap<_, _> = self.objects.entries(folder)?.into_iter().collect();
        for changed in self.changed_entries(change)?.iter() {
            let ours = entries.remove(&changed.name);
            if let Some(entry) = self.graft_entry(changed, ours)? {
                entries.insert(changed.name.clone(), entry);
            }
        }
        let grafted = self.made.add(tree_object(entries))?;
        self.grafted.insert((change, folder), grafted);
        Ok(grafted)
    }

    fn graft_entry(
        &mut self,
        changed: &EntryChange,
        ours: Option<TreeEntry>,
    ) -> Result<Option<TreeEntry>> {
        if ours == changed.old {
            return Ok(changed.new);
        }
        let versions = [changed.old, changed.new, ours];
        ensure!(
            versions.iter().flatten().all(|entry| entry.is_tree()),
            "the base has changed a file that the goal changes too"
        );
        let [from, to, ours] = versions.map(|entry| self.objects.tree_or_empty(entry));
        let folder = self.graft(Change { from, to }, ours)?;
        Ok((folder != self.objects.empty_tree()).then_some(TreeEntry::tree(folder)))
    }

    fn changed_entries(&mut self, change: Change) -> Result<Rc<[EntryChange]>> {
        if let Some(known) = self.base_changes.get(&change) {
            return Ok(known.clone());
        }
        let found: Rc<[_]> = self.objects.changed_entries(change.from, change.to)?.into();
        self.base_changes.insert(change, found.clone());
        Ok(found)
    }
}
