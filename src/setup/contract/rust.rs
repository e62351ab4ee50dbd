//! Drafts the contract of a Cargo package or workspace.

use super::{ContractDraft, texts, with_arguments};
use crate::setup::ci::kept_options;
use crate::setup::project::Project;

const FETCH: &str = include_str!("../templates/cargo-fetch.sh");
/// With one of these, CI tests only a part, or another platform.
const NARROWING: [&str; 6] = [
    "--no-default-features",
    "--target",
    "--package",
    "-p",
    "--manifest-path",
    "-Z",
];

pub fn draft(project: &Project) -> ContractDraft {
    let mut test = String::from("cargo test --offline");
    // In a member of an outer workspace, the flag would mean all of that.
    if project.read("Cargo.toml").contains("[workspace") {
        test += " --workspace";
    }
    let test = with_arguments(
        &test,
        &options_in_ci(project, test.ends_with("--workspace")),
    );
    let settings = [
        "**/Cargo.{toml,lock}",
        "**/.cargo",
        "**/rust-toolchain{,.toml}",
    ];
    let mut draft = ContractDraft {
        intent: "The crates build, and their tests pass.",
        approval: texts(&[&settings[..], &["**/build.rs", "**/.config/nextest.toml"]].concat()),
        tools: vec!["cargo"],
        env: vec![
            ("CARGO_HOME", "/gatework/home/.cargo".into()),
            ("CARGO_INCREMENTAL", "0".into()),
            ("CARGO_PROFILE_DEV_DEBUG", "0".into()),
        ],
        prepare_inputs: texts(&settings),
        prepare: FETCH.lines().map(Into::into).collect(),
        warm: Some(format!("{test} --no-run")),
        ..ContractDraft::default()
    };
    draft.add_check("tests", test);
    draft
}

/// Of several runs in CI, the one with the fewest features is the likeliest to need nothing more.
fn options_in_ci(project: &Project, is_workspace: bool) -> Vec<String> {
    let mut listed = vec!["--all-features", "--features=", "-F="];
    if is_workspace {
        listed.push("--exclude=");
    }
    let is_whole_run = |words: &&[String]| {
        let line = words.join(" ");
        let is_narrow = |word: &String| NARROWING.iter().any(|flag| word.starts_with(flag));
        (line.starts_with("cargo test") || line.starts_with("cargo nextest run"))
            && !words.iter().any(is_narrow)
    };
    let runs = project.ci_commands().filter(is_whole_run);
    runs.map(|words| kept_options(words, &listed))
        .min_by_key(Vec::len)
        .unwrap_or_default()
}
