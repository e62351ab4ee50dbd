//! What a run would do, for `gatework plan`.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::project::Present;
use super::{Problem, Project};
use crate::engine::{Difference, Finding};
use crate::environment::Environment;
use crate::pipeline::Definition;
use crate::plan::Plan;
use crate::record::{GoalId, NodeState, Oid, Origin};

pub struct Forecast {
    /// With the plans that were delegated, and still stand.
    pub plan: Arc<Plan>,
    /// In the plan's order.
    pub nodes: Vec<WouldRun>,
    pub assembles: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WouldRun {
    Nothing,
    /// Nothing, until a person approves.
    Approval,
    /// The gate first, and the agent only if that fails.
    Gate,
    Agent,
    /// That depends on what becomes of a node upstream.
    Upstream,
}

impl Project {
    /// None for a goal that has never run.
    pub async fn forecast(
        &self,
        id: &GoalId,
        origin: &Origin,
        wanted: Definition,
        fixed: Oid,
        environment: &Environment,
    ) -> Result<Option<Forecast>, Problem> {
        let (base, hold) = self.base(origin, fixed).await?;
        let Some((goal, records)) = self.db.snapshot(id).await? else { return Ok(None) };
        let loaded = self
            .load(
                (origin, Some(&goal)),
                self.read(origin, wanted, base.commit.to_string()).await?,
                base,
                environment,
            )
            .await?;
        let present = Present { loaded, base, hold };
        let (survey, plan) = (self.survey(&present, &goal, &records).await?, &present.loaded.plan);
        let is_same_run =
            base == goal.base && plan.shape == self.stored(id, goal.definition).await?.plan.shape;
        let attempts = self.db.attempts(id, None).await?;
        let offered = BTreeSet::from_iter(attempts.iter().filter_map(|(name, attempt)| {
            let is_usable = attempt.fault.is_none()
                && attempt.call.repair.is_none()
                && goal.rulings.uphold(&attempt.conduct.reads)
                && records.get(name)?.may_offer(attempt.number());
            is_usable.then_some((name, attempt.call.basis.task))
        }));
        let nodes = plan.subjects().zip(&plan.nodes).zip(&survey.nodes).map(
            |((subject, node), finding)| {
                let is_paused = records
                    .get(&node.name)
                    .is_some_and(|record| record.standing.state == NodeState::Paused);
                match finding {
                    _ if is_paused && is_same_run => WouldRun::Approval,
                    Finding::Fresh(_) => WouldRun::Nothing,
                    _ if !offered.contains(&(&node.name, plan.basis(subject).task)) => {
                        WouldRun::Agent
                    }
                    Finding::Stale(differences) => match differences[..] {
                        [Difference::Upstream(_)] => WouldRun::Upstream,
                        [Difference::Approval] => WouldRun::Approval,
                        [.., Difference::Unfit(_)] => WouldRun::Agent,
                        _ if node.redo_on_stale && !node.delegate => WouldRun::Agent,
                        _ => WouldRun::Gate,
                    },
                    Finding::Failed | Finding::Unfinished => WouldRun::Gate,
                }
            },
        );
        Ok(Some(Forecast {
            plan: plan.clone(),
            nodes: nodes.collect(),
            assembles: !survey.is_current,
        }))
    }
}
