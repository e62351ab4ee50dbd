//! Agents: what they are told, how they are run and ended, and what they hand back.

mod brief;
mod folder;
mod handoff;
mod supervisor;

use std::path::Path;
use std::process::Stdio;

use anyhow::{Result, bail};
pub use brief::{Brief, Briefed};
pub use folder::CallFolder;
pub use supervisor::{Ending, Exit, Order, SUBCOMMAND, supervise};

use crate::pipeline::{Agent, Command};
use crate::plan::{Plan, Subject};
use crate::sandbox::Environment;

/// What every agent gets of the submitter's environment.
pub const ORDINARY_VARIABLES: &[&str] = &["PATH", "HOME", "USER", "LANG", "TERM", "TMPDIR"];

/// The whole environment of one call.
pub fn environment(
    plan: &Plan,
    node: usize,
    attempt: u32,
    folder: &CallFolder,
    submitter: &Environment,
) -> Result<Environment> {
    let (subject, node, mut variables) =
        (Subject::Node(node), &plan.nodes[node], Environment::new());
    variables.extend(
        ORDINARY_VARIABLES
            .iter()
            .filter_map(|name| Some((name.to_string(), submitter.get(*name)?.clone()))),
    );
    for name in &node.agent.pass_env {
        match submitter.get(name) {
            Some(value) => variables.insert(name.clone(), value.clone()),
            None => {
                bail!("{name} is not set, and agent `{}` has it in `pass_env`", node.agent.name)
            }
        };
    }
    variables.extend(node.agent.env.clone());
    variables.extend(plan.variables(subject));
    variables.extend(
        plan.diff(subject).map(|_| ("GATEWORK_DIFF".into(), folder.diff().display().to_string())),
    );
    let own = [
        ("GATEWORK_NODE", node.name.to_string()),
        ("GATEWORK_ATTEMPT", attempt.to_string()),
        ("GATEWORK_BRIEF", folder.brief().display().to_string()),
        ("GATEWORK_HANDOFF", folder.handoff_file().display().to_string()),
        folder.label(),
    ];
    variables.extend(own.map(|(name, value)| (name.into(), value)));
    Ok(variables)
}

/// Why the program that a shell command starts with can't run, if it can't. A shell exits with
/// 126 or 127 for this, but so it does for any command deep inside an agent's script.
pub fn why_it_cannot_start(
    agent: &Agent,
    workspace: &Path,
    environment: &Environment,
) -> Option<String> {
    let Command::Shell(script) = &agent.run else { return None };
    let mut words = script
        .split(|c: char| c.is_whitespace() || ";&|<>".contains(c))
        .filter(|word| !word.is_empty());
    let program = words.find(|word| *word != "exec" && !word.contains('='))?;
    if program.contains(|c| "$`'\"\\(){}*?[~#".contains(c)) {
        return None;
    }
    let can_run = |program: &str| {
        let mut test = std::process::Command::new("/bin/sh");
        let script = if program.contains('/') {
            r#"[ -f "$0" ] && [ -x "$0" ]"#
        } else {
            r#"command -v "$0""#
        };
        test.args(["-c", script, program]).current_dir(workspace).env_clear().envs(environment);
        test.stdin(Stdio::null()).output().map_or(true, |output| output.status.success())
    };
    let problem = if can_run(program) {
        let start = folder::read_file(&workspace.join(program), 256)
            .ok()
            .filter(|_| program.contains('/'))?;
        let line =
            String::from_utf8_lossy(&start).strip_prefix("#!")?.split('\n').next()?.to_string();
        let interpreter = line
            .split_whitespace()
            .find(|word| !word.ends_with("/env") && !word.starts_with('-'))?;
        match line.ends_with('\r') {
            true => "its lines end with CRLF; save it with LF".into(),
            false => (!can_run(interpreter))
                .then(|| format!("its interpreter, {interpreter}, is missing"))?,
        }
    } else {
        "it is not on the PATH, or not an executable file of the base commit".to_string()
    };
    Some(format!("can't start the agent program `{program}`: {problem}"))
}
