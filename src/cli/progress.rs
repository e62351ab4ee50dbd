//! Shows a running goal's progress on standard error: as a live display on a terminal, and as
//! plain lines elsewhere.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::Duration;

use console::{Alignment, measure_text_width, pad_str, truncate_str};
use gatework_core::record::{Cause, GoalEventKind, GoalState, NodeState};
use gatework_core::text::{clean_line, shell_word};
use gatework_daemon::report::text::{Mark, paint, symbol};
use gatework_daemon::report::{Summary, cost};
use gatework_daemon::wire::GoalEvent;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::Printer;

/// At most this many nodes have a live line at once.
const MAX_LIVE_LINES: usize = 16;
const MAX_NAME_WIDTH: usize = 40;
/// A live line leaves this many columns for its spinner and its clock.
const SPINNER_WIDTH: usize = 10;

pub struct ProgressDisplay<'a> {
    printer: &'a Printer,
    goal: String,
    name_width: usize,
    states: HashMap<String, NodeState>,
    /// The last text that was printed on each topic, which keeps it from being printed twice.
    last_printed: HashMap<ProgressTopic, String>,
    live: Option<LiveLines>,
    has_printed: bool,
}

#[derive(PartialEq, Eq, Hash)]
enum ProgressTopic {
    Goal,
    NodeFailure(String),
    NodeActivity(String),
}

impl<'a> ProgressDisplay<'a> {
    pub fn new(printer: &'a Printer, goal: &Summary) -> Self {
        let is_live = std::io::stderr().is_terminal()
            && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        let widths = goal.nodes.keys().map(|name| name_width(name));
        Self {
            printer,
            goal: goal.id.clone(),
            name_width: widths.max().unwrap_or(0),
            states: HashMap::new(),
            last_printed: HashMap::new(),
            live: is_live.then(LiveLines::new),
            has_printed: false,
        }
    }

    /// Brings the live display up to date with what happened before it began.
    pub fn show_summary(&mut self, goal: &Summary) {
        for (name, node) in &goal.nodes {
            if self.states.contains_key(name) {
                continue;
            }
            // The summary counts only the attempts that have ended.
            let attempt = match node.state {
                NodeState::Running => node.attempts + 1,
                _ => node.attempts,
            };
            self.set_state(name, node.state, attempt);
        }
        self.show_total(awaited_command(goal).or(goal.reason.clone()));
    }

    pub fn show_event(&mut self, event: &GoalEvent) {
        match event.kind {
            GoalEventKind::Node => self.show_node_event(event),
            GoalEventKind::Activity => self.show_activity(event),
            GoalEventKind::Goal => self.show_goal_event(event),
            GoalEventKind::Note => {
                self.print_line(&clean_line(event.reason.as_deref().unwrap_or_default()));
            }
        }
        self.show_total(None);
    }

    /// Prints a line that stays, above the live lines.
    pub fn print_line(&mut self, line: &str) {
        self.has_printed = true;
        match &self.live {
            Some(live) => live.all.suspend(|| self.printer.message(line)),
            None => self.printer.message(line),
        }
    }

    fn show_goal_event(&mut self, event: &GoalEvent) {
        if event.state.as_deref() == Some(GoalState::Running.name())
            && let Some(reason) = &event.reason
            && self.record_if_new(ProgressTopic::Goal, reason)
        {
            let symbol = symbol(Mark::Plain, self.printer.stderr_colour);
            self.print_line(&format!("{symbol} {}", clean_line(reason)));
        }
    }

    fn show_node_event(&mut self, event: &GoalEvent) {
        let Some(name) = &event.node else {
            return;
        };
        let Some(state) = node_state(event) else {
            return;
        };
        let attempt = event.attempt.unwrap_or(0);
        self.set_state(name, state, attempt);

        // A node that is about to try again has the failure of its last try as its reason.
        let is_retry = matches!(state, NodeState::Running | NodeState::Waiting)
            && !matches!(
                event.cause,
                None | Some(Cause::Lock | Cause::Upstream | Cause::Budget)
            );
        if is_retry && let Some(reason) = &event.reason {
            let failed_attempt = match state {
                NodeState::Running => attempt.saturating_sub(1),
                _ => attempt,
            };
            self.show_failure(name, failed_attempt, reason);
        }

        let is_held_back = matches!(event.cause, Some(Cause::Lock | Cause::Budget));
        let detail = match state {
            NodeState::Running => format!("attempt {attempt}"),
            NodeState::Waiting if !is_held_back => return,
            _ => event.reason.clone().unwrap_or_default(),
        };
        let is_temporary = matches!(
            state,
            NodeState::Running | NodeState::Verifying | NodeState::Waiting
        );
        if self.live.is_none() || !is_temporary {
            self.print_line(&self.row(Mark::of_node(state), name, state.name(), &detail));
        }
    }

    fn show_failure(&mut self, name: &str, attempt: u32, reason: &str) {
        let topic = ProgressTopic::NodeFailure(name.into());
        if self.record_if_new(topic, &format!("{attempt} {reason}")) {
            self.print_line(&self.row(Mark::Bad, name, "failed", reason));
        }
    }

