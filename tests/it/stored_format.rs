//! A state folder and a memory that an earlier release wrote: they open whole, and each goal goes
//! on without repeating a call. `tests/fixtures/format-1/README.md` says what they hold.
//!
//! A later release may ask a gate again, so nothing here counts gates.

use serde_json::{Value, json};

use crate::harness::*;

/// The tip of `main`, which is the commit that the goal `landed` verified.
const MAIN: &str = "f2e55e4efb9cf03729dc37d44d0c50c8b10357ac";

/// A copy of the fixture's repository and memory. Its agents note their calls in `$S`.
fn format_1() -> Repo {
    let repo = Repo::without_commit("shop", "");
    let archive = project_file("tests/fixtures/format-1/state.tar.gz");
    repo.sh("rm -r .git");
    let mut tar = repo.command("tar");
    tar.args([
        "--extract",
        "--gzip",
        "--touch",
        "--no-same-owner",
        "--directory",
        "..",
        "--file",
    ]);
    ended(tar.arg(archive).output().unwrap(), 0, "tar");
    repo
}

/// The value of one key in each item of a list.
fn each(list: &Value, key: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[key].clone())
        .collect()
}

fn search(repo: &Repo, text: &str) -> Value {
    let output = repo
        .command(BINARY)
        .args(["memory", "search", text, "--json"])
        .output()
        .unwrap();
    serde_json::from_str(&ended(output, 0, text).out).unwrap()
}

/// Lands a goal, and asserts that the checkout then has these files and no other change.
#[track_caller]
fn assert_lands(repo: &Repo, goal: &str, files: &[(&str, &str)]) {
    assert_eq!(
        repo.json(&format!("land {goal} --refresh"), 0)["state"],
        "landed"
    );
    for (path, text) in files {
        assert_eq!(repo.sh(&format!("cat {path}")), *text);
    }
    assert_eq!(repo.sh("git status --porcelain"), "");
}

#[test]
fn every_goal_has_the_state_that_it_was_left_in() {
    let repo = format_1();
    let listed = repo.json("status", 0);
    assert_eq!(listed["total"], 9);
    for (goal, states) in [
        ("landed", "landed: greeting accepted"),
        ("accepted", "accepted: design accepted, prices accepted"),
        ("reviewed", "accepted: terms accepted"),
        (
            "delegated",
            "accepted: catalog accepted, catalog/books accepted",
        ),
        ("approval", "paused: release paused"),
        ("question", "paused: schedule paused"),
        (
            "rejected",
            "rejected: export rejected, manual blocked, stock accepted",
        ),
        (
            "stopped",
            "paused: first accepted, second waiting, third waiting",
        ),
        (
            "killed",
            "paused: first accepted, second waiting, third waiting",
        ),
    ] {
        assert_eq!(repo.status(goal), states, "{goal}");
    }
    assert_eq!(repo.json("status landed", 0)["commit"], MAIN);
    assert_eq!(repo.json("status rejected", 0)["cause"], "check_failed");
    assert_eq!(
        repo.json("status question", 0)["reason"],
        "schedule: asks: Which time zone?"
    );
    assert_eq!(repo.calls(), "");
}

#[test]
fn every_goal_has_a_report_in_every_form() {
    let repo = format_1();
    for (goal, node) in [
        ("landed", "greeting"),
        ("accepted", "prices"),
        ("reviewed", "terms"),
        ("delegated", "catalog/books"),
        ("approval", "release"),
        ("question", "schedule"),
        ("rejected", "export"),
        ("stopped", "first"),
        ("killed", "first"),
    ] {
        for format in ["text", "markdown", "html", "junit", "json"] {
            has(
                &repo.cli(&format!("report {goal} --format {format}"), 0).out,
                &[node],
            );
        }
    }
}

#[test]
fn reports_keep_attempts_handoffs_evidence_and_reviews() {
    let repo = format_1();
    let greeting = &repo.json("report landed", 0)["nodes"][0];
    assert_eq!(each(&greeting["history"], "passed"), json!([false, true]));
    assert_eq!(
        greeting["history"][0]["failure"],
        "check `spelling`: exited with 1"
    );
    assert_eq!(
        greeting["handoff"]["summary"],
        "Spell the greeting with two Ls."
    );
    assert_eq!(greeting["handoff"]["risks"], json!(["English only"]));

    let accepted = repo.json("report accepted", 0);
    let prices = &accepted["nodes"][1];
    assert_eq!(accepted["objective"], "Put prices on the shelves");
    assert_eq!(prices["task"], "Write the prices in cents.");
    assert_eq!(prices["gate"]["sandbox"]["engine"], "bubblewrap");
    assert_eq!(prices["gate"]["checks"][0]["tests"]["passed"], 1);
    assert_eq!(
        prices["history"][0]["consumed"]["board"],
        json!(["decision currency v1", "entry rates #3"])
    );
    assert_eq!(
        accepted["assembly"]["gate"]["checks"][0]["output"],
        "design is done\neuro 19\n"
    );

    let reviewed = repo.json("report reviewed", 0);
    assert_eq!(
        each(&reviewed["nodes"][0]["reviews"], "name"),
        json!(["wording"])
    );
    assert_eq!(
        reviewed["nodes"][0]["reviews"][0]["findings"],
        json!(["The wording is plain."])
    );
    assert_eq!(
        each(&reviewed["assembly"]["reviews"], "name"),
        json!(["overall"])
    );
}

