//! Builds a verified commit again from the records, and runs every gate again with no cache.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::pump::Message;
use super::{Daemon, RequestError, blocking, jobs};
use gatework_core::environment::Environment;
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{
    Change, CheckEnd, CheckResult, Extent, GoalId, Oid, Proof, Verified, View,
};
use gatework_git::Objects;

const AT_ONCE: usize = 4;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Reproduction {
    pub goal: String,
    pub commit: String,
    /// The tree is the same, and so is each gate's view and verdict.
    pub reproduced: bool,
    pub same_tree: bool,
    pub gates: Vec<Rerun>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Rerun {
    /// Null for the assembly's contract.
    pub node: Option<String>,
    /// Whether the view is of the assembled tree.
    pub assembled: bool,
    /// The evidence that this run is compared with.
    pub evidence: String,
    pub same_view: bool,
    pub passed: bool,
    /// What differs without changing the verdict, such as the image.
    pub notes: Vec<String>,
    pub failed_check: Option<CheckResult>,
}

struct Recorded {
    subject: Subject,
    view: View,
    evidence: String,
    assembled: bool,
    base: Oid,
}

impl Daemon {
    /// It changes nothing about the goal.
    pub async fn reproduce(
        &self,
        id: &GoalId,
        environment: Option<Environment>,
    ) -> Result<Reproduction, RequestError> {
        let _using = self.objects_in_use.read().await;
        let (verified, proof) = {
            let _turn = self.turn(id).await;
            let goal = self.snapshot(id).await?.0;
            if goal.status.state == gatework_core::record::GoalState::Running {
                return Err(RequestError::Refused(format!(
                    "{id} is running; wait for it first"
                )));
            }
            if environment.is_some() {
                self.environments.set(id, environment);
            }
            let never =
                || RequestError::Refused(format!("{id} has no verified commit to reproduce"));
            (goal.verified.ok_or_else(never)?, self.db.proof(id).await?)
        };
        let (plan, commit) = (
            self.project
                .stored(id, verified.definition)
                .await?
                .plan
                .clone(),
            verified.commit,
        );
        let (store, its_plan) = (self.project.store(), plan.clone());
        let (same_tree, recorded) =
            blocking(move || rebuild(&store.objects(), &its_plan, &verified, &proof)).await?;
        // Each is let finish, so that no sandbox is left behind by another's trouble.
        let reruns = futures_util::stream::iter(recorded)
            .map(|gate| self.rerun(id, &plan, gate))
            .buffered(AT_ONCE);
        let gates: Vec<Rerun> = futures_util::stream::iter(reruns.collect::<Vec<_>>().await)
            .try_collect()
            .await?;
        let reproduced = same_tree && gates.iter().all(|gate| gate.same_view && gate.passed);
        Ok(Reproduction {
            goal: id.to_string(),
            commit: commit.to_string(),
            reproduced,
            same_tree,
            gates,
        })
    }

    async fn rerun(
        &self,
        id: &GoalId,
        plan: &Plan,
        recorded: Recorded,
    ) -> Result<Rerun, RequestError> {
        let Recorded {
            subject,
            view,
            evidence,
            assembled,
            base,
        } = recorded;
        let old = self.db.evidence(id, &evidence).await?;
        let gate = self
            .open_gate(id, plan, subject, Some(base), &self.stopping)
            .await?;
        let locks = subject
            .node()
            .map_or(Vec::new(), |index| plan.nodes[index].locks.clone());
        let hold = loop {
            match self
                .ask(|reply| Message::Borrow {
                    goal: id.clone(),
                    locks: locks.clone(),
                    reply,
                })
                .await?
            {
                Some(hold) => break hold,
                None => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        };
        let checked =
            super::gates::run_with_retries(&gate, plan.contract(subject), view, Extent::Whole, 0)
                .await;
        drop(self.mailbox.send(Message::GiveBack(hold)));
        let (checked, earlier) = checked?;
        let differs = |what: &str, then: String, now: String| {
            (then != now).then(|| format!("{what} was {then}, and is {now}"))
        };
        let count = |tests: Option<usize>| tests.unwrap_or(0).to_string();
        let notes = [
            (!earlier.is_empty()).then(|| format!("it ran {} times", earlier.len() + 1)),
            differs(
                "the engine",
                old.ran_in.engine,
                checked.facts.engine.clone(),
            ),
            old.ran_in
                .image_id
                .zip(checked.facts.image_id.clone())
                .and_then(|(then, now)| differs("the image", then, now)),
            differs(
                "the number of tests passed",
                count(old.verdict.tests),
                count(checked.tests_passed()),
            ),
        ];
        let failed_check = checked
            .results
            .into_iter()
            .find(|result| result.end != CheckEnd::Passed);
        Ok(Rerun {
            node: plan.name_of(subject).map(ToString::to_string),
            assembled,
            evidence,
            same_view: old.view == view,
            passed: failed_check.is_none(),
            notes: notes.into_iter().flatten().collect(),
            failed_check,
        })
    }
}

/// Whether the steps give the verified commit's tree, and the gates with their views made anew.
fn rebuild(
    objects: &Objects,
    plan: &Plan,
    verified: &Verified,
    proof: &Proof,
) -> Result<(bool, Vec<Recorded>)> {
    let changes = Vec::from_iter(proof.steps.iter().map(|step| step.change));
    let built = objects.merge(verified.base.tree, &changes, &|_| true)?;
    let committed = objects.merge(verified.base.tree, &changes, &|path| !plan.is_output(path))?;
    let same_tree =
        built.conflicts.is_empty() && committed.tree == objects.tree_of(verified.commit)?;
    let mut gates = Vec::new();
    for step in proof.steps.iter().filter(|step| !step.fix) {
        let index = plan
            .find(&step.node)
            .context("the records name a node that their pipeline doesn't have")?;
        gates.push((
            if step.landed {
                plan.finished(index)
            } else {
                Subject::Node(index)
            },
            step.change.to,
            &step.evidence,
            false,
        ));
    }
    gates.extend(
        plan.assembled()
            .into_iter()
            .zip(&proof.evidence)
            .map(|(subject, evidence)| (subject, built.tree, evidence, true)),
    );
    let (mut seen, mut recorded) = (HashSet::new(), Vec::new());
    for (subject, tree, evidence, assembled) in gates {
        let view = jobs::view(
            objects,
            plan,
            subject,
            Change {
                from: verified.base.tree,
                to: tree,
            },
        )?;
        if seen.insert((evidence, view)) {
            recorded.push(Recorded {
                subject,
                view,
                evidence: evidence.clone(),
                assembled,
                base: verified.base.tree,
            });
        }
    }
    Ok((same_tree, recorded))
}
