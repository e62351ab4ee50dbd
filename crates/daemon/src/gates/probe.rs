//! Tries a sandbox before any agent is paid for work that it could not check.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};
use gatework_core::environment::locate;
use gatework_core::pipeline::{Adapter, Image, SandboxSpec};
use gatework_core::plan::{Plan, Subject};
use gatework_sandbox::{SandboxRequest, agent};

use super::GateRunner;
use crate::scheduler::JobContext;

impl GateRunner {
    /// Fails if the sandbox doesn't start, or lacks a program that a check begins with.
    pub async fn probe(&self, job: JobContext<'_>, subject: Subject) -> Result<()> {
        let mut gate = self.open(job, subject).await?;
        gate.log = self.project.open_log(job.goal, job.plan.name_of(subject));
        let Some(missing) = gate.probe(&needed_programs(job.plan, subject)).await? else {
            return Ok(());
        };
        let pipeline = self.goal(job.goal).await?.origin.pipeline;
        let request = &gate.request;
        let is_remote = self
            .project
            .backends
            .is_remote(&request.spec, &request.environment);
        let advice = advice_for(&missing, request, is_remote, &pipeline);
        bail!(
            "a check runs `{missing}`, which its sandbox doesn't have, so no agent was paid; {advice}"
        )
    }
}

fn advice_for(missing: &str, request: &SandboxRequest, is_remote: bool, pipeline: &str) -> String {
    let can_mount = request.spec.image == Image::Host && !is_remote;
    if can_mount && !locate(missing, Path::new("/"), &request.environment).is_empty() {
        return format!("to lend it yours, put `sandbox: {{tools: [{missing}]}}` into {pipeline}");
    }
    "give the `sandbox` an `image`, a `build` or a `prepare` that has it".into()
}

/// Lists the programs that the checks of a model's work begin with, in this subject's sandbox.
fn needed_programs(plan: &Plan, subject: Subject) -> Vec<String> {
    if may_gain_programs(&plan.contract(subject).sandbox) {
        return Vec::new();
    }
    let sandbox = plan.spec_hashes(subject).sandbox;
    let mut programs = BTreeSet::new();
    for (index, node) in plan.nodes.iter().enumerate() {
        let is_paid = node
            .agents
            .iter()
            .any(|agent| agent.adapter != Adapter::Script);
        if !is_paid
            || node.parent.is_some()
            || plan.spec_hashes(Subject::Node(index)).sandbox != sandbox
        {
            continue;
        }
        for check in &node.contract.checks {
            if !check.run.to_string().contains("PATH=")
                && let Some(program) = agent::bare_program(&check.run)
                && !program.contains('/')
            {
                programs.insert(program);
            }
        }
    }
    programs.into_iter().map(String::from).collect()
}

/// Whether a program could come onto the sandbox's PATH later, by a download, a layer or the work.
fn may_gain_programs(sandbox: &SandboxSpec) -> bool {
    let is_writable = |folder: &str| !folder.starts_with('/') || folder.starts_with("/gatework");
    let has_writable_path = sandbox
        .env
        .get("PATH")
        .is_some_and(|path| path.split(':').any(is_writable));
    sandbox.network || sandbox.prepare.is_some() || sandbox.warm.is_some() || has_writable_path
}
