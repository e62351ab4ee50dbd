//! Agents in pods.

use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixListener;

use serde_json::json;

use super::{Tenant, admin_config, in_pod, resuming_agent};
use crate::harness::scenarios::set_up_real_agents;
use crate::harness::scripted_model::Reply::Done;
use crate::harness::scripted_model::{OUTPUT_TOKENS, ScriptedModel, shell};
use crate::harness::*;

#[test]
fn an_agent_in_a_pod_does_a_whole_job_with_only_the_board() {
    let mut tenant = Tenant::new("sealed");
    tenant.repo.set_env("OF_THE_HOST", "hunter2");
    tenant.commit("mkdir a; echo old > a/gone; echo made > .gitignore");
    tenant.cli("memory add --problem zebras --solution stripes", 0);
    let script = r#"set -e
        grep -q 'Do it' && test -e made -a -e ~/made -a "$(git log --format=%s | wc -l)" -ge 1
        rm a/gone; printf '\0\r\n' > "a/odd name"; echo 'echo hi' > a/run; chmod +x a/run
        ln -s run a/link
        mkdir a/shut; echo in > a/shut/file; chmod 555 a/shut
        gatework board decide style rest
        for n in 1 2 3; do gatework board lock turn -- sh -c 'mkdir /tmp/turn; sleep 0.2; rmdir /tmp/turn' & done; wait
        seq 20000 | gatework board draft put long
        gatework board draft get long | tail -n 1 > a/seen
        gatework memory search zebras | grep -o stripes >> a/seen
        GATEWORK_TOKEN=another gatework board show 2> /dev/null || echo refused >> a/seen
        env | grep -e hunter2 -e SUBMITTER >> a/seen || test ! -e /var/run/secrets
        echo '{"summary": "Wrote it"}' > $GATEWORK_HANDOFF; echo '{"usd": 0.25}' > $GATEWORK_USAGE"#;
    let node = with_keys(
        node_making("a", "maker"),
        json!({"task": "Do it.", "attempts": 1, "decides": "style", "setup": "touch made ~/made"}),
    );
    tenant.commit_json(&json!({
        "sandbox": {"memory": "512MiB"},
        "agents": {"maker": in_pod(script)},
        "nodes": {"a": node},
    }));
    let ran = tenant
        .command(BINARY)
        .args(["run", "p.yaml"])
        .output()
        .unwrap();
    expect_exit(ran, 0, &tenant.cli("logs p a", 0).out);
    assert_eq!(tenant.goal_file("a/seen"), "20000\nstripes\nrefused");
    assert_eq!(
        tenant.sh("git ls-tree -r gatework/p --format='%(objectmode) %(objectsize) %(path)' a"),
        "120000 3 a/link\n100644 3 a/odd name\n100755 8 a/run\n100644 22 a/seen\n\
         100644 3 a/shut/file"
    );
    let node = &tenant.json("report p", 0)["nodes"][0];
    assert_eq!(node["handoff"]["summary"], "Wrote it");
    assert_eq!(node["history"][0]["isolation"], "container");
    assert_eq!(tenant.json("status p", 0)["usage"]["usd"], 0.25);
    assert_eq!(tenant.cli("board decision style", 0).out, "rest\n");
    tenant.assert_no_jobs();
    tenant.assert_clean();
}

#[test]
fn a_trial_gate_sees_the_pods_present_files_while_other_processes_run() {
    let tenant = Tenant::new("sealed");
    let script = r#"set -e; sleep 3000 &
        try() { gatework try-gate > /tmp/said && echo passed || echo failed; }
        echo bad > a; first=$(try); echo good > a; second=$(try); touch stray; third=$(try)
        grep 'stray' /tmp/said; rm stray; echo $first $second $third >> a"#;
    let node = json!({
        "task": "Do it.",
        "attempts": 1,
        "timeout": "3m",
        "setup": "sleep 3000 &",
        "contract": {"checks": "grep good a"},
    });
    tenant.commit_json(&json!({
        "sandbox": {"memory": "256MiB"},
        "agents": {"maker": in_pod(script)},
        "nodes": {"a": with_keys(node_making("a", "maker"), node)},
    }));
    tenant.run(0);
    assert_eq!(tenant.goal_file("a"), "good\nfailed passed failed");
    tenant.assert_no_jobs();
}

