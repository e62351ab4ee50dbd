//! There is no embedding model in these tests, so every search goes by words.

use std::fs;

use gatework_core::engine::JobOutcome;
use gatework_core::environment::{Environment, MODEL_VARIABLE};
use gatework_core::record::Handoff;
use gatework_core::record::{Fault, Verdict};
use gatework_memory::{EntryStatus, Hit};

use super::*;
use crate::fixture::{Fixture, JobKind, ONE_NODE, SECRET, refusal};

const PROBLEM: &str = "SpellingError: the greeting is misspelt in the welcome banner";
const SOLUTION: &str = "Write Hello with two letters l.";

/// A goal of one node, with the memory service.
struct Scene {
    fixture: Fixture,
    service: MemoryService,
    goal: GoalId,
    plan: Arc<Plan>,
}

impl Scene {
    async fn accepted(pipeline: &str) -> Self {
        let fixture = Fixture::new().await;
        let goal = fixture.run("goal", pipeline).await;
        Self::of(fixture, goal).await
    }

    /// The node's first attempt was to cure `PROBLEM`. It has left this handoff, and its gate is running.
    async fn at_gate(summary: &str) -> Self {
        let fixture = Fixture::new().await;
        let call = fixture.run_until(JobKind::Call, "goal", ONE_NODE).await;
        let Ok(JobOutcome::Attempt(mut attempt)) = fixture.worker.play(&call.job).await else {
            panic!("a call gives an attempt");
        };
        attempt.memory_use.failure = Some((PROBLEM.into(), attempt.call.input));
        attempt.handoff = Some(Handoff {
            summary: summary.into(),
            ..Handoff::default()
        });
        fixture.worker.hold_next(JobKind::Gate);
        call.finish(|| JobOutcome::Attempt(attempt));
        let goal = fixture.worker.held_job().await.goal();
        Self::of(fixture, goal).await
    }

    async fn of(fixture: Fixture, goal: GoalId) -> Self {
        Self {
            service: fixture.memory(),
            plan: fixture.plan(&goal).await,
            goal,
            fixture,
        }
    }

    fn memory(&self) -> GoalMemory<'_> {
        self.service.for_goal(&self.goal, &self.plan)
    }

    fn file(&self) -> PathBuf {
        gatework_memory::location(&self.fixture.environments.own()).unwrap()
    }

    async fn add_solution(&self) -> Result<MemoryReply, RequestError> {
        let request = MemoryRequest::Add {
            problem: PROBLEM.into(),
            solution: Some(SOLUTION.into()),
        };
        self.memory().respond(0, "coder", request).await
    }

    async fn search(&self) -> Vec<Hit> {
        let request = MemoryRequest::Search {
            text: PROBLEM.into(),
            limit: None,
        };
        match self.memory().respond(0, "coder", request).await.unwrap() {
            MemoryReply::Hits { hits, .. } => hits,
            other => panic!("{other:?} has no hits"),
        }
    }
}

#[tokio::test]
async fn a_brief_gets_the_solution_of_its_failure() {
    let scene = Scene::accepted(ONE_NODE).await;
    scene.add_solution().await.unwrap();
    let advice = scene.memory().advise(0, Some(PROBLEM)).await;
    assert!(advice.text.contains(SOLUTION), "{}", advice.text);
    assert_eq!(advice.hits, [scene.search().await.remove(0).id]);
}

#[tokio::test]
async fn a_brief_gets_no_solution_of_a_failure_that_only_shares_a_word() {
    let scene = Scene::accepted(ONE_NODE).await;
    scene.add_solution().await.unwrap();
    let failure = "LinkError: no linker was found while building the banner crate";
    assert_eq!(scene.memory().advise(0, Some(failure)).await.text, "");
}

#[tokio::test]
async fn asking_for_advice_creates_no_memory() {
    let scene = Scene::accepted(ONE_NODE).await;
    scene.memory().advise(0, Some(PROBLEM)).await;
    assert!(!scene.file().exists());
}

