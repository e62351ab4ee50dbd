//! Lists a goal's nodes and edges, so that its graph can be drawn.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use gatework_core::plan::Plan;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Graph)]
pub struct GraphReport {
    /// In the plan's order, so that every edge points to a later one.
    pub nodes: Vec<String>,
    pub edges: Vec<Edge>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Edge {
    pub first: String,
    pub then: String,
    pub kind: EdgeKind,
    /// For nodes that take turns, a path that both could write.
    pub path: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EdgeKind {
    Needs,
    Serialized,
}

impl GraphReport {
    pub fn new(plan: &Plan) -> Self {
        let mut edges = Vec::new();
        for (then, earlier) in plan.graph.before.iter().enumerate() {
            edges.extend(earlier.iter().map(|first| Edge::new(plan, *first, then)));
        }
        let nodes = plan.nodes.iter().map(|node| node.name.to_string());
        Self {
            nodes: nodes.collect(),
            edges,
        }
    }
}

impl Edge {
    /// `first` and `then` are places in the plan.
    fn new(plan: &Plan, first: usize, then: usize) -> Self {
        let is_needed = plan.nodes[then].needs.binary_search(&first).is_ok();
        let pairs = &plan.graph.serialized;
        let pair = pairs.binary_search_by_key(&(first, then), |pair| (pair.first, pair.then));
        Self {
            first: plan.nodes[first].name.to_string(),
            then: plan.nodes[then].name.to_string(),
            kind: if is_needed {
                EdgeKind::Needs
            } else {
                EdgeKind::Serialized
            },
            path: pair.ok().and_then(|index| pairs[index].path.clone()),
        }
    }
}
