//! Tests what both sides promise, on whichever system this is.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use rustix::process::{Pid, getpid};

use super::*;

const ROLE: &str = "GATEWORK_TEST_ROLE";
const READY: &str = "ready";

/// Runs one of these tests in a process of its own. The system's programs wouldn't do, since macOS may
/// hide their variables.
fn start_again(test: &str, role: &str) -> Command {
    let mut command = Command::new(running_program().unwrap());
    command
        .args(["--exact", test, "--nocapture"])
        .env(ROLE, role);
    command
}

fn has_role() -> bool {
    std::env::var_os(ROLE).is_some()
}

/// Returns a process that lives until its input closes. `word` is among its arguments.
fn start_waiting(role: &str, word: &str) -> Child {
    let mut command = start_again(LABEL_TEST, role);
    let command = command.arg(word).stdin(Stdio::piped());
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with(READY)));
    child
}

const LABEL_TEST: &str = "tests::only_a_process_with_the_label_is_killed";

#[test]
fn only_a_process_with_the_label_is_killed() {
    if has_role() {
        println!("{READY}");
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let role = format!("victim-{}", std::process::id());
    let label = format!("{ROLE}={role}");
    let mut labelled = start_waiting(&role, "none");
    let mut mentioning = start_waiting(&format!("{role}-not"), &label);
    assert_eq!(kill_labelled(&label), 1);
    assert_eq!(labelled.wait().unwrap().signal(), Some(9));
    assert!(mentioning.wait().unwrap().success());
}

#[test]
fn an_orphan_counts_as_started() {
    if !has_role() {
        let mut alone = start_again("tests::an_orphan_counts_as_started", "supervisor");
        let printed = String::from_utf8(alone.output().unwrap().stdout).unwrap();
        assert!(printed.contains("1 passed"), "{printed}");
        return;
    }
    adopt_orphans().unwrap();
    let script = "sleep 60 > /dev/null 2>&1 & echo $!";
    let output = Command::new("/bin/sh").args(["-c", script]).output();
    let printed = String::from_utf8(output.unwrap().stdout).unwrap();
    let orphan = Pid::from_raw(printed.trim().parse().unwrap()).unwrap();
    let started = started_processes("NO=LABEL");
    rustix::process::kill_process(orphan, rustix::process::Signal::KILL).unwrap();
    assert_eq!(started, [orphan]);
}

#[test]
fn a_child_is_found_and_measured() {
    let mut child = start_waiting("child", "none");
    let pid = Pid::from_child(&child);
    assert!(descendants(getpid()).contains(&pid));
    assert!(count_threads(&[pid]) >= 1);
    assert!(uses_more_memory(&[pid], 1) && !uses_more_memory(&[pid], 1 << 40));
    child.wait().unwrap();
}

#[test]
fn a_socket_works_in_a_folder_with_a_long_path() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("long".repeat(40));
    fs::create_dir(&folder).unwrap();
    let _listener = UnixListener::bind(ShortPath::to(&folder).unwrap().join("s")).unwrap();
    assert!(folder.join("s").exists());
    assert!(UnixStream::connect(ShortPath::to(&folder).unwrap().join("s")).is_ok());
}

#[test]
fn an_open_folder_is_found_after_a_move() {
    let root = tempfile::tempdir().unwrap();
    let [old, new] = ["old", "new"].map(|name| root.path().canonicalize().unwrap().join(name));
    fs::create_dir(&old).unwrap();
    let open = File::open(&old).unwrap();
    fs::rename(old, &new).unwrap();
    assert_eq!(path_of_open_folder(&open).unwrap(), new);
}

#[test]
fn a_copy_keeps_links_and_time_stamps() {
    let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let long_ago = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(1 << 30);
    let file = File::create(from.path().join("file")).unwrap();
    file.set_modified(long_ago).unwrap();
    symlink("nowhere", from.path().join("link")).unwrap();
    let copied = copy_into(&[from.path().join(".")], to.path()).unwrap();
    assert!(copied.status.success());
    let copy = to.path().join("file").metadata().unwrap();
    assert_eq!(copy.modified().unwrap(), long_ago);
    assert_eq!(
        to.path().join("link").read_link().unwrap(),
        Path::new("nowhere")
    );
}
