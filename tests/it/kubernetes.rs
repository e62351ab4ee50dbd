//! What `engine: kubernetes` does with no cluster. `on_kubernetes` has the rest.

use serde_json::{Value, json};

use crate::harness::*;

/// Commits one node with this sandbox.
fn commit_sandbox(repo: &Repo, sandbox: Value) {
    repo.commit_with_agents(
        json!({"maker": "touch a"}),
        json!({"sandbox": sandbox, "nodes": {"a": node_making("a", "maker")}}),
    );
}

#[test]
fn a_sandbox_that_no_cluster_can_give_is_refused_with_what_to_do() {
    let repo = Repo::new();
    repo.commit("echo FROM x > Dockerfile");
    for (sandbox, said) in [
        (json!({"build": "Dockerfile"}), "push the image"),
        (json!({"mount": "/opt"}), "can't `mount`"),
        (
            json!({"kubernetes": {"namespace": "../x"}}),
            "`../x` is not a name",
        ),
        (
            json!({"kubernetes": {"tolerations": [{"key": "gpu"}]}}),
            "only a taint's key",
        ),
        (json!({"kubernetes": {"name_space": "x"}}), "`namespace`"),
        (
            json!({"kubernetes": {"secrets": {"A B": "keys"}}}),
            "can't come from a Secret",
        ),
        (
            json!({"kubernetes": {"secrets": {"KEY": "keys/"}}}),
            "`name/key`",
        ),
    ] {
        commit_sandbox(&repo, with_keys(sandbox, json!({"engine": "kubernetes"})));
        assert_contains(&repo.cli("validate p.yaml", 2).err, &[said, "p.yaml:"]);
    }
}

#[test]
fn a_cluster_that_is_not_set_up_is_an_error_that_says_what_to_do() {
    let mut repo = Repo::new();
    repo.commit("echo FROM x > Dockerfile");
    repo.set_env("GATEWORK_ENGINE", "kubernetes");
    for (sandbox, said) in [
        (
            json!({"build": "Dockerfile"}),
            "GATEWORK_ENGINE is kubernetes, but",
        ),
        (json!({}), "GATEWORK_KUBERNETES_IMAGE"),
        (json!({"image": "x"}), "set KUBECONFIG"),
    ] {
        commit_sandbox(&repo, sandbox);
        assert_contains(&repo.run(3)["reason"], &[said]);
    }
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn a_cluster_that_does_not_answer_is_an_error_at_once() {
    let mut repo = Repo::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for connection in listener.incoming() {
            drop(connection);
        }
    });
    let config = json!({
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    repo.sh(&format!("echo '{config}' > $S/config"));
    commit_sandbox(&repo, json!({"kubernetes": {"namespace": "one"}}));
    for (name, value) in [
        ("KUBECONFIG", "../scratch/config"),
        ("GATEWORK_ENGINE", "kubernetes"),
        ("GATEWORK_KUBERNETES_IMAGE", "x"),
    ] {
        repo.set_env(name, value);
    }
    let goal = repo.run(3);
    assert_contains(
        &goal["reason"],
        &[&format!("no Kubernetes cluster answers at {server}")],
    );
    assert_eq!(goal["nodes"]["a"]["attempts"], 0);
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn a_change_of_placement_makes_nothing_stale() {
    let repo = Repo::new();
    commit_sandbox(&repo, json!({"kubernetes": {"namespace": "one"}}));
    repo.run(0);
    commit_sandbox(&repo, json!({"kubernetes": {"namespace": "another"}}));
    assert_eq!(repo.json("status p", 0)["nodes"]["a"]["state"], "accepted");
}
