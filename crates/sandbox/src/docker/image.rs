//! Makes a sandbox's image ready. It is pulled or built, or it is the nearly empty image into which
//! the host's folders are mounted.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bollard::models::CreateImageInfo;
use bollard::query_parameters::{BuildImageOptions, CreateImageOptions};
use futures_util::{StreamExt, TryStreamExt};
use gatework_core::pipeline::Image;
use gatework_core::record::{Digest, Oid};
use gatework_core::text::last_words;
use tar::EntryType;

use super::errors::{explain, status_code};
use super::{DockerBackend, config, credentials};
use crate::archive::{self, ArchiveBuilder, append_read_only_file, entry_name, header};
use crate::build_context::DOCKERFILE;
use crate::log::Log;
use crate::{ProgressCallback, SandboxRequest, host};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

impl DockerBackend {
    /// Pulls or builds the image unless the engine has it, and returns its id.
    pub(super) async fn ensure_image(
        &self,
        image: &Image,
        request: &SandboxRequest,
        progress: ProgressCallback<'_>,
    ) -> Result<String> {
        let name = match image {
            Image::Named(name) => name.clone(),
            Image::Built(_) => built_image_name(build_context(request)?),
            Image::Host => host_image_name(),
        };
        if let Some(id) = self.image_id(&name).await? {
            return Ok(id);
        }
        let _guard = self.image_locks.take(&name).await;
        if self.image_id(&name).await?.is_none() {
            match image {
                Image::Named(_) => self
                    .pull(&name, request, progress)
                    .await
                    .with_context(|| format!("can't pull the image {name}"))?,
                Image::Built(dockerfile) => self
                    .build(&name, dockerfile, request, progress)
                    .await
                    .with_context(|| format!("can't build {dockerfile}"))?,
                Image::Host => self
                    .import_host_image(&name)
                    .await
                    .context("can't make the image for the host's folders")?,
            }
        }
        let id = self.image_id(&name).await?;
        id.with_context(|| format!("the image {name} is gone"))
    }

    /// Returns `None` if the engine has no such image.
    pub async fn image_id(&self, name: &str) -> Result<Option<String>> {
        match self.docker.inspect_image(name).await {
            Ok(image) => Ok(image.id),
            Err(error) if status_code(&error) == Some(404) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("can't look up the image {name}")),
        }
    }

    async fn pull(
        &self,
        name: &str,
        request: &SandboxRequest,
        progress: ProgressCallback<'_>,
    ) -> Result<()> {
        progress(format!("pulling {name}"));
        let mut options = CreateImageOptions {
            from_image: Some(name.into()),
            ..Default::default()
        };
        // Given no tag, the engine would pull every tag.
        if !has_tag(name) {
            options.tag = Some("latest".into());
        }
        let credentials = credentials::for_image(name, &request.environment).await;
        let mut steps = self.docker.create_image(Some(options), None, credentials);
        let mut downloads = BTreeMap::new();
        let mut last_report: Option<Instant> = None;
        while let Some(step) = steps.try_next().await.map_err(explain)? {
            let Some(download) = LayerDownload::reported_by(&step) else {
                continue;
            };
            downloads.insert(step.id, download);
            if last_report.is_none_or(|time| time.elapsed() > PROGRESS_INTERVAL) {
                let done: i64 = downloads.values().map(|layer| layer.done).sum();
                let total: i64 = downloads.values().map(|layer| layer.total).sum();
                progress(format!(
                    "pulling {name}: {} of {} MiB",
                    done >> 20,
                    total >> 20
                ));
                last_report = Some(Instant::now());
            }
        }
        progress(format!("pulled {name}"));
        Ok(())
    }

    async fn build(
        &self,
        name: &str,
        dockerfile: &str,
        request: &SandboxRequest,
        progress: ProgressCallback<'_>,
    ) -> Result<()> {
        let store = request.store.clone();
        let context = build_context(request)?;
        let files = archive::stream(move |archive| {
            let template = header(EntryType::Regular, 0, 0);
            let objects = store.objects();
            objects.write_archive(context, archive, Path::new(""), &template)
        });
        let options = BuildImageOptions {
            dockerfile: DOCKERFILE.into(),
            t: Some(name.into()),
            rm: true,
            forcerm: true,
            buildargs: Some(config::proxy_arguments(&request.environment)),
            ..Default::default()
        };
        let body = bollard::body_try_stream(files);
        let logins = credentials::for_build(&request.environment).await;
        let mut steps = self.docker.build_image(options, Some(logins), Some(body));
        let no_log = Log::default();
        let mut output = no_log.output(0, 4096);
        while let Some(step) = steps.next().await {
            let text = match step {
                Ok(step) => step.stream.unwrap_or_default(),
                Err(error) => bail!("{} ({})", explain(error), last_words(&output.finish())),
            };
            output.push(text.as_bytes());
            if text.starts_with("Step ") {
                progress(format!("building {dockerfile}: {}", text.trim()));
            }
        }
        Ok(())
    }

    async fn import_host_image(&self, name: &str) -> Result<()> {
        let options = CreateImageOptions {
            from_src: Some("-".into()),
            repo: Some(name.into()),
            ..Default::default()
        };
        let body = bollard::body_try_stream(archive::stream(write_host_image));
        let mut steps = self.docker.create_image(Some(options), Some(body), None);
        while steps.try_next().await.map_err(explain)?.is_some() {}
        Ok(())
    }
}

/// The name of the image that is built from this context.
pub fn built_image_name(context: Oid) -> String {
    format!("gatework-sandbox:{context}")
}

fn build_context(request: &SandboxRequest) -> Result<Oid> {
    request.context.context("the build has no files")
}

fn host_image_name() -> String {
    let content = format!(
        "{:?} {:?}",
        host::system_links(),
        host::replaced_etc_files()
    );
    format!("gatework-host:{}", Digest::of([content]).short())
}

fn write_host_image(archive: &mut ArchiveBuilder) -> Result<()> {
    for (folder, mode) in [
        ("etc", 0o755),
        ("tmp", 0o1777),
        ("var", 0o755),
        ("var/tmp", 0o1777),
    ] {
        let mut header = header(EntryType::Directory, mode, 0);
        archive.append_data(&mut header, folder, std::io::empty())?;
    }
    for (path, target) in host::system_links() {
        let mut header = header(EntryType::Symlink, 0o777, 0);
        archive.append_link(&mut header, entry_name(path), target)?;
    }
    for (name, text) in host::replaced_etc_files() {
        append_read_only_file(archive, &format!("etc/{name}"), text.as_bytes())?;
    }
    Ok(())
}

/// A colon before the last slash belongs to the registry's port, and is no tag.
fn has_tag(image: &str) -> bool {
    let last_part = image.rsplit('/').next().unwrap_or(image);
    last_part.contains([':', '@'])
}

/// How far the download of one layer of an image has come, in bytes.
struct LayerDownload {
    done: i64,
    total: i64,
}

impl LayerDownload {
    fn reported_by(step: &CreateImageInfo) -> Option<Self> {
        if step.status.as_deref() != Some("Downloading") {
            return None;
        }
        let detail = step.progress_detail.as_ref()?;
        Some(Self {
            done: detail.current?,
            total: detail.total?,
        })
    }
}
