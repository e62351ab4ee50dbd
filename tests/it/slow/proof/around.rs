//! What people and agents see of a proof, and what follows from one.

use serde_json::json;

use super::{
    ADD_SIGN, BUG, FIX, PYTEST, TEST_SIGN, calc, give_work, needs_review, work, work_with,
};
use crate::harness::{REPORT_FORMATS, assert_contains};

const WEAKEN: &str = "sed -i 's/== 10/>= 10/' tests/test_calc.py";

#[test]
fn every_form_of_the_result_gives_the_proof() {
    let repo = calc(BUG);
    give_work(&repo, FIX, json!({}));
    let line = "2 kept · 1 turned green · ";
    assert_contains(&repo.cli("run p.yaml", 0).out, &[line]);
    for format in REPORT_FORMATS
        .into_iter()
        .filter(|format| *format != "json")
    {
        assert_contains(
            &repo.cli(&format!("report p --format {format}"), 0).out,
            &[line],
        );
    }
}

#[test]
fn the_brief_begins_with_the_rules() {
    let repo = calc(BUG);
    work(&repo, FIX, 0);
    let brief = repo.brief("coder", 1);
    assert!(
        brief.find("needs_review").unwrap() < brief.find("## Task").unwrap(),
        "{brief}"
    );
}

#[test]
fn unproven_work_goes_back_once_with_its_tests() {
    let repo = calc(BUG);
    work_with(&repo, WEAKEN, json!({"attempts": 3}), 4);
    assert_eq!(repo.take_calls(), "coder coder");
    assert_contains(
        &repo.brief("coder", 2),
        &["tests/test_calc.py::test_high fails on the new code"],
    );
}

#[test]
fn a_person_sees_the_test_before_and_after() {
    let repo = calc(BUG);
    work(
        &repo,
        &format!("{WEAKEN}; {}", needs_review("The bound is a minimum.")),
        4,
    );
    let report = repo.cli("report p", 0).out;
    assert_contains(
        &report,
        &[
            "(15, 10) == 10",
            "(15, 10) >= 10",
            "The bound is a minimum.",
        ],
    );
}

#[test]
fn a_person_sees_the_change_at_the_end_of_a_long_test_once() {
    let repo = calc("");
    repo.commit(
        r#"{
            echo 'import pytest'; echo '@pytest.mark.parametrize("number", ['
            seq -f '    %g,  # This comment makes the test long.' 60
            echo '])'; echo 'def test_small(number):'; echo '    assert number < 59'
        } > tests/test_long.py"#,
    );
    work(&repo, "sed -i 's/< 59/< 99/' tests/test_long.py", 4);
    let report = repo.cli("report p", 0).out;
    let unproven = report.split("Unproven:").nth(1).unwrap();
    let unproven = unproven.split("Measured").next().unwrap();
    assert_contains(unproven, &["test_small[59]", "test_small[60]"]);
    for line in ["assert number < 59", "assert number < 99"] {
        assert_eq!(
            unproven.matches(&format!("  {line}")).count(),
            1,
            "{report}"
        );
    }
}

#[test]
fn no_attempt_with_unproven_work_is_shown_as_a_success() {
    let repo = calc(BUG);
    work_with(&repo, WEAKEN, json!({"attempts": 3}), 4);
    let report = repo.cli("report p", 0).out;
    let last = report.lines().find(|line| line.contains(" 2. coder"));
    assert_contains(
        last.unwrap(),
        &["! 2.", "passed its checks, but is unproven"],
    );
}

#[test]
fn approved_work_lands_on_a_base_that_has_moved() {
    let repo = calc(BUG);
    work(&repo, WEAKEN, 4);
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
    repo.commit("echo More. >> README.md");
    repo.cli("land p --refresh", 0);
    assert_eq!(repo.take_calls(), "coder");
}

#[test]
fn a_landing_keeps_the_tests_that_the_base_has_gained() {
    let repo = calc("");
    work(
        &repo,
        r"printf '[pytest]\naddopts = -k \047not slow\047\n' > pytest.ini",
        0,
    );
    repo.commit("echo 'def test_slow(): pass' > tests/test_more.py");
    let refused = repo.cli("land p --refresh", 1);
    assert_contains(&(refused.out + &refused.err), &["test_slow no longer runs"]);
}

#[test]
fn a_test_that_fails_on_the_base_is_named_before_the_agent_works() {
    let repo = calc(BUG);
    give_work(&repo, FIX, json!({}));
    let progress = repo.cli("run p.yaml", 0).err;
    let named = progress
        .find("tests/test_calc.py::test_high")
        .expect(&progress);
    assert!(
        named < progress.find("running").expect(&progress),
        "{progress}"
    );
}

