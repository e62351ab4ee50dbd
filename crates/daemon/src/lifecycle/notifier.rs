//! Runs a pipeline's `notify` command once a goal has paused or ended.
//!
//! That a notice is due is stored with the goal, so a daemon that dies first leaves it to the next one.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use gatework_core::engine::Event;
use gatework_core::record::{GoalId, GoalRecord, GoalState};
use gatework_core::sync::lock;
use gatework_core::text::last_words;
use gatework_sandbox::keyed_mutex::KeyedMutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use tokio_util::task::TaskTracker;

use crate::environments::Environments;
use crate::queries::Queries;
use crate::report::Summary;
use crate::scheduler::SchedulerHandle;
use crate::{Project, RequestError};

const LONGEST_WAIT_BEFORE_STOP: Duration = Duration::from_secs(20);
const WAIT_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The note about a failed command quotes from this much of the end of its output.
const OUTPUT_TAIL_BYTES: usize = 1024;

pub struct Notifier {
    project: Arc<Project>,
    environments: Arc<Environments>,
    scheduler: SchedulerHandle,
    queries: Arc<Queries>,
    chores: TaskTracker,
    /// For each goal, the number of its last notice that is under way.
    under_way: Mutex<HashMap<GoalId, u32>>,
    /// These keep each goal's notices in order.
    turns: KeyedMutex,
}

impl Notifier {
    pub fn new(
        project: Arc<Project>,
        environments: Arc<Environments>,
        scheduler: SchedulerHandle,
        queries: Arc<Queries>,
        chores: TaskTracker,
    ) -> Self {
        Self {
            project,
            environments,
            scheduler,
            queries,
            chores,
            under_way: Mutex::default(),
            turns: KeyedMutex::new(),
        }
    }

    /// The goal's summary is taken before this returns, so that it is of the moment that it tells of.
    /// The command runs afterwards.
    pub async fn notify_if_due(self: &Arc<Self>, goal: &GoalRecord) {
        let notice = goal.notices;
        if notice == goal.notified || self.chores.is_closed() {
            return;
        }
        let earlier = lock(&self.under_way).insert(goal.id.clone(), notice);
        if earlier == Some(notice) {
            return;
        }
        let summary = self.queries.stored_summary(&goal.id).await;
        self.chores
            .spawn(self.clone().deliver(goal.id.clone(), notice, summary));
    }

    /// A daemon that is asked to stop waits for this, since a command may itself ask it for something.
    pub async fn until_delivered(&self) {
        let deadline = Instant::now() + LONGEST_WAIT_BEFORE_STOP;
        while !lock(&self.under_way).is_empty() && Instant::now() < deadline {
            tokio::time::sleep(WAIT_POLL_INTERVAL).await;
        }
    }

    async fn deliver(
        self: Arc<Self>,
        id: GoalId,
        notice: u32,
        summary: Result<Summary, RequestError>,
    ) {
        let _turn = self.turns.take(id.as_str()).await;
        let result = match summary {
            Ok(summary) => self.run_command(&id, &summary).await,
            Err(error) => Err(error.into()),
        };
        if let Err(error) = result {
            self.scheduler
                .note(&id, format!("`notify` failed: {error:#}"));
        }
        if self
            .scheduler
            .send_event(&id, Event::Notified(notice))
            .await
            .is_ok()
        {
            let mut under_way = lock(&self.under_way);
            if under_way.get(&id) == Some(&notice) {
                under_way.remove(&id);
            }
        }
    }

    async fn run_command(&self, id: &GoalId, summary: &Summary) -> Result<()> {
        let goal = self.project.goal(id).await?;
        let plan = self.project.plan_of(&goal).await?;
        let notify = match &plan.notify {
            Some(notify) if summary.state != GoalState::Running => notify,
            _ => return Ok(()),
        };
        // These are files and not pipes, since the command needn't read its input, and may leave a
        // process behind.
        let mut input = tempfile::tempfile()?;
        let output = tempfile::tempfile()?;
        writeln!(input, "{}", serde_json::to_string(summary)?)?;
        input.rewind()?;

        let argv = notify.run.argv();
        let mut child = Command::new(&argv[0])
            .args(&argv[1..])
            .current_dir(self.project.root_of(&goal.origin))
            .env_clear()
            .envs(&*self.environments.of(id))
            .env("GATEWORK_GOAL", id.as_str())
            .env("GATEWORK_GOAL_STATE", summary.state.name())
            .stdin(input)
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("can't start `{}`", argv[0]))?;
        let Ok(status) = tokio::time::timeout(notify.timeout, child.wait()).await else {
            kill_group_of(&child);
            bail!(
                "it timed out after {}",
                humantime::format_duration(notify.timeout)
            );
        };
        let status = status?;
        if !status.success() {
            let printed = self
                .environments
                .secrets(id, &plan)
                .mask(&read_tail(&output)?);
            bail!("{status} ({})", last_words(&printed));
        }
        Ok(())
    }
}

fn kill_group_of(child: &Child) {
    if let Some(group) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        // The group may have ended by itself just now.
        let _ = kill_process_group(group, Signal::KILL);
    }
}

fn read_tail(file: &File) -> Result<String> {
    let mut tail = vec![0; OUTPUT_TAIL_BYTES];
    let start = file
        .metadata()?
        .len()
        .saturating_sub(OUTPUT_TAIL_BYTES as u64);
    let length = file.read_at(&mut tail, start)?;
    Ok(String::from_utf8_lossy(&tail[..length]).into())
}
