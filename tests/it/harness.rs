//! A throwaway repository, and beside it a folder, `$S`, where scripted agents leave their traces.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_gatework");
/// Shell that waits for the test to call `release`.
pub const HOLD: &str = "touch $S/held; until [ -e $S/go ] || [ ! -d $S ]; do sleep 0.02; done";
/// Shell that leaves a process behind, which `survivors` can find.
pub const LINGER: &str = "setsid sleep 600 > /dev/null 2>&1 &";

pub struct Repo {
    pub root: PathBuf,
    pub scratch: PathBuf,
    pub env: BTreeMap<String, String>,
    pub folder: TempDir,
}

pub struct Ran {
    pub out: String,
    pub err: String,
}

impl Repo {
    pub fn new() -> Self {
        Self::at("repo", "")
    }

    pub fn at(path: &str, init_flags: &str) -> Self {
        let repo = Self::without_commit(path, init_flags);
        repo.commit("echo hello > README.md");
        repo
    }

    pub fn without_commit(path: &str, init_flags: &str) -> Self {
        let folder = tempfile::Builder::new()
            .prefix("gatework-test-")
            .tempdir()
            .unwrap();
        let (root, scratch) = (folder.path().join(path), folder.path().join("scratch"));
        [&root, &scratch]
            .iter()
            .for_each(|path| fs::create_dir_all(path).unwrap());
        let mut env = BTreeMap::from_iter(
            std::env::vars().filter(|(name, _)| name == "PATH" || name.starts_with("DOCKER_")),
        );
        for (name, value) in [
            ("HOME", folder.path().join("home").to_str().unwrap()),
            ("S", scratch.to_str().unwrap()),
            ("GATEWORK", BINARY),
            ("GATEWORK_ENGINE", "bubblewrap"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("HF_HUB_OFFLINE", "1"),
        ] {
            env.insert(name.into(), value.into());
        }
        let repo = Self {
            root,
            scratch,
            env,
            folder,
        };
        repo.sh(&format!("mkdir ~; git config --global user.name Test; git config --global user.email test@example.com; git init -qb main {init_flags}"));
        repo
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.env.insert(name.into(), value.into());
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.root)
            .env_clear()
            .envs(&self.env)
            .stdin(Stdio::null());
        command
    }

    pub fn sh(&self, script: &str) -> String {
        ended(
            self.command("sh").args(["-ec", script]).output().unwrap(),
            0,
            script,
        )
        .out
        .trim_end()
        .into()
    }

    pub fn commit(&self, script: &str) {
        self.sh(&format!(
            "{script}\ngit add -A; git commit -q --allow-empty -m Change"
        ));
    }

    /// Commits `p.yaml`. See `write_pipeline`.
    pub fn pipeline(&self, yaml: &str) {
        self.write_pipeline("p.yaml", yaml);
        self.commit("");
    }

    /// In `yaml`, a line `script: SHELL` gives its node an agent of its own, which notes each call
    /// and brief in `$S`. Every node has a default task.
    pub fn write_pipeline(&self, file: &str, yaml: &str) {
        let indent = yaml
            .lines()
            .filter(|line| !line.trim().is_empty())
            .map(|line| line.len() - line.trim_start().len())
            .min()
            .unwrap();
        let (mut text, mut agents) = (String::new(), String::new());
        for (number, line) in yaml
            .lines()
            .filter_map(|line| line.get(indent..))
            .enumerate()
        {
            let Some((before, script)) = line.split_once("script: ") else {
                text += &format!("{line}\n");
                continue;
            };
            let run = format!(
                "echo $GATEWORK_NODE >> $S/calls; cat > $S/brief-$GATEWORK_NODE-$GATEWORK_ATTEMPT; {script}"
            );
            let passed = if script.contains("$TOKEN") {
                vec!["TOKEN"]
            } else {
                vec![]
            };
            agents += &format!(
                "  scripted{number}: {}\n",
                serde_json::json!({"run": run, "env": {"S": self.scratch}, "pass_env": passed})
            );
            text += &format!("{before}agent: scripted{number}\n");
        }
        let path = self.root.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(
            path,
            format!("{text}defaults: {{task: Do it.}}\nagents:\n{agents}"),
        )
        .unwrap();
    }

