//! Drafts a project's first contract. Each build tool has a file that fills in the draft.

mod go;
mod java;
mod native;
mod node;
mod python;
mod rust;
mod yaml;

use gatework_core::environment::Environment;
use gatework_core::pipeline::glob::{PathSet, Pattern, escape};
use gatework_core::plan::advice::{auto_loaded_files, steers_tests};
use gatework_core::text::shell_word;

pub use self::node::test_script_of;
use super::discovery::FoundProject;
use super::{Language, find_on_path};

/// Paths start at the root. Commands start in `folder`.
#[derive(Default)]
pub struct ContractDraft {
    folder: String,
    intent: &'static str,
    pub covers: Vec<String>,
    approval: Vec<String>,
    protect: Vec<String>,
    tools: Vec<&'static str>,
    pub image: Option<String>,
    /// These folders of the sandbox come first on its PATH.
    path: Vec<String>,
    env: Vec<(&'static str, String)>,
    prepare_inputs: Vec<String>,
    /// The lines of a script that stops at its first failure.
    prepare: Vec<String>,
    pass_env: Vec<String>,
    warm: Option<String>,
    checks: Vec<CheckDraft>,
    /// These say what the user should know about the contract.
    pub notes: Vec<String>,
}

struct CheckDraft {
    name: &'static str,
    run: String,
    junit: Option<String>,
}

impl ContractDraft {
    pub async fn of(found: &FoundProject<'_>, use_image: bool, environment: &Environment) -> Self {
        let project = &found.project;
        let mut draft = match found.language {
            Language::Rust => rust::draft(project),
            Language::Go => go::draft(project),
            Language::Python => python::draft(project, &found.name()),
            Language::Node => node::draft(project, environment, use_image),
            Language::Maven => java::maven_draft(project),
            Language::Gradle => java::gradle_draft(project),
            Language::Cmake => native::cmake_draft(project, &found.name()),
            Language::Meson => native::meson_draft(project),
            Language::Make => native::make_draft(project),
        };
        draft.folder = project.folder.clone();
        // `prepare` gets the address of a package index by itself only if that has no password.
        for name in found.language.index_variables() {
            if environment
                .get(*name)
                .is_some_and(|address| address.contains('@'))
            {
                draft.pass_env.push(name.to_string());
            }
        }
        if use_image {
            draft.image = Some(found.language.image(project).await);
            if matches!(found.language, Language::Cmake | Language::Meson) {
                let tool = found.language.name();
                draft.notes.push(format!(
                    "No official image has {tool}. Name one of yours that has it."
                ));
            }
            return draft;
        }
        for tool in &draft.tools {
            if find_on_path(tool, environment).is_none() {
                draft.notes.push(format!(
                    "The contract needs `{tool}`, which is not on your PATH. Install it, or delete \
                     the contract and run `gatework init --image`."
                ));
            }
        }
        if found.language == Language::Python && python::lacks_venv(project, environment).await {
            let note = "This Python can't make a virtual environment, which `prepare` needs. \
                Install python3-venv.";
            draft.notes.push(note.into());
        }
        draft
    }

    fn add_check(&mut self, name: &'static str, run: impl Into<String>) {
        self.checks.push(CheckDraft {
            name,
            run: run.into(),
            junit: None,
        });
    }
}

/// An agent owns every file by default. So each file that can steer tests must wait for a person, even
/// one of a tool that no contract is for.
pub fn guard_steering_files(drafts: &mut [ContractDraft], files: &[String]) {
    let as_set = |patterns: &[String]| -> PathSet {
        patterns
            .iter()
            .filter_map(|text| Pattern::parse(text).ok())
            .collect()
    };
    let mut guarded: Vec<PathSet> = drafts
        .iter()
        .flat_map(|draft| [as_set(&draft.approval), as_set(&draft.protect)])
        .collect();
    let checks = drafts.iter().flat_map(|draft| &draft.checks);
    let commands: String = checks.map(|check| &check.run[..]).collect();
    let could_be_added = auto_loaded_files("", &commands);
    for file in files
        .iter()
        .filter(|file| steers_tests(file))
        .chain(&could_be_added)
    {
        if guarded.iter().any(|set| set.matches(file.as_bytes())) {
            continue;
        }
        let name = file.rsplit('/').next().unwrap_or(file);
        let pattern = if steers_tests(name) {
            format!("**/{name}")
        } else {
            escape(file)
        };
        if !drafts[0].approval.contains(&pattern) {
            guarded.push(as_set(std::slice::from_ref(&pattern)));
            drafts[0].approval.push(pattern);
        }
    }
}

fn texts(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

/// Appends arguments to a command, each as one word of the shell's.
fn with_arguments(command: &str, arguments: &[String]) -> String {
    let words = arguments
        .iter()
        .map(|word| format!(" {}", shell_word(word)));
    format!("{command}{}", words.collect::<String>())
}
