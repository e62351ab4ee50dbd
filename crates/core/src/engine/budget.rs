//! Keeps to the budgets: decides whether an agent may start, and when a running one must stop.

use super::step::{GoalStep, Wait};
use super::{CallBudget, Effect};
use crate::pipeline::{Adapter, Agent, Budget};
use crate::plan::{Plan, Subject};
use crate::record::{Charge, NodeName, Role, Row, Session, Usage};

/// Fewer dollars than this are only an error of rounding.
const NEGLIGIBLE_USD: f64 = 1e-9;

/// A budget, with whose calls it pays for.
struct Account<'p> {
    /// This node's budget covers the node and its children. None stands for the whole goal.
    holder: Option<&'p NodeName>,
    budget: &'p Budget,
}

impl GoalStep<'_> {
    /// Gives a call its charge and its allowance, unless a budget is spent. The caller must then start
    /// the call.
    pub fn reserve_budget(
        &mut self,
        subject: Subject,
        agent: &Agent,
        role: Role,
        attempt: u32,
    ) -> Result<CallBudget, Wait> {
        let allowance = self.allowance(subject)?;
        let record = &mut self.goal.record;
        record.charges += 1;
        let mut charge = Charge {
            id: record.charges,
            node: self.goal.plan.name_of(subject).cloned(),
            agent: agent.name.clone(),
            role,
            attempt,
            task: self.goal.plan.spec_hashes(subject).task,
            run: record.run,
            landings: record.landings,
            usage: Usage::default(),
            isolation: None,
            access: Vec::new(),
            refused_hosts: Vec::new(),
            had_hit: false,
            session: None,
        };
        if agent.adapter != Adapter::Script && role != Role::Review {
            charge.session = self.session_to_continue(&charge);
        }
        // Such an agent tells its cost only at the end, so it has to keep to its allowance by itself.
        let stops_by_itself = agent.adapter == Adapter::Claude && agent.price.is_none();
        Ok(CallBudget {
            charge,
            allowance: if stops_by_itself { allowance } else { None },
        })
    }

    /// Returns the dollars that a new call may spend, or None if no budget limits dollars. What is left
    /// of a budget is shared among the agents that may run at the same time.
    fn allowance(&mut self, subject: Subject) -> Result<Option<f64>, Wait> {
        if let Some(reason) = &self.goal.daily_limit {
            return Err(Wait::Budget(reason.clone()));
        }
        let plan = self.plan();
        let mut allowance: Option<f64> = None;
        for account in accounts(&plan, subject.node()) {
            let spent = self.spent(&account);
            if let Some(limit) = account.budget.reached(&spent, true) {
                return Err(Wait::Budget(format!(
                    "{} is spent ({limit})",
                    account.describe()
                )));
            }
            let Some(usd) = account.budget.usd else {
                continue;
            };
            let promised: Vec<f64> = self
                .running_call_budgets(&account)
                .filter_map(|call_budget| call_budget.allowance)
                .collect();
            let left = usd - spent.usd.unwrap_or(0.0) - promised.iter().sum::<f64>();
            if left <= NEGLIGIBLE_USD && !promised.is_empty() {
                // A running agent may yet leave some of its allowance.
                self.queue_for_wakeup();
                return Err(Wait::Queue);
            }
            let agents = self.most_agents_at_once(subject, &account);
            let without_allowance = agents.saturating_sub(promised.len()).max(1);
            let share = left / without_allowance as f64;
            allowance = Some(allowance.map_or(share, |other| other.min(share)));
        }
        Ok(allowance)
    }

    /// Counts the agents that may come to draw on a budget at the same time, the subject's among them.
    fn most_agents_at_once(&self, subject: Subject, account: &Account) -> usize {
        let plan = &self.goal.plan;
        let may_run_beside = |other: usize| {
            subject
                .node()
                .is_some_and(|own| own != other && !plan.graph.are_ordered(own, other))
                && self.goal.nodes[other].outcome.is_none()
                && account.covers(Some(&plan.nodes[other].name))
        };
        let others = (0..plan.nodes.len())
            .filter(|other| may_run_beside(*other))
            .take(plan.concurrency)
            .count();
        (1 + others).min(plan.concurrency)
    }

    /// An agent continues its last conversation on the same task, unless the goal has landed since.
    fn session_to_continue(&self, charge: &Charge) -> Option<Session> {
        let last = self.goal.charges.values().rev().find(|old| {
            old.node == charge.node
                && old.agent == charge.agent
                && old.task == charge.task
                && old.landings == charge.landings
                && old.role != Role::Review
        })?;
        last.session.clone()
    }

    /// Records what a call has cost so far, and stops the agents whose budgets are now spent.
    pub fn record_charge(&mut self, charge: Charge) {
        self.goal.charges.insert(charge.id, charge.clone());
        let plan = self.plan();
        let node = charge.node.as_ref().and_then(|name| plan.find(name));
        self.save(Row::Charge(charge.into()));
        for account in accounts(&plan, node) {
            let spent = self.spent(&account);
            if account.budget.reached(&spent, false).is_some() {
                self.stop_calls(|charge| account.pays_for(charge));
            }
        }
    }

    /// The user's daily limit acts as a budget that all of the goal's calls draw on.
    pub fn stop_at_daily_limit(&mut self, reason: String) {
        self.goal.daily_limit = Some(reason);
        self.stop_calls(|_| true);
    }

    fn stop_calls(&mut self, is_over_budget: impl Fn(&Charge) -> bool) {
        for (id, job) in &mut self.goal.jobs {
            if let Some(call_budget) = &job.call_budget
                && is_over_budget(&call_budget.charge)
                && !job.is_over_budget
            {
                job.is_over_budget = true;
                self.effects.push(Effect::Stop(*id));
            }
        }
    }

    /// Adds up what was spent since the goal last landed. A call that has started counts as a call
    /// even before it is charged.
    fn spent(&self, account: &Account) -> Usage {
        let charges = &self.goal.charges;
        let landings = self.goal.record.landings;
        let mut spent: Usage = charges
            .values()
            .filter(|charge| charge.landings == landings && account.pays_for(charge))
            .sum();
        let uncharged = self
            .running_call_budgets(account)
            .filter(|call_budget| !charges.contains_key(&call_budget.charge.id));
        spent.calls += uncharged.count() as u32;
        spent
    }

    fn running_call_budgets(&self, account: &Account) -> impl Iterator<Item = &CallBudget> {
        self.goal
            .jobs
            .values()
            .filter_map(|job| job.call_budget.as_ref())
            .filter(move |call_budget| account.pays_for(&call_budget.charge))
    }
}

/// Lists the budgets that a node's calls draw on: the goal's, its own, and those of the nodes that
/// delegated it.
fn accounts(plan: &Plan, node: Option<usize>) -> Vec<Account<'_>> {
    let mut accounts = Vec::new();
    if let Some(budget) = &plan.budget {
        accounts.push(Account {
            holder: None,
            budget,
        });
    }
    let Some(node) = node else {
        return accounts;
    };
    for index in plan.lineage(node) {
        let spec = &plan.nodes[index];
        if let Some(budget) = &spec.budget {
            accounts.push(Account {
                holder: Some(&spec.name),
                budget,
            });
        }
    }
    accounts
}

impl Account<'_> {
    fn pays_for(&self, charge: &Charge) -> bool {
        self.covers(charge.node.as_ref())
    }

    /// Nodes are compared by name, so that the children of an earlier plan still count.
    fn covers(&self, node: Option<&NodeName>) -> bool {
        let Some(holder) = self.holder else {
            return true;
        };
        node.is_some_and(|node| node == holder || node.is_below(holder))
    }

    fn describe(&self) -> String {
        match self.holder {
            Some(name) => format!("the budget of {name}"),
            None => "the goal's budget".into(),
        }
    }
}
