//! `fetch`, `once` and `lock`.

use serde_json::{Value, json};

use crate::harness::*;

/// Each node runs its script, and must leave a file of its name.
fn nodes(repo: &Repo, scripts: &[(&str, &str, Value)]) {
    let agents = Value::from_iter(scripts.iter().map(|(name, script, _)| (*name, *script)));
    let nodes = Value::from_iter(scripts.iter().map(|(name, _, more)| {
        (
            *name,
            with(
                making(name, *name),
                with(json!({"attempts": 1}), more.clone()),
            ),
        )
    }));
    repo.cast(agents, json!({"concurrency": 8, "nodes": nodes}));
}

#[test]
fn one_caller_fetches_for_all_and_expiring_it_makes_the_readers_stale() {
    let repo = Repo::new();
    let fetch = "gatework board fetch page -- sh -c 'echo x >> $S/fetched; sleep 0.3; head -c 6000000 /dev/urandom' | cksum > $GATEWORK_NODE";
    nodes(
        &repo,
        &[
            ("a", fetch, json!({})),
            ("b", fetch, json!({})),
            ("c", fetch, json!({})),
            ("d", "touch d", json!({})),
        ],
    );
    repo.run(0);
    let first = repo.result("a");
    assert_eq!(
        [
            repo.result("b"),
            repo.result("c"),
            repo.sh("$GATEWORK board fetch page | cksum")
        ],
        [&*first; 3]
    );
    assert!(first.ends_with(" 6000000"));
    has(&repo.cli("report p", 0).out, &["`fetch` saved 2 runs"]);
    repo.cli("board expire page", 0);
    assert_eq!(
        (repo.status("p"), repo.sh("ls .git/gatework/board/p")),
        (
            "stale: a stale, b stale, c stale, d accepted".into(),
            "".into()
        )
    );
    repo.run(0);
    assert_ne!(repo.result("a"), first);
    assert_eq!(repo.sh("xargs < $S/fetched"), "x x");
    repo.cli("gc --forget p", 0);
    assert_eq!(repo.sh("ls .git/gatework/board"), "");
}

#[test]
fn a_failed_fetch_is_not_kept_and_a_waiter_takes_over_from_one_that_dies() {
    let repo = Repo::new();
    let dying = "gatework board fetch k -- sh -c 'exit 7'; echo $? > a
        gatework board fetch k -- sh -c 'touch $S/held; until grep -q waiting $S/err; do sleep 0.02; done; echo half; kill -9 $PPID; sleep 600'; :";
    let waiting = "until [ -e $S/held ]; do sleep 0.02; done; gatework board fetch k -- echo whole > b 2> $S/err";
    nodes(&repo, &[("a", dying, json!({})), ("b", waiting, json!({}))]);
    repo.run(0);
    assert_eq!([repo.result("a"), repo.result("b")], ["7", "whole"]);
}

#[test]
fn an_entry_is_only_for_its_readers_and_each_may_select_a_part() {
    let repo = Repo::new();
    let owner = r#"gatework board fetch k --for b --select /tier -- echo '{"tier": "gold", "card": [4111]}' > a"#;
    let stranger = "gatework board fetch k -- touch $S/ran > c; echo $? >> c; (gatework board show; gatework board log; cat $GATEWORK_BRIEF) | grep -c 4111 >> c; :";
    nodes(
        &repo,
        &[
            ("a", owner, json!({})),
            (
                "b",
                "gatework board fetch k --select /card/0 > b",
                json!({"needs": "a"}),
            ),
            ("c", stranger, json!({"needs": "a"})),
        ],
    );
    repo.run(0);
    assert_eq!(
        ["a", "b", "c"].map(|name| repo.result(name)),
        ["\"gold\"", "4111", "1\n0"]
    );
    assert!(!repo.scratch.join("ran").exists());
    for (command, why) in [
        ("k --select /none", "nothing at /none"),
        ("k --select tier", "starts with `/`"),
        ("new --for e -- true", "no node `e`"),
    ] {
        has(&repo.cli(&format!("board fetch {command}"), 2).err, &[why]);
    }
}

#[test]
fn a_side_effect_repeats_for_no_attempt_not_even_after_it_failed() {
    let repo = Repo::new();
    let script = "gatework board once typo -- no-such-program; gatework board once typo -- true
        gatework board once mail -- sh -c 'echo sent >> $S/outbox; echo ticket-1; exit 3' > a; echo $? $GATEWORK_ATTEMPT >> a";
    nodes(
        &repo,
        &[(
            "a",
            script,
            json!({"attempts": 2, "contract": {"checks": "grep ' 2' a"}}),
        )],
    );
    repo.run(0);
    assert_eq!(
        [repo.result("a"), repo.sh("cat $S/outbox")],
        ["ticket-1\n3 2", "sent"]
    );
    assert_eq!(
        repo.json("board show", 0)["once"],
        json!({"mail": "failed", "typo": "done"})
    );
}

