//! Serves a landing queue as the daemon does, and checks each tree that the base moves to.
//! The queue is stored, so unlike a request it goes on after a crash.

use super::coverage::Milestone;
use super::daemon::SimulatedDaemon;
use super::requests::Examined;
use super::user::SimulatedUser;
use crate::engine::fakes::first_failing_check;
use crate::engine::{
    Event, FreshAttempts, LandedCopy, QueueCandidate, QueueEvent, QueueJoin, QueueMove, Remedy,
    StackedGoal, next_queue_moves,
};
use crate::record::{Base, GoalId, GoalState, QueueLanding, QueuePlace};

/// A queue that needs more turns than this is taken to be in a loop.
const MAX_TURNS: usize = 200;

/// Does what `gatework land --all` does. From here on, the users have the same base.
pub fn land_all(users: &mut [SimulatedUser], daemon: &mut SimulatedDaemon) {
    let base = users[0].base;
    for user in users.iter_mut() {
        user.base = base;
        if daemon.one_in(3) {
            user.run_calmly(daemon);
            if daemon.one_in(3) {
                user.pipeline.edit(&mut daemon.rng);
            }
        } else if !daemon.repository.goals.contains_key(&user.goal) {
            user.submit(daemon);
        }
    }
    if !daemon.one_in(4) {
        daemon.finish_all_jobs();
    }
    let may_repair = daemon.one_in(2);
    let histories = users
        .iter()
        .filter_map(|user| daemon.repository.goals.get(&user.goal));
    let goals: Vec<_> = histories.map(|history| &history.goal).collect();
    for (goal, join) in QueueJoin::of_request(&goals, 0, may_repair) {
        daemon.send(&goal, Event::Queue(QueueEvent::Join(join)));
    }
    let mut queue = SimulatedQueue {
        users,
        daemon,
        last_request: 0,
    };
    for _ in 0..MAX_TURNS {
        if queue.queued_users().is_empty() {
            queue.commit_fixes();
            return;
        }
        queue.take_turn();
    }
    panic!("a queue never empties");
}

struct SimulatedQueue<'a> {
    users: &'a mut [SimulatedUser],
    daemon: &'a mut SimulatedDaemon,
    last_request: u64,
}

