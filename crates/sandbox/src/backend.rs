//! The traits that a sandbox engine implements. `backends` chooses among the implementations.

use anyhow::Result;
use async_trait::async_trait;
use gatework_core::record::{Oid, SandboxFacts};

use crate::{Sandbox, SandboxRequest};

/// A connection to one engine, which starts sandboxes.
#[async_trait]
pub trait Backend: Send + Sync {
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

    async fn has_layer(&self, request: &SandboxRequest, id: &str) -> Result<bool>;

    /// Whether the backend's sandboxes can mount this machine's folders.
    fn is_local(&self) -> bool;
}

/// Takes a line for the user about slow work, such as pulling an image.
pub type ProgressCallback<'a> = &'a (dyn Fn(String) + Send + Sync);
