//! Removes the layers that no open goal's gates start from.

use std::collections::{BTreeMap, HashSet};
use std::fs;

use anyhow::Result;

use super::{GcResult, folder_bytes};
use crate::daemon::Daemon;
use gatework_core::record::{GoalRecord, NodeName, NodeRecord};
use gatework_git::remove_folder;
use gatework_sandbox::Endpoint;
use gatework_sandbox::gate::{listing_file, read_listing};

impl Daemon {
    /// The layers that its nodes' last gates started from. Any other can be made again.
    pub(super) async fn layers_of(
        &self,
        goal: &GoalRecord,
        nodes: &BTreeMap<NodeName, NodeRecord>,
    ) -> Result<Vec<String>> {
        let own = nodes
            .values()
            .filter_map(|node| Some(node.acceptance.as_ref()?.verdict.id.clone()));
        let mut layers = Vec::new();
        for id in HashSet::<String>::from_iter(own.chain(self.db.proof(&goal.id).await?.evidence)) {
            layers.extend(
                self.db
                    .evidence(&goal.id, &id)
                    .await?
                    .ran_in
                    .layers
                    .into_iter()
                    .map(|layer| layer.id),
            );
        }
        Ok(layers)
    }

    /// A layer that can't be removed stays listed, so that a later `gc` tries again.
    pub(super) async fn prune_layers(&self, kept: &HashSet<String>, collected: &mut GcResult) {
        let listed = fs::read_dir(self.project.layout().layers())
            .into_iter()
            .flatten()
            .flatten();
        let ids = listed.filter_map(|entry| Some(entry.path().file_stem()?.to_str()?.into()));
        for id in HashSet::<String>::from_iter(ids).difference(kept) {
            match self.remove_layer(id, collected.dry_run).await {
                Ok(bytes) => {
                    collected.layers.count += 1;
                    collected.layers.bytes += bytes;
                }
                Err(error) => collected.notes.push(format!(
                    "the layer {id} can't be removed just now, and is left for a later gc: {error:#}"
                )),
            }
        }
    }

    /// Returns its bytes.
    async fn remove_layer(&self, id: &str, dry_run: bool) -> Result<u64> {
        let layers = self.project.layout().layers();
        let (listing, files) = (listing_file(&layers, id), layers.join(id));
        let bytes = if files.is_dir() {
            folder_bytes(&files)
        } else {
            let endpoint = match read_listing(&listing)
                .await
                .and_then(|listing| listing.docker)
            {
                Some(endpoint) => endpoint,
                None => Endpoint::find(&self.environments.own())?,
            };
            self.project
                .engines
                .remove_layer(id, dry_run, endpoint)
                .await?
        };
        if !dry_run {
            // Without its listing, what may be left of the folder is never taken for a whole layer.
            if listing.exists() {
                fs::remove_file(listing)?;
            }
            remove_folder(&files)?;
        }
        Ok(bytes)
    }
}
