//! Imports made-up entries into a scratch memory, and times searches at two sizes. It downloads the model.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

const WORDS: [&str; 5] = [
    "parser scheduler cache socket compiler router database queue renderer installer driver logger linker proxy editor daemon",
    "crashes hangs leaks fails stalls panics restarts corrupts drops rejects duplicates truncates",
    "reading writing closing opening merging sorting sending loading saving locking",
    "empty large nested remote signed stale partial binary shared hidden",
    "files rows packets tokens images pages keys jobs events records",
];
const SEARCHES: usize = 40;

fn problem(rng: &mut fastrand::Rng) -> String {
    let words = WORDS.map(|words| {
        rng.choice(Vec::from_iter(words.split(' ')))
            .unwrap_or_default()
    });
    format!("{} {}", words.join(" "), rng.u32(..50_000))
}

fn main() -> Result<()> {
    let (folder, mut rng, mut stored) = (tempfile::tempdir()?, fastrand::Rng::with_seed(1), 0);
    let gatework = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gatework"));
        command
            .args(arguments)
            .env("GATEWORK_MEMORY", folder.path())
            .current_dir(folder.path())
            .stdout(Stdio::piped());
        command
    };
    let timed = |arguments: &[&str]| {
        let start = Instant::now();
        let ran = gatework(arguments).output()?;
        ensure!(
            ran.status.success() && ran.stderr.is_empty(),
            "{}",
            String::from_utf8_lossy(&ran.stderr)
        );
        Ok(start.elapsed().as_secs_f64())
    };
    timed(&["memory", "search", "anything"])?;
    let mut first = None;
    for size in [10_000, 100_000] {
        let lines = (stored..size).map(|id| {
            format!(
                "{}\n",
                json!({"id": id, "problem": problem(&mut rng), "solution": "Mend it."})
            )
        });
        std::fs::write(folder.path().join("in.jsonl"), String::from_iter(lines))?;
        let rate = (size - stored) as f64 / timed(&["memory", "import", "in.jsonl"])?;
        stored = size;
        let queries = Vec::from_iter(
            (0..SEARCHES)
                .map(|_| format!("Why is it that the {} again and again?", problem(&mut rng))),
        );
        let once = queries
            .iter()
            .map(|query| timed(&["memory", "search", query]))
            .collect::<Result<_>>()?;
        let (warm, peak) = warm(gatework(&["mcp"]), &queries)?;
        let (once, warm) = (median(once) * 1e3, median(warm) * 1e3);
        let (first_once, first_warm) = *first.get_or_insert((once, warm));
        println!(
            "{size} entries: import {rate:.0}/s; one-shot search {once:.0} ms ({:.2}×), warm {warm:.1} ms ({:.2}×); peak memory {} MiB; file {} MiB",
            once / first_once,
            warm / first_warm,
            peak >> 10,
            folder.path().join("memory.db").metadata()?.len() >> 20
        );
    }
    Ok(())
}

/// Searches through one MCP server. Also returns its peak memory in KiB, the mapped model included.
fn warm(mut command: Command, queries: &[String]) -> Result<(Vec<f64>, u64)> {
    let mut server = command.stdin(Stdio::piped()).spawn()?;
    let (mut input, mut output) = (
        server.stdin.take().context("no input")?,
        BufReader::new(server.stdout.take().context("no output")?).lines(),
    );
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "0"}});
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
        let (start, call) = (
            Instant::now(),
            json!({"name": "memory_search", "arguments": {"text": query}}),
        );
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
    let status = std::fs::read_to_string(
        Path::new("/proc")
            .join(server.id().to_string())
            .join("status"),
    )?;
    let peak = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    });
    drop(input);
    server.wait()?;
    Ok((times, peak.context("no peak")?))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
