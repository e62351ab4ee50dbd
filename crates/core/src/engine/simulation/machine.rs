//! Stands in for the daemon: stores rows, runs jobs in any order, and crashes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use fastrand::Rng;

use super::world::{HIDDEN, PROTECTED, Trees, UGLY, delegated, oid, wanted};
use crate::engine::{
    Answer, Effect, Engine, Event, GateOrder, Job, JobId, JobOutcome, Question, Replanned, Work,
};
use crate::pipeline::delegation::Plans;
use crate::pipeline::{Definition, EngineChoice};
use crate::plan::{Plan, Subject, expand};
use crate::record::{
    Attempt, CallBudget, CallOrder, Change, CheckEnd, Digest, Evidence, Fault, GoalEvent, GoalId,
    GoalState, History, NodeName, Oid, Opinion, Row, Usage, Verdict,
};

const GATES: usize = 2;

pub struct Machine {
    pub rng: Rng,
    pub trees: Trees,
    /// What survives a crash.
    pub stored: BTreeMap<GoalId, History>,
    pub plans: HashMap<Digest, (Arc<Plan>, Definition, Plans)>,
    pub commits: HashMap<Oid, Oid>,
    pub branches: HashMap<GoalId, Oid>,
    /// Agents that have exited, by the serial of their call, until their folder is swept.
    exited: HashMap<(GoalId, NodeName, u32), Attempt>,
    /// Each attempt whose agent ran to its end.
    paid: BTreeSet<(GoalId, NodeName, u32)>,
    pub jobs: BTreeMap<JobId, Job>,
    stopping: BTreeSet<JobId>,
    engine: Engine,
    /// While this is on, jobs meet trouble and the daemon crashes.
    pub is_stormy: bool,
    slips: HashMap<(GoalId, NodeName), u32>,
    pub counts: BTreeMap<&'static str, usize>,
}

