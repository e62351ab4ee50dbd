//! The `reproduce` command, which builds a goal's commit again and reruns its gates.

use gatework_core::environment::own_environment;
use gatework_core::text::clean_line;
use gatework_daemon::report::text::{self, Mark, symbol};
use gatework_daemon::wire::ClientEnvironment;
use gatework_daemon::wire::Reproduction;

use super::{CliExit, CommandResult, Printer};
use crate::client::{Client, goal_route};

pub async fn run(printer: &Printer, client: &Client, goal: &str) -> CommandResult {
    let body = ClientEnvironment {
        environment: Some(own_environment()),
    };
    let result: Reproduction = client
        .post(&goal_route(goal, "/reproduce", &[]), &body)
        .await?;
    let mark = |is_good| symbol(if is_good { Mark::Good } else { Mark::Bad }, printer.colour);
    printer.result(&result, || {
        let (verdict, tree) = (
            if result.reproduced {
                "reproduces"
            } else {
                "does not reproduce"
            },
            if result.same_tree { "the" } else { "another" },
        );
        let mut text = format!(
            "{} {verdict}\n\n  {} the records give {tree} tree of {:.10}\n",
            result.goal,
            mark(result.same_tree),
            result.commit
        );
        for gate in &result.gates {
            let name = match (&gate.node, gate.assembled) {
                (Some(node), true) => format!("{node}, once assembled"),
                (Some(node), false) => node.clone(),
                (None, _) => "the assembly".into(),
            };
            let outcome = match (&gate.failed_check, gate.same_view) {
                (Some(check), _) => format!(
                    "check `{}`: {}",
                    check.name,
                    check.problem.as_deref().unwrap_or_default()
                ),
                (None, false) => "passed, but on another view than its evidence has".into(),
                (None, true) => "passed again".into(),
            };
            let notes = String::from_iter(gate.notes.iter().map(|note| format!("; {note}")));
            text += &format!(
                "  {} {}\n",
                mark(gate.passed && gate.same_view),
                clean_line(&format!("{name}: {outcome}{notes}"))
            );
            text.extend(
                gate.failed_check
                    .iter()
                    .map(|check| text::quoted(&text::failure_text(check), "    ")),
            );
        }
        text
    })?;
    Ok(if result.reproduced {
        CliExit::Done
    } else {
        CliExit::Refused
    })
}
