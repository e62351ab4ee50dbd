//! Runs the rounds of `gatework serve`: starts a goal for each labelled issue, and tends each goal that
//! has an issue or a pull request.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use gatework_core::clock::now;
use gatework_core::record::{Cause, GoalState};
use gatework_daemon::report::Summary;
use gatework_daemon::wire::{Failure, GoalList};
use gatework_forge::Issue;

use super::goals::POLL_INTERVAL;
use super::step::{Asker, Progress};
use super::{ForgeSession, LABEL, StepResult, retrying};

/// A goal that has met an error or a limit on spending is tried again this often.
const RESUME_INTERVAL: Duration = Duration::from_secs(15 * 60);
/// A closed pull request is looked at for this long, in case it is opened again.
const REOPENING_PERIOD: Duration = Duration::from_secs(14 * 24 * 60 * 60);
/// With many goals at work, the daemon isn't asked about each of them all the time.
const POLL_INTERVAL_PER_GOAL: Duration = Duration::from_millis(50);

pub struct Server<'a> {
    session: ForgeSession<'a>,
    /// These goals get their next step once they no longer run.
    working: BTreeSet<String>,
    tended: BTreeSet<String>,
    resumed: HashMap<String, Instant>,
    errors: Vec<String>,
    /// The forge can't be reached, so the rest of the round would fail too.
    is_forge_down: bool,
}

impl<'a> Server<'a> {
    pub fn new(session: ForgeSession<'a>) -> Self {
        Self {
            session,
            working: BTreeSet::new(),
            tended: BTreeSet::new(),
            resumed: HashMap::new(),
            errors: Vec::new(),
            is_forge_down: false,
        }
    }

    /// Trouble with one issue or goal holds up no other. It is shown, and kept for `outcome`.
    pub async fn run_round(&mut self) {
        self.session.writers.take();
        self.session.fetched_bases.take();
        self.session.reruns.take();
        self.tended.clear();
        self.errors.clear();
        self.is_forge_down = false;

        let session = &self.session;
        let listing = retrying(async || {
            let issues = session.forge.labelled_issues(LABEL)?;
            Ok((
                issues,
                session.client.get::<GoalList>("/v1/goals").await?.goals,
            ))
        });
        let listed = listing.await;
        let Some((issues, goals)) = self.unless_failed("the round", listed) else {
            return;
        };
        for issue in &issues {
            self.start(issue, &goals).await;
        }
        for goal in goals.iter().filter(|goal| goal.state != GoalState::Landed) {
            let is_labelled = |issue: &Issue| labelled_issue_of(goal) == Some(issue.number);
            if goal.open_pull_request().is_some()
                || issues.iter().any(is_labelled)
                || self.is_reopened(goal)
            {
                self.resume_if_due(goal).await;
                self.tend(&goal.id).await;
            } else {
                let cancelled = self.cancel_if_called_off(goal).await;
                self.unless_failed(&goal.id, cancelled);
            }
        }
    }

    /// Tends each goal as soon as its run ends. With no deadline, this returns once no goal runs.
    pub async fn follow_work(&mut self, deadline: Option<Instant>) {
        while deadline.map_or(!self.working.is_empty(), |deadline| {
            Instant::now() < deadline
        }) {
            let pause = POLL_INTERVAL_PER_GOAL.saturating_mul(self.working.len() as u32);
            tokio::time::sleep(pause.max(POLL_INTERVAL)).await;
            for id in std::mem::take(&mut self.working) {
                let goal = self.session.goal(&id).await;
                let Some(goal) = self.unless_failed(&id, goal) else {
                    continue;
                };
                if goal.state == GoalState::Running {
                    self.working.insert(id);
                    continue;
                }
                self.is_forge_down = false;
                if goal.cause == Some(Cause::Client) {
                    self.resume_if_due(&goal).await;
                } else {
                    let reason = goal
                        .reason
                        .map(|reason| format!(": {reason}"))
                        .unwrap_or_default();
                    self.session
                        .say_once(format!("{id} is {}{reason}", goal.state.name()));
                }
                self.tend(&id).await;
            }
        }
    }

