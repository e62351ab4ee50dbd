//! Shows how many agents run at once, and which node gets a free slot.

use super::story::Story;

const ONE_AT_A_TIME: &str = "
    concurrency: 1
    nodes:
      a: {owns: a, contract: {checks: has a}}
      b: {owns: b, contract: {checks: has b}}
      c: {owns: c, contract: {checks: has c}}";

#[test]
fn no_more_agents_run_than_concurrency_allows() {
    let mut story = Story::new(ONE_AT_A_TIME);
    story.edit("concurrency: 1", "concurrency: 2");
    story.run();
    assert_eq!(story.effects(), ["call a", "call b"]);
}

#[test]
fn a_gate_takes_no_slot() {
    let mut story = Story::started(ONE_AT_A_TIME);
    story.holds_gates = true;
    story.succeeds("a");
    assert_eq!(story.effects(), ["call a", "call b", "gate a"]);
}

#[test]
fn a_reviewer_waits_for_a_slot() {
    let mut story = Story::new(ONE_AT_A_TIME);
    story.edit(
        "checks: has a",
        "checks: [has a, {review: judge, rubric: tidy}]",
    );
    story.run();
    story.succeeds("a");
    assert_eq!(story.effects(), ["call a", "call b", "gate a"]);

    story.succeeds("b");
    assert_eq!(story.effects(), ["judge reviews a", "gate b"]);
}

#[test]
fn each_goal_has_slots_of_its_own() {
    let mut story = Story::started(ONE_AT_A_TIME);
    story.add_other_goal(ONE_AT_A_TIME);
    story.run();
    assert_eq!(story.effects(), ["call a", "other: call a"]);
}

#[test]
fn the_node_that_took_longest_in_an_earlier_goal_gets_the_free_slot() {
    let mut story = Story::new(ONE_AT_A_TIME);
    story.run_with(|run| {
        run.durations = [("a".into(), 10), ("b".into(), 10), ("c".into(), 60)].into();
    });
    assert_eq!(story.effects(), ["call c"]);
}

#[test]
fn the_node_with_the_longest_path_after_it_gets_the_free_slot() {
    let mut story = Story::new(
        "
        concurrency: 1
        nodes:
          a: {owns: a, contract: {checks: has a}}
          b: {owns: b, contract: {checks: has b}}
          c: {owns: c, contract: {checks: has c}}
          d: {owns: d, needs: c, contract: {checks: has d}}",
    );
    // The nodes that have never run are expected to take as long as this one.
    story.run_with(|run| run.durations = [("b".into(), 10)].into());
    assert_eq!(story.effects(), ["call c"]);
}
