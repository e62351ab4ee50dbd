//! What an agent, `prepare` and `warm` are given, and that they reach nothing else. Each test touches
//! only canaries in a scratch home, and servers of its own on loopback.

mod files;
mod layers;
mod limits;
mod network;
mod programs;

use serde_json::{Value, json};

use crate::harness::*;

const CANARY: &str = "canary-51c8e0d2a7";
/// This prints the body at the address that follows, and heeds the variables for proxies.
const GET: &str = "curl --silent --fail --max-time 10";

/// One repository for each way to confine an agent.
fn in_each_isolation() -> impl Iterator<Item = (Repo, &'static str)> {
    let in_container = Repo::on_docker().map(|repo| (repo, "container"));
    [(Repo::new(), "bubblewrap")]
        .into_iter()
        .chain(in_container)
}

/// Commits one node whose agent writes the output of this script to `a`. `agent` has more keys for the
/// agent, and `top` for the pipeline.
fn commit_script(repo: &Repo, script: &str, agent: Value, top: Value) {
    let agent = with_keys(json!({"run": format!("({script}) > a; true")}), agent);
    let node = with_keys(node_making("a", "maker"), json!({"attempts": 1}));
    repo.commit_with_agents(
        json!({"maker": agent}),
        with_keys(json!({"nodes": {"a": node}}), top),
    );
}

/// Runs a script as an agent, and returns its output as one line.
fn output_of(repo: &Repo, script: &str, agent: Value) -> String {
    commit_script(repo, script, agent, json!({}));
    repo.run(0);
    repo.goal_file("a").replace('\n', " ")
}
