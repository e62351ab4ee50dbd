//! Imports made-up entries into a scratch memory, and times searches at two sizes. It downloads
//! the embedding model.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

/// A made-up problem has one word from each of these lists.
const WORDS: [&str; 5] = [
    "parser scheduler cache socket compiler router database queue renderer installer driver \
     logger linker proxy editor daemon",
    "crashes hangs leaks fails stalls panics restarts corrupts drops rejects duplicates truncates",
    "reading writing closing opening merging sorting sending loading saving locking",
    "empty large nested remote signed stale partial binary shared hidden",
    "files rows packets tokens images pages keys jobs events records",
];
const SEARCHES: usize = 40;

/// What searches cost at one size of the memory.
#[derive(Clone, Copy)]
struct SearchCost {
    /// The median for a process that starts for one search.
    one_shot_millis: f64,
    /// The median for a server that is already running.
    warm_millis: f64,
    /// The server's peak memory, with the mapped model.
    peak_kibibytes: u64,
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let mut rng = fastrand::Rng::with_seed(1);
    // The first search downloads the model, so it doesn't count.
    seconds_of(folder, &["memory", "search", "anything"])?;

    let mut stored = 0;
    let mut smallest = None;
    for size in [10_000, 100_000] {
        let mut lines = String::new();
        for id in stored..size {
            let entry = json!({"id": id, "problem": problem(&mut rng), "solution": "Mend it."});
            lines += &format!("{entry}\n");
        }
        std::fs::write(folder.join("in.jsonl"), lines)?;
        let rate = (size - stored) as f64 / seconds_of(folder, &["memory", "import", "in.jsonl"])?;
        stored = size;
        let queries: Vec<_> = (0..SEARCHES)
            .map(|_| format!("Why is it that the {} again and again?", problem(&mut rng)))
            .collect();
        let cost = measure_searches(folder, &queries)?;
        let smallest = *smallest.get_or_insert(cost);
        println!(
            "{size} entries: import {rate:.0}/s; \
             one-shot search {:.0} ms ({:.2}×), warm {:.1} ms ({:.2}×); peak memory {} MiB; \
             file {} MiB",
            cost.one_shot_millis,
            cost.one_shot_millis / smallest.one_shot_millis,
            cost.warm_millis,
            cost.warm_millis / smallest.warm_millis,
            cost.peak_kibibytes >> 10,
            folder.join("memory.db").metadata()?.len() >> 20
        );
    }
    Ok(())
}

fn problem(rng: &mut fastrand::Rng) -> String {
    let words = WORDS.map(|list| {
        let choices: Vec<_> = list.split(' ').collect();
        rng.choice(choices).unwrap_or_default()
    });
    format!("{} {}", words.join(" "), rng.u32(..50_000))
}

/// Prepares a command on the memory in this folder.
fn gatework(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gatework"));
    command
        .args(arguments)
        .env("GATEWORK_MEMORY", folder)
        .current_dir(folder)
        .stdout(Stdio::piped());
    command
}

/// Times a command, which must succeed with no warning.
fn seconds_of(folder: &Path, arguments: &[&str]) -> Result<f64> {
    let start = Instant::now();
    let ran = gatework(folder, arguments).output()?;
    ensure!(
        ran.status.success() && ran.stderr.is_empty(),
        "{}",
        String::from_utf8_lossy(&ran.stderr)
    );
    Ok(start.elapsed().as_secs_f64())
}

fn measure_searches(folder: &Path, queries: &[String]) -> Result<SearchCost> {
    let mut one_shot = Vec::new();
    for query in queries {
        one_shot.push(seconds_of(folder, &["memory", "search", query])?);
    }

    let mut server = gatework(folder, &["mcp"]).stdin(Stdio::piped()).spawn()?;
    let warm = time_searches_through(&mut server, queries)?;
    let peak_kibibytes = peak_kibibytes_of(&server)?;
    // Waiting closes the server's input, which ends it.
    server.wait()?;
    Ok(SearchCost {
        one_shot_millis: median(one_shot) * 1e3,
        warm_millis: median(warm) * 1e3,
        peak_kibibytes,
    })
}

/// Returns the seconds of each search through one MCP server.
fn time_searches_through(server: &mut Child, queries: &[String]) -> Result<Vec<f64>> {
    let input = server.stdin.as_mut().context("no input")?;
    let mut output = BufReader::new(server.stdout.as_mut().context("no output")?).lines();
    let hello = json!({
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "bench", "version": "0"},
    });
    writeln!(
        input,
        "{}",
        json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello})
    )?;
    output.next().context("no greeting")??;
    writeln!(
        input,
        "{}",
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"})
    )?;
    let mut times = Vec::new();
    for (query, id) in queries.iter().zip(1..) {
        let start = Instant::now();
        let call = json!({"name": "memory_search", "arguments": {"text": query}});
        input.write_all(
            format!(
                "{}\n",
                json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": call})
            )
            .as_bytes(),
        )?;
        ensure!(
            output.next().context("no answer")??.contains("Mend it."),
            "nothing was found"
        );
        times.push(start.elapsed().as_secs_f64());
    }
    Ok(times)
}

fn peak_kibibytes_of(server: &Child) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.id()))?;
    let peak = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    peak.context("no peak")
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
