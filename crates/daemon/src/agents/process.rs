//! Runs one agent's program in its folder, for an owner and a reviewer alike. It starts the program
//! again after a rate limit, or after the loss of the machine that it ran on.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use gatework_core::engine::{CallBudget, Handover};
use gatework_core::environment::Environment;
use gatework_core::hosts::{HostAsker, describe_refusals};
use gatework_core::pipeline::{Adapter, Agent, Command, Isolation};
use gatework_core::plan::Subject;
use gatework_core::record::{Charge, Usage};
use gatework_git::UserGit;
use gatework_sandbox::agent::{
    self, AgentIsolation, CallFolder, ExchangeFile, Invocation, ProcessEnding, ProcessExit,
    ProcessOrder, Purpose, TOKEN_VARIABLE, WorkspaceReader, access_section, connect_board,
};
use gatework_sandbox::confinement::Confinement;
use gatework_sandbox::disk::ensure_room;
use gatework_sandbox::log::Log;
use gatework_sandbox::{SandboxRequest, Stopped};
use tokio::time::Instant;

use super::isolation::Isolated;
use super::limits::AgentSlot;
use super::spending::spent_on;
use super::{AgentRunner, progress};
use crate::scheduler::JobContext;

pub struct AgentProcess<'a> {
    pub(super) runner: &'a AgentRunner,
    pub(super) job: JobContext<'a>,
    pub(super) agent: &'a Agent,
    pub(super) slot: &'a AgentSlot<'a>,
    pub(super) handover: Option<Handover>,
    folder: CallFolder,
    exchange_files: Vec<ExchangeFile>,
    /// The variables that the agent gets.
    environment: Environment,
    /// The goal's environment, which those were taken from.
    pub(super) submitter: Arc<Environment>,
    isolation: Box<dyn AgentIsolation>,
    confinement: Option<Arc<Confinement>>,
    /// The dollars that the program may spend, if it has to stop by itself.
    pub(super) allowance: Option<f64>,
    /// What every start of the program has in common.
    pub(super) order: ProcessOrder,
}

/// Which agent to run, and on what terms.
pub struct ProcessSpec<'a> {
    pub subject: Subject,
    pub agent: &'a Arc<Agent>,
    pub slot: &'a AgentSlot<'a>,
    /// This is set if another agent could take over.
    pub handover: Option<Handover>,
    /// Git as the goal's submitter has it.
    pub user: &'a UserGit,
    pub budget: CallBudget,
    pub timeout: Duration,
    pub folder: CallFolder,
    pub exchange_files: Vec<ExchangeFile>,
    /// The token for the board. A reviewer gets none, since the words of the work's owner are there.
    pub token: Option<&'a str>,
}

