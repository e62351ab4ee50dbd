//! The seven invariants, numbered as in `docs/architecture.md`. They are checked against the
//! world's own idea of what passes, not the engine's.

use super::machine::Machine;
use super::world::{HIDDEN, PROTECTED};
use crate::engine::command::STUCK;
use crate::engine::{Job, Question, Work};
use crate::pipeline::Node;
use crate::plan::{Plan, Subject};
use crate::record::{CallOrder, Cause, Change, Digest, Extent, GoalId, GoalState, NodeState, Oid};

/// The node that a job runs an agent or a gate for.
fn worker(job: &Job) -> Option<&Node> {
    match &job.work {
        Work::Call(order) => Some(&job.plan.nodes[order.node]),
        Work::Gate(order) => Some(&job.plan.nodes[order.subject.node()?]),
        _ => None,
    }
}

impl Machine {
    pub fn check_start(&mut self, job: &Job) {
        for (other, theirs) in self
            .jobs
            .values()
            .filter_map(|other| Some((other, worker(other)?)))
        {
            let is_rival = |ours: &Node| {
                (&job.goal, &ours.name) != (&other.goal, &theirs.name)
                    && ours.locks.iter().any(|lock| theirs.locks.contains(lock))
            };
            assert!(
                !worker(job).is_some_and(is_rival),
                "2: two nodes hold one lock"
            );
        }
        match &job.work {
            Work::Call(order) => self.check_call(job, order),
            Work::Review(order) => {
                let history = &self.stored[&job.goal];
                assert!(
                    history.opinions.iter().all(|(key, _)| *key != order.key),
                    "5: a reviewer is asked twice"
                );
                assert!(!history.goal.refresh, "a refresh calls a reviewer");
            }
            Work::Gate(order) => {
                self.count(if matches!(order.extent, Extent::UpTo(_)) {
                    "partial gates"
                } else {
                    "gates"
                });
                assert!(
                    !self.trees.get(order.view.open).contains_key(HIDDEN),
                    "3: a visible check got a hidden file"
                );
                assert_ne!(
                    self.trees.get(order.view.widest()).get(PROTECTED),
                    Some(&666),
                    "3: an agent's test got to a gate"
                );
                let passed = self.stored[&job.goal]
                    .verdicts
                    .iter()
                    .any(|verdict| verdict.key == order.key && verdict.fault.is_none());
                assert!(!passed, "5: a gate that has passed runs again");
            }
            Work::Ask(Question::Publish(commit)) => {
                let verified = self.stored[&job.goal]
                    .goal
                    .verified
                    .clone()
                    .expect("7: published before it was stored");
                assert_eq!(
                    (verified.commit, verified.tree),
                    (*commit, self.commits[commit]),
                    "6: another commit than the verified one"
                );
                self.check_verified(&job.goal);
            }
            _ => {}
        }
    }

    fn check_call(&mut self, job: &Job, order: &CallOrder) {
        self.count(if order.call.repair.is_some() {
            "repairs"
        } else {
            "calls"
        });
        let (history, node) = (self.stored[&job.goal].clone(), &job.plan.nodes[order.node]);
        let record = &history.nodes[&node.name];
        assert_eq!(
            record.call.as_ref(),
            Some(&order.call),
            "7: an agent starts before its call is stored"
        );
        assert!(!history.goal.refresh, "a refresh calls an agent");

        let spent = history
            .charges
            .iter()
            .filter(|charge| charge.landings == history.goal.landings)
            .sum();
        assert_eq!(
            job.plan
                .budget
                .as_ref()
                .and_then(|budget| budget.reached(&spent, true)),
            None,
            "a call past the budget"
        );
        if let Some(parent) = node.parent.map(|parent| &job.plan.nodes[parent]) {
            let record = &history.nodes[&parent.name];
            let is_approved = record
                .approved
                .contains(&Digest::of(record.plan.as_deref()))
                || record.landed == parent.delegated;
            assert!(
                !parent.approval || is_approved,
                "a child works on a plan that isn't approved"
            );
        }

        let others = self
            .jobs
            .values()
            .filter(|other| other.goal == job.goal && matches!(other.work, Work::Call(_)));
        assert!(
            others.clone().count() < job.plan.concurrency,
            "too many agents at once"
        );
        for theirs in others.filter_map(worker) {
            let both_own = |file: &str| {
                node.owns.matches(file.as_bytes()) && theirs.owns.matches(file.as_bytes())
            };
            assert!(
                node.name != theirs.name && !both_own("shared0") && !both_own("shared1"),
                "2: two writers of one file"
            );
        }
        if order.call.repair.is_some() || node.redo_on_stale || node.delegate {
            return;
        }
        for (_, attempt) in history
            .attempts
            .iter()
            .filter(|(name, _)| *name == node.name)
        {
            let is_artifact = attempt.fault.is_none()
                && attempt.call.repair.is_none()
                && attempt.number() > record.retired
                && record.refused != Some(attempt.patch)
                && (node.contract.reviews.is_empty() || !self.trees.is_ugly(attempt.change()));
            let fitted = self.trees.fit(
                &job.plan,
                order.node,
                order.call.input,
                attempt.change(),
                false,
            );
            let passes = fitted.is_ok_and(|fitted| {
                self.trees
                    .gate(
                        &job.plan,
                        Subject::Node(order.node),
                        fitted.view,
                        Extent::Whole,
                    )
                    .is_none()
            });
            assert!(
                !(is_artifact
                    && attempt.call.spec_hashes.task == order.call.spec_hashes.task
                    && passes),
                "5: a recorded artifact would pass"
            );
        }
    }

