//! Finds the layers that a gate starts from, and has the missing ones made. A layer is what
//! `prepare` or `warm` left behind.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use gatework_core::pipeline::Recipe;
use gatework_core::plan::Scope;
use gatework_core::record::{Change, CheckResult, Digest, LayerFacts, Oid, SandboxFacts, View};
use gatework_core::text::last_words;
use gatework_git::show_path;

use super::Gate;
use super::listing::{Listing, listing_file, read_listing};
use super::stored_layer::note_use;
use crate::Stopped;
use crate::keyed_mutex::KeyedMutex;

/// There is a lock for each layer's id, so that gates that need the same layer make it once.
pub(super) static LAYER_LOCKS: KeyedMutex = KeyedMutex::new();

pub struct Layer {
    pub id: String,
    pub listing: Arc<Listing>,
}

/// Says what one layer is made from.
pub struct LayerSpec<'a> {
    pub kind: LayerKind,
    pub recipe: &'a Recipe,
    /// The tree of files that the recipe gets.
    pub files: Oid,
    pub below: Option<&'a Layer>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LayerKind {
    Prepare,
    Warm,
}

impl LayerKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Prepare => "prepare",
            Self::Warm => "warm",
        }
    }
}

/// What a view has of the `inputs` of `prepare`.
struct PrepareInputs {
    tree: Oid,
    /// The inputs that differ from the base's.
    changed_paths: Vec<String>,
    /// The whole base, with the view's inputs in place of its own.
    updated_base: Oid,
}

impl Gate {
    /// Returns the layer that a gate on this view starts from, if any. The inner error is the result
    /// of a `prepare` that failed on inputs that an agent changed.
    pub(super) async fn top_layer(
        &self,
        view: Oid,
        removed: Option<Oid>,
        facts: &mut SandboxFacts,
    ) -> Result<Result<Option<Layer>, CheckResult>> {
        let mut top = None;
        let mut base = self.base;
        if let Some(recipe) = &self.request.spec.prepare {
            let inputs = self.prepare_inputs(recipe, view)?;
            facts.changed_inputs = inputs.changed_paths;
            base = inputs.updated_base;
            let spec = LayerSpec {
                kind: LayerKind::Prepare,
                recipe,
                files: inputs.tree,
                below: None,
            };
            match self.find_or_make_layer(&spec, facts).await? {
                Ok(layer) => top = Some(layer),
                Err(failed) if !facts.changed_inputs.is_empty() => return Ok(Err(failed)),
                Err(failed) => {
                    let problem = failed.problem.unwrap_or_default();
                    let printed = last_words(&failed.output);
                    bail!("`prepare` {problem} on the base ({printed}); it sees only its `inputs`");
                }
            }
        }
        if let Some(recipe) = &self.request.spec.warm {
            // Nothing tells what was built from which file, so all is built without the removed ones.
            if let Some(removed) = removed {
                base = self.request.store.objects().without(base, removed)?;
            }
            let spec = LayerSpec {
                kind: LayerKind::Warm,
                recipe,
                files: base,
                below: top.as_ref(),
            };
            if let Ok(layer) = self.find_or_make_layer(&spec, facts).await? {
                top = Some(layer);
            }
        }
        Ok(Ok(top))
    }

    /// Returns a folder of this machine with the files of the layer that a gate on this view starts
    /// from. Returns None if there is no such layer, or if it can't be made.
    pub async fn layer_files(&self, view: View) -> Result<Option<PathBuf>> {
        if let Some(recipe) = &self.request.spec.prepare
            && self.base_lacks_prepare_inputs()?
            && self
                .prepare_inputs(recipe, view.open)?
                .changed_paths
                .is_empty()
        {
            return Ok(None);
        }
        let mut facts = self.prepare_image().await?;
        let Ok(Some(layer)) = self.top_layer(view.open, view.removed, &mut facts).await? else {
            return Ok(None);
        };
        let _guard = LAYER_LOCKS.take(&layer.id).await;
        self.engine.layer_files(&self.request, &layer.id).await
    }

    /// Whether the base has nothing to prepare yet, as when an agent is to write the first manifest.
    pub(super) fn base_lacks_prepare_inputs(&self) -> Result<bool> {
        match &self.request.spec.prepare {
            Some(recipe) if !recipe.inputs.is_empty() => {
                let inputs = self.prepare_inputs(recipe, self.base)?;
                Ok(inputs.tree == self.request.store.objects().empty_tree())
            }
            _ => Ok(false),
        }
    }

    fn prepare_inputs(&self, recipe: &Recipe, view: Oid) -> Result<PrepareInputs> {
        let objects = self.request.store.objects();
        let scope = Scope {
            keep: Some(vec![&recipe.inputs]),
            ..Scope::default()
        };
        let change = Change {
            from: objects.filter(self.base, &scope)?,
            to: objects.filter(view, &scope)?,
        };
        let changed = objects.diff(change)?;
        Ok(PrepareInputs {
            tree: change.to,
            changed_paths: changed.iter().map(|file| show_path(&file.path)).collect(),
            updated_base: objects.merge(self.base, &[change], &|_| true)?.tree,
        })
    }

    /// Adds the layer to `facts`. The inner error is the result of a recipe that failed.
    async fn find_or_make_layer(
        &self,
        spec: &LayerSpec<'_>,
        facts: &mut SandboxFacts,
    ) -> Result<Result<Layer, CheckResult>> {
        let id = self.layer_id(spec, facts)?;
        let lock = LAYER_LOCKS.take(&id);
        let _guard = self.stop.run_until_cancelled(lock).await.ok_or(Stopped)?;
        let file = listing_file(&self.request.layers, &id);
        let listing = match read_listing(&file).await {
            Some(listing) if self.engine.has_layer(&self.request, &id).await? => listing,
            _ => match self.make_layer(spec, &id, facts).await? {
                Ok(listing) => {
                    tokio::fs::write(&file, serde_json::to_vec(&listing)?).await?;
                    listing
                }
                Err(failed) => return Ok(Err(failed)),
            },
        };
        note_use(&file);
        facts.layers.push(LayerFacts {
            kind: spec.kind.name().into(),
            id: id.clone(),
            succeeded: listing.succeeded,
            access: listing.access.clone(),
            refused_hosts: listing.refused_hosts.clone(),
        });
        let listing = Arc::new(listing);
        Ok(Ok(Layer { id, listing }))
    }

    /// Hashes all that a layer depends on. Layers are stored by this id, so any change to the JSON
    /// would have every one of them made again.
    fn layer_id(&self, spec: &LayerSpec, facts: &SandboxFacts) -> Result<String> {
        let json = serde_json::to_vec(&(
            spec.kind.name(),
            &facts.engine,
            &facts.image_id,
            &self.request.spec.env,
            &self.request.spec.mounts,
            &facts.fingerprints,
            spec.recipe.run.argv(),
            spec.files,
            spec.below.map(|layer| &layer.id),
        ))?;
        let mut parts = vec![json];
        // A `warm` that failed for want of a host has made a layer, which must not outlast the remedy.
        if spec.kind == LayerKind::Warm {
            let phrases = self.access_of(spec.recipe)?.phrases();
            parts.extend(phrases.into_iter().map(String::into_bytes));
        }
        // A layer that was made with secrets may still hold them.
        if spec.recipe.is_untrusted {
            parts.push(b"untrusted".into());
        }
        Ok(Digest::of(parts).short())
    }
}
