//! Starts a sandbox whose files are a view's, put over a copy of a layer.

use std::time::Duration;

use anyhow::{Result, bail};
use gatework_core::pipeline::glob::{PathSet, Reach};
use gatework_core::record::{Oid, SandboxFacts};
use gatework_git::show_path;

use super::layers::Layer;
use super::listing::Overlay;
use super::{Gate, argv};
use crate::log::Log;
use crate::{End, Sandbox, SandboxRequest};

const MAX_LOGGED_PATHS: usize = 10;
const PATHS_PER_REMOVAL: usize = 500;
const REMOVE_TIMEOUT: Duration = Duration::from_secs(600);

impl Gate {
    /// Starts a new sandbox with the view's files, over a throwaway copy of the layer.
    pub(super) async fn start_sandbox(
        &self,
        request: &SandboxRequest,
        facts: &SandboxFacts,
        layer: Option<&Layer>,
        view: Oid,
    ) -> Result<Box<dyn Sandbox>> {
        let Some(layer) = layer else {
            return self.engine.start(request, facts, None, view).await;
        };
        let overlay = self.compute_overlay(layer, view).await?;
        self.log_guarded_removals(&overlay);
        let empty = request.store.objects().empty_tree();
        let mut sandbox = self
            .engine
            .start(request, facts, Some(&layer.id), empty)
            .await?;
        if let Err(error) = apply(&mut *sandbox, &overlay).await {
            sandbox.remove().await;
            return Err(error);
        }
        Ok(sandbox)
    }

    async fn compute_overlay(&self, layer: &Layer, view: Oid) -> Result<Overlay> {
        let store = self.request.store.clone();
        let listing = layer.listing.clone();
        let base = self.base;
        let guarded = self.guarded.clone();
        let compute = move || listing.overlay(&store.objects(), view, base, &guarded);
        tokio::task::spawn_blocking(compute).await?
    }

    fn log_guarded_removals(&self, overlay: &Overlay) {
        let covers =
            |set: &PathSet, path: &[u8]| set.matches(path) || set.reach(path) == Reach::All;
        let paths: Vec<_> = overlay
            .removals
            .iter()
            .filter(|path| self.guarded.iter().any(|set| covers(set, path)))
            .take(MAX_LOGGED_PATHS)
            .map(|path| show_path(path))
            .collect();
        if !paths.is_empty() {
            let paths = paths.join(", ");
            self.log.title(&format!(
                "taken out of the layer, as protected or hidden: {paths}"
            ));
        }
    }
}

async fn apply(sandbox: &mut dyn Sandbox, overlay: &Overlay) -> Result<()> {
    let mut paths = Vec::new();
    for path in &overlay.removals {
        let Ok(text) = str::from_utf8(path) else {
            let path = show_path(path);
            bail!("can't remove {path} from the layer: its name is not UTF-8");
        };
        paths.push(text.to_string());
    }
    let no_log = Log::default();
    for batch in paths.chunks(PATHS_PER_REMOVAL) {
        let argv = argv(&["/bin/rm", "-rf", "--"], batch);
        let mut output = no_log.output(500, 0);
        if sandbox.run(&argv, REMOVE_TIMEOUT, &mut output).await? != End::Exit(0) {
            let printed = output.finish();
            bail!(
                "can't remove what the layer left in the view's place: {}",
                printed.trim()
            );
        }
    }
    sandbox.put(overlay.files).await
}
