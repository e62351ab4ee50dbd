//! `validate` and `plan`. Neither starts the daemon or needs an engine.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::json;

use super::args::{GoalArgs, PipelineArgs};
use super::{Client, CommandResult, Out, repository};
use gatework_core::engine::WouldRun;
use gatework_core::environment::own_environment;
use gatework_core::pipeline::Pipeline;
use gatework_core::plan::advice::{Advice, advise};
use gatework_core::plan::{Plan, Resolved};
use gatework_core::record::{Cause, GoalId};
use gatework_core::text::{clean_line, counted};
use gatework_daemon::report::text::{bold, table};
use gatework_daemon::store::Db;
use gatework_daemon::wire::{Failure, Submission};
use gatework_daemon::{Address, Forecast, Project, RequestError};
use gatework_git::Repo;
use gatework_memory::{self as memory, Memory, MemoryNote, NoteKind};
use gatework_sandbox::Backends;

#[derive(Serialize)]
struct Shown<'a> {
    id: &'a str,
    order: Vec<&'a str>,
    serialized: Vec<Pair<'a>>,
    nodes: IndexMap<&'a str, ShownNode<'a>>,
    would_assemble: bool,
    advice: Vec<Advice>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Pair<'a> {
    first: &'a str,
    then: &'a str,
    path: Option<&'a str>,
}

#[derive(Serialize)]
struct ShownNode<'a> {
    agent: &'a str,
    needs: Vec<&'a str>,
    owns: Vec<String>,
    would_run: WouldRun,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Cause>,
}

pub fn validate(out: &Out, args: &PipelineArgs) -> CommandResult {
    let repo = repository().ok();
    let root = root(repo.as_ref());
    let submission = args.submission(&root)?;
    let pipeline = read(&root, repo.as_ref(), &submission)?;
    out.warnings(&pipeline.warnings);
    let result = json!({"valid": true, "name": pipeline.name, "files": pipeline.files, "warnings": pipeline.warnings});
    let nodes = counted(pipeline.nodes.len() as u64, "node");
    out.result(&result, || {
        format!("{} is valid: {nodes}\n", clean_line(&submission.pipeline))
    })
}

pub async fn plan(out: &Out, args: &GoalArgs) -> CommandResult {
    let repo = repository().ok();
    let root = root(repo.as_ref());
    let submission = args.submission(&root)?;
    let plan = Plan::new(
        read(&root, repo.as_ref(), &submission)?,
        Resolved::default(),
    );
    let id = submission.goal_id(&plan.name)?;
    let mut advice = advise(
        &plan,
        repo.as_ref()
            .and_then(|repo| repo.list(submission.revision(), false).ok())
            .as_deref(),
    );
    if let Some(repo) = repo.as_ref().filter(|_| plan.remembers) {
        advice.extend(collisions(repo, &plan).await.unwrap_or_default());
    }
    let forecasts = match repo {
        Some(repo) => forecast(Client::new(repo), &id, &submission).await?,
        None => None,
    };
    let plan = forecasts.as_ref().map_or(&plan, |forecast| &forecast.plan);
    let name = |index: usize| plan.nodes[index].name.as_str();
    let nodes = plan.nodes.iter().enumerate().map(|(index, node)| {
        let would_run = forecasts
            .as_ref()
            .and_then(|all| all.nodes.get(index))
            .copied()
            .unwrap_or(WouldRun::Agent);
        let needs = node.needs.iter().copied().map(name).collect();
        (
            name(index),
            ShownNode {
                agent: &node.agents[0].name,
                needs,
                owns: node.owns.patterns(),
                would_run,
                cause: (would_run == WouldRun::Budget).then_some(Cause::Budget),
            },
        )
    });
    let pairs = plan.graph.serialized.iter().map(|pair| Pair {
        first: name(pair.first),
        then: name(pair.then),
        path: pair.path.as_deref(),
    });
    let shown = Shown {
        id: id.as_str(),
        order: (0..plan.nodes.len()).map(name).collect(),
        serialized: pairs.collect(),
        nodes: nodes.collect(),
        advice,
        would_assemble: forecasts.as_ref().is_none_or(|forecast| forecast.assembles),
        warnings: &plan.warnings,
    };
    out.warnings(&plan.warnings);
    out.result(&shown, || text(&shown, plan.concurrency, out.colour))
}

