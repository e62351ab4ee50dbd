//! Measures the board under 64 scripted agents. Each is this program, which times its own requests
//! at the socket. Meanwhile another goal runs a chain of nodes, first with those agents idle and
//! then with them at work.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const AGENTS: usize = 64;
const REQUESTS: u32 = 500;
/// Each agent asks 25 times a second.
const PERIOD: Duration = Duration::from_millis(40);
const CHAIN_LENGTH: usize = 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum RequestKind {
    Read,
    Write,
}

#[derive(Serialize, Deserialize)]
struct Timing {
    kind: RequestKind,
    millis: f64,
}

fn main() -> Result<()> {
    // Only the agents have this variable. It names the folder where they signal and report.
    match env::var("SHARED") {
        Ok(shared) => act_as_agent(Path::new(&shared)),
        Err(_) => measure(tempfile::tempdir()?.path()),
    }
}

fn measure(folder: &Path) -> Result<()> {
    let project = Project::create(folder)?;
    project.sh("$G submit load.yaml")?;
    project.wait_for_every_agent("ready");
    project.sh("$G board decide style rest --goal load")?;
    let idle = project.median_seconds_of_chain("idle")?;
    fs::write(project.shared.join("go"), "")?;
    let busy = project.median_seconds_of_chain("busy")?;
    project.wait_for_every_agent("times");

    let stored_writes = project.count_stored_writes()?;
    let timings = project.read_timings()?;
    project.sh("$G cancel load; $G daemon stop")?;

    let reads = millis_of(&timings, RequestKind::Read);
    let writes = millis_of(&timings, RequestKind::Write);
    for (name, millis) in [("reads", &reads), ("writes", &writes)] {
        let median = percentile(millis, 0.5);
        let tail = percentile(millis, 0.99);
        println!(
            "{} {name}: p50 {median:.2} ms, p99 {tail:.2} ms",
            millis.len()
        );
    }
    println!(
        "a chain of {CHAIN_LENGTH} nodes: {idle:.2} s beside idle agents, \
         {busy:.2} s beside busy ones, {:.2}×",
        busy / idle
    );
    ensure!(stored_writes == writes.len(), "a write was lost");
    println!("every write is in the log");
    Ok(())
}

/// A repository with the goals `load` and `chain`.
struct Project {
    home: PathBuf,
    repo: PathBuf,
    shared: PathBuf,
}

impl Project {
    fn create(folder: &Path) -> Result<Self> {
        let project = Self {
            home: folder.into(),
            repo: folder.join("repo"),
            shared: folder.join("shared"),
        };
        fs::create_dir(&project.repo)?;
        fs::create_dir(&project.shared)?;

        let this_program = json!({"run": [env::current_exe()?], "env": {"SHARED": project.shared}, "access": {"write": project.shared}});
        project.write_pipeline("load.yaml", this_program, unlinked_nodes(AGENTS))?;

        let mut chain = unlinked_nodes(CHAIN_LENGTH);
        for number in 1..CHAIN_LENGTH {
            chain[format!("n{number}")]["needs"] = format!("n{}", number - 1).into();
        }
        // Each run writes other files, so that no gate is spared by an earlier goal's verdict.
        let writer = json!({"run": "echo $GATEWORK_OBJECTIVE > $GATEWORK_NODE"});
        project.write_pipeline("chain.yaml", writer, chain)?;

        let settings = json!({"limits": {"agents": AGENTS}});
        fs::write(project.home.join("config.yaml"), settings.to_string())?;
        project
            .sh("git init -q; git add .; git -c user.name=b -c user.email=b@b commit -qm Base")?;
        Ok(project)
    }

    fn write_pipeline(&self, file: &str, agent: Value, nodes: Value) -> Result<()> {
        let defaults = json!({
            "agent": "scripted",
            "task": "Work.",
            "attempts": 1,
            "contract": {"checks": "true"},
        });
        let pipeline = json!({
            "concurrency": AGENTS,
            "agents": {"scripted": agent},
            "defaults": defaults,
            "nodes": nodes,
        });
        Ok(fs::write(self.repo.join(file), pipeline.to_string())?)
    }

    /// Runs a script that must succeed, in which `$G` is gatework. Returns its output.
    fn sh(&self, script: &str) -> Result<String> {
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&self.repo)
            .env("HOME", &self.home)
            .env("GATEWORK_CONFIG", self.home.join("config.yaml"))
            .env("GATEWORK_ENGINE", "bubblewrap")
            .env("G", env!("CARGO_BIN_EXE_gatework"))
            .output()?;
        ensure!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Waits until each agent has written its file with this prefix.
    fn wait_for_every_agent(&self, prefix: &str) {
        for number in 0..AGENTS {
            wait_for_file(&self.shared.join(format!("{prefix}-n{number}")));
        }
    }

