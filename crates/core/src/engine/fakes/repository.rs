//! Stands in for all that the daemon keeps on disk, and does the jobs that need no agent.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;

use super::checks::{run_gate, toolchains};
use super::trees::object_id;
use super::{FakeFiles, FakeTrees};
use crate::engine::{
    Adoption, Answer, Effect, Engine, Event, GateOrder, Job, Lookups, OutsideWork, Question,
    Refusal, Replanned, RunInputs, SealOrder, Staleness, TreeQuestion,
};
use crate::pipeline::Definition;
use crate::pipeline::delegation::{Delegated, Plans};
use crate::plan::{Plan, expand};
use crate::record::{
    AdoptedBranch, Attempt, Base, Call, Change, Digest, Evidence, Fault, GoalId, History, NodeName,
    Oid, Provenance, Row,
};

/// Everything in it survives a crash.
#[derive(Clone, Default)]
pub struct FakeRepository {
    pub trees: FakeTrees,
    pub goals: BTreeMap<GoalId, History>,
    /// Each commit that was sealed has its tree here.
    pub commits: HashMap<Oid, Oid>,
    pub branches: HashMap<GoalId, Oid>,
    pub provenances: HashMap<GoalId, Provenance>,
    /// Each gate key has its latest evidence here, from any goal.
    pub evidence: HashMap<Digest, Evidence>,
    /// This is the version of the tools that gates run with.
    pub tools: u32,
    pub gates_run: usize,
    /// A plan is here by its own digest, and by that of each request that has led to it.
    plans: HashMap<Digest, Arc<StoredPlan>>,
}

struct StoredPlan {
    digest: Digest,
    plan: Arc<Plan>,
    definition: Definition,
    delegated: Plans,
}

impl FakeRepository {
    /// Returns a repository with the same files, in which no goal has ever run.
    pub fn without_goals(&self) -> Self {
        Self {
            trees: self.trees.clone(),
            plans: self.plans.clone(),
            ..Self::default()
        }
    }

    /// Returns a copy with no other goal. Another goal may be at work, and a copy would not have its jobs.
    pub fn with_only(&self, goal: &GoalId) -> Self {
        let mut copy = self.clone();
        copy.goals.retain(|id, _| id == goal);
        copy
    }

    /// Gives an event to a goal as the daemon does, which loads the goal's history only if it has to.
    pub fn step(
        &self,
        engine: &mut Engine,
        goal: &GoalId,
        event: Event,
    ) -> Result<Vec<Effect>, Refusal> {
        if !engine.has(goal)
            && let Some(history) = self.goals.get(goal)
        {
            if event.needs_no_history() {
                return event.at_rest(history.goal.clone(), &history.nodes, 0);
            }
            engine.load(history.clone(), self.plan_of(goal));
        }
        engine.step(goal, event, 0)
    }

    /// Stores the rows among the effects, and returns the goals that changed.
    pub fn save(&mut self, effects: &[Effect]) -> BTreeSet<GoalId> {
        // A new goal's own row comes after those of its nodes.
        for effect in effects {
            if let Effect::Save {
                goal,
                row: Row::Goal(record),
                ..
            } = effect
                && !self.goals.contains_key(goal)
            {
                self.goals
                    .insert(goal.clone(), History::new(*record.clone()));
            }
        }
        let mut changed = BTreeSet::new();
        for effect in effects {
            if let Effect::Save { goal, row, .. } = effect {
                self.save_row(goal, row.clone());
                changed.insert(goal.clone());
            }
        }
        changed
    }

    fn save_row(&mut self, goal: &GoalId, row: Row) {
        let history = self.goals.get_mut(goal).unwrap();
        match row {
            Row::Goal(record) => history.goal = *record,
            Row::Node(name, record) => {
                let attempts = record.attempts;
                if let Some(old) = history.nodes.insert(name, *record) {
                    assert!(old.attempts <= attempts, "attempts were reset");
                }
            }
            Row::Attempt(name, attempt) => history.attempts.push((name, attempt)),
            Row::Evidence(evidence) => {
                history.verdicts.push(evidence.verdict.clone());
                self.evidence.insert(evidence.verdict.key, *evidence);
            }
            Row::Charge(charge) => {
                history.charges.retain(|old| old.id != charge.id);
                history.charges.push(*charge);
            }
            Row::Opinion(key, opinion) => history.opinions.push((key, opinion)),
            Row::Provenance(provenance) => {
                self.provenances.insert(goal.clone(), provenance);
            }
        }
    }