impl<'a> AgentProcess<'a> {
    /// Sets up the agent's variables and its isolation. The program is not started yet.
    pub async fn new(
        runner: &'a AgentRunner,
        job: JobContext<'a>,
        spec: ProcessSpec<'a>,
    ) -> Result<Self> {
        let agent = spec.agent;
        let mut sandbox = runner
            .services
            .gates
            .sandbox_request(job, spec.subject)
            .await?;
        // `setup` has as long as the agent has.
        sandbox.task_context.time = spec.timeout.saturating_mul(2);
        sandbox.task_context.stop = job.stop.clone();
        let engine_secrets = runner.project.backends.supplied_secrets(agent, &sandbox)?;
        let mut environment = variables_for(job, &spec, &sandbox, &engine_secrets)?;

        let isolating = runner.isolate(job, &spec, &sandbox, &mut environment);
        let Isolated {
            mut isolation,
            confinement,
            access,
        } = job
            .stop
            .run_until_cancelled(isolating)
            .await
            .ok_or(Stopped)??;
        if let Some(token) = spec.token {
            environment.insert(TOKEN_VARIABLE.into(), token.into());
            let socket = &runner.paths.socket;
            connect_board(&mut *isolation, socket, &spec.folder, &mut environment)?;
        }
        let supplied = isolation.open().await?;
        if isolation.is_remote() {
            runner
                .environments
                .add_engine_secrets(job.goal, supplied.secrets.clone());
        }
        environment.extend(supplied.secrets);
        environment.extend(supplied.for_proxy);

        let charge = Charge {
            usage: Usage {
                calls: 1,
                ..Usage::default()
            },
            isolation: Some(isolation.kind().name().into()),
            access,
            ..spec.budget.charge
        };
        let order = ProcessOrder {
            goal: job.goal.clone(),
            purpose: Purpose::Setup,
            argv: Vec::new(),
            adapter: agent.adapter,
            isolation: isolation.kind(),
            model: agent.model.clone(),
            mcp: spec.token.map(|_| spec.folder.gatework()),
            price: agent.price,
            timeout: spec.timeout,
            silence: agent.silence,
            log: runner
                .project
                .layout()
                .log(job.goal, job.plan.name_of(spec.subject)),
            secrets: [agent::secret_names(agent, &environment), engine_secrets].concat(),
            is_remote: isolation.is_remote(),
            ordinary_passwords: runner.environments.ordinary_passwords(job.goal),
            confined: confinement
                .as_ref()
                .map(|confinement| confinement.order.clone()),
            disk: Some(sandbox.spec.disk),
            ledger: Some(spec.slot.ledger()),
            charge,
        };
        Ok(Self {
            runner,
            job,
            agent,
            slot: spec.slot,
            handover: spec.handover,
            folder: spec.folder,
            exchange_files: spec.exchange_files,
            environment,
            submitter: sandbox.environment,
            isolation,
            confinement,
            allowance: spec.budget.allowance,
            order,
        })
    }

    pub fn log(&self) -> Log {
        Log::open(&self.log_file())
    }

    /// Returns a way to read the workspace, if the agent works on another machine.
    pub fn workspace_reader(&self) -> Option<Box<dyn WorkspaceReader>> {
        self.isolation.workspace_reader()
    }

    /// Records, with the call's cost, whether its brief has a solution from the memory.
    pub fn set_had_hit(&mut self, had_hit: bool) {
        self.order.charge.had_hit = had_hit;
    }

    /// Whether the agent runs among its gate's programs, so that what `prepare` made works for it.
    pub fn has_gate_tools(&self) -> bool {
        self.confinement
            .as_ref()
            .is_some_and(|confinement| confinement.has_gate_tools)
    }

    /// Returns the end of the brief, which says what the agent can reach, and tells a model where its
    /// exchange files are.
    pub fn directions(&self) -> String {
        let mut text = String::new();
        if self.confinement.is_some() {
            text += &access_section(&self.order.charge.access, self.order.mcp.is_some());
        }
        if self.agent.adapter != Adapter::Script {
            text += &self.folder.directions(&self.exchange_files);
        }
        text
    }

    /// A node's `setup` may run files that its agent wrote, so it is isolated as the agent is.
    pub async fn run_setup(&mut self, setup: &Command) -> Result<ProcessExit> {
        let order = ProcessOrder {
            argv: setup.argv(),
            adapter: Adapter::Script,
            silence: None,
            ..self.order.clone()
        };
        loop {
            let exit = self.run_once(order.clone()).await?;
            match &exit.ending {
                ProcessEnding::Lost(why) => self.isolation.replace(why).await?,
                ProcessEnding::Refused(why) => bail!(why.clone()),
                _ => {
                    self.order.charge.refused_hosts = exit.charge.refused_hosts.clone();
                    return Ok(exit);
                }
            }
        }
    }

