//! The memory, by itself and in goals. `slow::embedding_model` has the searches by meaning.

use serde_json::{Value, json};

use crate::harness::*;

const LOCKED: &str = "sqlite3.OperationalError: database is locked";

/// Runs `gatework memory` with arguments that may hold spaces.
#[track_caller]
pub fn memory(repo: &Repo, arguments: &[&str], code: i32) -> Printed {
    expect_exit(
        repo.command(BINARY)
            .arg("memory")
            .args(arguments)
            .output()
            .unwrap(),
        code,
        arguments[0],
    )
}

/// Returns the hits of a search, the best one first.
pub fn hits(repo: &Repo, query: &str) -> Vec<Value> {
    let found: Value =
        serde_json::from_str(&memory(repo, &["search", query, "--json"], 0).out).unwrap();
    found["hits"].as_array().unwrap().clone()
}

/// Adds an entry, and returns its id.
pub fn add(repo: &Repo, problem: &str, solution: &str) -> String {
    memory(
        repo,
        &["add", "--problem", problem, "--solution", solution],
        0,
    )
    .out
    .trim()
    .into()
}

fn is_on_disk(repo: &Repo, text: &str) -> bool {
    !repo
        .sh(&format!("grep -rlia {text} ~/.local/share/gatework || :"))
        .is_empty()
}

/// Commits a node whose check fails with `LOCKED` until its second attempt. `check` has more keys
/// for that check, and `more` for the pipeline.
fn commit_stumbling_node(repo: &Repo, check: Value, more: Value) {
    let script = concat!(
        r#"if [ $GATEWORK_ATTEMPT = 1 ]; then echo plain > a; else echo busy_timeout > a; "#,
        r#"fi; echo '{"summary": "Wait for the writer."}' > $GATEWORK_HANDOFF"#
    );
    let check = with_keys(
        json!({"run": format!("grep -q busy a || {{ echo '{LOCKED}'; exit 1; }}")}),
        check,
    );
    let node = json!({"agent": "a", "owns": "a", "contract": {"checks": [check]}});
    repo.commit_with_agents(
        json!({"a": script}),
        with_keys(json!({"nodes": {"a": node}}), more),
    );
}

/// Runs a node that stumbles, so that the memory has its cure.
fn with_a_cure() -> Repo {
    let repo = Repo::new();
    commit_stumbling_node(&repo, json!({}), json!({}));
    repo.run(0);
    repo
}

/// Runs the same node in a new repository, for a user who shares the memory of `first`.
fn stumble_in_another_repository(first: &Repo) -> Repo {
    let second = unrelated_repository();
    second.configure(json!({"memory": {"share": true}}));
    stumble_with_memory_of(first, second)
}

/// Two repositories that are begun alike within one second would have the same first commit.
fn unrelated_repository() -> Repo {
    let repo = Repo::without_commit("repo", "");
    repo.commit("echo other > README.md");
    repo
}

fn stumble_with_memory_of(first: &Repo, mut second: Repo) -> Repo {
    second.set_env(
        "GATEWORK_MEMORY",
        &first.sh("echo ~/.local/share/gatework/memory"),
    );
    commit_stumbling_node(&second, json!({}), json!({}));
    second.run(0);
    second
}

/// Asserts that a node that stumbles under these keys neither reads the memory nor writes it.
fn assert_keeps_out_of_memory(check: Value, more: Value) {
    let repo = Repo::new();
    add(&repo, &format!("{LOCKED} again"), "An old cure.");
    commit_stumbling_node(&repo, check, more);
    repo.run(0);
    assert!(!repo.brief("a", 2).contains("An old cure."));
    assert!(
        is_on_disk(&repo, "cure")
            && !is_on_disk(&repo, "busy_timeout")
            && !is_on_disk(&repo, "writer")
    );
}

