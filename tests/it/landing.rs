//! `land`, `--after` and `reproduce`.

use std::io::{BufRead, BufReader};

use serde_json::Value;

use crate::harness::*;

/// Commits a pipeline `NAME.yaml` for each name and check. Its one node writes the file `NAME`.
fn commit_goals(repo: &Repo, checks: &[(&str, &str)]) {
    for (name, check) in checks {
        let keys = format!("owns: {name}, contract: {{checks: '{check}'}}");
        let node = scripted_node(name, &format!("echo {name} > {name}"), &keys);
        repo.write_pipeline(&format!("{name}.yaml"), &format!("nodes:\n{node}"));
    }
    repo.commit("");
}

/// Runs a goal that edits `a` and adds `d/new`.
fn accepted_edit() -> Repo {
    let repo = Repo::new();
    repo.commit("echo old > a");
    repo.commit_pipeline(
        "
        nodes:
          a:
            script: echo new > a; mkdir d; touch d/new
            owns: [a, d]
            contract: {checks: 'true'}
        ",
    );
    repo.run(0);
    repo
}

/// Runs a node that needs approval and would be redone, and merges its branch with git.
fn merged_by_a_person() -> Repo {
    let repo = Repo::new();
    repo.commit_one_node(
        "echo $GATEWORK_ATTEMPT >> a",
        "test -s a",
        "approval: true\n    on_stale: redo",
    );
    repo.run(4);
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
    repo.sh("git merge -q --no-ff gatework/p -m Merge");
    repo
}

/// Submits the goal `p`, whose agent is held, and then `x` after it. Returns `x`.
fn submit_one_after_another(repo: &Repo) -> Value {
    commit_goals(repo, &[("x", "test -f a")]);
    repo.commit_one_node(&format!("{HOLD}; touch a"), "true", "approval: true");
    repo.cli("submit p.yaml", 0);
    repo.json("submit x.yaml --after p", 0)
}

/// Runs a goal whose check reads `$S/data/ok`, and then removes its base from the repository.
fn accepted_on_a_base_that_is_gone() -> Repo {
    let repo = Repo::new();
    repo.sh("mkdir -m 755 $S/data; touch $S/data/ok; chmod 755 $S $S/..; git checkout -qb gone");
    let data = repo.scratch.join("data");
    repo.commit_one_node(
        "touch a",
        &format!("test -f a -a -f {}/ok", data.display()),
        &format!("\nsandbox: {{mount: {}}}", data.display()),
    );
    let base = repo.run(0)["base_commit"].clone();
    repo.sh(&format!(
        "git checkout -q main; git branch -qD gone gatework/p; \
         git reflog expire --expire=now --all; git gc -q --prune=now; \
         ! git cat-file -e {base}"
    ));
    repo
}

#[test]
fn nothing_of_the_users_is_overwritten() {
    let repo = accepted_edit();
    for (edit, words, undo) in [
        (
            "echo mine > a",
            "overwrite local changes",
            "git checkout -q a",
        ),
        (
            "echo mine > a; git add a",
            "overwrite local changes",
            "git reset -q --hard",
        ),
        (
            "mkdir d; echo mine > d/new",
            "d/new is in the way",
            "rm -r d",
        ),
        (
            "echo d > .git/info/exclude; mkdir d; echo mine > d/new",
            "d/new is in the way",
            "rm -r d",
        ),
        ("echo mine > d", "d is in the way", "rm d"),
        (
            "git bisect start",
            "a bisection is under way",
            "git bisect reset",
        ),
    ] {
        repo.sh(edit);
        let look =
            "git rev-parse main; git status --porcelain --ignored; grep -r . --exclude-dir=.git";
        let before = repo.sh(look);
        assert_contains(&repo.cli("land p", 1).err, &[words]);
        assert_eq!(repo.sh(look), before);
        repo.sh(undo);
    }
}

#[test]
fn an_edit_that_is_not_in_the_way_stays() {
    let repo = accepted_edit();
    let commit = repo.json("status p", 0)["commit"].clone();
    repo.sh("touch a; echo mine > README.md");
    assert_eq!(repo.json("land p", 0)["state"], "landed");
    assert_eq!(repo.sh("git rev-parse main"), commit);
    assert_eq!(
        repo.sh("git status --porcelain; cat a d/new"),
        " M README.md\nnew"
    );
}

