//! A goal at a glance. This is the goal's JSON in the API and on the command line.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::board::RESOLVE;
use crate::pipeline::shell_word;
use crate::record::{
    Cause, Charge, DiffStat, GoalRecord, GoalState, NodeName, NodeRecord, NodeState, Tally, Usage,
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Goal)]
pub struct Summary {
    pub id: String,
    pub state: GoalState,
    /// One sentence on why it isn't accepted.
    pub reason: Option<String>,
    pub cause: Option<Cause>,
    pub branch: String,
    /// The verified commit, while the goal is accepted, stale or landed.
    pub commit: Option<String>,
    pub pipeline: String,
    /// The branch or other ref that the base follows. Null for a fixed commit.
    pub base: Option<String>,
    /// The commit that the last run began with.
    pub base_commit: String,
    pub after: Option<String>,
    pub watch: bool,
    /// When the last run began and ended, in milliseconds since the Unix epoch.
    pub started: u64,
    pub ended: Option<u64>,
    pub tally: Tally,
    /// Of all its runs, with its reviewers.
    pub usage: Usage,
    /// The same, for each agent.
    pub agents: BTreeMap<String, Usage>,
    pub warnings: Vec<String>,
    /// Messages on the board that wait for a person.
    #[serde(default)]
    pub unread: usize,
    /// Events after this one may be newer than what is said here.
    pub last_event: i64,
    /// In the plan's order.
    pub nodes: IndexMap<String, NodeSummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Node)]
pub struct NodeSummary {
    pub state: NodeState,
    pub agent: String,
    /// Attempts that have ended, over all runs.
    pub attempts: u32,
    pub reason: Option<String>,
    pub cause: Option<Cause>,
    /// Tests that passed its gate, where a check has a JUnit report.
    pub tests: Option<usize>,
    pub diff: Option<DiffStat>,
    /// Its gate passed only after failing on the same files.
    pub flaky: bool,
    /// Identifies the change or the plan that waits for approval.
    pub pending: Option<String>,
    /// The key of the `once` whose outcome a person must say.
    pub once: Option<String>,
    /// With that of its reviewers and its children.
    pub usage: Usage,
    /// The node whose plan has this one.
    pub parent: Option<String>,
    /// The YAML of the plan that it delegated.
    pub plan: Option<String>,
}

impl Summary {
    pub fn new(
        goal: &GoalRecord,
        records: &BTreeMap<NodeName, NodeRecord>,
        charges: &[Charge],
    ) -> Self {
        let (mut agents, mut spent) =
            (BTreeMap::<String, Usage>::new(), BTreeMap::<&NodeName, Usage>::new());
        for charge in charges {
            let lineage = std::iter::successors(charge.node.as_ref(), |name| {
                records.get(name)?.parent.as_ref()
            });
            let add = |sum: &mut Usage| *sum = *sum + charge.usage;
            add(agents.entry(charge.agent.clone()).or_default());
            lineage.for_each(|name| add(spent.entry(name).or_default()));
        }
        let mut nodes = Vec::from_iter(records.iter().filter(|(_, node)| node.position.is_some()));
        nodes.sort_by_key(|(_, node)| node.position);
        let verified = goal.verified.as_ref().filter(|_| goal.standing.state.has_commit());
        Self {
            id: goal.id.to_string(),
            state: goal.standing.state,
            reason: goal.standing.reason.clone(),
            cause: goal.standing.cause,
            branch: goal.id.branch(),
            commit: verified.map(|verified| verified.commit.to_string()),
            pipeline: goal.origin.pipeline.clone(),
            base: goal.origin.base_name().map(Into::into),
            base_commit: goal.base.commit.to_string(),
            after: goal.origin.after.as_ref().map(ToString::to_string),
            watch: goal.origin.watch,
            started: goal.started,
            ended: goal.ended,
            tally: goal.tally,
            usage: charges.iter().sum(),
            agents,
            warnings: goal.broken.iter().cloned().collect(),
            unread: 0,
            last_event: 0,
            nodes: nodes
                .into_iter()
                .map(|(name, node)| {
                    (
                        name.to_string(),
                        NodeSummary::new(node, spent.get(name).copied().unwrap_or_default()),
                    )
                })
                .collect(),
        }
    }

    pub fn millis(&self) -> Option<u64> {
        Some(self.ended?.saturating_sub(self.started))
    }
}

impl NodeSummary {
    /// The command that settles its question.
    pub fn way_on(&self, goal: &str, name: &str) -> String {
        match &self.once {
            Some(key) => format!("{RESOLVE} {} done|again --goal {goal}", shell_word(key)),
            None => format!("gatework board answer {} TEXT --goal {goal}", shell_word(name)),
        }
    }

    fn new(node: &NodeRecord, usage: Usage) -> Self {
        let has_passed = matches!(node.standing.state, NodeState::Accepted | NodeState::Stale)
            || node.is_paused_on_work();
        let acceptance = node.acceptance.as_ref().filter(|_| has_passed);
        Self {
            state: node.standing.state,
            agent: node.agent.clone(),
            attempts: node.attempts,
            reason: node.standing.reason.clone(),
            cause: node.standing.cause,
            tests: acceptance.and_then(|acceptance| acceptance.verdict.tests),
            diff: acceptance.filter(|_| node.plan.is_none()).map(|acceptance| acceptance.stat),
            flaky: acceptance.is_some_and(|acceptance| acceptance.verdict.flaky),
            pending: node.pending.map(|patch| patch.to_string()),
            once: None,
            usage,
            parent: node.parent.as_ref().map(ToString::to_string),
            plan: node.plan.as_deref().map(Into::into),
        }
    }
}
