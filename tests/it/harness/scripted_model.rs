//! A scripted model on loopback, for the real agent programs to talk to. It speaks Anthropic's
//! Messages API, and OpenAI's Responses and Chat APIs.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

/// Each reply is billed as this many tokens. The input includes the cached part.
pub const INPUT_TOKENS: u64 = 3000;
pub const CACHED_TOKENS: u64 = 500;
pub const OUTPUT_TOKENS: u64 = 40;

const LAST_WORDS: &str = "All done, trust me.";

/// A server that answers each request with the next reply of its script.
#[derive(Clone)]
pub struct ScriptedModel {
    pub url: String,
    state: Arc<Mutex<State>>,
}

/// What the model does with one request.
#[derive(Clone)]
pub enum Reply {
    /// It has the agent program run a shell command.
    Shell(String),
    /// It calls one of gatework's MCP tools, with these arguments.
    Tool(&'static str, Value),
    /// It has Claude Code call one of its own tools, with these arguments.
    OwnTool(&'static str, Value),
    /// It ends its turn.
    Done,
    /// It fails with this HTTP status.
    Status(u16),
    /// It fails with the status 429, these lines of headers and this body.
    Limit(String, Value),
    /// It never answers.
    Hang,
}

/// Returns the reply that runs this shell command.
pub fn shell(command: &str) -> Reply {
    Reply::Shell(command.into())
}

#[derive(Default)]
struct State {
    /// The replies that are still to come. The last one is repeated for ever.
    replies: VecDeque<Reply>,
    requests: Vec<String>,
    heads: String,
    billed: u64,
}

impl ScriptedModel {
    pub fn start(replies: &[Reply]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let model = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::default(),
        };
        model.script(replies);
        let server = model.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                std::thread::spawn(move || server.serve(stream));
            }
        });
        model
    }

    /// Replaces the replies that are still to come.
    pub fn script(&self, replies: &[Reply]) {
        self.state.lock().unwrap().replies = replies.iter().cloned().collect();
    }

    /// Returns the bodies of the requests so far, oldest first.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().unwrap().requests.clone()
    }

    /// Returns the request lines and headers of all requests so far.
    pub fn heads(&self) -> String {
        self.state.lock().unwrap().heads.clone()
    }

    /// Returns how many replies have cost something.
    pub fn billed(&self) -> u64 {
        self.state.lock().unwrap().billed
    }

    fn serve(&self, stream: TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(&stream);
        let Request { path, head, body } = Request::read(&mut reader)?;
        self.state.lock().unwrap().heads += &head;
        let render = match path.as_str() {
            "/v1/messages" => anthropic_messages,
            "/v1/responses" => openai_responses,
            "/v1/chat/completions" => openai_chat,
            _ => return respond(&stream, 404, "text/plain", ""),
        };
        let request: Value = serde_json::from_str(&body)?;
        let (reply, id) = self.take_reply(body);
        match reply {
            Reply::Hang => {
                // The connection stays open until the client gives up.
                reader.read_to_end(&mut Vec::new())?;
                Ok(())
            }
            Reply::Status(status) => {
                let error = json!({
                    "type": "error",
                    "error": {"type": "scripted", "message": format!("scripted {status}")},
                });
                respond(&stream, status, "application/json", &error.to_string())
            }
            Reply::Limit(headers, error) => {
                let kind = format!("application/json\r\n{headers}");
                respond(&stream, 429, &kind, &error.to_string())
            }
            _ => respond_with_success(&stream, &render(&reply, &id, &request["model"])),
        }
    }

    /// Records a request, and returns its reply with an id for that reply.
    fn take_reply(&self, body: String) -> (Reply, String) {
        let mut state = self.state.lock().unwrap();
        let reply = if state.replies.len() > 1 {
            state.replies.pop_front().unwrap()
        } else {
            state.replies[0].clone()
        };
        if !matches!(reply, Reply::Status(_) | Reply::Limit(..) | Reply::Hang) {
            state.billed += 1;
        }
        state.requests.push(body);
        (reply, format!("id{}", state.requests.len()))
    }
}

