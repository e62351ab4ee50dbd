//! Who holds or waits for each lock, `fetch` and `once`. A claim lives only as long as its caller.

use std::collections::{BTreeMap, HashSet};

use super::ClaimKind;
use crate::record::{Author, GoalId};

#[derive(Clone, Debug, PartialEq)]
pub enum Resource {
    /// Of all goals, like a node's `locks`.
    Lock(String),
    /// A lock that the caller's node has in `locks`. Only its own commands take turns at this.
    Inner(GoalId, Author, String),
    Of(GoalId, ClaimKind, String),
}

struct Claim {
    resource: Resource,
    who: String,
    /// The claims that can't end before this one does.
    within: Vec<u64>,
    is_held: bool,
}

/// In the order that they came.
#[derive(Default)]
pub struct Claims {
    all: BTreeMap<u64, Claim>,
    last: u64,
}

impl Claims {
    /// Joins the queue. The error is the holder that this would wait for for ever.
    pub fn queue(
        &mut self,
        resource: Resource,
        who: String,
        within: Vec<u64>,
    ) -> Result<u64, String> {
        let (mut wanted, mut seen) = (vec![&resource], HashSet::new());
        while let Some(next) = wanted.pop() {
            for (id, _) in self
                .all
                .iter()
                .filter(|(id, claim)| claim.is_held && claim.resource == *next && seen.insert(**id))
            {
                if within.contains(id) {
                    return Err(self.holder(&resource).unwrap_or_default().into());
                }
                let blocking = self
                    .all
                    .values()
                    .filter(|claim| !claim.is_held && claim.within.contains(id));
                wanted.extend(blocking.map(|claim| &claim.resource));
            }
        }
        Ok(self.add(Claim {
            resource,
            who,
            within,
            is_held: false,
        }))
    }

    /// For one of a node's `locks`, which the scheduler has given it already.
    pub fn given(&mut self, lock: &str, who: String) -> u64 {
        self.add(Claim {
            resource: Resource::Lock(lock.into()),
            who,
            within: Vec::new(),
            is_held: true,
        })
    }

    fn add(&mut self, claim: Claim) -> u64 {
        self.last += 1;
        self.all.insert(self.last, claim);
        self.last
    }

    /// Who must end before this claim can be held. None where it is next.
    pub fn ahead(&self, id: u64) -> Option<&str> {
        let resource = &self.all.get(&id)?.resource;
        let earlier = || {
            self.all
                .range(..id)
                .map(|(_, claim)| claim)
                .find(|claim| claim.resource == *resource)
        };
        self.holder(resource).or_else(|| Some(&earlier()?.who))
    }

    pub fn hold(&mut self, id: u64) {
        self.all.entry(id).and_modify(|claim| claim.is_held = true);
    }

    pub fn end(&mut self, id: u64) {
        self.all.remove(&id);
    }

    pub fn holder(&self, resource: &Resource) -> Option<&str> {
        self.all
            .values()
            .find(|claim| claim.is_held && claim.resource == *resource)
            .map(|claim| claim.who.as_str())
    }

    pub(super) fn locks(&self) -> BTreeMap<String, String> {
        let held = self.all.values().filter(|claim| claim.is_held);
        held.filter_map(|claim| {
            if let Resource::Lock(name) = &claim.resource {
                Some((name.clone(), claim.who.clone()))
            } else {
                None
            }
        })
        .collect()
    }
}
