//! Layers: what `prepare` and `warm` leave behind, kept for gates to start from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::overlay::Listing;
use super::{Gate, OUTPUT_CAP};
use crate::disk::create_in_state;
use crate::keyed_mutex::KeyedMutex;
use crate::log::Log;
use crate::{End, Endpoint, SandboxRequest, Stopped, TaskContext};
use gatework_core::clock::now;
use gatework_core::environment::{CERTIFICATES, PROXIES};
use gatework_core::pipeline::{EngineChoice, Recipe, SandboxSpec};
use gatework_core::plan::Scope;
use gatework_core::record::{Change, CheckEnd, CheckResult, Digest, LayerFacts, Oid, SandboxFacts};
use gatework_core::secrets::Secrets;
use gatework_core::text::last_words;
use gatework_git::show_path;

static MAKING: KeyedMutex = KeyedMutex::new();

pub struct Layer {
    pub id: String,
    pub listing: Arc<Listing>,
}

impl Gate {
    /// The layer that a gate on this view starts from, if any. The inner error is a `prepare` that
    /// failed on inputs that an agent changed.
    pub(super) async fn layers(
        &self,
        view: Oid,
        removed: Option<Oid>,
        facts: &mut SandboxFacts,
    ) -> Result<Result<Option<Layer>, CheckResult>> {
        let spec = &self.request.spec;
        let (mut layer, mut base) = (None, self.base);
        if let Some(recipe) = &spec.prepare {
            let inputs;
            (inputs, facts.changed_inputs, base) = self.inputs(recipe, view)?;
            match self.layer("prepare", recipe, inputs, None, facts).await? {
                Ok(prepared) => layer = Some(prepared),
                Err(failed) if !facts.changed_inputs.is_empty() => return Ok(Err(failed)),
                Err(failed) => {
                    let last = last_words(&failed.output);
                    bail!(
                        "`prepare` {} on the base ({last}); it sees only its `inputs`",
                        failed.problem.unwrap_or_default()
                    );
                }
            }
        }
        if let Some(recipe) = &spec.warm {
            // Nothing tells what was built from which file, so it is all built without these.
            if let Some(removed) = removed {
                base = self.request.store.objects().without(base, removed)?;
            }
            layer = self
                .layer("warm", recipe, base, layer.as_ref(), facts)
                .await?
                .ok()
                .or(layer);
        }
        Ok(Ok(layer))
    }

    /// The view's inputs of `prepare`, those that differ from the base's, and the base with them.
    fn inputs(&self, recipe: &Recipe, view: Oid) -> Result<(Oid, Vec<String>, Oid)> {
        let (objects, scope) = (
            self.request.store.objects(),
            Scope {
                keep: Some(vec![&recipe.inputs]),
                ..Scope::default()
            },
        );
        let change = Change {
            from: objects.filter(self.base, &scope)?,
            to: objects.filter(view, &scope)?,
        };
        let changed = objects
            .diff(change)?
            .iter()
            .map(|file| show_path(&file.path))
            .collect();
        Ok((
            change.to,
            changed,
            objects.merge(self.base, &[change], &|_| true)?.tree,
        ))
    }

    /// Whether the base has nothing to prepare yet, as when an agent is to write the first manifest.
    pub(super) fn lacks_inputs(&self) -> Result<bool> {
        let Some(recipe) = self
            .request
            .spec
            .prepare
            .as_ref()
            .filter(|recipe| !recipe.inputs.is_empty())
        else {
            return Ok(false);
        };
        Ok(self.inputs(recipe, self.base)?.0 == self.request.store.objects().empty_tree())
    }

    async fn layer(
        &self,
        kind: &str,
        recipe: &Recipe,
        files: Oid,
        below: Option<&Layer>,
        facts: &mut SandboxFacts,
    ) -> Result<Result<Layer, CheckResult>> {
        let spec = &self.request.spec;
        let parts = (
            kind,
            &facts.engine,
            &facts.image_id,
            &spec.env,
            &spec.mounts,
            &facts.fingerprints,
            recipe.run.argv(),
            files,
            below.map(|layer| &layer.id),
        );
        let id = Digest::of([serde_json::to_vec(&parts)?]).short();
        let _turn = self
            .stop
            .run_until_cancelled(MAKING.take(&id))
            .await
            .ok_or(Stopped)?;
        let file = listing_file(&self.request.layers, &id);
        let kept = read_listing(&file).await;
        let listing = match kept {
            Some(listing) if self.engine.has_layer(&self.request, &id).await? => listing,
            _ => match self.make(kind, recipe, (&id, files), below, facts).await? {
                Ok(listing) => tokio::fs::write(&file, serde_json::to_vec(&listing)?)
                    .await
                    .map(|()| listing)?,
                Err(failed) => return Ok(Err(failed)),
            },
        };
        facts.layers.push(LayerFacts {
            kind: kind.into(),
            id: id.clone(),
            succeeded: listing.succeeded,
        });
        Ok(Ok(Layer {
            id,
            listing: listing.into(),
        }))
    }