#[test]
fn a_side_effect_that_a_crash_cut_off_waits_for_a_person() {
    for (outcome, sent) in [("done", "sent"), ("again", "sent sent")] {
        let repo = Repo::new();
        nodes(
            &repo,
            &[(
                "a",
                &format!(
                    "gatework board once mail -- sh -c 'echo sent >> $S/outbox; {HOLD}' && touch a"
                ),
                json!({}),
            )],
        );
        repo.cli("submit p.yaml", 0);
        repo.until_held();
        repo.cli("board resolve mail done", 1);
        repo.kill_daemon();
        has(
            &repo.json("wait p", 4)["reason"],
            &["did `mail` happen?", "gatework board resolve mail done"],
        );
        has(
            &repo.cli("status p", 0).out,
            &["Answer: gatework board resolve mail done|again"],
        );
        has(
            &repo.cli("board answer a yes", 1).err,
            &["board resolve mail"],
        );
        repo.release();
        repo.cli(&format!("board resolve mail {outcome}"), 0);
        repo.cli("wait p", 0);
        assert_eq!(repo.sh("xargs < $S/outbox"), sent);
    }
}

#[test]
fn a_lock_gives_turns_to_commands_and_to_nodes_that_name_it() {
    let repo = Repo::new();
    let work = "mkdir $S/busy && sleep 0.2 && rmdir $S/busy";
    let both = format!(
        "turn() {{ gatework board lock db -- sh -c '{work}'; }}; turn & turn && wait $! && touch $GATEWORK_NODE"
    );
    let (plain, named) = (format!("{work} && touch c"), json!({"locks": "db"}));
    nodes(
        &repo,
        &[
            ("a", &both, json!({})),
            ("b", &both, json!({})),
            ("c", &plain, named.clone()),
            ("d", &both, named),
        ],
    );
    repo.run(0);
}

#[test]
fn a_wait_that_would_deadlock_is_refused() {
    let repo = Repo::new();
    let inner = |own: &str, other: &str| {
        format!(
            "touch $S/{own}; until [ -e $S/{other} ]; do sleep 0.02; done; gatework board lock {other} -- true 2>> $S/err; echo $? > {own}"
        )
    };
    let (first, second) = (
        format!("gatework board lock a -- sh -c '{}'", inner("a", "b")),
        inner("b", "a"),
    );
    let nested = "gatework board lock c -- gatework board lock c -- true; echo $? > c";
    nodes(
        &repo,
        &[
            ("a", &first, json!({})),
            ("b", &second, json!({"locks": "b"})),
            ("c", nested, json!({})),
        ],
    );
    repo.run(0);
    let mut codes = ["a", "b", "c"].map(|name| repo.result(name));
    codes.sort();
    assert_eq!(codes, ["0", "1", "1"]);
    has(&repo.sh("cat $S/err"), &["deadlock"]);
}

#[test]
fn a_lock_is_freed_when_its_holder_is_killed_or_its_attempt_ends() {
    let repo = Repo::new();
    let leaving = "gatework board lock db -- sh -c 'touch $S/left; sleep 600' & until [ -e $S/left ]; do sleep 0.02; done; touch a";
    nodes(&repo, &[("a", leaving, json!({}))]);
    repo.run(0);
    repo.sh("$GATEWORK board lock db -- sh -c 'kill -9 $PPID' || :");
    repo.cli("board lock db -- false", 1);
    assert_eq!(repo.json("board show", 0)["locks"], json!({}));
}

#[test]
fn an_agent_in_a_container_reaches_the_board() {
    let Some(repo) = Repo::on_docker() else {
        return;
    };
    let agent =
        json!({"run": "gatework board fetch k -- echo inside > a", "isolation": "container"});
    repo.commit_json(&json!({"agents": {"maker": agent}, "nodes": {"a": with(making("a", "maker"), json!({"task": "Do it."}))}}));
    repo.run(0);
    assert_eq!(repo.cli("board fetch k", 0).out, "inside\n");
}

#[test]
fn a_command_ends_whole_with_its_caller_and_with_a_lost_lock() {
    let repo = Repo::new();
    repo.one_node("touch a", "true", "");
    repo.run(0);
    repo.sh("echo 'sleep 600 & echo $! > $S/pid; touch $S/held; wait' > $S/deep");
    let is_gone = || {
        repo.sh("grep -s State /proc/$(cat $S/pid)/status | grep -v Z || :")
            .is_empty()
    };
    let command = format!(
        "board --goal p lock db -- sh {}/deep",
        repo.scratch.display()
    );
    let mut caller = repo.spawn(&command);
    repo.until_held();
    assert!(!is_gone());
    caller.kill().and_then(|()| caller.wait()).unwrap();
    until("the grandchild to go", is_gone);

    repo.sh("rm $S/held");
    let caller = repo.spawn(&command);
    repo.until_held();
    repo.kill_daemon();
    has(
        &ended(caller.wait_with_output().unwrap(), 3, "lock").err,
        &["`db` was lost"],
    );
    until("the grandchild to go", is_gone);
}
