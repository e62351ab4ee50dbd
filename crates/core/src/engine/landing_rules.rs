//! Decides whether a goal may land, and what `land` must do next.

use super::RunInputs;
use crate::record::{Cause, GoalRecord, GoalState};

/// How often `--refresh` verifies again for a base that keeps moving.
const MAX_REFRESHES: usize = 5;
/// Each refresh takes a step and so does the fast-forward after it. A first fast-forward may fail too.
const MAX_STEPS: usize = 2 * MAX_REFRESHES + 2;

/// The state of one request to land a goal.
pub struct LandingAttempt {
    may_refresh: bool,
    refreshes: usize,
    steps: usize,
}

#[derive(Debug, PartialEq)]
pub enum LandingStep {
    /// Move the base branch to the verified commit. If the base has moved, ask for another step.
    FastForward,
    /// The goal has landed before, so only a landing that was taken back is made again.
    LandAgain,
    /// Verify the goal on the present inputs with no agent, and then ask for another step.
    Refresh,
    /// Let the goal's run end, and then ask for another step.
    Wait,
    /// The goal may not land, for this reason.
    Refuse(String),
    /// Trouble with the environment kept a refresh from reaching a verdict.
    Fail(String),
}

impl LandingAttempt {
    pub fn new(may_refresh: bool) -> Self {
        Self {
            may_refresh,
            refreshes: 0,
            steps: 0,
        }
    }

    /// The goal's status must be up to date with `inputs`, which is None if it can't run at all.
    pub fn next_step(&mut self, goal: &GoalRecord, inputs: Option<&RunInputs>) -> LandingStep {
        let id = &goal.id;
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return LandingStep::Refuse(format!("{id} was not landed: its base keeps moving"));
        }
        let reason = reason_in_brackets(goal);
        let needs_agent = why_a_refresh_is_not_enough(goal);
        let was_refreshed =
            goal.refresh && inputs.is_some_and(|inputs| inputs.match_last_run(goal));
        let is_refresh_futile = was_refreshed || goal.status.cause == Some(Cause::Conflict);
        match goal.status.state {
            GoalState::Running if self.may_refresh => LandingStep::Wait,
            GoalState::Stale if !self.may_refresh && is_refresh_futile => {
                LandingStep::Refuse(needs_agent)
            }
            GoalState::Landed => LandingStep::LandAgain,
            GoalState::Accepted => LandingStep::FastForward,
            GoalState::Stale if !self.may_refresh => LandingStep::Refuse(format!(
                "{id} is stale{reason}; `--refresh` verifies it again first"
            )),
            GoalState::Stale => {
                let inputs = match inputs {
                    Some(inputs) if self.refreshes < MAX_REFRESHES => inputs,
                    _ => return LandingStep::Refuse(format!("{id} is stale{reason}")),
                };
                if self.refreshes > 0 && inputs.match_last_run(goal) {
                    return LandingStep::Refuse(needs_agent);
                }
                self.refreshes += 1;
                LandingStep::Refresh
            }
            GoalState::Error if self.refreshes > 0 => {
                LandingStep::Fail(format!("{id} could not be verified again{reason}"))
            }
            _ => LandingStep::Refuse(why_it_is_not_accepted(goal)),
        }
    }
}

pub(super) fn why_a_refresh_is_not_enough(goal: &GoalRecord) -> String {
    let id = &goal.id;
    let reason = reason_in_brackets(goal);
    if goal.adopted.is_some() {
        return format!(
            "{id} doesn't pass with the commits on {}{reason}; commit more there, or have its \
             agent go on from them with `gatework retry {id}`",
            goal.branch()
        );
    }
    format!(
        "{id} needs an agent{reason}; `gatework retry {id}` calls it, and `gatework edit {id}` \
         lets you do the work"
    )
}

pub(super) fn why_it_is_not_accepted(goal: &GoalRecord) -> String {
    let id = &goal.id;
    let state = goal.status.state.name();
    let reason = reason_in_brackets(goal);
    let rule = match goal.status.cause {
        Some(Cause::Approval | Cause::Unproven) if goal.status.state == GoalState::Paused => {
            format!("only an accepted goal lands, and `gatework status {id}` says how to decide")
        }
        _ => "only an accepted goal lands".into(),
    };
    format!("{id} is {state}{reason}; {rule}")
}

fn reason_in_brackets(goal: &GoalRecord) -> String {
    match &goal.status.reason {
        Some(reason) => format!(" ({reason})"),
        None => String::new(),
    }
}

/// Says why a goal can't land before the goal that it comes after, if it can't.
pub fn landing_waits_for(goal: &GoalRecord, earlier: &GoalRecord) -> Option<String> {
    if earlier.status.state == GoalState::Landed {
        return None;
    }
    Some(format!(
        "{} comes after {}; land that first",
        goal.id, earlier.id
    ))
}
