//! Small stories that between them run every command with `--json`.
//!
//! Their nodes work one after another, so that every run of a story gives the same results.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use super::redact::{hide_progress, hide_sizes, keep_first_line_of_script};
use super::transcript::Transcripts;
use crate::harness::*;

pub fn run_all(transcripts: &mut Transcripts) {
    a_goal_from_its_plan_to_its_landing(transcripts);
    commands_that_do_not_wait(transcripts);
    a_goal_that_goes_stale(transcripts);
    a_branch_made_by_hand(transcripts);
    a_goal_that_is_edited_and_queued(transcripts);
    a_board(transcripts);
    a_memory(transcripts);
    mistakes(transcripts);
    the_daemon(transcripts);
    setting_up(transcripts);
}

/// A repository with these files committed. Unlike the harness's own pipelines, they hold no path.
fn repo_with(files: &[(&str, &str)]) -> Repo {
    let mut repo = Repo::new();
    repo.set_env("GATEWORK_MODEL", "none");
    for (path, text) in files {
        fs::write(repo.root.join(path), text).unwrap();
    }
    repo.commit("");
    repo
}

fn a_branch_made_by_hand(transcripts: &mut Transcripts) {
    let repo = repo_with(&[("gatework.yaml", "defaults: {contract: {checks: test -s a}}")]);
    repo.sh("echo 1 > a");
    transcripts.run(&repo, "verify", 0);
    transcripts.run(&repo, "diff verify --stat", 0);
    transcripts.run(&repo, "hook install pre-push", 0);
    transcripts.run(&repo, "hook remove pre-push", 0);
}

const INVOICES: &str = r#"
objective: Export invoices
params: {dialect: excel}
defaults: {agent: coder}
agents:
  coder: {run: sh coder.sh}
  judge:
    run: |
      echo '{"pass": true, "findings": ["It reads well."]}' > $GATEWORK_VERDICT
nodes:
  model:
    task: Add an invoice.
    owns: model
    outputs: summary
    contract:
      intent: Totals are in cents.
      protect: test.sh
      checks:
        - {name: unit, run: sh test.sh, junit: report.xml}
  export:
    task: Write ${{ params.dialect }} CSV.
    needs: model
    owns: export
    approval: true
    contract:
      checks:
        - test -s export
        - {name: style, review: judge, rubric: It reads well.}
assembly:
  contract: {checks: cat model export}
"#;

const CODER: &str = r#"
echo "Working on $GATEWORK_NODE."
echo '{"input_tokens": 1000, "output_tokens": 100, "usd": 0.25}' > $GATEWORK_USAGE
echo '{"summary": "Done.", "interfaces": ["total()"], "risks": ["No currency"]}' > $GATEWORK_HANDOFF
echo "attempt $GATEWORK_ATTEMPT" > $GATEWORK_NODE
if [ $GATEWORK_NODE = model ]; then echo "One type." > summary; fi
"#;

/// It fails the first attempt.
const UNIT_TEST: &str = r#"
grep -qs 'attempt 2' model || failure='<failure message="a cent is lost"/>'
echo "<testsuite><testcase classname='model' name='totals'>$failure</testcase></testsuite>" > report.xml
"#;

