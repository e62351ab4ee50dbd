//! Writing draft comments, and keeping them.

use serde_json::json;

use super::{Session, replaced_line, review};
use super::{begin_request, brief, click_line, comment, each, finish_request};
use crate::harness::browser::{DOWN, ENTER, ESCAPE, TAB};
use crate::harness::*;

#[test]
fn a_comment_can_be_handled_by_keyboard_alone() {
    let Session { browser, .. } = &review(replaced_line("", 0));
    let focused = || browser.eval("document.activeElement.ariaLabel");
    browser.eval("document.querySelector('.file > summary button').focus()");
    browser.press(&format!("{TAB}{DOWN}"));
    assert_eq!(focused(), "Comment on removed line 2");

    browser.press(&format!("{ENTER}{ESCAPE}"));
    assert_eq!(browser.text(".comment"), "");
    browser.press(&format!("{DOWN}{ENTER}Too short{ESCAPE}"));
    browser.press_with_control(ENTER);
    assert_eq!(browser.text(".added .comment .words"), "Too short");

    // Saving leaves the focus on Edit, and Remove comes after that.
    browser.press(&format!("{ENTER} by far"));
    browser.press_with_control(ENTER);
    assert_eq!(browser.text(".comment .words"), "Too short by far");
    browser.press(&format!("{TAB}{ENTER}"));
    assert_eq!(browser.text(".comment"), "");
    assert_eq!(focused(), "Comment on line 2");
    assert_eq!(browser.take_errors(), [""; 0]);
}

#[test]
fn a_cancelled_edit_leaves_the_comment_as_it_was() {
    let Session { browser, .. } = &review(replaced_line("", 0));
    comment(browser, "a", "line 1", "Keep this");
    browser.click(".comment", "", "Edit");
    browser.press(" or not");
    browser.click(".comment", "", "Cancel");
    assert_eq!(browser.text(".comment .words"), "Keep this");
}

#[test]
fn typing_goes_on_through_a_live_update() {
    let Session { browser, repo, .. } = &review(replaced_line("approval: true", 4));
    click_line(browser, "a", "line 2");
    browser.press("Half a");
    repo.cli("approve p a", 0);
    browser.wait_for_text(".bar", &["Land"]);
    browser.press(" thought");
    assert_eq!(
        each(browser, ".added textarea", "one.value"),
        json!(["Half a thought"])
    );
}

#[test]
fn drafts_survive_a_reload() {
    let Session { browser, .. } = &review(replaced_line("", 0));
    comment(browser, "a", "removed line 2", "Saved");
    click_line(browser, "a", "line 3");
    browser.press("Unsaved");
    begin_request(browser, "In general");

    browser.reload();
    browser.wait_for_text(".removed .comment", &["Saved"]);
    browser.click(".bar", "2 draft comments", "Request changes");
    assert_eq!(
        each(browser, "textarea", "one.value"),
        json!(["Unsaved", "In general"])
    );
}

#[test]
fn drafts_survive_a_request_that_fails() {
    let Session { browser, repo, .. } = &review(replaced_line("", 0));
    comment(browser, "a", "line 2", "Try harder");
    begin_request(browser, "Nearly");
    browser.set_offline(true);
    browser.click("dialog", "", "Request changes");
    browser.wait_for_text(
        "dialog .problem",
        &["a was not sent back", "doesn't answer"],
    );

    browser.set_offline(false);
    browser.reload();
    begin_request(browser, "");
    finish_request(browser);
    assert_contains(&brief(repo, "a", 2), &["Nearly", "Try harder"]);
}

#[test]
fn a_comment_is_not_carried_over_to_a_new_version() {
    let Session { browser, repo, .. } = &review(replaced_line("", 0));
    comment(browser, "a", "line 2", "Of the first try");
    repo.cli("reject p a --reason Again", 0);
    browser.wait_for_text(".added", &["try 2"]);
    browser.wait_for_text(".outdated", &["a:2", "try 1", "Of the first try"]);
    assert_eq!(browser.text(".file .comment"), "");
    assert_contains(&browser.text(".bar"), &["1 on an earlier version"]);
    browser.screenshot("review-outdated");

    begin_request(browser, "Once more");
    finish_request(browser);
    assert!(!brief(repo, "a", 3).contains("Of the first try"));

    browser.wait_for_text(".added", &["try 3"]);
    begin_request(browser, "");
    browser.click_on("dialog [name=outdated]");
    finish_request(browser);
    assert_contains(
        &brief(repo, "a", 4),
        &["On a:2, in an earlier version of the change:\n> try 1\n\nOf the first try"],
    );
}

#[test]
fn a_comment_stays_on_a_file_whose_diff_is_the_same() {
    let repo = Repo::new();
    let script = "echo steady > a; echo try $GATEWORK_ATTEMPT > b";
    let keys = "owns: [a, b], contract: {checks: 'true'}";
    repo.commit_pipeline(&format!("nodes:\n{}", scripted_node("a", script, keys)));
    repo.run(0);
    let Session { browser, repo, .. } = &review(repo);
    click_line(browser, "a", "line 1");
    browser.press("Still");
    repo.cli("reject p a --reason Again", 0);
    browser.wait_for_text(".added", &["try 2"]);
    browser.press(" true");
    assert_eq!(
        each(browser, ".file textarea", "one.value"),
        json!(["Still true"])
    );
}

#[test]
fn landing_warns_of_unsent_comments() {
    let Session { browser, .. } = &review(replaced_line("", 0));
    comment(browser, "a", "line 2", "Wait");
    browser.click(".bar", "", "Land");
    browser.wait_for_text("dialog", &["1 draft comment, which landing doesn't send"]);
}