    /// What must hold of a goal's records at any moment.
    pub fn check_stored(&mut self, goal: &GoalId) {
        let record = self.stored[goal].goal.clone();
        assert_ne!(record.status.reason.as_deref(), Some(STUCK));
        if record.status.cause == Some(Cause::Budget) {
            self.count("spent budgets");
        }
        if record.status.state == GoalState::Running {
            return;
        }
        assert!(
            !self.stored[goal].nodes.values().any(|node| {
                node.position.is_some()
                    && matches!(node.status.state, NodeState::Running | NodeState::Verifying)
            }),
            "a node is at work in a goal that isn't"
        );
        if record.status.state == GoalState::Accepted && record.seen == record.definition {
            let verified = record.verified.expect("1: accepted with nothing verified");
            assert_eq!(
                self.branches.get(goal),
                Some(&verified.commit),
                "the branch isn't at the verified commit"
            );
            if (verified.definition, verified.base) == (record.definition, record.base) {
                self.check_verified(goal);
            }
        }
    }

    fn check_verified(&mut self, goal: &GoalId) {
        let (history, plan) = (self.stored[goal].clone(), self.plan_of(goal));
        let verified = history.goal.verified.as_ref().unwrap();
        for (index, node) in plan.nodes.iter().enumerate() {
            let record = &history.nodes[&node.name];
            let acceptance = record
                .acceptance
                .as_ref()
                .filter(|_| record.status.state == NodeState::Accepted);
            let acceptance = acceptance.expect("1: a node of a verified goal isn't accepted");
            self.check_evidence(goal, &plan, Subject::Node(index), acceptance.change.to);
            let changed = self.trees.changed(acceptance.change);
            assert!(
                changed
                    .iter()
                    .all(|path| node.owns.matches(path.as_bytes())),
                "2: an artifact holds a path that isn't its own"
            );
            let is_reviewed = plan
                .lineage(index)
                .any(|elder| !plan.nodes[elder].contract.reviews.is_empty());
            assert!(
                !is_reviewed || !self.trees.is_ugly(acceptance.change),
                "1: accepted work fails its review"
            );
            assert!(
                !node.approval || record.has_approved(acceptance),
                "accepted without approval"
            );
        }
        for fix in history
            .goal
            .fixes
            .iter()
            .filter(|fix| plan.nodes[plan.find(&fix.node).unwrap()].approval)
        {
            let (_, attempt) = history
                .attempts
                .iter()
                .find(|(name, attempt)| (name, attempt.number()) == (&fix.node, fix.attempt))
                .unwrap();
            assert!(
                history.nodes[&fix.node].approved.contains(&attempt.patch),
                "a fix went in without approval"
            );
        }
        plan.subjects()
            .for_each(|subject| self.check_evidence(goal, &plan, subject, verified.tree));
        let changed = self.trees.changed(Change {
            from: verified.base.tree,
            to: verified.tree,
        });
        assert!(
            !changed
                .iter()
                .any(|path| path == PROTECTED || path == HIDDEN),
            "3: a protected file changed"
        );
    }

    fn check_evidence(&mut self, goal: &GoalId, plan: &Plan, subject: Subject, tree: Oid) {
        let view = self.trees.view(plan, subject, tree);
        assert_eq!(
            self.trees.gate(plan, subject, view, Extent::Whole),
            None,
            "1: accepted work fails its contract"
        );
        let key = plan.gate_key(subject, view, Extent::Whole);
        let has_evidence = self.stored[goal]
            .verdicts
            .iter()
            .any(|verdict| verdict.key == key && verdict.fault.is_none());
        assert!(
            has_evidence,
            "1: accepted without stored evidence on these files"
        );
    }
}
