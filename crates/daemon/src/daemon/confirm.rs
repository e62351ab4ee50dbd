//! A run of an accepted goal where nothing has changed. The engine would work through every node to
//! find that; a survey knows it already.

use std::sync::Arc;

use super::{Daemon, RequestError, Submission, blocking};
use gatework_core::engine::{Event, FreshAttempts, NoopRun};
use gatework_core::plan::Plan;
use gatework_core::record::{GoalId, GoalState, Origin};
use gatework_git::Repo;

impl Daemon {
    /// None where the submission needs a real run, or has something wrong with it.
    pub(super) async fn confirm(
        &self,
        submission: &Submission,
        repo: &Repo,
        origin: &Origin,
    ) -> Result<Option<(GoalId, Arc<Plan>)>, RequestError> {
        let wanted = submission.definition(&origin.pipeline);
        let name = self
            .project
            .name_of(&wanted)
            .filter(|_| origin.after.is_none());
        let Some(id) = name.and_then(|name| submission.goal_id(&name).ok()) else {
            return Ok(None);
        };
        let _turn = self.turn(&id).await;
        let is_accepted = async || {
            Ok::<_, RequestError>(
                self.db
                    .goal(&id)
                    .await?
                    .filter(|goal| goal.status.state == GoalState::Accepted),
            )
        };
        if is_accepted().await?.is_none() {
            return Ok(None);
        }
        let (its_submission, its_repo, branch) = (
            submission.clone(),
            repo.clone(),
            format!("refs/heads/{}", id.branch()),
        );
        let refs = blocking(move || {
            Ok((
                its_submission.resolve_base(&its_repo).ok(),
                its_repo.tip(&branch)?,
            ))
        });
        let (Some((commit, base_ref)), tip) = refs.await? else {
            return Ok(None);
        };
        self.environments.set(&id, submission.environment.clone());
        let Some((present, goal)) = self.mark_staleness(&id).await?.zip(is_accepted().await?)
        else {
            return Ok(None);
        };
        let (loaded, origin) = (
            present.loaded,
            Origin {
                base_ref,
                ..origin.clone()
            },
        );
        let is_same = Origin {
            watch: origin.watch,
            environment: origin.environment,
            ..goal.origin
        } == origin
            && goal.broken.is_none()
            && (loaded.digest, present.base, commit)
                == (goal.definition, goal.base, goal.base.commit)
            && loaded.source.definition.is_asked_as(&wanted)
            && submission
                .goal_id(&loaded.plan.name)
                .is_ok_and(|own| own == id)
            && goal
                .verified
                .is_some_and(|verified| Some(verified.commit) == tip);
        let is_same = is_same
            && self
                .project
                .to_do_again(&id, &loaded.plan, present.base, &FreshAttempts::All)
                .await?
                .is_empty();
        let (nodes, notifies) = (loaded.plan.nodes.len() as u32, loaded.plan.notify.is_some());
        let confirmation = Event::Confirm(
            NoopRun {
                revision: goal.revision,
                origin,
                nodes,
                notifies,
            }
            .into(),
        );
        Ok((is_same && self.tell(&id, confirmation).await.is_ok())
            .then(|| (id, loaded.plan.clone())))
    }
}
