//! Gates in pods.

use serde_json::{Value, json};

use super::{HOLD_POD, Tenant};
use crate::harness::*;

#[test]
fn a_gate_is_one_job_that_shows_only_the_sandboxs_settings() {
    let tenant = Tenant::new("sealed");
    tenant.kubectl("create serviceaccount checks");
    let placement = json!({
        "service_account": "checks", "node_selector": {
            "kubernetes.io/os": "linux",
        }, "tolerations": "gates",
        "pull_secrets": "login", "secrets": {"ANTHROPIC_API_KEY": "keys"}, "patience": "5m",
    });
    let check = format!(
        r#"test "$WORD" = hunter2 -a ! -e /var/run/secrets -a -z "$ANTHROPIC_API_KEY" || exit; {HOLD_POD}"#
    );
    // From the host, an agent could use the kubeconfig to get into its own gate.
    let agent = json!("ls -A ~/.kube > a; true");
    tenant.commit_goal(
        agent,
        &check,
        json!({"cpus": 0.5, "env": {"WORD": "hunter2"}, "kubernetes": placement}),
    );
    tenant.cli("submit p.yaml", 0);
    let pod = tenant.wait_for_held_pod("gate", "");
    let text = tenant.kubectl(&format!(
        "get job {} -o json",
        pod.rsplit_once('-').unwrap().0
    ));
    assert!(
        pod.starts_with("gatework-p-a-gate-")
            && !text.contains("hunter2")
            && !text.contains("keys"),
        "{text}"
    );
    let job: Value = serde_json::from_str(&text).unwrap();
    for (pointer, value) in [
        ("/backoffLimit", json!(0)),
        ("/activeDeadlineSeconds", json!((10 + 5 + 15) * 60)),
        ("/ttlSecondsAfterFinished", json!(60)),
        ("/template/spec/serviceAccountName", json!("checks")),
        (
            "/template/spec/nodeSelector",
            json!({"kubernetes.io/os": "linux"}),
        ),
        ("/template/spec/tolerations/0/key", json!("gates")),
        (
            "/template/spec/imagePullSecrets",
            json!([{"name": "login"}]),
        ),
        (
            "/template/spec/containers/0/resources/limits",
            json!({"cpu": "500m", "memory": "268435456"}),
        ),
        (
            "/template/spec/containers/0/resources/requests",
            json!({"cpu": "500m", "memory": "268435456"}),
        ),
    ] {
        assert_eq!(job["spec"].pointer(pointer), Some(&value), "{pointer}");
    }
    tenant.release_pod(&pod);
    let sandbox = tenant.wait_until_accepted();
    assert_eq!(sandbox["engine"], "kubernetes");
    assert_eq!(sandbox["image"], "gatework.test/work:1");
    assert_contains(&sandbox["image_id"], &["sha256:"]);
    assert_eq!(tenant.goal_file("a"), "");
    assert_eq!(tenant.run(0)["tally"]["gates"], 0);
    tenant.assert_no_jobs();
}

#[test]
fn a_shell_opens_in_a_pod() {
    let tenant = Tenant::new("sealed");
    tenant.commit_goal(
        json!("touch a"),
        "true",
        json!({"env": {"WORD": "hunter2"}}),
    );
    assert_eq!(
        tenant.sh("echo 'echo $WORD $PWD' | $GATEWORK gate p.yaml --shell"),
        "hunter2 /gatework/view"
    );
    tenant.assert_no_jobs();
}

#[test]
fn doctor_starts_a_pod() {
    let tenant = Tenant::new("sealed");
    assert_contains(
        &tenant.sh("$GATEWORK doctor || :"),
        &["a pod of gatework.test/work:1 starts"],
    );
    let missing = "! GATEWORK_KUBERNETES_IMAGE=localhost:1/missing:1 $GATEWORK doctor";
    assert_contains(
        &tenant.sh(missing),
        &["can't pull the image localhost:1/missing:1"],
    );
    tenant.assert_no_jobs();
}