#[test]
fn a_secret_reaches_only_the_agent_that_asks_for_it() {
    let tenant = Tenant::new("sealed");
    let goal = |script: &str| {
        let secrets = json!({"NPM_TOKEN": "keys/npm", "OTHER": "keys"});
        let agent = with_keys(in_pod(script), json!({"pass_env": "NPM_TOKEN"}));
        tenant.commit_goal(
            agent,
            "test -z $NPM_TOKEN",
            json!({"kubernetes": {"secrets": secrets}}),
        );
    };
    let local = json!({"run": "touch a", "pass_env": "NPM_TOKEN"});
    tenant.commit_goal(
        local,
        "true",
        json!({"kubernetes": {"secrets": {"NPM_TOKEN": "keys/npm"}}}),
    );
    assert_contains(
        &tenant.run(3)["reason"],
        &["NPM_TOKEN is not set", "`isolation: container`"],
    );
    goal("echo $NPM_TOKEN > a");
    assert_contains(&tenant.run(3)["reason"], &["secret", "keys", "not found"]);
    tenant.kubectl(
        "create secret generic keys --from-literal npm=hunter2-of-npm --from-literal OTHER=other",
    );
    assert_contains(&tenant.run(1)["reason"], &["NPM_TOKEN"]);
    goal("echo said $NPM_TOKEN; echo ${#NPM_TOKEN}$OTHER > a");
    tenant.run(0);
    assert_eq!(tenant.goal_file("a"), "14");
    assert_contains(&tenant.cli("logs p a", 0).out, &["said $NPM_TOKEN"]);
    assert_eq!(tenant.sh("grep -rla hunter2-of-npm .git ~ || :"), "");
}

#[test]
fn only_the_program_that_fetches_the_token_has_the_submitters_variables() {
    let mut tenant = Tenant::new("sealed");
    let file = format!("{}/.kube/config", tenant.env["HOME"]);
    let mut config: serde_json::Value =
        serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    tenant.repo.set_env(
        "LOGIN",
        config["users"][0]["user"]["token"].as_str().unwrap(),
    );
    let print = concat!(
        r#"printf '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "#,
        r#""ExecCredential", "status": {"token": "%s"}}' "$LOGIN""#
    );
    config["users"][0]["user"] = json!({
        "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "sh",
            "args": ["-c", print],
        },
    });
    std::fs::write(file, config.to_string()).unwrap();
    tenant.commit_goal(in_pod("env | grep -c LOGIN > a; :"), "grep 0 a", json!({}));
    tenant.run(0);
    assert_eq!(tenant.sh(r#"grep -rlaF "$LOGIN" .git ~ || :"#), "");
    tenant.repo.set_env("LOGIN", "expired");
    assert_contains(&tenant.cli("gate p.yaml", 3).err, &["refused the login"]);
}

#[test]
fn the_attempt_after_a_failure_or_a_time_out_goes_on_with_the_work() {
    let tenant = Tenant::new("sealed");
    let script = "echo $GATEWORK_ATTEMPT >> a; case $GATEWORK_ATTEMPT in 1) exit 5;; \
        2) trap 'echo asked >> a' TERM; while :; do sleep 1; done;; esac";
    let node = with_keys(
        node_making("a", "maker"),
        json!({"task": "Do it.", "timeout": "30s"}),
    );
    tenant.commit_json(&json!({
        "sandbox": {"memory": "256MiB"},
        "agents": {"maker": in_pod(script)},
        "nodes": {"a": node},
    }));
    assert_eq!(tenant.run(0)["nodes"]["a"]["attempts"], 3);
    assert_eq!(tenant.goal_file("a"), "1\n2\nasked\n3");
    assert_contains(
        &tenant.cli("report p a", 0).out,
        &["exited with 5", "timed out"],
    );
    tenant.assert_no_jobs();
}

#[test]
fn a_daemon_that_stops_keeps_the_half_done_work() {
    let tenant = Tenant::new("sealed");
    tenant.commit_goal(resuming_agent(), "true", json!({}));
    tenant.cli("submit p.yaml", 0);
    tenant.wait_for_held_pod("agent", "");
    tenant.cli("daemon stop", 0);
    assert_eq!(tenant.kubectl("get jobs -o name"), "");
    tenant.wait_until_accepted();
    assert_eq!(tenant.goal_file("a"), "first\nsecond");
}

/// The pods' one way out leads to a socket. This joins that socket to the model on loopback.
fn connect_pods_to(model: &ScriptedModel) {
    let socket = admin_config().with_file_name("model.sock");
    let address = model.url["http://".len()..].to_string();
    let _ = std::fs::remove_file(&socket);
    let listener = UnixListener::bind(socket).unwrap();
    std::thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let mut far = TcpStream::connect(&address).unwrap();
            let mut near_reader = near.try_clone().unwrap();
            let mut far_writer = far.try_clone().unwrap();
            std::thread::spawn(move || {
                let _ = std::io::copy(&mut near_reader, &mut far_writer);
                let _ = far_writer.shutdown(Shutdown::Write);
            });
            std::thread::spawn(move || {
                let _ = std::io::copy(&mut far, &mut near);
                let _ = near.shutdown(Shutdown::Write);
            });
        }
    });
}

