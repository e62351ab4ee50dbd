//! Says why a node stands as it does. What changed comes from the survey that marked it stale.

use anyhow::Result;
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Daemon, RequestError, blocking};
use gatework_core::engine::{Difference, NodeFreshness};
use gatework_core::plan::{Plan, SpecValues, Subject};
use gatework_core::record::{
    Cause, Change, ChangedTool, CheckResult, GoalId, NodeState, Outdated, Toolchain,
};
use gatework_git::show_path;

/// The most files that an explanation lists for a node, and how much of each one's diff.
const MAX_FILES: usize = 50;
const DIFF_BYTES: usize = 4 << 10;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    pub goal: String,
    /// The node that was asked about, then each upstream node that it is stale or blocked through.
    pub chain: Vec<ExplainedNode>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Link)]
pub struct ExplainedNode {
    pub node: String,
    pub state: NodeState,
    pub reason: Option<String>,
    pub changes: Vec<ExplainedChange>,
    pub failed_check: Option<CheckResult>,
    /// The attempt and the evidence that it was last accepted on.
    pub attempt: Option<u32>,
    pub evidence: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Changed)]
pub struct ExplainedChange {
    pub kind: ChangeKind,
    /// The file's path, the node's name, or the key in the pipeline.
    pub name: String,
    /// What happened to it, as a clause.
    pub summary: String,
    pub old: Option<String>,
    pub new: Option<String>,
    pub diff: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ChangedKind)]
pub enum ChangeKind {
    Task,
    Contract,
    Sandbox,
    File,
    Upstream,
    /// The old artifact conflicts with the new inputs, or breaks the new rules.
    Artifact,
    Approval,
    /// A decision that it read, or a fetched entry.
    Board,
}

impl ExplainedChange {
    fn new(kind: ChangeKind, name: impl Into<String>, summary: String) -> Self {
        Self {
            kind,
            name: name.into(),
            summary,
            old: None,
            new: None,
            diff: None,
        }
    }
}

/// One line for a stale node.
pub fn summary(changes: &[ExplainedChange]) -> (Cause, String) {
    let cause = if changes
        .iter()
        .all(|change| change.kind == ChangeKind::Upstream)
    {
        Cause::Upstream
    } else {
        Cause::Changed
    };
    let mut clauses = Vec::from_iter(changes.iter().take(3).map(|change| change.summary.as_str()));
    clauses.extend((changes.len() > 3).then_some("and more"));
    (
        cause,
        if clauses.is_empty() {
            "its view changed".into()
        } else {
            clauses.join(", ")
        },
    )
}

impl Daemon {
    pub async fn why(&self, id: &GoalId, node: &str) -> Result<Explanation, RequestError> {
        let (_using, _turn) = (self.objects_in_use.read().await, self.turn(id).await);
        let present = self.mark_staleness(id).await?;
        let (goal, mut records) = self.snapshot(id).await?;
        self.show_waits(id, &mut records);
        if present
            .as_ref()
            .is_some_and(|present| present.loaded.plan.find(&node.into()).is_some())
            && super::look::find_node(&records, node).is_err()
        {
            let link = ExplainedNode {
                node: node.into(),
                reason: Some("it is new, and has not run".into()),
                ..ExplainedNode::default()
            };
            return Ok(Explanation {
                goal: id.to_string(),
                chain: vec![link],
            });
        }
        let mut next = Some(super::look::find_node(&records, node)?);
        let (plan, findings) = match &present {
            Some(present) => (
                present.loaded.plan.clone(),
                self.project.survey(present, &goal, &records).await?.nodes,
            ),
            None => (
                self.project.stored(id, goal.definition).await?.plan.clone(),
                Vec::new(),
            ),
        };
        let mut chain = Vec::new();
        while let Some((name, record)) = next.take().and_then(|name| records.get_key_value(&name)) {
            let (index, mut changes) = (plan.find(name), Vec::new());
            let mut upstream = index
                .filter(|_| record.status.state == NodeState::Blocked)
                .and_then(|index| {
                    let state = |need: &usize| {
                        records
                            .get(&plan.nodes[*need].name)
                            .map(|record| record.status.state)
                    };
                    plan.nodes[index].needs.iter().copied().find(|need| {
                        matches!(state(need), Some(NodeState::Rejected | NodeState::Blocked))
                    })
                });
            if let Some((index, NodeFreshness::Stale(differences))) =
                index.and_then(|index| Some((index, findings.get(index)?)))
            {
                changes = self.changes(id, &plan, index, differences, true).await?;
                if let Some(Difference::Upstream(earlier)) = differences.last() {
                    upstream = Some(*earlier);
                }
            }
            let failed_check = match &record.fault {
                Some(fault) => self.failed_check(id, fault).await?,
                None => None,
            };
            chain.push(ExplainedNode {
                node: name.to_string(),
                state: record.status.state,
                reason: record.status.reason.clone(),
                changes,
                failed_check,
                attempt: record
                    .acceptance
                    .as_ref()
                    .map(|acceptance| acceptance.attempt),
                evidence: record
                    .acceptance
                    .as_ref()
                    .map(|acceptance| acceptance.verdict.id.clone()),
            });
            next = upstream.map(|index| plan.nodes[index].name.clone());
        }
        Ok(Explanation {
            goal: id.to_string(),
            chain,
        })
    }

