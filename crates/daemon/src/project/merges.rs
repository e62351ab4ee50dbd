//! Finds out whether a person has merged a goal's work into its base, or has taken it out again.

use std::sync::Arc;

use anyhow::Result;
use gatework_core::engine::{Event, LandedCopy};
use gatework_core::plan::Plan;
use gatework_core::record::{
    Base, Change, GoalId, GoalRecord, GoalState, NodeName, NodeRecord, Origin, Step, Verified,
};
use gatework_git::{Objects, PathChange, Repo};

use super::Project;
use crate::RequestError;
use crate::blocking::blocking;

impl Project {
    /// Returns the event to record, if the base has taken in all or some of the goal's work since it
    /// was verified. This also completes a `land` that died between moving the branch and recording it.
    pub(crate) async fn merged_by_hand(
        &self,
        goal: &GoalRecord,
        base: Base,
    ) -> Result<Option<Event>> {
        let (Some(verified), Some(base_ref)) = (&goal.verified, &goal.origin.base_ref) else {
            return Ok(None);
        };
        if matches!(goal.status.state, GoalState::Running | GoalState::Landed) {
            return Ok(None);
        }
        if self.has_announced_landing(goal, base_ref).await? {
            return Ok(Some(Event::Landed(Some(LandedCopy::Queued))));
        }
        if verified.commit == verified.base.commit || base == verified.base {
            return Ok(None);
        }
        let is_still_its_result = goal.status.state.has_commit();
        match self
            .first_look(verified.clone(), base_ref.clone(), base)
            .await?
        {
            FirstLook::HasTheCommit if is_still_its_result => return Ok(Some(Event::Landed(None))),
            FirstLook::HasNothing => return Ok(None),
            FirstLook::HasTheCommit | FirstLook::MayHaveTheWork => {}
        }
        let merged = self.merged_steps(&goal.id, verified.clone(), base).await?;
        if merged.is_all && is_still_its_result {
            return Ok(Some(Event::Landed(None)));
        }
        let Some((_, records)) = self.db.snapshot(&goal.id).await? else {
            return Ok(None);
        };
        let mut nodes = Vec::new();
        for step in merged.steps {
            if records
                .get(&step.node)
                .is_some_and(|record| delivers_unlanded(record, step.attempt))
            {
                nodes.push(step.node);
            }
        }
        if nodes.is_empty() {
            return Ok(None);
        }
        Ok(Some(Event::PartlyLanded(nodes)))
    }

    /// Whether the base has moved to where the landing queue was about to move it.
    async fn has_announced_landing(&self, goal: &GoalRecord, base_ref: &str) -> Result<bool> {
        let Some(landing) = goal
            .queued
            .as_ref()
            .and_then(|entry| entry.landing.as_ref())
        else {
            return Ok(false);
        };
        let announced = landing.tip;
        let repo = self.repo();
        let base_ref = base_ref.to_string();
        blocking(move || {
            Ok(repo
                .tip(&base_ref)?
                .is_some_and(|tip| repo.contains(tip, announced)))
        })
        .await
    }

    async fn first_look(
        &self,
        verified: Verified,
        base_ref: String,
        base: Base,
    ) -> Result<FirstLook> {
        let repo = self.repo();
        self.with_objects(move |objects| FirstLook::at(objects, &repo, &verified, &base_ref, base))
            .await
    }

    async fn merged_steps(
        &self,
        goal: &GoalId,
        verified: Verified,
        base: Base,
    ) -> Result<MergedSteps> {
        let plan = self
            .stored_plan(goal, verified.definition)
            .await?
            .plan
            .clone();
        let steps = self.db.provenance(goal).await?.steps;
        let repo = self.repo();
        self.with_objects(move |objects| {
            find_merged_steps(objects, &repo, &plan, &verified, steps, base)
        })
        .await
    }

