//! Runs gates for the engine, and turns what they measured into evidence.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail};
use tokio_util::sync::CancellationToken;

use super::Daemon;
use super::pump::Message;
use gatework_core::clock::now;
use gatework_core::engine::{GateOrder, JobOutcome};
use gatework_core::environment::locate;
use gatework_core::pipeline::{Adapter, Contract, Image};
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{
    CheckEnd, CheckResult, Digest, Evidence, Extent, GoalEvent, GoalId, Oid, Verdict, View,
};
use gatework_sandbox::agent;
use gatework_sandbox::gate::{Checked, Gate};
use gatework_sandbox::log::Log;
use gatework_sandbox::{Backends, SandboxRequest, Stopped};

impl Daemon {
    pub(super) async fn probe(
        &self,
        goal: &GoalId,
        plan: &Plan,
        subject: Subject,
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut gate = self.open_gate(goal, plan, subject, None, stop).await?;
        gate.log = Log::open(&self.project.layout().log(goal, plan.name_of(subject)));
        let Some(missing) = gate.probe(&needed_programs(plan, subject)).await? else {
            return Ok(());
        };
        let here = locate(&missing, Path::new("/"), &gate.request.environment);
        let advice = match here
            .first()
            .and_then(|file| file.parent()?.parent().zip(file.parent()))
        {
            Some((top, bin))
                if gate.request.spec.image == Image::Host
                    && !Backends::is_kubernetes(&gate.request.spec, &gate.request.environment) =>
            {
                format!(
                    "to lend it yours, put `sandbox: {{mount: [{}], env: {{PATH: \"{}:/usr/local/bin:/usr/bin:/bin\"}}}}` into {}",
                    top.display(),
                    bin.display(),
                    self.db
                        .goal(goal)
                        .await?
                        .map(|goal| goal.origin.pipeline)
                        .unwrap_or_default()
                )
            }
            _ => "give the `sandbox` an `image`, a `build` or a `prepare` that has it".into(),
        };
        bail!(
            "a check runs `{missing}`, which its sandbox doesn't have, so no agent was paid; {advice}"
        )
    }

    pub(super) async fn gate(
        &self,
        goal: &GoalId,
        plan: &Plan,
        order: GateOrder,
        stop: &CancellationToken,
    ) -> Result<JobOutcome> {
        let GateOrder {
            subject,
            view,
            extent,
            key,
            run,
            attempt,
            assembled,
        } = order;
        let (node, contract, started) = (plan.name_of(subject), plan.contract(subject), now());
        let mut gate = self.open_gate(goal, plan, subject, None, stop).await?;
        gate.log =
            Log::open(&self.project.layout().log(goal, node)).masking(self.secrets(goal, plan));
        gate.log.title(match (extent, assembled) {
            (Extent::Before, _) => {
                "gate, without this node's work: `fails_before` checks must fail here"
            }
            (_, true) => "gate, with the work of other nodes",
            (_, false) => "gate",
        });
        // Bisecting on a failure that was chance would blame a node that did nothing wrong.
        let ran = run_with_retries(&gate, contract, view, extent, u32::from(assembled)).await;
        let (checked, earlier) =
            ran.inspect_err(|error| gate.log.title(&format!("could not check: {error:#}")))?;
        let id = Digest::of([
            key.as_ref(),
            goal.as_str().as_bytes(),
            &started.to_le_bytes(),
        ])
        .short();
        let fault = checked.fault(contract, extent, &id);
        let verdict = Verdict {
            id,
            key,
            run,
            offered: node.cloned().zip(attempt),
            image: checked.facts.image_id.clone(),
            toolchain: checked.facts.toolchain(),
            tests: checked.tests_passed(),
            flaky: fault.is_none() && !earlier.is_empty(),
            fault,
        };
        if verdict.flaky {
            let whose = node.map_or("the assembly".into(), ToString::to_string);
            self.note(
                goal,
                format!("the gate of {whose} is flaky: it failed, then passed on the same files"),
            );
        }
        if let Some((index, attempt)) = subject.node().zip(attempt) {
            self.remember_gate(goal, plan, index, attempt, verdict.fault.is_none())
                .await;
        }
        let spec_hashes = plan.spec_hashes(subject);
        Ok(JobOutcome::Evidence(Box::new(Evidence {
            verdict,
            node: node.cloned(),
            view,
            extent,
            contract: spec_hashes.contract,
            sandbox: spec_hashes.sandbox,
            ran_in: checked.facts,
            checks: checked.results,
            earlier,
            started,
            ended: now(),
        })))
    }

