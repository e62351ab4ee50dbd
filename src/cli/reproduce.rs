//! The `reproduce` command, which builds a goal's commit again and reruns its gates.

use gatework_core::environment::own_environment;
use gatework_core::text::clean_line;
use gatework_daemon::report::text::{self, Mark, symbol};
use gatework_daemon::wire::{ClientEnvironment, Reproduction, Rerun};

use super::{CliExit, CommandResult, Printer};
use crate::client::{Client, goal_route};

pub async fn run(printer: &Printer, client: &Client, goal: &str) -> CommandResult {
    let body = ClientEnvironment {
        environment: Some(own_environment()),
    };
    let result: Reproduction = client
        .post(&goal_route(goal, "/reproduce", &[]), &body)
        .await?;
    printer.result(&result, || describe(&result, printer.colour))?;
    Ok(CliExit::of_verdict(result.reproduced))
}

fn describe(result: &Reproduction, colour: bool) -> String {
    let mark = |is_good| symbol(if is_good { Mark::Good } else { Mark::Bad }, colour);
    let verdict = if result.reproduced {
        "reproduces"
    } else {
        "does not reproduce"
    };
    let which_tree = if result.same_tree { "the" } else { "another" };
    let mut text = format!(
        "{} {verdict}\n\n  {} the records give {which_tree} tree of {:.10}\n",
        result.goal,
        mark(result.same_tree),
        result.commit
    );
    for gate in &result.gates {
        let line = clean_line(&describe_gate(gate));
        text += &format!("  {} {line}\n", mark(gate.passed && gate.same_view));
        if let Some(check) = &gate.failed_check {
            text += &text::quoted(&text::failure_text(check), "    ");
        }
    }
    text
}

fn describe_gate(gate: &Rerun) -> String {
    let name = match &gate.node {
        Some(node) if gate.assembled => format!("{node}, once assembled"),
        Some(node) => node.clone(),
        None => "the assembly".into(),
    };
    let outcome = match &gate.failed_check {
        Some(check) => {
            let problem = check.problem.as_deref().unwrap_or_default();
            format!("check `{}`: {problem}", check.name)
        }
        None if gate.same_view => "passed again".into(),
        None => "passed, but on another view than its evidence has".into(),
    };
    let notes: String = gate.notes.iter().map(|note| format!("; {note}")).collect();
    format!("{name}: {outcome}{notes}")
}
