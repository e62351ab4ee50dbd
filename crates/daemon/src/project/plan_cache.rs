//! Keeps the plans of recent goals in memory, since making one from its YAML is slow for a large graph.

use std::sync::{Arc, Mutex};

use gatework_core::pipeline::Definition;
use gatework_core::record::Digest;
use gatework_core::sync::lock;
use gatework_sandbox::keyed_mutex::KeyedMutex;
use indexmap::IndexMap;

use super::LoadedPlan;

const MAX_PLANS: usize = 32;
/// The limit on the nodes of all plans together. The two newest plans don't count.
const MAX_NODES: usize = 10_000;

#[derive(Default)]
pub struct PlanCache {
    /// The plans by the hash of their source, with the newest last.
    plans: Mutex<IndexMap<Digest, Arc<LoadedPlan>>>,
    /// Whoever makes a stored plan again holds the lock of its hash.
    pub loading: KeyedMutex,
}

impl PlanCache {
    pub fn get(&self, digest: &Digest) -> Option<Arc<LoadedPlan>> {
        lock(&self.plans).get(digest).cloned()
    }

    pub fn insert(&self, loaded: LoadedPlan) -> Arc<LoadedPlan> {
        let mut plans = lock(&self.plans);
        plans.shift_remove(&loaded.digest);
        while plans.len() >= MAX_PLANS || nodes_before_newest(&plans) >= MAX_NODES {
            plans.shift_remove_index(0);
        }
        let loaded = Arc::new(loaded);
        plans.insert(loaded.digest, loaded.clone());
        loaded
    }

    /// Returns the name of a plan that was read from the same file with the same options. The file
    /// may have changed since.
    pub fn name_of(&self, wanted: &Definition) -> Option<String> {
        let plans = lock(&self.plans);
        let found = plans
            .values()
            .rfind(|loaded| loaded.source.definition.is_asked_as(wanted))?;
        Some(found.plan.name.clone())
    }

    pub fn forget_those_with_objects(&self) {
        lock(&self.plans).retain(|_, loaded| !loaded.source.names_objects());
    }
}

fn nodes_before_newest(plans: &IndexMap<Digest, Arc<LoadedPlan>>) -> usize {
    plans
        .values()
        .rev()
        .skip(1)
        .map(|loaded| loaded.plan.nodes.len())
        .sum()
}
