//! Stands in for a person, who edits, runs, commits, approves, rejects, cancels and lands at random.

use super::coverage::Milestone;
use super::daemon::SimulatedDaemon;
use super::pipelines::{HIDDEN_FILE, PROTECTED_FILE, SPEC_FILES, SimulatedPipeline};
use crate::engine::fakes::FakeFiles;
use crate::engine::{Event, FreshAttempts};
use crate::record::{Base, GoalId, GoalState, NodeName, NodeState};

/// A person with one goal, and the files that they have for it.
#[derive(Clone)]
pub struct SimulatedUser {
    pub goal: GoalId,
    pub pipeline: SimulatedPipeline,
    pub base: Base,
    pub watches: bool,
}

impl SimulatedUser {
    pub fn new(goal: &str, pipeline: SimulatedPipeline, daemon: &mut SimulatedDaemon) -> Self {
        let files: FakeFiles = SPEC_FILES
            .into_iter()
            .chain([PROTECTED_FILE, HIDDEN_FILE])
            .map(|file| (file.into(), 0))
            .collect();
        Self {
            goal: GoalId::from_name(goal, None),
            pipeline,
            base: daemon.repository.trees.commit(files, 0),
            watches: daemon.one_in(3),
        }
    }

    pub fn act(&mut self, daemon: &mut SimulatedDaemon) {
        if !daemon.repository.goals.contains_key(&self.goal) {
            self.submit(daemon);
            return;
        }
        if daemon.one_in(3)
            && let Some(node) = self.random_node(daemon, &[NodeState::Paused])
        {
            daemon.count(Milestone::Approval);
            daemon.send(&self.goal, Event::Approve { node, patch: None });
            return;
        }
        match daemon.rng.u8(..38) {
            0..2 => self.land_sooner_or_later(daemon),
            2..5 => {
                self.pipeline.edit(&mut daemon.rng);
                self.react_to_change(daemon);
            }
            5..8 => {
                self.move_base(daemon);
                self.react_to_change(daemon);
            }
            8 => {
                daemon.repository.tools += 1;
                self.react_to_change(daemon);
            }
            9 | 25..30 => self.edit_and_undo(daemon),
            10..12 => self.reject_some_work(daemon),
            12 => {
                daemon.count(Milestone::Cancel);
                daemon.send(&self.goal, Event::Cancel);
            }
            13 => self.retry_some_node(daemon),
            14 => daemon.send(&self.goal, Event::Resume),
            15 => daemon.crash(),
            16..19 | 30 => {
                self.run_calmly(daemon);
                self.move_base(daemon);
                let may_refresh = !daemon.one_in(5);
                self.land(daemon, may_refresh);
            }
            // The person runs the goal before the daemon has noticed the change.
            19..21 => {
                daemon.finish_all_jobs();
                self.move_base(daemon);
                self.submit(daemon);
            }
            21..25 => self.commit_by_hand(daemon),
            33..38 => self.run_after_unrelated_commit(daemon),
            _ => self.submit(daemon),
        }
    }

    fn land_sooner_or_later(&mut self, daemon: &mut SimulatedDaemon) {
        if daemon.one_in(2) {
            daemon.finish_all_jobs();
        }
        let may_refresh = daemon.one_in(2);
        self.land(daemon, may_refresh);
    }

    /// Commits a change to a file that nodes read, that none reads, or that a node writes.
    pub fn move_base(&mut self, daemon: &mut SimulatedDaemon) {
        let mut choices = SPEC_FILES.to_vec();
        choices.extend(["unread", "n0"]);
        let file = daemon.rng.choice(choices).unwrap();
        let mut files = daemon.repository.trees.get(self.base.tree).clone();
        files.insert(file.into(), daemon.rng.u32(..3));
        // On a base that fails the assembly by itself, only a fix from an earlier run could pass.
        if file == "n0" {
            files.insert("fix0".into(), 1);
        }
        self.base = daemon.repository.trees.commit(files, daemon.rng.u32(..));
    }

    /// The daemon notices the change first. Then the person may refresh, land, run or do nothing.
    fn react_to_change(&mut self, daemon: &mut SimulatedDaemon) {
        self.watch(daemon);
        let is_stale = daemon.state(&self.goal) == GoalState::Stale;
        match daemon.rng.u8(..6) {
            0 if is_stale => self.refresh(daemon),
            1 | 2 if is_stale => self.land_sooner_or_later(daemon),
            0 | 1 => {}
            _ => self.submit(daemon),
        }
    }

    fn edit_and_undo(&mut self, daemon: &mut SimulatedDaemon) {
        daemon.finish_all_jobs();
        let mut editing = self.clone();
        editing.pipeline.edit(&mut daemon.rng);
        editing.update_staleness(daemon);
        self.update_staleness(daemon);
    }

    fn reject_some_work(&self, daemon: &mut SimulatedDaemon) {
        if let Some(node) = self.random_node(daemon, &[NodeState::Paused, NodeState::Accepted]) {
            daemon.count(Milestone::Objection);
            let reason = "no".into();
            daemon.send(&self.goal, Event::Reject { node, reason });
        }
    }

    fn retry_some_node(&self, daemon: &mut SimulatedDaemon) {
        let fresh = match self.random_node(daemon, &[NodeState::Rejected, NodeState::Cancelled]) {
            Some(node) => FreshAttempts::Only(node),
            None => FreshAttempts::All,
        };
        self.run(daemon, fresh);
    }

    fn random_node(&self, daemon: &mut SimulatedDaemon, states: &[NodeState]) -> Option<NodeName> {
        let mut nodes = self.node_states(daemon);
        nodes.retain(|(_, state)| states.contains(state));
        daemon.rng.choice(nodes).map(|(name, _)| name)
    }

    pub fn node_states(&self, daemon: &SimulatedDaemon) -> Vec<(NodeName, NodeState)> {
        let nodes = daemon.repository.goals[&self.goal].nodes.iter();
        nodes
            .filter(|(_, record)| record.position.is_some())
            .map(|(name, record)| (name.clone(), record.status.state))
            .collect()
    }
}
