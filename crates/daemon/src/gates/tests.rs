//! These tests run real gates, under bubblewrap.

use std::pin::pin;

use futures_util::StreamExt;
use gatework_core::engine::JobOutcome;
use gatework_core::record::Fault;

use super::*;
use crate::fixture::{Fixture, HeldJob, JobKind, SECRET, in_time, mistake};
use crate::lifecycle::Lifetime;
use crate::wire::{LocalGateEvent, LocalGateRequest, LocalGateResult};

const PASSES: &str = "grep -q attempt a";
const FAILS: &str = "echo no luck; exit 3";

fn pipeline_with(check: &str) -> String {
    format!("nodes: {{a: {{owns: a, attempts: 1, contract: {{checks: '{check}'}}}}}}")
}

/// Returns the order for the gate of a new goal's first attempt.
async fn order_gate(fixture: &Fixture, goal: &str, check: &str) -> HeldJob {
    let pipeline = pipeline_with(check);
    fixture.run_until(JobKind::Gate, goal, &pipeline).await
}

async fn run(fixture: &Fixture, gate: &HeldJob) -> Result<Evidence> {
    in_time(fixture.gates().run(gate.context(), gate.gate_order())).await
}

/// Runs a new goal to its end on a real gate, and returns that gate's evidence.
async fn evidence_of_goal(fixture: &Fixture, goal: &str, check: &str) -> Evidence {
    let gate = order_gate(fixture, goal, check).await;
    let id = gate.goal();
    let evidence = run(fixture, &gate).await.unwrap();
    let outcome = JobOutcome::Evidence(Box::new(evidence.clone()));
    gate.finish(|| outcome);
    fixture.state_after_run(&id).await;
    evidence
}

fn local_gates(fixture: &Fixture) -> LocalGates {
    LocalGates::new(
        fixture.project.clone(),
        fixture.environments.clone(),
        fixture.goals.clone(),
        Lifetime::default(),
    )
}

fn local_request(fixture: &Fixture, pipeline: &str) -> LocalGateRequest {
    LocalGateRequest {
        pipeline: fixture.submission("local", pipeline).pipeline,
        ..LocalGateRequest::default()
    }
}

async fn run_local_gate(fixture: &Fixture, check: &str) -> LocalGateResult {
    let request = local_request(fixture, &pipeline_with(check));
    let mut events = pin!(local_gates(fixture).start(request).await.unwrap());
    loop {
        match in_time(events.next()).await.unwrap() {
            Some(LocalGateEvent::Result(result)) => return *result,
            Some(LocalGateEvent::Trouble { reason }) => panic!("{reason}"),
            _ => {}
        }
    }
}

#[tokio::test]
async fn a_check_that_passes_on_the_nodes_work_gives_a_verdict_without_a_fault() {
    let fixture = Fixture::new().await;
    let gate = order_gate(&fixture, "goal", PASSES).await;
    let verdict = run(&fixture, &gate).await.unwrap().verdict;
    assert_eq!(verdict.fault, None);
    assert_eq!(verdict.key, gate.gate_order().key);
    assert_eq!(verdict.artifact_of, Some(("a".into(), 1)));
}

#[tokio::test]
async fn a_check_that_fails_gives_evidence_of_how() {
    let fixture = Fixture::new().await;
    let gate = order_gate(&fixture, "goal", FAILS).await;
    let evidence = run(&fixture, &gate).await.unwrap();
    assert!(matches!(evidence.verdict.fault, Some(Fault::Check { .. })));
    assert_eq!(evidence.checks[0].exit_code, Some(3));
    assert_eq!(evidence.checks[0].output, "no luck\n");
}

#[tokio::test]
async fn a_gate_that_cannot_run_gives_an_error_in_place_of_a_verdict() {
    let fixture = Fixture::new().await;
    let gate = order_gate(&fixture, "goal", PASSES).await;
    fixture.set_variable(&gate.goal(), "GATEWORK_ENGINE", "steam");
    let error = run(&fixture, &gate).await.unwrap_err().to_string();
    assert!(
        error.starts_with(r#"GATEWORK_ENGINE is "steam""#),
        "{error}"
    );
}

#[tokio::test]
async fn a_gate_that_is_stopped_gives_no_verdict() {
    let fixture = Fixture::new().await;
    let gate = order_gate(&fixture, "goal", PASSES).await;
    let stop = CancellationToken::new();
    stop.cancel();
    let job = JobContext {
        stop: &stop,
        ..gate.context()
    };
    let result = fixture.gates().run(job, gate.gate_order()).await;
    assert!(result.unwrap_err().is::<Stopped>());
}

#[tokio::test]
async fn a_failure_on_assembled_work_is_tried_once_more() {
    let fixture = Fixture::new().await;
    let gate = order_gate(&fixture, "goal", FAILS).await;
    let order = GateOrder {
        assembled: true,
        ..gate.gate_order().clone()
    };
    let evidence = fixture.gates().run(gate.context(), &order).await.unwrap();
    assert_eq!(evidence.earlier.len(), 1);
}

#[tokio::test]
async fn a_secret_that_a_check_prints_is_masked_in_the_log() {
    let fixture = Fixture::new().await;
    fixture.sh(&format!("echo is {SECRET} > readme; git commit -qam leak"));
    let gate = order_gate(&fixture, "goal", "cat readme").await;
    run(&fixture, &gate).await.unwrap();
    let file = fixture
        .project
        .layout()
        .log(&gate.goal(), Some(&"a".into()));
    let log = std::fs::read_to_string(file).unwrap();
    assert!(log.contains("\nis ") && !log.contains(SECRET), "{log}");
}

#[tokio::test]
async fn a_pass_in_one_goal_answers_the_same_gate_of_another() {
    let fixture = Fixture::new().await;
    let first = evidence_of_goal(&fixture, "first", PASSES).await;
    let second = evidence_of_goal(&fixture, "second", PASSES).await;
    assert_eq!(second.verdict.id, first.verdict.id);
}

#[tokio::test]
async fn a_failure_in_one_goal_is_checked_again_for_another() {
    let fixture = Fixture::new().await;
    let first = evidence_of_goal(&fixture, "first", FAILS).await;
    let second = evidence_of_goal(&fixture, "second", FAILS).await;
    assert_eq!(second.verdict.key, first.verdict.key);
    assert_ne!(second.verdict.id, first.verdict.id);
}

#[tokio::test]
async fn a_pass_on_another_engine_is_not_shared() {
    let fixture = Fixture::new().await;
    let first = fixture.run("first", &pipeline_with(PASSES)).await;
    let scripted = fixture.node(&first, "a").await.acceptance.unwrap().verdict;
    let second = evidence_of_goal(&fixture, "second", PASSES).await;
    assert_eq!(second.verdict.key, scripted.key);
    assert_eq!(second.ran_in.engine, "bubblewrap");
}

#[tokio::test]
async fn a_local_gate_checks_files_that_are_not_committed() {
    let fixture = Fixture::new().await;
    assert!(!run_local_gate(&fixture, PASSES).await.passed);
    fixture.sh("echo attempt > a");
    assert!(run_local_gate(&fixture, PASSES).await.passed);
}

#[tokio::test]
async fn a_local_gate_asks_which_of_several_nodes_is_meant() {
    let fixture = Fixture::new().await;
    let pipeline = "nodes:
  a: {owns: a, contract: {checks: test -f a}}
  b: {owns: b, contract: {checks: test -f b}}";
    let request = local_request(&fixture, pipeline);
    let started = local_gates(&fixture).start(request).await;
    assert_eq!(mistake(started), "name a node, such as a, b");
}
