//! Tests that read whole pipelines from files.

mod contract_lists;
mod defaults_files;
mod diagnostics;
mod encodings;
mod expansion;
mod values;

use std::fs;

use super::{Definition, Diagnostics, Pipeline};

/// The first two lines of a pipeline whose nodes need only `owns`.
const HEAD: &str =
    "agents: {x: {run: 'true'}}\ndefaults: {agent: x, task: t, contract: {checks: ['true']}}\n";

/// A repository whose pipeline is `p.yaml`.
struct Checkout {
    root: tempfile::TempDir,
    definition: Definition,
    folders: Vec<String>,
}

impl Checkout {
    fn new(pipeline: impl AsRef<[u8]>) -> Self {
        let checkout = Self {
            root: tempfile::tempdir().unwrap(),
            definition: Definition {
                file: "p.yaml".into(),
                ..Definition::default()
            },
            folders: ["p", "p/a", "p/a/src", "p/[id], {x}"]
                .map(String::from)
                .into(),
        };
        checkout.with_file("p.yaml", pipeline)
    }

    fn with_file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.root.path().join(name), content).unwrap();
        self
    }

    fn with_param(mut self, name: &str, value: &str) -> Self {
        self.definition.params.insert(name.into(), value.into());
        self
    }

    fn read(&self) -> Result<(Definition, Pipeline), Diagnostics> {
        let list_folders = || Ok(self.folders.clone());
        self.definition
            .clone()
            .read(self.root.path(), &list_folders)
    }

    fn pipeline(&self) -> Result<Pipeline, Diagnostics> {
        self.read().map(|(_, pipeline)| pipeline)
    }
}

fn read(text: &str) -> Result<Pipeline, Diagnostics> {
    Checkout::new(text).pipeline()
}

fn rendered(diagnostics: Diagnostics) -> String {
    let texts: Vec<_> = diagnostics
        .listed
        .into_iter()
        .map(|it| it.rendered)
        .collect();
    texts.join("\n\n")
}
