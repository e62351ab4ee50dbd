use futures_util::FutureExt;
use gatework_core::record::{Cause, Row, Status};
use tokio::sync::mpsc;

use super::*;
use crate::fixture::{Fixture, JobKind, NEEDS_APPROVAL, ONE_NODE, in_time, mistake};
use crate::store::Write;
use crate::wire::Submission;

/// This is `ONE_NODE` with another check.
const STRICTER: &str = "nodes: {a: {owns: a, contract: {checks: test -s a}}}";

fn id(name: &str) -> GoalId {
    GoalId::from_name(name, None)
}

async fn present_state(fixture: &Fixture, id: &GoalId) -> GoalState {
    let (goal, _) = fixture.goals.up_to_date(id).await.unwrap();
    goal.status.state
}

#[tokio::test]
async fn a_second_guard_of_a_goal_waits_for_the_first() {
    let goals = Fixture::new().await.goals;
    let first = goals.lock(&id("goal")).await;
    assert!(goals.lock(&id("goal")).now_or_never().is_none());
    drop(first);
    assert!(goals.lock(&id("goal")).now_or_never().is_some());
}

#[tokio::test]
async fn a_guard_holds_up_no_other_goal() {
    let goals = Fixture::new().await.goals;
    let _guard = goals.lock(&id("goal")).await;
    assert!(goals.lock(&id("other")).now_or_never().is_some());
}

#[tokio::test]
async fn all_goals_cannot_be_locked_while_one_has_a_guard() {
    let goals = Fixture::new().await.goals;
    let guard = goals.lock(&id("goal")).await;
    assert!(goals.try_lock_all().is_none());
    drop(guard);
    assert!(goals.try_lock_all().is_some());
}

#[tokio::test]
async fn no_goal_gets_a_guard_while_all_are_locked() {
    let goals = Fixture::new().await.goals;
    let _all = goals.try_lock_all().unwrap();
    assert!(goals.lock(&id("goal")).now_or_never().is_none());
}

#[tokio::test]
async fn submitting_an_unchanged_goal_again_starts_no_job() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    let jobs_of_first_run = fixture.worker.jobs_started();
    fixture.run("goal", ONE_NODE).await;
    assert_eq!(fixture.record(&id).await.tally.reused_calls, 1);
    assert_eq!(fixture.worker.jobs_started(), jobs_of_first_run);
}

#[tokio::test]
async fn the_id_of_an_open_goal_is_not_given_to_another_pipeline() {
    let fixture = Fixture::new().await;
    fixture.run("goal", ONE_NODE).await;
    let submission = Submission {
        id: Some("goal".into()),
        ..fixture.submission("other", ONE_NODE)
    };
    assert_eq!(
        mistake(fixture.goals.submit(submission).await),
        "the goal goal already exists, with the pipeline goal.yaml; name this one with --id"
    );
}

#[tokio::test]
async fn goals_cannot_come_after_each_other_in_a_circle() {
    let fixture = Fixture::new().await;
    let first = fixture.run("first", ONE_NODE).await;
    fixture.run_after("second", &first).await;
    let submission = Submission {
        after: Some("second".into()),
        ..fixture.submission("first", ONE_NODE)
    };
    assert_eq!(
        mistake(fixture.goals.submit(submission).await),
        "--after second would make first wait for itself"
    );
}

#[tokio::test]
async fn an_approval_lets_a_paused_goal_finish() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", NEEDS_APPROVAL).await;
    assert_eq!(fixture.state(&id).await, GoalState::Paused);
    fixture.approve(&id).await;
    assert_eq!(fixture.state_after_run(&id).await, GoalState::Accepted);
}

#[tokio::test]
async fn the_reason_of_a_rejection_goes_to_the_next_call() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    fixture.worker.hold_next(JobKind::Call);
    fixture.reject(&id, " too short\n").await.unwrap();
    let call = fixture.worker.held_job().await;
    assert_eq!(call.call_order().objection.as_deref(), Some("too short"));
}

#[tokio::test]
async fn a_rejection_needs_a_reason() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    assert!(mistake(fixture.reject(&id, " \n").await).starts_with("give a reason"));
}

#[tokio::test]
async fn cancelling_returns_once_the_goal_has_stopped() {
    let fixture = Fixture::new().await;
    let call = fixture.run_until(JobKind::Call, "goal", ONE_NODE).await;
    let guard = fixture.goals.lock(&call.goal()).await;
    in_time(guard.cancel()).await.unwrap();
    assert_eq!(fixture.state(&call.goal()).await, GoalState::Cancelled);
}

#[tokio::test]
async fn waiting_for_a_goal_ends_when_the_daemon_stops() {
    let fixture = Fixture::new().await;
    let call = fixture.run_until(JobKind::Call, "goal", ONE_NODE).await;
    fixture.stopping.cancel();
    let waited = in_time(fixture.goals.until_not_running(&call.goal())).await;
    assert_eq!(waited.unwrap_err().to_string(), "the daemon is stopping");
}

#[tokio::test]
async fn a_goal_is_stale_for_as_long_as_its_contract_differs() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    fixture.submission("goal", STRICTER);
    assert_eq!(present_state(&fixture, &id).await, GoalState::Stale);
    fixture.submission("goal", ONE_NODE);
    assert_eq!(present_state(&fixture, &id).await, GoalState::Accepted);
}

#[tokio::test]
async fn a_goal_that_was_merged_by_hand_has_landed() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    fixture.sh(&format!("git merge -q gatework/{id}"));
    assert_eq!(present_state(&fixture, &id).await, GoalState::Landed);
}

