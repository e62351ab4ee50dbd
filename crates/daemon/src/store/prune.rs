//! Rows as `gc` sees them: by table and key, with their text.

use anyhow::Result;
use sqlx::{AssertSqlSafe, query, query_as};

use super::{Db, Durability, Writer};
use gatework_core::record::GoalId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Table {
    Goals,
    Nodes,
    Proofs,
    Attempts,
    Evidence,
    Documents,
    Events,
    Charges,
    Opinions,
    Contributions,
}

pub struct StoredRow {
    pub table: Table,
    /// An attempt's number and node, evidence's id, a document's hash, or an event's time.
    pub key: String,
    pub text: String,
    row_id: i64,
}

impl Table {
    /// Its name, its column for the goal, and SQL for a row's key.
    fn sql(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Goals => ("goals", "id", "id"),
            Self::Nodes => ("nodes", "goal", "name"),
            Self::Proofs => ("proofs", "goal", "goal"),
            Self::Attempts => ("attempts", "goal", "number || ' ' || node"),
            Self::Evidence => ("evidence", "goal", "id"),
            Self::Documents => ("documents", "goal", "digest"),
            Self::Charges => ("charges", "goal", "CAST(id AS TEXT)"),
            Self::Contributions => ("contributions", "goal", "CAST(id AS TEXT)"),
            Self::Opinions => ("opinions", "goal", "digest"),
            Self::Events => (
                "events",
                "goal",
                "CAST(coalesce(iif(json_valid(record), record ->> 'time', NULL), 0) AS TEXT)",
            ),
        }
    }
}

impl Db {
    /// A row comes after all that could refer to it.
    pub async fn rows(&self, goal: &GoalId) -> Result<Vec<StoredRow>> {
        use Table::{
            Attempts, Charges, Contributions, Documents, Events, Evidence, Goals, Nodes, Opinions,
            Proofs,
        };
        let mut rows = Vec::new();
        for table in [
            Goals,
            Nodes,
            Proofs,
            Attempts,
            Evidence,
            Documents,
            Events,
            Charges,
            Opinions,
            Contributions,
        ] {
            let (name, column, key) = table.sql();
            let select = query_as(AssertSqlSafe(format!(
                "SELECT rowid, {key}, record FROM {name} WHERE {column} = ?"
            )));
            let found: Vec<(i64, Vec<u8>, Vec<u8>)> =
                select.bind(goal.as_str()).fetch_all(&self.0).await?;
            rows.extend(found.into_iter().map(|(row_id, key, text)| StoredRow {
                table,
                key: String::from_utf8_lossy(&key).into(),
                text: String::from_utf8_lossy(&text).into(),
                row_id,
            }));
        }
        Ok(rows)
    }
}

impl Writer {
    pub async fn delete(&mut self, rows: &[StoredRow]) -> Result<()> {
        // The objects that these rows name are removed next.
        self.set_durability(Durability::PowerCut).await?;
        let recent = self.recent.clone();
        let _writing = recent.begin(|_| true);
        let mut transaction = self.begin().await?;
        for row in rows {
            let delete = query(AssertSqlSafe(format!(
                "DELETE FROM {} WHERE rowid = ?",
                row.table.sql().0
            )));
            delete.bind(row.row_id).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Gives the room of deleted rows back to the disk.
    pub async fn shrink(&mut self) -> Result<()> {
        query("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
            .execute(&mut self.connection)
            .await?;
        Ok(())
    }
}
