//! The `why` command, which says what changed or failed for a node.

use gatework_core::record::NodeState;
use gatework_core::text::clean_line;
use gatework_daemon::report::text::{self, Mark, bold, paint};
use gatework_daemon::wire::Explanation;

use super::{CommandResult, Printer};
use crate::client::{Client, goal_route};

pub async fn run(printer: &Printer, client: &Client, goal: &str, node: &str) -> CommandResult {
    let explanation: Explanation = client
        .get(&goal_route(goal, "/why", &[("node", Some(node))]))
        .await?;
    printer.result(&explanation, || {
        let links = explanation.chain.iter().map(|link| {
            let state = paint(Mark::of_node(link.state), link.state.name(), printer.colour);
            let mut text = format!("{} is {state}", bold(&clean_line(&link.node), printer.colour));
            text += &match (&link.reason, link.attempt.zip(link.evidence.as_ref())) {
                _ if !link.changes.is_empty() => ":\n".into(),
                (Some(reason), _) => format!(": {}\n", clean_line(reason)),
                (None, Some((attempt, evidence))) if link.state == NodeState::Accepted => {
                    format!(": attempt {attempt} passed its gate (evidence {evidence}), and nothing that it rests on has changed\n")
                }
                (None, _) => "\n".into(),
            };
            for change in &link.changes {
                text += &format!("  - {}\n", clean_line(&change.summary));
                let values = [("was", &change.old), ("now", &change.new)];
                let values = values.iter().filter_map(|(when, value)| Some(format!("{when}: {}\n", value.as_ref()?)));
                text += &text::quoted(&change.diff.clone().unwrap_or_else(|| values.collect()), "    ");
            }
            text.extend(link.failed_check.iter().map(|check| text::quoted(&text::failure_text(check), "  ")));
            text
        });
        Vec::from_iter(links).join("\n")
    })
}
