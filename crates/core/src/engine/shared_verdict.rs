//! Decides when one goal may rest on a gate that another goal has passed.

use super::GateOrder;
use crate::pipeline::Image;
use crate::plan::{Plan, Subject};
use crate::record::{Evidence, Verdict};

/// Runs count from 1, so a verdict of this run counts as reused in every run of its goal.
pub(super) const NO_RUN: u32 = 0;

impl GateOrder {
    /// Only the gates of the landing queue belong to no run.
    pub fn is_for_landing(&self) -> bool {
        self.run == NO_RUN
    }

    /// Takes the repository's latest evidence for this order's key, and returns the goal's own copy
    /// of it. Returns None if the gate has to run.
    pub fn adopt(&self, plan: &Plan, evidence: Evidence) -> Option<Evidence> {
        if !self.is_answered_by(plan, &evidence) {
            return None;
        }
        let node = plan.name_of(self.subject).cloned();
        let verdict = Verdict {
            run: NO_RUN,
            artifact_of: node.clone().zip(self.attempt),
            ..evidence.verdict
        };
        Some(Evidence {
            verdict,
            node,
            ..evidence
        })
    }

    fn is_answered_by(&self, plan: &Plan, evidence: &Evidence) -> bool {
        // Such a gate is held against the tests that failed in this goal, which its key leaves out.
        if matches!(self.subject, Subject::Green(_)) {
            return false;
        }
        // A failure may have come from what isn't hashed, and a gate costs less than an agent.
        if evidence.verdict.key != self.key || evidence.verdict.fault.is_some() {
            return false;
        }
        // The evidence would tell of changes to the base of the other goal.
        if !evidence.ran_in.changed_inputs.is_empty() {
            return false;
        }
        let needs_image = plan.contract(self.subject).sandbox.image != Image::Host;
        (self.toolchain.has_image() || !needs_image)
            && self.toolchain.is_exactly_that_of(&evidence.verdict)
    }
}