    /// Finds the engine for a contract's sandbox. `base` is the tree of another than the run's own.
    pub(super) async fn open_gate(
        &self,
        goal: &GoalId,
        plan: &Plan,
        subject: Subject,
        base: Option<Oid>,
        stop: &CancellationToken,
    ) -> Result<Gate> {
        let record = self.db.goal(goal).await?.context("the goal is gone")?;
        let request = self.request(goal, plan, subject).await?;
        let red = match subject {
            Subject::Node(_) => None,
            Subject::Assembly => Some(Vec::new()),
            Subject::Green(index) => Some(self.accepted_checks(goal, plan, index).await?),
        };
        let (secrets, goal, mailbox) =
            (self.secrets(goal, plan), goal.clone(), self.mailbox.clone());
        let progress = Box::new(move |text| {
            drop(mailbox.send(Message::Note(GoalEvent::note(&goal, text, now()))))
        });
        let gate = self
            .gate_for(request, plan, base.unwrap_or(record.base.tree), stop)
            .await?;
        Ok(Gate {
            progress,
            log: Log::default().masking(secrets),
            red,
            ..gate
        })
    }

    /// One that tells nobody what it does.
    pub(super) async fn gate_for(
        &self,
        request: SandboxRequest,
        plan: &Plan,
        base: Oid,
        stop: &CancellationToken,
    ) -> Result<Gate> {
        let engine = self
            .project
            .engines
            .choose(&request.spec, &request.environment);
        let engine = stop.run_until_cancelled(engine).await.ok_or(Stopped)??;
        let mut gate = Gate::new(engine, request, stop.clone());
        gate.fingerprints = self.project.engines.fingerprints(&gate.request).await?;
        if gate.request.spec.prepare.is_some() || gate.request.spec.warm.is_some() {
            gate.base = gate
                .request
                .store
                .objects()
                .filter(base, &plan.base_scope())?;
            gate.guarded = plan.guarded().into();
        }
        Ok(gate)
    }

    pub(super) async fn request(
        &self,
        goal: &GoalId,
        plan: &Plan,
        subject: Subject,
    ) -> Result<SandboxRequest> {
        let record = self.db.goal(goal).await?.context("the goal is gone")?;
        let request = self
            .project
            .request(&record.origin, self.environment(goal), plan, subject);
        Ok(SandboxRequest {
            task_context: self.followed(request.task_context, goal, plan, subject),
            ..request
        })
    }

    /// What the node was accepted on. Once it has landed, its tests are the user's to change.
    async fn accepted_checks(
        &self,
        goal: &GoalId,
        plan: &Plan,
        index: usize,
    ) -> Result<Vec<CheckResult>> {
        let record = self
            .db
            .snapshot(goal)
            .await?
            .and_then(|(_, nodes)| nodes.get(&plan.nodes[index].name).cloned());
        let acceptance = record.and_then(|record| {
            record
                .acceptance
                .filter(|acceptance| record.landed != Some(acceptance.attempt))
        });
        match acceptance {
            Some(acceptance) => Ok(self.db.evidence(goal, &acceptance.verdict.id).await?.checks),
            None => Ok(Vec::new()),
        }
    }
}

/// The programs that the checks of a model's work start with, in a sandbox where nothing can add one.
fn needed_programs(plan: &Plan, subject: Subject) -> Vec<String> {
    let sandbox = &plan.contract(subject).sandbox;
    let is_fixed = |path: &String| {
        path.split(':')
            .all(|folder| folder.starts_with('/') && !folder.starts_with("/gatework"))
    };
    if sandbox.network
        || sandbox.prepare.is_some()
        || sandbox.warm.is_some()
        || !sandbox.env.get("PATH").is_none_or(is_fixed)
    {
        return Vec::new();
    }
    let paid = plan.nodes.iter().enumerate().filter(|(index, node)| {
        plan.spec_hashes(Subject::Node(*index)).sandbox == plan.spec_hashes(subject).sandbox
            && node.parent.is_none()
            && node
                .agents
                .iter()
                .any(|agent| agent.adapter != Adapter::Script)
    });
    let commands = paid
        .flat_map(|(_, node)| &node.contract.checks)
        .map(|check| &check.run);
    let programs = commands
        .filter(|run| !run.to_string().contains("PATH="))
        .filter_map(agent::bare_program);
    BTreeSet::from_iter(programs.filter(|program| !program.contains('/')))
        .into_iter()
        .map(Into::into)
        .collect()
}

/// Returns the last run, and the checks of those before it. Each has a fresh sandbox.
pub async fn run_with_retries(
    gate: &Gate,
    contract: &Contract,
    view: View,
    extent: Extent,
    least_retries: u32,
) -> Result<(Checked, Vec<Vec<CheckResult>>)> {
    let mut earlier = Vec::new();
    loop {
        let checked = gate.run(contract, view, extent).await?;
        let has_failed = extent != Extent::Before
            && checked
                .results
                .iter()
                .any(|result| result.end != CheckEnd::Passed);
        if !has_failed || earlier.len() as u32 >= checked.retries(contract).max(least_retries) {
            return Ok((checked, earlier));
        }
        earlier.push(checked.results);
        gate.log.title("the gate again, in a fresh sandbox");
    }
}