    /// Commits `p.yaml` with these agents. Each is a script, or a mapping with one under `run`, and
    /// notes its calls and briefs under its own name.
    pub fn cast(&self, agents: Value, mut pipeline: Value) {
        for (name, agent) in agents.as_object().unwrap() {
            let mut agent = if agent.is_string() {
                serde_json::json!({"run": agent})
            } else {
                agent.clone()
            };
            let script = agent["run"].as_str().unwrap();
            agent["run"] = format!(
                "echo {name} >> $S/calls; cat > $S/brief-{name}-$GATEWORK_ATTEMPT; {script}"
            )
            .into();
            agent["env"]["S"] = self.scratch.to_str().into();
            pipeline["agents"][name] = agent;
        }
        pipeline["defaults"]["task"] = "Do it.".into();
        self.commit_json(&pipeline);
    }

    pub fn commit_json(&self, pipeline: &Value) {
        fs::write(self.root.join("p.yaml"), format!("{pipeline:#}")).unwrap();
        self.commit("");
    }

    /// A pipeline of one node, `a`, that owns `a`.
    pub fn one_node(&self, script: &str, check: &str, more: &str) {
        self.pipeline(&format!("nodes:\n  a:\n    script: {script}\n    owns: a\n    contract: {{checks: {}}}\n    {more}\n", Value::from(check)));
    }

    pub fn spawn(&self, args: &str) -> Child {
        self.command(BINARY)
            .args(args.split(' '))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    #[track_caller]
    pub fn cli(&self, args: &str, code: i32) -> Ran {
        ended(self.spawn(args).wait_with_output().unwrap(), code, args)
    }

    #[track_caller]
    pub fn json(&self, args: &str, code: i32) -> Value {
        serde_json::from_str(&self.cli(&format!("{args} --json"), code).out).unwrap()
    }

    #[track_caller]
    pub fn run(&self, code: i32) -> Value {
        self.json("run p.yaml", code)
    }

    /// The goal's state, then each node's.
    pub fn status(&self, goal: &str) -> String {
        states(&self.json(&format!("status {goal}"), 0))
    }

    /// The nodes whose agents were called since this was last asked, in order of name.
    pub fn calls(&self) -> String {
        self.sh("touch $S/calls; sort $S/calls | xargs; rm $S/calls")
    }

    pub fn brief(&self, node: &str, attempt: u32) -> String {
        fs::read_to_string(self.scratch.join(format!("brief-{node}-{attempt}"))).unwrap()
    }

    /// A file on the branch of the goal `p`.
    pub fn result(&self, path: &str) -> String {
        self.sh(&format!("git show gatework/p:{path}"))
    }

    pub fn until_held(&self) {
        until("an agent to be held", || self.scratch.join("held").exists());
    }

    pub fn release(&self) {
        self.sh("touch $S/go");
    }

    pub fn daemon(&self) -> Value {
        self.json("daemon status", 0)
    }

    pub fn kill_daemon(&self) {
        self.sh(&format!("kill -9 {}", self.daemon()["pid"]));
    }

    pub fn connect(&self) -> UnixStream {
        let stream = UnixStream::connect(self.daemon()["socket"].as_str().unwrap()).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        stream
    }

    /// `head` is the method and path, and may go on with header lines.
    pub fn send(&self, head: &str, body: &str) -> UnixStream {
        let (line, headers) = head
            .split_once('\n')
            .map_or((head, String::new()), |(line, header)| {
                (line, format!("{header}\r\n"))
            });
        let mut stream = self.connect();
        write!(
            stream,
            "{line} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        stream
    }

    pub fn http(&self, head: &str, body: &str) -> (u16, Value) {
        let mut reply = String::new();
        self.send(head, body).read_to_string(&mut reply).unwrap();
        (
            reply[9..12].parse().unwrap(),
            serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap_or_default(),
        )
    }

    /// The processes that this repository's agents started, and that still live.
    pub fn survivors(&self) -> Vec<String> {
        let wanted = format!("GATEWORK_BRIEF={}", self.folder.path().display());
        let processes = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|entry| entry.path());
        let own = processes.filter(|path| {
            String::from_utf8_lossy(&fs::read(path.join("environ")).unwrap_or_default())
                .contains(&wanted)
        });
        own.map(|path| fs::read_to_string(path.join("cmdline")).unwrap_or_default())
            .collect()
    }

    /// No process, workspace or sandbox folder is left.
    pub fn assert_clean(&self) {
        assert_eq!(self.survivors(), [""; 0]);
        until("the workspaces to go", || {
            self.sh("find ~/.cache -mindepth 5 -maxdepth 5 2> /dev/null || :")
                .is_empty()
        });
    }

    /// The containers of this repository's daemon.
    pub fn containers(&self) -> String {
        let address: Value =
            serde_json::from_str(&self.sh("cat .git/gatework/daemon.json")).unwrap();
        self.sh(&format!(
            "DOCKER_HOST={} docker ps -aq --filter label=gatework.daemon={}",
            docker_host(),
            address["id"]
        ))
    }

    /// The images of this repository's layers.
    pub fn layer_images(&self) -> String {
        let is_used = self.env["GATEWORK_ENGINE"] == "docker"
            && self.root.join(".git/gatework/layers").exists();
        let list =
            r#"docker images -q "gatework-layer:$(cut -d '"' -f 4 .git/gatework/daemon.json)-*""#;
        if is_used {
            self.sh(list)
        } else {
            String::new()
        }
    }

    /// None where there is no Docker, which only CI can't do without.
    pub fn on_docker() -> Option<Self> {
        if !Command::new("docker")
            .arg("info")
            .output()
            .is_ok_and(|output| output.status.success())
        {
            skipped("no Docker engine answers");
            return None;
        }
        let mut repo = Self::new();
        repo.set("GATEWORK_ENGINE", "docker");
        repo.set("DOCKER_HOST", &docker_host());
        Some(repo)
    }
}

impl Drop for Repo {
    fn drop(&mut self) {
        let _ = self.command(BINARY).args(["daemon", "stop"]).output();
        for image in self.layer_images().lines() {
            let _ = self
                .command("docker")
                .args(["rmi", "--force", image])
                .output();
        }
    }
}

/// A repository for bubblewrap, and one for Docker.
pub fn on_each_engine() -> impl Iterator<Item = Repo> {
    [Some(Repo::new()), Repo::on_docker()].into_iter().flatten()
}

/// Says so past the capture of output. In CI it fails.
pub fn skipped(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "{why}");
    let _ = writeln!(
        std::io::stderr(),
        "SKIPPED {}: {why}",
        std::thread::current().name().unwrap()
    );
}

