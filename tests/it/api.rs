//! The socket, as a script would use it.

use std::io::{BufRead, BufReader};

use serde_json::Value;

use crate::harness::*;

#[test]
fn a_goal_submitted_over_the_socket_gets_the_daemons_environment() {
    let mut repo = Repo::new();
    repo.one_node("echo $TOKEN | tr a-z A-Z > a", "true", "");
    repo.set("TOKEN", "the-daemons");
    repo.cli("status", 0);
    assert_eq!(
        repo.sh(&format!(
            "stat -c %a {0} $(dirname {0}) | xargs",
            repo.daemon()["socket"]
        )),
        "600 700"
    );
    assert_eq!(
        repo.http("POST /v1/goals", r#"{"pipeline": "./p.yaml"}"#).1["id"],
        "p"
    );
    repo.set("TOKEN", "a-waiters");
    repo.cli("wait p", 0);
    assert_eq!(repo.result("a"), "THE-DAEMONS");
}

#[test]
fn a_bad_request_gets_its_status_and_the_reason() {
    let repo = Repo::new();
    repo.one_node("touch a", "true", "neds: a");
    repo.cli("status", 0);
    let huge = " ".repeat(5 << 20);
    for (head, body, status, words) in [
        (
            "POST /v1/goals",
            r#"{"pipeline": "p.yaml"}"#,
            400,
            "p.yaml:6:5: unknown key `neds`",
        ),
        (
            "POST /v1/goals",
            r#"{"pipeline": "gone.yaml"}"#,
            400,
            "no such file",
        ),
        (
            "POST /v1/goals",
            r#"{"pipline": "p.yaml"}"#,
            400,
            "unknown field `pipline`",
        ),
        ("POST /v1/goals", "{", 400, "bad request body"),
        (
            "POST /v1/goals",
            r#"{"pipeline": "p.yaml", "worktree": "/"}"#,
            400,
            "not a work tree of this repository",
        ),
        ("POST /v1/goals", &huge, 413, "4 MiB at most"),
        ("GET /v1/goals/..%2Fx", "", 404, "no goal"),
        ("GET /v2", "", 404, "no such route"),
        (
            "GET /v1/goals\nGatework-Version: 0.0.1",
            "",
            409,
            "this client is 0.0.1: run `gatework daemon stop`",
        ),
    ] {
        let reply = repo.http(head, body);
        assert_eq!(reply.0, status, "{head}");
        has(&reply.1["reason"], &[words]);
    }
    assert_eq!(
        repo.http("POST /v1/daemon/stop\nGatework-Version: 0.0.1", "")
            .0,
        200
    );
}

#[test]
fn the_event_stream_resumes_after_any_event_and_across_a_restart() {
    let repo = Repo::new();
    repo.one_node("touch a", "true", "");
    repo.run(0);
    let events = |head: &str| {
        let lines = BufReader::new(repo.send(head, ""))
            .lines()
            .map(Result::unwrap);
        let mut events = Vec::new();
        for event in lines
            .filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok())
        {
            events.push(
                format!("{} {} {}", event["id"], event["kind"], event["state"]).replace('"', ""),
            );
            if event["kind"] == "goal" && event["state"] == "accepted" {
                break;
            }
        }
        events
    };
    let all = events("GET /v1/events?goal=p");
    assert_eq!(
        all,
        [
            "1 node waiting",
            "2 goal running",
            "3 node running",
            "4 node verifying",
            "5 node accepted",
            "6 goal accepted"
        ]
    );
    repo.kill_daemon();
    repo.cli("status", 0);
    assert_eq!(events("GET /v1/events\nLast-Event-ID: 3"), all[3..]);
}

#[test]
fn the_openapi_document_is_whole_and_each_of_its_routes_answers() {
    let repo = Repo::new();
    repo.one_node("touch a", "true", "");
    let goal = repo.run(0);
    let document = repo.http("GET /v1/openapi.json", "").1;
    let schemas = &document["components"]["schemas"];
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        assert!(
            schemas.get(reference.split('"').next().unwrap()).is_some(),
            "{reference:.40}"
        );
    }
    assert!(
        goal.as_object()
            .unwrap()
            .keys()
            .all(|key| schemas["Goal"]["properties"].get(key).is_some())
    );
    for (path, methods) in document["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(path, _)| !path.ends_with("stop") && !path.ends_with("events"))
    {
        for method in methods.as_object().unwrap().keys() {
            let status = repo
                .http(
                    &format!("{} {}", method.to_uppercase(), path.replace("{id}", "p")),
                    "",
                )
                .0;
            let is_for_agents = path == "/v1/memory";
            let expected: &[u16] = if is_for_agents {
                &[404]
            } else {
                &[200, 400, 409]
            };
            assert!(expected.contains(&status), "{method} {path}: {status}");
        }
    }
}
