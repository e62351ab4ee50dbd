//! The Model Context Protocol on standard input and output. Inside an attempt it serves the board,
//! and outside one it serves a person's assistant.

mod agent;
mod assistant;
mod memory;

use anyhow::Context;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::client::{BoardConnection, MemoryClient};
use gatework_daemon::api::{ErrorKind, Failure, VERSION};

/// The most that one tool gives back, which is about what agent programs take.
const RESULT_BYTES: usize = 48 << 10;

/// A tool's name, what it does, and its arguments. Each of those is a name, with `?` if it may be
/// left out, a JSON type and a description.
struct Spec(
    &'static str,
    &'static str,
    &'static [(&'static str, &'static str, &'static str)],
);

/// The text, and whether it tells of a failure.
type Said = Result<(String, bool), Failure>;

/// With the agent's door, if it is in an attempt.
struct Server(Option<BoardConnection>, MemoryClient);

pub async fn serve() -> Result<(), Failure> {
    let service = Server(BoardConnection::of_agent(None), MemoryClient::default())
        .serve((tokio::io::stdin(), tokio::io::stdout()))
        .await;
    service
        .context("the MCP client didn't begin")?
        .waiting()
        .await
        .context("the MCP server failed")?;
    Ok(())
}

impl Server {
    fn specs(&self) -> impl Iterator<Item = &'static Spec> {
        let (own, shared) = if self.0.is_some() {
            (agent::TOOLS, memory::TOOLS)
        } else {
            (assistant::TOOLS, memory::READING)
        };
        own.iter().chain(shared)
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let instructions = if self.0.is_some() {
            agent::instructions()
        } else {
            assistant::INSTRUCTIONS
        };
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("gatework", VERSION))
            .with_instructions(instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(
            self.specs().map(Spec::tool).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (name, arguments) = (&*request.name, request.arguments.unwrap_or_default());
        let spec = self.specs().find(|spec| spec.0 == name);
        let spec = spec
            .ok_or_else(|| ErrorData::invalid_params(format!("there is no tool `{name}`"), None))?;
        let called = async {
            spec.check(&arguments)?;
            if let Some(deed) = name.strip_prefix("memory_") {
                return memory::call(&self.1, deed, arguments).await;
            }
            match &self.0 {
                Some(door) => agent::call(door, name, arguments).await,
                None => assistant::call(name, arguments).await,
            }
        };
        let said = context
            .ct
            .run_until_cancelled(called)
            .await
            .unwrap_or(Ok(("cancelled".into(), true)));
        let (mut text, has_failed) = said.unwrap_or_else(|failure| {
            let mistakes = Vec::from_iter(failure.mistakes.iter().map(|it| it.rendered.as_str()));
            (
                if mistakes.is_empty() {
                    failure.reason
                } else {
                    mistakes.join("\n\n")
                },
                true,
            )
        });
        if text.len() > RESULT_BYTES {
            text.truncate(text.floor_char_boundary(RESULT_BYTES));
            text += "\n[… cut short; the `gatework` command gives all of it …]";
        }
        let content = vec![ContentBlock::text(text)];
        Ok(if has_failed {
            CallToolResult::error(content)
        } else {
            CallToolResult::success(content)
        }
        .into())
    }
}

impl Spec {
    fn tool(&self) -> Tool {
        let properties = self.2.iter().map(|(name, kind, description)| {
            let mut schema = json!({"type": kind, "description": description});
            match *kind {
                "array" => schema["items"] = json!({"type": "string"}),
                "object" => schema["additionalProperties"] = json!({"type": "string"}),
                _ => {}
            }
            (name.trim_end_matches('?'), schema)
        });
        let required = self
            .2
            .iter()
            .map(|(name, ..)| *name)
            .filter(|name| !name.ends_with('?'));
        let schema = [
            ("type", json!("object")),
            ("properties", Value::from_iter(properties)),
            ("required", Value::from_iter(required)),
        ];
        Tool::new(
            self.0,
            self.1,
            Map::from_iter(schema.map(|(key, value)| (key.into(), value))),
        )
    }

    fn check(&self, arguments: &Map<String, Value>) -> Result<(), Failure> {
        let unknown = arguments.keys().find(|key| {
            self.2
                .iter()
                .all(|(name, ..)| name.trim_end_matches('?') != *key)
        });
        let missing =
            self.2.iter().map(|(name, ..)| *name).find(|name| {
                !name.ends_with('?') && arguments.get(*name).is_none_or(Value::is_null)
            });
        let problem = unknown
            .map(|key| format!("has no argument `{key}`"))
            .or(missing.map(|name| format!("needs `{name}`")));
        problem.map_or(Ok(()), |problem| {
            Err(Failure::new(
                ErrorKind::Invalid,
                format!("`{}` {problem}", self.0),
            ))
        })
    }
}

fn typed<T: DeserializeOwned>(arguments: Map<String, Value>) -> Result<T, Failure> {
    serde_json::from_value(arguments.into())
        .map_err(|error| Failure::new(ErrorKind::Invalid, format!("bad arguments: {error}")))
}
