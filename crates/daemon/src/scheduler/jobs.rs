//! Hands each of the engine's jobs to the service that can do it.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use gatework_core::engine::{
    Answer, GateOrder, Job, JobOutcome, Question, Replanned, SealOrder, TreeQuestion, Work,
};
use gatework_core::pipeline::delegation::Delegated;
use gatework_core::record::{Attempt, Digest, GoalId, NodeName, Oid, Step};
use gatework_sandbox::Stopped;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{Cleanup, JobContext, SchedulerHandle, Worker};
use crate::agents::AgentRunner;
use crate::error::one_line;
use crate::gates::GateRunner;
use crate::landing::BranchPublisher;
use crate::memory::MemoryService;
use crate::project::{Project, trees};

/// Ten thousand nodes ask about trees at once, and a thread for each would gain nothing.
const TREE_QUESTIONS_AT_ONCE: usize = 8;

pub struct JobRunner {
    project: Arc<Project>,
    scheduler: SchedulerHandle,
    agents: Arc<AgentRunner>,
    gates: Arc<GateRunner>,
    memory: Arc<MemoryService>,
    publisher: Arc<BranchPublisher>,
    tree_questions: Semaphore,
}

#[async_trait]
impl Worker for JobRunner {
    async fn perform(&self, job: Job, stop: &CancellationToken) -> JobOutcome {
        let root = self.project.repo().root;
        let context = JobContext {
            goal: &job.goal,
            plan: &job.plan,
            stop,
        };
        let outcome = match self.dispatch(context, job.base, job.work).await {
            Ok(outcome) => outcome,
            Err(error) if error.is::<Stopped>() => JobOutcome::Interrupted,
            Err(error) => JobOutcome::Trouble(one_line(&error)),
        };
        match &outcome {
            // The repository moved under the job, and the engine will ask for it again.
            JobOutcome::Trouble(_) if self.project.repo().root != root => JobOutcome::Interrupted,
            // The engine lets go of the workspace when it hears of the work, so that must be on the disk.
            JobOutcome::Attempt(work) | JobOutcome::Unfinished { work, .. } => {
                match self.sync_to_disk(work.clone()).await {
                    Ok(()) => outcome,
                    Err(error) => JobOutcome::Uncollected(one_line(
                        &error.context("can't store the agent's work"),
                    )),
                }
            }
            _ => outcome,
        }
    }

    fn sweep(&self, goal: &GoalId, node: &NodeName, serial: u32) -> Cleanup {
        self.agents.sweep(goal, node, serial)
    }

    fn release_caches(&self) -> Cleanup {
        let remove_workspaces = self.agents.release_spare_workspaces();
        let lower_dirs = self.project.backends.release_lower_dirs();
        let objects = self.project.object_store().objects();
        objects.forget_answers();
        let packs = objects.release_cached_packs();
        Box::new(move || {
            remove_workspaces();
            drop(packs);
            drop(lower_dirs);
            gatework_platform::return_free_memory();
        })
    }
}

impl JobRunner {
    pub fn new(
        project: Arc<Project>,
        scheduler: SchedulerHandle,
        agents: Arc<AgentRunner>,
        gates: Arc<GateRunner>,
        memory: Arc<MemoryService>,
        publisher: Arc<BranchPublisher>,
    ) -> Self {
        Self {
            publisher,
            project,
            scheduler,
            agents,
            gates,
            memory,
            tree_questions: Semaphore::new(TREE_QUESTIONS_AT_ONCE),
        }
    }

    /// `base` is the tree of the run's base.
    async fn dispatch(&self, job: JobContext<'_>, base: Oid, work: Work) -> Result<JobOutcome> {
        if !matches!(work, Work::Ask(_) | Work::Seal(_)) {
            self.agents.find_ordinary_passwords(job, base).await;
        }
        match work {
            // Work that is paid for is captured even while the goal is being stopped.
            Work::Collect { node, call } => {
                Ok(self.agents.capture_earlier_call(job, node, *call).await)
            }
            _ if job.stop.is_cancelled() => Ok(JobOutcome::Interrupted),
            Work::Call(order) => self.agents.call(job, *order).await,
            Work::Review(order) => self.agents.review(job, *order).await,
            Work::Gate(order) => self.run_gate(job, *order).await,
            Work::Ask(question) => Ok(JobOutcome::Answer(self.answer(job, base, question).await?)),
            Work::Seal(order) => Ok(JobOutcome::Answer(self.seal(job, *order).await?)),
        }
    }

