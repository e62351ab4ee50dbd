//! A check is the same whoever started the daemon.

use serde_json::{Value, json};

use crate::harness::*;

/// A script that prints all that it inherits, and the modes of what it is given and what it makes.
const PRINT_INHERITANCE: &str = "umask; grep -E '^Sig(Blk|Ign)' /proc/self/status; \
        cat /proc/self/limits /proc/self/personality
    ls /proc/self/fd | xargs; touch new; stat -c '%a %n' . new src src/plain src/run";

/// The start of a command line that runs the rest with as much changed as can be.
const ODD_START: &str = r#"umask 077; ulimit -Sn 200; ulimit -Ss 4096; ulimit -St 3000
    ulimit -Sc hard; exec 7< /dev/null
    exec setarch -R env --ignore-signal=HUP,INT,QUIT,PIPE,CHLD --block-signal=USR1,ALRM"#;

fn commit_project(repo: &Repo, sandbox: Value, check: &str) {
    repo.commit("mkdir -p src; touch src/plain src/run; chmod +x src/run");
    let node = json!({"agent": "a", "owns": "a", "contract": {"checks": [check]}});
    repo.commit_with_agents(
        json!({"a": "touch a"}),
        json!({"sandbox": sandbox, "nodes": {"a": node}}),
    );
}

/// Returns what the check printed. `start` goes before the client, which starts the daemon.
fn seen_by_check(repo: &Repo, start: &str) -> String {
    let script = format!("{start} $GATEWORK gate p.yaml --json");
    let output = repo.command("bash").args(["-c", &script]).output().unwrap();
    let result: Value = serde_json::from_str(&expect_exit(output, 0, &script).out).unwrap();
    repo.cli("daemon stop", 0);
    result["checks"][0]["output"].as_str().unwrap().into()
}

#[track_caller]
fn assert_ordinary(seen: &str) {
    assert_contains(
        seen,
        &[
            "0022\n",
            "SigBlk:\t0000000000000000",
            "SigIgn:\t0000000000000000",
            "\n0 1 2 3\n",
        ],
    );
    assert_contains(
        seen,
        &["755 .\n644 new\n755 src\n644 src/plain\n755 src/run\n"],
    );
}

fn a_check_inherits_nothing(repo: &Repo) {
    commit_project(repo, json!({}), PRINT_INHERITANCE);
    let seen = seen_by_check(repo, ODD_START);
    assert_ordinary(&seen);
    assert_eq!(seen, seen_by_check(repo, ""));
}

#[test]
fn a_check_inherits_nothing_under_bubblewrap() {
    a_check_inherits_nothing(&Repo::new());
}

#[test]
fn a_view_that_is_large_enough_for_an_overlay_has_the_same_modes() {
    let repo = Repo::new();
    repo.commit("mkdir many; cd many; seq 2100 | xargs touch; cd ..");
    commit_project(&repo, json!({}), PRINT_INHERITANCE);
    assert_ordinary(&seen_by_check(&repo, ODD_START));
}

#[test]
fn the_commands_of_a_layer_inherit_nothing() {
    let repo = Repo::new();
    let sandbox = json!({
        "prepare": {"run": format!("({PRINT_INHERITANCE}) | cat > ~/prepare"), "inputs": "src"},
        "warm": format!("({PRINT_INHERITANCE}) | cat > ~/warm"),
    });
    commit_project(&repo, sandbox, "cmp ~/prepare ~/warm && cat ~/prepare");
    assert_ordinary(&seen_by_check(&repo, ODD_START));
}

#[test]
fn a_shell_inherits_nothing_from_its_client() {
    let repo = Repo::new();
    commit_project(&repo, json!({}), "true");
    std::fs::write(repo.scratch.join("input"), PRINT_INHERITANCE).unwrap();
    let script = format!("{ODD_START} $GATEWORK gate p.yaml --shell < $S/input");
    let output = repo.command("bash").args(["-c", &script]).output().unwrap();
    assert_ordinary(&expect_exit(output, 0, &script).out);
}

#[test]
fn the_clients_variables_reach_no_program_that_makes_a_shells_sandbox() {
    let repo = Repo::new();
    commit_project(&repo, json!({}), "true");
    // Each program that gets these writes a file that names it.
    repo.sh(
        "$GATEWORK status; LD_DEBUG=files LD_DEBUG_OUTPUT=$S/loaded $GATEWORK gate p.yaml --shell",
    );
    assert_eq!(
        repo.sh("grep -lE 'bwrap|setpriv' $S/loaded.* || [ $? = 1 ]"),
        ""
    );
}

#[test]
fn files_outside_a_sandbox_follow_the_users_umask() {
    let repo = Repo::new();
    commit_project(&repo, json!({}), "true");
    repo.sh("umask 077; $GATEWORK run p.yaml; $GATEWORK land p");
    assert_eq!(
        repo.sh("stat -c %a a .git/gatework/daemon.json | xargs"),
        "600 600"
    );
}

mod slow {
    use super::*;

    #[test]
    fn a_check_inherits_nothing_on_docker() {
        let Some(repo) = Repo::on_docker() else {
            return;
        };
        a_check_inherits_nothing(&repo);
    }
}
