//! Works out what accepted work has cost, over all goals. Work that failed counts only as a cost.

use std::collections::{BTreeMap, HashMap};

use gatework_core::record::{Charge, GoalRecord, NodeName, NodeRecord, NodeState, Role, round_usd};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::wire::Usage;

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

/// An attempt that was either accepted or failed. A fix of the assembly is never one.
struct JudgedAttempt<'a> {
    /// An attempt that was cut short has several charges. This is the last, of the call that ended
    /// it.
    last_charge: &'a Charge,
    was_accepted: bool,
}

impl Stats {
    /// Counts one goal.
    pub fn add(
        &mut self,
        goal: &GoalRecord,
        nodes: &BTreeMap<NodeName, NodeRecord>,
        charges: &[Charge],
    ) {
        let pipeline = &goal.origin.pipeline;
        let judged = judged_attempts(nodes, charges);
        for charge in charges {
            let attempts = charge.node.as_ref().and_then(|node| judged.get(node));
            let attempt = attempts.and_then(|attempts| attempts.get(&charge.attempt));
            self.update(pipeline, &charge.agent, |figures| {
                figures.add_charge(charge, attempt)
            });
        }
        for attempts in judged.values() {
            self.add_attempts_of_node(pipeline, attempts.values());
        }
        for node in nodes.values() {
            if node.calls_saved > 0 && node.plan.is_none() {
                self.update(pipeline, &node.agent, |figures| {
                    figures.calls_saved += node.calls_saved;
                });
            }
        }
    }

    fn add_attempts_of_node<'a>(
        &mut self,
        pipeline: &str,
        attempts: impl Iterator<Item = &'a JudgedAttempt<'a>>,
    ) {
        let mut agent_that_just_failed = None;
        for attempt in attempts {
            let agent = &attempt.last_charge.agent;
            self.update(pipeline, agent, |figures| figures.add_attempt(attempt));
            let add_as_first = |figures: &mut Figures| figures.add_first_attempt(attempt);
            match agent_that_just_failed {
                None => self.update(pipeline, agent, add_as_first),
                // After a takeover, the attempt is a first one only for the agent that took over.
                Some(earlier) if earlier != agent => self.update_agent(agent, add_as_first),
                Some(_) => {}
            }
            agent_that_just_failed = (!attempt.was_accepted).then_some(agent);
        }
    }

    /// Changes the total, and the figures of one pipeline and of one agent.
    fn update(&mut self, pipeline: &str, agent: &str, change: impl Fn(&mut Figures)) {
        let of_pipeline = self.pipelines.entry(pipeline.into()).or_default();
        for figures in [&mut self.total, of_pipeline] {
            change(figures);
            figures.update_ratios();
        }
        self.update_agent(agent, change);
    }

    fn update_agent(&mut self, agent: &str, change: impl Fn(&mut Figures)) {
        let figures = self.agents.entry(agent.into()).or_default();
        change(figures);
        figures.update_ratios();
    }
}

/// Returns each node's judged attempts by their numbers.
fn judged_attempts<'a>(
    nodes: &BTreeMap<NodeName, NodeRecord>,
    charges: &'a [Charge],
) -> HashMap<&'a NodeName, BTreeMap<u32, JudgedAttempt<'a>>> {
    let mut last_charges = HashMap::new();
    for charge in charges.iter().filter(|charge| charge.role != Role::Review) {
        if let Some(name) = &charge.node {
            last_charges.insert((name, charge.attempt), charge);
        }
    }
    let mut judged = HashMap::<_, BTreeMap<_, _>>::new();
    for ((name, number), last_charge) in last_charges {
        if last_charge.role == Role::Work
            && let Some(node) = nodes.get(name)
            && let Some(was_accepted) = was_accepted(node, number)
        {
            let attempt = JudgedAttempt {
                last_charge,
                was_accepted,
            };
            judged.entry(name).or_default().insert(number, attempt);
        }
    }
    judged
}

/// Returns None while the attempt is still to be judged.
fn was_accepted(node: &NodeRecord, attempt: u32) -> Option<bool> {
    let is_last = attempt == node.attempts;
    if node.passed.contains(&attempt) {
        let awaits_approval = is_last && node.pending.is_some() && !node.delivered;
        return if awaits_approval { None } else { Some(true) };
    }
    let is_refused = node.fault.is_some()
        || node.objection.is_some()
        || node.status.state == NodeState::Rejected;
    let has_failed = attempt < node.attempts || (is_last && is_refused);
    if has_failed { Some(false) } else { None }
}

impl Figures {
    /// `attempt` is the one that the call was part of or reviewed, if that was judged.
    fn add_charge(&mut self, charge: &Charge, attempt: Option<&JudgedAttempt>) {
        self.usage += charge.usage;
        let Some(attempt) = attempt else { return };
        if charge.role == Role::Work {
            self.group_of(attempt).usage += charge.usage;
        }
        if !attempt.was_accepted {
            self.rejected += charge.usage;
        }
    }

    fn add_attempt(&mut self, attempt: &JudgedAttempt) {
        self.accepted += u32::from(attempt.was_accepted);
        let group = self.group_of(attempt);
        group.attempts += 1;
        group.accepted += u32::from(attempt.was_accepted);
    }

    fn add_first_attempt(&mut self, attempt: &JudgedAttempt) {
        self.first_attempts += 1;
        self.first_passes += u32::from(attempt.was_accepted);
    }

    fn group_of(&mut self, attempt: &JudgedAttempt) -> &mut Attempts {
        if attempt.last_charge.had_hit {
            &mut self.with_hit
        } else {
            &mut self.without_hit
        }
    }

    fn update_ratios(&mut self) {
        if self.first_attempts > 0 {
            let rate = f64::from(self.first_passes) / f64::from(self.first_attempts);
            self.first_pass_rate = Some(rate);
        }
        if self.accepted > 0 {
            let accepted = f64::from(self.accepted);
            self.usd_per_accepted = self.usage.usd.map(|usd| round_usd(usd / accepted));
            self.millis_per_accepted = Some(self.usage.millis / u64::from(self.accepted));
        }
    }
}
