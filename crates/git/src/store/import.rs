//! Copies a base from the user's repository into the object store.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, anyhow, ensure};
use gatework_core::record::{Base, Oid};
use gix::objs::{CommitRef, Exists, Find, TreeRef};

use super::RawObject;
use super::transfer::{MIN_OBJECTS_FOR_PACK, transfer};
use crate::{Mode, Objects, Repo};

/// A change with this many objects is left to the git program.
const MAX_IN_PROCESS_OBJECTS: usize = MIN_OBJECTS_FOR_PACK / 5;
/// A longer history is left to the git program.
const MAX_IN_PROCESS_COMMITS: usize = 50;

impl Objects {
    /// Copies a commit and its files, but not its history, nor files that a partial clone lacks. `known` is a commit that is likely to
    /// differ little, which saves time if the store has it already.
    pub fn import(&self, repo: &Repo, commit: Oid, known: Oid) -> Result<Base> {
        if !self.has(commit) && self.import_in_process(repo, commit, known).is_err() {
            self.import_with_git(repo, commit)?;
        }
        Ok(Base {
            commit,
            tree: self.tree_of(commit)?,
        })
    }

    fn import_with_git(&self, repo: &Repo, commit: Oid) -> Result<()> {
        // The commit comes last, so that having it means having all of its files.
        self.import_files(repo, commit)
            .and_then(|()| transfer(repo.git(), self.git(), &[commit]))
            .context("can't copy the base commit")
    }

    /// Copies the trees and files of a commit that the store lacks.
    pub(super) fn import_files(&self, repo: &Repo, commit: Oid) -> Result<()> {
        // In a clone with no trees, this fetches all of the commit's.
        let tree = format!("{commit}^{{tree}}");
        let tree = repo.git().args(["rev-parse", "--verify", &tree]).text()?;
        let mut list = repo
            .git()
            .args(["rev-list", "--objects", "--no-object-names"]);
        if repo.is_partial_clone() {
            list = list.arg("--missing=allow-any");
        }
        let listing = list.arg(tree).text()?;
        let stored = self.known_objects();
        let mut missing = Vec::new();
        for line in listing.lines() {
            let id: Oid = line.parse()?;
            if !stored.exists(&id.0) {
                missing.push(id);
            }
        }
        transfer(repo.git(), self.git(), &missing)
    }

    /// This fails for a large change, and where only git can get an object, as in a partial clone.
    fn import_in_process(&self, repo: &Repo, commit: Oid, known: Oid) -> Result<()> {
        ensure!(self.has(known), "there is no commit to compare with");
        let known_tree = self.tree_of(known)?;
        let source = RepoObjects::open(repo)?;
        let raw_commit = source.read(commit)?;
        let tree = CommitRef::from_bytes(&raw_commit.bytes, repo.hash)
            .map_err(|error| anyhow!("{error}"))?
            .tree();

        let mut wanted = vec![commit];
        let mut pending = vec![(known_tree, Oid(tree))];
        while let Some((old_tree, new_tree)) = pending.pop() {
            wanted.push(new_tree);
            let old_entries: HashMap<_, _> = self.entries(old_tree)?.into_iter().collect();
            let raw_tree = source.read(new_tree)?;
            let parsed = TreeRef::from_bytes(&raw_tree.bytes, repo.hash)
                .map_err(|error| anyhow!("{error}"))?;
            for entry in parsed.entries {
                let id = Oid(entry.oid.into());
                let old = old_entries.get(&**entry.filename).copied();
                if old.is_some_and(|old| old.id == id && !old.is_submodule()) {
                    continue;
                }
                match entry.mode.kind() {
                    Mode::Commit => {}
                    Mode::Tree => pending.push((self.tree_or_empty(old), id)),
                    _ => wanted.push(id),
                }
            }
            ensure!(wanted.len() < MAX_IN_PROCESS_OBJECTS, "the change is large");
        }
        // Each object is written after those that it refers to, so the commit comes last here too.
        for id in wanted.into_iter().rev() {
            let object = source.read(id)?;
            let written = self.write(object.kind, &object.bytes)?;
            ensure!(written == id, "the object is damaged");
        }
        Ok(())
    }
}

