//! What a cluster does to work under way. None of it may use an attempt.

use serde_json::json;

use super::{HOLD_POD, Tenant, in_pod, resuming_agent};
use crate::harness::*;

#[test]
fn a_pod_that_is_deleted_in_mid_gate_is_no_failure() {
    let tenant = Tenant::new("sealed");
    tenant.commit_goal(json!("touch a"), HOLD_POD, json!({}));
    tenant.cli("submit p.yaml", 0);
    let first = tenant.wait_for_held_pod("gate", "");
    tenant.kubectl(&format!("delete pod {first} --wait=false"));
    let second = tenant.wait_for_held_pod("gate", &first);
    tenant.kubectl("delete jobs --all --wait=false");
    tenant.release_pod(&tenant.wait_for_held_pod("gate", &second));
    tenant.wait_until_accepted();
    assert_eq!(
        tenant
            .cli("logs p a", 0)
            .out
            .matches("the pod was deleted")
            .count(),
        2
    );
    assert_eq!(tenant.take_calls(), "maker");
    assert_eq!(
        tenant.json("report p a", 0)["nodes"][0]["gate"]["earlier_failures"],
        json!([])
    );
    tenant.assert_no_jobs();
}

#[test]
fn an_evicted_agent_starts_again_in_another_pod() {
    let tenant = Tenant::new("sealed");
    tenant.commit_goal(
        in_pod(&format!("{HOLD_POD}; touch a")),
        "test -e a",
        json!({}),
    );
    tenant.cli("submit p.yaml", 0);
    let first = tenant.wait_for_held_pod("agent", "");
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": first}});
    tenant.kubectl(&format!(
        "create --raw /api/v1/namespaces/{}/pods/{first}/eviction -f - << END\n{eviction}\nEND",
        tenant.namespace
    ));
    tenant.release_pod(&tenant.wait_for_held_pod("agent", &first));
    tenant.wait_until_accepted();
    assert_contains(&tenant.cli("logs p a", 0).out, &["the pod was evicted"]);
    tenant.assert_no_jobs();
}

#[test]
fn a_quota_is_waited_out() {
    for limit in ["pods", "count/jobs.batch"] {
        let tenant = Tenant::new("sealed");
        tenant.kubectl(&format!("create quota none --hard {limit}=0"));
        wait_until("the quota to count", || {
            tenant
                .kubectl("get quota none -o jsonpath={.status.used}")
                .contains('0')
        });
        tenant.commit_goal(json!("touch a"), "true", json!({}));
        tenant.cli("submit p.yaml", 0);
        let goal = tenant.wait_for_reason("exceeded quota");
        assert_eq!(goal["state"], "running");
        assert_eq!(goal["cause"], "environment");
        // Through a pause, and the next try.
        for _ in 0..12 {
            std::thread::sleep(std::time::Duration::from_millis(500));
            assert_contains(&tenant.json("status p", 0)["reason"], &["exceeded quota"]);
        }
        tenant.kubectl("delete quota none");
        tenant.wait_until_accepted();
    }
}

#[test]
fn an_image_that_cannot_be_pulled_is_tried_again_until_the_patience_is_over() {
    let tenant = Tenant::new("sealed");
    tenant.commit_goal(
        json!("touch a"),
        "true",
        json!({"image": "localhost:1/missing:1", "kubernetes": {"patience": "6s"}}),
    );
    let ran = tenant.cli("run p.yaml", 3);
    assert_contains(
        &ran.err,
        &[
            "can't pull the image localhost:1/missing:1",
            "trying again in 2s",
            "trying again in 4s",
        ],
    );
    let goal = tenant.json("status p", 0);
    assert_contains(&goal["reason"], &["can't pull", "`patience`"]);
    assert_eq!(states_of(&goal), "error: a error");
    assert_eq!(goal["nodes"]["a"]["attempts"], 0);
    assert_eq!(tenant.take_calls(), "");
    tenant.assert_no_jobs();
}

#[test]
fn what_only_a_person_can_fix_is_an_error_at_once() {
    let tenant = Tenant::new("sealed");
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
        tenant.commit_goal(json!("touch a"), "true", json!({"kubernetes": placement}));
        assert_contains(&tenant.run(3)["reason"], &[said]);
    }
    assert_eq!(tenant.take_calls(), "");
    tenant.assert_no_jobs();
}

