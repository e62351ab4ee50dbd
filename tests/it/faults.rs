//! Trouble with the machine and with clients.

use std::io::Write;

use crate::harness::*;

/// Runs a goal, and then overwrites the database. `$S/copy` has the same bytes.
fn with_damaged_database() -> Repo {
    let repo = Repo::with_accepted_goal();
    repo.cli("daemon stop", 0);
    repo.sh("seq 9999 | tee $S/copy > .git/gatework/state.db");
    repo
}

#[test]
fn a_damaged_database_gets_a_clear_message() {
    let repo = with_damaged_database();
    for command in ["status", "run p.yaml", "plan p.yaml"] {
        assert_contains(
            &repo.cli(command, 3).err,
            &["state.db is damaged", "It was kept"],
        );
    }
}

#[test]
fn a_damaged_database_is_kept_until_a_person_moves_it() {
    let repo = with_damaged_database();
    for command in ["status", "run p.yaml", "plan p.yaml"] {
        repo.cli(command, 3);
    }
    repo.sh("cmp $S/copy .git/gatework/state.db; mv .git/gatework/state.db $S");
    repo.run(0);
}

#[test]
fn eight_clients_at_once_share_one_daemon() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "true", "");
    let clients: Vec<_> = (0..8).map(|_| repo.spawn("run p.yaml")).collect();
    for client in clients {
        expect_exit(client.wait_with_output().unwrap(), 0, "run");
    }
    assert_eq!(repo.take_calls(), "a");
    assert_eq!(repo.sh("grep -c listens .git/gatework/daemon.log"), "1");
}

#[test]
fn a_second_daemon_refuses_to_start() {
    let repo = Repo::new();
    repo.start_daemon();
    assert_contains(&repo.cli("daemon", 1).err, &["already running"]);
}

