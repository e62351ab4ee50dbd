//! What is on the disk itself before it is acknowledged. No test can cut the power, so these watch
//! the daemon's system calls.

use std::process::{Child, Stdio};

use crate::harness::*;

/// A sync of this file is a commit of the database.
const LOG_OF_COMMITS: &str = "state.db-wal";

/// A repository whose daemon runs under strace.
struct Traced {
    repo: Repo,
    tracer: Child,
}

impl Traced {
    /// Each sync gets a line in `$S/syncs` that names its file.
    fn new() -> Self {
        let repo = Repo::new();
        let tracer = repo
            .command("strace")
            .args([
                "--follow-forks",
                "--seccomp-bpf",
                "-y",
                "-qq",
                "--signal=none",
            ])
            .args(["--trace=fsync,fdatasync", "--output"])
            .arg(repo.scratch.join("syncs"))
            .args([BINARY, "daemon"])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        wait_until("the daemon", || repo.daemon_status()["running"] == true);
        Self { repo, tracer }
    }

    fn syncs(&self) -> Vec<String> {
        self.repo
            .sh("cat $S/syncs")
            .lines()
            .map(String::from)
            .collect()
    }

    /// Returns the syncs that happen while a command runs.
    fn syncs_of(&self, command: &str, code: i32) -> String {
        let before = self.syncs().len();
        self.repo.cli(command, code);
        self.syncs()[before..].join("\n")
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        let _ = self.repo.command(BINARY).args(["daemon", "stop"]).output();
        let _ = self.tracer.wait();
    }
}

#[test]
fn an_artifact_is_synced_before_the_record_that_names_it() {
    let traced = Traced::new();
    traced
        .repo
        .commit_one_node("echo paid > a", "false", "attempts: 1");
    let syncs = traced.syncs_of("run p.yaml", 1);
    let blob = traced.repo.sh("echo paid | git hash-object --stdin");
    let (_, after_the_blob) = syncs
        .split_once(&format!("{}/{}", &blob[..2], &blob[2..]))
        .unwrap();
    assert_contains(&syncs, &[&format!("objects/{}>", &blob[..2])]);
    // One commit has the attempt, and one the end of the run.
    assert!(
        after_the_blob.matches(LOG_OF_COMMITS).count() >= 2,
        "{syncs}"
    );
}

#[test]
fn an_approval_is_synced_before_it_is_acknowledged() {
    let traced = Traced::new();
    traced.repo.commit_pipeline(&format!(
        "
        nodes:
          a:
            script: touch a
            owns: a
            approval: true
            contract: {{checks: 'true'}}
          b:
            script: {HOLD}
            needs: a
            owns: b
            contract: {{checks: 'true'}}
        "
    ));
    traced.repo.run(4);
    assert_contains(&traced.syncs_of("approve p a", 0), &[LOG_OF_COMMITS]);
}

#[test]
fn a_once_is_synced_before_its_command_runs() {
    let traced = Traced::new();
    let repo = &traced.repo;
    repo.commit_one_node("touch a", "true", "");
    repo.run(0);
    let before = traced.syncs().len();
    let during: usize = repo
        .sh("$GATEWORK board once mail --goal p -- sh -c 'wc -l < $S/syncs'")
        .parse()
        .unwrap();
    let syncs = traced.syncs();
    assert_contains(&syncs[before..during].join("\n"), &[LOG_OF_COMMITS]);
}

#[test]
fn the_output_of_a_once_is_synced_before_the_record_that_names_it() {
    let traced = Traced::new();
    let repo = &traced.repo;
    repo.commit_one_node("touch a", "true", "");
    repo.run(0);
    let during: usize = repo
        .sh("$GATEWORK board once mail --goal p -- sh -c 'wc -l < $S/syncs'")
        .parse()
        .unwrap();
    let syncs = traced.syncs();
    let afterwards = syncs[during..].join("\n");
    assert_contains(
        afterwards.split_once("board/p/value-").unwrap().1,
        &[LOG_OF_COMMITS],
    );
}

#[test]
fn a_run_with_nothing_to_do_waits_for_no_disk() {
    let traced = Traced::new();
    traced.repo.commit_one_node("touch a", "true", "");
    traced.repo.run(0);
    assert_eq!(traced.syncs_of("run p.yaml", 0), "");
}
