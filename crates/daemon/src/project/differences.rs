//! Puts into words what makes a node stale, for its status and for `why`.

use anyhow::Result;
use bstr::ByteSlice;
use gatework_core::engine::Difference;
use gatework_core::plan::{Plan, SpecValues, Subject};
use gatework_core::record::{Change, Digest, GoalId, Outdated, View};
use gatework_git::{Objects, PathChange, show_path};

use super::Project;
use crate::wire::{ChangeKind, ExplainedChange};

/// An explanation lists at most this many files for a node.
const MAX_FILES: usize = 50;
/// An explanation shows at most this much of each file's diff.
const MAX_DIFF_BYTES: usize = 4 << 10;
/// A status names at most this many changes.
const MAX_SUMMARY_CHANGES: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Names,
    Diffs,
}

impl Project {
    /// `node` is the stale node's place in the plan.
    pub(crate) async fn explain(
        &self,
        goal: &GoalId,
        plan: &Plan,
        node: usize,
        differences: &[Difference],
        detail: Detail,
    ) -> Result<Vec<ExplainedChange>> {
        let mut changes = Vec::new();
        for difference in differences {
            let edits = |kind, old: &Digest| self.edited_settings(goal, plan, node, kind, *old);
            match difference {
                Difference::Task { old } => changes.extend(edits(ChangeKind::Task, old).await?),
                Difference::Contract { old } => {
                    changes.extend(edits(ChangeKind::Contract, old).await?)
                }
                Difference::Sandbox { old } => {
                    changes.extend(edits(ChangeKind::Sandbox, old).await?)
                }
                Difference::View { old, new } => {
                    changes.extend(self.changed_view(old, new, detail).await?)
                }
                Difference::Tool(tool) => changes.push(ExplainedChange {
                    old: Some(tool.old.clone()),
                    new: Some(tool.new.clone()),
                    ..ExplainedChange::new(ChangeKind::Sandbox, &tool.part, tool.to_string())
                }),
                Difference::Unfit(fault) => {
                    changes.push(ExplainedChange::new(
                        ChangeKind::Artifact,
                        "artifact",
                        fault.to_string(),
                    ));
                }
                Difference::Upstream(earlier) => {
                    let name = plan.nodes[*earlier].name.as_str();
                    let summary = format!("{name}, upstream, is stale or unfinished");
                    changes.push(ExplainedChange::new(ChangeKind::Upstream, name, summary));
                }
                Difference::Board(outdated) => changes.push(changed_on_board(outdated)),
                Difference::Approval => {
                    let summary = "it now needs approval".into();
                    changes.push(ExplainedChange::new(
                        ChangeKind::Approval,
                        "approval",
                        summary,
                    ));
                }
            }
        }
        Ok(changes)
    }

    /// Compares the stored task, contract or sandbox that has the hash `old` with the present one.
    async fn edited_settings(
        &self,
        goal: &GoalId,
        plan: &Plan,
        node: usize,
        kind: ChangeKind,
        old: Digest,
    ) -> Result<Vec<ExplainedChange>> {
        let old: SpecValues = self.db.document(goal, old).await?;
        let [task, contract, sandbox] = plan.facets(Subject::Node(node));
        let new = match kind {
            ChangeKind::Task => task,
            ChangeKind::Contract => contract,
            _ => sandbox,
        };
        let file = match &plan.nodes[node].contract.file {
            Some(file) => format!(" {file}"),
            None => String::new(),
        };
        let mut changes = Vec::new();
        for (name, old_value, new_value) in old.changes(&new) {
            let summary = match kind {
                ChangeKind::Task => format!("its {name} changed"),
                ChangeKind::Contract if name == SpecValues::DIFF => {
                    "the diff of its `diff_from` changed".into()
                }
                ChangeKind::Contract => format!("its contract{file} changed ({name})"),
                _ => format!("its sandbox changed ({name})"),
            };
            changes.push(ExplainedChange {
                old: old_value.map(String::from),
                new: new_value.map(String::from),
                ..ExplainedChange::new(kind, name, summary)
            });
        }
        Ok(changes)
    }

    async fn changed_view(
        &self,
        old: &View,
        new: &View,
        detail: Detail,
    ) -> Result<Vec<ExplainedChange>> {
        if old.has_same_files(new) && old.skipped != new.skipped {
            let summary = "other contracts of its list cover the work".into();
            return Ok(vec![ExplainedChange::new(
                ChangeKind::Contract,
                "covers",
                summary,
            )]);
        }
        if old.has_same_files(new) {
            let summary = "other files are removed from what `warm` builds".into();
            return Ok(vec![ExplainedChange::new(
                ChangeKind::Sandbox,
                "warm",
                summary,
            )]);
        }
        let change = match (old.full, new.full) {
            (Some(from), Some(to)) if from != to => Change { from, to },
            // A contract that gained or lost its hidden checks is a difference of its own.
            _ => Change {
                from: old.open,
                to: new.open,
            },
        };
        self.with_objects(move |objects| changed_files(objects, change, detail))
            .await
    }
}

/// Returns one line, for the status of a stale node.
pub fn summarize_changes(changes: &[ExplainedChange]) -> String {
    if changes.is_empty() {
        return "its view changed".into();
    }
    let named = changes.iter().take(MAX_SUMMARY_CHANGES);
    let mut clauses: Vec<&str> = named.map(|change| change.summary.as_str()).collect();
    if changes.len() > MAX_SUMMARY_CHANGES {
        clauses.push("and more");
    }
    clauses.join(", ")
}

fn changed_files(
    objects: &Objects,
    change: Change,
    detail: Detail,
) -> Result<Vec<ExplainedChange>> {
    let files = objects.diff(change)?;
    let mut changes = Vec::new();
    for file in files.iter().take(MAX_FILES) {
        changes.push(changed_file(objects, file, detail)?);
    }
    if files.len() > MAX_FILES {
        let summary = format!("{} more files changed", files.len() - MAX_FILES);
        changes.push(ExplainedChange::new(ChangeKind::File, "", summary));
    }
    Ok(changes)
}

fn changed_file(objects: &Objects, file: &PathChange, detail: Detail) -> Result<ExplainedChange> {
    let path = show_path(&file.path);
    let what_happened = match (file.old, file.new) {
        (None, _) => "is new in its view",
        (_, None) => "is gone from its view",
        _ => "changed",
    };
    let mut change = ExplainedChange {
        old: file.old.map(|entry| entry.id.to_string()),
        new: file.new.map(|entry| entry.id.to_string()),
        ..ExplainedChange::new(ChangeKind::File, &path, format!("{path} {what_happened}"))
    };
    if detail == Detail::Diffs {
        let diff = objects.patch(std::slice::from_ref(file), MAX_DIFF_BYTES)?;
        change.diff = Some(diff.to_str_lossy().into());
    }
    Ok(change)
}

fn changed_on_board(outdated: &Outdated) -> ExplainedChange {
    let summary = outdated.to_string();
    match outdated {
        Outdated::Decision { key, old, new } => ExplainedChange {
            old: old.clone(),
            new: new.clone(),
            ..ExplainedChange::new(ChangeKind::Board, key, summary)
        },
        Outdated::Entry { key } => ExplainedChange::new(ChangeKind::Board, key, summary),
    }
}
