//! Budgets: whether an agent may start, and when one that runs must stop.

use super::Effect;
use super::goal::JobKey;
use super::turn::{GoalStep, Wait};
use crate::pipeline::{Adapter, Agent, Budget};
use crate::plan::{Plan, Subject};
use crate::record::{CallBudget, Charge, NodeName, Role, Row, Usage};

/// A budget, and the node that has it. None is the goal.
type Account<'p> = (Option<&'p NodeName>, &'p Budget);

impl GoalStep<'_> {
    /// Opens a tab for a call, unless a budget is spent. The caller must start the call.
    pub fn open_tab(
        &mut self,
        subject: Subject,
        agent: &Agent,
        role: Role,
        attempt: u32,
    ) -> Result<CallBudget, Wait> {
        let (plan, mut allowance) = (self.plan(), None::<f64>);
        for (holder, budget) in accounts(&plan, subject.node()) {
            let (spent, promised) = (self.spent(holder), self.promised(holder));
            if let Some(limit) = budget.reached(&spent, true) {
                let whose = holder.map_or("the goal's budget".into(), |name| {
                    format!("the budget of {name}")
                });
                return Err(Wait::Budget(format!("{whose} is spent ({limit})")));
            }
            let Some(usd) = budget.usd else { continue };
            let left = usd - spent.usd.unwrap_or(0.0) - promised.iter().sum::<f64>();
            if left <= 1e-9 && !promised.is_empty() {
                self.await_turn();
                return Err(Wait::Queue);
            }
            let share = left
                / self
                    .abreast(subject, holder)
                    .saturating_sub(promised.len())
                    .max(1) as f64;
            allowance = Some(allowance.map_or(share, |other| other.min(share)));
        }
        let record = &mut self.goal.record;
        record.charges += 1;
        let mut charge = Charge {
            id: record.charges,
            node: plan.name_of(subject).cloned(),
            agent: agent.name.clone(),
            role,
            attempt,
            task: plan.spec_hashes(subject).task,
            run: record.run,
            landings: record.landings,
            usage: Usage::default(),
            isolation: None,
            had_hit: false,
            session: None,
        };
        let is_same_talk = |old: &&Charge| {
            (&old.node, &old.agent, old.task, old.landings)
                == (&charge.node, &charge.agent, charge.task, charge.landings)
                && old.role != Role::Review
                && role != Role::Review
        };
        if agent.adapter != Adapter::Script {
            charge.session = self
                .goal
                .charges
                .values()
                .rev()
                .find(is_same_talk)
                .and_then(|old| old.session.clone());
        }
        let stops_by_itself = agent.adapter == Adapter::Claude && agent.price.is_none();
        Ok(CallBudget {
            charge,
            allowance: allowance.filter(|_| stops_by_itself),
        })
    }

    /// Records what a call has cost so far, and stops the agents whose budgets that spends.
    pub fn charge(&mut self, charge: Charge) {
        self.goal.charges.insert(charge.id, charge.clone());
        let plan = self.plan();
        let node = charge.node.as_ref().and_then(|name| plan.find(name));
        self.save(Row::Charge(charge.into()));
        for (holder, budget) in accounts(&plan, node) {
            if budget.reached(&self.spent(holder), false).is_none() {
                continue;
            }
            for (job, flight) in &mut self.goal.jobs {
                if flight
                    .call_budget
                    .as_ref()
                    .is_some_and(|call_budget| covers(holder, &call_budget.charge))
                    && !std::mem::replace(&mut flight.is_over_budget, true)
                {
                    self.effects.push(Effect::Stop(*job));
                }
            }
        }
    }

    /// A call that has started but isn't charged yet counts as a call.
    fn spent(&self, holder: Option<&NodeName>) -> Usage {
        let charges = self.goal.charges.values();
        let mut spent: Usage = charges
            .filter(|charge| charge.landings == self.goal.record.landings && covers(holder, charge))
            .sum();
        spent.calls += self
            .tabs(holder)
            .filter(|call_budget| !self.goal.charges.contains_key(&call_budget.charge.id))
            .count() as u32;
        spent
    }

    /// The allowances of running agents whose cost isn't known yet.
    fn promised(&self, holder: Option<&NodeName>) -> Vec<f64> {
        self.tabs(holder)
            .filter_map(|call_budget| call_budget.allowance)
            .collect()
    }

    fn tabs(&self, holder: Option<&NodeName>) -> impl Iterator<Item = &CallBudget> {
        let tabs = self
            .goal
            .jobs
            .values()
            .filter_map(|flight| flight.call_budget.as_ref());
        tabs.filter(move |call_budget| covers(holder, &call_budget.charge))
    }

    /// How many agents may come to draw on a budget at the same time as this subject's.
    fn abreast(&self, subject: Subject, holder: Option<&NodeName>) -> usize {
        let plan = &self.goal.plan;
        let others = (0..plan.nodes.len()).filter(|other| {
            subject
                .node()
                .is_some_and(|own| own != *other && !plan.graph.are_ordered(own, *other))
                && self.goal.nodes[*other].settled.is_none()
                && holder.is_none_or(|holder| is_within(&plan.nodes[*other].name, holder))
        });
        (1 + others.take(plan.concurrency).count()).min(plan.concurrency)
    }

    pub fn has_slot(&self) -> bool {
        let agents = self
            .goal
            .jobs
            .values()
            .filter(|flight| matches!(flight.key, JobKey::Call(_) | JobKey::Review(_)));
        agents.count() < self.goal.plan.concurrency
    }
}

fn accounts(plan: &Plan, node: Option<usize>) -> impl Iterator<Item = Account<'_>> {
    let nodes = node
        .into_iter()
        .flat_map(|node| plan.lineage(node))
        .map(|index| &plan.nodes[index]);
    let own = nodes.filter_map(|node| Some((Some(&node.name), node.budget.as_ref()?)));
    plan.budget.iter().map(|budget| (None, budget)).chain(own)
}

fn covers(holder: Option<&NodeName>, charge: &Charge) -> bool {
    holder.is_none_or(|holder| {
        charge
            .node
            .as_ref()
            .is_some_and(|node| is_within(node, holder))
    })
}

/// By name, so that the children of an earlier plan still count.
fn is_within(node: &NodeName, elder: &NodeName) -> bool {
    node == elder || node.is_below(elder)
}
