//! Runs one agent in its folder, for an owner and a reviewer alike: what it costs as it goes, and
//! starting it again after a rate limit or the loss of its pod.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Daemon;
use super::confine::from_secrets;
use super::pump::Message;
use gatework_core::clock::now;
use gatework_core::environment::Environment;
use gatework_core::pipeline::{Adapter, Agent, Command, Isolation};
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{CallBudget, Charge, GoalEvent, GoalEventKind, GoalId, Usage};
use gatework_sandbox::agent::{
    self, AgentIsolation, CallFolder, ExchangeFile, Invocation, ProcessEnding, ProcessExit,
    ProcessOrder, Purpose, SOCKET_VARIABLE, TOKEN_VARIABLE,
};
use gatework_sandbox::disk::ensure_room;
use gatework_sandbox::log::Log;
use gatework_sandbox::{Stopped, WorkspaceReader};

const TICK: Duration = Duration::from_millis(500);
/// How often the time alone is stored, where no budget counts it.
const SLOW_TICK: u64 = 5000;

pub struct AgentProcess<'a> {
    daemon: &'a Daemon,
    plan: &'a Plan,
    agent: &'a Agent,
    pub folder: CallFolder,
    papers: Vec<ExchangeFile>,
    environment: Environment,
    submitter: Arc<Environment>,
    confinement: AgentIsolation,
    allowance: Option<f64>,
    /// What every start has in common.
    order: ProcessOrder,
    stop: &'a CancellationToken,
}

/// Whose call it is.
pub struct ProcessSpec<'a> {
    pub goal: &'a GoalId,
    pub plan: &'a Plan,
    pub subject: Subject,
    pub agent: &'a Agent,
    pub call_budget: CallBudget,
    pub timeout: Duration,
    pub folder: CallFolder,
    pub papers: Vec<ExchangeFile>,
    /// For the board. A reviewer gets none, since the producer's words are there.
    pub token: Option<&'a str>,
}

impl Daemon {
    pub(super) async fn seat<'a>(
        &'a self,
        booking: ProcessSpec<'a>,
        stop: &'a CancellationToken,
    ) -> Result<AgentProcess<'a>> {
        let ProcessSpec {
            goal,
            plan,
            subject,
            agent,
            call_budget,
            timeout,
            folder,
            papers,
            token,
        } = booking;
        let mut request = self.request(goal, plan, subject).await?;
        // `setup` has as long as the agent.
        (request.task_context.time, request.task_context.stop) =
            (timeout.saturating_mul(2), stop.clone());
        let (from_secrets, mut offered) = (
            from_secrets(agent, &request),
            Environment::clone(&request.environment),
        );
        offered.extend(
            from_secrets
                .iter()
                .map(|name| (name.clone(), String::new())),
        );
        let secrets = &request.spec.kubernetes.secrets;
        let is_out_of_reach =
            |name: &&String| secrets.contains_key(*name) && !offered.contains_key(*name);
        if let Some(name) = agent.pass_env.iter().find(is_out_of_reach) {
            bail!(
                "{name} is not set, and agent `{}` gets it from `secrets` only in a pod, with `isolation: container`",
                agent.name
            );
        }
        let mut environment = agent::environment(agent, &offered)?;
        environment.extend(
            plan.variables(subject)
                .into_iter()
                .chain(folder.variables(&papers)),
        );
        environment.extend(
            plan.name_of(subject)
                .map(|name| ("GATEWORK_NODE".into(), name.to_string())),
        );
        environment.insert(
            "GATEWORK_ATTEMPT".into(),
            call_budget.charge.attempt.to_string(),
        );
        let confinement = self.confine(goal, plan, agent, &request, (&folder, &environment));
        let mut confinement = stop
            .run_until_cancelled(confinement)
            .await
            .ok_or(Stopped)??;
        if let Some(token) = token {
            let socket = self.instance.agents_socket();
            environment.extend([
                (SOCKET_VARIABLE.into(), socket.display().to_string()),
                (TOKEN_VARIABLE.into(), token.into()),
            ]);
            confinement.let_in(socket, &folder, &mut environment)?;
        }
        if let AgentIsolation::Pod(berth) = &confinement {
            let secrets = berth.open().await?;
            self.environments.learn(goal, secrets.clone());
            environment.extend(secrets.into_iter().chain([berth.access()?]));
        }
        let (isolation, usage) = (
            confinement.kind(),
            Usage {
                calls: 1,
                ..Usage::default()
            },
        );
        let order = ProcessOrder {
            goal: goal.clone(),
            purpose: Purpose::Setup,
            argv: Vec::new(),
            adapter: agent.adapter,
            isolation,
            model: agent.model.clone(),
            mcp: token.map(|_| folder.gatework()),
            price: agent.price,
            timeout,
            silence: agent.silence,
            log: self.project.layout().log(goal, plan.name_of(subject)),
            secrets: [agent::secret_names(agent, &environment), from_secrets].concat(),
            is_remote: matches!(confinement, AgentIsolation::Pod(_)),
            charge: Charge {
                usage,
                isolation: Some(isolation.name().into()),
                ..call_budget.charge
            },
        };
        Ok(AgentProcess {
            daemon: self,
            plan,
            agent,
            folder,
            papers,
            environment,
            submitter: request.environment,
            confinement,
            allowance: call_budget.allowance,
            order,
            stop,
        })
    }
}

