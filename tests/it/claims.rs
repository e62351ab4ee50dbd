//! The board's commands that run a program for their caller: `fetch`, `once` and `lock`.

use serde_json::{Value, json};

use crate::harness::*;

/// A node with one attempt, which must leave a file of its own name.
struct Node {
    name: &'static str,
    script: String,
    more: Value,
}

fn node(name: &'static str, script: &str) -> Node {
    node_with(name, script, json!({}))
}

fn node_with(name: &'static str, script: &str, more: Value) -> Node {
    Node {
        name,
        script: script.into(),
        more,
    }
}

/// Commits these nodes, with room for all of them to run at once.
fn project(nodes: impl IntoIterator<Item = Node>) -> Repo {
    let mut agents = json!({});
    let mut pipeline = json!({"concurrency": 8});
    for Node { name, script, more } in nodes {
        agents[name] = script.into();
        let keys = with_keys(json!({"attempts": 1}), more);
        pipeline["nodes"][name] = with_keys(node_making(name, name), keys);
    }
    let repo = Repo::new();
    repo.commit_with_agents(agents, pipeline);
    repo
}

/// Runs a goal in which `a`, `b` and `c` fetch the same random page at once, and `d` doesn't.
fn fetched_by_three() -> Repo {
    let fetch = "gatework board fetch page -- sh -c 'echo x >> $S/fetched; sleep 0.3; \
        head -c 6000000 /dev/urandom' | cksum > $GATEWORK_NODE";
    let repo = project([
        node("a", fetch),
        node("b", fetch),
        node("c", fetch),
        node("d", "touch d"),
    ]);
    repo.run(0);
    repo
}

/// Runs a goal in which `a` fetches an entry for `b` alone, and `c` tries to get at it.
fn fetched_for_one_reader() -> Repo {
    let owner = concat!(
        r#"gatework board fetch k --for b --select /tier -- echo '{"tier": "gold", "card": "#,
        r#"[4111]}' > a"#
    );
    let stranger = "gatework board fetch k -- touch $S/ran > c; echo $? >> c
        (gatework board show; gatework board log; cat $GATEWORK_BRIEF) | grep -c 4111 >> c; :";
    let repo = project([
        node("a", owner),
        node_with(
            "b",
            "gatework board fetch k --select /card/0 > b",
            json!({"needs": "a"}),
        ),
        node_with("c", stranger, json!({"needs": "a"})),
    ]);
    repo.run(0);
    repo
}

/// Starts a command under the lock `db`, which has a process of its own. Returns the caller.
fn hold_lock_with_a_grandchild(repo: &Repo) -> std::process::Child {
    repo.sh("echo 'sleep 600 & echo $! > $S/pid; touch $S/held; wait' > $S/deep");
    let command = format!(
        "board --goal p lock db -- sh {}/deep",
        repo.scratch.display()
    );
    let caller = repo.spawn(&command);
    repo.wait_until_held();
    assert!(!is_grandchild_gone(repo));
    caller
}

fn is_grandchild_gone(repo: &Repo) -> bool {
    repo.sh("grep -s State /proc/$(cat $S/pid)/status | grep -v Z || :")
        .is_empty()
}

#[test]
fn one_caller_fetches_for_all() {
    let repo = fetched_by_three();
    let first = repo.goal_file("a");
    assert_eq!(repo.goal_file("b"), first);
    assert_eq!(repo.goal_file("c"), first);
    assert_eq!(repo.sh("$GATEWORK board fetch page | cksum"), first);
    assert!(first.ends_with(" 6000000"));
    assert_contains(&repo.cli("report p", 0).out, &["`fetch` saved 2 runs"]);
}

#[test]
fn an_expired_entry_is_fetched_anew_for_its_readers() {
    let repo = fetched_by_three();
    let first = repo.goal_file("a");
    repo.cli("board expire page", 0);
    assert_eq!(
        repo.status("p"),
        "stale: a stale, b stale, c stale, d accepted"
    );
    assert_eq!(repo.sh("ls .git/gatework/board/p"), "");
    repo.run(0);
    assert_ne!(repo.goal_file("a"), first);
    assert_eq!(repo.sh("xargs < $S/fetched"), "x x");
}

#[test]
fn a_forgotten_goal_leaves_no_fetched_value() {
    let repo = fetched_by_three();
    repo.cli("gc --forget p", 0);
    assert_eq!(repo.sh("ls .git/gatework/board"), "");
}

#[test]
fn a_failed_fetch_is_not_kept() {
    let script = "gatework board fetch k -- sh -c 'exit 7'; echo $? > a
        gatework board fetch k -- echo whole >> a";
    let repo = project([node("a", script)]);
    repo.run(0);
    assert_eq!(repo.goal_file("a"), "7\nwhole");
}

#[test]
fn a_waiter_takes_over_from_a_fetcher_that_dies() {
    let dying = "touch a
        gatework board fetch k -- sh -c 'touch $S/held; until grep -q waiting $S/err; \
            do sleep 0.02; done; echo half; kill -9 $PPID; sleep 600'; :";
    let waiting = "until [ -e $S/held ]; do sleep 0.02; done; \
        gatework board fetch k -- echo whole > b 2> $S/err";
    let repo = project([node("a", dying), node("b", waiting)]);
    repo.run(0);
    assert_eq!(repo.goal_file("b"), "whole");
}

#[test]
fn each_reader_of_an_entry_may_select_a_part() {
    let repo = fetched_for_one_reader();
    assert_eq!(repo.goal_file("a"), "\"gold\"");
    assert_eq!(repo.goal_file("b"), "4111");
}

#[test]
fn an_entry_is_only_for_its_readers() {
    let repo = fetched_for_one_reader();
    assert_eq!(repo.goal_file("c"), "1\n0");
    assert!(!repo.scratch.join("ran").exists());
}

