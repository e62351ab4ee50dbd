//! Sums up a goal at a glance. This is the goal's JSON in the API and on the command line.

use std::collections::{BTreeMap, HashMap};
use std::iter::successors;

use gatework_core::board::RESOLVE_COMMAND;
use gatework_core::record::{
    self, Acceptance, Cause, Charge, Fault, GoalId, GoalRecord, GoalState, NodeName, NodeRecord,
    NodeState, Origin,
};
use gatework_core::text::shell_word;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::risks::{exit_code_risk, risk_lines, risks_of};
use crate::wire::{
    ApprovingReview, DiffStat, Issue, PlaceInQueue, Proof, PullRequest, Tally, Usage,
};

/// If a goal has more nodes than this, its accepted nodes are counted instead of listed.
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
    /// That ref is no local branch, so `land` can't move it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub remote_base: bool,
    /// The commit that the last run began with.
    pub base_commit: String,
    pub after: Option<String>,
    pub watch: bool,
    /// Only a goal of `verify` has this: the git tree that it judges. Its `branch` is where that came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verifies: Option<String>,
    /// It waits in the landing queue of its base.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<PlaceInQueue>,
    /// Why the landing queue left it out, until it runs again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_out: Option<String>,
    /// If it landed through the queue: the commit, with the goals beside it, on which its contracts passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landed_in: Option<String>,
    /// Who last committed on its branch, while such commits are part of its work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edited_by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issue: Option<Issue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approving_review: Option<ApprovingReview>,
    /// When the last run began and ended, in milliseconds since the Unix epoch.
    pub started: u64,
    pub ended: Option<u64>,
    pub tally: Tally,
    /// Of all its runs, with its reviewers.
    pub usage: Usage,
    /// The same, for each agent.
    pub agents: BTreeMap<String, Usage>,
    pub warnings: Vec<String>,
    /// What the work that has passed is not known to do, each after the names of its nodes.
    #[serde(default)]
    pub risks: Vec<String>,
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
    /// Tests that passed its gate, where a check gave results by test.
    pub tests: Option<usize>,
    /// What its tests prove, once its gate has passed. Null if no check gave results by test.
    #[serde(default)]
    pub proof: Option<Box<Proof>>,
    /// Where a rule of the proof could not be applied, and what else a reviewer should know.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub risks: Vec<String>,
    /// Only tests failed its gate that fail without its work too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub old_failures: bool,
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
    /// Makes the summary of a goal of which only the id can be read.
    pub fn blank(id: &GoalId) -> Self {
        Self {
            id: id.to_string(),
            branch: Origin::default().branch_of(id),
            ..Self::default()
        }
    }

    /// An abridged summary of a large verified goal leaves out the nodes that need no attention.
    pub fn new(
        goal: &GoalRecord,
        records: &BTreeMap<NodeName, NodeRecord>,
        charges: &[Charge],
        abridged: bool,
    ) -> Self {
        let mut nodes: Vec<_> = records
            .iter()
            .filter(|(_, node)| node.position.is_some())
            .collect();
        nodes.sort_unstable_by_key(|(_, node)| node.position);
        let count = nodes.len();
        let risks = open_risks(&nodes);
        if abridged && goal.status.state.has_commit() {
            nodes.retain(|(_, node)| {
                let acceptance = node.acceptance.as_ref();
                let is_flaky = acceptance.is_some_and(|acceptance| acceptance.verdict.flaky);
                is_listed(count, node.status.state, is_flaky)
            });
        }

        let unlisted = count - nodes.len();
        let spent = usage_by_node(&nodes, records, charges);
        let given_work = goal.origin.verifies.as_ref();
        let verified = goal.verified_result().filter(|_| given_work.is_none());
        Self {
            id: goal.id.to_string(),
            state: goal.status.state,
            reason: goal.status.reason.clone(),
            cause: goal.status.cause,
            branch: given_work.map_or_else(|| goal.branch(), |work| work.name.clone()),
            verifies: given_work.map(|work| work.tree.to_string()),
            commit: verified.map(|verified| verified.published_commit().to_string()),
            pipeline: goal.origin.pipeline.clone(),
            base: goal.origin.base_name().map(Into::into),
            remote_base: goal.origin.base_ref.is_some() && goal.origin.local_base().is_none(),
            base_commit: goal.base.commit.to_string(),
            after: goal.origin.after.as_ref().map(ToString::to_string),
            watch: goal.origin.watch,
            queue: None,
            left_out: goal.present_left_out().map(|left| left.reason.clone()),
            landed_in: verified
                .and_then(|verified| verified.queue_landing.as_ref())
                .map(|landing| landing.tip.to_string()),
            edited_by: goal.adopted.as_ref().map(|branch| branch.person.clone()),
            issue: goal.origin.issue.map(Into::into),
            pull_request: goal.pull_request.clone().map(Into::into),
            approving_review: goal.approving_review.clone().map(Into::into),
            started: goal.started,
            ended: goal.ended,
            tally: goal.tally.into(),
            usage: charges.iter().sum::<record::Usage>().into(),
            agents: usage_by_agent(charges),
            warnings: goal.pipeline_error.iter().cloned().collect(),
            risks,
            unread: 0,
            last_event: 0,
            unlisted: (unlisted > 0).then_some(unlisted),
            nodes: nodes
                .into_iter()
                .zip(spent)
                .map(|((name, node), usage)| {
                    (name.as_str().into(), NodeSummary::new(node, usage.into()))
                })
                .collect(),
        }
    }

    /// Returns the nodes to show a person, and how many others there are.
    pub fn listed(&self) -> (Vec<(&String, &NodeSummary)>, usize) {
        let count = self.nodes.len() + self.unlisted.unwrap_or(0);
        let listed: Vec<_> = self
            .nodes
            .iter()
            .filter(|(_, node)| is_listed(count, node.state, node.flaky))
            .collect();
        let others = count - listed.len();
        (listed, others)
    }

    pub fn open_pull_request(&self) -> Option<&PullRequest> {
        self.pull_request.as_ref().filter(|pull| !pull.closed)
    }

    /// Whether the goal is paused until a person approves its work.
    pub fn waits_for_approval(&self) -> bool {
        self.state == GoalState::Paused
            && matches!(self.cause, Some(Cause::Approval | Cause::Unproven))
    }

    /// Whether the goal is stale only because something has changed, and no gate has failed on that.
    pub fn is_merely_behind(&self) -> bool {
        self.state == GoalState::Stale
            && matches!(
                self.cause,
                Some(Cause::Changed | Cause::Upstream | Cause::BaseMoved)
            )
    }

    /// Returns how long the last run took, if it has ended.
    pub fn millis(&self) -> Option<u64> {
        Some(self.ended?.saturating_sub(self.started))
    }
}

