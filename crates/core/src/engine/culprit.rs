//! Traces a failure of the assembly to the node whose work caused it.

use super::assembly::{Assembled, AssemblyFailure, AssemblyPart};
use super::step::{GoalStep, Wait};
use crate::pipeline::Contract;
use crate::plan::{Plan, Subject};
use crate::record::{Extent, Fault, NodeName, Oid};

/// A search for the part of the assembly that turns one check from passing to failing.
struct Bisection<'a> {
    subject: Subject,
    /// Each gate of the search stops after the check that failed.
    extent: Extent,
    /// The suspects are put onto this tree.
    start: Oid,
    suspects: Vec<&'a AssemblyPart>,
    /// The search is for the part that loses tests, and not for one that fails a check.
    is_for_lost_tests: bool,
}

impl GoalStep<'_> {
    /// Returns None if no node is to blame.
    pub fn find_culprit(
        &mut self,
        assembled: &Assembled,
        failure: &AssemblyFailure,
    ) -> Result<Option<usize>, Wait> {
        if failure.culprit.is_some() {
            return Ok(failure.culprit);
        }
        let plan = self.plan();
        let contract = plan.contract(failure.subject);
        if let Some(blamed) = declared_blame(contract, &failure.fault)
            && let Some(index) = plan.find(blamed)
        {
            return Ok(Some(index));
        }
        let check = match failure.fault {
            Fault::Check { index, .. } => Some(index),
            Fault::Unproven { .. } | Fault::NoResults { .. } => None,
            // A review isn't bisected, because that would pay a reviewer for each step.
            _ => return Ok(failure.subject.node()),
        };
        let base = self.goal.record.base.tree;
        let bisection = Bisection::new(&plan, base, assembled, failure.subject, check);
        self.bisect(&bisection)
    }

    /// Returns None if the check fails even with none of the suspects.
    fn bisect(&mut self, bisection: &Bisection) -> Result<Option<usize>, Wait> {
        if bisection.suspects.is_empty() {
            return Ok(None);
        }
        // A node's own gate has passed on the tree that the search starts from.
        let is_known_to_pass = matches!(bisection.subject, Subject::Node(_));
        if !is_known_to_pass && !self.passes_with_first(bisection, 0)? {
            return Ok(None);
        }
        let mut passing = 0;
        let mut failing = bisection.suspects.len();
        while failing - passing > 1 {
            let middle = passing.midpoint(failing);
            if self.passes_with_first(bisection, middle)? {
                passing = middle;
            } else {
                failing = middle;
            }
        }
        Ok(Some(bisection.suspects[failing - 1].node))
    }

    /// Whether the check passes with the first `count` suspects.
    fn passes_with_first(&mut self, bisection: &Bisection, count: usize) -> Result<bool, Wait> {
        let suspects = bisection.suspects[..count].iter().copied();
        let Ok(tree) = self.compose(bisection.start, suspects)? else {
            return Ok(false);
        };
        let view = self.view(bisection.subject, tree)?;
        let verdict = self.verdict(bisection.subject, view, bisection.extent, None)?;
        if !bisection.is_for_lost_tests {
            return Ok(verdict.fault.is_none());
        }
        Ok(verdict.fault.is_some()
            || self
                .lost_tests(bisection.subject, view, &verdict)?
                .is_none())
    }
}

impl<'a> Bisection<'a> {
    /// A node's check is searched from that node's output, which has the work upstream of it already.
    /// The assembly's check is searched from the base. Without a check, the search is for lost tests.
    fn new(
        plan: &Plan,
        base: Oid,
        assembled: &'a Assembled,
        subject: Subject,
        check: Option<usize>,
    ) -> Self {
        let start = match subject.node() {
            Some(own) => assembled.artifacts[own].change.to,
            None => base,
        };
        let is_in_start = |artifact: &AssemblyPart| match subject.node() {
            Some(own) => artifact.node == own || plan.graph.upstream[own].contains(artifact.node),
            None => false,
        };
        let suspects = assembled
            .artifacts
            .iter()
            .filter(|artifact| !is_in_start(artifact))
            .chain(&assembled.fixes)
            .filter(|part| !part.change.is_empty())
            .collect();
        let extent = match check {
            Some(check) if check + 1 < plan.contract(subject).checks.len() => Extent::UpTo(check),
            _ => Extent::Whole,
        };
        Self {
            subject,
            extent,
            start,
            suspects,
            is_for_lost_tests: check.is_none(),
        }
    }
}

/// Returns the node that is named by the `blame` of the failed check, or of a failed review.
fn declared_blame<'a>(contract: &'a Contract, fault: &Fault) -> Option<&'a NodeName> {
    if let Fault::Check { index, .. } = fault {
        return contract.checks[*index].blame.as_ref();
    }
    contract
        .reviews
        .iter()
        .zip(fault.opinions())
        .filter(|(_, opinion)| !opinion.passed)
        .find_map(|(review, _)| review.blame.as_ref())
}
