//! Checks that fail once and then pass.

use std::fs::File;
use std::io::Write;

use crate::harness::*;

/// A check that fails the first time that its condition holds, and passes from then on.
struct FlakyCheck {
    /// The command, as a YAML scalar.
    run: String,
    /// The line of YAML that gives the pipeline the sandbox which the check needs.
    sandbox: String,
    /// A FIFO in a mount carries the exit codes. It keeps them only while it is open.
    _exit_codes: File,
}

impl FlakyCheck {
    fn new(repo: &Repo, condition: &str) -> Self {
        repo.sh("mkdir -m 755 $S/m; mkfifo -m 666 $S/m/turns");
        let fifo = repo.scratch.join("m/turns");
        let mut exit_codes = File::options().read(true).write(true).open(&fifo).unwrap();
        exit_codes.write_all(b"1\n0\n0\n0\n").unwrap();
        Self {
            run: format!(
                "'test ! -e used && touch used; {condition} || exit 0; read -r code < {}; \
                 echo turn-$code; exit $code'",
                fifo.display()
            ),
            sandbox: format!("sandbox: {{mount: {}/m}}", repo.scratch.display()),
            _exit_codes: exit_codes,
        }
    }
}

#[test]
fn a_pass_after_a_failure_is_reported_as_flaky_with_both_runs() {
    let repo = Repo::new();
    let FlakyCheck {
        run,
        sandbox,
        _exit_codes,
    } = FlakyCheck::new(&repo, "true");
    let node = scripted_node(
        "a",
        "touch a",
        &format!("owns: a, contract: {{checks: {{run: {run}, retries: 2}}}}"),
    );
    repo.commit_pipeline(&format!("{sandbox}\nnodes:\n{node}"));
    let node = &repo.run(0)["nodes"]["a"];
    assert_eq!(node["flaky"], true);
    assert_eq!(node["attempts"], 1);
    assert_contains(
        &repo.cli("report p", 0).out,
        &["flaky: in an earlier run", "turn-1"],
    );
}

#[test]
fn a_failure_in_the_assembly_is_confirmed_before_anyone_is_blamed() {
    let repo = Repo::new();
    let FlakyCheck {
        run,
        sandbox,
        _exit_codes,
    } = FlakyCheck::new(&repo, "test -f a");
    repo.commit_one_node(
        "touch a",
        "true",
        &format!("\n{sandbox}\nassembly: {{contract: {{checks: [{run}]}}}}"),
    );
    assert_contains(
        &repo.cli("run p.yaml", 0).err,
        &["the gate of the assembly is flaky"],
    );
    assert_eq!(repo.take_calls(), "a");
}
