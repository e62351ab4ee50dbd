//! The `gate` command, which runs a contract on the present files or opens a shell in its sandbox.

use std::io::{IsTerminal, stderr, stdin, stdout};
use std::path::Path;

use anyhow::{Context, anyhow};
use futures_util::StreamExt;
use gatework_core::environment::own_environment;
use gatework_core::pipeline::known_failures;
use gatework_core::record::CheckEnd;
use gatework_core::text::{clean, clean_line, counted};
use gatework_daemon::report::text::{
    Mark, bold, check_line, failure_text, quoted, sandbox_line, symbol,
};
use gatework_daemon::wire::{FailingTests, LocalGateEvent, LocalGateRequest, LocalGateResult};

use super::args::PipelineArgs;
use super::{CliExit, CommandResult, Printer, terminal};
use crate::client::{Client, ReplyLines};
use crate::setup::likely_cause::likely_cause;

pub async fn run(
    printer: &Printer,
    client: &Client,
    args: PipelineArgs,
    node: Option<String>,
    shell: bool,
    known_failures: bool,
) -> CommandResult {
    let submission = args.submission(&client.repo.root)?;
    let on_terminal = shell && stdin().is_terminal() && stdout().is_terminal();
    let request = LocalGateRequest {
        pipeline: submission.pipeline,
        node,
        objective: submission.objective,
        params: submission.params,
        shell,
        known_failures,
        terminal: on_terminal.then(|| std::env::var("TERM").unwrap_or("xterm".into())),
        worktree: client.worktree(),
        environment: Some(own_environment()),
    };
    let mut events = client.post_for_lines("/v1/gate", &request).await?;
    while let Some(line) = events.next().await {
        let Ok(event) = serde_json::from_str(&line) else {
            continue;
        };
        match event {
            LocalGateEvent::Log { text } => printer.message(clean(&text).trim_end_matches('\n')),
            LocalGateEvent::Trouble { reason } => {
                return Err(anyhow!("could not check: {reason}").into());
            }
            LocalGateEvent::Result(result) => {
                printer.result(&result, || result_text(&result, printer.colour))?;
                return Ok(CliExit::of_verdict(result.passed));
            }
            LocalGateEvent::Failing(failing) => {
                return write_known_failures(printer, &client.repo.root, &failing);
            }
            LocalGateEvent::Shell { argv } => {
                printer.message("This is a throwaway copy of your files. `exit` leaves it.");
                let code = run_shell(argv, on_terminal, &mut events).await?;
                std::process::exit(code);
            }
        }
    }
    let headline = "the daemon went away before the gate had ended";
    Err(client.daemon_lost(headline).await)
}

fn write_known_failures(printer: &Printer, root: &Path, failing: &FailingTests) -> CommandResult {
    let file = root.join(known_failures::FILE);
    if !failing.tests.is_empty() || file.exists() {
        let write = || {
            std::fs::create_dir_all(file.parent().unwrap_or(root))?;
            std::fs::write(&file, known_failures::text_of(&failing.tests))
        };
        write().with_context(|| format!("can't write {}", known_failures::FILE))?;
    }
    if failing.hidden > 0 {
        let tests = counted(failing.hidden as u64, "hidden test");
        printer.warning(&format!(
            "{tests} failed too, which the list can't name, since agents read it"
        ));
    }
    printer.result(failing, || {
        if failing.tests.is_empty() {
            return "No test fails on your present files, so no failure is listed as known.\n".into();
        }
        let mut text = format!("These tests may now fail, as {} lists them:\n", known_failures::FILE);
        for test in &failing.tests {
            text += &format!("  {}\n", clean_line(test));
        }
        text + "Commit that file. `gatework retry GOAL` then checks a goal's stored work again, with no agent call.\n"
    })
}

/// Returns the shell's exit code. The reply is read meanwhile, because the daemon keeps the
/// sandbox only while that is open.
async fn run_shell(
    argv: Vec<String>,
    on_terminal: bool,
    events: &mut ReplyLines,
) -> anyhow::Result<i32> {
    let mut shell = tokio::task::spawn_blocking(move || terminal::run(&argv, on_terminal));
    tokio::select! {
        code = &mut shell => code?,
        () = async { while events.next().await.is_some() {} } => shell.await?,
    }
}

fn result_text(result: &LocalGateResult, colour: bool) -> String {
    let line = |mark, text: &str| format!("  {} {}\n", symbol(mark, colour), clean_line(text));
    // On a terminal, the checks' output has just gone by.
    let has_seen_output = stdout().is_terminal() && stderr().is_terminal();

    let mut text = headline(result.passed, colour);
    for check in &result.checks {
        if check.end == CheckEnd::Passed {
            text += &line(Mark::Good, &check_line(check));
            continue;
        }
        text += &line(Mark::Bad, &check_line(check));
        if !has_seen_output {
            text += &quoted(&failure_text(check), "    ");
        }
        // Files that the checks didn't get are a likelier cause than any guess.
        if result.warnings.is_empty()
            && let Some(cause) = likely_cause(check)
        {
            text += &line(Mark::Alert, &cause);
        }
    }
    for warning in &result.warnings {
        text += &line(Mark::Alert, warning);
    }
    for name in &result.not_run {
        text += &line(Mark::Plain, &format!("{name}: not run"));
    }
    if result.flaky {
        let warning = "it is flaky: an earlier run failed on the same files";
        text += &line(Mark::Alert, warning);
    }
    for name in &result.vacuous {
        let warning = format!(
            "{name} has `fails_before`, so with these files as its base the node would be rejected"
        );
        text += &line(Mark::Alert, &warning);
    }
    let sandbox = sandbox_line(&result.sandbox);
    text + &line(Mark::Plain, &format!("in {sandbox}"))
}

fn headline(has_passed: bool, colour: bool) -> String {
    let mark = if has_passed { Mark::Good } else { Mark::Bad };
    let verdict = if has_passed { "passed" } else { "failed" };
    let title = bold(&format!("The gate {verdict} on your present files"), colour);
    format!("{} {title}\n", symbol(mark, colour))
}