#[test]
fn clients_that_stall_or_hang_up_disturb_nobody() {
    let repo = Repo::new();
    repo.commit_one_node("yes | head -c 3000000; touch a", "true", "");
    repo.start_daemon();
    let starts = [
        "",
        "GET /v1/go",
        "POST /v1/goals HTTP/1.1\r\nContent-Length: 99\r\n\r\n{",
        "GET /v1/events HTTP/1.1\r\n\r\n",
        "\0\u{1}junk\r\n\r\n",
    ];
    let mut stalled = Vec::new();
    for start in starts {
        let mut stream = repo.connect();
        stream.write_all(start.as_bytes()).unwrap();
        stalled.push(stream);
    }
    // This client hangs up before its reply.
    let submitter = repo.send("POST /v1/goals", r#"{"pipeline": "p.yaml"}"#);
    drop(submitter);
    wait_until("the goal", || {
        repo.http("GET /v1/goals/p", "").body["state"] == "accepted"
    });
    stalled.push(repo.send("GET /v1/goals/p/logs?node=a", ""));
    repo.cli("land p", 0);
    repo.cli("daemon stop", 0);
}

/// Returns a repository below this many folders, each of whose names has 100 bytes.
fn deep_repository(depth: usize) -> Repo {
    let folders = format!("{}/", "d".repeat(100)).repeat(depth);
    Repo::at(&format!("{folders}it's a: größe?%20#"), "")
}

#[test]
fn a_state_folder_too_deep_for_sqlite_works_once_it_is_moved_as_the_error_says() {
    let repo = deep_repository(9);
    repo.commit_one_node("touch a", "test -f a", "");
    assert_contains(
        &repo.run(3)["reason"].to_string(),
        &["too long for SQLite", "GATEWORK_STATE"],
    );
    let landed = repo.sh(
        "export GATEWORK_STATE=$HOME/state; mv .git/gatework $GATEWORK_STATE; \
         $GATEWORK run p.yaml > /dev/null && $GATEWORK land p > /dev/null; \
         $GATEWORK daemon stop > /dev/null; git ls-files a",
    );
    assert_eq!(landed, "a");
}

#[test]
fn a_long_odd_path_works() {
    let repo = deep_repository(3);
    repo.commit_one_node("touch a", "test -f a", "");
    repo.run(0);
    repo.cli("gc", 0);
    repo.cli("land p", 0);
    assert!(repo.daemon_status()["socket"].as_str().unwrap().len() < 100);
}

#[test]
fn a_daemon_whose_repository_is_deleted_leaves_nothing_running() {
    let repo = Repo::new();
    repo.commit_one_node(&format!("{LEAVE_A_PROCESS} {HOLD}"), "true", "");
    repo.submit_until_held();
    let socket = repo.socket();
    repo.sh("rm -rf .git");
    wait_until("the daemon to exit", || !socket.exists());
    repo.assert_clean();
}

/// This is how pip, and so pipx, replaces a program.
#[test]
fn a_daemon_starts_agents_after_its_file_was_moved_aside_for_a_new_one() {
    let repo = Repo::new();
    repo.commit_one_node("gatework --version > a", "grep gatework a", "");
    repo.sh("cp $GATEWORK $S/gatework; $S/gatework status");
    let pid = repo.daemon_status()["pid"].clone();
    repo.sh("mv $S/gatework $S/old; cp $GATEWORK $S/gatework; rm $S/old");
    repo.run(0);
    assert_eq!(repo.daemon_status()["pid"], pid);
}

#[test]
fn the_daemons_log_rotates() {
    let repo = Repo::new();
    repo.start_daemon();
    for _ in 0..4 {
        repo.cli("daemon stop", 0);
        repo.sh("head -c 3000000 /dev/zero >> .git/gatework/daemon.log");
        repo.start_daemon();
    }
    assert_eq!(
        repo.sh("cd .git/gatework; ls daemon.log* | xargs; find daemon.log -size -9k"),
        "daemon.log daemon.log.1 daemon.log.2\ndaemon.log"
    );
}

mod slow {
    use std::path::Path;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_full_disk_for_the_state_loses_no_work() {
        let script = format!("head -c 99999 /dev/urandom > a; {HOLD}");
        with_small_disk(|disk| {
            let repo = run_into_a_full_disk(disk, "GATEWORK_STATE", &script);
            assert_eq!(repo.take_calls(), "a");
        });
    }

    #[test]
    fn a_full_disk_for_the_workspaces_uses_no_attempt() {
        let script = format!("{HOLD}; head -c 99999 /dev/urandom > a");
        with_small_disk(|disk| {
            let repo = run_into_a_full_disk(disk, "XDG_CACHE_HOME", &script);
            assert_eq!(repo.take_calls(), "a a");
        });
    }

    /// Puts the folder that `variable` names on the disk, and fills that while the agent is held.
    /// Asserts that the goal ends in an error, and passes at its first attempt once there is room.
    fn run_into_a_full_disk(disk: &str, variable: &str, script: &str) -> Repo {
        let mut repo = Repo::new();
        repo.set_env(variable, &format!("{disk}/{variable}"));
        repo.commit_one_node(script, "test $(wc -c < a) = 99999", "attempts: 1");
        repo.submit_until_held();
        repo.sh(&format!("cat /dev/zero > {disk}/filler 2> /dev/null || :"));
        repo.release();
        wait_until("the error", || repo.status("p").starts_with("error"));
        let goal = repo.json("status p", 0);
        assert_eq!(states_of(&goal), "error: a error");
        assert_eq!(goal["nodes"]["a"]["attempts"], 0);
        assert_contains(&goal["reason"], &["is full"]);
        repo.sh(&format!("rm {disk}/filler"));
        assert_eq!(repo.run(0)["nodes"]["a"]["attempts"], 1);
        repo
    }

    /// Runs the present test again inside bubblewrap, where `test` gets the path of a disk of 8
    /// MiB.
    fn with_small_disk(test: impl FnOnce(&str)) {
        if let Ok(disk) = std::env::var("SMALL_DISK") {
            return test(&disk);
        }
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
        let own = Path::new(BINARY).parent().unwrap().to_path_buf();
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
            .env("SMALL_DISK", folder.path());
        assert_contains(
            &expect_exit(again.output().unwrap(), 0, "the test on a small disk").out,
            &["1 passed"],
        );
    }
}
