//! Trouble with the machine and with clients.

use std::io::Write;
use std::process::Command;

use crate::harness::*;

/// Runs itself again where `$SMALL` is a disk of 8 MiB, for the state and then for the workspaces.
#[test]
fn a_full_disk_uses_no_attempt_and_loses_no_work() {
    let Ok(small) = std::env::var("SMALL") else {
        let folder = tempfile::tempdir().unwrap();
        let mut again = Command::new("bwrap");
        // Binding all of `/` fails whenever another test's container takes a mount away meanwhile.
        let tops = std::fs::read_dir("/")
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let steady = tops.filter(|path| {
            path.is_dir()
                && !["/var", "/run", "/sys"]
                    .iter()
                    .any(|busy| path.starts_with(busy))
        });
        let own = std::path::Path::new(BINARY).parent().unwrap().to_path_buf();
        for path in steady.chain([own, std::env::temp_dir()]) {
            match path.read_link() {
                Ok(target) => again.arg("--symlink").args([target, path]),
                Err(_) => again.arg("--dev-bind-try").args([&path, &path]),
            };
        }
        again
            .args(["--size", "8388608", "--tmpfs"])
            .arg(folder.path())
            .arg(std::env::current_exe().unwrap());
        again
            .args(["--exact", std::thread::current().name().unwrap()])
            .env("SMALL", folder.path());
        return has(
            &ended(again.output().unwrap(), 0, "the test on a small disk").out,
            &["1 passed"],
        );
    };
    for (variable, script, calls) in [
        (
            "GATEWORK_STATE",
            format!("head -c 99999 /dev/urandom > a; {HOLD}"),
            "a",
        ),
        (
            "XDG_CACHE_HOME",
            format!("{HOLD}; head -c 99999 /dev/urandom > a"),
            "a a",
        ),
    ] {
        let mut repo = Repo::new();
        repo.set(variable, &format!("{small}/{variable}"));
        repo.one_node(&script, "test $(wc -c < a) = 99999", "attempts: 1");
        repo.cli("submit p.yaml", 0);
        repo.until_held();
        repo.sh(&format!("cat /dev/zero > {small}/filler 2> /dev/null || :"));
        repo.release();
        until("the error", || repo.status("p").starts_with("error"));
        let goal = repo.json("status p", 0);
        assert_eq!(
            (states(&goal), &goal["nodes"]["a"]["attempts"]),
            ("error: a error".into(), &0.into())
        );
        has(&goal["reason"], &["is full"]);
        repo.sh(&format!("rm {small}/filler"));
        assert_eq!(
            (repo.run(0)["nodes"]["a"]["attempts"].clone(), repo.calls()),
            (1.into(), calls.into())
        );
    }
}

#[test]
fn a_damaged_database_gets_a_clear_message_and_is_kept() {
    let repo = Repo::new();
    repo.one_node("touch a", "true", "");
    repo.run(0);
    repo.cli("daemon stop", 0);
    repo.sh("seq 9999 | tee $S/copy > .git/gatework/state.db");
    for command in ["status", "run p.yaml", "plan p.yaml"] {
        has(
            &repo.cli(command, 3).err,
            &["state.db is damaged", "It was kept"],
        );
    }
    repo.sh("cmp $S/copy .git/gatework/state.db; mv .git/gatework/state.db $S");
    repo.run(0);
}

#[test]
fn eight_clients_at_once_get_one_daemon_and_one_agent() {
    let repo = Repo::new();
    repo.one_node("touch a", "true", "");
    let clients = Vec::from_iter((0..8).map(|_| repo.spawn("run p.yaml")));
    clients
        .into_iter()
        .for_each(|client| drop(ended(client.wait_with_output().unwrap(), 0, "run")));
    assert_eq!(
        (
            repo.calls(),
            repo.sh("grep -c listens .git/gatework/daemon.log")
        ),
        ("a".into(), "1".into())
    );
    has(&repo.cli("daemon", 1).err, &["already running"]);
}

#[test]
fn clients_that_stall_or_hang_up_hold_up_nobody_and_cancel_nothing() {
    let repo = Repo::new();
    repo.one_node("yes | head -c 3000000; touch a", "true", "");
    repo.cli("status", 0);
    let starts = [
        "",
        "GET /v1/go",
        "POST /v1/goals HTTP/1.1\r\nContent-Length: 99\r\n\r\n{",
        "GET /v1/events HTTP/1.1\r\n\r\n",
        "\0\u{1}junk\r\n\r\n",
    ];
    let mut stalled = Vec::from_iter(starts.iter().map(|start| {
        let mut stream = repo.connect();
        stream.write_all(start.as_bytes()).map(|()| stream).unwrap()
    }));
    drop(repo.send("POST /v1/goals", r#"{"pipeline": "p.yaml"}"#));
    until("the goal", || {
        repo.http("GET /v1/goals/p", "").1["state"] == "accepted"
    });
    stalled.push(repo.send("GET /v1/goals/p/logs?node=a", ""));
    repo.cli("land p", 0);
    repo.cli("daemon stop", 0);
}

#[test]
fn a_very_long_and_odd_path_works() {
    let repo = Repo::at(
        &format!(
            "{}it's a: größe?%20#",
            format!("{}/", "d".repeat(100)).repeat(9)
        ),
        "",
    );
    repo.one_node("touch a", "test -f a", "");
    repo.run(0);
    repo.cli("gc", 0);
    repo.cli("land p", 0);
    assert!(repo.daemon()["socket"].as_str().unwrap().len() < 100);
}

#[test]
fn a_daemon_whose_repository_is_deleted_exits_and_leaves_nothing() {
    let repo = Repo::new();
    repo.one_node(&format!("{LINGER} {HOLD}"), "true", "");
    repo.cli("submit p.yaml", 0);
    repo.until_held();
    let socket = std::path::PathBuf::from(repo.daemon()["socket"].as_str().unwrap());
    repo.sh("rm -rf .git");
    until("the daemon to exit", || !socket.exists());
    repo.assert_clean();
}

#[test]
fn the_daemons_log_rotates() {
    let repo = Repo::new();
    repo.cli("status", 0);
    for _ in 0..4 {
        repo.cli("daemon stop", 0);
        repo.sh("head -c 3000000 /dev/zero >> .git/gatework/daemon.log");
        repo.cli("status", 0);
    }
    assert_eq!(
        repo.sh("cd .git/gatework; ls daemon.log* | xargs; find daemon.log -size -9k"),
        "daemon.log daemon.log.1 daemon.log.2\ndaemon.log"
    );
}
