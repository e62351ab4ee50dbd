//! Takes the short cut of a run that only puts a goal onto a new base, and compares it with a real run.

use super::coverage::Milestone;
use super::daemon::SimulatedDaemon;
use super::user::SimulatedUser;
use crate::engine::{Event, FreshAttempts, RebaseRun, SealOrder};
use crate::record::{GoalRecord, GoalState};

impl SimulatedUser {
    /// Has the goal accepted, commits a file that no node reads, and runs the goal again.
    pub fn run_after_unrelated_commit(&mut self, daemon: &mut SimulatedDaemon) {
        self.run_calmly(daemon);
        let mut files = daemon.repository.trees.get(self.base.tree).clone();
        files.insert("unread".into(), daemon.rng.u32(..));
        self.base = daemon.repository.trees.commit(files, daemon.rng.u32(..));
        self.submit(daemon);
    }

    /// Returns false if the goal needs another kind of run.
    pub fn try_rebase_run(&self, daemon: &mut SimulatedDaemon) -> bool {
        let Some(history) = daemon.repository.goals.get(&self.goal) else {
            return false;
        };
        if !matches!(
            history.goal.status.state,
            GoalState::Accepted | GoalState::Stale
        ) {
            return false;
        }
        let Some(run) = self.rebase_run(daemon) else {
            return false;
        };
        daemon.count(Milestone::RebaseRun);
        self.check_rebase_run_against_real_run(daemon);
        self.carry_out_rebase(daemon, run);
        true
    }

    fn rebase_run(&self, daemon: &mut SimulatedDaemon) -> Option<RebaseRun> {
        let examined = self.update_staleness(daemon)?;
        let moved = daemon.repository.moved_paths(&self.goal, &examined.inputs);
        let branch_tip = daemon.repository.branches.get(&self.goal).copied();
        let report = self.report(daemon, &examined);
        RebaseRun::new(&report, &moved, self.origin(), branch_tip)
    }

    /// A crash may come before or after each step, and ends the request.
    fn carry_out_rebase(&self, daemon: &mut SimulatedDaemon, run: RebaseRun) {
        let plan = daemon.repository.plan_of(&self.goal);
        let order = SealOrder {
            base: self.base,
            steps: daemon
                .repository
                .queued_goal(&self.goal, plan)
                .steps
                .clone(),
            adopted: None,
        };
        let sealed = daemon.repository.seal(&order);
        let [first, second] = run.steps(sealed);
        let crashes = daemon.crashes;
        daemon.unload_idle_goals();
        daemon.send(&self.goal, Event::Rebase(first.into()));
        if daemon.crashes == crashes {
            let branches = &mut daemon.repository.branches;
            branches.insert(self.goal.clone(), sealed.commit);
            daemon.send(&self.goal, Event::Rebase(second.into()));
        }
    }

    fn check_rebase_run_against_real_run(&self, daemon: &SimulatedDaemon) {
        let copy = daemon.repository.with_only(&self.goal);
        let mut with_short_cut = SimulatedDaemon::new(0, copy.clone());
        with_short_cut.is_unreliable = false;
        let run = self.rebase_run(&mut with_short_cut).unwrap();
        self.carry_out_rebase(&mut with_short_cut, run);
        let mut with_real = SimulatedDaemon::new(0, copy);
        with_real.is_unreliable = false;
        self.run(&mut with_real, FreshAttempts::All);
        with_real.finish_all_jobs();

        assert_eq!(
            with_real.work_started, 0,
            "1: a rebase stood in for a run that had work to do"
        );
        let quick = with_short_cut.record(&self.goal);
        let real = with_real.record(&self.goal);
        let result = |record: &GoalRecord| {
            let verified = record.verified.as_ref().unwrap();
            (verified.commit, verified.base, verified.key, verified.gates)
        };
        assert_eq!(result(quick), result(real));
        assert_eq!(quick.status, real.status);
        assert_eq!(quick.tally, real.tally);
        assert_eq!(quick.run, real.run);
        assert_eq!(
            self.node_states(&with_short_cut),
            self.node_states(&with_real)
        );
    }
}
