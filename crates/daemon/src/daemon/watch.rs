//! What the daemon does unasked: mark goals stale as files change, run again those that are
//! watched, start those that waited for another, and exit when there is nothing left to do.
//!
//! A file event is only a hint to survey again. Only the few folders that hold pipelines,
//! contracts and base refs are watched, never a whole tree, and gatework writes to none of
//! those files, so it can't trigger itself.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use notify::{RecursiveMode, Watcher};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep};

use super::project::PlanSource;
use super::{Daemon, RequestError};
use gatework_core::engine::FreshAttempts;
use gatework_core::record::{Cause, GoalId, GoalRecord, GoalState, NodeState, Status};
use gatework_core::sync::lock;

/// An editor or git writes several times in a row.
const SETTLE: Duration = Duration::from_millis(100);
const DEFAULT_IDLE: Duration = Duration::from_secs(10 * 60);
/// How often to look for a deleted repository, and at goals if file events can't be had.
const TICK: Duration = Duration::from_secs(20);

/// After a look that failed. It doubles, up to a tick.
const FIRST_RETRY: Duration = Duration::from_secs(1);

struct FileWatcher {
    watcher: Option<notify::RecommendedWatcher>,
    folders: BTreeSet<PathBuf>,
    /// The files, and the folders on the way to them.
    wanted: Arc<Mutex<HashSet<PathBuf>>>,
    hint: Arc<Notify>,
    is_blind: bool,
}

/// The goals that are watched, and those that have to be looked at.
#[derive(Default)]
struct Watched {
    goals: BTreeMap<GoalId, WatchedGoal>,
    /// Whether the goals that an earlier daemon left have been listed.
    is_listed: bool,
    due: BTreeSet<GoalId>,
    /// Why the last look at each of these failed. They are tried again until one succeeds.
    failed: BTreeMap<GoalId, String>,
}

struct WatchedGoal {
    after: Option<GoalId>,
    files: Vec<(PathBuf, PathBuf)>,
}

pub async fn run(daemon: Arc<Daemon>, mut changed: mpsc::UnboundedReceiver<GoalId>) {
    let idle = std::env::var("GATEWORK_IDLE_TIMEOUT")
        .ok()
        .and_then(|text| humantime::parse_duration(&text).ok())
        .unwrap_or(DEFAULT_IDLE);
    let mut root = daemon.project.repo().root;
    let mut files = FileWatcher::new();
    let mut watched = Watched::default();
    let mut retry_after = FIRST_RETRY;
    let mut last_busy = Instant::now();
    let mut requests = daemon.activity.subscribe();
    while !daemon.stopping.is_cancelled() {
        watched.look(&daemon, &mut files).await;
        let must_retry = !watched.is_listed || !watched.failed.is_empty();
        if !must_retry {
            retry_after = FIRST_RETRY;
        }
        let Watched {
            goals, due, failed, ..
        } = &mut watched;
        tokio::select! {
            Some(id) = changed.recv() => due.extend(std::iter::successors(Some(id), |_| changed.try_recv().ok())),
            () = files.hint.notified() => {
                sleep(SETTLE).await;
                // A folder that was replaced is no longer watched, whatever its name.
                files.forget();
                due.extend(goals.keys().cloned());
            }
            () = sleep(retry_after), if must_retry => {
                due.extend(failed.keys().cloned());
                retry_after = TICK.min(retry_after * 2);
            }
            () = sleep(TICK.min(idle / 4)) => {
                due.extend(goals.keys().filter(|_| files.is_blind).chain(failed.keys()).cloned());
            }
            () = daemon.stopping.cancelled() => {}
        }
        let had_request =
            requests.has_changed().unwrap_or(false) || daemon.activity.receiver_count() > 1;
        requests.mark_unchanged();
        if had_request || !goals.is_empty() || due.iter().any(|id| !failed.contains_key(id)) {
            last_busy = Instant::now();
        }
        if daemon.keep_address() && daemon.project.repo().root != root {
            root = daemon.project.repo().root;
            files.forget();
            due.extend(goals.keys().cloned());
        }
        if last_busy.elapsed() >= idle {
            tracing::info!("nothing is left to do");
            daemon.stopping.cancel();
        }
    }
}