#[test]
fn a_goal_lands_on_a_branch_that_is_not_checked_out() {
    let repo = Repo::new();
    commit_goals(&repo, &[("x", "true")]);
    let commit = repo.json("run x.yaml", 0)["commit"].clone();
    repo.sh("git checkout -q --detach main");
    repo.cli("land x", 0);
    assert_eq!(repo.sh("test ! -e x; git rev-parse main"), commit);
}

#[test]
fn a_goal_lands_in_the_work_tree_that_has_its_base_checked_out() {
    let repo = Repo::new();
    commit_goals(&repo, &[("y", "true")]);
    repo.sh("git checkout -q --detach main");
    repo.sh("git worktree add -q ../linked main; cd ../linked; $GATEWORK run y.yaml");
    repo.cli("land y", 0);
    assert_eq!(
        repo.sh("test ! -e y; cd ../linked; git status --porcelain; cat y"),
        "y"
    );
}

#[test]
fn goals_that_land_at_once_are_each_verified_on_the_last() {
    let repo = Repo::new();
    commit_goals(
        &repo,
        &[("x", "test ! -e y"), ("y", "test ! -e x"), ("z", "true")],
    );
    for name in ["x", "y", "z"] {
        repo.cli(&format!("run {name}.yaml"), 0);
    }
    let landings = ["x", "y", "z"].map(|name| repo.spawn(&format!("land {name} --refresh")));
    let codes = landings.map(|mut landing| landing.wait().unwrap().code().unwrap());
    assert!(codes == [0, 1, 0] || codes == [1, 0, 0], "{codes:?}");
    assert_eq!(repo.sh("git status --porcelain; ls ? | wc -l"), "2");
    assert_eq!(repo.take_calls(), "x y z");
    let loser = if codes[0] == 1 { "x" } else { "y" };
    assert_contains(
        &repo.cli(&format!("land {loser} --refresh"), 1).err,
        &["needs an agent", "check `test ! -e"],
    );
}

#[test]
fn a_goal_that_a_person_merged_has_landed() {
    let repo = merged_by_a_person();
    assert_eq!(repo.status("p"), "landed: a accepted");
}

#[test]
fn landed_work_is_part_of_the_base_however_it_got_there() {
    let repo = merged_by_a_person();
    repo.commit("echo person > a");
    assert_eq!(repo.run(0)["commit"], repo.sh("git rev-parse main"));
    assert_eq!(repo.take_calls(), "a");
}

#[test]
fn landed_work_that_no_longer_passes_is_done_again() {
    let repo = merged_by_a_person();
    repo.commit("echo person > a");
    repo.run(0);
    repo.take_calls();
    repo.commit("rm a");
    repo.run(4);
    assert_eq!(repo.take_calls(), "a");
}

#[test]
fn a_goal_after_another_waits_for_it() {
    let repo = Repo::new();
    assert_eq!(submit_one_after_another(&repo)["cause"], "after");
    repo.release();
    assert_contains(
        &repo.json("wait x", 4)["reason"],
        &["after p, which is paused"],
    );
}

#[test]
fn goals_cannot_wait_for_each_other() {
    let repo = Repo::new();
    submit_one_after_another(&repo);
    assert_contains(
        &repo.cli("submit p.yaml --after x", 2).err,
        &["wait for itself"],
    );
}

#[test]
fn a_goal_after_another_lands_only_after_it() {
    let repo = Repo::new();
    submit_one_after_another(&repo);
    repo.release();
    repo.cli("wait x", 4);
    repo.cli("approve p a", 0);
    repo.cli("wait x", 0);
    assert_contains(&repo.cli("land x", 1).err, &["land that first"]);
    repo.cli("land p", 0);
    repo.cli("land x", 0);
    assert_eq!(repo.sh("ls a x | xargs"), "a x");
    assert_eq!(repo.take_calls(), "a x");
}

