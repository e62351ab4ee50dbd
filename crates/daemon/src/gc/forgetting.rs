//! Chooses the goals that `gc` forgets altogether.

use std::collections::HashSet;

use gatework_core::clock::now;
use gatework_core::record::{GoalId, GoalRecord, GoalState};

use crate::RequestError;
use crate::wire::GcRequest;

/// `ids` has every goal, and `goals` those whose records can be read.
pub fn choose(
    request: &GcRequest,
    ids: &[GoalId],
    goals: &[GoalRecord],
    busy: &HashSet<GoalId>,
) -> Result<HashSet<GoalId>, RequestError> {
    let mut named = HashSet::new();
    for name in &request.forget {
        let Some(id) = ids.iter().find(|id| id.as_str() == name) else {
            return Err(RequestError::not_found(
                "goal",
                name,
                ids.iter().map(GoalId::as_str),
            ));
        };
        if busy.contains(id) {
            return Err(RequestError::still_running(id));
        }
        named.insert(id.clone());
    }
    let mut chosen = named.clone();
    if let Some(age) = &request.older_than {
        chosen.extend(closed_longer_than(age, goals)?);
    }
    while let Some((follower, predecessor)) = needed_predecessor(goals, &chosen) {
        if named.contains(predecessor) {
            return Err(RequestError::Refused(format!(
                "{follower} comes after {predecessor}, so that can't be forgotten alone"
            )));
        }
        chosen.remove(predecessor);
    }
    Ok(chosen)
}

fn closed_longer_than(age: &str, goals: &[GoalRecord]) -> Result<Vec<GoalId>, RequestError> {
    let Ok(duration) = humantime::parse_duration(age) else {
        return Err(RequestError::Invalid(format!(
            "expected a time with a unit, such as 30d, not `{age}`"
        )));
    };
    let latest_end = now().saturating_sub(duration.as_millis() as u64);
    let closed = goals.iter().filter(|goal| !goal.is_open());
    let old = closed.filter(|goal| goal.ended.unwrap_or(goal.started) <= latest_end);
    Ok(old.map(|goal| goal.id.clone()).collect())
}

/// Until a goal has landed, it needs the goal that it comes after. Returns such a goal that is kept,
/// with its predecessor that is not.
fn needed_predecessor<'a>(
    goals: &'a [GoalRecord],
    chosen: &HashSet<GoalId>,
) -> Option<(&'a GoalId, &'a GoalId)> {
    goals.iter().find_map(|goal| {
        let predecessor = goal
            .origin
            .after
            .as_ref()
            .filter(|after| chosen.contains(after))?;
        if goal.status.state == GoalState::Landed || chosen.contains(&goal.id) {
            return None;
        }
        Some((&goal.id, predecessor))
    })
}
