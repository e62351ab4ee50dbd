//! Follows a goal until it has a verdict, for `wait` and each command that waits as it does. A daemon
//! that dies meanwhile is started again.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::time::Duration;

use futures_util::StreamExt;
use gatework_core::environment::own_environment;
use gatework_core::record::{Cause, GoalEventKind, GoalState};
use gatework_core::text::counted;
use gatework_daemon::report::Summary;
use gatework_daemon::wire::{ClientEnvironment, ErrorKind, Failure};

use super::progress::ProgressDisplay;
use super::{CliExit, CommandResult, Printer, status};
use crate::client::{Client, RestartBudget, events_route, goal_route, parse_event};

/// The goal is fetched again after this long without an event, because a daemon that can't write
/// to its disk can't record an event about that either.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Lines that have already arrived are handled together, so that they cause at most one fetch.
const MAX_BATCH_LINES: usize = 4096;

pub async fn run(printer: &Printer, client: &Client, goal: &str) -> CommandResult {
    let goal = attach(client, goal).await?;
    follow(printer, client, goal).await
}

/// Shows the goal's progress, and then its verdict. Ctrl-C leaves the goal running.
pub async fn follow(printer: &Printer, client: &Client, goal: Summary) -> CommandResult {
    let Some(goal) = until_verdict(printer, client, goal).await? else {
        return Ok(CliExit::Interrupted);
    };
    print_verdict(printer, &goal)
}

pub fn print_verdict(printer: &Printer, goal: &Summary) -> CommandResult {
    printer.result(goal, || {
        status::goal_text(goal, Some(tally_text(goal)), printer.colour)
    })?;
    Ok(CliExit::of_goal(goal.state))
}

/// Shows the goal's progress and warnings. Returns None after Ctrl-C.
pub async fn until_verdict(
    printer: &Printer,
    client: &Client,
    goal: Summary,
) -> Result<Option<Summary>, Failure> {
    let is_at_terminal = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    let stays_through_pauses = is_at_terminal && goal.verifies.is_none();
    until_ended(printer, client, goal, stays_through_pauses).await
}

/// Like [`until_verdict`], but the caller says whether a pause for a person is an end.
pub async fn until_ended(
    printer: &Printer,
    client: &Client,
    goal: Summary,
    stays_through_pauses: bool,
) -> Result<Option<Summary>, Failure> {
    printer.warnings(&goal.warnings);
    let id = goal.id.clone();
    let shown_warnings = goal.warnings.clone();

    let ended = tokio::select! {
        ended = GoalFollower::new(printer, client, goal, stays_through_pauses).until_ended() => Some(ended?),
        _ = tokio::signal::ctrl_c() => None,
    };
    let Some(mut goal) = ended else {
        printer.message(&format!(
            "\nDetached; {id} goes on.\n  Come back: gatework wait {id}\n  Stop it:   gatework cancel {id}"
        ));
        return Ok(None);
    };

    // Only the new warnings are printed, but the result holds all of them.
    goal.warnings
        .retain(|warning| !shown_warnings.contains(warning));
    printer.warnings(&goal.warnings);
    goal.warnings.extend(shown_warnings);
    Ok(Some(goal))
}

struct GoalFollower<'a> {
    client: &'a Client,
    goal: Summary,
    progress: ProgressDisplay<'a>,
    stays_through_pauses: bool,
    last_event: i64,
    restarts: RestartBudget,
    /// Each new daemon reports the steps that it resumes, so only a step that isn't in this set
    /// counts as progress.
    seen_steps: HashSet<ReportedStep>,
}

#[derive(PartialEq, Eq, Hash)]
struct ReportedStep {
    node: Option<String>,
    state: Option<String>,
    attempt: Option<u32>,
}

enum FollowOutcome {
    GoalEnded,
    /// The daemon went away, or a new one is waiting for a client to attach.
    Disconnected,
}

