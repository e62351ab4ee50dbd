//! Shows which goals a round of the landing queue lands, and how many gates it needs for that.

use fastrand::Rng;

use super::story::Story;
use crate::engine::fakes::{FinishedRound, first_failing_check};
use crate::engine::{Event, QueueEvent, QueueJoin, Remedy};
use crate::record::GoalId;

/// Some accepted goals on one base, in the order of their queue.
struct Queue {
    story: Story,
    goals: Vec<GoalId>,
    may_repair: bool,
}

impl Queue {
    fn new() -> Self {
        let mut story = Story::new("nodes:");
        story.origin.base_ref = Some("refs/heads/main".into());
        Self {
            story,
            goals: Vec::new(),
            may_repair: false,
        }
    }

    /// The goal's one node writes 1 into the file that has the goal's name.
    fn add(&mut self, name: &str, checks: &str) {
        self.add_writing(name, checks, name, 1);
    }

    fn add_writing(&mut self, name: &str, checks: &str, file: &str, number: u32) {
        let pipeline = format!("nodes:\n  work: {{owns: '*', contract: {{checks: [{checks}]}}}}");
        self.story.add_goal(name, &pipeline);
        self.story.run();
        self.story.writes("work", file, number);
        self.join();
    }

    fn join(&mut self) {
        let request = self.goals.len() as u64;
        let (_, join) =
            QueueJoin::of_request(&[self.story.record()], request, self.may_repair).remove(0);
        self.story.send(Event::Queue(QueueEvent::Join(join)));
        self.goals.push(self.story.goal.clone());
    }

    fn round(&mut self, spare_gates: usize) -> FinishedRound {
        let repository = &mut self.story.repository;
        let goals = self.goals.iter();
        let queued = goals.map(|id| repository.queued_goal(id, repository.plan_of(id)));
        repository.run_round(self.story.base, queued.collect(), spare_gates)
    }

    /// Sixteen goals with one contract, which the goal at `spoiler` fails beside the first.
    fn of_sixteen(spoiler: Option<usize>) -> Self {
        let mut queue = Self::new();
        for index in 0..16 {
            let checks = match spoiler {
                Some(spoiler) => format!("g0 excludes g{spoiler}"),
                None => "has readme".into(),
            };
            queue.add(&format!("g{index}"), &checks);
        }
        queue
    }
}

fn landed(round: &FinishedRound) -> Vec<&str> {
    let stack = round.outcome.landing.iter();
    stack
        .map(|stacked| stacked.goal.record.id.as_str())
        .collect()
}

fn left_out(round: &FinishedRound) -> Vec<String> {
    let left = round.outcome.left.iter();
    left.map(|left| format!("{}: {}", left.goal.record.id, left.reason))
        .collect()
}

#[test]
fn sixteen_goals_that_fit_together_share_one_gate() {
    let round = Queue::of_sixteen(None).round(1);
    assert_eq!(landed(&round).len(), 16);
    assert_eq!(round.gates_per_step, [1]);
}

#[test]
fn one_bad_goal_among_sixteen_is_found_by_halving() {
    let round = Queue::of_sixteen(Some(10)).round(1);
    assert_eq!(landed(&round).len(), 15);
    assert!(left_out(&round)[0].starts_with("g10: with the 10 goals ahead of it, "));
    // The whole stack, four halvings, and the stack without that goal.
    assert_eq!(round.gates_per_step, [1; 6]);
}

#[test]
fn spare_gates_try_several_stacks_side_by_side() {
    let round = Queue::of_sixteen(Some(10)).round(3);
    assert_eq!(landed(&round).len(), 15);
    assert_eq!(round.gates_per_step, [1, 3, 3, 1]);
}

