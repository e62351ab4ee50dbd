//! How much disk layers take, and which of them the daemon removes without being asked.

use serde_json::json;

use crate::harness::*;

const MIB: u64 = 1 << 20;

/// `prepare` leaves 8 MiB, and `warm` 2 MiB more for each base.
fn commit_goal(repo: &Repo) {
    let sandbox = "
sandbox:
  prepare: head -c 8M /dev/urandom > ~/packages
  warm: head -c 2M /dev/urandom > ~/cache";
    let check = "test -s ~/packages -a -s ~/cache";
    repo.commit_one_node("echo $GATEWORK_OBJECTIVE > a", check, sandbox);
}

/// Runs each of the goals `g0`, `g1` and so on, on a base of its own.
fn run_on_new_bases(repo: &Repo, goals: usize, after_each: impl Fn(&str)) {
    commit_goal(repo);
    for number in 0..goals {
        repo.commit(&format!("echo {number} > README.md"));
        let goal = format!("g{number}");
        repo.cli(&format!("run p.yaml --id {goal} --objective {goal}"), 0);
        after_each(&goal);
    }
}

fn land_on_new_bases(repo: &Repo, goals: usize) {
    run_on_new_bases(repo, goals, |goal| {
        repo.cli(&format!("land {goal}"), 0);
    });
}

fn count_layers(repo: &Repo) -> usize {
    repo.sh("ls .git/gatework/layers").matches(".json").count()
}

#[track_caller]
fn wait_for_layers(repo: &Repo, count: usize) {
    wait_until("layers to go", || count_layers(repo) == count);
}

fn bytes_of_layers(repo: &Repo) -> u64 {
    let bytes = repo.sh("du -sB1 .git/gatework/layers | cut -f1");
    bytes.parse().unwrap()
}

#[test]
fn what_prepare_left_is_stored_once_for_all_bases() {
    let repo = Repo::new();
    run_on_new_bases(&repo, 3, |_| {});
    assert_eq!(bytes_of_layers(&repo) / MIB, 8 + 3 * 2);
}

#[test]
fn only_the_latest_layers_of_landed_goals_stay() {
    for repo in on_each_engine() {
        land_on_new_bases(&repo, 4);
        wait_for_layers(&repo, 3);
        if repo.env["GATEWORK_ENGINE"] == "docker" {
            assert_eq!(repo.layer_images().lines().count(), 3);
        }
        let next = repo.cli("run p.yaml --id next --objective next", 0);
        assert!(!next.err.contains("prepare:"), "{}", next.err);
    }
}

#[test]
fn an_open_goal_keeps_its_layer_however_old() {
    let repo = Repo::new();
    run_on_new_bases(&repo, 4, |goal| {
        if goal != "g0" {
            repo.cli(&format!("land {goal}"), 0);
        }
    });
    wait_for_layers(&repo, 4);
    let reproduced = repo.cli("reproduce g0", 0);
    assert_eq!(count_layers(&repo), 4, "{}", reproduced.err);
}

#[test]
fn the_layers_of_open_goals_are_kept_within_the_cap() {
    for repo in on_each_engine() {
        repo.configure(json!({"limits": {"disk": "11MiB"}}));
        run_on_new_bases(&repo, 3, |_| {});
        wait_for_layers(&repo, 2);
        repo.take_calls();
        repo.cli("land g0 --refresh", 0);
        assert_eq!(repo.take_calls(), "");
    }
}

#[test]
fn the_layers_of_the_last_gate_stay_whatever_the_cap() {
    let repo = Repo::new();
    repo.configure(json!({"limits": {"disk": 0}}));
    run_on_new_bases(&repo, 2, |_| {});
    wait_for_layers(&repo, 2);
    let again = repo.cli("gate p.yaml", 0);
    assert!(!again.err.contains("warm:"), "{}", again.err);
}

#[test]
fn logs_and_branches_outlast_the_layers() {
    let repo = Repo::new();
    land_on_new_bases(&repo, 3);
    wait_for_layers(&repo, 3);
    assert_contains(&repo.cli("logs g0 a", 0).out, &["attempt 1"]);
    assert_eq!(repo.sh("git show gatework/g0:a"), "g0");
}

#[test]
fn what_layers_share_is_reported_as_freed_once() {
    for repo in on_each_engine() {
        land_on_new_bases(&repo, 2);
        // Docker's layers are also unpacked here, for the agents.
        let mut expected = bytes_of_layers(&repo) / MIB;
        if repo.env["GATEWORK_ENGINE"] == "docker" {
            expected += 8 + 2 * 2;
        }
        for command in ["gc --dry-run", "gc"] {
            let freed = repo.json(command, 0)["layers"]["bytes"].as_u64().unwrap();
            assert_eq!(freed / MIB, expected, "{command}");
        }
    }
}
