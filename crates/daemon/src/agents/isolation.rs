//! Chooses and sets up an agent's isolation.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use gatework_core::environment::Environment;
use gatework_core::pipeline::{Access, Agent, Image, Isolation, UserConfig};
use gatework_core::record::{Digest, Role};
use gatework_sandbox::agent::{AgentIsolation, ContainerRequest, NoIsolation};
use gatework_sandbox::confinement::{Confinement, ConfinementRequest};
use gatework_sandbox::{BubblewrapIsolation, SandboxRequest, VirtualMachine};

use super::AgentRunner;
use super::process::ProcessSpec;
use crate::blocking::blocking;
use crate::scheduler::JobContext;

/// Where an agent runs, and what it is given there.
pub(super) struct Isolated {
    pub isolation: Box<dyn AgentIsolation>,
    /// This is None with `isolation: none`, and on another machine.
    pub confinement: Option<Arc<Confinement>>,
    /// These phrases say what the agent is given beyond the defaults.
    pub access: Vec<String>,
}

enum AgentPlace {
    Bare,
    /// This holds the path of `bwrap`.
    Bubblewrap(PathBuf),
    /// This holds the virtual machine that the container is in, if any.
    LocalContainer(Option<VirtualMachine>),
    RemoteContainer,
}

impl AgentRunner {
    /// A confinement takes the model's key out of `variables`.
    pub(super) async fn isolate(
        &self,
        job: JobContext<'_>,
        spec: &ProcessSpec<'_>,
        sandbox: &SandboxRequest,
        variables: &mut Environment,
    ) -> Result<Isolated> {
        let place = self.choose_place(spec.agent, sandbox).await?;
        let mut access = Vec::new();
        let mut confinement = None;
        if matches!(
            place,
            AgentPlace::Bubblewrap(_) | AgentPlace::LocalContainer(_)
        ) {
            let mut given = UserConfig::read(&sandbox.environment)?
                .access
                .with(&spec.agent.access);
            let request = self
                .confinement_request(job, spec, sandbox, given.clone(), &place)
                .await?;
            let mut taken = std::mem::take(variables);
            let confining = blocking(move || Ok((Confinement::new(&request, &mut taken)?, taken)));
            let (made, with_placeholders) = confining.await?;
            *variables = with_placeholders;
            let log = self
                .project
                .open_log(job.goal, job.plan.name_of(spec.subject));
            for sentence in sandbox.drop_unusable_paths(&mut given, |path| made.hides(path)) {
                log.title(&sentence);
            }
            let path = variables.get("PATH").map_or("", String::as_str);
            for folder in path
                .split(':')
                .filter(|folder| made.hides(Path::new(folder)))
            {
                log.title(&format!(
                    "{folder} is on your PATH, but hidden; `sandbox.mount` can show it"
                ));
            }
            access = given.phrases();
            confinement = Some(Arc::new(made));
        }

        let isolation: Box<dyn AgentIsolation> = match (place, confinement.clone()) {
            (AgentPlace::Bare, _) => Box::new(NoIsolation),
            (AgentPlace::Bubblewrap(program), Some(confinement)) => Box::new(
                BubblewrapIsolation::new(program, confinement, spec.folder.clone()),
            ),
            (_, confinement) => {
                if confinement.is_none() {
                    access.push("reach every host that its pod can".into());
                }
                let request = ContainerRequest {
                    agent: spec.agent,
                    sandbox,
                    folder: &spec.folder,
                    variables,
                    confinement,
                };
                let progress = |text| self.scheduler.note(job.goal, text);
                let container = self.project.backends.agent_container(&request, &progress);
                container.await.with_context(|| setting_of(spec.agent))?
            }
        };
        Ok(Isolated {
            isolation,
            confinement,
            access,
        })
    }

