//! Works out from a goal's events where the time of its last run went.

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
    /// The node waits for an earlier node.
    Upstream,
    /// The node waits for a slot, a lock or a budget.
    Turn,
    Person,
    Trouble,
}

/// Each node's spans, in the plan's order.
type Spans = IndexMap<String, Vec<Span>>;

impl Timeline {
    /// `events` are those of the run, oldest first.
    pub fn new(plan: &Plan, started: u64, ended: u64, events: &[GoalEvent]) -> Self {
        let mut nodes = spans_from_events(plan, ended, events);
        mark_waits_for_upstream(plan, &mut nodes);
        Self {
            started,
            ended,
            critical_path: critical_path(plan, &nodes, ended),
            nodes,
        }
    }
}

/// Each event of a node ends the node's last span, and may begin another.
fn spans_from_events(plan: &Plan, ended: u64, events: &[GoalEvent]) -> Spans {
    let names = plan.nodes.iter().map(|node| node.name.to_string());
    let mut nodes: Spans = names.map(|name| (name, Vec::new())).collect();
    for event in events {
        if event.kind != GoalEventKind::Node || event.time > ended {
            continue;
        }
        let Some(spans) = event.node.as_ref().and_then(|name| nodes.get_mut(name)) else {
            continue;
        };
        if let Some(last) = spans.last_mut() {
            last.to = last.to.min(event.time);
        }
        if let Some(kind) = kind_begun_by(event) {
            spans.push(Span {
                kind,
                from: event.time,
                to: ended,
                attempt: event.attempt,
                reason: event.reason.clone(),
            });
        }
    }
    for spans in nodes.values_mut() {
        spans.retain(|span| span.to > span.from);
    }
    nodes
}

fn kind_begun_by(event: &GoalEvent) -> Option<SpanKind> {
    Some(match (event.state.as_deref()?, event.cause) {
        ("running", _) => SpanKind::Agent,
        ("verifying", _) => SpanKind::Gate,
        ("waiting" | "stale", Some(Cause::Upstream)) => SpanKind::Upstream,
        ("waiting", _) => SpanKind::Turn,
        ("paused", _) => SpanKind::Person,
        ("error", _) => SpanKind::Trouble,
        _ => return None,
    })
}

/// Not every wait for another node gives that as its reason. A wait with no reason is taken to be
/// one if a span of an upstream node ended in its second half.
fn mark_waits_for_upstream(plan: &Plan, nodes: &mut Spans) {
    for index in 0..nodes.len() {
        let upstream_ends: Vec<_> = plan.graph.before[index]
            .iter()
            .flat_map(|earlier| &nodes[*earlier])
            .map(|span| span.to)
            .collect();
        for span in &mut nodes[index] {
            let is_unexplained = span.kind == SpanKind::Turn && span.reason.is_none();
            let is_in_second_half =
                |end: &u64| span.from.midpoint(span.to) < *end && *end <= span.to;
            if is_unexplained && upstream_ends.iter().any(is_in_second_half) {
                span.kind = SpanKind::Upstream;
            }
        }
    }
}

/// Starts at the node that ended last, and goes back through the node that each one waited for.
fn critical_path(plan: &Plan, nodes: &Spans, ended: u64) -> Vec<String> {
    let mut path = Vec::new();
    let mut next = last_to_end(nodes, 0..nodes.len(), ended);
    while let Some(index) = next {
        path.push(plan.nodes[index].name.to_string());
        let began = start_of_last_work(&nodes[index]).unwrap_or(ended);
        next = last_to_end(nodes, plan.graph.before[index].iter().copied(), began);
    }
    path.reverse();
    path
}

/// Returns the candidate whose work ended last, not counting work that ended after `deadline`. A
/// node may be called back to fix the assembly long after the nodes that need it have begun.
fn last_to_end(
    nodes: &Spans,
    candidates: impl Iterator<Item = usize>,
    deadline: u64,
) -> Option<usize> {
    let ends = candidates.filter_map(|index| {
        let mut spans = nodes[index].iter();
        let last = spans.rfind(|span| span.kind != SpanKind::Upstream && span.to <= deadline)?;
        Some((last.to, index))
    });
    ends.max().map(|(_, index)| index)
}

/// Returns when a node began to work after its last wait for another. A lead works before its
/// children too, and that doesn't count.
fn start_of_last_work(spans: &[Span]) -> Option<u64> {
    let after_last_wait = spans
        .rsplit(|span| span.kind == SpanKind::Upstream)
        .next()?;
    let work = after_last_wait
        .iter()
        .find(|span| span.kind != SpanKind::Turn)?;
    Some(work.from)
}
