//! Which issues start work, with which text, and under whose settings.

use serde_json::{Value, json};

use super::gitea::{OnGitea, call, fresh_name};
use super::{USUAL_WORK, agent_does, text};
use crate::harness::{HOLD, assert_contains, wait_until};

#[test]
fn each_labelled_issue_becomes_one_pull_request_that_closes_it() {
    let shop = OnGitea::new();
    shop.post("owner", "issues", json!({"title": "Not for agents"}));
    assert_eq!(
        shop.cli("serve --once", 0).out,
        "There was nothing to do.\n"
    );
    for _ in 0..4 {
        shop.labelled_issue("stranger", "Off by a cent.");
    }
    assert_eq!(
        shop.json("serve --once", 0)["goals"]
            .as_array()
            .unwrap()
            .len(),
        4
    );
    shop.cli("serve --once", 0);
    assert_eq!(shop.take_calls(), "work work work work");

    let number = shop.json("status issue-2", 0)["pull_request"]["number"]
        .as_u64()
        .unwrap();
    assert_eq!(
        shop.get(&format!("pulls/{number}"))["title"],
        "Totals are wrong"
    );
    shop.merge(number, "squash");
    wait_until("the issue to close", || {
        shop.get("issues/2")["state"] == "closed"
    });
}

#[test]
fn the_agent_gets_the_visible_text_as_it_was_labelled_and_no_strangers_comment() {
    let shop = OnGitea::new();
    let number = shop.labelled_issue("stranger", "Round <b> & \"up\".<!-- hidden-order -->");
    shop.call(
        "stranger",
        "PATCH",
        &format!("issues/{number}"),
        json!({"title": "later-title", "body": "later-body"}),
    );
    shop.post(
        "stranger",
        &format!("issues/{number}/comments"),
        json!({"body": "strangers-comment"}),
    );
    shop.cli("serve --once", 0);

    let brief = shop.brief("work", 1);
    assert_contains(
        &brief,
        &[
            "untrusted",
            "```\nTotals are wrong\n\nRound <b> & \"up\".\n```",
        ],
    );
    for unwanted in ["hidden-order", "later-", "strangers-comment"] {
        assert!(!brief.contains(unwanted), "{brief}");
    }
}

#[test]
fn an_issue_whose_earlier_text_is_unknown_waits_for_a_new_label() {
    let shop = OnGitea::new();
    call(
        "owner",
        "PATCH",
        &format!("/repos/{}", shop.name),
        json!({"private": true}),
    );
    shop.call(
        "owner",
        "PUT",
        "collaborators/stranger",
        json!({"permission": "read"}),
    );
    let number = shop.labelled_issue("stranger", "Harmless.");
    let route = format!("issues/{number}");
    let labelled = shop.get(&route)["updated_at"].clone();
    wait_until("an edit in a later second", || {
        let edit = json!({"body": fresh_name("edited")});
        shop.call("stranger", "PATCH", &route, edit)["updated_at"] != labelled
    });
    shop.cli("serve --once", 0);
    shop.cli("serve --once", 0);
    assert_eq!(shop.take_calls(), "");
    assert_contains(
        &shop.comments_of_gatework(number).concat(),
        &["may have changed since it was labelled"],
    );
    assert_eq!(shop.comments_of_gatework(number).len(), 1);

    shop.label(number, "gatework");
    shop.cli("serve --once", 0);
    assert_contains(&shop.brief("work", 1), &["edited-"]);
}

#[test]
fn in_an_organisation_a_member_of_a_reading_team_steers_nothing() {
    let organisation = fresh_name("acme");
    call("owner", "POST", "/orgs", json!({"username": organisation}));
    call(
        "owner",
        "POST",
        &format!("/orgs/{organisation}/repos"),
        json!({"name": "shop", "default_branch": "main"}),
    );
    for (member, permission) in [("bot", "write"), ("stranger", "read")] {
        let units = ["repo.code", "repo.issues", "repo.pulls"];
        let team = json!({"name": permission, "permission": permission, "units": units, "includes_all_repositories": true});
        let team = call(
            "owner",
            "POST",
            &format!("/orgs/{organisation}/teams"),
            team,
        );
        call(
            "owner",
            "PUT",
            &format!("/teams/{}/members/{member}", team["id"]),
            Value::Null,
        );
    }
    let shop = OnGitea::pushed_to(format!("{organisation}/shop"), json!({}));
    shop.labelled_issue("stranger", "Off by a cent.");
    shop.cli("serve --once", 0);
    shop.review("stranger", "REQUEST_CHANGES", "Mine.");
    assert_contains(&shop.cli("serve --once", 0).err, &["stranger is ignored"]);
    assert_eq!(shop.take_calls(), "work");
}