    async fn choose_place(&self, agent: &Agent, sandbox: &SandboxRequest) -> Result<AgentPlace> {
        let backends = &self.project.backends;
        let environment = &sandbox.environment;
        let is_remote = backends.is_remote(&sandbox.spec, environment);
        let bubblewrap = || {
            let environment = environment.clone();
            blocking(move || BubblewrapIsolation::working_program(&environment))
        };
        let local_container = || async {
            let machine = backends.check_local_containers(environment).await?;
            if machine.is_some() && sandbox.spec.image == Image::Host {
                bail!(
                    "Docker is in a virtual machine, so the sandbox needs an `image` or a `build`"
                );
            }
            Ok(AgentPlace::LocalContainer(machine))
        };
        match agent.isolation {
            Isolation::None => return Ok(AgentPlace::Bare),
            Isolation::Container if is_remote => return Ok(AgentPlace::RemoteContainer),
            Isolation::Container => {
                return local_container().await.with_context(|| setting_of(agent));
            }
            Isolation::Bubblewrap => {
                return bubblewrap()
                    .await
                    .map(AgentPlace::Bubblewrap)
                    .map_err(|why| {
                        anyhow!(
                            "{}, but {why}; install it, or choose `container`",
                            setting_of(agent)
                        )
                    });
            }
            Isolation::Auto => {}
        }

        // A pod has the cluster's network and no login, so an agent gets one only by asking for it.
        let has_local_image = sandbox.spec.image != Image::Host && !is_remote;
        if has_local_image && let Ok(place) = local_container().await {
            return Ok(place);
        }
        let no_bubblewrap = match bubblewrap().await {
            Ok(program) => return Ok(AgentPlace::Bubblewrap(program)),
            Err(why) => why,
        };
        let no_container = match local_container().await {
            Ok(place) if !is_remote => return Ok(place),
            Ok(_) => anyhow!("a container would be a pod, which takes `isolation: container`"),
            Err(why) => why,
        };
        bail!(
            "agent `{}` can't be confined, since {no_bubblewrap}, and {no_container:#}; \
             `gatework doctor` says how to get either, or give the agent `isolation: none` to run \
             it with all that you can reach",
            agent.name
        )
    }

    async fn confinement_request(
        &self,
        job: JobContext<'_>,
        spec: &ProcessSpec<'_>,
        sandbox: &SandboxRequest,
        access: Access,
        place: &AgentPlace,
    ) -> Result<ConfinementRequest> {
        let environment = &sandbox.environment;
        let mut hidden = self
            .project
            .backends
            .access_files(&sandbox.spec, environment);
        hidden.extend(self.paths.all_workspaces.clone());
        hidden.extend(UserConfig::file(environment));
        let repo = self.project.repo();
        hidden.extend(blocking(move || Ok(repo.linked_roots())).await?);

        // A reviewer must not read the conversation of the work's owner.
        let charge = &spec.budget.charge;
        let owned_node = charge.node.as_ref().filter(|_| charge.role != Role::Review);
        let repository = self.paths.calls.to_string_lossy();
        let conversations = owned_node
            .map(|node| Digest::of([&repository, job.goal.as_str(), node.as_str()]).short());
        let is_in_image =
            matches!(place, AgentPlace::LocalContainer(_)) && sandbox.spec.image != Image::Host;
        let virtual_machine = match place {
            AgentPlace::LocalContainer(machine) => machine.clone(),
            _ => None,
        };
        let scheduler = self.scheduler.clone();
        let goal = job.goal.clone();
        Ok(ConfinementRequest {
            agent: spec.agent.clone(),
            sandbox: sandbox.clone(),
            folder: spec.folder.clone(),
            access,
            hidden,
            is_in_image,
            virtual_machine,
            board: spec.token.map(|_| self.paths.socket.clone()),
            conversations,
            git_identity: spec.user.identity_file(),
            progress: Box::new(move |text| scheduler.note(&goal, text)),
        })
    }
}

fn setting_of(agent: &Agent) -> String {
    format!(
        "agent `{}` has `isolation: {}`",
        agent.name,
        agent.isolation.name()
    )
}