    fn show_activity(&mut self, event: &GoalEvent) {
        let name = event.node.as_deref().unwrap_or("assembly");
        let activity = event.reason.as_deref().unwrap_or_default();
        let Some(live) = &self.live else {
            if self.record_if_new(ProgressTopic::NodeActivity(name.into()), activity) {
                self.print_line(&self.row(Mark::Plain, name, "", activity));
            }
            return;
        };
        let Some(line) = live.nodes.get(name) else {
            return;
        };
        let attempt = event.attempt.unwrap_or(0);
        let detail = match event.usage.as_ref().and_then(cost) {
            Some(cost) => format!("attempt {attempt}, {cost}: {activity}"),
            None => format!("attempt {attempt}: {activity}"),
        };
        let state = self.states.get(name).map_or("", |state| state.name());
        let row = self.row(Mark::Busy, name, state, &detail);
        let (_, columns) = console::Term::stderr().size();
        let width = usize::from(columns).saturating_sub(SPINNER_WIDTH);
        line.set_message(truncate_str(&row, width, "…").into_owned());
    }

    /// Records the text as the last on its topic. Returns false if it already was.
    fn record_if_new(&mut self, topic: ProgressTopic, text: &str) -> bool {
        let previous = self.last_printed.insert(topic, text.into());
        previous.as_deref() != Some(text)
    }

    fn set_state(&mut self, name: &str, state: NodeState, attempt: u32) {
        self.states.insert(name.into(), state);
        // Delegation adds nodes, whose names may be longer.
        self.name_width = self.name_width.max(name_width(name));

        let detail = match attempt {
            0 => String::new(),
            _ => format!("attempt {attempt}"),
        };
        let row = self.row(Mark::Busy, name, state.name(), &detail);
        let Some(live) = &mut self.live else {
            return;
        };
        match state {
            NodeState::Running | NodeState::Verifying => live.set_node(name, row),
            _ => live.remove_node(name),
        }
    }

    fn show_total(&self, note: Option<String>) {
        let Some(live) = &self.live else {
            return;
        };
        let states = self.states.values();
        let accepted = states.filter(|state| **state == NodeState::Accepted);
        let note = note.map_or("Ctrl-C detaches".into(), |note| clean_line(&note));
        live.total.set_message(format!(
            "{}: {} of {} accepted · {note}",
            self.goal,
            accepted.count(),
            self.states.len()
        ));
    }

    fn row(&self, mark: Mark, name: &str, state: &str, detail: &str) -> String {
        let colour = self.printer.stderr_colour;
        let row = format!(
            "{} {}  {}  {}",
            symbol(mark, colour),
            pad_str(&clean_line(name), self.name_width, Alignment::Left, None),
            paint(mark, &format!("{state:<9}"), colour),
            clean_line(detail)
        );
        row.trim_end().into()
    }
}

impl Drop for ProgressDisplay<'_> {
    fn drop(&mut self) {
        if let Some(live) = &self.live {
            live.clear();
        }
        if self.has_printed {
            self.printer.message("");
        }
    }
}

/// The lines that are redrawn in place: one for each busy node, and below them the goal's total.
struct LiveLines {
    all: MultiProgress,
    nodes: HashMap<String, ProgressBar>,
    total: ProgressBar,
}

impl LiveLines {
    fn new() -> Self {
        let all = MultiProgress::new();
        Self {
            nodes: HashMap::new(),
            total: all.add(spinner("{elapsed:>4} {wide_msg}")),
            all,
        }
    }

    fn set_node(&mut self, name: &str, row: String) {
        if self.nodes.len() >= MAX_LIVE_LINES && !self.nodes.contains_key(name) {
            return;
        }
        let line = self.nodes.entry(name.into()).or_insert_with(|| {
            let line = spinner("{msg}  {spinner} {elapsed}");
            self.all.insert_before(&self.total, line)
        });
        line.set_message(row);
    }

    fn remove_node(&mut self, name: &str) {
        if let Some(line) = self.nodes.remove(name) {
            line.finish_and_clear();
        }
    }

    fn clear(&self) {
        for line in self.nodes.values() {
            line.finish_and_clear();
        }
        self.total.finish_and_clear();
    }
}

fn spinner(template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = ProgressBar::hidden().with_style(style);
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

/// Names the command that a paused goal is waiting for.
fn awaited_command(goal: &Summary) -> Option<String> {
    if goal.state != GoalState::Paused {
        return None;
    }
    let mut nodes = goal.nodes.iter();
    let (name, node) = nodes.find(|(_, node)| node.state == NodeState::Paused)?;
    let command = match node.cause {
        Some(Cause::Question) => node.answer_command(&goal.id, name),
        _ => format!("gatework approve {} {}", goal.id, shell_word(name)),
    };
    Some(format!("waiting for: {command}"))
}

fn node_state(event: &GoalEvent) -> Option<NodeState> {
    serde_json::from_value(event.state.as_deref()?.into()).ok()
}

fn name_width(name: &str) -> usize {
    measure_text_width(name).min(MAX_NAME_WIDTH)
}
