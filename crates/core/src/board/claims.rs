//! Tracks who holds or waits for each `lock`, `fetch` and `once`. Claims are never stored, since
//! one lasts only as long as its caller.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::record::{Author, GoalId};

/// All open claims. Their ids rise in the order that they came.
#[derive(Default)]
pub struct Claims {
    by_id: BTreeMap<u64, Claim>,
    last_id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClaimKind {
    Fetch,
    Once,
    Lock,
}

/// Something that only one claim can hold at a time.
#[derive(Clone, Debug, PartialEq)]
pub enum Resource {
    /// All goals share this lock, as they do a node's `locks`.
    Lock(String),
    /// The caller's node already has this lock in `locks`, so only the commands of that one call
    /// take turns at it.
    LockOfCall(GoalId, Author, String),
    /// This is the key of a `fetch` or a `once` on one goal's board.
    Key(GoalId, ClaimKind, String),
}

struct Claim {
    resource: Resource,
    /// This names the caller in messages.
    claimant: String,
    /// The caller runs under these claims, so they can't end before this one does.
    within: Vec<u64>,
    is_held: bool,
}

impl Claims {
    /// Adds a claim that waits for its turn, and returns its id. If that turn could never come, the
    /// error names the resource's holder.
    pub fn queue(
        &mut self,
        resource: Resource,
        claimant: String,
        within: Vec<u64>,
    ) -> Result<u64, String> {
        if self.would_deadlock(&resource, &within) {
            return Err(self.holder(&resource).unwrap_or_default().into());
        }
        Ok(self.add(Claim {
            resource,
            claimant,
            within,
            is_held: false,
        }))
    }

    /// Adds a claim for one of a node's `locks`, which the engine has given it already.
    pub fn add_held_lock(&mut self, lock: &str, claimant: String) -> u64 {
        self.add(Claim {
            resource: Resource::Lock(lock.into()),
            claimant,
            within: Vec::new(),
            is_held: true,
        })
    }

    /// Returns whose claim must end before this one can be held, or None if this one is next.
    pub fn waits_for(&self, id: u64) -> Option<&str> {
        let resource = &self.by_id.get(&id)?.resource;
        if let Some(holder) = self.holder(resource) {
            return Some(holder);
        }
        let mut earlier = self.by_id.range(..id).map(|(_, claim)| claim);
        Some(&earlier.find(|claim| claim.resource == *resource)?.claimant)
    }

    pub fn hold(&mut self, id: u64) {
        if let Some(claim) = self.by_id.get_mut(&id) {
            claim.is_held = true;
        }
    }

    pub fn end(&mut self, id: u64) {
        self.by_id.remove(&id);
    }

    pub fn holder(&self, resource: &Resource) -> Option<&str> {
        let held = self.by_id.values().find(|claim| claim.holds(resource))?;
        Some(&held.claimant)
    }

    pub fn is_once_running(&self, goal: &GoalId, key: &str) -> bool {
        let resource = Resource::Key(goal.clone(), ClaimKind::Once, key.into());
        self.holder(&resource).is_some()
    }

    /// Maps the name of each lock that is held to its holder.
    pub fn lock_holders(&self) -> BTreeMap<String, String> {
        let mut holders = BTreeMap::new();
        for claim in self.by_id.values().filter(|claim| claim.is_held) {
            if let Resource::Lock(name) = &claim.resource {
                holders.insert(name.clone(), claim.claimant.clone());
            }
        }
        holders
    }

    fn add(&mut self, claim: Claim) -> u64 {
        self.last_id += 1;
        self.by_id.insert(self.last_id, claim);
        self.last_id
    }

    /// Goes from the resource to its holder, and on to whatever that holder waits for. It is a
    /// deadlock if this leads to one of the claims in `within`.
    fn would_deadlock(&self, resource: &Resource, within: &[u64]) -> bool {
        let mut awaited = vec![resource];
        let mut visited = HashSet::new();
        while let Some(resource) = awaited.pop() {
            for (id, claim) in &self.by_id {
                if !claim.holds(resource) || !visited.insert(id) {
                    continue;
                }
                if within.contains(id) {
                    return true;
                }
                let waiting = self
                    .by_id
                    .values()
                    .filter(|inner| !inner.is_held && inner.within.contains(id));
                awaited.extend(waiting.map(|inner| &inner.resource));
            }
        }
        false
    }
}

impl Claim {
    fn holds(&self, resource: &Resource) -> bool {
        self.is_held && self.resource == *resource
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Queues for a lock, and holds it if it is free.
    fn claim(claims: &mut Claims, lock: &str, within: &[u64]) -> Result<u64, String> {
        let claimant = format!("the user of {lock}");
        let id = claims.queue(Resource::Lock(lock.into()), claimant, within.into())?;
        if claims.waits_for(id).is_none() {
            claims.hold(id);
        }
        Ok(id)
    }

    #[test]
    fn a_second_claim_waits_for_the_holder() {
        let mut claims = Claims::default();
        claim(&mut claims, "x", &[]).unwrap();
        let second = claim(&mut claims, "x", &[]).unwrap();
        assert_eq!(claims.waits_for(second), Some("the user of x"));
    }

    #[test]
    fn a_holder_cannot_wait_for_its_own_lock() {
        let mut claims = Claims::default();
        let x = claim(&mut claims, "x", &[]).unwrap();
        assert_eq!(claim(&mut claims, "x", &[x]), Err("the user of x".into()));
    }

    #[test]
    fn the_wait_that_would_close_a_cycle_is_refused() {
        let mut claims = Claims::default();
        let [x, y, z] = ["x", "y", "z"].map(|lock| claim(&mut claims, lock, &[]).unwrap());
        claim(&mut claims, "y", &[x]).unwrap();
        claim(&mut claims, "z", &[y]).unwrap();
        assert_eq!(claim(&mut claims, "x", &[z]), Err("the user of x".into()));
    }
}
