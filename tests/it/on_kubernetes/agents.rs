//! Agents in pods.

use std::net::TcpStream;
use std::os::unix::net::UnixListener;

use serde_json::json;

use super::{Tenant, admin_config, in_pod, resuming};
use crate::harness::*;
use crate::model::Reply::Done;
use crate::model::run;

#[test]
fn the_work_and_its_papers_come_back_whole_and_the_agent_has_the_board_and_nothing_more() {
    let mut tenant = Tenant::new("sealed");
    tenant.repo.set("OF_THE_HOST", "hunter2");
    tenant.commit("mkdir a; echo old > a/gone; echo made > .gitignore");
    tenant.cli("memory add --problem zebras --solution stripes", 0);
    let script = r#"set -e
        grep -q 'Do it' && test -e made -a -e ~/made -a "$(git log --format=%s | wc -l)" -ge 1
        rm a/gone; printf '\0\r\n' > "a/odd name"; echo 'echo hi' > a/run; chmod +x a/run; ln -s run a/link
        mkdir a/shut; echo in > a/shut/file; chmod 555 a/shut
        gatework board decide style rest
        for n in 1 2 3; do gatework board lock turn -- sh -c 'mkdir /tmp/turn; sleep 0.2; rmdir /tmp/turn' & done; wait
        seq 20000 | gatework board draft put long; gatework board draft get long | tail -n 1 > a/seen
        gatework memory search zebras | grep -o stripes >> a/seen
        GATEWORK_TOKEN=another gatework board show 2> /dev/null || echo refused >> a/seen
        env | grep -e hunter2 -e SUBMITTER >> a/seen || test ! -e /var/run/secrets
        echo '{"summary": "Wrote it"}' > $GATEWORK_HANDOFF; echo '{"usd": 0.25}' > $GATEWORK_USAGE"#;
    let node = with(
        making("a", "maker"),
        json!({"task": "Do it.", "attempts": 1, "decides": "style", "setup": "touch made ~/made"}),
    );
    tenant.commit_json(&json!({"sandbox": {"memory": "512MiB"}, "agents": {"maker": in_pod(script)}, "nodes": {"a": node}}));
    let ran = tenant
        .command(BINARY)
        .args(["run", "p.yaml"])
        .output()
        .unwrap();
    ended(ran, 0, &tenant.cli("logs p a", 0).out);
    assert_eq!(tenant.result("a/seen"), "20000\nstripes\nrefused");
    assert_eq!(
        tenant.sh("git ls-tree -r gatework/p --format='%(objectmode) %(objectsize) %(path)' a"),
        "120000 3 a/link\n100644 3 a/odd name\n100755 8 a/run\n100644 22 a/seen\n100644 3 a/shut/file"
    );
    let node = &tenant.json("report p", 0)["nodes"][0];
    assert_eq!(
        (
            &node["handoff"]["summary"],
            &node["history"][0]["isolation"]
        ),
        (&json!("Wrote it"), &json!("container"))
    );
    assert_eq!(tenant.json("status p", 0)["usage"]["usd"], 0.25);
    assert_eq!(tenant.cli("board decision style", 0).out, "rest\n");
    tenant.assert_no_jobs();
    tenant.assert_clean();
}

#[test]
fn a_trial_sees_the_pods_present_files_and_a_process_left_running_holds_nothing_up() {
    let tenant = Tenant::new("open");
    let script = r#"set -e; sleep 3000 &
        try() { gatework try-gate > /tmp/said && echo passed || echo failed; }
        echo bad > a; first=$(try); echo good > a; second=$(try); touch stray; third=$(try)
        grep 'stray' /tmp/said; rm stray; echo $first $second $third >> a"#;
    let node = json!({"task": "Do it.", "attempts": 1, "timeout": "3m", "setup": "sleep 3000 &", "contract": {"checks": "grep good a"}});
    tenant.commit_json(&json!({"sandbox": {"memory": "256MiB"}, "agents": {"maker": in_pod(script)}, "nodes": {"a": with(making("a", "maker"), node)}}));
    tenant.run(0);
    assert_eq!(tenant.result("a"), "good\nfailed passed failed");
    tenant.assert_no_jobs();
}

#[test]
fn a_secret_reaches_only_the_agent_that_asks_and_is_masked_like_any_key() {
    let tenant = Tenant::new("open");
    let goal = |script: &str| {
        let secrets = json!({"NPM_TOKEN": "keys/npm", "OTHER": "keys"});
        let agent = with(in_pod(script), json!({"pass_env": "NPM_TOKEN"}));
        tenant.goal(
            agent,
            "test -z $NPM_TOKEN",
            json!({"kubernetes": {"secrets": secrets}}),
        );
    };
    let local = json!({"run": "touch a", "pass_env": "NPM_TOKEN"});
    tenant.goal(
        local,
        "true",
        json!({"kubernetes": {"secrets": {"NPM_TOKEN": "keys/npm"}}}),
    );
    has(
        &tenant.run(3)["reason"],
        &["NPM_TOKEN is not set", "`isolation: container`"],
    );
    goal("echo $NPM_TOKEN > a");
    has(&tenant.run(3)["reason"], &["secret", "keys", "not found"]);
    tenant.kubectl(
        "create secret generic keys --from-literal npm=hunter2-of-npm --from-literal OTHER=other",
    );
    has(&tenant.run(1)["reason"], &["NPM_TOKEN"]);
    goal("echo said $NPM_TOKEN; echo ${#NPM_TOKEN}$OTHER > a");
    tenant.run(0);
    assert_eq!(tenant.result("a"), "14");
    has(&tenant.cli("logs p a", 0).out, &["said $NPM_TOKEN"]);
    assert_eq!(tenant.sh("grep -rla hunter2-of-npm .git ~ || :"), "");
}

