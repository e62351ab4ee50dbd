//! Running as a CI job would: in a fresh clone, with the state copied from an earlier job.

use crate::harness::scenarios::run_chain;
use crate::harness::*;

#[test]
fn a_second_clone_on_a_detached_head_with_a_copied_state_calls_no_agent() {
    let mut repo = Repo::new();
    repo.set_env("GATEWORK_STATE", ".state");
    run_chain(&repo, "");
    assert_eq!(repo.sh("git status --porcelain"), "");
    repo.commit("echo remark >> spec");
    repo.sh(
        "$GATEWORK daemon stop; git clone -q --depth 1 file://$PWD ../ci; \
         cp -R .state ../ci; git -C ../ci checkout -q --detach",
    );
    repo.sh("rm -rf .git");
    repo.root.set_file_name("ci");
    assert_eq!(repo.run(0)["tally"]["gates"], 1);
    assert_eq!(repo.take_calls(), "");
    assert_eq!(repo.goal_file("twice"), "ONE\nONE");
}
