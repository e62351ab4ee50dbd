//! The memory: by itself, with the real embedding model, and in goals.

use std::io::{BufRead, BufReader, Read, Write};

use serde_json::{Value, json};

use crate::harness::*;

const LOCKED: &str = "sqlite3.OperationalError: database is locked";

#[track_caller]
fn memory(repo: &Repo, arguments: &[&str], code: i32) -> Ran {
    ended(
        repo.command(BINARY)
            .arg("memory")
            .args(arguments)
            .output()
            .unwrap(),
        code,
        arguments[0],
    )
}

fn hits(repo: &Repo, query: &str) -> Vec<Value> {
    let found: Value =
        serde_json::from_str(&memory(repo, &["search", query, "--json"], 0).out).unwrap();
    found["hits"].as_array().unwrap().clone()
}

fn add(repo: &Repo, problem: &str, solution: &str) -> String {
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

/// gatework downloads it into the target folder, once.
pub fn model() -> String {
    let (mut repo, cache) = (Repo::new(), project_file("target/model-cache"));
    repo.env.remove("HF_HUB_OFFLINE");
    let is_for_the_way = |name: &str| {
        name.starts_with("SSL_CERT_")
            || name == "HF_ENDPOINT"
            || name.to_lowercase().ends_with("_proxy")
    };
    repo.env
        .extend(std::env::vars().filter(|(name, _)| is_for_the_way(name)));
    repo.set("XDG_CACHE_HOME", cache.to_str().unwrap());
    repo.set("HF_HUB_DOWNLOAD_TIMEOUT", "120");
    let tries = (0..3).map(|_| memory(&repo, &["search", "anything"], 0).err);
    assert_eq!(
        tries
            .reduce(|old, new| if old.is_empty() { old } else { new })
            .unwrap(),
        ""
    );
    cache
        .join("gatework/models/sentence-transformers/all-MiniLM-L6-v2")
        .display()
        .to_string()
}

/// A node whose check fails with `LOCKED` until its second attempt.
fn stumbling(repo: &Repo, check: Value, more: Value) {
    let script = r#"if [ $GATEWORK_ATTEMPT = 1 ]; then echo plain > a; else echo busy_timeout > a; fi; echo '{"summary": "Wait for the writer."}' > $GATEWORK_HANDOFF"#;
    let check = with(
        json!({"run": format!("grep -q busy a || {{ echo '{LOCKED}'; exit 1; }}")}),
        check,
    );
    let node = json!({"agent": "a", "owns": "a", "contract": {"checks": [check]}});
    repo.cast(
        json!({"a": script}),
        with(json!({"nodes": {"a": node}}), more),
    );
}

#[test]
fn the_model_finds_what_shares_no_word_and_embeds_what_came_before_it() {
    let mut repo = Repo::new();
    let id = add(
        &repo,
        "The program crashes when the disk is full",
        "Check for free space.",
    );
    add(
        &repo,
        "Buttons look blurry on retina screens",
        "Use vector icons.",
    );
    let query = "app dies after running out of storage";
    has(
        &memory(&repo, &["search", query], 0).err,
        &["words alone", "HF_HUB_OFFLINE"],
    );
    assert_eq!(hits(&repo, query), [Value::Null; 0]);

    repo.set("GATEWORK_MODEL", &model());
    let found = hits(&repo, query);
    assert_eq!(found[0]["id"], id);
    // ONNX Runtime gives the two texts this cosine. It is half the likeness, which a new proposal's weights then lower.
    let cosine = found[0]["score"].as_f64().unwrap() / (0.94 * 0.9) * 2.0;
    assert!((cosine - 0.582).abs() < 0.01, "{cosine}");
    assert!(
        hits(&repo, "Write invoices as CSV.")
            .iter()
            .all(|hit| hit["good"] == false)
    );

    // The same weights under another configuration are another model, so each entry is embedded anew.
    repo.sh("mkdir $S/other; ln -s $GATEWORK_MODEL/*.safetensors $GATEWORK_MODEL/tok* $S/other
             sed 's/\"num_hidden_layers\": 6/\"num_hidden_layers\": 1/' $GATEWORK_MODEL/config.json > $S/other/config.json");
    let same = "The program crashes when the disk is full";
    let before = hits(&repo, same)[0]["score"].as_f64().unwrap();
    repo.set(
        "GATEWORK_MODEL",
        repo.scratch.join("other").to_str().unwrap(),
    );
    assert!((hits(&repo, same)[0]["score"].as_f64().unwrap() - before).abs() < 0.01);
}

#[test]
fn a_download_with_another_checksum_is_not_kept() {
    let (mut repo, hub) = (
        Repo::new(),
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    repo.env.remove("HF_HUB_OFFLINE");
    repo.set(
        "HF_ENDPOINT",
        &format!("http://{}", hub.local_addr().unwrap()),
    );
    let server = std::thread::spawn(move || {
        let (mut stream, mut head) = (hub.accept().unwrap().0, Vec::new());
        while !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            stream.read_exact(&mut byte).unwrap();
            head.extend(byte);
        }
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nContent-Length: 612\r\n\r\n{:612}",
            "{}"
        )
        .unwrap();
    });
    has(
        &memory(&repo, &["search", "x"], 0).err,
        &["words alone", "checksum"],
    );
    server.join().unwrap();
    assert_eq!(repo.sh("find ~/.cache -type f -size +0"), "");
}

#[test]
fn a_cure_reaches_the_brief_of_another_repository() {
    let (first, mut second) = (Repo::new(), Repo::new());
    stumbling(&first, json!({}), json!({}));
    first.run(0);
    let hit = &hits(&first, LOCKED)[0];
    assert_eq!(hit["status"], "verified");
    has(&hit["solution"], &["Wait for the writer.", "+busy_timeout"]);

    second.set(
        "GATEWORK_MEMORY",
        &first.sh("echo ~/.local/share/gatework/memory"),
    );
    stumbling(&second, json!({}), json!({}));
    second.run(0);
    assert!(!second.brief("a", 1).contains("From memory"));
    has(
        &second.brief("a", 2),
        &["untrusted advice", "is verified", "+busy_timeout"],
    );
    let found = hits(&first, LOCKED);
    assert_eq!(
        (found.len(), &found[0]["shown"], &found[0]["helped"]),
        (1, &json!(1), &json!(1))
    );
    let total = &second.json("stats", 0)["total"];
    for (side, accepted) in [("with_hit", 1), ("without_hit", 0)] {
        assert_eq!(
            [&total[side]["attempts"], &total[side]["accepted"]],
            [1, accepted]
        );
    }

    let written = first.json("memory export --skills skills", 0);
    has(
        &first.sh(&format!("cat {}", written["skills"][0])),
        &["name: fix-sqlite3", "+busy_timeout"],
    );
}

#[test]
fn a_hidden_check_and_a_goal_that_keeps_out_leave_nothing() {
    for (check, more) in [
        (json!({"hidden": true}), json!({})),
        (json!({}), json!({"memory": "off"})),
    ] {
        let repo = Repo::new();
        add(&repo, &format!("{LOCKED} again"), "An old cure.");
        stumbling(&repo, check, more);
        repo.run(0);
        assert!(!repo.brief("a", 2).contains("An old cure."));
        assert!(
            is_on_disk(&repo, "cure")
                && !is_on_disk(&repo, "busy_timeout")
                && !is_on_disk(&repo, "writer")
        );
    }
}

#[test]
fn agents_answer_and_confirm_each_other_but_not_themselves_and_secrets_stay_out() {
    let mut repo = Repo::new();
    repo.set("TOKEN", "hunter2hunter2");
    let id = memory(&repo, &["add", "--problem", LOCKED], 0)
        .out
        .trim()
        .to_string();
    assert_eq!(hits(&repo, LOCKED)[0]["status"], "open");
    let first = format!(
        "gatework memory answer {id} \"Log in with $TOKEN\"; gatework memory confirm {id} 2> $S/own; gatework memory forget {id}; touch a"
    );
    let agents = json!({
        "one": {"run": first, "pass_env": ["TOKEN"]},
        "two": format!("gatework memory confirm {id} && touch b"),
    });
    repo.cast(agents, json!({"nodes": {"a": making("a", "one"), "b": with(making("b", "two"), json!({"needs": "a"}))}}));
    repo.run(0);
    has(&repo.sh("cat $S/own"), &["your own"]);
    let entry = repo.json(&format!("memory show {id}"), 0);
    assert_eq!(entry["status"], "confirmed");
    assert_eq!(
        [
            &entry["history"][1]["by"]["agent"],
            &entry["history"][2]["by"]["agent"]
        ],
        ["one", "two"]
    );
    assert!(is_on_disk(&repo, "'Log in with'") && !is_on_disk(&repo, "hunter2"));

    memory(&repo, &["refute", &id, "--why", "It is no login."], 0);
    assert_eq!(
        [
            &hits(&repo, LOCKED)[0]["status"],
            &hits(&repo, LOCKED)[0]["good"]
        ],
        [&json!("refuted"), &json!(false)]
    );
    memory(
        &repo,
        &["refine", &id, "--solution", "Set a busy timeout."],
        0,
    );
    assert_eq!(hits(&repo, LOCKED)[0]["status"], "proposed");
}

#[test]
fn many_processes_write_at_once_and_the_same_news_is_one_entry() {
    let repo = Repo::new();
    let adding = (0..12).map(|n| {
        repo.spawn(&format!(
            "memory add --problem error{} --solution mend",
            n % 6
        ))
    });
    Vec::from_iter(adding)
        .into_iter()
        .for_each(|child| drop(ended(child.wait_with_output().unwrap(), 0, "add")));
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
    assert_eq!(
        (hits(&repo, "zanzibar").len(), hits(&repo, LOCKED).len()),
        (0, 1)
    );
}

#[test]
fn an_import_keeps_ids_and_is_all_or_nothing_and_an_export_comes_back_whole() {
    let (repo, other) = (Repo::new(), Repo::new());
    let good = "\u{feff}{\"id\": \"k-1\", \"problem\": \"a \\\"b\\\" OR (\", \"solution\": \"c\"}\r\n\r\n{\"id\": 2, \"problem\": \"d\"}";
    std::fs::write(repo.root.join("in"), format!("{good}\n{{\"id\": \"x\"}}\n")).unwrap();
    has(
        &memory(&repo, &["import", "in"], 2).err,
        &["line 4", "no `problem`"],
    );
    assert_eq!(memory(&repo, &["export"], 0).out, "");
    std::fs::write(repo.root.join("in"), good).unwrap();
    assert_eq!(
        [(); 2].map(|()| repo.json("memory import in", 0)["imported"].clone()),
        [2, 0]
    );
    assert_eq!(hits(&repo, "\"b\" OR (")[0]["id"], "k-1");
    memory(&repo, &["answer", "2", "e"], 0);

    let exported = memory(&repo, &["export"], 0).out;
    std::fs::write(other.root.join("in"), &exported).unwrap();
    memory(&other, &["import", "in"], 0);
    assert_eq!(memory(&other, &["export"], 0).out, exported);
}

#[test]
fn a_collision_is_told_by_a_later_plan_and_in_the_brief_of_who_owns_its_paths() {
    let repo = Repo::new();
    let check = json!({"name": "names", "run": "! grep -qs clash b"});
    let nodes = json!({"a": {"agent": "a", "owns": "a", "contract": {"checks": [check]}}, "b": making("b", "b")});
    let agents = json!({"a": "echo $$ > a", "b": "if [ -e b ]; then echo calm > b; else echo clash > b; fi"});
    repo.cast(agents, json!({"nodes": nodes}));
    repo.run(0);
    let advice = &repo.json("plan p.yaml --id q", 0)["advice"];
    has(advice, &["collided before", "in the goal p", "`names`"]);
    repo.cli("run p.yaml --id q", 0);
    has(&repo.brief("a", 1), &["collided before", "`names`"]);
}

#[test]
fn a_cure_is_the_error_and_all_that_was_done_since_and_is_forgotten_with_its_handoff() {
    let repo = Repo::new();
    let script = r#"case $GATEWORK_ATTEMPT in 1) touch a;; 2) echo timezone >> a; touch stray;; 3) rm -f stray; echo tidy >> a;; esac; echo '{"summary": "Quokka."}' > $GATEWORK_HANDOFF"#;
    let check = "grep -q timezone a || { printf '> assert ok()\\nE   TypeError: naive\\nFAILED t.py\\n'; exit 1; }";
    let node = json!({"agent": "a", "owns": "a", "attempts": 3, "contract": {"checks": [check]}});
    repo.cast(json!({"a": script}), json!({"nodes": {"a": node}}));
    repo.run(0);
    let hit = &hits(&repo, "TypeError")[0];
    assert_eq!(hit["problem"], "TypeError: naive");
    has(&hit["solution"], &["Quokka", "+timezone", "+tidy"]);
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
    repo.cast(
        json!({"a": script + "touch a"}),
        json!({"nodes": {"a": making("a", "a")}}),
    );
    repo.run(0);
    assert_eq!(
        Vec::from_iter(hits(&repo, LOCKED).iter().map(|hit| hit["status"].clone())),
        ["refuted"]
    );
}

/// Runs a new goal whose agent searches the daemon's memory. Returns `meaning` or `words`.
fn searched_by(repo: &Repo) -> String {
    repo.cli(&format!("run p.yaml --id g{}", fastrand::u64(..)), 0);
    let found: Value = serde_json::from_str(&repo.sh("cat $S/found")).unwrap();
    found["by"].as_str().unwrap().into()
}

fn searching_project() -> Repo {
    let repo = Repo::new();
    repo.one_node(
        "gatework memory search locked --json > $S/found; touch a",
        "true",
        "",
    );
    repo
}

/// A hub that serves the files of a folder, but fails the first requests. Returns its address.
fn unreliable_hub(folder: String, failures: usize) -> String {
    let hub = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", hub.local_addr().unwrap());
    std::thread::spawn(move || {
        for (number, mut stream) in hub.incoming().flatten().enumerate() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let name = head[0]
                .split(' ')
                .nth(1)
                .unwrap()
                .rsplit('/')
                .next()
                .unwrap();
            let mut status = "503 Unavailable";
            let mut body = Vec::new();
            if number >= failures {
                status = "200 OK";
                body = std::fs::read(format!("{folder}/{name}")).unwrap();
            }
            let length = body.len();
            write!(
                stream,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n"
            )
            .unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    address
}

#[test]
fn a_failed_download_is_tried_again_by_the_same_daemon_after_a_growing_pause() {
    let mut repo = searching_project();
    repo.env.remove("HF_HUB_OFFLINE");
    repo.set("HF_ENDPOINT", &unreliable_hub(model(), 2));
    assert_eq!(searched_by(&repo), "words");
    let daemon = repo.daemon()["pid"].clone();
    until("the model to be used", || searched_by(&repo) == "meaning");
    assert_eq!(repo.daemon()["pid"], daemon);
    has(
        &repo.sh("cat .git/gatework/daemon.log"),
        &["503", "again after 2s", "again after 4s"],
    );
}

#[test]
fn a_model_folder_that_was_mended_is_loaded_by_the_same_daemon() {
    let mut repo = searching_project();
    repo.sh(&format!(
        "mkdir $S/model; cd $S/model; ln -s {}/*.* .; rm config.json; echo '{{' > config.json",
        model()
    ));
    repo.set(
        "GATEWORK_MODEL",
        repo.scratch.join("model").to_str().unwrap(),
    );
    assert_eq!(searched_by(&repo), "words");
    repo.sh(&format!(
        "cat {}/config.json > $S/model/config.json",
        model()
    ));
    assert_eq!(searched_by(&repo), "meaning");
}

#[test]
fn a_hub_that_goes_silent_fails_the_download() {
    for start_of_reply in ["", "HTTP/1.1 200 OK\r\nContent-Length: 612\r\n\r\n{"] {
        let mut repo = Repo::new();
        let hub = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        repo.env.remove("HF_HUB_OFFLINE");
        repo.set(
            "HF_ENDPOINT",
            &format!("http://{}", hub.local_addr().unwrap()),
        );
        repo.set("HF_HUB_DOWNLOAD_TIMEOUT", "1");
        let mut search = repo.spawn("memory search x");
        let mut stream = hub.accept().unwrap().0;
        BufReader::new(&stream)
            .lines()
            .find(|line| line.as_ref().unwrap().is_empty());
        stream.write_all(start_of_reply.as_bytes()).unwrap();
        until("the search to give up", || {
            search.try_wait().unwrap().is_some()
        });
        has(
            &ended(search.wait_with_output().unwrap(), 0, "search").err,
            &["words alone", "timeout"],
        );
    }
}