fn a_goal_from_its_plan_to_its_landing(transcripts: &mut Transcripts) {
    let repo = repo_with(&[
        ("invoices.yaml", INVOICES),
        ("coder.sh", CODER),
        ("test.sh", UNIT_TEST),
    ]);
    transcripts.run(&repo, "validate invoices.yaml", 0);
    transcripts.run(&repo, "plan invoices.yaml", 0);
    transcripts.run(&repo, "gate invoices.yaml model", 1);
    transcripts.run(&repo, "run invoices.yaml", 4);
    transcripts.run(&repo, "land invoices", 1);
    transcripts.run(&repo, "why invoices export", 0);
    repo.cli("reject invoices export --reason Unquoted", 0);
    repo.cli("wait invoices", 4);
    repo.cli("approve invoices export", 0);
    transcripts.run(&repo, "wait invoices", 0);
    transcripts.run(&repo, "run invoices.yaml", 0);
    transcripts.run(&repo, "status", 0);
    transcripts.run(&repo, "report invoices", 0);
    transcripts.run(&repo, "report invoices model", 0);
    transcripts.run(&repo, "diff invoices", 0);
    transcripts.run(&repo, "diff invoices export", 0);
    transcripts.run(&repo, "logs invoices", 0);
    transcripts.run(&repo, "logs invoices model", 0);
    transcripts.run(&repo, "logs invoices export --follow", 0);
    transcripts.run(&repo, "output invoices model", 0);
    transcripts.run(&repo, "stats", 0);
    transcripts.run(&repo, "reproduce invoices", 0);
    transcripts.run(&repo, "land invoices", 0);
    transcripts.run(&repo, "gate invoices.yaml", 0);
    transcripts.run(&repo, "memory notes", 0);
    transcripts.run(&repo, "memory export --skills ../skills", 0);
    transcripts.run(&repo, "memory search 'a cent is lost'", 0);
    transcripts.run_with(&repo, "gc --dry-run", 0, hide_sizes);
    transcripts.run_with(&repo, "gc --forget invoices", 0, hide_sizes);
}

const TWO_OF_A_KIND: &str = "
agents:
  coder: {run: head -c 8 /dev/urandom | od > a}
nodes:
  a: {agent: coder, task: Write it., owns: a, contract: {checks: test -s a}}
";

fn a_goal_that_is_edited_and_queued(transcripts: &mut Transcripts) {
    let repo = repo_with(&[("p.yaml", TWO_OF_A_KIND)]);
    repo.cli("run p.yaml --id first", 0);
    repo.cli("run p.yaml --id second", 0);
    transcripts.run(&repo, "edit first ../edit", 0);
    transcripts.run(&repo, "land --withdraw first", 0);
    transcripts.run(&repo, "land --all", 1);
    transcripts.run(&repo, "pr second", 2);
    transcripts.run(&repo, "serve --once", 2);
}

const FAILING: &str = "
defaults: {agent: coder, attempts: 1, task: Write it., locks: turn}
agents:
  coder: {run: echo wrong > a}
nodes:
  a: {owns: a, contract: {checks: {name: unit, run: echo It is wrong.; false}}}
  b: {needs: a, owns: b, contract: {checks: test -s b}}
";

const PAUSING: &str = "
defaults: {agent: coder, task: Write it., locks: turn, contract: {checks: test -s c}}
agents:
  coder: {run: echo right > $GATEWORK_NODE}
nodes:
  c: {owns: c, approval: true}
  d: {needs: c, owns: d}
";

const BLOCKING: &str = "
agents:
  idler: {run: sleep 600}
nodes:
  e: {agent: idler, task: Hold the lock., locks: turn, owns: e, contract: {checks: test -s e}}
";

/// These commands answer without waiting. Another goal holds a lock, so that no agent gets ahead.
fn commands_that_do_not_wait(transcripts: &mut Transcripts) {
    let repo = repo_with(&[
        ("failing.yaml", FAILING),
        ("pausing.yaml", PAUSING),
        ("blocking.yaml", BLOCKING),
    ]);
    transcripts.run(&repo, "run failing.yaml", 1);
    transcripts.run(&repo, "report failing", 0);
    transcripts.run(&repo, "why failing b", 0);
    repo.cli("run pausing.yaml --id liked", 4);
    repo.cli("run pausing.yaml --id disliked", 4);

    repo.cli("submit blocking.yaml", 0);
    wait_until("the call to be counted", || {
        repo.json("status blocking", 0)["usage"]["calls"] == 1
    });
    transcripts.run(&repo, "status blocking", 0);
    transcripts.run_with(&repo, "retry failing", 0, hide_progress);
    transcripts.run_with(&repo, "submit failing.yaml --id another", 0, hide_progress);
    transcripts.run_with(&repo, "approve liked c", 0, hide_progress);
    transcripts.run_with(
        &repo,
        "reject disliked c --reason Unclear",
        0,
        hide_progress,
    );
    transcripts.run(&repo, "cancel blocking", 0);
}

