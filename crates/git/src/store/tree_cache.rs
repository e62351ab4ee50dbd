//! Remembers answers about trees that many nodes of a goal ask for. The daemon empties this once its
//! jobs have ended, and a map that grows too large starts afresh.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Mutex;

use anyhow::Result;
use gatework_core::plan::Scope;
use gatework_core::record::{Change, Digest, Oid};
use gatework_core::sync::lock;

use crate::{Objects, PathChange};

/// A map that has this many answers starts afresh.
const MAX_ANSWERS: usize = 100_000;
/// A change to more files than this is not remembered.
const MAX_FILES: usize = 16;

#[derive(Default)]
pub(super) struct TreeCache {
    diffs: Mutex<HashMap<Change, Vec<PathChange>>>,
    /// The key is a tree with the hash of a scope.
    parts: Mutex<HashMap<(Oid, Digest), Oid>>,
}

impl Objects {
    /// A node's change is merged into the input of every node downstream.
    pub(super) fn remembered_diff(&self, change: Change) -> Result<Vec<PathChange>> {
        let cache = &self.state.trees.diffs;
        if let Some(known) = lock(cache).get(&change) {
            return Ok(known.clone());
        }
        let files = self.diff(change)?;
        if files.len() <= MAX_FILES {
            remember(cache, change, files.clone());
        }
        Ok(files)
    }

    /// Returns the part of a tree that is in scope. All nodes without `inputs` have the same part.
    pub fn filter(&self, tree: Oid, scope: &Scope) -> Result<Oid> {
        if scope.keep.is_some() {
            return self.filter_folder(tree, b"", scope);
        }
        let cache = &self.state.trees.parts;
        let key = (tree, scope.digest_of_exclusions());
        let known = lock(cache).get(&key).copied();
        if let Some(part) = known.filter(|part| self.has(*part)) {
            return Ok(part);
        }
        let part = self.filter_folder(tree, b"", scope)?;
        remember(cache, key, part);
        Ok(part)
    }

    pub fn forget_answers(&self) {
        let cache = &self.state.trees;
        *lock(&cache.diffs) = HashMap::new();
        *lock(&cache.parts) = HashMap::new();
    }
}

pub(crate) fn remember<K: Eq + Hash, V>(cache: &Mutex<HashMap<K, V>>, key: K, value: V) {
    let mut cache = lock(cache);
    if cache.len() >= MAX_ANSWERS {
        cache.clear();
    }
    cache.insert(key, value);
}
