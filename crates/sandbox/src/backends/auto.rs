//! What `engine: auto` means: Docker if it answers, and bubblewrap otherwise.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use async_trait::async_trait;
use gatework_core::environment::Environment;
use gatework_core::pipeline::{Image, SandboxSpec};

use crate::Backend;
use crate::backend::BackendProvider;
use crate::bubblewrap::BubblewrapProvider;
use crate::docker::DockerProvider;

pub struct AutoProvider {
    docker: Arc<DockerProvider>,
    bubblewrap: Arc<BubblewrapProvider>,
}

impl AutoProvider {
    pub fn new(docker: &Arc<DockerProvider>, bubblewrap: &Arc<BubblewrapProvider>) -> Self {
        Self {
            docker: docker.clone(),
            bubblewrap: bubblewrap.clone(),
        }
    }
}

#[async_trait]
impl BackendProvider for AutoProvider {
    async fn connect(
        &self,
        spec: &SandboxSpec,
        environment: &Environment,
    ) -> Result<Arc<dyn Backend>> {
        let no_docker = match self.docker.connect(spec, environment).await {
            Ok(docker) => return Ok(docker),
            Err(error) => error,
        };
        if spec.image != Image::Host {
            bail!(
                "{no_docker:#}. This sandbox names an image, so it needs Docker: start it, or take \
                 out `image` and `build` to use the host's programs under bubblewrap"
            );
        }
        if !spec.services.is_empty() {
            bail!(
                "{no_docker:#}. This sandbox has `services`, which need Docker; \
                 bubblewrap can't run them"
            );
        }
        if !gatework_platform::HAS_LINUX_PROGRAMS {
            bail!("{no_docker:#}. A Mac needs Docker and an image, which `gatework init` chooses");
        }
        let bubblewrap = self.bubblewrap.connect(spec, environment).await;
        bubblewrap.map_err(|no_bubblewrap| {
            anyhow!(
                "no sandbox engine: {no_docker:#}, and {no_bubblewrap}. \
                 Install Docker or bubblewrap"
            )
        })
    }
}
