//! A run of a pipeline that has run before.

use serde_json::{Value, json};

use crate::harness::*;

/// Runs two nodes that have nothing to do with each other. Returns the goal.
fn run_two_nodes(repo: &Repo) -> Value {
    repo.commit_with_agents(
        json!({"any": "touch $GATEWORK_NODE"}),
        json!({"nodes": {"a": node_making("a", "any"), "b": node_making("b", "any")}}),
    );
    repo.run(0)
}

#[test]
fn a_run_with_nothing_to_do_has_the_same_tally_whether_or_not_the_engine_is_asked() {
    let repo = Repo::new();
    let first = run_two_nodes(&repo);
    let confirmed = repo.run(0);
    // With no branch to confirm, the engine has to work the result out.
    repo.sh("git branch -D gatework/p");
    let worked_out = repo.run(0);
    assert_eq!(
        confirmed["tally"],
        json!({"calls": 0, "gates": 0, "reused_calls": 2, "reused_gates": 4})
    );
    assert_eq!(worked_out["tally"], confirmed["tally"]);
    assert_eq!(confirmed["commit"], first["commit"]);
    assert_eq!(repo.sh("git rev-parse gatework/p"), first["commit"]);
}

#[test]
fn a_run_with_nothing_to_do_can_start_a_watch() {
    let repo = Repo::new();
    run_two_nodes(&repo);
    assert_eq!(repo.json("run p.yaml --watch", 0)["watch"], true);
}

#[test]
fn a_run_with_nothing_to_do_still_refuses_another_base() {
    let repo = Repo::new();
    run_two_nodes(&repo);
    repo.sh("git switch -qc other");
    assert_contains(
        &repo.cli("run p.yaml --id p", 2).err,
        &["the base main, not other"],
    );
}

#[test]
fn a_goals_json_is_whole_when_an_agent_is_called_nodes() {
    let repo = Repo::new();
    repo.commit_with_agents(
        json!({"first": "touch a", "nodes": "touch b"}),
        json!({"nodes": {"a": node_making("a", "first"), "b": node_making("b", "nodes")}}),
    );
    for goal in [repo.run(0), repo.json("status p", 0)] {
        assert_eq!(goal["state"], "accepted");
        assert_eq!(goal["nodes"]["b"]["agent"], "nodes");
        assert!(goal["agents"]["nodes"].is_object(), "{goal}");
    }
}

mod slow {
    use super::*;

    #[test]
    fn a_second_run_starts_the_longest_remaining_path_first() {
        let repo = Repo::new();
        let script = "echo $GATEWORK_NODE >> $S/order; [ $GATEWORK_NODE != c ] || sleep 2; \
            echo $GATEWORK_OBJECTIVE > $GATEWORK_NODE";
        let nodes = json!({
            "a": node_making("a", "any"),
            "b": node_making("b", "any"),
            "c": with_keys(node_making("c", "any"), json!({"needs": "b"})),
        });
        repo.commit_with_agents(
            json!({"any": script}),
            json!({"concurrency": 1, "nodes": nodes}),
        );
        let first = |args: &str| {
            repo.cli(&format!("run p.yaml {args}"), 0);
            repo.sh("head -n 1 $S/order; rm $S/order")
        };
        assert_eq!(first("--id one --objective 1"), "a");
        assert_eq!(first("--id two --objective 2"), "b");
    }
}
