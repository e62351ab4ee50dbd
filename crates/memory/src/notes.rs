//! Why a boundary exists: what happened at some paths of one repository.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sqlx::{query, query_scalar};

use super::Memory;
use super::store::parse;
use gatework_core::pipeline::Node;
use gatework_core::record::Digest;

/// For each repository, the newest are kept.
const MAX_NOTES: i64 = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemoryNote {
    pub id: String,
    pub kind: NoteKind,
    pub goal: String,
    pub text: String,
    pub paths: Vec<String>,
    /// Of a collision, the other side's.
    pub other_paths: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoteKind {
    Collision,
    Violation,
    Handoff,
}

impl MemoryNote {
    pub fn owned_by(node: &Node, paths: &[String]) -> bool {
        paths.iter().any(|path| node.owns.matches(path.as_bytes()))
    }

    pub fn concerns(&self, node: &Node) -> bool {
        Self::owned_by(node, &self.paths) || Self::owned_by(node, &self.other_paths)
    }
}

impl Memory {
    /// It replaces an earlier note of the same kind on the same paths.
    pub async fn note(&self, repository: &str, note: MemoryNote) -> Result<()> {
        let id = format!(
            "note-{:.10}",
            Digest::of([serde_json::to_string(&(
                repository,
                note.kind,
                &note.paths,
                &note.other_paths
            ))?])
            .short()
        );
        let replace = query(
            "REPLACE INTO notes VALUES (?1, ?2, ?3);
             DELETE FROM notes WHERE rowid IN (SELECT rowid FROM notes WHERE repository = ?2 ORDER BY rowid DESC LIMIT -1 OFFSET ?4)",
        );
        let record = serde_json::to_string(&MemoryNote {
            id: id.clone(),
            ..note
        })?;
        replace
            .bind(id)
            .bind(repository)
            .bind(record)
            .bind(MAX_NOTES)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Of one repository or of all, the newest first.
    pub async fn notes(&self, repository: Option<&str>) -> Result<Vec<MemoryNote>> {
        let notes = query_scalar::<_, String>(
            "SELECT record FROM notes WHERE ?1 IS NULL OR repository = ?1 ORDER BY rowid DESC",
        );
        notes
            .bind(repository)
            .fetch_all(&self.pool)
            .await?
            .iter()
            .map(|record| parse(record))
            .collect()
    }
}
