//! What a report says and in what order, apart from how text, Markdown or HTML show it.

mod gate;
mod goal;
mod node;

pub use gate::{check_line, failure_text, sandbox_line};

use super::Report;
use gatework_core::record::{GoalState, NodeState};

pub struct ReportDocument {
    /// What a reviewer needs to trust the goal, or not to.
    pub verdict: Section,
    /// What went wrong comes first.
    pub sections: Vec<Section>,
    /// Whether it is about a single node, and so has room for everything.
    pub is_of_one: bool,
}

pub struct Section {
    pub mark: Mark,
    pub title: String,
    /// Stands for the whole while that is folded away.
    pub gist: String,
    /// For a node's, its place in the plan, which `Row::position` refers to.
    pub position: Option<usize>,
    pub blocks: Vec<Block>,
}

pub enum Block {
    /// Rows of a label and a value.
    Facts(Vec<(&'static str, String)>),
    Nodes(Vec<TableRow>),
    Label(&'static str),
    Item(Mark, String),
    Code(String),
    Diff(String),
    /// Two columns, where there is room.
    Beside(Vec<Block>, Vec<Block>),
    /// Detail that is one click away.
    Fold(String, Vec<Block>),
}

impl Block {
    /// All of them, or else all but the folds and a label that has nothing more under it.
    pub fn shown(all: &[Self], has_folds: bool) -> impl Iterator<Item = &Self> {
        let is_folded = |at: usize| {
            matches!(
                all[at..],
                [Self::Fold(..), ..] | [Self::Label(_), Self::Fold(..), ..]
            )
        };
        (0..all.len())
            .filter(move |at| has_folds || !is_folded(*at))
            .map(|at| &all[at])
    }
}

pub struct TableRow {
    pub mark: Mark,
    pub position: usize,
    /// As `Row::TITLES` names them.
    pub cells: [String; 6],
}

impl TableRow {
    pub const TITLES: [&str; 6] = ["Node", "State", "Owner", "Attempts", "Cost", "Outcome"];
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Good,
    Bad,
    /// Needs a person, or can't be told.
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
        let nodes = report
            .nodes
            .iter()
            .map(|node| node::section(node, &report.goal));
        let mut sections = Vec::from_iter(nodes.chain(report.assembly.iter().map(goal::assembly)));
        sections.sort_by_key(|section| {
            (
                section.mark != Mark::Bad,
                !section.is_urgent(),
                section.is_urgent() && section.position.is_some(),
            )
        });
        sections.extend(
            goal::decisions(report)
                .into_iter()
                .chain(goal::redundancy(report)),
        );
        Self {
            verdict: goal::verdict(report),
            sections,
            is_of_one: report.nodes.len() == 1,
        }
    }
}

impl Section {
    fn plain(title: &str, blocks: Vec<Block>) -> Option<Self> {
        let (title, gist) = (title.into(), String::new());
        (!blocks.is_empty()).then_some(Self {
            mark: Mark::Plain,
            title,
            gist,
            position: None,
            blocks,
        })
    }

    /// Whether a person has to read it.
    pub fn is_urgent(&self) -> bool {
        self.mark.is_urgent()
    }
}

fn facts<const N: usize>(rows: [(&'static str, Option<String>); N]) -> Block {
    Block::Facts(
        rows.into_iter()
            .filter_map(|(label, value)| Some((label, value?)))
            .collect(),
    )
}

/// Nothing, where there are no blocks.
fn labelled(label: &'static str, blocks: impl IntoIterator<Item = Block>) -> Vec<Block> {
    let mut blocks = blocks.into_iter().peekable();
    blocks
        .peek()
        .map(|_| Block::Label(label))
        .into_iter()
        .chain(blocks)
        .collect()
}

/// The first few, joined.
fn some_of<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> Option<String> {
    const SHOWN: usize = 12;
    let mut items = items.into_iter();
    let shown = Vec::from_iter(
        items
            .by_ref()
            .take(SHOWN)
            .map(|item| item.as_ref().to_string()),
    );
    let more = Some(items.count())
        .filter(|more| *more > 0)
        .map(|more| format!(" and {more} more"));
    (!shown.is_empty()).then(|| shown.join(", ") + &more.unwrap_or_default())
}
