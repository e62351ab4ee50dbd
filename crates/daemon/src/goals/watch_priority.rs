//! Chooses the goals that the watcher looks at when a file has changed, so that a commit costs no more
//! with hundreds of open goals than with a few.
//!
//! Every request holds its goal against the files anyway. So a look can wait unless it has an effect of
//! its own, or somebody reads the goal's events.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use gatework_core::record::{Base, Change, GoalId, GoalRecord, Millis, Origin};

use crate::Project;

/// This many of the latest goals are always looked at, so that a `status` of them finds its answer ready.
const ALWAYS_LOOKED_AT: usize = 20;

pub struct WatchPriorities {
    project: Arc<Project>,
    goals: BTreeMap<GoalId, Priority>,
    /// Where each base ref was when the goals were last chosen.
    bases: HashMap<String, Base>,
}

struct Priority {
    started: Millis,
    /// A look may start a run, or bear on a landing.
    has_effect: bool,
    base_ref: Option<String>,
    /// This is the base of the goal's last run.
    base: Base,
    /// What the goal does to its base, once it is verified.
    work: Option<Change>,
    /// One file of that work. A merge by hand would change this file in the base.
    changed_file: Option<Vec<u8>>,
}

impl WatchPriorities {
    pub fn new(project: Arc<Project>) -> Self {
        Self {
            project,
            goals: BTreeMap::new(),
            bases: HashMap::new(),
        }
    }

    pub fn update(&mut self, goal: &GoalRecord) {
        let origin = &goal.origin;
        let work = goal.verified.as_ref().map(|verified| verified.change());
        let earlier = self.goals.remove(&goal.id);
        let with_same_work = earlier.filter(|earlier| earlier.work == work);
        let priority = Priority {
            started: goal.started,
            has_effect: origin.watch || origin.after.is_some() || goal.queued.is_some(),
            base_ref: origin.base_ref.clone(),
            base: goal.base,
            work,
            changed_file: with_same_work.and_then(|earlier| earlier.changed_file),
        };
        if let Some(name) = &origin.base_ref {
            self.bases.entry(name.clone()).or_insert(goal.base);
        }
        self.goals.insert(goal.id.clone(), priority);
    }

    pub fn remove(&mut self, id: &GoalId) {
        self.goals.remove(id);
        if self.goals.is_empty() {
            self.bases.clear();
        }
    }

    /// Returns the goals whose look can wait. If that can't be told, there are none.
    pub async fn those_that_can_wait(&mut self) -> BTreeSet<GoalId> {
        let mut older: Vec<_> = self.goals.iter().collect();
        older.sort_by_key(|(_, goal)| Reverse(goal.started));
        let older = older.into_iter().skip(ALWAYS_LOOKED_AT);
        let mut waiting: BTreeSet<GoalId> = older
            .filter(|(_, goal)| !goal.has_effect)
            .map(|(id, _)| id.clone())
            .collect();
        if self.take_out_merged(&mut waiting).await.is_err() {
            waiting.clear();
        }
        waiting
    }

    /// A merge by hand is recorded at once, since its base branch may be deleted next.
    async fn take_out_merged(&mut self, waiting: &mut BTreeSet<GoalId>) -> Result<()> {
        self.find_changed_files(waiting).await?;
        let mut moved_by_ref = HashMap::new();
        for id in waiting.clone() {
            let goal = &self.goals[&id];
            let Some(name) = &goal.base_ref else {
                continue;
            };
            if !moved_by_ref.contains_key(name) {
                let last = self.bases.entry(name.clone()).or_insert(goal.base);
                moved_by_ref.insert(name, follow_base(&self.project, name, last).await);
            }
            let may_be_merged = match (&moved_by_ref[name], &goal.changed_file) {
                (Ok(moved), Some(file)) => moved.contains(file),
                (Ok(_), None) => false,
                (Err(_), _) => true,
            };
            if may_be_merged {
                waiting.remove(&id);
            }
        }
        Ok(())
    }

    async fn find_changed_files(&mut self, ids: &BTreeSet<GoalId>) -> Result<()> {
        for (id, goal) in &mut self.goals {
            if let Some(work) = goal.work.filter(|work| !work.is_empty())
                && goal.changed_file.is_none()
                && ids.contains(id)
            {
                let files = self.project.with_objects(move |objects| objects.diff(work));
                goal.changed_file = files.await?.pop().map(|file| file.path);
            }
        }
        Ok(())
    }
}

/// Moves `last` to where the ref is now, and returns the files that differ between the two.
async fn follow_base(project: &Project, name: &str, last: &mut Base) -> Result<HashSet<Vec<u8>>> {
    let origin = Origin {
        base_ref: Some(name.into()),
        ..Origin::default()
    };
    let present = project.base(&origin, last.commit).await?.base;
    let change = Change {
        from: std::mem::replace(last, present).tree,
        to: present.tree,
    };
    let files = project.with_objects(move |objects| objects.diff(change));
    Ok(files.await?.into_iter().map(|file| file.path).collect())
}
