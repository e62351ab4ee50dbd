use std::fs;

use gatework_core::clock::now;
use gatework_core::record::{GoalState, Row};

use super::*;
use crate::fixture::{Fixture, JobKind, NEEDS_APPROVAL, ONE_NODE, in_time, mistake, refusal};
use crate::store::Write;

fn collector(fixture: &Fixture) -> GarbageCollector {
    GarbageCollector::new(
        fixture.project.clone(),
        fixture.environments.clone(),
        fixture.scheduler.clone(),
        fixture.goals.clone(),
        Arc::new(fixture.agents()),
    )
}

async fn collect(fixture: &Fixture, request: GcRequest) -> Result<GcResult, RequestError> {
    collector(fixture).collect_garbage(&request).await
}

fn forget(goal: &GoalId) -> GcRequest {
    GcRequest {
        forget: vec![goal.to_string()],
        ..GcRequest::default()
    }
}

fn older_than(age: &str) -> GcRequest {
    GcRequest {
        older_than: Some(age.into()),
        ..GcRequest::default()
    }
}

fn write_stray_object(fixture: &Fixture) -> Oid {
    let objects = fixture.project.object_store().objects();
    objects.write_blob(b"no record leads here").unwrap()
}

fn has_object(fixture: &Fixture, id: Oid) -> bool {
    fixture.project.object_store().objects().has(id)
}

/// Returns an accepted goal whose first attempt a person has rejected. That attempt never got onto
/// the goal's branch, so only gatework's own store has its objects.
async fn goal_with_two_attempts(fixture: &Fixture) -> GoalId {
    let id = fixture.run("goal", NEEDS_APPROVAL).await;
    fixture.reject(&id, "try again").await.unwrap();
    fixture.state_after_run(&id).await;
    fixture.approve(&id).await;
    assert_eq!(fixture.state_after_run(&id).await, GoalState::Accepted);
    id
}

async fn record_landing(fixture: &Fixture, id: &GoalId) {
    let guard = fixture.goals.lock(id).await;
    guard.record_landing(None).await.unwrap();
}

/// Returns the text that each stored attempt has written. Its objects must all be there.
async fn stored_work(fixture: &Fixture, id: &GoalId) -> Vec<String> {
    let attempts = fixture.project.db.attempts(id, None).await.unwrap();
    let objects = fixture.project.object_store().objects();
    let mut texts = Vec::new();
    for (_, attempt) in attempts {
        let file = objects.lookup(attempt.output, b"a").unwrap().unwrap();
        texts.push(String::from_utf8(objects.read(file.id).unwrap()).unwrap());
    }
    texts
}

#[tokio::test]
async fn an_object_that_no_record_leads_to_is_removed() {
    let fixture = Fixture::new().await;
    let stray = write_stray_object(&fixture);
    let result = collect(&fixture, GcRequest::default()).await.unwrap();
    assert_eq!(result.objects.count, 1);
    assert!(!has_object(&fixture, stray));
}

#[tokio::test]
async fn an_open_goal_keeps_the_work_of_every_attempt() {
    let fixture = Fixture::new().await;
    let id = goal_with_two_attempts(&fixture).await;
    collect(&fixture, GcRequest::default()).await.unwrap();
    let work = stored_work(&fixture, &id).await;
    assert_eq!(work, ["attempt 1\n", "attempt 2\n"]);
}

#[tokio::test]
async fn a_landed_goal_keeps_only_the_work_that_has_landed() {
    let fixture = Fixture::new().await;
    let id = goal_with_two_attempts(&fixture).await;
    record_landing(&fixture, &id).await;
    collect(&fixture, GcRequest::default()).await.unwrap();
    assert_eq!(stored_work(&fixture, &id).await, ["attempt 2\n"]);
}

#[tokio::test]
async fn a_dry_run_removes_nothing() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", NEEDS_APPROVAL).await;
    let request = GcRequest {
        dry_run: true,
        ..forget(&id)
    };
    let result = collect(&fixture, request).await.unwrap();
    assert!(result.records.count > 0 && result.objects.count > 0);
    assert_eq!(stored_work(&fixture, &id).await, ["attempt 1\n"]);
}

