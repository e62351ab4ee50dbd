//! Turns an issue into the task of a goal.

use gatework_core::pipeline::DEFAULTS_FILE;
use gatework_core::record::{GoalId, GoalState, Origin, WorkKind};
use gatework_daemon::report::Summary;
use gatework_daemon::wire::{self, AdHocRequest, ErrorKind, Failure, Submission};
use gatework_forge::{Issue, IssueEvent, IssueText, labelling, text_when_labelled, visible_text};

use super::{ForgeSession, LABEL, StepError, StepResult};

/// An issue as a goal takes it.
pub struct IssueTask {
    issue: wire::Issue,
    task: String,
    kind: Option<WorkKind>,
}

impl IssueTask {
    /// What the submission says already, such as its id or its kind, counts first.
    pub fn apply_to(self, submission: Submission) -> Submission {
        let goal = submission.sentence.unwrap_or_default();
        Submission {
            pipeline: DEFAULTS_FILE.into(),
            id: submission
                .id
                .or_else(|| Some(goal_id(self.issue.number).to_string())),
            sentence: Some(AdHocRequest {
                task: self.task,
                kind: goal.kind.or(self.kind),
                issue: Some(self.issue),
                ..goal
            }),
            ..submission
        }
    }
}

impl ForgeSession<'_> {
    /// Reads the issue that a person has named. One with no label counts as it is now.
    pub fn task_of_issue(&self, number: u64) -> StepResult<IssueTask> {
        let issue = self.forge.issue(number)?;
        if issue.is_pull {
            let reason =
                format!("#{number} is a pull request; `gatework verify --pr {number}` judges it");
            return Err(Failure::new(ErrorKind::Invalid, reason).into());
        }
        if !issue.is_open {
            return Err(StepError::refused(format!("issue #{number} is closed")));
        }
        let events = self.forge.issue_events(number)?;
        let labelling = self.labelling_by_writer(&issue.labels, &events, LABEL)?;
        let task = self.task(&issue, &events, labelling)?;
        task.ok_or_else(|| {
            StepError::refused(format!("issue #{number}: {}", changed_since_labelled()))
        })
    }

    /// Starts a goal for a labelled issue, once for each time that a writer has labelled it. `known` is
    /// the goal that the issue has already.
    pub(super) async fn start_issue(
        &self,
        issue: &Issue,
        known: Option<&Summary>,
    ) -> StepResult<Option<Summary>> {
        let _turn = self.take_turn()?;
        let number = issue.number;
        let events = self.forge.issue_events(number)?;
        let Some(labelling) = self.labelling_by_writer(&issue.labels, &events, LABEL)? else {
            self.say_once(format!(
                "#{number} is passed over: nobody with write access has labelled it"
            ));
            return Ok(None);
        };
        let mut base = None;
        let is_done_already = match known {
            Some(known) => {
                let goal = self.goal(&known.id).await?;
                let earlier = goal.issue.and_then(|issue| issue.label_event);
                let is_persons_own = earlier.is_none() && goal.state.is_open();
                base = goal.base.filter(|_| goal.state != GoalState::Landed);
                earlier == Some(labelling.id) || is_persons_own || goal.state == GoalState::Running
            }
            None => self.was_done_elsewhere(issue, labelling).await?,
        };
        if is_done_already {
            return Ok(None);
        }
        let Some(task) = self.task(issue, &events, Some(labelling))? else {
            let text = format!("No work has begun: {}.", changed_since_labelled());
            self.comment_once(number, &format!("edited {}", labelling.id), &text)?;
            return Ok(None);
        };
        let default_branch = self.forge.default_branch()?;
        self.fetch_base(&default_branch)?;
        let submission = task.apply_to(Submission {
            id: known.map(|goal| goal.id.clone()),
            base: Some(base.unwrap_or_else(|| self.remote.tracking_ref(&default_branch))),
            ..Submission::default()
        });
        let goal = self.client.submit(submission).await?;
        (self.say)(&format!("started {} for #{number}", goal.id));
        for warning in &goal.warnings {
            self.say_once(format!("warning: {warning}"));
        }
        Ok(Some(goal))
    }

    /// Returns the kind that a writer has given by a label, such as `gatework:refactor`.
    pub(super) fn kind_by_label(
        &self,
        labels: &[String],
        events: &[IssueEvent],
    ) -> StepResult<Option<WorkKind>> {
        for kind in [WorkKind::Refactor, WorkKind::Migration] {
            if self
                .labelling_by_writer(labels, events, &format!("{LABEL}:{}", kind.name()))?
                .is_some()
            {
                return Ok(Some(kind));
            }
        }
        Ok(None)
    }

    /// A template can add a label in a stranger's name, and so can someone who may only triage.
    fn labelling_by_writer<'e>(
        &self,
        labels: &[String],
        events: &'e [IssueEvent],
        label: &str,
    ) -> StepResult<Option<&'e IssueEvent>> {
        let has_label = labels.iter().any(|name| name.eq_ignore_ascii_case(label));
        match labelling(events, label) {
            Some(event) if has_label && self.may_write(&event.actor)? => Ok(Some(event)),
            _ => Ok(None),
        }
    }

    /// Returns None if it can't be told what the issue said when it was labelled.
    fn task(
        &self,
        issue: &Issue,
        events: &[IssueEvent],
        labelling: Option<&IssueEvent>,
    ) -> StepResult<Option<IssueTask>> {
        let text = match labelling {
            Some(labelling) => text_when_labelled(&*self.forge, issue, events, labelling)?,
            None => Some(IssueText {
                title: issue.title.clone(),
                body: issue.body.clone(),
            }),
        };
        let Some(IssueText { title, body }) = text else {
            return Ok(None);
        };
        let task = format!("{}\n\n{}", visible_text(&title), visible_text(&body));
        Ok(Some(IssueTask {
            issue: wire::Issue {
                number: issue.number,
                label_event: labelling.map(|event| event.id),
            },
            task: self.forge.mask(task.trim()),
            kind: self.kind_by_label(&issue.labels, events)?,
        }))
    }

    /// Another `serve` may have just started the goal. Or this state is new, as when CI has lost its
    /// cache, and only the forge knows of the work.
    async fn was_done_elsewhere(&self, issue: &Issue, labelling: &IssueEvent) -> StepResult<bool> {
        let id = goal_id(issue.number);
        match self.goal(id.as_str()).await {
            Ok(goal) if goal.id == id.as_str() && goal.issue.is_some() => return Ok(true),
            Ok(goal) if goal.id == id.as_str() => {
                return Err(StepError::refused(format!(
                    "another goal has the id {id}; `gatework gc --forget {id}` frees it"
                )));
            }
            _ => {}
        }
        let branch = Origin::default().branch_of(&id);
        let pull = self
            .forge
            .find_pull(&branch, &self.forge.default_branch()?)?;
        let has_pull = pull.is_some_and(|pull| pull.created >= labelling.time);
        let was_done = has_pull || self.has_told_of_failure(issue.number, labelling.id)?;
        if was_done {
            self.say_once(format!(
                "#{} is passed over: it was worked on from another state folder; labelling it again starts afresh",
                issue.number
            ));
        }
        Ok(was_done)
    }
}

fn goal_id(issue: u64) -> GoalId {
    GoalId::from_name(&format!("issue-{issue}"), None)
}

fn changed_since_labelled() -> String {
    format!(
        "its text may have changed since it was labelled. Someone with write access can read it, and then \
         remove the label `{LABEL}` and add it again"
    )
}
