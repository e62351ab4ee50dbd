//! Carries out one round of a landing queue: runs the gates that the engine's `LandingRound` asks for,
//! and lands the goals that pass.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use gatework_core::engine::{
    Answer, LandedCopy, LandingRound, LeftGoal, QueueEvent, QueueGate, QueuedGoal, RoundOutcome,
    RoundStep, RoundTrees, SealOrder, StackedGoal, TreeQuestion,
};
use gatework_core::plan::Plan;
use gatework_core::record::{
    Base, Evidence, GoalId, GoalRecord, GoalState, Oid, Origin, QueueEntry, QueueLanding, Row,
    Toolchains,
};
use gatework_core::sync::lock;
use gatework_core::text::first_few;
use gatework_git::{Identities, Landing, Objects, UserGit};
use tokio_util::sync::CancellationToken;

use super::LandingQueues;
use super::queue::{ExaminedEntry, Progress};
use crate::RequestError;
use crate::blocking::blocking;
use crate::error::one_line;
use crate::goals::GoalGuard;
use crate::project::{find_attempt, trees};
use crate::scheduler::JobContext;
use crate::store::{Nodes, Write};

/// Answers a round from gatework's object store.
struct StoredTrees<'a> {
    objects: &'a Objects,
    base: Oid,
    identities: &'a HashMap<GoalId, Identities>,
}

impl RoundTrees for StoredTrees<'_> {
    type Error = anyhow::Error;

    fn answer(&mut self, plan: &Plan, question: TreeQuestion) -> Result<Answer> {
        trees::answer(self.objects, plan, self.base, question)
    }

    fn without_unchanged(&mut self, base: Oid, tree: Oid, files: &BTreeSet<String>) -> Result<Oid> {
        let mut in_base = self.objects.edit(base);
        let mut editor = self.objects.edit(tree);
        for path in files.iter().map(String::as_bytes) {
            let entry = editor.get(path)?;
            if entry.is_some() && entry == in_base.get(path)? {
                editor.set(path, None)?;
            }
        }
        editor.write()
    }

    fn seal(&mut self, goal: &QueuedGoal, order: &SealOrder) -> Result<Base> {
        self.objects
            .seal(order, &self.identities[&goal.record.id], &goal.plan)
    }
}

impl LandingQueues {
    /// The caller has the branch's turn.
    pub(super) async fn run_round(
        &self,
        branch: &str,
        entries: Vec<ExaminedEntry>,
    ) -> Result<Progress, RequestError> {
        let project = &self.lander.project;
        let on_branch = Origin {
            base_ref: Some(branch.into()),
            ..Origin::default()
        };
        let base = project
            .base(&on_branch, entries[0].goal.base.commit)
            .await?
            .base;
        project.backends.expire_toolchains().await;
        let mut goals = Vec::new();
        let mut landed = HashMap::new();
        for entry in entries {
            if let Some(reason) = self.lander.what_would_be_left_behind(&entry.goal).await? {
                // The goals that come after this one have to be looked at again.
                self.leave(&entry.goal.id, reason, None).await?;
                return Ok(Progress::Made);
            }
            goals.push(self.load_for_round(entry, base, &mut landed).await?);
        }

        let Some(outcome) = self.verify_together(base, &goals).await? else {
            return Ok(Progress::Made);
        };
        self.record_broken_goals(&outcome.left).await?;
        match self.land_stack(branch, base, &outcome.landing).await? {
            None => return Ok(Progress::Made),
            Some(Landing::BaseMoved) => return Ok(Progress::Outrun),
            Some(Landing::Refused(reason)) => {
                // The others were judged with these goals ahead of them, so their reasons don't hold yet.
                for goal in &goals {
                    self.leave(&goal.record.id, reason.clone(), None).await?;
                }
            }
            Some(Landing::Done) => {
                for left in outcome.left {
                    self.settle(left).await?;
                }
            }
        }
        Ok(Progress::Made)
    }

    /// `landed` keeps what `load_if_landed` has returned, since many goals may be bound by the same ones.
    async fn load_for_round(
        &self,
        entry: ExaminedEntry,
        base: Base,
        landed: &mut HashMap<GoalId, Option<Arc<QueuedGoal>>>,
    ) -> Result<Arc<QueuedGoal>, RequestError> {
        let ExaminedEntry {
            goal,
            nodes,
            current,
            ..
        } = entry;
        let plan = current.context("a goal that is ready has inputs")?.run.plan;
        let mut bound_by = Vec::new();
        for id in goal.queued.iter().flat_map(QueueEntry::binding_goals) {
            if !landed.contains_key(id) {
                landed.insert(id.clone(), self.load_if_landed(id, &goal.id, base).await?);
            }
            bound_by.extend(landed[id].clone());
        }
        Ok(Arc::new(QueuedGoal {
            bound_by,
            ..self.with_steps(goal, nodes, plan, base).await?
        }))
    }

