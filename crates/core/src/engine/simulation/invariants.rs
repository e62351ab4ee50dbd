//! Checks the seven invariants, which the messages number as `docs/architecture.md` does. What passes
//! is decided by the fake checks here, and never taken from the engine.

use super::agents::{FORBIDDEN_NUMBER, is_ugly, shared_files};
use super::coverage::Milestone;
use super::daemon::{LOCAL_GATES, SimulatedDaemon};
use super::pipelines::{HIDDEN_FILE, PROTECTED_FILE};
use crate::engine::conclusion::STUCK;
use crate::engine::fakes::{first_failing_check, is_proven, runs_tests, tools_version};
use crate::engine::{CallOrder, GateOrder, Job, Question, ReviewOrder, Work};
use crate::pipeline::{EngineChoice, Node};
use crate::plan::{Plan, Subject};
use crate::record::{
    Attempt, Cause, Evidence, Extent, GoalId, GoalState, History, NodeName, NodeState, Oid,
    ProofScope, Usage,
};

/// The manual promises that 16 artifacts are tried. One of those is the last one used, whatever its age.
const NEWEST_ARTIFACTS_TRIED: usize = 15;

/// These methods check what must hold when a job starts.
impl SimulatedDaemon {
    pub fn check_start(&mut self, job: &Job) {
        self.check_locks(job);
        match &job.work {
            Work::Call(order) => self.check_call(job, order),
            Work::Review(order) => self.check_review(job, order),
            Work::Gate(order) => self.check_gate(job, order),
            Work::Ask(Question::Publish(commit)) => self.check_publication(job, *commit),
            _ => {}
        }
    }

    fn check_locks(&self, job: &Job) {
        let Some(ours) = node_of(job) else { return };
        for other in self.jobs.values() {
            let Some(theirs) = node_of(other) else {
                continue;
            };
            let is_same_node = job.goal == other.goal && ours.name == theirs.name;
            let share_a_lock = ours.locks.iter().any(|lock| theirs.locks.contains(lock));
            assert!(is_same_node || !share_a_lock, "2: two nodes hold one lock");
        }
    }

    fn check_review(&self, job: &Job, order: &ReviewOrder) {
        let history = &self.repository.goals[&job.goal];
        assert!(
            history.opinions.iter().all(|(key, _)| *key != order.key),
            "5: a reviewer is asked twice"
        );
        assert!(!history.goal.refresh, "a refresh calls a reviewer");
    }

    fn check_gate(&mut self, job: &Job, order: &GateOrder) {
        match order.extent {
            Extent::Whole | Extent::Before => {}
            Extent::UpTo(_) => self.count(Milestone::PartialGate),
            Extent::Input => self.count(Milestone::InputTests),
            Extent::Proof {
                scope: ProofScope::Merge,
                ..
            } => self.count(Milestone::ProofOfMerge),
            Extent::Proof { .. } => self.count(Milestone::WholeProof),
        }
        let trees = &self.repository.trees;
        assert!(
            !trees.get(order.view.open).contains_key(HIDDEN_FILE),
            "3: a visible check got a hidden file"
        );
        assert_ne!(
            trees.get(order.view.widest()).get(PROTECTED_FILE),
            Some(&FORBIDDEN_NUMBER),
            "3: an agent's test got to a gate"
        );
        let mut verdicts = self.repository.goals[&job.goal].verdicts.iter();
        if let Some(latest) = verdicts.rfind(|verdict| verdict.key == order.key) {
            let has_same_tools =
                tools_version(&latest.toolchain) == tools_version(&order.toolchain);
            assert!(
                latest.fault.is_some() || !has_same_tools,
                "5: a gate that has passed runs again"
            );
        }
        let all_jobs = self.jobs.values().chain([job]);
        assert!(
            all_jobs.filter(|job| is_local_gate(job)).count() <= LOCAL_GATES,
            "too many gates run at once on this machine"
        );
    }