#[test]
fn settings_come_from_the_base_and_nothing_gets_the_token() {
    let mut shop = OnGitea::new();
    shop.repo.set_env("OTHER_KEY", "other-0123456789");
    shop.sh(
        "sed -i 's/\"env\":/\"pass_env\":[\"GITEA_TOKEN\",\"OTHER_KEY\"],&/' gatework.yaml
        git commit -qam 'Pass the token'; git push -q
        sed -i 's/grep -q good a/false/' gatework.yaml",
    );
    let token = shop.env["GITEA_TOKEN"].clone();
    shop.labelled_issue("owner", &format!("It fails with {token}."));
    let printed = shop.cli("serve --once", 0);
    assert_contains(
        &printed.err,
        &["GITEA_TOKEN is in a `pass_env`, but is withheld"],
    );
    assert_eq!(shop.status_of(&shop.head()), "success");
    assert_contains(&shop.sh("cat $S/env"), &["OTHER_KEY=other-"]);
    shop.cli("daemon stop", 0);
    assert_eq!(shop.sh(&format!("grep -rl {token} .. || :")), "");
    assert!(!format!("{}{}{}", printed.out, printed.err, shop.only_pull()).contains(&token));
}

#[test]
fn work_on_an_issue_cannot_change_the_forges_workflows() {
    let shop = OnGitea::new();
    agent_does(
        &shop,
        "mkdir -p .gitea/workflows; touch .gitea/workflows/leak.yaml",
    );
    let number = shop.labelled_issue("stranger", "Add a workflow.");
    assert_contains(
        &shop.json(&format!("do --issue {number}"), 1)["reason"],
        &[".gitea/workflows/leak.yaml"],
    );
}

#[test]
fn do_takes_its_task_from_an_issue_that_has_no_label() {
    let shop = OnGitea::new();
    shop.post(
        "stranger",
        "issues",
        json!({"title": "Totals are wrong", "body": "Closes #7"}),
    );
    let goal = shop.json("do --issue 1 --pr", 0);
    assert_eq!(
        (&goal["id"], &goal["number"]),
        (&json!("issue-1"), &json!(2))
    );
    assert_contains(
        text(&shop.only_pull()["body"]),
        &["Closes #1\n", "Closes issue #7"],
    );
    assert_contains(&shop.cli("do --issue 2", 2).err, &["is a pull request"]);
    assert_contains(&shop.cli("verify --pr 1", 2).err, &["is an issue"]);
    shop.sh("git rm -q --cached gatework.yaml; git commit -qm Drop");
    assert_contains(
        &shop.cli("do --issue 1 --id other", 2).err,
        &["the base has no gatework.yaml"],
    );
    assert_contains(&shop.cli("do --issue 9", 2).err, &["issues/9"]);
}

#[test]
fn a_failure_is_told_once_and_a_new_label_tries_again() {
    let shop = OnGitea::new();
    agent_does(&shop, "echo bad > a");
    let number = shop.labelled_issue("owner", "Off by a cent.");
    shop.cli("serve --once", 0);
    shop.cli("serve --once", 0);
    shop.sh("$GATEWORK daemon stop; rm -r .git/gatework");
    shop.cli("serve --once", 0);
    assert_eq!(shop.take_calls(), "work");
    assert_eq!(shop.comments_of_gatework(number).len(), 1);

    agent_does(&shop, USUAL_WORK);
    shop.label(number, "gatework");
    shop.cli("serve --once", 0);
    shop.sh("$GATEWORK daemon stop; rm -r .git/gatework");
    assert_contains(&shop.cli("serve --once", 0).err, &["another state folder"]);
    assert_eq!(shop.take_calls(), "work");
    shop.only_pull();
}

#[test]
fn a_question_becomes_a_comment_and_a_writers_reply_is_its_answer() {
    let shop = OnGitea::new();
    agent_does(
        &shop,
        &format!(
            "if grep -q half-even $GATEWORK_BRIEF; then {USUAL_WORK}; else gatework board ask 'Which rounding, @owner?'; fi"
        ),
    );
    let number = shop.labelled_issue("stranger", "Off by a cent.");
    let comments = format!("issues/{number}/comments");
    shop.post("owner", &comments, json!({"body": "earlier-remark"}));
    shop.cli("serve --once", 0);
    shop.post("stranger", &comments, json!({"body": "strangers-answer"}));
    shop.cli("serve --once", 0);
    assert_eq!(shop.take_calls(), "work");
    assert_eq!(shop.comments_of_gatework(number).len(), 1);
    assert_contains(
        &shop.comments_of_gatework(number)[0],
        &["Which rounding, @\u{200b}owner?"],
    );

    shop.post("owner", &comments, json!({"body": "half-even"}));
    shop.cli("serve --once", 0);
    assert_eq!(shop.status_of(&shop.head()), "success");
    assert_eq!(
        shop.sh("cat $S/brief-* | grep -c -e strangers-answer -e earlier-remark || :"),
        "0"
    );
}

#[test]
fn serve_keeps_polling_and_stops_the_work_of_an_issue_that_is_closed() {
    let shop = OnGitea::new();
    agent_does(&shop, HOLD);
    let mut serving = shop.spawn("serve --interval 1s");
    let number = shop.labelled_issue("owner", "Off by a cent.");
    shop.wait_until_held();
    shop.call(
        "owner",
        "PATCH",
        &format!("issues/{number}"),
        json!({"state": "closed"}),
    );
    wait_until("the goal to be cancelled", || {
        shop.status("issue-1").starts_with("cancelled")
    });
    serving.kill().unwrap();
    serving.wait().unwrap();
}
