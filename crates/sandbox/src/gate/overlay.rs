//! Starts a sandbox whose files are a view's, put over a copy of a layer.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use gatework_core::clock::now;
use gatework_core::pipeline::glob::{PathSet, Reach};
use gatework_core::record::{Oid, SandboxFacts};
use gatework_git::show_path;
use tempfile::TempDir;

use super::Gate;
use super::layers::Layer;
use super::listing::Overlay;
use crate::backend::StartingFiles;
use crate::log::Log;
use crate::shell::words;
use crate::{End, Sandbox, SandboxRequest};

const MAX_LOGGED_PATHS: usize = 10;
const PATHS_PER_REMOVAL: usize = 500;
const REMOVE_TIMEOUT: Duration = Duration::from_secs(600);

impl Gate {
    /// Like `start_sandbox`, and makes the view a git repository.
    pub(super) async fn start_with_repository(
        &self,
        request: &SandboxRequest,
        facts: &SandboxFacts,
        layer: Option<&Layer>,
        view: Oid,
    ) -> Result<Box<dyn Sandbox>> {
        let git_folder = self.git_folder(view, true).await?;
        let git_folder = git_folder.as_ref().map(TempDir::path);
        self.start_sandbox(request, facts, layer, view, git_folder)
            .await
    }

    /// Makes a sandbox's repository agree with the files that it has now. Otherwise a test could tell
    /// a trial of the proof by `git status`.
    pub(super) async fn update_repository(
        &self,
        sandbox: &mut dyn Sandbox,
        view: Oid,
    ) -> Result<()> {
        let git_folder = self.git_folder(view, false).await?;
        put_if_any(sandbox, git_folder.as_ref().map(TempDir::path)).await
    }

    async fn git_folder(&self, view: Oid, with_packs: bool) -> Result<Option<TempDir>> {
        let Some(base) = self.view_base else {
            return Ok(None);
        };
        let store = self.request.store.clone();
        let make = move || store.objects().view_repository(base, view, with_packs);
        let made = tokio::task::spawn_blocking(make).await?;
        made.context("can't make the view's git repository")
            .map(Some)
    }

    /// Starts a new sandbox with the view's files, over a throwaway copy of the layer.
    pub(super) async fn start_sandbox(
        &self,
        request: &SandboxRequest,
        facts: &SandboxFacts,
        layer: Option<&Layer>,
        view: Oid,
        git_folder: Option<&Path>,
    ) -> Result<Box<dyn Sandbox>> {
        let mut files = StartingFiles {
            layer: layer.map(|layer| layer.id.as_str()),
            tree: view,
            git_folder,
        };
        let Some(layer) = layer else {
            return self.engine.start_with(request, facts, files).await;
        };
        let overlay = self.compute_overlay(layer, view).await?;
        self.log_guarded_removals(&overlay);
        files.tree = overlay.files;
        let empty = request.store.objects().empty_tree();
        // `warm` needn't wait, since `prepare` saw only its inputs and so built nothing from the rest.
        if overlay.files != empty && !request.task_context.makes_layer {
            tokio::time::sleep(layer.listing.time_until_older_than(now())).await;
        }
        if overlay.removals.is_empty() {
            return self.engine.start_with(request, facts, files).await;
        }

        let mut sandbox = self
            .engine
            .start(request, facts, files.layer, empty)
            .await?;
        let fill = async {
            apply(&mut *sandbox, &overlay).await?;
            put_if_any(&mut *sandbox, git_folder).await
        };
        if let Err(error) = fill.await {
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

async fn put_if_any(sandbox: &mut dyn Sandbox, git_folder: Option<&Path>) -> Result<()> {
    match git_folder {
        Some(folder) => sandbox.put_git_folder(folder).await,
        None => Ok(()),
    }
}

/// A layer must not keep a repository, since each gate gets that of its own view.
pub(super) async fn remove_repository(sandbox: &mut dyn Sandbox) -> Result<()> {
    let argv = words(&["/bin/rm", "-rf", ".git"]);
    let no_log = Log::default();
    sandbox
        .run(&argv, REMOVE_TIMEOUT, &mut no_log.output(0, 0))
        .await?;
    Ok(())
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
        let argv = [&words(&["/bin/rm", "-rf", "--"]), batch].concat();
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
