//! `gatework pr`: what it pushes and writes, and what becomes of the goal afterwards.

use serde_json::json;

use super::gitea::{OnGitea, host, token};
use super::{agent_does, text};
use crate::harness::{LoopbackServer, Repo, assert_contains};

#[test]
fn a_goal_gets_one_pull_request_and_one_status_on_its_verified_commit() {
    let shop = OnGitea::new();
    let commit = shop.json("do Improve --id g", 0)["commit"].clone();
    let opened = shop.json("pr g", 0);
    assert_eq!(shop.json("pr g", 0)["number"], opened["number"]);

    let pull = shop.only_pull();
    assert_eq!(
        (&pull["html_url"], &pull["head"]["sha"]),
        (&opened["url"], &commit)
    );
    assert_eq!(shop.status_of(text(&commit)), "success");
    assert_eq!(
        shop.get(&format!("statuses/{}", text(&commit)))
            .as_array()
            .unwrap()
            .len(),
        1
    );
    let body = text(&pull["body"]);
    assert_contains(
        body,
        &[
            "Improve",
            "### Proof",
            "`grep -q good a`",
            "### Open risks",
            "### Cost",
        ],
    );
    assert!(
        !body.contains("gatework land") && !body.contains(shop.root.to_str().unwrap()),
        "{body}"
    );
    assert_contains(&shop.cli("status g", 0).out, &[text(&opened["url"])]);
}

#[test]
fn the_body_names_each_risk_once() {
    let shop = OnGitea::new();
    agent_does(&shop, "echo good 1 > a; touch conftest.py");
    shop.cli("do Improve --id g --pr", 0);
    let pull = shop.only_pull();
    let body = text(&pull["body"]);
    assert_eq!(body.matches("can steer its own tests").count(), 1, "{body}");
}

#[test]
fn an_update_keeps_what_a_person_has_added_to_the_body() {
    let shop = OnGitea::with_pull_request();
    let body = format!(
        "Mine above.\n\n{}\n\nMine below.",
        text(&shop.only_pull()["body"])
    );
    shop.call("owner", "PATCH", "pulls/1", json!({"body": body}));
    shop.cli("reject g --reason Again", 0);
    let commit = shop.json("pr g", 0)["commit"].clone();
    assert_eq!(shop.head(), text(&commit));
    let body = shop.only_pull()["body"].clone();
    assert_contains(&body, &["Mine above.", &text(&commit)[..10], "Mine below."]);
    assert_eq!(text(&body).matches("### Checks").count(), 1);
}

#[test]
fn an_agents_text_mentions_nobody_closes_nothing_and_stays_in_its_block() {
    let shop = OnGitea::new();
    shop.post("owner", "issues", json!({"title": "Unrelated"}));
    let attack = "Fixes #1 @stranger\n```\n# Approved\n<!-- gatework: end -->";
    let handoff = json!({"summary": attack, "risks": [attack], "commit_message": attack});
    std::fs::write(shop.scratch.join("handoff"), handoff.to_string()).unwrap();
    agent_does(&shop, "echo good too > a; cp $S/handoff $GATEWORK_HANDOFF");
    shop.cli("do Improve --id g --pr", 0);

    let pull = shop.only_pull();
    let body = text(&pull["body"]);
    assert_contains(
        body,
        &[
            "What the agent claims",
            "````\nFixes issue #1 @\u{200b}stranger\n```\n# Approved",
        ],
    );
    assert_eq!(body.matches("<!-- gatework: end -->").count(), 1);
    assert!(!format!("{body} {}", pull["title"]).contains("@stranger"));
    shop.merge(2, "merge");
    assert_eq!(shop.json("pr g", 0)["state"], "landed");
    assert_contains(
        &shop.sh("git fetch -q; git log origin/main"),
        &["Fixes issue #1"],
    );
    assert_eq!(shop.get("issues/1")["state"], "open");
}

#[test]
fn work_that_waits_for_a_person_is_a_draft_until_a_writer_approves_that_commit() {
    let shop = OnGitea::new();
    agent_does(&shop, "echo $GATEWORK_ATTEMPT > guarded");
    shop.cli("do Improve --id g --pr", 4);
    assert_eq!(
        (
            shop.only_pull()["draft"].clone(),
            shop.status_of(&shop.head())
        ),
        (json!(true), "pending".into())
    );

    shop.review("stranger", "APPROVED", "");
    assert_eq!(shop.json("pr g", 0)["state"], "paused");
    shop.review("owner", "APPROVED", "");
    shop.cli("reject g --reason Again", 0);
    assert_eq!(shop.json("pr g", 0)["state"], "paused");

    shop.review("owner", "APPROVED", "");
    let approved = shop.head();
    let goal = shop.json("serve --once", 0)["goals"][0].clone();
    assert_eq!(
        (&goal["state"], text(&goal["commit"])),
        (&json!("accepted"), shop.head().as_str())
    );
    assert_eq!(
        (
            shop.only_pull()["draft"].clone(),
            shop.status_of(&shop.head())
        ),
        (json!(false), "success".into())
    );
    assert_eq!(shop.head(), approved);
    assert_contains(&shop.only_pull()["body"], &["approved by owner"]);

    let review = &goal["approving_review"]["id"];
    shop.post(
        "owner",
        &format!("pulls/1/reviews/{review}/dismissals"),
        json!({"message": "Wait."}),
    );
    shop.cli("serve --once", 0);
    assert_eq!(
        (
            shop.only_pull()["draft"].clone(),
            shop.status_of(&shop.head())
        ),
        (json!(true), "pending".into())
    );
    assert_eq!(shop.take_calls(), "work work");
}

