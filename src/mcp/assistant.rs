//! The tools of a person's own assistant. It may submit and look, but a person decides and lands.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Said, Spec, typed};
use crate::client::{BoardConnection, Client, goal_route};
use gatework_core::board::BoardRequest;
use gatework_daemon::daemon::Submission;
use gatework_daemon::report::board;

pub const INSTRUCTIONS: &str = "gatework runs coding agents on a work graph, and accepts only what passes a gate that they can't \
    touch. Submit a pipeline, then ask for its status until it is no longer running. Approving, answering and landing are for the \
    person, with the `gatework` command.";

const GOAL: (&str, &str, &str) = ("goal", "string", "The goal's id");
const NODE: (&str, &str, &str) = ("node?", "string", "Only this node");

pub const TOOLS: &[Spec] = &[
    Spec(
        "submit",
        "Start a pipeline, or run its goal again, without waiting. Its agents may cost money.",
        &[
            ("pipeline", "string", "Its file, from the repository's root"),
            ("objective?", "string", "Replaces the pipeline's"),
            ("params?", "object", "Each replaces one of the pipeline's"),
            (
                "base?",
                "string",
                "A branch or commit; the default is what is checked out",
            ),
            (
                "id?",
                "string",
                "The goal's id; the default is the pipeline's name",
            ),
        ],
    ),
    Spec(
        "status",
        "One goal or all, as JSON.",
        &[("goal?", "string", "The goal's id")],
    ),
    Spec(
        "report",
        "What the gates measured, beside what the agents claimed.",
        &[GOAL, NODE],
    ),
    Spec(
        "diff",
        "The change of a goal, or of one node.",
        &[GOAL, NODE],
    ),
    Spec(
        "board",
        "A goal's tasks, decisions, drafts and open questions.",
        &[GOAL],
    ),
];

#[derive(Deserialize)]
struct Place {
    goal: Option<String>,
    node: Option<String>,
}

pub async fn call(tool: &str, arguments: Map<String, Value>) -> Said {
    let client = Client::here()?;
    if tool == "submit" {
        return Ok((
            serde_json::json!(client.submit(typed::<Submission>(arguments)?).await?).to_string(),
            false,
        ));
    }
    let Place { goal, node } = typed(arguments)?;
    let route = match (tool, goal) {
        (_, None) => "/v1/goals".into(),
        ("board", Some(goal)) => {
            return Ok((
                board::text(
                    &BoardConnection::Person { client, goal }
                        .ask(&BoardRequest::Show {})
                        .await?,
                ),
                false,
            ));
        }
        ("report", Some(goal)) => goal_route(
            &goal,
            "/report",
            &[("node", node.as_deref()), ("format", Some("text"))],
        ),
        ("diff", Some(goal)) => goal_route(&goal, "/diff", &[("node", node.as_deref())]),
        (_, Some(goal)) => goal_route(&goal, "", &[]),
    };
    Ok((
        String::from_utf8_lossy(&client.bytes(&route).await?).into(),
        false,
    ))
}
