//! Turns a submission into a run.

use gatework_core::engine::FreshAttempts;
use gatework_core::pipeline::UserConfig;
use gatework_core::record::{GoalId, GoalRecord, GoalState, Origin};
use gatework_core::text::shell_word;
use gatework_git::Repo;

use super::runs::RunKind;
use super::warnings::{UncommittedEdits, Warnings};
use super::{GoalGuard, Goals};
use crate::RequestError;
use crate::blocking::blocking;
use crate::wire::Submission;

pub struct Submitted {
    pub id: GoalId,
    pub warnings: Warnings,
    /// Nothing had to run, and the records have just been held against the goal's files.
    pub is_up_to_date: bool,
    /// A client that follows the events after this one sees the whole run.
    pub last_event: i64,
}

impl Goals {
    /// Returns once the run is stored, without waiting for it.
    pub async fn submit(&self, mut submission: Submission) -> Result<Submitted, RequestError> {
        let _objects = self.use_objects().await;
        // A name that fits no goal is refused later, once the pipeline has been read.
        if let Some(after) = &mut submission.after
            && let Ok(id) = self.project.find_goal(after).await
        {
            *after = id.to_string();
        }
        let repo = self.project.work_tree(submission.worktree.clone()).await?;
        // This is begun first, since git has to look at every file.
        let edits = UncommittedEdits::start_looking(repo.clone(), self.last_edits.clone());
        let with_origin = {
            let repo = repo.clone();
            blocking(move || Ok((submission.origin(&repo), submission)))
        };
        let ((origin, submission), last_event) =
            tokio::try_join!(with_origin, self.project.db.last_event_id())?;
        let origin = origin?;
        self.project.backends.expire_names();

        let short_cut = self.try_short_cut(&submission, &repo, &origin).await?;
        let is_up_to_date = short_cut.is_some();
        let (id, warnings) = match short_cut {
            Some((id, plan)) => {
                let warnings = Warnings::find(&self.project, &id, &origin, plan, edits).await?;
                (id, warnings)
            }
            None => {
                self.submit_real_run(submission, &repo, origin, edits)
                    .await?
            }
        };
        Ok(Submitted {
            id,
            warnings,
            is_up_to_date,
            last_event,
        })
    }

    async fn submit_real_run(
        &self,
        submission: Submission,
        repo: &Repo,
        mut origin: Origin,
        edits: UncommittedEdits,
    ) -> Result<(GoalId, Warnings), RequestError> {
        let project = &self.project;
        let wanted = submission.definition(&origin.pipeline);
        let mut read = project
            .read_pipeline(&origin, wanted, submission.revision().into())
            .await?;
        let id = submission.goal_id(&read.pipeline.name)?;
        let (mut commit, base_ref) = submission.find_base(repo).await?;
        origin.base_ref = base_ref;
        let id = project.id_on_branch(&submission, id, &origin).await?;

        let guard = self.lock(&id).await;
        let last_run = project.db.goal(&id).await?;
        let predecessor = self.predecessor(&id, &origin).await?;
        if let Some(earlier) = &predecessor
            && submission.base.is_none()
        {
            commit = earlier.base.commit;
            origin.base_ref = earlier.origin.base_ref.clone();
        }
        if let Some(goal) = &last_run {
            if goal.was_submitted_on(&origin.base_ref) {
                origin.submitted_on = goal.origin.submitted_on.clone();
                origin.base_ref = goal.origin.base_ref.clone();
            }
            guard.check_id_can_be_reused(goal, &origin).await?;
        }

        let current_base = project.base(&origin, commit).await?;
        let base = current_base.base;
        // A `for_each` must see the folders of the real base, which may be another goal's commit.
        if read.definition.folders.is_some() {
            read = project
                .read_pipeline(&origin, read.definition, base.commit.to_string())
                .await?;
        }
        if read.pipeline.nodes.is_empty() {
            return Err(RequestError::Invalid(format!(
                "{} has no nodes; it is for `gatework do`",
                origin.pipeline
            )));
        }
        let loaded = project
            .make_plan(&origin, read, base, last_run.as_ref())
            .await?;
        let plan = loaded.plan.clone();
        let environment = self.environments.or_own(submission.environment.clone());
        // A mistake in the user's settings is named now, and not by the first agent's node.
        UserConfig::read(&environment)?;
        let current = project
            .inputs_from(&id, &origin, loaded, current_base, &environment)
            .await?;

        let lacking = project.import_content(&origin, plan.clone(), base).await?;
        let mut warnings = Warnings::find(project, &id, &origin, plan, edits).await?;
        for warning in lacking {
            warnings.push(warning);
        }
        if let Some(earlier) = predecessor
            && earlier.status.state == GoalState::Landed
            && !project
                .lost_work(&earlier)
                .await
                .is_ok_and(|lost| lost.is_empty())
        {
            warnings.push(format!(
                "{} landed, but its base no longer has that commit",
                earlier.id
            ));
        }
        self.environments.set(&id, submission.environment);
        guard
            .begin_run_on_imported(origin, current, RunKind::Requested(FreshAttempts::All))
            .await?;
        Ok((id, warnings))
    }

    /// Returns the goal that `--after` names, unless that would make a circle.
    async fn predecessor(
        &self,
        id: &GoalId,
        origin: &Origin,
    ) -> Result<Option<GoalRecord>, RequestError> {
        let Some(after) = &origin.after else {
            return Ok(None);
        };
        let goals = self.project.db.goals().await?;
        let find = |id: &GoalId| goals.iter().find(|goal| goal.id == *id);
        let chain = std::iter::successors(Some(after), |link| find(link)?.origin.after.as_ref());
        if chain.take(goals.len() + 1).any(|link| link == id) {
            return Err(RequestError::Invalid(format!(
                "--after {after} would make {id} wait for itself"
            )));
        }
        match self.project.db.goal(after).await? {
            Some(earlier) if earlier.origin.verifies.is_some() => {
                Err(RequestError::Invalid(format!(
                    "{after} only judged a branch, and never lands; build on that branch with --base"
                )))
            }
            Some(earlier) => Ok(Some(earlier)),
            None => Err(RequestError::not_found(
                "goal",
                after.as_str(),
                goals.iter().map(|goal| goal.id.as_str()),
            )),
        }
    }
}

impl GoalGuard<'_> {
    /// Until a goal has landed, its id can't be used for another pipeline or another base.
    async fn check_id_can_be_reused(
        &self,
        goal: &GoalRecord,
        new: &Origin,
    ) -> Result<(), RequestError> {
        if goal.origin.verifies.is_some() {
            return Err(RequestError::Invalid(format!(
                "`gatework verify` uses the id {}; name this goal with --id",
                goal.id
            )));
        }
        // The base that it had may be gone, and then nothing was merged into that.
        if let Ok(old) = self
            .goals
            .project
            .base(&goal.origin, goal.base.commit)
            .await
        {
            self.record_work_by_hand(goal, old.base).await?;
        }
        if self.record().await?.status.state == GoalState::Landed {
            return Ok(());
        }
        let difference = if goal.origin.pipeline != new.pipeline {
            format!("the pipeline {}", shell_word(&goal.origin.pipeline))
        } else if let (Some(old_base), Some(new_base)) = (goal.origin.base_name(), new.base_name())
            && old_base != new_base
        {
            format!("the base {old_base}, not {new_base}")
        } else {
            return Ok(());
        };
        Err(RequestError::Invalid(format!(
            "the goal {} already exists, with {difference}; name this one with --id",
            goal.id
        )))
    }
}
