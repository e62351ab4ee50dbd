//! Brings verified commits into the user's repository, and moves a base branch to them.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use gatework_core::environment::Environment;
use gatework_core::record::{Base, Change, GoalRecord, Oid};
use gatework_git::{BranchMove, Landing, UserGit};
use tokio_util::sync::CancellationToken;

use super::Lander;

/// Commits that the user's repository has, and that no branch of it has yet.
pub(super) struct ExportedCommits {
    base: Base,
    tip: Base,
    signed_copies: HashMap<Oid, Oid>,
}

impl ExportedCommits {
    /// Returns the commit that lands for one of the store's.
    pub fn in_repository(&self, commit: Oid) -> Oid {
        *self.signed_copies.get(&commit).unwrap_or(&commit)
    }
}

impl Lander {
    /// `environment` is that of the person who lands. The inner error says why git couldn't sign for them.
    pub(super) async fn export(
        &self,
        base: Base,
        tip: Base,
        environment: Arc<Environment>,
    ) -> Result<Result<ExportedCommits, String>> {
        let repo = self.project.repo();
        let exporting = self.project.with_objects(move |objects| {
            objects.export(&repo, base.commit, tip.commit)?;
            let user = UserGit::read(&repo, environment, CancellationToken::new())?;
            Ok(
                match objects.sign_if_wanted(&user, base.commit, tip.commit) {
                    Ok(signed_copies) => Ok(ExportedCommits {
                        base,
                        tip,
                        signed_copies,
                    }),
                    Err(error) => Err(format!(
                        "you sign your commits, and git couldn't: {error:#}"
                    )),
                },
            )
        });
        exporting.await
    }

    /// `branch` is a full name.
    pub(super) async fn move_base(
        &self,
        branch: &str,
        commits: &ExportedCommits,
    ) -> Result<Landing> {
        let repo = self.project.repo();
        let branch = branch.to_string();
        let old = commits.base.commit;
        let new = commits.in_repository(commits.tip.commit);
        let change = Change {
            from: commits.base.tree,
            to: commits.tip.tree,
        };
        let _moving = self.moving.lock().await;
        let landing = self
            .project
            .with_objects(move |objects| repo.land(&branch, old, new, &objects.diff(change)?));
        landing.await
    }

    /// Points a goal's branch at the commit that has landed for it. The work has landed either way,
    /// so a branch that can't move is no failure.
    pub(super) async fn move_own_branch(&self, goal: &GoalRecord, commit: Oid) {
        let repo = self.project.repo();
        let branch = goal.branch();
        let known_tip = goal.known_branch_tip();
        let moving = self.project.with_objects(move |objects| {
            let wanted = BranchMove {
                branch: &branch,
                to: commit,
                known_tip,
                yields_to_person: true,
            };
            repo.publish(objects, &wanted)
        });
        if let Err(error) = moving.await {
            tracing::info!("the branch of {} stays where it was: {error:#}", goal.id);
        }
    }
}
