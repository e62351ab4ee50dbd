//! Starts the daemon's services, wires them to each other, and ends them.

mod idle;
mod instance;
mod lifetime;
mod notifier;
mod recovery;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use gatework_core::environment::own_environment;
use gatework_core::record::{GoalId, GoalRecord};
use gatework_git::Repo;
use gatework_sandbox::Backends;
use tokio::sync::mpsc;

use crate::Project;
use crate::agents::{AgentPaths, AgentRunner, AgentServices, Backoff};
use crate::board::BoardService;
use crate::environments::Environments;
use crate::gates::{GateRunner, LocalGates, Reproducer, WaitReasons};
use crate::gc::GarbageCollector;
use crate::goals::{GoalWatcher, Goals};
use crate::landing::{Lander, LandingQueues};
use crate::memory::MemoryService;
use crate::queries::{Delays, Queries};
use crate::scheduler::{EventLoop, JobRunner, SchedulerHandle, StoreObserver};
use crate::store::{self, StateLayout};
pub use instance::{Address, AlreadyRunning, DaemonInstance};
pub use lifetime::Lifetime;
use notifier::Notifier;

/// A daemon that is stopping waits this long for its chores.
const CHORES_TIMEOUT: Duration = Duration::from_secs(30);

/// The services of one repository. Only the API's routes and this module ever hold it.
pub struct Daemon {
    pub instance: DaemonInstance,
    pub lifetime: Lifetime,
    pub(crate) project: Arc<Project>,
    pub(crate) scheduler: SchedulerHandle,
    pub(crate) goals: Arc<Goals>,
    pub(crate) queries: Arc<Queries>,
    pub(crate) lander: Arc<Lander>,
    pub(crate) queues: Arc<LandingQueues>,
    pub(crate) agents: Arc<AgentRunner>,
    pub(crate) local_gates: LocalGates,
    pub(crate) reproducer: Reproducer,
    pub(crate) board: Arc<BoardService>,
    pub(crate) memory: Arc<MemoryService>,
    pub(crate) gc: Arc<GarbageCollector>,
    pub(crate) notifier: Arc<Notifier>,
}

