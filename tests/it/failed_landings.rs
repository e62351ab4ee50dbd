//! A landing that fails leaves the branch, the index and every file as they were.

use crate::harness::*;

/// A script that prints the branch, a checksum of the index, each file with its kind and mode, and
/// what a landing may leave in `.git`.
const DESCRIBE_CHECKOUT: &str = r#"git rev-parse HEAD; cksum "$(git rev-parse --git-path index)"
    find . -name .git -prune -o -printf '%p %y %m %l\n' | sort
    grep -r . --exclude=.git --exclude-dir=.git | sort
    find "$(git rev-parse --git-common-dir)" -name gatework -prune \
        -o \( -name '*.lock' -o -name 'gatework-*' \) -print"#;

/// In a smudge filter, this gives the id of the process that lands. That process started the git
/// that started the filter.
const LANDER: &str = "$(cut -d \" \" -f 4 /proc/$PPID/stat)";

/// Runs a goal with every kind of change. Git writes `z` last, through the filter `x`.
fn accepted() -> Repo {
    let repo = Repo::new();
    repo.commit(
        "mkdir -p folder/in linked gone elsewhere; echo old | \
            tee edited file mode z folder/in/x linked/x gone/x elsewhere/x
        ln -s edited link; ln -s elsewhere opened; echo 'z filter=x' > .gitattributes; \
            chmod 600 edited; chmod 700 gone",
    );
    let script = "rm -r file folder linked gone link opened; mkdir -p file new/deep opened; \
        ln -s elsewhere linked; ln -s mode link; chmod +x mode; echo new | \
        tee edited z folder file/x new/deep/x opened/x";
    repo.commit_pipeline(&format!(
        "nodes:\n  a:\n    script: {script}\n    owns: '**'\n    contract: {{checks: 'true'}}\n"
    ));
    repo.run(0);
    repo.sh("echo staged >> README.md; git add README.md; echo unstaged >> README.md");
    repo.sh("git config filter.x.clean cat; git config filter.x.required true");
    repo
}

fn set_smudge_filter(repo: &Repo, command: &str) {
    repo.sh(&format!("git config filter.x.smudge '{command}'"));
}

fn assert_lands(repo: &Repo) {
    set_smudge_filter(repo, "cat");
    repo.cli("land p", 0);
    assert_eq!(
        repo.sh("git status --porcelain; cat z opened/x elsewhere/x"),
        "MM README.md\nnew\nnew\nold"
    );
    assert!(!repo.sh(DESCRIBE_CHECKOUT).contains(".git/gatework-"));
}

#[test]
fn whatever_fails_during_the_checkout_all_is_as_before() {
    let repo = accepted();
    let before = repo.sh(DESCRIBE_CHECKOUT);
    let children = format!("$(cat /proc/{LANDER}/task/*/children)");
    for failure in [
        "false".to_string(),
        "kill -9 $PPID".into(),
        format!("kill -9 {LANDER}; cat"),
        // Both the git that writes files, and the one that has locked the branch.
        format!("kill -9 {children}"),
        // Only the latter, so that the checkout succeeds and the branch can't be moved.
        format!("for git in {children}; do [ $git = $PPID ] || kill -9 $git; done; cat"),
    ] {
        set_smudge_filter(&repo, &failure);
        repo.cli("land p", 3);
        assert_eq!(repo.sh(DESCRIBE_CHECKOUT), before, "{failure}");
    }
    assert_lands(&repo);
}

#[test]
fn a_linked_work_tree_is_put_back_too() {
    let mut repo = accepted();
    set_smudge_filter(&repo, "cat");
    repo.sh("git checkout -q --detach; git worktree add -q ../linked main");
    repo.root.set_file_name("linked");
    let before = repo.sh(DESCRIBE_CHECKOUT);
    set_smudge_filter(
        &repo,
        &format!("kill -9 $(cat /proc/{LANDER}/task/*/children)"),
    );
    repo.cli("land p", 3);
    assert_eq!(repo.sh(DESCRIBE_CHECKOUT), before);
}