pub fn docker_host() -> String {
    let asked = Command::new("docker")
        .args([
            "context",
            "inspect",
            "--format",
            "{{.Endpoints.docker.Host}}",
        ])
        .output()
        .unwrap();
    String::from_utf8(asked.stdout).unwrap().trim().into()
}

#[track_caller]
pub fn ended(output: Output, code: i32, what: &str) -> Ran {
    let [out, err] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).to_string());
    assert_eq!(output.status.code(), Some(code), "`{what}`\n{out}\n{err}");
    Ran { out, err }
}

/// As in "stale: a stale, b accepted", with the nodes in order of name.
pub fn states(goal: &Value) -> String {
    let nodes = BTreeMap::from_iter(goal["nodes"].as_object().unwrap());
    let nodes = Vec::from_iter(
        nodes
            .iter()
            .map(|(name, node)| format!("{name} {}", node["state"].as_str().unwrap())),
    );
    format!("{}: {}", goal["state"].as_str().unwrap(), nodes.join(", "))
}

#[track_caller]
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn has(text: &(impl ToString + ?Sized), parts: &[&str]) {
    let text = text.to_string();
    parts
        .iter()
        .for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}

pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A file of the agent programs that `scripts/install-agents` fetches.
pub fn installed(path: &str) -> String {
    static INSTALL: std::sync::Once = std::sync::Once::new();
    INSTALL.call_once(|| {
        drop(ended(
            Command::new(project_file("scripts/install-agents"))
                .output()
                .unwrap(),
            0,
            "install-agents",
        ))
    });
    project_file("target/agents")
        .join(path)
        .display()
        .to_string()
}

/// A node that owns one path, and passes once that exists.
pub fn making(path: &str, agent: impl Into<Value>) -> Value {
    serde_json::json!({"agent": agent.into(), "owns": path, "contract": {"checks": [format!("test -e {path}")]}})
}

/// The mapping with more keys.
pub fn with(mut mapping: Value, more: Value) -> Value {
    mapping
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    mapping
}
