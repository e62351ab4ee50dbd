//! Shows that nodes which name one lock take turns.

use super::NOTHING;
use super::story::Story;

const A_WITH_LOCK: &str = "
    nodes:
      a: {owns: a, locks: db, contract: {checks: has a}}";

const TWO_NODES_WITH_ONE_LOCK: &str = "
    nodes:
      a: {owns: a, locks: db, inputs: [], contract: {checks: has a}}
      b: {owns: b, locks: db, inputs: [], contract: {checks: has b}}";

#[test]
fn a_node_waits_for_a_lock_that_another_holds() {
    let mut story = Story::started(TWO_NODES_WITH_ONE_LOCK);
    assert_eq!(story.effects(), ["call a"]);
    assert_eq!(story.node_status("b"), "waiting: waits for the lock `db`");
}

#[test]
fn a_lock_is_kept_from_the_agent_through_the_gate() {
    let mut story = Story::started(TWO_NODES_WITH_ONE_LOCK);
    story.holds_gates = true;
    story.succeeds("a");
    assert_eq!(story.effects(), ["call a", "gate a"]);

    story.finish_gate("gate a");
    assert_eq!(story.effects(), ["call b"]);
}

#[test]
fn a_node_that_waits_for_approval_gives_up_its_lock() {
    let mut story = Story::new(TWO_NODES_WITH_ONE_LOCK);
    story.edit("owns: a,", "owns: a, approval: true,");
    story.run();
    story.succeeds("a");
    assert_eq!(story.effects(), ["call a", "gate a", "call b"]);
}

#[test]
fn a_node_takes_all_of_its_locks_or_none() {
    let mut story = Story::started(
        "
        nodes:
          a: {owns: a, locks: db, contract: {checks: has a}}
          b: {owns: b, locks: [cache, db], contract: {checks: has b}}
          c: {owns: c, locks: cache, contract: {checks: has c}}",
    );
    assert_eq!(story.effects(), ["call a", "call c"]);
}

#[test]
fn a_lock_holds_across_goals() {
    let mut story = Story::started(A_WITH_LOCK);
    story.add_other_goal(A_WITH_LOCK);
    story.run();
    assert_eq!(story.effects(), ["call a"]);

    story.switch_to("goal");
    story.succeeds("a");
    assert_eq!(story.effects(), ["gate a", "other: call a", "publish"]);
}

#[test]
fn a_node_waits_for_a_lock_that_was_taken_outside_any_run() {
    let mut story = Story::new(A_WITH_LOCK);
    let locks = story.engine.borrow(&story.goal, &["db".into()]).unwrap();
    story.run();
    assert_eq!(story.effects(), NOTHING);

    let effects = story.engine.give_back(locks, 0);
    story.carry_out(effects);
    assert_eq!(story.effects(), ["call a"]);
}

#[test]
fn a_lock_that_a_node_holds_cannot_be_taken_outside_its_run() {
    let mut story = Story::started(A_WITH_LOCK);
    assert!(story.engine.borrow(&story.goal, &["db".into()]).is_none());
}
