//! What the review shows: the proof, and the diff of every kind of file.

use serde_json::{Value, json};

use super::{Session, replaced_line, review};
use super::{begin_request, brief, click_line, comment, each, finish_request};
use crate::harness::browser::Browser;
use crate::harness::*;
use crate::slow::page::HOSTILE;

const PRICES: &str = r#"mkdir tests
echo __pycache__ > .gitignore
cat > prices.py <<END
RATE = 0.2


def tax(net):
    return round(net * RATE, 2)


def total(net):
    return net + tax(net)
END
cat > tests/test_prices.py <<END
import prices


def test_tax():
    assert prices.tax(10) == 2


def test_total():
    assert prices.total(10) == 12
END"#;

/// The test of the discount leaves its threshold open, so a wrong version goes uncaught.
const ADD_DISCOUNT: &str = r#"
sed -i 's/^def total(net):/def total(net, items=1):\n    if items >= 10:\n        net = net * 0.9/' prices.py
printf '\n\ndef test_discount():\n    assert prices.total(100, items=50) == 108\n' >> tests/test_prices.py
echo '{"summary": "Gives 10% off ten items or more.", "risks": "The total is not rounded."}' > $GATEWORK_HANDOFF"#;

const RAISE_RATE: &str = r#"
sed -i 's/0.2$/0.3/' prices.py
sed -i 's/== 2$/== 3/; s/== 12$/== 13/' tests/test_prices.py
echo '{"summary": "Done.", "needs_review": "The rate has changed."}' > $GATEWORK_HANDOFF"#;

/// Commits a project, and runs a goal whose node `a` may change all of it.
fn changed(project: &str, script: &str, check: &str, code: i32) -> Repo {
    let repo = Repo::new();
    repo.commit(project);
    let node = json!({"agent": "a", "owns": "**", "attempts": 1, "contract": {"checks": check}});
    repo.commit_with_agents(json!({"a": script}), json!({"nodes": {"a": node}}));
    repo.run(code);
    repo
}

fn changed_prices(script: &str, code: i32) -> Repo {
    changed(PRICES, script, "/usr/bin/python3 -m pytest -q", code)
}

/// Returns each line of the diff as its old number, its new number, its sign and its text.
fn lines(browser: &Browser) -> Value {
    let cells = "[...one.querySelectorAll('.gutter > span, .sign, .code')]";
    let row = format!("{cells}.map(cell => cell.textContent).join('|')");
    each(browser, ".line:not(.note)", &row)
}

fn file_headers(browser: &Browser) -> Value {
    let parts = "[...one.children].slice(0, -1).map(part => part.textContent).join(' | ')";
    each(browser, ".file > summary", parts)
}

#[test]
fn the_inbox_leads_to_the_proof_beside_the_diff() {
    let Session { browser, .. } = &Session::open(changed_prices(ADD_DISCOUNT, 0));
    browser.click(".card", "ready to land", "Review");
    browser.wait_for_text(
        ".proof",
        &[
            "Proven",
            "2 tests kept",
            "1 turned green",
            "test_discount",
            "wrong versions caught",
            "WRONG VERSIONS THAT NO TEST CAUGHT",
            "The total is not rounded.",
        ],
    );
    comment(
        browser,
        "a",
        "line 9",
        "Name this threshold, and test both sides of it.",
    );
    click_line(browser, "a", "line 10");
    browser.press("Round the result");
    for (width, scheme) in [(1400, "light"), (1400, "dark"), (380, "light")] {
        browser.emulate(width, scheme);
        browser.eval("scrollTo(0, 0)");
        browser.screenshot(&format!("review-{width}-{scheme}"));
    }
    assert_eq!(browser.take_errors(), [""; 0]);
}

#[test]
fn unproven_work_shows_each_test_as_it_changed() {
    let Session { browser, .. } = &review(changed_prices(RAISE_RATE, 4));
    browser.wait_for_text(".proof", &["Unproven", "test_tax", "The rate has changed."]);
    browser.wait_for_text(".beside > :first-child", &["prices.tax(10) == 2"]);
    browser.wait_for_text(".beside > :last-child", &["prices.tax(10) == 3"]);
    browser.screenshot("review-unproven");
}

#[test]
fn each_line_has_its_number_in_both_versions() {
    let script = "sed -i '1d; s/^19$/19 and a half/' a";
    let Session { browser, .. } = &review(changed("seq 19 > a", script, "true", 0));
    let expected = json!([
        "1||−|1",
        "2|1||2",
        "3|2||3",
        "4|3||4",
        "16|15||16",
        "17|16||17",
        "18|17||18",
        "19||−|19",
        "|18|+|19 and a half"
    ]);
    assert_eq!(lines(browser), expected);
    assert_eq!(browser.text(".code mark"), " and a half");
}

