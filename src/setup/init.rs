//! Writes a repository's first defaults, pipeline and contracts. It never overwrites a file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use gatework_core::environment::Environment;
use gatework_core::pipeline::DEFAULTS_FILE;
use gatework_core::record::Oid;
use gatework_git::Repo;
use serde::Serialize;

use super::contract::{ContractDraft, guard_steering_files};
use super::discovery::{FoundProject, find_projects};
use super::project::Checkout;
use super::{Language, find_on_path, read_or_empty};

pub const PIPELINE_FILE: &str = "pipelines/change.yaml";

const PIPELINE_TEMPLATE: &str = include_str!("templates/change.yaml");
const DEFAULTS_HEADER: &str = "\
    # `gatework do TEXT` uses these defaults. \
    `gatework gate` tries the contract on your present files.\n";

pub struct InitOptions {
    /// The folder that the command was typed in, as a path from the root.
    pub folder: String,
    /// Without this, the files decide.
    pub language: Option<Language>,
    pub use_image: bool,
}

#[derive(Default, Serialize)]
pub struct InitResult {
    /// That of the first project.
    pub language: Option<Language>,
    pub projects: Vec<InitProject>,
    /// The agent programs that are installed.
    pub agents: Vec<&'static str>,
    pub written: Vec<String>,
    /// The files that already existed, and were left as they were.
    pub kept: Vec<String>,
    pub notes: Vec<String>,
    /// Whether `gatework gate` would try a project's contract.
    #[serde(skip)]
    pub has_gate: bool,
    /// The path and the text of each file that is still to be written.
    #[serde(skip)]
    files: Vec<(String, String)>,
    #[serde(skip)]
    default_contracts: Vec<String>,
}

#[derive(Serialize)]
pub struct InitProject {
    pub folder: String,
    pub language: Language,
    pub contract: String,
}

pub async fn init(
    repo: &Repo,
    options: InitOptions,
    environment: &Environment,
) -> Result<InitResult> {
    let mut result = draft(&Checkout::read(repo, None)?, options, environment).await;
    for (path, text) in std::mem::take(&mut result.files) {
        result.write_new(&repo.root, &path, &text)?;
    }
    result.note_unused_contracts(&repo.root);
    Ok(result)
}

/// Returns the files that `init` would write at the root of this commit, by path. There are none if
/// it finds no project.
pub async fn files_for(
    repo: &Repo,
    commit: Oid,
    environment: &Environment,
) -> Result<BTreeMap<String, String>> {
    let options = InitOptions {
        folder: String::new(),
        language: None,
        use_image: false,
    };
    let result = draft(&Checkout::read(repo, Some(commit))?, options, environment).await;
    if result.projects.is_empty() {
        return Ok(BTreeMap::new());
    }
    Ok(result.files.into_iter().collect())
}

async fn draft(checkout: &Checkout, options: InitOptions, environment: &Environment) -> InitResult {
    let projects = find_projects(checkout, &options.folder, options.language);
    let mut result = InitResult {
        language: projects.first().map(|found| found.language),
        agents: installed_agents(environment),
        ..InitResult::default()
    };
    let agent = result.default_agent();
    if projects.is_empty() {
        result.add_defaults_without_contract(&agent);
        return result;
    }

    // Only on Linux can a sandbox borrow this machine's programs.
    let use_image = options.use_image || !gatework_platform::HAS_LINUX_PROGRAMS;
    let mut drafts = Vec::new();
    for found in &projects {
        let mut draft = ContractDraft::of(found, use_image, environment).await;
        if projects.len() > 1 || !found.project.folder.is_empty() {
            draft.covers = found.covered_paths(&projects);
        }
        result.notes.append(&mut draft.notes);
        result.note_other_languages(found, options.language);
        drafts.push(draft);
    }
    guard_steering_files(&mut drafts, &checkout.files);

    for (found, draft) in projects.iter().zip(&drafts) {
        let file = result.add_contract(found, draft);
        if draft.image == drafts[0].image {
            result.default_contracts.push(file);
        } else {
            result.notes.push(format!(
                "{file} is not among the defaults, since it has another image, \
                 and the contracts of a list share one."
            ));
        }
    }
    result.add_defaults(&agent);
    result
}

fn installed_agents(environment: &Environment) -> Vec<&'static str> {
    ["claude", "codex"]
        .into_iter()
        .filter(|name| find_on_path(name, environment).is_some())
        .collect()
}