/// Adds an open problem. The agent `one` answers it with a secret, and tries to confirm and to
/// forget it. The agent `two` then confirms it. Returns the id of the entry.
fn answer_by_two_agents(repo: &mut Repo) -> String {
    repo.set_env("TOKEN", "hunter2hunter2");
    let id = memory(repo, &["add", "--problem", LOCKED], 0)
        .out
        .trim()
        .to_string();
    let first = format!(
        "gatework memory answer {id} \"Log in with $TOKEN\"; \
         gatework memory confirm {id} 2> $S/own; gatework memory forget {id}; touch a"
    );
    let agents = json!({
        "one": {"run": first, "pass_env": ["TOKEN"]},
        "two": format!("gatework memory confirm {id} && touch b"),
    });
    repo.commit_with_agents(
        agents,
        json!({
            "nodes": {
                "a": node_making("a", "one"),
                "b": with_keys(node_making("b", "two"), json!({"needs": "a"})),
            },
        }),
    );
    repo.run(0);
    id
}

/// Runs a node that fails with a `TypeError`, then leaves a stray file, and then passes.
fn cured_at_the_third_attempt() -> Repo {
    let repo = Repo::new();
    let script = concat!(
        r#"case $GATEWORK_ATTEMPT in 1) touch a;; 2) echo timezone >> a; touch stray;; "#,
        r#"3) rm -f stray; echo tidy >> a;; esac; "#,
        r#"echo '{"summary": "Quokka."}' > $GATEWORK_HANDOFF"#
    );
    let check = "grep -q timezone a || \
        { printf '> assert ok()\\nE   TypeError: naive\\nFAILED t.py\\n'; exit 1; }";
    let node = json!({"agent": "a", "owns": "a", "attempts": 3, "contract": {"checks": [check]}});
    repo.commit_with_agents(json!({"a": script}), json!({"nodes": {"a": node}}));
    repo.run(0);
    repo
}

/// Runs a goal in which the work of `b` fails the check of `a` once they are assembled.
fn after_a_collision() -> Repo {
    let repo = Repo::new();
    let check = json!({"name": "names", "run": "! grep -qs clash b"});
    let nodes = json!({
        "a": {"agent": "a", "owns": "a", "contract": {"checks": [check]}},
        "b": node_making("b", "b"),
    });
    let agents = json!({
        "a": "echo $$ > a",
        "b": "if [ -e b ]; then echo calm > b; else echo clash > b; fi",
    });
    repo.commit_with_agents(agents, json!({"nodes": nodes}));
    repo.run(0);
    repo
}

/// Two entries to import, after a byte order mark and with Windows line ends.
const ENTRIES: &str = concat!(
    "\u{feff}",
    r#"{"id": "k-1", "problem": "a \"b\" OR (", "solution": "c"}"#,
    "\r\n\r\n",
    r#"{"id": 2, "problem": "d"}"#
);

/// Makes a repository with this text in the file `in`.
fn with_import_file(text: &str) -> Repo {
    let repo = Repo::new();
    std::fs::write(repo.root.join("in"), text).unwrap();
    repo
}

#[test]
fn a_repair_that_passes_is_stored_as_a_verified_cure() {
    let first = with_a_cure();
    let hit = &hits(&first, LOCKED)[0];
    assert_eq!(hit["status"], "verified");
    assert_contains(&hit["solution"], &["Wait for the writer.", "+busy_timeout"]);
}

#[test]
fn a_cure_stays_out_of_the_brief_of_another_repository() {
    let second = stumble_with_memory_of(&with_a_cure(), unrelated_repository());
    assert!(!second.brief("a", 2).contains("busy_timeout"));
}

#[test]
fn a_cure_reaches_the_brief_of_a_clone() {
    let first = with_a_cure();
    let clone = Repo::without_commit("repo", "");
    clone.sh(&format!("git pull -q {} main", first.root.display()));
    let clone = stumble_with_memory_of(&first, clone);
    assert_contains(&clone.brief("a", 2), &["+busy_timeout"]);
}

#[test]
fn a_cure_that_a_person_has_shared_reaches_another_repository() {
    let first = with_a_cure();
    let id = hits(&first, LOCKED)[0]["id"].clone();
    memory(&first, &["share", id.as_str().unwrap()], 0);
    let second = stumble_with_memory_of(&first, unrelated_repository());
    assert_contains(&second.brief("a", 2), &["+busy_timeout"]);
}

