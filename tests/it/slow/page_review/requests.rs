//! The decisions of a review: requesting changes, approving and landing.

use serde_json::json;

use super::{Session, replaced_line, review};
use super::{begin_request, brief, comment, each, finish_request};
use crate::harness::*;
use crate::slow::page::HOSTILE;

/// Returns the YAML of a node that writes its name and its attempt into the file of its name.
fn writer(name: &str, keys: &str) -> String {
    let script = format!("echo {name} $GATEWORK_ATTEMPT > {name}");
    scripted_node(name, &script, &format!("owns: {name}, {keys}"))
}

const PASSES: &str = "contract: {checks: 'true'}";

#[test]
fn requested_changes_reach_the_next_brief() {
    let Session { browser, repo, .. } = &review(replaced_line("", 0));
    assert_eq!(browser.text(".bar button"), "Request changes\nLand");
    comment(browser, "a", "line 3", "Unchanged, but wrong");
    comment(browser, "a", "removed line 2", HOSTILE);
    browser.click(".file", "", "Comment on file");
    browser.press("Rename it");
    begin_request(browser, "Nearly there");
    browser.wait_for_text("dialog", &["3 comments for a", HOSTILE]);
    finish_request(browser);

    let reason = format!(
        "Nearly there\n\nOn a:\nRename it\n\nOn a:2 (removed line):\n> two\n\n{HOSTILE}\n\n\
         On a:3:\n> three\n\nUnchanged, but wrong"
    );
    assert_contains(&brief(repo, "a", 2), &[&reason]);
    browser.wait_for_text(".added", &["try 2"]);
    assert_eq!(browser.text(".comment"), "");
    browser.click(".proof", "", "Sent back 1 time");
    browser.wait_for_text(".proof", &[&reason]);

    browser.click(".bar", "", "Land");
    browser.click("dialog", "", "Land");
    browser.wait_for_text("h1", &["landed"]);
    assert_eq!(repo.sh("sed -n 2p a"), "try 2");
    assert_contains(
        &repo.cli("report p a", 0).out,
        &["On a:3:", "> three", "Unchanged, but wrong"],
    );
    assert_eq!(browser.eval("window.hacked ?? null"), json!(null));
    assert_eq!(browser.take_errors(), [""; 0]);
}

#[test]
fn the_report_has_every_comment_while_the_agent_is_at_work() {
    let repo = Repo::new();
    let script = format!("[ $GATEWORK_ATTEMPT = 1 ] || {{ {HOLD}; }}; echo draft > a");
    repo.commit_one_node(&script, "true", "");
    repo.run(0);
    let Session { browser, repo, .. } = &review(repo);
    comment(browser, "a", "line 1", "Finish it");
    begin_request(browser, "Not yet");
    finish_request(browser);
    repo.wait_until_held();
    assert_contains(
        &repo.cli("report p a", 0).out,
        &["Not yet", "On a:1:", "> draft", "Finish it"],
    );
}

#[test]
fn a_paused_node_is_sent_back_until_it_is_approved() {
    let Session { browser, repo, .. } = &review(replaced_line("approval: true", 4));
    assert_contains(&browser.text(".bar button"), &["Request changes\nApprove"]);
    for attempt in 2..=3 {
        let text = format!("Make it {attempt}");
        comment(browser, "a", "line 2", &text);
        begin_request(browser, "");
        finish_request(browser);
        assert_contains(&brief(repo, "a", attempt), &[&text]);
        browser.wait_for_text(".work", &[&format!("try {attempt}"), "paused"]);
    }
    browser.click(".bar", "", "Approve");
    browser.wait_for_text("h1", &["accepted"]);
    assert_contains(&repo.goal_file("a"), &["try 3"]);
}

#[test]
fn a_request_with_nothing_in_it_is_not_sent() {
    let Session { browser, repo, .. } = &review(replaced_line("", 0));
    begin_request(browser, " ");
    browser.click("dialog", "", "Request changes");
    browser.wait_for_text("dialog .problem", &["Write a remark"]);
    assert_eq!(repo.status("p"), "accepted: a accepted");
}

#[test]
fn work_that_changed_behind_the_dialog_is_not_sent_back() {
    let Session { browser, repo, .. } = &review(replaced_line("", 0));
    comment(browser, "a", "line 2", "Of the first try");
    begin_request(browser, "");
    repo.cli("reject p a --reason Again", 0);
    repo.cli("wait p", 0);
    browser.click("dialog", "", "Request changes");
    browser.wait_for_text("dialog .problem", &["has changed since you read it"]);
    assert_eq!(repo.take_calls(), "a a");
}

