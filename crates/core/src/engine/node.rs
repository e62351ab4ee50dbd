//! The life of a node: wait for upstream, offer recorded artifacts to the gate, and only then
//! call the agent.

use std::collections::HashSet;
use std::sync::Arc;

use super::goal::{Actor, JobKey, NodeOutcome};
use super::pool::HeldLocks;
use super::review::WorkToReview;
use super::turn::{GoalStep, Wait};
use super::{TreeQuestion, Work};
use crate::plan::{Plan, Subject};
use crate::record::{
    Acceptance, Attempt, Call, CallOrder, Cause, Change, Digest, Extent, Fault, NodeState, Oid,
    Repair, Role, Status, View,
};

/// The most recorded artifacts that are tried before an agent is called.
const MAX_CANDIDATES: usize = 16;

/// What came of offering an artifact. One that is passed over has no fault.
pub type Offered = Result<Acceptance, Option<Fault>>;

impl GoalStep<'_> {
    pub fn move_node(&mut self, index: usize) {
        let result = self.work_out(index);
        if !matches!(result, Err(Wait::Job | Wait::Queue)) {
            self.release(index);
        }
        match result {
            Ok(settled) => self.settle(index, settled),
            Err(wait) => self.show_wait(index, &wait),
        }
    }

    fn work_out(&mut self, index: usize) -> Result<NodeOutcome, Wait> {
        let plan = self.plan();
        if let Some(call) = self.goal.nodes[index].record.call.clone() {
            let key = JobKey::Call(plan.nodes[index].name.clone());
            self.known(&key)?;
            return Err(self.start(
                key,
                Work::Collect {
                    node: index,
                    call: call.into(),
                },
                HeldLocks::default(),
            ));
        }
        self.withdraw_plans(index)?;
        let settled = |other: &usize| self.goal.nodes[*other].settled;
        if let Some(other) = plan.graph.before[index]
            .iter()
            .rev()
            .find(|other| settled(other).is_none())
        {
            // It may have been at work when something upstream went back to its owner.
            let state = self.goal.nodes[index].record.status.state;
            if matches!(
                state,
                NodeState::Waiting | NodeState::Running | NodeState::Verifying
            ) {
                let reason = format!("waits for {}", plan.nodes[*other].name);
                self.show(
                    index,
                    Status::because(NodeState::Waiting, Cause::Upstream, reason),
                );
            }
            return Err(Wait::Others);
        }
        if let Some(need) = plan.nodes[index]
            .needs
            .iter()
            .find(|n| settled(n) == Some(NodeOutcome::Failed))
        {
            let reason = format!("needs {}", plan.nodes[*need].name);
            self.show(
                index,
                Status::because(NodeState::Blocked, Cause::Upstream, reason),
            );
            self.goal.edit(index).fault = None;
            return Ok(NodeOutcome::Failed);
        }
        let input = match self.input(index)? {
            Ok(input) => input,
            Err(fault) => return Ok(self.reject(index, Some(fault))),
        };
        let mut faults = Vec::new();
        for attempt in self.candidates(index) {
            let offered = match plan.nodes[index].delegate {
                true => self.offer_plan(index, input, &attempt)?,
                false => self.offer(index, input, &attempt)?,
            };
            match offered {
                Ok(acceptance) => return self.accept(index, acceptance),
                Err(fault) if faults.is_empty() => faults.extend(fault),
                Err(_) => {}
            }
        }
        self.call_owner(index, input, faults)
    }

    /// The artifact that downstream builds on in this run.
    pub fn delivered(&self, index: usize) -> Option<&Acceptance> {
        let node = &self.goal.nodes[index];
        node.record
            .acceptance
            .as_ref()
            .filter(|_| node.settled == Some(NodeOutcome::Accepted))
    }

    fn input(&mut self, index: usize) -> Result<Result<Oid, Fault>, Wait> {
        if let Some(input) = self.goal.nodes[index].input {
            return Ok(Ok(input));
        }
        let change = |other| self.delivered(other).map(|acceptance| acceptance.change);
        let question = input_question(&self.goal.plan, self.goal.record.base.tree, index, change);
        let input = self.tree(question)?.composed();
        self.goal.nodes[index].input = input.clone().ok();
        Ok(input)
    }

    /// The recorded artifacts for the present task: the one last used, then the newest.
    pub fn candidates(&self, index: usize) -> Vec<Arc<Attempt>> {
        let (node, task) = (
            &self.goal.nodes[index],
            self.goal.plan.spec_hashes(Subject::Node(index)).task,
        );
        let record = &node.record;
        let head = record.head.and_then(|number| node.attempt(number));
        let mut seen = HashSet::new();
        let usable = head
            .into_iter()
            .chain(node.attempts.iter().rev())
            .filter(|attempt| {
                attempt.fault.is_none()
                    && attempt.call.repair.is_none()
                    && attempt.call.spec_hashes.task == task
                    && record.may_offer(attempt.number())
                    && self.is_upheld(attempt)
                    && seen.insert(attempt.number())
            });
        // To try an older plan would set its children to work.
        let most = if self.goal.plan.nodes[index].delegate {
            1
        } else {
            MAX_CANDIDATES
        };
        usable.take(most).cloned().collect()
    }

    /// Puts an artifact on the input and asks the gate, and then the reviewers.
    pub fn offer(&mut self, index: usize, input: Oid, attempt: &Attempt) -> Result<Offered, Wait> {
        let (plan, subject) = (self.plan(), Subject::Node(index));
        let (spec, spec_hashes) = (&plan.nodes[index], plan.spec_hashes(subject));
        let landed = self.goal.nodes[index].record.landed == Some(attempt.number());
        // Outputs never land, so a node that has nothing else goes on being redone.
        if spec.redo_on_stale
            && !spec.delegate
            && (!landed || spec.owns == spec.outputs)
            && (attempt.call.spec_hashes != spec_hashes
                || !attempt
                    .call
                    .view
                    .has_same_files(&self.view(subject, input)?))
        {
            return Ok(Err(None));
        }
        let (patch, changes) = self.work_of(index, attempt);
        if !landed {
            // With `approval` the person is asked again, and may have changed their mind.
            if !spec.approval && self.goal.nodes[index].record.refused == Some(patch) {
                return Ok(Err(Some(Fault::Refused)));
            }
            if spec.contract.needs_handoff && attempt.handoff.is_none() {
                return Ok(Err(Some(Fault::Handoff {
                    problem: "none was written".into(),
                })));
            }
        }
        let (artifact, subject) = (
            attempt.change(),
            if landed {
                plan.finished(index)
            } else {
                subject
            },
        );
        let fitted = match self
            .tree(TreeQuestion::Fit {
                node: index,
                input,
                artifact,
                repair: false,
                landed,
            })?
            .fitted()
        {
            Ok(fitted) => fitted,
            Err(fault) => return Ok(Err(Some(fault))),
        };
        let verdict = self.gate_for(subject, fitted.view, Extent::Whole, Some(attempt.number()))?;
        if verdict.fault.is_some() {
            return Ok(Err(verdict.fault));
        }
        let work = WorkToReview {
            subject,
            attempt: attempt.number(),
            patch,
            changes,
            view: fitted.view,
            verdict: &verdict,
        };
        let opinions = match self.review(&work)? {
            Ok(opinions) => opinions,
            Err(fault) => return Ok(Err(Some(fault))),
        };
        Ok(Ok(Acceptance {
            attempt: attempt.number(),
            artifact,
            patch,
            opinions,
            reads: attempt.call_activity.reads.clone(),
            change: Change {
                from: input,
                to: fitted.output,
            },
            stat: if landed {
                Default::default()
            } else {
                attempt.stat
            },
            view: fitted.view,
            spec_hashes,
            verdict,
        }))
    }

    fn accept(&mut self, index: usize, acceptance: Acceptance) -> Result<NodeOutcome, Wait> {
        let wants_approval = self.goal.plan.nodes[index].approval;
        let must_ask = wants_approval && !self.goal.nodes[index].record.has_approved(&acceptance);
        if let Some(attempt) = self.goal.nodes[index]
            .attempt(acceptance.attempt)
            .filter(|_| !must_ask)
            .cloned()
        {
            self.bind(index, &attempt)?;
        }
        let maker = self.goal.nodes[index]
            .attempt(acceptance.attempt)
            .map(|attempt| attempt.call.agent.clone());
        let maker = maker.filter(|maker| {
            self.goal.plan.nodes[index]
                .agents
                .iter()
                .any(|agent| agent.name == *maker)
        });
        let record = self.goal.edit(index);
        record.agent = maker.unwrap_or(record.agent.clone());
        let was_stale = |old: &Acceptance| {
            (old.view, old.spec_hashes) != (acceptance.view, acceptance.spec_hashes)
        };
        match record.passed.contains(&acceptance.attempt) {
            true => record.saved += u32::from(record.acceptance.as_ref().is_some_and(was_stale)),
            false => record.passed.push(acceptance.attempt),
        }
        record.unfinished.take_if(|work| work.call.repair.is_none());
        if record
            .acceptance
            .as_ref()
            .is_none_or(|old| old.attempt != acceptance.attempt)
        {
            (record.objection, record.refused) = (None, None);
        }
        record.head = Some(acceptance.attempt);
        record.settled = record.attempts;
        record.fault = None;
        record.delivered = !must_ask;
        let patch = record.acceptance.insert(acceptance).patch;
        if must_ask {
            self.pause(index, patch, "waits for approval");
            return Err(Wait::Others);
        }
        self.show(index, Status::plain(NodeState::Accepted));
        Ok(NodeOutcome::Accepted)
    }

    pub fn pause(&mut self, index: usize, patch: Digest, reason: &str) {
        self.show(
            index,
            Status::because(NodeState::Paused, Cause::Approval, reason),
        );
        self.goal.edit(index).pending = Some(patch);
    }

    fn call_owner(
        &mut self,
        index: usize,
        input: Oid,
        mut faults: Vec<Fault>,
    ) -> Result<NodeOutcome, Wait> {
        let (plan, subject) = (self.plan(), Subject::Node(index));
        let node = &self.goal.nodes[index];
        let start = node
            .record
            .head
            .and_then(|number| node.attempt(number))
            .cloned();
        let last = start
            .as_ref()
            .filter(|start| start.call.spec_hashes.task == plan.spec_hashes(subject).task);
        faults.splice(..0, last.and_then(|attempt| attempt.fault.clone()));
        let has_artifact = node.attempts.iter().any(|attempt| attempt.fault.is_none());
        let start = start.filter(|start| node.record.landed != Some(start.number()));

        if self.goal.record.refresh {
            self.needs_agent(index, NodeState::Stale, faults.first());
            return Err(Wait::Others);
        }
        let record = self.goal.edit(index);
        record.granted = record.granted.max(record.settled);
        if self.attempts_left(index) == 0 {
            return Ok(self.reject(index, faults.into_iter().next()));
        }
        let view = self.view(subject, input)?;
        if !has_artifact
            && plan
                .contract(subject)
                .checks
                .iter()
                .any(|check| check.fails_before)
        {
            let verdict = self.gate(subject, view, Extent::Before)?;
            if verdict.fault.is_some() {
                return Ok(self.reject(index, verdict.fault));
            }
        }
        match self.call_agent(index, (input, view), None, start, faults)? {}
    }

    pub fn call_agent(
        &mut self,
        index: usize,
        (input, view): (Oid, View),
        repair: Option<Repair>,
        start: Option<Arc<Attempt>>,
        faults: Vec<Fault>,
    ) -> Result<std::convert::Infallible, Wait> {
        self.await_answer(index)?;
        self.needs_agent(index, NodeState::Waiting, faults.first());
        let (plan, attempts_left) = (self.plan(), self.attempts_left(index));
        let (spec, spec_hashes) = (&plan.nodes[index], plan.spec_hashes(Subject::Node(index)));
        let agent = spec.agents.len() - attempts_left.div_ceil(spec.attempts) as usize;
        let attempt = self.goal.nodes[index].record.attempts + 1;
        let role = if repair.is_some() {
            Role::Fix
        } else {
            Role::Work
        };
        let (call_budget, hold) = self.admit(index, &spec.agents[agent], role, attempt)?;

        let (run, base) = (self.goal.record.run, self.goal.record.base.commit);
        let children = if spec.delegate {
            self.goal.failed_children(&spec.name)
        } else {
            Vec::new()
        };
        let upstream = self.upstream_attempts(index, repair.is_some());
        let record = self.goal.edit(index);
        (record.calls, record.agent) = (record.calls + 1, call_budget.charge.agent.clone());
        let call = Call {
            serial: record.calls,
            attempt,
            run,
            agent: record.agent.clone(),
            base,
            input,
            view,
            spec_hashes,
            repair,
            is_over_budget: false,
        };
        (record.call, record.status.state) = (Some(call.clone()), NodeState::Running);
        let unfinished = record
            .unfinished
            .clone()
            .filter(|work| work.call.repair == repair);
        let order = CallOrder {
            node: index,
            call,
            start: unfinished.or(start),
            agent,
            call_budget,
            faults,
            children,
            objection: record.objection.clone(),
            plan: record.plan.clone(),
            attempts_left,
            upstream,
        };
        Err(self.start(
            JobKey::Call(spec.name.clone()),
            Work::Call(order.into()),
            hold,
        ))
    }

    pub fn needs_agent(&mut self, index: usize, state: NodeState, fault: Option<&Fault>) {
        let status = match (fault, state) {
            (Some(fault), _) => Status::for_fault(state, fault),
            (None, NodeState::Stale) => {
                Status::because(state, Cause::Changed, "it needs its agent")
            }
            (None, NodeState::Rejected) => {
                Status::because(state, Cause::AgentFailed, "it is out of attempts")
            }
            (None, _) => Status::plain(state),
        };
        self.show(index, status);
        self.goal.edit(index).fault = fault.cloned();
    }

    /// Over all its agents.
    pub fn attempts_left(&self, index: usize) -> u32 {
        let (node, task) = (
            &self.goal.nodes[index],
            self.goal.plan.spec_hashes(Subject::Node(index)).task,
        );
        let counted = node.attempts.iter().rev().take_while(|attempt| {
            attempt.number() > node.record.granted
                && attempt.call.spec_hashes.task == task
                && self.is_upheld(attempt)
        });
        let spec = &self.goal.plan.nodes[index];
        (spec.attempts * spec.agents.len() as u32).saturating_sub(counted.count() as u32)
    }

    pub fn view(&mut self, subject: Subject, tree: Oid) -> Result<View, Wait> {
        Ok(self.tree(TreeQuestion::View { subject, tree })?.view())
    }

    fn reject(&mut self, index: usize, fault: Option<Fault>) -> NodeOutcome {
        self.needs_agent(index, NodeState::Rejected, fault.as_ref());
        NodeOutcome::Failed
    }

    fn settle(&mut self, index: usize, settled: NodeOutcome) {
        self.goal.edit(index).delivered = settled == NodeOutcome::Accepted;
        if self.goal.nodes[index].settled.replace(settled).is_none() {
            self.goal.accepted += usize::from(settled == NodeOutcome::Accepted);
            self.goal.queues.now.extend(
                self.goal.plan.graph.after[index]
                    .iter()
                    .copied()
                    .map(Actor::Node),
            );
        }
        if self.goal.accepted == self.goal.nodes.len() {
            self.goal.queues.now.insert(Actor::Assembly);
        }
    }

    /// Sets a node's standing. While it is at work on its own artifact, nothing downstream of it
    /// can be called accepted or blocked.
    pub fn show(&mut self, index: usize, status: Status<NodeState>) {
        use NodeState::{Accepted, Blocked, Paused, Rejected, Stale, Waiting};
        let is_open = !matches!(status.state, Accepted | Rejected | Blocked);
        let mut upstream =
            Vec::from_iter((is_open && self.goal.nodes[index].settled.is_none()).then_some(index));
        let record = self.goal.edit(index);
        (record.status, record.pending) = (status, None);
        let plan = self.plan();
        while let Some(earlier) = upstream.pop() {
            for &later in &plan.graph.after[earlier] {
                let reason = || format!("waits for {}", plan.nodes[earlier].name);
                self.goal.edit(later).status = match self.goal.nodes[later].record.status.state {
                    Accepted => Status::because(Stale, Cause::Upstream, reason()),
                    Blocked | Paused => Status::plain(Waiting),
                    _ => continue,
                };
                self.goal.edit(later).pending = None;
                upstream.push(later);
            }
        }
    }
}

/// How to make a node's input: from the output of its last predecessor, with whatever else is
/// upstream. That keeps a long chain linear. `change` is None for a node that delivered nothing.
pub fn input_question(
    plan: &Plan,
    base: Oid,
    index: usize,
    change: impl Fn(usize) -> Option<Change>,
) -> TreeQuestion {
    let graph = &plan.graph;
    let mut missing = graph.upstream[index].clone();
    let mut onto = base;
    if let Some((last, output)) = graph.before[index]
        .iter()
        .rev()
        .find_map(|n| Some((*n, change(*n)?.to)))
    {
        missing.difference_with(&graph.upstream[last]);
        missing.remove(last);
        onto = output;
    }
    let changes = missing
        .ones()
        .filter_map(change)
        .filter(|change| !change.is_empty());
    TreeQuestion::Compose {
        onto,
        changes: changes.collect(),
    }
}
