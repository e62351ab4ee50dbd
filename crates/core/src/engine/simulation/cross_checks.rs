//! Compares each quick answer of the engine with what a real run does: a forecast, staleness, a no-op
//! run, and a run that reuses earlier work.

use super::coverage::Milestone;
use super::daemon::SimulatedDaemon;
use super::requests::Examined;
use super::user::SimulatedUser;
use crate::engine::fakes::FakeLookups;
use crate::engine::{Event, FreshAttempts, NoopRun, Staleness, WouldRun, forecast};
use crate::record::{GoalRecord, GoalState, NodeName, NodeState};

/// No simulated goal has a reason to ask for this many approvals in one run.
const MAX_APPROVALS: usize = 200;

/// Says how a goal ended, and how each node of its own pipeline did.
#[derive(Debug, PartialEq)]
struct FinalStates {
    goal: GoalState,
    nodes: Vec<(NodeName, NodeState)>,
}

impl SimulatedUser {
    /// Runs the goal, and compares the agents that were called with what `plan` would have said.
    pub fn check_forecast(&self, daemon: &mut SimulatedDaemon) {
        let Some(history) = daemon.repository.goals.get(&self.goal).cloned() else {
            return;
        };
        let old_attempts = history.attempts.len();
        let run = self.next_run(daemon, FreshAttempts::All);
        let plan = run.inputs.plan.clone();
        let stored_plan = daemon.repository.plan_of(&self.goal);
        let mut lookups = FakeLookups {
            repository: &mut daemon.repository,
            plan: plan.clone(),
        };
        let events = vec![Event::Run(run.into())];
        let Ok(foretold) = forecast(history, stored_plan, events, &mut lookups);

        self.run(daemon, FreshAttempts::All);
        daemon.finish_all_jobs();
        let attempts = &daemon.repository.goals[&self.goal].attempts[old_attempts..];
        let called: Vec<NodeName> = attempts.iter().map(|(name, _)| name.clone()).collect();
        // A forecast knows of a repair only if the assembly fails with no gate to run.
        let called_for_task: Vec<NodeName> = attempts
            .iter()
            .filter(|(_, attempt)| attempt.call.repair.is_none())
            .map(|(name, _)| name.clone())
            .collect();
        for (index, node) in plan.nodes.iter().enumerate() {
            // The run may withdraw the plan that a child is part of.
            if node.parent.is_some() {
                continue;
            }
            let name = &node.name;
            let mut predecessors = plan.graph.before[index].iter();
            let is_next = predecessors.all(|earlier| foretold[*earlier] == WouldRun::Nothing);
            if foretold[index] == WouldRun::Agent && is_next {
                daemon.count(Milestone::ForetoldCall);
                assert!(
                    called.contains(name),
                    "a call of {name} was foretold, and not made"
                );
            }
            if foretold[index] == WouldRun::Nothing {
                assert!(
                    !called_for_task.contains(name),
                    "{name} was called, though it was said to be up to date"
                );
            }
        }
    }

    pub fn check_against_run_from_scratch(&self, daemon: &mut SimulatedDaemon) {
        let incremental = self.run_to_the_end(daemon);
        let empty = daemon.repository.without_goals();
        let mut new_daemon = SimulatedDaemon::new(daemon.rng.u64(..), empty);
        assert_eq!(
            incremental,
            self.run_to_the_end(&mut new_daemon),
            "an incremental run and one from scratch disagree"
        );
        if incremental.goal == GoalState::Accepted {
            daemon.count(Milestone::AcceptedGoal);
        } else {
            daemon.count(Milestone::RejectedGoal);
        }
    }

