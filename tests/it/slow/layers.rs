//! `prepare` and `warm`, on each engine.

use serde_json::{Value, json};

use crate::harness::*;

/// Returns what the gate of a node ran in.
fn sandbox_of(repo: &Repo, node: &str) -> Value {
    repo.json(&format!("report p {node}"), 0)["nodes"][0]["gate"]["sandbox"].clone()
}

/// Returns a node with one attempt. `keys` are its other keys.
fn node(name: &str, script: &str, keys: &str) -> String {
    scripted_node(name, script, &format!("attempts: 1, {keys}"))
}

/// Commits `count` nodes that leave the manifest `deps` alone, and the node `adds`, which edits it.
/// `prepare` installs from the manifest, through a proxy that no check may see.
fn commit_manifest_users(repo: &mut Repo, count: u32) {
    repo.set_env("HTTPS_PROXY", "user:proxy-secret");
    repo.commit("echo left > deps");
    let prepare = concat!(
        r#"{run: 'test ! -e README.md || exit; echo via $HTTPS_PROXY; "#,
        r#"cp deps installed; cp deps ~/cache', inputs: deps}"#
    );
    let check = concat!(
        r#"inputs: [], contract: {checks: 'cmp deps installed && cmp deps ~/cache && test -z "#,
        r#""$HTTPS_PROXY" && rm installed ~/cache'}"#
    );
    let mut nodes = String::new();
    for n in 0..count {
        nodes += &node(
            &format!("n{n}"),
            &format!("touch n{n}"),
            &format!("owns: n{n}, {check}"),
        );
    }
    nodes += &node(
        "adds",
        "echo right >> deps",
        &format!("owns: deps, {check}"),
    );
    repo.commit_pipeline(&format!(
        "concurrency: 11\nsandbox: {{prepare: {prepare}}}\nnodes:\n{nodes}"
    ));
}

/// Commits a `prepare` that fails if `a` is bad. The agent makes it bad at its first attempt.
fn commit_picky_prepare(repo: &Repo) {
    let script = "if [ $GATEWORK_ATTEMPT = 1 ]; then echo bad; else echo better; fi > a";
    repo.commit_one_node(
        script,
        "true",
        "\nsandbox: {prepare: {run: '! grep bad a', inputs: a}}",
    );
}

/// Commits sources, from which `warm` builds `out/NAME` for each `src/NAME`.
fn commit_sources(repo: &Repo, nodes: &str) {
    repo.commit("mkdir src; echo 1 > src/main; echo 2 > src/tool");
    repo.commit_pipeline(&format!(
        "sandbox: {{warm: 'mkdir out; cp src/* out'}}\nnodes:\n{nodes}"
    ));
}

#[test]
fn ten_gates_share_one_layer_for_each_manifest() {
    for mut repo in on_each_engine() {
        commit_manifest_users(&mut repo, 10);
        assert_eq!(
            repo.cli("run p.yaml", 0).err.matches("prepare: ").count(),
            2
        );
        assert_eq!(
            sandbox_of(&repo, "n0")["layers"],
            sandbox_of(&repo, "n9")["layers"]
        );
        assert_eq!(sandbox_of(&repo, "n0")["changed_inputs"], json!([]));
        assert_eq!(sandbox_of(&repo, "adds")["changed_inputs"], json!(["deps"]));
    }
}

#[test]
fn nothing_of_prepare_is_stored_with_the_work() {
    for mut repo in on_each_engine() {
        commit_manifest_users(&mut repo, 0);
        repo.run(0);
        assert_contains(&repo.cli("logs p adds", 0).out, &["via http://127.0.0.2:"]);
        assert_eq!(
            repo.sh(
                "grep -rla proxy-secret .git ~ || :; git ls-tree --name-only gatework/p installed"
            ),
            ""
        );
    }
}

#[test]
fn gc_collects_the_layers_of_a_goal_once_it_has_landed() {
    for mut repo in on_each_engine() {
        commit_manifest_users(&mut repo, 1);
        repo.run(0);
        assert_eq!(repo.json("gc", 0)["layers"]["count"], 0);
        repo.cli("land p", 0);
        assert_eq!(repo.json("gc", 0)["layers"]["count"], 2);
        assert_eq!(repo.sh("ls .git/gatework/layers"), "");
        assert_eq!(repo.layer_images(), "");
    }
}

#[test]
fn a_prepare_that_fails_on_the_base_is_an_error() {
    for repo in on_each_engine() {
        repo.commit("echo bad > a");
        commit_picky_prepare(&repo);
        assert_contains(
            &repo.run(3)["reason"],
            &["`prepare` exited with 1 on the base", "bad"],
        );
        assert_eq!(repo.take_calls(), "");
    }
}

#[test]
fn a_prepare_that_fails_on_the_agents_manifest_is_the_agents_failure() {
    for repo in on_each_engine() {
        commit_picky_prepare(&repo);
        repo.commit("echo good > a");
        assert_eq!(repo.run(0)["nodes"]["a"]["attempts"], 2);
        assert_contains(&repo.brief("a", 2), &["Check `prepare`: exited with 1"]);
    }
}