impl Watched {
    async fn look(&mut self, daemon: &Daemon, files: &mut FileWatcher) {
        if !self.is_listed {
            match daemon.db.goal_ids().await {
                Ok(ids) => {
                    self.due.extend(ids);
                    self.is_listed = true;
                }
                Err(error) => tracing::warn!("can't list the goals to watch: {error:#}"),
            }
        }
        let due = std::mem::take(&mut self.due);
        let mut failures = BTreeMap::new();
        for id in &due {
            match daemon.to_watch(id).await {
                Ok(Some(goal)) => drop(self.goals.insert(id.clone(), goal)),
                Ok(None) => drop(self.goals.remove(id)),
                Err(problem) => drop(failures.insert(id.clone(), problem.to_string())),
            }
        }
        // Before the surveys, so that no change can fall between the two.
        if !due.is_empty() {
            files.watch(self.goals.values().flat_map(|goal| &goal.files));
        }
        for (id, goal) in &self.goals {
            let is_due = due.contains(id) || goal.after.as_ref().is_some_and(|id| due.contains(id));
            if is_due && let Err(problem) = daemon.tend(id).await {
                failures.insert(id.clone(), problem.to_string());
            }
        }
        for (id, problem) in failures
            .iter()
            .filter(|(id, why)| self.failed.get(id) != Some(why))
        {
            daemon.note(
                id,
                format!("can't look at {id} just now, and will try again: {problem}"),
            );
        }
        self.failed.retain(|id, _| !due.contains(id));
        self.failed.extend(failures);
    }
}

fn is_watched(goal: &GoalRecord) -> bool {
    let Status { state, cause, .. } = goal.status;
    state.is_open()
        || state == GoalState::Rejected && (goal.origin.watch || cause == Some(Cause::After))
}

impl Daemon {
    /// None for a goal that needs no watching.
    async fn to_watch(&self, id: &GoalId) -> Result<Option<WatchedGoal>, RequestError> {
        let Some(goal) = self.db.goal(id).await?.filter(is_watched) else {
            return Ok(None);
        };
        let seen = self.project.stored(id, goal.seen).await?;
        let files = self.files_of(&goal, &seen.source);
        Ok(Some(WatchedGoal {
            after: goal.origin.after,
            files,
        }))
    }

    /// Each with the folder above which nothing need be watched.
    fn files_of(&self, goal: &GoalRecord, source: &PlanSource) -> Vec<(PathBuf, PathBuf)> {
        let (root, git_dir) = (self.project.root(&goal.origin), &self.project.repo().common);
        let own = source
            .definition
            .files()
            .into_iter()
            .chain(source.builds.keys().cloned());
        let diffed = source
            .diffs
            .keys()
            .flat_map(|name| ["heads", "remotes"].map(|kind| format!("refs/{kind}/{name}")));
        let refs = goal
            .origin
            .base_ref
            .clone()
            .into_iter()
            .chain(diffed)
            .flat_map(|name| [name, "packed-refs".into(), "reftable/tables.list".into()]);
        own.map(|file| (root.clone(), root.join(file)))
            .chain(refs.map(|name| (git_dir.clone(), git_dir.join(name))))
            .collect()
    }