    /// Checks invariant 4: a goal is current only if running it again would change nothing.
    pub fn check_staleness_against_run(&self, daemon: &mut SimulatedDaemon) {
        if daemon.state(&self.goal) != GoalState::Accepted {
            return;
        }
        let noop_run = self
            .noop_run(daemon)
            .expect("4: a goal that has just been accepted needs a real run");
        self.check_noop_run_against_real_run(daemon, noop_run);

        let mut user = self.clone();
        user.pipeline.comment += 1;
        assert!(
            user.examine(daemon).staleness.is_current,
            "4: a comment made the goal stale"
        );

        if daemon.one_in(8) {
            daemon.repository.tools += 1;
        } else {
            user.pipeline.edit(&mut daemon.rng);
            user.pipeline.budget = None;
        }
        let is_current = user.examine(daemon).staleness.is_current;
        let work_before = daemon.work_started;
        let commit_before = daemon.repository.branches[&self.goal];
        let end = user.run_to_the_end(daemon);
        if !is_current {
            daemon.count(Milestone::StaleAfterEdit);
            return;
        }
        daemon.count(Milestone::CurrentAfterEdit);
        let message = "4: the goal was called current, but a run had work to do";
        assert_eq!(end.goal, GoalState::Accepted, "{message}");
        assert_eq!(daemon.work_started, work_before, "{message}");
        assert_eq!(
            daemon.repository.branches[&self.goal], commit_before,
            "{message}"
        );
    }

    /// Makes the no-op run on one copy of the repository and a real run on another, and compares them.
    pub fn check_noop_run_against_real_run(&self, daemon: &mut SimulatedDaemon, noop: NoopRun) {
        daemon.count(Milestone::NoopRun);
        let copy = daemon.repository.with_only(&self.goal);
        let mut with_noop = SimulatedDaemon::new(0, copy.clone());
        with_noop.send(&self.goal, Event::NoopRun(noop.into()));
        let mut with_real = SimulatedDaemon::new(0, copy);
        self.run(&mut with_real, FreshAttempts::All);
        with_real.finish_all_jobs();

        assert_eq!(
            with_real.work_started, 0,
            "4: a no-op run stood in for a run that had work to do"
        );
        let noop_record = with_noop.record(&self.goal);
        let real_record = with_real.record(&self.goal);
        let commit = |record: &GoalRecord| record.verified.as_ref().unwrap().commit;
        assert_eq!(commit(noop_record), commit(real_record));
        assert_eq!(noop_record.status, real_record.status);
        assert_eq!(noop_record.tally, real_record.tally);
        assert_eq!(noop_record.origin, real_record.origin);
        assert_eq!(self.node_states(&with_noop), self.node_states(&with_real));
    }

    /// Where the short cut of `Staleness::find` is allowed, it must find what the long way does.
    pub fn check_short_cut(&self, daemon: &mut SimulatedDaemon, examined: &Examined) {
        let inputs = &examined.inputs;
        let record = daemon.record(&self.goal);
        if !Staleness::may_skip_nodes(inputs, record) {
            return;
        }
        let moved = daemon.repository.moved_paths(&self.goal, inputs);
        let quick = daemon
            .repository
            .staleness(&self.goal, inputs, Some(&moved));
        daemon.count(Milestone::ShortCutToStaleness);
        assert!(
            quick.agrees_with(&examined.staleness),
            "4: the short cut finds {:?}, and not {:?}",
            quick.nodes,
            examined.staleness.nodes
        );
    }

    /// Runs the goal to its end while nothing goes wrong, which most often leaves it accepted.
    pub fn run_calmly(&self, daemon: &mut SimulatedDaemon) {
        let was_unreliable = std::mem::take(&mut daemon.is_unreliable);
        self.run_to_the_end(daemon);
        daemon.is_unreliable = was_unreliable;
    }

    /// Runs the goal, and approves all that it asks.
    fn run_to_the_end(&self, daemon: &mut SimulatedDaemon) -> FinalStates {
        self.run(daemon, FreshAttempts::All);
        for _ in 0..MAX_APPROVALS {
            daemon.finish_all_jobs();
            let mut nodes = self.node_states(daemon);
            if let Some((node, _)) = nodes.iter().find(|(_, state)| *state == NodeState::Paused) {
                let node = node.clone();
                daemon.send(&self.goal, Event::Approve { node, patch: None });
                continue;
            }
            // The children of a delegated plan may differ from one run to another.
            nodes.retain(|(name, _)| !name.as_str().contains('/'));
            return FinalStates {
                goal: daemon.state(&self.goal),
                nodes,
            };
        }
        panic!("the goal asks for approvals without end");
    }
}
