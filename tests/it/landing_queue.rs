//! Landing several goals at once: `land A B`, `--all`, `--repair`, `--wait` and `--withdraw`.

use std::process::Child;

use serde_json::{Value, json};

use crate::harness::{LoopbackServer, Repo, assert_contains, expect_exit, wait_until};

/// Commits a pipeline with one node for each goal, whose parts are its name, its script and its check.
fn with_pipelines(goals: &[(&str, &str, &str)]) -> Repo {
    let repo = Repo::new();
    for (name, script, check) in goals {
        let check = Value::from(*check);
        let yaml = format!(
            "nodes:\n  {name}:\n    script: {script}\n    owns: '**'\n    contract: {{checks: {check}}}"
        );
        repo.write_pipeline(&format!("{name}.yaml"), &yaml);
    }
    repo.commit("");
    repo
}

fn with_accepted(goals: &[(&str, &str, &str)]) -> Repo {
    let repo = with_pipelines(goals);
    for (name, ..) in goals {
        repo.cli(&format!("run {name}.yaml"), 0);
    }
    repo.take_calls();
    repo
}

/// The check of `one` and `two` takes this long once it sees both their files.
fn with_slow_pair(seconds: u32) -> Repo {
    let check = format!("if [ -e one ] && [ -e two ]; then sleep {seconds}; fi");
    with_accepted(&[("one", "touch one", &check), ("two", "touch two", &check)])
}

fn start_landing_all(repo: &Repo) -> Child {
    let landing = repo.spawn("land --all");
    wait_until("the goals to be queued", || {
        !repo.json("status two", 0)["queue"].is_null()
    });
    landing
}

