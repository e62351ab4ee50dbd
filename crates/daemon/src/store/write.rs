//! Writes records, through the one connection that may.

use anyhow::Result;
use serde::Serialize;
use sqlx::{Connection, QueryBuilder, Sqlite, SqliteConnection, query};

use super::GoalCache;
use gatework_core::record::{Contribution, Digest, GoalEvent, GoalId, Row};

pub struct Writer {
    pub(super) connection: SqliteConnection,
    pub(super) cache: GoalCache,
    /// The connection is set to this at present.
    pub(super) durability: Durability,
}

pub enum Write {
    Row(GoalId, Row),
    /// The JSON that a hash in the goal's records stands for.
    Document(GoalId, Digest, String),
    Event(GoalEvent),
    Contribution(GoalId, Box<Contribution>),
}

/// What a commit must survive. Waiting for the disk takes far longer than the rest of a commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    /// The commit survives the end of the daemon. That is enough for what can be worked out again.
    #[default]
    Crash,
    /// The commit survives a power cut too, and so do all the commits before it.
    PowerCut,
}

impl Writer {
    /// Stores all or nothing.
    pub async fn commit(&mut self, writes: &[Write], durability: Durability) -> Result<()> {
        self.set_durability(durability).await?;
        let cache = self.cache.clone();
        let writing = cache.begin_write(|id| {
            writes
                .iter()
                .any(|write| matches!(write, Write::Row(goal, _) if goal == id))
        });
        let mut transaction = self.begin().await?;
        let mut nodes = BatchedInsert::new("REPLACE INTO nodes (goal, name, record) ");
        let mut events = BatchedInsert::new("INSERT INTO events (goal, record) ");
        for write in writes {
            let statement = match write {
                Write::Row(goal, Row::Goal(record)) => {
                    query("REPLACE INTO goals VALUES (?, ?, ?, ?, ?)")
                        .bind(goal.as_str())
                        .bind(&record.origin.pipeline)
                        .bind(record.is_open())
                        .bind(record.ended.map(|ended| ended as i64))
                        .bind(json(record)?)
                }
                Write::Row(goal, Row::Node(name, record)) => {
                    let row = [goal.to_string(), name.to_string(), json(record)?];
                    nodes.add(row, &mut transaction).await?;
                    continue;
                }
                Write::Row(goal, Row::Attempt(node, attempt)) => {
                    query("REPLACE INTO attempts VALUES (?, ?, ?, ?)")
                        .bind(goal.as_str())
                        .bind(node.as_str())
                        .bind(attempt.number())
                        .bind(json(attempt)?)
                }
                Write::Row(goal, Row::Evidence(evidence)) => {
                    query("REPLACE INTO evidence VALUES (NULL, ?, ?, ?, ?, ?)")
                        .bind(goal.as_str())
                        .bind(evidence.verdict.id.as_str())
                        .bind(json(&evidence.verdict)?)
                        .bind(json(evidence)?)
                        .bind(evidence.verdict.key.to_string())
                }
                Write::Row(goal, Row::Provenance(provenance)) => {
                    query("REPLACE INTO proofs VALUES (?, ?)")
                        .bind(goal.as_str())
                        .bind(json(provenance)?)
                }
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
                Write::Event(event) => {
                    events
                        .add([event.goal.to_string(), json(event)?], &mut transaction)
                        .await?;
                    continue;
                }
            };
            statement.execute(&mut *transaction).await?;
        }
        nodes.flush(&mut transaction).await?;
        events.flush(&mut transaction).await?;
        transaction.commit().await?;
        writing.committed(writes);
        Ok(())
    }

    pub(super) async fn set_durability(&mut self, durability: Durability) -> Result<()> {
        if durability != self.durability {
            let pragma = match durability {
                Durability::Crash => "PRAGMA synchronous = NORMAL",
                Durability::PowerCut => "PRAGMA synchronous = FULL",
            };
            // SQLite applies this pragma when it prepares it, so the statement must not be cached.
            query(pragma)
                .persistent(false)
                .execute(&mut self.connection)
                .await?;
            self.durability = durability;
        }
        Ok(())
    }

    pub(super) async fn begin(&mut self) -> Result<sqlx::SqliteTransaction<'_>> {
        Ok(self.connection.begin_with("BEGIN IMMEDIATE").await?)
    }

    pub async fn close(self) -> Result<()> {
        Ok(self.connection.close().await?)
    }
}

/// Inserts several rows with each statement, since waking SQLite's thread takes longer than a row does.
struct BatchedInsert<const COLUMNS: usize> {
    insert: &'static str,
    waiting: Vec<[String; COLUMNS]>,
}

impl<const COLUMNS: usize> BatchedInsert<COLUMNS> {
    /// This is small because each smaller count is a prepared statement too, and the connection keeps
    /// only a hundred of those.
    const AT_ONCE: usize = 16;

    fn new(insert: &'static str) -> Self {
        Self {
            insert,
            waiting: Vec::new(),
        }
    }

    async fn add(&mut self, row: [String; COLUMNS], db: &mut SqliteConnection) -> Result<()> {
        self.waiting.push(row);
        if self.waiting.len() == Self::AT_ONCE {
            self.flush(db).await
        } else {
            Ok(())
        }
    }

    async fn flush(&mut self, db: &mut SqliteConnection) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let mut statement = QueryBuilder::<Sqlite>::new(self.insert);
        statement.push_values(self.waiting.drain(..), |mut values, row| {
            for text in row {
                values.push_bind(text);
            }
        });
        statement.build().execute(db).await?;
        Ok(())
    }
}

fn json(record: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string(record)
}