    /// Returns the plan of the goal's last run.
    pub fn plan_of(&self, goal: &GoalId) -> Arc<Plan> {
        self.plans[&self.goals[goal].goal.definition].plan.clone()
    }

    /// Returns what a run of this pipeline would work from, with the plans that the goal has delegated.
    pub fn inputs(&mut self, goal: &GoalId, definition: Definition, base: Base) -> RunInputs {
        let delegated = match self.goals.get(goal) {
            Some(history) => self.plans[&history.goal.definition].delegated.clone(),
            None => Plans::new(),
        };
        let stored = self.load_plan(definition, delegated);
        RunInputs {
            definition: stored.digest,
            plan: stored.plan.clone(),
            toolchains: toolchains(&stored.plan, self.tools),
            base,
            hold: None,
        }
    }

    /// A delegated plan that breaks a rule is left out.
    fn load_plan(&mut self, definition: Definition, mut delegated: Plans) -> Arc<StoredPlan> {
        let requested = plan_digest(&definition, &delegated);
        if let Some(stored) = self.plans.get(&requested) {
            return stored.clone();
        }
        let (pipeline, _refused) = expand(&definition, &mut delegated).unwrap();
        let stored = Arc::new(StoredPlan {
            digest: plan_digest(&definition, &delegated),
            plan: Arc::new(Plan::new(pipeline, Default::default())),
            definition,
            delegated,
        });
        self.plans.insert(requested, stored.clone());
        self.plans.insert(stored.digest, stored.clone());
        stored
    }

    /// Lists the paths in which the base of `inputs` differs from that of the goal's last run.
    pub fn moved_paths(&mut self, goal: &GoalId, inputs: &RunInputs) -> Vec<Vec<u8>> {
        let paths = self.trees.changed_paths(Change {
            from: self.goals[goal].goal.base.tree,
            to: inputs.base.tree,
        });
        paths.into_iter().map(String::into_bytes).collect()
    }

    pub fn staleness(
        &mut self,
        goal: &GoalId,
        inputs: &RunInputs,
        moved: Option<&[Vec<u8>]>,
    ) -> Staleness {
        let history = &self.goals[goal];
        let answer = |question| Ok::<_, Infallible>(self.trees.answer(&inputs.plan, question));
        let Ok(staleness) = Staleness::find(inputs, &history.goal, &history.nodes, moved, answer);
        staleness
    }

    pub fn answer(&mut self, job: &Job, question: &Question) -> Answer {
        match question {
            Question::Tree(question) => self.trees.answer(&job.plan, question.clone()),
            Question::Probe(_) | Question::Remember { .. } => Answer::Done,
            Question::Publish(commit) => {
                // As the daemon does, this publishes only what is still recorded as verified.
                let verified = self.goals[&job.goal].goal.verified.as_ref();
                if verified.is_some_and(|verified| verified.commit == *commit) {
                    self.branches.insert(job.goal.clone(), *commit);
                }
                Answer::Done
            }
            Question::Replan {
                definition,
                node,
                plan,
            } => {
                let name = &job.plan.nodes[*node].name;
                Answer::Replanned(self.replan(definition, name, plan.as_ref()))
            }
        }
    }

    fn replan(
        &mut self,
        definition: &Digest,
        node: &NodeName,
        plan: Option<&Delegated>,
    ) -> Result<Replanned, Fault> {
        let old = self.plans[definition].clone();
        let mut delegated = old.delegated.clone();
        delegated.remove(node);
        if let Some(plan) = plan {
            delegated.insert(node.clone(), plan.clone());
        }
        let new = self.load_plan(old.definition.clone(), delegated);
        if plan.is_some() && !new.delegated.contains_key(node) {
            return Err(Fault::Plan {
                problem: "it breaks a rule".into(),
                details: String::new(),
            });
        }
        Ok(Replanned {
            definition: new.digest,
            plan: new.plan.clone(),
        })
    }

