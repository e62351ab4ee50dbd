//! What a supervisor knows of its agent: the output, what it is doing, and what that has cost.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use super::order::CallProgress;
use super::{ProcessEnding, ProcessOrder};
use crate::log::{Log, Output};
use gatework_core::clock::now;
use gatework_core::record::{Session, ToolKind, ToolUse, Usage};
use gatework_core::secrets::Secrets;
use gatework_core::sync::lock;
use gatework_core::text::last_lines;

/// What is kept of an agent's output.
const HEAD_BYTES: usize = 4 << 20;
const TAIL_BYTES: usize = 256 << 10;
/// Of what one tool printed.
const QUOTED_LINES: usize = 8;
const LINE_BYTES: usize = 300;
const TOOL_CHARS: usize = 1000;

#[derive(Clone)]
pub struct Shared(Arc<Mutex<Monitor>>);

pub struct Monitor {
    /// What this start of the program has used.
    pub usage: Usage,
    /// The conversation, from when the program has begun or taken it up.
    pub session: Option<Session>,
    /// How it ended, by the program's own account.
    pub account: Option<ProcessEnding>,
    pub heard: Instant,
    pub secrets: Secrets,
    /// The conversation that it was asked to continue.
    pub earlier: Option<Session>,
    activity: Option<String>,
    /// The tool calls under way, by their ids.
    tools: HashMap<String, ToolUse>,
    tools_file: PathBuf,
    output: Option<Output<'static>>,
    started: Instant,
}

impl Shared {
    pub fn new(order: &ProcessOrder, secrets: Secrets, tools_file: PathBuf) -> Self {
        let log = &*Box::leak(Box::new(Log::open(&order.log).masking(secrets.clone())));
        Self(Arc::new(Mutex::new(Monitor {
            usage: Usage::default(),
            session: None,
            account: None,
            heard: Instant::now(),
            secrets,
            earlier: order.charge.session.clone(),
            activity: None,
            tools: HashMap::new(),
            tools_file,
            output: Some(log.output(HEAD_BYTES, TAIL_BYTES)),
            started: Instant::now(),
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Monitor> {
        lock(&self.0)
    }
}

impl Monitor {
    pub fn print(&mut self, bytes: &[u8]) {
        self.heard = Instant::now();
        self.output.iter_mut().for_each(|output| output.push(bytes));
    }

    /// The agent's own words, or one of its actions.
    pub fn say(&mut self, text: &str) {
        let text = self.secrets.mask(text.trim());
        if let Some(line) = text.lines().next() {
            self.activity = Some(shortened(line));
            self.print(format!("{text}\n").as_bytes());
        }
    }

    /// The end of what a tool gave back.
    pub fn quote(&mut self, text: &str) {
        // Masked before it is cut, since a part of a secret isn't found.
        let text = self.secrets.mask(text);
        let lines = Vec::from_iter(text.trim_end().lines());
        let skipped = lines.len().saturating_sub(QUOTED_LINES);
        let note = (skipped > 0).then(|| format!("[… {skipped} more before …]"));
        for line in note
            .into_iter()
            .chain(lines[skipped..].iter().map(|line| shortened(line)))
        {
            self.print(format!("  │ {line}\n").as_bytes());
        }
    }

    pub fn tool_began(&mut self, id: &str, reach: Option<(ToolKind, String)>) {
        if let Some((kind, text)) = reach.filter(|(_, text)| !text.trim().is_empty()) {
            let started = self.tools.get(id).map_or(now(), |tool| tool.started);
            let text = format!("{:.TOOL_CHARS$}", self.secrets.mask(text.trim()));
            self.tools.insert(
                id.into(),
                ToolUse {
                    kind,
                    text,
                    started,
                    millis: 0,
                },
            );
        }
    }

    pub fn tool_ended(&mut self, id: &str) {
        if let Some(tool) = self.tools.remove(id) {
            let line = serde_json::json!(ToolUse {
                millis: now().saturating_sub(tool.started),
                ..tool
            });
            let _ = File::options()
                .create(true)
                .append(true)
                .open(&self.tools_file)
                .and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()));
        }
    }

    pub fn begin(&mut self, id: &str) {
        let total = self
            .earlier
            .as_ref()
            .map(|earlier| earlier.total)
            .unwrap_or_default();
        self.session.get_or_insert(Session {
            id: id.into(),
            total,
        });
    }

    /// Takes the program's figures for the whole conversation, and returns this start's share.
    pub fn total(&mut self, total: Usage) -> Usage {
        self.session
            .iter_mut()
            .for_each(|session| session.total = total);
        total.since(
            self.earlier
                .as_ref()
                .map(|earlier| earlier.total)
                .unwrap_or_default(),
        )
    }

    pub fn progress(&self, order: &ProcessOrder) -> CallProgress {
        let priced = order.price.and_then(|price| price.of(&self.usage));
        let usage = Usage {
            usd: priced.or(self.usage.usd),
            millis: self.started.elapsed().as_millis() as u64,
            ..self.usage
        };
        let mut charge = order.charge.clone();
        (charge.usage, charge.session) = (
            charge.usage.and(usage),
            self.session.clone().or(charge.session),
        );
        CallProgress {
            charge,
            activity: self.activity.clone(),
        }
    }

    /// Closes the output, and returns its end.
    pub fn finish(&mut self) -> String {
        last_lines(
            &self.output.take().map(Output::finish).unwrap_or_default(),
            40,
            4096,
        )
        .into()
    }
}

fn shortened(line: &str) -> String {
    match line.floor_char_boundary(LINE_BYTES) {
        end if end < line.len() => format!("{} …", &line[..end]),
        _ => line.into(),
    }
}
