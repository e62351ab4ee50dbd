//! Work that the proof must not hold up.

use serde_json::json;

use super::{ADD_SIGN, BUG, CALC, FIX, PYTEST, TEST_SIGN, calc, work, work_with};
use crate::harness::{assert_contains, on_each_engine};

#[test]
fn a_feature_with_a_test_is_proven_on_each_engine() {
    for repo in on_each_engine() {
        repo.commit(CALC);
        let proof = &work(&repo, &format!("{ADD_SIGN}; {TEST_SIGN}"), 0)["proof"];
        assert_eq!(proof["kept"], 3);
        assert_eq!(
            proof["turned_green"],
            json!(["tests/test_sign.py::test_sign"])
        );
        assert!(proof["caught"].as_u64().unwrap() >= 3, "{proof:#}");
    }
}

#[test]
fn a_test_that_is_moved_and_renamed_is_kept() {
    let script = "mv tests/test_calc.py tests/test_sums.py; sed -i s/test_high/test_upper/ tests/test_sums.py";
    assert_eq!(work(&calc(""), script, 0)["proof"]["kept"], 3);
}

#[test]
fn cases_with_random_ids_are_kept() {
    let random = "cat >> tests/test_calc.py <<END
@pytest.mark.parametrize('n', [__import__('uuid').uuid4().hex for _ in range(2)])
def test_random(n): pass
END";
    assert_eq!(
        work(&calc(&format!("{BUG}; {random}")), FIX, 0)["proof"]["kept"],
        4
    );
}

#[test]
fn docs_need_no_test() {
    assert_eq!(
        work(&calc(""), "echo More. >> README.md", 0)["proof"]["kept"],
        3
    );
}

#[test]
fn an_added_assertion_shows_a_change() {
    let script = format!("{ADD_SIGN}; echo '    assert calc.sign(-4) == -1' >> tests/test_calc.py");
    let proof = &work(&calc(""), &script, 0)["proof"];
    assert_eq!(
        proof["turned_green"],
        json!(["tests/test_calc.py::test_double"])
    );
}

#[test]
fn a_new_row_in_a_fixture_shows_a_change() {
    let by_rows = "echo 'double 3 6' > tests/rows.txt; cat >> tests/test_calc.py <<END
def test_rows():
    for name, given, wanted in map(str.split, open('tests/rows.txt')):
        assert getattr(calc, name)(int(given)) == int(wanted)
END";
    let script = format!("{ADD_SIGN}; echo 'sign -4 -1' >> tests/rows.txt");
    let proof = &work(&calc(by_rows), &script, 0)["proof"];
    assert_eq!(
        proof["turned_green"],
        json!(["tests/test_calc.py::test_rows"])
    );
}

#[test]
fn a_test_that_needs_the_ones_before_it_is_judged_by_the_whole_run() {
    let in_order = "sed -i 's/^def test_low():/&\\n    calc.ready = True/' tests/test_calc.py
        sed -i 's/^def test_high():/&\\n    assert calc.ready/' tests/test_calc.py";
    let proof = &work(&calc(&format!("{BUG}; {in_order}")), FIX, 0)["proof"];
    assert_eq!(
        proof["turned_green"],
        json!(["tests/test_calc.py::test_high"])
    );
}

#[test]
fn a_test_that_leaves_a_file_in_its_own_way_is_not_flaky() {
    let untidy = r#"sed -i 's/^def test_high():/&\n    open("made", "x")/' tests/test_calc.py"#;
    assert_eq!(
        work(&calc(&format!("{BUG}; {untidy}")), FIX, 0)["proof"]["proven"],
        true
    );
}

#[test]
fn a_migration_may_rewrite_its_tests() {
    let script =
        "sed -i s/double\\(/twice\\(/ calc.py; sed -i s/calc.double/calc.twice/ tests/test_calc.py";
    assert_eq!(
        work_with(&calc(""), script, json!({"kind": "migration"}), 0)["proof"]["kept"],
        3
    );
}

#[test]
fn a_node_that_may_write_no_test_has_an_open_risk() {
    let node = work_with(&calc(""), ADD_SIGN, json!({"owns": "calc.py"}), 0);
    assert_contains(&node["risks"], &["the node may write none"]);
}

#[test]
fn a_check_that_sets_the_python_path_gives_results() {
    let repo = calc(&format!("{BUG}; mkdir src; mv calc.py src"));
    let keys = json!({"contract": {"checks": format!("PYTHONPATH=src {PYTEST}")}});
    assert_eq!(
        work_with(&repo, &format!("cd src; {FIX}"), keys, 0)["proof"]["kept"],
        2
    );
}

#[test]
fn a_runner_that_a_test_starts_reports_nothing() {
    let nested = "cat >> tests/test_calc.py <<END
def test_nested(tmp_path):
    (tmp_path / 'test_inner.py').write_text('def test_inner(): assert False')
    assert __import__('subprocess').run(['python3', '-m', 'pytest'], cwd=tmp_path).returncode == 1
END";
    assert_eq!(
        work(&calc(&format!("{BUG}; {nested}")), FIX, 0)["proof"]["kept"],
        3
    );
}

fn tests_first() -> serde_json::Value {
    let run = format!("{PYTEST} --junitxml=report.xml");
    json!({"contract": {"checks": {"run": run, "junit": "report.xml", "expect": "fail"}}})
}

/// No node makes the test pass, so the goal is rejected in its assembly.
#[test]
fn a_node_that_writes_tests_first_may_add_a_failing_assertion_to_an_old_one() {
    let script = "echo '    assert calc.double(4) == 9' >> tests/test_calc.py";
    let node = work_with(&calc(""), script, tests_first(), 1);
    assert_eq!(node["proof"]["proven"], true);
}

#[test]
fn a_node_that_writes_tests_first_may_not_break_the_code_instead() {
    let node = work_with(&calc(""), BUG, tests_first(), 4);
    assert_contains(&node["reason"], &["test_high fails"]);
}

#[test]
fn a_test_that_hangs_without_the_change_has_turned_green() {
    let repo = calc(r"printf '\ndef sign(n):\n    while n: pass\n' >> calc.py");
    let script = format!("sed -i 's/while n: pass/return -1/' calc.py; {TEST_SIGN}");
    assert_eq!(
        work(&repo, &script, 0)["proof"]["turned_green"],
        json!(["tests/test_sign.py::test_sign"])
    );
}
