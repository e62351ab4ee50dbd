//! What the daemon does for goals unasked. It marks them stale as files change, runs again those with
//! `--watch`, and starts those that waited for another.
//!
//! A file event is only a hint to look again. What is stale is always worked out from the content.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gatework_core::engine::{needs_watching, watch_reruns};
use gatework_core::pipeline::known_failures;
use gatework_core::record::{GoalId, GoalRecord};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::file_watcher::{FileWatcher, WatchedFile};
use super::runs::RunKind;
use super::watch_priority::WatchPriorities;
use super::{GoalGuard, Goals};
use crate::RequestError;
use crate::store::PlanSource;

/// An editor or git writes several times in a row, so the watcher waits this long after the first.
const SETTLE_TIME: Duration = Duration::from_millis(100);
/// A look at a goal that was just stored waits this long, so that it doesn't slow the reply to its command.
const REPLY_TIME: Duration = Duration::from_millis(10);
/// A look that failed is tried again after this time, which doubles up to `LONGEST_RETRY`.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(20);

pub struct GoalWatcher {
    goals: Arc<Goals>,
    /// The event loop sends the id of each goal whose record it has stored.
    stored_goals: mpsc::UnboundedReceiver<GoalId>,
    files: FileWatcher,
    /// `files` has not been told of the latest change to `watched`.
    are_watches_outdated: bool,
    /// The repository's root when the files were last listed.
    root: PathBuf,
    watched: BTreeMap<GoalId, WatchedGoal>,
    has_listed_old_goals: bool,
    /// The goals that the next look is at.
    due: BTreeSet<GoalId>,
    /// Why the last look at each of these failed. They are tried again until a look succeeds.
    failures: BTreeMap<GoalId, String>,
    retry_after: Duration,
    /// These are due to run again once no goal is landing on their base.
    postponed: BTreeSet<GoalId>,
    priorities: WatchPriorities,
    /// A watched file has changed since the last look.
    have_files_changed: bool,
    /// These have not been looked at since a change, and are once somebody reads their events.
    passed_over: BTreeSet<GoalId>,
}

/// Says whether a look at a goal has left anything to do.
enum Look {
    Done,
    Postponed,
}

struct WatchedGoal {
    after: Option<GoalId>,
    files: Vec<WatchedFile>,
}

impl GoalWatcher {
    pub fn new(goals: Arc<Goals>, stored_goals: mpsc::UnboundedReceiver<GoalId>) -> Self {
        Self {
            root: goals.project.repo().root,
            priorities: WatchPriorities::new(goals.project.clone()),
            have_files_changed: false,
            passed_over: BTreeSet::new(),
            goals,
            stored_goals,
            files: FileWatcher::new(),
            are_watches_outdated: false,
            watched: BTreeMap::new(),
            has_listed_old_goals: false,
            due: BTreeSet::new(),
            failures: BTreeMap::new(),
            retry_after: FIRST_RETRY,
            postponed: BTreeSet::new(),
        }
    }

    /// Whether any goal gives the daemon a reason to keep running.
    pub fn has_work(&self) -> bool {
        !self.watched.is_empty() || self.due.iter().any(|id| !self.failures.contains_key(id))
    }

    /// Looks at each goal that is due.
    pub async fn look(&mut self) {
        self.list_old_goals().await;
        if std::mem::take(&mut self.have_files_changed) {
            self.choose_goals_after_change().await;
        }
        let followers = &self.goals.followers;
        let followed = self.passed_over.extract_if(.., |id| followers.follow(id));
        self.due.extend(followed);
        let due = std::mem::take(&mut self.due);
        let mut failures = BTreeMap::new();
        for id in &due {
            if let Err(error) = self.update_watch_list(id).await {
                failures.insert(id.clone(), error.to_string());
            }
        }
        // The watches are set before the goals are examined, so that no change can fall in between.
        if self.are_watches_outdated {
            self.set_watches();
        }
        for (id, goal) in &self.watched {
            let is_due =
                due.contains(id) || goal.after.as_ref().is_some_and(|after| due.contains(after));
            if !is_due {
                continue;
            }
            match self.goals.lock(id).await.refresh_watched().await {
                Ok(Look::Done) => {}
                Ok(Look::Postponed) => {
                    self.postponed.insert(id.clone());
                }
                Err(error) => {
                    failures.insert(id.clone(), error.to_string());
                }
            }
        }
        self.record_failures(&due, failures);
    }

