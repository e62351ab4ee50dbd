//! Where the board bears on scheduling: decisions, expired entries and questions.

use super::turn::{GoalStep, Wait};
use crate::record::{Attempt, Cause, Decision, NodeName, NodeState, Outdated, Status};

/// How often in one run a node's new decision may send other nodes back to work.
const MAX_UPSETS: u32 = 5;

/// What a person has done on the board.
pub enum PersonAction {
    Decide(String, Decision),
    Expire(u32),
    /// For each node, the id of its last question.
    Answer(Vec<(NodeName, u32)>),
}

impl GoalStep<'_> {
    /// A goal that is at rest only goes stale by a decision, as it would by an edit.
    pub fn rule(&mut self, ruling: PersonAction) {
        let record = &mut self.goal.record;
        let may_go_on = record.status.state.is_mid_run()
            && !record.cancelling
            && record.status.cause != Some(Cause::After);
        let is_news = match ruling {
            PersonAction::Decide(key, decision) => record.binding_decisions.bind(&key, &decision),
            PersonAction::Expire(entry) => record.binding_decisions.expired.insert(entry),
            PersonAction::Answer(questions) => {
                for (name, question) in &questions {
                    self.goal.edit_named(name).record.answered = *question;
                }
                if may_go_on && !questions.is_empty() {
                    self.restart();
                }
                return;
            }
        };
        if is_news && self.goal.active && may_go_on {
            self.restart();
        } else if is_news {
            (record.is_overruled, record.revision) = (true, record.revision + 1);
        }
    }

    /// Whether all that an attempt read of the board still holds.
    pub fn is_upheld(&self, attempt: &Attempt) -> bool {
        self.goal
            .record
            .binding_decisions
            .uphold(&attempt.call_activity.reads)
    }

    /// Makes the decisions of an accepted attempt binding. Nodes that have read others look again.
    pub fn bind(&mut self, index: usize, attempt: &Attempt) -> Result<(), Wait> {
        let (name, own) = (
            self.goal.plan.nodes[index].name.as_str(),
            &attempt.call_activity.decisions,
        );
        if self.goal.plan.nodes[index].decides.is_empty()
            && self.goal.record.binding_decisions.decisions.is_empty()
        {
            return Ok(());
        }
        let mut binding_decisions = self.goal.record.binding_decisions.clone();
        binding_decisions
            .decisions
            .retain(|key, decision| decision.by.as_deref() != Some(name) || own.contains_key(key));
        own.iter()
            .for_each(|(key, decision)| _ = binding_decisions.bind(key, decision));
        if binding_decisions == self.goal.record.binding_decisions {
            return Ok(());
        }
        let at_rest = self
            .goal
            .nodes
            .iter()
            .filter(|node| node.settled.is_some() || node.record.pending.is_some());
        let reads =
            at_rest.filter_map(|node| Some(&node.attempt(node.record.head?)?.call_activity.reads));
        let upset = reads
            .flat_map(|reads| binding_decisions.outdated(reads))
            .next();
        if let Some(Outdated::Decision { key, .. } | Outdated::Entry { key }) = upset {
            let upsets = &mut self.goal.nodes[index].upsets;
            *upsets = (
                self.goal.record.run,
                if upsets.0 == self.goal.record.run {
                    upsets.1 + 1
                } else {
                    1
                },
            );
            if upsets.1 > MAX_UPSETS {
                return Err(Wait::Trouble(format!(
                    "its decisions and another node's keep undoing each other; settle `{key}` with `gatework board decide`"
                )));
            }
            self.goal.must_restart = true;
        }
        self.goal.record.binding_decisions = binding_decisions;
        Ok(())
    }

    /// The owner isn't called again while its question is open, unless its task has changed.
    pub fn await_answer(&mut self, index: usize) -> Result<(), Wait> {
        let (record, task) = (
            &self.goal.nodes[index].record,
            self.goal
                .plan
                .spec_hashes(crate::plan::Subject::Node(index))
                .task,
        );
        let asked = record
            .unfinished
            .as_ref()
            .filter(|work| work.call.spec_hashes.task == task)
            .and_then(|work| work.call_activity.question.as_ref());
        let Some((_, text)) = asked.filter(|(id, _)| *id > record.answered) else {
            return Ok(());
        };
        let status = Status::because(
            NodeState::Paused,
            Cause::Question,
            format!("asks: {text:.1000}"),
        );
        self.show(index, status);
        Err(Wait::Others)
    }
}
