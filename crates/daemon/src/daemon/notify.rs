//! Runs a pipeline's `notify` once a goal has paused or ended. That it is due is stored with the
//! goal, so a daemon that dies first leaves it to the next one.

use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process_group};

use super::Daemon;
use crate::report::Summary;
use gatework_core::engine::Event;
use gatework_core::pipeline::Notify;
use gatework_core::record::{GoalId, GoalRecord, GoalState};
use gatework_core::sync::lock;
use gatework_core::text::last_words;

impl Daemon {
    /// The goal's JSON is taken before this returns, so that it is of the moment that it tells of.
    pub(super) async fn notify_if_due(self: &Arc<Self>, goal: &GoalRecord) {
        let (id, notice) = (goal.id.clone(), goal.notices);
        if notice == goal.notified
            || self.chores.is_closed()
            || lock(&self.notices).insert(id.clone(), notice) == Some(notice)
        {
            return;
        }
        let (daemon, summary) = (self.clone(), self.stored_summary(&id).await);
        self.chores.spawn(async move {
            // One goal's notices come in order.
            let _turn = daemon.turns.take(&format!("notify {id}")).await;
            let deliver = async { daemon.deliver(&id, summary?).await };
            if let Err(error) = deliver.await {
                daemon.note(&id, format!("`notify` failed: {error:#}"));
            }
            if daemon.tell(&id, Event::Notified(notice)).await.is_ok() {
                lock(&daemon.notices).retain(|goal, last| (goal, *last) != (&id, notice));
            }
        });
    }

    /// For a daemon that is to stop, since such a command may itself ask the daemon for something.
    pub async fn until_notified(&self) {
        let deadline = Instant::now() + Duration::from_secs(20);
        while !lock(&self.notices).is_empty() && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    async fn deliver(&self, id: &GoalId, summary: Summary) -> Result<()> {
        let (goal, plan) = self.current_plan(id).await?;
        let Some(Notify { run, timeout }) = plan
            .notify
            .as_ref()
            .filter(|_| summary.state != GoalState::Running)
        else {
            return Ok(());
        };
        // Files, not pipes: the command needn't read its input, and may leave a process behind.
        let (mut input, output) = (tempfile::tempfile()?, tempfile::tempfile()?);
        writeln!(input, "{}", serde_json::to_string(&summary)?)?;
        input.rewind()?;
        let argv = run.argv();
        let mut command = tokio::process::Command::new(&argv[0]);
        command
            .args(&argv[1..])
            .current_dir(self.project.root(&goal.origin))
            .env_clear()
            .envs(&*self.environment(id));
        command.envs([
            ("GATEWORK_GOAL", id.as_str()),
            ("GATEWORK_GOAL_STATE", summary.state.name()),
        ]);
        command
            .stdin(input)
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .process_group(0)
            .kill_on_drop(true);
        let mut child = command
            .spawn()
            .with_context(|| format!("can't start `{}`", argv[0]))?;
        let Ok(status) = tokio::time::timeout(*timeout, child.wait()).await else {
            if let Some(group) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
                let _ = kill_process_group(group, Signal::KILL);
            }
            bail!(
                "it timed out after {}",
                humantime::format_duration(*timeout)
            );
        };
        let status = status?;
        if !status.success() {
            let mut tail = vec![0; 1024];
            let read = output.read_at(&mut tail, output.metadata()?.len().saturating_sub(1024))?;
            let said = self
                .secrets(id, &plan)
                .mask(&String::from_utf8_lossy(&tail[..read]));
            bail!("{status} ({})", last_words(&said));
        }
        Ok(())
    }
}
