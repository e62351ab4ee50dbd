//! Finds what is stale. It compares what a goal has accepted with the present plan, base and
//! toolchains, and runs no gate and no agent.

use std::collections::BTreeMap;

use super::acceptance_rules::{
    assembly_key, changed_tools, fit_question, input_question, needs_approval, outdated_reads,
    reads_still_hold,
};
use super::{Answer, RunInputs, TreeQuestion};
use crate::plan::{Plan, Subject};
use crate::record::{
    Acceptance, Base, Cause, Change, ChangedTool, Digest, Fault, GoalRecord, GoalState, NodeName,
    NodeRecord, NodeState, Outdated, Verified, View,
};

pub struct Staleness {
    /// The nodes are in the plan's order.
    pub nodes: Vec<NodeFreshness>,
    /// The verified commit is what a run would give now.
    pub is_current: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NodeFreshness {
    /// The node's acceptance holds, and this is its change. The change is on the present inputs, unless
    /// the short cut of `Staleness::find` skipped the node.
    Fresh(Change),
    Stale(Vec<Difference>),
    /// The node is rejected or blocked, so the nodes after it do without its work.
    Failed,
    Unfinished,
}

/// One thing that an acceptance rested on, and that has changed.
#[derive(Clone, Debug, PartialEq)]
pub enum Difference {
    Task {
        old: Digest,
    },
    Contract {
        old: Digest,
    },
    Sandbox {
        old: Digest,
    },
    Tool(ChangedTool),
    View {
        old: View,
        new: View,
    },
    /// The artifact can't go on the new inputs, or breaks the new rules.
    Unfit(Fault),
    Board(Outdated),
    /// This node upstream is not fresh, so the input isn't known.
    Upstream(usize),
    /// The node now needs an approval that it doesn't have.
    Approval,
}

impl Staleness {
    /// Compares what the goal has accepted with the inputs.
    ///
    /// `moved` is a short cut, for when `may_skip_nodes` allows it. It lists the paths in which the base
    /// of `inputs` differs from that of the last run. A node that none of them concerns is skipped.
    pub fn find<E>(
        inputs: &RunInputs,
        goal: &GoalRecord,
        records: &BTreeMap<NodeName, NodeRecord>,
        moved: Option<&[Vec<u8>]>,
        mut answer: impl FnMut(TreeQuestion) -> Result<Answer, E>,
    ) -> Result<Self, E> {
        let ordered = records_in_plan_order(&inputs.plan, records);
        let mut search = StalenessSearch {
            inputs,
            goal,
            moved,
            answer: &mut answer,
            found: Vec::with_capacity(ordered.len()),
            nearest_open: Vec::with_capacity(ordered.len()),
        };
        for (index, record) in ordered.iter().enumerate() {
            search.add_node(index, *record)?;
        }
        let nodes = search.found;
        let is_current = nodes.iter().all(NodeFreshness::is_fresh)
            && count_listed(records) == nodes.len()
            && is_assembly_current(inputs, goal, &ordered);
        Ok(Self { nodes, is_current })
    }

    /// Whether the goal's files may have changed under it. A running goal looks for itself, a landed
    /// one is finished, and one that waits for another goal has no inputs yet.
    pub fn applies_to(goal: &GoalRecord) -> bool {
        !matches!(goal.status.state, GoalState::Running | GoalState::Landed)
            && goal.status.cause != Some(Cause::After)
    }

    /// Whether every acceptance of the goal was made by its last run, and under the plan of `inputs`.
    pub fn may_skip_nodes(inputs: &RunInputs, goal: &GoalRecord) -> bool {
        let is_of_one_run = match goal.status.state {
            GoalState::Accepted => true,
            // A refresh that stopped short leaves acceptances of other runs.
            GoalState::Stale => !goal.refresh && goal.untried_commits().is_none(),
            _ => false,
        };
        is_of_one_run && inputs.definition == goal.definition
    }

    /// Whether a run would call no agent and ask no gate. `reverted` lists the nodes whose landed work
    /// the base has lost.
    pub fn leaves_nothing_to_run(&self, goal: &GoalRecord, reverted: &[NodeName]) -> bool {
        self.is_current && goal.status.state != GoalState::Running && reverted.is_empty()
    }

    /// Whether both found the same. The change of a fresh node is left out, since it depends on
    /// whether the short cut was taken.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let mut pairs = self.nodes.iter().zip(&other.nodes);
        self.is_current == other.is_current
            && pairs.all(|(ours, theirs)| ours == theirs || (ours.is_fresh() && theirs.is_fresh()))
    }
}

