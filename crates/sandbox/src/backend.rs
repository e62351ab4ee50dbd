//! The traits that a sandbox engine implements.
//!
//! An engine needs a [`BackendProvider`], a [`Backend`] and a [`Sandbox`], and one line in
//! `backends` that names its provider. One that can hold agents also needs an [`AgentIsolation`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use gatework_core::environment::Environment;
use gatework_core::pipeline::{Agent, SandboxSpec};
use gatework_core::record::{Oid, SandboxFacts};

use crate::agent::{AgentIsolation, ContainerRequest};
use crate::{Sandbox, SandboxRequest, VirtualMachine};

/// A connection to one engine, which starts sandboxes.
#[async_trait]
pub trait Backend: Send + Sync {
    /// The engine's name, as evidence records it.
    fn name(&self) -> &'static str;

    /// Makes the image ready. This may take long, and may be cancelled.
    async fn prepare(
        &self,
        request: &SandboxRequest,
        progress: ProgressCallback<'_>,
    ) -> Result<SandboxFacts>;

    /// Starts a sandbox that nothing has used, with a writable copy of `view` as its working folder.
    /// With `layer`, the sandbox starts from a copy of the files that were saved under that id.
    async fn start(
        &self,
        request: &SandboxRequest,
        facts: &SandboxFacts,
        layer: Option<&str>,
        view: Oid,
    ) -> Result<Box<dyn Sandbox>>;

    /// Starts such a sandbox, and puts all these files into it. An engine for which each transfer is
    /// slow can send them together.
    async fn start_with(
        &self,
        request: &SandboxRequest,
        facts: &SandboxFacts,
        files: StartingFiles<'_>,
    ) -> Result<Box<dyn Sandbox>> {
        let (view, over_layer) = match files.layer {
            Some(_) => (request.store.objects().empty_tree(), Some(files.tree)),
            None => (files.tree, None),
        };
        let mut sandbox = self.start(request, facts, files.layer, view).await?;
        let put = async {
            if let Some(tree) = over_layer {
                sandbox.put(tree).await?;
            }
            if let Some(source) = files.git_folder {
                sandbox.put_git_folder(source).await?;
            }
            Ok(())
        };
        if let Err(error) = put.await {
            sandbox.remove().await;
            return Err(error);
        }
        Ok(sandbox)
    }

    async fn has_layer(&self, request: &SandboxRequest, id: &str) -> Result<bool>;

    /// Returns a folder of this machine that has the layer's `home` and `view`, for an agent to get
    /// copies of. Returns None if the layer is of no use on this machine.
    async fn layer_files(&self, _request: &SandboxRequest, _id: &str) -> Result<Option<PathBuf>> {
        Ok(None)
    }

    /// Whether the backend's sandboxes can mount this machine's folders.
    fn can_mount_host_folders(&self) -> bool;

    /// The virtual machine on this computer that the sandboxes are in, if any.
    fn virtual_machine(&self) -> Option<VirtualMachine> {
        None
    }

    /// Whether its sandboxes can be lent gatework's program, and a way to a network proxy.
    fn can_confine(&self) -> bool {
        self.can_mount_host_folders() || self.virtual_machine().is_some()
    }
}

/// The files that a new sandbox gets.
#[derive(Clone, Copy)]
pub struct StartingFiles<'a> {
    /// The id of the layer that the sandbox is a copy of.
    pub layer: Option<&'a str>,
    /// These files are written into the view, over whatever the layer has there.
    pub tree: Oid,
    /// This folder of this machine becomes the view's `.git`.
    pub git_folder: Option<&'a Path>,
}

/// Takes a line for the user about slow work, such as pulling an image.
pub type ProgressCallback<'a> = &'a (dyn Fn(String) + Send + Sync);

/// One kind of engine. It makes and keeps that engine's connections, and answers the questions that
/// come before any sandbox. The defaults suit an engine on this machine that has no images.
#[async_trait]
pub trait BackendProvider: Send + Sync {
    /// Returns the backend for a sandbox, as the submitter's environment says to reach it.
    async fn connect(
        &self,
        spec: &SandboxSpec,
        environment: &Environment,
    ) -> Result<Arc<dyn Backend>>;

    /// Whether the sandboxes always run on other machines, and so borrow nothing from this one.
    fn is_remote(&self) -> bool {
        false
    }

    /// The files through which an agent on this machine could reach the engine, and so its gates.
    fn access_files(&self, _environment: &Environment) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Whether the engine runs images. If it doesn't, Docker is asked for `image_ids` and
    /// `agent_container` in its place.
    fn runs_images(&self) -> bool {
        false
    }

    /// The ids that a sandbox's images have now, by their names as parts of a toolchain. An id that
    /// can't be found out is left out.
    async fn image_ids(&self, _request: &SandboxRequest) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// Makes the next call of `image_ids` ask the engine again.
    fn expire_image_ids(&self) {}

    /// Returns the isolation of an agent with `isolation: container`.
    async fn agent_container(
        &self,
        _request: &ContainerRequest<'_>,
        _progress: ProgressCallback<'_>,
    ) -> Result<Box<dyn AgentIsolation>> {
        bail!("this engine can't run an agent in a container")
    }

    /// The names of an agent's variables that get their values from the engine, if the agent runs in
    /// one of the engine's containers.
    fn supplied_secrets(&self, _agent: &Agent, _spec: &SandboxSpec) -> Vec<String> {
        Vec::new()
    }

    /// Explains a variable of an agent's `pass_env` that is not set, if this engine could have
    /// supplied it.
    fn explain_missing_secret(
        &self,
        _name: &str,
        _agent: &Agent,
        _spec: &SandboxSpec,
    ) -> Option<String> {
        None
    }

    /// Removes what earlier daemons left on other machines for these sandboxes.
    async fn remove_remote_leftovers(&self, _specs: &[&SandboxSpec], _environment: &Environment) {}

    /// Finishes the engine's work in the background, before the process ends.
    async fn shut_down(&self) {}
}