    pub fn check_shared_evidence(&self, job: &Job, order: &GateOrder, evidence: &Evidence) {
        let trees = &self.repository.trees;
        let failing = first_failing_check(trees, &job.plan, order.subject, order.view);
        let is_within_extent = |index: usize| match order.extent {
            Extent::UpTo(last) => index <= last,
            Extent::Whole | Extent::Before => true,
            Extent::Input | Extent::Proof { .. } => false,
        };
        assert!(
            !failing.is_some_and(is_within_extent),
            "1: a shared verdict stands in for a gate that would fail"
        );
        assert_eq!(
            tools_version(&evidence.verdict.toolchain),
            tools_version(&order.toolchain),
            "1: a shared verdict was reached with other tools"
        );
    }

    pub fn check_refused_evidence(&self, order: &GateOrder, evidence: &Evidence) {
        let verdict = &evidence.verdict;
        let has_same_tools = tools_version(&verdict.toolchain) == tools_version(&order.toolchain);
        assert!(
            verdict.fault.is_some() || !has_same_tools,
            "5: a gate that another goal has passed runs again"
        );
    }

    fn check_publication(&mut self, job: &Job, commit: Oid) {
        let verified = self.record(&job.goal).verified.as_ref();
        let verified = verified.expect("7: a commit is published before it is stored");
        let message = "6: another commit than the verified one is published";
        assert_eq!(verified.commit, commit, "{message}");
        assert_eq!(verified.tree, self.repository.commits[&commit], "{message}");
        self.check_verified(&job.goal);
    }

    fn check_call(&mut self, job: &Job, order: &CallOrder) {
        match order.call.repair {
            Some(_) => self.count(Milestone::Repair),
            None => self.count(Milestone::Call),
        }
        if order.call.is_for_proof {
            self.count(Milestone::SentBackForProof);
        }
        let history = &self.repository.goals[&job.goal];
        let node = &job.plan.nodes[order.node];
        assert_eq!(
            history.nodes[&node.name].call.as_ref(),
            Some(&order.call),
            "7: an agent starts before its call is stored"
        );
        assert!(!history.goal.refresh, "a refresh calls an agent");
        self.check_budget(job);
        self.check_plan_is_approved(job, node);
        self.check_other_agents(job, node);
        if order.call.repair.is_none() && !node.redo_on_stale && !node.delegate {
            self.check_no_artifact_would_pass(job, order);
        }
    }

    fn check_budget(&self, job: &Job) {
        let Some(budget) = &job.plan.budget else {
            return;
        };
        let history = &self.repository.goals[&job.goal];
        let charges = history.charges.iter();
        let spent: Usage = charges
            .filter(|charge| charge.landings == history.goal.landings)
            .sum();
        assert_eq!(budget.reached(&spent, true), None, "a call is over budget");
    }

    fn check_plan_is_approved(&self, job: &Job, child: &Node) {
        let Some(parent) = child.parent else { return };
        let parent = &job.plan.nodes[parent];
        let history = &self.repository.goals[&job.goal];
        let record = &history.nodes[&parent.name];
        let grafted = find_attempt(history, &parent.name, parent.delegated.unwrap());
        let is_approved =
            record.approved.contains(&grafted.patch) || record.landed == parent.delegated;
        assert!(
            !parent.approval || is_approved,
            "a child works on a plan that isn't approved"
        );
    }

    fn check_other_agents(&self, job: &Job, ours: &Node) {
        let others: Vec<&Node> = self
            .jobs
            .values()
            .filter(|other| other.goal == job.goal && matches!(other.work, Work::Call(_)))
            .filter_map(node_of)
            .collect();
        assert!(
            others.len() < job.plan.concurrency,
            "too many agents run at once"
        );
        let our_files = shared_files(ours);
        for theirs in others {
            let share_a_file = shared_files(theirs)
                .iter()
                .any(|file| our_files.contains(file));
            assert!(
                ours.name != theirs.name && !share_a_file,
                "2: one file has two writers"
            );
        }
    }

