//! What accepted work has cost, over all goals. Work that nobody accepted earns nothing here.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use gatework_core::record::{
    Charge, GoalRecord, NodeName, NodeRecord, NodeState, Role, Usage, rounded,
};

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Stats {
    pub total: Figures,
    pub agents: BTreeMap<String, Figures>,
    /// By the pipeline's file.
    pub pipelines: BTreeMap<String, Figures>,
    /// The goals that aren't counted, since their records can't be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub damaged: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Figures {
    /// Artifacts that were accepted, and that no person rejected since.
    pub accepted: u32,
    /// First attempts that were judged: a node's first, its first after an acceptance, and for an
    /// agent its first after taking over.
    pub first_attempts: u32,
    pub first_passes: u32,
    /// `first_passes` as a share of `first_attempts`.
    pub first_pass_rate: Option<f64>,
    /// All that was spent, on reviews and failures too, divided by `accepted`.
    pub usd_per_accepted: Option<f64>,
    pub millis_per_accepted: Option<u64>,
    /// How often stale work was accepted again with no agent.
    pub calls_saved: u32,
    pub usage: Usage,
    /// The part of `usage` that went to attempts which failed, and to their reviews.
    pub rejected: Usage,
    /// Judged attempts whose briefs had a solution from the memory, and those that had none.
    pub with_hit: Attempts,
    pub without_hit: Attempts,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Attempts {
    pub attempts: u32,
    pub accepted: u32,
    pub usage: Usage,
}

impl Stats {
    pub fn add(
        &mut self,
        goal: &GoalRecord,
        nodes: &BTreeMap<NodeName, NodeRecord>,
        charges: &[Charge],
    ) {
        let mut count = |agent: &str, is_only_agents: bool, change: &dyn Fn(&mut Figures)| {
            let shared = [
                &mut self.total,
                self.pipelines
                    .entry(goal.origin.pipeline.clone())
                    .or_default(),
            ];
            for figures in shared
                .into_iter()
                .filter(|_| !is_only_agents)
                .chain([self.agents.entry(agent.into()).or_default()])
            {
                change(figures);
                figures.derive();
            }
        };
        // An attempt that was cut short has several charges, and the last is its maker's.
        let mut makers = HashMap::<&NodeName, BTreeMap<u32, &Charge>>::new();
        for charge in charges.iter().filter(|charge| charge.role != Role::Review) {
            if let Some(name) = &charge.node {
                makers
                    .entry(name)
                    .or_default()
                    .insert(charge.attempt, charge);
            }
        }
        let fate = |name: &NodeName, attempt: u32| {
            let is_work = makers.get(name)?.get(&attempt)?.role == Role::Work;
            was_accepted(nodes.get(name)?, attempt).filter(|_| is_work)
        };
        for charge in charges {
            let has_failed = charge
                .node
                .as_ref()
                .and_then(|name| fate(name, charge.attempt))
                == Some(false);
            let judged = charge
                .node
                .as_ref()
                .filter(|name| charge.role == Role::Work && fate(name, charge.attempt).is_some());
            let made = judged.and_then(|name| makers.get(name)?.get(&charge.attempt));
            count(&charge.agent, false, &|figures| {
                figures.usage = figures.usage + charge.usage;
                if let Some(made) = made {
                    let side = figures.side(made.had_hit);
                    side.usage = side.usage + charge.usage;
                }
                figures.rejected = figures.rejected
                    + if has_failed {
                        charge.usage
                    } else {
                        Usage::default()
                    };
            });
        }
        for (name, attempts) in &makers {
            let mut failed = None::<&Charge>;
            for (made, has_passed) in attempts
                .values()
                .filter_map(|made| Some((*made, fate(name, made.attempt)?)))
            {
                count(&made.agent, false, &|figures| {
                    figures.accepted += u32::from(has_passed);
                    let side = figures.side(made.had_hit);
                    (side.attempts, side.accepted) =
                        (side.attempts + 1, side.accepted + u32::from(has_passed));
                });
                if failed.is_none_or(|failed| failed.agent != made.agent) {
                    count(&made.agent, failed.is_some(), &|figures| {
                        figures.first_attempts += 1;
                        figures.first_passes += u32::from(has_passed);
                    });
                }
                failed = (!has_passed).then_some(made);
            }
        }
        for node in nodes
            .values()
            .filter(|node| node.saved > 0 && node.plan.is_none())
        {
            count(&node.agent, false, &|figures| {
                figures.calls_saved += node.saved
            });
        }
    }
}

/// None while that is open.
fn was_accepted(node: &NodeRecord, attempt: u32) -> Option<bool> {
    let is_last = attempt == node.attempts;
    match node.passed.contains(&attempt) {
        true => (!is_last || node.pending.is_none() || node.delivered).then_some(true),
        false if attempt > node.attempts => None,
        false => {
            let is_refused = node.fault.is_some()
                || node.objection.is_some()
                || node.status.state == NodeState::Rejected;
            (!is_last || is_refused).then_some(false)
        }
    }
}

impl Figures {
    fn side(&mut self, had_hit: bool) -> &mut Attempts {
        if had_hit {
            &mut self.with_hit
        } else {
            &mut self.without_hit
        }
    }

    fn derive(&mut self) {
        self.first_pass_rate = (self.first_attempts > 0)
            .then(|| f64::from(self.first_passes) / f64::from(self.first_attempts));
        self.usd_per_accepted = self
            .usage
            .usd
            .filter(|_| self.accepted > 0)
            .map(|usd| rounded(usd / f64::from(self.accepted)));
        self.millis_per_accepted = self.usage.millis.checked_div(self.accepted.into());
    }
}
