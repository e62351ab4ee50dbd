//! The `init` command, which writes a repository's first files and offers to try them.

use std::io::{IsTerminal, Write, stdin, stdout};

use gatework_core::environment::own_environment;
use gatework_core::pipeline::DEFAULTS_FILE;
use gatework_core::text::clean_line;
use gatework_daemon::report::text::{Mark, symbol};

use super::args::PipelineArgs;
use super::submission::current_folder;
use super::{CliExit, CommandResult, Printer, gate};
use crate::client::{Client, current_repository};
use crate::setup::Language;
use crate::setup::init::{InitOptions, InitResult, PIPELINE_FILE, init};

pub async fn run(printer: &Printer, language: Option<Language>, use_image: bool) -> CommandResult {
    let repo = current_repository()?;
    let options = InitOptions {
        folder: current_folder(&repo.root),
        language,
        use_image,
    };
    let result = init(&repo, options, &own_environment()).await?;
    printer.result(&result, || result_text(&result, printer.colour))?;

    let is_interactive = !printer.json && stdin().is_terminal() && stdout().is_terminal();
    if is_interactive && result.has_gate && is_answered_yes("\nRun the gate now? [Y/n] ") {
        let defaults = PipelineArgs {
            file: repo.root.join(DEFAULTS_FILE),
            objective: None,
            set: Vec::new(),
        };
        // The files are written whatever the gate says, and the exit code is about those.
        if let Err(failure) = gate::run(
            printer,
            &Client::for_current_folder()?,
            defaults,
            None,
            false,
            false,
        )
        .await
        {
            printer.failure(&failure);
        }
    }
    Ok(CliExit::Done)
}

/// The end of the input is a no.
fn is_answered_yes(question: &str) -> bool {
    let mut answer = String::new();
    let asked = write!(stdout(), "{question}").and_then(|()| stdout().flush());
    let has_answer = asked.is_ok() && stdin().read_line(&mut answer).is_ok_and(|bytes| bytes > 0);
    has_answer && ["", "y", "yes"].contains(&answer.trim().to_lowercase().as_str())
}

fn result_text(result: &InitResult, colour: bool) -> String {
    let line = |mark, text: &str| format!("{} {}\n", symbol(mark, colour), clean_line(text));
    let mut text = String::new();
    for path in &result.written {
        text += &line(Mark::Good, &format!("wrote {path}"));
    }
    for path in &result.kept {
        text += &line(Mark::Plain, &format!("kept {path}, which was there"));
    }
    for note in &result.notes {
        text += &line(Mark::Alert, note);
    }
    let next = match result.language {
        Some(_) => format!(
            "  gatework gate                    # the contract should pass on your files as they are\n  \
             gatework do \"Fix the login bug\"  # one agent, with what {DEFAULTS_FILE} says\n  \
             gatework run {PIPELINE_FILE} --objective TEXT"
        ),
        None => "  gatework do \"Fix the login bug\" --check \"make test\"".into(),
    };
    format!("{text}\nNext:\n{next}\n")
}
