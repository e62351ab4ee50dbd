//! Removes the layers that no open goal's gates start from.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use gatework_core::record::GoalId;
use gatework_git::remove_folder;
use gatework_sandbox::Endpoint;
use gatework_sandbox::gate::{listing_file, read_listing, unpacked_layer};

use super::GarbageCollector;
use super::files::folder_bytes;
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

    /// A layer that can't be removed stays listed, so that a later `gc` tries again.
    pub(super) async fn prune_layers(&self, kept: &HashSet<String>, result: &mut GcResult) {
        for id in listed_layers(&self.project.layout().layers()).difference(kept) {
            match self.remove_layer(id, result.dry_run).await {
                Ok(bytes) => {
                    result.layers.count += 1;
                    result.layers.bytes += bytes;
                }
                Err(error) => result.notes.push(format!(
                    "the layer {id} can't be removed just now, and is left for a later gc: \
                     {error:#}"
                )),
            }
        }
    }

    /// Returns the layer's size in bytes. A layer is a folder here, or else an image in Docker.
    async fn remove_layer(&self, id: &str, dry_run: bool) -> Result<u64> {
        let layers = self.project.layout().layers();
        let listing = listing_file(&layers, id);
        let folder = layers.join(id);
        let unpacked = unpacked_layer(&layers, id);
        let mut image_bytes = 0;
        if !folder.is_dir() {
            let endpoint = match read_listing(&listing)
                .await
                .and_then(|listing| listing.docker)
            {
                Some(endpoint) => endpoint,
                None => Endpoint::find(&self.environments.own())?,
            };
            image_bytes = self
                .project
                .backends
                .remove_layer(id, dry_run, endpoint)
                .await?;
        }
        blocking(move || {
            let bytes = image_bytes + folder_bytes(&folder) + folder_bytes(&unpacked);
            if !dry_run {
                // The listing goes first, so that a half-removed folder is never taken for a layer.
                if listing.exists() {
                    fs::remove_file(listing)?;
                }
                remove_folder(&folder)?;
                remove_folder(&unpacked)?;
            }
            Ok(bytes)
        })
        .await
    }
}

fn listed_layers(folder: &Path) -> HashSet<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Some(entry.path().file_stem()?.to_str()?.into()))
        .collect()
}
