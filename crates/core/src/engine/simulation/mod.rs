//! Drives the engine through random graphs, outcomes, edits, decisions and crashes.
//!
//! `GATEWORK_SEEDS=N` runs more seeds, and `GATEWORK_SEED=N` just one, and prints its story.

mod invariants;
mod machine;
mod world;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::panic::catch_unwind;

use machine::Machine;
use world::{Files, HIDDEN, PROTECTED, SPECS, Spec, Trees};

use super::{
    Answer, Event, FreshAttempts, LandingAttempt, LandingStep, Lookups, Replanned, Run, RunInputs,
    Staleness, StalenessReport, TreeQuestion, WouldRun, forecast,
};
use crate::plan::Plan;
use crate::record::{Base, Digest, Evidence, GoalId, GoalState, NodeName, NodeState, Origin};

const SEEDS: u64 = 1000;

/// A goal as its user has it on disk.
struct User {
    goal: GoalId,
    spec: Spec,
    base: Base,
}

#[test]
fn the_invariants_hold_and_every_goal_ends_as_a_run_from_scratch_would() {
    let setting = |name| {
        std::env::var(name)
            .ok()
            .map(|value| value.parse::<u64>().unwrap())
    };
    let seeds = setting("GATEWORK_SEED")
        .map_or(0..setting("GATEWORK_SEEDS").unwrap_or(SEEDS), |seed| {
            seed..seed + 1
        });
    let mut totals = BTreeMap::<&str, usize>::new();
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let run = |seed| {
            catch_unwind(|| simulate(seed))
                .unwrap_or_else(|_| panic!("failed with GATEWORK_SEED={seed}"))
        };
        let shares = (0..threads).map(|first| seeds.clone().skip(first).step_by(threads));
        let running = Vec::from_iter(
            shares.map(|share| scope.spawn(move || Vec::from_iter(share.flat_map(run)))),
        );
        for (what, count) in running
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
        {
            *totals.entry(what).or_default() += count;
        }
    });
    println!("{totals:?}");
    // A simulation that never gets somewhere proves nothing about it.
    let kinds = [
        "accepted",
        "rejected",
        "calls",
        "repairs",
        "partial gates",
        "crashes",
        "landings",
        "approvals",
        "objections",
        "cancels",
        "current",
        "stale",
        "unfinished calls",
        "passed reviews",
        "failed reviews",
        "replans",
        "refused plans",
        "spent budgets",
        "foretold calls",
    ];
    for kind in kinds
        .into_iter()
        .filter(|_| seeds.end - seeds.start >= SEEDS)
    {
        assert!(totals.get(kind) > Some(&20), "too few {kind}");
    }
}

fn simulate(seed: u64) -> BTreeMap<&'static str, usize> {
    let mut machine = Machine::new(seed, Trees::default());
    let files = Files::from_iter(
        SPECS
            .into_iter()
            .chain([PROTECTED, HIDDEN])
            .map(|file| (file.into(), 0)),
    );
    let mut users = Vec::from_iter((0..machine.rng.usize(1..=2)).map(|number| User {
        goal: GoalId::from_name(&format!("goal{number}"), None),
        spec: Spec::random(&mut machine.rng),
        base: machine.trees.base(files.clone(), 0),
    }));
    machine.is_stormy = true;
    for _ in 0..machine.rng.usize(2..16) {
        let user = machine.rng.usize(..users.len());
        users[user].act(&mut machine);
        match machine.rng.u8(..3) {
            0 => machine.finish(),
            _ => (0..machine.rng.usize(..25)).for_each(|_| machine.work()),
        }
    }
    machine.is_stormy = false;
    for user in &mut users {
        user.spec.budget = None;
        machine.finish();
        user.check_forecast(&mut machine);
        let incremental = user.run_to_the_end(&mut machine);
        let mut fresh = Machine::new(seed, machine.trees.clone());
        assert_eq!(
            incremental,
            user.run_to_the_end(&mut fresh),
            "an incremental run and one from scratch disagree"
        );
        machine.count(if incremental.0 == GoalState::Accepted {
            "accepted"
        } else {
            "rejected"
        });
        user.check_staleness(&mut machine);
    }
    machine.counts
}