struct Request {
    /// The path, without any query.
    path: String,
    head: String,
    body: String,
}

impl Request {
    fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| {
            line.to_lowercase()
                .strip_prefix("content-length: ")?
                .parse()
                .ok()
        });
        let mut body = String::new();
        reader.take(length.unwrap_or(0)).read_to_string(&mut body)?;
        let path = head.first().and_then(|line| line.split([' ', '?']).nth(1));
        let path = path.ok_or(io::ErrorKind::InvalidData)?.into();
        let head = head.join("\n") + "\n";
        Ok(Self { path, head, body })
    }
}

/// Sends a list as a stream of events, and anything else as one JSON document.
fn respond_with_success(stream: &TcpStream, answer: &Value) -> io::Result<()> {
    let Value::Array(events) = answer else {
        return respond(stream, 200, "application/json", &answer.to_string());
    };
    let mut frames = String::new();
    for event in events {
        let kind = event["type"].as_str().unwrap();
        frames += &format!("event: {kind}\ndata: {event}\n\n");
    }
    respond(stream, 200, "text/event-stream", &frames)
}

fn respond(mut stream: &TcpStream, status: u16, content_type: &str, body: &str) -> io::Result<()> {
    let length = body.len();
    write!(
        stream,
        "HTTP/1.1 {status} -\r\n\
         content-type: {content_type}\r\n\
         content-length: {length}\r\n\
         connection: close\r\n\r\n{body}"
    )
}

fn anthropic_messages(reply: &Reply, id: &str, model: &Value) -> Value {
    let tool = |name: &str, input: &Value| {
        let block =
            json!({"type": "tool_use", "id": format!("toolu_{id}"), "name": name, "input": {}});
        (
            block,
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
            "tool_use",
        )
    };
    let (block, delta, stop) = match reply {
        Reply::Shell(command) => tool("Bash", &json!({"command": command})),
        Reply::OwnTool(name, input) => tool(name, input),
        Reply::Tool(name, input) => tool(&format!("mcp__gatework__{name}"), input),
        _ => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": LAST_WORDS}),
            "end_turn",
        ),
    };
    let usage = json!({
        "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
        "cache_read_input_tokens": CACHED_TOKENS,
        "output_tokens": 1,
    });
    json!([
        {
            "type": "message_start",
            "message": {
                "id": id,
                "type": "message",
                "role": "assistant",
                "model": model,
                "content": [],
                "usage": usage,
            },
        },
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop},
            "usage": {"output_tokens": OUTPUT_TOKENS},
        },
        {"type": "message_stop"},
    ])
}

fn openai_responses(reply: &Reply, id: &str, _model: &Value) -> Value {
    let item = match reply {
        Reply::Shell(command) => {
            json!({
                "type": "function_call",
                "call_id": id,
                "name": "exec_command",
                "arguments": json!({"cmd": command}).to_string(),
            })
        }
        Reply::Tool(name, input) => {
            json!({
                "type": "function_call",
                "call_id": id,
                "namespace": "mcp__gatework",
                "name": name,
                "arguments": input.to_string(),
            })
        }
        _ => {
            json!({
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": LAST_WORDS}],
            })
        }
    };
    let usage = json!({
        "input_tokens": INPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    });
    json!([
        {"type": "response.created", "response": {"id": id}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": id, "usage": usage}},
    ])
}

fn openai_chat(reply: &Reply, id: &str, model: &Value) -> Value {
    let command = match reply {
        Reply::Shell(command) => command,
        // mini-swe-agent ends by running this very command.
        _ => "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",
    };
    let arguments = json!({"command": command}).to_string();
    let call =
        json!({"id": id, "type": "function", "function": {"name": "bash", "arguments": arguments}});
    json!({
        "id": id, "object": "chat.completion", "created": 0, "model": model,
        "choices": [
            {
                "index": 0,
                "finish_reason": "tool_calls",
                "message": {"role": "assistant", "content": "Next.", "tool_calls": [call]},
            },
        ],
        "usage": {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    })
}
