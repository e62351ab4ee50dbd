//! What is GitHub's own: its routes, pages, conditional requests, rate limits and logs.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::github_mock::{LABELLED, OnGitHub, TOKEN, user};
use super::http::{reply, serve};
use super::{agent_does, text};
use crate::harness::{assert_contains, installed_path, project_file};

fn states_of_head(shop: &OnGitHub) -> Vec<Value> {
    let route = format!("statuses/{}", text(&shop.pull()["head"]["sha"]));
    shop.mock()
        .list(&route)
        .iter()
        .map(|status| status["state"].clone())
        .collect()
}

fn review(shop: &OnGitHub, login: &str, state: &str) -> Value {
    let pull = shop.pull();
    let review = json!({"user": user(login), "state": state, "body": format!("by-{login}"), "commit_id": pull["head"]["sha"]});
    shop.mock()
        .add(&format!("pulls/{}/reviews", pull["number"]), review)
}

/// Has a job of GitHub Actions fail, with its log on another server. Returns the headers that this server gets.
fn fail_a_job(shop: &OnGitHub) -> Arc<Mutex<String>> {
    let headers = Arc::new(Mutex::new(String::new()));
    let shared = headers.clone();
    let host = serve(move |request| {
        *shared.lock().unwrap() = format!("{:?}", request.headers);
        let noise = "cleaning up\n".repeat(500);
        reply(
            200,
            &[],
            &format!("first-line\n{noise}lint-says {TOKEN}\n##[error]exit code 1\n{noise}"),
        )
    });
    let route = format!("commits/{}/check-runs", text(&shop.pull()["head"]["sha"]));
    let output = json!({"title": null, "summary": null, "text": null});
    let mut mock = shop.mock();
    mock.log_address = format!("http://{host}/log");
    mock.add(&route, json!({"name": "lint", "conclusion": "failure", "output": output, "app": {"slug": "github-actions"}}));
    headers
}

/// Returns the routes that were checked, and the mistakes in them.
fn check_against_description(shop: &OnGitHub) -> (BTreeSet<String>, String) {
    let mut routes = BTreeSet::new();
    let mut exchanges = Vec::new();
    for exchange in shop
        .mock()
        .exchanges
        .iter()
        .filter(|exchange| exchange.status < 303)
    {
        let request = &exchange.request;
        let Some(target) = request.target.strip_prefix("/api/v3") else {
            continue;
        };
        let names = target.split('?').next().unwrap().split('/').skip(4);
        let names: Vec<&str> = names
            .filter(|name| !name.contains(|c: char| c.is_ascii_digit()))
            .collect();
        routes.insert(format!("{} {}", request.method, names.join("/")));
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        exchanges.push(json!({"method": request.method, "target": target, "request": body, "reply": exchange.reply}));
    }
    // The check must be able to fail.
    exchanges.push(json!({"method": "GET", "target": "/repos/a/b?size=1", "request": null, "reply": {"default_branch": 1}}));
    std::fs::write(shop.scratch.join("exchanges"), json!(exchanges).to_string()).unwrap();
    let mistakes = shop.sh(&format!(
        "PYTHONPATH={} {} {} $S/exchanges",
        installed_path(""),
        installed_path("bin/python3"),
        project_file("tests/agents/check_github.py").display()
    ));
    let (planted, real): (Vec<&str>, Vec<&str>) = mistakes
        .lines()
        .partition(|line| line.contains("/repos/a/b"));
    assert_eq!(planted.len(), 2, "{mistakes}");
    (routes, real.join("\n"))
}

#[test]
fn an_issue_goes_all_the_way_to_its_merge_on_routes_that_github_describes() {
    let shop = OnGitHub::new();
    assert_contains(
        &shop.cli("doctor", 0).out,
        &[
            "ada/shop on 127.0.0.1",
            "(GitHub), with the token from GITHUB_TOKEN",
        ],
    );
    agent_does(&shop, "echo $GATEWORK_ATTEMPT > guarded");
    for _ in 0..2 {
        shop.labelled_issue("stranger", "Labelled by a template.");
    }
    let number = shop.labelled_issue("ada", "later-body");
    let edit = |time: &str, text: &str| json!({"editedAt": time, "deletedAt": null, "diff": text});
    let edits = [
        edit("2026-01-01T13:00:00Z", "later-body"),
        edit("2026-01-01T11:00:00Z", "as-labelled"),
        edit("2026-01-01T10:00:00Z", "first-body"),
    ];
    shop.mock().edited_issue = json!({"body": "later-body", "includesCreatedEdit": true, "userContentEdits": {"totalCount": 3, "nodes": edits}});
    let renamed = json!({"event": "renamed", "actor": user("stranger"), "created_at": LABELLED, "rename": {"from": "As labelled", "to": "Totals are wrong"}});
    shop.mock().add(&format!("issues/{number}/events"), renamed);
    shop.cli("serve --once", 0);
    assert_eq!(shop.take_calls(), "work");
    assert_contains(&shop.brief("work", 1), &["As labelled\n\nas-labelled"]);
    assert_eq!(
        (shop.pull()["draft"].clone(), states_of_head(&shop)),
        (json!(true), vec![json!("pending")])
    );

    review(&shop, "stranger", "APPROVED");
    review(&shop, "ada", "DISMISSED");
    let asked = review(&shop, "ada", "CHANGES_REQUESTED");
    let comment = json!({"user": user("ada"), "path": "guarded", "body": "round-half-up", "line": 1, "original_line": 1});
    shop.mock().add(
        &format!("pulls/4/reviews/{}/comments", asked["id"]),
        comment,
    );
    shop.cli("serve --once", 0);
    assert_contains(
        &shop.brief("work", 2),
        &["by-ada", "On guarded, line 1:\nround-half-up"],
    );

    let log_request = fail_a_job(&shop);
    shop.cli("serve --once", 0);
    let brief = shop.brief("work", 3);
    assert_contains(
        &brief,
        &["lint-says $GITHUB_TOKEN\n##[error]exit code 1\n```"],
    );
    assert!(!brief.contains("first-line") && !log_request.lock().unwrap().contains(TOKEN));

    review(&shop, "ada", "APPROVED");
    shop.cli("serve --once", 0);
    assert_eq!(
        (shop.pull()["draft"].clone(), states_of_head(&shop)),
        (json!(false), vec![json!("pending"), json!("success")])
    );
    shop.cli("verify --pr 4", 0);
    review(&shop, "ada", "CHANGES_REQUESTED");
    shop.cli("verify --pr 4", 4);
    assert_eq!(shop.mock().list("issues/4/comments").len(), 1);
    shop.cli("do --issue 1 --id unlabelled", 4);

    let mut mock = shop.mock();
    let pull = &mut mock.lists.get_mut("pulls").unwrap()[0];
    (pull["state"], pull["merged_at"]) = (json!("closed"), json!(LABELLED));
    drop(mock);
    shop.cli("serve --once", 0);
    assert_eq!(shop.json("status issue-3", 0)["state"], "landed");

    let (routes, mistakes) = check_against_description(&shop);
    assert_eq!(mistakes, "");
    assert_eq!(routes.len(), 19, "{routes:#?}");
    assert!(
        shop.mock()
            .exchanges
            .iter()
            .all(|exchange| !format!("{:?}", exchange.request.headers).contains("for-gitea"))
    );
}

