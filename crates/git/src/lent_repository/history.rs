//! Gathers the history that an agent gets: the base's own, with no other branch and no later commit.

use std::collections::{BinaryHeap, HashMap, HashSet};
use std::fs;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use gatework_core::pipeline::glob::PathSet;
use gatework_core::record::{Digest, Oid};
use gix::objs::{Commit, CommitRef};

use super::hidden_versions::HistoryFilter;
use super::pack_cache::PackContents;
use super::{CachedPack, LentRepository, Past};
use crate::repo::empty_base::empty_base;
use crate::repo::tags::Tag;
use crate::store::import::RepoObjects;
use crate::store::transfer::id_lines;
use crate::{Objects, Repo};

/// A longer history is cut off, as in a shallow clone.
const MAX_COMMITS: usize = 5000;

/// Says whose history a workspace has.
#[derive(Clone, Copy)]
pub struct BaseHistory<'a> {
    pub commit: Oid,
    /// No version of these files may be in it.
    pub hidden: &'a [PathSet],
}

/// The newest commits of a history. The first is its tip.
pub(super) struct RecentCommits {
    pub order: Vec<Oid>,
    pub by_id: HashMap<Oid, Commit>,
}

impl Objects {
    /// Returns a pack of the tree `files` and of the history.
    pub(crate) fn pack_for_workspace(
        &self,
        files: Oid,
        history: Option<BaseHistory>,
    ) -> Result<Arc<CachedPack>> {
        let source = history.and_then(|history| self.source_of(history.commit));
        let mut parts = vec![Digest::of([files.0.as_bytes()])];
        let mut tags = Vec::new();
        if let (Some(repo), Some(history)) = (source, history) {
            tags = readable_tags(repo, history.commit);
            parts.push(digest_of_tags(history.commit, &tags));
            parts.extend(history.hidden.iter().map(|set| Digest::of(set.patterns())));
        }
        self.cached_pack(Digest::of(parts), |repository| {
            let mut contents = PackContents {
                ids: HashSet::new(),
                past: Past::default(),
            };
            if let (Some(repo), Some(history)) = (source, history) {
                match repository.gather_history(repo, history, &tags) {
                    Ok(gathered) => contents = gathered,
                    // Damage to old commits must not keep anybody from working.
                    Err(error) => tracing::warn!("agents get no history: {error:#}"),
                }
            }
            let mut of_files = HashSet::new();
            self.collect_new_objects(self.empty_tree(), files, &mut of_files)?;
            contents.ids.extend(of_files);
            Ok(contents)
        })
    }

    /// Returns the user's repository, unless the commit is one with no history there.
    pub(super) fn source_of(&self, commit: Oid) -> Option<&Repo> {
        let is_empty_base = empty_base(self.hash_kind()).is_ok_and(|empty| empty == commit);
        self.source().filter(|_| !is_empty_base)
    }
}

