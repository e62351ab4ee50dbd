//! Checks the rules that span several nodes: who may decide, who may review, and whose cost must be
//! known.

use std::collections::{HashMap, HashSet};

use super::reader::Reader;
use super::{Agent, Budget, Contract, Node, Pipeline};
use crate::record::NodeName;

pub fn validate(reader: &mut Reader, pipeline: &Pipeline) {
    let mut deciders = HashMap::new();
    for node in &pipeline.nodes {
        if reader.is_over_limit() {
            return;
        }
        require_one_decider(reader, node, &mut deciders);
        for ancestor in node.lineage(&pipeline.nodes) {
            forbid_self_review(reader, &node.contract, ancestor);
            forbid_self_review(reader, &ancestor.contract, node);
        }
        if let Some(assembly) = &pipeline.assembly {
            forbid_self_review(reader, assembly, node);
        }
        let node_budgets = node.lineage(&pipeline.nodes).flat_map(|it| &it.budget);
        for budget in node_budgets.chain(&pipeline.budget) {
            for agent in node.all_agents() {
                require_known_cost(reader, budget, agent);
            }
        }
    }
    if let Some(budget) = &pipeline.budget
        && let Some(assembly) = &pipeline.assembly
    {
        for agent in assembly.reviewers() {
            require_known_cost(reader, budget, agent);
        }
    }
}

/// `deciders` holds the latest node so far that decides each key.
fn require_one_decider<'a>(
    reader: &mut Reader,
    node: &'a Node,
    deciders: &mut HashMap<&'a str, &'a NodeName>,
) {
    let name = &node.name;
    for (key, span) in &node.decides {
        if let Some(other) = deciders.insert(key, name) {
            let message =
                format!("only one node may decide `{key}`, but `{other}` and `{name}` both do");
            reader.report(*span, message);
        }
    }
}

fn forbid_self_review(reader: &mut Reader, contract: &Contract, worker: &Node) {
    if contract.reviews.is_empty() {
        return;
    }
    let owners: HashSet<_> = worker.agents.iter().map(|owner| &owner.name).collect();
    for review in &contract.reviews {
        let reviewer = &review.agent.name;
        if owners.contains(reviewer) {
            let message = format!(
                "`{reviewer}` can't review this work, since it is an owner of `{}`",
                worker.name
            );
            let hint = "the worker never grades: name another agent";
            reader.report_with_hint(review.span, message, hint);
        }
    }
}

fn require_known_cost(reader: &mut Reader, budget: &Budget, agent: &Agent) {
    if budget.usd.is_some() && !agent.has_known_cost() {
        let name = &agent.name;
        let message = format!("a `usd` budget can't be kept: agent `{name}` reports no cost");
        let hint = "give it a `price: {input: …, output: …}` in dollars for a million tokens, or \
                    budget `tokens`";
        reader.report_with_hint(budget.span, message, hint);
    }
}