#[test]
fn the_view_wins_over_whatever_a_layer_left() {
    for repo in on_each_engine() {
        repo.commit("mkdir tests src; echo real | tee deps tests/t src/x gone file");
        let prepare = "echo forged | tee deps gone kept; mkdir tests held file; \
            touch tests/conftest.py held/x file/x; ln -s /tmp src";
        let check = "test \"$(cat deps src/x file kept | \
            xargs)\" = 'real real real forged' -a ! -L src -a ! -e gone -a ! -e held -a \
            \"$(ls tests)\" = t";
        let contract = json!({"checks": check, "protect": "tests", "hidden": "held"});
        let nodes = node("a", "rm gone", &format!("owns: gone, contract: {contract}"));
        repo.commit_pipeline(&format!(
            "sandbox: {{prepare: {{run: '{prepare}', inputs: deps}}}}\nnodes:\n{nodes}"
        ));
        repo.run(0);
    }
}

#[test]
fn a_view_over_a_warm_layer_looks_like_an_edit_of_what_was_built() {
    for repo in on_each_engine() {
        repo.commit("mkdir other; touch same changed other/x");
        let check = "test changed -nt built -a ! same -nt built -a ! -e other -a -f prepared";
        let nodes = node(
            "a",
            "echo x > changed",
            &format!("owns: changed, inputs: same, contract: {{checks: {check}}}"),
        );
        repo.commit_pipeline(&format!(
            "sandbox: {{prepare: touch prepared, warm: 'test -f prepared -a -f other/x -a ! \
             -s changed && touch built; false'}}\nnodes:\n{nodes}"
        ));
        assert_contains(
            &repo.cli("run p.yaml", 0).err,
            &["warm exited with 1; gates start from what it left"],
        );
        assert_eq!(sandbox_of(&repo, "a")["layers"][1]["succeeded"], false);
    }
}

#[test]
fn no_check_passes_on_what_warm_built_from_a_file_that_the_work_removed() {
    for removal in [
        "rm src/tool",
        "mv src/tool src/other",
        "rm src/tool; mkdir src/tool; touch src/tool/x",
    ] {
        for repo in on_each_engine() {
            commit_sources(
                &repo,
                &node(
                    "a",
                    removal,
                    "owns: src, contract: {checks: test -f out/tool}",
                ),
            );
            assert_eq!(repo.run(1)["cause"], "check_failed", "{removal}");
        }
    }
}

#[test]
fn work_that_removes_a_file_still_has_what_warm_builds_from_the_rest() {
    let repo = Repo::new();
    commit_sources(
        &repo,
        &node(
            "a",
            "rm src/tool",
            "owns: src, contract: {checks: test -f out/main}",
        ),
    );
    repo.run(0);
    repo.cli("reproduce p", 0);
}

#[test]
fn a_file_that_another_node_removed_outside_the_view_is_not_built_either() {
    let repo = Repo::new();
    let user = node(
        "user",
        "touch a",
        "owns: a, inputs: [], contract: {checks: test -f out/tool}",
    );
    let remover = node(
        "remover",
        "rm src/tool",
        "owns: src, contract: {checks: 'true'}",
    );
    commit_sources(&repo, &(user + &remover));
    assert_contains(
        &repo.run(1)["reason"],
        &["once assembled", "test -f out/tool"],
    );
}

#[test]
fn a_gate_on_the_working_tree_has_nothing_built_from_a_deleted_file() {
    let repo = Repo::new();
    commit_sources(
        &repo,
        &node(
            "a",
            "true",
            "owns: src, contract: {checks: test -f out/tool}",
        ),
    );
    repo.cli("gate p.yaml", 0);
    repo.sh("rm src/tool");
    repo.cli("gate p.yaml", 1);
}

#[test]
fn a_layer_that_gc_cannot_remove_is_removed_by_a_later_one() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    repo.commit_one_node("touch a", "true", "\nsandbox: {warm: 'true'}");
    repo.run(0);
    repo.cli("land p", 0);
    let user = repo.sh(&format!("docker create {} true", repo.layer_images()));
    let first = repo.json("gc", 0);
    repo.sh(&format!("docker rm {user}"));
    assert_eq!(first["layers"]["count"], 0);
    assert_contains(&first["notes"], &["can't be removed just now"]);
    assert_eq!(repo.json("gc", 0)["layers"]["count"], 1);
    assert_eq!(repo.layer_images(), "");
}

#[test]
fn gc_finds_a_layer_in_the_engine_that_made_it() {
    let Some(mut repo) = Repo::on_docker() else {
        return;
    };
    repo.commit_one_node("touch a", "true", "\nsandbox: {warm: 'true'}");
    repo.run(0);
    repo.cli("land p", 0);
    repo.cli("daemon stop", 0);
    repo.set_env(
        "DOCKER_HOST",
        &format!("unix://{}/no-engine", repo.scratch.display()),
    );
    assert_eq!(repo.json("gc", 0)["layers"]["count"], 1);
    repo.set_env("DOCKER_HOST", &docker_host());
    assert_eq!(repo.layer_images(), "");
}