fn passed_work(node: &NodeRecord) -> Option<&Acceptance> {
    let has_passed = matches!(node.status.state, NodeState::Accepted | NodeState::Stale)
        || node.is_paused_on_work();
    let is_latest = |work: &&Acceptance| node.head == Some(work.attempt) || node.delivered;
    node.acceptance
        .as_ref()
        .filter(is_latest)
        .filter(|_| has_passed)
}

fn open_risks(nodes: &[(&NodeName, &NodeRecord)]) -> Vec<String> {
    let mut with_risks = Vec::new();
    let mut without_results = Vec::new();
    for (name, node) in nodes {
        let Some(work) = passed_work(node) else {
            continue;
        };
        let risks = risks_of(work);
        if !risks.is_empty() {
            with_risks.push((name.as_str(), risks));
        }
        if work.proof.is_none() && work.verdict.tests.is_none() {
            without_results.push(name.as_str());
        }
    }
    let mut lines = risk_lines(
        with_risks
            .iter()
            .map(|(name, risks)| (*name, risks.as_slice())),
    );
    lines.extend(exit_code_risk(without_results.into_iter()));
    lines
}

/// Sums what each of the listed nodes has cost, together with the nodes below it.
fn usage_by_node(
    listed: &[(&NodeName, &NodeRecord)],
    records: &BTreeMap<NodeName, NodeRecord>,
    charges: &[Charge],
) -> Vec<record::Usage> {
    let mut sums = vec![record::Usage::default(); listed.len()];
    if listed.is_empty() {
        return sums;
    }
    let places: HashMap<&NodeName, usize> = listed.iter().map(|(name, _)| *name).zip(0..).collect();
    let has_leads = records.values().any(|node| node.parent.is_some());
    let parent_of = |name: &&NodeName| records.get(*name)?.parent.as_ref();
    for charge in charges {
        let lineage = successors(charge.node.as_ref(), |name| {
            has_leads.then(|| parent_of(name))?
        });
        for place in lineage.filter_map(|name| places.get(name)) {
            sums[*place] = sums[*place] + charge.usage;
        }
    }
    sums
}

fn usage_by_agent(charges: &[Charge]) -> BTreeMap<String, Usage> {
    let mut sums = BTreeMap::<&str, Usage>::new();
    for charge in charges {
        *sums.entry(&charge.agent).or_default() += charge.usage;
    }
    sums.into_iter()
        .map(|(agent, sum)| (agent.into(), sum))
        .collect()
}

fn is_listed(count: usize, state: NodeState, is_flaky: bool) -> bool {
    count <= MAX_LISTED || state != NodeState::Accepted || is_flaky
}

impl NodeSummary {
    /// Returns the command that answers the node's question.
    pub fn answer_command(&self, goal: &str, name: &str) -> String {
        match &self.once {
            Some(key) => format!(
                "{RESOLVE_COMMAND} {} done|again --goal {goal}",
                shell_word(key)
            ),
            None => format!(
                "gatework board answer {} TEXT --goal {goal}",
                shell_word(name)
            ),
        }
    }

    fn new(node: &NodeRecord, usage: Usage) -> Self {
        let acceptance = passed_work(node);
        Self {
            state: node.status.state,
            agent: node.agent.clone(),
            attempts: node.attempts,
            reason: node.status.reason.clone(),
            cause: node.status.cause,
            tests: acceptance.and_then(|acceptance| acceptance.verdict.tests),
            proof: acceptance
                .and_then(|acceptance| Some(Box::new(acceptance.proof.as_deref()?.into()))),
            risks: acceptance.map(risks_of).unwrap_or_default(),
            old_failures: node.fault.as_ref().is_some_and(Fault::is_old_failure),
            diff: acceptance
                .filter(|_| node.plan.is_none())
                .map(|acceptance| acceptance.stat.into()),
            flaky: acceptance.is_some_and(|acceptance| acceptance.verdict.flaky),
            pending: node.pending.map(|patch| patch.to_string()),
            once: None,
            usage,
            parent: node.parent.as_ref().map(ToString::to_string),
            plan: node.plan.as_deref().map(Into::into),
        }
    }
}