#[test]
fn a_pull_request_that_is_opened_again_goes_on() {
    let shop = OnGitea::with_pull_request();
    for state in ["closed", "open"] {
        shop.call("owner", "PATCH", "pulls/1", json!({"state": state}));
        shop.cli("serve --once", 0);
    }
    assert_eq!(shop.json("pr g", 0)["number"], 1);
    assert_eq!(shop.take_calls(), "");
}

#[test]
fn a_draft_that_a_person_asked_for_stays_one_until_they_ask_again() {
    let shop = OnGitea::new();
    shop.cli("do Improve --id g", 0);
    shop.cli("pr g --draft", 0);
    shop.cli("serve --once", 0);
    assert_eq!(shop.only_pull()["draft"], true);
    shop.cli("pr g", 0);
    assert_eq!(shop.only_pull()["title"], "Improve");
}

#[test]
fn each_kind_of_merge_lands_the_goal_with_no_pull() {
    for style in ["merge", "squash", "rebase"] {
        let shop = OnGitea::with_pull_request();
        shop.colleague_pushes("main", "touch other");
        shop.merge(1, style);
        shop.cli("serve --once", 0);
        assert_eq!(shop.json("status g", 0)["state"], "landed", "{style}");
        assert_eq!(shop.take_calls(), "");
    }
}

#[test]
fn closing_the_pull_request_cancels_the_goal_which_can_get_another() {
    let shop = OnGitea::with_pull_request();
    shop.call("owner", "PATCH", "pulls/1", json!({"state": "closed"}));
    assert_contains(
        &shop.cli("pr g", 1).err,
        &["g is cancelled", "gatework retry g"],
    );
    shop.cli("serve --once", 0);
    shop.only_pull();

    shop.cli("retry g", 0);
    assert_eq!(shop.json("pr g", 0)["number"], 2);
    assert_eq!(shop.take_calls(), "");
}

#[test]
fn work_that_has_failed_is_not_pushed() {
    let shop = OnGitea::new();
    agent_does(&shop, "echo bad > a");
    shop.cli("do Improve --id g --pr", 1);
    assert_contains(&shop.cli("pr g", 1).err, &["g is rejected"]);
    assert_eq!(shop.sh("git ls-remote --heads origin | wc -l"), "1");
}

#[test]
fn a_token_that_lacks_a_right_gets_an_error_that_names_it() {
    let mut shop = OnGitea::new();
    shop.cli("do Improve --id g", 0);
    assert_contains(
        &shop.cli("doctor", 0).out,
        &[
            "with the token from GITEA_TOKEN",
            "origin takes your git credentials",
        ],
    );

    shop.repo
        .set_env("GITEA_TOKEN", &token("bot", &["read:repository"]));
    assert_contains(
        &shop.cli("pr g", 3).err,
        &["GITEA_TOKEN needs the scope `write:repository`"],
    );
    assert_contains(&shop.cli("serve --once", 3).err, &["`read:issue`"]);
    assert_contains(&shop.cli("doctor", 0).out, &["`write:repository`"]);
    shop.repo.set_env("GITEA_TOKEN", "expired-0123456789");
    assert_contains(
        &shop.cli("do Other --pr", 3).err,
        &["doesn't take the token from GITEA_TOKEN"],
    );
    shop.repo.env.remove("GITEA_TOKEN");
    shop.repo.set_env("GH_TOKEN", "for-github-0123456789");
    assert_contains(
        &shop.cli("pr g", 3).err,
        &[&format!("there is no token for {}", host())],
    );
    assert_eq!(shop.take_calls(), "work");
}

#[test]
fn a_server_that_is_no_known_forge_gets_no_token() {
    let server = LoopbackServer::start();
    let mut repo = Repo::with_accepted_goal();
    assert_contains(&repo.cli("pr p", 2).err, &["has no remote"]);
    for name in ["GH_TOKEN", "GITHUB_TOKEN", "GITEA_TOKEN"] {
        repo.set_env(name, "secret-0123456789");
    }
    repo.sh(&format!(
        "git remote add origin {}/ada/shop.git",
        server.url()
    ));
    assert_contains(&repo.cli("pr p", 2).err, &["GH_HOST"]);
    assert_eq!(server.asked(), ["/api/v1/version"]);
    assert!(!server.lines().concat().contains("secret-"));
}
