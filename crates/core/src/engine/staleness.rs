//! Staleness: holds what was accepted against the present plan and base, without running anything.

use std::collections::BTreeMap;

use super::node::input_question;
use super::{Answer, RunInputs, TreeQuestion};
use crate::plan::{Plan, Subject};
use crate::record::{
    Acceptance, Base, Cause, Change, ChangedTool, Digest, Fault, Fix, GoalRecord, GoalState,
    NodeName, NodeRecord, NodeState, Outdated, Toolchains, Verdict, Verified, View,
};

pub struct Staleness {
    /// In the plan's order.
    pub nodes: Vec<NodeFreshness>,
    /// Whether the verified commit is what a run would give now.
    pub is_current: bool,
}

impl Staleness {
    /// Holds what the goal has accepted against the inputs, without running anything.
    ///
    /// `moved` is a short cut, for when `may_skip_nodes` allows it: the paths in which the base of
    /// `inputs` differs from that of the last run. A node that none of them concerns is passed over.
    pub fn find<E>(
        inputs: &RunInputs,
        goal: &GoalRecord,
        records: &BTreeMap<NodeName, NodeRecord>,
        moved: Option<&[Vec<u8>]>,
        answer: impl FnMut(TreeQuestion) -> Result<Answer, E>,
    ) -> Result<Self, E> {
        survey(
            &inputs.plan,
            &inputs.toolchains,
            inputs.base,
            moved,
            goal,
            records,
            answer,
        )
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
            GoalState::Stale => !goal.refresh,
            _ => false,
        };
        is_of_one_run && inputs.definition == goal.definition
    }

    /// Whether a run would call no agent and ask no gate. `reverted` lists the nodes whose landed work
    /// the base has lost.
    pub fn leaves_nothing_to_run(&self, goal: &GoalRecord, reverted: &[NodeName]) -> bool {
        self.is_current && goal.status.state != GoalState::Running && reverted.is_empty()
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        let agree = |pair: (&NodeFreshness, &NodeFreshness)| {
            matches!(pair, (&NodeFreshness::Fresh(_), &NodeFreshness::Fresh(_))) || pair.0 == pair.1
        };
        self.is_current == other.is_current && self.nodes.iter().zip(&other.nodes).all(agree)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum NodeFreshness {
    /// Its acceptance holds, and this is its change: on the present inputs, unless a short cut passed it over.
    Fresh(Change),
    Stale(Vec<Difference>),
    /// It is rejected or blocked, so what comes after it does without.
    Failed,
    Unfinished,
}

/// One thing that an acceptance rested on, as it was and as it is.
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
    Upstream(usize),
    Approval,
}

fn survey<E>(
    plan: &Plan,
    toolchains: &Toolchains,
    base: Base,
    moved: Option<&[Vec<u8>]>,
    goal: &GoalRecord,
    records: &BTreeMap<NodeName, NodeRecord>,
    mut answer: impl FnMut(TreeQuestion) -> Result<Answer, E>,
) -> Result<Staleness, E> {
    let (mut nodes, mut attempts) = (Vec::<NodeFreshness>::new(), Vec::new());
    // For each node, the nearest one at or above it that a run would have to look at.
    let mut unsettled = Vec::<Option<usize>>::new();
    for (index, (spec, record)) in plan.nodes.iter().zip(in_order(plan, records)).enumerate() {
        let failed_need = spec
            .needs
            .iter()
            .copied()
            .find(|need| nodes[*need] == NodeFreshness::Failed);
        let above = plan.graph.before[index]
            .iter()
            .find_map(|earlier| unsettled[*earlier]);
        let finding = match record {
            Some(
                record @ NodeRecord {
                    delivered: true,
                    acceptance: Some(acceptance),
                    ..
                },
            ) => {
                attempts.push(acceptance.attempt);
                let mut differences = of_plan(plan, toolchains, index, record, acceptance);
                differences.extend(
                    goal.binding_decisions
                        .outdated(&acceptance.reads)
                        .map(Difference::Board),
                );
                let change = match above.or(failed_need) {
                    Some(upstream) => Err(Difference::Upstream(upstream)),
                    None if acceptance.view.removed.is_none()
                        && moved.is_some_and(|paths| {
                            !paths.iter().any(|path| plan.concerns(index, path))
                        }) =>
                    {
                        Ok(acceptance.change)
                    }
                    None => {
                        let change = |other: usize| {
                            if let NodeFreshness::Fresh(change) = nodes[other] {
                                Some(change)
                            } else {
                                None
                            }
                        };
                        let input = match moved {
                            // The outputs of those that were passed over are on the old base.
                            Some(_) => TreeQuestion::Compose {
                                onto: base.tree,
                                changes: plan.graph.upstream[index]
                                    .ones()
                                    .filter_map(change)
                                    .collect(),
                            },
                            None => input_question(plan, base.tree, index, change),
                        };
                        of_files(input, index, (record, acceptance), &mut answer)?
                    }
                };
                match change {
                    Ok(change) if differences.is_empty() => NodeFreshness::Fresh(change),
                    change => {
                        differences.extend(change.err());
                        NodeFreshness::Stale(differences)
                    }
                }
            }
            Some(record)
                if matches!(
                    record.status.state,
                    NodeState::Rejected | NodeState::Blocked
                ) =>
            {
                NodeFreshness::Failed
            }
            _ => NodeFreshness::Unfinished,
        };
        unsettled.push(match finding {
            NodeFreshness::Fresh(_) => None,
            NodeFreshness::Failed => above,
            NodeFreshness::Stale(_) | NodeFreshness::Unfinished => Some(index),
        });
        nodes.push(finding);
    }
    let is_current = goal.verified.as_ref().is_some_and(|verified| {
        nodes
            .iter()
            .all(|finding| matches!(finding, NodeFreshness::Fresh(_)))
            && records
                .values()
                .filter(|record| record.position.is_some())
                .count()
                == nodes.len()
            && goal
                .fixes
                .iter()
                .all(|fix| goal.binding_decisions.uphold(&fix.reads))
            && verified.key == assembly_key(plan, base, attempts.into_iter(), &goal.fixes)
            && changed_tools_of_assembly(plan, toolchains, verified).is_empty()
    });
    Ok(Staleness { nodes, is_current })
}

