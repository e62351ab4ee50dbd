//! Reviews and failures of CI, on their way back to an agent.

use serde_json::json;

use super::gitea::OnGitea;
use super::{USUAL_WORK, agent_does};
use crate::harness::assert_contains;

#[test]
fn the_reviews_of_writers_reach_the_agent_once_with_their_line_comments() {
    let shop = OnGitea::with_pull_request();
    for _ in 0..3 {
        shop.review("stranger", "REQUEST_CHANGES", "from-a-stranger");
    }
    shop.review("owner", "COMMENT", "only-a-remark");
    shop.cli("serve --once", 0);
    assert_eq!(shop.take_calls(), "");

    shop.review("owner", "REQUEST_CHANGES", "first-thought");
    let comment = json!({"path": "a", "new_position": 1, "body": "round-half-up"});
    shop.post(
        "owner",
        "pulls/1/reviews",
        json!({"event": "REQUEST_CHANGES", "body": "Nearly.", "comments": [comment]}),
    );
    shop.cli("serve --once", 0);
    shop.cli("serve --once", 0);
    assert_eq!(shop.take_calls(), "work");
    let brief = shop.brief("work", 2);
    assert_contains(
        &brief,
        &[
            "(by owner)",
            "first-thought",
            "Nearly.",
            "On a, line 1:\nround-half-up",
        ],
    );
    assert!(!brief.contains("from-a-stranger"));
    assert_eq!(shop.pushed_file("gatework/g", "a"), "good 2");
}

#[test]
fn a_review_that_its_author_has_followed_with_an_approval_is_not_passed_on() {
    let shop = OnGitea::with_pull_request();
    shop.review("owner", "REQUEST_CHANGES", "Again.");
    shop.review("owner", "APPROVED", "");
    shop.cli("serve --once", 0);
    assert_eq!(shop.take_calls(), "");
}

#[test]
fn a_review_still_reaches_an_agent_whose_last_try_has_failed() {
    let shop = OnGitea::with_pull_request();
    let first = shop.head();
    agent_does(&shop, "echo bad > a");
    shop.review("owner", "REQUEST_CHANGES", "Again.");
    shop.cli("serve --once", 0);
    assert_eq!(
        (shop.head(), shop.status_of(&first)),
        (first, "success".into())
    );
    assert_contains(
        &shop.comments_of_gatework(1).concat(),
        &["Not verified", "request changes in a review"],
    );

    agent_does(&shop, USUAL_WORK);
    shop.review("owner", "REQUEST_CHANGES", "Try it this way.");
    shop.cli("serve --once", 0);
    assert_eq!(shop.pushed_file("gatework/g", "a"), "good 3");
}

#[test]
fn a_line_comment_goes_to_the_node_that_wrote_the_file() {
    let shop = OnGitea::new();
    shop.write_pipeline(
        "p.yaml",
        "
        nodes:
          first:
            script: echo $GATEWORK_ATTEMPT > first
            owns: first
            contract: {checks: 'true'}
          second:
            script: echo $GATEWORK_ATTEMPT > second
            owns: second
            contract: {checks: 'true'}",
    );
    shop.cli("run p.yaml --pr", 0);
    shop.take_calls();
    let comment = json!({"path": "first", "new_position": 1, "body": "More."});
    shop.post(
        "owner",
        "pulls/1/reviews",
        json!({"event": "REQUEST_CHANGES", "body": "See.", "comments": [comment]}),
    );
    shop.cli("serve --once", 0);
    assert_eq!(shop.take_calls(), "first");
}

#[test]
fn a_failure_of_ci_goes_back_to_the_agent_at_most_twice() {
    let shop = OnGitea::with_pull_request();
    for round in 1..=3 {
        let status = json!({"context": "ci/lint", "state": "failure", "description": format!("mistake-{round}")});
        shop.post("owner", &format!("statuses/{}", shop.head()), status);
        shop.cli("serve --once", 0);
    }
    shop.cli("serve --once", 0);
    assert_eq!(shop.take_calls(), "work work");
    assert_contains(&shop.brief("work", 3), &["ci/lint", "mistake-2"]);
    let comments = shop.comments_of_gatework(1);
    assert_eq!(comments.len(), 1);
    assert_contains(&comments[0], &["CI still fails"]);
}
