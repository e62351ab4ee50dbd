//! Works out what an agent may spend under both its goal's budgets and the user's daily limit.

use gatework_core::record::Charge;

use super::process::AgentProcess;

impl AgentProcess<'_> {
    /// Returns what the call may have cost when its program stops by itself, if it has to.
    pub(super) fn cost_ceiling(&self) -> Option<f64> {
        let ceilings = self.allowance.into_iter().chain(self.slot.cost_ceiling());
        ceilings.reduce(f64::min)
    }

    /// Whether the program stopped at its share of the daily limit, so that it may go on with another.
    /// One that spent nothing between the two charges would stop again for ever.
    pub(super) fn has_spent_only_its_share(&self, before: &Charge, after: &Charge) -> bool {
        let spent = spent_on(after);
        self.slot.cost_ceiling().is_some()
            && spent > spent_on(before)
            && self.allowance.is_none_or(|usd| spent < usd)
    }

    pub(super) fn note_uncounted_usage(&self, charge: &Charge) {
        let plan = self.job.plan;
        let node = charge.node.as_ref().and_then(|name| plan.find(name));
        let lineage = node.into_iter().flat_map(|node| plan.lineage(node));
        let mut budgets = lineage
            .filter_map(|node| plan.nodes[node].budget.as_ref())
            .chain(&plan.budget);
        let is_uncounted = budgets.any(|budget| {
            let lacks_dollars = budget.usd.is_some() && charge.usage.usd.is_none();
            let lacks_tokens = budget.tokens.is_some() && charge.usage.tokens().is_none();
            lacks_dollars || lacks_tokens
        });
        if is_uncounted || (charge.usage.usd.is_none() && self.slot.has_daily_limit()) {
            let name = &self.agent.name;
            let text = format!(
                "agent `{name}` didn't report what it used, so the budget can't count that"
            );
            self.runner.scheduler.note(self.job.goal, text);
        }
    }
}

pub fn spent_on(charge: &Charge) -> f64 {
    charge.usage.usd.unwrap_or(0.0)
}