const DEFAULTS: &str = "
defaults: {agent: coder, contract: {checks: test -s note}}
agents:
  coder: {run: echo Noted. > note}
";

fn a_goal_that_goes_stale(transcripts: &mut Transcripts) {
    let repo = repo_with(&[("gatework.yaml", DEFAULTS)]);
    transcripts.run(&repo, "do 'Write a note' --id note", 0);
    repo.commit("echo changed > README.md");
    transcripts.run(&repo, "status note", 0);
    transcripts.run(&repo, "why note work", 0);
}

const DESIGN: &str = "
agents:
  designer: {run: sh designer.sh, pass_env: S}
nodes:
  design:
    agent: designer
    task: Choose the style.
    owns: design
    decides: [style]
    contract: {checks: test -s design}
";

/// It leaves the arguments, exit code and output of each of its commands in `$S/commands`.
const DESIGNER: &str = r#"
record() {
    output=$(gatework --json "$@")
    printf '%s\t%s\t%s\n' "$*" $? "$output" >> $S/commands
}
[ -e design ] && exit
record try-gate
echo REST > design
record board try-gate
record board decide style rest --why Simple
record board send person Ready
record board ask Versioned?
record approve design design
"#;

fn a_board(transcripts: &mut Transcripts) {
    let repo = repo_with(&[
        ("design.yaml", DESIGN),
        ("designer.sh", DESIGNER),
        ("draft.txt", "Use nouns.\n"),
    ]);
    repo.cli("run design.yaml", 4);
    for line in repo.sh("cat $S/commands").lines() {
        let [arguments, code, output] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("the agent recorded {line:?}");
        };
        transcripts.record(&repo, arguments, code.parse().unwrap(), output);
    }
    transcripts.run(&repo, "try-gate", 2);
    transcripts.run(&repo, "board inbox", 0);
    transcripts.run(&repo, "board decision language", 1);
    transcripts.run(
        &repo,
        "board decide language English --why 'All speak it'",
        0,
    );
    transcripts.run(&repo, "board decision language", 0);
    transcripts.run(&repo, "board draft put paths < draft.txt", 0);
    transcripts.run(&repo, "board draft put paths --if-version 0 < draft.txt", 1);
    transcripts.run(&repo, "board draft comment paths 'Plural ones?'", 0);
    transcripts.run(&repo, "board draft promote paths", 0);
    transcripts.run(&repo, "board draft get paths", 0);
    transcripts.run(&repo, r#"board fetch rates -- echo '{"vat": 19}'"#, 0);
    transcripts.run(&repo, "board fetch rates --select /vat", 0);
    transcripts.run(&repo, r"board fetch bytes -- printf '\377'", 0);
    transcripts.run(&repo, "board expire bytes", 0);
    transcripts.run(&repo, "board once mail -- echo Sent.", 0);
    transcripts.run(&repo, "board once fax -- sh -c 'exit 7'", 7);
    transcripts.run(&repo, "board resolve fax again", 0);
    transcripts.run(&repo, "board lock database -- echo Migrated.", 0);
    transcripts.run(&repo, "board show", 0);
    transcripts.run(&repo, "board answer design Yes.", 0);
    repo.cli("wait design", 0);
    transcripts.run(&repo, "board log", 0);
    transcripts.run(&repo, "report design", 0);
}

const ENTRIES: &str = r#"{"id": "yaml", "problem": "No module named yaml", "solution": "Install PyYAML."}
{"id": "port", "problem": "Address already in use", "solution": "Reboot."}
{"id": "jam", "problem": "The printer jams"}
"#;