    /// Returns how the last start ended. The cost of each start is reported to the engine.
    pub async fn run_with_restarts(&self, purpose: Purpose) -> Result<ProcessExit> {
        if self.agent.adapter != Adapter::Script || matches!(self.agent.run, Command::Exec(_)) {
            self.check_program()?;
        }
        let mut charge = self.order.charge.clone();
        let mut waited = Duration::ZERO;
        loop {
            self.wait_for_usage_limit().await?;
            waited += self.wait_for_backoff().await?;
            self.slot.renew(spent_on(&charge)).await?;
            // Meanwhile a person may have mended the cause, and run the goal with other variables.
            if waited > progress::POLL_INTERVAL
                && self.submitter != self.runner.environments.of(self.job.goal)
            {
                return Err(Stopped.into());
            }
            let began = Instant::now();
            let exit = self
                .run_and_follow(self.agent_order(&purpose, &charge))
                .await?;
            match &exit.ending {
                ProcessEnding::NoSession if charge.session.is_some() => {
                    self.log()
                        .title("the conversation can't be continued, so it starts afresh");
                }
                ProcessEnding::Lost(why) => self.isolation.replace(why).await?,
                ProcessEnding::UsageLimit { until } => self.record_usage_limit(*until),
                ProcessEnding::Overspent
                    if self.has_spent_only_its_share(&charge, &exit.charge) =>
                {
                    self.slot.give_up()
                }
                ProcessEnding::Throttled(why) if waited < self.order.timeout => {
                    self.back_off(began, why)
                }
                _ => {
                    self.check_exit(&exit)?;
                    return Ok(exit);
                }
            }
            charge = exit.charge;
        }
    }

    /// Says why a call that didn't come to its own end needs a person. Returns None if it may just go on.
    pub fn trouble(&self, exit: &ProcessExit) -> Option<String> {
        let has_spent_our_allowance = self.allowance.is_some() && spent_on(&exit.charge) > 0.0;
        let why = match &exit.ending {
            ProcessEnding::Refused(why) => why.clone(),
            ProcessEnding::Throttled(why) => {
                let timeout = humantime::format_duration(self.order.timeout);
                format!("its API has limited it or failed for more than {timeout} ({why})")
            }
            ProcessEnding::NoSession => "its program can't begin a conversation".into(),
            // To go on would repeat this for ever.
            ProcessEnding::Overspent if !has_spent_our_allowance => {
                "it stopped at a spending limit of its own".into()
            }
            _ => return None,
        };
        // To the program, a refused host looks like a refused key or an outage.
        let hint = refused_hosts_hint(&exit.charge);
        Some(format!("agent `{}`: {why}{hint}", self.agent.name))
    }

    /// The path is looked up each time, since the repository may have been moved since the call began.
    fn log_file(&self) -> PathBuf {
        self.runner
            .project
            .layout()
            .log(self.job.goal, self.order.charge.node.as_ref())
    }

    /// `charge` is what the call has cost so far, with the conversation to continue.
    fn agent_order(&self, purpose: &Purpose, charge: &Charge) -> ProcessOrder {
        let invocation = Invocation {
            agent: self.agent,
            folder: &self.folder,
            session: charge.session.as_ref().map(|session| session.id.as_str()),
            allowance: self.cost_ceiling().map(|usd| usd - spent_on(charge)),
            isolation: self.order.isolation,
            mcp: self.order.mcp.as_deref(),
            environment: &self.environment,
            more_arguments: self
                .confinement
                .as_ref()
                .map_or(&[], |confinement| &confinement.arguments),
        };
        ProcessOrder {
            purpose: purpose.clone(),
            argv: invocation.argv(),
            charge: charge.clone(),
            ..self.order.clone()
        }
    }

    async fn run_and_follow(&self, order: ProcessOrder) -> Result<ProcessExit> {
        let scheduler = &self.runner.scheduler;
        let exit = tokio::select! {
            exit = self.run_once(order) => exit,
            never = progress::follow(self.job, &self.folder, scheduler) => match never {},
            never = self.slot.watch_spending() => match never {},
        };
        if let Some(charge) = self.folder.charge() {
            scheduler.charge(self.job.goal, charge);
        }
        exit
    }

