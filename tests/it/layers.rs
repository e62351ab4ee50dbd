//! `prepare` and `warm`, on each engine.

use serde_json::Value;

use crate::harness::*;

fn sandbox(repo: &Repo, node: &str) -> Value {
    repo.json(&format!("report p {node}"), 0)["nodes"][0]["gate"]["sandbox"].clone()
}

fn node(name: &str, script: &str, rest: &str) -> String {
    format!("  {name}:\n    script: {script}\n    <<: {{attempts: 1, {rest}}}\n")
}

#[test]
fn ten_gates_share_one_layer_for_each_manifest_and_gc_collects_it() {
    on_each_engine().for_each(|mut repo| {
        repo.set("HTTPS_PROXY", "user:proxy-secret");
        repo.commit("echo left > deps");
        let prepare = r#"{run: 'test ! -e README.md -a ${#HTTPS_PROXY} = 17; echo via $HTTPS_PROXY; cp deps installed; cp deps ~/cache', inputs: deps}"#;
        let check = r#"inputs: [], contract: {checks: 'cmp deps installed && cmp deps ~/cache && test -z "$HTTPS_PROXY" && rm installed ~/cache'}"#;
        let mut nodes = String::from_iter((0..10).map(|n| {
            node(&format!("n{n}"), &format!("touch n{n}"), &format!("owns: n{n}, {check}"))
        }));
        nodes += &node("adds", "echo right >> deps", &format!("owns: deps, {check}"));
        repo.pipeline(&format!(
            "concurrency: 11\nsandbox: {{prepare: {prepare}}}\nnodes:\n{nodes}"
        ));
        assert_eq!(repo.cli("run p.yaml", 0).err.matches("prepare: ").count(), 2);
        assert_eq!(sandbox(&repo, "n0")["layers"], sandbox(&repo, "n9")["layers"]);
        assert_eq!(
            (&sandbox(&repo, "n0")["changed_inputs"], &sandbox(&repo, "adds")["changed_inputs"]),
            (&Value::Array(vec![]), &vec!["deps"].into())
        );
        has(&repo.cli("logs p adds", 0).out, &["via $HTTPS_PROXY"]);
        assert_eq!(
            repo.sh(
                "grep -rla proxy-secret .git ~ || :; git ls-tree --name-only gatework/p installed"
            ),
            ""
        );

        assert_eq!(repo.json("gc", 0)["layers"]["count"], 0);
        repo.cli("land p", 0);
        assert_eq!(repo.json("gc", 0)["layers"]["count"], 2);
        assert_eq!(
            (repo.sh("ls .git/gatework/layers"), repo.layer_images()),
            ("".into(), "".into())
        );
    });
}

#[test]
fn a_failed_prepare_is_an_error_on_the_base_and_the_agents_failure_on_its_own_manifest() {
    on_each_engine().for_each(|repo| {
        repo.commit("echo bad > a");
        let script = "if [ $GATEWORK_ATTEMPT = 1 ]; then echo bad; else echo better; fi > a";
        repo.one_node(
            script,
            "true",
            "\nsandbox: {prepare: {run: '! grep bad a', inputs: a}}",
        );
        has(
            &repo.run(3)["reason"],
            &["`prepare` exited with 1 on the base", "bad"],
        );
        assert_eq!(repo.calls(), "");
        repo.commit("echo good > a");
        assert_eq!(repo.run(0)["nodes"]["a"]["attempts"], 2);
        has(&repo.brief("a", 2), &["Check `prepare`: exited with 1"]);
    });
}

#[test]
fn the_view_wins_over_whatever_a_layer_left() {
    on_each_engine().for_each(|repo| {
        repo.commit("mkdir tests src; echo real | tee deps tests/t src/x gone file");
        let prepare = "echo forged | tee deps gone kept; mkdir tests held file; touch tests/conftest.py held/x file/x; ln -s /tmp src";
        let check = "test \"$(cat deps src/x file kept | xargs)\" = 'real real real forged' -a ! -L src -a ! -e gone -a ! -e held -a \"$(ls tests)\" = t";
        let contract = serde_json::json!({"checks": check, "protect": "tests", "hidden": "held"});
        let nodes = node("a", "rm gone", &format!("owns: gone, contract: {contract}"));
        repo.pipeline(&format!(
            "sandbox: {{prepare: {{run: '{prepare}', inputs: deps}}}}\nnodes:\n{nodes}"
        ));
        repo.run(0);
    });
}

