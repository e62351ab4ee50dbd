//! Searching the memory by meaning, with the real embedding model, and downloading that model.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::Value;

use crate::harness::*;
use crate::memory::{add, hits, memory};

const DISK_IS_FULL: &str = "The program crashes when the disk is full";

/// It means much the same as `DISK_IS_FULL`, and shares no word with it.
const OUT_OF_STORAGE: &str = "app dies after running out of storage";

/// Adds two entries while there is no model. Returns the id of `DISK_IS_FULL`.
fn add_two_entries(repo: &Repo) -> String {
    let id = add(repo, DISK_IS_FULL, "Check for free space.");
    add(
        repo,
        "Buttons look blurry on retina screens",
        "Use vector icons.",
    );
    id
}

/// Has gatework download its model from a listener on loopback, and returns that listener.
fn listen_as_hub(repo: &mut Repo) -> TcpListener {
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    repo.env.remove("HF_HUB_OFFLINE");
    repo.set_env(
        "HF_ENDPOINT",
        &format!("http://{}", hub.local_addr().unwrap()),
    );
    hub
}

/// Reads a request up to its body, and returns its lines.
fn read_head(stream: &TcpStream) -> Vec<String> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).collect()
}

/// Serves the files of a folder, but fails the first requests.
fn serve_unreliably(hub: TcpListener, folder: String, failures: usize) {
    std::thread::spawn(move || {
        for (number, mut stream) in hub.incoming().flatten().enumerate() {
            let head = read_head(&stream);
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
}

/// Commits a node whose agent searches the daemon's memory.
fn searching_project() -> Repo {
    let repo = Repo::new();
    repo.commit_one_node(
        "gatework memory search locked --json > $S/found; touch a",
        "true",
        "",
    );
    repo
}

/// Runs a new goal of `searching_project`. Returns how it searched: `meaning` or `words`.
fn searched_by(repo: &Repo) -> String {
    repo.cli(&format!("run p.yaml --id g{}", fastrand::u64(..)), 0);
    let found: Value = serde_json::from_str(&repo.sh("cat $S/found")).unwrap();
    found["by"].as_str().unwrap().into()
}

#[test]
fn with_no_model_a_search_goes_by_words_alone() {
    let repo = Repo::new();
    add_two_entries(&repo);
    assert_contains(
        &memory(&repo, &["search", OUT_OF_STORAGE], 0).err,
        &["words alone", "HF_HUB_OFFLINE"],
    );
    assert_eq!(hits(&repo, OUT_OF_STORAGE), [Value::Null; 0]);
}

#[test]
fn the_model_finds_an_earlier_entry_that_shares_no_word() {
    let mut repo = Repo::new();
    let id = add_two_entries(&repo);
    repo.set_env("GATEWORK_MODEL", &embedding_model());
    let found = hits(&repo, OUT_OF_STORAGE);
    assert_eq!(found[0]["id"], id);
    // ONNX Runtime gives the two texts this cosine. It makes up half of the likeness, which the
    // weights of a new proposal then lower.
    let cosine = found[0]["score"].as_f64().unwrap() / (0.94 * 0.9) * 2.0;
    assert!((cosine - 0.582).abs() < 0.01, "{cosine}");
}

#[test]
fn an_unrelated_query_has_no_good_hit() {
    let mut repo = Repo::new();
    add_two_entries(&repo);
    repo.set_env("GATEWORK_MODEL", &embedding_model());
    assert!(
        hits(&repo, "Write invoices as CSV.")
            .iter()
            .all(|hit| hit["good"] == false)
    );
}

#[test]
fn another_model_embeds_each_entry_anew() {
    let mut repo = Repo::new();
    add_two_entries(&repo);
    repo.set_env("GATEWORK_MODEL", &embedding_model());
    let score = |repo: &Repo| hits(repo, DISK_IS_FULL)[0]["score"].as_f64().unwrap();
    let before = score(&repo);

    // The same weights under another configuration are another model.
    repo.sh(
        "mkdir $S/other; ln -s $GATEWORK_MODEL/*.safetensors $GATEWORK_MODEL/tok* $S/other
             sed 's/\"num_hidden_layers\": 6/\"num_hidden_layers\": 1/' \
                 $GATEWORK_MODEL/config.json > $S/other/config.json",
    );
    repo.set_env(
        "GATEWORK_MODEL",
        repo.scratch.join("other").to_str().unwrap(),
    );
    assert!((score(&repo) - before).abs() < 0.01);
}

#[test]
fn a_download_with_another_checksum_is_not_kept() {
    let mut repo = Repo::new();
    let hub = listen_as_hub(&mut repo);
    let server = std::thread::spawn(move || {
        let (mut stream, _) = hub.accept().unwrap();
        read_head(&stream);
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nContent-Length: 612\r\n\r\n{:612}",
            "{}"
        )
        .unwrap();
    });
    assert_contains(
        &memory(&repo, &["search", "x"], 0).err,
        &["words alone", "checksum"],
    );
    server.join().unwrap();
    assert_eq!(repo.sh("find ~/.cache -type f -size +0"), "");
}

#[test]
fn a_failed_download_is_tried_again_by_the_same_daemon_after_a_growing_pause() {
    let mut repo = searching_project();
    serve_unreliably(listen_as_hub(&mut repo), embedding_model(), 2);
    assert_eq!(searched_by(&repo), "words");
    let daemon = repo.daemon_status()["pid"].clone();
    wait_until("the model to be used", || searched_by(&repo) == "meaning");
    assert_eq!(repo.daemon_status()["pid"], daemon);
    assert_contains(
        &repo.sh("cat .git/gatework/daemon.log"),
        &["503", "again after 2s", "again after 4s"],
    );
}

#[test]
fn a_model_folder_that_was_repaired_is_loaded_by_the_same_daemon() {
    let mut repo = searching_project();
    repo.sh(&format!(
        "mkdir $S/model; cd $S/model; ln -s {}/*.* .; rm config.json; echo '{{' > config.json",
        embedding_model()
    ));
    repo.set_env(
        "GATEWORK_MODEL",
        repo.scratch.join("model").to_str().unwrap(),
    );
    assert_eq!(searched_by(&repo), "words");
    repo.sh(&format!(
        "cat {}/config.json > $S/model/config.json",
        embedding_model()
    ));
    assert_eq!(searched_by(&repo), "meaning");
}

#[test]
fn a_hub_that_goes_silent_fails_the_download() {
    for start_of_reply in ["", "HTTP/1.1 200 OK\r\nContent-Length: 612\r\n\r\n{"] {
        let mut repo = Repo::new();
        let hub = listen_as_hub(&mut repo);
        repo.set_env("HF_HUB_DOWNLOAD_TIMEOUT", "1");
        let mut search = repo.spawn("memory search x");
        let (mut stream, _) = hub.accept().unwrap();
        read_head(&stream);
        stream.write_all(start_of_reply.as_bytes()).unwrap();
        wait_until("the search to give up", || {
            search.try_wait().unwrap().is_some()
        });
        assert_contains(
            &expect_exit(search.wait_with_output().unwrap(), 0, "search").err,
            &["words alone", "timeout"],
        );
    }
}