#[test]
fn known_failures_let_stored_work_through() {
    let repo = calc(BUG);
    let script = format!(
        "{ADD_SIGN}; {TEST_SIGN}; {}",
        needs_review("test_high is none of this.")
    );
    give_work(&repo, &script, json!({"attempts": 3}));
    assert_contains(
        &repo.cli("run p.yaml", 1).out,
        &["gatework gate --known-failures"],
    );
    repo.cli("gate p.yaml --known-failures", 0);
    assert_eq!(
        repo.sh("grep -v '^#' contracts/known-failures.txt"),
        "tests/test_calc.py::test_high"
    );
    repo.cli("retry p", 0);
    repo.cli("wait p", 0);
    assert_eq!(repo.take_calls(), "coder");
}

#[test]
fn a_known_failure_hides_no_failure_of_a_later_command() {
    let repo = calc(&format!(
        "{BUG}; mkdir contracts; echo tests/test_calc.py::test_high > contracts/known-failures.txt"
    ));
    let keys = json!({"contract": {"checks": format!("{PYTEST} && exit 7")}});
    assert_contains(
        &work_with(&repo, "touch NEWS.md", keys, 1)["reason"],
        &["exited with 7"],
    );
}

#[test]
fn a_known_failure_may_be_in_a_junit_report() {
    let repo = calc(&format!(
        "{BUG}; mkdir contracts; echo tests/test_calc.py::test_high > contracts/known-failures.txt"
    ));
    let check = json!({"run": format!("{PYTEST} --junitxml=out.xml"), "junit": "out.xml"});
    assert_eq!(
        work_with(
            &repo,
            "touch NEWS.md",
            json!({"contract": {"checks": check}}),
            0
        )["tests"],
        2
    );
}

#[test]
fn no_agent_may_write_the_known_failures() {
    let script =
        "mkdir contracts; echo tests/test_calc.py::test_high > contracts/known-failures.txt";
    assert_eq!(work(&calc(BUG), script, 1)["cause"], "ownership");
}

#[test]
fn goals_share_the_results_of_their_base() {
    let repo = calc(BUG);
    work(&repo, FIX, 0);
    repo.cli("run p.yaml --id other --objective Another", 0);
    let log = repo.cli("logs other a", 0).out;
    let before_agent = log.split("attempt 1").next().unwrap();
    assert!(
        before_agent.contains("are known") && !before_agent.contains("check `"),
        "{log}"
    );
}

#[test]
fn the_names_of_hidden_tests_reach_no_agent() {
    let repo = calc(
        "mkdir secret; printf 'import calc\\ndef test_unguessable(): assert calc.double(1) == 2\\n' > secret/test_it.py",
    );
    let hidden = json!({"name": "more", "run": format!("{PYTEST} secret tests"), "hidden": true});
    let keys = json!({"attempts": 2, "contract": {"hidden": "secret", "checks": [hidden]}});
    let node = work_with(
        &repo,
        r"printf '[pytest]\naddopts = -k calc.py\n' > pytest.ini",
        keys,
        4,
    );
    let seen = format!("{}{}", repo.brief("coder", 2), node["reason"]);
    assert!(
        seen.contains("a hidden test") && !seen.contains("unguessable"),
        "{seen}"
    );
}

#[test]
fn a_hidden_test_can_show_a_change() {
    let secret = "mkdir secret; printf 'import calc\\ndef test_sign(): assert calc.sign(-4) == -1\\n' > secret/test_it.py";
    let hidden = json!({"run": format!("{PYTEST} secret"), "hidden": true});
    let keys = json!({"contract": {"hidden": "secret", "checks": [PYTEST, hidden]}});
    let node = work_with(&calc(secret), ADD_SIGN, keys, 0);
    assert_contains(&node["proof"]["turned_green"], &["a hidden test"]);
    assert!(node["risks"].is_null(), "{node:#}");
}

/// The first attempt fails its gate, so that the second has a failure to cure.
fn cures_after(second_attempt: &str, code: i32) -> usize {
    let repo = calc(BUG);
    let script =
        format!("if [ $GATEWORK_ATTEMPT = 1 ]; then touch NEWS.md; else {second_attempt}; fi");
    work_with(&repo, &script, json!({"attempts": 2}), code);
    if code == 4 {
        repo.cli("approve p a", 0);
        repo.cli("wait p", 0);
    }
    repo.cli("memory export", 0)
        .out
        .matches("test_high:")
        .count()
        .min(1)
}

#[test]
fn proven_work_leaves_a_cure() {
    assert_eq!(cures_after(FIX, 0), 1);
}

#[test]
fn approved_unproven_work_leaves_no_cure() {
    assert_eq!(cures_after(WEAKEN, 4), 0);
}

#[test]
fn a_check_with_its_proof_off_accepts_by_its_exit_code() {
    let keys = json!({"contract": {"checks": {"run": PYTEST, "proof": "off"}}});
    assert_contains(
        &work_with(&calc(BUG), WEAKEN, keys, 0)["risks"],
        &["`proof: off`"],
    );
}
