//! A state folder and a memory that an earlier release wrote: they open whole, and each goal goes
//! on without repeating a call. `tests/fixtures/format-1/README.md` says what they hold.
//!
//! A later release may ask a gate again, so nothing here counts gates.

mod going_on;

use serde_json::{Value, json};

use crate::harness::*;

/// The tip of `main`, which is the commit that the goal `landed` verified.
const MAIN: &str = "f2e55e4efb9cf03729dc37d44d0c50c8b10357ac";

/// Unpacks a copy of the fixture's repository and memory. Its agents note their calls in `$S`.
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
    expect_exit(tar.arg(archive).output().unwrap(), 0, "tar");
    repo
}

/// Returns the value of one key in each item of a list.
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
    serde_json::from_str(&expect_exit(output, 0, text).out).unwrap()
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
    assert_eq!(repo.take_calls(), "");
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
        for format in REPORT_FORMATS {
            assert_contains(
                &repo.cli(&format!("report {goal} --format {format}"), 0).out,
                &[node],
            );
        }
    }
}

#[test]
fn a_report_keeps_every_attempt() {
    let repo = format_1();
    let greeting = &repo.json("report landed", 0)["nodes"][0];
    assert_eq!(each(&greeting["history"], "passed"), json!([false, true]));
    assert_eq!(
        greeting["history"][0]["failure"],
        "check `spelling`: exited with 1"
    );
}

#[test]
fn a_report_keeps_the_handoff() {
    let repo = format_1();
    let greeting = &repo.json("report landed", 0)["nodes"][0];
    assert_eq!(
        greeting["handoff"]["summary"],
        "Spell the greeting with two Ls."
    );
    assert_eq!(greeting["handoff"]["risks"], json!(["English only"]));
}

#[test]
fn a_report_keeps_the_evidence() {
    let repo = format_1();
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
}

#[test]
fn a_report_keeps_the_reviews() {
    let repo = format_1();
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
fn why_explains_a_rejection() {
    let repo = format_1();
    let chain = &repo.json("why rejected manual", 0)["chain"];
    assert_eq!(each(chain, "node"), json!(["manual", "export"]));
    assert_eq!(chain[1]["failed_check"]["output"], "no comma in a;b\n");
}

#[test]
fn a_rejected_node_keeps_its_diff() {
    let repo = format_1();
    assert_contains(
        &repo.cli("diff rejected export", 0).out,
        &["+++ b/export\n@@ -0,0 +1 @@\n+a;b\n"],
    );
}

#[test]
fn a_rejected_node_keeps_its_log() {
    let repo = format_1();
    assert_contains(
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
    assert_contains(&draft.err, &["Say how to round."]);
    let inbox = repo.json("board --goal accepted inbox", 0);
    assert_eq!(
        each(&inbox["messages"], "text"),
        json!(["The design is ready."])
    );
    assert_contains(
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
fn the_memory_keeps_its_entries() {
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
    assert_contains(
        &repo.cli("memory show port", 0).out,
        &["Reboot.", "Another port will do."],
    );
}

#[test]
fn the_memory_keeps_its_notes() {
    let repo = format_1();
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
    assert_contains(
        cure["solution"].as_str().unwrap(),
        &["with two Ls.", "-Helo\n+Hello\n"],
    );
}

mod slow {
    use super::*;

    #[test]
    fn a_stored_entry_is_found_by_its_meaning() {
        let mut repo = format_1();
        repo.set_env("GATEWORK_MODEL", &embedding_model());
        let found = search(&repo, "cardboard gets stuck inside photocopiers");
        assert_eq!(found["by"], "meaning");
        assert_eq!(
            found["hits"][0]["problem"],
            "The printer jams on thick paper"
        );
    }
}
