//! Runs `board fetch`, `board once` and `board lock` on this process's standard streams.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek};
use std::os::fd::AsFd;

use anyhow::Context;
use gatework_core::board::ClaimKind;
use gatework_core::pipeline::Command;
use gatework_core::text::clean;
use gatework_daemon::wire::OutputFile;
use serde_json::json;

use crate::cli::{CliExit, CommandResult, Printer};
use crate::client::{BoardConnection, ClaimStreams, ClaimedCommand};

/// Exits with the command's own exit code.
pub async fn run(
    printer: &Printer,
    board: &BoardConnection,
    claimed: ClaimedCommand,
) -> CommandResult {
    // Output is collected first if it must become JSON, or if a value must be made safe to show.
    let shows_value_on_terminal = claimed.kind != ClaimKind::Lock && io::stdout().is_terminal();
    let collects_output = printer.json || shows_value_on_terminal;
    let streams = open_streams(collects_output).context("can't open the output")?;
    let exit_code = claimed.run(board, &streams).await?;
    if collects_output {
        let bytes = read_from_start(&streams.stdout).context("can't read the output")?;
        let shown = clean(&String::from_utf8_lossy(&bytes));
        let exact = OutputFile::new(&[], bytes);
        let result = json!({
            "key": claimed.key,
            "exit_code": exit_code,
            "text": exact.text,
            "base64": exact.base64,
        });
        printer.result(&result, || shown)?;
    }
    match exit_code {
        None => Ok(CliExit::NeedsPerson),
        Some(0) => Ok(CliExit::Done),
        Some(code) => std::process::exit(code),
    }
}

/// Makes a claim for the words after `--`, of which there may be none.
pub fn of_argv(kind: ClaimKind, key: String, argv: Vec<String>) -> ClaimedCommand {
    let command = if argv.is_empty() {
        None
    } else {
        Some(Command::Exec(argv))
    };
    ClaimedCommand {
        kind,
        key,
        command,
        readers: Vec::new(),
        select: None,
    }
}

fn open_streams(collects_output: bool) -> io::Result<ClaimStreams> {
    let stdout = if collects_output {
        tempfile::tempfile()?
    } else {
        duplicate(io::stdout())?
    };
    Ok(ClaimStreams {
        inherits_stdin: true,
        stdout,
        stderr: duplicate(io::stderr())?,
    })
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

fn read_from_start(mut file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