#[test]
fn why_diff_and_logs_explain_a_rejection() {
    let repo = format_1();
    let chain = &repo.json("why rejected manual", 0)["chain"];
    assert_eq!(each(chain, "node"), json!(["manual", "export"]));
    assert_eq!(chain[1]["failed_check"]["output"], "no comma in a;b\n");
    has(
        &repo.cli("diff rejected export", 0).out,
        &["+++ b/export\n@@ -0,0 +1 @@\n+a;b\n"],
    );
    has(
        &repo.cli("logs rejected export", 0).out,
        &[
            "attempt 1 failed: changed README.md (not owned)",
            "no comma in a;b",
        ],
    );
}

#[test]
fn the_board_keeps_every_contribution() {
    let repo = format_1();
    let board = repo.json("board --goal accepted show", 0);
    let currency = &board["decisions"]["currency"];
    assert_eq!(currency["value"], "euro");
    assert_eq!(currency["why"], "Most customers pay in it");
    assert_eq!(currency["by"], "design");
    assert_eq!(board["decisions"]["language"]["value"], "English");
    assert_eq!(board["drafts"]["pricing"]["version"], 2);
    assert_eq!(board["once"], json!({"announce": "done"}));

    let draft = repo.cli("board --goal accepted draft get pricing --version 1", 0);
    assert_eq!(draft.out, "Prices are whole cents.\n");
    has(&draft.err, &["Say how to round."]);
    let inbox = repo.json("board --goal accepted inbox", 0);
    assert_eq!(
        each(&inbox["messages"], "text"),
        json!(["The design is ready."])
    );
    has(
        &repo.cli("board --goal accepted log", 0).out,
        &[
            "design (attempt 1) to prices: Round half up.",
            "prices (attempt 1) reads decision currency v1, message #7",
            "person writes pricing v2: Prices are whole cents, rounded half up.",
        ],
    );
}

#[test]
fn a_stored_fetch_or_once_is_not_run_again() {
    let repo = format_1();
    let fetched = repo.cli("board --goal accepted fetch rates -- echo again", 0);
    assert_eq!(fetched.out, "{\"vat\": 19}\n");
    let announced = repo.cli("board --goal accepted once announce -- echo again", 0);
    assert_eq!(announced.out, "The shop is announced.\n");
}

#[test]
fn stats_keep_what_was_spent() {
    let stats = format_1().json("stats", 0);
    assert_eq!(stats["total"]["usage"]["usd"], 3.75);
    assert_eq!(stats["total"]["usage"]["input_tokens"], 15_000);
    assert_eq!(stats["agents"]["worker"]["usage"]["calls"], 15);
    assert_eq!(stats["agents"]["judge"]["usage"]["calls"], 3);
    assert_eq!(
        stats["pipelines"]["pipelines/landed.yaml"]["usd_per_accepted"],
        0.5
    );
}

#[test]
fn the_memory_keeps_its_entries_and_notes() {
    let repo = format_1();
    let exported = repo.cli("memory export", 0).out;
    let entries: Value = exported
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .collect();
    assert_eq!(
        each(&entries, "id"),
        json!(["e6099ebbb7", "59fe6749b4", "3cf11ca92d", "port"])
    );
    assert_eq!(
        each(&entries, "status"),
        json!(["verified", "proposed", "open", "refuted"])
    );
    assert_eq!(entries[1]["solution"], "Install PyYAML.");
    has(
        &repo.cli("memory show port", 0).out,
        &["Reboot.", "Another port will do."],
    );

    let notes = &repo.json("memory notes", 0)["notes"];
    assert_eq!(each(notes, "kind"), json!(["violation", "handoff"]));
    assert_eq!(each(notes, "paths"), json!([["README.md"], ["greeting"]]));
}

#[test]
fn a_stored_cure_is_found_by_its_words() {
    let found = search(&format_1(), "SpellingError: the greeting is misspelt");
    let cure = &found["hits"][0];
    assert_eq!(found["by"], "words");
    assert_eq!(cure["good"], true);
    assert_eq!(
        cure["origin"],
        "agent worker, as greeting of landed in shop"
    );
    has(
        cure["solution"].as_str().unwrap(),
        &["with two Ls.", "-Helo\n+Hello\n"],
    );
}

#[test]
fn a_stored_entry_is_found_by_its_meaning() {
    let mut repo = format_1();
    repo.set("GATEWORK_MODEL", &crate::memory::model());
    let found = search(&repo, "cardboard gets stuck inside photocopiers");
    assert_eq!(found["by"], "meaning");
    assert_eq!(
        found["hits"][0]["problem"],
        "The printer jams on thick paper"
    );
}

