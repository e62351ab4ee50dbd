//! Puts a goal into the landing queue, and takes it out again.

use std::collections::BTreeSet;

use super::super::Refusal;
use super::super::step::GoalStep;
use super::admission::why_it_cannot_queue;
use super::round::Remedy;
use crate::record::{
    GoalId, GoalRecord, GoalState, LeftOutOfQueue, QueueEntry, QueueLanding, QueuePlace,
};

pub enum QueueEvent {
    Join(QueueJoin),
    /// `evidence` is the id of the gate that gave the reason.
    Leave {
        reason: String,
        evidence: Option<String>,
    },
    /// The goal moves to this place at the back. The sender then begins a run.
    Repair {
        place: QueuePlace,
        remedy: Remedy,
    },
    /// The goal fails a contract of this other one, which is about to land without it.
    Broke(GoalId),
    /// The base is about to move.
    Announce(QueueLanding),
}

/// What one command asks for one of its goals.
pub struct QueueJoin {
    /// A goal that is queued already keeps its place.
    place: QueuePlace,
    may_repair: bool,
    companions: BTreeSet<GoalId>,
}

impl QueueJoin {
    /// Takes the goals of one command in their order. `request` is that command's number.
    pub fn of_request(
        goals: &[&GoalRecord],
        request: u64,
        may_repair: bool,
    ) -> Vec<(GoalId, Self)> {
        let join_of = |(position, goal): (usize, &&GoalRecord)| {
            let companions = goals.iter().filter(|other| {
                other.id != goal.id
                    && other.origin.base_ref == goal.origin.base_ref
                    && other.status.state != GoalState::Landed
            });
            let join = Self {
                place: QueuePlace { request, position },
                may_repair,
                companions: companions.map(|other| other.id.clone()).collect(),
            };
            (goal.id.clone(), join)
        };
        goals.iter().enumerate().map(join_of).collect()
    }

    /// A goal that can never land from the queue is left out at once.
    pub(in crate::engine) fn apply(self, record: &mut GoalRecord) {
        if record.status.state == GoalState::Landed {
            return;
        }
        let left_out = record.left_out.take();
        let entry = record.queued.get_or_insert(QueueEntry {
            place: self.place,
            may_repair: false,
            repairs: 0,
            broke: left_out.map(|left| left.broke).unwrap_or_default(),
            companions: BTreeSet::new(),
            landing: None,
        });
        entry.may_repair |= self.may_repair;
        entry.companions.extend(self.companions);
        if let Some(reason) = why_it_cannot_queue(record) {
            leave_queue(record, reason, None);
        }
    }
}

impl GoalStep<'_> {
    pub fn apply_queue_event(&mut self, event: QueueEvent) -> Result<(), Refusal> {
        match event {
            QueueEvent::Join(join) => join.apply(&mut self.goal.record),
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

    pub fn leave_queue(&mut self, reason: String, evidence: Option<String>) {
        leave_queue(&mut self.goal.record, reason, evidence);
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

fn leave_queue(record: &mut GoalRecord, reason: String, evidence: Option<String>) {
    if let Some(entry) = record.queued.take() {
        record.left_out = Some(LeftOutOfQueue {
            reason,
            evidence,
            run: record.run,
            broke: entry.broke,
        });
    }
}
