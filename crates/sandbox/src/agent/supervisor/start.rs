//! Starts the agent's program, and the threads that read its output.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::time::Instant;

use anyhow::{Context, Result};
use gatework_core::pipeline::Adapter;
use gatework_core::sync::lock;
use gatework_platform::inheritance;
use rustix::process::Pid;
use serde_json::Value;

use super::Supervisor;
use crate::agent::ExchangeFile;
use crate::agent::adapter::{Listener, acp};
use crate::agent::monitor::Shared;
use crate::confinement::PROXY_SETTINGS_VARIABLE;

/// A longer event is skipped.
const MAX_EVENT_BYTES: u64 = 32 << 20;

/// Each thread that reads the program's output holds a clone of this, and sends nothing. So the
/// channel closes once all the output has been read.
type ReaderGuard = mpsc::Sender<()>;

impl Supervisor<'_> {
    pub(super) fn start_agent(&self, guard: ReaderGuard) -> Result<Pid> {
        let argv = &self.order.argv;
        let (program, arguments) = argv.split_first().context("there is no command")?;
        let (text_reader, text_writer) = std::io::pipe()?;
        let brief_path = self.folder.exchange_file(ExchangeFile::Brief);
        let mut brief_file = File::open(brief_path).context("the brief is gone")?;
        let mut brief = String::new();

        let mut command = Command::new(program);
        // The brief comes as a file and not a pipe, so an agent that never reads it blocks nobody.
        match self.order.adapter {
            Adapter::Script => command.stdin(brief_file).stdout(text_writer.try_clone()?),
            Adapter::Claude | Adapter::Codex => command.stdin(brief_file).stdout(Stdio::piped()),
            Adapter::Acp => {
                brief_file.read_to_string(&mut brief)?;
                command.stdin(Stdio::piped()).stdout(Stdio::piped())
            }
        };
        // The agent is asked to end by a signal, which whoever started the daemon may have ignored.
        inheritance::reset_signals(&mut command);
        let mut agent = command
            .args(arguments)
            .env_remove(PROXY_SETTINGS_VARIABLE)
            .current_dir(self.folder.workspace())
            .process_group(0)
            .stderr(text_writer)
            .spawn()
            .with_context(|| format!("can't start the agent program `{program}`"))?;

        let monitor = self.monitor.clone();
        spawn_reader(guard.clone(), move || copy_text(text_reader, &monitor));
        match (agent.stdin.take(), agent.stdout.take()) {
            (Some(input), Some(output)) => self.start_conversation(brief, input, output, guard),
            (None, Some(events)) => {
                let monitor = self.monitor.clone();
                let listener = self.listener.clone();
                spawn_reader(guard, move || read_events(events, &listener, &monitor));
            }
            (_, None) => {}
        }
        Ok(Pid::from_child(&agent))
    }

    fn start_conversation(
        &self,
        brief: String,
        input: ChildStdin,
        output: ChildStdout,
        guard: ReaderGuard,
    ) {
        let conversation = acp::Conversation {
            brief,
            workspace: self.folder.workspace(),
            model: self.order.model.clone(),
            mcp: self.order.mcp.clone(),
            monitor: self.monitor.clone(),
            stop: self.end_turn.clone(),
        };
        spawn_reader(guard, move || {
            let _ = conversation.run(input, output);
        });
    }
}

fn spawn_reader(guard: ReaderGuard, read: impl FnOnce() + Send + 'static) {
    std::thread::spawn(move || {
        read();
        drop(guard);
    });
}

fn copy_text(mut text: impl Read, monitor: &Shared) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(read @ 1..) = text.read(&mut buffer) {
        monitor.lock().print(&buffer[..read]);
    }
}

/// Gives the listener each line that is a JSON object. Any other line is ordinary output, and need
/// not be UTF-8.
fn read_events(events: impl Read, listener: &Mutex<Option<Box<dyn Listener>>>, monitor: &Shared) {
    let mut events = BufReader::new(events);
    let mut line = Vec::new();
    loop {
        line.clear();
        let mut limited = events.by_ref().take(MAX_EVENT_BYTES);
        let Ok(length @ 1..) = limited.read_until(b'\n', &mut line) else {
            return;
        };
        if let Ok(event @ Value::Object(_)) = serde_json::from_slice(&line)
            && let Some(listener) = lock(listener).as_mut()
        {
            let mut monitor = monitor.lock();
            monitor.heard = Instant::now();
            listener.on_event(&event, &mut monitor);
        } else if length as u64 == MAX_EVENT_BYTES {
            let _ = events.skip_until(b'\n');
        } else {
            monitor.lock().print(&line);
        }
    }
}
