//! Makes a sandbox's image ready: pulled, built, or the empty one that the host's folders fill.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use bollard::errors::Error;
use bollard::query_parameters::{BuildImageOptions, CreateImageOptions};
use futures_util::{StreamExt, TryStreamExt};
use tar::EntryType;

use super::{DockerBackend, config, status};
use crate::archive::{Unwritten, archive, header};
use crate::context::DOCKERFILE;
use crate::log::Log;
use crate::{ProgressCallback, SandboxRequest, host};
use gatework_core::pipeline::Image;
use gatework_core::record::{Digest, Oid};
use gatework_core::text::last_words;

/// The name of the image that is built from this tree.
pub fn built_image(context: Oid) -> String {
    format!("gatework-sandbox:{context}")
}

impl DockerBackend {
    pub async fn image_id(&self, name: &str) -> Result<Option<String>> {
        match self.docker.inspect_image(name).await {
            Ok(image) => Ok(image.id),
            Err(error) if status(&error) == Some(404) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("can't look up the image {name}")),
        }
    }

    /// How the pipeline names the image, and its id.
    pub(super) async fn image(
        &self,
        image: &Image,
        request: &SandboxRequest,
        progress: ProgressCallback<'_>,
    ) -> Result<(String, String)> {
        let (shown, name) = match (image, request.context) {
            (Image::Named(name), _) => (name.clone(), name.clone()),
            (Image::Built(path), context) => (
                path.clone(),
                built_image(context.context("the build has no files")?),
            ),
            (Image::Host, _) => {
                let content = Digest::of([format!("{:?} {:?}", host::links(), host::own_etc())]);
                ("host".into(), format!("gatework-host:{}", content.short()))
            }
        };
        if let Some(id) = self.image_id(&name).await? {
            return Ok((shown, id));
        }
        let _turn = self.making.take(&name).await;
        if self.image_id(&name).await?.is_none() {
            match image {
                Image::Named(_) => self
                    .pull(&name, request, progress)
                    .await
                    .with_context(|| format!("can't pull the image {name}")),
                Image::Built(path) => self
                    .build(&name, path, request, progress)
                    .await
                    .with_context(|| format!("can't build {path}")),
                Image::Host => self
                    .import_host(&name)
                    .await
                    .context("can't make the image for the host's folders"),
            }?;
        }
        Ok((
            shown,
            self.image_id(&name)
                .await?
                .with_context(|| format!("the image {name} is gone"))?,
        ))
    }

    async fn pull(
        &self,
        name: &str,
        request: &SandboxRequest,
        progress: ProgressCallback<'_>,
    ) -> Result<()> {
        progress(format!("pulling {name}"));
        // With no tag the engine would pull every tag.
        let has_tag = name
            .rsplit('/')
            .next()
            .is_some_and(|last| last.contains([':', '@']));
        let tag = (!has_tag).then(|| "latest".to_string());
        let options = CreateImageOptions {
            from_image: Some(name.into()),
            tag,
            ..Default::default()
        };
        let credentials = config::credentials(name, &request.environment).await;
        let mut steps = self.docker.create_image(Some(options), None, credentials);
        let (mut layers, mut told) = (BTreeMap::new(), None::<Instant>);
        while let Some(step) = steps.try_next().await.map_err(plain)? {
            let detail = step
                .progress_detail
                .filter(|_| step.status.as_deref() == Some("Downloading"));
            let Some(bytes) = detail.and_then(|detail| detail.current.zip(detail.total)) else {
                continue;
            };
            layers.insert(step.id, bytes);
            if told.is_none_or(|told| told.elapsed() > Duration::from_secs(2)) {
                let (done, total) = layers
                    .values()
                    .fold((0, 0), |sum, layer| (sum.0 + layer.0, sum.1 + layer.1));
                progress(format!(
                    "pulling {name}: {} of {} MiB",
                    done >> 20,
                    total >> 20
                ));
                told = Some(Instant::now());
            }
        }
        progress(format!("pulled {name}"));
        Ok(())
    }

    async fn build(
        &self,
        name: &str,
        path: &str,
        request: &SandboxRequest,
        progress: ProgressCallback<'_>,
    ) -> Result<()> {
        let (store, context) = (
            request.store.clone(),
            request.context.context("the build has no files")?,
        );
        let files = archive(move |archive| {
            store.objects().write_archive(
                context,
                archive,
                Path::new(""),
                &header(EntryType::Regular, 0, 0),
            )
        });
        let options = BuildImageOptions {
            dockerfile: DOCKERFILE.into(),
            t: Some(name.into()),
            rm: true,
            forcerm: true,
            ..Default::default()
        };
        let mut steps =
            self.docker
                .build_image(options, None, Some(bollard::body_try_stream(files)));
        let log = Log::default();
        let mut output = log.output(0, 4096);
        while let Some(step) = steps.next().await {
            let text = match step {
                Ok(step) => step.stream.unwrap_or_default(),
                Err(error) => {
                    let last = last_words(&output.finish());
                    return Err(anyhow!("{} ({last})", plain(error)));
                }
            };
            output.push(text.as_bytes());
            if text.starts_with("Step ") {
                progress(format!("building {path}: {}", text.trim()));
            }
        }
        Ok(())
    }

    async fn import_host(&self, name: &str) -> Result<()> {
        let files = archive(|archive| {
            for (folder, mode) in [
                ("etc", 0o755),
                ("tmp", 0o1777),
                ("var", 0o755),
                ("var/tmp", 0o1777),
            ] {
                archive.append_data(&mut header(EntryType::Directory, mode, 0), folder, &[][..])?;
            }
            for (path, target) in host::links() {
                archive.append_link(
                    &mut header(EntryType::Symlink, 0o777, 0),
                    &path[1..],
                    target,
                )?;
            }
            for (name, text) in host::own_etc() {
                let mut header = header(EntryType::Regular, 0o644, 0);
                header.set_size(text.len() as u64);
                archive.append_data(&mut header, format!("etc/{name}"), text.as_bytes())?;
            }
            Ok(())
        });
        let options = CreateImageOptions {
            from_src: Some("-".into()),
            repo: Some(name.into()),
            ..Default::default()
        };
        let steps =
            self.docker
                .create_image(Some(options), Some(bollard::body_try_stream(files)), None);
        steps.try_for_each(async |_| Ok(())).await.map_err(plain)
    }
}

/// The engine's own words, without the library's around them.
pub(super) fn plain(error: Error) -> anyhow::Error {
    match error {
        Error::DockerResponseServerError { message, .. } => anyhow!(message),
        Error::DockerStreamError { error } => anyhow!(error),
        other => {
            let error = anyhow::Error::from(other);
            match Unwritten::behind(&error) {
                Some(cause) => anyhow!("{cause}"),
                None => anyhow!("the Docker engine went away ({})", error.root_cause()),
            }
        }
    }
}
