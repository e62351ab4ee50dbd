//! Says what a run would do, for `gatework plan`. It gathers what a submission would, and stores nothing.

use std::sync::Arc;

use anyhow::Result;
use gatework_core::engine::{
    Answer, Event, FreshAttempts, GateOrder, Lookups, Run, RunInputs, TreeQuestion, WouldRun,
    forecast,
};
use gatework_core::environment::Environment;
use gatework_core::pipeline::Definition;
use gatework_core::plan::Plan;
use gatework_core::record::{Evidence, GoalId, Oid, Origin};
use gatework_git::Objects;
use tokio::runtime::Handle;

use super::{Project, trees};
use crate::RequestError;

pub struct Forecast {
    /// It includes the delegated plans that still fit.
    pub plan: Arc<Plan>,
    /// What each node would do, in the plan's order.
    pub nodes: Vec<WouldRun>,
    pub assembles: bool,
}

impl Project {
    /// Returns None for a goal that has never run. `commit` is what the submission's base resolves to.
    pub async fn forecast(
        self: &Arc<Self>,
        id: &GoalId,
        origin: &Origin,
        wanted: Definition,
        commit: Oid,
        environment: &Arc<Environment>,
    ) -> Result<Option<Forecast>, RequestError> {
        let current = self.base(origin, commit).await?;
        let base = current.base;
        let Some((goal, records)) = self.db.snapshot(id).await? else {
            return Ok(None);
        };
        let read = self
            .read_pipeline(origin, wanted, base.commit.to_string())
            .await?;
        let loaded = self.make_plan(origin, read, base, Some(&goal)).await?;
        let plan = loaded.plan.clone();
        let mut inputs = self
            .inputs_from(id, origin, loaded, current, environment)
            .await?
            .run;
        // The forecast is of the time when the goal that this one comes after is ready.
        inputs.hold = None;

        let reverted = self.reverted_nodes(id, &plan, base).await?;
        let staleness = self.staleness(&inputs, &goal, &records).await?;
        let adoption = self.new_commits(&goal, base.commit).await?;
        if adoption.is_none() && staleness.leaves_nothing_to_run(&goal, &reverted) {
            let nodes = vec![WouldRun::Nothing; plan.nodes.len()];
            return Ok(Some(Forecast {
                plan,
                nodes,
                assembles: false,
            }));
        }

        let mut events = Vec::new();
        if let Some(merged) = self.merged_by_hand(&goal, base).await? {
            events.push(merged);
        }
        events.extend(adoption.map(|adoption| Event::Adopt(adoption.into())));
        events.push(Event::Run(Box::new(Run {
            origin: origin.clone(),
            inputs: inputs.clone(),
            fresh: FreshAttempts::All,
            reverted,
            refresh: false,
            durations: Default::default(),
        })));
        let Some(history) = self.db.history(id).await? else {
            return Ok(None);
        };
        let last_plan = self.plan_of(&goal).await?;
        let project = self.clone();
        let environment = environment.clone();
        let nodes = self.with_objects(move |objects| {
            let mut lookups = StoredFacts {
                objects,
                inputs: &inputs,
                project: &project,
                environment: &environment,
            };
            forecast(history, last_plan, events, &mut lookups)
        });
        Ok(Some(Forecast {
            plan,
            nodes: nodes.await?,
            assembles: true,
        }))
    }
}

/// Answers the engine on a thread that may block.
struct StoredFacts<'a> {
    objects: &'a Objects,
    inputs: &'a RunInputs,
    project: &'a Project,
    environment: &'a Environment,
}

impl Lookups for StoredFacts<'_> {
    type Error = anyhow::Error;

    fn answer(&mut self, question: TreeQuestion) -> Result<Answer> {
        trees::answer(
            self.objects,
            &self.inputs.plan,
            self.inputs.base.tree,
            question,
        )
    }

    fn shared_evidence(&mut self, order: &GateOrder) -> Result<Option<Evidence>> {
        let plan = &self.inputs.plan;
        Handle::current().block_on(self.project.shared_evidence(plan, order, self.environment))
    }
}
