//! Sends requests to the memory. An agent asks its daemon, which knows who the agent is. A person
//! opens the memory directly.

use std::io::Write;
use std::sync::Arc;

use gatework_core::environment::own_environment;
use gatework_core::text::clean_line;
use gatework_daemon::RequestError;
use gatework_daemon::wire::{ErrorKind, Failure};
use gatework_memory::{
    self as memory, Memory, MemoryAuthor, MemoryReply, MemoryRequest, MemoryWithModel, Model,
    ModelSource,
};
use hyper::Method;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::OnceCell;

use super::connection::json_body;
use super::{BoardConnection, is_agent};

/// This many entries are embedded in one transaction.
const EMBEDDING_BATCH: u32 = 256;

/// Opens the memory and loads the embedding model when each is first needed.
#[derive(Default)]
pub struct MemoryClient {
    memory: OnceCell<Arc<Memory>>,
    model: OnceCell<Option<Arc<Model>>>,
}

impl MemoryClient {
    pub async fn ask(&self, request: MemoryRequest) -> Result<MemoryReply, Failure> {
        if let Some(agent) = BoardConnection::of_agent() {
            let body = json_body(&request)?;
            return agent.send_for_json(Method::POST, "/memory", "", body).await;
        }
        let request = request
            .checked(&Default::default())
            .map_err(RequestError::from)?;
        let memory = match request {
            MemoryRequest::Search { .. } | MemoryRequest::Add { .. } => {
                self.open_with_model().await?
            }
            _ => MemoryWithModel::for_person(self.open().await?, None),
        };
        let reply = memory.act(&MemoryAuthor::default(), request).await;
        Ok(reply.map_err(RequestError::from)?)
    }

    /// Opens the memory directly, which only a person may do.
    pub async fn open(&self) -> Result<Arc<Memory>, Failure> {
        if is_agent() {
            return Err(Failure::new(
                ErrorKind::Forbidden,
                "only a person can do that with the memory",
            ));
        }
        let create = async || {
            let file = memory::location(&own_environment())?;
            anyhow::Ok(Arc::new(Memory::create(&file).await?))
        };
        Ok(self.memory.get_or_try_init(create).await?.clone())
    }

    /// Opens the memory, loads or downloads the model, and embeds the entries that have no vector.
    pub async fn open_with_model(&self) -> Result<MemoryWithModel, Failure> {
        let memory = self.open().await?;
        let model = self.model.get_or_init(load_model_or_warn).await.clone();
        let memory = MemoryWithModel::for_person(memory, model);
        embed_all(&memory).await?;
        Ok(memory)
    }

    pub async fn close(&self) {
        if let Some(memory) = self.memory.get() {
            memory.close().await;
        }
    }
}

async fn embed_all(memory: &MemoryWithModel) -> Result<(), Failure> {
    let mut remaining = memory.unembedded().await?;
    let bar = if remaining > u64::from(EMBEDDING_BATCH) {
        progress_bar(
            remaining,
            "Embedding {pos} of {len} entries {wide_bar} {eta}",
        )
    } else {
        ProgressBar::hidden()
    };
    while remaining > 0 {
        let embedded = memory.embed(EMBEDDING_BATCH).await?;
        if embedded == 0 {
            break;
        }
        bar.inc(embedded);
        remaining = remaining.saturating_sub(embedded);
    }
    bar.finish_and_clear();
    Ok(())
}

/// A model that can't be loaded is no error, since the memory can still be searched by words.
async fn load_model_or_warn() -> Option<Arc<Model>> {
    let loaded = tokio::task::spawn_blocking(load_model)
        .await
        .unwrap_or_else(|error| Err(error.into()));
    match loaded {
        Ok(model) => Some(Arc::new(model)),
        Err(error) => {
            let reason = clean_line(&format!("{error:#}"));
            let _ = writeln!(std::io::stderr(), "Going by words alone: {reason}.");
            None
        }
    }
}

fn load_model() -> anyhow::Result<Model> {
    let environment = own_environment();
    match ModelSource::of(&environment) {
        ModelSource::None(reason) => anyhow::bail!(reason),
        ModelSource::Folder(folder) => Model::load(&folder),
        ModelSource::Hub(folder) => {
            let bar = progress_bar(
                ModelSource::BYTES,
                "Downloading the model {wide_bar} {bytes} of {total_bytes}",
            );
            let downloaded = ModelSource::download(&folder, &environment, &|bytes| bar.inc(bytes));
            bar.finish_and_clear();
            downloaded?;
            Model::load(&folder)
        }
    }
}

fn progress_bar(length: u64, template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length).with_style(style)
}
