//! Takes the place of the Kubernetes backend in a build without the feature `kubernetes`.

use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use gatework_core::environment::Environment;
use gatework_core::pipeline::SandboxSpec;

use crate::agent::{AgentIsolation, ContainerRequest};
use crate::backend::BackendProvider;
use crate::{Backend, ProgressCallback};

const LEFT_OUT: &str = "this gatework was built without the feature `kubernetes`; \
    install one that has it, or choose another engine";

pub struct KubernetesProvider;

impl KubernetesProvider {
    pub fn new(_daemon_id: &str) -> Self {
        Self
    }
}

#[async_trait]
impl BackendProvider for KubernetesProvider {
    async fn connect(&self, _: &SandboxSpec, _: &Environment) -> Result<Arc<dyn Backend>> {
        bail!(LEFT_OUT)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn runs_images(&self) -> bool {
        true
    }

    async fn agent_container(
        &self,
        _: &ContainerRequest<'_>,
        _: ProgressCallback<'_>,
    ) -> Result<Box<dyn AgentIsolation>> {
        bail!(LEFT_OUT)
    }
}

pub async fn run_in_pod(_settings: &str, _argv: &[String]) -> Result<i32> {
    bail!(LEFT_OUT)
}
