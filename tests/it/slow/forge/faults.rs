//! Lost replies, `kill -9` and outages. None of them may lead to a second pull request, comment or agent call.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde_json::json;

use super::gitea::{OnGitea, host};
use super::http::{Fault, FaultyProxy, Request};
use super::{USUAL_WORK, agent_does};
use crate::harness::{HOLD, RandomKills, assert_contains, expect_exit, wait_until};

fn behind_proxy() -> (OnGitea, FaultyProxy) {
    let shop = OnGitea::new();
    let proxy = FaultyProxy::to(host().into());
    shop.sh(&format!(
        "git remote set-url origin http://{}/{}.git",
        proxy.host, shop.name
    ));
    (shop, proxy)
}

fn is_write(request: &Request) -> bool {
    request.method != "GET" && !request.target.ends_with("upload-pack")
}

/// Takes an issue through a question, its pull request and a review. `serve` must do one whole round.
fn go_through_a_question_and_a_review(shop: &OnGitea, serve: impl Fn()) {
    agent_does(
        shop,
        &format!(
            "if grep -q half-even $GATEWORK_BRIEF; then {USUAL_WORK}; else gatework board ask 'Which rounding?'; fi"
        ),
    );
    let number = shop.labelled_issue("owner", "Off by a cent.");
    serve();
    assert_eq!(shop.comments_of_gatework(number).len(), 1);
    shop.post(
        "owner",
        &format!("issues/{number}/comments"),
        json!({"body": "half-even"}),
    );
    serve();
    shop.review("owner", "REQUEST_CHANGES", "Again, half-even.");
    serve();
    assert_eq!(shop.take_calls(), "work work work");
    assert_eq!(shop.json("status issue-1", 0)["commit"], shop.head());
    assert_eq!(
        shop.get(&format!("statuses/{}", shop.head()))
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_contains(&shop.only_pull()["body"], &[&shop.head()[..10]]);
    assert_eq!(shop.comments_of_gatework(number).len(), 1);
}

#[test]
fn losing_the_reply_to_every_write_makes_nothing_twice() {
    let (shop, proxy) = behind_proxy();
    proxy.set(|request| {
        if is_write(request) {
            Fault::LoseReply
        } else {
            Fault::None
        }
    });
    go_through_a_question_and_a_review(&shop, || {
        shop.cli("serve --once", 0);
    });
}

#[test]
fn being_killed_after_every_write_makes_nothing_twice() {
    let (shop, proxy) = behind_proxy();
    let pid = Arc::new(AtomicU32::new(0));
    let shared = pid.clone();
    proxy.set(move |request| {
        if is_write(request) {
            Fault::Kill(shared.load(Ordering::SeqCst))
        } else {
            Fault::None
        }
    });
    let kills = AtomicU32::new(0);
    go_through_a_question_and_a_review(&shop, || {
        loop {
            let serving = shop.spawn("serve --once");
            pid.store(serving.id(), Ordering::SeqCst);
            let output = serving.wait_with_output().unwrap();
            if output.status.code().is_some() {
                expect_exit(output, 0, "serve --once");
                return;
            }
            shop.kill_daemon();
            assert!(
                kills.fetch_add(1, Ordering::SeqCst) < 20,
                "a write is made again and again"
            );
        }
    });
    // These are a comment, a push with its status and its pull request, and a push with its status and its body.
    assert_eq!(kills.into_inner(), 7);
}

#[test]
fn random_kills_while_an_issue_is_served_make_one_pull_request() {
    let mut kills = RandomKills::with_share(10);
    while kills.are_left() {
        let shop = OnGitea::new();
        shop.labelled_issue("owner", "Off by a cent.");
        for _ in 0..4 {
            shop.cli("status", 0);
            let serving = shop.spawn("serve --once");
            kills.during_command(&shop, serving, Duration::from_millis(1200));
        }
        shop.cli("serve --once", 0);
        assert_eq!(shop.json("status issue-1", 0)["commit"], shop.head());
        assert_contains(&shop.only_pull()["body"], &[&shop.head()[..10]]);
        assert_eq!(shop.pushed_file("gatework/issue-1", "a"), "good 1");
    }
}

#[test]
fn being_killed_while_the_agent_answers_a_review_does_not_pass_it_on_twice() {
    let shop = OnGitea::with_pull_request();
    agent_does(&shop, &format!("{HOLD}; {USUAL_WORK}"));
    shop.review("owner", "REQUEST_CHANGES", "Again.");
    let mut serving = shop.spawn("serve --once");
    shop.wait_until_held();
    serving.kill().unwrap();
    serving.wait().unwrap();
    shop.finish_agent_without_daemon();
    shop.cli("serve --once", 0);
    assert_eq!(shop.pushed_file("gatework/g", "a"), "good 2");
    assert_eq!(shop.take_calls(), "work");
}

#[test]
fn two_rounds_at_once_do_each_thing_once() {
    let shop = OnGitea::new();
    shop.labelled_issue("owner", "Off by a cent.");
    for serving in [shop.spawn("serve --once"), shop.spawn("serve --once")] {
        expect_exit(serving.wait_with_output().unwrap(), 0, "serve --once");
    }
    shop.only_pull();
    assert_eq!(shop.take_calls(), "work");
}

#[test]
fn an_outage_delays_finished_work_and_loses_none() {
    let (shop, proxy) = behind_proxy();
    agent_does(&shop, &format!("{HOLD}; {USUAL_WORK}"));
    shop.labelled_issue("owner", "Off by a cent.");
    let serving = shop.spawn("serve --once");
    shop.wait_until_held();
    proxy.set(|_| Fault::Down);
    shop.release();
    assert_contains(
        &expect_exit(serving.wait_with_output().unwrap(), 3, "serve --once").err,
        &["503"],
    );

    // A server that starts during the outage waits it out.
    let mut refused = HashSet::new();
    proxy.set(move |request| {
        if refused.insert(request.target == "/api/v1/version") {
            Fault::Down
        } else {
            Fault::None
        }
    });
    let mut serving = shop.spawn("serve --interval 1s");
    wait_until("the pull request", || !shop.get("pulls")[0].is_null());
    serving.kill().unwrap();
    serving.wait().unwrap();
    assert_eq!(shop.take_calls(), "work");
}