#[test]
fn a_pod_with_no_node_is_waited_for_through_a_broken_connection() {
    let tenant = Tenant::alone();
    let selector = json!({"node_selector": {tenant.namespace.clone(): "yes"}});
    tenant.commit_goal(json!("touch a"), "true", json!({"kubernetes": selector}));
    let run = tenant.spawn("run p.yaml");
    wait_until("the goal", || {
        tenant.cli("status", 0).out.contains("running")
    });
    assert_contains(
        &tenant.wait_for_reason("can't be scheduled")["reason"],
        &["didn't match Pod's node affinity/selector"],
    );
    assert_contains(&tenant.cli("status p", 0).out, &["can't be scheduled"]);
    tenant.disturb_cluster("cut");
    tenant.kubectl(&format!("label node node {}=yes", tenant.namespace));
    let err = expect_exit(run.wait_with_output().unwrap(), 0, "run").err;
    assert!(!err.contains("trying again"), "{err}");
}

#[test]
fn after_a_broken_connection_a_models_agent_keeps_what_it_had_done() {
    let tenant = Tenant::alone();
    tenant.commit_goal(resuming_agent(), "true", json!({}));
    tenant.cli("submit p.yaml", 0);
    tenant.wait_for_held_pod("agent", "");
    tenant.disturb_cluster("cut");
    tenant.wait_until_accepted();
    assert_eq!(tenant.goal_file("a"), "first\nsecond");
}

#[test]
fn after_a_broken_connection_a_script_starts_over() {
    let tenant = Tenant::alone();
    tenant.commit_goal(
        in_pod(&format!("echo once >> a; {HOLD_POD}")),
        "grep once a",
        json!({}),
    );
    tenant.cli("submit p.yaml", 0);
    let first = tenant.wait_for_held_pod("agent", "");
    tenant.disturb_cluster("cut");
    tenant.release_pod(&tenant.wait_for_held_pod("agent", &first));
    tenant.cli("wait p", 0);
    assert_eq!(tenant.goal_file("a"), "once");
}

#[test]
fn a_gate_on_a_lost_node_is_run_again() {
    let tenant = Tenant::alone();
    tenant.commit_goal(json!("touch a"), HOLD_POD, json!({}));
    tenant.cli("submit p.yaml", 0);
    let first = tenant.wait_for_held_pod("gate", "");
    tenant.disturb_cluster("freeze");
    let noticed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        tenant.wait_for_reason("can't be scheduled")
    }));
    tenant.disturb_cluster("thaw");
    assert!(noticed.is_ok());
    tenant.release_pod(&tenant.wait_for_held_pod("gate", &first));
    tenant.wait_until_accepted();
    assert_contains(
        &tenant.cli("logs p a", 0).out,
        &["the pod's node stopped answering"],
    );
}

#[test]
fn after_a_kill_the_next_daemon_takes_over_only_its_own_jobs() {
    let tenant = Tenant::new("sealed");
    let mut neighbour = Repo::new();
    neighbour.env.extend(
        tenant
            .env
            .clone()
            .into_iter()
            .filter(|(name, _)| name.starts_with("GATEWORK_")),
    );
    neighbour.set_env(
        "KUBECONFIG",
        &format!("{}/.kube/config", tenant.env["HOME"]),
    );
    neighbour.commit_one_node("touch a", "sleep 600", "");
    neighbour.cli("submit p.yaml", 0);
    wait_until("the neighbour's check", || {
        neighbour.cli("logs p a", 0).out.contains("sleep 600")
    });
    let jobs = || tenant.kubectl("get jobs -o jsonpath='{.items[*].metadata.uid}'");
    let theirs = jobs();

    tenant.commit_goal(
        in_pod(&format!("echo started; {HOLD_POD}; touch a")),
        &format!("test -e a || exit; {HOLD_POD}"),
        json!({}),
    );
    tenant.cli("submit p.yaml", 0);
    let agent = tenant.wait_for_held_pod("agent", "");
    tenant.kill_daemon();
    tenant.release_pod(&agent);
    wait_until("the agent to end", || tenant.agent_processes().is_empty());
    tenant.cli("status p", 0);
    let first = tenant.wait_for_held_pod("gate", "");
    tenant.kill_daemon();
    tenant.cli("status p", 0);
    tenant.release_pod(&tenant.wait_for_held_pod("gate", &first));
    tenant.wait_until_accepted();
    assert_eq!(tenant.cli("logs p a", 0).out.matches("started").count(), 1);
    wait_until("only the neighbour's Job to be left", || jobs() == theirs);
    assert_eq!(neighbour.status("p"), "running: a verifying");
}

#[test]
fn the_jobs_of_a_killed_daemon_go_even_if_their_goal_does_not_go_on() {
    let mut tenant = Tenant::new("sealed");
    tenant.commit_goal(json!("touch a"), HOLD_POD, json!({}));
    tenant.cli("submit p.yaml", 0);
    tenant.wait_for_held_pod("gate", "");
    tenant.kill_daemon();
    tenant.repo.set_env("LANG", "another");
    assert_eq!(tenant.json("status p", 0)["cause"], "client");
    tenant.assert_no_jobs();
}