#[test]
fn the_real_agent_programs_work_in_a_pod() {
    const URL: &str = "http://10.88.0.1:8080";
    let mut tenant = Tenant::new("sealed");
    let model = set_up_real_agents(&mut tenant.repo, &[]);
    connect_pods_to(&model);
    tenant.repo.set_env("ANTHROPIC_BASE_URL", URL);
    tenant.repo.set_env("NO_PROXY", "127.0.0.1,10.88.0.1");
    tenant
        .repo
        .env
        .retain(|name, _| !name.ends_with("_API_KEY"));
    tenant.kubectl("create secret generic keys --from-literal key=dummy-key-of-the-cluster");
    let provider = format!(
        r#"model_providers.scripted={{name="scripted",base_url="{URL}/v1",env_key="OPENAI_API_KEY",wire_api="responses"}}"#
    );
    let settings = [
        "model_provider=scripted",
        "analytics.enabled=false",
        "features.plugins=false",
        "features.apps=false",
        &provider,
    ];
    for (program, args) in [
        ("claude", vec![]),
        (
            "codex",
            settings
                .iter()
                .flat_map(|it| ["-c", it])
                .collect::<Vec<_>>(),
        ),
    ] {
        model.script(&[shell("echo bad > a"), Done, shell("echo good > a"), Done]);
        let node = with_keys(
            node_making("a", "maker"),
            json!({"task": format!("Do it, {program}."), "contract": {"checks": "grep good a"}}),
        );
        let secrets = json!({"ANTHROPIC_API_KEY": "keys/key", "OPENAI_API_KEY": "keys/key"});
        tenant.commit_json(&json!({
            "sandbox": {"memory": "2GiB", "kubernetes": {"secrets": secrets}},
            "agents": {"maker": {"use": program, "isolation": "container", "args": args}},
            "nodes": {"a": node},
        }));
        let ran = tenant
            .command(BINARY)
            .args(["run", "p.yaml", "--id", program])
            .output()
            .unwrap();
        expect_exit(ran, 0, &tenant.cli(&format!("logs {program} a"), 0).out);
        let goal = tenant.json(&format!("status {program}"), 0);
        assert_eq!(goal["nodes"]["a"]["attempts"], 2);
        assert_eq!(goal["usage"]["output_tokens"], json!(4 * OUTPUT_TOKENS));
        assert_contains(
            model.requests().last().unwrap(),
            &["mcp__gatework", "What failed"],
        );
    }
    tenant.assert_no_jobs();
}