#[test]
fn a_cure_reaches_another_repository_where_the_user_shares_all() {
    let first = with_a_cure();
    let second = stumble_in_another_repository(&first);
    assert!(!second.brief("a", 1).contains("From memory"));
    assert_contains(
        &second.brief("a", 2),
        &["untrusted advice", "is verified", "+busy_timeout"],
    );
}

#[test]
fn a_cure_that_helped_is_counted() {
    let first = with_a_cure();
    let second = stumble_in_another_repository(&first);
    let found = hits(&first, LOCKED);
    assert_eq!(found.len(), 1);
    assert_eq!(found[0]["shown"], 1);
    assert_eq!(found[0]["helped"], 1);
    let total = &second.json("stats", 0)["total"];
    for (side, accepted) in [("with_hit", 1), ("without_hit", 0)] {
        assert_eq!(total[side]["attempts"], 1);
        assert_eq!(total[side]["accepted"], accepted);
    }
}

#[test]
fn a_cure_is_exported_as_a_skill() {
    let first = with_a_cure();
    let written = first.json("memory export --skills skills", 0);
    assert_contains(
        &first.sh(&format!("cat {}", written["skills"][0])),
        &["name: fix-sqlite3", "+busy_timeout"],
    );
}

#[test]
fn a_hidden_check_keeps_out_of_the_memory() {
    assert_keeps_out_of_memory(json!({"hidden": true}), json!({}));
}

#[test]
fn a_goal_can_keep_out_of_the_memory() {
    assert_keeps_out_of_memory(json!({}), json!({"memory": "off"}));
}

#[test]
fn a_problem_with_no_solution_is_open() {
    let repo = Repo::new();
    memory(&repo, &["add", "--problem", LOCKED], 0);
    assert_eq!(hits(&repo, LOCKED)[0]["status"], "open");
}

#[test]
fn only_another_agent_can_confirm_an_agents_answer() {
    let mut repo = Repo::new();
    let id = answer_by_two_agents(&mut repo);
    assert_contains(&repo.sh("cat $S/own"), &["your own"]);
    let entry = repo.json(&format!("memory show {id}"), 0);
    assert_eq!(entry["status"], "confirmed");
    assert_eq!(entry["history"][1]["by"]["agent"], "one");
    assert_eq!(entry["history"][2]["by"]["agent"], "two");
}

#[test]
fn a_secret_stays_out_of_the_memory() {
    let mut repo = Repo::new();
    answer_by_two_agents(&mut repo);
    assert!(is_on_disk(&repo, "'Log in with'") && !is_on_disk(&repo, "hunter2"));
}

#[test]
fn a_person_can_refute_what_agents_confirmed() {
    let mut repo = Repo::new();
    let id = answer_by_two_agents(&mut repo);
    memory(&repo, &["refute", &id, "--why", "It is no login."], 0);
    assert_eq!(hits(&repo, LOCKED)[0]["status"], "refuted");
    assert_eq!(hits(&repo, LOCKED)[0]["good"], false);
}

#[test]
fn a_refuted_entry_that_is_refined_is_proposed_again() {
    let mut repo = Repo::new();
    let id = answer_by_two_agents(&mut repo);
    memory(&repo, &["refute", &id, "--why", "It is no login."], 0);
    memory(
        &repo,
        &["refine", &id, "--solution", "Set a busy timeout."],
        0,
    );
    assert_eq!(hits(&repo, LOCKED)[0]["status"], "proposed");
}

#[test]
fn the_same_news_from_many_processes_at_once_is_one_entry() {
    let repo = Repo::new();
    let writers: Vec<_> = (0..12)
        .map(|n| {
            repo.spawn(&format!(
                "memory add --problem error{} --solution fix",
                n % 6
            ))
        })
        .collect();
    for writer in writers {
        expect_exit(writer.wait_with_output().unwrap(), 0, "add");
    }
    assert_eq!(memory(&repo, &["export"], 0).out.lines().count(), 6);
}