    async fn run_once(&self, order: ProcessOrder) -> Result<ProcessExit> {
        let order = ProcessOrder {
            argv: self.isolation.wrap(order.argv)?,
            log: self.log_file(),
            ..order
        };
        let stop = self.job.stop;
        let mut tries_left = self.isolation.start_tries();
        loop {
            if stop.is_cancelled() {
                return Err(Stopped.into());
            }
            self.folder.place(&order)?;
            let slot = self.slot.file_for_supervisor()?;
            self.folder.run(&self.environment, slot, stop).await?;
            tries_left -= 1;
            let exit = self.folder.exit();
            match exit.as_ref().map(|exit| &exit.ending) {
                Some(ProcessEnding::NotConfined(_)) if tries_left > 0 => {}
                Some(ProcessEnding::NotConfined(why)) => {
                    bail!("can't start the agent in its isolation: {why}")
                }
                Some(ProcessEnding::NotStarted(why)) => bail!(why.clone()),
                None | Some(ProcessEnding::Stopped) if !stop.is_cancelled() => {
                    bail!("the agent's supervisor was ended from outside")
                }
                _ => return exit.ok_or(Stopped.into()),
            }
        }
    }

    /// Fails if the agent's failure was not its own, as with a full disk or a missing program.
    fn check_exit(&self, exit: &ProcessExit) -> Result<()> {
        match &exit.ending {
            ProcessEnding::Code(0) => {
                self.note_uncounted_usage(&exit.charge);
                self.runner.services.backoff.succeeded(&self.agent.name);
            }
            ProcessEnding::Stopped => {}
            ending => {
                ensure_room(&self.folder.0)?;
                // A shell exits with these when it can't find or can't execute a program.
                if matches!(ending, ProcessEnding::Code(126 | 127)) {
                    self.check_program()?;
                }
            }
        }
        Ok(())
    }

    fn check_program(&self) -> Result<()> {
        // In a container, only the image knows which programs it has.
        if self.order.isolation == Isolation::Container {
            return Ok(());
        }
        let mut environment = self.environment.clone();
        let mut is_hidden: Box<dyn Fn(&Path) -> bool> = Box::new(|_| false);
        if let Some(confinement) = &self.confinement {
            environment.insert("PATH".into(), confinement.path_on_host());
            is_hidden = Box::new(|path| confinement.hides(path));
        }
        let workspace = self.folder.workspace();
        match agent::why_it_cannot_start(&self.agent.run, &workspace, &environment, &is_hidden) {
            Some(problem) => bail!(problem),
            None => Ok(()),
        }
    }
}

/// Returns the clause to add to a failure's message. It is empty if no host was refused.
pub(super) fn refused_hosts_hint(charge: &Charge) -> String {
    describe_refusals(&charge.refused_hosts, HostAsker::Agent)
        .map(|refusals| format!("; {refusals}"))
        .unwrap_or_default()
}

/// Returns the agent's variables. Those in `engine_secrets` are empty until the engine supplies them.
fn variables_for(
    job: JobContext<'_>,
    spec: &ProcessSpec,
    sandbox: &SandboxRequest,
    engine_secrets: &[String],
) -> Result<Environment> {
    let agent = spec.agent;
    let mut offered = Environment::clone(&sandbox.environment);
    for name in engine_secrets {
        offered.insert(name.clone(), String::new());
    }
    let mut variables = agent::environment(agent, &offered)?;
    variables.extend(job.plan.variables(spec.subject));
    variables.extend(spec.folder.variables(&spec.exchange_files));
    if let Some(node) = job.plan.name_of(spec.subject) {
        variables.insert("GATEWORK_NODE".into(), node.to_string());
    }
    variables.insert(
        "GATEWORK_ATTEMPT".into(),
        spec.budget.charge.attempt.to_string(),
    );
    Ok(variables)
}