impl NodeFreshness {
    pub(super) fn is_fresh(&self) -> bool {
        matches!(self, Self::Fresh(_))
    }
}

/// Goes through the nodes in the plan's order, so that all upstream of a node is known when it is reached.
struct StalenessSearch<'a, E> {
    inputs: &'a RunInputs,
    goal: &'a GoalRecord,
    moved: Option<&'a [Vec<u8>]>,
    answer: &'a mut dyn FnMut(TreeQuestion) -> Result<Answer, E>,
    found: Vec<NodeFreshness>,
    /// For each node, this is the nearest one at or above it that a run would have to look at.
    nearest_open: Vec<Option<usize>>,
}

impl<E> StalenessSearch<'_, E> {
    fn add_node(&mut self, index: usize, record: Option<&NodeRecord>) -> Result<(), E> {
        let freshness = match record {
            Some(record) => self.freshness(index, record)?,
            None => NodeFreshness::Unfinished,
        };
        let nearest_open = match freshness {
            NodeFreshness::Fresh(_) => None,
            NodeFreshness::Failed => self.open_node_upstream(index),
            NodeFreshness::Stale(_) | NodeFreshness::Unfinished => Some(index),
        };
        self.nearest_open.push(nearest_open);
        self.found.push(freshness);
        Ok(())
    }

    fn freshness(&mut self, index: usize, record: &NodeRecord) -> Result<NodeFreshness, E> {
        let Some(acceptance) = delivered(record) else {
            return Ok(match record.status.state {
                NodeState::Rejected | NodeState::Blocked => NodeFreshness::Failed,
                _ => NodeFreshness::Unfinished,
            });
        };
        let mut differences = self.differences_apart_from_files(index, record, acceptance);
        match self.present_change(index, record, acceptance)? {
            Ok(change) if differences.is_empty() => return Ok(NodeFreshness::Fresh(change)),
            Ok(_) => {}
            Err(difference) => differences.push(difference),
        }
        Ok(NodeFreshness::Stale(differences))
    }

    fn differences_apart_from_files(
        &self,
        index: usize,
        record: &NodeRecord,
        acceptance: &Acceptance,
    ) -> Vec<Difference> {
        let plan = &self.inputs.plan;
        let subject = Subject::Node(index);
        let old = acceptance.spec_hashes;
        let new = plan.spec_hashes(subject);
        let mut differences = Vec::new();
        if old.task != new.task {
            differences.push(Difference::Task { old: old.task });
        }
        if old.contract != new.contract {
            differences.push(Difference::Contract { old: old.contract });
        }
        if old.sandbox != new.sandbox {
            differences.push(Difference::Sandbox { old: old.sandbox });
        } else {
            let tools = changed_tools(plan, &self.inputs.toolchains, subject, &acceptance.verdict);
            differences.extend(tools.into_iter().map(Difference::Tool));
        }
        let spec = &plan.nodes[index];
        if needs_approval(spec, record, acceptance.attempt, acceptance.patch) {
            differences.push(Difference::Approval);
        }
        differences.extend(outdated_reads(self.goal, &acceptance.reads).map(Difference::Board));
        differences
    }

    /// Returns the node's change on the present inputs, if its view of them is the one that was verified.
    fn present_change(
        &mut self,
        index: usize,
        record: &NodeRecord,
        acceptance: &Acceptance,
    ) -> Result<Result<Change, Difference>, E> {
        if let Some(upstream) = self.open_node_upstream(index).or(self.failed_need(index)) {
            return Ok(Err(Difference::Upstream(upstream)));
        }
        if self.can_skip(index, acceptance) {
            return Ok(Ok(acceptance.change));
        }
        let question = self.input_question(index);
        let input = match (self.answer)(question)?.into_composed() {
            Ok(input) => input,
            Err(fault) => return Ok(Err(Difference::Unfit(fault))),
        };
        let question = fit_question(
            index,
            record,
            acceptance.attempt,
            acceptance.artifact,
            acceptance.outside_work,
            input,
        );
        let fitted = match (self.answer)(question)?.into_fitted() {
            Ok(fitted) => fitted,
            Err(fault) => return Ok(Err(Difference::Unfit(fault))),
        };
        if fitted.view != acceptance.view {
            return Ok(Err(Difference::View {
                old: acceptance.view,
                new: fitted.view,
            }));
        }
        Ok(Ok(Change {
            from: input,
            to: fitted.output,
        }))
    }

    fn open_node_upstream(&self, index: usize) -> Option<usize> {
        let mut predecessors = self.inputs.plan.graph.before[index].iter();
        predecessors.find_map(|earlier| self.nearest_open[*earlier])
    }

    fn failed_need(&self, index: usize) -> Option<usize> {
        let mut needs = self.inputs.plan.nodes[index].needs.iter().copied();
        needs.find(|need| self.found[*need] == NodeFreshness::Failed)
    }

    /// A view that lists removed files depends on the whole base, so its node is never skipped.
    fn can_skip(&self, index: usize, acceptance: &Acceptance) -> bool {
        let Some(moved) = self.moved else {
            return false;
        };
        let plan = &self.inputs.plan;
        acceptance.view.removed.is_none() && !moved.iter().any(|path| plan.concerns(index, path))
    }

    fn input_question(&self, index: usize) -> TreeQuestion {
        let plan = &self.inputs.plan;
        let base = self.inputs.base.tree;
        let change_of = |other: usize| match self.found[other] {
            NodeFreshness::Fresh(change) => Some(change),
            _ => None,
        };
        if self.moved.is_none() {
            return input_question(plan, base, index, change_of);
        }
        // The output of a skipped node is on the old base, so the input can't start from it.
        let upstream = plan.graph.upstream[index].ones();
        TreeQuestion::Compose {
            onto: base,
            changes: upstream.filter_map(change_of).collect(),
        }
    }
}

