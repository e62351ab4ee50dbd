//! `kill -9` of the real daemon.

use std::io::{BufRead, BufReader};

use crate::harness::*;

#[test]
fn an_agent_that_finishes_while_the_daemon_is_dead_is_not_called_again() {
    let repo = Repo::new();
    repo.commit_one_node(&format!("{HOLD}; touch a"), "test -f a", "");
    repo.submit_until_held();
    repo.finish_agent_without_daemon();
    assert_eq!(repo.run(0)["nodes"]["a"]["attempts"], 1);
    assert_eq!(repo.take_calls(), "a");
}

#[test]
fn recovery_ends_only_its_own_agent_when_the_supervisor_died_too() {
    let repo = Repo::new();
    let other = Repo::new();
    for repo in [&repo, &other] {
        repo.commit_one_node(
            &format!(
                "echo $PPID > $S/supervisor; [ -e $S/held ] || {{ {LEAVE_A_PROCESS} {HOLD}; }}; \
                 touch a"
            ),
            "true",
            "attempts: 1",
        );
        repo.submit_until_held();
    }
    repo.kill_daemon();
    repo.sh("kill -9 $(cat $S/supervisor)");
    repo.run(0);
    repo.assert_clean();
    other.release();
    other.cli("wait p", 0);
    assert_eq!(repo.take_calls(), "a a");
    assert_eq!(other.take_calls(), "a");
}

#[test]
fn after_a_restart_a_secret_comes_from_the_next_client_that_waits() {
    let mut repo = Repo::new();
    repo.commit_one_node(&format!("{HOLD}; echo $TOKEN | tr a-z A-Z > a"), "true", "");
    repo.set_env("TOKEN", "first");
    repo.submit_until_held();
    repo.cli("daemon stop", 0);
    repo.assert_clean();
    repo.release();
    repo.set_env("TOKEN", "only-looking");
    assert_eq!(repo.json("status p", 0)["cause"], "client");
    repo.set_env("TOKEN", "waiting");
    repo.cli("wait p", 0);
    assert_eq!(repo.goal_file("a"), "WAITING");
}