#[tokio::test]
async fn an_agent_of_a_goal_with_the_memory_off_is_refused() {
    let scene = Scene::accepted(&format!("memory: off\n{ONE_NODE}")).await;
    let reason = refusal(scene.add_solution().await);
    assert_eq!(reason, "this goal has `memory: off`");
}

#[tokio::test]
async fn a_goal_without_a_home_has_no_memory() {
    let scene = Scene::accepted(ONE_NODE).await;
    let environments = &scene.fixture.environments;
    environments.set(&scene.goal, Some(Environment::new()));
    assert!(refusal(scene.add_solution().await).contains("no HOME"));
}

#[tokio::test]
async fn a_goal_goes_on_without_a_damaged_memory() {
    let scene = Scene::accepted(ONE_NODE).await;
    fs::create_dir_all(scene.file().parent().unwrap()).unwrap();
    fs::write(scene.file(), "not a database, whatever its name says").unwrap();
    assert_eq!(scene.memory().advise(0, Some(PROBLEM)).await.text, "");
    let note = scene.fixture.notes(&scene.goal).await.pop().unwrap();
    assert!(note.starts_with("going on without the memory"), "{note}");
}

#[tokio::test]
async fn a_model_that_cannot_be_loaded_is_mentioned_once() {
    let scene = Scene::accepted(ONE_NODE).await;
    let fixture = &scene.fixture;
    let missing = fixture.path("no-model").display().to_string();
    fixture.set_variable(&scene.goal, MODEL_VARIABLE, &missing);
    scene.add_solution().await.unwrap();
    assert_eq!(scene.search().await.len(), 1);
    let notes = fixture.notes(&scene.goal).await;
    assert_eq!(notes.len(), 1, "{notes:?}");
    assert!(notes[0].starts_with("memory is searched by words alone"));
}

#[tokio::test]
async fn a_memory_that_the_user_has_deleted_stays_deleted() {
    let scene = Scene::accepted(ONE_NODE).await;
    scene.add_solution().await.unwrap();
    fs::remove_dir_all(scene.file().parent().unwrap()).unwrap();
    assert!(scene.search().await.is_empty());
}

#[tokio::test]
async fn a_cure_that_passes_its_gate_is_kept_as_verified() {
    let scene = Scene::at_gate(SOLUTION).await;
    scene
        .memory()
        .remember_gate(0, 1, Some(&Verdict::default()))
        .await;
    let hit = scene.search().await.remove(0);
    assert_eq!(hit.status, EntryStatus::Verified);
    let solution = hit.solution.unwrap();
    assert!(solution.starts_with(SOLUTION), "{solution}");
    assert!(solution.contains("+attempt 1"), "{solution}");
}

#[tokio::test]
async fn a_cure_that_fails_its_gate_is_not_kept() {
    let scene = Scene::at_gate(SOLUTION).await;
    let failure = Verdict {
        fault: Some(Fault::Refused),
        ..Verdict::default()
    };
    scene.memory().remember_gate(0, 1, Some(&failure)).await;
    assert!(scene.search().await.is_empty());
}

#[tokio::test]
async fn a_secret_is_masked_in_a_cure() {
    let scene = Scene::at_gate(&format!("Log in with {SECRET}.")).await;
    scene
        .memory()
        .remember_gate(0, 1, Some(&Verdict::default()))
        .await;
    let solution = scene.search().await.remove(0).solution.unwrap();
    assert!(!solution.contains(SECRET), "{solution}");
}

#[tokio::test]
async fn a_handoff_is_told_to_a_later_goal_at_the_same_paths() {
    let scene = Scene::at_gate("The file is plain text.").await;
    scene
        .memory()
        .remember_gate(0, 1, Some(&Verdict::default()))
        .await;
    let later = GoalId::from_name("later", None);
    let memory = scene.service.for_goal(&later, &scene.plan);
    let text = memory.advise(0, None).await.text;
    assert!(
        text.contains("a handed over: The file is plain text."),
        "{text}"
    );
}
