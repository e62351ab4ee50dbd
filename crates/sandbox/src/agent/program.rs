//! Finds the program that a command starts with, to tell one that is missing from one that failed.

use std::path::Path;
use std::process::Stdio;

use gatework_core::environment::{Environment, locate};
use gatework_core::pipeline::Command;

use super::folder::read_file;

/// Says why a command's program can't start, if there is a reason to be found. `is_hidden` says what
/// the agent's isolation keeps out of its sight.
///
/// The exit code can't tell. A shell exits with 126 or 127 for a program that can't run, but it does
/// the same for any command deep inside an agent's script.
pub fn why_it_cannot_start(
    command: &Command,
    workspace: &Path,
    environment: &Environment,
    is_hidden: &dyn Fn(&Path) -> bool,
) -> Option<String> {
    let program = bare_program(command)?;
    let candidates = locate(program, workspace, environment);
    let is_visible =
        |file: &Path| !is_hidden(file) && !file.canonicalize().is_ok_and(|real| is_hidden(&real));
    let problem = if let Some(file) = candidates.iter().find(|file| is_visible(file)) {
        interpreter_problem(file, workspace, environment)?
    } else if let Some(hidden_file) = candidates.first() {
        format!(
            "{} is in the checkout, which a confined agent can't see; commit it and give its path from the root, or list its folder in `sandbox.mount`",
            hidden_file.display()
        )
    } else if program.contains('/') {
        "it is not an executable file here, or of the base commit".into()
    } else if matches!(command, Command::Shell(_)) && is_built_into_shell(program) {
        return None;
    } else {
        "it is not on the PATH; install it, or give its path as the agent's `run`".into()
    };
    Some(format!(
        "can't start the agent program `{program}`: {problem}"
    ))
}

/// The program that a command starts with, or `None` if only a shell could tell.
pub fn bare_program(command: &Command) -> Option<&str> {
    let script = match command {
        Command::Exec(words) => return words.first().map(String::as_str),
        Command::Shell(script) => script,
    };
    let program = script
        .split(|c: char| c.is_whitespace() || ";&|<>".contains(c))
        .find(|word| !word.is_empty() && *word != "exec" && !word.contains('='))?;
    let needs_expansion = program.contains(|c| "$`'\"\\(){}*?[~#".contains(c));
    if needs_expansion { None } else { Some(program) }
}

/// If the shell can't be asked, the answer is yes, so that no program is wrongly called missing.
fn is_built_into_shell(program: &str) -> bool {
    let output = std::process::Command::new("/bin/sh")
        .args(["-c", r#"command -v "$0""#, program])
        .env_clear()
        .env("PATH", "/nowhere")
        .stdin(Stdio::null())
        .output();
    output.map_or(true, |output| output.status.success())
}

/// Says what is wrong with the `#!` line of a script, if anything is.
fn interpreter_problem(file: &Path, workspace: &Path, environment: &Environment) -> Option<String> {
    let start = read_file(&file.canonicalize().ok()?, 256).ok()?;
    // The kernel looks for `#!` in the very first bytes, so no byte order mark may be dropped here.
    let start = String::from_utf8_lossy(&start);
    let line = start.strip_prefix("#!")?.split('\n').next()?;
    let interpreter = line
        .split_whitespace()
        .find(|word| !word.ends_with("/env") && !word.starts_with('-') && !word.contains('='))?;
    if line.ends_with('\r') {
        return Some("its lines end with CRLF; save it with LF".into());
    }
    if locate(interpreter, workspace, environment).is_empty() {
        return Some(format!("its interpreter, {interpreter}, is missing"));
    }
    None
}
