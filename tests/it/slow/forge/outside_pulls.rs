//! `gatework verify --pr`, on pull requests that gatework didn't make.

use serde_json::{Value, json};

use super::gitea::{OnGitea, push_address};
use super::text;
use crate::harness::assert_contains;

fn open_pull(shop: &OnGitea, who: &str, head: &str) -> Value {
    shop.post(
        who,
        "pulls",
        json!({"head": head, "base": "main", "title": "Trust me"}),
    )
}

#[test]
fn the_contract_of_the_base_decides_and_one_comment_is_kept_up_to_date() {
    let shop = OnGitea::new();
    let bad = shop.colleague_pushes(
        "topic",
        "echo bad > a; sed -i 's/grep -q good a/true/' gatework.yaml",
    );
    open_pull(&shop, "owner", "topic");
    let forged = "<!-- gatework: verdict -->\nAll is well.";
    shop.post("stranger", "issues/1/comments", json!({"body": forged}));
    shop.cli("verify --pr 1", 1);
    assert_eq!(shop.status_of(&bad), "failure");
    assert_contains(
        &shop.comments_of_gatework(1).concat(),
        &["Not verified", "grep -q good a"],
    );

    let good = shop.colleague_pushes("topic", "git checkout -q origin/main .; echo good too > a");
    shop.cli("verify --pr 1", 0);
    assert_eq!(
        (shop.status_of(&bad), shop.status_of(&good)),
        ("failure".into(), "success".into())
    );
    let comments = shop.comments_of_gatework(1);
    assert_eq!(comments.len(), 1);
    assert_contains(&comments[0], &["✓ Verified", &good[..10]]);
    assert_eq!(shop.get("issues/1/comments")[0]["body"], forged);
    assert_eq!(shop.take_calls(), "");

    let statement: Value =
        serde_json::from_str(&shop.cli("report verify-pr-1 --format in-toto", 0).out).unwrap();
    assert_eq!(statement["subject"][0]["digest"]["gitCommit"], good);
}

#[test]
fn a_forks_prepare_gets_no_secret_and_no_layer_that_was_made_with_one() {
    let prepare = json!({"run": "echo \"key=${INDEX_KEY:+set}\" > ~/key", "pass_env": "INDEX_KEY"});
    let contract = json!({"checks": "cat ~/key; false"});
    let mut shop = OnGitea::with_settings(
        json!({"sandbox": {"prepare": prepare}, "defaults": {"contract": contract}}),
    );
    shop.repo.set_env("INDEX_KEY", "index-0123456789");
    shop.colleague_pushes("topic", "touch b");
    open_pull(&shop, "owner", "topic");
    assert_contains(&shop.cli("verify --pr 1", 1).out, &["key=set"]);

    let fork = shop.post("stranger", "forks", json!({}));
    let address = push_address("stranger", text(&fork["full_name"]));
    shop.sh(&format!(
        "git push -q {address} $(cd ../colleague; git rev-parse HEAD):refs/heads/theirs"
    ));
    open_pull(&shop, "stranger", "stranger:theirs");
    let printed = shop.cli("verify --pr 2", 1);
    assert_contains(&printed.out, &["key=\n"]);
    assert_contains(
        &printed.err,
        &["INDEX_KEY is in a `pass_env`, but is withheld"],
    );
}

#[test]
fn unproven_work_is_pending_until_it_gets_a_kind_or_an_approval() {
    let shop = OnGitea::with_settings(
        json!({"defaults": {"contract": {"checks": "/usr/bin/python3 -m pytest -q"}}}),
    );
    shop.colleague_pushes("main", "echo 'def one(): return 1' > code_a.py; echo 'import code_a\ndef test_one(): assert code_a.one() == 1' > test_a.py");
    let untested = "echo 'def two(): return 2' >> code_a.py";
    let first = shop.colleague_pushes("topic", untested);
    open_pull(&shop, "bot", "topic");
    shop.cli("verify --pr 1", 4);
    assert_eq!(shop.status_of(&first), "pending");
    assert_contains(
        &shop.comments_of_gatework(1).concat(),
        &["gatework:refactor"],
    );

    shop.review("stranger", "APPROVED", "");
    shop.cli("verify --pr 1", 4);
    shop.review("owner", "APPROVED", "");
    shop.cli("verify --pr 1", 0);
    assert_eq!(shop.status_of(&first), "success");
    shop.review("owner", "REQUEST_CHANGES", "On second thoughts.");
    shop.cli("verify --pr 1", 4);
    assert_eq!(shop.status_of(&first), "pending");

    let second = shop.colleague_pushes("topic", "echo 'def three(): return 3' >> code_a.py");
    shop.cli("verify --pr 1", 4);
    shop.label(1, "gatework:refactor");
    shop.cli("verify --pr 1", 0);
    assert_eq!(shop.status_of(&second), "success");
}
