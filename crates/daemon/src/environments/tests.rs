use super::*;
use crate::fixture::{Fixture, ONE_NODE, SECRET, plan_with_agent};

fn with(name: &str, value: &str) -> Environment {
    Environment::from([(name.into(), value.into())])
}

fn goal() -> GoalId {
    GoalId::from_name("goal", None)
}

/// Whether a restarted daemon with `own` carries on a goal that was submitted with `submitted`.
async fn adopts(own: Environment, submitted: Environment, agent: &str) -> bool {
    let fixture = Fixture::new().await;
    let id = fixture.run("goal", ONE_NODE).await;
    let mut record = fixture.record(&id).await;
    record.origin.environment = Some(settings_hash(&submitted));
    Environments::new(own).adopt_own(&record, &plan_with_agent(agent))
}

#[test]
fn a_goal_has_what_its_submitter_sent() {
    let environments = Environments::new(with("USER", "daemon"));
    environments.set(&goal(), Some(with("USER", "submitter")));
    assert_eq!(*environments.of(&goal()), with("USER", "submitter"));
}

#[test]
fn a_later_client_does_not_replace_the_submitters_environment() {
    let environments = Environments::new(with("USER", "daemon"));
    environments.set(&goal(), Some(with("USER", "submitter")));
    environments.set_if_missing(&goal(), Some(with("USER", "approver")));
    assert_eq!(*environments.of(&goal()), with("USER", "submitter"));
}

#[test]
fn a_forgotten_goal_falls_back_on_the_daemons_environment() {
    let environments = Environments::new(with("USER", "daemon"));
    environments.set(&goal(), Some(with("USER", "submitter")));
    environments.forget(&goal());
    assert_eq!(*environments.of(&goal()), with("USER", "daemon"));
}

#[tokio::test]
async fn the_daemons_environment_stands_in_for_one_with_the_same_settings() {
    let mut submitted = with("PATH", "/bin");
    submitted.insert("OLDPWD".into(), "/tmp".into());
    assert!(adopts(with("PATH", "/bin"), submitted, "{run: 'true'}").await);
}

#[tokio::test]
async fn the_daemons_environment_does_not_stand_in_for_one_with_another_path() {
    assert!(!adopts(with("PATH", "/bin"), with("PATH", "/opt"), "{run: 'true'}").await);
}

#[tokio::test]
async fn the_daemons_environment_does_not_stand_in_where_variables_are_passed() {
    let agent = "{run: 'true', pass_env: [TOKEN]}";
    assert!(!adopts(with("PATH", "/bin"), with("PATH", "/bin"), agent).await);
}

#[test]
fn the_value_of_a_credential_is_no_part_of_the_stored_hash() {
    assert_eq!(
        settings_hash(&with("ANTHROPIC_API_KEY", "one")),
        settings_hash(&with("ANTHROPIC_API_KEY", "another"))
    );
}

#[test]
fn a_secret_from_a_sandbox_engine_is_masked() {
    let environments = Environments::new(Environment::new());
    environments.add_engine_secrets(&goal(), with("KEY", SECRET));
    let secrets = environments.secrets(&goal(), &plan_with_agent("{run: 'true'}"));
    assert!(!secrets.mask(SECRET).contains(SECRET));
}
