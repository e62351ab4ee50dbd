//! 64 scripted agents at one board. Each is this program, timing its requests at the socket.
//! Meanwhile another goal runs a chain of nodes, first with the agents idle and then with them at work.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

const AGENTS: usize = 64;
const REQUESTS: u32 = 500;
/// Each agent asks 25 times a second.
const PERIOD: Duration = Duration::from_millis(40);
const CHAIN: usize = 20;

fn main() -> Result<()> {
    match env::var("SHARED") {
        Ok(shared) => agent(Path::new(&shared)),
        Err(_) => measure(tempfile::tempdir()?.path()),
    }
}

fn agent(shared: &Path) -> Result<()> {
    let (node, token) = (env::var("GATEWORK_NODE")?, env::var("GATEWORK_TOKEN")?);
    let number: usize = node[1..].parse()?;
    fs::write(shared.join(format!("ready-{node}")), "")?;
    wait(|| shared.join("go").exists());
    let mut socket = BufReader::new(UnixStream::connect(env::var("GATEWORK_SOCKET")?)?);
    let (start, mut times) = (
        Instant::now() + PERIOD.mul_f64(10.0 * number as f64 / AGENTS as f64),
        Vec::new(),
    );
    for step in 0..REQUESTS {
        let (kind, request) = match (step % 10, step / 10 % 2) {
            (0, 0) => (
                "write",
                json!({"do": "draft_put", "name": node, "text": "word ".repeat(200)}),
            ),
            (0, _) => (
                "write",
                json!({"do": "send", "to": "person", "text": "A line of news."}),
            ),
            (1..=3, _) => ("read", json!({"do": "decision", "key": "style"})),
            (4..=6, _) => ("read", json!({"do": "draft_get", "name": node})),
            _ if step % 50 == 9 => ("read", json!({"do": "show"})),
            _ => ("read", json!({"do": "inbox"})),
        };
        thread::sleep((start + PERIOD * step).saturating_duration_since(Instant::now()));
        let sent = Instant::now();
        exchange(&mut socket, &token, &request.to_string())?;
        times.push((kind, sent.elapsed().as_secs_f64() * 1e3));
    }
    fs::write(
        shared.join(format!("times-{node}")),
        json!(times).to_string(),
    )?;
    wait(|| shared.join("end").exists());
    Ok(fs::write(node, "")?)
}

fn exchange(socket: &mut BufReader<UnixStream>, token: &str, body: &str) -> Result<()> {
    let head = format!(
        "POST /v1/board HTTP/1.1\r\nauthorization: Bearer {token}\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    socket.get_mut().write_all((head + body).as_bytes())?;
    let head = Vec::from_iter(
        socket
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty()),
    );
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut reply = String::new();
    socket
        .take(length.context("no reply")?)
        .read_to_string(&mut reply)?;
    ensure!(head[0].contains("200"), "{body} got {reply}");
    Ok(())
}

fn wait(is_ready: impl Fn() -> bool) {
    while !is_ready() {
        thread::sleep(Duration::from_millis(100));
    }
}

fn measure(folder: &Path) -> Result<()> {
    let (repo, shared) = (folder.join("repo"), folder.join("shared"));
    [&repo, &shared].iter().try_for_each(fs::create_dir)?;
    let sh = |script: &str| {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .current_dir(&repo)
            .env("HOME", folder)
            .env("GATEWORK_ENGINE", "bubblewrap");
        let ran = shell.env("G", env!("CARGO_BIN_EXE_gatework")).output()?;
        ensure!(
            ran.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&ran.stderr)
        );
        Ok(String::from_utf8(ran.stdout)?)
    };
    let node = |at: usize, needs: Option<String>| {
        (
            format!("n{at}"),
            json!({"owns": format!("n{at}"), "inputs": [], "needs": needs}),
        )
    };
    let defaults = json!({"agent": "scripted", "task": "Work.", "attempts": 1, "contract": {"checks": "true"}});
    let (load, chain) = (
        json!({"run": [env::current_exe()?], "env": {"SHARED": shared}}),
        json!({"run": "touch $GATEWORK_NODE"}),
    );
    let many = Value::from_iter((0..AGENTS).map(|at| node(at, None)));
    let linked = Value::from_iter(
        (0..CHAIN).map(|at| node(at, at.checked_sub(1).map(|last| format!("n{last}")))),
    );
    for (file, agent, nodes) in [("load.yaml", load, many), ("chain.yaml", chain, linked)] {
        fs::write(repo.join(file), json!({"concurrency": AGENTS, "agents": {"scripted": agent}, "defaults": defaults, "nodes": nodes}).to_string())?;
    }
    sh(
        "git init -q; git add .; git -c user.name=b -c user.email=b@b commit -qm Base; $G submit load.yaml",
    )?;
    let all_wrote =
        |name: &str| wait(|| (0..AGENTS).all(|at| shared.join(format!("{name}-n{at}")).exists()));
    let chains = |name: &str| {
        let times = (0..5)
            .map(|run| {
                (
                    Instant::now(),
                    sh(&format!("$G run chain.yaml --id {name}{run}")),
                )
            })
            .map(|(start, ran)| ran.map(|_| start.elapsed().as_secs_f64()));
        times
            .collect::<Result<Vec<_>>>()
            .map(|times| percentile(times, 0.5))
    };
    all_wrote("ready");
    sh("$G board decide style rest --goal load")?;
    let idle = chains("idle")?;
    fs::write(shared.join("go"), "")?;
    let busy = chains("busy")?;
    all_wrote("times");

    let log: Value = serde_json::from_str(&sh("$G board log --goal load --json")?)?;
    let stored = log["contributions"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|entry| entry["kind"] == "draft" || entry["kind"] == "message");
    let mut times = Vec::<(String, f64)>::new();
    for at in 0..AGENTS {
        times.extend(serde_json::from_slice::<Vec<_>>(&fs::read(
            shared.join(format!("times-n{at}")),
        )?)?);
    }
    sh("$G cancel load; $G daemon stop")?;
    let of = |kind: &str| {
        Vec::from_iter(
            times
                .iter()
                .filter(|(own, _)| own == kind)
                .map(|(_, time)| *time),
        )
    };
    for kind in ["read", "write"] {
        println!(
            "{} {kind}s: p50 {:.2} ms, p99 {:.2} ms",
            of(kind).len(),
            percentile(of(kind), 0.5),
            percentile(of(kind), 0.99)
        );
    }
    println!(
        "a chain of {CHAIN} nodes: {idle:.2} s beside idle agents, {busy:.2} s beside busy ones, {:.2}×",
        busy / idle
    );
    ensure!(stored.count() == of("write").len(), "a write was lost");
    println!("every write is in the log");
    Ok(())
}

fn percentile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}
