//! Keeps what a supervisor knows of its agent: the output, what it is doing, and what that has cost.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use gatework_core::clock::now;
use gatework_core::hosts::{HostAsker, describe_refusals};
use gatework_core::record::{Session, ToolKind, ToolUse, Usage};
use gatework_core::secrets::Secrets;
use gatework_core::sync::lock;
use gatework_core::text::last_lines;

use super::order::CallProgress;
use super::{ProcessEnding, ProcessOrder};
use crate::log::{Log, Output};

/// The log keeps this much of the start of an agent's output.
const HEAD_BYTES: usize = 4 << 20;
/// The log keeps this much of the end of an agent's output.
const TAIL_BYTES: usize = 256 << 10;
/// The log keeps this many lines of what one tool printed.
const TOOL_RESULT_LINES: usize = 8;
const MAX_LINE_BYTES: usize = 300;
const MAX_TOOL_CHARS: usize = 1000;

pub struct Monitor {
    /// What this start of the program has used.
    pub usage: Usage,
    /// The conversation, once the program has begun or resumed it.
    pub session: Option<Session>,
    /// The conversation that the program was asked to continue.
    pub earlier: Option<Session>,
    /// How the program itself said that it ended.
    pub account: Option<ProcessEnding>,
    /// When the program last printed anything.
    pub heard: Instant,
    pub secrets: Secrets,
    /// The hosts that the call was refused, in this start or an earlier one.
    refused_hosts: Vec<String>,
    activity: Option<String>,
    /// The tool calls that are under way, by their ids.
    running_tools: HashMap<String, ToolUse>,
    tools_file: PathBuf,
    log: &'static Log,
    /// This is `None` after `finish`.
    output: Option<Output<'static>>,
    started: Instant,
}

/// A monitor that the supervisor shares with the threads that read the agent's output.
#[derive(Clone)]
pub struct Shared(Arc<Mutex<Monitor>>);

impl Shared {
    pub fn new(order: &ProcessOrder, secrets: Secrets, tools_file: PathBuf) -> Self {
        // The output borrows the log. A supervisor has only the one, for as long as it lives.
        let log: &'static Log = Box::leak(Box::new(Log::open(&order.log).masking(secrets.clone())));
        Self(Arc::new(Mutex::new(Monitor {
            usage: Usage::default(),
            session: None,
            earlier: order.charge.session.clone(),
            account: None,
            heard: Instant::now(),
            secrets,
            refused_hosts: order.charge.refused_hosts.clone(),
            activity: None,
            running_tools: HashMap::new(),
            tools_file,
            log,
            output: Some(log.output(HEAD_BYTES, TAIL_BYTES)),
            started: Instant::now(),
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Monitor> {
        lock(&self.0)
    }
}

impl Monitor {
    /// Logs output as it is.
    pub fn print(&mut self, bytes: &[u8]) {
        self.heard = Instant::now();
        if let Some(output) = &mut self.output {
            output.push(bytes);
        }
    }

    /// Logs the agent's own words or one of its actions, and shows the first line as its activity.
    pub fn say(&mut self, text: &str) {
        let text = self.secrets.mask(text.trim());
        if let Some(line) = text.lines().next() {
            self.activity = Some(shorten(line));
            self.print(format!("{text}\n").as_bytes());
        }
    }

    /// Logs the end of what a tool returned.
    pub fn quote(&mut self, text: &str) {
        // The text is masked before it is cut, since a part of a secret would not be found.
        let text = self.secrets.mask(text);
        let lines: Vec<&str> = text.trim_end().lines().collect();
        let skipped = lines.len().saturating_sub(TOOL_RESULT_LINES);
        if skipped > 0 {
            self.print(format!("  │ [… {skipped} more before …]\n").as_bytes());
        }
        for line in &lines[skipped..] {
            self.print(format!("  │ {}\n", shorten(line)).as_bytes());
        }
    }

    /// Starts to time a tool call. `request` is what it asks of the outside world, if anything.
    pub fn tool_began(&mut self, id: &str, request: Option<(ToolKind, String)>) {
        let Some((kind, text)) = request else {
            return;
        };
        let text = text.trim();
        if text.is_empty() {
            return;
        }
        let tool = ToolUse {
            kind,
            text: format!("{:.MAX_TOOL_CHARS$}", self.secrets.mask(text)),
            started: self
                .running_tools
                .get(id)
                .map_or(now(), |tool| tool.started),
            millis: 0,
        };
        self.running_tools.insert(id.into(), tool);
    }

    /// Records a tool call in the call's folder.
    pub fn tool_ended(&mut self, id: &str) {
        let Some(mut tool) = self.running_tools.remove(id) else {
            return;
        };
        tool.millis = now().saturating_sub(tool.started);
        let line = format!("{}\n", serde_json::json!(tool));
        let file = File::options()
            .create(true)
            .append(true)
            .open(&self.tools_file);
        if let Ok(mut file) = file {
            let _ = file.write_all(line.as_bytes());
        }
    }

    /// Logs each of these hosts that is news, with the line that would allow it.
    pub fn note_refused(&mut self, hosts: &[String]) {
        for host in hosts {
            let host = self.secrets.mask(host);
            if !self.refused_hosts.contains(&host) {
                let refusal = describe_refusals(std::slice::from_ref(&host), HostAsker::Agent);
                self.log.title(&refusal.unwrap_or_default());
                self.refused_hosts.push(host);
            }
        }
    }

    /// Notes the id of the conversation, unless the program has already given one.
    pub fn begin(&mut self, id: &str) {
        if self.session.is_none() {
            self.session = Some(Session {
                id: id.into(),
                total: self.usage_before_start(),
            });
        }
    }

    /// Takes the program's figures for the whole conversation, and returns this start's share.
    pub fn total(&mut self, total: Usage) -> Usage {
        if let Some(session) = &mut self.session {
            session.total = total;
        }
        total.since(self.usage_before_start())
    }

    pub fn progress(&self, order: &ProcessOrder) -> CallProgress {
        let priced = order.price.and_then(|price| price.of(&self.usage));
        let usage = Usage {
            usd: priced.or(self.usage.usd),
            millis: self.started.elapsed().as_millis() as u64,
            ..self.usage
        };
        let mut charge = order.charge.clone();
        charge.usage = charge.usage.plus_part(usage);
        charge.refused_hosts = self.refused_hosts.clone();
        if self.session.is_some() {
            charge.session = self.session.clone();
        }
        CallProgress {
            charge,
            activity: self.activity.clone(),
        }
    }

    /// Closes the output, and returns its last lines.
    pub fn finish(&mut self) -> String {
        let output = self.output.take().map(Output::finish).unwrap_or_default();
        last_lines(&output, 40, 4096).into()
    }

    fn usage_before_start(&self) -> Usage {
        match &self.earlier {
            Some(session) => session.total,
            None => Usage::default(),
        }
    }
}

fn shorten(line: &str) -> String {
    if line.len() <= MAX_LINE_BYTES {
        return line.into();
    }
    format!("{} …", &line[..line.floor_char_boundary(MAX_LINE_BYTES)])
}
