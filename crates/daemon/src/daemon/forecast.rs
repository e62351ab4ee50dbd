//! What a run would do, for `gatework plan`. It gathers what a submission would, and stores nothing.

use std::sync::Arc;

use super::project::CurrentInputs;
use super::{Project, RequestError, blocking, jobs};
use gatework_core::engine::{Event, FreshAttempts, Run, WouldRun, forecast};
use gatework_core::environment::Environment;
use gatework_core::pipeline::Definition;
use gatework_core::plan::Plan;
use gatework_core::record::{GoalId, GoalState, Oid, Origin};

pub struct Forecast {
    /// With the plans that were delegated, and still stand.
    pub plan: Arc<Plan>,
    /// In the plan's order.
    pub nodes: Vec<WouldRun>,
    pub assembles: bool,
}

impl Project {
    /// None for a goal that has never run.
    pub async fn forecast(
        &self,
        id: &GoalId,
        origin: &Origin,
        wanted: Definition,
        fixed: Oid,
        environment: &Arc<Environment>,
    ) -> Result<Option<Forecast>, RequestError> {
        let (base, hold) = self.base(origin, fixed).await?;
        let Some((goal, records)) = self.db.snapshot(id).await? else {
            return Ok(None);
        };
        let read = self.read(origin, wanted, base.commit.to_string()).await?;
        let loaded = self.load((origin, Some(&goal)), read, base).await?;
        let plan = loaded.plan.clone();
        let toolchains = self.toolchains(id, origin, &plan, environment).await?;
        let present = CurrentInputs {
            loaded,
            base,
            toolchains,
            hold,
        };
        let reverted = self
            .to_do_again(id, &plan, base, &FreshAttempts::All)
            .await?;
        if goal.status.state != GoalState::Running
            && reverted.is_empty()
            && self.survey(&present, &goal, &records).await?.is_current
        {
            let nodes = vec![WouldRun::Nothing; plan.nodes.len()];
            return Ok(Some(Forecast {
                plan,
                nodes,
                assembles: false,
            }));
        }

        let mut events = Vec::from_iter(self.merged_by_hand(&goal, base).await?);
        events.push(Event::Run(Box::new(Run {
            origin: origin.clone(),
            definition: present.loaded.digest,
            plan: plan.clone(),
            base,
            toolchains: present.toolchains,
            fresh: FreshAttempts::All,
            reverted,
            refresh: false,
            // What it would do once the goal that it comes after is ready.
            hold: None,
            durations: Default::default(),
        })));
        let Some(history) = self.db.history(id).await? else {
            return Ok(None);
        };
        let stored_plan = self.stored(id, goal.definition).await?.plan.clone();
        let (store, its_plan) = (self.store(), plan.clone());
        let nodes = blocking(move || {
            let objects = store.objects();
            let answer = |question| jobs::answer(&objects, &its_plan, base.tree, question);
            forecast(history, stored_plan, events, answer)
        });
        Ok(Some(Forecast {
            plan,
            nodes: nodes.await?,
            assembles: true,
        }))
    }
}
