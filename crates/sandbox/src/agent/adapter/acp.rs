//! Talks to any program that speaks the Agent Client Protocol on its standard input and output.

use std::path::PathBuf;
use std::process::{ChildStdin, ChildStdout};
use std::sync::{Arc, Mutex};
use std::time::Instant;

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
    Agent, ByteStreams, Client, Error, ErrorCode, is_connection_terminated,
    is_incoming_transport_closed, on_receive_notification, on_receive_request,
};
use gatework_core::environment::own_environment;
use gatework_core::record::{Usage, round_usd};
use gatework_core::sync::lock;
use tokio_util::compat::{TokioAsyncReadCompatExt, TokioAsyncWriteCompatExt};
use tokio_util::sync::CancellationToken;

use super::{ending_before_session, ending_for_status, request_in};
use crate::agent::ProcessEnding;
use crate::agent::monitor::{Monitor, Shared};
use crate::confinement::PROXY_SETTINGS_VARIABLE;

const LOGIN_HINT: &str = "log in with the program itself, or list its key in `pass_env`";
const LOGIN_PHRASES: &[&str] = &["unauthorized", "api key"];
const THROTTLING_PHRASES: &[&str] = &[
    "rate limit",
    "rate_limit",
    "too many requests",
    "overloaded",
    "service unavailable",
];

/// One turn with an agent: the brief goes in, and the agent works until it ends the turn.
pub struct Conversation {
    pub brief: String,
    pub workspace: PathBuf,
    pub model: Option<String>,
    /// The program that serves the board to the agent.
    pub mcp: Option<PathBuf>,
    pub monitor: Shared,
    /// Cancelling this asks the agent to end its turn.
    pub stop: CancellationToken,
}

/// A session that the agent has begun or taken up again.
struct OpenSession {
    id: SessionId,
    options: Option<Vec<SessionConfigOption>>,
}

