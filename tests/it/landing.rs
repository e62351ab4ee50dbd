//! `land`, `--after` and `reproduce`.

use crate::harness::*;

fn goals(repo: &Repo, checks: &[(&str, &str)]) {
    for (name, check) in checks {
        let yaml = format!(
            "nodes:\n  {name}:\n    script: echo {name} > {name}\n    owns: {name}\n    contract: {{checks: '{check}'}}\n"
        );
        repo.write_pipeline(&format!("{name}.yaml"), &yaml);
    }
    repo.commit("");
}

#[test]
fn nothing_of_the_users_is_overwritten() {
    let repo = Repo::new();
    repo.commit("echo old > a");
    repo.pipeline("nodes:\n  a:\n    script: echo new > a; mkdir d; touch d/new\n    owns: [a, d]\n    contract: {checks: 'true'}\n");
    let commit = repo.run(0)["commit"].clone();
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
        has(&repo.cli("land p", 1).err, &[words]);
        assert_eq!(repo.sh(look), before);
        repo.sh(undo);
    }
    repo.sh("touch a; echo mine > README.md");
    assert_eq!(repo.json("land p", 0)["state"], "landed");
    assert_eq!(repo.sh("git rev-parse main"), commit);
    assert_eq!(
        repo.sh("git status --porcelain; cat a d/new"),
        " M README.md\nnew"
    );
}

#[test]
fn the_verified_commit_lands_wherever_the_base_is_checked_out() {
    let repo = Repo::new();
    goals(&repo, &[("x", "true"), ("y", "true")]);
    let commit = repo.json("run x.yaml", 0)["commit"].clone();
    repo.sh("git checkout -q --detach main");
    repo.cli("land x", 0);
    assert_eq!(repo.sh("test ! -e x; git rev-parse main"), commit);

    repo.sh("git worktree add -q ../linked main; cd ../linked; $GATEWORK run y.yaml");
    repo.cli("land y", 0);
    assert_eq!(
        repo.sh("test ! -e y; cd ../linked; git status --porcelain; cat y"),
        "y"
    );
}

#[test]
fn goals_that_land_at_once_are_each_verified_on_the_last_and_no_agent_is_called() {
    let repo = Repo::new();
    goals(
        &repo,
        &[("x", "test ! -e y"), ("y", "test ! -e x"), ("z", "true")],
    );
    ["x", "y", "z"]
        .iter()
        .for_each(|name| drop(repo.cli(&format!("run {name}.yaml"), 0)));
    let landings = ["x", "y", "z"].map(|name| repo.spawn(&format!("land {name} --refresh")));
    let codes = landings.map(|mut landing| landing.wait().unwrap().code().unwrap());
    assert!(codes == [0, 1, 0] || codes == [1, 0, 0], "{codes:?}");
    assert_eq!(
        (
            repo.sh("git status --porcelain; ls ? | wc -l"),
            repo.calls()
        ),
        ("2".into(), "x y z".into())
    );
    let loser = if codes[0] == 1 { "x" } else { "y" };
    has(
        &repo.cli(&format!("land {loser} --refresh"), 1).err,
        &["needs an agent", "check `test ! -e"],
    );
}

#[test]
fn landed_work_is_part_of_the_base_however_it_got_there() {
    let repo = Repo::new();
    repo.one_node(
        "echo $GATEWORK_ATTEMPT >> a",
        "test -s a",
        "approval: true\n    on_stale: redo",
    );
    repo.run(4);
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
    repo.sh("git merge -q --no-ff gatework/p -m Merge");
    assert_eq!(repo.status("p"), "landed: a accepted");
    repo.commit("echo person > a");
    assert_eq!(repo.run(0)["commit"], repo.sh("git rev-parse main"));
    assert_eq!(repo.calls(), "a");
    repo.commit("rm a");
    repo.run(4);
    assert_eq!(repo.calls(), "a");
}

