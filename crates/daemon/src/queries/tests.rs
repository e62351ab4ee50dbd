use gatework_core::record::NodeState;
use tokio::time::Instant;

use super::*;
use crate::fixture::{Fixture, JobKind, ONE_NODE, in_time, mistake};
use crate::wire::ChangeKind;

const CHAIN: &str = "nodes:
  a: {owns: a, contract: {checks: test -f a}}
  b: {owns: b, needs: [a], contract: {checks: test -f b}}";

async fn diff(fixture: &Fixture, id: &GoalId, node: Option<&str>) -> Vec<String> {
    let patch = fixture.queries().diff(id, node).await.unwrap();
    let patch = String::from_utf8(patch).unwrap();
    let files = patch.lines().filter_map(|line| line.strip_prefix("+++ b/"));
    files.map(String::from).collect()
}

#[tokio::test]
async fn a_summary_sees_a_change_that_no_watcher_has_seen() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    fixture.sh("echo more >> readme; git commit -qam more");
    let summary = fixture.queries().summary(&id, false).await.unwrap();
    assert_eq!(summary.state, GoalState::Stale);
}

#[tokio::test]
async fn a_stored_summary_does_not_wait_for_the_goals_guard() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    let _guard = fixture.goals.lock(&id).await;
    let summary = in_time(fixture.queries().stored_summary(&id)).await;
    assert_eq!(summary.unwrap().state, GoalState::Accepted);
}

#[tokio::test]
async fn a_running_node_shows_that_its_agent_backs_off() {
    let fixture = Fixture::new().await;
    let call = fixture.run_until(JobKind::Call, "goal", ONE_NODE).await;
    fixture.backoff.slow_down("coder", Instant::now(), "429");
    let (_, nodes) = fixture.queries().current(&call.goal()).await.unwrap();
    let reason = nodes[&"a".into()].status.reason.clone().unwrap();
    assert!(reason.starts_with("agent `coder` backs off"), "{reason}");
}

#[tokio::test]
async fn a_goal_shows_why_its_sandbox_waits_only_while_it_does() {
    let fixture = Fixture::new().await;
    let id = fixture
        .run_until(JobKind::Gate, "goal", ONE_NODE)
        .await
        .goal();
    let node = "a".into();
    let reason_with = async |wait: Option<&str>| {
        let wait = wait.map(String::from);
        fixture.wait_reasons.set(&id, Some(&node), wait);
        let (goal, _) = fixture.queries().current(&id).await.unwrap();
        goal.status.reason
    };
    assert_eq!(reason_with(Some("no room")).await.unwrap(), "a: no room");
    assert_eq!(reason_with(None).await, None);
}

#[tokio::test]
async fn a_damaged_goal_does_not_hide_the_others() {
    let fixture = Fixture::new().await;
    fixture.run("sound", ONE_NODE).await;
    let damage = "INSERT INTO goals VALUES ('damaged', 'damaged.yaml', 1, NULL, 'scribble')";
    fixture.sql(damage).await;
    let goals = fixture.queries().list(10).await.unwrap().goals;
    let states: Vec<_> = goals.iter().map(|goal| (&*goal.id, goal.state)).collect();
    assert_eq!(
        states,
        [
            ("damaged", GoalState::Error),
            ("sound", GoalState::Accepted)
        ]
    );
}

#[tokio::test]
async fn why_follows_staleness_to_the_node_whose_contract_has_changed() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", CHAIN).await;
    fixture.submission("goal", &CHAIN.replace("test -f a", "test -s a"));
    let chain = fixture.queries().why(&id, "b").await.unwrap().chain;
    let states: Vec<_> = chain.iter().map(|link| (&*link.node, link.state)).collect();
    assert_eq!(states, [("b", NodeState::Stale), ("a", NodeState::Stale)]);
    assert_eq!(chain[1].changes[0].kind, ChangeKind::Contract);
}

#[tokio::test]
async fn the_diff_of_a_goal_has_the_work_of_every_node() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", CHAIN).await;
    assert_eq!(diff(&fixture, &id, None).await, ["a", "b"]);
}

#[tokio::test]
async fn the_diff_of_a_node_leaves_out_the_work_that_it_builds_on() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", CHAIN).await;
    assert_eq!(diff(&fixture, &id, Some("b")).await, ["b"]);
}

#[tokio::test]
async fn a_node_without_outputs_points_to_its_diff() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    assert_eq!(
        mistake(fixture.queries().outputs(&id, "a").await),
        "a has no `outputs`; `gatework diff` shows its change"
    );
}
