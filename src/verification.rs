//! Has the daemon judge a branch or the work tree, for the command line, the hooks and the MCP server.

use std::time::Duration;

use gatework_core::environment::own_environment;
use gatework_core::pipeline::DEFAULTS_FILE;
use gatework_core::record::GoalState;
use gatework_daemon::VerificationBase;
use gatework_daemon::report::{Report, Summary, text};
use gatework_daemon::wire::{ErrorKind, Failure, VerifyRequest};

use crate::client::{Client, goal_route};
use crate::setup::init;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Returns the goal as it has begun.
pub async fn start(client: &Client, mut request: VerifyRequest) -> Result<Summary, Failure> {
    let environment = own_environment();
    let base = VerificationBase::find(&client.repo, request.base.as_deref())?;
    let mut warnings = Vec::new();
    if !base.has_defaults(&client.repo)? {
        let name = &base.name;
        request.files = init::files_for(&client.repo, base.tip, &environment).await?;
        if request.files.is_empty() {
            return Err(Failure::new(
                ErrorKind::Invalid,
                format!(
                    "{name} has no {DEFAULTS_FILE}, and no project with a known build tool; \
                 commit a {DEFAULTS_FILE} there that has `defaults: {{contract: {{checks: COMMAND}}}}`"
                ),
            ));
        }
        warnings.push(format!(
            "{name} has no {DEFAULTS_FILE}, so the contract is the one that `gatework init` would write there"
        ));
    }
    request.worktree = client.worktree();
    request.environment = Some(environment);
    let mut goal: Summary = client.post("/v1/verify", &request).await?;
    goal.warnings.splice(..0, warnings);
    Ok(goal)
}

/// Waits for the verdict, and shows no progress.
pub async fn run_quietly(client: &Client, request: VerifyRequest) -> Result<Summary, Failure> {
    let started = start(client, request).await?;
    let mut goal = started.clone();
    while goal.state == GoalState::Running {
        tokio::time::sleep(POLL_INTERVAL).await;
        goal = client.get(&goal_route(&started.id, "", &[])).await?;
    }
    check_same_work(&started, &goal)?;
    Ok(goal)
}

/// Each verification of a branch takes the place of the one before, so its verdict may be on other files.
pub fn check_same_work(started: &Summary, ended: &Summary) -> Result<(), Failure> {
    if started.verifies == ended.verifies && started.base_commit == ended.base_commit {
        return Ok(());
    }
    let reason = format!(
        "a later `gatework verify` of {} has taken the place of this one",
        started.branch
    );
    Err(Failure::new(ErrorKind::Trouble, reason))
}

pub async fn report(client: &Client, goal: &Summary) -> Result<Report, Failure> {
    client.get(&goal_route(&goal.id, "/report", &[])).await
}

/// Says the verdict. For work that isn't accepted, it adds the failed check's output or the missed tests.
pub async fn verdict_text(
    client: &Client,
    goal: &Summary,
    colour: bool,
) -> Result<String, Failure> {
    let summary = text::summary(goal, colour);
    if !matches!(goal.state, GoalState::Rejected | GoalState::Paused) {
        return Ok(summary);
    }
    let findings = text::findings(&report(client, goal).await?, colour);
    Ok(format!("{summary}\n{findings}"))
}