impl AgentProcess<'_> {
    pub fn log(&self) -> Log {
        Log::open(&self.log_file())
    }

    /// The repository may have been moved since the call began.
    fn log_file(&self) -> PathBuf {
        self.daemon
            .project
            .layout()
            .log(&self.order.goal, self.order.charge.node.as_ref())
    }

    pub fn window(&self) -> Option<WorkspaceReader> {
        if let AgentIsolation::Pod(berth) = &self.confinement {
            Some(berth.window())
        } else {
            None
        }
    }

    pub fn note_hits(&mut self, had_hit: bool) {
        self.order.charge.had_hit = had_hit;
    }

    /// What ends this agent's brief.
    pub fn directions(&self) -> String {
        if self.agent.adapter == Adapter::Script {
            String::new()
        } else {
            self.folder.directions(&self.papers)
        }
    }

    /// A node's `setup` may run files that its agent wrote, so it is confined as the agent is.
    pub async fn set_up(&self, setup: &Command) -> Result<ProcessExit> {
        let order = ProcessOrder {
            argv: setup.argv(),
            adapter: Adapter::Script,
            silence: None,
            ..self.order.clone()
        };
        loop {
            let exit = self.start(order.clone()).await?;
            match &exit.ending {
                ProcessEnding::Lost(why) => self.relocate(why).await?,
                ProcessEnding::Refused(why) => bail!(why.clone()),
                _ => return Ok(exit),
            }
        }
    }

    async fn relocate(&self, why: &str) -> Result<()> {
        let AgentIsolation::Pod(berth) = &self.confinement else {
            bail!("{why}")
        };

        berth.replace(why).await
    }

    /// Returns the last start's ending. Each start's cost is told to the engine.
    pub async fn converse(&self, purpose: Purpose) -> Result<ProcessExit> {
        let (name, backoff) = (&self.agent.name, &self.daemon.backoff);
        let (mut charge, mut waited) = (self.order.charge.clone(), Duration::ZERO);
        if self.agent.adapter != Adapter::Script || matches!(self.agent.run, Command::Exec(_)) {
            self.check_program()?;
        }
        loop {
            let queued = Instant::now();
            self.stop
                .run_until_cancelled(backoff.wait(name))
                .await
                .ok_or(Stopped)?;
            waited += queued.elapsed();
            // A person may have mended the cause, and run the goal again.
            if waited > TICK && self.submitter != self.daemon.environment(&self.order.goal) {
                return Err(Stopped.into());
            }
            let invocation = Invocation {
                agent: self.agent,
                folder: &self.folder,
                session: charge.session.as_ref().map(|session| session.id.as_str()),
                allowance: self
                    .allowance
                    .map(|usd| usd - charge.usage.usd.unwrap_or(0.0)),
                isolation: self.order.isolation,
                mcp: self.order.mcp.as_deref(),
                environment: &self.environment,
            };
            let order = ProcessOrder {
                purpose: purpose.clone(),
                argv: invocation.argv(),
                charge: charge.clone(),
                ..self.order.clone()
            };
            let began = Instant::now();
            let ended = tokio::select! {
                ended = self.start(order) => ended,
                never = self.follow() => match never {},
            };
            self.folder
                .charge()
                .into_iter()
                .for_each(|charge| self.charge(charge));
            let exit = ended?;
            match &exit.ending {
                ProcessEnding::NoSession if charge.session.is_some() => self
                    .log()
                    .title("the conversation can't be continued, so it starts afresh"),
                ProcessEnding::Lost(why) => self.relocate(why).await?,
                ProcessEnding::Throttled(why) if waited < self.order.timeout => {
                    let pause = Duration::from_secs(
                        backoff.slow(name, began, why).as_secs_f64().ceil() as u64,
                    );
                    let text = format!(
                        "agent `{name}` backs off for {}, which uses no attempt: {why}",
                        humantime::format_duration(pause)
                    );
                    self.log().title(&text);
                    self.daemon.note(&self.order.goal, text);
                }
                _ => return self.conclude(exit),
            }
            charge = exit.charge;
        }
    }

    fn conclude(&self, exit: ProcessExit) -> Result<ProcessExit> {
        let usage = exit.charge.usage;
        let nodes = exit
            .charge
            .node
            .iter()
            .filter_map(|name| self.plan.find(name))
            .flat_map(|index| self.plan.lineage(index));
        let mut budgets = nodes
            .filter_map(|index| self.plan.nodes[index].budget.as_ref())
            .chain(&self.plan.budget);
        if exit.ending == ProcessEnding::Code(0)
            && budgets.any(|budget| {
                budget.usd.is_some() && usage.usd.is_none()
                    || budget.tokens.is_some() && usage.tokens().is_none()
            })
        {
            self.daemon.note(
                &self.order.goal,
                format!(
                    "agent `{}` didn't report what it used, so the budget can't count that",
                    self.agent.name
                ),
            );
        }
        match &exit.ending {
            ProcessEnding::Code(0) => self.daemon.backoff.ease(&self.agent.name),
            ProcessEnding::Stopped => {}
            ending => {
                ensure_room(&self.folder.0)?;
                if matches!(ending, ProcessEnding::Code(126 | 127)) {
                    self.check_program()?;
                }
            }
        }
        Ok(exit)
    }

    /// Why a call that didn't come to its own end needs a person. None where it may just go on.
    pub fn trouble(&self, exit: &ProcessExit) -> Option<String> {
        let why = match &exit.ending {
            ProcessEnding::Refused(why) => why.clone(),
            ProcessEnding::Throttled(why) => format!(
                "its API has limited it or failed for more than {} ({why})",
                humantime::format_duration(self.order.timeout)
            ),
            ProcessEnding::NoSession => "its program can't begin a conversation".into(),
            // To go on would repeat this for ever.
            ProcessEnding::Overspent
                if self.allowance.is_none()
                    || exit.charge.usage.usd.is_none_or(|usd| usd <= 0.0) =>
            {
                "it stopped at a spending limit of its own".into()
            }
            _ => return None,
        };
        Some(format!("agent `{}`: {why}", self.agent.name))
    }

    /// In a container, only the image knows what it has.
    fn check_program(&self) -> Result<()> {
        if self.order.isolation == Isolation::Container {
            return Ok(());
        }
        let is_hidden = |path: &Path| self.confinement.hides(path, &self.folder);
        let problem = agent::why_it_cannot_start(
            &self.agent.run,
            &self.folder.workspace(),
            &self.environment,
            &is_hidden,
        );
        problem.map_or(Ok(()), |problem| Err(anyhow!(problem)))
    }

    async fn start(&self, order: ProcessOrder) -> Result<ProcessExit> {
        let order = ProcessOrder {
            argv: self.confinement.wrap(order.argv, &self.folder)?,
            log: self.log_file(),
            ..order
        };
        let mut tries = AgentIsolation::TRIES;
        loop {
            if self.stop.is_cancelled() {
                return Err(Stopped.into());
            }
            self.folder.place(&order)?;
            self.folder.run(&self.environment, self.stop).await?;
            let (exit, is_stopped) = (self.folder.exit(), self.stop.is_cancelled());
            tries -= 1;
            match exit.as_ref().map(|exit| &exit.ending) {
                Some(ProcessEnding::NotConfined(_))
                    if tries > 0 && order.isolation == Isolation::Bubblewrap => {}
                Some(ProcessEnding::NotConfined(why)) => {
                    bail!("can't start the agent in its isolation: {why}")
                }
                Some(ProcessEnding::NotStarted(why)) => bail!(why.clone()),
                None | Some(ProcessEnding::Stopped) if !is_stopped => {
                    bail!("the agent's supervisor was ended from outside")
                }
                _ => return exit.ok_or(Stopped.into()),
            }
        }
    }

    /// A cost is told a tick late, so that an agent which writes it as its last act is let exit.
    async fn follow(&self) -> std::convert::Infallible {
        let mut budgets = self
            .plan
            .budget
            .iter()
            .chain(self.plan.nodes.iter().flat_map(|node| &node.budget));
        let step = if budgets.any(|budget| budget.time.is_some()) {
            1
        } else {
            SLOW_TICK
        };
        let coarse = |charge: &Charge| {
            (
                Usage {
                    millis: charge.usage.millis / step,
                    ..charge.usage
                },
                charge.session.clone(),
            )
        };
        let (mut seen, mut told, mut shown) = (None::<Charge>, None, None);
        loop {
            tokio::time::sleep(TICK).await;
            let Some(progress) = self.folder.progress() else {
                continue;
            };
            if let Some(charge) = seen.replace(progress.charge.clone())
                && told.replace(coarse(&charge)) != told
            {
                self.charge(charge);
            }
            let (charge, activity) = (progress.charge, progress.activity);
            let news = Some((activity.clone(), charge.usage.tokens()));
            if activity.is_some() && std::mem::replace(&mut shown, news) != shown {
                let blank = GoalEvent::note(&self.order.goal, String::new(), now());
                let (node, attempt, usage) = (
                    charge.node.map(|name| name.to_string()),
                    Some(charge.attempt),
                    Some(charge.usage),
                );
                let news = GoalEvent {
                    kind: GoalEventKind::Activity,
                    node,
                    reason: activity,
                    attempt,
                    usage,
                    ..blank
                };
                drop(self.daemon.mailbox.send(Message::Note(news)));
            }
        }
    }

    fn charge(&self, charge: Charge) {
        drop(
            self.daemon
                .mailbox
                .send(Message::Charged(self.order.goal.clone(), charge.into())),
        );
    }
}
