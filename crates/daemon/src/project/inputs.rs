//! Finds out what a goal would run on now: its base, its pipeline and its toolchains.

use std::sync::Arc;

use gatework_core::engine::{Predecessor, RunInputs};
use gatework_core::environment::Environment;
use gatework_core::plan::Plan;
use gatework_core::record::{Base, GoalId, GoalRecord, GoalState, Oid, Origin, Status, Toolchains};

use super::{LoadedPlan, Project, ReadPipeline};
use crate::RequestError;
use crate::blocking::blocking;

/// What a run that began now would work from.
pub struct CurrentInputs {
    pub run: RunInputs,
    /// The plan of `run`, with the source that must be stored for it.
    pub loaded: Arc<LoadedPlan>,
    /// Why the pipeline on disk can't be used. The plan is then the last one that could.
    pub pipeline_error: Option<String>,
}

pub struct CurrentBase {
    pub base: Base,
    /// The status to wait in, if the goal that this one comes after has no commit to build on yet.
    pub hold: Option<Status<GoalState>>,
}

impl CurrentInputs {
    fn new(loaded: Arc<LoadedPlan>, current: CurrentBase, toolchains: Toolchains) -> Self {
        let run = RunInputs {
            definition: loaded.digest,
            plan: loaded.plan.clone(),
            base: current.base,
            toolchains,
            hold: current.hold,
        };
        Self {
            run,
            loaded,
            pipeline_error: None,
        }
    }
}

impl Project {
    /// Reads the goal's inputs anew. A pipeline with mistakes is an error.
    pub(crate) async fn inputs(
        &self,
        goal: &GoalRecord,
        environment: &Arc<Environment>,
    ) -> Result<CurrentInputs, RequestError> {
        let current = self.base(&goal.origin, goal.base.commit).await?;
        let loaded = self.plan_on_disk(goal, current.base).await?;
        self.inputs_from(&goal.id, &goal.origin, loaded, current, environment)
            .await
    }

    /// Reads the goal's inputs anew. A pipeline with mistakes is replaced by the last good one,
    /// since a person may be halfway through an edit.
    pub(crate) async fn last_good_inputs(
        &self,
        goal: &GoalRecord,
        environment: &Arc<Environment>,
    ) -> Result<CurrentInputs, RequestError> {
        // Every `status` comes here, and nearly always finds the pipeline as it was.
        let (current, unchanged) = tokio::join!(
            self.base(&goal.origin, goal.base.commit),
            self.unchanged_plan_and_toolchains(goal, environment)
        );
        let current = current?;
        if let Some((loaded, toolchains)) = unchanged? {
            return Ok(CurrentInputs::new(loaded, current, toolchains));
        }
        let mut pipeline_error = None;
        let loaded = match self.plan_on_disk(goal, current.base).await {
            Err(RequestError::Pipeline(mistakes)) => {
                pipeline_error = Some(why_broken(&goal.origin, mistakes.to_string()));
                self.last_good_plan(goal, current.base).await?
            }
            loaded => loaded?,
        };
        let inputs = self
            .inputs_from(&goal.id, &goal.origin, loaded, current, environment)
            .await?;
        Ok(CurrentInputs {
            pipeline_error,
            ..inputs
        })
    }

    /// Adds the toolchains to a plan and a base.
    pub(crate) async fn inputs_from(
        &self,
        goal: &GoalId,
        origin: &Origin,
        loaded: Arc<LoadedPlan>,
        current: CurrentBase,
        environment: &Arc<Environment>,
    ) -> Result<CurrentInputs, RequestError> {
        let toolchains = self
            .toolchains(goal, origin, &loaded.plan, environment)
            .await?;
        Ok(CurrentInputs::new(loaded, current, toolchains))
    }