/// The objects of the user's repository, read with no git process.
pub(crate) struct RepoObjects(gix::odb::Handle);

impl RepoObjects {
    pub fn open(repo: &Repo) -> Result<Self> {
        Ok(Self(gix::odb::at(repo.common.join("objects"), repo.hash)?))
    }

    pub fn has(&self, id: Oid) -> bool {
        self.0.exists(&id.0)
    }

    pub fn read(&self, id: Oid) -> Result<RawObject> {
        let mut buffer = Vec::new();
        let object = self
            .0
            .try_find(&id.0, &mut buffer)
            .map_err(|error| anyhow!("{error}"))?
            .context("it is missing")?;
        Ok(RawObject {
            kind: object.kind,
            bytes: object.data.to_vec(),
        })
    }
}

impl Repo {
    /// Returns the commits that `tip` has and `base` doesn't, perhaps with some that both have. It
    /// starts no git, and gives `None` unless the commits are few.
    pub fn commits_since(&self, base: Oid, tip: Oid) -> Option<HashSet<Oid>> {
        let source = RepoObjects::open(self).ok()?;
        let mut commits = HashSet::new();
        let mut pending = vec![tip];
        while let Some(id) = pending.pop() {
            if id == base || !commits.insert(id) {
                continue;
            }
            if commits.len() > MAX_IN_PROCESS_COMMITS {
                return None;
            }
            let object = source.read(id).ok()?;
            let commit = CommitRef::from_bytes(&object.bytes, self.hash).ok()?;
            pending.extend(commit.parents().map(Oid));
        }
        Some(commits)
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::ObjectStore;
    use crate::test_support::sh;

    /// A repository of two commits, with an empty store that restores from it.
    struct Fixture {
        folder: TempDir,
        repo: Repo,
        objects: Objects,
    }

    impl Fixture {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            sh(
                folder.path(),
                "git init -q; mkdir src; echo same > src/old
                for text in first second; do
                    echo $text > new; git add .
                    git -c user.name=a -c user.email=a@localhost commit -qm $text
                done",
            );
            let repo = Repo::discover(folder.path()).unwrap();
            let store = ObjectStore::of_repository(&folder.path().join("store"), &repo).unwrap();
            Self {
                objects: store.objects(),
                folder,
                repo,
            }
        }

        fn commit(&self, revision: &str) -> Oid {
            self.repo.resolve(revision).unwrap().unwrap().0
        }

        /// Reads both files of a tree once the repository has lost all its objects.
        fn read_without_repository(&self, tree: Oid) -> [String; 2] {
            sh(self.folder.path(), "rm -rf .git/objects");
            ["src/old", "new"].map(|path| {
                let file = self.objects.lookup(tree, path.as_bytes()).unwrap().unwrap();
                String::from_utf8(self.objects.read(file.id).unwrap()).unwrap()
            })
        }
    }

    #[test]
    fn a_base_is_copied_whole_whatever_it_is_compared_with() {
        for known in ["HEAD", "HEAD~"] {
            let fixture = Fixture::new();
            let base = fixture
                .objects
                .import(&fixture.repo, fixture.commit("HEAD"), fixture.commit(known))
                .unwrap();
            let texts = fixture.read_without_repository(base.tree);
            assert_eq!(texts, ["same\n", "second\n"], "{known}");
        }
    }

    #[test]
    fn a_commit_that_is_restored_brings_its_files() {
        let fixture = Fixture::new();
        let tree = fixture.objects.tree_of(fixture.commit("HEAD")).unwrap();
        assert_eq!(
            fixture.read_without_repository(tree),
            ["same\n", "second\n"]
        );
    }
}
