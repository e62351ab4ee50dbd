//! Chooses and sets up an agent's isolation.

use anyhow::{Context, Result, bail};
use gatework_core::environment::Environment;
use gatework_core::pipeline::{Agent, Isolation};
use gatework_core::plan::Plan;
use gatework_sandbox::agent::{AgentIsolation, ContainerRequest, NoIsolation};
use gatework_sandbox::{BubblewrapIsolation, MountRules};

use super::AgentRunner;
use crate::blocking::blocking;
use crate::scheduler::JobContext;

impl AgentRunner {
    pub(super) async fn isolate(
        &self,
        job: JobContext<'_>,
        request: ContainerRequest<'_>,
    ) -> Result<Box<dyn AgentIsolation>> {
        match request.agent.isolation {
            Isolation::None => Ok(Box::new(NoIsolation)),
            Isolation::Container => {
                let progress = |text| self.scheduler.note(job.goal, text);
                let container = self.project.backends.agent_container(&request, &progress);
                container.await.with_context(|| setting_of(request.agent))
            }
            Isolation::Bubblewrap | Isolation::Auto => self.bubblewrap(job, request).await,
        }
    }

    /// With `isolation: auto`, an agent runs without isolation if bubblewrap is missing and the goal
    /// doesn't depend on it.
    async fn bubblewrap(
        &self,
        job: JobContext<'_>,
        request: ContainerRequest<'_>,
    ) -> Result<Box<dyn AgentIsolation>> {
        let ContainerRequest { agent, sandbox, .. } = request;
        let repo = self.project.repo();
        let folder = request.folder.clone();
        let submitter = sandbox.environment.clone();
        let mounts = sandbox.mounts()?;
        let mut hidden = sandbox.secret.to_vec();
        hidden.extend(self.paths.all_workspaces.clone());
        hidden.extend(
            self.project
                .backends
                .access_files(&sandbox.spec, &submitter),
        );
        let isolation = blocking(move || {
            let program = BubblewrapIsolation::working_program(&submitter)?;
            hidden.extend(repo.linked_roots());
            let rules = MountRules::new(hidden, mounts, &submitter);
            Ok(BubblewrapIsolation::new(program, rules, folder))
        });
        match isolation.await {
            Ok(isolation) => Ok(Box::new(isolation)),
            Err(why) if agent.isolation == Isolation::Bubblewrap => {
                bail!(
                    "{}, but {why}; install it, or choose `container` or `none`",
                    setting_of(agent)
                )
            }
            Err(why) if job.plan.needs_isolation() => bail!(
                "this goal has `hidden` or `approval`, which mean little unless its agents are \
                 isolated, but {why}; install it, or give agent `{}` `isolation: container`, or \
                 `isolation: none` to take the risk",
                agent.name
            ),
            Err(_) => Ok(Box::new(NoIsolation)),
        }
    }
}

/// Returns a warning for the submitter, if `isolation: auto` comes to mean no isolation. It blocks.
pub fn isolation_warning(plan: &Plan, environment: &Environment) -> Option<String> {
    let mut agents = plan.nodes.iter().flat_map(|node| node.all_agents());
    if !agents.any(|agent| agent.isolation == Isolation::Auto) || plan.needs_isolation() {
        return None;
    }
    let why = BubblewrapIsolation::working_program(environment).err()?;
    Some(format!(
        "agents run with no isolation, since {why}; `isolation: container` or `none` on each \
         settles it"
    ))
}

fn setting_of(agent: &Agent) -> String {
    format!(
        "agent `{}` has `isolation: {}`",
        agent.name,
        agent.isolation.name()
    )
}
