//! Applies the parts of the board that bear on scheduling: decisions, expired entries and questions.

use super::step::{GoalStep, Wait};
use crate::record::{
    Attempt, BindingDecisions, Cause, Decision, NodeName, NodeState, Outdated, Status,
};

/// In one run, a node's new decisions may send other nodes back to work this many times.
const MAX_DECISION_RESTARTS: u32 = 5;

/// Something that a person has done on the board.
pub enum PersonAction {
    /// The person has made this decision for this key.
    Decide(String, Decision),
    /// The person has expired the fetched entry with this id.
    Expire(u32),
    /// The person has answered each of these nodes, up to its question with this id.
    Answer(Vec<(NodeName, u32)>),
}

/// Counts how often one node's decisions have sent other nodes back to work in one run.
#[derive(Default)]
pub(super) struct DecisionRestarts {
    run: u32,
    count: u32,
}

impl DecisionRestarts {
    /// Returns the new count.
    fn add_one(&mut self, run: u32) -> u32 {
        if self.run != run {
            *self = Self { run, count: 0 };
        }
        self.count += 1;
        self.count
    }
}

impl GoalStep<'_> {
    pub fn apply_person_action(&mut self, action: PersonAction) {
        let binding = &mut self.goal.record.binding_decisions;
        match action {
            PersonAction::Decide(key, decision) => {
                if binding.bind(&key, &decision) {
                    self.follow_changed_board();
                }
            }
            PersonAction::Expire(entry) => {
                if binding.expired.insert(entry) {
                    self.follow_changed_board();
                }
            }
            PersonAction::Answer(questions) => self.record_answers(&questions),
        }
    }

    /// A goal that is at work looks at everything again. An idle one only goes stale, as by an edit.
    fn follow_changed_board(&mut self) {
        if self.goal.is_active && self.may_go_on() {
            self.restart();
        } else {
            self.goal.record.is_overruled = true;
            self.goal.record.revision += 1;
        }
    }

    fn record_answers(&mut self, questions: &[(NodeName, u32)]) {
        for (name, question) in questions {
            self.goal.edit_named(name).record.answered = *question;
        }
        if !questions.is_empty() && self.may_go_on() {
            self.restart();
        }
    }

    fn may_go_on(&self) -> bool {
        let record = &self.goal.record;
        record.status.state.is_mid_run()
            && !record.cancelling
            && record.status.cause != Some(Cause::After)
    }

    /// Makes the decisions of an accepted attempt binding. If a node has finished with other values,
    /// the run restarts, so that the node looks again.
    pub fn bind_decisions(&mut self, index: usize, attempt: &Attempt) -> Result<(), Wait> {
        let Some(binding) = self.changed_binding_decisions(index, attempt) else {
            return Ok(());
        };
        if let Some(key) = self.key_outdated_by(&binding) {
            let run = self.goal.record.run;
            let restarts = self.goal.nodes[index].decision_restarts.add_one(run);
            if restarts > MAX_DECISION_RESTARTS {
                return Err(Wait::Error(format!(
                    "its decisions and another node's keep undoing each other; settle `{key}` with `gatework board decide`"
                )));
            }
            self.goal.must_restart = true;
        }
        self.goal.record.binding_decisions = binding;
        Ok(())
    }

    /// Returns the goal's decisions with the attempt's in place of the node's earlier ones, unless
    /// that changes nothing.
    fn changed_binding_decisions(
        &self,
        index: usize,
        attempt: &Attempt,
    ) -> Option<BindingDecisions> {
        let spec = &self.goal.plan.nodes[index];
        let old = &self.goal.record.binding_decisions;
        if spec.decides.is_empty() && old.decisions.is_empty() {
            return None;
        }
        let made = &attempt.call_activity.decisions;
        let mut new = old.clone();
        new.decisions.retain(|key, decision| {
            decision.by.as_deref() != Some(spec.name.as_str()) || made.contains_key(key)
        });
        for (key, decision) in made {
            new.bind(key, decision);
        }
        (new != *old).then_some(new)
    }

    /// Returns the key of something that a finished or paused node has read, and that doesn't hold
    /// under `binding`.
    fn key_outdated_by(&self, binding: &BindingDecisions) -> Option<String> {
        let outdated = self
            .goal
            .nodes
            .iter()
            .filter(|node| node.outcome.is_some() || node.record.pending.is_some())
            .filter_map(|node| node.head())
            .find_map(|head| binding.outdated(&head.call_activity.reads).next())?;
        match outdated {
            Outdated::Decision { key, .. } | Outdated::Entry { key } => Some(key),
        }
    }

    /// A node's agent isn't called again while its question is open, unless its task has changed.
    pub fn await_answer_to_question(&mut self, index: usize) -> Result<(), Wait> {
        let record = &self.goal.nodes[index].record;
        if let Some(work) = &record.unfinished
            && work.call.spec_hashes.task == self.goal.task_hash(index)
            && let Some((id, text)) = &work.call_activity.question
            && *id > record.answered
        {
            let reason = format!("asks: {text:.1000}");
            let status = Status::because(NodeState::Paused, Cause::Question, reason);
            self.goal.set_status(index, status);
            return Err(Wait::Others);
        }
        Ok(())
    }
}
