//! What a goal's base says of the goal's work: that a person has merged it, or has taken it back.

use std::sync::Arc;

use anyhow::Result;

use super::{Project, blocking};
use crate::store::Nodes;
use gatework_core::engine::{Event, FreshAttempts};
use gatework_core::plan::Plan;
use gatework_core::record::{
    Base, Change, GoalId, GoalRecord, GoalState, NodeName, NodeRecord, Step, Verified,
};
use gatework_git::{Objects, PathChange, Repo};

impl Project {
    /// The event to record, if the base has taken in all or some of the goal's work since it was
    /// verified. This also completes a `land` that died between moving the branch and recording it.
    pub(super) async fn merged_by_hand(
        &self,
        goal: &GoalRecord,
        base: Base,
    ) -> Result<Option<Event>> {
        let (Some(verified), Some(base_ref)) = (&goal.verified, &goal.origin.base_ref) else {
            return Ok(None);
        };
        if matches!(goal.status.state, GoalState::Running | GoalState::Landed)
            || verified.commit == verified.base.commit
            || base == verified.base
        {
            return Ok(None);
        }
        let is_standing = goal.status.state.has_commit();
        let (repo, store) = (self.repo(), self.store());
        let (its_verified, base_ref) = (verified.clone(), base_ref.clone());
        let first_look = blocking(move || {
            FirstLook::at(&store.objects(), &repo, &its_verified, &base_ref, base)
        });
        match first_look.await? {
            FirstLook::HasTheCommit if is_standing => return Ok(Some(Event::Landed)),
            FirstLook::HasNothing => return Ok(None),
            FirstLook::HasTheCommit | FirstLook::MayHaveTheWork => {}
        }

        let plan = self
            .stored(&goal.id, verified.definition)
            .await?
            .plan
            .clone();
        let steps = self.db.proof(&goal.id).await?.steps;
        let (repo, store, verified) = (self.repo(), self.store(), verified.clone());
        let merged =
            blocking(move || merged_steps(&store.objects(), &repo, &plan, &verified, steps, base));
        let merged = merged.await?;
        if merged.is_all && is_standing {
            return Ok(Some(Event::Landed));
        }
        let Some((_, records)) = self.db.snapshot(&goal.id).await? else {
            return Ok(None);
        };
        let is_still_its_work = |step: &Step| {
            records
                .get(&step.node)
                .is_some_and(|record| delivers_unlanded(record, step.attempt))
        };
        let nodes = merged
            .steps
            .into_iter()
            .filter(is_still_its_work)
            .map(|step| step.node);
        let nodes = Vec::from_iter(nodes);
        Ok((!nodes.is_empty()).then_some(Event::PartlyLanded(nodes)))
    }

    /// Which reverted nodes a run has do their work again. Only a person's run gives fresh attempts,
    /// so a watch or a refresh never brings back what somebody took out.
    pub(super) async fn to_do_again(
        &self,
        goal: &GoalId,
        plan: &Arc<Plan>,
        base: Base,
        fresh: &FreshAttempts,
    ) -> Result<Vec<NodeName>> {
        if *fresh != FreshAttempts::All {
            return Ok(Vec::new());
        }
        let Some((_, records)) = self.db.snapshot(goal).await? else {
            return Ok(Vec::new());
        };
        self.reverted(plan, &records, base).await
    }

    /// The nodes that count as landed, though the base has none of their changes left.
    pub(super) async fn reverted(
        &self,
        plan: &Arc<Plan>,
        records: &Nodes,
        base: Base,
    ) -> Result<Vec<NodeName>> {
        let landed = Vec::from_iter(records.iter().filter_map(|(name, record)| {
            let artifact = record.landed_work()?.artifact;
            Some((name.clone(), artifact, record.landed_in.unwrap_or(artifact)))
        }));
        if landed.is_empty() {
            return Ok(Vec::new());
        }
        let (repo, store, plan) = (self.repo(), self.store(), plan.clone());
        blocking(move || {
            let objects = store.objects();
            let mut reverts = objects.reverts(&repo, base);
            let mut reverted = Vec::new();
            for (name, artifact, landed_in) in landed {
                if reverts.has_lost(committed_files(&objects, &plan, artifact)?, landed_in)? {
                    reverted.push(name);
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
        // git would walk through every commit of the goal.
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

fn merged_steps(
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

/// Outputs never reach a branch.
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
