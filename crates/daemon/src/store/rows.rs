//! Lists and deletes the rows of a goal, for `gc`.

use anyhow::Result;
use gatework_core::plan::SpecValues;
use gatework_core::record::{
    Attempt, Digest, Evidence, GoalEvent, GoalId, GoalRecord, Millis, NodeName, NodeRecord,
    Provenance,
};
use serde::de::DeserializeOwned;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, query, query_as, query_scalar};

use super::{Db, Durability, PlanSource, Writer};

pub struct StoredRow {
    pub id: RowId,
    pub bytes: u64,
    pub content: RowContent,
}

#[derive(Clone, Copy)]
pub struct RowId {
    table: Table,
    row: i64,
}

pub enum RowContent {
    Goal(Box<GoalRecord>),
    Node(Box<NodeRecord>),
    Provenance(Provenance),
    Attempt(NodeName, Box<Attempt>),
    Evidence(Box<Evidence>),
    PlanSource(Digest, Box<PlanSource>),
    /// The values of a task, a contract or a sandbox.
    SpecValues(Digest),
    /// An event that is damaged has no time.
    Event {
        time: Option<Millis>,
    },
    /// A row that can't be read, and so may refer to anything.
    Damaged,
    /// A row that refers to nothing.
    Other,
}

/// What `gc` deletes in one transaction.
pub enum Deletion {
    Rows(Vec<RowId>),
    /// Every row that the goal has by then. A row gets a new id whenever it is written.
    Goal(GoalId),
}

#[derive(Clone, Copy, PartialEq)]
enum Table {
    Goals,
    Nodes,
    Provenances,
    Attempts,
    Evidence,
    Documents,
    Events,
    Charges,
    Opinions,
    Contributions,
}

/// Each table comes after all whose rows could refer to its own.
const TABLES: [Table; 10] = [
    Table::Goals,
    Table::Nodes,
    Table::Provenances,
    Table::Attempts,
    Table::Evidence,
    Table::Documents,
    Table::Events,
    Table::Charges,
    Table::Opinions,
    Table::Contributions,
];

impl Db {
    /// A row is listed after the rows of every table that could refer to it.
    pub async fn rows(&self, goal: &GoalId) -> Result<Vec<StoredRow>> {
        let mut rows = Vec::new();
        for table in TABLES {
            let select = query_as::<_, (i64, String, Vec<u8>)>(AssertSqlSafe(table.select_rows()));
            for (row, key, record) in select.bind(goal.as_str()).fetch_all(&self.pool).await? {
                rows.push(StoredRow {
                    id: RowId { table, row },
                    bytes: record.len() as u64,
                    content: table.parse(&key, &record).unwrap_or(RowContent::Damaged),
                });
            }
        }
        Ok(rows)
    }

    /// Gives the room of deleted rows back to the disk, if there is any.
    ///
    /// That rewrites the whole file, so it has a connection of its own and keeps the event loop free.
    /// Nothing can be stored meanwhile, so this is only for a time when no goal is at work.
    pub async fn shrink(&self) -> Result<()> {
        let reading = SqliteConnectOptions::clone(&self.pool.connect_options());
        let mut connection = reading.pragma("query_only", "off").connect().await?;
        let free_pages: i64 = query_scalar("PRAGMA freelist_count")
            .fetch_one(&mut connection)
            .await?;
        if free_pages > 0 {
            query("VACUUM").execute(&mut connection).await?;
        }
        query("PRAGMA wal_checkpoint(TRUNCATE)")
            .execute(&mut connection)
            .await?;
        Ok(connection.close().await?)
    }
}

impl Writer {
    /// Deletes all of the rows or none.
    pub async fn delete(&mut self, deletion: &Deletion) -> Result<()> {
        // The objects that these rows name are removed next, so the rows must not come back.
        self.set_durability(Durability::PowerCut).await?;
        let cache = self.cache.clone();
        let _writing = cache.begin_write(|_| true);
        let mut transaction = self.begin().await?;
        for table in TABLES {
            let (condition, value) = match deletion {
                Deletion::Rows(rows) => {
                    let of_table = rows.iter().filter(|id| id.table == table);
                    let ids: Vec<i64> = of_table.map(|id| id.row).collect();
                    let condition = "rowid IN (SELECT value FROM json_each(?))";
                    (condition, serde_json::to_string(&ids)?)
                }
                Deletion::Goal(goal) => (table.of_one_goal(), goal.to_string()),
            };
            let delete = format!("DELETE FROM {} WHERE {condition}", table.name());
            query(AssertSqlSafe(delete))
                .bind(value)
                .execute(&mut *transaction)
                .await?;
        }
        Ok(transaction.commit().await?)
    }
}

impl Table {
    fn name(self) -> &'static str {
        match self {
            Self::Goals => "goals",
            Self::Nodes => "nodes",
            Self::Provenances => "proofs",
            Self::Attempts => "attempts",
            Self::Evidence => "evidence",
            Self::Documents => "documents",
            Self::Events => "events",
            Self::Charges => "charges",
            Self::Opinions => "opinions",
            Self::Contributions => "contributions",
        }
    }

    /// Returns SQL for the rows of one goal. Each has its id, what its record doesn't say, and its record.
    fn select_rows(self) -> String {
        let key = match self {
            Self::Attempts => "node",
            Self::Documents => "digest",
            _ => "''",
        };
        format!(
            "SELECT rowid, {key}, record FROM {} WHERE {}",
            self.name(),
            self.of_one_goal()
        )
    }

    /// Returns an SQL condition whose one parameter is the goal's id.
    fn of_one_goal(self) -> &'static str {
        match self {
            Self::Goals => "id = ?",
            _ => "goal = ?",
        }
    }

    /// Returns None for a damaged row.
    fn parse(self, key: &str, record: &[u8]) -> Option<RowContent> {
        Some(match self {
            Self::Goals => RowContent::Goal(from_json(record)?),
            Self::Nodes => RowContent::Node(from_json(record)?),
            Self::Provenances => RowContent::Provenance(from_json(record)?),
            Self::Attempts => RowContent::Attempt(key.into(), from_json(record)?),
            Self::Evidence => RowContent::Evidence(from_json(record)?),
            Self::Documents => parse_document(key.parse().ok()?, record)?,
            Self::Events => RowContent::Event {
                time: from_json::<GoalEvent>(record).map(|event| event.time),
            },
            Self::Charges | Self::Opinions | Self::Contributions => RowContent::Other,
        })
    }
}

fn parse_document(digest: Digest, record: &[u8]) -> Option<RowContent> {
    if from_json::<SpecValues>(record).is_some() {
        return Some(RowContent::SpecValues(digest));
    }
    Some(RowContent::PlanSource(digest, from_json(record)?))
}

fn from_json<T: DeserializeOwned>(record: &[u8]) -> Option<T> {
    serde_json::from_slice(record).ok()
}
