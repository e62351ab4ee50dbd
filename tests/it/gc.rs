//! `gc`: what it frees, and what it must keep.

use serde_json::json;

use crate::harness::scenarios::run_chain;
use crate::harness::*;

fn stored_kibibytes(repo: &Repo) -> u64 {
    repo.sh("du -sk .git/gatework/objects.git .git/gatework/logs | \
        awk '{ sum += $1 } END { print sum }'")
        .parse()
        .unwrap()
}

/// Runs a goal whose first attempt failed, and left 2 MiB of both files and output.
fn accepted_after_a_large_attempt() -> Repo {
    let repo = Repo::new();
    let script = "if [ $GATEWORK_ATTEMPT = 1 ]; then head -c 2M /dev/urandom | tee a; \
        else echo small > a; fi";
    repo.commit_one_node(script, "grep -qx small a", "");
    repo.run(0);
    repo
}

fn landed_after_a_large_attempt() -> Repo {
    let repo = accepted_after_a_large_attempt();
    repo.cli("land p", 0);
    repo
}

/// Starts the goal `q`, and waits until its agent is held.
fn start_another_goal(repo: &Repo) {
    let node = scripted_node(
        "q",
        &format!("{HOLD}; touch q"),
        "owns: q, contract: {checks: 'true'}",
    );
    repo.write_pipeline("q.yaml", &format!("nodes:\n{node}"));
    repo.cli("submit q.yaml", 0);
    repo.wait_until_held();
}

/// Runs the goal `p`, which is accepted, and the goal `bad`, which is rejected.
fn two_ended_goals() -> Repo {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "test -z \"$GATEWORK_OBJECTIVE\"", "attempts: 1");
    repo.run(0);
    repo.cli("run p.yaml --id bad --objective x", 1);
    repo
}

#[test]
fn an_open_goal_keeps_every_attempt() {
    let repo = accepted_after_a_large_attempt();
    repo.cli("gc", 0);
    assert!(stored_kibibytes(&repo) > 4 << 10);
}

#[test]
fn a_dry_run_only_says_what_gc_then_frees() {
    let repo = landed_after_a_large_attempt();
    let before = stored_kibibytes(&repo);
    let promised = repo.json("gc --dry-run", 0)["bytes"].as_u64().unwrap();
    assert!(
        promised > 4 << 20 && stored_kibibytes(&repo) == before,
        "{promised}"
    );
    let freed = repo.json("gc", 0)["bytes"].as_u64().unwrap();
    assert!(freed.abs_diff(promised) < freed / 20, "{freed} {promised}");
}

#[test]
fn gc_reports_the_blocks_that_it_has_freed() {
    let repo = landed_after_a_large_attempt();
    let taken = || -> u64 { repo.sh("du -sB1 .git/gatework | cut -f1").parse().unwrap() };
    let before = taken();
    let reported = repo.json("gc", 0)["bytes"].as_u64().unwrap();
    let freed = before - taken();
    assert!(freed.abs_diff(reported) < freed / 50, "{freed} {reported}");
}

#[test]
fn gc_frees_what_a_landed_goal_tried() {
    let repo = landed_after_a_large_attempt();
    repo.cli("gc", 0);
    assert!(stored_kibibytes(&repo) < 200);
}

#[test]
fn gc_keeps_what_reproduces_a_landed_goal() {
    let repo = landed_after_a_large_attempt();
    repo.cli("gc", 0);
    repo.cli("reproduce p", 0);
    repo.cli("report p", 0);
    repo.run(0);
    assert_eq!(repo.take_calls(), "a a");
}

#[test]
fn gc_leaves_a_goal_at_work_alone() {
    let repo = Repo::new();
    start_another_goal(&repo);
    assert_contains(&repo.cli("gc", 0).err, &["only while no goal is at work"]);
    repo.cli("gc --forget q", 1);
    repo.release();
    repo.cli("wait q", 0);
    repo.cli("gc", 0);
    repo.cli("reproduce q", 0);
    assert_eq!(repo.take_calls(), "q");
}

#[test]
fn a_stale_goal_carries_on_after_gc_as_if_there_had_been_none() {
    let repo = Repo::new();
    run_chain(&repo, "");
    repo.commit("echo remark >> spec");
    repo.cli("status", 0);
    repo.cli("gc --older-than 0s", 0);
    assert_contains(&repo.cli("why p upper", 0).out, &["+remark"]);
    assert_eq!(repo.run(0)["tally"]["gates"], 1);
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn a_recent_goal_is_not_forgotten() {
    let repo = two_ended_goals();
    assert_eq!(repo.json("gc --older-than 1h", 0)["forgotten"], json!([]));
}

#[test]
fn forgetting_every_goal_leaves_only_the_branches() {
    let repo = two_ended_goals();
    assert_eq!(
        repo.json("gc --older-than 0s --forget p", 0)["forgotten"],
        json!(["bad", "p"])
    );
    assert_eq!(
        repo.sh(
            "find .git/gatework/objects.git/objects .git/gatework/logs -type f; \
             git show gatework/p:a"
        ),
        ""
    );
    repo.cli("status p", 2);
    repo.run(0);
}