    /// Runs the chain five times, as goals whose ids start with `name`.
    fn median_seconds_of_chain(&self, name: &str) -> Result<f64> {
        let mut seconds = Vec::new();
        for run in 0..5 {
            let start = Instant::now();
            self.sh(&format!(
                "$G run chain.yaml --id {name}{run} --objective {name}{run}"
            ))?;
            seconds.push(start.elapsed().as_secs_f64());
        }
        Ok(percentile(&seconds, 0.5))
    }

    fn count_stored_writes(&self) -> Result<usize> {
        let log: Value = serde_json::from_str(&self.sh("$G board log --goal load --json")?)?;
        let entries = log["contributions"]
            .as_array()
            .context("the log has no contributions")?;
        let is_write = |entry: &&Value| entry["kind"] == "draft" || entry["kind"] == "message";
        Ok(entries.iter().filter(is_write).count())
    }

    fn read_timings(&self) -> Result<Vec<Timing>> {
        let mut timings = Vec::new();
        for number in 0..AGENTS {
            let bytes = fs::read(self.shared.join(format!("times-n{number}")))?;
            timings.append(&mut serde_json::from_slice(&bytes)?);
        }
        Ok(timings)
    }
}

/// Returns the nodes `n0`, `n1` and so on, each of which owns the file of its name.
fn unlinked_nodes(count: usize) -> Value {
    let mut nodes = json!({});
    for number in 0..count {
        let name = format!("n{number}");
        nodes[&name] = json!({"owns": name, "inputs": []});
    }
    nodes
}

fn act_as_agent(shared: &Path) -> Result<()> {
    let node = env::var("GATEWORK_NODE")?;
    let token = env::var("GATEWORK_TOKEN")?;
    let number: usize = node[1..].parse()?;
    fs::write(shared.join(format!("ready-{node}")), "")?;
    wait_for_file(&shared.join("go"));
    let mut socket = BufReader::new(UnixStream::connect(env::var("GATEWORK_SOCKET")?)?);

    // The agents start at even intervals, so that their writes don't come in bursts.
    let start = Instant::now() + PERIOD.mul_f64(10.0 * number as f64 / AGENTS as f64);
    let mut timings = Vec::new();
    for step in 0..REQUESTS {
        let (kind, request) = request_at(step, &node);
        thread::sleep((start + PERIOD * step).saturating_duration_since(Instant::now()));
        let sent = Instant::now();
        exchange(&mut socket, &token, &request.to_string())?;
        timings.push(Timing {
            kind,
            millis: sent.elapsed().as_secs_f64() * 1e3,
        });
    }
    fs::write(
        shared.join(format!("times-{node}")),
        serde_json::to_string(&timings)?,
    )?;
    wait_for_file(&shared.join("end"));
    Ok(fs::write(node, "")?)
}

/// Returns an agent's request at this step. One in ten is a write.
fn request_at(step: u32, node: &str) -> (RequestKind, Value) {
    let is_write = step.is_multiple_of(10);
    let kind = if is_write {
        RequestKind::Write
    } else {
        RequestKind::Read
    };
    let request = match step % 10 {
        0 if step.is_multiple_of(20) => {
            json!({"do": "draft_put", "name": node, "text": "word ".repeat(200)})
        }
        0 => json!({"do": "send", "to": "person", "text": "A line of news."}),
        1..=3 => json!({"do": "decision", "key": "style"}),
        4..=6 => json!({"do": "draft_get", "name": node}),
        _ if step % 50 == 9 => json!({"do": "show"}),
        _ => json!({"do": "inbox"}),
    };
    (kind, request)
}

/// Sends one request, and reads its reply, which must be a success.
fn exchange(socket: &mut BufReader<UnixStream>, token: &str, body: &str) -> Result<()> {
    let head = format!(
        "POST /v1/board HTTP/1.1\r\nauthorization: Bearer {token}\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    socket.get_mut().write_all((head + body).as_bytes())?;
    let head: Vec<_> = socket
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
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

fn wait_for_file(path: &Path) {
    while !path.exists() {
        thread::sleep(Duration::from_millis(100));
    }
}

fn millis_of(timings: &[Timing], kind: RequestKind) -> Vec<f64> {
    let of_kind = timings.iter().filter(|timing| timing.kind == kind);
    of_kind.map(|timing| timing.millis).collect()
}

fn percentile(values: &[f64], share: f64) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}