fn a_memory(transcripts: &mut Transcripts) {
    let repo = repo_with(&[("entries.jsonl", ENTRIES)]);
    transcripts.run(&repo, "memory import entries.jsonl", 0);
    transcripts.run(&repo, "memory answer jam 'Use thinner paper.'", 0);
    transcripts.run(&repo, "memory confirm yaml --why 'It worked.'", 0);
    transcripts.run(&repo, "memory refute port --why 'It did not.'", 0);
    transcripts.run(
        &repo,
        "memory refine port --solution 'Use another port.'",
        0,
    );
    transcripts.run(&repo, "memory show port", 0);
    transcripts.run(&repo, "memory search 'No module named yaml'", 0);
    transcripts.run(&repo, "memory share jam", 0);
    transcripts.run(&repo, "memory forget jam", 0);
    transcripts.run(&repo, "memory show jam", 2);
    transcripts.run(&repo, "memory export", 0);
    transcripts.run(
        &repo,
        "memory add --problem 'The disk is full' --solution 'Run gc.'",
        0,
    );
}

const MISSPELT: &str = "
nodes:
  a: {agent: claude, task: Do it., owns: a, neds: b, contract: {checks: test -s a}}
";

const OVERLAPPING: &str = "
defaults: {agent: absent, task: Do it., contract: {checks: test -d src}}
agents:
  absent: {run: [no-such-agent]}
nodes:
  a: {owns: src}
  b: {owns: src/b.txt}
";

fn mistakes(transcripts: &mut Transcripts) {
    let repo = repo_with(&[
        ("misspelt.yaml", MISSPELT),
        ("overlapping.yaml", OVERLAPPING),
    ]);
    transcripts.run(&repo, "validate misspelt.yaml", 2);
    transcripts.run(&repo, "run misspelt.yaml", 2);
    transcripts.run(&repo, "status missing", 2);
    transcripts.run(&repo, "status --no-such-flag", 2);
    transcripts.run(&repo, "plan overlapping.yaml", 0);
    transcripts.run(&repo, "run overlapping.yaml", 3);
}

fn the_daemon(transcripts: &mut Transcripts) {
    let repo = repo_with(&[]);
    transcripts.run(&repo, "daemon status", 0);
    transcripts.run(&repo, "status", 0);
    transcripts.run(&repo, "daemon status", 0);
    transcripts.run(&repo, "daemon", 1);

    let mut server = repo.spawn("ui --json");
    let mut line = String::new();
    BufReader::new(server.stdout.take().unwrap())
        .read_line(&mut line)
        .unwrap();
    // It handles Ctrl-C only once it serves, so wait for an answer first.
    let mut page = TcpStream::connect(line.split('/').nth(2).unwrap()).unwrap();
    page.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    page.read_to_end(&mut Vec::new()).unwrap();
    repo.sh(&format!("kill -INT {}", server.id()));
    transcripts.record(&repo, "ui", server.wait().unwrap().code().unwrap(), &line);

    transcripts.run(&repo, "daemon stop", 0);
}

fn setting_up(transcripts: &mut Transcripts) {
    let mut repo = repo_with(&[("go.mod", "module example.com/shop\n")]);
    transcripts.run(&repo, "schema pipeline", 0);
    transcripts.run(&repo, "schema contract", 0);
    transcripts.run_with(&repo, "completions bash", 0, keep_first_line_of_script);
    transcripts.run(&repo, "demo ../demo", 0);
    transcripts.run(&repo, "mcp < /dev/null", 3);
    // `doctor` names the memory's file only once there is one.
    repo.cli("memory add --problem unused", 0);

    // With git alone on the PATH, and no Docker, what else this machine has makes no difference.
    repo.sh("mkdir $S/bin; ln -s $(command -v git) $S/bin");
    let scratch = repo.scratch.display().to_string();
    repo.set_env("PATH", &format!("{scratch}/bin"));
    repo.set_env("DOCKER_HOST", &format!("unix://{scratch}/no-docker"));
    transcripts.run(&repo, "init --image", 0);
    transcripts.run(&repo, "init --image", 0);
    transcripts.run(&repo, "doctor", 3);
}