    fn check_no_artifact_would_pass(&mut self, job: &Job, order: &CallOrder) {
        let plan = &job.plan;
        let node = &plan.nodes[order.node];
        let history = &self.repository.goals[&job.goal];
        let trees = &mut self.repository.trees;
        let record = &history.nodes[&node.name];
        let artifacts = history.attempts.iter().filter(|(name, attempt)| {
            *name == node.name
                && attempt.fault.is_none()
                && attempt.call.repair.is_none()
                && attempt.call.spec_hashes.task == order.call.spec_hashes.task
        });
        for (age, (_, attempt)) in artifacts.rev().enumerate() {
            let is_tried = age < NEWEST_ARTIFACTS_TRIED || record.head == Some(attempt.number());
            let is_usable = attempt.number() > record.retired_up_to
                && record.rejected_patch != Some(attempt.patch)
                && (node.contract.reviews.is_empty() || !is_ugly(trees, attempt.change()));
            if !is_tried || !is_usable {
                continue;
            }
            let input = order.call.input;
            let outside_work = attempt.call.outside_work;
            let fitted = trees.fit(
                plan,
                order.node,
                input,
                attempt.change(),
                outside_work,
                false,
            );
            if let Ok(fitted) = fitted {
                let subject = Subject::Node(order.node);
                let fails = first_failing_check(trees, plan, subject, fitted.view).is_some();
                let input = trees.view(plan, subject, order.call.input);
                let is_unproven =
                    runs_tests(plan, subject) && !is_proven(trees, input, fitted.view);
                assert!(
                    fails || is_unproven,
                    "5: an agent is called though a recorded artifact would pass"
                );
            }
        }
    }
}

/// These methods check what must hold of a goal's records at any moment.
impl SimulatedDaemon {
    pub fn check_stored(&mut self, goal: &GoalId) {
        let record = self.record(goal).clone();
        assert_ne!(record.status.reason.as_deref(), Some(STUCK));
        if record.status.cause == Some(Cause::Budget) {
            self.count(Milestone::SpentBudget);
        }
        self.check_node_statuses(goal);
        if record.status.state != GoalState::Accepted
            || record.last_valid_definition != record.definition
        {
            return;
        }
        let verified = record.verified.expect("1: accepted with nothing verified");
        assert_eq!(
            self.repository.branches.get(goal),
            Some(&verified.commit),
            "the branch isn't at the verified commit"
        );
        if verified.definition == record.definition && verified.base == record.base {
            self.check_verified(goal);
        }
    }

    fn check_node_statuses(&self, goal: &GoalId) {
        let is_goal_running = self.state(goal) == GoalState::Running;
        for node in self.repository.goals[goal].nodes.values() {
            assert_eq!(
                node.pending.is_some(),
                node.status.state == NodeState::Paused,
                "a pending patch and a pause for approval don't go together"
            );
            let is_at_work = node.position.is_some()
                && matches!(node.status.state, NodeState::Running | NodeState::Verifying);
            assert!(
                is_goal_running || !is_at_work,
                "a node is at work in a goal that isn't"
            );
        }
    }

    fn check_verified(&mut self, goal: &GoalId) {
        let plan = self.repository.plan_of(goal);
        for index in 0..plan.nodes.len() {
            self.check_accepted_node(goal, &plan, index);
        }
        self.check_fixes_are_approved(goal, &plan);
        let change = self.record(goal).verified.as_ref().unwrap().change();
        for subject in plan.subjects() {
            self.check_evidence(goal, &plan, subject, change.to);
        }
        for path in self.repository.trees.changed_paths(change) {
            assert!(
                path != PROTECTED_FILE && path != HIDDEN_FILE,
                "3: a protected file changed"
            );
        }
    }

