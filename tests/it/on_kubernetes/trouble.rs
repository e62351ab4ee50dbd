//! What a cluster does to work under way. None of it may use an attempt.

use serde_json::json;

use super::{HOLD_POD, Tenant, in_pod, resuming};
use crate::harness::*;

#[test]
fn a_pod_that_is_deleted_in_mid_gate_is_no_failure() {
    let tenant = Tenant::new("open");
    tenant.goal(json!("touch a"), HOLD_POD, json!({}));
    tenant.cli("submit p.yaml", 0);
    let first = tenant.held("gate", "");
    tenant.kubectl(&format!("delete pod {first} --wait=false"));
    let second = tenant.held("gate", &first);
    tenant.kubectl("delete jobs --all --wait=false");
    tenant.let_go(&tenant.held("gate", &second));
    tenant.accepted();
    assert_eq!(
        tenant
            .cli("logs p a", 0)
            .out
            .matches("the pod was deleted")
            .count(),
        2
    );
    assert_eq!(
        (
            tenant.calls(),
            &tenant.json("report p a", 0)["nodes"][0]["gate"]["earlier_failures"]
        ),
        ("maker".into(), &json!([]))
    );
    tenant.assert_no_jobs();
}

#[test]
fn an_evicted_agent_starts_again_in_another_pod() {
    let tenant = Tenant::new("open");
    tenant.goal(
        in_pod(&format!("{HOLD_POD}; touch a")),
        "test -e a",
        json!({}),
    );
    tenant.cli("submit p.yaml", 0);
    let first = tenant.held("agent", "");
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": first}});
    tenant.kubectl(&format!(
        "create --raw /api/v1/namespaces/{}/pods/{first}/eviction -f - << END\n{eviction}\nEND",
        tenant.namespace
    ));
    tenant.let_go(&tenant.held("agent", &first));
    tenant.accepted();
    has(&tenant.cli("logs p a", 0).out, &["the pod was evicted"]);
    tenant.assert_no_jobs();
}

#[test]
fn a_quota_is_waited_out() {
    for limit in ["pods", "count/jobs.batch"] {
        let tenant = Tenant::new("open");
        tenant.kubectl(&format!("create quota none --hard {limit}=0"));
        until("the quota to count", || {
            tenant
                .kubectl("get quota none -o jsonpath={.status.used}")
                .contains('0')
        });
        tenant.goal(json!("touch a"), "true", json!({}));
        tenant.cli("submit p.yaml", 0);
        let goal = tenant.until_reason("exceeded quota");
        assert_eq!(
            (&goal["state"], &goal["cause"]),
            (&json!("running"), &json!("environment"))
        );
        // Through a pause, and the next try.
        for _ in 0..12 {
            std::thread::sleep(std::time::Duration::from_millis(500));
            has(&tenant.json("status p", 0)["reason"], &["exceeded quota"]);
        }
        tenant.kubectl("delete quota none");
        tenant.accepted();
    }
}

#[test]
fn an_image_that_cannot_be_pulled_is_tried_again_until_the_patience_is_over() {
    let tenant = Tenant::new("open");
    tenant.goal(
        json!("touch a"),
        "true",
        json!({"image": "localhost:1/missing:1", "kubernetes": {"patience": "6s"}}),
    );
    let ran = tenant.cli("run p.yaml", 3);
    has(
        &ran.err,
        &[
            "can't pull the image localhost:1/missing:1",
            "trying again in 2s",
            "trying again in 4s",
        ],
    );
    let goal = tenant.json("status p", 0);
    has(&goal["reason"], &["can't pull", "`patience`"]);
    assert_eq!(
        (
            states(&goal),
            &goal["nodes"]["a"]["attempts"],
            tenant.calls()
        ),
        ("error: a error".into(), &json!(0), "".into())
    );
    tenant.assert_no_jobs();
}

#[test]
fn what_only_a_person_can_mend_is_an_error_at_once() {
    let tenant = Tenant::new("open");
    for (placement, said) in [
        (json!({"namespace": "default"}), "rbac.yaml"),
        (
            json!({"service_account": "nobody"}),
            r#"serviceaccount \"nobody\" not found"#,
        ),
        (
            json!({"helper_image": "gatework.test/work:1"}),
            "it must be BusyBox",
        ),
        (json!({"context": "other"}), "no context `other`"),
        (
            json!({"node_selector": {"a b": "c"}}),
            "the cluster refused",
        ),
        (
            json!({"node_selector": {"gpu": "yes"}, "patience": "3s"}),
            "can't be scheduled",
        ),
    ] {
        tenant.goal(json!("touch a"), "true", json!({"kubernetes": placement}));
        has(&tenant.run(3)["reason"], &[said]);
    }
    assert_eq!(tenant.calls(), "");
    tenant.assert_no_jobs();
}

