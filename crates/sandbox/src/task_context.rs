//! What a backend knows of the task that a sandbox serves: its name, how it is stopped, and who
//! hears why it waits.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub struct TaskContext {
    /// The names of the goal and the node.
    pub name: String,
    /// The longest that the task's commands may take together.
    pub time: Duration,
    /// Whether the sandbox's files will be saved as a layer.
    pub makes_layer: bool,
    pub stop: CancellationToken,
    /// This is called with the reason when the task has to wait, and with `None` when it goes on.
    pub listener: Option<Arc<dyn Fn(Option<String>) + Send + Sync>>,
}

/// The error of a task that was told to stop.
#[derive(Debug, thiserror::Error)]
#[error("stopped")]
pub struct Stopped;

impl TaskContext {
    /// Shows why the task waits, until `end_wait` is called.
    pub(crate) fn report_wait(&self, reason: String) {
        if let Some(listener) = &self.listener {
            listener(Some(reason));
        }
    }

    pub(crate) fn end_wait(&self) {
        if let Some(listener) = &self.listener {
            listener(None);
        }
    }

    /// Does the work, or drops it and fails with [`Stopped`] as soon as the task is stopped.
    pub(crate) async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.stop.run_until_cancelled(work).await.ok_or(Stopped)?
    }
}