    /// Finds the commit to build on, and copies it into gatework's object store. If the origin follows
    /// no ref, `known` is that commit. Otherwise it is an earlier one, which shortens the copy.
    pub(crate) async fn base(
        &self,
        origin: &Origin,
        known: Oid,
    ) -> Result<CurrentBase, RequestError> {
        let mut hold = None;
        if let Some(after) = &origin.after {
            let Some(earlier) = self.db.goal(after).await? else {
                return Err(RequestError::Invalid(format!("there is no goal `{after}`")));
            };
            match Predecessor::of(&earlier) {
                Predecessor::Landed => {}
                Predecessor::Verified(base) => return Ok(CurrentBase { base, hold: None }),
                Predecessor::NotReady(status) => hold = Some(status),
            }
        }
        let repo = self.repo();
        let base_ref = origin.base_ref.clone();
        let imported = self.with_objects(move |objects| {
            let commit = match &base_ref {
                Some(name) => repo.base_at(name)?,
                None => Some(known),
            };
            commit
                .map(|commit| objects.import(&repo, commit, known))
                .transpose()
        });
        let Some(base) = imported.await? else {
            let name = origin.base_name().unwrap_or_default();
            return Err(RequestError::Invalid(format!(
                "the base {name} no longer exists"
            )));
        };
        Ok(CurrentBase { base, hold })
    }

    /// Copies what the base only points to, as far as the plan's views need it. Returns a warning for
    /// what can't be had.
    pub(crate) async fn import_content(
        &self,
        origin: &Origin,
        plan: Arc<Plan>,
        base: Base,
    ) -> anyhow::Result<Vec<String>> {
        let repo = self.repo_at(origin);
        self.with_objects(move |objects| {
            objects.import_content(&repo, base.tree, &|path| plan.is_in_any_view(path))
        })
        .await
    }

    async fn plan_on_disk(
        &self,
        goal: &GoalRecord,
        base: Base,
    ) -> Result<Arc<LoadedPlan>, RequestError> {
        if let Some(unchanged) = self.unchanged_plan(goal).await? {
            return Ok(unchanged);
        }
        let seen = self
            .stored_plan(&goal.id, goal.last_valid_definition)
            .await?;
        let wanted = seen.source.definition.clone();
        let read = self
            .read_pipeline(&goal.origin, wanted, base.commit.to_string())
            .await?;
        self.make_plan(&goal.origin, read, base, Some(goal)).await
    }

    /// Returns the goal's last good plan, if its files are as they were and the base has no part in it.
    async fn unchanged_plan(&self, goal: &GoalRecord) -> anyhow::Result<Option<Arc<LoadedPlan>>> {
        let seen = self
            .stored_plan(&goal.id, goal.last_valid_definition)
            .await?;
        if seen.source.definition.given_work().is_some() {
            return Ok(Some(seen));
        }
        if seen.source.depends_on_base() || seen.source.definition.is_from_issue() {
            return Ok(None);
        }
        let root = self.root_of(&goal.origin);
        blocking(move || Ok(seen.source.definition.is_on_disk(&root).then_some(seen))).await
    }

    async fn unchanged_plan_and_toolchains(
        &self,
        goal: &GoalRecord,
        environment: &Arc<Environment>,
    ) -> anyhow::Result<Option<(Arc<LoadedPlan>, Toolchains)>> {
        let Some(loaded) = self.unchanged_plan(goal).await? else {
            return Ok(None);
        };
        let toolchains = self
            .toolchains(&goal.id, &goal.origin, &loaded.plan, environment)
            .await?;
        Ok(Some((loaded, toolchains)))
    }

    /// Makes the last good pipeline into a plan for the present base. If even that fails, as when
    /// its Dockerfile is gone too, the plan stays as it was.
    async fn last_good_plan(
        &self,
        goal: &GoalRecord,
        base: Base,
    ) -> Result<Arc<LoadedPlan>, RequestError> {
        let seen = self
            .stored_plan(&goal.id, goal.last_valid_definition)
            .await?;
        let definition = seen.source.definition.clone();
        let read = ReadPipeline {
            pipeline: definition.parse()?,
            definition,
        };
        Ok(self
            .make_plan(&goal.origin, read, base, Some(goal))
            .await
            .unwrap_or(seen))
    }
}

fn why_broken(origin: &Origin, mistakes: String) -> String {
    let problem = match &origin.worktree {
        Some(root) if !root.exists() => format!(
            "the work tree {}, which its pipeline was read from, is gone",
            root.display()
        ),
        _ => mistakes,
    };
    format!("{problem}; the last good pipeline stands")
}
