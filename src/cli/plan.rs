//! `validate` and `plan`. Neither starts the daemon or needs an engine.

mod collisions;
mod description;

use std::path::PathBuf;
use std::sync::Arc;

use gatework_core::environment::own_environment;
use gatework_core::pipeline::Pipeline;
use gatework_core::plan::advice::{Advice, advise};
use gatework_core::plan::{Plan, Resolved};
use gatework_core::record::{GoalId, Origin};
use gatework_core::text::{clean_line, counted};
use gatework_daemon::store::Db;
use gatework_daemon::wire::{Failure, Submission};
use gatework_daemon::{Address, Forecast, Project, RequestError};
use gatework_git::Repo;
use gatework_sandbox::Backends;
use serde_json::json;

use super::args::{GoalArgs, PipelineArgs};
use super::{CommandResult, Printer};
use crate::client::{Client, current_repository};
use description::PlanDescription;

pub fn validate(printer: &Printer, args: &PipelineArgs) -> CommandResult {
    let repo = current_repository().ok();
    let submission = args.submission(&root_folder(repo.as_ref()))?;
    let pipeline = read_pipeline(repo.as_ref(), &submission)?;
    printer.warnings(&pipeline.warnings);
    let result = json!({
        "valid": true,
        "name": pipeline.name,
        "files": pipeline.files,
        "warnings": pipeline.warnings,
    });
    let nodes = counted(pipeline.nodes.len() as u64, "node");
    printer.result(&result, || {
        format!("{} is valid: {nodes}\n", clean_line(&submission.pipeline))
    })
}

pub async fn plan(printer: &Printer, args: &GoalArgs) -> CommandResult {
    let repo = current_repository().ok();
    let submission = args.submission(&root_folder(repo.as_ref()))?;
    let pipeline = read_pipeline(repo.as_ref(), &submission)?;
    let written_plan = Plan::new(pipeline, Resolved::default());
    let mut id = submission.goal_id(&written_plan.name)?;
    let advice = find_advice(repo.as_ref(), &submission, &written_plan).await;
    let forecast = match repo {
        Some(repo) => forecast(Client::new(repo), &mut id, &submission).await?,
        None => None,
    };
    // A goal that has run before also has the nodes that its leads delegated.
    let plan = match &forecast {
        Some(forecast) => &forecast.plan,
        None => &written_plan,
    };
    let description = PlanDescription::new(&id, plan, forecast.as_ref(), advice);
    printer.warnings(&plan.warnings);
    printer.result(&description, || {
        description.text(plan.concurrency, printer.colour)
    })
}

/// Outside a repository, paths start from the present folder.
fn root_folder(repo: Option<&Repo>) -> PathBuf {
    match repo {
        Some(repo) => repo.root.clone(),
        None => std::fs::canonicalize(".").unwrap_or_default(),
    }
}

fn read_pipeline(repo: Option<&Repo>, submission: &Submission) -> Result<Pipeline, RequestError> {
    let list_folders = || {
        repo.ok_or("this is no git repository")?
            .list(submission.revision(), true)
            .map_err(|error| error.to_string())
    };
    let wanted = submission.definition(&submission.pipeline);
    let (_definition, pipeline) = wanted.read(&root_folder(repo), &list_folders)?;
    Ok(pipeline)
}

/// Advice is optional, so what can't be read is left out.
async fn find_advice(repo: Option<&Repo>, submission: &Submission, plan: &Plan) -> Vec<Advice> {
    let Some(repo) = repo else {
        return advise(plan, None);
    };
    let files = repo.list(submission.revision(), false).ok();
    let mut advice = advise(plan, files.as_deref());
    if plan.remembers {
        advice.extend(collisions::advise(repo, plan).await.unwrap_or_default());
    }
    advice
}

/// Returns None for a goal that has never run. It gives `id` the suffix that a run would.
async fn forecast(
    client: Client,
    id: &mut GoalId,
    submission: &Submission,
) -> Result<Option<Forecast>, Failure> {
    let Some(db) = Db::open(&client.layout.database()).await? else {
        check_first_submission(&client.repo, submission)?;
        return Ok(None);
    };
    let (commit, base_ref) = submission.resolve_base(&client.repo)?;
    let origin = Origin {
        base_ref,
        ..submission.origin(&client.repo)?
    };
    let address = Address::read(&client.layout);
    let project = Project::open(
        client.repo.main(),
        client.layout,
        db.clone(),
        Backends::for_queries(),
        address.as_ref(),
    )?;
    let project = Arc::new(project);
    *id = project
        .id_on_branch(submission, id.clone(), &origin)
        .await?;
    let wanted = submission.definition(&origin.pipeline);
    let environment = Arc::new(own_environment());
    let forecast = project
        .forecast(id, &origin, wanted, commit, &environment)
        .await;
    db.close().await;
    Ok(forecast?)
}

/// Fails as a run would, in a repository that has no goals yet.
fn check_first_submission(repo: &Repo, submission: &Submission) -> Result<(), Failure> {
    if submission.base.is_some() {
        submission.resolve_base(repo)?;
    }
    match &submission.after {
        Some(after) => Err(RequestError::not_found("goal", after, []).into()),
        None => Ok(()),
    }
}
