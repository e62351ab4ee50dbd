//! A goal at a glance. This is the goal's JSON in the API and on the command line.

use std::collections::{BTreeMap, HashMap};
use std::iter::successors;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use gatework_core::board::RESOLVE;
use gatework_core::record::{
    Cause, Charge, DiffStat, GoalId, GoalRecord, GoalState, NodeName, NodeRecord, NodeState, Tally,
    Usage,
};
use gatework_core::text::shell_word;

/// Of a goal with more nodes, a person is only told how many are accepted.
const MAX_LISTED: usize = 200;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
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
    /// The accepted nodes that `abridged` has left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unlisted: Option<usize>,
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
    /// For a goal of which only the id can be read.
    pub fn blank(id: &GoalId) -> Self {
        Self {
            id: id.to_string(),
            branch: id.branch(),
            ..Self::default()
        }
    }

    pub fn new(
        goal: &GoalRecord,
        records: &BTreeMap<NodeName, NodeRecord>,
        charges: &[Charge],
        abridged: bool,
    ) -> Self {
        let placed = records
            .iter()
            .filter_map(|(name, node)| Some((node.position?, name, node)));
        let mut nodes = Vec::from_iter(placed);
        let count = nodes.len();
        if abridged && goal.status.state.has_commit() {
            nodes.retain(|(_, _, node)| {
                let is_flaky = node
                    .acceptance
                    .as_ref()
                    .is_some_and(|passed| passed.verdict.flaky);
                is_listed(count, node.status.state, is_flaky)
            });
        }
        nodes.sort_unstable_by_key(|(position, ..)| *position);

        let mut agents = BTreeMap::<&str, Usage>::new();
        let mut spent = HashMap::<&NodeName, Usage>::from_iter(
            nodes.iter().map(|(_, name, _)| (*name, Usage::default())),
        );
        let parents = HashMap::<_, _>::from_iter(
            records
                .iter()
                .filter_map(|(name, node)| Some((name, node.parent.as_ref()?))),
        );
        for charge in charges {
            let add = |sum: &mut Usage| *sum = *sum + charge.usage;
            add(agents.entry(&charge.agent).or_default());
            for name in successors(charge.node.as_ref(), |name| parents.get(name).copied()) {
                spent.get_mut(name).map(add);
            }
        }
        let verified = goal.verified_result();
        Self {
            id: goal.id.to_string(),
            state: goal.status.state,
            reason: goal.status.reason.clone(),
            cause: goal.status.cause,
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
            agents: agents
                .into_iter()
                .map(|(name, usage)| (name.into(), usage))
                .collect(),
            warnings: goal.broken.iter().cloned().collect(),
            unread: 0,
            last_event: 0,
            unlisted: Some(count - nodes.len()).filter(|unlisted| *unlisted > 0),
            nodes: nodes
                .into_iter()
                .map(|(_, name, node)| (name.as_str().into(), NodeSummary::new(node, spent[name])))
                .collect(),
        }
    }

    /// The nodes to show a person, and how many others there are.
    pub fn listed(&self) -> (Vec<(&String, &NodeSummary)>, usize) {
        let count = self.nodes.len() + self.unlisted.unwrap_or(0);
        let listed = self
            .nodes
            .iter()
            .filter(|(_, node)| is_listed(count, node.state, node.flaky));
        let listed = Vec::from_iter(listed);
        let others = count - listed.len();
        (listed, others)
    }

    pub fn millis(&self) -> Option<u64> {
        Some(self.ended?.saturating_sub(self.started))
    }
}

fn is_listed(count: usize, state: NodeState, is_flaky: bool) -> bool {
    count <= MAX_LISTED || state != NodeState::Accepted || is_flaky
}

impl NodeSummary {
    /// The command that settles its question.
    pub fn way_on(&self, goal: &str, name: &str) -> String {
        match &self.once {
            Some(key) => format!("{RESOLVE} {} done|again --goal {goal}", shell_word(key)),
            None => format!(
                "gatework board answer {} TEXT --goal {goal}",
                shell_word(name)
            ),
        }
    }

    fn new(node: &NodeRecord, usage: Usage) -> Self {
        let has_passed = matches!(node.status.state, NodeState::Accepted | NodeState::Stale)
            || node.is_paused_on_work();
        let acceptance = node.acceptance.as_ref().filter(|_| has_passed);
        Self {
            state: node.status.state,
            agent: node.agent.clone(),
            attempts: node.attempts,
            reason: node.status.reason.clone(),
            cause: node.status.cause,
            tests: acceptance.and_then(|acceptance| acceptance.verdict.tests),
            diff: acceptance
                .filter(|_| node.plan.is_none())
                .map(|acceptance| acceptance.stat),
            flaky: acceptance.is_some_and(|acceptance| acceptance.verdict.flaky),
            pending: node.pending.map(|patch| patch.to_string()),
            once: None,
            usage,
            parent: node.parent.as_ref().map(ToString::to_string),
            plan: node.plan.as_deref().map(Into::into),
        }
    }
}