impl Conversation {
    /// Returns once the turn has ended or the program is gone. The program's input is then closed.
    pub fn run(self, input: ChildStdin, output: ChildStdout) -> anyhow::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(self.connect(input, output))
    }

    async fn connect(&self, input: ChildStdin, output: ChildStdout) -> anyhow::Result<()> {
        let input = tokio::process::ChildStdin::from_std(input)?.compat_write();
        let output = tokio::process::ChildStdout::from_std(output)?.compat();
        let partial_line = Arc::new(Mutex::new(String::new()));
        let client = {
            let partial_line = partial_line.clone();
            let monitor = self.monitor.clone();
            Client.v1().on_receive_notification(
                async move |notification: SessionNotification, _| {
                    on_update(
                        notification.update,
                        &mut lock(&partial_line),
                        &mut monitor.lock(),
                    );
                    Ok(())
                },
                on_receive_notification!(),
            )
        };
        let client = client.on_receive_request(
            async move |request: RequestPermissionRequest, responder, _| {
                responder.respond(grant_permission(&request))
            },
            on_receive_request!(),
        );
        let take_turn = async |agent: ConnectionTo<Agent>| {
            let ending = match self.take_turn(&agent).await {
                Ok(ending) => Some(ending),
                Err(error) => ending_for_error(&error, &self.monitor.lock()),
            };
            self.monitor.lock().account = ending;
            Ok(())
        };
        let result = client
            .connect_with(ByteStreams::new(input, output), take_turn)
            .await;
        self.monitor.lock().say(&lock(&partial_line));
        Ok(result?)
    }

    async fn take_turn(&self, agent: &ConnectionTo<Agent>) -> Result<ProcessEnding, Error> {
        let session = self.open_session(agent).await?;
        if let Some(model) = &self.model {
            let mut options = session.options.into_iter().flatten();
            let category = Some(SessionConfigOptionCategory::Model);
            let Some(option) = options.find(|option| option.category == category) else {
                let reason = "its program offers no choice of `model`; choose it in `args`";
                return Ok(ProcessEnding::Refused(reason.into()));
            };
            let request =
                SetSessionConfigOptionRequest::new(session.id.clone(), option.id, model.as_str());
            agent.send_request(request).block_task().await?;
        }
        self.monitor.lock().begin(&session.id.0);
        let response = self.send_brief(agent, session.id).await?;
        record_tokens(&response, &mut self.monitor.lock());
        Ok(ending_for_stop(response.stop_reason))
    }

    /// Continues the earlier session if there is one and the agent is able to. Otherwise, it begins
    /// a new one.
    async fn open_session(&self, agent: &ConnectionTo<Agent>) -> Result<OpenSession, Error> {
        let request = InitializeRequest::new(ProtocolVersion::V1);
        let capabilities = agent
            .send_request(request)
            .block_task()
            .await?
            .agent_capabilities;
        let folder = self.workspace.clone();
        let servers = self.mcp_servers();
        let earlier = self.monitor.lock().earlier.clone();
        match earlier.map(|session| SessionId::new(session.id)) {
            Some(id) if capabilities.session_capabilities.resume.is_some() => {
                let request = ResumeSessionRequest::new(id.clone(), folder).mcp_servers(servers);
                let options = agent
                    .send_request(request)
                    .block_task()
                    .await?
                    .config_options;
                Ok(OpenSession { id, options })
            }
            Some(id) if capabilities.load_session => {
                let request = LoadSessionRequest::new(id.clone(), folder).mcp_servers(servers);
                let options = agent
                    .send_request(request)
                    .block_task()
                    .await?
                    .config_options;
                Ok(OpenSession { id, options })
            }
            _ => {
                self.monitor.lock().earlier = None;
                let request = NewSessionRequest::new(folder).mcp_servers(servers);
                let response = agent.send_request(request).block_task().await?;
                Ok(OpenSession {
                    id: response.session_id,
                    options: response.config_options,
                })
            }
        }
    }

    /// Sends the brief, and waits for the end of the turn. It waits even after a cancellation.
    async fn send_brief(
        &self,
        agent: &ConnectionTo<Agent>,
        session: SessionId,
    ) -> Result<PromptResponse, Error> {
        let brief = ContentBlock::Text(TextContent::new(self.brief.clone()));
        let request = PromptRequest::new(session.clone(), vec![brief]);
        let mut turn = std::pin::pin!(agent.send_request(request).block_task());
        if let Some(response) = self.stop.run_until_cancelled(&mut turn).await {
            return response;
        }
        agent.send_notification(CancelNotification::new(session))?;
        turn.await
    }

    fn mcp_servers(&self) -> Vec<McpServer> {
        let Some(program) = &self.mcp else {
            return Vec::new();
        };
        let variables = own_environment()
            .into_iter()
            .filter(|(name, _)| name.starts_with("GATEWORK_") && name != PROXY_SETTINGS_VARIABLE)
            .map(|(name, value)| EnvVariable::new(name, value))
            .collect();
        let board = McpServerStdio::new("gatework", program.clone())
            .args(vec!["mcp".into()])
            .env(variables);
        vec![McpServer::Stdio(board)]
    }
}

/// Nobody is there to ask. What the agent may do is settled by its isolation and by the gate.
fn grant_permission(request: &RequestPermissionRequest) -> RequestPermissionResponse {
    let find = |kind| request.options.iter().find(|option| option.kind == kind);
    let allowing =
        find(PermissionOptionKind::AllowOnce).or(find(PermissionOptionKind::AllowAlways));
    let outcome = match allowing {
        Some(option) => {
            let selected = SelectedPermissionOutcome::new(option.option_id.clone());
            RequestPermissionOutcome::Selected(selected)
        }
        None => RequestPermissionOutcome::Cancelled,
    };
    RequestPermissionResponse::new(outcome)
}

