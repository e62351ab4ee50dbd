//! Runs the tools of a person's own assistant. It may submit and read goals, but only the person
//! decides and lands.

use gatework_daemon::report;
use gatework_daemon::wire::{BoardRequest, Failure};
use serde::Deserialize;
use serde_json::json;

use super::tool::ParameterKind::{Text, TextMap};
use super::tool::{
    ToolArguments, ToolParameter, ToolReply, ToolSpec, optional, parse_arguments, required,
};
use crate::client::{BoardConnection, Client, goal_route};
use crate::verification;

pub const INSTRUCTIONS: &str = "\
    gatework runs coding agents on a work graph, and accepts only what passes a gate that they \
    can't touch. Submit a pipeline, then ask for its status until it is no longer running. \
    Approving, answering and landing are for the person, with the `gatework` command.";

const GOAL: ToolParameter = required("goal", Text, "The goal's id");
const NODE: ToolParameter = optional("node", Text, "Only this node");

pub const TOOLS: &[ToolSpec] = &[
    ToolSpec {
        name: "verify",
        description: "Run the checks of the base in a sandbox, and say whether the tests prove the \
            changes since the base. Call it before you say that work is done. It waits for the \
            verdict, and calls no agent.",
        parameters: &[
            optional(
                "ref",
                Text,
                "A branch or commit; the default is the present files",
            ),
            optional(
                "base",
                Text,
                "The default is the remote's default branch, or else main or master",
            ),
            optional(
                "kind",
                Text,
                "`change`, `refactor` or `migration`; only the person should choose another than `change`",
            ),
        ],
    },
    ToolSpec {
        name: "submit",
        description: "Start a pipeline, or run its goal again, without waiting. Its agents may cost money.",
        parameters: &[
            required("pipeline", Text, "Its file, from the repository's root"),
            optional("objective", Text, "Replaces the pipeline's"),
            optional("params", TextMap, "Each replaces one of the pipeline's"),
            optional(
                "base",
                Text,
                "A branch or commit; the default is what is checked out",
            ),
            optional(
                "id",
                Text,
                "The goal's id; the default is the pipeline's name",
            ),
        ],
    },
    ToolSpec {
        name: "status",
        description: "One goal or all, as JSON.",
        parameters: &[optional("goal", Text, "The goal's id")],
    },
    ToolSpec {
        name: "report",
        description: "What the gates measured, beside what the agents claimed.",
        parameters: &[GOAL, NODE],
    },
    ToolSpec {
        name: "diff",
        description: "The change of a goal, or of one node.",
        parameters: &[GOAL, NODE],
    },
    ToolSpec {
        name: "board",
        description: "A goal's tasks, decisions, drafts and open questions.",
        parameters: &[GOAL],
    },
];

/// The arguments of every tool except `submit` and `verify`.
#[derive(Deserialize)]
struct ReadArguments {
    goal: Option<String>,
    node: Option<String>,
}

pub async fn call(tool: &str, arguments: ToolArguments) -> Result<ToolReply, Failure> {
    let client = Client::for_current_folder()?;
    if tool == "submit" {
        let goal = client.submit(parse_arguments(arguments)?).await?;
        return Ok(ToolReply::success(json!(goal).to_string()));
    }
    if tool == "verify" {
        let goal = verification::run_quietly(&client, parse_arguments(arguments)?).await?;
        let report = verification::verdict_text(&client, &goal, false).await?;
        return Ok(ToolReply::success(report));
    }
    let ReadArguments { goal, node } = parse_arguments(arguments)?;
    let Some(goal) = goal else {
        return forward(&client, "/v1/goals").await;
    };
    let node = node.as_deref();
    let route = match tool {
        "board" => return show_board(client, goal).await,
        "report" => goal_route(
            &goal,
            "/report",
            &[("node", node), ("format", Some("text"))],
        ),
        "diff" => goal_route(&goal, "/diff", &[("node", node)]),
        _ => goal_route(&goal, "", &[]),
    };
    forward(&client, &route).await
}

/// Replies with what the daemon answers on this route.
async fn forward(client: &Client, route: &str) -> Result<ToolReply, Failure> {
    let bytes = client.get_bytes(route).await?;
    Ok(ToolReply::success(String::from_utf8_lossy(&bytes)))
}

async fn show_board(client: Client, goal: String) -> Result<ToolReply, Failure> {
    let board = BoardConnection::Person { client, goal };
    let reply = board.ask(&BoardRequest::Show {}).await?;
    Ok(ToolReply::success(report::board::text(&reply)))
}
