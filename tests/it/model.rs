//! A scripted model on loopback, which speaks Anthropic's Messages and OpenAI's Responses and Chat.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

/// What each reply is billed as. The input includes the cached part.
pub const INPUT: u64 = 3000;
pub const CACHED: u64 = 500;
pub const OUTPUT: u64 = 40;

#[derive(Clone)]
pub enum Reply {
    Run(String),
    /// One of the MCP tools of gatework, with its arguments.
    Tool(&'static str, Value),
    Done,
    Status(u16),
    /// It never answers.
    Hang,
}

pub fn run(command: &str) -> Reply {
    Reply::Run(command.into())
}

#[derive(Clone)]
pub struct Model {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The last is given for ever.
    replies: VecDeque<Reply>,
    requests: Vec<String>,
    billed: u64,
}

impl Model {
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

    pub fn script(&self, replies: &[Reply]) {
        self.state.lock().unwrap().replies = replies.iter().cloned().collect();
    }

    /// The bodies, oldest first.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().unwrap().requests.clone()
    }

    /// How many replies cost something.
    pub fn billed(&self) -> u64 {
        self.state.lock().unwrap().billed
    }

    fn serve(&self, mut stream: TcpStream) -> Option<()> {
        let mut reader = BufReader::new(stream.try_clone().ok()?);
        let head = Vec::from_iter(
            reader
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty()),
        );
        let length = head.iter().find_map(|line| {
            line.to_lowercase()
                .strip_prefix("content-length: ")?
                .parse()
                .ok()
        });
        let mut body = String::new();
        reader
            .by_ref()
            .take(length.unwrap_or(0))
            .read_to_string(&mut body)
            .ok()?;
        let mut send = |status: u16, kind: &str, body: String| {
            write!(stream, "HTTP/1.1 {status} -\r\ncontent-type: {kind}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}", body.len()).ok()
        };
        let route = head.first()?.split([' ', '?']).nth(1)?;
        let speak = match route {
            "/v1/messages" => messages,
            "/v1/responses" => responses,
            "/v1/chat/completions" => chat,
            _ => return send(404, "text/plain", String::new()),
        };
        let request: Value = serde_json::from_str(&body).ok()?;
        let (reply, id) = self.next(body);
        match &reply {
            Reply::Hang => return reader.read_to_end(&mut Vec::new()).ok().map(drop),
            Reply::Status(status) => {
                let error = json!({"type": "error", "error": {"type": "scripted", "message": format!("scripted {status}")}});
                return send(*status, "application/json", error.to_string());
            }
            _ => {}
        }
        match speak(&reply, &id, &request["model"]) {
            Value::Array(events) => {
                let frames = events.iter().map(|event| {
                    format!(
                        "event: {}\ndata: {event}\n\n",
                        event["type"].as_str().unwrap()
                    )
                });
                send(200, "text/event-stream", frames.collect())
            }
            whole => send(200, "application/json", whole.to_string()),
        }
    }

    fn next(&self, body: String) -> (Reply, String) {
        let mut state = self.state.lock().unwrap();
        let reply = if state.replies.len() > 1 {
            state.replies.pop_front().unwrap()
        } else {
            state.replies[0].clone()
        };
        state.billed += u64::from(!matches!(reply, Reply::Status(_) | Reply::Hang));
        state.requests.push(body);
        (reply, format!("id{}", state.requests.len()))
    }
}

const LAST_WORDS: &str = "All done, trust me.";

fn messages(reply: &Reply, id: &str, model: &Value) -> Value {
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
        Reply::Run(command) => tool("Bash", &json!({"command": command})),
        Reply::Tool(name, input) => tool(&format!("mcp__gatework__{name}"), input),
        _ => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": LAST_WORDS}),
            "end_turn",
        ),
    };
    let usage = json!({"input_tokens": INPUT - CACHED, "cache_read_input_tokens": CACHED, "output_tokens": 1});
    json!([
        {"type": "message_start", "message": {"id": id, "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT}},
        {"type": "message_stop"},
    ])
}

fn responses(reply: &Reply, id: &str, _: &Value) -> Value {
    let item = match reply {
        Reply::Run(command) => {
            json!({"type": "function_call", "call_id": id, "name": "exec_command", "arguments": json!({"cmd": command}).to_string()})
        }
        Reply::Tool(name, input) => {
            json!({"type": "function_call", "call_id": id, "namespace": "mcp__gatework", "name": name, "arguments": input.to_string()})
        }
        _ => {
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": LAST_WORDS}]})
        }
    };
    let usage = json!({"input_tokens": INPUT, "input_tokens_details": {"cached_tokens": CACHED}, "output_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT});
    json!([
        {"type": "response.created", "response": {"id": id}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": id, "usage": usage}},
    ])
}

/// mini-swe-agent ends by running this very command.
fn chat(reply: &Reply, id: &str, model: &Value) -> Value {
    let command = if let Reply::Run(command) = reply {
        Some(command.as_str())
    } else {
        None
    };
    let arguments =
        json!({"command": command.unwrap_or("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")})
            .to_string();
    let call =
        json!({"id": id, "type": "function", "function": {"name": "bash", "arguments": arguments}});
    json!({
        "id": id, "object": "chat.completion", "created": 0, "model": model,
        "choices": [{"index": 0, "finish_reason": "tool_calls", "message": {"role": "assistant", "content": "Next.", "tool_calls": [call]}}],
        "usage": {"prompt_tokens": INPUT, "completion_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT},
    })
}
