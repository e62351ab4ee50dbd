//! What happens when the base moves, or when others push to a pull request's branch.

use serde_json::json;

use super::gitea::OnGitea;
use super::{agent_does, text};
use crate::harness::{HOLD, assert_contains, wait_until};

fn assert_is_in_pull_request(shop: &OnGitea, commit: &str) {
    shop.sh(&format!(
        "git fetch -q; git merge-base --is-ancestor {commit} origin/gatework/g"
    ));
    assert_eq!(shop.status_of(&shop.head()), "success");
}

#[test]
fn a_colleagues_commit_is_verified_and_outlives_a_review_and_a_conflict() {
    let shop = OnGitea::with_pull_request();
    let theirs = shop.colleague_pushes("gatework/g", "echo theirs > b");
    shop.cli("serve --once", 0);
    assert_eq!(
        (shop.head(), shop.status_of(&theirs)),
        (theirs.clone(), "success".into())
    );
    assert_eq!(shop.take_calls(), "");

    shop.review("owner", "REQUEST_CHANGES", "Again.");
    agent_does(&shop, "echo good again > a");
    shop.cli("serve --once", 0);
    assert_is_in_pull_request(&shop, &theirs);
    assert_eq!(shop.pushed_file("gatework/g", "a"), "good again");

    let on_main = shop.colleague_pushes("main", "echo good on main > a");
    agent_does(&shop, "echo good for both > a");
    shop.cli("serve --once", 0);
    assert_is_in_pull_request(&shop, &theirs);
    assert_is_in_pull_request(&shop, &on_main);
    assert_eq!(shop.pushed_file("gatework/g", "a"), "good for both");
    assert_eq!(shop.pushed_file("gatework/g", "b"), "theirs");
    assert_eq!(shop.take_calls(), "work work");
}

#[test]
fn a_colleagues_commit_that_fails_stays_and_gets_a_failing_status() {
    let shop = OnGitea::with_pull_request();
    let theirs = shop.colleague_pushes("gatework/g", "echo bad > a");
    assert_contains(&shop.cli("pr g", 1).err, &["grep"]);
    shop.cli("serve --once", 0);
    shop.cli("serve --once", 0);
    assert_eq!(
        (shop.head(), shop.status_of(&theirs)),
        (theirs, "failure".into())
    );
    assert_eq!(shop.comments_of_gatework(1).len(), 1);
    assert_contains(&shop.only_pull()["body"], &["✗ Not verified"]);
    assert_eq!(shop.take_calls(), "");
}

#[test]
fn a_commit_pushed_while_the_agent_works_is_joined_with_its_work() {
    let shop = OnGitea::with_pull_request();
    agent_does(&shop, &format!("{HOLD}; echo good again > a"));
    shop.cli("reject g --reason Again", 0);
    shop.wait_until_held();
    let theirs = shop.colleague_pushes("gatework/g", "echo theirs > b");
    shop.release();
    assert_eq!(shop.json("pr g", 0)["edited_by"], "Ada");
    assert_is_in_pull_request(&shop, &theirs);
    assert_eq!(shop.pushed_file("gatework/g", "a"), "good again");
    assert_eq!(shop.pushed_file("gatework/g", "b"), "theirs");
}

#[test]
fn a_branch_that_was_updated_or_rebased_on_the_forge_is_adopted() {
    for style in ["merge", "rebase"] {
        let shop = OnGitea::with_pull_request();
        shop.colleague_pushes("main", "touch other");
        shop.post("owner", &format!("pulls/1/update?style={style}"), json!({}));
        let theirs = shop.head();
        shop.cli("serve --once", 0);
        assert_eq!(
            (shop.head(), shop.status_of(&theirs)),
            (theirs, "success".into()),
            "{style}"
        );
        assert_eq!(shop.take_calls(), "");
    }
}

#[test]
fn only_a_base_that_conflicts_has_the_branch_brought_up_to_date() {
    let shop = OnGitea::with_pull_request();
    let first = shop.head();
    shop.colleague_pushes("main", "touch other");
    wait_until("Gitea's own check", || {
        shop.only_pull()["mergeable"] == true
    });
    shop.cli("serve --once", 0);
    assert_eq!(shop.take_calls(), "");
    assert_eq!(shop.status_of(&first), "success");

    let on_main = shop.colleague_pushes("main", "echo good on main > a");
    shop.cli("serve --once", 0);
    assert_is_in_pull_request(&shop, &on_main);
    assert_eq!(shop.take_calls(), "work");
    assert_eq!(shop.json("do Improve --id g", 0)["base"], "origin/main");
}

#[test]
fn commits_that_a_person_has_not_pushed_stay_out_of_the_pull_request() {
    let shop = OnGitea::new();
    shop.commit("echo private > notes");
    shop.cli("do Improve --id g --pr", 0);
    assert_eq!(
        shop.sh("git fetch -q; git diff --name-only origin/main origin/gatework/g"),
        "a"
    );
    assert_eq!(shop.take_calls(), "work");
}

#[test]
fn a_branch_of_the_same_name_with_other_work_is_left_alone() {
    let shop = OnGitea::new();
    let theirs = shop.colleague_pushes("gatework/g", "touch theirs");
    shop.cli("do Improve --id g --pr", 0);
    assert_eq!(text(&shop.only_pull()["head"]["ref"]), "gatework/g-2");
    assert_eq!(
        shop.sh("git fetch -q; git rev-parse origin/gatework/g"),
        theirs
    );
}

#[test]
fn a_fresh_clone_with_the_copied_state_goes_on_with_the_pull_request() {
    let mut shop = OnGitea::with_pull_request();
    let theirs = shop.colleague_pushes("gatework/g", "echo theirs > b");
    shop.sh(
        "$GATEWORK daemon stop; git clone -q --single-branch $(git remote get-url origin) ../ci
        cp -R .git/gatework ../ci/.git/; rm -rf .git",
    );
    shop.repo.root.set_file_name("ci");
    shop.review("owner", "REQUEST_CHANGES", "Again.");
    shop.cli("serve --once", 0);
    assert_is_in_pull_request(&shop, &theirs);
    assert_eq!(shop.take_calls(), "work");
}
