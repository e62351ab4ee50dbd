//! `for_each`, which makes a node for each item.

use crate::harness::*;

/// Commits two packages, one with an odd name, and leaves a third uncommitted. Writes a pipeline
/// with a node for each package, and one that counts them.
fn packages() -> Repo {
    let repo = Repo::new();
    repo.commit(
        "mkdir -p 'pkg/[id], x' pkg/b/deep; touch 'pkg/[id], x/f' pkg/b/deep/f pkg/file; \
         echo 'checks: test -f \"$GATEWORK_ITEM/done\"' > c.yaml",
    );
    repo.sh("mkdir pkg/uncommitted");
    let yaml = r#"
        agents: {x: {run: 'touch "$GATEWORK_ITEM/done"'}, y: {run: ls pkg/*/done | wc -l > n}}
        nodes:
          port:
            agent: x
            for_each: {dirs: pkg/*}
            task: "Port ${{ item }}."
            owns: "${{ item }}/done"
            inputs: []
            contract: c.yaml
          count:
            agent: y
            task: t
            needs: port
            owns: n
            contract: {checks: test $(ls pkg/*/done | wc -l) = $(cat n)}"#;
    std::fs::write(repo.root.join("p.yaml"), yaml).unwrap();
    repo
}

#[test]
fn for_each_makes_a_node_for_each_folder_of_the_base_whatever_its_name() {
    let repo = packages();
    assert_eq!(
        states_of(&repo.run(0)),
        "accepted: count accepted, port/pkg/[id], x accepted, port/pkg/b accepted"
    );
    assert_contains(&repo.cli("report p port/pkg/b", 0).out, &["Port pkg/b."]);
}

#[test]
fn a_new_folder_calls_only_the_agents_that_it_concerns() {
    let repo = packages();
    repo.run(0);
    repo.commit("touch pkg/uncommitted/f");
    assert_contains(
        &repo.json("status p", 0)["reason"],
        &["port/pkg/uncommitted is new"],
    );
    assert_eq!(repo.run(0)["tally"]["calls"], 2);
    assert_eq!(repo.goal_file("n"), "3");
}
