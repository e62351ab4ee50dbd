//! The `init` command, which writes a repository's first files and says what to try next.

use gatework_core::environment::own_environment;
use gatework_core::pipeline::DEFAULTS_FILE;
use gatework_core::text::clean_line;
use gatework_daemon::report::text::{Mark, symbol};

use super::{CommandResult, Printer};
use crate::client::current_repository;
use crate::setup::Language;
use crate::setup::init::{InitResult, PIPELINE_FILE, init};

pub async fn run(printer: &Printer, language: Option<Language>, use_image: bool) -> CommandResult {
    let repo = current_repository()?;
    let result = init(&repo.root, language, use_image, &own_environment()).await?;
    printer.result(&result, || result_text(&result, printer.colour))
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
