//! A goal's edges, for drawing.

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
        let (name, pairs) = (
            |index: usize| plan.nodes[index].name.to_string(),
            &plan.graph.serialized,
        );
        let edges = plan
            .graph
            .before
            .iter()
            .enumerate()
            .flat_map(|(then, before)| {
                before.iter().map(move |&first| {
                    let is_need = plan.nodes[then].needs.binary_search(&first).is_ok();
                    let pair =
                        pairs.binary_search_by_key(&(first, then), |pair| (pair.first, pair.then));
                    Edge {
                        first: name(first),
                        then: name(then),
                        kind: if is_need {
                            EdgeKind::Needs
                        } else {
                            EdgeKind::Serialized
                        },
                        path: pair.ok().and_then(|at| pairs[at].path.clone()),
                    }
                })
            });
        Self {
            nodes: (0..plan.nodes.len()).map(name).collect(),
            edges: edges.collect(),
        }
    }
}
