//! Makes a layer: runs the recipe of `prepare` or `warm`, and keeps its files.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gatework_core::clock::now;
use gatework_core::hosts::{HostAsker, describe_refusals};
use gatework_core::pipeline::{Command, EngineChoice};
use gatework_core::record::{CheckEnd, CheckResult, Digest, SandboxFacts};
use gatework_core::text::first_line;
use gatework_git::remove_folder;

use super::check::{check_end, exit_code};
use super::layers::{LayerKind, LayerSpec};
use super::listing::{Listing, unpacked_layer};
use super::overlay::remove_repository;
use super::recipe_access::RecipeAccess;
use super::shared_files::share_unchanged_files;
use super::{Gate, KEPT_OUTPUT_BYTES};
use crate::disk::create_in_state;
use crate::{Endpoint, Sandbox, Stopped};

/// A slow recipe has a line of its output shown this often.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

impl Gate {
    /// Makes the layer, and has the backend keep it under `id`. The inner error is the result of a
    /// `prepare` that failed. A `warm` that fails still makes a layer, since a cache is worth keeping
    /// even from a failed build, and the build of a broken base will fail.
    pub(super) async fn make_layer(
        &self,
        spec: &LayerSpec<'_>,
        id: &str,
        facts: &SandboxFacts,
    ) -> Result<Result<Listing, CheckResult>> {
        let summary = summarize(&spec.recipe.run);
        (self.progress)(format!("{}: {summary}", spec.kind.name()));
        create_in_state(&self.request.layers)?;
        let access = self.recipe_access(spec.recipe).await?;
        let request = &access.request;
        let started = Instant::now();
        // `warm` builds the project, which may take its version from git.
        let has_repository = spec.kind == LayerKind::Warm;
        let mut sandbox = if has_repository {
            self.start_with_repository(request, facts, spec.below, spec.files)
                .await?
        } else {
            self.start_sandbox(request, facts, spec.below, spec.files, None)
                .await?
        };
        let make = async {
            access.connect(&mut *sandbox).await?;
            let result = self
                .run_recipe(&mut *sandbox, &access, spec, started)
                .await?;
            if let Some(problem) = &result.problem {
                if spec.kind == LayerKind::Prepare {
                    return Ok(Err(result));
                }
                (self.progress)(format!("warm {problem}; gates start from what it left"));
            }
            if has_repository {
                remove_repository(&mut *sandbox).await?;
            }
            let finished = now();
            let succeeded = result.end == CheckEnd::Passed;
            let mut listing =
                Listing::of(&mut *sandbox, &request.store, spec.files, succeeded).await?;
            if facts.engine == EngineChoice::Docker.name() {
                listing.docker = Endpoint::find(&request.environment).ok();
            }
            listing.finished = finished;
            listing.access = access.phrases.clone();
            listing.refused_hosts = access.refused_hosts();
            let command = spec.recipe.run.to_string();
            listing.recipe = Digest::of([spec.kind.name(), &command]).short();
            listing.below = spec.below.map(|below| below.id.clone());
            let outdated = unpacked_layer(&request.layers, id);
            tokio::task::spawn_blocking(move || remove_folder(&outdated)).await??;
            sandbox.keep(id).await.context("can't keep the layer")?;
            Ok(Ok(listing))
        };
        let made = self.stop.run_until_cancelled(make).await;
        sandbox.remove().await;
        if let (Some(Ok(Ok(_))), Some(below)) = (&made, spec.below) {
            let layer = request.layers.join(id);
            let below = request.layers.join(&below.id);
            tokio::task::spawn_blocking(move || share_unchanged_files(&layer, &below)).await?;
        }
        made.ok_or(Stopped)?
    }

    async fn run_recipe(
        &self,
        sandbox: &mut dyn Sandbox,
        access: &RecipeAccess,
        spec: &LayerSpec<'_>,
        started: Instant,
    ) -> Result<CheckResult> {
        let recipe = spec.recipe;
        let name = spec.kind.name();
        self.log.title(&format!("the output of {name}"));
        let log = self.log.also_masking(&access.secrets());
        let mut last_shown = Instant::now();
        let mut output = log
            .output(KEPT_OUTPUT_BYTES, KEPT_OUTPUT_BYTES)
            .watched_by(|printed| {
                let text = String::from_utf8_lossy(printed);
                let last_line = text.lines().rfind(|line| !line.trim().is_empty());
                if let Some(line) = last_line
                    && !self.is_log_shown
                    && last_shown.elapsed() > PROGRESS_INTERVAL
                {
                    last_shown = Instant::now();
                    (self.progress)(format!("{name}: {}", first_line(line.trim())));
                }
            });
        let end = sandbox
            .run(&access.command(recipe), recipe.timeout, &mut output)
            .await?;
        let output = output.finish();
        let mut problem = self.end_problem(end, recipe.timeout);
        self.log.title(problem.as_deref().unwrap_or("done"));
        if let Some(refusals) = describe_refusals(&access.refused_hosts(), HostAsker::Recipe) {
            self.log.title(&refusals);
            problem = problem.map(|problem| format!("{problem} ({refusals})"));
        }
        Ok(CheckResult {
            name: spec.kind.name().into(),
            command: recipe.run.to_string(),
            hidden: false,
            end: check_end(end),
            exit_code: exit_code(end),
            problem,
            tests: None,
            output,
            millis: started.elapsed().as_millis() as u64,
        })
    }
}

fn summarize(command: &Command) -> String {
    let text = command.to_string();
    match text.trim().lines().count() {
        0 | 1 => text,
        lines => format!("a script of {lines} lines"),
    }
}
