//! Holds an agent's start back while its API limits it, or its subscription allows no call.

use std::time::Duration;

use anyhow::Result;
use gatework_core::engine::Event;
use gatework_core::record::Millis;
use gatework_sandbox::Stopped;
use tokio::time::Instant;

use super::process::AgentProcess;
use super::usage_limits::describe_limit;
use crate::environments::settings_hash;

/// The wait goes by the clock on the wall, which keeps running while a laptop sleeps.
const CLOCK_INTERVAL: Duration = Duration::from_secs(1);

impl AgentProcess<'_> {
    /// Returns how long it waited.
    pub(super) async fn wait_for_backoff(&self) -> Result<Duration> {
        let began = Instant::now();
        let backoff = &self.runner.services.backoff;
        if backoff.reason(&self.agent.name).is_some() {
            self.slot.give_up();
        }
        let waiting = backoff.wait(&self.agent.name);
        self.job
            .stop
            .run_until_cancelled(waiting)
            .await
            .ok_or(Stopped)?;
        Ok(began.elapsed())
    }

    pub(super) fn back_off(&self, began: Instant, why: &str) {
        let name = &self.agent.name;
        let pause = self.runner.services.backoff.slow_down(name, began, why);
        let pause =
            humantime::format_duration(Duration::from_secs(pause.as_secs_f64().ceil() as u64));
        self.tell(format!(
            "agent `{name}` backs off for {pause}, which uses no attempt: {why}"
        ));
    }

    pub(super) fn record_usage_limit(&self, until: Millis) {
        let settings = settings_hash(&self.submitter);
        self.runner
            .usage_limits
            .record(&self.agent.name, settings, until);
    }

    /// Returns once the agent may be called. It fails with `Stopped` if the engine is to call anew,
    /// since another agent can take over or a person has run the goal with other settings.
    pub(super) async fn wait_for_usage_limit(&self) -> Result<()> {
        let runner = self.runner;
        let name = &self.agent.name;
        let settings = settings_hash(&self.submitter);
        let Some(until) = runner.usage_limits.until(name, settings) else {
            return Ok(());
        };
        if self
            .handover
            .is_some_and(|handover| handover.known_limit != Some(until))
        {
            self.tell(format!(
                "{}; another agent may take over",
                describe_limit(name, until)
            ));
            let agent = name.clone();
            let event = Event::UsageLimited { agent, until };
            // The engine refuses an event only while the daemon stops or can't store.
            let _ = runner.scheduler.send_event(self.job.goal, event).await;
            return Err(Stopped.into());
        }

        self.tell(format!(
            "{}; waiting uses no attempt",
            describe_limit(name, until)
        ));
        self.slot.give_up();
        let node = self.order.charge.node.as_ref();
        let reasons = &runner.services.gates.wait_reasons;
        let wait = async {
            while let Some(until) = runner.usage_limits.until(name, settings) {
                if settings_hash(&runner.environments.of(self.job.goal)) != settings {
                    return Err(Stopped);
                }
                reasons.set(self.job.goal, node, Some(describe_limit(name, until)));
                tokio::time::sleep(CLOCK_INTERVAL).await;
            }
            Ok(())
        };
        let waited = self.job.stop.run_until_cancelled(wait).await;
        reasons.set(self.job.goal, node, None);
        // A person who cancels the goal and runs it again may have bought more.
        if waited.is_none() && !runner.stopping.is_cancelled() {
            runner.usage_limits.forget(name);
        }
        Ok(waited.ok_or(Stopped)??)
    }

    fn tell(&self, text: String) {
        self.log().title(&text);
        self.runner.scheduler.note(self.job.goal, text);
    }
}