#[tokio::test]
async fn a_goal_whose_secrets_were_lost_in_a_restart_waits_for_a_client() {
    let fixture = Fixture::new().await;
    let submission = Submission {
        environment: Some(fixture.environments.own().as_ref().clone()),
        ..fixture.submission("goal", NEEDS_APPROVAL)
    };
    let id = fixture.goals.submit(submission).await.unwrap().id;
    fixture.state_after_run(&id).await;
    // A daemon that died in the middle of the run would have left the goal like this.
    let mut goal = fixture.record(&id).await;
    goal.status = Status::plain(GoalState::Running);
    let row = Write::Row(id.clone(), Row::Goal(goal.clone().into()));
    fixture.scheduler.store(vec![row]);
    fixture.environments.forget(&id);

    let guard = fixture.goals.lock(&id).await;
    guard.resume_after_restart(&goal).await.unwrap();
    assert_eq!(fixture.record(&id).await.status.cause, Some(Cause::Client));
}

#[tokio::test]
async fn the_watcher_runs_a_watched_goal_again_once_it_is_stale() {
    let fixture = Fixture::new().await;
    let submission = Submission {
        watch: true,
        ..fixture.submission("goal", ONE_NODE)
    };
    let id = fixture.goals.submit(submission).await.unwrap().id;
    fixture.state_after_run(&id).await;
    fixture.submission("goal", STRICTER);

    let (_sender, stored_goals) = mpsc::unbounded_channel();
    let mut watcher = GoalWatcher::new(fixture.goals.clone(), stored_goals);
    watcher.look().await;
    assert_eq!(fixture.state_after_run(&id).await, GoalState::Accepted);
    assert_eq!(fixture.record(&id).await.run, 2);
}

#[tokio::test]
async fn a_new_daemon_finds_an_unchanged_goal_without_a_job() {
    let fixture = Fixture::new().await;
    fixture.run("goal", ONE_NODE).await;
    let jobs_of_first_run = fixture.worker.jobs_started();
    let submitted = fixture
        .goals_of_new_daemon()
        .submit(fixture.submission("goal", ONE_NODE))
        .await;
    assert!(submitted.unwrap().is_up_to_date);
    assert_eq!(fixture.worker.jobs_started(), jobs_of_first_run);
}

#[tokio::test]
async fn a_look_during_gc_shows_what_is_stale_and_stores_nothing() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    commit(&fixture, "echo more >> readme");
    let all_goals = fixture.goals.try_lock_all().unwrap();
    let (goal, nodes) = in_time(fixture.goals.up_to_date(&id)).await.unwrap();
    assert_eq!(goal.status.state, GoalState::Stale);
    assert_eq!(fixture.state(&id).await, GoalState::Accepted);

    drop(all_goals);
    assert_eq!(fixture.goals.up_to_date(&id).await.unwrap(), (goal, nodes));
}

#[tokio::test]
async fn a_look_during_gc_waits_to_record_a_merge() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    let later = fixture.run_after("later", &id).await;
    fixture.sh("git merge -q gatework/goal");
    let _all_goals = fixture.goals.try_lock_all().unwrap();
    for id in [id, later] {
        let (goal, nodes) = fixture.project.snapshot(&id).await.unwrap();
        let seen = fixture.goals.look_during_gc(&goal, &nodes).await.unwrap();
        assert!(seen.is_none(), "{id}");
    }
}

fn commit(fixture: &Fixture, script: &str) {
    let git = "git -c user.name=a -c user.email=a@localhost";
    fixture.sh(&format!("{script}; {git} commit -qam change"));
}

/// Returns a watcher of more goals than it looks at after each change. The oldest is `g0`.
async fn watcher_of_many_goals(fixture: &Fixture) -> GoalWatcher {
    for number in 0..23 {
        let node = format!("g{number}: {{owns: g{number}, contract: {{checks: 'true'}}}}");
        let pipeline = format!("nodes: {{{node}}}");
        fixture.run(&format!("g{number}"), &pipeline).await;
    }
    let (_sender, stored_goals) = mpsc::unbounded_channel();
    let mut watcher = GoalWatcher::new(fixture.goals.clone(), stored_goals);
    watcher.look().await;
    watcher
}

async fn look_after_change(watcher: &mut GoalWatcher) {
    in_time(watcher.wait(Duration::from_secs(3600))).await;
    watcher.look().await;
}

#[tokio::test]
async fn the_watcher_passes_over_an_old_goal_until_somebody_follows_it() {
    let fixture = Fixture::new().await;
    let mut watcher = watcher_of_many_goals(&fixture).await;
    commit(&fixture, "echo more >> readme");
    look_after_change(&mut watcher).await;
    assert_eq!(fixture.state(&id("g22")).await, GoalState::Stale);
    assert_eq!(fixture.state(&id("g0")).await, GoalState::Accepted);

    let _following = fixture.goals.followers.add(Some("g0".into()));
    look_after_change(&mut watcher).await;
    assert_eq!(fixture.state(&id("g0")).await, GoalState::Stale);
    assert_eq!(fixture.state(&id("g1")).await, GoalState::Accepted);
    assert_eq!(present_state(&fixture, &id("g1")).await, GoalState::Stale);
}

#[tokio::test]
async fn the_watcher_records_the_merge_of_an_old_goal_at_once() {
    let fixture = Fixture::new().await;
    let mut watcher = watcher_of_many_goals(&fixture).await;
    commit(&fixture, "git merge -q --squash gatework/g0");
    look_after_change(&mut watcher).await;
    assert_eq!(fixture.state(&id("g0")).await, GoalState::Landed);
    assert_eq!(fixture.state(&id("g1")).await, GoalState::Accepted);
}
