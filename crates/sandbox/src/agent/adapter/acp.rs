//! Any program that speaks the Agent Client Protocol on its standard input and output.

use std::path::PathBuf;
use std::process::{ChildStdin, ChildStdout};
use std::sync::{Arc, Mutex};

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    CancelNotification, ContentBlock, EnvVariable, InitializeRequest, LoadSessionRequest,
    McpServer, McpServerStdio, NewSessionRequest, PermissionOptionKind, PromptRequest,
    PromptResponse, RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse,
    ResumeSessionRequest, SelectedPermissionOutcome, SessionConfigOption,
    SessionConfigOptionCategory, SessionId, SessionNotification, SessionUpdate,
    SetSessionConfigOptionRequest, StopReason, TextContent, ToolCallContent, ToolCallStatus,
};
use agent_client_protocol::{
    Agent, ByteStreams, Client, Error, ErrorCode, on_receive_notification, on_receive_request,
};
use tokio_util::compat::{TokioAsyncReadCompatExt, TokioAsyncWriteCompatExt};
use tokio_util::sync::CancellationToken;

use super::{by_status, reach};
use crate::agent::ProcessEnding;
use crate::agent::monitor::{Monitor, Shared};
use gatework_core::environment::own_environment;
use gatework_core::record::{Usage, rounded};
use gatework_core::sync::lock;

const LOGIN: &str = "log in with the program itself, or list its key in `pass_env`";

pub struct Conversation {
    pub brief: String,
    pub workspace: PathBuf,
    pub model: Option<String>,
    pub mcp: Option<PathBuf>,
    pub monitor: Shared,
    /// Cancelled to have the agent end its turn.
    pub stop: CancellationToken,
}

impl Conversation {
    /// Returns once the turn has ended or the program is gone. Its input is then closed.
    pub fn hold(self, input: ChildStdin, output: ChildStdout) -> anyhow::Result<()> {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(async {
                let (input, output) = (
                    tokio::process::ChildStdin::from_std(input)?,
                    tokio::process::ChildStdout::from_std(output)?,
                );
                let words = Arc::new(Mutex::new(String::new()));
                let (monitor, its_words) = (self.monitor.clone(), words.clone());
                let client = Client.v1().on_receive_notification(
                    async move |news: SessionNotification, _| {
                        hear(news.update, &mut lock(&its_words), &mut monitor.lock());
                        Ok(())
                    },
                    on_receive_notification!(),
                );
                let client = client.on_receive_request(
                    async move |request: RequestPermissionRequest, responder, _| {
                        responder.respond(allow(&request))
                    },
                    on_receive_request!(),
                );
                let talk = async |agent: ConnectionTo<Agent>| {
                    let ending = self
                        .talk(&agent)
                        .await
                        .or_else(|error| failure(&error, &self.monitor.lock()).ok_or(error));
                    self.monitor.lock().account = ending.ok();
                    Ok(())
                };
                let ended = client
                    .connect_with(
                        ByteStreams::new(input.compat_write(), output.compat()),
                        talk,
                    )
                    .await;
                self.monitor.lock().say(&lock(&words));
                Ok(ended?)
            })
    }

    fn servers(&self) -> Vec<McpServer> {
        let own = own_environment()
            .into_iter()
            .filter(|(name, _)| name.starts_with("GATEWORK_"));
        let variables = own
            .map(|(name, value)| EnvVariable::new(name, value))
            .collect();
        let server = self.mcp.clone().map(|program| {
            McpServerStdio::new("gatework", program)
                .args(vec!["mcp".into()])
                .env(variables)
        });
        server.map(McpServer::Stdio).into_iter().collect()
    }

    async fn talk(&self, agent: &ConnectionTo<Agent>) -> Result<ProcessEnding, Error> {
        let hello = agent
            .send_request(InitializeRequest::new(ProtocolVersion::V1))
            .block_task()
            .await?;
        let (can, folder) = (hello.agent_capabilities, self.workspace.clone());
        let earlier = self
            .monitor
            .lock()
            .earlier
            .clone()
            .map(|session| SessionId::new(session.id));
        let (id, options) = match earlier {
            Some(id) if can.session_capabilities.resume.is_some() => {
                let resumed = agent
                    .send_request(
                        ResumeSessionRequest::new(id.clone(), folder).mcp_servers(self.servers()),
                    )
                    .block_task()
                    .await?;
                (id, resumed.config_options)
            }
            Some(id) if can.load_session => {
                let loaded = agent
                    .send_request(
                        LoadSessionRequest::new(id.clone(), folder).mcp_servers(self.servers()),
                    )
                    .block_task()
                    .await?;
                (id, loaded.config_options)
            }
            _ => {
                self.monitor.lock().earlier = None;
                let new = agent
                    .send_request(NewSessionRequest::new(folder).mcp_servers(self.servers()))
                    .block_task()
                    .await?;
                (new.session_id, new.config_options)
            }
        };
        if let Some(model) = &self.model {
            let is_model = |option: &SessionConfigOption| {
                option.category == Some(SessionConfigOptionCategory::Model)
            };
            let Some(option) = options.into_iter().flatten().find(is_model) else {
                return Ok(ProcessEnding::Refused(
                    "its program offers no choice of `model`; choose it in `args`".into(),
                ));
            };
            agent
                .send_request(SetSessionConfigOptionRequest::new(
                    id.clone(),
                    option.id,
                    model.as_str(),
                ))
                .block_task()
                .await?;
        }
        self.monitor.lock().begin(&id.0);
        let prompt = PromptRequest::new(
            id.clone(),
            vec![ContentBlock::Text(TextContent::new(self.brief.clone()))],
        );
        let mut turn = std::pin::pin!(agent.send_request(prompt).block_task());
        let response = match self.stop.run_until_cancelled(&mut turn).await {
            Some(response) => response,
            None => {
                agent.send_notification(CancelNotification::new(id))?;
                turn.await
            }
        };
        Ok(settle(response?, &mut self.monitor.lock()))
    }
}