/// The record of each of the plan's nodes.
pub fn in_order<'a>(
    plan: &Plan,
    records: &'a BTreeMap<NodeName, NodeRecord>,
) -> Vec<Option<&'a NodeRecord>> {
    let mut found = vec![None; plan.nodes.len()];
    for (name, record) in records {
        let is_there = |at: &usize| plan.nodes.get(*at).is_some_and(|node| node.name == *name);
        if let Some(at) = record.position.filter(is_there).or_else(|| plan.find(name)) {
            found[at] = Some(record);
        }
    }
    found
}

/// The parts of a subject's toolchain that are not what this verdict was reached with.
pub fn changed_tools(
    plan: &Plan,
    toolchains: &Toolchains,
    subject: Subject,
    verdict: &Verdict,
) -> Vec<ChangedTool> {
    let toolchain = toolchains.get(&plan.spec_hashes(subject).sandbox);
    toolchain
        .into_iter()
        .flat_map(|toolchain| toolchain.changes_since(verdict))
        .collect()
}

/// The same for the contract of the assembly, if there is one.
pub fn changed_tools_of_assembly(
    plan: &Plan,
    toolchains: &Toolchains,
    verified: &Verified,
) -> Vec<ChangedTool> {
    match (&plan.assembly, &verified.verdict) {
        (Some(_), Some(verdict)) => changed_tools(plan, toolchains, Subject::Assembly, verdict),
        _ => Vec::new(),
    }
}

fn of_plan(
    plan: &Plan,
    toolchains: &Toolchains,
    index: usize,
    record: &NodeRecord,
    acceptance: &Acceptance,
) -> Vec<Difference> {
    let subject = Subject::Node(index);
    let (old, new) = (acceptance.spec_hashes, plan.spec_hashes(subject));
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
        let tools = changed_tools(plan, toolchains, subject, &acceptance.verdict);
        differences.extend(tools.into_iter().map(Difference::Tool));
    }
    if plan.nodes[index].approval && !record.has_approved(acceptance) {
        differences.push(Difference::Approval);
    }
    differences
}

/// The node's change on the present inputs, if its view of them is the one that was verified.
fn of_files<E>(
    input: TreeQuestion,
    index: usize,
    (record, acceptance): (&NodeRecord, &Acceptance),
    answer: &mut impl FnMut(TreeQuestion) -> Result<Answer, E>,
) -> Result<Result<Change, Difference>, E> {
    let input = match answer(input)?.composed() {
        Ok(input) => input,
        Err(fault) => return Ok(Err(Difference::Unfit(fault))),
    };
    let landed = record.landed == Some(acceptance.attempt);
    let fit = TreeQuestion::Fit {
        node: index,
        input,
        artifact: acceptance.artifact,
        repair: false,
        landed,
    };
    Ok(match answer(fit)?.fitted() {
        Ok(fitted) if fitted.view == acceptance.view => Ok(Change {
            from: input,
            to: fitted.output,
        }),
        Ok(fitted) => Err(Difference::View {
            old: acceptance.view,
            new: fitted.view,
        }),
        Err(fault) => Err(Difference::Unfit(fault)),
    })
}

/// `attempts` names each node's artifact, in the plan's order.
pub fn assembly_key(
    plan: &Plan,
    base: Base,
    attempts: impl Iterator<Item = u32>,
    fixes: &[Fix],
) -> Digest {
    let line = |name: &NodeName, attempt: u32| format!("{attempt} {name}");
    let mut own = Vec::from_iter(
        plan.nodes
            .iter()
            .zip(attempts)
            .map(|(node, n)| line(&node.name, n)),
    );
    own.sort_unstable();
    let fixes = Digest::of(fixes.iter().map(|fix| line(&fix.node, fix.attempt)));
    Digest::of([
        plan.shape.as_ref(),
        base.commit.0.as_bytes(),
        Digest::of(own).as_ref(),
        fixes.as_ref(),
    ])
}