#[test]
fn a_waiting_client_restarts_a_killed_daemon() {
    let repo = Repo::new();
    repo.commit_one_node(&format!("{HOLD}; touch a"), "true", "");
    let mut client = repo.spawn("run p.yaml");
    repo.wait_until_held();
    repo.sh("rm $S/held");
    repo.kill_daemon();
    repo.wait_until_held();
    let mut progress = BufReader::new(client.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(
        progress.any(|line| line.contains("starting it again"))
            && progress.any(|line| line.contains("attempt 1"))
    );
    repo.release();
    assert!(client.wait().unwrap().success());
}

#[test]
fn a_waiting_client_leaves_a_stopped_daemon_stopped() {
    let repo = Repo::new();
    repo.commit_one_node(&format!("{HOLD}; touch a"), "true", "");
    let mut client = repo.spawn("run p.yaml");
    repo.wait_until_held();
    let mut progress = BufReader::new(client.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(progress.any(|line| line.contains("attempt 1")));
    repo.cli("daemon stop", 0);
    assert!(progress.any(|line| line.contains("the daemon was stopped")));
    assert_eq!(client.wait().unwrap().code(), Some(3));
    assert_eq!(repo.daemon_status()["running"], false);
}

mod slow {
    use std::collections::BTreeSet;
    use std::time::Duration;

    use super::*;

    #[test]
    fn random_kills_change_nothing_about_a_run() {
        let mut kills = RandomKills::with_share(45);
        let mut round = 0;
        while kills.are_left() {
            round += 1;
            let docker = if round % 2 == 0 {
                Repo::on_docker()
            } else {
                None
            };
            let on_docker = docker.is_some();
            let repo = docker.unwrap_or_else(Repo::new);
            commit_busy_pipeline(&repo);
            repo.cli("submit p.yaml", 0);
            let longest_pause = if on_docker { 1500 } else { 400 };
            let mut attempts = 0;
            let mut finished_at_restarts = Vec::new();
            loop {
                let was_running = kills.during_run(&repo, Duration::from_millis(longest_pause));
                finished_at_restarts.push(finished_calls(&repo));
                let attempts_now = total_attempts(&repo);
                assert!(
                    attempts_now >= attempts,
                    "attempts were reset in round {round}"
                );
                attempts = attempts_now;
                if !was_running || !kills.are_left() {
                    break;
                }
            }
            assert_work_is_whole(&repo, round);
            assert_no_call_was_repeated(&repo, &finished_at_restarts, round);
            repo.assert_clean();
            if on_docker {
                assert_eq!(repo.containers(), "");
            }
        }
    }

    /// A commit to `spec` takes a real run, and one to `notes` takes a run that only rebases.
    #[test]
    fn random_kills_while_a_branch_is_published_leave_it_to_gatework() {
        let repo = Repo::new();
        let keys = "owns: a, inputs: spec, contract: {checks: test -f a}";
        repo.commit_pipeline(&format!("nodes:\n{}", scripted_node("a", "touch a", keys)));
        repo.run(0);
        let mut kills = RandomKills::with_share(15);
        for file in ["notes", "spec"].iter().cycle() {
            repo.commit(&format!("echo more >> {file}"));
            kills.during_command(&repo, repo.spawn("run p.yaml"), Duration::from_millis(200));
            let goal = repo.run(0);
            assert_eq!(goal["commit"], repo.sh("git rev-parse gatework/p"));
            assert!(goal["edited_by"].is_null(), "{goal:#}");
            assert_eq!(
                repo.sh("git rev-parse gatework/p~"),
                repo.sh("git rev-parse main")
            );
            if !kills.are_left() {
                break;
            }
        }
        assert_eq!(repo.sh("git fsck --no-dangling; git branch | wc -l"), "2");
        assert_eq!(repo.take_calls(), "a");
    }

    /// Commits a pipeline with parallel work, a serialized pair, a repair and a fix of the
    /// assembly. The agents append, which shows up any work that is done twice. Each agent's last
    /// act is to say that it has finished.
    fn commit_busy_pipeline(repo: &Repo) {
        let node = |name: &str, work: &str, keys: &str| {
            let finish = "echo $GATEWORK_NODE-$GATEWORK_ATTEMPT >> $S/finished";
            let script = format!("{LEAVE_A_PROCESS} sleep 0.1; {work}; {finish}");
            scripted_node(name, &script, keys)
        };
        let nodes = [
            node(
                "a",
                "echo a >> log",
                "owns: log, attempts: 1, contract: {checks: '! grep -s war d'}",
            ),
            node(
                "b",
                "echo b >> log",
                "owns: log, attempts: 1, inputs: [], contract: {checks: grep -q b log}",
            ),
            node(
                "c",
                "echo $GATEWORK_ATTEMPT >> c",
                "owns: c, attempts: 2, inputs: [], contract: {checks: grep -q 2 c}",
            ),
            node(
                "d",
                "if [ -f log ]; then echo peace; else echo war; fi > d",
                "owns: d, needs: c, attempts: 2, inputs: [], contract: {checks: test -s d}",
            ),
        ];
        repo.commit_pipeline(&format!("nodes:\n{}", nodes.concat()));
    }

    /// Returns the calls that have finished, in order, as in "a-1".
    fn finished_calls(repo: &Repo) -> Vec<String> {
        let lines = repo.sh("cat $S/finished 2> /dev/null || :");
        lines.lines().map(String::from).collect()
    }

    fn total_attempts(repo: &Repo) -> u64 {
        let goal = repo.json("status p", 0);
        let nodes = goal["nodes"].as_object().unwrap().values();
        nodes.map(|node| node["attempts"].as_u64().unwrap()).sum()
    }

    fn assert_work_is_whole(repo: &Repo, round: u32) {
        let goal = repo.json("wait p", 0);
        assert_eq!(
            ["a", "b", "c", "d"].map(|node| goal["nodes"][node]["attempts"].clone()),
            [1, 1, 2, 2],
            "round {round}"
        );
        assert_eq!(
            repo.sh("git diff --name-only main gatework/p | xargs; \
                git show gatework/p:log gatework/p:c gatework/p:d | xargs"),
            "c d log\na b 1 2 peace"
        );
    }

    fn assert_no_call_was_repeated(repo: &Repo, finished_at_restarts: &[Vec<String>], round: u32) {
        let all = finished_calls(repo);
        for before in finished_at_restarts {
            let after: BTreeSet<_> = all[before.len()..].iter().collect();
            let repeated: Vec<_> = before.iter().filter(|call| after.contains(call)).collect();
            assert!(
                repeated.is_empty(),
                "round {round} called {repeated:?} again"
            );
        }
    }
}
