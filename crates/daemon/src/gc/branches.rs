//! Deletes the branches of landed goals, where the base has all that is on them.

use std::collections::HashSet;

use gatework_core::engine::Event;
use gatework_core::record::{GoalId, GoalRecord, GoalState, Oid, Origin, Status};

use super::GarbageCollector;
use crate::RequestError;
use crate::blocking::blocking;
use crate::wire::GcResult;

impl GarbageCollector {
    pub(super) async fn delete_merged_branches(
        &self,
        result: &mut GcResult,
    ) -> Result<(), RequestError> {
        let goals = self.project.db.goals().await?;
        let bases_in_use: HashSet<&str> = goals
            .iter()
            .filter(|goal| goal.status.state != GoalState::Landed)
            .filter_map(|goal| goal.origin.local_base()?.strip_prefix("refs/heads/"))
            .collect();
        for goal in &goals {
            let branch = goal.branch();
            let has_branch = goal.verified_result().is_some() && goal.origin.verifies.is_none();
            if !has_branch || bases_in_use.contains(branch.as_str()) {
                continue;
            }
            match self.delete_branch_if_merged(&goal.id, result.dry_run).await {
                Ok(true) => result.branches.push(branch),
                Ok(false) => {}
                Err(error) => result
                    .notes
                    .push(format!("the branch {branch} is kept: {error}")),
            }
        }
        Ok(())
    }

    async fn delete_branch_if_merged(
        &self,
        id: &GoalId,
        dry_run: bool,
    ) -> Result<bool, RequestError> {
        let guard = self.goals.lock(id).await;
        // A person may have merged the goal while no daemon was looking. A goal that can't be examined
        // is not landed, and `status` says what is wrong with it.
        if guard.update_staleness().await.is_err() {
            return Ok(false);
        }
        let goal = guard.record().await?;
        let Some(tip) = self.merged_tip(&goal).await? else {
            return Ok(false);
        };
        let repo = self.project.repo();
        let deleting = blocking(move || {
            let branch = goal.branch();
            let edit_tree = repo.disposable_edit_tree(&branch)?;
            if edit_tree.is_none() && repo.is_branch_in_use(&branch)? {
                return Ok(false);
            }
            if dry_run {
                return Ok(true);
            }
            if let Some(root) = edit_tree {
                repo.remove_edit_tree(&root)?;
            }
            repo.delete_branch(&branch, tip)?;
            Ok(true)
        });
        Ok(deleting.await?)
    }

    /// Returns the commit of a landed goal's branch, if deleting the branch would lose nothing.
    async fn merged_tip(&self, goal: &GoalRecord) -> Result<Option<Oid>, RequestError> {
        let branch_ref = format!("refs/heads/{}", goal.branch());
        let (GoalState::Landed, Some(verified), Some(base_ref)) = (
            goal.status.state,
            goal.verified.clone(),
            goal.origin.base_ref.clone(),
        ) else {
            return Ok(None);
        };
        let repo = self.project.repo();
        let looking = blocking(move || {
            let Some(tip) = repo.tip(&branch_ref)?.filter(|_| branch_ref != base_ref) else {
                return Ok(None);
            };
            let Some(base) = repo.tip(&base_ref)? else {
                return Ok(None);
            };
            let is_as_published = tip == verified.commit || tip == verified.published_commit();
            let has_copy = |copy| is_as_published && repo.contains(base, copy);
            Ok(
                if repo.contains(base, tip) || verified.landed_copy.is_some_and(has_copy) {
                    Some(BranchTip::InBase(tip))
                } else {
                    is_as_published.then_some(BranchTip::AsPublished(tip))
                },
            )
        });
        Ok(match looking.await? {
            Some(BranchTip::InBase(tip)) => Some(tip),
            Some(BranchTip::AsPublished(tip)) if self.is_work_in_base(goal).await? => Some(tip),
            _ => None,
        })
    }

    /// The base may have been reset since the goal landed. So this asks again whether the goal would
    /// count as landed, if that weren't recorded yet.
    async fn is_work_in_base(&self, goal: &GoalRecord) -> Result<bool, RequestError> {
        let unlanded = GoalRecord {
            status: Status::plain(GoalState::Accepted),
            origin: Origin {
                after: None,
                ..goal.origin.clone()
            },
            ..goal.clone()
        };
        let current = self
            .project
            .base(&unlanded.origin, goal.base.commit)
            .await?;
        let merged = self.project.merged_by_hand(&unlanded, current.base).await?;
        Ok(matches!(merged, Some(Event::Landed(_))))
    }
}

/// Where a goal's branch is, if it has no commit of a person's that the base lacks.
enum BranchTip {
    /// The base's history has this commit, or the copy of it that gatework landed.
    InBase(Oid),
    /// The branch is where gatework put it, and the base may have the work in other commits.
    AsPublished(Oid),
}
