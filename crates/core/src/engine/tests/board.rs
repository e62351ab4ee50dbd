//! Shows how decisions, fetched entries and questions bear on a run.

use super::story::{Story, approval, decision, note_read, start_of};
use super::{A_BESIDE_B, NOTHING, ONE_NODE};
use crate::engine::{Event, JobOutcome, PersonAction};
use crate::record::{GoalState, NodeState};

const A_DECIDES_STYLE: &str = "
    nodes:
      a: {owns: a, decides: [style], contract: {checks: has a}}
      b: {owns: b, contract: {checks: has b}}";

#[test]
fn a_decision_binds_once_its_work_is_accepted() {
    let mut story = Story::new(A_DECIDES_STYLE);
    story.edit("owns: a,", "owns: a, approval: true,");
    story.run();
    decides(&mut story, "a", "style", "rest");
    assert_eq!(bound_value(&story, "style"), None);

    story.approve("a");
    assert_eq!(bound_value(&story, "style"), Some("rest"));
}

#[test]
fn a_node_does_not_overrule_a_person() {
    let mut story = Story::started(A_DECIDES_STYLE);
    story.decide("style", "rpc");
    decides(&mut story, "a", "style", "rest");
    assert_eq!(bound_value(&story, "style"), Some("rpc"));
}

#[test]
fn a_new_decision_sends_back_a_node_that_had_found_none() {
    let mut story = Story::started(A_DECIDES_STYLE);
    story.succeeds_with("b", |attempt| note_read(attempt, "style", None));
    story.effects();

    decides(&mut story, "a", "style", "rest");
    assert_eq!(story.effects(), ["gate a", "call b"]);
}

#[test]
fn work_on_an_outdated_decision_uses_no_attempt() {
    let mut story = Story::started(ONE_NODE);
    story.decide("style", "rpc");
    story.succeeds_with("a", |attempt| note_read(attempt, "style", None));
    assert_eq!(story.call("a").attempts_left, 3);
}

#[test]
fn the_decision_of_a_person_sends_back_its_readers_within_the_run() {
    let mut story = Story::started(A_BESIDE_B);
    story.succeeds_with("a", |attempt| note_read(attempt, "style", None));
    story.effects();

    story.decide("style", "rpc");
    assert_eq!(story.effects(), ["call a"]);
}

#[test]
fn a_decision_starts_nothing_in_an_idle_goal() {
    let mut story = Story::started(ONE_NODE);
    story.succeeds_with("a", |attempt| note_read(attempt, "style", None));
    story.effects();

    story.decide("style", "rpc");
    assert_eq!(story.effects(), NOTHING);
    assert!(story.record().is_overruled);
}

#[test]
fn a_decision_that_is_changed_back_needs_no_agent() {
    let mut story = Story::started(ONE_NODE);
    story.decide("style", "rpc");
    story.succeeds_with("a", |attempt| note_read(attempt, "style", Some("rpc")));
    story.effects();

    story.decide("style", "rest");
    story.decide("style", "rpc");
    story.run();
    assert_eq!(story.effects(), ["publish"]);
}

#[test]
fn an_expired_entry_sends_back_its_readers() {
    let mut story = Story::started(A_BESIDE_B);
    story.succeeds_with("a", |attempt| {
        attempt.call_activity.reads.entries.insert("docs".into(), 7);
    });
    story.effects();

    story.send(Event::Ruled(PersonAction::Expire(7)));
    assert_eq!(story.effects(), ["call a"]);
}

#[test]
fn decisions_that_keep_undoing_each_other_end_in_an_error() {
    let mut story = Story::started(
        "
        nodes:
          a: {owns: a, decides: [a], contract: {checks: has a}}
          b: {owns: b, decides: [b], contract: {checks: has b}}",
    );
    let mut turns = [("a", "b"), ("b", "a")]
        .into_iter()
        .cycle()
        .take(20)
        .enumerate();
    while story.state() == GoalState::Running {
        let (turn, (node, other)) = turns.next().unwrap();
        let read = bound_value(&story, other).map(String::from);
        story.succeeds_with(node, |attempt| {
            note_read(attempt, other, read.as_deref());
            let made = decision(&turn.to_string(), Some(node));
            attempt.call_activity.decisions.insert(node.into(), made);
        });
    }
    assert_eq!(story.state(), GoalState::Error);
    assert!(story.status().contains("keep undoing each other"));
}

#[test]
fn a_question_pauses_its_node() {
    let mut story = Story::started(ONE_NODE);
    asks(&mut story, "a");
    assert_eq!(story.status(), "paused: a: asks: Which port?");
}

#[test]
fn an_answer_lets_the_agent_go_on_with_its_work() {
    let mut story = Story::started(ONE_NODE);
    asks(&mut story, "a");
    story.send(Event::Ruled(PersonAction::Answer(vec![("a".into(), 1)])));
    assert_eq!(start_of(story.call("a")), Some(1));
    assert_eq!(story.call("a").attempts_left, 3);
}

#[test]
fn a_question_lapses_with_its_task() {
    let mut story = Story::started(ONE_NODE);
    asks(&mut story, "a");
    story.edit("owns: a,", "owns: a, task: other,");
    story.run();
    assert_eq!(story.node_state("a"), NodeState::Running);
}

#[test]
fn a_question_cannot_be_approved() {
    let mut story = Story::started(ONE_NODE);
    asks(&mut story, "a");
    assert_eq!(
        story.refusal(approval("a")),
        "a waits for an answer; `gatework status goal` says how to give it"
    );
}

fn decides(story: &mut Story, node: &str, key: &str, value: &str) {
    story.succeeds_with(node, |attempt| {
        let made = decision(value, Some(node));
        attempt.call_activity.decisions.insert(key.into(), made);
    });
}

fn bound_value<'a>(story: &'a Story, key: &str) -> Option<&'a str> {
    let decision = story.record().binding_decisions.decisions.get(key)?;
    Some(&decision.value)
}

/// The node's agent stops with a question whose id is 1.
fn asks(story: &mut Story, node: &str) {
    let mut work = story.attempt(node, node, 1);
    work.call_activity.question = Some((1, "Which port?".into()));
    story.end_call(
        node,
        JobOutcome::Unfinished {
            work: work.into(),
            trouble: None,
        },
    );
}
