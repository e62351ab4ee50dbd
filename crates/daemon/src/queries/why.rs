//! Says why a node stands as it does, and follows the cause upstream.

use gatework_core::engine::{Difference, NodeFreshness};
use gatework_core::plan::Plan;
use gatework_core::record::{GoalId, NodeName, NodeRecord, NodeState};

use super::Queries;
use crate::RequestError;
use crate::project::{Detail, find_node};
use crate::store::Nodes;
use crate::wire::{ExplainedNode, Explanation};

impl Queries {
    /// What changed comes from the same result that marked the node stale, so the two can't disagree.
    pub async fn why(&self, id: &GoalId, node: &str) -> Result<Explanation, RequestError> {
        let guard = self.goals.lock(id).await;
        let examined = guard.update_staleness().await?;
        let (goal, mut records) = self.project.snapshot(id).await?;
        self.delays.show_on_nodes(id, &mut records);
        let (plan, freshness) = match &examined {
            Some(examined) => (
                examined.current.run.plan.clone(),
                examined.staleness.nodes.as_slice(),
            ),
            None => (self.project.plan_of(&goal).await?, [].as_slice()),
        };
        let mut name = match find_node(&records, node) {
            Err(_) if examined.is_some() && plan.find(&node.into()).is_some() => {
                return Ok(new_node(id, node));
            }
            found => found?,
        };

        let mut chain = Vec::new();
        while let Some(record) = records.get(&name) {
            let mut explained = self.explain_record(id, &name, record).await?;
            let mut upstream = None;
            if let Some(index) = plan.find(&name) {
                if record.status.state == NodeState::Blocked {
                    upstream = failed_need(&plan, index, &records);
                }
                if let Some(NodeFreshness::Stale(differences)) = freshness.get(index) {
                    explained.changes = self
                        .project
                        .explain(id, &plan, index, differences, Detail::Diffs)
                        .await?;
                    if let Some(Difference::Upstream(earlier)) = differences.last() {
                        upstream = Some(*earlier);
                    }
                }
            }
            chain.push(explained);
            let Some(upstream) = upstream else { break };
            name = plan.nodes[upstream].name.clone();
        }
        Ok(Explanation {
            goal: id.to_string(),
            chain,
        })
    }

    async fn explain_record(
        &self,
        id: &GoalId,
        name: &NodeName,
        record: &NodeRecord,
    ) -> Result<ExplainedNode, RequestError> {
        let failed_check = match &record.fault {
            Some(fault) => self.project.failed_check(id, fault).await?,
            None => None,
        };
        let acceptance = record.acceptance.as_ref();
        Ok(ExplainedNode {
            node: name.to_string(),
            state: record.status.state,
            reason: record.status.reason.clone(),
            changes: Vec::new(),
            failed_check: failed_check.map(Into::into),
            attempt: acceptance.map(|acceptance| acceptance.attempt),
            evidence: acceptance.map(|acceptance| acceptance.verdict.id.clone()),
        })
    }
}

fn new_node(id: &GoalId, node: &str) -> Explanation {
    let explained = ExplainedNode {
        node: node.into(),
        reason: Some("it is new, and has not run".into()),
        ..ExplainedNode::default()
    };
    Explanation {
        goal: id.to_string(),
        chain: vec![explained],
    }
}

fn failed_need(plan: &Plan, node: usize, records: &Nodes) -> Option<usize> {
    plan.nodes[node].needs.iter().copied().find(|need| {
        let record = records.get(&plan.nodes[*need].name);
        record.is_some_and(|record| {
            matches!(
                record.status.state,
                NodeState::Rejected | NodeState::Blocked
            )
        })
    })
}
