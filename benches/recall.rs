//! Counts the right and the false hits that would reach a brief, with the embedding model and by
//! words alone.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Fixture {
    known: Vec<KnownFailure>,
    /// Failures that no entry cures.
    unrelated: Vec<String>,
}

#[derive(Deserialize)]
struct KnownFailure {
    id: String,
    problem: String,
    /// The same failure, as it reads when it happens again.
    again: String,
}

fn main() -> Result<()> {
    let fixture: Fixture = serde_json::from_str(include_str!("../tests/fixtures/failures.json"))?;
    for (model, by) in [("", "meaning"), ("none", "words")] {
        let folder = tempfile::tempdir()?;
        measure(
            &fixture,
            &Memory {
                folder: folder.path(),
                model,
                by,
            },
        )?;
    }
    Ok(())
}

fn measure(fixture: &Fixture, memory: &Memory) -> Result<()> {
    memory.import(&fixture.known)?;
    let mut right = 0;
    let mut wrong = 0;
    for failure in &fixture.known {
        let ids = memory.good_hits(&failure.again)?;
        if ids.contains(&failure.id) {
            right += 1;
        }
        if ids.iter().any(|id| *id != failure.id) {
            wrong += 1;
        }
    }
    for query in &fixture.unrelated {
        if !memory.good_hits(query)?.is_empty() {
            wrong += 1;
        }
    }

    let known = fixture.known.len();
    let queries = known + fixture.unrelated.len();
    println!(
        "by {}: {right} of {known} recurring failures get their cure; \
         {wrong} of {queries} queries get a false hit",
        memory.by
    );
    Ok(())
}

/// A scratch memory.
struct Memory<'a> {
    folder: &'a Path,
    /// The value of `GATEWORK_MODEL`.
    model: &'a str,
    /// How each search must say that it went.
    by: &'a str,
}

impl Memory<'_> {
    fn import(&self, failures: &[KnownFailure]) -> Result<()> {
        let mut lines = String::new();
        for failure in failures {
            let entry =
                json!({"id": failure.id, "problem": failure.problem, "solution": "Mend it."});
            lines += &format!("{entry}\n");
        }
        std::fs::write(self.folder.join("in.jsonl"), lines)?;
        self.run(&["import", "in.jsonl"])?;
        Ok(())
    }

    /// Returns the ids of the hits that are good enough for a brief.
    fn good_hits(&self, query: &str) -> Result<Vec<String>> {
        let found = self.run(&["search", query])?;
        ensure!(found["by"] == self.by, "the search went by {}", found["by"]);
        let mut ids = Vec::new();
        for hit in found["hits"].as_array().context("the search has no hits")? {
            if hit["good"] == true {
                ids.push(hit["id"].as_str().context("a hit has no id")?.into());
            }
        }
        Ok(ids)
    }

    fn run(&self, arguments: &[&str]) -> Result<Value> {
        let ran = Command::new(env!("CARGO_BIN_EXE_gatework"))
            .args(["--json", "memory"])
            .args(arguments)
            .current_dir(self.folder)
            .env("GATEWORK_MEMORY", self.folder)
            .env("GATEWORK_MODEL", self.model)
            .output()?;
        ensure!(
            ran.status.success(),
            "{}",
            String::from_utf8_lossy(&ran.stderr)
        );
        Ok(serde_json::from_slice(&ran.stdout)?)
    }
}
