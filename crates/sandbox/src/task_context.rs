//! Whose a sandbox is, and how its work bears with trouble that may pass.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::SandboxRequest;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The work was told to stop.
#[derive(Debug, thiserror::Error)]
#[error("stopped")]
pub struct Stopped;

/// Trouble that may pass by itself, such as an evicted pod.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TransientError(pub String);

#[derive(Clone, Default)]
pub struct TaskContext {
    /// The goal and the node.
    pub name: String,
    /// The longest that its commands may take.
    pub time: Duration,
    /// Whether its files are to be kept as a layer.
    pub makes_layer: bool,
    pub stop: CancellationToken,
    /// Is told why the work waits, and with None that it waits no more.
    pub listener: Option<Arc<dyn Fn(Option<String>) + Send + Sync>>,
}

/// Ends any holdup, however the work ends.
struct UnderWay<'a>(&'a TaskContext);

impl TaskContext {
    /// It is shown until a pod is ready, or the work has ended.
    pub(super) fn hold_up(&self, why: String) {
        self.listener
            .iter()
            .for_each(|tell| tell(Some(why.clone())));
    }

    pub(super) fn go_on(&self) {
        self.listener.iter().for_each(|tell| tell(None));
    }

    pub(super) async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.stop.run_until_cancelled(work).await.ok_or(Stopped)?
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.go_on();
    }
}

/// How long one piece of work has paused for its setbacks.
#[derive(Default)]
pub struct RetryBudget(Duration);

impl RetryBudget {
    /// Does the work again after each setback.
    pub async fn outlast<T, F: Future<Output = Result<T>>>(
        &mut self,
        request: &SandboxRequest,
        work: impl Fn() -> F,
    ) -> Result<T> {
        let _under_way = UnderWay(&request.task_context);
        loop {
            match work().await {
                Err(error) => self.bear(request, error).await?,
                done => return done,
            }
        }
    }

    /// The same, for work that has just had a setback.
    pub async fn resume<T, F: Future<Output = Result<T>>>(
        &mut self,
        request: &SandboxRequest,
        setback: TransientError,
        work: impl Fn() -> F,
    ) -> Result<T> {
        let _under_way = UnderWay(&request.task_context);
        self.bear(request, setback.into()).await?;
        self.outlast(request, work).await
    }

    /// Pauses after a setback, twice as long each time. Any other error is handed back, and so is
    /// one setback too many.
    async fn bear(&mut self, request: &SandboxRequest, error: anyhow::Error) -> Result<()> {
        let limit = request.spec.kubernetes.patience;
        if !error.is::<TransientError>() {
            return Err(error);
        }
        if self.0 >= limit {
            let limit = humantime::format_duration(limit);
            anyhow::bail!("{error:#}; it was tried again for {limit}, which is the `patience`");
        }
        let pause = (self.0 + FIRST_PAUSE)
            .min(LONGEST_PAUSE)
            .min(limit - self.0);
        self.0 += pause;
        let shown = humantime::format_duration(pause);
        request.task_context.hold_up(format!(
            "{error:#}; trying again in {shown}, which uses no attempt"
        ));
        Ok(request
            .task_context
            .stop
            .run_until_cancelled(tokio::time::sleep(pause))
            .await
            .ok_or(Stopped)?)
    }
}
