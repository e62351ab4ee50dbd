//! `expect: fail`: tests that must fail when they are written, and pass in the end.

use crate::harness::*;

/// Commits the node `tests`, whose test errs, then passes, and only then fails as it must. The
/// node `code` runs this script, and the test passes once there is a file `code`.
fn project(code: &str) -> Repo {
    let repo = Repo::new();
    repo.commit(concat!(
        r#"echo 'echo "<testsuite><testcase name=\"$(cat name)\">$(cat "#,
        r#"result)</testcase></testsuite>" > out.xml' > runner; echo t > name"#
    ));
    repo.commit_pipeline(&format!(
        "
            nodes:
              tests:
                script: echo '<error/>' '' '<failure/>' | cut -d ' ' -f $GATEWORK_ATTEMPT > result
                owns: result
                inputs: [runner, name]
                contract: {{checks: {{run: 'test ! -f code || : > result; \
                    test ! -f result || sh runner', junit: out.xml, expect: fail}}}}
              code:
                script: {code}
                task: {code}
                needs: tests
                owns: [code, name, other]
                contract: {{checks: 'true'}}
            "
    ));
    repo
}

const GOOD_CODE: &str = "touch code; echo t > name";

#[test]
fn a_new_test_must_really_fail() {
    let repo = project(GOOD_CODE);
    repo.run(0);
    assert_contains(&repo.brief("tests", 2), &["ended in an error"]);
    assert_contains(&repo.brief("tests", 3), &["no test failed"]);
    repo.cli("reproduce p", 0);
}

#[test]
fn a_test_that_failed_first_must_pass_in_the_end() {
    let repo = project("touch other");
    assert_contains(
        &repo.run(1)["reason"],
        &["once assembled, tests' check", "t failed"],
    );
}

#[test]
fn the_test_that_passes_in_the_end_must_be_the_one_that_failed() {
    let repo = project("touch code; echo renamed > name");
    assert_contains(
        &repo.run(1)["reason"],
        &["t, which failed when it was written, is skipped or gone"],
    );
}

#[test]
fn landed_tests_need_not_fail_again() {
    let repo = project(GOOD_CODE);
    repo.run(0);
    repo.cli("land p", 0);
    repo.take_calls();
    repo.run(0);
    assert_eq!(repo.take_calls(), "");
    assert_eq!(repo.status("p"), "accepted: code accepted, tests accepted");
    repo.cli("reproduce p", 0);
}
