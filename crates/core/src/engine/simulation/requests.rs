//! Carries out `run`, `land` and a watch as the daemon does, by asking the engine what to do next.
//! A request dies with its daemon, so each of them gives up after a crash.

use std::collections::BTreeMap;

use super::coverage::Milestone;
use super::daemon::SimulatedDaemon;
use super::user::SimulatedUser;
use crate::engine::{
    Difference, Event, FreshAttempts, LandingAttempt, LandingStep, NoopRun, Run, RunInputs,
    Staleness, StalenessReport, StalenessUpdate, needs_watching, watch_reruns,
};
use crate::record::{Base, GoalState, NodeState, Origin};

/// A goal's present inputs, and what is stale under them.
pub struct Examined {
    pub inputs: RunInputs,
    pub staleness: Staleness,
}

impl SimulatedUser {
    pub fn inputs(&self, daemon: &mut SimulatedDaemon) -> RunInputs {
        let definition = self.pipeline.definition();
        daemon.repository.inputs(&self.goal, definition, self.base)
    }

    pub fn origin(&self) -> Origin {
        Origin {
            watch: self.watches,
            base_ref: Some("refs/heads/main".into()),
            ..Origin::default()
        }
    }

    pub fn next_run(&self, daemon: &mut SimulatedDaemon, fresh: FreshAttempts) -> Run {
        Run {
            origin: self.origin(),
            inputs: self.inputs(daemon),
            fresh,
            reverted: Vec::new(),
            refresh: false,
            durations: Default::default(),
        }
    }

    pub fn run(&self, daemon: &mut SimulatedDaemon, fresh: FreshAttempts) {
        let run = self.next_run(daemon, fresh);
        daemon.send(&self.goal, Event::Run(run.into()));
    }

    pub fn refresh(&self, daemon: &mut SimulatedDaemon) {
        let run = Run {
            refresh: true,
            ..self.next_run(daemon, FreshAttempts::None)
        };
        daemon.send(&self.goal, Event::Run(run.into()));
    }

    /// Runs the goal as `gatework run` does, which takes a short cut where it can.
    pub fn submit(&self, daemon: &mut SimulatedDaemon) {
        let Some(noop_run) = self.noop_run(daemon) else {
            if !self.try_rebase_run(daemon) {
                self.run(daemon, FreshAttempts::All);
            }
            return;
        };
        self.check_noop_run_against_real_run(daemon, noop_run);
        if let Some(noop_run) = self.noop_run(daemon) {
            daemon.unload_idle_goals();
            daemon.send(&self.goal, Event::NoopRun(noop_run.into()));
        }
    }

    pub fn noop_run(&self, daemon: &mut SimulatedDaemon) -> Option<NoopRun> {
        let history = daemon.repository.goals.get(&self.goal)?;
        if history.goal.status.state != GoalState::Accepted {
            return None;
        }
        let examined = self.update_staleness(daemon)?;
        let branch_tip = daemon.repository.branches.get(&self.goal).copied();
        let report = self.report(daemon, &examined);
        let noop_run = NoopRun::new(&report, &[], self.origin(), branch_tip);
        if noop_run.is_none() {
            daemon.count(Milestone::NoopRunRuledOut);
        }
        noop_run
    }

    pub fn examine(&self, daemon: &mut SimulatedDaemon) -> Examined {
        let inputs = self.inputs(daemon);
        let staleness = daemon.repository.staleness(&self.goal, &inputs, None);
        Examined { inputs, staleness }
    }

