//! The daemon: the one place that joins the engine's decisions to their effects.

mod backoff;
mod board;
mod call;
mod collect;
mod confine;
mod confirm;
mod decide;
mod environment;
mod forecast;
mod gates;
mod gc;
mod heap;
mod holdups;
mod instance;
mod jobs;
mod land;
mod landed;
mod leases;
mod location;
mod look;
mod members;
mod minds;
mod models;
mod notify;
mod problem;
mod project;
mod pump;
mod rehearsal;
mod remember;
mod reproduce;
mod review;
mod sandboxes;
mod seat;
mod spares;
mod staleness;
mod submit;
mod watch;
mod why;

use std::collections::HashMap;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
pub use forecast::Forecast;
pub use gc::{GcRequest, GcResult};
pub use heap::limit_heaps;
pub use instance::{Address, AlreadyRunning, DaemonInstance};
pub use look::OutputFile;
pub use members::BoardClient;
pub use problem::RequestError;
pub use project::{Project, locate_pipeline};
pub use rehearsal::{LocalGateEvent, LocalGateRequest, LocalGateResult};
pub use reproduce::Reproduction;
pub use submit::Submission;
use tokio::sync::{OwnedMutexGuard, RwLock, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
pub use why::Explanation;

use crate::store::{self, Db, StateLayout, Write};
use environment::Environments;
use gatework_core::engine::Event;
use gatework_core::environment::Environment;
use gatework_core::plan::Plan;
use gatework_core::record::{Cause, GoalEvent, GoalId, GoalRecord, GoalState, Status};
use gatework_core::secrets::Secrets;
use gatework_git::{Repo, remove_folder};
use gatework_sandbox::Backends;
use gatework_sandbox::agent::{self, CallFolder};
use gatework_sandbox::keyed_mutex::KeyedMutex;
use pump::Message;

pub struct Daemon {
    pub instance: DaemonInstance,
    pub db: Db,
    /// Changes whenever events have been stored.
    pub news: tokio::sync::watch::Sender<()>,
    /// Cancelled to ask the daemon to stop.
    pub stopping: CancellationToken,
    /// Each request in progress holds a clone, so that the daemon knows that it isn't idle.
    pub activity: tokio::sync::watch::Sender<()>,
    project: Project,
    environments: Environments,
    backoff: backoff::Backoff,
    holdups: holdups::WaitReasons,
    members: members::Members,
    leases: leases::Leases,
    minds: minds::Minds,
    spares: Arc<spares::WorkspacePool>,
    /// The number of the last notice that is under way, for each goal.
    notices: Mutex<HashMap<GoalId, u32>>,
    mailbox: mpsc::UnboundedSender<Message>,
    /// Why nothing can be stored just now.
    trouble: Mutex<Option<String>>,
    /// Read by whatever uses the object store outside a job. Only `gc` writes.
    objects_in_use: Arc<RwLock<()>>,
    /// Work outside the engine's jobs, which is let finish before the daemon stops.
    chores: TaskTracker,
    landing: tokio::sync::Mutex<()>,
    turns: KeyedMutex,
    surveyed: Mutex<HashMap<GoalId, staleness::Surveyed>>,
}

impl Daemon {
    /// Takes over the repository's state, ends what an earlier daemon left, and resumes its goals.
    pub async fn start(
        repo: Repo,
        layout: StateLayout,
        instance: DaemonInstance,
    ) -> Result<Arc<Self>> {
        let (writer, db) = store::open(&layout.database()).await?;
        let engines = Backends::new(instance.id.clone(), instance.sandboxes())
            .known_in_clusters_as(&instance.id_in_cluster());
        let (mailbox, messages) = mpsc::unbounded_channel();
        let daemon = Arc::new(Self {
            project: Project::open(repo, layout, db.clone(), engines, Some(&instance.address))?,
            spares: spares::WorkspacePool::new(instance.sandboxes()).into(),
            instance,
            db,
            news: tokio::sync::watch::Sender::new(()),
            stopping: CancellationToken::new(),
            activity: tokio::sync::watch::Sender::new(()),
            environments: Environments::new(),
            backoff: Default::default(),
            holdups: Default::default(),
            members: Default::default(),
            leases: Default::default(),
            minds: Default::default(),
            notices: Default::default(),
            mailbox,
            trouble: Mutex::default(),
            objects_in_use: Arc::default(),
            chores: TaskTracker::new(),
            landing: Default::default(),
            turns: KeyedMutex::new(),
            surveyed: Mutex::default(),
        });
        let (changes, changed) = mpsc::unbounded_channel();
        tokio::spawn(pump::run(daemon.clone(), writer, messages, changes));
        daemon.recover().await?;
        tokio::spawn(watch::run(daemon.clone(), changed));
        Ok(daemon)
    }

    /// Stops all work, keeping what is finished. The next daemon carries on from there.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.chores.close();
        let _ = tokio::time::timeout(Duration::from_secs(30), self.chores.wait()).await;
        let (reply, stopped) = oneshot::channel();
        let _ = self.mailbox.send(Message::Halt(reply));
        let _ = stopped.await;
        self.project.engines.settle().await;
        self.minds.close().await;
        self.instance.tidy();
    }

    pub fn state_folder(&self) -> PathBuf {
        self.project.layout().folder
    }

    /// Tells clients where the repository is now. Returns false, and has the daemon stop, if its
    /// state folder was deleted or has moved to where it can't follow.
    pub fn keep_address(&self) -> bool {
        let is_found = self
            .instance
            .keep_address(&self.project.repo(), &self.project.layout());
        if !is_found {
            tracing::info!("the state folder is gone");
            self.stopping.cancel();
        }
        is_found
    }

    async fn recover(self: &Arc<Self>) -> Result<()> {
        let folders = CallFolder::all(&self.instance.calls());
        folders.iter().for_each(CallFolder::ask_to_stop);
        let stopping = folders.clone();
        tokio::task::spawn_blocking(move || stopping.iter().for_each(CallFolder::stop)).await?;
        for folder in &folders {
            let charged = folder.charge().map(|charge| Event::Charged(charge.into()));
            let reviewed =
                review::opinion_in(folder).map(|(key, opinion)| Event::Reviewed(key, opinion));
            for (order, event) in folder
                .order()
                .iter()
                .cycle()
                .zip(charged.into_iter().chain(reviewed))
            {
                if let Err(problem) = self.tell(&order.goal, event).await {
                    tracing::warn!("can't record what {} holds: {problem}", folder.0.display());
                }
            }
        }
        for folder in &folders {
            if !self.is_still_to_collect(folder).await {
                folder.remove();
            }
        }
        let goals = self.db.goals().await?;
        remove_folder(&self.instance.sandboxes())?;
        if self.instance.follows_crash {
            self.project.engines.recover(&self.environments.own()).await;
        }
        for goal in &goals {
            self.notify_if_due(goal).await;
        }
        for goal in goals
            .iter()
            .filter(|goal| goal.status.state == GoalState::Running)
        {
            if self.instance.follows_crash {
                self.chores.spawn(self.clone().recover_jobs(goal.clone()));
            }
            if let Err(problem) = self.resume_alone(goal).await {
                tracing::error!("can't resume {}: {problem}", goal.id);
            }
        }
        Ok(())
    }

    /// Such a workspace stays. So does one whose goal can't be read just now.
    async fn is_still_to_collect(&self, folder: &CallFolder) -> bool {
        let Some(order) = folder.order() else {
            return false;
        };
        let nodes = match self.db.snapshot(&order.goal).await {
            Ok(Some((_, nodes))) => nodes,
            Ok(None) => return false,
            Err(_) => return true,
        };
        let calls = self.instance.calls();
        nodes.iter().any(|(name, node)| {
            let serial = node.call.as_ref().map(|call| call.serial);
            serial
                .is_some_and(|serial| CallFolder::new(&calls, &order.goal, name, serial) == *folder)
                && collect::is_worth_keeping(folder, node)
        })
    }

    /// Apart from the goal's own work, which may be cancelled or never go on.
    async fn recover_jobs(self: Arc<Self>, goal: GoalRecord) {
        let Ok(loaded) = self.project.stored(&goal.id, goal.definition).await else {
            return;
        };
        let mut sandboxes = Vec::from_iter(
            loaded
                .plan
                .subjects()
                .map(|subject| &loaded.plan.contract(subject).sandbox),
        );
        sandboxes.dedup_by(|a, b| (a.engine, &a.kubernetes) == (b.engine, &b.kubernetes));
        for sandbox in sandboxes {
            self.project
                .engines
                .recover_jobs(sandbox, &self.environments.own())
                .await;
        }
    }

    async fn resume_alone(&self, goal: &GoalRecord) -> Result<(), RequestError> {
        if goal.status.cause == Some(Cause::After) {
            return Ok(());
        }
        if goal.cancelling || self.adopt_own_environment(goal).await? {
            return self.tell(&goal.id, Event::Resume).await;
        }
        self.tell(&goal.id, Event::Park(Self::waiting_for_client(&goal.id)))
            .await
    }

    fn waiting_for_client(id: &GoalId) -> Status<GoalState> {
        let reason = format!(
            "the daemon restarted and stores no environment; `gatework wait {id}` carries on"
        );
        Status::because(GoalState::Paused, Cause::Client, reason)
    }

    /// Returns once the event and all that it led to are stored.
    async fn tell(&self, goal: &GoalId, event: Event) -> Result<(), RequestError> {
        self.tell_with(goal, event, Vec::new()).await
    }

    async fn tell_with(
        &self,
        goal: &GoalId,
        event: Event,
        documents: Vec<Write>,
    ) -> Result<(), RequestError> {
        self.ask(|reply| Message::Command {
            goal: goal.clone(),
            event,
            documents,
            reply,
        })
        .await?
    }

    async fn ask<T>(
        &self,
        message: impl FnOnce(oneshot::Sender<T>) -> Message,
    ) -> Result<T, RequestError> {
        let (reply, answer) = oneshot::channel();
        let _ = self.mailbox.send(message(reply));
        answer.await.map_err(|_| RequestError::stopping())
    }

    fn note(&self, goal: &GoalId, text: String) {
        let _ = self.mailbox.send(Message::Note(GoalEvent::note(
            goal,
            text,
            gatework_core::clock::now(),
        )));
    }

    /// Commands on one goal take turns, so that each decides on what is true when it acts.
    async fn turn(&self, goal: &GoalId) -> OwnedMutexGuard<()> {
        self.turns.take(goal.as_str()).await
    }

    fn secrets(&self, goal: &GoalId, plan: &Plan) -> Secrets {
        agent::secrets(
            plan,
            &self.environment(goal),
            &self.environments.learnt(goal),
        )
    }

    fn environment(&self, goal: &GoalId) -> Arc<Environment> {
        self.environments
            .of(goal)
            .unwrap_or_else(|| self.environments.own())
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
