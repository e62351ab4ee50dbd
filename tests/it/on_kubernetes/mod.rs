//! On the cluster of `scripts/test-kubernetes`. Each test has a namespace of its own, which enforces
//! the restricted standard, and gatework has only the account of `deploy/kubernetes` there.

mod agents;
mod gates;
mod trouble;

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{PoisonError, RwLock};

use serde_json::{Value, json};

use crate::harness::*;

/// Shell that waits in a pod for `Tenant::let_go`.
const HOLD_POD: &str = "touch /tmp/held; until [ -e /tmp/go ]; do sleep 0.1; done";

/// A test that upsets the whole cluster has it to itself.
static CLUSTER: RwLock<()> = RwLock::new(());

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

    fn alone() -> Self {
        Self::sharing(
            "alone",
            Box::new(CLUSTER.write().unwrap_or_else(PoisonError::into_inner)),
        )
    }

    fn sharing(prefix: &str, _share: Box<dyn std::any::Any>) -> Self {
        let (mut repo, namespace) = (Repo::new(), format!("{prefix}-{:08x}", fastrand::u32(..)));
        let (admin, tenant) = (admin_config(), project_file("tests/cluster/tenant"));
        repo.sh(&format!(
            "mkdir ~/.kube; GATEWORK_TEST_CLUSTER={} {} {namespace} > ~/.kube/config",
            admin.display(),
            tenant.display()
        ));
        repo.set("GATEWORK_ENGINE", "kubernetes");
        repo.set("GATEWORK_KUBERNETES_IMAGE", "gatework.test/work:1");
        Self {
            repo,
            namespace,
            _share,
        }
    }

    /// As the cluster's administrator. `rest` is shell.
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

    /// An order for `tests/cluster/node.sh`.
    fn upset(&self, order: &str) {
        std::fs::write(
            admin_config().with_file_name("control"),
            format!("{order}\n"),
        )
        .unwrap();
        // So that the test's own next command isn't caught by it.
        std::thread::sleep(std::time::Duration::from_secs(1));
    }

    /// A pipeline of one node, `a`, that owns `a`. An agent that is not in a pod notes its calls.
    fn goal(&self, agent: Value, check: &str, sandbox: Value) {
        let node = with(
            making("a", "maker"),
            json!({"task": "Do it.", "attempts": 1, "contract": {"checks": check}}),
        );
        let pipeline =
            json!({"sandbox": with(json!({"memory": "256MiB"}), sandbox), "nodes": {"a": node}});
        match agent.is_string() {
            true => self.cast(json!({"maker": agent}), pipeline),
            false => self.commit_json(&with(pipeline, json!({"agents": {"maker": agent}}))),
        }
    }

    /// Waits for a pod of this kind to be at `HOLD_POD`, and returns its name.
    fn held(&self, kind: &str, other_than: &str) -> String {
        let mut found = None;
        until("a pod to be held", || {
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

    fn let_go(&self, pod: &str) {
        self.kubectl(&format!("exec {pod} -- touch /tmp/go || :"));
    }

    fn until_reason(&self, part: &str) -> Value {
        let mut goal = Value::Null;
        until(part, || {
            goal = self.json("status p", 0);
            goal["nodes"]["a"]["reason"].to_string().contains(part)
        });
        goal
    }

    /// Waits for the goal, which must be accepted at its first attempt. Returns what its gate ran in.
    fn accepted(&self) -> Value {
        until("the goal to end", || {
            self.json("status p", 0)["state"] != "running"
        });
        assert_eq!(self.json("wait p", 0)["nodes"]["a"]["attempts"], 1);
        self.json("report p a", 0)["nodes"][0]["gate"]["sandbox"].clone()
    }

    fn assert_no_jobs(&self) {
        until("the Jobs and pods to go", || {
            self.kubectl("get jobs,pods -o name").is_empty()
        });
    }
}

fn in_pod(script: &str) -> Value {
    json!({"run": script, "isolation": "container"})
}

/// Stands in for Claude Code. It is held at its first start, and ends well if it finds its own work.
fn resuming() -> Value {
    let events = r#"echo '{"type": "system", "subtype": "init", "session_id": "s"}'; echo '{"type": "result", "subtype": "success"}'"#;
    let script = format!(
        "if [ -e a ]; then echo second >> a; {events}; else echo first > a; {HOLD_POD}; fi; :"
    );
    with(in_pod(&script), json!({"use": "claude"}))
}