    /// Returns when there may be something to look at, and after `tick` at the latest.
    pub async fn wait(&mut self, tick: Duration) {
        let must_retry = !self.has_listed_old_goals || !self.failures.is_empty();
        if !must_retry {
            self.retry_after = FIRST_RETRY;
        }
        tokio::select! {
            Some(id) = self.stored_goals.recv() => {
                sleep(REPLY_TIME).await;
                self.due.insert(id);
                while let Ok(id) = self.stored_goals.try_recv() {
                    self.due.insert(id);
                }
            }
            () = self.files.changed() => {
                sleep(SETTLE_TIME).await;
                self.files.reset();
                self.have_files_changed = true;
            }
            () = self.goals.followers.arrival(), if !self.passed_over.is_empty() => {}
            () = sleep(self.retry_after), if must_retry => {
                self.due.extend(self.failures.keys().cloned());
                self.retry_after = LONGEST_RETRY.min(self.retry_after * 2);
            }
            () = sleep(FIRST_RETRY), if !self.postponed.is_empty() => {}
            () = sleep(tick) => {
                self.due.extend(self.failures.keys().cloned());
                self.have_files_changed |= self.files.may_miss_changes();
            }
        }
        self.due.append(&mut self.postponed);
        let root = self.goals.project.repo().root;
        if root != self.root {
            self.root = root;
            self.files.reset();
            self.are_watches_outdated = true;
            self.due.extend(self.watched.keys().cloned());
        }
    }

    fn set_watches(&mut self) {
        self.are_watches_outdated = false;
        self.files
            .watch(self.watched.values().flat_map(|goal| &goal.files));
    }

    async fn choose_goals_after_change(&mut self) {
        let _objects = self.goals.use_objects().await;
        // The watches are set before any base is read, so that no change can fall in between.
        self.set_watches();
        self.passed_over = self.priorities.those_that_can_wait().await;
        let others = self.watched.keys();
        let others = others.filter(|id| !self.passed_over.contains(id));
        self.due.extend(others.cloned());
    }

    /// Makes the goals that an earlier daemon left due, once.
    async fn list_old_goals(&mut self) {
        if self.has_listed_old_goals {
            return;
        }
        match self.goals.project.db.goal_ids().await {
            Ok(ids) => {
                self.due.extend(ids);
                self.has_listed_old_goals = true;
            }
            Err(error) => tracing::warn!("can't list the goals to watch: {error:#}"),
        }
    }

    async fn update_watch_list(&mut self, id: &GoalId) -> Result<(), RequestError> {
        let project = &self.goals.project;
        let Some(goal) = project.db.goal(id).await?.filter(needs_watching) else {
            self.are_watches_outdated |= self.watched.remove(id).is_some();
            self.priorities.remove(id);
            return Ok(());
        };
        self.priorities.update(&goal);
        let seen = project.stored_plan(id, goal.last_valid_definition).await?;
        let files = self.files_of(&goal, &seen.source);
        self.are_watches_outdated |= self.watched.get(id).is_none_or(|old| old.files != files);
        self.watched.insert(
            id.clone(),
            WatchedGoal {
                after: goal.origin.after,
                files,
            },
        );
        Ok(())
    }

    /// Lists the goal's pipeline, contracts, known failures and Dockerfiles, and the files in which git
    /// keeps its refs.
    fn files_of(&self, goal: &GoalRecord, source: &PlanSource) -> Vec<WatchedFile> {
        let below = |top: &PathBuf, name: &str| WatchedFile {
            path: top.join(name),
            top: top.clone(),
        };
        let root = self.goals.project.root_of(&goal.origin);
        let mut files = vec![below(&root, known_failures::FILE)];
        for name in source.definition.files().iter().chain(source.builds.keys()) {
            files.push(below(&root, name));
        }
        let mut refs: Vec<String> = goal.origin.base_ref.iter().cloned().collect();
        for name in source.diffs.keys() {
            refs.push(format!("refs/heads/{name}"));
            refs.push(format!("refs/remotes/{name}"));
        }
        let git_folder = self.goals.project.repo().common;
        for name in &refs {
            for file in [name, "packed-refs", "reftable/tables.list"] {
                files.push(below(&git_folder, file));
            }
        }
        files
    }

    /// Tells of each failure once, however often it repeats.
    fn record_failures(&mut self, due: &BTreeSet<GoalId>, failures: BTreeMap<GoalId, String>) {
        for (id, reason) in &failures {
            if self.failures.get(id) != Some(reason) {
                let text = format!("can't look at {id} just now, and will try again: {reason}");
                self.goals.scheduler.note(id, text);
            }
        }
        self.failures.retain(|id, _| !due.contains(id));
        self.failures.extend(failures);
    }
}

impl GoalGuard<'_> {
    /// Updates the goal's statuses, and runs it again if `--watch` calls for that.
    async fn refresh_watched(&self) -> Result<Look, RequestError> {
        self.follow_predecessor().await?;
        let Some(examined) = self.update_staleness().await? else {
            return Ok(Look::Done);
        };
        let (goal, nodes) = self.goals.project.snapshot(&self.id).await?;
        let last_plan = self.goals.project.plan_of(&goal).await?;
        let is_due = watch_reruns(&examined.report(&goal, &nodes), &last_plan);
        drop(nodes);
        if !is_due || !self.can_run_without_client(&goal).await? {
            return Ok(Look::Done);
        }
        let base_ref = goal.origin.base_ref.as_deref();
        if base_ref.is_some_and(|name| self.goals.watch_pauses.is_paused(name)) {
            return Ok(Look::Postponed);
        }
        self.begin_run(goal.origin, examined.current, RunKind::Automatic)
            .await?;
        Ok(Look::Done)
    }
}
