//! Progress while a goal runs: a live display on a terminal, and plain lines elsewhere.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::Duration;

use console::{Alignment, measure_text_width, pad_str, truncate_str};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::Out;
use gatework_core::record::{Cause, GoalEvent, GoalEventKind, GoalState, NodeState};
use gatework_core::text::{clean_line, shell_word};
use gatework_daemon::report::text::{Mark, paint, symbol};
use gatework_daemon::report::{Summary, cost};

/// The most nodes that get a live line at once.
const MAX_LIVE: usize = 16;

pub struct ProgressDisplay<'a> {
    out: &'a Out,
    goal: String,
    width: usize,
    states: HashMap<String, NodeState>,
    /// What was last said of each node's failure, and of the goal under the empty name.
    said: HashMap<String, String>,
    live: Option<Live>,
    has_printed: bool,
}

struct Live {
    all: MultiProgress,
    total: ProgressBar,
    nodes: HashMap<String, ProgressBar>,
}

impl<'a> ProgressDisplay<'a> {
    pub fn new(out: &'a Out, goal: &Summary) -> Self {
        let is_live = std::io::stderr().is_terminal()
            && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        let live = is_live.then(|| {
            let all = MultiProgress::new();
            Live {
                total: all.add(spinner("{elapsed:>4} {wide_msg}")),
                all,
                nodes: HashMap::new(),
            }
        });
        Self {
            out,
            goal: goal.id.clone(),
            width: goal
                .nodes
                .keys()
                .map(|name| measure_text_width(name))
                .max()
                .unwrap_or(0)
                .min(40),
            states: HashMap::new(),
            said: HashMap::new(),
            live,
            has_printed: false,
        }
    }

    /// Catches the live display up with what happened before it began.
    pub fn goal(&mut self, goal: &Summary) {
        for (name, node) in &goal.nodes {
            if !self.states.contains_key(name) {
                self.track(
                    name,
                    node.state,
                    node.attempts + u32::from(node.state == NodeState::Running),
                );
            }
        }
        let paused = goal
            .nodes
            .iter()
            .find(|(_, node)| node.state == NodeState::Paused)
            .filter(|_| goal.state == GoalState::Paused);
        let hint = paused.map(|(name, node)| match node.cause {
            Some(Cause::Question) => format!("waiting for: {}", node.way_on(&goal.id, name)),
            _ => format!(
                "waiting for: gatework approve {} {}",
                goal.id,
                shell_word(name)
            ),
        });
        self.show_total(hint.or(goal.reason.clone()));
    }

    pub fn news(&mut self, news: &GoalEvent) {
        let state = news
            .state
            .as_ref()
            .and_then(|state| serde_json::from_value(state.as_str().into()).ok());
        match (news.kind, &news.node, state) {
            (GoalEventKind::Node, Some(name), Some(state)) => self.node(name, state, news),
            (GoalEventKind::Activity, name, _) => {
                self.activity(name.as_deref().unwrap_or("assembly"), news)
            }
            (GoalEventKind::Note, ..) => {
                self.line(clean_line(news.reason.as_deref().unwrap_or_default()))
            }
            (GoalEventKind::Goal, ..)
                if news.state.as_deref() == Some(GoalState::Running.name()) =>
            {
                if let Some(reason) = news
                    .reason
                    .as_ref()
                    .filter(|reason| self.is_new("", reason))
                {
                    self.line(format!(
                        "{} {}",
                        symbol(Mark::Plain, self.out.colour_aside),
                        clean_line(reason)
                    ));
                }
            }
            _ => {}
        }
        self.show_total(None);
    }

    fn node(&mut self, name: &str, state: NodeState, news: &GoalEvent) {
        let attempt = news.attempt.unwrap_or(0);
        self.track(name, state, attempt);
        // A node that is about to try again carries the failure of its last try as its reason.
        let is_retry = matches!(state, NodeState::Running | NodeState::Waiting)
            && !matches!(
                news.cause,
                None | Some(Cause::Lock | Cause::Upstream | Cause::Budget)
            );
        let failed = attempt - u32::from(state == NodeState::Running && attempt > 0);
        if let Some(reason) = news
            .reason
            .as_ref()
            .filter(|reason| is_retry && self.is_new(name, &format!("{failed} {reason}")))
        {
            self.line(self.row(Mark::Bad, name, "failed", reason));
        }
        let detail = match state {
            NodeState::Running => format!("attempt {attempt}"),
            _ if is_retry => return,
            NodeState::Waiting if !matches!(news.cause, Some(Cause::Lock | Cause::Budget)) => {
                return;
            }
            _ => news.reason.clone().unwrap_or_default(),
        };
        let is_passing = matches!(
            state,
            NodeState::Running | NodeState::Verifying | NodeState::Waiting
        );
        if self.live.is_none() || !is_passing {
            self.line(self.row(Mark::of_node(state), name, state.name(), &detail));
        }
    }

