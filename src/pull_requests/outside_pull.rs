//! Does the forge's part of `gatework verify --pr`: fetches anyone's pull request, and reports the verdict there.

use gatework_core::pipeline::Withheld;
use gatework_core::record::{GoalState, Oid};
use gatework_daemon::report::Summary;
use gatework_daemon::wire::{ErrorKind, Failure, VerifyRequest};
use gatework_forge::{ForgeErrorKind, Pull, PullState, StatusState};

use super::{ForgeSession, STATUS_CONTEXT, StepError, StepResult, markdown, verdict};
use crate::verification::check_same_work;

impl ForgeSession<'_> {
    /// Fetches the pull request and its base, and returns it with the request that judges it.
    pub fn fetch_for_verification(&self, number: u64) -> StepResult<(Pull, VerifyRequest)> {
        let pull = match self.forge.pull(number) {
            Err(error)
                if error.kind == ForgeErrorKind::NotFound
                    && self.forge.issue(number).is_ok_and(|issue| !issue.is_pull) =>
            {
                let reason = format!("#{number} is an issue, and no pull request");
                return Err(Failure::new(ErrorKind::Invalid, reason).into());
            }
            pull => pull?,
        };
        if pull.state != PullState::Open {
            return Err(StepError::refused(format!(
                "pull request #{number} is no longer open"
            )));
        }
        self.fetch_base(&pull.base)?;
        self.remote
            .fetch(&self.forge.pull_ref(number))
            .map_err(StepError::of_remote)?;
        let commit: Oid = pull.commit.parse()?;
        if self.client.repo.tip(&commit.to_string())?.is_none() {
            return Err(StepError::of_remote(anyhow::anyhow!(
                "pull request #{number} has just moved"
            )));
        }
        // Gitea lets a stranger open a pull request with no fork.
        let is_trusted = !pull.is_from_fork && self.may_write(&pull.author)?;
        let events = if pull.labels.is_empty() {
            Vec::new()
        } else {
            self.forge.issue_events(number)?
        };
        let request = VerifyRequest {
            revision: Some(commit.to_string()),
            name: Some(format!("pr-{number}")),
            base: Some(self.remote.tracking_ref(&pull.base)),
            kind: self.kind_by_label(&pull.labels, &events)?,
            withheld: if is_trusted {
                Withheld::ForgeToken
            } else {
                Withheld::AllSecrets
            },
            ..VerifyRequest::default()
        };
        if self
            .forge
            .statuses(&pull.commit)?
            .iter()
            .all(|status| status.context != STATUS_CONTEXT)
        {
            self.set_status(
                &pull.commit,
                StatusState::Pending,
                "It is being verified".into(),
            )?;
        }
        Ok((pull, request))
    }

    /// Sets the status and the comment. Returns the verdict, which an approving review may have changed.
    pub async fn report_verdict(&self, pull: &Pull, verified: &Summary) -> StepResult<Summary> {
        let _turn = self.take_turn()?;
        let mut goal = self.until_idle(&verified.id).await?;
        check_same_work(verified, &goal)?;
        if self.withdraw_lapsed_approval(&goal, pull).await? {
            goal = self.until_idle(&goal.id).await?;
        }
        if self.approve_if_reviewed(&goal, pull).await? {
            goal = self.until_idle(&goal.id).await?;
        }
        let report = self.report(&goal).await?;
        check_same_work(verified, &report.goal)?;
        let state = match report.goal.state {
            GoalState::Accepted => StatusState::Success,
            GoalState::Paused => StatusState::Pending,
            GoalState::Rejected => StatusState::Failure,
            _ => StatusState::Error,
        };
        self.set_status(&pull.commit, state, verdict::verdict_line(&report))?;
        self.keep_comment(
            pull.number,
            "verdict",
            &markdown::findings(&report, Some(&pull.commit)),
        )?;
        goal.warnings.clone_from(&verified.warnings);
        Ok(goal)
    }

    /// The status must not stay pending for a verification that never ran. The cause may name local paths, so it isn't told.
    pub fn report_no_verdict(&self, pull: &Pull) -> StepResult<()> {
        self.set_status(&pull.commit, StatusState::Error, verdict::NO_VERDICT.into())
    }
}