#[test]
fn a_program_that_fetches_the_token_has_the_submitters_variables_and_the_agent_does_not() {
    let mut tenant = Tenant::new("open");
    let file = format!("{}/.kube/config", tenant.env["HOME"]);
    let mut config: serde_json::Value =
        serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    tenant.repo.set(
        "LOGIN",
        config["users"][0]["user"]["token"].as_str().unwrap(),
    );
    let print = r#"printf '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "%s"}}' "$LOGIN""#;
    config["users"][0]["user"] = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", print]}});
    std::fs::write(file, config.to_string()).unwrap();
    tenant.goal(in_pod("env | grep -c LOGIN > a; :"), "grep 0 a", json!({}));
    tenant.run(0);
    assert_eq!(tenant.sh(r#"grep -rlaF "$LOGIN" .git ~ || :"#), "");
    tenant.repo.set("LOGIN", "expired");
    has(&tenant.cli("gate p.yaml", 3).err, &["refused the login"]);
}

#[test]
fn a_failure_and_a_time_out_use_an_attempt_and_the_next_goes_on_with_the_work() {
    let tenant = Tenant::new("open");
    let script = "echo $GATEWORK_ATTEMPT >> a; case $GATEWORK_ATTEMPT in 1) exit 5;; 2) trap 'echo asked >> a' TERM; while :; do sleep 1; done;; esac";
    let node = with(
        making("a", "maker"),
        json!({"task": "Do it.", "timeout": "30s"}),
    );
    tenant.commit_json(&json!({"sandbox": {"memory": "256MiB"}, "agents": {"maker": in_pod(script)}, "nodes": {"a": node}}));
    assert_eq!(tenant.run(0)["nodes"]["a"]["attempts"], 3);
    assert_eq!(tenant.result("a"), "1\n2\nasked\n3");
    has(
        &tenant.cli("report p a", 0).out,
        &["exited with 5", "timed out"],
    );
    tenant.assert_no_jobs();
}

#[test]
fn a_daemon_that_stops_keeps_the_half_done_work() {
    let tenant = Tenant::new("open");
    tenant.goal(resuming(), "true", json!({}));
    tenant.cli("submit p.yaml", 0);
    tenant.held("agent", "");
    tenant.cli("daemon stop", 0);
    assert_eq!(tenant.kubectl("get jobs -o name"), "");
    tenant.accepted();
    assert_eq!(tenant.result("a"), "first\nsecond");
}

/// The pods' one way out leads to a socket, and this joins that to the scripted model on loopback.
#[test]
fn claude_code_and_codex_are_lent_to_a_pod_and_use_the_board_from_it() {
    const URL: &str = "http://10.88.0.1:8080";
    let Tenant {
        repo,
        namespace,
        _share,
    } = Tenant::new("sealed");
    let (repo, model) = crate::adapters::user(repo, &[]);
    let mut tenant = Tenant {
        repo,
        namespace,
        _share,
    };
    let (socket, address) = (
        admin_config().with_file_name("model.sock"),
        model.url["http://".len()..].to_string(),
    );
    let _ = std::fs::remove_file(&socket);
    let listener = UnixListener::bind(socket).unwrap();
    std::thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let mut far = TcpStream::connect(&address).unwrap();
            let (mut its_near, mut its_far) = (near.try_clone().unwrap(), far.try_clone().unwrap());
            std::thread::spawn(move || {
                (
                    std::io::copy(&mut its_near, &mut its_far),
                    its_far.shutdown(std::net::Shutdown::Write),
                )
            });
            std::thread::spawn(move || {
                (
                    std::io::copy(&mut far, &mut near),
                    near.shutdown(std::net::Shutdown::Write),
                )
            });
        }
    });
    tenant.repo.set("ANTHROPIC_BASE_URL", URL);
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
            Vec::from_iter(settings.iter().flat_map(|it| ["-c", it])),
        ),
    ] {
        model.script(&[run("echo bad > a"), Done, run("echo good > a"), Done]);
        let node = with(
            making("a", "maker"),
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
        ended(ran, 0, &tenant.cli(&format!("logs {program} a"), 0).out);
        let goal = tenant.json(&format!("status {program}"), 0);
        assert_eq!(
            (
                &goal["nodes"]["a"]["attempts"],
                &goal["usage"]["output_tokens"]
            ),
            (&json!(2), &json!(4 * crate::model::OUTPUT))
        );
        has(
            model.requests().last().unwrap(),
            &["mcp__gatework", "What failed"],
        );
    }
    tenant.assert_no_jobs();
}
