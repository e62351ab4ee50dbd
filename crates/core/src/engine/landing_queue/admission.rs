//! Decides the order of a queue, and what each of its goals must do before it can be in a round.

use std::collections::{BTreeMap, HashSet};

use super::super::RunInputs;
use super::super::landing_rules::{why_a_refresh_is_not_enough, why_it_is_not_accepted};
use super::super::staleness::has_verified_work;
use crate::record::{Cause, GoalId, GoalRecord, GoalState, NodeName, NodeRecord, QueueEntry};

/// A goal goes back to its agent at most this often for one request to land it.
const MAX_REPAIRS: u32 = 2;

/// A queued goal whose status is up to date.
pub struct QueueCandidate<'a> {
    pub goal: &'a GoalRecord,
    pub nodes: &'a BTreeMap<NodeName, NodeRecord>,
    /// There are none for a goal that can't begin a run now.
    pub inputs: Option<&'a RunInputs>,
    /// The goal comes after this one, which hasn't landed.
    pub waits_for: Option<&'a GoalId>,
    /// The daemon has an environment for the goal's gates.
    pub has_environment: bool,
}

#[derive(Debug, PartialEq)]
pub enum QueueMove {
    /// The goal is in the next round.
    Verify,
    Wait,
    /// More than its base has changed, so it needs a run of its own first, which calls no agent.
    Refresh,
    /// It needs a run that may call its agent.
    Repair,
    Leave(String),
}

/// Takes the goals in the queue's order, and returns the move of each. A goal that has to wait holds up
/// the rest of its own request, but no other.
pub fn next_queue_moves(candidates: &[QueueCandidate]) -> Vec<QueueMove> {
    let mut moves = Vec::new();
    let mut held_requests = HashSet::new();
    for candidate in candidates {
        let request = candidate.request();
        let mut next = candidate.own_move();
        if let Some(earlier) = candidate.waits_for {
            let place = candidates
                .iter()
                .position(|other| other.goal.id == *earlier);
            next = match place.map(|place| moves.get(place)) {
                Some(Some(QueueMove::Verify)) => next,
                None | Some(Some(QueueMove::Leave(_))) => {
                    QueueMove::Leave(format!("it comes after {earlier}, which hasn't landed"))
                }
                Some(_) => {
                    moves.push(QueueMove::Wait);
                    continue;
                }
            };
        }
        match next {
            QueueMove::Verify if held_requests.contains(&request) => next = QueueMove::Wait,
            QueueMove::Wait | QueueMove::Refresh => {
                held_requests.insert(request);
            }
            _ => {}
        }
        moves.push(next);
    }
    wait_for_refreshes(candidates, &mut moves);
    moves
}

/// A refresh takes only a gate, so the goals ahead of it in its request wait too, and all land at once.
fn wait_for_refreshes(candidates: &[QueueCandidate], moves: &mut [QueueMove]) {
    let mut refreshing = HashSet::new();
    for (candidate, next) in candidates.iter().zip(&*moves) {
        let goal = candidate.goal;
        if *next == QueueMove::Refresh || (goal.refresh && goal.status.state == GoalState::Running)
        {
            refreshing.insert(candidate.request());
        }
    }
    let mut held = HashSet::new();
    for (candidate, next) in candidates.iter().zip(moves) {
        let follows_held_goal = candidate
            .waits_for
            .is_some_and(|earlier| held.contains(earlier));
        if *next == QueueMove::Verify
            && (refreshing.contains(&candidate.request()) || follows_held_goal)
        {
            *next = QueueMove::Wait;
            held.insert(&candidate.goal.id);
        }
    }
}

impl QueueCandidate<'_> {
    fn request(&self) -> Option<u64> {
        self.goal.queued.as_ref().map(|entry| entry.place.request)
    }

    fn own_move(&self) -> QueueMove {
        let goal = self.goal;
        let state = goal.status.state;
        if state == GoalState::Running
            || goal.status.cause == Some(Cause::Client)
            || !self.has_environment
        {
            return QueueMove::Wait;
        }
        let Some(inputs) = self.inputs else {
            if goal.status.cause == Some(Cause::After) && self.waits_for.is_some() {
                return QueueMove::Wait;
            }
            return QueueMove::Leave(why_it_is_not_accepted(goal));
        };
        if !matches!(state, GoalState::Accepted | GoalState::Stale) {
            return QueueMove::Leave(why_it_is_not_accepted(goal));
        }
        if has_verified_work(inputs, goal, self.nodes) {
            return QueueMove::Verify;
        }
        if !goal.refresh || !inputs.match_last_run(goal) || goal.is_overruled {
            return QueueMove::Refresh;
        }
        if goal.queued.as_ref().is_some_and(can_be_repaired) {
            return QueueMove::Repair;
        }
        QueueMove::Leave(why_a_refresh_is_not_enough(goal))
    }
}

pub(super) fn can_be_repaired(entry: &QueueEntry) -> bool {
    entry.may_repair && entry.repairs < MAX_REPAIRS
}

/// Returns why no run could make the goal fit to land, if that is so.
pub fn why_it_cannot_queue(goal: &GoalRecord) -> Option<String> {
    if let Some(work) = &goal.origin.verifies {
        return Some(format!(
            "it only judged {}, and has nothing to land; merge that with git",
            work.name
        ));
    }
    if goal.origin.local_base().is_none() {
        if let Some(url) = goal.open_pull_request().and_then(|link| link.url.as_ref()) {
            return Some(format!("it lands when its pull request is merged: {url}"));
        }
        return Some(format!(
            "its base is not a local branch; merge {} yourself",
            goal.branch()
        ));
    }
    None
}

/// Keeps the order given, but puts each goal behind the one that it comes after, and drops repeats.
pub fn queue_order(goals: &[GoalRecord]) -> Vec<&GoalRecord> {
    let mut ordered: Vec<&GoalRecord> = Vec::new();
    for goal in goals {
        let earlier = |later: &&GoalRecord| {
            let after = later.origin.after.as_ref()?;
            goals.iter().find(|other| other.id == *after)
        };
        let chain: Vec<_> = std::iter::successors(Some(goal), earlier)
            .take(goals.len())
            .collect();
        for link in chain.into_iter().rev() {
            if ordered.iter().all(|placed| placed.id != link.id) {
                ordered.push(link);
            }
        }
    }
    ordered
}
