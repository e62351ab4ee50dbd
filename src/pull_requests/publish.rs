//! Pushes a goal's commit, sets its status, and opens or updates its pull request.

use gatework_core::record::{DraftReason, Oid};
use gatework_daemon::report::{Report, Summary};
use gatework_daemon::wire::PullRequest;
use gatework_forge::{ForgeErrorKind, NewPull, Pull, Status, StatusState};

use super::{ForgeSession, STATUS_CONTEXT, StepError, StepResult, markdown, verdict};

impl ForgeSession<'_> {
    /// Returns the pull request that the goal's link names, or that an interrupted step has opened for it.
    pub(super) fn linked_pull(&self, link: &PullRequest) -> StepResult<Option<Pull>> {
        Ok(match link.number {
            Some(number) => Some(self.forge.pull(number)?),
            None => self.forge.find_pull(&link.branch, &link.base)?,
        })
    }

    /// Puts the goal's latest work on its local branch, and returns that commit if it is the one that has passed.
    pub(super) async fn commit_to_publish(&self, goal: &Summary) -> StepResult<Option<Oid>> {
        let now = self.tell(goal, "/edit").await?;
        let tip = self.local_tip(goal)?;
        if goal.waits_for_approval() {
            // A person's commit may have come on top of the draft.
            return Ok(tip.filter(|_| now.waits_for_approval()));
        }
        Ok(tip.filter(|tip| goal.commit == Some(tip.to_string())))
    }

    pub(super) async fn publish(
        &self,
        goal: &Summary,
        mut link: PullRequest,
        pull: Option<Pull>,
        commit: Oid,
        is_draft_asked: bool,
    ) -> StepResult<Pull> {
        let report = self.report(goal).await?;
        if report.goal.commit != goal.commit
            || report.goal.waits_for_approval() != goal.waits_for_approval()
        {
            return Err(StepError::of_remote(anyhow::anyhow!(
                "{} has just changed",
                goal.id
            )));
        }
        self.push(goal, &mut link, commit).await?;
        let state = if goal.waits_for_approval() {
            StatusState::Pending
        } else {
            StatusState::Success
        };
        self.set_status(&commit.to_string(), state, verdict::verdict_line(&report))?;

        let draft = match state {
            _ if is_draft_asked => Some(DraftReason::Asked),
            StatusState::Pending => Some(DraftReason::Approval),
            _ => None,
        };
        let mut pull = match pull {
            Some(pull) => {
                self.update_pull(&pull, &report, commit)?;
                // Between two changes of the reason, it is for people to say whether it is a draft.
                if draft != link.draft && draft.is_some() != pull.is_draft {
                    self.forge.set_draft(&pull, draft.is_some())?;
                }
                pull
            }
            None => self.open_pull(&link, &report, commit, draft.is_some())?,
        };
        link.number = Some(pull.number);
        link.url = Some(pull.url.clone());
        link.draft = draft;
        self.store_link(&self.goal(&goal.id).await?, &link).await?;
        pull.commit = commit.to_string();
        Ok(pull)
    }

    pub(super) fn set_status(
        &self,
        commit: &str,
        state: StatusState,
        description: String,
    ) -> StepResult<()> {
        let status = Status {
            context: STATUS_CONTEXT.into(),
            state,
            description: self.forge.mask(&description),
        };
        Ok(self.forge.set_status(commit, &status)?)
    }

    fn open_pull(
        &self,
        link: &PullRequest,
        report: &Report,
        commit: Oid,
        is_draft: bool,
    ) -> StepResult<Pull> {
        let new_pull = NewPull {
            branch: &link.branch,
            base: &link.base,
            title: &self.forge.mask(&markdown::title(report)),
            body: &self.forge.mask(&markdown::body_within("", report, commit)),
            is_draft,
        };
        let pull = match self.forge.open_pull(&new_pull) {
            // An earlier request may have been carried out only now.
            Err(error) if error.kind == ForgeErrorKind::Refused => self
                .forge
                .find_pull(&link.branch, &link.base)?
                .ok_or(error)?,
            opened => opened?,
        };
        (self.say)(&format!("opened {} for {}", pull.url, report.goal.id));
        Ok(pull)
    }

    pub(super) fn update_pull(&self, pull: &Pull, report: &Report, commit: Oid) -> StepResult<()> {
        let old = pull.body.replace("\r\n", "\n");
        let body = self
            .forge
            .mask(&markdown::body_within(&old, report, commit));
        if body.trim() != old.trim() {
            self.forge.edit_pull(pull, &body)?;
        }
        Ok(())
    }
}