#[test]
fn a_gate_counts_only_where_the_cluster_keeps_it_off_the_network() {
    let measured = |tenant: &Tenant| {
        tenant.commit_goal(json!("touch a"), "true", json!({}));
        let sandbox = tenant.json("gate p.yaml", 0)["sandbox"].clone();
        (
            sandbox["network_policy"].as_str().unwrap().to_string(),
            sandbox["unenforced"].clone(),
        )
    };
    let open = Tenant::new("open");
    open.commit_goal(json!("touch a"), "true", json!({"network": true}));
    open.run(0);
    open.commit_goal(json!("touch a"), "true", json!({}));
    let refusal = ["doesn't enforce the NetworkPolicy", "network: true"];
    assert_contains(&open.run(3)["reason"], &refusal);
    open.kubectl("delete networkpolicy gatework-gates");
    assert_contains(
        &open.cli("gate p.yaml", 3).err,
        &["has no NetworkPolicy", "network-policy.yaml"],
    );
    open.kubectl("create role maker --verb create --resource networkpolicies");
    open.kubectl(&format!(
        "create rolebinding maker --role maker --serviceaccount {}:gatework",
        open.namespace
    ));
    assert_contains(&open.cli("gate p.yaml", 3).err, &refusal);
    open.kubectl("get networkpolicy gatework-gates");
    drop(open);

    let sealed = Tenant::new("sealed");
    assert_eq!(measured(&sealed), ("enforced".into(), json!(["pids"])));
    let policy = |spec| {
        json!({
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": "other"},
            "spec": spec,
        })
    };
    let hole = |selector| {
        policy(json!({
            "podSelector": selector,
            "policyTypes": ["Egress"],
            "egress": [{"ports": [{"port": 53}]}],
        }))
    };
    sealed.apply(hole(json!({"matchLabels": {"app": "web"}})));
    assert_eq!(measured(&sealed).0, "enforced");
    sealed.kubectl("delete networkpolicy other");
    sealed.apply(hole(json!({})));
    assert_contains(
        &sealed.cli("gate p.yaml", 3).err,
        &["`other` lets gates reach the network"],
    );

    // Where no pod gets through, a gate that doesn't either shows nothing.
    sealed.kubectl("delete networkpolicy other");
    sealed.apply(policy(json!({
        "podSelector": {"matchLabels": {"app.kubernetes.io/managed-by": "gatework"}},
        "policyTypes": ["Ingress", "Egress"],
    })));
    sealed.cli("daemon stop", 0);
    assert_eq!(
        measured(&sealed),
        ("unknown".into(), json!(["pids", "network"]))
    );
}