impl Machine {
    pub fn new(seed: u64, trees: Trees) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            trees,
            stored: BTreeMap::new(),
            plans: HashMap::new(),
            commits: HashMap::new(),
            branches: HashMap::new(),
            exited: HashMap::new(),
            paid: BTreeSet::new(),
            jobs: BTreeMap::new(),
            stopping: BTreeSet::new(),
            engine: Engine::new(GATES),
            is_stormy: false,
            slips: HashMap::new(),
            counts: BTreeMap::new(),
        }
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn state(&self, goal: &GoalId) -> Option<GoalState> {
        self.stored
            .get(goal)
            .map(|history| history.goal.status.state)
    }

    pub fn plan_of(&self, goal: &GoalId) -> Arc<Plan> {
        self.plans[&self.stored[goal].goal.definition].0.clone()
    }

    /// Also returns the nodes whose plans were refused.
    pub fn load(&mut self, definition: Definition, mut plans: Plans) -> (Replanned, Vec<NodeName>) {
        let (pipeline, refused) = expand(&definition, &mut plans).unwrap();
        let digest = Digest::of([definition.digest().to_string(), format!("{plans:?}")]);
        let plan = Arc::new(Plan::new(pipeline, Default::default()));
        self.plans.insert(digest, (plan.clone(), definition, plans));
        (
            Replanned {
                definition: digest,
                plan,
            },
            refused.into_keys().collect(),
        )
    }

    fn charge(&mut self, goal: &GoalId, call_budget: &CallBudget) {
        let charge = crate::record::Charge {
            usage: Usage {
                usd: Some(1.0),
                calls: 1,
                ..Usage::default()
            },
            ..call_budget.charge.clone()
        };
        self.send(goal, Event::Charged(charge.into()));
    }

    fn storm(&mut self, one_in: u32) -> bool {
        self.is_stormy && self.rng.u32(..one_in) == 0
    }

    /// The daemon may die before the step is stored, or after that and before it acts.
    pub fn send(&mut self, goal: &GoalId, event: Event) {
        if !self.engine.has(goal) && self.stored.contains_key(goal) {
            self.engine
                .load(self.stored[goal].clone(), self.plan_of(goal));
        }
        let Ok(effects) = self.engine.step(goal, event, 0) else {
            return;
        };
        if self.storm(60) {
            return self.crash();
        }
        self.store(&effects)
            .iter()
            .for_each(|goal| self.check_stored(goal));
        if self.storm(60) {
            return self.crash();
        }
        effects.into_iter().for_each(|effect| self.act(effect));
        if self.rng.bool() {
            self.engine.unload_idle();
        }
    }

    /// Returns the goals that changed.
    fn store(&mut self, effects: &[Effect]) -> BTreeSet<GoalId> {
        let rows = effects.iter().filter_map(|effect| match effect {
            Effect::Save { goal, row, .. } => Some((goal, row.clone())),
            _ => None,
        });
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|(_, row)| !matches!(row, Row::Goal(_)));
        let changed = rows.iter().map(|(goal, _)| GoalId::clone(goal)).collect();
        for (goal, row) in rows {
            trace(goal, &row);
            if let Row::Goal(record) = &row {
                let empty = History::new(*record.clone());
                self.stored.entry(goal.clone()).or_insert(empty);
            }
            let history = self.stored.get_mut(goal).unwrap();
            match row {
                Row::Goal(record) => history.goal = *record,
                Row::Node(name, record) => {
                    let old = history.nodes.insert(name, *record.clone());
                    assert!(
                        old.is_none_or(|old| old.attempts <= record.attempts),
                        "attempts were reset"
                    );
                }
                Row::Attempt(name, attempt) => history.attempts.push((name, attempt)),
                Row::Evidence(evidence) => history.verdicts.push(evidence.verdict),
                Row::Charge(charge) => {
                    history.charges.retain(|old| old.id != charge.id);
                    history.charges.push(*charge);
                }
                Row::Opinion(key, opinion) => history.opinions.push((key, opinion)),
                Row::Proof(_) => {}
            }
        }
        changed
    }

    fn act(&mut self, effect: Effect) {
        match effect {
            Effect::Save { .. } => {}
            Effect::Stop(job) => drop(self.stopping.insert(job)),
            Effect::Sweep { goal, node, serial } => {
                // Only the work of a node that the pipeline has dropped may go uncollected.
                if let Some(attempt) = self.exited.remove(&(goal.clone(), node.clone(), serial))
                    && self.stored[&goal].nodes[&node].attempts < attempt.number()
                {
                    assert!(
                        self.stored[&goal].nodes[&node].position.is_none(),
                        "finished work was swept"
                    );
                    self.paid.remove(&(goal, node, attempt.number()));
                }
            }
            Effect::Start(job) => {
                self.check_start(&job);
                self.jobs.insert(job.id, job);
                let local_gates = self.jobs.values().filter(|job| {
                    let Work::Gate(order) = &job.work else {
                        return false;
                    };
                    job.plan.contract(order.subject).sandbox.engine != EngineChoice::Kubernetes
                });
                assert!(
                    local_gates.count() <= GATES,
                    "too many gates at once on this machine"
                );
            }
        }
    }

    pub fn crash(&mut self) {
        self.count("crashes");
        (self.engine, self.jobs, self.stopping) =
            (Engine::new(GATES), BTreeMap::new(), BTreeSet::new());
        // Recovery sweeps the folders that no record names.
        for (goal, node, serial) in
            Vec::from_iter(self.exited.keys().cloned().collect::<BTreeSet<_>>())
        {
            if self.stored[&goal].nodes[&node]
                .call
                .as_ref()
                .is_none_or(|call| call.serial != serial)
            {
                self.act(Effect::Sweep { goal, node, serial });
            }
        }
        for goal in Vec::from_iter(self.stored.keys().cloned()) {
            if self.state(&goal) == Some(GoalState::Running) && !self.engine.has(&goal) {
                self.send(&goal, Event::Resume);
            }
        }
    }

    /// Moves one job on. An agent exits in one move and is collected in another.
    pub fn work(&mut self) {
        let Some(id) = self.rng.choice(self.jobs.keys()).copied() else {
            return;
        };
        let job = self.jobs.remove(&id).unwrap();
        let is_stopped = self.stopping.contains(&id) && self.rng.bool();
        let folder =
            |node: usize, serial| (job.goal.clone(), job.plan.nodes[node].name.clone(), serial);
        let exited = match &job.work {
            Work::Call(order) => self
                .exited
                .get(&folder(order.node, order.call.serial))
                .cloned(),
            Work::Collect { node, call } => self.exited.get(&folder(*node, call.serial)).cloned(),
            _ => None,
        };
        let is_trouble = self.storm(40);
        let outcome = match (&job.work, exited) {
            (_, Some(_)) if is_trouble => JobOutcome::Uncollected("a full disk".into()),
            (_, Some(attempt)) => JobOutcome::Attempt(attempt.into()),
            (Work::Collect { .. }, None) => JobOutcome::Interrupted,
            (Work::Call(order), _) if (is_stopped || is_trouble) && self.rng.bool() => {
                self.count("unfinished calls");
                let trouble = (!is_stopped).then(|| "a refused key".into());
                JobOutcome::Unfinished {
                    work: self.agent(&job, order).into(),
                    trouble,
                }
            }
            _ if is_stopped => JobOutcome::Interrupted,
            _ if is_trouble => JobOutcome::Trouble("no engine".into()),
            (Work::Call(order), None) => {
                let (attempt, key) = (
                    self.agent(&job, order),
                    folder(order.node, order.call.serial),
                );
                assert!(
                    self.paid.insert(folder(order.node, attempt.number())),
                    "a finished call was made again"
                );
                self.exited.insert(key, attempt);
                let (goal, call_budget) = (job.goal.clone(), order.call_budget.clone());
                self.jobs.insert(id, job);
                return self.charge(&goal, &call_budget);
            }
            (Work::Gate(order), _) => {
                JobOutcome::Evidence(self.gate(&job.plan, order.clone()).into())
            }
            (Work::Ask(Question::Tree(question)), _) => {
                JobOutcome::Answer(self.trees.answer(&job.plan, question.clone()))
            }
            (Work::Review(order), _) => {
                let pass = !order
                    .changes
                    .iter()
                    .any(|change| self.trees.is_ugly(*change));
                self.count(if pass {
                    "passed reviews"
                } else {
                    "failed reviews"
                });
                JobOutcome::Opinion(Opinion {
                    name: "judge".into(),
                    reviewer: "judge".into(),
                    pass,
                    findings: vec![],
                    millis: 0,
                })
            }
            (
                Work::Ask(Question::Replan {
                    definition,
                    node,
                    plan,
                }),
                _,
            ) => {
                let ((_, definition, mut plans), name) =
                    (self.plans[definition].clone(), &job.plan.nodes[*node].name);
                plans.remove(name);
                plans.extend(plan.clone().map(|plan| (name.clone(), plan)));
                let (replanned, refused) = self.load(definition, plans);
                self.count(if refused.is_empty() {
                    "replans"
                } else {
                    "refused plans"
                });
                let fault = Fault::Plan {
                    problem: String::new(),
                    details: String::new(),
                };
                JobOutcome::Answer(Answer::Replanned(if refused.contains(name) {
                    Err(fault)
                } else {
                    Ok(replanned)
                }))
            }
            (Work::Ask(Question::Probe(_) | Question::Remember { .. }), _) => {
                JobOutcome::Answer(Answer::Done)
            }
            (Work::Ask(Question::Publish(commit)), _) => {
                // As the daemon does, it publishes only what is still recorded as verified.
                if self.stored[&job.goal]
                    .goal
                    .verified
                    .as_ref()
                    .is_some_and(|verified| verified.commit == *commit)
                {
                    self.branches.insert(job.goal.clone(), *commit);
                }
                JobOutcome::Answer(Answer::Done)
            }
            (Work::Seal { base, steps }, _) => {
                let changes = Vec::from_iter(steps.iter().map(|(step, _)| step.change));
                let tree = self.trees.merge(base.tree, &changes).unwrap();
                self.commits.insert(oid((base.commit, &changes)), tree);
                JobOutcome::Answer(Answer::Sealed(crate::record::Base {
                    commit: oid((base.commit, &changes)),
                    tree,
                }))
            }
        };
        self.send(&job.goal, Event::Done { job: id, outcome });
    }

    pub fn finish(&mut self) {
        for _ in 0..20_000 {
            self.work();
            if self.jobs.is_empty() {
                return assert!(
                    self.stored
                        .keys()
                        .all(|goal| self.state(goal) != Some(GoalState::Running)),
                    "a goal is stuck"
                );
            }
        }
        panic!("a goal never ends");
    }

    fn gate(&mut self, plan: &Plan, order: GateOrder) -> Evidence {
        let GateOrder {
            subject,
            view,
            extent,
            key,
            run,
            ..
        } = order;
        let id = self.rng.u64(..).to_string();
        let fault = self
            .trees
            .gate(plan, subject, view, extent)
            .map(|index| Fault::Check {
                evidence: id.clone(),
                index,
                name: String::new(),
                hidden: false,
                end: CheckEnd::Failed,
                problem: String::new(),
            });
        let (verdict, spec_hashes) = (
            Verdict {
                id,
                key,
                run,
                offered: None,
                image: None,
                toolchain: Default::default(),
                tests: None,
                flaky: false,
                fault,
            },
            plan.spec_hashes(subject),
        );
        let (contract, sandbox) = (spec_hashes.contract, spec_hashes.sandbox);
        Evidence {
            verdict,
            node: None,
            view,
            extent,
            contract,
            sandbox,
            ran_in: Default::default(),
            checks: vec![],
            earlier: vec![],
            started: 0,
            ended: 0,
        }
    }

    /// Slips up twice at most: wrong work, a crash, or a change that it may not make, which is
    /// handed in as if nothing had caught it.
    fn agent(&mut self, job: &Job, order: &CallOrder) -> Attempt {
        let (node, input) = (&job.plan.nodes[order.node], order.call.input);
        let mut files = self.trees.get(input).clone();
        let (own, value) = wanted(
            &job.plan.contract(Subject::Node(order.node)).checks[0]
                .run
                .to_string(),
            &files,
        );
        let slips = self
            .slips
            .entry((job.goal.clone(), node.name.clone()))
            .or_default();
        let slip = if *slips < 2 && self.is_stormy {
            self.rng.u8(..12)
        } else {
            u8::MAX
        };
        *slips += u32::from(slip < 6);
        files.insert(own.clone(), if slip == 0 { 7 } else { value });
        match order.call.repair {
            Some(_) if slip == 1 => {}
            Some(_) => drop(files.insert(own.replace('n', "fix"), 1)),
            None => files.extend(
                ["shared0", "shared1"]
                    .iter()
                    .filter(|file| node.owns.matches(file.as_bytes()))
                    .map(|file| (file.to_string(), own[1..].parse().unwrap())),
            ),
        }
        if order.objection.is_some() || node.parent.is_some() && node.task != "task 0" {
            files.insert(own.replace('n', "note"), order.call.attempt);
        }
        match slip {
            2 => drop(files.insert([PROTECTED, HIDDEN][self.rng.usize(..2)].into(), 666)),
            3 => drop(files.insert("stray".into(), 666)),
            5 => drop(files.insert(own.replace('n', "note"), UGLY)),
            _ => {}
        }
        let plan = (node.delegate && order.call.repair.is_none())
            .then(|| delegated(node, order, slip < 4));
        let output = if plan.is_some() {
            input
        } else {
            self.trees.put(files)
        };
        let changed = self.trees.changed(Change {
            from: input,
            to: output,
        });
        let patch = Digest::of(changed.iter().map(|path| {
            format!(
                "{path} {:?}",
                [input, output].map(|tree| self.trees.get(tree).get(path))
            )
        }));
        let has_crashed = slip == 4 || node.task.starts_with("hopeless");
        Attempt {
            call: order.call.clone(),
            output,
            patch: plan.as_ref().map_or(patch, |text| Digest::of([text])),
            stat: Default::default(),
            fault: has_crashed.then(|| Fault::Exit {
                how: "exited with 1".into(),
                output: String::new(),
            }),
            handoff: None,
            bad_handoff: None,
            dropped: Vec::new(),
            left_out: Vec::new(),
            plan: plan.map(Into::into),
            call_activity: Default::default(),
            recall: Default::default(),
            started: 0,
            ended: 0,
        }
    }
}

/// Tells the story of a seed that is run alone.
fn trace(goal: &GoalId, row: &Row) {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| std::env::var_os("GATEWORK_SEED").is_some());
    if *IS_ON
        && let Some(GoalEvent {
            node,
            state,
            reason,
            attempt,
            ..
        }) = GoalEvent::of(goal, row, 0)
    {
        let [node, state, reason] = [node, state, reason].map(Option::unwrap_or_default);
        println!("{goal} {node} {state} {} {reason}", attempt.unwrap_or(0));
    }
}