/// A message comes in pieces, which `partial_line` gathers until a line is whole.
fn on_update(update: SessionUpdate, partial_line: &mut String, monitor: &mut Monitor) {
    monitor.heard = Instant::now();
    // Until the turn begins, an update is the replay of an earlier turn.
    let Some(session) = &monitor.session else {
        return;
    };
    match update {
        SessionUpdate::AgentMessageChunk(chunk) => {
            if let ContentBlock::Text(piece) = chunk.content {
                partial_line.push_str(&piece.text);
            }
            if let Some(newline) = partial_line.rfind('\n') {
                let whole_lines: String = partial_line.drain(..=newline).collect();
                monitor.say(&whole_lines);
            }
        }
        SessionUpdate::UsageUpdate(update) => {
            if let Some(cost) = update.cost
                && cost.currency == "USD"
                && cost.amount >= 0.0
            {
                let mut total = session.total;
                total.usd = Some(round_usd(cost.amount));
                monitor.usage.usd = monitor.total(total).usd;
            }
        }
        SessionUpdate::ToolCall(call) => {
            let request = call.raw_input.as_ref().and_then(request_in);
            monitor.tool_began(&call.tool_call_id.0, request);
            monitor.say(&std::mem::take(partial_line));
            monitor.say(&call.title);
            quote_tool_output(call.content, monitor);
        }
        SessionUpdate::ToolCallUpdate(update) => {
            let id = &update.tool_call_id.0;
            let fields = update.fields;
            monitor.tool_began(id, fields.raw_input.as_ref().and_then(request_in));
            if let Some(ToolCallStatus::Completed | ToolCallStatus::Failed) = fields.status {
                monitor.tool_ended(id);
            }
            quote_tool_output(fields.content.unwrap_or_default(), monitor);
        }
        _ => {}
    }
}

fn quote_tool_output(parts: Vec<ToolCallContent>, monitor: &mut Monitor) {
    for part in parts {
        if let ToolCallContent::Content(part) = part
            && let ContentBlock::Text(block) = part.content
        {
            monitor.quote(&block.text);
        }
    }
}

/// The tokens are those of this turn, whereas a cost is that of the whole conversation.
fn record_tokens(response: &PromptResponse, monitor: &mut Monitor) {
    let Some(usage) = &response.usage else {
        return;
    };
    // Programs differ on whether the input includes the cached part, but not on the total.
    let all_but_output = usage.total_tokens.saturating_sub(usage.output_tokens);
    monitor.usage = Usage {
        input_tokens: Some(all_but_output.max(usage.input_tokens)),
        output_tokens: Some(usage.output_tokens),
        cached_input_tokens: usage.cached_read_tokens,
        ..monitor.usage
    };
}

fn ending_for_stop(reason: StopReason) -> ProcessEnding {
    let problem = match reason {
        StopReason::EndTurn => return ProcessEnding::Code(0),
        StopReason::Refusal => "refused the task",
        StopReason::MaxTokens | StopReason::MaxTurnRequests => "ran into a limit of its own",
        _ => "broke off its turn",
    };
    ProcessEnding::Failed(problem.into())
}

/// The protocol has a code only for a missing login, so other errors are told by their words.
/// Returns None if the program is gone.
fn ending_for_error(error: &Error, monitor: &Monitor) -> Option<ProcessEnding> {
    if is_incoming_transport_closed(error) || is_connection_terminated(error) {
        return None;
    }
    let message = match &error.data {
        Some(data) => format!("{} {data}", error.message),
        None => error.message.to_string(),
    };
    let message = message.trim();
    let lower = message.to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let code = i32::from(error.code);
    let ending = if error.code == ErrorCode::AUTH_REQUIRED || mentions(LOGIN_PHRASES) {
        ending_for_status(401, message, LOGIN_HINT, monitor)
    } else if (400..600).contains(&code) {
        ending_for_status(code as u64, message, LOGIN_HINT, monitor)
    } else if mentions(THROTTLING_PHRASES) {
        ProcessEnding::Throttled(message.into())
    } else if monitor.session.is_some() {
        ProcessEnding::Failed(format!("gave up ({message})"))
    } else {
        ending_before_session(message, monitor)
    };
    Some(ending)
}