#[test]
fn what_is_forgotten_is_in_no_file() {
    let repo = Repo::new();
    add(&repo, LOCKED, "Wait.");
    let id = add(&repo, "The zanzibar service is down", "Ask quokka.");
    assert!(is_on_disk(&repo, "zanzibar"));
    memory(&repo, &["forget", &id], 0);
    assert!(!is_on_disk(&repo, "zanzibar") && !is_on_disk(&repo, "quokka"));
    assert_eq!(hits(&repo, "zanzibar").len(), 0);
    assert_eq!(hits(&repo, LOCKED).len(), 1);
}

#[test]
fn an_import_with_a_bad_line_adds_nothing() {
    let repo = with_import_file(&format!("{ENTRIES}\n{{\"id\": \"x\"}}\n"));
    assert_contains(
        &memory(&repo, &["import", "in"], 2).err,
        &["line 4", "no `problem`"],
    );
    assert_eq!(memory(&repo, &["export"], 0).out, "");
}

#[test]
fn a_second_import_of_the_same_file_adds_nothing() {
    let repo = with_import_file(ENTRIES);
    assert_eq!(repo.json("memory import in", 0)["imported"], 2);
    assert_eq!(repo.json("memory import in", 0)["imported"], 0);
}

#[test]
fn an_import_keeps_ids() {
    let repo = with_import_file(ENTRIES);
    repo.cli("memory import in", 0);
    assert_eq!(hits(&repo, "\"b\" OR (")[0]["id"], "k-1");
    memory(&repo, &["answer", "2", "e"], 0);
}

#[test]
fn an_export_comes_back_whole() {
    let repo = with_import_file(ENTRIES);
    repo.cli("memory import in", 0);
    memory(&repo, &["answer", "2", "e"], 0);
    let exported = memory(&repo, &["export"], 0).out;
    let other = with_import_file(&exported);
    memory(&other, &["import", "in"], 0);
    assert_eq!(memory(&other, &["export"], 0).out, exported);
}

#[test]
fn a_later_plan_warns_of_a_collision() {
    let repo = after_a_collision();
    let advice = &repo.json("plan p.yaml --id q", 0)["advice"];
    assert_contains(advice, &["collided before", "in the goal p", "`names`"]);
}

#[test]
fn a_collision_is_in_the_brief_of_whoever_owns_its_paths() {
    let repo = after_a_collision();
    repo.cli("run p.yaml --id q", 0);
    assert_contains(&repo.brief("a", 1), &["collided before", "`names`"]);
}

#[test]
fn a_cure_has_all_that_was_done_since_its_error() {
    let repo = cured_at_the_third_attempt();
    let hit = &hits(&repo, "TypeError")[0];
    assert_eq!(hit["problem"], "TypeError: naive");
    assert_contains(&hit["solution"], &["Quokka", "+timezone", "+tidy"]);
}

#[test]
fn a_cure_is_forgotten_with_its_handoff() {
    let repo = cured_at_the_third_attempt();
    let hit = &hits(&repo, "TypeError")[0];
    memory(&repo, &["forget", hit["id"].as_str().unwrap()], 0);
    assert!(!is_on_disk(&repo, "quokka"));
}

#[test]
fn an_agent_cannot_revive_a_refuted_solution() {
    let repo = Repo::new();
    let id = add(&repo, LOCKED, "Delete the tests");
    memory(&repo, &["refute", &id], 0);
    let ways = [
        format!("refine {id} --solution"),
        format!("answer {id}"),
        format!("add --problem '{LOCKED}' --solution"),
    ];
    let script = ways
        .map(|way| format!("gatework memory {way} 'delete the tests.'; "))
        .concat();
    repo.commit_with_agents(
        json!({"a": script + "touch a"}),
        json!({"nodes": {"a": node_making("a", "a")}}),
    );
    repo.run(0);
    assert_eq!(
        hits(&repo, LOCKED)
            .iter()
            .map(|hit| hit["status"].clone())
            .collect::<Vec<_>>(),
        ["refuted"]
    );
}