#[tokio::test]
async fn no_object_is_removed_while_a_goal_is_at_work() {
    let fixture = Fixture::new().await;
    let _call = fixture.run_until(JobKind::Call, "goal", ONE_NODE).await;
    let stray = write_stray_object(&fixture);
    let result = collect(&fixture, GcRequest::default()).await.unwrap();
    assert!(has_object(&fixture, stray));
    assert_eq!(
        result.notes,
        ["objects and layers are collected only while no goal is at work"]
    );
}

#[tokio::test]
async fn a_layer_that_no_gate_starts_from_is_removed() {
    let fixture = Fixture::new().await;
    let layer = fixture.project.layout().layers().join("unused");
    fs::create_dir_all(&layer).unwrap();
    fs::write(layer.join("file"), "12345").unwrap();
    let taken = DiskUse::of(&layer).taken;
    let result = collect(&fixture, GcRequest::default()).await.unwrap();
    assert_eq!(result.layers.bytes, taken);
    assert!(!layer.exists());
}

#[tokio::test]
async fn a_forgotten_goal_leaves_only_its_branch() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    collect(&fixture, forget(&id)).await.unwrap();
    assert_eq!(fixture.project.db.rows(&id).await.unwrap().len(), 0);
    let file = fixture.sh(&format!("git show gatework/{id}:a"));
    assert_eq!(file, "attempt 1");
}

#[tokio::test]
async fn the_room_of_a_forgotten_goal_goes_back_to_the_disk() {
    const PADDING: u64 = 4_000_000;
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    let pad = "INSERT INTO events (goal, record) VALUES ('goal', hex(zeroblob(2000000)));
               PRAGMA wal_checkpoint(TRUNCATE)";
    fixture.sql(pad).await;
    let file = fixture.project.layout().database();
    assert!(fs::metadata(&file).unwrap().len() > PADDING);

    collect(&fixture, forget(&id)).await.unwrap();
    assert!(fs::metadata(&file).unwrap().len() < PADDING / 10);
    let next = fixture.run("next", ONE_NODE).await;
    assert_eq!(stored_work(&fixture, &next).await, ["attempt 1\n"]);
}

#[tokio::test]
async fn a_running_goal_is_not_forgotten() {
    let fixture = Fixture::new().await;
    let call = fixture.run_until(JobKind::Call, "goal", ONE_NODE).await;
    let result = collect(&fixture, forget(&call.goal())).await;
    assert_eq!(refusal(result), "goal is running; cancel it first");
}

#[tokio::test]
async fn a_goal_that_an_open_goal_comes_after_is_not_forgotten() {
    let fixture = Fixture::new().await;
    let first = fixture.run("first", ONE_NODE).await;
    fixture.run_after("second", &first).await;
    assert_eq!(
        refusal(collect(&fixture, forget(&first)).await),
        "second comes after first, so that can't be forgotten alone"
    );
}

#[tokio::test]
async fn an_age_forgets_only_closed_goals_that_are_old_enough() {
    let fixture = Fixture::new().await;
    fixture.run("open", ONE_NODE).await;
    let landed = fixture.run("landed", ONE_NODE).await;
    record_landing(&fixture, &landed).await;
    let result = collect(&fixture, older_than("1h")).await.unwrap();
    assert!(result.forgotten.is_empty());
    let result = collect(&fixture, older_than("0s")).await.unwrap();
    assert_eq!(result.forgotten, ["landed"]);
}

#[tokio::test]
async fn an_age_needs_a_unit() {
    let fixture = Fixture::new().await;
    assert_eq!(
        mistake(collect(&fixture, older_than("30")).await),
        "expected a time with a unit, such as 30d, not `30`"
    );
}

