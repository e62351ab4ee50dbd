//! Which rows of a goal can go. Whatever hash a kept row mentions is kept, so that a field which is
//! added later can't be missed.

use std::collections::HashSet;

use anyhow::{Context, Result};

use crate::daemon::Daemon;
use crate::store::{Damaged, StoredRow, Table};
use gatework_core::record::{Attempt, GoalId, GoalRecord, GoalState, MemoryUse};

/// What is kept of the end of each log of a goal that hasn't landed.
const LOG_BYTES: u64 = 8 << 20;

/// What one goal no longer needs, and what it still does.
#[derive(Default)]
pub struct Sifted {
    pub dead: Vec<StoredRow>,
    /// Those that its other rows mention.
    pub hashes: HashSet<String>,
    pub layers: Vec<String>,
    pub log_bytes: u64,
    /// Such a workspace refers to trees that no record names.
    pub has_uncollected_call: bool,
}

impl Daemon {
    /// Nothing is taken from a goal whose records are damaged.
    pub(super) async fn sift_goal(&self, id: &GoalId, notes: &mut Vec<String>) -> Result<Sifted> {
        match self.sift_sound_goal(id).await {
            Err(error) if error.is::<Damaged>() => {
                notes.push(error.to_string());
                let rows = self.db.rows(id).await?;
                let hashes = rows.iter().flat_map(|row| hashes_in(&row.text)).collect();
                Ok(Sifted {
                    hashes,
                    log_bytes: LOG_BYTES,
                    ..Sifted::default()
                })
            }
            sifted => sifted,
        }
    }

    async fn sift_sound_goal(&self, id: &GoalId) -> Result<Sifted> {
        let (goal, nodes) = self.db.snapshot(id).await?.context("the goal is gone")?;
        let steps = self.db.proof(id).await?.steps;
        let proven = steps
            .iter()
            .map(|step| format!("{} {}", step.attempt, step.node));
        let landed = nodes
            .iter()
            .filter_map(|(name, node)| Some(format!("{} {name}", node.landed?)));
        let (dead, hashes) = sift(
            self.db.rows(id).await?,
            &goal,
            &proven.chain(landed).collect(),
        );
        let state = goal.status.state;
        Ok(Sifted {
            dead,
            hashes,
            layers: if state.is_open() {
                self.layers_of(&goal, &nodes).await?
            } else {
                Vec::new()
            },
            log_bytes: if state == GoalState::Landed {
                0
            } else {
                LOG_BYTES
            },
            has_uncollected_call: nodes.values().any(|node| node.call.is_some()),
        })
    }
}

/// Returns the rows to delete, and the hashes that the others mention. A goal that hasn't landed
/// keeps every attempt and all evidence, since any of it may save a call or a gate.
fn sift(
    rows: Vec<StoredRow>,
    goal: &GoalRecord,
    attempts: &HashSet<String>,
) -> (Vec<StoredRow>, HashSet<String>) {
    let has_landed = goal.status.state == GoalState::Landed;
    let (mut dead, mut mentioned) = (Vec::new(), HashSet::new());
    for row in rows {
        let keep = match row.table {
            Table::Goals
            | Table::Nodes
            | Table::Proofs
            | Table::Charges
            | Table::Opinions
            | Table::Contributions => true,
            Table::Attempts => !has_landed || attempts.contains(&row.key),
            Table::Evidence => !has_landed || mentioned.contains(&row.key),
            Table::Documents => {
                mentioned.contains(&row.key)
                    || !has_landed && !row.text.starts_with(r#"{"definition":"#)
            }
            Table::Events => {
                !has_landed && row.key.parse().is_ok_and(|time: u64| time >= goal.started)
            }
        };
        if !keep {
            dead.push(row);
            continue;
        }
        // The tree that a cure started from has been compared by now.
        let mut text = row.text;
        if has_landed
            && matches!(row.table, Table::Attempts)
            && let Ok(attempt) = serde_json::from_str(&text)
        {
            text = serde_json::to_string(&Attempt {
                recall: MemoryUse::default(),
                ..attempt
            })
            .unwrap_or(text);
        }
        mentioned.extend(hashes_in(&text));
    }
    (dead, mentioned)
}

fn hashes_in(text: &str) -> impl Iterator<Item = String> {
    let is_hash = |word: &&str| {
        matches!(word.len(), 16 | 40 | 64) && word.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    text.split('"').filter(is_hash).map(String::from)
}