#[test]
fn a_goal_whose_base_is_gone_says_so() {
    let repo = accepted_on_a_base_that_is_gone();
    assert_contains(
        &repo.json("status p", 0)["reason"],
        &["the base gone no longer exists"],
    );
}

#[test]
fn reproduce_needs_nothing_from_the_users_repository() {
    let repo = accepted_on_a_base_that_is_gone();
    assert_eq!(repo.json("reproduce p", 0)["reproduced"], true);
    assert_contains(&repo.cli("report p a", 0).out, &["new file mode"]);
}

#[test]
fn reproduce_uses_no_cache() {
    let repo = accepted_on_a_base_that_is_gone();
    repo.cli("reproduce p", 0);
    repo.sh("rm $S/data/ok");
    assert_contains(
        &repo.cli("reproduce p", 1).out,
        &["does not reproduce", "exited with 1"],
    );
}

#[test]
fn a_landing_that_was_taken_back_is_never_reported_as_done() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "true", "");
    let commit = repo.run(0)["commit"].clone();
    for _ in 0..2 {
        repo.cli("land p", 0);
        assert_eq!(
            repo.sh("git rev-parse main; git reset -q --hard HEAD^"),
            commit
        );
    }
    repo.commit("touch other");
    assert_contains(&repo.cli("land p", 1).err, &["no longer has that commit"]);
}

#[test]
fn a_landed_goal_that_is_run_again_says_how_to_close_it() {
    let repo = Repo::with_accepted_goal();
    repo.cli("land p", 0);
    let landed = repo.sh("git rev-parse HEAD");
    assert_contains(
        &repo.cli("run p.yaml", 0).out,
        &["Close it: gatework land p"],
    );
    assert_eq!(repo.json("land p", 0)["state"], "landed");
    assert_eq!(repo.sh("git rev-parse HEAD"), landed);
}

#[test]
fn a_refresh_that_met_a_new_node_leaves_none_behind() {
    let repo = Repo::with_accepted_goal();
    repo.sh(
        "sed -i 's/^nodes:/&\\n  n: {agent: scripted2, owns: n, contract: {checks: x}}/' p.yaml",
    );
    assert_contains(&repo.cli("why p n", 0).out, &["it is new"]);
    repo.cli("land p --refresh", 1);
    repo.sh("git checkout -q p.yaml");
    assert_eq!(
        states_of(&repo.json("land p --refresh", 0)),
        "landed: a accepted"
    );
}

#[test]
fn land_is_not_offered_for_a_remote_branch() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "true", "");
    repo.sh("git update-ref refs/remotes/origin/main HEAD");
    let printed = repo.cli("run p.yaml --base origin/main --id p", 0).out;
    assert_contains(&printed, &["Take it: git merge gatework/p"]);
}

#[test]
fn a_landing_that_waits_for_its_goal_holds_up_no_other() {
    let repo = Repo::with_accepted_goal();
    let node = serde_json::json!({"agent": "held", "task": "Wait.", "owns": "b", "contract": {"checks": "true"}});
    let agent = serde_json::json!({"run": "until [ -e $S/go ]; do sleep 0.1; done; touch b", "pass_env": "S"});
    let pipeline = serde_json::json!({"agents": {"held": agent}, "nodes": {"b": node}});
    std::fs::write(repo.root.join("q.yaml"), pipeline.to_string()).unwrap();
    repo.cli("submit q.yaml", 0);
    let waiting = repo.spawn("land q --refresh");
    repo.cli("land p", 0);
    repo.sh("touch $S/go");
    expect_exit(waiting.wait_with_output().unwrap(), 0, "land q");
    repo.sh("test -e a; test -e b");
}

#[test]
fn a_refresh_shows_its_progress_while_the_gate_runs() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "test ! -e slow || sleep 60", "");
    repo.run(0);
    repo.commit("touch slow");
    let mut landing = repo.spawn("land p --refresh");
    let mut progress = BufReader::new(landing.stderr.take().unwrap()).lines();
    assert!(progress.any(|line| line.unwrap().contains("verifying")));
    repo.cli("cancel p", 0);
    assert_eq!(landing.wait().unwrap().code(), Some(1));
}