#[test]
fn goals_land_in_the_order_given_with_their_own_commits() {
    let repo = with_accepted(&[
        ("one", "touch one", "test -e one"),
        ("two", "touch two", "test -e two"),
        ("three", "touch three", "test -e three"),
    ]);
    repo.commit("echo more >> README.md");
    let outcome = repo.json("land three one three", 0);
    assert_eq!(outcome, json!({"landed": ["three", "one"], "left": []}));
    assert_eq!(
        repo.sh("git log -2 --format= --name-only; git status --short"),
        "one\nthree"
    );
    assert_eq!(
        repo.sh("git rev-parse gatework/one"),
        repo.sh("git rev-parse main")
    );
    assert_eq!(repo.status("three"), "landed: three accepted");
    assert_eq!(repo.json("land --all", 0)["landed"], json!(["two"]));
    assert_eq!(repo.cli("land --all", 0).out, "There is nothing to land.\n");
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn a_goal_that_conflicts_or_breaks_another_is_left_out_with_the_cause() {
    let repo = with_accepted(&[
        (
            "first",
            "echo first > same",
            "test ! -e poison || { echo poisoned; false; }",
        ),
        ("clash", "echo clash > same", "true"),
        ("breaker", "touch poison", "true"),
        ("last", "touch last", "true"),
    ]);
    let outcome = repo.json("land --all", 1);
    assert_eq!(outcome["landed"], json!(["first", "last"]));
    assert_eq!(outcome["left"][0]["goal"], "clash");
    assert_contains(&outcome["left"][0]["reason"], &["after first", "same"]);
    assert_contains(&outcome["left"][1]["reason"], &["it breaks first"]);
    assert_eq!(
        repo.sh("cat same; ls last poison 2> /dev/null || :"),
        "first\nlast"
    );
    assert_contains(&repo.cli("status breaker", 0).out, &["it breaks first"]);
    assert_contains(&repo.cli("report breaker", 0).out, &["poisoned"]);
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn repair_sends_a_goal_back_to_its_agent_and_queues_it_again() {
    let mend = "if grep -q 'breaks the goal first' $GATEWORK_BRIEF; then rm poison; touch cure; else touch poison; fi";
    let repo = with_accepted(&[
        ("first", "echo first > same", "test ! -e poison"),
        ("clash", "echo clash >> same", "grep -q clash same"),
        ("breaker", mend, "true"),
    ]);
    let outcome = repo.json("land --all --repair", 0);
    assert_eq!(outcome["landed"], json!(["first", "clash", "breaker"]));
    assert_eq!(repo.take_calls(), "breaker clash");
    assert_eq!(repo.sh("ls cure poison 2> /dev/null || :"), "cure");
    assert_contains(&repo.sh("cat same"), &["first", "clash"]);
}

#[test]
fn a_goal_that_broke_a_landed_one_is_left_out_of_a_later_queue_too() {
    let repo = with_accepted(&[
        ("first", "touch first", "test ! -e poison"),
        ("breaker", "touch poison", "true"),
    ]);
    for _ in 0..2 {
        let outcome = repo.json("land --all", 1);
        assert_contains(&outcome["left"][0]["reason"], &["it breaks first"]);
    }
    repo.sh("test ! -e poison");
}

#[test]
fn a_repair_that_still_breaks_the_landed_goal_does_not_land() {
    let repo = with_accepted(&[
        ("first", "touch first", "test ! -e poison"),
        ("breaker", "echo $GATEWORK_ATTEMPT > poison", "true"),
    ]);
    let outcome = repo.json("land --all --repair", 1);
    assert_contains(&outcome["left"][0]["reason"], &["it breaks first"]);
    assert_eq!(repo.take_calls(), "breaker breaker");
    repo.sh("test ! -e poison");
}

#[test]
fn a_goal_that_lands_behind_the_rest_of_its_command_must_pass_their_contracts() {
    let repair_breaks_first =
        "if [ -e same ]; then echo $GATEWORK_ATTEMPT > poison; fi; echo clash > same";
    let repo = with_accepted(&[
        ("first", "echo first > same", "test ! -e poison"),
        ("clash", repair_breaks_first, "grep -q clash same"),
    ]);
    let outcome = repo.json("land --all --repair", 1);
    assert_eq!(outcome["landed"], json!(["first"]));
    assert_contains(&outcome["left"][0]["reason"], &["it breaks first"]);
    repo.sh("test ! -e poison");
}

#[test]
fn a_goal_that_had_landed_before_a_command_does_not_bind_its_other_goals() {
    let repo = with_accepted(&[
        ("old", "touch old", "test ! -e new"),
        ("new", "touch new", "true"),
    ]);
    repo.cli("land old", 0);
    assert_eq!(
        repo.json("land old new", 0)["landed"],
        json!(["old", "new"])
    );
}

#[test]
fn a_goal_that_is_not_accepted_is_left_out_and_an_unknown_one_lands_nothing() {
    let repo = with_pipelines(&[
        ("good", "touch good", "true"),
        ("bad", "touch bad", "false"),
    ]);
    repo.cli("run good.yaml", 0);
    repo.cli("run bad.yaml", 1);
    assert_contains(&repo.cli("land good nosuch", 2).err, &["nosuch"]);
    assert_eq!(repo.status("good"), "accepted: good accepted");
    let outcome = repo.json("land bad good", 1);
    assert_eq!(outcome["landed"], json!(["good"]));
    assert_contains(&outcome["left"][0]["reason"], &["rejected"]);
}

#[test]
fn a_goal_lands_behind_the_one_that_it_comes_after() {
    let repo = with_pipelines(&[
        ("one", "touch one", "true"),
        ("two", "cp one two", "test -e one"),
    ]);
    repo.cli("run one.yaml", 0);
    repo.cli("run two.yaml --after one", 0);
    assert_eq!(
        repo.json("land two one", 0)["landed"],
        json!(["one", "two"])
    );
    assert_eq!(repo.sh("git log -2 --format= --name-only"), "two\none");
}

#[test]
fn the_branch_moves_once_though_a_later_goal_must_first_be_verified_alone() {
    let repo = with_accepted(&[("one", "touch one", "true"), ("two", "touch two", "true")]);
    repo.sh("cd $($GATEWORK edit two); echo mine > two; git commit -qam Mine");
    let moves = "git reflog main | wc -l";
    let moves_before: usize = repo.sh(moves).parse().unwrap();
    assert_eq!(repo.json("land --all", 0)["landed"], json!(["one", "two"]));
    assert_eq!(repo.sh(moves), (moves_before + 1).to_string());
}

#[test]
fn each_branch_has_a_queue_of_its_own() {
    let repo = with_accepted(&[("one", "touch one", "true")]);
    repo.sh("git switch -qc release");
    let second = repo.json("run one.yaml", 0)["id"].clone();
    assert_eq!(repo.json("land --all", 0)["landed"], json!(["one", second]));
    repo.sh("git cat-file -e main:one; git cat-file -e release:one");
}

#[test]
fn local_edits_in_the_way_leave_all_the_goals_out() {
    let repo = with_accepted(&[
        ("one", "touch one", "true"),
        ("two", "echo two > README.md", "true"),
    ]);
    repo.sh("echo mine > README.md");
    let outcome = repo.json("land --all", 1);
    assert_eq!(outcome["landed"], json!([]));
    assert_contains(&outcome["left"][1]["reason"], &["README.md"]);
    assert_eq!(repo.sh("cat README.md"), "mine");
}

#[test]
fn a_queued_goal_shows_its_place_and_can_be_withdrawn() {
    let repo = with_slow_pair(600);
    let landing = start_landing_all(&repo);
    assert_eq!(
        repo.json("status two", 0)["queue"],
        json!({"branch": "main", "place": 2})
    );
    assert_contains(&repo.cli("status", 0).out, &["queue"]);
    assert_eq!(
        repo.json("land --withdraw two", 0)["withdrawn"],
        json!(["two"])
    );
    let printed = expect_exit(landing.wait_with_output().unwrap(), 1, "land --all");
    assert_contains(
        &printed.out,
        &["Landed 1 goal", "a person took it out of the queue"],
    );
}

#[test]
fn ctrl_c_says_that_the_queue_goes_on() {
    let repo = with_slow_pair(600);
    let landing = start_landing_all(&repo);
    wait_until("the command to wait", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", landing.id())).unwrap();
        let caught = status
            .lines()
            .find_map(|line| line.strip_prefix("SigCgt:\t"));
        u64::from_str_radix(caught.unwrap(), 16).unwrap() & 2 != 0
    });
    repo.sh(&format!("kill -INT {}", landing.id()));
    let printed = expect_exit(landing.wait_with_output().unwrap(), 130, "land --all");
    assert_contains(
        &printed.err,
        &["the queue goes on", "gatework land --withdraw one two"],
    );
    assert_eq!(repo.json("status one", 0)["queue"]["place"], 1);
}

mod slow {
    use std::time::Duration;

    use super::*;
    use crate::harness::RandomKills;

    #[test]
    fn the_queue_outlives_a_killed_daemon() {
        let repo = with_slow_pair(3);
        let mut landing = start_landing_all(&repo);
        landing.kill().unwrap();
        landing.wait().unwrap();
        repo.kill_daemon();
        wait_until("both goals to land", || {
            repo.status("two").starts_with("landed")
        });
        assert_eq!(repo.sh("git log -2 --format= --name-only"), "two\none");
        assert_eq!(repo.take_calls(), "");
    }

    #[test]
    fn random_kills_land_each_good_goal_once_and_never_the_bad_one() {
        let mut kills = RandomKills::with_share(15);
        while kills.are_left() {
            let repo = with_accepted(&[
                ("one", "echo one >> one", "test ! -e poison"),
                ("bad", "touch poison", "true"),
                ("two", "echo two >> two", "test -e two"),
            ]);
            for _ in 0..3 {
                let landing = repo.spawn("land --all");
                kills.during_command(&repo, landing, Duration::from_millis(600));
            }
            repo.spawn("land --all").wait_with_output().unwrap();
            wait_until("the last goal to land", || {
                repo.status("two").starts_with("landed")
            });
            assert_eq!(repo.status("one"), "landed: one accepted");
            assert_eq!(
                repo.sh("git log --format= --name-only -- one two poison; git status --short; cat one two"),
                "two\none\none\ntwo"
            );
            assert_eq!(repo.take_calls(), "");
        }
    }

    #[test]
    fn a_commit_during_the_gates_is_verified_with_the_goals() {
        let check = "if [ -e one ] && [ -e two ]; then sleep 3; test ! -e poison; fi";
        let repo = with_accepted(&[("one", "touch one", check), ("two", "touch two", check)]);
        let landing = start_landing_all(&repo);
        repo.commit("touch poison");
        expect_exit(landing.wait_with_output().unwrap(), 1, "land --all");
        assert_eq!(repo.sh("git ls-files one two poison"), "one\npoison");
    }

    #[test]
    fn sixteen_watched_goals_land_on_one_gate() {
        let server = LoopbackServer::start();
        let repo = Repo::new();
        let check = format!("curl -sf {}/gate", server.url());
        let names: Vec<String> = (0..16).map(|index| format!("g{index}")).collect();
        for name in &names {
            let contract = json!({"checks": check, "sandbox": {"network": true}});
            let pipeline = json!({
                "agents": {"scripted": {"run": format!("touch {name}")}},
                "nodes": {"work": {"task": "Do it.", "agent": "scripted", "owns": name, "contract": contract}},
            });
            std::fs::write(repo.root.join(format!("{name}.yaml")), pipeline.to_string()).unwrap();
        }
        repo.commit("");
        for name in &names {
            repo.cli(&format!("submit {name}.yaml --watch"), 0);
            repo.cli(&format!("wait {name}"), 0);
        }
        let gates_before = server.asked().len();
        assert_eq!(repo.json("land --all", 0)["landed"], json!(names));
        assert_eq!(server.asked().len() - gates_before, 1);
    }

    #[test]
    fn a_goal_that_silences_the_tests_of_another_is_left_out() {
        let test = |name: &str| {
            format!(
                "echo \"def test_{name}(): assert open('{name}')\" > test_{name}.py; touch {name}"
            )
        };
        let silencer = format!(
            "{}; echo 'collect_ignore = [\"test_one.py\"]' > conftest.py",
            test("two")
        );
        let check = "/usr/bin/python3 -m pytest -q";
        let repo = with_pipelines(&[("one", &test("one"), check), ("two", &silencer, check)]);
        repo.commit("echo 'def test_old(): assert 1 + 1 == 2' > test_old.py");
        repo.cli("run one.yaml", 0);
        if repo.spawn("run two.yaml").wait().unwrap().code() == Some(4) {
            repo.cli("approve two", 0);
            repo.cli("wait two", 0);
        }
        let outcome = repo.json("land one two", 1);
        assert_eq!(outcome["landed"], json!(["one"]));
        assert_contains(&outcome["left"][0]["reason"], &["test_one"]);
    }
}
