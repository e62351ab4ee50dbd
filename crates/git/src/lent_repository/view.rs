//! Makes the git folder of a view. Its commit has exactly the view's files, and stands where the base
//! does among the tags. The commits before it are empty, and only carry those tags.
//!
//! So `git describe` answers as it does on the base, while a check can read no file beyond its view.

use std::collections::HashSet;
use std::fs;
use std::sync::Arc;

use anyhow::Result;
use gatework_core::record::Oid;
use tempfile::TempDir;

use super::history::{RecentCommits, digest_of_tags, readable_tags};
use super::pack_cache::PackContents;
use super::{CachedPack, LentRepository, Past};
use crate::repo::tags::Tag;
use crate::store::import::RepoObjects;
use crate::workspace::index_file::encode_index_of_tree;
use crate::{Objects, Repo};

/// With fewer entries, writing each object is quicker than starting git to pack them.
const MIN_ENTRIES_FOR_PACK: usize = 64;
/// `git describe` counts at most this many commits since the last tag.
const MAX_DISTANCE: usize = 1000;

/// What the views of one gate have in common.
#[derive(Clone, Copy)]
pub struct ViewBase {
    pub commit: Oid,
    /// The base's own view.
    pub files: Oid,
}

impl Objects {
    /// Returns a temporary git folder. Without `with_packs`, it has only what must be written over
    /// the git folder of another view of the same base.
    pub fn view_repository(&self, base: ViewBase, view: Oid, with_packs: bool) -> Result<TempDir> {
        let git_dir = self.scratch_folder()?;
        let repository = LentRepository::create(self, git_dir.path())?;
        let seconds = self.time_of(base.commit)?;
        let mut packs = Vec::new();

        let mut packed_files = self.empty_tree();
        if self.has_more_entries_than(base.files, MIN_ENTRIES_FOR_PACK) {
            packed_files = base.files;
            packs.push(self.pack_for_workspace(base.files, None)?);
        }
        repository.copy_tree(packed_files, view)?;

        let mut past = Past::default();
        let mut at_head = Vec::new();
        if let Some(repo) = self.source_of(base.commit) {
            let earlier: Vec<Tag>;
            (at_head, earlier) = readable_tags(repo, base.commit)
                .into_iter()
                .partition(|tag| tag.commit == base.commit);
            if !earlier.is_empty() {
                let pack = self.pack_of_tags(repo, base.commit, &earlier)?;
                past.tip = pack.past.tip;
                past.tags = pack.past.tags.clone();
                packs.push(pack);
            }
        }
        let parent = past.tip.map(|(commit, _)| commit);
        let head = repository.write_commit(view, parent, seconds, "The files of this gate\n")?;
        for tag in &at_head {
            past.tags.push(repository.write_tag(tag, head, seconds)?);
        }
        repository.write_refs(head, &past)?;
        fs::write(
            git_dir.path().join("index"),
            encode_index_of_tree(self, view)?,
        )?;
        for pack in packs.iter().filter(|_| with_packs) {
            pack.link_into(git_dir.path())?;
        }
        Ok(git_dir)
    }

    /// Packs a line of empty commits: those that lead from the nearest tag to the base, and one for
    /// each tagged commit.
    fn pack_of_tags(&self, repo: &Repo, base: Oid, tags: &[Tag]) -> Result<Arc<CachedPack>> {
        self.cached_pack(digest_of_tags(base, tags), |repository| {
            let line =
                line_of_commits(&RecentCommits::read(&RepoObjects::open(repo)?, base)?, tags);
            let base_seconds = self.time_of(base)?;
            let empty_tree = repository.write(gix::objs::Tree::empty())?;
            let mut ids = HashSet::from([empty_tree]);
            let mut past = Past::default();
            for (distance, original) in line.iter().enumerate().rev() {
                let parent = past.tip.map(|(commit, _)| commit);
                let seconds = (base_seconds - 1 - distance as i64).max(0);
                let commit =
                    repository.write_commit(empty_tree, parent, seconds, "An earlier commit\n")?;
                ids.insert(commit);
                past.tip = Some((commit, empty_tree));
                for tag in tags.iter().filter(|tag| tag.commit == *original) {
                    let (name, target) = repository.write_tag(tag, commit, seconds)?;
                    ids.insert(target);
                    past.tags.push((name, target));
                }
            }
            Ok(PackContents { ids, past })
        })
    }
}

/// Lists the commits that get a stand-in, the newest first. The base itself is not among them.
fn line_of_commits(recent: &RecentCommits, tags: &[Tag]) -> Vec<Oid> {
    let tagged: HashSet<Oid> = tags.iter().map(|tag| tag.commit).collect();
    let earlier = recent.order.iter().skip(1);
    let since_last_tag = earlier.clone().take_while(|id| !tagged.contains(id));
    let mut line: Vec<Oid> = since_last_tag.take(MAX_DISTANCE).copied().collect();
    let recent_tagged = earlier.filter(|id| tagged.contains(id));
    let mut seen = HashSet::new();
    for id in recent_tagged.chain(tags.iter().map(|tag| &tag.commit)) {
        if seen.insert(*id) {
            line.push(*id);
        }
    }
    line
}