#[test]
fn a_round_with_no_news_makes_only_conditional_requests() {
    let shop = OnGitHub::new();
    shop.labelled_issue("ada", "Off by a cent.");
    shop.cli("serve --once", 0);
    shop.cli("serve --once", 0);
    shop.mock().exchanges.clear();
    shop.cli("serve --once", 0);
    let statuses: BTreeSet<u16> = shop
        .mock()
        .exchanges
        .iter()
        .map(|exchange| exchange.status)
        .collect();
    assert_eq!(statuses, [304].into());
}

#[test]
fn a_short_rate_limit_is_waited_for_and_a_long_one_holds_for_the_next_run() {
    let shop = OnGitHub::new();
    shop.cli("do Improve --id g", 0);
    let limited = |headers: &[(&str, String)]| {
        reply(
            403,
            headers,
            r#"{"message": "You have exceeded a secondary rate limit"}"#,
        )
    };
    shop.mock()
        .refusals
        .push(("/statuses/", limited(&[("retry-after", "2".into())])));
    shop.cli("pr g", 0);
    {
        let mock = shop.mock();
        let refused = mock
            .exchanges
            .iter()
            .position(|exchange| exchange.status == 0)
            .unwrap();
        assert!(
            mock.exchanges[refused + 1].time - mock.exchanges[refused].time
                >= Duration::from_secs(2)
        );
    }
    assert_eq!(states_of_head(&shop), ["success"]);

    let in_an_hour = gatework_core::clock::now() / 1000 + 3600;
    let used_up = [
        ("x-ratelimit-remaining", "0".into()),
        ("x-ratelimit-reset", in_an_hour.to_string()),
    ];
    shop.mock().refusals.push(("/issues", limited(&used_up)));
    assert_contains(&shop.cli("serve --once", 3).err, &["limits its requests"]);
    shop.mock().exchanges.clear();
    shop.cli("serve --once", 3);
    assert_eq!(shop.mock().exchanges.len(), 0);
}

#[test]
fn a_missing_right_is_named_and_the_token_may_come_from_gh() {
    let mut shop = OnGitHub::new();
    shop.cli("do Improve --id g", 0);
    shop.repo.env.remove("GITHUB_TOKEN");
    let gh = format!("[ \"$*\" = \"auth token --hostname $GH_HOST\" ] && echo {TOKEN}");
    std::fs::write(shop.scratch.join("gh"), format!("#!/bin/sh\n{gh}\n")).unwrap();
    shop.sh("chmod +x $S/gh");
    let path = format!("{}:{}", shop.scratch.display(), shop.env["PATH"]);
    shop.repo.set_env("PATH", &path);

    let refusal = reply(
        403,
        &[],
        r#"{"message": "Resource not accessible by personal access token"}"#,
    );
    shop.mock().refusals.push(("/statuses/", refusal));
    assert_contains(
        &shop.cli("pr g", 3).err,
        &["the token from `gh auth token` needs the right `statuses: write` on ada/shop"],
    );
    assert_eq!(shop.json("pr g", 0)["number"], 1);
}

#[test]
fn the_actions_step_serves_and_lets_a_pending_verdict_pass() {
    let mut shop = OnGitHub::new();
    agent_does(&shop, "touch guarded");
    shop.labelled_issue("ada", "Off by a cent.");
    let host = shop.repo.env.remove("GH_HOST").unwrap();
    let step = |variables: &str, name: &str| {
        let script = project_file("deploy/github/steps.sh");
        let runner = format!("RUNNER_TEMP=$S/../runner GITHUB_SERVER_URL=http://{host}");
        shop.sh(&format!("{runner} {variables} {} {name}", script.display()))
    };
    shop.sh(
        "mkdir -p ../runner/gatework-program/bin; ln -s $GATEWORK ../runner/gatework-program/bin",
    );
    step("", "install");
    step("COMMAND=serve", "run");
    step("COMMAND=verify PULL_REQUEST=2", "run");
    step("", "finish");
    assert_eq!(states_of_head(&shop).last().unwrap(), "pending");
    shop.sh("test -e ../runner/gatework-state/state.db");
}
