//! The user's `limits` on agents at once and on a day's spending, which hold across goals and
//! repositories.

use serde_json::{Value, json};

use crate::harness::*;

const SPEND: &str = r#"echo '{"usd": 0.4}' > $GATEWORK_USAGE"#;

fn with_limits(limits: Value) -> Repo {
    let repo = Repo::new();
    repo.configure(json!({"limits": limits}));
    repo
}

/// Makes another repository of the same user, with the same `$S`.
fn beside(first: &Repo) -> Repo {
    let mut repo = Repo::new();
    repo.env = first.env.clone();
    repo.scratch = first.scratch.clone();
    repo
}

/// Submits a goal of one node, which has the goal's name and these further keys.
fn submit(repo: &Repo, goal: &str, script: &str, keys: &str) {
    let keys = format!("owns: {goal}, contract: {{checks: 'true'}}, {keys}");
    let node = scripted_node(goal, &format!("{script}; echo done >> {goal}"), &keys);
    repo.write_pipeline(&format!("{goal}.yaml"), &format!("nodes:\n{node}"));
    repo.cli(&format!("submit {goal}.yaml"), 0);
}

/// Submits a goal, and returns once it waits for a slot.
#[track_caller]
fn submit_to_wait(repo: &Repo, goal: &str, script: &str, keys: &str) {
    submit(repo, goal, script, keys);
    wait_until_in_line(repo, goal);
}

#[track_caller]
fn wait_until_in_line(repo: &Repo, goal: &str) {
    wait_until("the goal to wait for a slot", || {
        let status = repo.cli(&format!("status {goal}"), 0);
        status.out.contains("`limits.agents`")
    });
}

/// One agent may run, and the agent of the goal `first` is held.
fn with_the_only_slot_taken() -> Repo {
    let repo = with_limits(json!({"agents": 1}));
    submit(&repo, "first", HOLD, "");
    repo.wait_until_held();
    repo
}

#[test]
fn eight_agents_run_at_once_by_default() {
    let repo = Repo::new();
    let nodes = Value::from_iter((0..9).map(|n| {
        let name = format!("n{n}");
        (name.clone(), node_making(&name, "maker"))
    }));
    let agents = json!({"maker": format!("{HOLD}; touch $GATEWORK_NODE")});
    repo.commit_with_agents(agents, json!({"concurrency": 9, "nodes": nodes}));
    repo.submit_until_held();
    wait_until("eight agents", || repo.sh("wc -l < $S/calls") == "8");
    wait_until_in_line(&repo, "p");
    assert_eq!(repo.status("p").matches("waiting").count(), 1);
    repo.release();
    repo.cli("wait p", 0);
}

#[test]
fn a_node_that_waits_has_no_workspace() {
    let repo = with_the_only_slot_taken();
    submit_to_wait(&repo, "next", "true", "");
    assert_eq!(repo.status("next"), "running: next waiting");
    assert_eq!(repo.sh("ls ~/.cache/gatework/work/*/calls | wc -l"), "1");
}

#[test]
fn waiting_uses_no_attempt_and_no_time_out() {
    let repo = with_limits(json!({"agents": 1}));
    submit(&repo, "first", &format!("{HOLD}; sleep 2.5"), "");
    repo.wait_until_held();
    submit_to_wait(&repo, "next", "true", "timeout: 2s, attempts: 1");
    repo.release();
    assert_eq!(repo.json("wait next", 0)["usage"]["calls"], 1);
}

#[test]
fn goals_get_a_slot_in_the_order_in_which_they_came() {
    let repo = with_the_only_slot_taken();
    for goal in ["c", "a", "b"] {
        submit_to_wait(&repo, goal, "true", "");
    }
    repo.release();
    repo.cli("wait b", 0);
    assert_eq!(repo.sh("xargs < $S/calls"), "first c a b");
}

#[test]
fn repositories_take_turns() {
    let repo = with_the_only_slot_taken();
    for goal in ["a", "b"] {
        submit_to_wait(&repo, goal, "true", "");
    }
    let other = beside(&repo);
    submit_to_wait(&other, "other", "true", "");
    repo.release();
    repo.cli("wait b", 0);
    assert_eq!(repo.sh("xargs < $S/calls"), "first a other b");
}

#[test]
fn a_goal_that_waits_can_be_cancelled() {
    let repo = with_the_only_slot_taken();
    submit_to_wait(&repo, "gone", "true", "");
    submit_to_wait(&repo, "next", "true", "");
    repo.cli("cancel gone", 0);
    assert_eq!(repo.status("gone"), "cancelled: gone cancelled");
    repo.release();
    repo.cli("wait next", 0);
    assert_eq!(repo.take_calls(), "first next");
}