#[test]
fn verified_goals_reproduce_before_and_after_gc() {
    let repo = format_1();
    let assert_all_reproduce = || {
        for goal in ["landed", "accepted", "reviewed", "delegated"] {
            assert_eq!(
                repo.json(&format!("reproduce {goal}"), 0)["reproduced"],
                true,
                "{goal}"
            );
        }
    };
    assert_all_reproduce();
    assert_eq!(repo.calls(), "");

    // Objects are collected only while no goal is at work.
    repo.cli("wait stopped", 0);
    repo.cli("wait killed", 0);
    assert_eq!(repo.calls(), "second second third third");
    let freed = repo.json("gc", 0);
    assert_eq!(freed["notes"], json!([]));
    assert_ne!(freed["objects"]["count"], 0);
    repo.cli("daemon stop", 0);

    assert_all_reproduce();
    assert_eq!(repo.json("status", 0)["total"], 9);
    has(&repo.cli("diff rejected export", 0).out, &["+a;b"]);
    assert_eq!(
        repo.cli("board --goal accepted fetch rates --select /vat", 0)
            .out
            .trim(),
        "19"
    );
    repo.cli("approve approval release", 0);
    repo.cli("wait approval", 0);
    assert_eq!(repo.calls(), "");
}

#[test]
fn a_landed_goal_runs_again_with_no_call() {
    let repo = format_1();
    repo.cli("run pipelines/landed.yaml", 0);
    assert_eq!(repo.calls(), "");
    assert_eq!(repo.sh("git rev-parse gatework/landed"), MAIN);
}

#[test]
fn an_accepted_goal_runs_again_and_lands_with_no_call() {
    let repo = format_1();
    repo.cli("run pipelines/accepted.yaml", 0);
    assert_lands(
        &repo,
        "accepted",
        &[("design", "design is done"), ("prices", "euro 19")],
    );
    assert_eq!(repo.calls(), "");
}

#[test]
fn a_stored_review_is_not_asked_for_again() {
    let repo = format_1();
    repo.cli("run pipelines/reviewed.yaml", 0);
    assert_lands(&repo, "reviewed", &[("terms", "terms is done")]);
    assert_eq!(repo.calls(), "");
}

#[test]
fn stored_work_reviews_and_plans_are_merged_onto_a_new_base_with_no_call() {
    let repo = format_1();
    repo.commit("echo 'A larger shop.' > README.md");
    for goal in ["accepted", "reviewed", "delegated"] {
        assert_eq!(repo.json(&format!("status {goal}"), 0)["state"], "stale");
        repo.cli(&format!("run pipelines/{goal}.yaml"), 0);
        repo.cli(&format!("land {goal}"), 0);
        assert_eq!(repo.calls(), "", "{goal}");
    }
    assert_eq!(
        repo.sh("cat README.md prices terms catalog/books"),
        "A larger shop.\neuro 19\nterms is done\ncatalog/books is done"
    );
}

#[test]
fn a_changed_decision_calls_only_the_agent_that_had_read_it() {
    let repo = format_1();
    repo.cli("board --goal accepted decide currency new-euro", 0);
    repo.cli("run pipelines/accepted.yaml", 0);
    assert_lands(&repo, "accepted", &[("prices", "new-euro 19")]);
    assert_eq!(repo.calls(), "prices");
}

#[test]
fn work_that_waits_for_approval_lands_with_no_call() {
    let repo = format_1();
    repo.cli("approve approval release", 0);
    repo.cli("wait approval", 0);
    assert_lands(&repo, "approval", &[("release", "release is done")]);
    assert_eq!(repo.calls(), "");
}

#[test]
fn an_agent_that_asked_gets_the_answer_and_its_earlier_work() {
    let repo = format_1();
    repo.cli("board --goal question answer schedule Lisbon", 0);
    repo.cli("wait question", 0);
    has(&repo.brief("schedule", 1), &["Which time zone?", "Lisbon"]);
    assert_lands(
        &repo,
        "question",
        &[("schedule", "We open at nine.\nThe time zone is settled.")],
    );
    assert_eq!(repo.calls(), "schedule");
}

#[test]
fn a_retry_calls_only_the_rejected_node_and_what_it_blocked() {
    let repo = format_1();
    repo.cli("retry rejected", 0);
    repo.cli("wait rejected", 0);
    has(&repo.brief("export", 3), &["no comma in a;b"]);
    assert_lands(
        &repo,
        "rejected",
        &[("stock", "stock is done"), ("export", "a,b")],
    );
    assert_eq!(repo.calls(), "export manual");
}

#[test]
fn an_interrupted_goal_goes_on_from_the_node_that_was_cut_off() {
    for goal in ["stopped", "killed"] {
        let repo = format_1();
        let finished = repo.json(&format!("wait {goal}"), 0);
        assert_eq!(finished["nodes"]["second"]["attempts"], 1, "{goal}");
        let second = "second has begun\nsecond is done";
        assert_lands(
            &repo,
            goal,
            &[("first", "first is done"), ("second", second)],
        );
        assert_eq!(repo.calls(), "second third", "{goal}");
    }
}