/// Pairs of nodes that own what collided in an earlier goal.
async fn collisions(repo: &Repo, plan: &Plan) -> anyhow::Result<Vec<Advice>> {
    let Some(memory) = Memory::open(&memory::location(&own_environment())?).await? else {
        return Ok(Vec::new());
    };
    let notes = memory.notes(Some(&repo.common.display().to_string())).await;
    memory.close().await;
    let advice = notes?
        .into_iter()
        .filter(|note| note.kind == NoteKind::Collision)
        .filter_map(|note| {
            let owners = |paths| {
                plan.nodes
                    .iter()
                    .filter(move |node| MemoryNote::owned_by(node, paths))
                    .map(|node| &node.name)
            };
            let first = owners(&note.paths).next()?;
            let who = match owners(&note.other_paths).find(|other| *other != first) {
                Some(other) => format!("{first} and {other} own files that collided before"),
                None if note.other_paths.is_empty() => {
                    format!("{first} owns files that collided with others before")
                }
                None => return None,
            };
            Some(Advice {
                kind: "collided",
                message: format!("{who}, in the goal {}: {}", note.goal, note.text),
            })
        });
    Ok(advice.take(20).collect())
}

/// Outside a repository, paths start from the present folder.
fn root(repo: Option<&Repo>) -> PathBuf {
    repo.map_or_else(
        || std::fs::canonicalize(".").unwrap_or_default(),
        |repo| repo.root.clone(),
    )
}

fn read(
    root: &Path,
    repo: Option<&Repo>,
    submission: &Submission,
) -> Result<Pipeline, RequestError> {
    let folders = || {
        repo.ok_or("this is no git repository")?
            .list(submission.revision(), true)
            .map_err(|error| error.to_string())
    };
    Ok(submission
        .definition(&submission.pipeline)
        .read(root, &folders)?
        .1)
}

async fn forecast(
    client: Client,
    id: &GoalId,
    submission: &Submission,
) -> Result<Option<Forecast>, Failure> {
    let Some(db) = Db::open(&client.layout.database()).await? else {
        if submission.base.is_some() {
            submission.resolve_base(&client.repo)?;
        }
        return submission.after.as_ref().map_or(Ok(None), |after| {
            Err(RequestError::not_found("goal", after, []).into())
        });
    };
    let (fixed, base_ref) = submission.resolve_base(&client.repo)?;
    let origin = gatework_core::record::Origin {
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
    let forecast = project
        .forecast(
            id,
            &origin,
            submission.definition(&origin.pipeline),
            fixed,
            &own_environment().into(),
        )
        .await;
    db.close().await;
    Ok(forecast?)
}

fn text(shown: &Shown, concurrency: usize, colour: bool) -> String {
    let rows = shown.nodes.iter().map(|(name, node)| {
        let action = match node.would_run {
            WouldRun::Nothing => "is up to date".into(),
            WouldRun::Approval => "waits for approval".into(),
            WouldRun::Budget => "waits for a larger budget".into(),
            WouldRun::Gate => "asks the gate first".into(),
            WouldRun::Agent => format!("calls {}", node.agent),
            WouldRun::Upstream => "depends on upstream".into(),
        };
        let needs = if node.needs.is_empty() {
            String::new()
        } else {
            format!("; needs {}", node.needs.join(", "))
        };
        [
            format!("  {name}"),
            action,
            format!("owns {}{needs}", node.owns.join(", ")),
        ]
        .map(|cell| clean_line(&cell))
        .into()
    });
    let (nodes, agents) = (
        counted(shown.nodes.len() as u64, "node"),
        counted(concurrency as u64, "agent"),
    );
    let mut text = format!(
        "{}  {nodes}, up to {agents} at once\n\n{}",
        bold(shown.id, colour),
        table(rows.collect())
    );
    if shown.would_assemble
        && shown
            .nodes
            .values()
            .all(|node| node.would_run == WouldRun::Nothing)
    {
        text += "\nA run would assemble them again.\n";
    }
    if !shown.serialized.is_empty() {
        let pairs = shown.serialized.iter().map(|pair| {
            let why = pair.path.map_or(
                "their patterns are too intricate to tell apart".into(),
                |path| format!("both can write {path}"),
            );
            vec![
                clean_line(&format!("  {}, then {}", pair.first, pair.then)),
                clean_line(&why),
            ]
        });
        text += &format!("\nThese take turns:\n{}", table(pairs.collect()));
    }
    text.extend((!shown.advice.is_empty()).then_some("\nAdvice:\n"));
    text.extend(
        shown
            .advice
            .iter()
            .map(|advice| format!("  - {}\n", clean_line(&advice.message))),
    );
    text
}
