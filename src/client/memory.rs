//! The way to the memory. An agent asks its daemon, which knows who it is; a person opens it directly.

use std::io::Write;
use std::sync::Arc;

use anyhow::Context;
use hyper::Method;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::OnceCell;

use super::{BoardConnection, payload};
use gatework_core::environment::own_environment;
use gatework_core::text::clean_line;
use gatework_daemon::api::{ErrorKind, Failure};
use gatework_daemon::daemon::RequestError;
use gatework_memory::{
    self as memory, Memory, MemoryAuthor, MemoryReply, MemoryRequest, MemoryWithModel, Model,
    ModelSource,
};
use gatework_sandbox::agent::CALL_VARIABLE;

/// Entries that are embedded between two commits.
const STRIDE: u32 = 256;

#[derive(Default)]
pub struct MemoryClient {
    memory: OnceCell<Arc<Memory>>,
    model: OnceCell<Option<Arc<Model>>>,
}

impl MemoryClient {
    pub async fn ask(&self, request: MemoryRequest) -> Result<MemoryReply, Failure> {
        if let Some(door) = BoardConnection::of_agent(None) {
            return door
                .json(
                    Method::POST,
                    "/memory",
                    "",
                    payload(serde_json::to_vec(&request).context("can't write the request")?),
                )
                .await;
        }
        let request = request
            .checked(&Default::default())
            .map_err(RequestError::from)?;
        let mind = match request {
            MemoryRequest::Search { .. } | MemoryRequest::Add { .. } => self.mind().await?,
            _ => MemoryWithModel {
                memory: self.memory().await?,
                model: None,
            },
        };
        Ok(mind
            .act(&MemoryAuthor::default(), request)
            .await
            .map_err(RequestError::from)?)
    }

    pub async fn memory(&self) -> Result<Arc<Memory>, Failure> {
        if std::env::var_os(CALL_VARIABLE).is_some() {
            return Err(Failure::new(
                ErrorKind::Forbidden,
                "only a person can do that with the memory",
            ));
        }
        let open = async || {
            anyhow::Ok(Arc::new(
                Memory::create(&memory::location(&own_environment())?).await?,
            ))
        };
        Ok(self.memory.get_or_try_init(open).await?.clone())
    }

    /// With the model, downloaded if need be, and every entry embedded.
    pub async fn mind(&self) -> Result<MemoryWithModel, Failure> {
        let load = async || {
            let loaded = tokio::task::spawn_blocking(model)
                .await
                .unwrap_or_else(|error| Err(error.into()));
            loaded
                .inspect_err(|error| {
                    let _ = writeln!(
                        std::io::stderr(),
                        "Going by words alone: {}.",
                        clean_line(&format!("{error:#}"))
                    );
                })
                .ok()
                .map(Arc::new)
        };
        let mind = MemoryWithModel {
            memory: self.memory().await?,
            model: self.model.get_or_init(load).await.clone(),
        };
        let mut left = mind.unembedded().await?;
        let bar = (left > u64::from(STRIDE))
            .then(|| bar(left, "Embedding {pos} of {len} entries {wide_bar} {eta}"));
        while left > 0 {
            let done = mind.embed(STRIDE).await?;
            bar.iter().for_each(|bar| bar.inc(done));
            left = if done == 0 {
                0
            } else {
                left.saturating_sub(done)
            };
        }
        bar.iter().for_each(ProgressBar::finish_and_clear);
        Ok(mind)
    }

    pub async fn close(&self) {
        if let Some(memory) = self.memory.get() {
            memory.close().await;
        }
    }
}

fn model() -> anyhow::Result<Model> {
    let environment = own_environment();
    match ModelSource::of(&environment) {
        ModelSource::None(why) => anyhow::bail!(why),
        ModelSource::Folder(folder) => Model::load(&folder),
        ModelSource::Hub(folder) => {
            let bar = bar(
                ModelSource::BYTES,
                "Downloading the model {wide_bar} {bytes} of {total_bytes}",
            );
            let downloaded = ModelSource::download(&folder, &environment, &|bytes| bar.inc(bytes));
            bar.finish_and_clear();
            downloaded.and_then(|()| Model::load(&folder))
        }
    }
}

fn bar(length: u64, template: &str) -> ProgressBar {
    ProgressBar::new(length).with_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    )
}
