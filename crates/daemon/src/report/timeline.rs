//! Where the time of a goal's last run went, worked out from its events.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use gatework_core::plan::Plan;
use gatework_core::record::{Cause, GoalEvent, GoalEventKind};

/// Times are in milliseconds since the Unix epoch.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Timeline {
    pub started: u64,
    /// The present, while the run goes on.
    pub ended: u64,
    /// In the plan's order. A node that had nothing to do has no span.
    pub nodes: IndexMap<String, Vec<Span>>,
    /// The chain of nodes, each waiting for the one before, that ended last.
    pub critical_path: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Span {
    pub kind: SpanKind,
    pub from: u64,
    pub to: u64,
    pub attempt: Option<u32>,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum SpanKind {
    Agent,
    Gate,
    /// It waits for an earlier node.
    Upstream,
    /// It waits for a slot, a lock or a budget.
    Turn,
    Person,
    Trouble,
}

impl Timeline {
    /// `events` are those of the run, oldest first.
    pub fn new(plan: &Plan, (started, ended): (u64, u64), events: &[GoalEvent]) -> Self {
        let mut nodes = IndexMap::from_iter(
            plan.nodes
                .iter()
                .map(|node| (node.name.to_string(), Vec::<Span>::new())),
        );
        for news in events
            .iter()
            .filter(|news| news.kind == GoalEventKind::Node && news.time <= ended)
        {
            let Some(spans) = news.node.as_ref().and_then(|name| nodes.get_mut(name)) else {
                continue;
            };
            if let Some(last) = spans.last_mut() {
                last.to = last.to.min(news.time);
            }
            let span = |kind| Span {
                kind,
                from: news.time,
                to: ended,
                attempt: news.attempt,
                reason: news.reason.clone(),
            };
            spans.extend(kind(news).map(span));
        }
        nodes
            .values_mut()
            .for_each(|spans| spans.retain(|span| span.to > span.from));
        // Not every wait for another node is given as such.
        for index in 0..nodes.len() {
            let ends = Vec::from_iter(
                plan.graph.before[index]
                    .iter()
                    .flat_map(|earlier| &nodes[*earlier])
                    .map(|span| span.to),
            );
            for span in nodes[index]
                .iter_mut()
                .filter(|span| span.kind == SpanKind::Turn && span.reason.is_none())
            {
                if ends
                    .iter()
                    .any(|end| span.from.midpoint(span.to) < *end && *end <= span.to)
                {
                    span.kind = SpanKind::Upstream;
                }
            }
        }
        let work = |index: usize| {
            nodes[index]
                .iter()
                .filter(|span| span.kind != SpanKind::Upstream)
        };
        // A node may be called back to mend the assembly, long after what needs it has begun.
        let end = |index: usize, by: u64| {
            Some((
                work(index).map(|span| span.to).rfind(|to| *to <= by)?,
                index,
            ))
        };
        let last = (0..nodes.len()).filter_map(|index| end(index, ended)).max();
        let chain = std::iter::successors(last, |&(_, index)| {
            // A lead works before its children, and again after them.
            let waited = nodes[index]
                .iter()
                .rposition(|span| span.kind == SpanKind::Upstream)
                .map_or(0, |at| at + 1);
            let began = nodes[index][waited..]
                .iter()
                .find(|span| span.kind != SpanKind::Turn)
                .map_or(ended, |span| span.from);
            plan.graph.before[index]
                .iter()
                .filter_map(|earlier| end(*earlier, began))
                .max()
        });
        let mut critical_path =
            Vec::from_iter(chain.map(|(_, index)| plan.nodes[index].name.to_string()));
        critical_path.reverse();
        Self {
            started,
            ended,
            nodes,
            critical_path,
        }
    }
}

fn kind(news: &GoalEvent) -> Option<SpanKind> {
    Some(match (news.state.as_deref()?, news.cause) {
        ("running", _) => SpanKind::Agent,
        ("verifying", _) => SpanKind::Gate,
        ("waiting" | "stale", Some(Cause::Upstream)) => SpanKind::Upstream,
        ("waiting", _) => SpanKind::Turn,
        ("paused", _) => SpanKind::Person,
        ("error", _) => SpanKind::Trouble,
        _ => return None,
    })
}
