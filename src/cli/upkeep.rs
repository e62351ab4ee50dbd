//! `reproduce` and `gc`.

use indicatif::BinaryBytes;

use super::{CliExit, Client, CommandResult, Out};
use crate::client::goal_route;
use gatework_core::environment::own_environment;
use gatework_core::text::{clean_line, counted};
use gatework_daemon::api;
use gatework_daemon::daemon::{GcRequest, GcResult, Reproduction};
use gatework_daemon::report::text::{self, Mark, symbol};

pub async fn reproduce(out: &Out, client: &Client, goal: &str) -> CommandResult {
    let body = api::ClientEnvironment {
        environment: Some(own_environment()),
    };
    let result: Reproduction = client
        .post(&goal_route(goal, "/reproduce", &[]), &body)
        .await?;
    let mark = |is_good| symbol(if is_good { Mark::Good } else { Mark::Bad }, out.colour);
    out.result(&result, || {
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

pub async fn gc(out: &Out, client: &Client, request: GcRequest) -> CommandResult {
    let result: GcResult = client.post("/v1/gc", &request).await?;
    out.warnings(&result.notes);
    out.result(&result, || {
        let (freed, forgot) = if result.dry_run {
            ("Would free", "Would forget")
        } else {
            ("Freed", "Forgot")
        };
        let parts = [
            (&result.objects, "object"),
            (&result.records, "record"),
            (&result.logs, "log"),
            (&result.layers, "layer"),
        ];
        let rows = parts.map(|(part, noun)| {
            vec![
                format!("  {}", counted(part.count as u64, noun)),
                BinaryBytes(part.bytes).to_string(),
            ]
        });
        let forgotten = (!result.forgotten.is_empty())
            .then(|| format!("{forgot} {}.\n", result.forgotten.join(", ")));
        format!(
            "{freed} {}:\n{}{}",
            BinaryBytes(result.bytes),
            text::table(rows.into()),
            forgotten.unwrap_or_default()
        )
    })
}
