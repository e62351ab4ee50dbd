//! The review in the live page, in a real browser.

mod comments;
mod requests;
mod showing;

use serde_json::Value;

use super::page::Session;
use crate::harness::browser::Browser;
use crate::harness::*;

/// Opens the review of the goal `p`, and waits for its first file.
fn review(repo: Repo) -> Session {
    let session = Session::open(repo);
    session.browser.visit(&session.ui.at("goals/p/review"));
    wait_until("a file", || !session.browser.text(".file").is_empty());
    session
}

/// Runs a goal whose node `a` replaces the second of three lines in the file `a`. Each attempt
/// writes its own number there. `more` is YAML for the node.
fn replaced_line(more: &str, code: i32) -> Repo {
    let repo = Repo::new();
    repo.commit(r"printf 'one\ntwo\nthree\n' > a");
    repo.commit_one_node(r#"sed -i "2s/.*/try $GATEWORK_ATTEMPT/" a"#, "true", more);
    repo.run(code);
    repo
}

/// Clicks the number of a line of a node's work, as in "line 2" or "removed line 2".
#[track_caller]
fn click_line(browser: &Browser, node: &str, line: &str) {
    browser.click_on(&format!(
        "[data-key='{node}'] [aria-label='Comment on {line}']"
    ));
}

#[track_caller]
fn comment(browser: &Browser, node: &str, line: &str, text: &str) {
    click_line(browser, node, line);
    browser.press(text);
    browser.click(".comment:focus-within", "", "Save comment");
}

/// Opens the dialog from the bar, and types a remark.
#[track_caller]
fn begin_request(browser: &Browser, remark: &str) {
    browser.click(".bar", "", "Request changes");
    browser.press(remark);
}

/// Submits the dialog, and waits until all of it is sent.
#[track_caller]
fn finish_request(browser: &Browser) {
    browser.click("dialog", "", "Request changes");
    wait_until("the dialog to close", || browser.text("dialog").is_empty());
}

/// Waits for an attempt of a node to end, and returns its brief.
#[track_caller]
fn brief(repo: &Repo, node: &str, attempt: u32) -> String {
    wait_until(&format!("attempt {attempt} of {node}"), || {
        repo.json("status p", 0)["nodes"][node]["attempts"] == attempt
    });
    repo.brief(node, attempt)
}

/// Returns a value for each element that matches. `expression` calls that element `one`.
#[track_caller]
fn each(browser: &Browser, selector: &str, expression: &str) -> Value {
    browser.eval(&format!(
        "[...document.querySelectorAll({selector:?})].map(one => {expression})"
    ))
}