#[test]
fn a_goal_after_another_waits_builds_on_it_and_lands_only_after_it() {
    let repo = Repo::new();
    goals(&repo, &[("x", "test -f p.yaml -a -f a")]);
    repo.one_node(&format!("{HOLD}; touch a"), "true", "approval: true");
    repo.sh("sed -i 's/-f p.yaml -a //' x.yaml");
    repo.cli("submit p.yaml", 0);
    assert_eq!(repo.json("submit x.yaml --after p", 0)["cause"], "after");
    has(
        &repo.cli("submit p.yaml --after x", 2).err,
        &["wait for itself"],
    );
    repo.release();
    has(
        &repo.json("wait x", 4)["reason"],
        &["after p, which is paused"],
    );
    repo.cli("approve p a", 0);
    repo.cli("wait x", 0);
    has(&repo.cli("land x", 1).err, &["land that first"]);
    repo.cli("land p", 0);
    repo.cli("land x", 0);
    assert_eq!(
        (repo.sh("ls a x | xargs"), repo.calls()),
        ("a x".into(), "a x".into())
    );
}

#[test]
fn reproduce_needs_nothing_from_the_users_repository_and_uses_no_cache() {
    let repo = Repo::new();
    repo.sh("mkdir -m 755 $S/data; touch $S/data/ok; chmod 755 $S $S/..; git checkout -qb gone");
    let data = repo.scratch.join("data");
    repo.one_node(
        "touch a",
        &format!("test -f a -a -f {}/ok", data.display()),
        &format!("\nsandbox: {{mount: {}}}", data.display()),
    );
    let base = repo.run(0)["base_commit"].clone();
    repo.sh(&format!("git checkout -q main; git branch -qD gone gatework/p; git reflog expire --expire=now --all; git gc -q --prune=now; ! git cat-file -e {base}"));
    has(
        &repo.json("status p", 0)["reason"],
        &["the base gone no longer exists"],
    );
    assert_eq!(repo.json("reproduce p", 0)["reproduced"], true);
    has(&repo.cli("report p a", 0).out, &["new file mode"]);
    repo.sh("rm $S/data/ok");
    has(
        &repo.cli("reproduce p", 1).out,
        &["does not reproduce", "exited with 1"],
    );
}

#[test]
fn a_landing_that_was_taken_back_is_never_reported_as_done() {
    let repo = Repo::new();
    repo.one_node("touch a", "true", "");
    let commit = repo.run(0)["commit"].clone();
    for _ in 0..2 {
        repo.cli("land p", 0);
        assert_eq!(
            repo.sh("git rev-parse main; git reset -q --hard HEAD^"),
            commit
        );
    }
    repo.commit("touch other");
    has(&repo.cli("land p", 1).err, &["no longer has that commit"]);
}

#[test]
fn a_checkout_that_fails_is_undone_and_one_that_outlives_the_daemon_is_completed() {
    let repo = Repo::new();
    repo.commit("echo old > b; echo 'z filter=x' > .gitattributes");
    repo.pipeline("nodes:\n  a:\n    script: echo new | tee a b z\n    owns: [a, b, z]\n    contract: {checks: 'true'}\n");
    let commit = repo.run(0)["commit"].clone();
    repo.sh("git config filter.x.required true; git config filter.x.clean cat; git config filter.x.smudge false");
    repo.cli("land p", 3);
    assert_eq!(repo.sh("git status --porcelain; cat b"), "old");

    repo.sh(&format!("git config filter.x.smudge '{HOLD}; cat'"));
    let mut landing = repo.spawn("land p");
    repo.until_held();
    repo.kill_daemon();
    landing.wait().unwrap();
    repo.release();
    until("the branch to move", || {
        repo.sh("git rev-parse main") == commit
    });
    assert_eq!(
        (repo.sh("git status --porcelain"), repo.status("p")),
        ("".into(), "landed: a accepted".into())
    );
}

#[test]
fn a_refresh_that_met_a_new_node_leaves_none_behind() {
    let repo = Repo::new();
    repo.one_node("touch a", "true", "");
    repo.run(0);
    repo.sh(
        "sed -i 's/^nodes:/&\\n  n: {agent: scripted2, owns: n, contract: {checks: x}}/' p.yaml",
    );
    has(&repo.cli("why p n", 0).out, &["it is new"]);
    repo.cli("land p --refresh", 1);
    repo.sh("git checkout -q p.yaml");
    assert_eq!(
        states(&repo.json("land p --refresh", 0)),
        "landed: a accepted"
    );
}
