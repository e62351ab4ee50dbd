//! Writes gatework's comments, each just once, and reads the replies to an agent's questions.
//!
//! Each comment starts with a marker that names what it is about. A marker counts only in the comment
//! of a bot, a writer or the token's own user, so no stranger can silence gatework with one.

use gatework_core::board::MAX_MESSAGE_BYTES;
use gatework_core::environment::own_environment;
use gatework_core::record::{Cause, Digest, GoalState, Oid};
use gatework_daemon::report::Summary;
use gatework_daemon::wire::{BoardAction, BoardReply, BoardRequest};
use gatework_forge::{Comment, User, visible_text};

use super::{ForgeSession, LABEL, StepResult, markdown};

const MARKER_START: &str = "<!-- gatework: ";

impl ForgeSession<'_> {
    /// Says why a goal stands still, and passes on the answers to its questions. Returns whether it goes on.
    pub(super) async fn converse(&self, goal: &Summary) -> StepResult<bool> {
        let pull_number = goal.open_pull_request().and_then(|link| link.number);
        let Some(number) = pull_number.or(goal.issue.map(|issue| issue.number)) else {
            return Ok(false);
        };
        let labelling = goal.issue.and_then(|issue| issue.label_event).unwrap_or(0);
        match (goal.state, goal.cause) {
            (GoalState::Paused, Some(Cause::Question)) => {
                return self.relay_questions(goal, number).await;
            }
            (GoalState::Paused, Some(Cause::Budget)) => {
                let text = "The work is paused, since it has reached a limit on spending. It goes on once that allows.";
                self.comment_once(number, &format!("budget {labelling}"), text)?;
            }
            (GoalState::Rejected | GoalState::Stale, cause)
                if !goal.is_merely_behind() && cause != Some(Cause::Conflict) =>
            {
                let way_on = match pull_number {
                    Some(_) if goal.state == GoalState::Rejected => "That work wasn't pushed, so the pull request is as it was. To have the agent try again, request changes in a review.".into(),
                    Some(_) => "To have the agent try again, request changes in a review. You can also push a commit yourself.".into(),
                    None => format!("To have the agent try again, improve the issue, and then remove the label `{LABEL}` and add it again."),
                };
                let text = format!(
                    "{}\n{way_on}",
                    markdown::findings(&self.report(goal).await?, None)
                );
                self.comment_once(
                    number,
                    &format!("{} {}", failure_topic(labelling), goal.started),
                    &text,
                )?;
            }
            _ => {}
        }
        Ok(false)
    }

    /// Whether gatework has said on the issue that its work for this labelling has failed.
    pub(super) fn has_told_of_failure(&self, issue: u64, labelling: u64) -> StepResult<bool> {
        let start = format!("{MARKER_START}{} ", failure_topic(labelling));
        Ok(self
            .find_own(&self.forge.comments(issue)?, &start)?
            .is_some())
    }

    pub(super) fn tell_of_lasting_ci_failure(&self, number: u64, rounds: usize) -> StepResult<()> {
        let text = format!(
            "CI still fails after the agent has had {rounds} rounds to mend this work, so it gets no further failure. \
             A review that requests changes still reaches it."
        );
        self.comment_once(number, "CI", &text)
    }

    pub(super) fn tell_of_replaced_work(
        &self,
        number: u64,
        pushed: Oid,
        files: &str,
    ) -> StepResult<()> {
        let text = format!(
            "The commits up to {pushed} conflict with what the agent has done meanwhile, so they have replaced \
             its work in these files: {}. If that work is still wanted, request it again in a review.",
            markdown::line(files)
        );
        self.comment_once(number, &format!("conflict {pushed}"), &text)
    }

    pub(super) fn comment_once(&self, number: u64, topic: &str, text: &str) -> StepResult<()> {
        if self
            .find_own(&self.forge.comments(number)?, &marker(topic))?
            .is_none()
        {
            self.forge.add_comment(number, &self.marked(topic, text))?;
            (self.say)(&format!("commented on #{number}"));
        }
        Ok(())
    }

    pub(super) fn keep_comment(&self, number: u64, topic: &str, text: &str) -> StepResult<()> {
        let comments = self.forge.comments(number)?;
        let body = self.marked(topic, text);
        match self.find_own(&comments, &marker(topic))? {
            Some(index) if comments[index].body.trim() == body.trim() => {}
            Some(index) => self.forge.edit_comment(&comments[index], &body)?,
            None => self.forge.add_comment(number, &body)?,
        }
        Ok(())
    }

    async fn relay_questions(&self, goal: &Summary, number: u64) -> StepResult<bool> {
        let BoardReply::Board(board) = self.post(goal, "/board", &BoardRequest::Show {}).await?
        else {
            return Ok(false);
        };
        let mut waiting = Vec::new();
        for question in board.questions {
            // No text settles whether a `once` has happened.
            if let (BoardAction::Question { text, once: None }, Some(author)) =
                (question.action, question.by)
            {
                let topic = format!(
                    "question {}",
                    Digest::of([&goal.id, &question.time.to_string(), &text]).short()
                );
                self.comment_once(number, &topic, &markdown::question(&text))?;
                waiting.push((author.node, topic));
            }
        }
        // One answer settles all the questions of a node, so it has to come after the last of them.
        waiting.reverse();
        waiting.sort_by(|a, b| a.0.cmp(&b.0));
        waiting.dedup_by(|a, b| a.0 == b.0);

        let comments = self.forge.comments(number)?;
        let mut has_answered = false;
        for (node, topic) in waiting {
            let text = self.replies_to(&comments, &topic)?.join("\n\n");
            if text.is_empty() {
                continue;
            }
            let answer = BoardRequest::Answer {
                node,
                text: self
                    .forge
                    .mask(&text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)]),
                environment: Some(own_environment()),
            };
            self.post::<BoardReply>(goal, "/board", &answer).await?;
            (self.say)(&format!("{} has its answer from #{number}", goal.id));
            has_answered = true;
        }
        Ok(has_answered)
    }

    fn replies_to(&self, comments: &[Comment], topic: &str) -> StepResult<Vec<String>> {
        let Some(asked) = self.find_own(comments, &marker(topic))? else {
            return Ok(Vec::new());
        };
        let mut replies = Vec::new();
        for comment in &comments[asked + 1..] {
            if !comment.body.starts_with(MARKER_START) && self.may_write(&comment.author)? {
                replies.push(visible_text(&comment.body));
            }
        }
        replies.retain(|reply| !reply.is_empty());
        Ok(replies)
    }

    fn find_own(&self, comments: &[Comment], start: &str) -> StepResult<Option<usize>> {
        for (index, comment) in comments.iter().enumerate() {
            if comment.body.starts_with(start) && self.could_be_gatework(&comment.author)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn could_be_gatework(&self, author: &User) -> StepResult<bool> {
        Ok(author.is_bot
            || self.may_write(author)?
            || self.forge.own_login()?.as_ref() == Some(&author.login))
    }

    fn marked(&self, topic: &str, text: &str) -> String {
        format!("{}\n{}", marker(topic), self.forge.mask(text))
    }
}

fn marker(topic: &str) -> String {
    format!("{MARKER_START}{topic} -->")
}

fn failure_topic(labelling: u64) -> String {
    format!("failure {labelling}")
}