#[tokio::test]
async fn a_damaged_goal_keeps_all_its_work() {
    let fixture = Fixture::new().await;
    let id = goal_with_two_attempts(&fixture).await;
    record_landing(&fixture, &id).await;
    fixture.sql("UPDATE proofs SET record = 'scribble'").await;
    let result = collect(&fixture, GcRequest::default()).await.unwrap();
    assert!(result.notes[0].contains("is damaged"), "{:?}", result.notes);
    assert_eq!(stored_work(&fixture, &id).await.len(), 2);
}

#[tokio::test]
async fn no_object_is_removed_while_a_record_that_could_name_it_is_damaged() {
    let fixture = Fixture::new().await;
    goal_with_two_attempts(&fixture).await;
    let stray = write_stray_object(&fixture);
    fixture.sql("UPDATE attempts SET record = 'scribble'").await;
    let result = collect(&fixture, GcRequest::default()).await.unwrap();
    assert!(has_object(&fixture, stray));
    assert_eq!(
        result.notes.last().unwrap(),
        "no object was collected, since a damaged record of goal may name any of them"
    );
}

#[tokio::test]
async fn a_goal_that_gains_a_follower_while_gc_waits_for_it_is_not_forgotten() {
    let fixture = Fixture::new().await;
    let first = fixture.run("first", ONE_NODE).await;
    // A goal at work keeps `gc` from locking all goals at once.
    let _call = fixture.run_until(JobKind::Call, "other", ONE_NODE).await;
    let guard = fixture.goals.lock(&first).await;
    let add_follower = async {
        tokio::time::sleep(WAIT_FOR_REQUESTS * 3 / 2).await;
        fixture.run_after("second", &first).await;
        drop(guard);
    };
    let (result, ()) = tokio::join!(collect(&fixture, forget(&first)), add_follower);
    assert_eq!(
        refusal(result),
        "second comes after first, so that can't be forgotten alone"
    );
}

#[tokio::test]
async fn the_scheduler_deletes_no_goal_that_is_at_work() {
    let fixture = Fixture::new().await;
    let call = fixture.run_until(JobKind::Call, "goal", ONE_NODE).await;
    let result = fixture.scheduler.delete(Deletion::Goal(call.goal())).await;
    assert_eq!(refusal(result), "goal is running; cancel it first");
}

#[test]
fn a_long_log_keeps_its_end() {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("node.log");
    fs::write(&log, "start, end").unwrap();
    let freed = files::trim_logs(folder.path(), 3, false).unwrap();
    assert_eq!(freed.count, 1);
    assert_eq!(fs::read_to_string(log).unwrap(), "end");
}

#[tokio::test]
async fn only_the_logs_of_goals_that_landed_long_ago_go_unasked() {
    let fixture = Fixture::new().await;
    let mut logs = Vec::new();
    for (name, has_landed) in [("old", true), ("recent", true), ("open", false)] {
        let id = fixture.run(name, ONE_NODE).await;
        if has_landed {
            let guard = fixture.goals.lock(&id).await;
            guard.record_landing(None).await.unwrap();
        }
        logs.push(fixture.project.layout().logs(&id));
        fs::create_dir_all(fixture.project.layout().logs(&id)).unwrap();
    }
    let month_ago = now() - 31 * 24 * 60 * 60 * 1000;
    for name in ["old", "open"] {
        let mut goal = fixture.record(&GoalId::parse(name).unwrap()).await;
        goal.ended = Some(month_ago);
        let write = Write::Row(goal.id.clone(), Row::Goal(goal.into()));
        fixture.scheduler.store(vec![write]);
    }
    let open = GoalId::parse("open").unwrap();
    let mut commits = fixture.scheduler.watch_commits();
    while fixture.record(&open).await.ended != Some(month_ago) {
        in_time(commits.changed()).await.unwrap();
    }
    collector(&fixture).remove_old_files().await.unwrap();
    let are_left: Vec<bool> = logs.iter().map(|folder| folder.exists()).collect();
    assert_eq!(are_left, [false, true, true]);
}