impl SimulatedQueue<'_> {
    fn queued_users(&self) -> Vec<SimulatedUser> {
        let place = |user: &SimulatedUser| {
            let history = self.daemon.repository.goals.get(&user.goal)?;
            Some(history.goal.queued.as_ref()?.place)
        };
        let mut queued = self.users.to_vec();
        queued.retain(|user| place(user).is_some());
        queued.sort_by_key(place);
        queued
    }

    /// Another goal's landed work may fail this one's assembly by itself. On such a base only a fix
    /// from an earlier run could pass, so a person commits the fixes.
    fn commit_fixes(&mut self) {
        let trees = &mut self.daemon.repository.trees;
        let mut files = trees.get(self.users[0].base.tree).clone();
        let numbers = files
            .keys()
            .filter_map(|file| file.strip_prefix('n')?.parse::<u32>().ok());
        let fixes: Vec<_> = numbers.map(|number| (format!("fix{number}"), 1)).collect();
        files.extend(fixes);
        let base = trees.commit(files, self.daemon.rng.u32(..));
        for user in self.users.iter_mut() {
            user.base = base;
        }
    }

    fn take_turn(&mut self) {
        if self.daemon.goes_wrong(10) {
            self.daemon.crash();
            self.daemon.count(Milestone::QueueOutlivedCrash);
        }
        let crashes = self.daemon.crashes;
        let queued = self.queued_users();
        let examined: Vec<Option<Examined>> = queued
            .iter()
            .map(|user| user.update_staleness(self.daemon))
            .collect();
        if self.daemon.crashes != crashes {
            return;
        }
        let candidates = queued.iter().zip(&examined).map(|(user, examined)| {
            let history = &self.daemon.repository.goals[&user.goal];
            QueueCandidate {
                goal: &history.goal,
                nodes: &history.nodes,
                inputs: examined.as_ref().map(|examined| &examined.inputs),
                waits_for: None,
                has_environment: true,
            }
        });
        let moves = next_queue_moves(&candidates.collect::<Vec<_>>());

        let mut ready = Vec::new();
        for ((user, examined), next) in queued.iter().zip(examined).zip(moves) {
            match next {
                QueueMove::Verify => {
                    let plan = examined.unwrap().inputs.plan;
                    ready.push(self.daemon.repository.queued_goal(&user.goal, plan));
                }
                QueueMove::Wait => {}
                QueueMove::Refresh => {
                    self.daemon.count(Milestone::QueueRefresh);
                    user.refresh(self.daemon);
                }
                QueueMove::Repair => self.repair(&user.goal, Remedy::Rerun),
                QueueMove::Leave(reason) => self.leave(&user.goal, reason),
            }
        }
        if ready.is_empty() {
            self.daemon.finish_all_jobs();
            return;
        }

        let base = self.users[0].base;
        let spare_gates = self.daemon.rng.usize(1..4);
        let outcome = self
            .daemon
            .repository
            .run_round(base, ready, spare_gates)
            .outcome;
        for left in &outcome.left {
            if let Some(other) = left.broke.clone() {
                let event = Event::Queue(QueueEvent::Broke(other));
                self.daemon.send(&left.goal.record.id, event);
            }
        }
        if self.daemon.crashes != crashes || !self.land(&outcome.landing) {
            return;
        }
        for left in outcome.left {
            self.daemon.count(Milestone::QueueLeftOut);
            match left.remedy {
                Some(remedy) => self.repair(&left.goal.record.id, remedy),
                None => self.leave(&left.goal.record.id, left.reason),
            }
        }
    }

    /// Returns false if the daemon died before the base could move.
    fn land(&mut self, stack: &[StackedGoal]) -> bool {
        let Some(top) = stack.last() else { return true };
        let crashes = self.daemon.crashes;
        for stacked in stack {
            self.check_may_land(stacked, top.tip);
            let landing = QueueLanding {
                commit: stacked.tip.commit,
                change: stacked.change,
                tip: top.tip.commit,
                evidence: Vec::new(),
            };
            let announcement = Event::Queue(QueueEvent::Announce(landing));
            self.daemon.send(&stacked.goal.record.id, announcement);
        }
        if self.daemon.crashes != crashes {
            return false;
        }
        for user in self.users.iter_mut() {
            user.base = top.tip;
        }
        self.daemon.count(Milestone::QueueLanding);
        if stack.len() > 1 {
            self.daemon.count(Milestone::QueueLandingOfSeveral);
        }
        // The next daemon sees that the base has the announced tip, so a crash only delays these records.
        for stacked in stack {
            let goal = &stacked.goal.record.id;
            for _ in 0..MAX_TURNS {
                if self.daemon.state(goal) != GoalState::Landed {
                    self.daemon
                        .send(goal, Event::Landed(Some(LandedCopy::Queued)));
                }
            }
            assert_eq!(
                self.daemon.state(goal),
                GoalState::Landed,
                "7: a landing has no record"
            );
        }
        true
    }

    fn check_may_land(&mut self, stacked: &StackedGoal, tip: Base) {
        let goal = &stacked.goal;
        let trees = &mut self.daemon.repository.trees;
        for subject in goal.plan.subjects() {
            let view = trees.view(&goal.plan, subject, tip.tree);
            assert_eq!(
                first_failing_check(trees, &goal.plan, subject, view),
                None,
                "2: the base moves to a tree that fails the contract of a landing goal"
            );
        }
        assert!(
            goal.record.untried_commits().is_none(),
            "6: a goal lands without a person's commits"
        );
        for node in &goal.plan.nodes {
            let record = &goal.nodes[&node.name];
            let acceptance = record
                .acceptance
                .as_ref()
                .expect("1: unverified work lands");
            let is_approved = record.approved.contains(&acceptance.patch)
                || record.landed == Some(acceptance.attempt);
            assert!(
                is_approved || !(node.approval || acceptance.is_unproven()),
                "1: the queue lands work that waits for a person"
            );
        }
    }

    fn repair(&mut self, goal: &GoalId, remedy: Remedy) {
        let entry = self.daemon.record(goal).queued.as_ref();
        assert!(
            entry.is_some_and(|entry| entry.may_repair),
            "5: the queue calls an agent without `--repair`"
        );
        self.daemon.count(Milestone::QueueRepair);
        self.last_request += 1;
        let place = QueuePlace {
            request: self.last_request,
            position: 0,
        };
        self.daemon
            .send(goal, Event::Queue(QueueEvent::Repair { place, remedy }));
        let user = self.users.iter().find(|user| user.goal == *goal).unwrap();
        user.run(self.daemon, FreshAttempts::All);
    }

    fn leave(&mut self, goal: &GoalId, reason: String) {
        assert_ne!(reason, "", "a goal leaves the queue for no reason");
        let leave = QueueEvent::Leave {
            reason,
            evidence: None,
        };
        self.daemon.send(goal, Event::Queue(leave));
    }
}
