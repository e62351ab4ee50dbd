//! The way to the memory. An agent asks its daemon, which knows who it is; a person opens it directly.

use std::io::Write;
use std::sync::Arc;

use anyhow::Context;
use hyper::Method;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::OnceCell;

use super::{Door, payload};
use crate::agent::CALL_VARIABLE;
use crate::api::{ErrorKind, Failure};
use crate::daemon::Problem;
use crate::environment::own_environment;
use crate::memory::{self, Memory, Mind, Model, Reply, Request, Source, Voice};
use crate::text::clean_line;

/// Entries that are embedded between two commits.
const STRIDE: u32 = 256;

#[derive(Default)]
pub struct Recollection {
    memory: OnceCell<Arc<Memory>>,
    model: OnceCell<Option<Arc<Model>>>,
}

impl Recollection {
    pub async fn ask(&self, request: Request) -> Result<Reply, Failure> {
        if let Some(door) = Door::of_agent(None) {
            return door
                .json(
                    Method::POST,
                    "/memory",
                    "",
                    payload(serde_json::to_vec(&request).context("can't write the request")?),
                )
                .await;
        }
        let request = request.checked(&Default::default()).map_err(Problem::from)?;
        let mind = match request {
            Request::Search { .. } | Request::Add { .. } => self.mind().await?,
            _ => Mind { memory: self.memory().await?, model: None },
        };
        Ok(mind.act(&Voice::default(), request).await.map_err(Problem::from)?)
    }

    pub async fn memory(&self) -> Result<Arc<Memory>, Failure> {
        if std::env::var_os(CALL_VARIABLE).is_some() {
            return Err(Failure::new(
                ErrorKind::Forbidden,
                "only a person can do that with the memory",
            ));
        }
        let open = async || {
            anyhow::Ok(Arc::new(Memory::create(&memory::location(&own_environment())?).await?))
        };
        Ok(self.memory.get_or_try_init(open).await?.clone())
    }

    /// With the model, downloaded if need be, and every entry embedded.
    pub async fn mind(&self) -> Result<Mind, Failure> {
        let load = async || {
            let loaded =
                tokio::task::spawn_blocking(model).await.unwrap_or_else(|error| Err(error.into()));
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
        let mind = Mind {
            memory: self.memory().await?,
            model: self.model.get_or_init(load).await.clone(),
        };
        let mut left = mind.unembedded().await?;
        let bar = (left > u64::from(STRIDE))
            .then(|| bar(left, "Embedding {pos} of {len} entries {wide_bar} {eta}"));
        while left > 0 {
            let done = mind.embed(STRIDE).await?;
            bar.iter().for_each(|bar| bar.inc(done));
            left = if done == 0 { 0 } else { left.saturating_sub(done) };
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
    match Source::of(&environment) {
        Source::None(why) => anyhow::bail!(why),
        Source::Folder(folder) => Model::load(&folder),
        Source::Hub(folder) => {
            let bar =
                bar(Source::BYTES, "Downloading the model {wide_bar} {bytes} of {total_bytes}");
            let downloaded = Source::download(&folder, &environment, &|bytes| bar.inc(bytes));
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
