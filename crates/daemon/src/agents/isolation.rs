//! Chooses and sets up an agent's isolation.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use gatework_core::environment::{Environment, locate};
use gatework_core::pipeline::{Agent, Isolation};
use gatework_core::plan::Plan;
use gatework_sandbox::agent::{self, AgentIsolation, CallFolder, MountRules};
use gatework_sandbox::{Backends, SandboxRequest};

use super::AgentRunner;
use crate::blocking::blocking;
use crate::scheduler::JobContext;

/// The agent that is to be isolated.
pub struct IsolationRequest<'a> {
    pub agent: &'a Agent,
    /// The sandbox of the agent's gate, whose image a container for the agent is made from.
    pub sandbox: &'a SandboxRequest,
    pub folder: &'a CallFolder,
    /// The variables that the agent will get.
    pub environment: &'a Environment,
}

impl AgentRunner {
    pub(super) async fn isolate(
        &self,
        job: JobContext<'_>,
        request: IsolationRequest<'_>,
    ) -> Result<AgentIsolation> {
        let agent = request.agent;
        match agent.isolation {
            Isolation::None => Ok(AgentIsolation::None),
            Isolation::Container if is_in_pod(agent, request.sandbox) => self.pod(request).await,
            Isolation::Container => self.container(job, request).await,
            Isolation::Bubblewrap | Isolation::Auto => self.bubblewrap(job, request).await,
        }
    }

    async fn pod(&self, request: IsolationRequest<'_>) -> Result<AgentIsolation> {
        let IsolationRequest {
            agent,
            sandbox,
            folder,
            environment,
        } = request;
        let pod = self.project.backends.berth(
            sandbox,
            &folder.0,
            agent,
            engine_secret_names(agent, sandbox),
        );
        let mut pod = pod.await.with_context(|| setting_of(agent))?;
        if let Some((name, file)) = program_to_lend(agent, environment) {
            pod.lend(name, &file);
        }
        Ok(AgentIsolation::Pod(Box::new(pod)))
    }

    async fn container(
        &self,
        job: JobContext<'_>,
        request: IsolationRequest<'_>,
    ) -> Result<AgentIsolation> {
        let IsolationRequest {
            agent,
            sandbox,
            folder,
            environment,
        } = request;
        let progress = |text| self.scheduler.note(job.goal, text);
        let container = self.project.backends.cell(sandbox, &progress).await;
        let mut container = container.with_context(|| setting_of(agent))?;
        container.share(&folder.workspace());
        container.share(&folder.papers());
        container.set(&agent.env, environment);

        // The first of the program's own files is its folder, where it keeps its conversations.
        let own_files = agent::own_files(agent.adapter, environment);
        if let Some(own_folder) = own_files.first() {
            std::fs::create_dir_all(own_folder)?;
        }
        let home = Path::new(environment.get("HOME").map_or("/", String::as_str));
        for path in own_files.iter().filter(|path| path.exists()) {
            container.share_from(home, path);
        }
        if let Some((name, file)) = program_to_lend(agent, environment) {
            container.lend(name, &file);
        }
        Ok(AgentIsolation::Container(Box::new(container)))
    }

    /// With `isolation: auto`, an agent runs without isolation if bubblewrap is missing and the goal
    /// doesn't depend on it.
    async fn bubblewrap(
        &self,
        job: JobContext<'_>,
        request: IsolationRequest<'_>,
    ) -> Result<AgentIsolation> {
        let IsolationRequest { agent, sandbox, .. } = request;
        let repo = self.project.repo();
        let submitter = sandbox.environment.clone();
        let mounts = sandbox.mounts()?;
        let mut hidden = sandbox.secret.to_vec();
        hidden.extend(self.paths.all_workspaces.clone());
        hidden.extend(Backends::doors(&sandbox.spec, &submitter));
        let isolation = blocking(move || {
            let program = agent::bubblewrap(&submitter)?;
            hidden.extend(repo.linked_roots());
            Ok(AgentIsolation::Bubblewrap(
                program,
                MountRules::new(hidden, mounts, &submitter),
            ))
        });
        match isolation.await {
            Ok(isolation) => Ok(isolation),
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
            Err(_) => Ok(AgentIsolation::None),
        }
    }
}

/// Returns a warning for the submitter, if `isolation: auto` comes to mean no isolation. It blocks.
pub fn isolation_warning(plan: &Plan, environment: &Environment) -> Option<String> {
    let mut agents = plan.nodes.iter().flat_map(|node| node.all_agents());
    if !agents.any(|agent| agent.isolation == Isolation::Auto) || plan.needs_isolation() {
        return None;
    }
    let why = agent::bubblewrap(environment).err()?;
    Some(format!(
        "agents run with no isolation, since {why}; `isolation: container` or `none` on each \
         settles it"
    ))
}

/// Lists the variables that an agent gets from the cluster's Secrets, in place of the submitter's.
pub fn engine_secret_names(agent: &Agent, sandbox: &SandboxRequest) -> Vec<String> {
    if !is_in_pod(agent, sandbox) {
        return Vec::new();
    }
    let names = sandbox.spec.kubernetes.secrets.keys();
    names
        .filter(|name| agent::is_passed(agent, name) && !agent.env.contains_key(*name))
        .cloned()
        .collect()
}

fn is_in_pod(agent: &Agent, sandbox: &SandboxRequest) -> bool {
    agent.isolation == Isolation::Container
        && Backends::is_kubernetes(&sandbox.spec, &sandbox.environment)
}

fn setting_of(agent: &Agent) -> String {
    format!(
        "agent `{}` has `isolation: {}`",
        agent.name,
        agent.isolation.name()
    )
}

/// Returns the name of the agent's program and its file on the host, if that is known to need no other.
fn program_to_lend<'a>(agent: &'a Agent, environment: &Environment) -> Option<(&'a str, PathBuf)> {
    let is_known_program = !agent::own_files(agent.adapter, environment).is_empty();
    let name = agent::bare_program(&agent.run)?;
    if !is_known_program || name.contains('/') {
        return None;
    }
    let file = locate(name, Path::new("/"), environment)
        .first()?
        .canonicalize()
        .ok()?;
    Some((name, file))
}
