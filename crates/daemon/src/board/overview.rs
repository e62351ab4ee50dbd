//! Builds the reply that shows the present state of a board to one reader.

use std::collections::BTreeMap;

use gatework_core::board::{Board, Claims, Draft};
use gatework_core::pipeline::Node;
use gatework_core::plan::Plan;
use gatework_core::record::{Author, BoardAction, GoalId, NodeRecord};

use super::GoalSnapshot;
use crate::wire::{Decision, DraftState, Overview, Task, from_records};

/// The overview leaves out why nodes failed, since that may reveal what a hidden check does.
/// `millis_left` gives the time that a node's running agent has until its timeout.
pub(super) fn overview(
    board: &Board,
    reader: Option<&Author>,
    snapshot: &GoalSnapshot,
    claims: &Claims,
    millis_left: &dyn Fn(&str) -> Option<u64>,
) -> Overview {
    let GoalSnapshot { goal, plan, nodes } = snapshot;
    let tasks = plan.nodes.iter().filter_map(|node| {
        let record = nodes.get(&node.name)?;
        Some(task(plan, node, record, millis_left(node.name.as_str())))
    });
    let drafts = board
        .drafts()
        .map(|(name, draft)| (name.clone(), draft_state(draft)));
    let entries = board
        .readable_entries(reader)
        .map(|(key, entry)| (key.clone(), entry.clone().into()));
    let is_latest_call = |by: &Author| {
        let record = nodes.get(&by.node.as_str().into());
        record.is_some_and(|record| record.calls == by.call)
    };
    let questions = board
        .open_questions()
        .filter(|question| question.by.as_ref().is_some_and(is_latest_call));
    Overview {
        goal: goal.id.to_string(),
        objective: plan.objective.clone(),
        tasks: tasks.collect(),
        decisions: Decision::by_key(&goal.binding_decisions.decisions),
        drafts: drafts.collect(),
        entries: entries.collect(),
        once: once_states(board, &goal.id, claims),
        locks: claims.lock_holders(),
        questions: from_records(questions.cloned()),
        unread: board.unread(reader).count(),
    }
}

fn task(plan: &Plan, node: &Node, record: &NodeRecord, millis_left: Option<u64>) -> Task {
    let visible_checks = node.contract.checks.iter().filter(|check| !check.hidden);
    let mut checks: Vec<_> = visible_checks.map(|check| check.name.clone()).collect();
    checks.extend(
        node.contract
            .reviews
            .iter()
            .map(|review| review.name.clone()),
    );
    let needs = node.needs.iter().map(|need| &plan.nodes[*need].name);
    Task {
        node: node.name.to_string(),
        state: record.status.state,
        agent: record.agent.clone(),
        task: node.task.clone(),
        needs: needs.map(ToString::to_string).collect(),
        inputs: node.inputs.as_ref().map(|inputs| inputs.patterns()),
        owns: node.owns.patterns(),
        checks,
        decides: node.decides.keys().cloned().collect(),
        millis_left,
    }
}

fn draft_state(draft: &Draft) -> DraftState {
    DraftState {
        version: draft.latest_version(),
        owner: draft.owner_name().into(),
        is_final: draft.is_final,
        comments: draft.comments.len(),
    }
}

fn once_states(board: &Board, goal: &GoalId, claims: &Claims) -> BTreeMap<String, String> {
    let mut states = BTreeMap::new();
    for (key, last) in board.onces() {
        let state = match last.action {
            BoardAction::Begin { .. } if claims.is_once_running(goal, key) => "running",
            BoardAction::Begin { .. } => "unknown",
            BoardAction::End { code, .. } if code != 0 => "failed",
            _ => "done",
        };
        states.insert(key.clone(), state.into());
    }
    states
}
