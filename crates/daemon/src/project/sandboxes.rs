//! Describes a plan's sandboxes to the backends, and asks which toolchains they would hold now.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::Project;
use gatework_core::engine::GateOrder;
use gatework_core::environment::Environment;
use gatework_core::pipeline::Image;
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{Evidence, GoalId, Origin, Toolchains, VerdictKind};
use gatework_sandbox::gate::checks_with_tests;
use gatework_sandbox::{SandboxRequest, TaskContext};

impl Project {
    /// Describes a subject's sandbox. It is an error if one of its `tools` can't be found.
    pub(crate) async fn sandbox_request(
        &self,
        origin: &Origin,
        environment: Arc<Environment>,
        plan: &Plan,
        subject: Subject,
    ) -> Result<SandboxRequest> {
        let mut request = self.request_without_tools(origin, environment, plan, subject);
        self.backends
            .lend_tools(&mut request, &self.folder_for_tools(origin))
            .await?;
        Ok(request)
    }

    /// A goal may outlive the work tree that it was submitted from.
    fn folder_for_tools(&self, origin: &Origin) -> PathBuf {
        let worktree = origin.worktree.clone().filter(|root| root.is_dir());
        worktree.unwrap_or_else(|| self.repo().root)
    }

    fn request_without_tools(
        &self,
        origin: &Origin,
        environment: Arc<Environment>,
        plan: &Plan,
        subject: Subject,
    ) -> SandboxRequest {
        let sandbox = &plan.contract(subject).sandbox;
        SandboxRequest {
            spec: sandbox.clone(),
            context: match &sandbox.image {
                Image::Built(path) => plan.resolved.builds.get(path).map(|build| build.context),
                _ => None,
            },
            variables: plan.variables(subject),
            secret: self.secret_folders(origin, &environment),
            recipe_mounts: Vec::new(),
            environment,
            store: self.object_store(),
            layers: self.layout().layers(),
            diff: plan.diff(subject),
            task_context: TaskContext {
                name: plan
                    .name_of(subject)
                    .map_or("assembly".into(), ToString::to_string),
                time: plan
                    .contract(subject)
                    .checks
                    .iter()
                    .map(|check| check.timeout)
                    .sum(),
                ..TaskContext::default()
            },
        }
    }

    /// Lists the folders that no sandbox may see.
    fn secret_folders(&self, origin: &Origin, environment: &Environment) -> Arc<[PathBuf]> {
        let database = gatework_memory::location(environment).ok();
        let memory = database.as_deref().and_then(Path::parent);
        let memory = memory.map(|folder| folder.canonicalize().unwrap_or(folder.into()));
        let repo = self.repo();
        let own = [repo.root, repo.common, self.layout().folder];
        own.iter()
            .chain(&origin.worktree)
            .chain(&self.daemon_folders)
            .cloned()
            .chain(memory)
            .collect()
    }

    pub(crate) async fn toolchains(
        &self,
        goal: &GoalId,
        origin: &Origin,
        plan: &Plan,
        environment: &Arc<Environment>,
    ) -> Result<Toolchains> {
        let mut toolchains = Toolchains::new();
        for subject in plan.sandboxes() {
            let mut request =
                self.request_without_tools(origin, environment.clone(), plan, subject);
            // A missing tool is for the gate to report. Here it only makes the toolchain another one.
            let _ = self
                .backends
                .lend_tools(&mut request, &self.folder_for_tools(origin))
                .await;
            let is_remote = self.backends.is_remote(&request.spec, environment);
            if is_remote && !self.has_passed_a_gate(goal).await? {
                // Asking a remote engine starts a sandbox, and there is no verdict to compare with.
                continue;
            }
            let toolchain = self.backends.toolchain(&request).await;
            toolchains.insert(plan.spec_hashes(subject).sandbox, toolchain);
        }
        Ok(toolchains)
    }

    /// Returns evidence of another goal's that answers the order. It must come from the engine that
    /// this gate would run on, since engines differ in the limits that they enforce.
    pub(crate) async fn shared_evidence(
        &self,
        plan: &Plan,
        order: &GateOrder,
        environment: &Environment,
    ) -> Result<Option<Evidence>> {
        let latest = self.db.latest_evidence(order.key).await?;
        let Some(mut evidence) = latest.and_then(|evidence| order.adopt(plan, evidence)) else {
            return Ok(None);
        };
        let contract = plan.contract(order.subject);
        if evidence.verdict.kind == VerdictKind::Gate {
            // Evidence of format version 1 doesn't say whether the work needs a proof.
            let checks = checks_with_tests(&self.object_store().objects(), contract, order.view);
            evidence.verdict.runs_tests = !checks.is_empty();
        }
        let spec = &contract.sandbox;
        // An engine that can't be reached is the gate's trouble to report.
        let backend = self.backends.choose(spec, environment).await;
        let is_same_engine = backend.is_ok_and(|backend| backend.name() == evidence.ran_in.engine);
        Ok(is_same_engine.then_some(evidence))
    }

    async fn has_passed_a_gate(&self, goal: &GoalId) -> Result<bool> {
        let snapshot = self.db.snapshot(goal).await?;
        Ok(snapshot.is_some_and(|(_, nodes)| nodes.values().any(|node| node.acceptance.is_some())))
    }
}
