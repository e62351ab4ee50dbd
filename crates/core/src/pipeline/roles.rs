//! Rules about agents that hold across nodes: who may review or decide, and whose cost must be known.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::mistake::UnplacedDiagnostic;
use super::reader::Reader;
use super::{Agent, Budget, Contract, Node, Pipeline};

pub fn check(reader: &mut Reader, pipeline: &Pipeline) {
    let nodes = &pipeline.nodes;
    let mut deciders = HashMap::new();
    for node in nodes {
        if reader.is_over_limit() {
            return;
        }
        for (key, place) in &node.decides {
            if let Some(other) = deciders.insert(key, &node.name) {
                reader.note(UnplacedDiagnostic::at(
                    *place,
                    format!(
                        "only one node may decide `{key}`, but `{other}` and `{}` both do",
                        node.name
                    ),
                ));
            }
        }
        let family = Vec::from_iter(std::iter::successors(Some(node), |node| {
            nodes.get(node.parent?)
        }));
        for elder in &family {
            no_self_review(reader, &node.contract, elder);
            no_self_review(reader, &elder.contract, node);
        }
        pipeline
            .assembly
            .iter()
            .for_each(|contract| no_self_review(reader, contract, node));
        let budgets = family
            .iter()
            .flat_map(|elder| &elder.budget)
            .chain(&pipeline.budget);
        budgets.for_each(|budget| {
            node.all_agents()
                .for_each(|agent| has_cost(reader, budget, agent))
        });
    }
    for (budget, contract) in pipeline.budget.iter().zip(&pipeline.assembly) {
        contract
            .reviewers()
            .for_each(|agent| has_cost(reader, budget, agent));
    }
}

fn no_self_review(reader: &mut Reader, contract: &Contract, worker: &Node) {
    if contract.reviews.is_empty() {
        return;
    }
    let owners = HashSet::<&String>::from_iter(worker.agents.iter().map(|owner| &owner.name));
    for review in &contract.reviews {
        let name = &review.agent.name;
        if owners.contains(name) {
            let message = format!(
                "`{name}` can't review this work, since it is an owner of `{}`",
                worker.name
            );
            reader.note(
                UnplacedDiagnostic::at(review.place, message)
                    .hint(Some("the worker never grades: name another agent")),
            );
        }
    }
}

fn has_cost(reader: &mut Reader, budget: &Budget, agent: &Arc<Agent>) {
    if budget.usd.is_some() && !agent.tells_cost() {
        let message = format!(
            "a `usd` budget can't be kept: agent `{}` reports no cost",
            agent.name
        );
        let hint = "give it a `price: {input: …, output: …}` in dollars for a million tokens, or budget `tokens`";
        reader.note(UnplacedDiagnostic::at(budget.place, message).hint(Some(hint)));
    }
}
