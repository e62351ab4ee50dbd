//! Makes a layer: runs the recipe of `prepare` or `warm` with the network, and keeps its files.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gatework_core::clock::now;
use gatework_core::environment::{CERTIFICATES, PROXIES};
use gatework_core::pipeline::{Command, EngineChoice, Recipe, SandboxSpec};
use gatework_core::record::{CheckEnd, CheckResult, SandboxFacts};
use gatework_core::secrets::Secrets;

use super::check::{check_end, exit_code};
use super::layers::{LayerKind, LayerSpec};
use super::listing::Listing;
use super::{Gate, KEPT_OUTPUT_BYTES};
use crate::disk::create_in_state;
use crate::log::Log;
use crate::{Endpoint, Sandbox, SandboxRequest, Stopped};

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
        let request = self.recipe_request(spec.recipe)?;
        let started = Instant::now();
        let mut sandbox = self
            .start_sandbox(&request, facts, spec.below, spec.files)
            .await?;
        let make = async {
            let result = self
                .run_recipe(&mut *sandbox, &request, spec, started)
                .await?;
            if let Some(problem) = &result.problem {
                if spec.kind == LayerKind::Prepare {
                    return Ok(Err(result));
                }
                (self.progress)(format!("warm {problem}; gates start from what it left"));
            }
            let succeeded = result.end == CheckEnd::Passed;
            let mut listing =
                Listing::of(&mut *sandbox, &request.store, spec.files, succeeded).await?;
            if facts.engine == EngineChoice::Docker.name() {
                listing.docker = Endpoint::find(&request.environment).ok();
            }
            create_in_state(&request.layers)?;
            sandbox.keep(id).await.context("can't keep the layer")?;
            Ok(Ok(listing))
        };
        let made = self.stop.run_until_cancelled(make).await;
        sandbox.remove().await;
        wait_for_next_second().await;
        made.ok_or(Stopped)?
    }

    async fn run_recipe(
        &self,
        sandbox: &mut dyn Sandbox,
        request: &SandboxRequest,
        spec: &LayerSpec<'_>,
        started: Instant,
    ) -> Result<CheckResult> {
        let recipe = spec.recipe;
        // The output is logged only afterwards, once the recipe's own secrets are masked in it.
        let masking = Log::default().masking(secrets_of(request));
        let mut output = masking.output(KEPT_OUTPUT_BYTES, KEPT_OUTPUT_BYTES);
        let end = sandbox
            .run(&recipe.run.argv(), recipe.timeout, &mut output)
            .await?;
        let output = output.finish();
        let problem = self.end_problem(end, recipe.timeout);
        self.log
            .title(&format!("the output of {}", spec.kind.name()));
        self.log.copy(&output);
        self.log.title(problem.as_deref().unwrap_or("done"));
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

    /// Asks for the gate's sandbox with the network, and with nothing of the goal in it.
    fn recipe_request(&self, recipe: &Recipe) -> Result<SandboxRequest> {
        let submitter = &self.request.environment;
        let mut spec = SandboxSpec::clone(&self.request.spec);
        spec.network = true;
        spec.services.clear();
        let mut variables = BTreeMap::new();
        for &name in PROXIES.iter().chain(CERTIFICATES) {
            let Some(value) = submitter.get(name) else {
                continue;
            };
            if spec.env.contains_key(name) {
                continue;
            }
            if CERTIFICATES.contains(&name) {
                if !self.can_mount(Path::new(value)) {
                    continue;
                }
                spec.mounts.push(value.clone());
            }
            variables.insert(name.to_string(), value.clone());
        }
        for name in &recipe.pass_env {
            let value = submitter.get(name).with_context(|| {
                format!("{name} is not set, and the sandbox has it in `pass_env`")
            })?;
            variables.insert(name.clone(), value.clone());
        }
        let mut request = self.request.clone();
        request.spec = spec.into();
        request.variables = variables;
        request.diff = None;
        request.task_context.time = recipe.timeout;
        request.task_context.makes_layer = true;
        Ok(request)
    }

    fn can_mount(&self, path: &Path) -> bool {
        self.engine.can_mount_host_folders() && path.is_absolute() && path.exists()
    }
}

fn summarize(command: &Command) -> String {
    let text = command.to_string();
    match text.trim().lines().count() {
        0 | 1 => text,
        lines => format!("a script of {lines} lines"),
    }
}

/// A proxy's address may hold a password. A certificate's path and a list of hosts don't.
fn secrets_of(request: &SandboxRequest) -> Secrets {
    let is_public =
        |name: &str| CERTIFICATES.contains(&name) || name.eq_ignore_ascii_case("no_proxy");
    Secrets::new(
        request
            .variables
            .iter()
            .filter(|(name, _)| !is_public(name)),
    )
}

/// Time stamps travel in whole seconds, and a changed file must be newer than all in the layer.
async fn wait_for_next_second() {
    tokio::time::sleep(Duration::from_millis(1010 - now() % 1000)).await;
}