    pub fn report<'a>(
        &self,
        daemon: &'a SimulatedDaemon,
        examined: &'a Examined,
    ) -> StalenessReport<'a> {
        let history = &daemon.repository.goals[&self.goal];
        StalenessReport {
            inputs: &examined.inputs,
            goal: &history.goal,
            nodes: &history.nodes,
            staleness: &examined.staleness,
        }
    }

    /// Brings the stored statuses up to date. Returns None if the goal can't go stale just now, or if
    /// the daemon crashed.
    pub fn update_staleness(&self, daemon: &mut SimulatedDaemon) -> Option<Examined> {
        if !Staleness::applies_to(daemon.record(&self.goal)) {
            return None;
        }
        let examined = self.examine(daemon);
        self.check_short_cut(daemon, &examined);
        let report = self.report(daemon, &examined);
        let update = staleness_update(&report);
        for milestone in milestones_of(&report, &update) {
            daemon.count(milestone);
        }
        let crashes = daemon.crashes;
        daemon.send(&self.goal, Event::StalenessUpdated(update.into()));
        if daemon.crashes != crashes {
            return None;
        }

        let report = self.report(daemon, &examined);
        let state = report.goal.status.state;
        assert!(
            !staleness_update(&report).changes(report.goal),
            "4: a second look at the same files changes a status"
        );
        if state.has_commit() {
            assert_eq!(
                state == GoalState::Accepted,
                examined.staleness.is_current,
                "4: the goal's status doesn't say whether it is current"
            );
        }
        Some(examined)
    }

    /// Does what the daemon does when one of the goal's files has changed.
    pub fn watch(&self, daemon: &mut SimulatedDaemon) {
        if !self.would_watch_rerun(daemon) {
            return;
        }
        daemon.count(Milestone::WatchRerun);
        let crashes = daemon.crashes;
        self.run(daemon, FreshAttempts::None);
        if daemon.crashes == crashes && daemon.one_in(2) {
            daemon.finish_all_jobs();
            assert!(
                !self.would_watch_rerun(daemon),
                "a watch runs again though nothing has changed"
            );
        }
    }

    fn would_watch_rerun(&self, daemon: &mut SimulatedDaemon) -> bool {
        if !needs_watching(daemon.record(&self.goal)) {
            return false;
        }
        let Some(examined) = self.update_staleness(daemon) else {
            return false;
        };
        let last_plan = daemon.repository.plan_of(&self.goal);
        let report = self.report(daemon, &examined);
        let goal = report.goal;
        let reruns = watch_reruns(&report, &last_plan);
        if reruns {
            assert!(goal.origin.watch, "a goal that isn't watched runs again");
            assert_ne!(
                goal.status.state,
                GoalState::Accepted,
                "a watch runs a goal that is current"
            );
        } else if goal.origin.watch {
            assert!(
                goal.status.state != GoalState::Stale || examined.inputs.match_last_run(goal),
                "a watch leaves a goal stale though its inputs are new"
            );
            daemon.count(Milestone::WatchHeldBack);
        }
        reruns
    }

    /// Lands the goal as `gatework land` does. Someone else may move the base at any step.
    pub fn land(&mut self, daemon: &mut SimulatedDaemon, may_refresh: bool) {
        let crashes = daemon.crashes;
        let mut attempt = LandingAttempt::new(may_refresh);
        let mut has_refreshed = false;
        loop {
            let examined = self.update_staleness(daemon);
            if daemon.crashes != crashes {
                return;
            }
            let inputs = examined.as_ref().map(|examined| &examined.inputs);
            match attempt.next_step(daemon.record(&self.goal), inputs) {
                LandingStep::FastForward if daemon.one_in(3) => {
                    daemon.count(Milestone::BaseMovedWhileLanding);
                    self.move_base(daemon);
                }
                LandingStep::FastForward => {
                    let is_current = examined.is_some_and(|it| it.staleness.is_current);
                    assert!(is_current, "2: a goal that is not current may land");
                    if has_refreshed {
                        daemon.count(Milestone::LandingAfterRefresh);
                    }
                    self.fast_forward(daemon);
                    return;
                }
                LandingStep::Refresh => {
                    assert!(may_refresh, "a landing refreshes without `--refresh`");
                    has_refreshed = true;
                    self.refresh(daemon);
                    daemon.finish_all_jobs();
                }
                LandingStep::Refuse(_) => {
                    if has_refreshed {
                        daemon.count(Milestone::LandingRefusedAfterRefresh);
                    } else if daemon.state(&self.goal) == GoalState::Stale {
                        daemon.count(Milestone::LandingRefusedAsStale);
                    }
                    return;
                }
                LandingStep::Fail(_) => {
                    daemon.count(Milestone::LandingFailedInRefresh);
                    return;
                }
                LandingStep::Wait => {
                    assert!(may_refresh, "a landing waits without `--refresh`");
                    daemon.finish_all_jobs();
                }
                LandingStep::LandAgain => return,
            }
        }
    }

    fn fast_forward(&mut self, daemon: &mut SimulatedDaemon) {
        let verified = daemon.record(&self.goal).verified.clone().unwrap();
        assert_eq!(
            verified.base, self.base,
            "2: a goal that is current was verified on another base"
        );
        daemon.count(Milestone::Landing);
        self.base = Base {
            commit: verified.commit,
            tree: verified.tree,
        };
        // The next daemon sees that the base has the commit, so a crash only delays this record.
        while daemon.state(&self.goal) != GoalState::Landed {
            daemon.send(&self.goal, Event::Landed(None));
        }
    }
}

fn staleness_update(report: &StalenessReport) -> StalenessUpdate {
    let mut reasons = BTreeMap::new();
    for (index, differences) in report.nodes_to_explain() {
        reasons.insert(index, format!("{differences:?}"));
    }
    let update = report.update(reasons, None);
    for (name, status) in &update.nodes {
        let is_explained = status.reason.as_ref().is_some_and(|text| !text.is_empty());
        assert!(
            status.state != NodeState::Stale || is_explained,
            "4: {name} is stale for no reason"
        );
    }
    update
}

fn milestones_of(report: &StalenessReport, update: &StalenessUpdate) -> Vec<Milestone> {
    let mut milestones = Vec::new();
    match (report.goal.status.state, update.goal.state) {
        (GoalState::Accepted, GoalState::Stale) => milestones.push(Milestone::GoalMarkedStale),
        (GoalState::Stale, GoalState::Accepted) => {
            milestones.push(Milestone::GoalMarkedAcceptedAgain);
        }
        _ => {}
    }
    for (_, status) in &update.nodes {
        if status.state == NodeState::Stale {
            milestones.push(Milestone::NodeMarkedStale);
        }
    }
    for (_, differences) in report.nodes_to_explain() {
        if matches!(differences, [Difference::Tool(_), ..]) {
            milestones.push(Milestone::NodeStaleByTools);
        }
    }
    milestones
}
