//! Runs gates for the engine, and turns what they measured into evidence.

mod local_gate;
mod probe;
mod proof;
mod reproduce;
mod runs;
mod test_records;
#[cfg(test)]
mod tests;
mod wait_reasons;
mod workbench;

use std::sync::Arc;

use anyhow::{Context, Result};
use gatework_core::clock::now;
use gatework_core::engine::GateOrder;

use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{
    Base, CheckEnd, CheckResult, Digest, Evidence, Extent, Fault, GoalId, GoalRecord, Proof,
    SandboxFacts, Verdict, VerdictKind,
};
use gatework_core::text::first_few;

use gatework_git::ViewBase;
use gatework_sandbox::gate::Gate;
use gatework_sandbox::log::Log;
use gatework_sandbox::{SandboxRequest, Stopped};
use tokio_util::sync::CancellationToken;

use crate::environments::Environments;
use crate::scheduler::{BorrowedLocks, JobContext, SchedulerHandle};
use crate::{Project, RequestError};
pub use local_gate::LocalGates;
pub use reproduce::Reproducer;
use test_records::TestRecords;
pub use wait_reasons::WaitReasons;

pub struct GateRunner {
    project: Arc<Project>,
    environments: Arc<Environments>,
    scheduler: SchedulerHandle,
    pub(crate) wait_reasons: WaitReasons,
}

/// What one order has found, from which its evidence is made.
#[derive(Default)]
struct Measured {
    facts: SandboxFacts,
    checks: Vec<CheckResult>,
    earlier: Vec<Vec<CheckResult>>,
    fault: Option<Fault>,
    tests_passed: Option<usize>,
    runs_tests: bool,
    failing: Vec<String>,
    proof: Option<Proof>,
}

impl GateRunner {
    pub fn new(
        project: Arc<Project>,
        environments: Arc<Environments>,
        scheduler: SchedulerHandle,
        wait_reasons: WaitReasons,
    ) -> Self {
        Self {
            project,
            environments,
            scheduler,
            wait_reasons,
        }
    }

    /// Returns the evidence for an order. An error means that nothing could be checked.
    pub async fn run(&self, job: JobContext<'_>, order: &GateOrder) -> Result<Evidence> {
        let base = self.goal(job.goal).await?.base;
        self.run_on(job, order, base).await
    }

    /// Waits until a gate that belongs to no run may start. It may run for as long as this is held.
    pub async fn admit(
        &self,
        job: JobContext<'_>,
        subject: Subject,
    ) -> Result<BorrowedLocks, RequestError> {
        let node = subject.node().map(|index| &job.plan.nodes[index]);
        let locks = node.map_or(&[][..], |node| &node.locks);
        self.scheduler.admit_gate(job.goal, locks).await
    }

    /// Does what `run` does, with the layers of another base than that of the goal's last run.
    pub async fn run_on(
        &self,
        job: JobContext<'_>,
        order: &GateOrder,
        base: Base,
    ) -> Result<Evidence> {
        let node = job.plan.name_of(order.subject);
        let secrets = self.environments.secrets(job.goal, job.plan);
        let log = self.project.open_log(job.goal, node).masking(secrets);
        let environment = self.environments.of(job.goal);
        let looking = self.project.shared_evidence(job.plan, order, &environment);
        if let Some(evidence) = job
            .stop
            .run_until_cancelled(looking)
            .await
            .ok_or(Stopped)??
        {
            if evidence.verdict.kind == VerdictKind::Gate {
                log.title("the gate has passed on these very files in another goal");
            }
            self.name_failing_tests(job, order, &evidence.verdict);
            return Ok(evidence);
        }
        let evidence = self.measure(job, order, base, log).await?;
        self.name_failing_tests(job, order, &evidence.verdict);
        if evidence.verdict.flaky {
            let whose = node.map_or("the assembly", |node| node.as_str());
            let text =
                format!("the gate of {whose} is flaky: it failed, then passed on the same files");
            self.scheduler.note(job.goal, text);
        }
        Ok(evidence)
    }

    fn name_failing_tests(&self, job: JobContext<'_>, order: &GateOrder, verdict: &Verdict) {
        if verdict.kind != VerdictKind::Input || verdict.failing.is_empty() {
            return;
        }
        let node = job
            .plan
            .name_of(order.subject)
            .map_or("the assembly", |node| node.as_str());
        let names = first_few(&verdict.failing, 0);
        self.scheduler.note(
            job.goal,
            format!("{node}: failing before any work: {names}. Unless it is to fix that, see `gatework gate --known-failures`"),
        );
    }

    async fn measure(
        &self,
        job: JobContext<'_>,
        order: &GateOrder,
        base: Base,
        log: Log,
    ) -> Result<Evidence> {
        let started = now();
        let mut gate = Gate {
            log,
            ..self.open_on(job, order.subject, base).await?
        };
        if let Extent::Proof { .. } = order.extent {
            gate.request.task_context.time *= proof::RUNS_IN_A_SANDBOX;
        }
        let gate = Arc::new(gate);
        gate.log.title(title_of(order));
        let id = Digest::of([
            order.key.as_ref(),
            job.goal.as_str().as_bytes(),
            &started.to_le_bytes(),
        ])
        .short();
        let records = TestRecords::new(
            self.project.layout().test_results(),
            gate.clone(),
            job.plan.clone(),
            order.subject,
        );
        let measured = match order.extent {
            Extent::Input => proof::measure_input(&records, order.view).await,
            Extent::Proof { input, scope } => proof::prove(records, input, order.view, scope).await,
            _ => runs::run_gate(&records, order, &id).await,
        };
        let measured =
            measured.inspect_err(|error| gate.log.title(&format!("could not check: {error:#}")))?;

        let node = job.plan.name_of(order.subject).cloned();
        let verdict = Verdict {
            id,
            key: order.key,
            run: order.run,
            artifact_of: node.clone().zip(order.attempt),
            image: measured.facts.image_id.clone(),
            toolchain: measured.facts.toolchain(),
            tests: measured.tests_passed,
            flaky: measured.fault.is_none() && !measured.earlier.is_empty(),
            fault: measured.fault,
            kind: order.extent.verdict_kind(),
            runs_tests: measured.runs_tests,
            failing: measured.failing,
            proof: measured.proof.map(Arc::new),
        };
        let hashes = job.plan.spec_hashes(order.subject);
        Ok(Evidence {
            verdict,
            node,
            view: order.view,
            extent: order.extent,
            contract: hashes.contract,
            sandbox: hashes.sandbox,
            ran_in: measured.facts,
            checks: measured.checks,
            earlier: measured.earlier,
            started,
            ended: now(),
        })
    }