#[test]
fn a_pod_with_no_node_says_why_and_its_watch_outlasts_a_broken_connection() {
    let tenant = Tenant::alone();
    let selector = json!({"node_selector": {tenant.namespace.clone(): "yes"}});
    tenant.goal(json!("touch a"), "true", json!({"kubernetes": selector}));
    let run = tenant.spawn("run p.yaml");
    until("the goal", || {
        tenant.cli("status", 0).out.contains("running")
    });
    has(
        &tenant.until_reason("can't be scheduled")["reason"],
        &["didn't match Pod's node affinity/selector"],
    );
    has(&tenant.cli("status p", 0).out, &["can't be scheduled"]);
    tenant.upset("cut");
    tenant.kubectl(&format!("label node node {}=yes", tenant.namespace));
    let err = ended(run.wait_with_output().unwrap(), 0, "run").err;
    assert!(!err.contains("trying again"), "{err}");
}

#[test]
fn after_a_broken_connection_a_models_agent_keeps_what_it_had_done_and_a_script_starts_over() {
    let tenant = Tenant::alone();
    tenant.goal(resuming(), "true", json!({}));
    tenant.cli("submit p.yaml", 0);
    tenant.held("agent", "");
    tenant.upset("cut");
    tenant.accepted();
    assert_eq!(tenant.result("a"), "first\nsecond");

    tenant.cli("land p", 0);
    tenant.sh("git rm -q a");
    tenant.goal(
        in_pod(&format!("echo once >> a; {HOLD_POD}")),
        "grep once a",
        json!({}),
    );
    tenant.cli("submit p.yaml", 0);
    let first = tenant.held("agent", "");
    tenant.upset("cut");
    tenant.let_go(&tenant.held("agent", &first));
    tenant.cli("wait p", 0);
    assert_eq!(tenant.result("a"), "once");
}

#[test]
fn a_gate_on_a_lost_node_is_run_again() {
    let tenant = Tenant::alone();
    tenant.goal(json!("touch a"), HOLD_POD, json!({}));
    tenant.cli("submit p.yaml", 0);
    let first = tenant.held("gate", "");
    tenant.upset("freeze");
    let noticed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        tenant.until_reason("can't be scheduled")
    }));
    tenant.upset("thaw");
    assert!(noticed.is_ok());
    tenant.let_go(&tenant.held("gate", &first));
    tenant.accepted();
    has(
        &tenant.cli("logs p a", 0).out,
        &["the pod's node stopped answering"],
    );
}

#[test]
fn after_a_kill_the_next_daemon_removes_its_own_jobs_and_no_others_and_pays_no_agent_twice() {
    let tenant = Tenant::new("open");
    let mut neighbour = Repo::new();
    neighbour.env.extend(
        tenant
            .env
            .clone()
            .into_iter()
            .filter(|(name, _)| name.starts_with("GATEWORK_")),
    );
    neighbour.set(
        "KUBECONFIG",
        &format!("{}/.kube/config", tenant.env["HOME"]),
    );
    neighbour.one_node("touch a", "sleep 600", "");
    neighbour.cli("submit p.yaml", 0);
    until("the neighbour's check", || {
        neighbour.cli("logs p a", 0).out.contains("sleep 600")
    });
    let jobs = || tenant.kubectl("get jobs -o jsonpath='{.items[*].metadata.uid}'");
    let theirs = jobs();

    tenant.goal(
        in_pod(&format!("echo started; {HOLD_POD}; touch a")),
        &format!("test -e a || exit; {HOLD_POD}"),
        json!({}),
    );
    tenant.cli("submit p.yaml", 0);
    let agent = tenant.held("agent", "");
    tenant.kill_daemon();
    tenant.let_go(&agent);
    until("the agent to end", || tenant.survivors().is_empty());
    tenant.cli("status p", 0);
    let first = tenant.held("gate", "");
    tenant.kill_daemon();
    tenant.cli("status p", 0);
    tenant.let_go(&tenant.held("gate", &first));
    tenant.accepted();
    assert_eq!(tenant.cli("logs p a", 0).out.matches("started").count(), 1);
    until("only the neighbour's Job to be left", || jobs() == theirs);
    assert_eq!(neighbour.status("p"), "running: a verifying");
}

#[test]
fn the_jobs_of_a_killed_daemon_go_even_if_their_goal_does_not_go_on() {
    let mut tenant = Tenant::new("open");
    tenant.goal(json!("touch a"), HOLD_POD, json!({}));
    tenant.cli("submit p.yaml", 0);
    tenant.held("gate", "");
    tenant.kill_daemon();
    tenant.repo.set("LANG", "another");
    assert_eq!(tenant.json("status p", 0)["cause"], "client");
    tenant.assert_no_jobs();
}
