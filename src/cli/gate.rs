//! `gate`: a contract on the present files, or a shell in its sandbox.

use std::io::IsTerminal;

use anyhow::anyhow;

use super::args::PipelineArgs;
use super::{CliExit, Client, CommandResult, Out, terminal};
use gatework_core::environment::own_environment;
use gatework_core::record::CheckEnd;
use gatework_core::text::{clean, clean_line};
use gatework_daemon::daemon::{LocalGateEvent, LocalGateRequest, LocalGateResult};
use gatework_daemon::report::text::{
    Mark, bold, check_line, failure_text, quoted, sandbox_line, symbol,
};

pub async fn gate(
    out: &Out,
    client: &Client,
    args: PipelineArgs,
    node: Option<String>,
    shell: bool,
) -> CommandResult {
    let submission = args.submission(&client.repo.root)?;
    let on_terminal = shell && std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    let rehearsal = LocalGateRequest {
        pipeline: submission.pipeline,
        node,
        objective: submission.objective,
        params: submission.params,
        shell,
        terminal: on_terminal.then(|| std::env::var("TERM").unwrap_or("xterm".into())),
        worktree: client.worktree(),
        environment: Some(own_environment()),
    };
    let (mut reply, mut unread) = (
        client.post_for_lines("/v1/gate", &rehearsal).await?,
        String::new(),
    );
    while let Some(lines) = reply.next().await {
        // A very long line comes in pieces.
        unread += &lines;
        let whole = String::from_iter(unread.drain(..unread.rfind('\n').map_or(0, |end| end + 1)));
        for scene in whole
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
        {
            match scene {
                LocalGateEvent::Log { text } => out.aside(clean(&text).trim_end_matches('\n')),
                LocalGateEvent::Trouble { reason } => {
                    return Err(anyhow!("could not check: {reason}").into());
                }
                LocalGateEvent::Result(result) => {
                    out.result(&result, || text(&result, out.colour))?;
                    return Ok(if result.passed {
                        CliExit::Done
                    } else {
                        CliExit::Refused
                    });
                }
                LocalGateEvent::Shell { argv } => {
                    out.aside("This is a throwaway copy of your files. `exit` leaves it.");
                    let mut shell =
                        tokio::task::spawn_blocking(move || terminal::run(&argv, on_terminal));
                    let ended = tokio::select! {
                        ended = &mut shell => ended,
                        () = async { while reply.next().await.is_some() {} } => shell.await,
                    };
                    std::process::exit(ended.map_err(anyhow::Error::from)??);
                }
            }
        }
    }
    Err(client
        .lost("the daemon went away before the gate had ended")
        .await)
}

fn text(result: &LocalGateResult, colour: bool) -> String {
    let line = |mark, text: &str| format!("  {} {}\n", symbol(mark, colour), clean_line(text));
    let (mark, word) = if result.passed {
        (Mark::Good, "passed")
    } else {
        (Mark::Bad, "failed")
    };
    let mut text = format!(
        "{} {}\n",
        symbol(mark, colour),
        bold(&format!("The gate {word} on your present files"), colour)
    );
    // On a terminal, the output has just gone by.
    let repeats_output = !(std::io::stdout().is_terminal() && std::io::stderr().is_terminal());
    for check in &result.checks {
        let has_passed = check.end == CheckEnd::Passed;
        text += &line(
            if has_passed { Mark::Good } else { Mark::Bad },
            &check_line(check),
        );
        text.extend((!has_passed && repeats_output).then(|| quoted(&failure_text(check), "    ")));
    }
    text.extend(
        result
            .not_run
            .iter()
            .map(|name| line(Mark::Plain, &format!("{name}: not run"))),
    );
    text.extend(result.flaky.then(|| {
        line(
            Mark::Alert,
            "it is flaky: an earlier run failed on the same files",
        )
    }));
    text.extend(result.vacuous.iter().map(|name| {
        line(Mark::Alert, &format!("{name} has `fails_before`, so with these files as its base the node would be rejected"))
    }));
    text + &line(
        Mark::Plain,
        &format!("in {}", sandbox_line(&result.sandbox)),
    )
}
