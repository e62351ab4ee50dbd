//! Damage to what is stored takes only its own goal, and trouble with the database loses nothing.

use crate::harness::*;

/// Runs SQL on the daemon's database.
fn sql(repo: &Repo, statements: &str) {
    let script = "import sqlite3, sys; sqlite3.connect('.git/gatework/state.db', \
        timeout=60).executescript(sys.argv[1])";
    let output = repo
        .command("/usr/bin/python3")
        .args(["-c", script, statements])
        .output();
    expect_exit(output.unwrap(), 0, statements);
}

/// Returns a repository with the accepted goals `p` and `q`, and no daemon running.
fn two_goals() -> Repo {
    let repo = Repo::new();
    repo.commit("mkdir many; cd many; for n in $(seq 30); do echo $n > $n; done");
    repo.commit_one_node("echo $$ $(date +%N) > a", "test -s a -a -s README.md", "");
    repo.run(0);
    repo.cli("run p.yaml --id q", 0);
    repo.cli("daemon stop", 0);
    repo.take_calls();
    repo
}

/// Returns a shell word for the file of a loose object in gatework's store.
fn loose_object(revision: &str) -> String {
    format!(".git/gatework/objects.git/objects/$(git rev-parse {revision} | sed 's,..,&/,')")
}

/// Like `two_goals`, with a record of `q` that can't be read.
fn with_damaged_goal() -> Repo {
    let repo = two_goals();
    sql(
        &repo,
        "UPDATE nodes SET record = replace(record, 'accepted', 'accepued') WHERE goal = 'q'",
    );
    repo
}

#[test]
fn a_damaged_record_takes_only_its_own_goal() {
    let tables = [
        "goals",
        "nodes",
        "attempts",
        "evidence",
        "proofs",
        "documents",
        "charges",
        "events",
    ];
    for (at, table) in tables.into_iter().enumerate() {
        let repo = two_goals();
        let garbage = ["substr(record, 9)", "CAST(x'ff00fe' AS TEXT)"][at % 2];
        let column = if table == "goals" { "id" } else { "goal" };
        sql(
            &repo,
            &format!("UPDATE {table} SET record = {garbage} WHERE {column} = 'q'"),
        );
        assert_eq!(
            repo.json("status", 0)["goals"].as_array().unwrap().len(),
            2,
            "{table}"
        );
        for command in ["stats", "run p.yaml --id r", "gc", "report p", "land p"] {
            repo.cli(command, 0);
        }
        assert_eq!(
            repo.json("gc --forget q", 0)["forgotten"][0],
            "q",
            "{table}"
        );
        repo.cli("run p.yaml --id q", 0);
    }
}

#[test]
fn a_damaged_goal_says_so() {
    let repo = with_damaged_goal();
    let listed = &repo.json("status", 0)["goals"][1];
    assert_eq!(listed["state"], "error");
    assert_contains(
        &listed["reason"],
        &["goal q is damaged", "gatework gc --forget q"],
    );
    assert_eq!(repo.json("stats", 0)["damaged"][0], "q");
}