impl User {
    fn act(&mut self, machine: &mut Machine) {
        let Some(history) = machine.stored.get(&self.goal) else {
            return self.run(machine, FreshAttempts::All, false);
        };
        let in_state = |states: &[NodeState]| {
            let nodes = history
                .nodes
                .iter()
                .filter(|(_, node)| node.position.is_some() && states.contains(&node.status.state));
            Vec::from_iter(nodes.map(|(name, _)| name.clone()))
        };
        let paused = machine.rng.choice(in_state(&[NodeState::Paused]));
        let passed = machine
            .rng
            .choice(in_state(&[NodeState::Paused, NodeState::Accepted]));
        let rejected = machine
            .rng
            .choice(in_state(&[NodeState::Rejected, NodeState::Cancelled]));
        match (machine.rng.u8(..16), paused, passed, rejected) {
            (0..6, Some(node), ..) => {
                machine.count("approvals");
                machine.send(&self.goal, Event::Approve { node, patch: None });
            }
            (0..2, ..) => self.land(machine),
            (2..4 | 6, ..) => {
                self.spec.edit(&mut machine.rng);
                self.after_edit(machine);
            }
            (4..6 | 7, ..) => {
                let mut files = machine.trees.get(self.base.tree).clone();
                let file = machine
                    .rng
                    .choice(
                        SPECS
                            .into_iter()
                            .chain(["unread", "n0"])
                            .collect::<Vec<_>>(),
                    )
                    .unwrap();
                files.insert(file.into(), machine.rng.u32(..3));
                // On a base that fails the assembly by itself, only a fix from an earlier run could pass.
                files.extend((file == "n0").then(|| ("fix0".into(), 1)));
                self.base = machine.trees.base(files, machine.rng.u32(..));
                self.after_edit(machine);
            }
            (8..10, _, Some(node), _) => {
                machine.count("objections");
                machine.send(
                    &self.goal,
                    Event::Reject {
                        node,
                        reason: "no".into(),
                    },
                );
            }
            (10, ..) => {
                machine.count("cancels");
                machine.send(&self.goal, Event::Cancel);
            }
            (11, .., Some(node)) => self.run(machine, FreshAttempts::Only(node), false),
            (12, ..) => machine.send(&self.goal, Event::Resume),
            (13, ..) => machine.crash(),
            _ => self.run(machine, FreshAttempts::All, false),
        }
    }

    fn after_edit(&self, machine: &mut Machine) {
        self.mark(machine);
        match (machine.rng.u8(..4), machine.state(&self.goal)) {
            (0, Some(GoalState::Stale)) => self.run(machine, FreshAttempts::None, true),
            (0 | 1, _) => {}
            _ => self.run(machine, FreshAttempts::All, false),
        }
    }

    fn plan(&self, machine: &mut Machine) -> Replanned {
        let plans = machine
            .stored
            .get(&self.goal)
            .map(|history| machine.plans[&history.goal.definition].2.clone());
        machine
            .load(self.spec.definition(), plans.unwrap_or_default())
            .0
    }

    fn run(&self, machine: &mut Machine, fresh: FreshAttempts, refresh: bool) {
        let run = self.next_run(machine, fresh, refresh);
        machine.send(&self.goal, Event::Run(run.into()));
    }

    fn inputs(&self, machine: &mut Machine) -> RunInputs {
        let Replanned { definition, plan } = self.plan(machine);
        RunInputs {
            definition,
            plan,
            base: self.base,
            toolchains: Default::default(),
            hold: None,
        }
    }

    fn next_run(&self, machine: &mut Machine, fresh: FreshAttempts, refresh: bool) -> Run {
        Run {
            durations: Default::default(),
            origin: Origin::default(),
            inputs: self.inputs(machine),
            fresh,
            reverted: Vec::new(),
            refresh,
        }
    }

    /// Runs the goal, and holds the agents that were called against what `plan` would have said.
    fn check_forecast(&self, machine: &mut Machine) {
        let Some(before) = machine.stored.get(&self.goal).cloned() else {
            return;
        };
        let run = self.next_run(machine, FreshAttempts::All, false);
        let plan = run.inputs.plan.clone();
        let stored_plan = machine.plan_of(&self.goal);
        let mut lookups = SimulatedLookups {
            trees: &mut machine.trees,
            plan: &plan,
        };
        let foretold = forecast(
            before.clone(),
            stored_plan,
            vec![Event::Run(run.into())],
            &mut lookups,
        )
        .unwrap();
        self.run(machine, FreshAttempts::All, false);
        machine.finish();
        let new_attempts = machine.stored[&self.goal].attempts[before.attempts.len()..].to_vec();
        for (index, node) in plan.nodes.iter().enumerate() {
            let was_called = new_attempts
                .iter()
                .any(|(name, attempt)| *name == node.name && attempt.call.repair.is_none());
            let is_next = plan.graph.before[index]
                .iter()
                .all(|earlier| foretold[*earlier] == WouldRun::Nothing);
            match foretold[index] {
                WouldRun::Agent if is_next && node.parent.is_none() => {
                    machine.count("foretold calls");
                    assert!(
                        was_called,
                        "a call of {} was foretold, and not made",
                        node.name
                    );
                }
                WouldRun::Nothing if node.parent.is_none() => {
                    assert!(
                        !was_called,
                        "{} was called, though it was said to be up to date",
                        node.name
                    );
                }
                _ => {}
            }
        }
    }

