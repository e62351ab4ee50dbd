//! Decides what a report says and in what order. It knows nothing of text, Markdown or HTML.

mod gate;
mod goal;
mod node;
mod proof;

pub use gate::{check_line, failure_text, sandbox_line};
pub use goal::open_risks;

use super::Report;
use gatework_core::record::{GoalState, NodeState};

pub struct ReportDocument {
    /// This section has what a reviewer needs to decide whether to trust the goal.
    pub verdict: Section,
    /// The sections about what went wrong come first.
    pub sections: Vec<Section>,
    /// A report of a single node has room for everything, so nothing in it is left out.
    pub is_of_one_node: bool,
}

pub struct Section {
    pub mark: Mark,
    pub title: String,
    /// This line stands for the section while it is folded away.
    pub gist: String,
    /// In a node's section, this is the node's place in the plan, as in `TableRow::position`.
    pub position: Option<usize>,
    pub blocks: Vec<Block>,
}

pub enum Block {
    /// Each row has a label and a value.
    Facts(Vec<(&'static str, String)>),
    Nodes(Vec<TableRow>),
    Label(&'static str),
    Item(Mark, String),
    Code(String),
    Diff(String),
    /// These two lists are shown side by side if there is room.
    Beside(Vec<Block>, Vec<Block>),
    /// This is a title with details that are one click away.
    Fold(String, Vec<Block>),
}

impl Block {
    /// Lists the blocks to show. Without folds, a label that stands right before a fold goes too.
    pub fn shown(blocks: &[Self], with_folds: bool) -> impl Iterator<Item = &Self> {
        let is_folded = |index: usize| {
            matches!(
                blocks[index..],
                [Self::Fold(..), ..] | [Self::Label(_), Self::Fold(..), ..]
            )
        };
        (0..blocks.len())
            .filter(move |index| with_folds || !is_folded(*index))
            .map(|index| &blocks[index])
    }
}

pub struct TableRow {
    pub mark: Mark,
    pub position: usize,
    /// `TableRow::TITLES` names the cells.
    pub cells: [String; 6],
}

impl TableRow {
    pub const TITLES: [&str; 6] = ["Node", "State", "Owner", "Attempts", "Cost", "Outcome"];
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Good,
    Bad,
    /// A person is needed, or the outcome is unknown.
    Alert,
    Busy,
    Plain,
}

impl Mark {
    pub fn symbol(self) -> char {
        match self {
            Self::Good => '✓',
            Self::Bad => '✗',
            Self::Alert => '!',
            Self::Busy => '▸',
            Self::Plain => '·',
        }
    }

    /// Returns whether a person has to read what has this mark.
    pub fn is_urgent(self) -> bool {
        matches!(self, Self::Bad | Self::Alert)
    }

    pub fn of_node(state: NodeState) -> Self {
        match state {
            NodeState::Accepted => Self::Good,
            NodeState::Rejected => Self::Bad,
            NodeState::Paused | NodeState::Stale | NodeState::Error => Self::Alert,
            NodeState::Running | NodeState::Verifying => Self::Busy,
            NodeState::Waiting | NodeState::Blocked | NodeState::Cancelled => Self::Plain,
        }
    }

    pub fn of_goal(state: GoalState) -> Self {
        match state {
            GoalState::Accepted | GoalState::Landed => Self::Good,
            GoalState::Rejected => Self::Bad,
            GoalState::Paused | GoalState::Stale | GoalState::Error => Self::Alert,
            GoalState::Running => Self::Busy,
            GoalState::Cancelled => Self::Plain,
        }
    }
}

impl ReportDocument {
    pub fn new(report: &Report) -> Self {
        let mut sections = Vec::new();
        for node in &report.nodes {
            sections.push(node::section(node, &report.goal));
        }
        sections.extend(report.assembly.as_ref().map(goal::assembly));
        sections.extend(goal::left_out(report));
        // Failures come first, and then alerts. Within each, the assembly comes before the nodes.
        sections.sort_by_key(|section| match section.mark {
            Mark::Bad => (0, section.position.is_some()),
            Mark::Alert => (1, section.position.is_some()),
            _ => (2, false),
        });
        sections.extend(goal::decisions(report));
        sections.extend(goal::redundancy(report));
        Self {
            verdict: goal::verdict(report),
            sections,
            is_of_one_node: report.nodes.len() == 1,
        }
    }

    /// Returns whether a section is shown without a click.
    pub fn is_unfolded(&self, section: &Section) -> bool {
        section.mark.is_urgent() || self.is_of_one_node
    }
}

impl Section {
    /// Makes a section that needs nobody's attention. Returns None if there are no blocks.
    fn plain(title: &str, blocks: Vec<Block>) -> Option<Self> {
        if blocks.is_empty() {
            return None;
        }
        Some(Self {
            mark: Mark::Plain,
            title: title.into(),
            gist: String::new(),
            position: None,
            blocks,
        })
    }
}

/// Splits a line at its backticks, so that every second part is code. A line whose backticks don't
/// pair up safely stays whole.
pub fn code_spans(line: &str) -> Vec<&str> {
    let parts: Vec<_> = line.split('`').collect();
    let are_paired = parts.len() % 2 == 1 && !line.contains("``");
    let mut code = parts.iter().skip(1).step_by(2);
    let is_safe = code.all(|code| !code.contains(['|', '\n']));
    if are_paired && is_safe {
        parts
    } else {
        vec![line]
    }
}

/// Makes a block of the rows that have a value.
fn facts<const N: usize>(rows: [(&'static str, Option<String>); N]) -> Block {
    let known = rows
        .into_iter()
        .filter_map(|(label, value)| Some((label, value?)));
    Block::Facts(known.collect())
}

/// Puts a label before the blocks, if there are any.
fn labelled(label: &'static str, blocks: impl IntoIterator<Item = Block>) -> Vec<Block> {
    let mut blocks = Vec::from_iter(blocks);
    if !blocks.is_empty() {
        blocks.insert(0, Block::Label(label));
    }
    blocks
}

/// Makes a labelled list whose items all have the same mark. It is empty if there are no lines.
fn list(label: &'static str, mark: Mark, lines: impl IntoIterator<Item = String>) -> Vec<Block> {
    labelled(label, lines.into_iter().map(|line| Block::Item(mark, line)))
}

/// Joins the first few items, and counts the rest. Returns None if there are no items.
pub(super) fn first_few<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> Option<String> {
    const SHOWN: usize = 12;
    let mut items = items.into_iter();
    let mut text = items.next()?.as_ref().to_string();
    for item in items.by_ref().take(SHOWN - 1) {
        text += &format!(", {}", item.as_ref());
    }
    let more = items.count();
    if more > 0 {
        text += &format!(" and {more} more");
    }
    Some(text)
}

/// Lists the tests that a node's proof misses, and the results of its checks.
pub fn findings_of(node: &super::NodeReport) -> Vec<Block> {
    let mut blocks = proof::misses(&node.unproven);
    blocks.extend(gate::results(node.gate.as_ref(), &node.reviews));
    blocks
}
