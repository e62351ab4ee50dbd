//! Measures layers, and removes those that aren't needed or don't fit into `limits.disk`.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gatework_core::pipeline::UserConfig;
use gatework_core::record::GoalId;
use gatework_git::remove_folder;
use gatework_sandbox::Endpoint;
use gatework_sandbox::gate::{StoredLayer, listing_file, unpacked_layer};

use super::GarbageCollector;
use super::disk_use::DiskUse;
use super::layer_ranking::{Ranking, Spares};
use crate::blocking::blocking;
use crate::store::Nodes;
use crate::wire::GcResult;

impl GarbageCollector {
    /// Lists the layers that the goal's last gates started from. Any other can be made again.
    pub(super) async fn layers_of(&self, goal: &GoalId, nodes: &Nodes) -> Result<Vec<String>> {
        let db = &self.project.db;
        let mut evidence_ids: HashSet<String> =
            db.provenance(goal).await?.evidence.into_iter().collect();
        for acceptance in nodes.values().filter_map(|node| node.acceptance.as_ref()) {
            evidence_ids.insert(acceptance.verdict.id.clone());
        }
        let mut layers = Vec::new();
        for id in evidence_ids {
            let sandbox = db.evidence(goal, &id).await?.ran_in;
            layers.extend(sandbox.layers.into_iter().map(|layer| layer.id));
        }
        Ok(layers)
    }

    pub(super) fn layer_cap(&self) -> Result<u64> {
        Ok(UserConfig::read(&self.environments.own())?.limits.disk)
    }

    /// A layer that can't be removed stays listed, so that a later `gc` tries again.
    pub(super) async fn prune_layers(
        &self,
        needed: &HashSet<String>,
        result: &mut GcResult,
    ) -> Result<()> {
        let cap = self.layer_cap().unwrap_or_else(|error| {
            let note = format!("`limits.disk` is not applied: {error:#}");
            result.notes.push(note);
            u64::MAX
        });
        let mut would_go = DiskUse::default();
        for layer in self.layers_to_remove(needed, Spares::Remove, cap).await? {
            let freed = if result.dry_run {
                would_go = self.add_files_of(&layer, would_go).await?;
                self.remove_image(&layer, true).await
            } else {
                self.remove_layer(&layer).await
            };
            match freed {
                Ok(bytes) => {
                    result.layers.count += 1;
                    result.layers.bytes += bytes;
                }
                Err(error) => result.notes.push(format!(
                    "the layer {} can't be removed just now, and is left for a later gc: {error:#}",
                    layer.id
                )),
            }
        }
        result.layers.bytes += would_go.freeable;
        Ok(())
    }

    /// Each layer comes before the one below it, since Docker frees that only afterwards.
    pub(super) async fn layers_to_remove(
        &self,
        needed: &HashSet<String>,
        spares: Spares,
        cap: u64,
    ) -> Result<Vec<StoredLayer>> {
        let folder = self.project.layout().layers();
        let reading = blocking(move || {
            let ids = StoredLayer::ids_in(&folder).into_iter();
            Ok(ids.map(|id| StoredLayer::read(&folder, &id)).collect())
        });
        let mut stored: Vec<StoredLayer> = reading.await?;
        let ranking = Ranking::of(&stored, needed, spares);

        let mut kept = HashSet::new();
        let mut files = DiskUse::default();
        let mut image_bytes = 0;
        for layer in ranking.layers {
            files = self.add_files_of(layer, files).await?;
            // An image can't be removed either while its engine doesn't answer.
            image_bytes += self.remove_image(layer, true).await.unwrap_or(0);
            if files.taken + image_bytes > cap && kept.len() >= ranking.always_kept {
                break;
            }
            kept.insert(layer.id.clone());
        }
        stored.retain(|layer| !kept.contains(&layer.id));
        stored.sort_by_key(|layer| (layer.below.is_none(), Reverse(layer.last_used)));
        Ok(stored)
    }

    /// Returns the bytes that this has freed.
    pub(super) async fn remove_layer(&self, layer: &StoredLayer) -> Result<u64> {
        let image_bytes = self.remove_image(layer, false).await?;
        let files = self.add_files_of(layer, DiskUse::default()).await?;
        let [listing, folders @ ..] = paths_of(&self.project.layout().layers(), layer);
        blocking(move || {
            // The listing goes first, so that a half-removed folder is never taken for a layer.
            if listing.exists() {
                fs::remove_file(listing)?;
            }
            for folder in folders {
                remove_folder(&folder)?;
            }
            Ok(image_bytes + files.freeable)
        })
        .await
    }

    /// Returns the size of the layer's own part of its image. A layer that is a folder here has none.
    async fn remove_image(&self, layer: &StoredLayer, dry_run: bool) -> Result<u64> {
        let endpoint = match &layer.docker {
            Some(endpoint) => endpoint.clone(),
            None if self.project.layout().layers().join(&layer.id).is_dir() => return Ok(0),
            None => Endpoint::find(&self.environments.own())?,
        };
        let backends = &self.project.backends;
        backends.remove_layer(&layer.id, dry_run, endpoint).await
    }

    async fn add_files_of(&self, layer: &StoredLayer, mut files: DiskUse) -> Result<DiskUse> {
        let paths = paths_of(&self.project.layout().layers(), layer);
        blocking(move || {
            for path in paths {
                files.add(&path);
            }
            Ok(files)
        })
        .await
    }
}

/// Returns where the layer's listing and its two possible folders would be.
fn paths_of(layers: &Path, layer: &StoredLayer) -> [PathBuf; 3] {
    [
        listing_file(layers, &layer.id),
        layers.join(&layer.id),
        unpacked_layer(layers, &layer.id),
    ]
}