#[test]
fn each_kind_of_change_is_named() {
    let project =
        r"seq 20 > old; echo same > here; echo bye > gone; touch run; printf 'a\0' > image";
    let script = r"mv old new; sed -i 's/^20$/twenty/' new; mv here there; rm gone; chmod +x run
        printf 'b\0' > image; touch blank; ln -s run link";
    let Session { browser, repo, .. } = &review(changed(project, script, "true", 0));
    let expected = json!([
        "blank | added",
        "gone | deleted | +0 −1",
        "image | binary",
        "link | added | symlink | +1 −0",
        "old → new | renamed | +1 −1",
        "run | ordinary file → executable",
        "here → there | renamed",
    ]);
    assert_eq!(file_headers(browser), expected);
    browser.emulate(1400, "dark");
    browser.screenshot("review-kinds");

    comment(browser, "a", "removed line 20", "Before the move");
    comment(browser, "a", "line 20", "After the move");
    begin_request(browser, "");
    finish_request(browser);
    assert_contains(
        &brief(repo, "a", 2),
        &["On new:20:\n> twenty", "On old:20 (removed line):\n> 20"],
    );
}

#[test]
fn odd_files_are_shown_as_text() {
    let script = format!(
        r#"echo '{HOSTILE}' > '<img src=x onerror=window.hacked=1> é'
        printf 'a\033[2Jb\rc\351' > "$(printf 'two\nlines')"
        echo '{}' > $GATEWORK_HANDOFF"#,
        json!({"summary": HOSTILE, "risks": [HOSTILE]})
    );
    let Session { browser, .. } = &review(changed("", &script, "true", 0));
    assert_eq!(
        browser.text(".file .path"),
        "<img src=x onerror=window.hacked=1> é\n\"two\\012lines\""
    );
    assert_eq!(
        lines(browser),
        json!([format!("|1|+|{HOSTILE}"), "|1|+|a\u{fffd}[2Jb␍c\u{fffd}"])
    );
    assert_contains(&browser.text(".note"), &["No newline at end of file"]);
    assert_contains(&browser.text(".proof"), &[HOSTILE]);
    assert_eq!(browser.eval("window.hacked ?? null"), Value::Null);
    assert_eq!(browser.take_errors(), [""; 0]);
}

#[test]
fn crlf_is_marked_on_lines_only_where_the_ends_differ() {
    let script = r"printf 'x\r\n' > converted; printf 'y\r\n' > windows";
    let Session { browser, .. } = &review(changed("echo x > converted", script, "true", 0));
    assert_eq!(lines(browser), json!(["1||−|x", "|1|+|x␍", "|1|+|y"]));
    assert_eq!(browser.text(".note").matches("end with CRLF").count(), 1);
}

#[test]
fn a_very_large_diff_is_shown_a_part_at_a_time() {
    // The diff is larger than a report's, which is cut at 1 MiB.
    let script = "seq 200000 > long; printf %05000d 7 > wide";
    let Session { browser, .. } = &review(changed("", script, "true", 0));
    let count = || browser.eval("document.querySelectorAll('.gutter').length");
    assert_contains(&browser.text(".bar"), &["2 files +200,001"]);
    assert_eq!(count(), 1);
    browser.click(".code", "", "Show 3,000 more characters");
    assert!(browser.text(".code").ends_with("007"));

    browser.click(".index", "", "A\nlong");
    browser.click(".lines", "", "Show 1,000 more lines");
    assert_eq!(count(), 2000);
    comment(browser, "a", "line 1500", "Far down");
    browser.reload();
    browser.wait_for_text(".line:has(.comment)", &["1500", "Far down"]);
}

#[test]
fn a_late_node_of_a_large_goal_is_fetched_once_it_is_opened() {
    let repo = Repo::new();
    let nodes: serde_json::Map<_, _> = (10..31)
        .map(|number| format!("n{number}"))
        .map(|name| (name.clone(), node_making(&name, "a")))
        .collect();
    let agents = json!({"a": "echo work > $GATEWORK_NODE"});
    repo.commit_with_agents(agents, json!({"nodes": nodes}));
    repo.run(0);
    let Session { browser, .. } = &review(repo);
    browser.wait_for_text(".bar", &["20 files", "1 node not opened yet"]);
    browser.click_on(".work:not([open]) h2");
    browser.wait_for_text(".bar", &["21 files"]);
}

#[test]
fn a_node_that_delegates_shows_only_its_own_fix() {
    let repo = Repo::new();
    let child = with_keys(node_making("src/x", "worker"), json!({"task": "Make it."}));
    let plan = json!({"nodes": {"x": child}});
    let lead = format!(
        "if [ -e src/x ]; then echo fixed > src/x; else echo '{plan}' > $GATEWORK_PLAN; fi"
    );
    let check = json!({"run": "grep fixed src/x", "blame": "all"});
    let node = with_keys(node_making("src", "lead"), json!({"delegate": true}));
    repo.commit_with_agents(
        json!({"lead": lead, "worker": "mkdir src; echo broken > src/x"}),
        json!({"nodes": {"all": node}, "assembly": {"contract": {"checks": [check]}}}),
    );
    repo.run(0);
    let Session { browser, .. } = &review(repo);
    assert_eq!(browser.text("[data-key='all/x'] .added .code"), "broken");
    assert_eq!(browser.text("[data-key='all'] .added .code"), "fixed");
}

#[test]
fn a_landed_goal_offers_no_decision() {
    let repo = replaced_line("", 0);
    repo.cli("land p", 0);
    let Session { browser, .. } = &review(repo);
    assert_eq!(browser.text(".added .code"), "try 1");
    assert_eq!(browser.text(".bar button"), "");
}
