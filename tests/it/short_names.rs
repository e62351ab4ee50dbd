//! What a command may leave out: the end of a goal's id, and the name of its only node.

use serde_json::json;

use crate::harness::*;

fn with_goals(ids: &[&str], keys: &str) -> Repo {
    let repo = Repo::new();
    repo.commit_one_node("echo working; echo 1 > a", "true", keys);
    for id in ids {
        repo.sh(&format!("$GATEWORK run p.yaml --id {id} || [ $? = 4 ]"));
    }
    repo
}

#[test]
fn the_start_of_an_id_names_its_goal() {
    let repo = with_goals(&["invoices-1d3e"], "");
    assert_eq!(repo.json("wait inv", 0)["id"], "invoices-1d3e");
    assert_eq!(
        repo.json("submit p.yaml --after inv", 0)["after"],
        "invoices-1d3e"
    );
}

#[test]
fn a_start_that_several_ids_have_is_refused() {
    let repo = with_goals(&["tax-1", "tax-2"], "");
    assert_contains(&repo.cli("cancel tax", 2).err, &["tax-1", "tax-2"]);
}

#[test]
fn a_whole_id_wins_over_the_start_of_another() {
    let repo = with_goals(&["tax", "tax-2"], "");
    assert_eq!(repo.json("status tax", 0)["id"], "tax");
}

#[test]
fn the_only_node_needs_no_name() {
    let repo = with_goals(&["p"], "approval: true");
    assert_contains(&repo.cli("why p", 0).out, &["a is paused"]);
    assert_contains(&repo.cli("logs p", 0).out, &["working"]);
    repo.cli("approve p", 0);
    repo.cli("wait p", 0);
    assert_contains(
        &repo.cli("reject p --reason again", 0).out,
        &["Sent a back"],
    );
}

#[test]
fn one_of_several_nodes_must_be_named() {
    let repo = Repo::new();
    let nodes = json!({"a": node_making("a", "maker"), "b": node_making("b", "maker")});
    repo.commit_with_agents(
        json!({"maker": "touch $GATEWORK_NODE"}),
        json!({"nodes": nodes}),
    );
    repo.run(0);
    assert_contains(&repo.cli("why p", 2).err, &["name one, such as a, b"]);
}

#[test]
fn a_diff_can_be_only_counted() {
    let repo = with_goals(&["p"], "");
    assert_contains(
        &repo.cli("diff p --stat", 0).out,
        &[" a |", "1 file changed, 1 insertion(+)"],
    );
}
