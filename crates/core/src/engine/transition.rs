//! Changes the status of a node. `transition` is the only code that assigns one.

use super::live_goal::LiveGoal;
use super::step::Wait;
use crate::record::{Cause, Digest, Fault, NodeRecord, NodeState, Status};

/// Gives a node a new status, and keeps `pending` in step: a node has a pending patch exactly while
/// it is paused for the approval of that patch.
///
/// In a debug build, it panics on a move that must never happen.
pub(super) fn transition(record: &mut NodeRecord, transition: Transition) {
    let from = record.status.state;
    match transition {
        Transition::To(status) => {
            record.status = status;
            record.pending = None;
        }
        Transition::AwaitApproval {
            patch,
            cause,
            reason,
        } => {
            record.status = Status::because(NodeState::Paused, cause, reason);
            record.pending = Some(patch);
        }
        Transition::StartAgent => {
            record.status.state = NodeState::Running;
            record.pending = None;
        }
    }
    debug_assert_eq!(
        broken_rule(from, record),
        None,
        "a node went from {} to {}",
        from.name(),
        record.status.state.name()
    );
}

pub(super) enum Transition {
    To(Status<NodeState>),
    /// The node pauses until a person approves or rejects this patch.
    AwaitApproval {
        patch: Digest,
        cause: Cause,
        reason: String,
    },
    /// The node's agent starts. The status keeps its reason, which says why the agent is needed.
    StartAgent,
}

/// Returns the rule that a node broke by coming from the state `from` to its present status.
fn broken_rule(from: NodeState, record: &NodeRecord) -> Option<&'static str> {
    let cause = record.status.cause;
    match record.status.state {
        NodeState::Running if record.call.is_none() => Some("a running node has a recorded call"),
        NodeState::Running if from != NodeState::Waiting => {
            Some("only a waiting node starts its agent")
        }
        NodeState::Accepted if record.acceptance.is_none() => {
            Some("an accepted node has an acceptance")
        }
        NodeState::Paused if record.pending.is_none() && cause != Some(Cause::Question) => {
            Some("a paused node has a pending patch or a question")
        }
        NodeState::Stale
        | NodeState::Rejected
        | NodeState::Blocked
        | NodeState::Error
        | NodeState::Cancelled
            if cause.is_none() =>
        {
            Some("a node that can't go on has a cause")
        }
        _ => None,
    }
}

/// These methods change a status during a run, when the nodes downstream must follow.
impl LiveGoal {
    pub fn set_status(&mut self, index: usize, status: Status<NodeState>) {
        self.transition_in_run(index, Transition::To(status));
    }

    pub fn pause_for_approval(&mut self, index: usize, patch: Digest, reason: impl Into<String>) {
        self.pause(index, patch, Cause::Approval, reason.into());
    }

    /// The cause says why the patch waits for a person.
    pub fn pause(&mut self, index: usize, patch: Digest, cause: Cause, reason: String) {
        self.transition_in_run(
            index,
            Transition::AwaitApproval {
                patch,
                cause,
                reason,
            },
        );
    }

    /// Says that only the node's agent can take it further, and records the fault that shows why.
    /// `state` is `Waiting` if the agent will be called, `Stale` in a refresh, and otherwise `Rejected`.
    pub fn set_needs_agent(&mut self, index: usize, state: NodeState, fault: Option<&Fault>) {
        let status = match fault {
            Some(fault) => Status::for_fault(state, fault),
            None if state == NodeState::Stale => {
                Status::because(state, Cause::Changed, "it needs its agent")
            }
            None if state == NodeState::Rejected => {
                Status::because(state, Cause::AgentFailed, "it is out of attempts")
            }
            None => Status::plain(state),
        };
        self.set_status(index, status);
        self.edit(index).fault = fault.cloned();
    }

    /// Shows in a node's status what it waits for, where a person would want to know.
    pub fn set_status_for_wait(&mut self, index: usize, wait: &Wait) {
        let status = match wait {
            Wait::Job | Wait::Queue | Wait::Others => return,
            Wait::Lock(name) => {
                let reason = format!("waits for the lock `{name}`");
                Status::because(NodeState::Waiting, Cause::Lock, reason)
            }
            Wait::Budget(reason) => Status::because(NodeState::Waiting, Cause::Budget, reason),
            Wait::Refresh(reason) => Status::because(NodeState::Stale, Cause::Changed, reason),
            Wait::Error(error) => Status::because(NodeState::Error, Cause::Environment, error),
        };
        self.set_status(index, status);
    }

    fn transition_in_run(&mut self, index: usize, change: Transition) {
        transition(self.edit(index), change);
        let node = &self.nodes[index];
        let is_final = matches!(
            node.record.status.state,
            NodeState::Accepted | NodeState::Rejected | NodeState::Blocked
        );
        // A node that has an outcome is only repairing the assembly, and its own artifact still stands.
        if !is_final && node.outcome.is_none() {
            self.reopen_downstream(index);
        }
    }

    /// While a node is at work on its own artifact, nothing downstream of it can be called accepted,
    /// blocked or paused.
    fn reopen_downstream(&mut self, index: usize) {
        let plan = self.plan.clone();
        let mut reopened = vec![index];
        while let Some(earlier) = reopened.pop() {
            for &later in &plan.graph.after[earlier] {
                let node = &mut self.nodes[later];
                let is_first_visit = !std::mem::replace(&mut node.was_reopened, true);
                let new_state = match node.record.status.state {
                    NodeState::Accepted => Some(NodeState::Stale),
                    NodeState::Blocked | NodeState::Paused => Some(NodeState::Waiting),
                    _ => None,
                };
                if let Some(state) = new_state {
                    let reason = format!("waits for {}", plan.nodes[earlier].name);
                    let status = Status::because(state, Cause::Upstream, reason);
                    transition(self.edit(later), Transition::To(status));
                }
                // A node that keeps its status, such as a stale one, may have a paused node behind it.
                if new_state.is_some() || is_first_visit {
                    reopened.push(later);
                }
            }
        }
    }
}
