//! `kill -9` of the real daemon.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::harness::*;

/// Has parallel work, a serialized pair, a repair and a fix of the assembly. Appending shows up
/// any work that is done twice. Each agent's last act is to say that it has finished.
fn factory(repo: &Repo) {
    let node = |name: &str, script: &str, rest: &str| {
        format!(
            "  {name}:\n    script: {LINGER} sleep 0.1; {script}; echo $GATEWORK_NODE-$GATEWORK_ATTEMPT >> $S/finished\n    <<: {{{rest}}}\n"
        )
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
    repo.pipeline(&format!("nodes:\n{}", nodes.concat()));
}

#[test]
fn random_kills_lose_nothing_repeat_nothing_and_leave_nothing() {
    let wanted = std::env::var("GATEWORK_CRASHES").map_or(20, |count| count.parse().unwrap());
    let (mut rng, mut kills, mut round) = (fastrand::Rng::with_seed(1), 0, 0);
    while kills < wanted {
        round += 1;
        let docker = (round % 2 == 0).then(Repo::on_docker).flatten();
        let (on_docker, repo) = (docker.is_some(), docker.unwrap_or_else(Repo::new));
        factory(&repo);
        repo.cli("submit p.yaml", 0);
        let finished = || {
            Vec::from_iter(
                repo.sh("cat $S/finished 2> /dev/null || :")
                    .lines()
                    .map(String::from),
            )
        };
        let (mut attempts, mut at_restarts) = (0, Vec::new());
        loop {
            // The one sleep that is meant: it picks the moment.
            std::thread::sleep(Duration::from_millis(
                rng.u64(..if on_docker { 1500 } else { 400 }),
            ));
            let was_running = repo.json("status p", 0)["state"] == "running";
            repo.kill_daemon();
            at_restarts.push(finished());
            let goal = repo.json("status p", 0);
            let now: u64 = goal["nodes"]
                .as_object()
                .unwrap()
                .values()
                .map(|node| node["attempts"].as_u64().unwrap())
                .sum();
            assert!(
                now >= std::mem::replace(&mut attempts, now),
                "attempts were reset in round {round}"
            );
            kills += u32::from(was_running);
            if !was_running || kills == wanted {
                break;
            }
        }
        let goal = repo.json("wait p", 0);
        assert_eq!(
            ["a", "b", "c", "d"].map(|node| goal["nodes"][node]["attempts"].clone()),
            [1, 1, 2, 2],
            "round {round}"
        );
        assert_eq!(repo.sh("git diff --name-only main gatework/p | xargs; git show gatework/p:log gatework/p:c gatework/p:d | xargs"), "c d log\na b 1 2 peace");
        let all = finished();
        for before in at_restarts {
            let repeated =
                &BTreeSet::from_iter(&before) & &BTreeSet::from_iter(&all[before.len()..]);
            assert!(
                repeated.is_empty(),
                "round {round} called {repeated:?} again"
            );
        }
        repo.assert_clean();
        if on_docker {
            assert_eq!(repo.containers(), "");
        }
    }
    println!("{kills} kills in {round} runs");
}

#[test]
fn an_agent_that_finishes_while_the_daemon_is_dead_is_not_called_again() {
    let repo = Repo::new();
    repo.one_node(&format!("{HOLD}; touch a"), "test -f a", "");
    repo.cli("submit p.yaml", 0);
    repo.until_held();
    repo.kill_daemon();
    repo.release();
    until("the agent to end", || repo.survivors().is_empty());
    assert_eq!(
        (repo.run(0)["nodes"]["a"]["attempts"].clone(), repo.calls()),
        (1.into(), "a".into())
    );
}

#[test]
fn recovery_ends_an_agent_whose_supervisor_died_too_and_no_process_of_anothers() {
    let (repo, other) = (Repo::new(), Repo::new());
    for repo in [&repo, &other] {
        repo.one_node(
            &format!(
                "echo $PPID > $S/supervisor; [ -e $S/held ] || {{ {LINGER} {HOLD}; }}; touch a"
            ),
            "true",
            "attempts: 1",
        );
        repo.cli("submit p.yaml", 0);
        repo.until_held();
    }
    repo.kill_daemon();
    repo.sh("kill -9 $(cat $S/supervisor)");
    repo.run(0);
    repo.assert_clean();
    other.release();
    other.cli("wait p", 0);
    assert_eq!((repo.calls(), other.calls()), ("a a".into(), "a".into()));
}

#[test]
fn after_a_restart_a_secret_comes_from_the_next_client_that_waits() {
    let mut repo = Repo::new();
    repo.one_node(&format!("{HOLD}; echo $TOKEN | tr a-z A-Z > a"), "true", "");
    repo.set("TOKEN", "first");
    repo.cli("submit p.yaml", 0);
    repo.until_held();
    repo.cli("daemon stop", 0);
    repo.assert_clean();
    repo.release();
    repo.set("TOKEN", "only-looking");
    assert_eq!(repo.json("status p", 0)["cause"], "client");
    repo.set("TOKEN", "waiting");
    repo.cli("wait p", 0);
    assert_eq!(repo.result("a"), "WAITING");
}

#[test]
fn a_waiting_client_outlives_a_killed_daemon_but_leaves_a_stopped_one_stopped() {
    let repo = Repo::new();
    repo.one_node(&format!("{HOLD}; touch a"), "true", "");
    let client = repo.spawn("run p.yaml");
    repo.until_held();
    repo.sh("rm $S/held");
    repo.kill_daemon();
    repo.until_held();
    let mut client = client;
    let mut progress =
        std::io::BufRead::lines(std::io::BufReader::new(client.stderr.take().unwrap()))
            .map(Result::unwrap);
    assert!(
        progress.any(|line| line.contains("starting it again"))
            && progress.any(|line| line.contains("attempt 1"))
    );
    repo.cli("daemon stop", 0);
    assert!(progress.any(|line| line.contains("the daemon was stopped")));
    assert_eq!(
        (client.wait().unwrap().code(), &repo.daemon()["running"]),
        (Some(3), &false.into())
    );
}
