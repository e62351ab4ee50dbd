//! Chooses and sets up an agent's isolation.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Daemon, blocking};
use gatework_core::environment::{Environment, locate};
use gatework_core::pipeline::{Agent, Isolation};
use gatework_core::plan::Plan;
use gatework_core::record::GoalId;
use gatework_sandbox::agent::{self, AgentIsolation, CallFolder, MountRules};
use gatework_sandbox::{Backends, SandboxRequest};

fn is_in_pod(agent: &Agent, request: &SandboxRequest) -> bool {
    agent.isolation == Isolation::Container
        && Backends::is_kubernetes(&request.spec, &request.environment)
}

/// The variables that an agent gets from the cluster's Secrets, in place of the submitter's.
pub fn from_secrets(agent: &Agent, request: &SandboxRequest) -> Vec<String> {
    let names = request
        .spec
        .kubernetes
        .secrets
        .keys()
        .filter(|_| is_in_pod(agent, request));
    names
        .filter(|name| agent::is_passed(agent, name) && !agent.env.contains_key(*name))
        .cloned()
        .collect()
}

/// The host's file of the agent's program, where that is known to need no other.
fn lent_program<'a>(agent: &'a Agent, environment: &Environment) -> Option<(&'a str, PathBuf)> {
    let stands_alone = !agent::own_files(agent.adapter, environment).is_empty();
    let name =
        agent::bare_program(&agent.run).filter(|name| stands_alone && !name.contains('/'))?;
    Some((
        name,
        locate(name, Path::new("/"), environment)
            .first()?
            .canonicalize()
            .ok()?,
    ))
}

impl Daemon {
    pub(super) async fn confine(
        &self,
        goal: &GoalId,
        plan: &Plan,
        agent: &Agent,
        request: &SandboxRequest,
        (folder, environment): (&CallFolder, &Environment),
    ) -> Result<AgentIsolation> {
        let whose = || {
            format!(
                "agent `{}` has `isolation: {}`",
                agent.name,
                agent.isolation.name()
            )
        };
        if agent.isolation == Isolation::None {
            return Ok(AgentIsolation::None);
        }
        if is_in_pod(agent, request) {
            let berth =
                self.project
                    .engines
                    .berth(request, &folder.0, agent, from_secrets(agent, request));
            let mut berth = berth.await.with_context(whose)?;
            lent_program(agent, environment)
                .into_iter()
                .for_each(|(name, file)| berth.lend(name, &file));
            return Ok(AgentIsolation::Pod(berth.into()));
        }
        if agent.isolation == Isolation::Container {
            let mut cell = self
                .project
                .engines
                .cell(request, &|text| self.note(goal, text))
                .await
                .with_context(whose)?;
            [folder.workspace(), folder.papers()]
                .iter()
                .for_each(|path| cell.share(path));
            cell.set(&agent.env, environment);
            let own = agent::own_files(agent.adapter, environment);
            own.first().map(std::fs::create_dir_all).transpose()?;
            let home = Path::new(environment.get("HOME").map_or("/", String::as_str));
            own.iter()
                .filter(|path| path.exists())
                .for_each(|path| cell.share_from(home, path));
            lent_program(agent, environment)
                .into_iter()
                .for_each(|(name, file)| cell.lend(name, &file));
            return Ok(AgentIsolation::Container(cell.into()));
        }
        let (repo, submitter) = (self.project.repo(), request.environment.clone());
        let (mut secret, mounts) = (request.secret.to_vec(), request.mounts()?);
        // The workspaces of every repository lie side by side.
        secret.extend(self.instance.address.scratch.parent().map(PathBuf::from));
        secret.extend(Backends::doors(&request.spec, &submitter));
        let found = blocking(move || {
            let program = agent::bubblewrap(&submitter)?;
            secret.extend(repo.linked_roots());
            Ok(AgentIsolation::Bubblewrap(
                program,
                MountRules::new(secret, mounts, &submitter),
            ))
        });
        match found.await {
            Err(why) if agent.isolation == Isolation::Bubblewrap => {
                bail!(
                    "{}, but {why}; install it, or choose `container` or `none`",
                    whose()
                )
            }
            Err(why) if plan.needs_isolation() => bail!(
                "this goal has `hidden` or `approval`, which mean little unless its agents are isolated, but {why}; \
                 install it, or give agent `{}` `isolation: container`, or `isolation: none` to take the risk",
                agent.name
            ),
            found => Ok(found.unwrap_or(AgentIsolation::None)),
        }
    }
}

/// For the submitter, where `auto` comes to mean no isolation.
pub fn isolation_warning(plan: &Plan, environment: &Environment) -> Option<String> {
    let is_auto = plan
        .nodes
        .iter()
        .flat_map(|node| node.all_agents())
        .any(|agent| agent.isolation == Isolation::Auto);
    let why = (is_auto && !plan.needs_isolation())
        .then(|| agent::bubblewrap(environment))?
        .err()?;
    Some(format!(
        "agents run with no isolation, since {why}; `isolation: container` or `none` on each settles it"
    ))
}