#[test]
fn gc_keeps_all_that_a_damaged_goal_had() {
    let repo = with_damaged_goal();
    repo.sh(
        "git branch -qD gatework/q; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    assert_contains(&repo.cli("gc", 0).err, &["goal q is damaged"]);

    sql(
        &repo,
        "UPDATE nodes SET record = replace(record, 'accepued', 'accepted')",
    );
    repo.cli("land q", 0);
}

#[test]
fn a_damaged_object_is_copied_from_the_repository_again() {
    for object in [
        "main:README.md",
        "main:many",
        "main^{tree}",
        "main",
        "gatework/p:a",
        "gatework/p",
    ] {
        for command in ["run p.yaml --id r", "gc", "land p"] {
            let repo = two_goals();
            let damage = if command == "gc" { "echo garbage" } else { ":" };
            repo.sh(&format!(
                "file={}; rm $file; {damage} > $file",
                loose_object(object)
            ));
            repo.cli(command, 0);
            repo.cli("reproduce p", 0);
        }
    }
}

#[test]
fn a_damaged_pack_gives_up_what_is_sound_in_it() {
    for damage in [
        ": > $(ls *.idx)",
        "truncate -s -30 *.pack",
        "printf XXXX | dd of=$(ls *.pack) bs=1 seek=400 conv=notrunc",
    ] {
        let repo = two_goals();
        repo.cli("gc", 0);
        repo.cli("daemon stop", 0);
        repo.sh(&format!(
            "cd .git/gatework/objects.git/objects/pack; chmod u+w *; {damage}"
        ));
        for command in ["run p.yaml --id r", "gc", "land p"] {
            repo.cli(command, 0);
        }
    }
}

#[test]
fn an_object_that_is_lost_for_good_takes_only_its_own_goal() {
    let repo = two_goals();
    repo.sh(&format!(
        "file={}; rm $file; : > $file; git branch -qD gatework/q; \
         git reflog expire --expire=now --all; git gc -q --prune=now",
        loose_object("gatework/q:a")
    ));
    assert_contains(
        &repo.cli("land q", 3).err,
        &["the repository has no copy", "gc --forget"],
    );
    repo.cli("gc", 0);
    repo.cli("land p", 0);
}

#[test]
fn a_decision_that_cannot_be_stored_is_not_acknowledged() {
    let repo = two_goals();
    repo.start_daemon();
    sql(
        &repo,
        "CREATE TRIGGER refuse BEFORE INSERT ON contributions BEGIN SELECT RAISE(ABORT, \
         'no room'); END",
    );
    assert_contains(
        &repo.cli("board decide colour red --goal p", 3).err,
        &["can't write", "no room"],
    );
    assert!(!repo.cli("board show --goal p", 0).out.contains("red"));

    sql(&repo, "DROP TRIGGER refuse");
    wait_until("the database", || {
        repo.spawn("board decide size big --goal p")
            .wait()
            .unwrap()
            .success()
    });
    let before = repo.json("board show --goal p", 0)["decisions"].clone();
    repo.cli("daemon stop", 0);
    assert_eq!(repo.json("board show --goal p", 0)["decisions"], before);
    assert_contains(&before, &["big"]);
}

#[test]
fn a_watch_outlasts_a_database_error() {
    let repo = two_goals();
    sql(
        &repo,
        "UPDATE goals SET record = '!' || record WHERE id = 'q'",
    );
    let mut events = EventStream::from_now(&repo);
    wait_until("the error to be logged", || {
        repo.sh("cat .git/gatework/daemon.log")
            .contains("can't look at q")
    });
    sql(
        &repo,
        "UPDATE goals SET record = substr(record, 2) WHERE id = 'q'",
    );
    repo.commit("echo more >> README.md");
    events.wait_for(|event| event["goal"] == "q" && event["state"] == "stale");
}

#[test]
fn a_daemon_that_died_while_it_created_the_database_leaves_a_usable_one() {
    let repo = Repo::new();
    repo.sh(
        "ulimit -c 0; ulimit -f 2; ! $GATEWORK status 2> /dev/null; \
         test -e .git/gatework/state.db-journal",
    );
    repo.commit_one_node("touch a", "true", "");
    repo.run(0);
}

#[test]
fn a_lost_object_is_not_blamed_on_docker() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    repo.commit_one_node("echo paid > a", "false", "attempts: 1");
    repo.run(1);
    repo.sh(
        "rm .git/gatework/objects.git/objects/$(echo paid | git hash-object --stdin | \
         sed 's,..,&/,')",
    );
    let reason = repo.run(3)["reason"].to_string();
    assert_contains(&reason, &["the repository has no copy"]);
    assert!(!reason.contains("went away"), "{reason}");
}