    /// A landed goal has no environment any more, so it borrows that of the goal `bound`.
    async fn load_if_landed(
        &self,
        id: &GoalId,
        bound: &GoalId,
        base: Base,
    ) -> Result<Option<Arc<QueuedGoal>>, RequestError> {
        let project = &self.lander.project;
        let stored = project.db.snapshot(id).await?;
        let Some((goal, nodes)) = stored.filter(|(goal, _)| goal.status.state == GoalState::Landed)
        else {
            return Ok(None);
        };
        let environments = &self.lander.environments;
        environments.set_if_missing(id, Some((*environments.of(bound)).clone()));
        let plan = project.plan_of(&goal).await?;
        Ok(Some(Arc::new(
            self.with_steps(goal, nodes, plan, base).await?,
        )))
    }

    async fn with_steps(
        &self,
        record: GoalRecord,
        nodes: Arc<Nodes>,
        plan: Arc<Plan>,
        base: Base,
    ) -> Result<QueuedGoal> {
        let project = &self.lander.project;
        project
            .import_content(&record.origin, plan.clone(), base)
            .await?;
        let attempts = project.db.attempts(&record.id, None).await?;
        let mut steps = Vec::new();
        for step in project.db.provenance(&record.id).await?.steps {
            let attempt = find_attempt(&attempts, &step.node, step.attempt);
            let attempt = attempt.with_context(|| format!("the work of {} is gone", record.id))?;
            steps.push((step, attempt.clone()));
        }
        Ok(QueuedGoal {
            toolchains: self.toolchains_of(&record, &plan).await?,
            record,
            nodes,
            plan,
            steps,
            bound_by: Vec::new(),
        })
    }

    async fn toolchains_of(&self, goal: &GoalRecord, plan: &Plan) -> Result<Toolchains> {
        let environment = self.lander.environments.of(&goal.id);
        let project = &self.lander.project;
        project
            .toolchains(&goal.id, &goal.origin, plan, &environment)
            .await
    }

    /// Returns None if one of the goals has changed or left the queue meanwhile.
    async fn verify_together(
        &self,
        base: Base,
        goals: &[Arc<QueuedGoal>],
    ) -> Result<Option<RoundOutcome>, RequestError> {
        let identities = Arc::new(self.identities_of(goals).await?);
        let mut round = LandingRound::new(base, goals.to_vec());
        let mut last_note = String::new();
        loop {
            let spare_gates = self.scheduler.spare_gates().await?.max(1);
            let identities = identities.clone();
            let deciding = self.lander.project.with_objects(move |objects| {
                let mut trees = StoredTrees {
                    objects,
                    base: base.tree,
                    identities: &identities,
                };
                let step = round.next_step(&mut trees, spare_gates)?;
                Ok((round, step))
            });
            let step;
            (round, step) = deciding.await?;
            let gates = match step {
                RoundStep::Done(outcome) => return Ok(Some(outcome)),
                RoundStep::Gates(gates) => gates,
            };
            let note = note_of_trial(&round.goals_on_trial());
            if note != last_note {
                self.scheduler.note(&goals[0].record.id, note.clone());
                last_note = note;
            }
            let Some(results) = self.run_gates(gates, base, spare_gates, goals).await? else {
                return Ok(None);
            };
            for (gate, result) in results {
                round.record(gate, result);
            }
        }
    }

    async fn identities_of(
        &self,
        goals: &[Arc<QueuedGoal>],
    ) -> Result<HashMap<GoalId, Identities>> {
        let mut identities = HashMap::new();
        for goal in goals {
            let id = goal.record.id.clone();
            let repo = self.lander.project.repo();
            let environment = self.lander.environments.of(&id);
            let user =
                blocking(move || UserGit::read(&repo, environment, CancellationToken::new()));
            identities.insert(id, user.await?.identities());
        }
        Ok(identities)
    }

    /// Stops the gates and returns None as soon as one of `goals` has changed.
    async fn run_gates(
        &self,
        gates: Vec<QueueGate>,
        base: Base,
        at_once: usize,
        goals: &[Arc<QueuedGoal>],
    ) -> Result<Option<Vec<(QueueGate, Result<Evidence, String>)>>, RequestError> {
        let stop = self.lifetime.stopping.child_token();
        let runs = stream::iter(gates).map(|gate| async {
            let result = self.run_gate(&gate, base, &stop).await;
            (gate, result.map_err(|error| one_line(&error)))
        });
        let running = async {
            let results: Vec<_> = runs.buffer_unordered(at_once).collect().await;
            let were_stopped = stop.is_cancelled();
            stop.cancel();
            (!were_stopped).then_some(results)
        };
        let watching = async {
            let watched = stop
                .run_until_cancelled(self.until_any_changes(goals))
                .await;
            stop.cancel();
            watched.unwrap_or(Ok(()))
        };
        let (results, watched) = tokio::join!(running, watching);
        watched.map(|()| results)
    }

    async fn run_gate(
        &self,
        gate: &QueueGate,
        base: Base,
        stop: &CancellationToken,
    ) -> Result<Evidence> {
        let job = JobContext {
            goal: &gate.goal.record.id,
            plan: &gate.goal.plan,
            stop,
        };
        let admission = stop.run_until_cancelled(self.gates.admit(job, gate.order.subject));
        let _locks = admission.await.context("the round was stopped")??;
        let evidence = self.gates.run_on(job, &gate.order, base).await?;
        self.store_evidence(job.goal, &evidence);
        Ok(evidence)
    }