#[test]
fn a_goal_that_conflicts_is_told_with_which() {
    let mut queue = Queue::new();
    queue.add_writing("one", "has same", "same", 1);
    queue.add("between", "has between");
    queue.add_writing("two", "has same", "same", 2);
    let round = queue.round(1);
    assert_eq!(landed(&round), ["one", "between"]);
    let reason = &left_out(&round)[0];
    assert!(
        reason.starts_with("two: after one, ") && reason.contains("same"),
        "{reason}"
    );
}

#[test]
fn a_goal_that_breaks_the_contract_of_an_earlier_one_is_left_out() {
    let mut queue = Queue::new();
    queue.add("early", "lacks late");
    queue.add("late", "has late");
    queue.add("last", "has last");
    let round = queue.round(1);
    assert_eq!(landed(&round), ["early", "last"]);
    assert!(left_out(&round)[0].starts_with("late: it breaks early: "));
    assert!(round.outcome.left[0].remedy.is_none());
}

#[test]
fn with_repair_the_agent_is_told_the_check_that_it_broke() {
    let mut queue = Queue::new();
    queue.may_repair = true;
    queue.add("early", "lacks late");
    queue.add("late", "has late");
    let round = queue.round(1);
    let Some(Remedy::Objection { node, .. }) = &round.outcome.left[0].remedy else {
        panic!("no objection");
    };
    let broke = round.outcome.left[0].broke.as_ref().unwrap();
    assert_eq!((node.as_str(), broke.as_str()), ("work", "early"));
}

#[test]
fn a_goal_that_conflicts_only_with_one_that_is_left_out_lands() {
    let mut queue = Queue::new();
    queue.add("early", "has early");
    queue.add_writing("spoiler", "lacks early", "same", 1);
    queue.add_writing("late", "has same", "same", 2);
    assert_eq!(landed(&queue.round(1)), ["early", "late"]);
}

#[test]
fn a_goal_whose_base_is_no_local_branch_does_not_queue() {
    let mut queue = Queue::new();
    queue.story.origin.base_ref = Some("refs/remotes/origin/main".into());
    queue.add("remote", "has remote");
    let record = queue.story.record();
    assert!(record.queued.is_none());
    assert!(
        record
            .left_out
            .as_ref()
            .unwrap()
            .reason
            .contains("not a local branch")
    );
}

#[test]
fn cancelling_a_goal_takes_it_out_of_the_queue() {
    let mut queue = Queue::new();
    queue.add("one", "has one");
    queue.story.send(Event::Cancel);
    assert!(queue.story.record().queued.is_none());
}

/// A file that has come in never goes, so adding the goals one by one has a single right result.
#[test]
fn a_round_lands_the_goals_that_would_land_one_by_one() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let count = rng.usize(1..14);
        let mut queue = Queue::new();
        let mut expected: Vec<(usize, Option<usize>)> = Vec::new();
        for index in 0..count {
            let enemy = Some(rng.usize(..count * 3)).filter(|enemy| *enemy != index);
            let check = enemy.map_or("has readme".into(), |enemy| format!("lacks g{enemy}"));
            queue.add(&format!("g{index}"), &check);
            let clashes = |(other, their_enemy): &(usize, Option<usize>)| {
                enemy == Some(*other) || *their_enemy == Some(index)
            };
            if !expected.iter().any(clashes) {
                expected.push((index, enemy));
            }
        }
        let round = queue.round(rng.usize(1..5));
        let names: Vec<String> = expected
            .iter()
            .map(|(index, _)| format!("g{index}"))
            .collect();
        assert_eq!(landed(&round), names, "seed {seed}");
        assert_eq!(left_out(&round).len(), count - names.len(), "seed {seed}");

        let trees = &mut queue.story.repository.trees;
        let tip = round.outcome.landing.last().unwrap().tip;
        for stacked in &round.outcome.landing {
            let plan = &stacked.goal.plan;
            for subject in plan.subjects() {
                let view = trees.view(plan, subject, tip.tree);
                assert_eq!(
                    first_failing_check(trees, plan, subject, view),
                    None,
                    "seed {seed}"
                );
            }
        }
    }
}
