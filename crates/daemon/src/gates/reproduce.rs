//! Builds a verified commit again from the records, and runs every gate again with no cache.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use gatework_core::environment::Environment;
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{
    Base, Change, CheckEnd, Evidence, Extent, GoalId, GoalState, Provenance, Verified, View,
};
use gatework_git::Objects;
use tokio_util::sync::CancellationToken;

use super::GateRunner;
use super::runs::{GateRuns, run_with_retries};
use crate::RequestError;
use crate::goals::Goals;
use crate::project::trees;
use crate::scheduler::JobContext;
use crate::wire::{Reproduction, Rerun};

const GATES_AT_ONCE: usize = 4;

pub struct Reproducer {
    gates: Arc<GateRunner>,
    goals: Arc<Goals>,
    stopping: CancellationToken,
}

/// What the records give when they are put together again.
struct Rebuilt {
    is_same_tree: bool,
    gates: Vec<RecordedGate>,
}

struct RecordedGate {
    subject: Subject,
    /// The view is made anew, so it may differ from the one in the evidence.
    view: View,
    evidence: String,
    assembled: bool,
}

impl Reproducer {
    pub fn new(gates: Arc<GateRunner>, goals: Arc<Goals>, stopping: CancellationToken) -> Self {
        Self {
            gates,
            goals,
            stopping,
        }
    }

    /// This changes none of the goal's records.
    pub async fn reproduce(
        &self,
        id: &GoalId,
        environment: Option<Environment>,
    ) -> Result<Reproduction, RequestError> {
        let project = &self.gates.project;
        let _objects = self.goals.use_objects().await;
        let (verified, provenance) = self.read_provenance(id, environment).await?;
        let plan = project
            .stored_plan(id, verified.definition)
            .await?
            .plan
            .clone();
        let commit = verified.commit;
        let base = verified.base;
        let rebuilt = project.with_objects({
            let plan = plan.clone();
            move |objects| rebuild(objects, &plan, &verified, &provenance)
        });
        let rebuilt = rebuilt.await?;

        let job = JobContext {
            goal: id,
            plan: &plan,
            stop: &self.stopping,
        };
        let reruns = stream::iter(rebuilt.gates).map(|gate| self.rerun(job, base, gate));
        // Every gate is let finish, so that no sandbox is left behind by the trouble of another.
        let results: Vec<_> = reruns.buffered(GATES_AT_ONCE).collect().await;
        let gates: Vec<Rerun> = results.into_iter().collect::<Result<_, _>>()?;
        Ok(Reproduction {
            goal: id.to_string(),
            commit: commit.to_string(),
            reproduced: rebuilt.is_same_tree
                && gates.iter().all(|gate| gate.same_view && gate.passed),
            same_tree: rebuilt.is_same_tree,
            gates,
        })
    }

    async fn read_provenance(
        &self,
        id: &GoalId,
        environment: Option<Environment>,
    ) -> Result<(Verified, Provenance), RequestError> {
        let guard = self.goals.lock(id).await;
        let goal = guard.record().await?;
        if goal.status.state == GoalState::Running {
            return Err(RequestError::Refused(format!(
                "{id} is running; wait for it first"
            )));
        }
        if environment.is_some() {
            self.gates.environments.set(id, environment);
        }
        let Some(verified) = goal.verified else {
            return Err(RequestError::Refused(format!(
                "{id} has no verified commit to reproduce"
            )));
        };
        Ok((verified, self.gates.project.db.provenance(id).await?))
    }

    async fn rerun(
        &self,
        job: JobContext<'_>,
        base: Base,
        recorded: RecordedGate,
    ) -> Result<Rerun, RequestError> {
        let RecordedGate {
            subject,
            view,
            evidence,
            assembled,
        } = recorded;
        let old = self.gates.project.db.evidence(job.goal, &evidence).await?;
        let gate = self.gates.open_on(job, subject, base).await?;
        let locks = self.gates.admit(job, subject).await?;
        let runs =
            run_with_retries(&gate, job.plan.contract(subject), view, Extent::Whole, 0).await?;
        drop(locks);

        let notes = differences(&old, &runs);
        let failed_check = runs
            .last
            .results
            .into_iter()
            .find(|check| check.end != CheckEnd::Passed);
        Ok(Rerun {
            node: job.plan.name_of(subject).map(ToString::to_string),
            assembled,
            evidence,
            same_view: old.view == view,
            passed: failed_check.is_none(),
            notes,
            failed_check: failed_check.map(Into::into),
        })
    }
}

/// Lists what differs from the old evidence without changing the verdict.
fn differences(old: &Evidence, runs: &GateRuns) -> Vec<String> {
    let mut notes = Vec::new();
    if !runs.earlier.is_empty() {
        notes.push(format!("it ran {} times", runs.earlier.len() + 1));
    }
    let mut compare = |what: &str, then: &str, now: &str| {
        if then != now {
            notes.push(format!("{what} was {then}, and is {now}"));
        }
    };
    let facts = &runs.last.facts;
    compare("the engine", &old.ran_in.engine, &facts.engine);
    if let (Some(then), Some(now)) = (&old.ran_in.image_id, &facts.image_id) {
        compare("the image", then, now);
    }
    let old_count = old.verdict.tests.unwrap_or(0).to_string();
    let new_count = runs.last.tests_passed().unwrap_or(0).to_string();
    compare("the number of tests passed", &old_count, &new_count);
    notes
}

fn rebuild(
    objects: &Objects,
    plan: &Plan,
    verified: &Verified,
    provenance: &Provenance,
) -> Result<Rebuilt> {
    let base = verified.base.tree;
    let changes: Vec<Change> = provenance.steps.iter().map(|step| step.change).collect();
    let assembled = objects.merge(base, &changes, &|_| true)?;
    let committed = objects.merge(base, &changes, &|path| !plan.is_output(path))?;
    let is_same_tree =
        assembled.conflicts.is_empty() && committed.tree == objects.tree_of(verified.commit)?;

    let mut gates = Vec::new();
    let mut seen = HashSet::new();
    let mut add_gate = |subject, tree, evidence: &str, assembled| -> Result<()> {
        let view = trees::view(
            objects,
            plan,
            subject,
            Change {
                from: base,
                to: tree,
            },
        )?;
        if seen.insert((evidence.to_string(), view)) {
            gates.push(RecordedGate {
                subject,
                view,
                evidence: evidence.into(),
                assembled,
            });
        }
        Ok(())
    };
    for step in provenance.steps.iter().filter(|step| !step.fix) {
        let index = plan
            .find(&step.node)
            .context("the records name a node that their pipeline doesn't have")?;
        let subject = if step.landed {
            plan.finished(index)
        } else {
            Subject::Node(index)
        };
        add_gate(subject, step.change.to, &step.evidence, false)?;
    }
    for (subject, evidence) in plan.assembled().into_iter().zip(&provenance.evidence) {
        add_gate(subject, assembled.tree, evidence, true)?;
    }
    Ok(Rebuilt {
        is_same_tree,
        gates,
    })
}