impl Daemon {
    /// Takes over the repository's state, ends what an earlier daemon left, and resumes its goals.
    pub async fn start(
        repo: Repo,
        layout: StateLayout,
        instance: DaemonInstance,
    ) -> Result<Arc<Self>> {
        let (writer, db) = store::open(&layout.database()).await?;
        let backends = Backends::new(
            &instance.id,
            &instance.id_across_machines(),
            instance.sandboxes(),
        );
        let project = Arc::new(Project::open(
            repo,
            layout,
            db,
            backends,
            Some(&instance.address),
        )?);
        let environments = Arc::new(Environments::new(own_environment()));
        let (scheduler, inbox) = SchedulerHandle::new();
        let lifetime = Lifetime::default();
        let stopping = &lifetime.stopping;
        let wait_reasons = WaitReasons::default();
        let slot_waits = WaitReasons::default();
        let backoff = Arc::new(Backoff::default());

        // Each service is made after all those that it uses, so there can be no circle.
        let goals = Arc::new(Goals::new(
            project.clone(),
            environments.clone(),
            scheduler.clone(),
            stopping.clone(),
        ));
        let memory = Arc::new(MemoryService::new(
            project.clone(),
            environments.clone(),
            scheduler.clone(),
        ));
        let gates = Arc::new(GateRunner::new(
            project.clone(),
            environments.clone(),
            scheduler.clone(),
            wait_reasons.clone(),
        ));
        let board = Arc::new(BoardService::new(
            project.clone(),
            environments.clone(),
            scheduler.clone(),
            goals.clone(),
            stopping.clone(),
        ));
        let agents = Arc::new(AgentRunner::new(
            project.clone(),
            environments.clone(),
            scheduler.clone(),
            AgentServices {
                board: board.clone(),
                memory: memory.clone(),
                gates: gates.clone(),
                backoff: backoff.clone(),
                slot_waits: slot_waits.clone(),
            },
            agent_paths(&instance),
            stopping.clone(),
        ));
        let delays = Delays {
            wait_reasons,
            slot_waits,
            backoff,
            scheduler: scheduler.clone(),
        };
        let queries = Arc::new(Queries::new(
            project.clone(),
            goals.clone(),
            board.clone(),
            delays,
        ));
        let notifier = Arc::new(Notifier::new(
            project.clone(),
            environments.clone(),
            scheduler.clone(),
            queries.clone(),
            lifetime.chores.clone(),
        ));

        let jobs = JobRunner::new(
            project.clone(),
            scheduler.clone(),
            agents.clone(),
            gates.clone(),
            memory.clone(),
            goals.publisher.clone(),
        );
        let (to_watcher, stored_goals) = mpsc::unbounded_channel();
        let observers = StoreObservers {
            board: board.clone(),
            notifier: notifier.clone(),
            to_watcher,
        };
        let event_loop = EventLoop::new(
            writer,
            scheduler.clone(),
            project.clone(),
            environments.clone(),
            Arc::new(jobs),
            Box::new(observers),
        );
        // If the loop panics, the daemon must not go on answering as if it worked.
        let stop_with_loop = stopping.clone().drop_guard();
        tokio::spawn(async move {
            event_loop.run(inbox).await;
            drop(stop_with_loop);
        });

        let lander = Arc::new(Lander::new(
            project.clone(),
            goals.clone(),
            environments.clone(),
        ));
        let daemon = Arc::new(Self {
            queues: Arc::new(LandingQueues::new(
                lander.clone(),
                gates.clone(),
                scheduler.clone(),
                lifetime.clone(),
            )),
            lander,
            local_gates: LocalGates::new(
                project.clone(),
                environments.clone(),
                goals.clone(),
                lifetime.clone(),
            ),
            reproducer: Reproducer::new(gates, goals.clone(), stopping.clone()),
            gc: Arc::new(GarbageCollector::new(
                project.clone(),
                environments.clone(),
                scheduler.clone(),
                goals.clone(),
                agents.clone(),
            )),
            instance,
            lifetime,
            project,
            scheduler,
            goals,
            queries,
            agents,
            board,
            memory,
            notifier,
        });
        recovery::recover(&daemon, environments.own()).await?;
        let watcher = GoalWatcher::new(daemon.goals.clone(), stored_goals);
        tokio::spawn(idle::watch_until_idle(daemon.clone(), watcher));
        let stopping = daemon.lifetime.stopping.clone();
        tokio::spawn(daemon.gc.clone().collect_at_rest(stopping));
        Ok(daemon)
    }

    /// Stops all work, and keeps what is finished. The next daemon carries on from there.
    pub async fn stop(&self) {
        self.lifetime.stopping.cancel();
        self.lifetime.chores.close();
        let _ = tokio::time::timeout(CHORES_TIMEOUT, self.lifetime.chores.wait()).await;
        self.scheduler.halt().await;
        self.project.backends.shut_down().await;
        self.memory.close().await;
        self.instance.tidy();
    }

    /// Tells clients where the repository is now. If the state folder was deleted, or has moved to where
    /// the daemon can't follow, this has the daemon stop and returns false.
    pub(crate) fn keep_address(&self) -> bool {
        let is_found = self
            .instance
            .keep_address(&self.project.repo(), &self.project.layout());
        if !is_found {
            tracing::info!("the state folder is gone");
            self.lifetime.stopping.cancel();
        }
        is_found
    }
}

fn agent_paths(instance: &DaemonInstance) -> AgentPaths {
    AgentPaths {
        calls: instance.calls(),
        spare_workspaces: instance.sandboxes(),
        all_workspaces: instance.address.scratch.parent().map(Into::into),
        socket: instance.agents_socket(),
    }
}

/// The services that hear of each commit.
struct StoreObservers {
    board: Arc<BoardService>,
    notifier: Arc<Notifier>,
    to_watcher: mpsc::UnboundedSender<GoalId>,
}

#[async_trait]
impl StoreObserver for StoreObservers {
    fn records_changed(&self, goal: &GoalId) {
        self.board.records_changed(goal);
    }

    async fn goal_stored(&self, goal: &GoalRecord) {
        self.notifier.notify_if_due(goal).await;
        // The watcher has ended if the daemon is stopping.
        let _ = self.to_watcher.send(goal.id.clone());
    }
}
