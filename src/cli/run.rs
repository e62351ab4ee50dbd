//! `run`, `do`, `submit` and `wait`.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::time::Duration;

use super::args::{DoArgs, RunArgs};
use super::progress::ProgressDisplay;
use super::{CliExit, Client, CommandResult, Out, look};
use crate::client::{Losses, encode, goal_route, parse};
use gatework_core::environment::own_environment;
use gatework_core::pipeline::{AdHocGoal, DEFAULTS_FILE};
use gatework_core::record::{Cause, GoalEvent, GoalEventKind, GoalState};
use gatework_core::text::counted;
use gatework_daemon::api::{self, ErrorKind, Failure};
use gatework_daemon::daemon::Submission;
use gatework_daemon::report::Summary;

/// Without an event for this long, the goal is asked for: trouble with the disk can't be an event.
const QUIET: Duration = Duration::from_secs(2);

pub async fn run(out: &Out, client: Client, args: RunArgs, waits: bool) -> CommandResult {
    let submission = Submission {
        watch: args.watch,
        ..args.goal.submission(&client.repo.root)?
    };
    submit(out, client, submission, waits).await
}

pub async fn sentence(out: &Out, client: Client, args: DoArgs) -> CommandResult {
    let sentence = AdHocGoal {
        task: args.text,
        checks: args.check,
        owns: args.owns,
        agent: args.agent,
    };
    let submission = Submission {
        pipeline: DEFAULTS_FILE.into(),
        sentence: Some(sentence),
        ..Submission::default()
    };
    submit(out, client, args.place.around(submission), true).await
}

async fn submit(out: &Out, client: Client, submission: Submission, waits: bool) -> CommandResult {
    let json = client.submit_for_json(submission, !out.json).await?;
    if out.forward(&json, |state| !waits || state == GoalState::Accepted)? {
        return Ok(CliExit::Done);
    }
    let goal: Summary = parse(&json)?;
    out.warnings(&goal.warnings);
    match waits {
        true => follow(out, &client, goal).await,
        false => out.result(&goal, || format!("{}\n", goal.id)),
    }
}

pub async fn wait(out: &Out, client: &Client, goal: &str) -> CommandResult {
    let goal = attach(client, goal).await?;
    out.warnings(&goal.warnings);
    follow(out, client, goal).await
}

async fn attach(client: &Client, goal: &str) -> Result<Summary, Failure> {
    client
        .post(
            &goal_route(goal, "/attach", &[]),
            &api::ClientEnvironment {
                environment: Some(own_environment()),
            },
        )
        .await
}

async fn follow(out: &Out, client: &Client, goal: Summary) -> CommandResult {
    let (id, warnings) = (goal.id.clone(), goal.warnings.clone());
    let mut progress = ProgressDisplay::new(out, &goal);
    let ended = tokio::select! {
        ended = until_ended(client, goal, &mut progress) => Some(ended),
        _ = tokio::signal::ctrl_c() => None,
    };
    drop(progress);
    let Some(mut goal) = ended.transpose()? else {
        out.aside(&format!("\nDetached; {id} goes on.\n  Come back: gatework wait {id}\n  Stop it:   gatework cancel {id}"));
        return Ok(CliExit::Interrupted);
    };
    goal.warnings.retain(|warning| !warnings.contains(warning));
    out.warnings(&goal.warnings);
    goal.warnings.extend(warnings);
    out.result(&goal, || look::goal_text(out, &goal, Some(tally(&goal))))?;
    Ok(match goal.state {
        GoalState::Accepted | GoalState::Landed => CliExit::Done,
        GoalState::Rejected | GoalState::Stale | GoalState::Cancelled => CliExit::Refused,
        GoalState::Error => CliExit::Trouble,
        GoalState::Paused | GoalState::Running => CliExit::NeedsPerson,
    })
}

async fn until_ended(
    client: &Client,
    mut goal: Summary,
    progress: &mut ProgressDisplay<'_>,
) -> Result<Summary, Failure> {
    // A person at a terminal can decide in another, and see the goal go on here.
    let has_person = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    let has_ended = |goal: &Summary| {
        goal.state != GoalState::Running
            && !(has_person && goal.state == GoalState::Paused && goal.cause != Some(Cause::Budget))
    };
    let mut after = goal.last_event;
    let mut losses = Losses::new();
    // Each daemon tells again of the steps that it takes up, so only a new step is progress.
    let mut steps = HashSet::new();
    while !has_ended(&goal) {
        progress.goal(&goal);
        let mut stream = client
            .lines(&format!(
                "/v1/events?goal={}&after={after}",
                encode(&goal.id)
            ))
            .await?;
        loop {
            let mut should_ask = true;
            match tokio::time::timeout(QUIET, stream.next()).await {
                Ok(None) => break,
                Ok(Some(lines)) if lines.lines().any(|line| line == "event: stopping") => {
                    let reason = format!(
                        "the daemon was stopped; `gatework wait {}` carries on",
                        goal.id
                    );
                    return Err(Failure::new(ErrorKind::Trouble, reason));
                }
                Ok(Some(lines)) => {
                    should_ask = false;
                    for news in lines.lines().filter_map(|line| {
                        serde_json::from_str::<GoalEvent>(line.strip_prefix("data: ")?).ok()
                    }) {
                        should_ask |= news.kind == GoalEventKind::Goal
                            && news.state.as_deref() != Some(GoalState::Running.name());
                        after = news.id;
                        if steps.insert((news.node.clone(), news.state.clone(), news.attempt)) {
                            losses = Losses::new();
                        }
                        progress.news(&news);
                    }
                }
                Err(_) => {}
            }
            if should_ask {
                goal = client.get(&goal_route(&goal.id, "", &[])).await?;
                if goal.cause == Some(Cause::Client) {
                    break;
                }
                if has_ended(&goal) {
                    return Ok(goal);
                }
                progress.goal(&goal);
            }
        }
        losses.bear(client).await?;
        progress.line("the daemon went away; starting it again".into());
        match attach(client, &goal.id).await {
            Ok(attached) => goal = attached,
            Err(failure) if failure.error == ErrorKind::Trouble => return Err(failure),
            Err(_) => {}
        }
    }
    Ok(goal)
}

fn tally(goal: &Summary) -> String {
    let both = |calls: u32, gates: u32| {
        format!(
            "{} and {}",
            counted(calls, "agent call"),
            counted(gates, "gate")
        )
    };
    let tally = goal.tally;
    format!(
        "Ran {}; reused {}.",
        both(tally.calls, tally.gates),
        both(tally.reused_calls, tally.reused_gates)
    )
}