    /// Returns the goals of the last round as they are now, and what went wrong in it.
    pub async fn outcome(mut self) -> Result<(Vec<Summary>, Vec<String>), Failure> {
        let mut goals = Vec::new();
        for id in &self.tended {
            let goal = self.session.goal(id).await?;
            if goal.state == GoalState::Error {
                self.errors.push(format!(
                    "{id}: {}",
                    goal.reason.as_deref().unwrap_or_default()
                ));
            }
            goals.push(goal);
        }
        Ok((goals, self.errors))
    }

    async fn start(&mut self, issue: &Issue, goals: &[Summary]) {
        if self.is_forge_down {
            return;
        }
        let of_issue = goals
            .iter()
            .filter(|goal| goal.issue.is_some_and(|own| own.number == issue.number));
        let known = of_issue.max_by_key(|goal| goal.started);
        let started = retrying(async || self.session.start_issue(issue, known).await).await;
        if let Some(Some(goal)) = self.unless_failed(&format!("#{}", issue.number), started) {
            self.resumed.insert(goal.id.clone(), Instant::now());
            self.tended.insert(goal.id.clone());
            self.working.insert(goal.id);
        }
    }

    async fn tend(&mut self, id: &str) {
        if self.is_forge_down {
            return;
        }
        self.tended.insert(id.into());
        let progress = retrying(async || self.session.step(id, Asker::Server).await).await;
        if let Some(Progress::Working) = self.unless_failed(id, progress) {
            self.working.insert(id.into());
        }
    }

    fn is_reopened(&mut self, goal: &Summary) -> bool {
        let age = Duration::from_millis(now().saturating_sub(goal.ended.unwrap_or(0)));
        if self.is_forge_down || age > REOPENING_PERIOD {
            return false;
        }
        let reopened = self.session.reopened_pull(goal);
        self.unless_failed(&goal.id, reopened).flatten().is_some()
    }

    async fn resume_if_due(&mut self, goal: &Summary) {
        let is_due = self
            .resumed
            .get(&goal.id)
            .is_none_or(|last| last.elapsed() >= RESUME_INTERVAL);
        let resuming = match (goal.state, goal.cause) {
            (_, Some(Cause::Client)) => self.session.tell(goal, "/attach").await,
            (GoalState::Error, _) | (GoalState::Paused, Some(Cause::Budget)) if is_due => {
                self.session.retry(goal).await
            }
            _ => return,
        };
        self.resumed.insert(goal.id.clone(), Instant::now());
        self.unless_failed(&goal.id, resuming);
    }

    /// Work that has no pull request yet stops when its issue is closed or loses its label.
    async fn cancel_if_called_off(&self, goal: &Summary) -> StepResult<()> {
        let Some(number) =
            labelled_issue_of(goal).filter(|_| goal.state.is_mid_run() && !self.is_forge_down)
        else {
            return Ok(());
        };
        let issue = self.session.forge.issue(number)?;
        if !issue.is_open
            || !issue
                .labels
                .iter()
                .any(|name| name.eq_ignore_ascii_case(LABEL))
        {
            self.session.cancel(goal.clone()).await?;
            (self.session.say)(&format!(
                "cancelled {}, since #{number} is closed or has lost its label",
                goal.id
            ));
        }
        Ok(())
    }

    fn unless_failed<T>(&mut self, subject: &str, result: StepResult<T>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error,
        };
        // A push that is refused looks like an outage, and must not keep the other goals from their turn.
        self.is_forge_down = error.may_pass && self.session.check_token().is_err();
        let text = format!(
            "{subject}: {}",
            self.session.forge.mask(&error.failure.reason)
        );
        (self.session.say)(&format!("error: {text}"));
        self.errors.push(text);
        None
    }
}

fn labelled_issue_of(goal: &Summary) -> Option<u64> {
    goal.issue
        .filter(|issue| issue.label_event.is_some())
        .map(|issue| issue.number)
}