#[test]
fn a_bad_fetch_is_refused_with_the_reason() {
    let repo = fetched_for_one_reader();
    for (command, why) in [
        ("k --select /none", "nothing at /none"),
        ("k --select tier", "starts with `/`"),
        ("new --for e -- true", "no node `e`"),
    ] {
        assert_contains(&repo.cli(&format!("board fetch {command}"), 2).err, &[why]);
    }
}

#[test]
fn a_side_effect_repeats_for_no_attempt_not_even_after_it_failed() {
    let script = "gatework board once typo -- no-such-program; gatework board once typo -- true
        gatework board once mail -- sh -c 'echo sent >> $S/outbox; echo ticket-1; exit 3' > a; \
            echo $? $GATEWORK_ATTEMPT >> a";
    let repo = project([node_with(
        "a",
        script,
        json!({"attempts": 2, "contract": {"checks": "grep ' 2' a"}}),
    )]);
    repo.run(0);
    assert_eq!(repo.goal_file("a"), "ticket-1\n3 2");
    assert_eq!(repo.sh("cat $S/outbox"), "sent");
    assert_eq!(
        repo.json("board show", 0)["once"],
        json!({"mail": "failed", "typo": "done"})
    );
}

#[test]
fn a_side_effect_that_a_crash_cut_off_waits_for_a_person() {
    for (outcome, sent) in [("done", "sent"), ("again", "sent sent")] {
        let script = format!(
            "gatework board once mail -- sh -c 'echo sent >> $S/outbox; {HOLD}' && touch a"
        );
        let repo = project([node("a", &script)]);
        repo.submit_until_held();
        repo.cli("board resolve mail done", 1);
        repo.kill_daemon();
        assert_contains(
            &repo.json("wait p", 4)["reason"],
            &["did `mail` happen?", "gatework board resolve mail done"],
        );
        assert_contains(
            &repo.cli("status p", 0).out,
            &["Answer: gatework board resolve mail done|again"],
        );
        assert_contains(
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
fn a_lock_has_one_holder_at_a_time_whether_command_or_node() {
    let work = "mkdir $S/busy && sleep 0.2 && rmdir $S/busy";
    let both = format!(
        "turn() {{ gatework board lock db -- sh -c '{work}'; }}; turn & turn && wait $! && \
         touch $GATEWORK_NODE"
    );
    let plain = format!("{work} && touch c");
    let named = json!({"locks": "db"});
    let repo = project([
        node("a", &both),
        node("b", &both),
        node_with("c", &plain, named.clone()),
        node_with("d", &both, named),
    ]);
    repo.run(0);
}

#[test]
fn a_wait_that_would_deadlock_is_refused() {
    let inner = |own: &str, other: &str| {
        format!(
            "touch $S/{own}; until [ -e $S/{other} ]; do sleep 0.02; done; \
             gatework board lock {other} -- true 2>> $S/err; echo $? > {own}"
        )
    };
    let first = format!("gatework board lock a -- sh -c '{}'", inner("a", "b"));
    let second = inner("b", "a");
    let nested = "gatework board lock c -- gatework board lock c -- true; echo $? > c";
    let repo = project([
        node("a", &first),
        node_with("b", &second, json!({"locks": "b"})),
        node("c", nested),
    ]);
    repo.run(0);
    let mut codes = ["a", "b", "c"].map(|name| repo.goal_file(name));
    codes.sort();
    assert_eq!(codes, ["0", "1", "1"]);
    assert_contains(&repo.sh("cat $S/err"), &["deadlock"]);
}

#[test]
fn a_lock_is_freed_when_its_holders_attempt_ends() {
    let leaving = "gatework board lock db -- sh -c 'touch $S/left; sleep 600' &
        until [ -e $S/left ]; do sleep 0.02; done; touch a";
    let repo = project([node("a", leaving)]);
    repo.run(0);
    repo.cli("board lock db -- false", 1);
    assert_eq!(repo.json("board show", 0)["locks"], json!({}));
}

#[test]
fn a_lock_is_freed_when_its_holder_is_killed() {
    let repo = Repo::with_accepted_goal();
    repo.sh("$GATEWORK board lock db -- sh -c 'kill -9 $PPID' || :");
    repo.cli("board lock db -- false", 1);
    assert_eq!(repo.json("board show", 0)["locks"], json!({}));
}

#[test]
fn a_command_ends_whole_with_its_caller() {
    let repo = Repo::with_accepted_goal();
    let mut caller = hold_lock_with_a_grandchild(&repo);
    caller.kill().unwrap();
    caller.wait().unwrap();
    wait_until("the grandchild to go", || is_grandchild_gone(&repo));
}

#[test]
fn a_command_ends_whole_when_its_lock_is_lost() {
    let repo = Repo::with_accepted_goal();
    let caller = hold_lock_with_a_grandchild(&repo);
    repo.kill_daemon();
    assert_contains(
        &expect_exit(caller.wait_with_output().unwrap(), 3, "lock").err,
        &["`db` was lost"],
    );
    wait_until("the grandchild to go", || is_grandchild_gone(&repo));
}

mod slow {
    use super::*;

    #[test]
    fn an_agent_in_a_container_reaches_the_board() {
        let Some(repo) = Repo::on_docker() else {
            return;
        };
        let agent =
            json!({"run": "gatework board fetch k -- echo inside > a", "isolation": "container"});
        repo.commit_json(&json!({
            "agents": {"maker": agent},
            "nodes": {"a": with_keys(node_making("a", "maker"), json!({"task": "Do it."}))},
        }));
        repo.run(0);
        assert_eq!(repo.cli("board fetch k", 0).out, "inside\n");
    }
}