#[test]
fn a_raised_limit_lets_a_waiting_agent_start() {
    let repo = with_the_only_slot_taken();
    submit_to_wait(&repo, "next", "true", "");
    repo.configure(json!({"limits": {"agents": 2}}));
    repo.cli("wait next", 0);
    assert_eq!(repo.status("first"), "running: first running");
}

#[test]
fn a_reviewer_needs_a_slot_too() {
    let repo = with_limits(json!({"agents": 1}));
    let judge = format!(r#"{HOLD}; echo '{{"pass": true}}' > $GATEWORK_VERDICT"#);
    let checks = json!(["true", {"review": "judge", "rubric": "Good?"}]);
    let node = with_keys(
        node_making("a", "maker"),
        json!({"contract": {"checks": checks}}),
    );
    let agents = json!({"maker": "touch a", "judge": judge});
    repo.commit_with_agents(agents, json!({"nodes": {"a": node}}));
    repo.submit_until_held();
    submit_to_wait(&repo, "next", "true", "");
    repo.release();
    repo.cli("wait next", 0);
}

#[test]
fn an_agent_that_outlives_its_daemon_keeps_its_slot_until_it_ends() {
    let repo = with_the_only_slot_taken();
    repo.kill_daemon();
    let other = beside(&repo);
    submit_to_wait(&other, "other", "true", "");
    repo.release();
    other.cli("wait other", 0);
}

#[test]
fn a_killed_daemon_leaves_the_line() {
    let repo = with_the_only_slot_taken();
    let killed = beside(&repo);
    submit_to_wait(&killed, "killed", "true", "");
    submit_to_wait(&repo, "next", "true", "");
    killed.kill_daemon();
    repo.release();
    repo.cli("wait next", 0);
    assert_eq!(repo.take_calls(), "first next");
}

#[test]
fn the_holder_of_a_lock_runs_in_the_place_of_an_agent_that_waits_for_it() {
    let repo = with_limits(json!({"agents": 1}));
    let script = format!("{HOLD}; gatework board lock db -- true");
    submit(&repo, "first", &script, "attempts: 1, timeout: 60s");
    repo.wait_until_held();
    submit_to_wait(&repo, "bystander", "true", "");
    submit_to_wait(&repo, "holder", "true", "locks: db");
    repo.release();
    repo.cli("wait first", 0);
    repo.cli("wait bystander", 0);
    assert_eq!(repo.sh("xargs < $S/calls"), "first holder bystander");
}

#[test]
fn a_bad_limit_is_refused_with_its_place() {
    let repo = with_limits(json!({"agents": 0}));
    repo.commit_one_node("touch a", "true", "");
    let error = repo.cli("run p.yaml", 2).err;
    assert_contains(&error, &["config.yaml", "a whole number from 1"]);
}

/// The goal `first` has spent 40 cents, which is all that the day allows.
fn with_the_day_spent() -> Repo {
    let repo = with_limits(json!({"usd_per_day": 0.4}));
    submit(&repo, "first", SPEND, "");
    repo.cli("wait first", 0);
    repo
}

#[test]
fn no_agent_starts_in_any_repository_once_the_day_is_spent() {
    let repo = with_the_day_spent();
    repo.cli("daemon stop", 0);
    let other = beside(&repo);
    submit(&other, "other", SPEND, "");
    assert_eq!(other.json("wait other", 4)["cause"], "budget");
    assert_contains(
        &other.cli("status other", 0).out,
        &[
            "$0.40 of $0.40",
            "Raise `limits.usd_per_day`",
            "retry other",
        ],
    );
    assert_eq!(repo.take_calls(), "first");
}

#[test]
fn a_raised_daily_limit_lets_the_goal_go_on() {
    let repo = with_the_day_spent();
    submit(&repo, "next", SPEND, "attempts: 1");
    repo.cli("wait next", 4);
    repo.configure(json!({"limits": {"usd_per_day": 5}}));
    repo.cli("retry next", 0);
    assert_eq!(repo.json("wait next", 0)["nodes"]["next"]["attempts"], 1);
}

#[test]
fn a_running_agent_is_stopped_with_its_work_kept() {
    let repo = with_limits(json!({"usd_per_day": 0.3}));
    let script = format!("[ ! -e p ] || exit 0; echo half > p; {SPEND}; sleep 600");
    submit(&repo, "p", &script, "attempts: 1");
    assert_eq!(states_of(&repo.json("wait p", 4)), "paused: p waiting");
    repo.configure(json!({}));
    repo.run(0);
    assert_eq!(repo.goal_file("p"), "half");
}

#[test]
fn a_goal_that_waits_for_a_slot_pauses_when_the_day_is_spent() {
    let repo = with_the_only_slot_taken();
    submit_to_wait(&repo, "next", "true", "");
    repo.configure(json!({"limits": {"agents": 1, "usd_per_day": 0}}));
    assert_eq!(repo.json("wait next", 4)["cause"], "budget");
}

#[test]
fn what_an_agent_spends_without_its_daemon_counts_once() {
    let repo = with_limits(json!({"usd_per_day": 5}));
    submit(&repo, "first", &format!("{HOLD}; {SPEND}"), "");
    repo.wait_until_held();
    repo.finish_agent_without_daemon();
    let is_counted_once = || {
        let doctor = repo.command(BINARY).arg("doctor").output().unwrap();
        String::from_utf8_lossy(&doctor.stdout).contains("$0.40 of $5.00 spent today")
    };
    wait_until("the supervisor's entry", is_counted_once);
    repo.cli("wait first", 0);
    assert!(is_counted_once());
}

#[test]
fn an_agent_that_reports_no_dollars_is_pointed_out() {
    let repo = with_limits(json!({"usd_per_day": 5}));
    repo.commit_one_node("touch a", "true", "");
    assert_contains(&repo.cli("run p.yaml", 0).err, &["can't count that"]);
}

mod slow {
    use super::*;
    use crate::harness::scenarios::set_up_real_agents;
    use crate::harness::scripted_model::Reply::{Done, Status};
    use crate::harness::scripted_model::shell;

    fn commit_claude_goal(repo: &Repo) {
        let node = with_keys(node_making("a", "claude"), json!({"task": "Write a."}));
        repo.commit_json(&json!({"nodes": {"a": node}}));
    }

    /// Adds limits to the settings that the real agents need.
    fn set_limits(repo: &Repo, limits: Value) {
        let mut settings: Value = serde_json::from_str(&repo.sh("cat $GATEWORK_CONFIG")).unwrap();
        settings["limits"] = limits;
        repo.configure(settings);
    }

    #[test]
    fn claude_code_stops_by_itself_at_the_daily_limit() {
        let mut repo = Repo::new();
        let model = set_up_real_agents(&mut repo, &[shell("echo kept > a"), shell("true")]);
        set_limits(&repo, json!({"usd_per_day": 0.03}));
        commit_claude_goal(&repo);
        let stopped = repo.run(4);
        assert_contains(&stopped["reason"], &["limits.usd_per_day"]);
        assert!(stopped["usage"]["usd"].as_f64().unwrap() < 0.1, "{stopped}");

        model.script(&[Done]);
        set_limits(&repo, json!({"usd_per_day": 50}));
        assert_eq!(repo.run(0)["nodes"]["a"]["attempts"], 1);
        assert_eq!(repo.goal_file("a"), "kept");
    }

    #[test]
    fn claude_code_goes_on_in_the_same_call_once_its_share_is_spent() {
        let mut repo = Repo::new();
        set_up_real_agents(&mut repo, &[shell("echo kept > a"), shell("true")]);
        set_limits(&repo, json!({"usd_per_day": 1.2}));
        commit_claude_goal(&repo);
        let usage = &repo.run(4)["usage"];
        assert_eq!(usage["calls"], 1);
        assert!(
            (1.2..1.3).contains(&usage["usd"].as_f64().unwrap()),
            "{usage}"
        );
    }

    #[test]
    fn an_agent_that_backs_off_leaves_its_slot_to_others() {
        let mut repo = Repo::new();
        set_up_real_agents(&mut repo, &[Status(529)]);
        set_limits(&repo, json!({"agents": 1}));
        commit_claude_goal(&repo);
        repo.cli("submit p.yaml", 0);
        wait_until("the back-off", || {
            repo.cli("status p", 0).out.contains("backs off")
        });
        submit(&repo, "next", "true", "");
        repo.cli("wait next", 0);
    }

    #[test]
    fn a_lock_is_freed_though_its_holder_waits_behind_another_node_of_its_goal() {
        let repo = with_limits(json!({"agents": 1}));
        // The holder keeps its lock for a second attempt, but `other` has the goal's only place by then.
        let holder = format!("touch holder; [ $GATEWORK_ATTEMPT = 1 ] || echo 2 > holder; {HOLD}");
        let nodes = json!({
            "holder": {"agent": "holder", "owns": "holder", "locks": "db",
                "contract": {"checks": "sleep 2; test -s holder"}},
            "other": node_making("other", "other"),
        });
        let agents = json!({"holder": holder, "other": "touch other"});
        repo.commit_with_agents(agents, json!({"concurrency": 1, "nodes": nodes}));
        repo.submit_until_held();
        let script = "gatework board lock db -- true";
        submit_to_wait(&repo, "asker", script, "attempts: 1, timeout: 80s");
        repo.release();
        repo.cli("wait asker", 0);
        repo.cli("wait p", 0);
    }
}
