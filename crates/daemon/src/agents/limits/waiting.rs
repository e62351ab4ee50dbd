//! Waits until the user's limits let a call start, and shows why it waits.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use gatework_core::pipeline::Limits;
use gatework_core::sync::lock;
use gatework_sandbox::Stopped;
use tokio::time::{Instant, sleep};

use super::admission::{Admission, Demand};
use super::line::Line;
use super::ticket::{LockedQueue, Ticket};
use super::{AgentSlot, Grant};
use crate::blocking::blocking;

/// The first in line looks this often whether another daemon has freed a slot, or the settings differ.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A shorter wait than this is not shown.
const SHOW_INTERVAL: Duration = Duration::from_millis(200);
/// A lock that no agent holds is most often held by a gate, which is given this long to end.
const PATIENCE_FOR_GATE: Duration = Duration::from_secs(10);

/// What one look at the shared queue came to.
struct Look {
    ticket: Ticket,
    admission: Admission,
}

impl AgentSlot<'_> {
    pub(super) async fn wait_for_grant(&self) -> Result<Grant> {
        let line = self.runner.lines.line_for(&self.folder);
        let granted = tokio::select! {
            granted = self.wait_in_line(&line) => granted,
            granted = self.stand_in() => granted,
            never = self.show_wait(&line) => match never {},
            () = self.job.stop.cancelled() => Err(Stopped.into()),
        };
        self.set_reason(None);
        granted
    }

    async fn wait_in_line(&self, line: &Line) -> Result<Grant> {
        let lines = &self.runner.lines;
        let _first_of_goal = lines.goals.take(self.job.goal.as_str()).await;
        let mut last_read = line.front.lock().await;
        let mut limits = match *last_read {
            Some(limits) => limits,
            None => self.read_limits()?,
        };
        let mut ticket = None;
        loop {
            // A file that is being saved may be empty or broken for a moment. So new limits count once
            // they are read twice, and the old ones hold until then.
            let read = self.read_limits().unwrap_or(limits);
            if last_read.replace(read).is_some_and(|last| last != read) {
                sleep(POLL_INTERVAL).await;
                continue;
            }
            limits = read;
            let freed = lines.freed.notified();
            let look = self.look(ticket.take(), limits, false).await?;
            let Admission::Wait(reason) = look.admission else {
                return self.grant(look).await;
            };
            ticket = Some(look.ticket);
            *lock(&line.obstacle) = Some(reason);
            let _ = tokio::time::timeout(POLL_INTERVAL, freed).await;
        }
    }

    /// An agent that waits on the board for a lock keeps its slot. If the lock's holder needs a slot to
    /// go on, neither would ever end. So this call then runs in the waiting agent's place.
    async fn stand_in(&self) -> Result<Grant> {
        let turn = loop {
            let name = self.wait_until_needed().await;
            // The holder has a place of its own, so that it never waits for another stand-in.
            let place = format!("{} {name}", self.own_locks().contains(&name));
            let turn = self.runner.lines.stand_ins.take(&place).await;
            // The agent may have got its lock while another call stood in for it.
            let awaited = self.runner.services.board.awaited_locks();
            if awaited.iter().any(|lock| lock.name == name) {
                break turn;
            }
        };
        let look = self.look(None, self.read_limits()?, true).await?;
        Ok(Grant {
            stand_in_turn: Some(turn),
            ..self.grant(look).await?
        })
    }

    fn own_locks(&self) -> &[String] {
        let node = self.subject.node();
        node.map_or(&[], |node| &self.job.plan.nodes[node].locks)
    }

    /// Returns the name of a lock that an agent waits for, and that this call keeps from being freed.
    async fn wait_until_needed(&self) -> String {
        let nodes = &self.job.plan.nodes;
        let own_locks = self.own_locks();
        let mut last_unblocked = Instant::now();
        loop {
            let awaited = self.runner.services.board.awaited_locks();
            if let Some(own) = awaited.iter().find(|it| own_locks.contains(&it.name)) {
                return own.name.clone();
            }
            // Another node of the goal may hold the lock between two of its calls, and wait for this
            // call to make room in the goal's `concurrency`.
            let of_goal = awaited.iter().find(|it| {
                it.is_held_by_no_agent && nodes.iter().any(|node| node.locks.contains(&it.name))
            });
            match of_goal {
                Some(lock) if last_unblocked.elapsed() >= PATIENCE_FOR_GATE => {
                    return lock.name.clone();
                }
                Some(_) => {}
                None => last_unblocked = Instant::now(),
            }
            sleep(SHOW_INTERVAL).await;
        }
    }

    /// Joins the shared queue unless there is a ticket already.
    async fn look(
        &self,
        ticket: Option<Ticket>,
        limits: Limits,
        is_stand_in: bool,
    ) -> Result<Look> {
        let folder = self.folder.clone();
        let ledger = self.ledger();
        let environment = self.environment.clone();
        let needs_allowance = self.needs_allowance;
        blocking(move || {
            let queue = LockedQueue::open(&folder)?;
            let ticket = ticket.map_or_else(|| queue.join(), Ok)?;
            // An agent's cost is entered before its promise ends, so in this order none is missed.
            let promised = queue.promised();
            let spent_today = match limits.usd_per_day {
                Some(_) => ledger.spent_today(&environment)?,
                None => 0.0,
            };
            let demand = Demand {
                ahead: queue.count_ahead_of(&ticket),
                spent_today,
                promised,
                needs_allowance,
                is_stand_in,
            };
            let admission = Admission::decide(&limits, &demand);
            if let Admission::Start {
                allowance: Some(usd),
            } = admission
            {
                queue.promise(&ticket, usd)?;
            }
            Ok(Look { ticket, admission })
        })
        .await
    }

    async fn grant(&self, look: Look) -> Result<Grant> {
        match look.admission {
            Admission::Start { allowance } => Ok(Grant {
                ticket: look.ticket,
                cost_ceiling: allowance,
                stand_in_turn: None,
            }),
            Admission::Wait(reason) | Admission::Refuse(reason) => {
                self.pause_goal(reason).await;
                Err(Stopped.into())
            }
        }
    }

    async fn show_wait(&self, line: &Line) -> Infallible {
        let mut has_told = false;
        loop {
            sleep(SHOW_INTERVAL).await;
            let Some(reason) = lock(&line.obstacle).clone() else {
                continue;
            };
            if !has_told {
                has_told = true;
                let node = self.job.plan.name_of(self.subject);
                let whose = node.map_or("the assembly", |name| name.as_str());
                let text = format!("{whose} {reason}");
                self.runner.scheduler.note(self.job.goal, text);
            }
            self.set_reason(Some(reason));
        }
    }

    fn set_reason(&self, reason: Option<String>) {
        let node = self.job.plan.name_of(self.subject);
        let reasons = &self.runner.services.slot_waits;
        reasons.set(self.job.goal, node, reason);
    }
}
