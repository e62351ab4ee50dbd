//! On the cluster of `scripts/test-kubernetes`. Each test has a namespace of its own, which
//! enforces the restricted standard, and gatework has only the account of `deploy/kubernetes`
//! there.

mod agents;
mod gates;
mod trouble;

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{PoisonError, RwLock};

use serde_json::{Value, json};

use crate::harness::*;

/// A script that waits in a pod until the test calls `Tenant::release_pod`.
const HOLD_POD: &str = "touch /tmp/held; until [ -e /tmp/go ]; do sleep 0.1; done";

/// A test that disturbs the whole cluster holds this for writing, and every other one for reading.
static CLUSTER: RwLock<()> = RwLock::new(());

/// A repository whose gates run in a namespace of its own.
struct Tenant {
    repo: Repo,
    namespace: String,
    _share: Box<dyn std::any::Any>,
}

fn admin_config() -> PathBuf {
    std::env::var_os("GATEWORK_TEST_CLUSTER")
        .expect("run scripts/test-kubernetes")
        .into()
}

impl Deref for Tenant {
    type Target = Repo;

    fn deref(&self) -> &Repo {
        &self.repo
    }
}

impl Tenant {
    /// The cluster enforces policies in namespaces whose names start with `sealed`.
    fn new(prefix: &str) -> Self {
        Self::sharing(
            prefix,
            Box::new(CLUSTER.read().unwrap_or_else(PoisonError::into_inner)),
        )
    }

    /// Waits until no other test uses the cluster, and keeps it so.
    fn alone() -> Self {
        Self::sharing(
            "sealed-alone",
            Box::new(CLUSTER.write().unwrap_or_else(PoisonError::into_inner)),
        )
    }

    fn sharing(prefix: &str, _share: Box<dyn std::any::Any>) -> Self {
        let mut repo = Repo::new();
        let namespace = format!("{prefix}-{:08x}", fastrand::u32(..));
        let admin = admin_config();
        let tenant = project_file("tests/cluster/tenant");
        repo.sh(&format!(
            "mkdir ~/.kube; GATEWORK_TEST_CLUSTER={} {} {namespace} > ~/.kube/config",
            admin.display(),
            tenant.display()
        ));
        repo.set_env("GATEWORK_ENGINE", "kubernetes");
        repo.set_env("GATEWORK_KUBERNETES_IMAGE", "gatework.test/work:1");
        Self {
            repo,
            namespace,
            _share,
        }
    }

    /// Runs `kubectl` as the cluster's administrator. `rest` goes through the shell.
    fn kubectl(&self, rest: &str) -> String {
        self.sh(&format!(
            "kubectl --kubeconfig {} -n {} {rest}",
            admin_config().display(),
            self.namespace
        ))
    }

    fn apply(&self, object: Value) {
        std::fs::write(self.scratch.join("object.json"), object.to_string()).unwrap();
        self.kubectl("apply -f $S/object.json");
    }

    /// Sends an order to `tests/cluster/node.sh`, which disturbs the whole cluster.
    fn disturb_cluster(&self, order: &str) {
        std::fs::write(
            admin_config().with_file_name("control"),
            format!("{order}\n"),
        )
        .unwrap();
        // The order must take effect first, or it would catch the test's own next command.
        std::thread::sleep(std::time::Duration::from_secs(1));
    }

    /// Commits one node, `a`, that owns `a`. An agent that is not in a pod notes its calls.
    fn commit_goal(&self, agent: Value, check: &str, sandbox: Value) {
        let node = with_keys(
            node_making("a", "maker"),
            json!({"task": "Do it.", "attempts": 1, "contract": {"checks": check}}),
        );
        let pipeline = json!({
            "sandbox": with_keys(json!({"memory": "256MiB"}), sandbox),
            "nodes": {"a": node},
        });
        if agent.is_string() {
            self.commit_with_agents(json!({"maker": agent}), pipeline);
        } else {
            self.commit_json(&with_keys(pipeline, json!({"agents": {"maker": agent}})));
        }
    }

    /// Waits for a pod of this kind to be at `HOLD_POD`, and returns its name.
    fn wait_for_held_pod(&self, kind: &str, other_than: &str) -> String {
        let mut found = None;
        wait_until("a pod to be held", || {
            let pods = self.kubectl(&format!(
                "get pods -l app.kubernetes.io/component={kind} -o name"
            ));
            let mut pods = pods
                .lines()
                .map(|pod| &pod[4..])
                .filter(|pod| *pod != other_than);
            found = pods
                .find(|pod| {
                    self.kubectl(&format!("exec {pod} -- ls /tmp/held 2> /dev/null || :"))
                        == "/tmp/held"
                })
                .map(String::from);
            found.is_some()
        });
        found.unwrap()
    }

    fn release_pod(&self, pod: &str) {
        self.kubectl(&format!("exec {pod} -- touch /tmp/go || :"));
    }

    fn wait_for_reason(&self, part: &str) -> Value {
        let mut goal = Value::Null;
        wait_until(part, || {
            goal = self.json("status p", 0);
            goal["nodes"]["a"]["reason"].to_string().contains(part)
        });
        goal
    }

    /// Waits for the goal, which must be accepted at its first attempt. Returns its gate's sandbox.
    fn wait_until_accepted(&self) -> Value {
        wait_until("the goal to end", || {
            self.json("status p", 0)["state"] != "running"
        });
        assert_eq!(self.json("wait p", 0)["nodes"]["a"]["attempts"], 1);
        self.json("report p a", 0)["nodes"][0]["gate"]["sandbox"].clone()
    }

    fn assert_no_jobs(&self) {
        wait_until("the Jobs and pods to go", || {
            self.kubectl("get jobs,pods -o name").is_empty()
        });
    }
}

/// Returns an agent that runs this script in a pod.
fn in_pod(script: &str) -> Value {
    json!({"run": script, "isolation": "container"})
}

/// Returns a stand-in for Claude Code. It is held at its first start, and succeeds once it finds
/// its own work.
fn resuming_agent() -> Value {
    let events = concat!(
        r#"echo '{"type": "system", "subtype": "init", "session_id": "s"}'; "#,
        r#"echo '{"type": "result", "subtype": "success"}'"#
    );
    let script = format!(
        "if [ -e a ]; then echo second >> a; {events}; else echo first > a; {HOLD_POD}; fi; :"
    );
    with_keys(in_pod(&script), json!({"use": "claude"}))
}