    async fn run_gate(&self, job: JobContext<'_>, order: GateOrder) -> Result<JobOutcome> {
        let evidence = self.gates.run(job, &order).await?;
        if let (Some(node), Some(attempt)) = (order.subject.node(), order.attempt) {
            self.memory
                .for_goal(job.goal, job.plan)
                .remember_gate(node, attempt, Some(&evidence.verdict))
                .await;
        }
        Ok(JobOutcome::Evidence(Box::new(evidence)))
    }

    async fn answer(&self, job: JobContext<'_>, base: Oid, question: Question) -> Result<Answer> {
        match question {
            Question::Tree(question) => return self.answer_about_trees(job, base, question).await,
            Question::Replan {
                definition,
                node,
                plan,
            } => return self.replan(job, definition, node, plan).await,
            Question::Probe(subject) => self.gates.probe(job, subject).await?,
            Question::Publish(commit) => self.publisher.publish(job.goal, commit).await?,
            Question::Remember {
                culprit,
                subject,
                check,
            } => {
                self.memory
                    .for_goal(job.goal, job.plan)
                    .remember_collision(culprit, subject, check)
                    .await;
            }
        }
        Ok(Answer::Done)
    }

    async fn answer_about_trees(
        &self,
        job: JobContext<'_>,
        base: Oid,
        question: TreeQuestion,
    ) -> Result<Answer> {
        let waiting = job.stop.run_until_cancelled(self.tree_questions.acquire());
        let _permit = waiting.await.ok_or(Stopped)?;
        let plan = job.plan.clone();
        self.project
            .with_objects(move |objects| trees::answer(objects, &plan, base, question))
            .await
    }

    async fn replan(
        &self,
        job: JobContext<'_>,
        definition: Digest,
        lead: usize,
        delegated: Option<Delegated>,
    ) -> Result<Answer> {
        let lead = job.plan.nodes[lead].name.clone();
        let loaded = match self
            .project
            .replan(job.goal, definition, lead, delegated)
            .await?
        {
            Ok(loaded) => loaded,
            Err(fault) => return Ok(Answer::Replanned(Err(fault))),
        };
        self.scheduler.store(loaded.documents(job.goal)?);
        Ok(Answer::Replanned(Ok(Replanned {
            definition: loaded.digest,
            plan: loaded.plan.clone(),
        })))
    }

    async fn seal(&self, job: JobContext<'_>, order: SealOrder) -> Result<Answer> {
        self.remember_new_fixes(job, &order.steps).await;
        let identities = self.agents.user_git(job).await?.identities();
        let plan = job.plan.clone();
        let sealed = self
            .project
            .with_objects(move |objects| objects.seal(&order, &identities, &plan));
        Ok(Answer::Sealed(sealed.await?))
    }

    /// A fix of the assembly has no gate of its own. It is known to have worked once it is sealed.
    async fn remember_new_fixes(&self, job: JobContext<'_>, steps: &[(Step, Arc<Attempt>)]) {
        let last_provenance = self
            .project
            .db
            .provenance(job.goal)
            .await
            .unwrap_or_default();
        let memory = self.memory.for_goal(job.goal, job.plan);
        let records = self.project.db.snapshot(job.goal).await.unwrap_or_default();
        // An approval of anything but a patch is for a fix that the tests don't prove, which must teach nothing.
        let is_patch = |digest: &Digest| steps.iter().any(|(_, attempt)| attempt.patch == *digest);
        let may_be_unproven = |name: &NodeName| {
            let record = records.as_ref().and_then(|(_, records)| records.get(name));
            record.is_none_or(|record| !record.approved.iter().all(is_patch))
        };
        for (fix, _) in steps.iter().filter(|(step, _)| step.fix) {
            let is_known = last_provenance
                .steps
                .iter()
                .any(|old| old.node == fix.node && old.attempt == fix.attempt);
            if !is_known
                && !may_be_unproven(&fix.node)
                && let Some(node) = job.plan.find(&fix.node)
            {
                memory.remember_gate(node, fix.attempt, None).await;
            }
        }
    }

    async fn sync_to_disk(&self, work: Box<Attempt>) -> Result<()> {
        self.project
            .with_objects(move |objects| objects.sync_attempt(&work))
            .await
    }
}
