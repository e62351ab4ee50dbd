//! Finds the program that a command starts with, to tell one that is missing from one that failed.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::folder::read_file;
use gatework_core::environment::{Environment, locate};
use gatework_core::pipeline::Command;

/// None where only a shell could tell.
pub fn bare_program(command: &Command) -> Option<&str> {
    let script = match command {
        Command::Exec(words) => return words.first().map(String::as_str),
        Command::Shell(script) => script,
    };
    let words = script.split(|c: char| c.is_whitespace() || ";&|<>".contains(c));
    let mut words = words.filter(|word| !word.is_empty());
    let program = words.find(|word| *word != "exec" && !word.contains('='))?;
    (!program.contains(|c| "$`'\"\\(){}*?[~#".contains(c))).then_some(program)
}

/// A shell exits with 126 or 127 for a program that can't run, but so it does for any command deep
/// inside an agent's script. `is_hidden` says what the agent's isolation keeps out of its sight.
pub fn why_it_cannot_start(
    command: &Command,
    workspace: &Path,
    environment: &Environment,
    is_hidden: &dyn Fn(&Path) -> bool,
) -> Option<String> {
    let program = bare_program(command)?;
    let found = locate(program, workspace, environment);
    let is_seen = |file: &&PathBuf| {
        !is_hidden(file) && !file.canonicalize().is_ok_and(|real| is_hidden(&real))
    };
    let problem = match (found.iter().find(is_seen), found.first()) {
        (Some(file), _) => interpreter_problem(file, workspace, environment)?,
        (None, Some(file)) => format!(
            "{} is in the checkout, which an isolated agent can't see; commit it and give its path from the root, or list its folder in `sandbox.mount`",
            file.display()
        ),
        (None, None) if is_built_in(command, program) => return None,
        (None, None) if program.contains('/') => {
            "it is not an executable file here, or of the base commit".into()
        }
        (None, None) => {
            "it is not on the PATH; install it, or give its path as the agent's `run`".into()
        }
    };
    Some(format!(
        "can't start the agent program `{program}`: {problem}"
    ))
}

fn is_built_in(command: &Command, program: &str) -> bool {
    let mut test = std::process::Command::new("/bin/sh");
    test.args(["-c", r#"command -v "$0""#, program])
        .env_clear()
        .env("PATH", "/nowhere")
        .stdin(Stdio::null());
    matches!(command, Command::Shell(_))
        && !program.contains('/')
        && test.output().map_or(true, |output| output.status.success())
}

fn interpreter_problem(file: &Path, workspace: &Path, environment: &Environment) -> Option<String> {
    let start = read_file(&file.canonicalize().ok()?, 256).ok()?;
    let line = String::from_utf8_lossy(&start)
        .strip_prefix("#!")?
        .split('\n')
        .next()?
        .to_string();
    let mut words = line.split_whitespace();
    let interpreter = words
        .find(|word| !word.ends_with("/env") && !word.starts_with('-') && !word.contains('='))?;
    match line.ends_with('\r') {
        true => Some("its lines end with CRLF; save it with LF".into()),
        false => locate(interpreter, workspace, environment)
            .is_empty()
            .then(|| format!("its interpreter, {interpreter}, is missing")),
    }
}
