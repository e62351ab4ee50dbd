//! Finds what a submitter should know, though it doesn't keep the goal from running.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use gatework_core::plan::{Overlap, Plan, overlap};
use gatework_core::record::{GoalId, Origin};
use gatework_core::sync::lock;
use gatework_git::{Edits, Repo, show_first_path};
use tokio::task::JoinHandle;

use crate::Project;

/// The search for other goals that own the same files looks at this many of the newest.
const MAX_RIVAL_GOALS: usize = 20;
/// For each of those goals, it compares this many pairs of nodes.
const MAX_RIVAL_PAIRS: usize = 100_000;

pub struct Warnings {
    plan: Arc<Plan>,
    found: Vec<String>,
    edits: UncommittedEdits,
}

/// The paths that the user has edited, which git may still be looking for.
pub struct UncommittedEdits(JoinHandle<Vec<Vec<u8>>>);

/// The edits that the last submission found.
#[derive(Clone, Default)]
pub struct LastEdits(Arc<Mutex<Option<Edits>>>);

impl Warnings {
    pub(super) async fn find(
        project: &Project,
        id: &GoalId,
        origin: &Origin,
        plan: Arc<Plan>,
        edits: UncommittedEdits,
    ) -> Result<Self> {
        let mut warnings = Self {
            found: plan.warnings.clone(),
            plan: plan.clone(),
            edits,
        };
        // A goal from an issue owns every file, so every other goal would be its rival.
        if origin.issue.is_none()
            && let Some(warning) = rival_goals(project, id, origin, &plan).await?
        {
            warnings.push(warning);
        }
        Ok(warnings)
    }

    pub(super) fn push(&mut self, warning: String) {
        self.found.push(warning);
    }

    /// Waits for the search for uncommitted edits, and returns all the warnings.
    pub async fn finish(mut self) -> Vec<String> {
        let mut edited = self.edits.0.await.unwrap_or_default();
        // The pipeline and its contracts are read from the work tree, so edits to those do count.
        edited.retain(|path| !self.plan.own_files.matches(path));
        if let Some(paths) = show_first_path(&edited) {
            self.found.push(format!(
                "uncommitted edits are not part of the base: {paths}"
            ));
        }
        self.found
    }
}

impl UncommittedEdits {
    pub fn start_looking(repo: Repo, last: LastEdits) -> Self {
        Self(tokio::task::spawn_blocking(move || {
            let known = lock(&last.0).take();
            let known = known.filter(|edits| edits.still_hold_for(&repo));
            let Some(edits) = known.or_else(|| Edits::find(&repo).ok()) else {
                return Vec::new();
            };
            let paths = edits.paths.clone();
            *lock(&last.0) = Some(edits);
            paths
        }))
    }
}

async fn rival_goals(
    project: &Project,
    id: &GoalId,
    origin: &Origin,
    plan: &Plan,
) -> Result<Option<String>> {
    let mut open_goals = project.db.latest_goals(0).await?;
    open_goals.retain(|goal| goal.id != *id && Some(&goal.id) != origin.after.as_ref());
    open_goals
        .retain(|goal| goal.origin.verifies.is_none() && !lands_elsewhere(&goal.origin, origin));
    open_goals.sort_by_key(|goal| Reverse(goal.started));
    let mut rivals = Vec::new();
    for goal in open_goals.iter().take(MAX_RIVAL_GOALS) {
        if let Ok(other_plan) = project.plan_of(goal).await
            && let Some(path) = path_owned_by_both(plan, &other_plan)
        {
            rivals.push(format!("the open goal {} also owns {path}", goal.id));
        }
    }
    if rivals.is_empty() {
        return Ok(None);
    }
    let advice = "whichever lands later is verified again; --after builds on another goal";
    Ok(Some(format!("{}: {advice}", rivals.join(", "))))
}

fn path_owned_by_both(ours: &Plan, theirs: &Plan) -> Option<String> {
    let pairs = ours
        .nodes
        .iter()
        .flat_map(|our| theirs.nodes.iter().map(move |their| (our, their)));
    for (our, their) in pairs.take(MAX_RIVAL_PAIRS) {
        if let Overlap::At(path) = overlap(&our.owns, &their.owns) {
            let both_own_all = our.owns.patterns() == ["**"] && their.owns.patterns() == ["**"];
            return Some(if both_own_all {
                "every file".into()
            } else {
                path
            });
        }
    }
    None
}

fn lands_elsewhere(ours: &Origin, theirs: &Origin) -> bool {
    let branches = ours.local_base().zip(theirs.local_base());
    branches.is_some_and(|(our, their)| our != their)
}
