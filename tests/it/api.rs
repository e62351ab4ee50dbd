//! The socket, as a script would use it.

use crate::harness::*;

/// Returns each event as "ID KIND STATE", up to the acceptance of the goal.
fn events_until_accepted(repo: &Repo, head: &str) -> Vec<String> {
    let mut stream = EventStream::open(repo, head);
    let mut events = Vec::new();
    loop {
        let event = stream.wait_for(|_| true);
        events
            .push(format!("{} {} {}", event["id"], event["kind"], event["state"]).replace('"', ""));
        if event["kind"] == "goal" && event["state"] == "accepted" {
            return events;
        }
    }
}

const EVENTS_OF_A_RUN: [&str; 6] = [
    "1 node waiting",
    "2 goal running",
    "3 node running",
    "4 node verifying",
    "5 node accepted",
    "6 goal accepted",
];

#[test]
fn only_its_user_can_reach_the_socket() {
    let repo = Repo::new();
    repo.start_daemon();
    assert_eq!(
        repo.sh(&format!(
            "stat -c %a {0} $(dirname {0}) | xargs",
            repo.daemon_status()["socket"]
        )),
        "600 700"
    );
}

#[test]
fn a_goal_submitted_over_the_socket_gets_the_daemons_environment() {
    let mut repo = Repo::new();
    repo.commit_one_node("echo $TOKEN | tr a-z A-Z > a", "true", "");
    repo.set_env("TOKEN", "the-daemons");
    repo.start_daemon();
    assert_eq!(
        repo.http("POST /v1/goals", r#"{"pipeline": "./p.yaml"}"#)
            .body["id"],
        "p"
    );
    repo.set_env("TOKEN", "a-waiters");
    repo.cli("wait p", 0);
    assert_eq!(repo.goal_file("a"), "THE-DAEMONS");
}

#[test]
fn a_bad_request_gets_its_status_with_the_reason() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "true", "neds: a");
    repo.start_daemon();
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
        assert_eq!(reply.status, status, "{head}");
        assert_contains(&reply.body["reason"], &[words]);
    }
}

#[test]
fn a_client_of_another_version_may_stop_the_daemon() {
    let repo = Repo::new();
    repo.start_daemon();
    assert_eq!(
        repo.http("POST /v1/daemon/stop\nGatework-Version: 0.0.1", "")
            .status,
        200
    );
}

#[test]
fn the_event_stream_has_every_step_of_a_run() {
    let repo = Repo::with_accepted_goal();
    assert_eq!(
        events_until_accepted(&repo, "GET /v1/events?goal=p"),
        EVENTS_OF_A_RUN
    );
}

#[test]
fn the_event_stream_resumes_across_a_restart() {
    let repo = Repo::with_accepted_goal();
    repo.kill_daemon();
    repo.start_daemon();
    let resumed = events_until_accepted(&repo, "GET /v1/events\nLast-Event-ID: 3");
    assert_eq!(resumed, EVENTS_OF_A_RUN[3..]);
}

#[test]
fn the_openapi_document_defines_every_schema_that_it_names() {
    let repo = Repo::new();
    repo.start_daemon();
    let document = repo.http("GET /v1/openapi.json", "").body;
    let schemas = &document["components"]["schemas"];
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        assert!(
            schemas.get(reference.split('"').next().unwrap()).is_some(),
            "{reference:.40}"
        );
    }
}

#[test]
fn the_openapi_document_describes_every_field_of_a_goal() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "true", "");
    let goal = repo.run(0);
    let document = repo.http("GET /v1/openapi.json", "").body;
    let schemas = &document["components"]["schemas"];
    for key in goal.as_object().unwrap().keys() {
        assert!(schemas["Goal"]["properties"].get(key).is_some(), "{key}");
    }
}

#[test]
fn every_route_of_the_openapi_document_answers() {
    let repo = Repo::with_accepted_goal();
    let document = repo.http("GET /v1/openapi.json", "").body;
    for (path, methods) in document["paths"].as_object().unwrap() {
        // One of these would end the daemon, and the other would never end.
        if path.ends_with("stop") || path.ends_with("events") {
            continue;
        }
        for method in methods.as_object().unwrap().keys() {
            let status = repo
                .http(
                    &format!("{} {}", method.to_uppercase(), path.replace("{id}", "p")),
                    "",
                )
                .status;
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