#[test]
fn each_layer_is_made_once() {
    let tenant = Tenant::new("sealed");
    tenant.commit("echo left > deps; echo old > a");
    let prepare = json!({
        "run": "cp deps installed; cp deps ~/cache; grep -q eth0 /proc/net/route",
        "inputs": "deps",
    });
    let check = "cmp deps installed && cmp deps ~/cache && grep old built && \
        test a -nt built -a ! README.md -nt built";
    tenant.commit_goal(
        json!("echo new > a"),
        check,
        json!({"prepare": prepare, "warm": "cp a built"}),
    );
    let err = tenant.cli("run p.yaml", 0).err;
    assert_eq!(err.matches("prepare: ").count(), 1);
    assert_eq!(err.matches("warm: ").count(), 1);
    assert_eq!(
        tenant.wait_until_accepted()["layers"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    tenant.cli("land p", 0);
    assert_eq!(tenant.json("gc", 0)["layers"]["count"], 2);
    assert_eq!(tenant.sh("ls .git/gatework/layers"), "");
}

#[test]
fn nothing_can_be_installed_where_a_layer_would_lose_it() {
    let tenant = Tenant::new("sealed");
    tenant.commit_goal(json!("touch a"), "touch /open/x", json!({}));
    tenant.cli("gate p.yaml", 0);
    tenant.commit_goal(
        json!("touch a"),
        "true",
        json!({"prepare": "touch /open/x"}),
    );
    assert_contains(
        &tenant.cli("gate p.yaml", 3).err,
        &["Read-only file system"],
    );
}

/// Commits a goal whose check asks the service `web` for a word. `service` has more keys for it.
fn commit_service(tenant: &Tenant, service: Value) {
    let web = with_keys(
        json!({"image": "busybox:1.37", "env": {"WORD": "$(HOME) $$"}, "user": 999}),
        service,
    );
    let check = concat!(
        r#"python3 -c "import urllib.request as web; "#,
        r#"assert web.urlopen('http://localhost:8000/word').read() == b'999 \x24(HOME) "#,
        r#"\x24\x24\n'""#
    );
    tenant.commit_goal(json!("touch a"), check, json!({"services": {"web": web}}));
}

#[test]
fn a_service_is_a_sidecar() {
    let tenant = Tenant::new("sealed");
    commit_service(
        &tenant,
        json!({
            "run": r#"echo "$(id -u) $WORD" > /dev/shm/word; sleep 2; httpd -f -p 8000 -h /dev/shm"#,
            "ready": "nc localhost 8000 < /dev/null",
        }),
    );
    tenant.run(0);
    assert_contains(
        &tenant.wait_until_accepted()["services"]["web"],
        &["sha256:"],
    );
    assert_eq!(tenant.take_calls(), "maker");
    tenant.assert_no_jobs();
}

#[test]
fn a_service_that_fails_says_how() {
    let tenant = Tenant::new("sealed");
    commit_service(
        &tenant,
        json!({
            "run": r#"echo "$(id -u) $WORD" > /dev/shm/word; sleep 2; httpd -f -p 8000 -h /dev/shm"#,
            "ready": "nc localhost 8000 < /dev/null",
        }),
    );
    tenant.run(0);
    commit_service(
        &tenant,
        json!({"run": "echo no disk; exit 7", "ready": "false"}),
    );
    assert_contains(
        &tenant.run(3)["reason"],
        &["service `web`", "exited with 7", "no disk"],
    );
    commit_service(
        &tenant,
        json!({"run": "sleep 600", "ready": "false", "timeout": "2s"}),
    );
    assert_contains(&tenant.run(3)["reason"], &["`false` didn't pass within 2s"]);
    assert_eq!(tenant.take_calls(), "maker");
    tenant.assert_no_jobs();
}

#[test]
fn as_many_gates_run_at_once_as_the_goals_concurrency_whatever_the_cores() {
    let tenant = Tenant::new("sealed");
    let count = std::thread::available_parallelism().unwrap().get().max(4) + 2;
    let nodes = Value::from_iter((0..count).map(|n| {
        (
            format!("n{n}"),
            with_keys(
                node_making(&format!("n{n}"), "maker"),
                json!({"inputs": [], "contract": {"checks": "sleep 600"}}),
            ),
        )
    }));
    let sandbox = json!({"memory": "64MiB", "cpus": 0.05});
    tenant.commit_with_agents(
        json!({"maker": "touch $GATEWORK_NODE"}),
        json!({"concurrency": count, "sandbox": sandbox, "nodes": nodes}),
    );
    tenant.cli("submit p.yaml", 0);
    wait_until("every gate", || {
        tenant
            .kubectl("get jobs -l app.kubernetes.io/component=gate -o name")
            .lines()
            .count()
            == count
    });
    tenant.cli("cancel p", 0);
    tenant.assert_no_jobs();
}

#[test]
fn a_daemon_in_a_pod_uses_its_own_account() {
    let tenant = Tenant::new("sealed");
    let security = json!({
        "runAsUser": 1000,
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let container = json!({
        "name": "daemon", "image": "gatework.test/work:1", "command": [
            "sleep",
            "600",
        ], "securityContext": security,
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    });
    let spec = json!({
        "serviceAccountName": "gatework",
        "terminationGracePeriodSeconds": 0,
        "containers": [container],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    });
    tenant.apply(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "daemon"}, "spec": spec}),
    );
    tenant.kubectl("wait --for condition=Ready --timeout 90s pod/daemon");
    tenant.commit_goal(
        super::in_pod("touch a"),
        "test -e a",
        json!({"engine": "kubernetes", "image": "gatework.test/work:1"}),
    );
    tenant.kubectl(
        "exec -i daemon -- sh -c 'cat > /tmp/gatework; chmod +x /tmp/gatework' < $GATEWORK",
    );
    let run = "export HOME=/tmp HF_HUB_OFFLINE=1; mkdir ~/repo; cd ~/repo; cat > p.yaml; \
               git init -q; git add .; \
        git -c user.name=t -c user.email=t@t commit -qm t; ../gatework run p.yaml --json";
    let goal = tenant.kubectl(&format!("exec -i daemon -- sh -ec '{run}' < p.yaml"));
    assert_eq!(
        states_of(&serde_json::from_str(&goal).unwrap()),
        "accepted: a accepted"
    );
    tenant.kubectl("delete pod daemon");
}

#[test]
fn a_moved_tag_keeps_a_goal_from_landing_until_its_gate_has_run_again() {
    let tenant = Tenant::alone();
    let tag = format!("gatework.test/{}:1", tenant.namespace);
    tenant.disturb_cluster(&format!("tag gatework.test/work:1 {tag}"));
    tenant.commit_goal(
        json!("touch a"),
        "test -e /usr/bin/python3",
        json!({"image": tag}),
    );
    tenant.run(0);
    assert_eq!(tenant.run(0)["tally"]["gates"], 0);

    tenant.disturb_cluster(&format!("tag docker.io/library/busybox:1.37 {tag}"));
    assert_contains(
        &tenant.cli("land p", 1).err,
        &["is stale", "its image was replaced"],
    );
    assert_contains(
        &tenant.cli("land p --refresh", 1).err,
        &["needs an agent", "test -e"],
    );
    tenant.assert_no_jobs();
}
