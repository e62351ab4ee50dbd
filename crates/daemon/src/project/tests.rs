use std::fs;
use std::os::unix::fs::symlink;

use gatework_core::engine::WouldRun;

use super::*;
use crate::fixture::{Fixture, ONE_NODE, mistake};

/// Returns what a run of the goal would do, if it had this pipeline.
async fn forecast(fixture: &Fixture, pipeline: &str) -> Option<Vec<WouldRun>> {
    let submission = fixture.submission("goal", pipeline);
    let repo = fixture.project.repo();
    let mut origin = submission.origin(&repo).unwrap();
    let (commit, base_ref) = submission.resolve_base(&repo).unwrap();
    origin.base_ref = base_ref;
    let id = submission.goal_id("goal").unwrap();
    let wanted = submission.definition(&origin.pipeline);
    let environment = fixture.environments.own();
    let project = &fixture.project;
    let forecast = project.forecast(&id, &origin, wanted, commit, &environment);
    forecast.await.unwrap().map(|forecast| forecast.nodes)
}

#[tokio::test]
async fn a_goal_that_has_never_run_has_no_forecast() {
    let fixture = Fixture::new().await;
    assert_eq!(forecast(&fixture, ONE_NODE).await, None);
}

#[tokio::test]
async fn an_unchanged_goal_would_run_nothing() {
    let fixture = Fixture::new().await;
    fixture.run("goal", ONE_NODE).await;
    let nodes = forecast(&fixture, ONE_NODE).await.unwrap();
    assert_eq!(nodes, [WouldRun::Nothing]);
}

#[tokio::test]
async fn a_changed_check_would_run_only_the_gate() {
    let fixture = Fixture::new().await;
    fixture.run("goal", ONE_NODE).await;
    let stricter = ONE_NODE.replace("test -f", "test -s");
    assert_eq!(
        forecast(&fixture, &stricter).await.unwrap(),
        [WouldRun::Gate]
    );
}

#[tokio::test]
async fn a_stored_plan_needs_no_file() {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    fixture.sh("rm goal.yaml");
    let goal = fixture.record(&id).await;
    let plan = fixture
        .project_of_new_daemon()
        .plan_of(&goal)
        .await
        .unwrap();
    assert_eq!(plan.nodes[0].name.as_str(), "a");
}

#[tokio::test]
async fn the_project_follows_a_repository_that_is_moved() {
    let fixture = Fixture::new().await;
    let moved = fixture.path("moved");
    fs::rename(fixture.project.repo().root, &moved).unwrap();
    let moved = moved.canonicalize().unwrap();
    assert_eq!(fixture.project.repo().root, moved);
    assert_eq!(fixture.project.layout().folder, moved.join(".git/gatework"));
}

#[tokio::test]
async fn a_work_tree_of_another_repository_is_invalid() {
    let fixture = Fixture::new().await;
    fixture.sh("git init -q ../other");
    let found = fixture.project.work_tree(Some(fixture.path("other"))).await;
    assert!(mistake(found).ends_with("is not a work tree of this repository"));
}

#[tokio::test]
async fn a_misspelt_goal_gets_a_suggestion() {
    let fixture = Fixture::new().await;
    fixture.run("invoices", ONE_NODE).await;
    let error = fixture.project.find_goal("invoics").await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "there is no goal `invoics`; did you mean `invoices`?"
    );
}

#[test]
fn a_pipeline_that_is_a_symlink_keeps_its_own_name() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    fs::create_dir(root.join("docs")).unwrap();
    fs::write(root.join("real.yaml"), "").unwrap();
    symlink("real.yaml", root.join("link.yaml")).unwrap();
    let located = locate_pipeline(&root, Path::new("./docs/../link.yaml"));
    assert_eq!(located.unwrap(), "link.yaml");
}
