//! The bubblewrap backend. It runs the host's programs in new namespaces, and needs no daemon and no
//! image.

mod agent;
mod arguments;
mod fetch;
mod folder;
mod limits;
mod lower_dir;
mod sandbox;
mod underlay;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use gatework_core::environment::{Environment, locate};
use gatework_core::pipeline::SandboxSpec;
use gatework_core::record::{Oid, SandboxFacts};

pub use self::agent::BubblewrapIsolation;
use self::lower_dir::LowerDirs;
use self::sandbox::BubblewrapSandbox;
use crate::backend::BackendProvider;
use crate::{Backend, ProgressCallback, Sandbox, SandboxRequest};

pub struct BubblewrapProvider {
    scratch: PathBuf,
    pub lower_dirs: Arc<LowerDirs>,
}

impl BubblewrapProvider {
    /// Each sandbox gets a folder of its own below `scratch`.
    pub fn new(scratch: PathBuf) -> Self {
        Self {
            scratch,
            lower_dirs: Arc::default(),
        }
    }
}

#[async_trait]
impl BackendProvider for BubblewrapProvider {
    async fn connect(
        &self,
        _spec: &SandboxSpec,
        environment: &Environment,
    ) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(BubblewrapBackend {
            program: find_program(environment)?,
            scratch: self.scratch.clone(),
            lower_dirs: self.lower_dirs.clone(),
        }))
    }
}

/// Finds `bwrap` on the environment's PATH.
fn find_program(environment: &Environment) -> Result<PathBuf> {
    anyhow::ensure!(
        gatework_platform::HAS_LINUX_PROGRAMS,
        "bubblewrap is only for Linux"
    );
    let mut found = locate("bwrap", Path::new("/"), environment).into_iter();
    found
        .next()
        .context("bubblewrap (`bwrap`) is not on the PATH")
}

#[derive(Clone)]
struct BubblewrapBackend {
    program: PathBuf,
    scratch: PathBuf,
    lower_dirs: Arc<LowerDirs>,
}

#[async_trait]
impl Backend for BubblewrapBackend {
    fn name(&self) -> &'static str {
        "bubblewrap"
    }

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
            ..request.basic_facts(self.name())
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

    async fn layer_files(&self, request: &SandboxRequest, id: &str) -> Result<Option<PathBuf>> {
        Ok(Some(request.layers.join(id)))
    }

    fn can_mount_host_folders(&self) -> bool {
        true
    }
}
