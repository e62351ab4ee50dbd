//! Puts a goal into the landing queue, and takes it out again.

use super::super::Refusal;
use super::super::step::GoalStep;
use super::admission::why_it_cannot_queue;
use super::round::Remedy;
use crate::record::{GoalId, GoalState, LeftOutOfQueue, QueueEntry, QueueLanding, QueuePlace};

pub enum QueueEvent {
    /// A goal that is queued already keeps its place.
    Join { place: QueuePlace, may_repair: bool },
    /// `evidence` is the id of the gate that gave the reason.
    Leave {
        reason: String,
        evidence: Option<String>,
    },
    /// The goal moves to this place at the back. The sender then begins a run.
    Repair { place: QueuePlace, remedy: Remedy },
    /// The goal fails a contract of this other one, which is about to land without it.
    Broke(GoalId),
    /// The base is about to move.
    Announce(QueueLanding),
}

impl GoalStep<'_> {
    pub fn apply_queue_event(&mut self, event: QueueEvent) -> Result<(), Refusal> {
        match event {
            QueueEvent::Join { place, may_repair } => self.join_queue(place, may_repair),
            QueueEvent::Leave { reason, evidence } => self.leave_queue(reason, evidence),
            QueueEvent::Repair { place, remedy } => self.queue_for_repair(place, remedy)?,
            QueueEvent::Broke(other) => {
                let broke = &mut self.queue_entry()?.broke;
                if !broke.contains(&other) {
                    broke.push(other);
                }
            }
            QueueEvent::Announce(landing) => self.queue_entry()?.landing = Some(landing),
        }
        Ok(())
    }

    /// A goal that can never land from the queue is left out at once.
    fn join_queue(&mut self, place: QueuePlace, may_repair: bool) {
        let record = &mut self.goal.record;
        if record.status.state == GoalState::Landed {
            return;
        }
        let left_out = record.left_out.take();
        let entry = record.queued.get_or_insert(QueueEntry {
            place,
            may_repair,
            repairs: 0,
            broke: left_out.map(|left| left.broke).unwrap_or_default(),
            landing: None,
        });
        entry.may_repair |= may_repair;
        if let Some(reason) = why_it_cannot_queue(record) {
            self.leave_queue(reason, None);
        }
    }

    pub fn leave_queue(&mut self, reason: String, evidence: Option<String>) {
        let record = &mut self.goal.record;
        if let Some(entry) = record.queued.take() {
            record.left_out = Some(LeftOutOfQueue {
                reason,
                evidence,
                run: record.run,
                broke: entry.broke,
            });
        }
    }

    fn queue_for_repair(&mut self, place: QueuePlace, remedy: Remedy) -> Result<(), Refusal> {
        self.queue_entry()?;
        if let Remedy::Objection { node, text } = remedy {
            self.send_back(&node, text)?;
        }
        let entry = self.queue_entry()?;
        entry.place = place;
        entry.repairs += 1;
        Ok(())
    }

    fn queue_entry(&mut self) -> Result<&mut QueueEntry, Refusal> {
        let record = &mut self.goal.record;
        let refusal = || Refusal(format!("{} is not in the landing queue", record.id));
        record.queued.as_mut().ok_or_else(refusal)
    }
}
