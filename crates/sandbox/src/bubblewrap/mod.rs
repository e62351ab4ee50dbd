//! The bubblewrap backend. It runs the host's programs in new namespaces, and needs no daemon and no
//! image.

mod arguments;
mod fetch;
mod folder;
mod limits;
mod lower_dir;
mod sandbox;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use gatework_core::environment::{Environment, locate};
use gatework_core::record::{Oid, SandboxFacts};

pub use self::lower_dir::LowerDirs;
use self::sandbox::BubblewrapSandbox;
use crate::{Backend, ProgressCallback, Sandbox, SandboxRequest};

#[derive(Clone)]
pub struct BubblewrapBackend {
    program: PathBuf,
    /// The folder in which each sandbox gets a folder of its own.
    scratch: PathBuf,
    lower_dirs: Arc<LowerDirs>,
}

impl BubblewrapBackend {
    pub fn find(
        environment: &Environment,
        scratch: &Path,
        lower_dirs: Arc<LowerDirs>,
    ) -> Result<Self> {
        Ok(Self {
            program: find_program(environment)?,
            scratch: scratch.into(),
            lower_dirs,
        })
    }
}

/// Finds `bwrap` on the environment's PATH.
pub fn find_program(environment: &Environment) -> Result<PathBuf> {
    let mut found = locate("bwrap", Path::new("/"), environment).into_iter();
    found
        .next()
        .context("bubblewrap (`bwrap`) is not on the PATH")
}

#[async_trait]
impl Backend for BubblewrapBackend {
    async fn prepare(
        &self,
        request: &SandboxRequest,
        _progress: ProgressCallback<'_>,
    ) -> Result<SandboxFacts> {
        let mut unenforced = Vec::new();
        if request.spec.cpus.is_some() {
            unenforced.push("cpus".to_string());
        }
        for limit in ["memory", "pids"] {
            unenforced.push(format!("{limit} (watched by sampling only)"));
        }
        Ok(SandboxFacts {
            unenforced,
            ..request.basic_facts("bubblewrap")
        })
    }

    async fn start(
        &self,
        request: &SandboxRequest,
        _facts: &SandboxFacts,
        layer: Option<&str>,
        view: Oid,
    ) -> Result<Box<dyn Sandbox>> {
        let backend = self.clone();
        let request = request.clone();
        let layer = layer.map(|id| request.layers.join(id));
        let create = move || BubblewrapSandbox::create(backend, request, layer.as_deref(), view);
        let sandbox = tokio::task::spawn_blocking(create).await??;
        Ok(Box::new(sandbox))
    }

    async fn has_layer(&self, request: &SandboxRequest, id: &str) -> Result<bool> {
        Ok(request.layers.join(id).is_dir())
    }

    fn is_local(&self) -> bool {
        true
    }
}
