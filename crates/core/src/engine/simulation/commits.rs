//! Has a person commit on their goal's branch, and checks what a refresh makes of that.

use super::agents::WRONG_NUMBER;
use super::coverage::Milestone;
use super::daemon::SimulatedDaemon;
use super::user::SimulatedUser;
use crate::engine::Event;
use crate::record::{GoalState, NodeName};

/// No agent writes this number into a note.
const PERSONS_NUMBER: u32 = 444;

impl SimulatedUser {
    /// The commit either adds a harmless note, or spoils the file that a node's check is about.
    pub fn commit_by_hand(&mut self, daemon: &mut SimulatedDaemon) {
        self.run_calmly(daemon);
        let Some(node) = self.node_with_own_work(daemon) else {
            return;
        };
        let is_harmless = daemon.one_in(2);
        let (file, number) = if is_harmless {
            (node.as_str().replace('n', "note"), PERSONS_NUMBER)
        } else {
            (node.to_string(), WRONG_NUMBER)
        };
        let adoption = daemon
            .repository
            .commit_by_hand(&self.goal, &node, &file, number);
        let crashes = daemon.crashes;
        daemon.send(&self.goal, Event::Adopt(adoption.into()));
        if daemon.crashes != crashes {
            return;
        }
        daemon.count(Milestone::AdoptedCommit);
        assert_eq!(
            daemon.state(&self.goal),
            GoalState::Stale,
            "1: a person's commit counts as accepted before any gate has seen it"
        );
        if daemon.one_in(4) {
            return;
        }

        if is_harmless && daemon.one_in(2) {
            self.run_calmly(daemon);
        } else {
            self.refresh(daemon);
            daemon.finish_all_jobs();
        }
        let record = daemon.record(&self.goal);
        if record.status.state == GoalState::Accepted {
            let files = daemon
                .repository
                .trees
                .get(record.verified.as_ref().unwrap().tree);
            // An agent that mends the assembly may write its own note over theirs.
            assert!(
                files.get(&file) == Some(&number) || record.tally.calls > 0,
                "6: a person's commit was dropped"
            );
            daemon.count(Milestone::AdoptedCommitAccepted);
        } else if !is_harmless {
            daemon.count(Milestone::AdoptedCommitFailed);
        }
    }

    /// Picks a node that has written files for the goal, which must be accepted as it stands.
    fn node_with_own_work(&self, daemon: &mut SimulatedDaemon) -> Option<NodeName> {
        let examined = self.update_staleness(daemon)?;
        let history = &daemon.repository.goals[&self.goal];
        if history.goal.status.state != GoalState::Accepted {
            return None;
        }
        let plan = &examined.inputs.plan;
        let own_nodes = plan
            .nodes
            .iter()
            .filter(|node| node.parent.is_none() && !node.delegate);
        let names: Vec<NodeName> = own_nodes
            .map(|node| node.name.clone())
            .filter(|name| history.nodes[name].landed.is_none())
            .collect();
        daemon.rng.choice(names)
    }
}
