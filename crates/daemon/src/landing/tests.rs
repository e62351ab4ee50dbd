//! A landing in a checkout starts the gatework program, which a unit test doesn't have. So in these
//! tests the base branch is checked out nowhere when the goal lands.

use gatework_sandbox::Stopped;

use super::*;
use crate::fixture::{Fixture, NEEDS_APPROVAL, ONE_NODE, in_time, refusal};

const MOVE_BASE: &str = "echo more >> readme; git commit -qam more";

async fn land(fixture: &Fixture, id: &GoalId, refresh: bool) -> Result<(), RequestError> {
    fixture.sh("git checkout -q --detach");
    let request = LandRequest {
        message: None,
        refresh,
        environment: None,
    };
    let lander = Lander::new(
        fixture.project.clone(),
        fixture.goals.clone(),
        fixture.environments.clone(),
    );
    in_time(lander.land(id, request)).await
}

/// Returns why the goal can't land, and checks that its base has stayed where it was.
async fn refusal_to_land(fixture: &Fixture, id: &GoalId) -> String {
    let before = fixture.sh("git rev-parse main");
    let reason = refusal(land(fixture, id, false).await);
    assert_eq!(fixture.sh("git rev-parse main"), before);
    reason
}

async fn verified_commit(fixture: &Fixture, id: &GoalId) -> String {
    let verified = fixture.record(id).await.verified.unwrap();
    verified.commit.to_string()
}

fn commit_on_branch_of(fixture: &Fixture, id: &GoalId) {
    fixture.sh(&format!(
        "git checkout -q gatework/{id}; echo mine > b; git add b; git commit -qm mine; git checkout -q main"
    ));
}

#[tokio::test]
async fn landing_moves_the_base_to_the_verified_commit() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    land(&fixture, &id, false).await.unwrap();
    let verified = verified_commit(&fixture, &id).await;
    assert_eq!(fixture.sh("git rev-parse main"), verified);
    assert_eq!(fixture.state(&id).await, GoalState::Landed);
}

#[tokio::test]
async fn a_goal_that_is_not_accepted_does_not_land() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", NEEDS_APPROVAL).await;
    let reason = refusal_to_land(&fixture, &id).await;
    assert!(reason.starts_with("goal is paused"), "{reason}");
    assert!(reason.contains("only an accepted goal lands"), "{reason}");
}

#[tokio::test]
async fn a_goal_whose_base_has_just_moved_does_not_land() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    fixture.sh(MOVE_BASE);
    let reason = refusal_to_land(&fixture, &id).await;
    assert!(reason.starts_with("goal is stale"), "{reason}");
}

#[tokio::test]
async fn a_refresh_lands_the_same_work_on_the_moved_base() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    fixture.sh(MOVE_BASE);
    land(&fixture, &id, true).await.unwrap();
    let files = fixture.sh("git show main:readme main:a");
    assert_eq!(files, "hello\nmore\nattempt 1");
}

#[tokio::test]
async fn a_goal_does_not_land_before_the_one_that_it_comes_after() {
    let fixture = Fixture::new().await;
    let first = fixture.run("first", ONE_NODE).await;
    let second = fixture.run_after("second", &first).await;
    assert_eq!(
        refusal_to_land(&fixture, &second).await,
        "second comes after first; land that first"
    );
}

#[tokio::test]
async fn a_persons_commit_on_the_goals_branch_is_not_left_behind() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    commit_on_branch_of(&fixture, &id);
    let reason = refusal_to_land(&fixture, &id).await;
    assert!(
        reason.contains("Tester has committed on gatework/goal"),
        "{reason}"
    );
}

#[tokio::test]
async fn a_landing_that_was_taken_back_can_be_made_again() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    land(&fixture, &id, false).await.unwrap();
    fixture.sh("git branch -f main main~");
    land(&fixture, &id, false).await.unwrap();
    let verified = verified_commit(&fixture, &id).await;
    assert_eq!(fixture.sh("git rev-parse main"), verified);
}

#[tokio::test]
async fn only_the_verified_commit_is_published() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    let base = fixture.record(&id).await.base.commit;
    let publisher = BranchPublisher::new(fixture.project.clone(), fixture.scheduler.clone());
    let error = publisher.publish(&id, base).await.unwrap_err();
    assert!(error.is::<Stopped>(), "{error}");
}

#[tokio::test]
async fn publishing_names_the_branch_that_keeps_commits_which_do_not_fit() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    fixture.sh(
        "git checkout -q gatework/goal; echo mine > a; git commit -qa --amend -m mine; git checkout -q main",
    );
    let verified = fixture.record(&id).await.verified.unwrap().commit;
    let publisher = BranchPublisher::new(fixture.project.clone(), fixture.scheduler.clone());
    publisher.publish(&id, verified).await.unwrap();

    let note = fixture.notes(&id).await.pop().unwrap();
    let (_, saved) = note.split_once("are kept on the branch ").unwrap();
    assert_eq!(fixture.sh(&format!("git show {saved}:a")), "mine");
}