impl InitResult {
    /// Returns the YAML value of `defaults.agent`, and adds a note if that agent isn't installed.
    fn default_agent(&mut self) -> String {
        match self.agents[..] {
            [] => {
                let note = "Neither claude nor codex is on the PATH. \
                    The files name claude; `gatework doctor` says how to install it.";
                self.notes.push(note.into());
                "claude".into()
            }
            [first, second] => format!(
                "{first} # or [{first}, {second}], for the second to take over when the first fails"
            ),
            [first, ..] => first.into(),
        }
    }

    fn add_defaults_without_contract(&mut self, agent: &str) {
        let note = "No project with a known build tool was found, so there is no contract. \
            Give `gatework do` a --check, or write one into gatework.yaml.";
        self.notes.push(note.into());
        let text = format!(
            "{DEFAULTS_HEADER}defaults:\n  agent: {agent}\n  # contract: {{checks: make test}}\n"
        );
        self.files.push((DEFAULTS_FILE.into(), text));
    }

    /// Returns the contract's path.
    fn add_contract(&mut self, found: &FoundProject, draft: &ContractDraft) -> String {
        let mut file = format!("contracts/{}.yaml", found.name());
        // A folder may be named as another project's language is.
        if self.projects.iter().any(|other| other.contract == file) {
            file = format!(
                "contracts/{}-{}.yaml",
                found.name(),
                self.projects.len() + 1
            );
        }
        self.files.push((file.clone(), draft.to_string()));
        let folder = &found.project.folder;
        self.projects.push(InitProject {
            folder: if folder.is_empty() { "." } else { folder }.into(),
            language: found.language,
            contract: file.clone(),
        });
        file
    }

    fn add_defaults(&mut self, agent: &str) {
        let contract = match &self.default_contracts[..] {
            [only] => format!(" {only}"),
            several => several
                .iter()
                .map(|file| format!("\n    - {file}"))
                .collect(),
        };
        let defaults = format!("defaults:\n  agent: {agent}\n  contract:{contract}\n");
        self.files
            .push((DEFAULTS_FILE.into(), format!("{DEFAULTS_HEADER}{defaults}")));
        self.files.push((
            PIPELINE_FILE.into(),
            PIPELINE_TEMPLATE.replace("DEFAULTS\n", &defaults),
        ));
    }

    fn note_unused_contracts(&mut self, root: &Path) {
        for file in [DEFAULTS_FILE, PIPELINE_FILE] {
            let text = read_or_empty(&root.join(file));
            for contract in &self.default_contracts {
                if mentions(&text, contract) {
                    self.has_gate |= file == DEFAULTS_FILE;
                } else {
                    self.notes.push(format!(
                        "{file} doesn't use {contract}. To have it so, name that file in the \
                         `contract` of its `defaults`, which can be a list."
                    ));
                }
            }
        }
    }

    fn note_other_languages(&mut self, found: &FoundProject, chosen: Option<Language>) {
        let detected = Language::detect(&found.project);
        let name = found.language.name();
        if !detected.contains(&found.language) {
            self.notes.push(format!(
                "No {name} project is in this folder, where the contract's commands run."
            ));
        }
        if chosen.is_some() || !found.project.folder.is_empty() {
            return;
        }
        // Nearly every project has a Makefile that only calls its real tool.
        for other in detected
            .iter()
            .filter(|it| ![found.language, Language::Make].contains(it))
        {
            let name = other.name();
            self.notes.push(format!(
                "There is a {name} project too. For its contract: gatework init --language {name}"
            ));
        }
    }

    /// Writes a file unless it exists, and records which of the two happened.
    fn write_new(&mut self, root: &Path, path: &str, text: &str) -> Result<()> {
        let file = root.join(path);
        fs::create_dir_all(file.parent().unwrap_or(root))
            .with_context(|| format!("can't make the folder of {path}"))?;
        match File::create_new(&file).and_then(|mut file| file.write_all(text.as_bytes())) {
            Ok(()) => self.written.push(path.into()),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => self.kept.push(path.into()),
            Err(error) => return Err(error).with_context(|| format!("can't write {path}")),
        }
        Ok(())
    }
}

/// Says whether the YAML has this path outside its comments.
fn mentions(yaml: &str, path: &str) -> bool {
    yaml.lines()
        .filter_map(|line| line.split('#').next())
        .any(|before_comment| before_comment.contains(path))
}