#[test]
fn over_a_warm_layer_only_changed_files_are_newer_and_undeclared_ones_are_gone() {
    on_each_engine().for_each(|repo| {
        repo.commit("mkdir other; touch same changed other/x");
        let check = "test changed -nt built -a ! same -nt built -a ! -e other -a -f prepared";
        let nodes = node(
            "a",
            "echo x > changed",
            &format!("owns: changed, inputs: same, contract: {{checks: {check}}}"),
        );
        repo.pipeline(&format!("sandbox: {{prepare: touch prepared, warm: 'test -f prepared -a -f other/x -a ! -s changed && touch built; false'}}\nnodes:\n{nodes}"));
        has(&repo.cli("run p.yaml", 0).err, &["warm exited with 1; gates start from what it left"]);
        assert_eq!(sandbox(&repo, "a")["layers"][1]["succeeded"], false);
    });
}

/// `warm` builds `out/NAME` from each `src/NAME`, and so does the check, as far as it is out of date.
fn built_from_sources(repo: &Repo, nodes: &str) {
    repo.commit("mkdir src; echo 1 > src/main; echo 2 > src/tool");
    repo.pipeline(&format!(
        "sandbox: {{warm: 'mkdir out; cp src/* out'}}\nnodes:\n{nodes}"
    ));
}

#[test]
fn no_check_passes_on_what_warm_built_from_a_file_that_the_work_removed() {
    for removal in [
        "rm src/tool",
        "mv src/tool src/other",
        "rm src/tool; mkdir src/tool; touch src/tool/x",
    ] {
        on_each_engine().for_each(|repo| {
            built_from_sources(
                &repo,
                &node(
                    "a",
                    removal,
                    "owns: src, contract: {checks: test -f out/tool}",
                ),
            );
            assert_eq!(repo.run(1)["cause"], "check_failed", "{removal}");
        });
    }
}

#[test]
fn work_that_removes_a_file_still_has_what_warm_builds_from_the_rest() {
    let repo = Repo::new();
    built_from_sources(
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
    built_from_sources(&repo, &(user + &remover));
    has(
        &repo.run(1)["reason"],
        &["once assembled", "test -f out/tool"],
    );
}

#[test]
fn a_gate_on_the_working_tree_has_nothing_built_from_a_deleted_file() {
    let repo = Repo::new();
    built_from_sources(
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
    repo.one_node("touch a", "true", "\nsandbox: {warm: 'true'}");
    repo.run(0);
    repo.cli("land p", 0);
    let user = repo.sh(&format!("docker create {} true", repo.layer_images()));
    let first = repo.json("gc", 0);
    repo.sh(&format!("docker rm {user}"));
    assert_eq!(first["layers"]["count"], 0);
    has(&first["notes"], &["can't be removed just now"]);
    assert_eq!(repo.json("gc", 0)["layers"]["count"], 1);
    assert_eq!(repo.layer_images(), "");
}

#[test]
fn gc_finds_a_layer_in_the_engine_that_made_it() {
    let Some(mut repo) = Repo::on_docker() else {
        return;
    };
    repo.one_node("touch a", "true", "\nsandbox: {warm: 'true'}");
    repo.run(0);
    repo.cli("land p", 0);
    repo.cli("daemon stop", 0);
    repo.set(
        "DOCKER_HOST",
        &format!("unix://{}/no-engine", repo.scratch.display()),
    );
    assert_eq!(repo.json("gc", 0)["layers"]["count"], 1);
    repo.set("DOCKER_HOST", &docker_host());
    assert_eq!(repo.layer_images(), "");
}
