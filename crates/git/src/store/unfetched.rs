//! Deals with the files that a partial clone lacks. They are fetched together, once a view needs them.

use anyhow::{Context, Result};
use gatework_core::record::Oid;

use super::RawObject;
use super::import::RepoObjects;
use super::transfer::transfer;
use crate::{Objects, PathChange, Repo};

impl Objects {
    /// Gets the files of a tree that the store lacks and that are needed.
    pub(crate) fn import_unfetched(
        &self,
        repo: &Repo,
        tree: Oid,
        is_needed: &dyn Fn(&[u8]) -> bool,
    ) -> Result<()> {
        if !repo.is_partial_clone() {
            return Ok(());
        }
        let mut files = self.unfetched(tree)?;
        files.retain(|(path, _)| is_needed(path));
        self.fetch(repo, files.into_iter().map(|(_, id)| id).collect())
    }

    /// Gets both versions of each changed file, as a patch needs them.
    pub fn import_versions(&self, repo: &Repo, changes: &[PathChange]) -> Result<()> {
        if !repo.is_partial_clone() {
            return Ok(());
        }
        let versions = changes
            .iter()
            .flat_map(|file| [file.old, file.new])
            .flatten();
        let lacking = versions.filter(|entry| !entry.is_submodule() && !self.has(entry.id));
        self.fetch(repo, lacking.map(|entry| entry.id).collect())
    }

    pub(crate) fn without_unfetched(&self, tree: Oid) -> Result<Oid> {
        if !self.source().is_some_and(Repo::is_partial_clone) {
            return Ok(tree);
        }
        let mut editor = self.edit(tree);
        for (path, _) in self.unfetched(tree)? {
            editor.set(&path, None)?;
        }
        editor.write()
    }

    /// This serves a file that is read though no view has it, such as one that a Dockerfile copies.
    pub(super) fn fetch_one(&self, id: Oid) -> Result<RawObject> {
        let source = self.source().filter(|repo| repo.is_partial_clone());
        source
            .context("there is no remote to ask")?
            .fetch_objects(&[id])?;
        self.restore(id)
    }

    fn unfetched(&self, tree: Oid) -> Result<Vec<(Vec<u8>, Oid)>> {
        let mut files = Vec::new();
        self.walk(tree, &mut |path, entry| {
            if !entry.is_folder_on_disk() && !self.has(entry.id) {
                files.push((path.to_vec(), entry.id));
            }
            Ok(())
        })?;
        Ok(files)
    }

    fn fetch(&self, repo: &Repo, mut ids: Vec<Oid>) -> Result<()> {
        ids.sort_unstable();
        ids.dedup();
        let source = RepoObjects::open(repo)?;
        let mut remote = ids.clone();
        remote.retain(|id| !source.has(*id));
        if !remote.is_empty() {
            repo.fetch_objects(&remote)?;
        }
        transfer(repo.git(), self.git(), &ids)
    }
}
