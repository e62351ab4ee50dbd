//! Stores notes on what happened at some paths of one repository, such as a collision of two nodes.
//! A later plan or brief uses them to explain why those paths need care.

use anyhow::Result;
use gatework_core::pipeline::Node;
use gatework_core::record::Digest;
use serde::{Deserialize, Serialize};
use sqlx::{query, query_scalar};

use crate::Memory;
use crate::database::parse_json;

/// This many of the newest notes are kept for each repository.
const MAX_NOTES: i64 = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemoryNote {
    pub id: String,
    pub kind: NoteKind,
    pub goal: String,
    pub text: String,
    pub paths: Vec<String>,
    /// For a collision, these are the paths of the other side.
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
    /// Whether the node owns any of these paths.
    pub fn owned_by(node: &Node, paths: &[String]) -> bool {
        paths.iter().any(|path| node.owns.matches(path.as_bytes()))
    }

    pub fn concerns(&self, node: &Node) -> bool {
        Self::owned_by(node, &self.paths) || Self::owned_by(node, &self.other_paths)
    }
}

impl Memory {
    /// Gives the note its id and stores it, in place of any of the same kind on the same paths.
    pub async fn note(&self, repository: &str, mut note: MemoryNote) -> Result<()> {
        let key = serde_json::to_string(&(repository, note.kind, &note.paths, &note.other_paths))?;
        note.id = format!("note-{:.10}", Digest::of([key]).short());
        query(
            "REPLACE INTO notes VALUES (?1, ?2, ?3);
             DELETE FROM notes WHERE rowid IN (
                 SELECT rowid FROM notes WHERE repository = ?2 ORDER BY rowid DESC LIMIT -1 OFFSET ?4
             )",
        )
        .bind(&note.id)
        .bind(repository)
        .bind(serde_json::to_string(&note)?)
        .bind(MAX_NOTES)
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Lists the notes of one repository or of all, the newest first.
    pub async fn notes(&self, repository: Option<&str>) -> Result<Vec<MemoryNote>> {
        let records: Vec<String> = query_scalar(
            "SELECT record FROM notes WHERE ?1 IS NULL OR repository = ?1 ORDER BY rowid DESC",
        )
        .bind(repository)
        .fetch_all(&self.pool)
        .await?;
        records.iter().map(|record| parse_json(record)).collect()
    }
}