impl<'a> GoalFollower<'a> {
    fn new(
        printer: &'a Printer,
        client: &'a Client,
        goal: Summary,
        stays_through_pauses: bool,
    ) -> Self {
        Self {
            client,
            progress: ProgressDisplay::new(printer, &goal),
            stays_through_pauses,
            last_event: goal.last_event,
            restarts: RestartBudget::new(),
            seen_steps: HashSet::new(),
            goal,
        }
    }

    async fn until_ended(mut self) -> Result<Summary, Failure> {
        while !self.has_ended() {
            self.progress.show_summary(&self.goal);
            match self.follow_events().await? {
                FollowOutcome::GoalEnded => break,
                FollowOutcome::Disconnected => self.reattach().await?,
            }
        }
        Ok(self.goal)
    }

    fn has_ended(&self) -> bool {
        match self.goal.state {
            GoalState::Running => false,
            // A person at this terminal can decide in another one, and see the goal go on here.
            GoalState::Paused if self.stays_through_pauses => {
                self.goal.cause == Some(Cause::Budget)
            }
            _ => true,
        }
    }

    async fn follow_events(&mut self) -> Result<FollowOutcome, Failure> {
        let route = events_route(&self.goal.id, self.last_event);
        let lines = self.client.get_lines(&route).await?;
        let mut batches = lines.ready_chunks(MAX_BATCH_LINES);
        loop {
            let may_have_ended = match tokio::time::timeout(POLL_INTERVAL, batches.next()).await {
                Ok(Some(lines)) => self.handle_lines(&lines)?,
                Ok(None) => return Ok(FollowOutcome::Disconnected),
                Err(_) => true,
            };
            if !may_have_ended {
                continue;
            }
            self.goal = self.client.get(&goal_route(&self.goal.id, "", &[])).await?;
            if self.goal.cause == Some(Cause::Client) {
                return Ok(FollowOutcome::Disconnected);
            }
            if self.has_ended() {
                return Ok(FollowOutcome::GoalEnded);
            }
            self.progress.show_summary(&self.goal);
        }
    }

    /// Shows the events in these lines. Returns true if one says that the goal stopped running.
    fn handle_lines(&mut self, lines: &[String]) -> Result<bool, Failure> {
        if lines.iter().any(|line| line == "event: stopping") {
            let id = &self.goal.id;
            let reason = format!("the daemon was stopped; `gatework wait {id}` carries on");
            return Err(Failure::new(ErrorKind::Trouble, reason));
        }
        let mut has_stopped = false;
        for event in lines.iter().filter_map(|line| parse_event(line)) {
            let is_running = event.state.as_deref() == Some(GoalState::Running.name());
            if event.kind == GoalEventKind::Goal && !is_running {
                has_stopped = true;
            }
            self.last_event = event.id;
            self.progress.show_event(&event);
            let is_progress = self.seen_steps.insert(ReportedStep {
                node: event.node,
                state: event.state,
                attempt: event.attempt,
            });
            if is_progress {
                self.restarts = RestartBudget::new();
            }
        }
        Ok(has_stopped)
    }

    async fn reattach(&mut self) -> Result<(), Failure> {
        self.restarts.wait_before_restart(self.client).await?;
        self.progress
            .print_line("the daemon went away; starting it again");
        match attach(self.client, &self.goal.id).await {
            Ok(goal) => self.goal = goal,
            Err(failure) if failure.error == ErrorKind::Trouble => return Err(failure),
            Err(_) => {}
        }
        Ok(())
    }
}

/// Gives the goal this process's environment, which a new daemon needs to go on with it.
async fn attach(client: &Client, goal: &str) -> Result<Summary, Failure> {
    let request = ClientEnvironment {
        environment: Some(own_environment()),
    };
    let route = goal_route(goal, "/attach", &[]);
    client.post(&route, &request).await
}

fn tally_text(goal: &Summary) -> String {
    let tally = goal.tally;
    format!(
        "Ran {} and {}; reused {} and {}.",
        counted(tally.calls, "agent call"),
        counted(tally.gates, "gate"),
        counted(tally.reused_calls, "agent call"),
        counted(tally.reused_gates, "gate")
    )
}