impl LentRepository<'_> {
    fn gather_history(
        &self,
        repo: &Repo,
        history: BaseHistory,
        tags: &[Tag],
    ) -> Result<PackContents> {
        let source = RepoObjects::open(repo)?;
        let mut commits = RecentCommits::read(&source, history.commit)?;
        let mut new_ids: HashMap<Oid, Oid> = commits.order.iter().map(|id| (*id, *id)).collect();
        let mut past = Past::default();
        if history.hidden.is_empty() {
            past.shallow = commits.with_parents_left_out();
            fs::write(self.git_dir.join("shallow"), id_lines(&past.shallow))?;
        } else {
            let filter = HistoryFilter::new(self, &source, history)?;
            new_ids = self.rewrite(&mut commits, filter)?;
        }
        let tip = new_ids[&history.commit];
        past.tip = Some((tip, Oid(commits.by_id[&history.commit].tree)));

        let listing = self
            .git_with_all_objects()
            .args(["rev-list", "--objects", "--no-object-names"])
            .args(["--missing=allow-any", &tip.to_string()])
            .text()?;
        let mut ids = listing
            .lines()
            .map(str::parse)
            .collect::<Result<HashSet<Oid>, _>>()?;
        for tag in tags {
            // Behind a commit whose parents are cut off, some of the recent ones may be out of reach.
            if let Some(commit) = new_ids.get(&tag.commit).filter(|id| ids.contains(id)) {
                let seconds = commits.by_id[&tag.commit].committer.time.seconds;
                let (name, target) = self.write_tag(tag, *commit, seconds)?;
                ids.insert(target);
                past.tags.push((name, target));
            }
        }
        Ok(PackContents { ids, past })
    }

    /// Gives each commit a filtered tree, and returns the new id of each.
    fn rewrite(
        &self,
        commits: &mut RecentCommits,
        mut filter: HistoryFilter,
    ) -> Result<HashMap<Oid, Oid>> {
        let mut new_ids: HashMap<Oid, Oid> = HashMap::new();
        let mut pending = commits.order.clone();
        while let Some(&id) = pending.last() {
            let parents = commits.by_id[&id].parents.iter().map(|parent| Oid(*parent));
            let kept: Vec<Oid> = parents
                .filter(|parent| commits.by_id.contains_key(parent))
                .collect();
            if let Some(parent) = kept.iter().find(|parent| !new_ids.contains_key(parent)) {
                pending.push(*parent);
                continue;
            }
            pending.pop();
            if let Some(commit) = commits.by_id.get_mut(&id)
                && !new_ids.contains_key(&id)
            {
                commit.tree = filter.visible_part(Oid(commit.tree))?.0;
                let rewritten = Commit {
                    parents: kept.iter().map(|parent| new_ids[parent].0).collect(),
                    // A signature would no longer hold.
                    extra_headers: Vec::new(),
                    ..commit.clone()
                };
                new_ids.insert(id, self.write(rewritten)?);
            }
        }
        Ok(new_ids)
    }
}

impl RecentCommits {
    /// A parent that the repository lacks, as in a shallow clone, ends its line.
    pub fn read(source: &RepoObjects, tip: Oid) -> Result<Self> {
        let read = |id: Oid| -> Result<Commit> {
            let bytes = source.read(id)?.bytes;
            let commit = CommitRef::from_bytes(&bytes, id.0.kind());
            let owned = commit.map_err(|error| anyhow!("{error}"))?.into_owned();
            owned.map_err(|error| anyhow!("{error}"))
        };
        let mut commits = Self {
            order: Vec::new(),
            by_id: HashMap::new(),
        };
        let mut waiting = HashMap::from([(tip, read(tip)?)]);
        let mut newest_first = BinaryHeap::from([(0, tip)]);
        while commits.order.len() < MAX_COMMITS
            && let Some((_, id)) = newest_first.pop()
            && let Some(commit) = waiting.remove(&id)
        {
            for parent in commit.parents.iter().map(|parent| Oid(*parent)) {
                let is_new = !commits.by_id.contains_key(&parent) && !waiting.contains_key(&parent);
                if is_new && let Ok(found) = read(parent) {
                    newest_first.push((found.committer.time.seconds, parent));
                    waiting.insert(parent, found);
                }
            }
            commits.order.push(id);
            commits.by_id.insert(id, commit);
        }
        Ok(commits)
    }

    fn with_parents_left_out(&self) -> Vec<Oid> {
        let is_kept = |parent: &gix::ObjectId| self.by_id.contains_key(&Oid(*parent));
        let mut ids = self.order.clone();
        ids.retain(|id| !self.by_id[id].parents.iter().all(is_kept));
        ids
    }
}

/// A commit that the user's repository has lost has no tags.
pub(super) fn readable_tags(repo: &Repo, commit: Oid) -> Vec<Tag> {
    repo.tags_up_to(commit).unwrap_or_else(|error| {
        tracing::warn!("can't list the tags of {}: {error:#}", commit.short());
        Vec::new()
    })
}

pub(super) fn digest_of_tags(commit: Oid, tags: &[Tag]) -> Digest {
    let describe = |tag: &Tag| format!("{} {} {}", tag.name, tag.commit, tag.is_annotated);
    Digest::of(tags.iter().map(describe).chain([commit.to_string()]))
}