pub(super) fn delivered(record: &NodeRecord) -> Option<&Acceptance> {
    if record.delivered {
        record.acceptance.as_ref()
    } else {
        None
    }
}

/// Counts the nodes that the plan of the last run had.
fn count_listed(records: &BTreeMap<NodeName, NodeRecord>) -> usize {
    let listed = records.values().filter(|record| record.position.is_some());
    listed.count()
}

/// Whether the verified commit was made from these very artifacts, fixes and inputs. Every node must
/// be fresh.
fn is_assembly_current(
    inputs: &RunInputs,
    goal: &GoalRecord,
    records: &[Option<&NodeRecord>],
) -> bool {
    let has_same_tools = |verified| changed_tools_of_assembly(inputs, verified).is_empty();
    is_verified_on(inputs.base, &inputs.plan, goal, records)
        && goal.verified.as_ref().is_some_and(has_same_tools)
}

fn is_verified_on(
    base: Base,
    plan: &Plan,
    goal: &GoalRecord,
    records: &[Option<&NodeRecord>],
) -> bool {
    let Some(verified) = &goal.verified else {
        return false;
    };
    let attempts = records
        .iter()
        .flatten()
        .filter_map(|record| delivered(record))
        .map(|acceptance| acceptance.attempt);
    let mut fixes = goal.fixes.iter();
    fixes.all(|fix| reads_still_hold(goal, &fix.reads))
        && verified.key == assembly_key(plan, base, attempts, goal)
}

/// Whether the verified commit has the goal's present work, for the present plan and board. If so, only
/// the base and the toolchains can have changed since.
pub(super) fn has_verified_work(
    inputs: &RunInputs,
    goal: &GoalRecord,
    records: &BTreeMap<NodeName, NodeRecord>,
) -> bool {
    let ordered = records_in_plan_order(&inputs.plan, records);
    let stands = |record: &Option<&NodeRecord>| {
        let acceptance = record.and_then(delivered);
        acceptance.is_some_and(|acceptance| reads_still_hold(goal, &acceptance.reads))
    };
    let base = goal.verified.as_ref().map(|verified| verified.base);
    ordered.iter().all(stands)
        && base.is_some_and(|base| is_verified_on(base, &inputs.plan, goal, &ordered))
}

/// Lists the tools that have changed for the assembly's own contract, if it has one.
pub(super) fn changed_tools_of_assembly(
    inputs: &RunInputs,
    verified: &Verified,
) -> Vec<ChangedTool> {
    if inputs.plan.assembly.is_some()
        && let Some(verdict) = &verified.verdict
    {
        return changed_tools(&inputs.plan, &inputs.toolchains, Subject::Assembly, verdict);
    }
    Vec::new()
}

/// Returns the record of each of the plan's nodes. A node that is new has none.
pub(super) fn records_in_plan_order<'a>(
    plan: &Plan,
    records: &'a BTreeMap<NodeName, NodeRecord>,
) -> Vec<Option<&'a NodeRecord>> {
    let mut ordered = vec![None; plan.nodes.len()];
    for (name, record) in records {
        // The recorded position is usually still right, which saves looking the name up.
        let is_right = |index: &usize| plan.nodes.get(*index).is_some_and(|at| at.name == *name);
        if let Some(index) = record.position.filter(is_right).or_else(|| plan.find(name)) {
            ordered[index] = Some(record);
        }
    }
    ordered
}