    async fn tend(&self, id: &GoalId) -> Result<(), RequestError> {
        let (_using, _turn) = (self.objects_in_use.read().await, self.turn(id).await);
        self.follow_predecessor(id).await?;
        let Some(present) = self.mark_staleness(id).await? else {
            return Ok(());
        };
        let (goal, nodes) = self.snapshot(id).await?;
        let has_stale_node = nodes
            .values()
            .any(|node| node.position.is_some() && node.status.state == NodeState::Stale);
        let stored = self.project.stored(id, goal.definition).await?;
        let is_due = match goal.status.state {
            GoalState::Stale => true,
            GoalState::Paused if goal.status.cause == Some(Cause::Budget) => true,
            // These run again only for a change to what they do, and a rejected node gets no new attempts.
            GoalState::Paused | GoalState::Rejected => {
                stored.plan.shape != present.loaded.plan.shape
                    || has_stale_node && (present.base != goal.base || goal.is_overruled)
            }
            _ => false,
        };
        // A run on the very same inputs can't help, unless the last one called no agent.
        let is_new = !present.is_what_ran(&goal) || goal.refresh || goal.is_overruled;
        if goal.origin.watch
            && is_due
            && is_new
            && goal.broken.is_none()
            && self.adopt_own_environment(&goal).await?
        {
            self.begin(id, goal.origin, present, FreshAttempts::None, false)
                .await?;
        }
        Ok(())
    }

    /// A goal that waits for another stands as that one does, and starts once that has a commit.
    /// The caller has the goal's turn.
    pub(super) async fn follow_predecessor(&self, id: &GoalId) -> Result<(), RequestError> {
        let Some(goal) = self
            .db
            .goal(id)
            .await?
            .filter(|goal| goal.status.cause == Some(Cause::After))
        else {
            return Ok(());
        };
        let (present, _) = self
            .project
            .present(&goal, &self.environment(id), true)
            .await?;
        if present.hold.as_ref() == Some(&goal.status) {
            return Ok(());
        }
        let hold = match present.hold.is_some() || self.adopt_own_environment(&goal).await? {
            true => present.hold,
            false => Some(Self::waiting_for_client(id)),
        };
        self.begin(
            id,
            goal.origin,
            super::project::CurrentInputs { hold, ..present },
            FreshAttempts::None,
            false,
        )
        .await
    }
}

impl FileWatcher {
    fn new() -> Self {
        let (wanted, hint) = (
            Arc::<Mutex<HashSet<PathBuf>>>::default(),
            Arc::new(Notify::new()),
        );
        let (its_wanted, its_hint) = (wanted.clone(), hint.clone());
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            // Any YAML file counts, since a half-edited pipeline may name a contract that is still to come.
            let matters = |path: &PathBuf| is_yaml(path) || lock(&its_wanted).contains(path);
            if event.is_ok_and(|event| {
                !event.need_rescan() && (event.kind.is_access() || !event.paths.iter().any(matters))
            }) {
                return;
            }
            its_hint.notify_one();
        });
        let watcher = watcher
            .inspect_err(|error| tracing::warn!("can't watch files, so polling: {error}"))
            .ok();
        Self {
            is_blind: watcher.is_none(),
            watcher,
            folders: BTreeSet::new(),
            wanted,
            hint,
        }
    }

    fn forget(&mut self) {
        for folder in std::mem::take(&mut self.folders) {
            let _ = self
                .watcher
                .as_mut()
                .map(|watcher| watcher.unwatch(&folder));
        }
    }

    fn watch<'a>(&mut self, files: impl Iterator<Item = &'a (PathBuf, PathBuf)>) {
        let (mut wanted, mut folders) = (HashSet::new(), BTreeSet::new());
        for (top, file) in files {
            let below_top = file
                .ancestors()
                .skip(1)
                .take_while(|folder| folder.starts_with(top) && folder != top);
            for path in [file.as_path()].into_iter().chain(below_top) {
                wanted.insert(path.to_path_buf());
                folders.extend(
                    path.parent()
                        .filter(|folder| folder.is_dir())
                        .map(Path::to_path_buf),
                );
            }
        }
        *lock(&self.wanted) = wanted;
        let Some(watcher) = &mut self.watcher else {
            return;
        };
        for folder in self.folders.difference(&folders) {
            let _ = watcher.unwatch(folder);
        }
        let failures = folders
            .difference(&self.folders)
            .filter(|folder| watcher.watch(folder, RecursiveMode::NonRecursive).is_err());
        let failed = BTreeSet::from_iter(failures.cloned());
        (self.is_blind, self.folders) = (!failed.is_empty(), &folders - &failed);
    }
}

fn is_yaml(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension == "yaml" || extension == "yml")
}
