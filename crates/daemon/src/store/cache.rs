//! Keeps the records of the goals that were read last, in step with what is committed. A look at a
//! large goal then parses nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use gatework_core::record::{Charge, GoalId, GoalRecord, NodeName, NodeRecord, Row};
use gatework_core::sync::lock;
use indexmap::IndexMap;

use super::Write;

const MAX_GOALS: usize = 64;
/// The limit on the nodes of all goals together. The largest goal doesn't count.
const MAX_NODES: usize = 5000;

pub type Nodes = BTreeMap<NodeName, NodeRecord>;

#[derive(Clone, Default)]
pub struct GoalCache(Arc<Mutex<CacheContents>>);

#[derive(Default)]
struct CacheContents {
    /// The goal that was read last comes last.
    goals: IndexMap<GoalId, CachedGoal>,
    /// This goes up when a transaction begins and when it ends, so it is odd while one is under way.
    version: u64,
}

#[derive(Clone)]
pub struct CachedGoal {
    pub goal: GoalRecord,
    pub nodes: Arc<Nodes>,
    /// The oldest comes first.
    pub charges: Arc<Vec<Charge>>,
}

/// The cache didn't have a goal. This tells `insert` whether anything was written since.
pub struct CacheMiss {
    version: u64,
}

/// A transaction that is under way. The goals that it writes are read from the database meanwhile.
pub struct CacheWrite<'a> {
    cache: &'a GoalCache,
    taken_out: IndexMap<GoalId, CachedGoal>,
}

impl GoalCache {
    pub fn get(&self, id: &GoalId) -> Result<CachedGoal, CacheMiss> {
        let mut contents = lock(&self.0);
        let Some(cached) = contents.goals.shift_remove(id) else {
            return Err(CacheMiss {
                version: contents.version,
            });
        };
        contents.goals.insert(id.clone(), cached.clone());
        Ok(cached)
    }

    /// Keeps a goal that was read after a miss, unless something was written while it was read.
    pub fn insert(&self, miss: CacheMiss, read: &CachedGoal) {
        let mut contents = lock(&self.0);
        let is_writing = !contents.version.is_multiple_of(2);
        if is_writing || contents.version != miss.version {
            return;
        }
        contents.goals.insert(read.goal.id.clone(), read.clone());
        while contents.is_too_large() {
            contents.goals.shift_remove_index(0);
        }
    }

    pub fn begin_write(&self, is_written: impl Fn(&GoalId) -> bool) -> CacheWrite<'_> {
        let mut contents = lock(&self.0);
        contents.version += 1;
        let taken_out = contents
            .goals
            .extract_if(.., |id, _| is_written(id))
            .collect();
        CacheWrite {
            cache: self,
            taken_out,
        }
    }
}

impl CacheContents {
    fn is_too_large(&self) -> bool {
        let sizes = self.goals.values().map(|cached| cached.nodes.len());
        let largest = sizes.clone().max().unwrap_or(0);
        self.goals.len() > MAX_GOALS || sizes.sum::<usize>() - largest > MAX_NODES
    }
}

impl CacheWrite<'_> {
    /// Puts the goals back, with the writes applied. Without this call they are forgotten.
    pub fn committed(mut self, writes: &[Write]) {
        for write in writes {
            if let Write::Row(goal, row) = write
                && let Some(cached) = self.taken_out.get_mut(goal)
            {
                cached.apply(row);
            }
        }
        lock(&self.cache.0).goals.append(&mut self.taken_out);
    }
}

impl Drop for CacheWrite<'_> {
    fn drop(&mut self) {
        lock(&self.cache.0).version += 1;
    }
}

impl CachedGoal {
    fn apply(&mut self, row: &Row) {
        match row {
            Row::Goal(record) => self.goal = GoalRecord::clone(record),
            Row::Node(name, record) => {
                Arc::make_mut(&mut self.nodes).insert(name.clone(), NodeRecord::clone(record));
            }
            Row::Charge(charge) => {
                let charges = Arc::make_mut(&mut self.charges);
                match charges.binary_search_by_key(&charge.id, |old| old.id) {
                    Ok(index) => charges[index] = Charge::clone(charge),
                    Err(index) => charges.insert(index, Charge::clone(charge)),
                }
            }
            Row::Attempt(..) | Row::Evidence(_) | Row::Provenance(_) | Row::Opinion(..) => {}
        }
    }
}
