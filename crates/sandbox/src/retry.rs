//! Tries a sandbox's work again after a failure that may pass by itself.

use std::time::Duration;

use anyhow::{Result, bail};
use backon::Retryable;
use humantime::format_duration;

use crate::{SandboxRequest, Stopped, TaskContext, backends};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The time that one task may spend pausing between tries, over all the work that it retries.
pub struct RetryBudget {
    pauses: Pauses,
    task: TaskContext,
}

/// A failure that may pass by itself, such as the loss of a remote sandbox.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TransientError(pub String);

/// The same as `anyhow!`, for a [`TransientError`].
pub fn transient(message: impl Into<String>) -> anyhow::Error {
    TransientError(message.into()).into()
}

impl RetryBudget {
    /// The budget is the sandbox's `patience`.
    pub fn new(request: &SandboxRequest) -> Self {
        let limit = backends::patience(&request.spec);
        Self::with_limit(limit, request.task_context.clone())
    }

    fn with_limit(limit: Duration, task: TaskContext) -> Self {
        let pauses = Pauses {
            spent: Duration::ZERO,
            limit,
        };
        Self { pauses, task }
    }

    /// Does the work, and does it again after each [`TransientError`] until the budget is spent.
    ///
    /// Stopping the task cuts a pause short. It never drops the work, which may have a sandbox to
    /// remove.
    pub async fn retry<T, F>(&mut self, mut work: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let task = &self.task;
        let _end_wait = EndWaitOnDrop(task);

        let mut has_tried = false;
        let try_once = || {
            let was_stopped_in_pause = has_tried && task.stop.is_cancelled();
            has_tried = true;
            let work = work();
            async move {
                if was_stopped_in_pause {
                    bail!(Stopped);
                }
                work.await
            }
        };
        let stop = task.stop.clone();
        let pause_unless_stopped =
            move |pause| tokio::time::timeout(pause, stop.clone().cancelled_owned());

        let result = try_once
            .retry(&mut self.pauses)
            .sleep(pause_unless_stopped)
            .when(anyhow::Error::is::<TransientError>)
            .notify(|error, pause| {
                let pause = format_duration(pause);
                task.report_wait(format!(
                    "{error:#}; trying again in {pause}, which uses no attempt"
                ));
            })
            .await;
        match result {
            Err(error) if error.is::<TransientError>() => {
                let limit = format_duration(self.pauses.limit);
                bail!("{error:#}; it was tried again for {limit}, which is the `patience`")
            }
            result => result,
        }
    }

    /// The same as `retry` for work that has just failed, so it begins with a pause.
    pub async fn retry_after<T, F>(
        &mut self,
        failure: TransientError,
        mut work: impl FnMut() -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut first_failure = Some(failure);
        self.retry(|| {
            let failure = first_failure.take();
            let work = work();
            async move {
                match failure {
                    Some(failure) => Err(failure.into()),
                    None => work.await,
                }
            }
        })
        .await
    }
}

/// Each pause is twice as long as the last, up to a minute. The final one is cut to what is left of
/// the limit, so that the work is given exactly that long.
struct Pauses {
    spent: Duration,
    limit: Duration,
}

impl Iterator for Pauses {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        if self.spent >= self.limit {
            return None;
        }
        let pause = (self.spent + FIRST_PAUSE)
            .min(LONGEST_PAUSE)
            .min(self.limit - self.spent);
        self.spent += pause;
        Some(pause)
    }
}

/// Takes back the task's reason for waiting, however the work ends.
struct EndWaitOnDrop<'a>(&'a TaskContext);

impl Drop for EndWaitOnDrop<'_> {
    fn drop(&mut self) {
        self.0.end_wait();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use anyhow::anyhow;

    use super::*;

    const SHORT: Duration = Duration::from_millis(20);
    const LONG: Duration = Duration::from_secs(600);

    async fn fail() -> Result<()> {
        Err(transient("it was lost"))
    }

    #[test]
    fn pauses_double_up_to_a_minute_until_the_limit() {
        let pauses = Pauses {
            spent: Duration::ZERO,
            limit: Duration::from_secs(200),
        };
        let seconds: Vec<u64> = pauses.map(|pause| pause.as_secs()).collect();
        assert_eq!(seconds, [2, 4, 8, 16, 32, 60, 60, 18]);
    }

    #[tokio::test]
    async fn a_spent_budget_is_named_in_a_lasting_error() {
        let mut budget = RetryBudget::with_limit(SHORT, TaskContext::default());
        let error = budget.retry(fail).await.unwrap_err();
        assert_eq!(
            error.to_string(),
            "it was lost; it was tried again for 20ms, which is the `patience`"
        );
        assert!(!error.is::<TransientError>());
    }

    #[tokio::test]
    async fn a_lasting_error_is_returned_at_once() {
        let mut budget = RetryBudget::with_limit(LONG, TaskContext::default());
        let result: Result<()> = budget.retry(async || Err(anyhow!("refused"))).await;
        assert_eq!(result.unwrap_err().to_string(), "refused");
        assert_eq!(budget.pauses.spent, Duration::ZERO);
    }

    #[tokio::test]
    async fn the_reason_for_a_pause_is_shown_until_the_work_ends() {
        let reasons = Arc::new(Mutex::new(Vec::new()));
        let heard = reasons.clone();
        let task = TaskContext {
            listener: Some(Arc::new(move |reason| heard.lock().unwrap().push(reason))),
            ..TaskContext::default()
        };
        let failure = TransientError("it was lost".into());
        let mut budget = RetryBudget::with_limit(SHORT, task);
        budget.retry_after(failure, async || Ok(())).await.unwrap();
        let shown = "it was lost; trying again in 20ms, which uses no attempt";
        assert_eq!(*reasons.lock().unwrap(), [Some(shown.into()), None]);
    }

    #[tokio::test]
    async fn later_work_gets_only_what_is_left_of_the_budget() {
        let mut budget = RetryBudget::with_limit(SHORT, TaskContext::default());
        budget.retry(fail).await.unwrap_err();
        let failure = TransientError("it was lost again".into());
        let result = budget.retry_after(failure, async || Ok(())).await;
        assert!(result.unwrap_err().to_string().contains("`patience`"));
    }

    #[tokio::test]
    async fn stopping_the_task_ends_a_pause() {
        let task = TaskContext::default();
        let mut budget = RetryBudget::with_limit(LONG, task.clone());
        let stop_then_fail = || async {
            task.stop.cancel();
            fail().await
        };
        let result = tokio::time::timeout(FIRST_PAUSE / 2, budget.retry(stop_then_fail)).await;
        assert!(result.unwrap().unwrap_err().is::<Stopped>());
    }
}