    pub(super) async fn changes(
        &self,
        goal: &GoalId,
        plan: &Plan,
        index: usize,
        differences: &[Difference],
        with_diffs: bool,
    ) -> Result<Vec<ExplainedChange>> {
        let mut changes = Vec::new();
        for difference in differences {
            let (kind, part, old) = match difference {
                Difference::Task { old } => (ChangeKind::Task, 0, old),
                Difference::Contract { old } => (ChangeKind::Contract, 1, old),
                Difference::Sandbox { old } => (ChangeKind::Sandbox, 2, old),
                Difference::View { old, new } if old.has_same_files(new) => {
                    let summary = "other files are removed from what `warm` builds".into();
                    changes.push(ExplainedChange::new(ChangeKind::Sandbox, "warm", summary));
                    continue;
                }
                Difference::View { old, new } => {
                    // A contract that gained or lost its hidden checks is a difference of its own.
                    let change = old
                        .full
                        .zip(new.full)
                        .filter(|(old, new)| old != new)
                        .unwrap_or((old.open, new.open));
                    changes.extend(
                        self.changed_files(
                            Change {
                                from: change.0,
                                to: change.1,
                            },
                            with_diffs,
                        )
                        .await?,
                    );
                    continue;
                }
                other => {
                    changes.extend(plain_change(plan, other));
                    continue;
                }
            };
            let (old, new): (SpecValues, _) = (
                self.db.document(goal, *old).await?,
                plan.facets(Subject::Node(index)),
            );
            let file = plan.nodes[index]
                .contract
                .file
                .as_ref()
                .map(|file| format!(" {file}"))
                .unwrap_or_default();
            changes.extend(old.changes(&new[part]).into_iter().map(|(name, old, new)| {
                let summary = match kind {
                    ChangeKind::Task => format!("its {name} changed"),
                    ChangeKind::Contract if name == SpecValues::DIFF => {
                        "the diff of its `diff_from` changed".into()
                    }
                    ChangeKind::Contract => format!("its contract{file} changed ({name})"),
                    _ => format!("its sandbox changed ({name})"),
                };
                ExplainedChange {
                    old: old.map(Into::into),
                    new: new.map(Into::into),
                    ..ExplainedChange::new(kind, name, summary)
                }
            }));
        }
        Ok(changes)
    }

    async fn changed_files(
        &self,
        change: Change,
        with_diffs: bool,
    ) -> Result<Vec<ExplainedChange>> {
        let store = self.project.store();
        blocking(move || {
            let objects = store.objects();
            let (files, mut changes) = (objects.diff(change)?, Vec::new());
            for file in files.iter().take(MAX_FILES) {
                let path = show_path(&file.path);
                let verb = file.old.map_or("is new in its view", |_| {
                    file.new.map_or("is gone from its view", |_| "changed")
                });
                let diff = with_diffs
                    .then(|| objects.patch(std::slice::from_ref(file), DIFF_BYTES))
                    .transpose()?;
                changes.push(ExplainedChange {
                    old: file.old.map(|entry| entry.id.to_string()),
                    new: file.new.map(|entry| entry.id.to_string()),
                    diff: diff.map(|diff| diff.to_str_lossy().into()),
                    ..ExplainedChange::new(ChangeKind::File, &path, format!("{path} {verb}"))
                });
            }
            if files.len() > MAX_FILES {
                changes.push(ExplainedChange::new(
                    ChangeKind::File,
                    "",
                    format!("{} more files changed", files.len() - MAX_FILES),
                ));
            }
            Ok(changes)
        })
        .await
    }
}

/// What happened to a part of a toolchain, as a clause.
pub fn tool_summary(tool: &ChangedTool) -> String {
    match tool.part.as_str() {
        Toolchain::IMAGE => "its image was replaced".into(),
        Toolchain::PROGRAMS => "the programs on its sandbox's PATH changed".into(),
        part => format!("its {part} changed"),
    }
}

/// A difference that needs nothing looked up.
fn plain_change(plan: &Plan, difference: &Difference) -> Option<ExplainedChange> {
    Some(match difference {
        Difference::Tool(tool) => ExplainedChange {
            old: Some(tool.old.clone()),
            new: Some(tool.new.clone()),
            ..ExplainedChange::new(ChangeKind::Sandbox, &tool.part, tool_summary(tool))
        },
        Difference::Unfit(fault) => {
            ExplainedChange::new(ChangeKind::Artifact, "artifact", fault.to_string())
        }
        Difference::Upstream(earlier) => {
            let name = plan.nodes[*earlier].name.as_str();
            ExplainedChange::new(
                ChangeKind::Upstream,
                name,
                format!("{name}, upstream, is stale or unfinished"),
            )
        }
        Difference::Board(outdated @ Outdated::Decision { key, old, new }) => ExplainedChange {
            old: old.clone(),
            new: new.clone(),
            ..ExplainedChange::new(ChangeKind::Board, key, outdated.to_string())
        },
        Difference::Board(outdated @ Outdated::Entry { key }) => {
            ExplainedChange::new(ChangeKind::Board, key, outdated.to_string())
        }
        Difference::Approval => ExplainedChange::new(
            ChangeKind::Approval,
            "approval",
            "it now needs approval".into(),
        ),
        _ => return None,
    })
}
