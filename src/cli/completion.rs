//! Completes a command line for a shell. The script of `gatework completions` calls this program at
//! each Tab, so that it can offer the goals of the present repository.

use anyhow::{Context, Result};
use clap::{Arg, Command};
use clap_complete::env::Shells;
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate, Shell};
use gatework_core::record::GoalId;
use gatework_daemon::store::{StateLayout, goal_ids_in};
use gatework_daemon::wire::VERSION;

use super::args::Cli;
use crate::client::current_repository;
use crate::own_program::{PROGRAM, lasting_name};

/// The script sets this variable to its shell's name.
const SHELL_VARIABLE: &str = "GATEWORK_COMPLETE";
/// An argument with one of these names takes a goal's id.
const GOAL_ARGUMENTS: &[&str] = &["goal", "goals", "after", "forget"];
/// A file on zsh's `fpath` is run as the first completion itself, which must offer something too.
const ZSH_AUTOLOAD: &str = r#"if [[ $funcstack[1] == _gatework ]]; then
    _clap_dynamic_completer_gatework "$@"
fi
"#;

/// If a shell has asked for completions, this prints them and exits.
pub fn answer_if_asked() {
    CompleteEnv::with_factory(|| offer_goals(visible_grammar()))
        .var(SHELL_VARIABLE)
        .complete();
}

pub fn script_for(shell: Shell) -> Result<String> {
    let shells = Shells::builtins();
    let completer = shells.completer(&shell.to_string());
    let completer = completer.with_context(|| format!("there are no completions for {shell}"))?;
    let mut script = Vec::new();
    completer.write_registration(
        SHELL_VARIABLE,
        PROGRAM,
        PROGRAM,
        &lasting_name()?,
        &mut script,
    )?;
    let mut script = String::from_utf8(script)?;
    if shell == Shell::Zsh {
        script += ZSH_AUTOLOAD;
    }
    Ok(script)
}

/// Returns the grammar without its hidden commands, which would be offered where nothing else fits.
fn visible_grammar() -> Command {
    let grammar = Cli::grammar();
    let visible = grammar
        .get_subcommands()
        .filter(|command| !command.is_hide_set());
    Command::new(PROGRAM)
        .version(VERSION)
        .args(grammar.get_arguments().cloned())
        .subcommands(visible.cloned())
}

fn offer_goals(command: Command) -> Command {
    command.mut_subcommands(offer_goals).mut_args(offer_if_goal)
}

fn offer_if_goal(argument: Arg) -> Arg {
    if !GOAL_ARGUMENTS.contains(&argument.get_id().as_str()) {
        return argument;
    }
    argument.add(ArgValueCandidates::new(|| {
        let ids = goal_ids().unwrap_or_default();
        ids.iter()
            .map(|id| CompletionCandidate::new(id.as_str()))
            .collect()
    }))
}

/// Any trouble only means that nothing is offered, since a message would land amid the command line.
fn goal_ids() -> Option<Vec<GoalId>> {
    let repo = current_repository().ok()?.main();
    let database = StateLayout::new(&repo.root, &repo.common).database();
    let runtime = super::single_threaded_runtime().ok()?;
    runtime.block_on(goal_ids_in(&database)).ok()
}
