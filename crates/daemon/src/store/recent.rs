//! The records of the last few goals that were read, kept in step with what is committed, so that a
//! look at a large goal parses nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use indexmap::IndexMap;

use super::Write;
use gatework_core::record::{Charge, GoalId, GoalRecord, NodeName, NodeRecord, Row};
use gatework_core::sync::lock;

/// How many goals are kept, and how many nodes in all but the largest.
const GOALS: usize = 64;
const NODES: usize = 5000;

pub type Nodes = BTreeMap<NodeName, NodeRecord>;

#[derive(Clone)]
pub struct CachedGoal {
    pub goal: GoalRecord,
    pub nodes: Arc<Nodes>,
    /// Oldest first.
    pub charges: Arc<Vec<Charge>>,
}

#[derive(Clone, Default)]
pub struct GoalCache(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The latest last.
    goals: IndexMap<GoalId, CachedGoal>,
    /// Odd while a transaction is under way.
    version: u64,
}

/// While a transaction is under way, the goals that it writes are read from the database.
pub struct Writing<'a> {
    recent: &'a GoalCache,
    taken: IndexMap<GoalId, CachedGoal>,
}

impl GoalCache {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    /// The error is what `offer` wants.
    pub fn get(&self, id: &GoalId) -> Result<CachedGoal, u64> {
        let mut state = self.state();
        let held = state.goals.shift_remove(id).ok_or(state.version)?;
        Ok(state.goals.entry(id.clone()).or_insert(held).clone())
    }

    /// It is kept only if nothing was written while it was read.
    pub fn offer(&self, version: u64, held: &CachedGoal) {
        let mut state = self.state();
        if state.version == version && version.is_multiple_of(2) {
            state.goals.insert(held.goal.id.clone(), held.clone());
            let is_over = |goals: &IndexMap<_, CachedGoal>| {
                let sizes = goals.values().map(|held| held.nodes.len());
                goals.len() > GOALS
                    || sizes.clone().sum::<usize>() > NODES + sizes.max().unwrap_or(0)
            };
            while is_over(&state.goals) {
                state.goals.shift_remove_index(0);
            }
        }
    }

    pub fn begin(&self, is_written: impl Fn(&GoalId) -> bool) -> Writing<'_> {
        let mut state = self.state();
        state.version += 1;
        Writing {
            recent: self,
            taken: state.goals.extract_if(.., |id, _| is_written(id)).collect(),
        }
    }
}

impl Writing<'_> {
    pub fn committed(mut self, writes: &[Write]) {
        for write in writes {
            let Write::Row(goal, row) = write else {
                continue;
            };
            match (self.taken.get_mut(goal), row) {
                (Some(held), Row::Goal(record)) => held.goal = GoalRecord::clone(record),
                (Some(held), Row::Node(name, record)) => drop(
                    Arc::make_mut(&mut held.nodes).insert(name.clone(), NodeRecord::clone(record)),
                ),
                (Some(held), Row::Charge(charge)) => {
                    let charges = Arc::make_mut(&mut held.charges);
                    match charges.binary_search_by_key(&charge.id, |old| old.id) {
                        Ok(at) => charges[at] = Charge::clone(charge),
                        Err(at) => charges.insert(at, Charge::clone(charge)),
                    }
                }
                _ => {}
            }
        }
        self.recent.state().goals.append(&mut self.taken);
    }
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.recent.state().version += 1;
    }
}
