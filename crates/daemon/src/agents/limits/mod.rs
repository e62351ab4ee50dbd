//! Keeps each call of an agent within the user's `limits`, which hold across all of their daemons.

mod admission;
mod line;
mod ticket;
mod waiting;

use std::convert::Infallible;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use gatework_core::engine::Event;
use gatework_core::environment::Environment;
use gatework_core::pipeline::{Adapter, Agent, Limits, UserConfig};
use gatework_core::plan::Subject;
use gatework_core::sync::lock;
use gatework_sandbox::Stopped;
use gatework_sandbox::agent::SpendingLedger;
use tokio::sync::OwnedMutexGuard;

use super::AgentRunner;
use super::progress::POLL_INTERVAL;
use crate::blocking::blocking;
use crate::scheduler::JobContext;
pub use line::Lines;
use ticket::{LockedQueue, Ticket};

/// One call's right to run an agent. The call gives it up while the agent can't run anyway.
pub struct AgentSlot<'a> {
    runner: &'a AgentRunner,
    job: JobContext<'a>,
    subject: Subject,
    environment: Arc<Environment>,
    /// All the daemons that are under the same settings share this folder.
    folder: PathBuf,
    needs_allowance: bool,
    grant: Mutex<Option<Grant>>,
}

struct Grant {
    ticket: Ticket,
    /// The agent must stop by itself once its call has cost this many dollars.
    cost_ceiling: Option<f64>,
    #[expect(dead_code, reason = "it is only held")]
    stand_in_turn: Option<OwnedMutexGuard<()>>,
}

impl<'a> AgentSlot<'a> {
    /// Waits for a slot. Fails with `Stopped` if the job is stopped, or the day's limit is reached.
    pub async fn take(
        runner: &'a AgentRunner,
        job: JobContext<'a>,
        subject: Subject,
        agent: &Agent,
    ) -> Result<Self> {
        let environment = runner.environments.of(job.goal);
        let usual_folder = UserConfig::limits_folder(&environment);
        // Without a home that can be written, the daemons still share the folder of their sockets.
        let other_folder = runner.paths.socket.with_file_name("limits");
        let folder = blocking(move || {
            let usable = usual_folder.filter(|folder| LockedQueue::open(folder).is_ok());
            Ok(usable.unwrap_or(other_folder))
        });
        let slot = Self {
            runner,
            job,
            subject,
            environment,
            folder: folder.await?,
            needs_allowance: agent.adapter == Adapter::Claude && agent.price.is_none(),
            grant: Mutex::default(),
        };
        slot.take_again(0.0).await?;
        Ok(slot)
    }

    /// Makes sure that the agent may start now, and fails as `take` does. The call has cost `spent`.
    pub async fn renew(&self, spent: f64) -> Result<()> {
        if lock(&self.grant).is_none() {
            return self.take_again(spent).await;
        }
        if let Some(reason) = self.daily_limit_reached() {
            self.pause_goal(reason).await;
            return Err(Stopped.into());
        }
        Ok(())
    }

    /// Lets another agent run, until `renew` is called.
    pub fn give_up(&self) {
        drop(lock(&self.grant).take());
        self.runner.lines.freed.notify_waiters();
    }

    /// Returns what the call may have cost when its agent stops by itself, if it has to.
    pub fn cost_ceiling(&self) -> Option<f64> {
        lock(&self.grant).as_ref()?.cost_ceiling
    }

    /// Returns the file that keeps the slot taken for as long as a supervisor has it open.
    pub fn file_for_supervisor(&self) -> Result<File> {
        let grant = lock(&self.grant);
        grant
            .as_ref()
            .context("the agent has no slot")?
            .ticket
            .share()
    }

    pub fn ledger(&self) -> SpendingLedger {
        SpendingLedger::below(&self.folder)
    }

    pub fn has_daily_limit(&self) -> bool {
        self.read_limits()
            .is_ok_and(|limits| limits.usd_per_day.is_some())
    }

    /// Settings or a ledger that can't be read just now stop no agent that is at work already.
    pub fn daily_limit_reached(&self) -> Option<String> {
        let limits = self.read_limits().ok()?;
        limits.usd_per_day?;
        limits.daily_limit_reached(self.ledger().spent_today(&self.environment).ok()?)
    }

    /// Has the goal's agents stopped once the day's limit is reached. It acts one poll late, so that an
    /// agent which writes its cost as its last act is let exit.
    pub async fn watch_spending(&self) -> Infallible {
        let mut was_reached = false;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            match self.daily_limit_reached() {
                Some(reason) if was_reached => self.pause_goal(reason).await,
                reason => was_reached = reason.is_some(),
            }
        }
    }

    async fn take_again(&self, spent: f64) -> Result<()> {
        let mut grant = self.wait_for_grant().await?;
        grant.cost_ceiling = grant.cost_ceiling.map(|allowance| spent + allowance);
        *lock(&self.grant) = Some(grant);
        Ok(())
    }

    async fn pause_goal(&self, reason: String) {
        let event = Event::DailyLimitReached(reason);
        // The engine refuses an event only while the daemon stops or can't store.
        let _ = self.runner.scheduler.send_event(self.job.goal, event).await;
    }

    fn read_limits(&self) -> Result<Limits> {
        Ok(UserConfig::read(&self.environment)?.limits)
    }
}

impl Drop for AgentSlot<'_> {
    fn drop(&mut self) {
        self.give_up();
    }
}
