use std::collections::HashSet;

use gatework_core::engine::{Event, QueueJoin};
use gatework_core::record::{Digest, GoalId, GoalRecord, GoalState, NodeState};

use crate::RequestError;
use crate::fixture::{Fixture, JobKind, ONE_NODE, in_time, refusal};
use crate::store::Write;

const FILL_DISK: &str = "CREATE TRIGGER full_disk BEFORE INSERT ON goals \
    BEGIN SELECT RAISE(ABORT, 'the disk is full'); END";
const FREE_DISK: &str = "DROP TRIGGER full_disk";

/// Returns the error of a submission that the engine has taken, but whose rows can't be stored.
async fn submit_to_full_disk(fixture: &Fixture) -> String {
    fixture.sql(FILL_DISK).await;
    let submission = fixture.submission("goal", ONE_NODE);
    let submitted = fixture.goals.submit(submission).await;
    submitted.err().unwrap().to_string()
}

#[tokio::test]
async fn a_call_is_on_record_when_its_job_starts() {
    let fixture = Fixture::new().await;
    let call = fixture.run_until(JobKind::Call, "goal", ONE_NODE).await;
    let stored = fixture.node(&call.goal(), "a").await.call;
    assert_eq!(stored.as_ref(), Some(&call.call_order().call));
}

#[tokio::test]
async fn no_job_starts_while_its_decision_cannot_be_stored() {
    let fixture = Fixture::new().await;
    submit_to_full_disk(&fixture).await;
    // The loop tries to store once more before it answers this.
    fixture.scheduler.busy_goals().await.unwrap();
    assert_eq!(fixture.worker.jobs_started(), 0);
}

#[tokio::test]
async fn the_sender_is_told_why_its_event_cannot_be_stored() {
    let fixture = Fixture::new().await;
    let error = submit_to_full_disk(&fixture).await;
    assert!(error.contains("state.db"), "{error}");
    assert!(error.contains("the disk is full"), "{error}");
}

#[tokio::test]
async fn work_goes_on_unasked_once_it_can_be_stored() {
    let fixture = Fixture::new().await;
    fixture.worker.hold_next(JobKind::Call);
    submit_to_full_disk(&fixture).await;
    fixture.sql(FREE_DISK).await;
    fixture.worker.held_job().await;
    assert_eq!(fixture.scheduler.storage_trouble(), None);
}

#[tokio::test]
async fn a_slow_job_holds_up_no_other_goal() {
    let fixture = Fixture::new().await;
    let slow = fixture.run_until(JobKind::Call, "slow", ONE_NODE).await;
    let quick = fixture.run("quick", ONE_NODE).await;
    assert_eq!(fixture.state(&quick).await, GoalState::Accepted);
    let busy = fixture.scheduler.busy_goals().await.unwrap();
    assert_eq!(busy, HashSet::from([slow.goal()]));
}

#[tokio::test]
async fn a_panic_in_a_job_becomes_an_error_of_its_node() {
    let fixture = Fixture::new().await;
    let call = fixture.run_until(JobKind::Call, "goal", ONE_NODE).await;
    let id = call.goal();
    call.finish(|| panic!("the test has asked for this"));
    fixture.state_after_run(&id).await;
    let status = fixture.node(&id, "a").await.status;
    assert_eq!(status.state, NodeState::Error);
    assert!(status.reason.unwrap().contains("a bug in gatework"));
}

#[tokio::test]
async fn the_observer_has_heard_of_a_commit_when_it_is_acknowledged() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    let sent = fixture.scheduler.send_event(&id, Event::Landed(None)).await;
    sent.unwrap();
    assert_eq!(fixture.observer.states().last(), Some(&GoalState::Landed));
}

#[tokio::test]
async fn commands_keep_their_order_while_their_goal_is_loaded() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    let reject = Event::Reject {
        node: "a".into(),
        reason: "too late".into(),
    };
    let (landed, rejected) = tokio::join!(
        fixture.scheduler.send_event(&id, Event::Landed(None)),
        fixture.scheduler.send_event(&id, reject),
    );
    landed.unwrap();
    assert_eq!(refusal(rejected), "goal has landed");
}

async fn join_queue(fixture: &Fixture, goals: &[&GoalRecord]) -> Result<(), RequestError> {
    let joins = QueueJoin::of_request(goals, 0, false);
    in_time(fixture.scheduler.join_queues(joins)).await
}

#[tokio::test]
async fn no_goal_of_a_command_is_queued_unless_all_are() {
    let fixture = Fixture::new().await;
    let one = fixture.record(&fixture.run("one", ONE_NODE).await).await;
    let two = fixture.record(&fixture.run("two", ONE_NODE).await).await;
    fixture
        .sql(
            "CREATE TRIGGER full_disk BEFORE INSERT ON goals WHEN new.id = 'two' \
             BEGIN SELECT RAISE(ABORT, 'the disk is full'); END",
        )
        .await;
    join_queue(&fixture, &[&one, &two]).await.unwrap_err();
    assert_eq!(fixture.project.queued_goals().await.unwrap().len(), 0);

    fixture.sql(FREE_DISK).await;
    fixture.scheduler.busy_goals().await.unwrap();
    assert_eq!(fixture.project.queued_goals().await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_goal_that_is_being_loaded_keeps_its_place_in_the_queue() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    let goals = [&fixture.record(&id).await];
    let reject = Event::Reject {
        node: "a".into(),
        reason: "do it again".into(),
    };
    let (rejected, joined) = tokio::join!(
        fixture.scheduler.send_event(&id, reject),
        join_queue(&fixture, &goals),
    );
    rejected.unwrap();
    joined.unwrap();
    assert!(fixture.record(&id).await.queued.is_some());
}

#[tokio::test]
async fn the_documents_of_a_refused_event_are_not_stored() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    let digest = Digest::of(["a document"]);
    let documents = vec![Write::Document(id.clone(), digest, "1".into())];
    let scheduler = &fixture.scheduler;
    scheduler
        .send_event(&id, Event::Landed(None))
        .await
        .unwrap();
    refusal(
        scheduler
            .send_event_with(&id, Event::Cancel, documents)
            .await,
    );
    scheduler.busy_goals().await.unwrap();
    assert!(
        fixture
            .project
            .db
            .document::<u32>(&id, digest)
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_borrowed_lock_is_lent_again_only_once_it_is_dropped() {
    let fixture = Fixture::new().await;
    let id = GoalId::from_name("goal", None);
    let borrow = async || {
        let borrowing = fixture.scheduler.borrow_locks(&id, vec!["port".into()]);
        borrowing.await.unwrap()
    };
    let first = borrow().await.unwrap();
    assert!(borrow().await.is_none());
    drop(first);
    assert!(borrow().await.is_some());
}

#[tokio::test]
async fn halting_stops_the_running_jobs() {
    let fixture = Fixture::new().await;
    let call = fixture.run_until(JobKind::Call, "goal", ONE_NODE).await;
    in_time(fixture.scheduler.halt()).await;
    assert!(call.stop.is_cancelled());
}

#[tokio::test]
async fn a_halted_loop_says_that_the_daemon_is_stopping() {
    let fixture = Fixture::new().await;
    fixture.scheduler.halt().await;
    let error = in_time(fixture.scheduler.busy_goals()).await.unwrap_err();
    assert_eq!(error.to_string(), "the daemon is stopping");
}
