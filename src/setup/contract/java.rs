//! Drafts the contract of a Maven or Gradle project.
//!
//! Both tools download parts of their test runner only when a test runs. So `warm` runs the tests.

use super::{ContractDraft, texts, with_arguments};
use crate::setup::ci::kept_options;
use crate::setup::project::Project;

pub fn maven_draft(project: &Project) -> ContractDraft {
    let settings = ["**/pom.xml", "**/.mvn", "**/mvnw"];
    let mut tools = vec!["java"];
    let mut maven = "sh mvnw -B";
    if !project.has("mvnw") {
        tools.push("mvn");
        maven = "mvn -B";
    }
    let in_ci = project
        .ci_commands()
        .find(|words| ["mvn", "./mvnw"].contains(&words[0].as_str()));
    let maven = with_arguments(
        maven,
        &kept_options(in_ci.unwrap_or_default(), &["-pl=", "-am"]),
    );
    let mut draft = ContractDraft {
        intent: "Every module builds, and its tests pass.",
        approval: texts(&settings),
        tools,
        env: vec![("MAVEN_OPTS", "-Duser.home=/gatework/home".into())],
        prepare_inputs: texts(&settings),
        // Modules that depend on each other can't be resolved before they are built.
        prepare: vec![format!("{maven} --fail-never dependency:go-offline")],
        warm: Some(format!("{maven} -Dmaven.test.failure.ignore test")),
        ..ContractDraft::default()
    };
    draft.add_check("tests", format!("{maven} --offline test"));
    draft
}

pub fn gradle_draft(project: &Project) -> ContractDraft {
    let settings = [
        "**/*.gradle{,.kts}",
        "**/gradle{,w,.properties}",
        "**/buildSrc",
    ];
    let mut tools = vec!["java"];
    let mut gradle = "sh gradlew --no-daemon";
    if !project.has("gradlew") {
        tools.push("gradle");
        gradle = "gradle --no-daemon";
    }
    let mut draft = ContractDraft {
        intent: "Every project builds, and its tests pass.",
        approval: texts(&settings),
        tools,
        env: vec![("GRADLE_USER_HOME", "/gatework/home/.gradle".into())],
        prepare_inputs: texts(&settings),
        // This gets Gradle itself and the plugins. A build may need more files even to list its dependencies.
        prepare: vec![format!("{gradle} dependencies || true")],
        warm: Some(format!("{gradle} --continue test")),
        ..ContractDraft::default()
    };
    // Without `cleanTest`, Gradle would take the results that `warm` left for a run.
    draft.add_check(
        "tests",
        format!("{gradle} --offline --no-build-cache cleanTest test"),
    );
    draft
}