#[test]
fn somebody_elses_lock_stays() {
    let repo = accepted();
    set_smudge_filter(&repo, "cat");
    for lock in ["index.lock", "HEAD.lock", "refs/heads/main.lock"] {
        repo.sh(&format!("touch .git/{lock}"));
        let before = repo.sh(DESCRIBE_CHECKOUT);
        assert_contains(&repo.cli("land p", 3).err, &[lock]);
        assert_eq!(repo.sh(DESCRIBE_CHECKOUT), before);
        repo.sh(&format!("rm .git/{lock}"));
    }
}

#[test]
fn a_checkout_that_fails_after_the_daemon_was_killed_is_undone() {
    let repo = accepted();
    let before = repo.sh(DESCRIBE_CHECKOUT);
    set_smudge_filter(&repo, &format!("{HOLD}; false"));
    let mut landing = repo.spawn("land p");
    repo.wait_until_held();
    repo.kill_daemon();
    landing.wait().unwrap();
    repo.release();
    wait_until("the landing to end", || {
        !repo.root.join(".git/gatework-landing").exists()
    });
    assert_eq!(repo.sh(DESCRIBE_CHECKOUT), before);
}

#[test]
fn a_landing_whose_processes_were_all_killed_is_undone_by_the_next_which_loses_no_edit() {
    let repo = accepted();
    let before = repo.sh(DESCRIBE_CHECKOUT);
    let daemon = repo.daemon_status()["pid"].clone();
    set_smudge_filter(
        &repo,
        &format!("kill -9 {daemon} {LANDER} $(cat /proc/{LANDER}/task/*/children)"),
    );
    repo.spawn("land p").wait().unwrap();
    repo.sh("echo mine > edited");

    assert_contains(
        &repo.cli("land p", 1).err,
        &["is now undone", "gatework-kept-"],
    );
    assert_eq!(
        repo.sh("cat .git/gatework-kept-*/edited; rm -r .git/gatework-kept-*"),
        "mine"
    );
    assert_eq!(repo.sh(DESCRIBE_CHECKOUT), before);
    assert_lands(&repo);
}

#[test]
fn what_a_person_saves_during_a_landing_that_fails_is_kept() {
    let repo = accepted();
    set_smudge_filter(
        &repo,
        "echo mine >> edited; echo also mine > new/deep/x; false",
    );
    assert_contains(
        &repo.cli("land p", 3).err,
        &["In case you edited edited", ".git/gatework-kept-"],
    );
    assert_eq!(repo.sh("cat edited"), "old");
    let kept = repo.sh("cd .git/gatework-kept-*; find . -type f | sort | xargs cat");
    assert_eq!(kept, "new\nmine\nalso mine");
}

#[test]
fn a_checkout_that_fails_is_undone() {
    let repo = Repo::new();
    accept_goal_with_filtered_file(&repo);
    repo.cli("land p", 3);
    assert_eq!(repo.sh("git status --porcelain; cat b"), "old");
}

#[test]
fn a_checkout_that_outlives_the_daemon_is_completed() {
    let repo = Repo::new();
    let commit = accept_goal_with_filtered_file(&repo);
    repo.cli("land p", 3);
    repo.sh(&format!("git config filter.x.smudge '{HOLD}; cat'"));
    let mut landing = repo.spawn("land p");
    repo.wait_until_held();
    repo.kill_daemon();
    landing.wait().unwrap();
    repo.release();
    wait_until("the branch to move", || {
        repo.sh("git rev-parse main") == commit
    });
    assert_eq!(repo.sh("git status --porcelain"), "");
    assert_eq!(repo.status("p"), "landed: a accepted");
}

/// Runs a goal that writes `z` through a filter that fails. Returns the verified commit.
fn accept_goal_with_filtered_file(repo: &Repo) -> serde_json::Value {
    repo.commit("echo old > b; echo 'z filter=x' > .gitattributes");
    repo.commit_pipeline(
        "
        nodes:
          a:
            script: echo new | tee a b z
            owns: [a, b, z]
            contract: {checks: 'true'}
        ",
    );
    let commit = repo.run(0)["commit"].clone();
    repo.sh(
        "git config filter.x.required true; git config filter.x.clean cat; \
         git config filter.x.smudge false",
    );
    commit
}
