//! What `engine: kubernetes` does with no cluster. `on_kubernetes` has the rest.

use serde_json::json;

use crate::harness::*;

#[test]
fn what_a_cluster_cannot_give_is_refused_with_what_to_do() {
    let mut repo = Repo::new();
    repo.commit("echo FROM x > Dockerfile");
    let cast = |repo: &Repo, sandbox| {
        repo.cast(
            json!({"maker": "touch a"}),
            json!({"sandbox": sandbox, "nodes": {"a": making("a", "maker")}}),
        )
    };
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
        cast(&repo, with(sandbox, json!({"engine": "kubernetes"})));
        has(&repo.cli("validate p.yaml", 2).err, &[said, "p.yaml:"]);
    }
    repo.set("GATEWORK_ENGINE", "kubernetes");
    for (sandbox, said) in [
        (
            json!({"build": "Dockerfile"}),
            "GATEWORK_ENGINE is kubernetes, but",
        ),
        (json!({}), "GATEWORK_KUBERNETES_IMAGE"),
        (json!({"image": "x"}), "set KUBECONFIG"),
    ] {
        cast(&repo, sandbox);
        has(&repo.run(3)["reason"], &[said]);
    }
    assert_eq!(repo.calls(), "");
}

#[test]
fn a_cluster_that_does_not_answer_is_an_error_at_once_and_its_placement_makes_nothing_stale() {
    let mut repo = Repo::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let config = json!({
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    repo.sh(&format!("echo '{config}' > $S/config"));
    let cast = |repo: &Repo, namespace| {
        let sandbox = json!({"kubernetes": {"namespace": namespace}});
        repo.cast(
            json!({"maker": "touch a"}),
            json!({"sandbox": sandbox, "nodes": {"a": making("a", "maker")}}),
        )
    };
    cast(&repo, "one");
    for (name, value) in [
        ("KUBECONFIG", "../scratch/config"),
        ("GATEWORK_ENGINE", "kubernetes"),
        ("GATEWORK_KUBERNETES_IMAGE", "x"),
    ] {
        repo.set(name, value);
    }
    let goal = repo.run(3);
    has(
        &goal["reason"],
        &[&format!("no Kubernetes cluster answers at {server}")],
    );
    assert_eq!(
        (&goal["nodes"]["a"]["attempts"], repo.calls()),
        (&json!(0), "".into())
    );
    repo.set("GATEWORK_ENGINE", "bubblewrap");
    repo.run(0);
    cast(&repo, "another");
    assert_eq!(repo.json("status p", 0)["nodes"]["a"]["state"], "accepted");
}
