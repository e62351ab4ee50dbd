//! Writes pipelines whose agents are shell scripts, in YAML or in JSON.

use std::fs;

use serde_json::{Value, json};

use super::Repo;

impl Repo {
    /// Commits `p.yaml` with one node, `a`, that owns the file `a`.
    ///
    /// `more` is YAML that goes on at the node's indentation. After a line break in it, a key with
    /// no indentation belongs to the pipeline.
    pub fn commit_one_node(&self, script: &str, check: &str, more: &str) {
        let check = Value::from(check);
        self.commit_pipeline(&format!(
            "nodes:
  a:
    script: {script}
    owns: a
    contract: {{checks: {check}}}
    {more}
"
        ));
    }

    /// Commits `p.yaml`, as `write_pipeline` writes it.
    pub fn commit_pipeline(&self, yaml: &str) {
        self.write_pipeline("p.yaml", yaml);
        self.commit("");
    }

    /// Writes a pipeline, without the indentation that all of its lines share.
    ///
    /// A line `script: SHELL` gives its node an agent of its own, which notes each call and brief
    /// under the node's name. A script that mentions `$TOKEN` is passed that variable. Every node
    /// has a default task.
    pub fn write_pipeline(&self, file: &str, yaml: &str) {
        let mut text = String::new();
        let mut agents = String::new();
        for (number, line) in unindented_lines(yaml).enumerate() {
            let Some((before, script)) = line.split_once("script: ") else {
                text += &format!("{line}\n");
                continue;
            };
            let pass_env = if script.contains("$TOKEN") {
                vec!["TOKEN"]
            } else {
                vec![]
            };
            let run = noting_calls("$GATEWORK_NODE", script);
            let agent = json!({"run": run, "env": {"S": self.scratch}, "pass_env": pass_env});
            agents += &format!("  scripted{number}: {agent}\n");
            text += &format!("{before}agent: scripted{number}\n");
        }
        text += &format!("defaults: {{task: Do it.}}\nagents:\n{agents}");

        let path = self.root.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Commits `p.yaml` with these agents, and a default task.
    ///
    /// Each agent is a script, or a mapping with a script under `run`. It notes each call and brief
    /// under its own name.
    pub fn commit_with_agents(&self, agents: Value, mut pipeline: Value) {
        for (name, agent) in agents.as_object().unwrap() {
            let mut agent = match agent {
                Value::String(script) => json!({"run": script}),
                mapping => mapping.clone(),
            };
            agent["run"] = noting_calls(name, agent["run"].as_str().unwrap()).into();
            agent["env"]["S"] = self.scratch.to_str().into();
            pipeline["agents"][name] = agent;
        }
        pipeline["defaults"]["task"] = "Do it.".into();
        self.commit_json(&pipeline);
    }

    /// Commits this pipeline as `p.yaml`, with nothing added.
    pub fn commit_json(&self, pipeline: &Value) {
        fs::write(self.root.join("p.yaml"), format!("{pipeline:#}")).unwrap();
        self.commit("");
    }
}

/// Returns the JSON of a node that owns one path, and passes once that path exists.
pub fn node_making(path: &str, agent: impl Into<Value>) -> Value {
    let check = format!("test -e {path}");
    json!({"agent": agent.into(), "owns": path, "contract": {"checks": [check]}})
}

/// Returns the YAML of one entry under `nodes`, for `Repo::write_pipeline`. `keys` are the node's
/// other keys, as in "owns: a, attempts: 1".
pub fn scripted_node(name: &str, script: &str, keys: &str) -> String {
    format!("  {name}:\n    script: {script}\n    <<: {{{keys}}}\n")
}

/// Returns the mapping with the keys of `more` added, or replaced.
pub fn with_keys(mut mapping: Value, more: Value) -> Value {
    for (key, value) in more.as_object().unwrap() {
        mapping[key] = value.clone();
    }
    mapping
}

/// Makes a script first leave the traces that `Repo::take_calls` and `Repo::brief` read.
fn noting_calls(name: &str, script: &str) -> String {
    format!("echo {name} >> $S/calls; cat > $S/brief-{name}-$GATEWORK_ATTEMPT; {script}")
}

fn unindented_lines(text: &str) -> impl Iterator<Item = &str> {
    let filled = text.lines().filter(|line| !line.trim().is_empty());
    let indent = filled
        .map(|line| line.len() - line.trim_start().len())
        .min()
        .unwrap();
    text.lines().filter_map(move |line| line.get(indent..))
}
