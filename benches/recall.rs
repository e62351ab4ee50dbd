//! Counts the right and the false hits that would reach a brief, with the model and by words alone.

use std::process::Command;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Fixture {
    known: Vec<Known>,
    unrelated: Vec<String>,
}

#[derive(Deserialize)]
struct Known {
    id: String,
    problem: String,
    again: String,
}

fn main() -> Result<()> {
    let Fixture { known, unrelated } =
        serde_json::from_str(include_str!("../tests/fixtures/failures.json"))?;
    for (model, by) in [("", "meaning"), ("none", "words")] {
        let folder = tempfile::tempdir()?;
        let memory = |arguments: &[&str]| -> Result<Value> {
            let mut command = Command::new(env!("CARGO_BIN_EXE_gatework"));
            command
                .args(["--json", "memory"])
                .args(arguments)
                .current_dir(folder.path());
            let ran = command
                .env("GATEWORK_MEMORY", folder.path())
                .env("GATEWORK_MODEL", model)
                .output()?;
            ensure!(
                ran.status.success(),
                "{}",
                String::from_utf8_lossy(&ran.stderr)
            );
            Ok(serde_json::from_slice(&ran.stdout)?)
        };
        let records = known.iter().map(|known| {
            format!(
                "{}\n",
                json!({"id": known.id, "problem": known.problem, "solution": "Mend it."})
            )
        });
        std::fs::write(folder.path().join("in.jsonl"), String::from_iter(records))?;
        memory(&["import", "in.jsonl"])?;
        let queries = known
            .iter()
            .map(|known| (&known.again, Some(known.id.as_str())));
        let (mut right, mut wrong) = (0, 0);
        for (query, id) in queries.chain(unrelated.iter().map(|query| (query, None))) {
            let found = memory(&["search", query])?;
            ensure!(found["by"] == by, "the search went by {}", found["by"]);
            let good = Vec::from_iter(
                found["hits"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter(|hit| hit["good"] == true),
            );
            right += usize::from(good.iter().any(|hit| hit["id"].as_str() == id));
            wrong += usize::from(good.iter().any(|hit| hit["id"].as_str() != id));
        }
        println!(
            "by {by}: {right} of {} recurring failures get their cure; {wrong} of {} queries get a false hit",
            known.len(),
            known.len() + unrelated.len()
        );
    }
    Ok(())
}