    fn store_evidence(&self, goal: &GoalId, evidence: &Evidence) {
        let row = Row::Evidence(evidence.clone().into());
        self.scheduler.store(vec![Write::Row(goal.clone(), row)]);
    }

    async fn until_any_changes(&self, goals: &[Arc<QueuedGoal>]) -> Result<(), RequestError> {
        let mut commits = self.scheduler.watch_commits();
        loop {
            for goal in goals {
                let stored = self.lander.project.db.goal(&goal.record.id).await?;
                if !stored.is_some_and(|stored| is_as_in_round(&stored, goal)) {
                    return Ok(());
                }
            }
            self.until_next_change(&mut commits).await?;
        }
    }

    /// Returns None if one of the goals has changed since the round began.
    async fn land_stack(
        &self,
        branch: &str,
        base: Base,
        stack: &[StackedGoal],
    ) -> Result<Option<Landing>, RequestError> {
        let Some(top) = stack.last() else {
            return Ok(Some(Landing::Done));
        };
        // Nobody else waits for a guard while holding one, so this can't deadlock.
        let mut guards = Vec::new();
        for stacked in stack {
            let guard = self.lander.goals.lock(&stacked.goal.record.id).await;
            if !self.is_still_as_verified(&guard, &stacked.goal).await? {
                return Ok(None);
            }
            guards.push(guard);
        }
        let lander = lock(&self.landers).get(branch).cloned();
        let environment = lander.unwrap_or_else(|| self.lander.environments.own());
        let exported = match self.lander.export(base, top.tip, environment).await? {
            Ok(exported) => exported,
            Err(reason) => return Ok(Some(Landing::Refused(reason))),
        };

        let announcements = stack.iter().zip(&guards).map(|(stacked, guard)| {
            for evidence in &stacked.evidence {
                self.store_evidence(&stacked.goal.record.id, evidence);
            }
            let evidence = stacked.evidence.iter();
            guard.update_queue_entry(QueueEvent::Announce(QueueLanding {
                commit: exported.in_repository(stacked.tip.commit),
                change: stacked.change,
                tip: exported.in_repository(top.tip.commit),
                evidence: evidence
                    .map(|evidence| evidence.verdict.id.clone())
                    .collect(),
            }))
        });
        try_join_all(announcements).await?;
        let landing = self.lander.move_base(branch, &exported).await?;
        if landing == Landing::Done {
            for stacked in stack {
                let commit = exported.in_repository(stacked.tip.commit);
                self.lander
                    .move_own_branch(&stacked.goal.record, commit)
                    .await;
            }
            let records = guards
                .iter()
                .map(|guard| guard.record_landing(Some(LandedCopy::Queued)));
            try_join_all(records).await?;
        }
        Ok(Some(landing))
    }

    /// A person may have committed, or changed a contract or a tool, while the gates ran.
    async fn is_still_as_verified(
        &self,
        guard: &GoalGuard<'_>,
        goal: &QueuedGoal,
    ) -> Result<bool, RequestError> {
        let Some(examined) = guard.update_staleness().await? else {
            return Ok(false);
        };
        let inputs = &examined.current.run;
        Ok(inputs.plan.shape == goal.plan.shape
            && inputs.toolchains == goal.toolchains
            && is_as_in_round(&guard.record().await?, goal))
    }

    /// Sends a goal that the round has left out back to its agent, or takes it out of the queue.
    async fn settle(&self, left: LeftGoal) -> Result<(), RequestError> {
        let id = &left.goal.record.id;
        let stored = self.lander.project.db.goal(id).await?;
        if !stored.is_some_and(|stored| is_as_in_round(&stored, &left.goal)) {
            return Ok(());
        }
        if let Some(remedy) = left.remedy {
            return self.repair(id, &left.reason, remedy).await;
        }
        if let Some(evidence) = &left.evidence {
            self.store_evidence(id, evidence);
        }
        let evidence = left.evidence.map(|evidence| evidence.verdict.id.clone());
        self.leave(id, left.reason, evidence).await
    }

    /// Once a goal has landed, its contracts bind a later command's goal only if that has broken it.
    async fn record_broken_goals(&self, left_goals: &[LeftGoal]) -> Result<(), RequestError> {
        for left in left_goals {
            let Some(other) = left.broke.clone() else {
                continue;
            };
            let guard = self.lander.goals.lock(&left.goal.record.id).await;
            if guard.record().await.is_ok_and(|goal| goal.queued.is_some()) {
                guard.update_queue_entry(QueueEvent::Broke(other)).await?;
            }
        }
        Ok(())
    }
}

fn is_as_in_round(stored: &GoalRecord, goal: &QueuedGoal) -> bool {
    stored.queued.is_some() && stored.revision == goal.record.revision
}

fn note_of_trial(goals: &[GoalId]) -> String {
    let names: Vec<String> = goals.iter().map(ToString::to_string).collect();
    format!("the landing queue verifies {}", first_few(&names, 0))
}
