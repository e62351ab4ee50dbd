//! Submodules in workspaces and views.

use serde_json::json;

use crate::harness::*;

/// Makes a repository with the submodule `lib`, which has the submodule `inner`.
fn with_submodules() -> Repo {
    let repo = Repo::new();
    repo.commit(
        r#"git config --global protocol.file.allow always
        for name in inner lib; do
            git init -qb main $S/$name; echo "$name 1" > $S/$name/file; echo '*.o' > $S/$name/.gitignore
            [ $name = inner ] || git -C $S/lib submodule add -q $S/inner
            git -C $S/$name add -A; git -C $S/$name commit -qm First
        done
        git submodule add -q $S/lib; git submodule update -q --init --recursive"#,
    );
    repo
}

fn commit_agent(repo: &Repo, script: &str, contract: serde_json::Value) {
    let node = json!({"agent": "a", "owns": "**", "attempts": 1, "contract": contract});
    repo.commit_with_agents(json!({"a": script}), json!({"nodes": {"a": node}}));
}

#[test]
fn agents_and_checks_have_nested_submodules_at_their_recorded_commits() {
    let repo = with_submodules();
    let script = "cat lib/file lib/inner/file > a; touch lib/built.o";
    commit_agent(
        &repo,
        script,
        json!({"checks": "cat lib/file lib/inner/file | cmp - a"}),
    );
    repo.sh("echo edited > lib/file; git -C lib commit -qam Unrecorded");
    repo.run(0);
    repo.cli("gc", 0);
    repo.cli("reproduce p", 0);
    assert_eq!(repo.goal_file("a"), "lib 1\ninner 1");
    repo.cli("land p", 0);
    assert_eq!(repo.sh("git diff --name-only main~ main"), "a");
}

#[test]
fn a_change_in_a_submodule_is_refused_by_name() {
    let repo = with_submodules();
    for (script, path) in [
        ("echo 2 > lib/inner/file", "lib/inner/file"),
        ("touch lib/new", "lib/new"),
        ("rm lib/file", "lib/file"),
    ] {
        commit_agent(
            &repo,
            &format!("touch a; {script}"),
            json!({"checks": "true"}),
        );
        assert_contains(
            &repo.run(1)["reason"],
            &[&format!("{path} (in a submodule")],
        );
    }
}

#[test]
fn a_hidden_file_of_a_submodule_stays_hidden() {
    let repo = with_submodules();
    let script =
        "ls lib > a; git cat-file --batch --batch-all-objects | grep -a '^lib 1' >> a || :";
    let checks = json!(["test ! -e lib/file", {"run": "test -e lib/file", "hidden": true}]);
    commit_agent(
        &repo,
        script,
        json!({"hidden": "lib/file", "checks": checks}),
    );
    repo.run(0);
    assert_eq!(repo.goal_file("a"), "inner");
}

#[test]
fn a_commit_that_the_clone_of_a_submodule_lacks_is_fetched() {
    let repo = with_submodules();
    commit_agent(
        &repo,
        "touch a",
        json!({"checks": "grep -q 'lib 2' lib/file"}),
    );
    repo.sh(
        "echo 'lib 2' > $S/lib/file; git -C $S/lib commit -qam Second
        git update-index --cacheinfo 160000,$(git -C $S/lib rev-parse HEAD),lib; git commit -qm Update",
    );
    repo.run(0);
    assert_eq!(repo.sh("cat lib/file"), "lib 1");
}

#[test]
fn a_submodule_that_was_never_initialized_is_empty_until_it_is() {
    let mut repo = with_submodules();
    commit_agent(&repo, "touch a", json!({"checks": "test -e lib/file"}));
    repo.sh("git clone -q . ../clone");
    repo.root.set_file_name("clone");
    assert_contains(
        &repo.cli("run p.yaml", 1).err,
        &["a submodule is empty", ": lib;"],
    );
    repo.sh("git submodule update -q --init");
    repo.run(0);
    assert_eq!(repo.take_calls(), "a");
}

#[test]
fn a_gate_says_that_it_leaves_out_changes_to_a_submodule() {
    let repo = with_submodules();
    commit_agent(&repo, "touch a", json!({"checks": "true"}));
    assert_eq!(repo.json("gate p.yaml", 0)["warnings"], json!([]));
    repo.sh("echo edited > lib/inner/file");
    let printed = repo.cli("gate p.yaml", 0).out;
    assert_contains(
        &printed,
        &["your changes to the submodule lib are left out"],
    );
}

#[test]
fn a_gate_that_fails_without_a_submodule_says_how_to_get_it() {
    let repo = with_submodules();
    commit_agent(
        &repo,
        "touch a",
        json!({"checks": {"name": "tests", "run": "cat lib/file"}}),
    );
    repo.sh("git submodule deinit -q lib; rm -rf .git/modules");
    let printed = repo.cli("gate p.yaml", 1).out;
    assert_contains(
        &printed,
        &["`git submodule update --init --recursive` gets it"],
    );
    assert!(!printed.contains("likely cause"), "{printed}");
}
