use super::*;
use crate::fixture::{Fixture, ONE_NODE, SECRET, in_time};

/// An accepted goal whose notice is due.
struct Scene {
    fixture: Fixture,
    notifier: Arc<Notifier>,
    goal: GoalRecord,
}

impl Scene {
    /// `notify` is the YAML of that key.
    async fn new(notify: &str) -> Self {
        let fixture = Fixture::new().await;
        let pipeline = format!("notify: {notify}\n{ONE_NODE}");
        let id = fixture.run("goal", &pipeline).await;
        let notifier = Notifier::new(
            fixture.project.clone(),
            fixture.environments.clone(),
            fixture.scheduler.clone(),
            Arc::new(fixture.queries()),
            TaskTracker::new(),
        );
        Self {
            notifier: Arc::new(notifier),
            goal: fixture.record(&id).await,
            fixture,
        }
    }

    async fn notify(&self, goal: &GoalRecord) {
        self.notifier.notify_if_due(goal).await;
        in_time(self.notifier.until_delivered()).await;
    }

    async fn stored_goal(&self) -> GoalRecord {
        self.fixture.record(&self.goal.id).await
    }

    async fn notes(&self) -> Vec<String> {
        self.fixture.notes(&self.goal.id).await
    }
}

#[tokio::test]
async fn the_command_gets_the_goals_state_in_variables() {
    let scene = Scene::new("{run: 'echo $GATEWORK_GOAL is $GATEWORK_GOAL_STATE > told'}").await;
    scene.notify(&scene.goal).await;
    assert_eq!(scene.fixture.sh("cat told"), "goal is accepted");
}

#[tokio::test]
async fn the_command_gets_the_goals_summary_as_its_input() {
    let scene = Scene::new("{run: cat > told}").await;
    scene.notify(&scene.goal).await;
    let summary: Summary = serde_json::from_str(&scene.fixture.sh("cat told")).unwrap();
    assert_eq!(summary.id, "goal");
    assert_eq!(summary.state, GoalState::Accepted);
}

#[tokio::test]
async fn a_notice_that_is_under_way_is_not_begun_again() {
    let scene = Scene::new("{run: echo told >> told}").await;
    tokio::join!(scene.notify(&scene.goal), scene.notify(&scene.goal));
    scene.notifier.chores.close();
    in_time(scene.notifier.chores.wait()).await;
    assert_eq!(scene.fixture.sh("cat told"), "told");
}

#[tokio::test]
async fn a_notice_that_was_delivered_is_due_no_more() {
    let scene = Scene::new("{run: echo told >> told}").await;
    scene.notify(&scene.goal).await;
    scene.notify(&scene.stored_goal().await).await;
    assert_eq!(scene.fixture.sh("cat told"), "told");
}

#[tokio::test]
async fn a_stopping_daemon_leaves_a_notice_to_the_next() {
    let scene = Scene::new("{run: 'true'}").await;
    scene.notifier.chores.close();
    scene.notify(&scene.goal).await;
    let goal = scene.stored_goal().await;
    assert_eq!([goal.notices, goal.notified], [1, 0]);
}

#[tokio::test]
async fn the_note_of_a_failed_command_quotes_it_without_secrets() {
    let scene = Scene::new("{run: 'echo refused $TOKEN; exit 3'}").await;
    scene.notify(&scene.goal).await;
    let note = scene.notes().await.pop().unwrap();
    assert!(
        note.starts_with("`notify` failed: exit status: 3"),
        "{note}"
    );
    assert!(note.contains("refused") && !note.contains(SECRET), "{note}");
}

#[tokio::test]
async fn a_command_that_hangs_is_given_up_at_its_timeout() {
    let scene = Scene::new("{run: sleep 600, timeout: 50ms}").await;
    scene.notify(&scene.goal).await;
    let notes = scene.notes().await;
    assert_eq!(notes, ["`notify` failed: it timed out after 50ms"]);
}