    fn check_accepted_node(&mut self, goal: &GoalId, plan: &Plan, index: usize) {
        let node = &plan.nodes[index];
        let record = &self.repository.goals[goal].nodes[&node.name];
        let message = "1: a node of a verified goal isn't accepted";
        assert_eq!(record.status.state, NodeState::Accepted, "{message}");
        let acceptance = record.acceptance.as_ref().expect(message);
        let change = acceptance.change;
        let trees = &self.repository.trees;
        for path in trees.changed_paths(change) {
            assert!(
                node.owns.matches(path.as_bytes()),
                "2: an artifact holds a path that isn't its own"
            );
        }
        let mut lineage = plan.lineage(index);
        let is_reviewed = lineage.any(|other| !plan.nodes[other].contract.reviews.is_empty());
        assert!(
            !is_reviewed || !is_ugly(trees, change),
            "1: accepted work fails its review"
        );
        let is_approved = record.approved.contains(&acceptance.patch)
            || record.landed == Some(acceptance.attempt);
        assert!(
            !node.approval || is_approved,
            "work is accepted without approval"
        );
        let is_unproven = acceptance.is_unproven();
        assert!(
            !is_unproven || is_approved,
            "1: unproven work is accepted without a person"
        );
        let is_in_base = record.landed == Some(acceptance.attempt);
        assert!(
            acceptance.proof.is_some() || is_in_base || !runs_tests(plan, Subject::Node(index)),
            "1: work whose checks run tests is accepted without a proof"
        );
        if is_unproven {
            self.count(Milestone::ApprovedUnproven);
        }
        self.check_evidence(goal, plan, Subject::Node(index), change.to);
    }

    fn check_fixes_are_approved(&self, goal: &GoalId, plan: &Plan) {
        let history = &self.repository.goals[goal];
        for fix in &history.goal.fixes {
            if !plan.nodes[plan.find(&fix.node).unwrap()].approval {
                continue;
            }
            let attempt = find_attempt(history, &fix.node, fix.attempt);
            assert!(
                history.nodes[&fix.node].approved.contains(&attempt.patch),
                "a fix went in without approval"
            );
        }
    }

    fn check_evidence(&mut self, goal: &GoalId, plan: &Plan, subject: Subject, tree: Oid) {
        let view = self.repository.trees.view(plan, subject, tree);
        assert_eq!(
            first_failing_check(&self.repository.trees, plan, subject, view),
            None,
            "1: accepted work fails its contract"
        );
        let history = &self.repository.goals[goal];
        let key = plan.gate_key(subject, view, Extent::Whole);
        // The tools only ever get newer, and they may do so in the middle of a run.
        let tools = tools_version(&history.goal.toolchains[&plan.spec_hashes(subject).sandbox]);
        let has_evidence = history.verdicts.iter().any(|verdict| {
            verdict.key == key
                && verdict.fault.is_none()
                && tools_version(&verdict.toolchain) >= tools
        });
        assert!(
            has_evidence,
            "1: work is accepted without stored evidence on these files and tools"
        );
    }
}

/// Returns the node that a job runs an agent or a gate for.
fn node_of(job: &Job) -> Option<&Node> {
    match &job.work {
        Work::Call(order) => Some(&job.plan.nodes[order.node]),
        Work::Gate(order) => Some(&job.plan.nodes[order.subject.node()?]),
        _ => None,
    }
}

fn is_local_gate(job: &Job) -> bool {
    let Work::Gate(order) = &job.work else {
        return false;
    };
    job.plan.contract(order.subject).sandbox.engine != EngineChoice::Kubernetes
}

fn find_attempt<'a>(history: &'a History, node: &NodeName, number: u32) -> &'a Attempt {
    let mut attempts = history.attempts.iter();
    let found = attempts.find(|(name, attempt)| name == node && attempt.number() == number);
    &found.unwrap().1
}