    fn activity(&mut self, name: &str, news: &GoalEvent) {
        let doing = news.reason.as_deref().unwrap_or_default();
        let state = self.states.get(name).map_or("", |state| state.name());
        let Some(live) = &self.live else {
            if self.is_new(&format!("{name}\n"), doing) {
                self.line(self.row(Mark::Plain, name, "", doing));
            }
            return;
        };
        let spent = news
            .usage
            .as_ref()
            .and_then(cost)
            .map(|cost| format!(", {cost}"))
            .unwrap_or_default();
        let row = self.row(
            Mark::Busy,
            name,
            state,
            &format!("attempt {}{spent}: {doing}", news.attempt.unwrap_or(0)),
        );
        let room = usize::from(console::Term::stderr().size().1).saturating_sub(10);
        live.nodes
            .get(name)
            .into_iter()
            .for_each(|bar| bar.set_message(truncate_str(&row, room, "…").into_owned()));
    }

    fn is_new(&mut self, about: &str, text: &str) -> bool {
        self.said.insert(about.into(), text.into()).as_deref() != Some(text)
    }

    fn row(&self, mark: Mark, name: &str, word: &str, detail: &str) -> String {
        let (colour, name) = (self.out.colour_aside, clean_line(name));
        let (name, word) = (
            pad_str(&name, self.width, Alignment::Left, None),
            paint(mark, &format!("{word:<9}"), colour),
        );
        format!(
            "{} {name}  {word}  {}",
            symbol(mark, colour),
            clean_line(detail)
        )
        .trim_end()
        .into()
    }

    fn track(&mut self, name: &str, state: NodeState, attempt: u32) {
        self.states.insert(name.into(), state);
        // Delegation adds nodes.
        self.width = self.width.max(measure_text_width(name).min(40));
        let row = self.row(
            Mark::Busy,
            name,
            state.name(),
            &if attempt > 0 {
                format!("attempt {attempt}")
            } else {
                String::new()
            },
        );
        let Some(live) = &mut self.live else { return };
        if !matches!(state, NodeState::Running | NodeState::Verifying) {
            return live
                .nodes
                .remove(name)
                .into_iter()
                .for_each(|bar| bar.finish_and_clear());
        }
        if live.nodes.len() < MAX_LIVE || live.nodes.contains_key(name) {
            let bar = live.nodes.entry(name.into());
            let bar = bar.or_insert_with(|| {
                live.all
                    .insert_before(&live.total, spinner("{msg}  {spinner} {elapsed}"))
            });
            bar.set_message(row);
        }
    }

    fn show_total(&self, note: Option<String>) {
        let Some(live) = &self.live else { return };
        let accepted = self
            .states
            .values()
            .filter(|state| **state == NodeState::Accepted)
            .count();
        let note = note.map_or("Ctrl-C detaches".into(), |note| clean_line(&note));
        live.total.set_message(format!(
            "{}: {accepted} of {} accepted · {note}",
            self.goal,
            self.states.len()
        ));
    }

    pub fn line(&mut self, line: String) {
        self.has_printed = true;
        match &self.live {
            Some(live) => live.all.suspend(|| self.out.aside(&line)),
            None => self.out.aside(&line),
        }
    }
}

impl Drop for ProgressDisplay<'_> {
    fn drop(&mut self) {
        if let Some(live) = &self.live {
            live.nodes
                .values()
                .chain([&live.total])
                .for_each(ProgressBar::finish_and_clear);
        }
        if self.has_printed {
            self.out.aside("");
        }
    }
}

fn spinner(template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = ProgressBar::hidden().with_style(style);
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}