    /// Makes a subject's gate ready, on the base of the goal's present run. It writes no log.
    pub async fn open(&self, job: JobContext<'_>, subject: Subject) -> Result<Gate> {
        let base = self.goal(job.goal).await?.base;
        self.open_on(job, subject, base).await
    }

    /// `base` is what the gate's layers are made from.
    async fn open_on(&self, job: JobContext<'_>, subject: Subject, base: Base) -> Result<Gate> {
        let request = self.sandbox_request(job, subject).await?;
        let red = match subject {
            Subject::Node(_) => None,
            Subject::Assembly => Some(Vec::new()),
            Subject::Green(node) => Some(self.checks_of_acceptance(job, node).await?),
        };
        let log = Log::default().masking(self.environments.secrets(job.goal, job.plan));
        let scheduler = self.scheduler.clone();
        let goal = job.goal.clone();
        let progress = Box::new(move |text| scheduler.note(&goal, text));
        let gate = new_gate(&self.project, request, job.plan, subject, base, job.stop).await?;
        Ok(Gate {
            progress,
            log,
            red,
            ..gate
        })
    }

    /// Describes a subject's sandbox. If the sandbox has to wait, the reason is shown and logged.
    pub async fn sandbox_request(
        &self,
        job: JobContext<'_>,
        subject: Subject,
    ) -> Result<SandboxRequest> {
        let origin = self.goal(job.goal).await?.origin;
        let environment = self.environments.of(job.goal);
        let mut request = self
            .project
            .sandbox_request(&origin, environment, job.plan, subject)
            .await?;

        let name = request.task_context.name.clone();
        request.task_context.name = format!("{} {name}", job.goal);
        let goal = job.goal.clone();
        let node = job.plan.name_of(subject).cloned();
        let log_file = self.project.layout().log(&goal, node.as_ref());
        let scheduler = self.scheduler.clone();
        let wait_reasons = self.wait_reasons.clone();
        request.task_context.listener = Some(Arc::new(move |reason: Option<String>| {
            if let Some(reason) = &reason {
                Log::open(&log_file).title(reason);
                scheduler.note(&goal, format!("{name}: {reason}"));
            }
            wait_reasons.set(&goal, node.as_ref(), reason);
        }));
        Ok(request)
    }

    /// Returns the checks that a node was accepted on. Once the node has landed, its tests are the
    /// user's to change, and there are none.
    async fn checks_of_acceptance(
        &self,
        job: JobContext<'_>,
        node: usize,
    ) -> Result<Vec<CheckResult>> {
        let db = &self.project.db;
        if let Some((_, records)) = db.snapshot(job.goal).await?
            && let Some(record) = records.get(&job.plan.nodes[node].name)
            && let Some(acceptance) = &record.acceptance
            && record.landed != Some(acceptance.attempt)
        {
            return Ok(db.evidence(job.goal, &acceptance.verdict.id).await?.checks);
        }
        Ok(Vec::new())
    }

    async fn goal(&self, id: &GoalId) -> Result<GoalRecord> {
        self.project.db.goal(id).await?.context("the goal is gone")
    }
}

/// Chooses the backend for a sandbox, and returns a gate that tells nobody what it does.
async fn new_gate(
    project: &Project,
    request: SandboxRequest,
    plan: &Arc<Plan>,
    subject: Subject,
    base: Base,
    stop: &CancellationToken,
) -> Result<Gate> {
    let choosing = project.backends.choose(&request.spec, &request.environment);
    let backend = stop.run_until_cancelled(choosing).await.ok_or(Stopped)??;
    let mut gate = Gate::new(backend, request, stop.clone());
    gate.known_failures = plan.known_failures.clone();
    gate.fingerprints = project.backends.fingerprints(&gate.request).await?;
    let plan = plan.clone();
    project
        .with_objects(move |objects| {
            let (visible, _) = plan.view_scopes(subject);
            gate.view_base = Some(ViewBase {
                commit: base.commit,
                files: objects.checked_out(base.tree, &visible)?,
            });
            let spec = &gate.request.spec;
            if spec.prepare.is_some() || spec.warm.is_some() {
                gate.base = objects.checked_out(base.tree, &plan.base_scope())?;
                gate.guarded = plan.guarded().into();
            }
            Ok(gate)
        })
        .await
}

pub fn all_passed(checks: &[CheckResult]) -> bool {
    checks.iter().all(|check| check.end == CheckEnd::Passed)
}

fn title_of(order: &GateOrder) -> &'static str {
    match order.extent {
        Extent::Before => "gate, without this node's work: `fails_before` checks must fail here",
        Extent::Input => "the tests, without this node's work",
        Extent::Proof { .. } => "the proof",
        _ if order.is_for_landing() => "gate, in the landing queue",
        _ if order.assembled => "gate, with the work of other nodes",
        _ => "gate",
    }
}