    fn survey(&self, machine: &mut Machine) -> Staleness {
        let inputs = self.inputs(machine);
        let history = &machine.stored[&self.goal];
        let answer = |question| Ok::<_, Infallible>(machine.trees.answer(&inputs.plan, question));
        Staleness::find(&inputs, &history.goal, &history.nodes, None, answer).unwrap()
    }

    /// As the daemon does when a file changes.
    fn mark(&self, machine: &mut Machine) {
        let history = machine.stored[&self.goal].clone();
        if !Staleness::applies_to(&history.goal) {
            return;
        }
        let report = StalenessReport {
            staleness: &self.survey(machine),
            inputs: &self.inputs(machine),
            goal: &history.goal,
            nodes: &history.nodes,
        };
        let update = report.update(BTreeMap::new(), None);
        machine.send(&self.goal, Event::StalenessUpdated(update.into()));
    }

    fn land(&mut self, machine: &mut Machine) {
        self.mark(machine);
        let inputs = self.inputs(machine);
        let step =
            LandingAttempt::new(false).next_step(&machine.stored[&self.goal].goal, Some(&inputs));
        if step != LandingStep::FastForward || !self.survey(machine).is_current {
            return;
        }
        let verified = machine.stored[&self.goal].goal.verified.clone().unwrap();
        assert_eq!(
            verified.base, self.base,
            "2: a goal that is current was verified on another base"
        );
        machine.count("landings");
        self.base = Base {
            commit: verified.commit,
            tree: verified.tree,
        };
        while machine.state(&self.goal) != Some(GoalState::Landed) {
            machine.send(&self.goal, Event::Landed);
        }
    }

    /// Approves all that is asked. Returns the verdict on the goal and on each of its own nodes.
    fn run_to_the_end(&self, machine: &mut Machine) -> (GoalState, Vec<(NodeName, NodeState)>) {
        self.run(machine, FreshAttempts::All, false);
        loop {
            machine.finish();
            let nodes = machine.stored[&self.goal]
                .nodes
                .iter()
                .filter(|(_, node)| node.position.is_some());
            let states =
                Vec::from_iter(nodes.map(|(name, node)| (name.clone(), node.status.state)));
            match states.iter().find(|(_, state)| *state == NodeState::Paused) {
                Some((node, _)) => machine.send(
                    &self.goal,
                    Event::Approve {
                        node: node.clone(),
                        patch: None,
                    },
                ),
                None => {
                    let own = states
                        .into_iter()
                        .filter(|(name, _)| !name.as_str().contains('/'));
                    return (machine.state(&self.goal).unwrap(), own.collect());
                }
            }
        }
    }

    /// Invariant 4: a goal is current exactly when running it again would change nothing.
    fn check_staleness(&self, machine: &mut Machine) {
        if machine.state(&self.goal) != Some(GoalState::Accepted) {
            return;
        }
        let mut user = User {
            goal: self.goal.clone(),
            spec: self.spec.clone(),
            base: self.base,
        };
        user.spec.comment += 1;
        assert!(
            user.survey(machine).is_current,
            "4: a comment made it stale"
        );
        user.spec.edit(&mut machine.rng);
        user.spec.budget = None;
        let is_current = user.survey(machine).is_current;
        let (work, commit) = (machine.counts.clone(), machine.branches[&self.goal]);
        let verdict = user.run_to_the_end(machine).0;
        let is_same = (verdict, &machine.counts, machine.branches[&self.goal])
            == (GoalState::Accepted, &work, commit);
        assert!(
            !is_current || is_same,
            "4: it was called current, but a run had work to do"
        );
        machine.count(if is_current { "current" } else { "stale" });
    }
}

struct SimulatedLookups<'a> {
    trees: &'a mut Trees,
    plan: &'a Plan,
}

impl Lookups for SimulatedLookups<'_> {
    type Error = Infallible;

    fn answer(&mut self, question: TreeQuestion) -> Result<Answer, Infallible> {
        Ok(self.trees.answer(self.plan, question))
    }

    fn latest_evidence(&mut self, _key: Digest) -> Result<Option<Evidence>, Infallible> {
        Ok(None)
    }
}
