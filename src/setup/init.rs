//! Writes a repository's first defaults, pipeline and contract. It never overwrites a file.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use gatework_core::environment::Environment;
use gatework_core::pipeline::DEFAULTS_FILE;
use serde::Serialize;

use super::{Language, contract, find_on_path, read_or_empty};

pub const PIPELINE_FILE: &str = "pipelines/change.yaml";

const PIPELINE_TEMPLATE: &str = include_str!("templates/change.yaml");
const DEFAULTS_HEADER: &str = "\
    # `gatework do TEXT` uses these defaults. \
    `gatework gate` tries the contract on your present files.\n";

#[derive(Default, Serialize)]
pub struct InitResult {
    pub language: Option<Language>,
    /// The agent programs that are installed.
    pub agents: Vec<&'static str>,
    pub written: Vec<String>,
    /// The files that already existed, and were left as they were.
    pub kept: Vec<String>,
    pub notes: Vec<String>,
}

/// Without a `chosen` language, the files at the root decide which contract is written.
pub async fn init(
    root: &Path,
    chosen: Option<Language>,
    use_image: bool,
    environment: &Environment,
) -> Result<InitResult> {
    let detected = Language::detect(root);
    let mut result = InitResult {
        language: chosen.or(detected.first().copied()),
        agents: installed_agents(environment),
        ..InitResult::default()
    };
    let agent = result.default_agent();
    let Some(language) = result.language else {
        result.write_defaults_without_contract(root, &agent)?;
        return Ok(result);
    };
    if chosen.is_none() {
        result.note_other_languages(&detected[1..]);
    }

    let contract_file = format!("contracts/{}.yaml", language.name());
    let text = contract::generate(language, root, use_image, environment, &mut result.notes).await;
    result.write_new(root, &contract_file, &text)?;
    let defaults = format!("defaults:\n  agent: {agent}\n  contract: {contract_file}\n");
    result.write_new(root, DEFAULTS_FILE, &format!("{DEFAULTS_HEADER}{defaults}"))?;
    let pipeline = PIPELINE_TEMPLATE.replace("DEFAULTS\n", &defaults);
    result.write_new(root, PIPELINE_FILE, &pipeline)?;

    if !detected.contains(&language) {
        result.notes.push(format!(
            "No {} project is at the root, where the contract's commands run. \
             Add `cd FOLDER &&` to each, and mend its paths.",
            language.name()
        ));
    }
    result.note_kept_files_without_contract(root, &contract_file);
    Ok(result)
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

    fn write_defaults_without_contract(&mut self, root: &Path, agent: &str) -> Result<()> {
        let note = "No Rust, Python, Node or Go project is at the root, so there is no contract. \
            Give `gatework do` a --check, or write one into gatework.yaml.";
        self.notes.push(note.into());
        let text = format!(
            "{DEFAULTS_HEADER}defaults:\n  agent: {agent}\n  # contract: {{checks: make test}}\n"
        );
        self.write_new(root, DEFAULTS_FILE, &text)
    }

    fn note_other_languages(&mut self, others: &[Language]) {
        for other in others {
            let name = other.name();
            self.notes.push(format!(
                "There is a {name} project too. For its contract: gatework init --language {name}"
            ));
        }
    }

    fn note_kept_files_without_contract(&mut self, root: &Path, contract: &str) {
        for file in &self.kept {
            if file != contract && !mentions(&read_or_empty(&root.join(file)), contract) {
                self.notes.push(format!(
                    "{file} doesn't use that contract. \
                     To have it so, put `contract: {contract}` under its `defaults`."
                ));
            }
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