    /// A cache is worth keeping even from a build that failed, as that of a broken base will.
    async fn make(
        &self,
        kind: &str,
        recipe: &Recipe,
        (id, files): (&str, Oid),
        below: Option<&Layer>,
        facts: &SandboxFacts,
    ) -> Result<Result<Listing, CheckResult>> {
        let shown = match recipe.run.to_string().trim().lines().count() {
            ..=1 => recipe.run.to_string(),
            lines => format!("a script of {lines} lines"),
        };
        (self.progress)(format!("{kind}: {shown}"));
        let (request, started) = (self.online(recipe)?, Instant::now());
        let mut sandbox = self.open(&request, facts, below, files).await?;
        let make = async {
            let secrets = request.variables.iter().filter(|(name, _)| {
                !CERTIFICATES.contains(&name.as_str()) && !name.eq_ignore_ascii_case("no_proxy")
            });
            let unlogged = Log::default().masking(Secrets::new(secrets));
            let mut output = unlogged.output(OUTPUT_CAP, OUTPUT_CAP);
            let end = sandbox
                .run(&recipe.run.argv(), recipe.timeout, &mut output)
                .await?;
            let output = output.finish();
            let (how, problem) = self.ending(end, recipe.timeout);
            self.log.title(&format!("the output of {kind}"));
            self.log.copy(&output);
            self.log.title(problem.as_deref().unwrap_or("done"));
            if let Some(problem) = problem.as_ref().filter(|_| kind == "warm") {
                (self.progress)(format!("warm {problem}; gates start from what it left"));
            } else if how != CheckEnd::Passed {
                let (name, command, millis) = (
                    kind.into(),
                    recipe.run.to_string(),
                    started.elapsed().as_millis() as u64,
                );
                let exit_code = if let End::Exit(code) = end {
                    Some(code)
                } else {
                    None
                };
                return Ok(Err(CheckResult {
                    name,
                    command,
                    hidden: false,
                    end: how,
                    exit_code,
                    problem,
                    tests: None,
                    output,
                    millis,
                }));
            }
            let mut listing = Listing::of(
                &mut *sandbox,
                &request.store,
                files,
                how == CheckEnd::Passed,
            )
            .await?;
            if facts.engine == EngineChoice::Docker.name() {
                listing.docker = Endpoint::find(&request.environment).ok();
            }
            create_in_state(&request.layers)?;
            sandbox.keep(id).await.context("can't keep the layer")?;
            Ok(Ok(listing))
        };
        let made = self.stop.run_until_cancelled(make).await;
        sandbox.remove().await;
        // Time stamps travel in whole seconds, and a changed file must be newer than all in the layer.
        tokio::time::sleep(Duration::from_millis(1010 - now() % 1000)).await;
        made.ok_or(Stopped)?
    }

    /// The gate's sandbox with the network, and with nothing of the goal in it.
    fn online(&self, recipe: &Recipe) -> Result<SandboxRequest> {
        let (submitter, mut variables) = (&self.request.environment, BTreeMap::new());
        let mut spec = SandboxSpec {
            network: true,
            services: BTreeMap::new(),
            ..SandboxSpec::clone(&self.request.spec)
        };
        for (name, value) in PROXIES
            .iter()
            .chain(CERTIFICATES)
            .filter_map(|name| submitter.get_key_value(*name))
        {
            let is_path = CERTIFICATES.contains(&name.as_str());
            if !spec.env.contains_key(name)
                && (!is_path
                    || self.engine.is_local()
                        && Path::new(value).is_absolute()
                        && Path::new(value).exists())
            {
                spec.mounts.extend(is_path.then(|| value.clone()));
                variables.insert(name.clone(), value.clone());
            }
        }
        for name in &recipe.pass_env {
            let value = submitter.get(name).with_context(|| {
                format!("{name} is not set, and the sandbox has it in `pass_env`")
            })?;
            variables.insert(name.clone(), value.clone());
        }
        let task_context = TaskContext {
            time: recipe.timeout,
            makes_layer: true,
            ..self.request.task_context.clone()
        };
        Ok(SandboxRequest {
            spec: spec.into(),
            variables,
            diff: None,
            task_context,
            ..self.request.clone()
        })
    }
}

/// It is written last, so a layer that has one is whole.
pub fn listing_file(layers: &Path, id: &str) -> PathBuf {
    layers.join(format!("{id}.json"))
}

/// None where there is none, or it is damaged. Its layer is then made again.
pub async fn read_listing(file: &Path) -> Option<Listing> {
    serde_json::from_slice(&tokio::fs::read(file).await.ok()?).ok()
}