#[test]
fn each_comment_goes_to_the_node_whose_work_it_is_on() {
    let repo = Repo::new();
    repo.commit_pipeline(&format!(
        "nodes:\n{}{}{}{}",
        writer("first", PASSES),
        writer("second", &format!("needs: first, {PASSES}")),
        writer("third", &format!("needs: second, approval: true, {PASSES}")),
        writer("apart", PASSES),
    ));
    repo.run(4);
    repo.take_calls();
    let Session { browser, repo, .. } = &review(repo);
    let nodes = ["first", "second", "third"];
    for node in nodes {
        comment(browser, node, "line 1", &format!("Only for {node}"));
    }
    begin_request(browser, "For most");
    browser.click_on("dialog [value=second]");
    browser.screenshot("review-request");
    finish_request(browser);

    for node in nodes {
        let brief = brief(repo, node, 2);
        assert_contains(&brief, &[&format!("> {node} 1\n\nOnly for {node}")]);
        assert_eq!(brief.matches("Only for").count(), 1);
        assert_eq!(brief.contains("For most"), node != "second");
    }
    repo.cli("wait p", 4);
    assert_eq!(repo.take_calls(), "first second third");
}

#[test]
fn a_comment_on_delegated_work_goes_to_the_node_that_did_it() {
    let repo = Repo::new();
    let child = with_keys(node_making("src/x", "worker"), json!({"task": "Make it."}));
    let plan = json!({"nodes": {"x": child}});
    let lead =
        json!({"agent": "lead", "delegate": true, "owns": "src", "contract": {"checks": "true"}});
    let agents = json!({
        "lead": format!("echo '{plan}' > $GATEWORK_PLAN"),
        "worker": "mkdir -p src; echo try $GATEWORK_ATTEMPT > src/x",
    });
    repo.commit_with_agents(agents, json!({"nodes": {"all": lead}}));
    repo.run(0);
    let Session { browser, repo, .. } = &review(repo);
    assert_eq!(browser.text(".file .path"), "src/x");
    comment(browser, "all/x", "line 1", "For the worker");
    begin_request(browser, "");
    finish_request(browser);
    browser.wait_for_text(".added", &["try 2"]);
    assert_contains(&repo.brief("worker", 2), &["For the worker"]);
    assert_eq!(repo.take_calls(), "lead worker worker");
}

/// The first rejection begins a run on the new base, which verifies the other node again.
#[test]
fn a_node_that_is_being_verified_again_is_sent_back_afterwards() {
    let repo = Repo::new();
    // On the new base, the gate of `b` is slow until `b` has been reworked.
    let slow = "contract: {checks: '[ ! -e other ] || grep -q 2 b || sleep 5'}";
    repo.commit_pipeline(&format!(
        "nodes:\n{}{}",
        writer("a", PASSES),
        writer("b", slow),
    ));
    repo.run(0);
    repo.commit("touch other");
    let Session { browser, repo, .. } = &review(repo);
    browser.wait_for_text("h1", &["stale"]);
    comment(browser, "a", "line 1", "For a");
    comment(browser, "b", "line 1", "For b");
    begin_request(browser, "");
    browser.click("dialog", "", "Request changes");
    browser.wait_for_text("dialog", &["b can be sent back once it is verified again"]);
    assert_eq!(
        each(browser, ".comment .words", "one.textContent"),
        json!(["For b"])
    );

    assert_contains(&brief(repo, "a", 2), &["For a"]);
    assert_contains(&brief(repo, "b", 2), &["For b"]);
}

#[test]
fn a_stale_goal_is_verified_again_as_it_lands() {
    let repo = replaced_line("", 0);
    repo.commit("touch other");
    let Session { browser, repo, .. } = &review(repo);
    browser.wait_for_text("h1", &["stale"]);
    assert_contains(&browser.text(".bar button"), &["Request changes\nLand"]);
    browser.click(".bar", "", "Land");
    browser.click("dialog", "verified again", "Land");
    browser.wait_for_text("h1", &["landed"]);
    assert_eq!(repo.sh("sed -n 2p a; ls other"), "try 1\nother");
}