/// Nobody is there to ask. What the agent may do is settled by its isolation and by the gate.
fn allow(request: &RequestPermissionRequest) -> RequestPermissionResponse {
    let kinds = [
        PermissionOptionKind::AllowOnce,
        PermissionOptionKind::AllowAlways,
    ];
    let option = kinds
        .iter()
        .find_map(|kind| request.options.iter().find(|option| option.kind == *kind));
    RequestPermissionResponse::new(
        option.map_or(RequestPermissionOutcome::Cancelled, |option| {
            RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
                option.option_id.clone(),
            ))
        }),
    )
}

/// `words` gathers the pieces of a message until a line is whole.
fn hear(update: SessionUpdate, words: &mut String, monitor: &mut Monitor) {
    monitor.heard = std::time::Instant::now();
    // Before that, it is the replay of an earlier turn.
    let Some(total) = monitor.session.as_ref().map(|session| session.total) else {
        return;
    };
    let results = match update {
        SessionUpdate::AgentMessageChunk(chunk) => {
            if let ContentBlock::Text(piece) = chunk.content {
                words.push_str(&piece.text);
            }
            let whole = words.rfind('\n').map_or(0, |at| at + 1);
            return monitor.say(&String::from_iter(words.drain(..whole)));
        }
        SessionUpdate::UsageUpdate(update) => {
            if let Some(cost) = update
                .cost
                .filter(|cost| cost.currency == "USD" && cost.amount >= 0.0)
            {
                monitor.usage.usd = monitor
                    .total(Usage {
                        usd: Some(rounded(cost.amount)),
                        ..total
                    })
                    .usd;
            }
            return;
        }
        SessionUpdate::ToolCall(call) => {
            monitor.tool_began(
                &call.tool_call_id.0,
                call.raw_input.and_then(|input| reach("", &input)),
            );
            [std::mem::take(words), call.title]
                .iter()
                .for_each(|text| monitor.say(text));
            call.content
        }
        SessionUpdate::ToolCallUpdate(update) => {
            monitor.tool_began(
                &update.tool_call_id.0,
                update.fields.raw_input.and_then(|input| reach("", &input)),
            );
            if matches!(
                update.fields.status,
                Some(ToolCallStatus::Completed | ToolCallStatus::Failed)
            ) {
                monitor.tool_ended(&update.tool_call_id.0);
            }
            update.fields.content.unwrap_or_default()
        }
        _ => return,
    };
    for result in results {
        if let ToolCallContent::Content(result) = result
            && let ContentBlock::Text(result) = result.content
        {
            monitor.quote(&result.text);
        }
    }
}

fn settle(response: PromptResponse, monitor: &mut Monitor) -> ProcessEnding {
    if let Some((usage, session)) = response.usage.zip(monitor.session.clone()) {
        // Programs differ on whether input includes the cached part, but not on the total.
        let input = usage
            .total_tokens
            .saturating_sub(usage.output_tokens)
            .max(usage.input_tokens);
        let (input_tokens, output_tokens) = (Some(input), Some(usage.output_tokens));
        let total = Usage {
            input_tokens,
            output_tokens,
            cached_input_tokens: usage.cached_read_tokens,
            ..session.total
        };
        monitor.usage = Usage {
            usd: monitor.usage.usd,
            ..monitor.total(total)
        };
    }
    match response.stop_reason {
        StopReason::EndTurn => ProcessEnding::Code(0),
        StopReason::Refusal => ProcessEnding::Failed("refused the task".into()),
        StopReason::MaxTokens | StopReason::MaxTurnRequests => {
            ProcessEnding::Failed("ran into a limit of its own".into())
        }
        _ => ProcessEnding::Failed("broke off its turn".into()),
    }
}

/// The protocol has a code for a missing login only. None where the program is gone.
fn failure(error: &Error, monitor: &Monitor) -> Option<ProcessEnding> {
    if agent_client_protocol::is_incoming_transport_closed(error)
        || agent_client_protocol::is_connection_terminated(error)
    {
        return None;
    }
    let message = format!(
        "{} {}",
        error.message,
        error
            .data
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default()
    );
    let (message, lower) = (message.trim(), message.to_lowercase());
    let has = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
    Some(match i32::from(error.code) {
        _ if error.code == ErrorCode::AUTH_REQUIRED || has(&["unauthorized", "api key"]) => {
            by_status(401, message, LOGIN, monitor)
        }
        status @ 400..600 => by_status(status as u64, message, LOGIN, monitor),
        _ if has(&[
            "rate limit",
            "rate_limit",
            "too many requests",
            "overloaded",
            "service unavailable",
        ]) =>
        {
            ProcessEnding::Throttled(message.into())
        }
        _ if monitor.session.is_some() => ProcessEnding::Failed(format!("gave up ({message})")),
        _ if monitor.earlier.is_some() => ProcessEnding::NoSession,
        _ => ProcessEnding::Refused(format!("its program didn't begin ({message})")),
    })
}
