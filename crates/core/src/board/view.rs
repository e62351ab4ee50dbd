//! The board as one reader may see it: its present state, and its log.

use std::collections::{BTreeMap, HashMap};

use super::wire::{DraftState, Logged};
use super::{
    Board, BoardReply, ClaimKind, Claims, Overview, Requester, Resource, Task, may_read, name_of,
};
use crate::record::{Author, BoardAction, Contribution, GoalId, NodeName, NodeRecord, Reads};

const LOG_PAGE: usize = 1000;
/// The most readings that are listed with a contribution.
const MAX_BASIS: usize = 50;
const PRIVATE: &str = "(not for you)";

impl Board {
    /// It shows the decisions, so it counts as reading them. It leaves out why nodes failed, since
    /// that may tell of a hidden check.
    pub fn overview(
        &self,
        asker: &Requester,
        (goal, records): (&GoalId, &BTreeMap<NodeName, NodeRecord>),
        claims: &Claims,
        millis_left: &dyn Fn(&str) -> Option<u64>,
    ) -> (BoardReply, Option<BoardAction>) {
        let plan = asker.plan;
        let tasks = plan.nodes.iter().filter_map(|node| {
            let record = records.get(&node.name)?;
            let checks = node
                .contract
                .checks
                .iter()
                .filter(|check| !check.hidden)
                .map(|check| &check.name);
            Some(Task {
                node: node.name.to_string(),
                state: record.status.state,
                agent: record.agent.clone(),
                task: node.task.clone(),
                needs: node
                    .needs
                    .iter()
                    .map(|need| plan.nodes[*need].name.to_string())
                    .collect(),
                inputs: node.inputs.as_ref().map(|inputs| inputs.patterns()),
                owns: node.owns.patterns(),
                checks: checks
                    .chain(node.contract.reviews.iter().map(|review| &review.name))
                    .cloned()
                    .collect(),
                decides: node.decides.keys().cloned().collect(),
                millis_left: millis_left(node.name.as_str()),
            })
        });
        let drafts = self.drafts.iter().map(|(name, draft)| {
            let (version, owner) = (
                draft.versions.len() as u32,
                name_of(self.owner(draft)).into(),
            );
            (
                name.clone(),
                DraftState {
                    version,
                    owner,
                    is_final: draft.is_final,
                    comments: draft.comments.len(),
                },
            )
        });
        let entries = self.entries.keys().filter_map(|key| {
            Some((
                key.clone(),
                self.entry(key)
                    .filter(|entry| may_read(entry, asker.by))?
                    .clone(),
            ))
        });
        let once = self.onces.keys().filter_map(|key| {
            let state = match self.once(key)?.act {
                BoardAction::Begin { .. }
                    if claims
                        .holder(&Resource::Of(goal.clone(), ClaimKind::Once, key.clone()))
                        .is_some() =>
                {
                    "running"
                }
                BoardAction::Begin { .. } => "unknown",
                BoardAction::End { code, .. } if code != 0 => "failed",
                _ => "done",
            };
            Some((key.clone(), state.into()))
        });
        let is_latest = |by: &Author| {
            records
                .get(&by.node.as_str().into())
                .is_some_and(|record| record.calls == by.call)
        };
        let overview = Overview {
            goal: goal.to_string(),
            objective: plan.objective.clone(),
            tasks: tasks.collect(),
            decisions: asker.binding_decisions.decisions.clone(),
            drafts: drafts.collect(),
            entries: entries.collect(),
            once: once.collect(),
            locks: claims.locks(),
            questions: self
                .open_questions()
                .filter(|(_, by)| is_latest(by))
                .map(|(question, _)| question.clone())
                .collect(),
            unread: self.unread(asker.by).count(),
        };
        let read = overview
            .decisions
            .iter()
            .filter(|(key, _)| !asker.is_own(key))
            .map(|(key, decision)| (key.clone(), Some(decision.clone())));
        let act = self.reading(
            asker.by,
            Reads {
                decisions: read.collect(),
                ..Reads::default()
            },
        );
        (BoardReply::Board(overview.into()), act)
    }

    pub(super) fn logged(&self, reader: Option<&Author>, after: u32) -> BoardReply {
        let (mut known, mut contributions) = (HashMap::<&Author, Reads>::new(), Vec::new());
        let end = self.log.len().min(after as usize + LOG_PAGE);
        for contribution in &self.log[..end] {
            let reads = contribution
                .by
                .as_ref()
                .map(|by| known.entry(by).or_default());
            let is_shown = contribution.id > after;
            let basis = match (&contribution.act, reads) {
                (BoardAction::Read { reads: more }, Some(reads)) => {
                    reads.extend(more.clone());
                    Vec::new()
                }
                (_, Some(reads)) if is_shown => versions(reads).take(MAX_BASIS).collect(),
                _ => Vec::new(),
            };
            contributions.extend(is_shown.then(|| Logged {
                contribution: as_seen(contribution, reader),
                basis,
            }));
        }
        BoardReply::Log {
            contributions,
            more: end < self.log.len(),
        }
    }
}

pub fn versions(reads: &Reads) -> impl Iterator<Item = String> {
    let decisions = reads.decisions.iter().map(|(key, read)| match read {
        Some(read) => format!("decision {key} v{}", read.version),
        None => format!("decision {key} (open)"),
    });
    let drafts = reads
        .drafts
        .iter()
        .map(|(name, version)| format!("draft {name} v{version}"));
    let entries = reads
        .entries
        .iter()
        .map(|(key, id)| format!("entry {key} #{id}"));
    decisions
        .chain(drafts)
        .chain(entries)
        .chain(reads.messages.iter().map(|id| format!("message #{id}")))
}

/// An agent sees neither others' mail nor the command of an entry that isn't for it. A draft's text
/// is had with `draft get`.
fn as_seen(contribution: &Contribution, reader: Option<&Author>) -> Contribution {
    let mut seen = contribution.clone();
    let is_party = |node: Option<&String>| {
        reader.is_none_or(|reader| {
            [node, contribution.by.as_ref().map(|by| &by.node)].contains(&Some(&reader.node))
        })
    };
    match &mut seen.act {
        BoardAction::Message { to, text } if !is_party(to.as_ref()) => *text = PRIVATE.into(),
        BoardAction::Fetch { command, .. } if !may_read(contribution, reader) => {
            *command = PRIVATE.into()
        }
        BoardAction::Draft { text, .. } => {
            *text = format!("{:.200}", text.lines().next().unwrap_or_default())
        }
        _ => {}
    }
    seen
}
