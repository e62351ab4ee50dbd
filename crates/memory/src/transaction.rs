//! Writes entries so that each one's record, its terms and its vector stay in step.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use sqlx::{SqliteConnection, SqliteTransaction, query, query_as, query_scalar};

use crate::database::parse_json;
use crate::text::{normalized, terms};
use crate::{Memory, MemoryAction, MemoryAuthor, MemoryEntry, vectors};

/// A transaction that holds the database's write lock.
pub(crate) struct MemoryTransaction {
    sql: SqliteTransaction<'static>,
    /// How the number of entries with each term has changed. This is written once, at the commit.
    term_count_changes: HashMap<String, i64>,
}

impl Memory {
    pub(crate) async fn begin_write(&self) -> Result<MemoryTransaction> {
        Ok(MemoryTransaction {
            sql: self.pool.begin_with("BEGIN IMMEDIATE").await?,
            term_count_changes: HashMap::new(),
        })
    }
}

impl MemoryTransaction {
    pub fn connection(&mut self) -> &mut SqliteConnection {
        &mut self.sql
    }

    pub async fn entry(&mut self, id: &str) -> Result<Option<MemoryEntry>> {
        Ok(self.numbered_entry(id).await?.map(|(_, entry)| entry))
    }

    async fn numbered_entry(&mut self, id: &str) -> Result<Option<(i64, MemoryEntry)>> {
        let row: Option<(i64, String)> =
            query_as("SELECT number, record FROM entries WHERE id = ?")
                .bind(id)
                .fetch_optional(self.connection())
                .await?;
        match row {
            Some((number, record)) => Ok(Some((number, parse_json(&record)?))),
            None => Ok(None),
        }
    }

    /// Adds an entry, or replaces the one with its id.
    pub async fn put(&mut self, entry: &MemoryEntry) -> Result<()> {
        let old = self.entry(&entry.id).await?;
        let is_same_problem = old.as_ref().is_some_and(|old| old.problem == entry.problem);
        // An empty `model` marks an entry whose problem is still to be embedded.
        let number: i64 = query_scalar(
            "INSERT INTO entries VALUES (NULL, ?1, '', ?2)
             ON CONFLICT (id) DO UPDATE SET record = ?2, model = iif(?3, model, '')
             RETURNING number",
        )
        .bind(&entry.id)
        .bind(serde_json::to_string(entry)?)
        .bind(is_same_problem)
        .fetch_one(self.connection())
        .await?;
        if let Some(old) = old {
            if is_same_problem && old.solution == entry.solution {
                return Ok(());
            }
            self.remove_terms(number).await?;
        }
        self.add_terms(number, entry).await
    }

    /// Removes the entry or the note with this id. Returns false if there is none.
    pub async fn remove(&mut self, id: &str) -> Result<bool> {
        if let Some((number, entry)) = self.numbered_entry(id).await? {
            // A verified solution quotes its attempt's handoff, and so does that node's note.
            for event in &entry.history {
                if event.action == MemoryAction::Verified {
                    self.remove_handoff_notes(&event.by).await?;
                }
            }
            self.remove_terms(number).await?;
            vectors::erase(self.connection(), number).await?;
        }
        let result = query(
            "DELETE FROM entries WHERE id = ?1;
             DELETE FROM uses WHERE entry = ?1;
             DELETE FROM notes WHERE id = ?1",
        )
        .bind(id)
        .execute(self.connection())
        .await?;
        Ok(result.rows_affected() > 0)
    }

    pub async fn commit(mut self) -> Result<()> {
        query(
            "INSERT INTO terms SELECT key, value FROM json_each(?1) WHERE true
             ON CONFLICT DO UPDATE SET entries = entries + excluded.entries;
             DELETE FROM terms WHERE entries <= 0 AND term IN (SELECT key FROM json_each(?1))",
        )
        .bind(serde_json::to_string(&self.term_count_changes)?)
        .execute(self.connection())
        .await?;
        Ok(self.sql.commit().await?)
    }

    /// The text of a handoff's note starts with the name of its node.
    async fn remove_handoff_notes(&mut self, author: &MemoryAuthor) -> Result<()> {
        query(
            "DELETE FROM notes
             WHERE repository = ? AND record ->> 'goal' = ? AND record ->> 'kind' = 'handoff'
               AND instr(record ->> 'text', ? || ' ') = 1",
        )
        .bind(&author.repository)
        .bind(&author.goal)
        .bind(&author.node)
        .execute(self.connection())
        .await?;
        Ok(())
    }

    async fn add_terms(&mut self, number: i64, entry: &MemoryEntry) -> Result<()> {
        let solution = entry.solution.as_deref().unwrap_or_default();
        let problem_terms = terms(&normalized(&entry.problem)).join(" ");
        let solution_terms = terms(&normalized(solution)).join(" ");
        self.change_term_counts(&problem_terms, &solution_terms, 1);
        query("INSERT INTO words (rowid, problem, solution) VALUES (?, ?, ?)")
            .bind(number)
            .bind(problem_terms)
            .bind(solution_terms)
            .execute(self.connection())
            .await?;
        Ok(())
    }

    async fn remove_terms(&mut self, number: i64) -> Result<()> {
        let row: Option<(String, String)> =
            query_as("SELECT problem, solution FROM words WHERE rowid = ?")
                .bind(number)
                .fetch_optional(self.connection())
                .await?;
        if let Some((problem_terms, solution_terms)) = row {
            self.change_term_counts(&problem_terms, &solution_terms, -1);
        }
        query("DELETE FROM words WHERE rowid = ?")
            .bind(number)
            .execute(self.connection())
            .await?;
        Ok(())
    }

    fn change_term_counts(&mut self, problem_terms: &str, solution_terms: &str, change: i64) {
        let distinct: BTreeSet<&str> = problem_terms
            .split_whitespace()
            .chain(solution_terms.split_whitespace())
            .collect();
        for term in distinct {
            *self.term_count_changes.entry(term.into()).or_default() += change;
        }
    }
}
