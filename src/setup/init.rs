//! Writes a repository's first defaults, pipeline and contract. It never overwrites.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use super::Language;
use gatework_core::environment::{Environment, locate};
use gatework_core::pipeline::DEFAULTS_FILE;

pub const PIPELINE: &str = "pipelines/change.yaml";

#[derive(Default, Serialize)]
pub struct Started {
    pub language: Option<Language>,
    /// The agent programs that are installed.
    pub agents: Vec<&'static str>,
    pub written: Vec<String>,
    /// Those that were there already, and are as they were.
    pub kept: Vec<String>,
    pub notes: Vec<String>,
}

pub async fn init(
    root: &Path,
    wanted: Option<Language>,
    with_image: bool,
    environment: &Environment,
) -> Result<Started> {
    let found = Language::of(root);
    let agents = ["claude", "codex"]
        .into_iter()
        .filter(|name| !locate(name, Path::new("/"), environment).is_empty());
    let mut started = Started {
        language: wanted.or(found.first().copied()),
        agents: agents.collect(),
        ..Started::default()
    };
    let agent = match started.agents[..] {
        [] => {
            started.notes.push("Neither claude nor codex is on the PATH. The files name claude; `gatework doctor` says how to install it.".into());
            "claude".into()
        }
        [first, second] => format!(
            "{first} # or [{first}, {second}], for the second to take over when the first fails"
        ),
        [first, ..] => first.to_string(),
    };
    let Some(language) = started.language else {
        started.notes.push("No Rust, Python, Node or Go project is at the root, so there is no contract. Give `gatework do` a --check, or write one into gatework.yaml.".into());
        started.write(
            root,
            DEFAULTS_FILE,
            &format!("{HEAD}defaults:\n  agent: {agent}\n  # contract: {{checks: make test}}\n"),
        )?;
        return Ok(started);
    };
    for other in found
        .iter()
        .filter(|other| wanted.is_none() && **other != language)
    {
        started.notes.push(format!(
            "There is a {0} project too. For its contract: gatework init --language {0}",
            other.name()
        ));
    }
    let contract = format!("contracts/{}.yaml", language.name());
    let text = language
        .contract(root, with_image, environment, &mut started.notes)
        .await;
    started.write(root, &contract, &text)?;
    let defaults = format!("defaults:\n  agent: {agent}\n  contract: {contract}\n");
    started.write(root, DEFAULTS_FILE, &format!("{HEAD}{defaults}"))?;
    started.write(
        root,
        PIPELINE,
        &include_str!("templates/change.yaml").replace("DEFAULTS\n", &defaults),
    )?;
    if !found.contains(&language) {
        started.notes.push(format!("No {} project is at the root, where the contract's commands run. Add `cd FOLDER &&` to each, and mend its paths.", language.name()));
    }
    let names_it = |file: &String| {
        fs::read_to_string(root.join(file)).is_ok_and(|text| {
            text.lines().any(|line| {
                line.split('#')
                    .next()
                    .is_some_and(|line| line.contains(&contract))
            })
        })
    };
    for file in started
        .kept
        .iter()
        .filter(|file| **file != contract && !names_it(file))
    {
        started.notes.push(format!("{file} doesn't use that contract. To have it so, put `contract: {contract}` under its `defaults`."));
    }
    Ok(started)
}

const HEAD: &str = "# What `gatework do TEXT` works with. `gatework gate` tries the contract on your present files.\n";

impl Started {
    fn write(&mut self, root: &Path, path: &str, text: &str) -> Result<()> {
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
