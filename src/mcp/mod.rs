//! Serves the Model Context Protocol on standard input and output. Inside an attempt it offers the
//! board to the agent, and elsewhere it offers goals to a person's assistant.

mod agent;
mod assistant;
mod memory;
mod tool;

use anyhow::Context;
use gatework_daemon::wire::{Failure, VERSION};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use crate::client::{BoardConnection, MemoryClient};
use tool::{ToolArguments, ToolReply, ToolSpec};

pub async fn serve() -> Result<(), Failure> {
    let server = McpServer {
        agent_board: BoardConnection::of_agent(),
        memory: MemoryClient::default(),
    };
    let service = server
        .serve((tokio::io::stdin(), tokio::io::stdout()))
        .await
        .context("the MCP client didn't begin")?;
    service.waiting().await.context("the MCP server failed")?;
    Ok(())
}

struct McpServer {
    /// This is `None` outside an attempt, where the client is a person's assistant.
    agent_board: Option<BoardConnection>,
    memory: MemoryClient,
}

impl McpServer {
    fn tools(&self) -> impl Iterator<Item = &'static ToolSpec> {
        match self.agent_board {
            Some(_) => agent::TOOLS.iter().chain(memory::TOOLS),
            None => assistant::TOOLS.iter().chain(memory::READ_ONLY_TOOLS),
        }
    }

    async fn call(&self, tool: &ToolSpec, arguments: ToolArguments) -> Result<ToolReply, Failure> {
        tool.check_arguments(&arguments)?;
        if let Some(action) = tool.name.strip_prefix("memory_") {
            return memory::call(&self.memory, action, arguments).await;
        }
        match &self.agent_board {
            Some(board) => agent::call(board, tool.name, arguments).await,
            None => assistant::call(tool.name, arguments).await,
        }
    }
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        let instructions = match self.agent_board {
            Some(_) => agent::instructions(),
            None => assistant::INSTRUCTIONS,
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
        let tools = self.tools().map(ToolSpec::to_protocol).collect();
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let name = &*request.name;
        let Some(tool) = self.tools().find(|tool| tool.name == name) else {
            let problem = format!("there is no tool `{name}`");
            return Err(ErrorData::invalid_params(problem, None));
        };
        let call = self.call(tool, request.arguments.unwrap_or_default());
        let reply = match context.ct.run_until_cancelled(call).await {
            Some(Ok(reply)) => reply,
            Some(Err(failure)) => ToolReply::of_failure(failure),
            None => ToolReply::error("cancelled"),
        };
        Ok(reply.into_protocol().into())
    }
}
