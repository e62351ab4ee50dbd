//! Copies a base from the user's repository into the object store.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, ensure};
use gix::objs::{CommitRef, Find, Kind, TreeRef};

use super::objects::{PACK_FROM, transfer};
use super::{Mode, Objects, Repo};
use gatework_core::record::{Base, Oid};

impl Objects {
    /// Copies a commit and its files, but not its history. `known` is a commit near it that is here.
    pub fn import(&self, repo: &Repo, commit: Oid, known: Oid) -> Result<Base> {
        if !self.has(commit) && self.import_change(repo, commit, known).is_err() {
            let list = repo
                .git()
                .args(["rev-list", "--objects", "--no-object-names"]);
            let ids = list.args([format!("{commit}^{{tree}}")]).text()?;
            let ids = ids.lines().map(str::parse).collect::<Result<Vec<Oid>>>()?;
            // A miss would otherwise have it look for new packs, each time.
            let mut here = self.0.objects.clone();
            here.refresh_never();
            let missing = Vec::from_iter(
                ids.into_iter()
                    .filter(|id| !gix::objs::Exists::exists(&here, &id.0)),
            );
            // The commit comes last, so that having it means having all of its files.
            for part in [&missing[..], &[commit]] {
                transfer(repo.git(), self.git(), part).context("can't copy the base commit")?;
            }
        }
        Ok(Base {
            commit,
            tree: self.tree_of(commit)?,
        })
    }

    /// In process, for a small change. It fails for a large one, and where only git can get an object.
    fn import_change(&self, repo: &Repo, commit: Oid, known: Oid) -> Result<()> {
        let (old, theirs) = (self.tree_of(known)?, Theirs::open(repo)?);
        let bytes = theirs.read(commit)?.1;
        let tree = Oid(CommitRef::from_bytes(&bytes, repo.hash)
            .map_err(|error| anyhow!("{error}"))?
            .tree());
        let (mut wanted, mut pending) = (vec![commit], vec![(old, tree)]);
        while let Some((old, new)) = pending.pop() {
            wanted.push(new);
            let (before, bytes) = (self.entries(old)?, theirs.read(new)?.1);
            let before = std::collections::HashMap::<_, _>::from_iter(before);
            for entry in TreeRef::from_bytes(&bytes, repo.hash)
                .map_err(|error| anyhow!("{error}"))?
                .entries
            {
                let (old, id) = (
                    before.get(&**entry.filename).copied(),
                    Oid(entry.oid.into()),
                );
                match entry.mode.kind() {
                    Mode::Commit => {}
                    _ if old.is_some_and(|old| old.id == id && old.mode != Mode::Commit) => {}
                    Mode::Tree => pending.push((self.as_tree(old), id)),
                    _ => wanted.push(id),
                }
            }
            ensure!(wanted.len() < PACK_FROM / 5, "the change is large");
        }
        for id in wanted.into_iter().rev() {
            let (kind, bytes) = theirs.read(id)?;
            ensure!(self.write(kind, &bytes)? == id, "the object is damaged");
        }
        Ok(())
    }
}

/// The objects of the user's repository, read with no git process.
pub(super) struct Theirs(gix::odb::Handle);

impl Theirs {
    pub fn open(repo: &Repo) -> Result<Self> {
        Ok(Self(gix::odb::at(repo.common.join("objects"), repo.hash)?))
    }

    pub fn read(&self, id: Oid) -> Result<(Kind, Vec<u8>)> {
        let mut buffer = Vec::new();
        let found = self
            .0
            .try_find(&id.0, &mut buffer)
            .map_err(|error| anyhow!("{error}"))?
            .context("it is missing")?;
        Ok((found.kind, found.data.to_vec()))
    }
}

impl Repo {
    /// The commits that `tip` has and `base` doesn't. Any that `base` has too may be among them. None unless they are few.
    pub fn commits_since(&self, base: Oid, tip: Oid) -> Option<HashSet<Oid>> {
        let (theirs, mut commits, mut pending) =
            (Theirs::open(self).ok()?, HashSet::new(), vec![tip]);
        while let Some(commit) = pending.pop() {
            if commit != base && commits.insert(commit) {
                let bytes = theirs.read(commit).ok().filter(|_| commits.len() <= 50)?.1;
                pending.extend(
                    CommitRef::from_bytes(&bytes, self.hash)
                        .ok()?
                        .parents()
                        .map(Oid),
                );
            }
        }
        Some(commits)
    }
}