    pub fn seal(&mut self, order: &SealOrder) -> Base {
        let SealOrder { base, steps, .. } = order;
        let changes: Vec<Change> = steps.iter().map(|(step, _)| step.change).collect();
        let tree = self.trees.merge(base.tree, &changes).unwrap();
        // As with real commits, the trees that the changes were made on leave no trace.
        let works: Vec<_> = steps
            .iter()
            .map(|(step, _)| (&step.node, step.attempt))
            .collect();
        let commit = object_id(format!("{} {tree} {works:?}", base.commit));
        self.commits.insert(commit, tree);
        Base { commit, tree }
    }

    /// Returns the goal's own copy of the repository's evidence, if the gate need not run.
    pub fn shared_evidence(&self, plan: &Plan, order: &GateOrder) -> Option<Evidence> {
        order.adopt(plan, self.evidence.get(&order.key)?.clone())
    }

    pub fn run_gate(&mut self, plan: &Plan, order: &GateOrder) -> Evidence {
        self.gates_run += 1;
        let id = format!("evidence-{}", self.gates_run);
        run_gate(&self.trees, plan, order, self.tools, id)
    }

    /// Makes the attempt of an agent that has left these files, and has not failed.
    pub fn attempt(&mut self, call: &Call, files: FakeFiles) -> Attempt {
        let output = self.trees.put(files);
        let change = Change {
            from: call.input,
            to: output,
        };
        Attempt::bare(call.clone(), output, self.trees.patch(change), 0)
    }

    /// Describes a person's commit that writes one file, on top of a node's accepted work.
    pub fn commit_by_hand(
        &mut self,
        goal: &GoalId,
        node: &NodeName,
        file: &str,
        number: u32,
    ) -> Adoption {
        let plan = self.plan_of(goal);
        let history = &self.goals[goal];
        let verified = history.goal.verified.as_ref().unwrap();
        let own = history.nodes[node].acceptance.as_ref().unwrap().change;
        let mut edited = |tree: Oid| {
            let mut files = self.trees.get(tree).clone();
            files.insert(file.into(), number);
            self.trees.commit(files, history.goal.revision)
        };
        let tip = edited(verified.tree);
        let share = Change {
            from: own.from,
            to: edited(own.to).tree,
        };
        let ask = |question| Ok::<_, Infallible>(self.trees.answer(&plan, question));
        let Ok(work) = OutsideWork::describe(plan.find(node).unwrap(), share, ask);
        Adoption {
            revision: history.goal.revision,
            branch: AdoptedBranch {
                fork: verified.base,
                tip,
                commits: vec![verified.base.commit, tip.commit],
                person: "Ada".into(),
                time: 0,
                has_run: false,
                is_published: false,
            },
            shares: vec![(node.clone(), work)],
        }
    }

    /// Makes the attempt of an agent that has delegated with this plan.
    pub fn attempt_with_plan(&mut self, call: &Call, plan: &str) -> Attempt {
        let unchanged = self.trees.get(call.input).clone();
        Attempt {
            patch: Digest::of([plan]),
            plan: Some(plan.into()),
            ..self.attempt(call, unchanged)
        }
    }
}

fn plan_digest(definition: &Definition, delegated: &Plans) -> Digest {
    let delegated = format!("{delegated:?}");
    Digest::of([definition.digest().as_ref(), delegated.as_bytes()])
}

/// Makes the definition of a pipeline that is one file with this text.
pub fn definition(text: String) -> Definition {
    Definition {
        file: "p.yaml".into(),
        texts: [("p.yaml".into(), text)].into(),
        ..Definition::default()
    }
}

/// Answers a forecast of a run with this plan.
pub struct FakeLookups<'a> {
    pub repository: &'a mut FakeRepository,
    pub plan: Arc<Plan>,
}

impl Lookups for FakeLookups<'_> {
    type Error = Infallible;

    fn answer(&mut self, question: TreeQuestion) -> Result<Answer, Infallible> {
        Ok(self.repository.trees.answer(&self.plan, question))
    }

    fn shared_evidence(&mut self, order: &GateOrder) -> Result<Option<Evidence>, Infallible> {
        let latest = self.repository.evidence.get(&order.key).cloned();
        Ok(latest.and_then(|evidence| order.adopt(&self.plan, evidence)))
    }
}
