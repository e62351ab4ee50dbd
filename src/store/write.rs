//! The one connection that writes.

use anyhow::Result;
use serde::Serialize;
use sqlx::{Connection, SqliteConnection, query};

use super::Recent;
use crate::record::{Contribution, Digest, GoalId, News, Row};

pub struct Writer(pub(super) SqliteConnection, pub(super) Recent);

pub enum Write {
    Row(GoalId, Row),
    /// JSON that a hash in the goal's records stands for.
    Document(GoalId, Digest, String),
    News(News),
    Contribution(GoalId, Box<Contribution>),
}

impl Writer {
    /// Stores all or nothing.
    pub async fn commit(&mut self, writes: &[Write]) -> Result<()> {
        let recent = self.1.clone();
        let writing = recent.begin(|id| {
            writes.iter().any(|write| matches!(write, Write::Row(goal, _) if goal == id))
        });
        let mut transaction = self.begin().await?;
        for write in writes {
            let statement = match write {
                Write::Row(goal, Row::Goal(record)) => {
                    query("REPLACE INTO goals VALUES (?, ?, ?, ?, ?)")
                        .bind(goal.as_str())
                        .bind(&record.origin.pipeline)
                        .bind(record.standing.state.is_open())
                        .bind(record.ended.map(|ended| ended as i64))
                        .bind(json(record)?)
                }
                Write::Row(goal, Row::Node(name, record)) => {
                    query("REPLACE INTO nodes VALUES (?, ?, ?)")
                        .bind(goal.as_str())
                        .bind(name.as_str())
                        .bind(json(record)?)
                }
                Write::Row(goal, Row::Attempt(node, attempt)) => {
                    query("REPLACE INTO attempts VALUES (?, ?, ?, ?)")
                        .bind(goal.as_str())
                        .bind(node.as_str())
                        .bind(attempt.number())
                        .bind(json(attempt)?)
                }
                Write::Row(goal, Row::Evidence(evidence)) => {
                    query("REPLACE INTO evidence VALUES (NULL, ?, ?, ?, ?)")
                        .bind(goal.as_str())
                        .bind(evidence.verdict.id.as_str())
                        .bind(json(&evidence.verdict)?)
                        .bind(json(evidence)?)
                }
                Write::Row(goal, Row::Proof(proof)) => query("REPLACE INTO proofs VALUES (?, ?)")
                    .bind(goal.as_str())
                    .bind(json(proof)?),
                Write::Row(goal, Row::Charge(charge)) => {
                    query("REPLACE INTO charges VALUES (?, ?, ?)")
                        .bind(goal.as_str())
                        .bind(charge.id)
                        .bind(json(charge)?)
                }
                Write::Row(goal, Row::Opinion(key, opinion)) => {
                    query("REPLACE INTO opinions VALUES (?, ?, ?)")
                        .bind(goal.as_str())
                        .bind(key.to_string())
                        .bind(json(opinion)?)
                }
                Write::Document(goal, digest, text) => {
                    query("INSERT OR IGNORE INTO documents VALUES (?, ?, ?)")
                        .bind(goal.as_str())
                        .bind(digest.to_string())
                        .bind(text.as_str())
                }
                Write::Contribution(goal, record) => {
                    query("INSERT INTO contributions VALUES (?, ?, ?)")
                        .bind(goal.as_str())
                        .bind(record.id)
                        .bind(json(record)?)
                }
                Write::News(news) => query("INSERT INTO events VALUES (NULL, ?, ?)")
                    .bind(news.goal.as_str())
                    .bind(json(news)?),
            };
            statement.execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        writing.committed(writes);
        Ok(())
    }

    pub(super) async fn begin(&mut self) -> Result<sqlx::SqliteTransaction<'_>> {
        Ok(self.0.begin_with("BEGIN IMMEDIATE").await?)
    }

    pub async fn close(self) -> Result<()> {
        Ok(self.0.close().await?)
    }
}

fn json(record: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string(record)
}
