//! Unpacks the files of a layer's image on this machine, once, for agents to get copies of.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use bollard::models::{ContainerCreateBody, HostConfig};
use gatework_git::remove_folder;

use super::DockerBackend;
use super::container::{Container, idle_config};
use crate::layout::{HOME, VIEW};

impl DockerBackend {
    /// The folder comes to exist only once it is whole.
    pub(super) async fn unpack_layer(&self, id: &str, folder: &Path) -> Result<()> {
        let container = Container::with_random_name(&self.docker, "gatework");
        let config = ContainerCreateBody {
            image: Some(self.layer_image(id)),
            ..idle_config(&self.owner, HostConfig::default())
        };
        container.create(config).await?;
        let unpacked = unpack(&container, folder).await;
        container.remove().await;
        unpacked.context("can't get the layer's files from Docker")
    }
}

async fn unpack(container: &Container, folder: &Path) -> Result<()> {
    // The name of each entry starts with the last part of the path that was asked for.
    let archives = [HOME, VIEW].map(|path| container.download(path));
    let folder = folder.to_path_buf();
    let unpack = move || {
        let draft = tempfile::tempdir_in(folder.parent().unwrap_or(&folder))?.keep();
        let mut archives = archives.into_iter();
        let unpacked = archives
            .try_for_each(|archive| tar::Archive::new(archive).unpack(&draft))
            .and_then(|()| fs::rename(&draft, &folder));
        remove_folder(&draft)?;
        unpacked
    };
    Ok(tokio::task::spawn_blocking(unpack).await??)
}