    /// Lists the nodes of a landed goal whose work its own base branch no longer has.
    pub(crate) async fn lost_work(&self, goal: &GoalRecord) -> Result<Vec<NodeName>, RequestError> {
        let own_branch = Origin {
            after: None,
            ..goal.origin.clone()
        };
        let base = self.base(&own_branch, goal.base.commit).await?.base;
        let plan = self.plan_of(goal).await?;
        Ok(self.reverted_nodes(&goal.id, &plan, base).await?)
    }

    /// Lists the nodes that count as landed, though the base has none of their changes left.
    pub(crate) async fn reverted_nodes(
        &self,
        goal: &GoalId,
        plan: &Arc<Plan>,
        base: Base,
    ) -> Result<Vec<NodeName>> {
        let Some((_, records)) = self.db.snapshot(goal).await? else {
            return Ok(Vec::new());
        };
        if records
            .values()
            .all(|record| record.landed_work().is_none())
        {
            return Ok(Vec::new());
        }
        let repo = self.repo();
        let plan = plan.clone();
        self.with_objects(move |objects| {
            let mut reverts = objects.reverts(&repo, base);
            let mut reverted = Vec::new();
            for (name, record) in records.iter() {
                let Some(landed) = record.landed_work() else {
                    continue;
                };
                let files = committed_files(objects, &plan, landed.artifact)?;
                if reverts.has_lost(files, record.landed_in.unwrap_or(landed.artifact))? {
                    reverted.push(name.clone());
                }
            }
            Ok(reverted)
        })
        .await
    }
}

/// What can be told without reading the goal's steps. Nearly every move of a base ends here.
enum FirstLook {
    HasTheCommit,
    MayHaveTheWork,
    HasNothing,
}

impl FirstLook {
    fn at(
        objects: &Objects,
        repo: &Repo,
        verified: &Verified,
        base_ref: &str,
        base: Base,
    ) -> Result<Self> {
        let Some(tip) = repo.tip(base_ref)? else {
            return Ok(Self::HasNothing);
        };
        // Listing the base's new commits is quicker, since git would walk through all of the goal's.
        let has_the_commit = match repo.commits_since(verified.base.commit, tip) {
            Some(since) => since.contains(&verified.commit),
            None => repo.contains(tip, verified.commit),
        };
        // The base of a goal that comes after another is no branch of the user's yet.
        Ok(if has_the_commit {
            Self::HasTheCommit
        } else if tip == base.commit
            && objects.change_same_file(verified.base.tree, base.tree, verified.tree)?
        {
            Self::MayHaveTheWork
        } else {
            Self::HasNothing
        })
    }
}

struct MergedSteps {
    steps: Vec<Step>,
    is_all: bool,
}

fn find_merged_steps(
    objects: &Objects,
    repo: &Repo,
    plan: &Plan,
    verified: &Verified,
    steps: Vec<Step>,
    base: Base,
) -> Result<MergedSteps> {
    let since = objects.base_since(repo, verified.base, base)?;
    // A squash has only the last version of a file that several nodes changed.
    if since.took_in(&objects.diff(verified.change())?) {
        return Ok(MergedSteps {
            steps,
            is_all: true,
        });
    }
    let mut merged = MergedSteps {
        steps: Vec::new(),
        is_all: true,
    };
    for step in steps {
        let files = committed_files(objects, plan, step.change)?;
        if since.took_in_step(&step, &files) {
            merged.steps.push(step);
        } else if !files.is_empty() {
            merged.is_all = false;
        }
    }
    Ok(merged)
}

/// Lists the files of a change without its outputs, which never reach a branch.
fn committed_files(objects: &Objects, plan: &Plan, change: Change) -> Result<Vec<PathChange>> {
    let mut files = objects.diff(change)?;
    files.retain(|file| !plan.is_output(&file.path));
    Ok(files)
}

fn delivers_unlanded(record: &NodeRecord, attempt: u32) -> bool {
    record.delivered
        && record.landed != Some(attempt)
        && record
            .acceptance
            .as_ref()
            .is_some_and(|acceptance| acceptance.attempt == attempt)
}
