//! The memory's database: opening it, and keeping an entry, its terms and its vector in step.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{SqliteConnection, SqliteTransaction, query, query_as, query_scalar};

use super::entry::{EntryEvent, MemoryAction};
use super::{Memory, MemoryEntry, text, vectors};

/// The format version is the number of these that have been applied.
const MIGRATIONS: &[&str] = &[include_str!("../migrations/0001_entries.sql")];

/// A transaction that writes.
pub(super) struct Change {
    pub transaction: SqliteTransaction<'static>,
    /// How each term's count has changed.
    terms: HashMap<String, i64>,
}

impl Memory {
    /// None where nothing has been stored yet.
    pub async fn open(file: &Path) -> Result<Option<Self>> {
        if file.exists() {
            Self::create(file).await.map(Some)
        } else {
            Ok(None)
        }
    }

    pub async fn create(file: &Path) -> Result<Self> {
        Self::connect(file).await.map_err(|error| {
            anyhow!(
                "can't open the memory {}: {}",
                file.display(),
                error.root_cause()
            )
        })
    }

    async fn connect(file: &Path) -> Result<Self> {
        let folder = file.parent().unwrap_or(file);
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let options = SqliteConnectOptions::new()
            .filename(file)
            .create_if_missing(true)
            .busy_timeout(Duration::from_secs(60));
        let options = options
            .synchronous(SqliteSynchronous::Full)
            .pragma("secure_delete", "on")
            .pragma("journal_size_limit", "4194304");
        let pool = |options| {
            SqlitePoolOptions::new()
                .max_connections(4)
                .acquire_timeout(Duration::from_secs(300))
                .test_before_acquire(false)
                .connect_lazy_with(options)
        };
        let memory = Self {
            pool: pool(options.clone()),
            vectors: Default::default(),
        };
        if memory.version().await? < MIGRATIONS.len() {
            // SQLite doesn't wait for another process that is turning on its write-ahead log.
            let lock = std::fs::File::create(folder.join("lock"))?;
            let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
            let writer = pool(options.journal_mode(SqliteJournalMode::Wal));
            let mut transaction = writer.begin_with("BEGIN IMMEDIATE").await?;
            let version: u32 = query_scalar("PRAGMA user_version")
                .fetch_one(&mut *transaction)
                .await?;
            for (done, migration) in MIGRATIONS.iter().enumerate().skip(version as usize) {
                sqlx::raw_sql(sqlx::AssertSqlSafe(format!(
                    "{migration}; PRAGMA user_version = {}",
                    done + 1
                )))
                .execute(&mut *transaction)
                .await?;
            }
            transaction.commit().await?;
            writer.close().await;
        }
        Ok(memory)
    }

    async fn version(&self) -> Result<usize> {
        match query_scalar::<_, u32>("PRAGMA user_version")
            .fetch_one(&self.pool)
            .await? as usize
        {
            version if version > MIGRATIONS.len() => {
                bail!("it has format version {version}, from a newer gatework, and was not changed")
            }
            version => Ok(version),
        }
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    pub(super) async fn change(&self) -> Result<Change> {
        Ok(Change {
            transaction: self.pool.begin_with("BEGIN IMMEDIATE").await?,
            terms: HashMap::new(),
        })
    }

    pub async fn is_empty(&self) -> Result<bool> {
        Ok(query_scalar("SELECT NOT EXISTS (SELECT 1 FROM entries)")
            .fetch_one(&self.pool)
            .await?)
    }

    /// The next entries after the one with this number, oldest first.
    pub async fn page(&self, after: i64) -> Result<Vec<(i64, MemoryEntry)>> {
        let rows = query_as::<_, (i64, String)>(
            "SELECT number, record FROM entries WHERE number > ? ORDER BY number LIMIT 1000",
        );
        rows.bind(after)
            .fetch_all(&self.pool)
            .await?
            .iter()
            .map(|(number, record)| Ok((*number, parse(record)?)))
            .collect()
    }

    /// Records whether the gate passed after these entries were in a brief. Only the first word on an attempt counts.
    pub async fn record_use(&self, entries: &[String], attempt: &str, passed: bool) -> Result<()> {
        let insert = query(
            "INSERT OR IGNORE INTO uses SELECT id, ?, ? FROM entries WHERE id IN (SELECT value FROM json_each(?))",
        );
        insert
            .bind(attempt)
            .bind(passed)
            .bind(serde_json::to_string(entries)?)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Removes an entry or a note, and overwrites what the files held of it. False where there is none.
    pub async fn forget(&self, id: &str) -> Result<bool> {
        let mut change = self.change().await?;
        let entry = get(&mut change.transaction, id).await?;
        if let Some((number, entry)) = &entry {
            // A cure has its attempt's handoff in it, and so does that node's note.
            for EntryEvent { by, .. } in entry
                .history
                .iter()
                .filter(|event| event.deed == MemoryAction::Verified)
            {
                query("DELETE FROM notes WHERE repository = ? AND record ->> 'goal' = ? AND record ->> 'kind' = 'handoff' AND instr(record ->> 'text', ? || ' ') = 1")
.bind(&by.repository).bind(&by.goal).bind(&by.node).execute(&mut *change.transaction).await?;
            }
            change.unindex(*number).await?;
            vectors::erase(&mut change.transaction, *number).await?;
        }
        let delete = query(
            "DELETE FROM entries WHERE id = ?1; DELETE FROM uses WHERE entry = ?1; DELETE FROM notes WHERE id = ?1",
        );
        let removed = delete
            .bind(id)
            .execute(&mut *change.transaction)
            .await?
            .rows_affected();
        change.commit().await?;
        let (is_busy, ..): (bool, i64, i64) = query_as("PRAGMA wal_checkpoint(TRUNCATE)")
            .fetch_one(&self.pool)
            .await?;
        anyhow::ensure!(
            !is_busy,
            "it is removed, but another process keeps a copy in the write-ahead log; run this again"
        );
        Ok(removed > 0)
    }
}

impl Change {
    /// Adds an entry, or replaces the one with its id.
    pub async fn put(&mut self, entry: &MemoryEntry) -> Result<()> {
        let old = get(&mut self.transaction, &entry.id).await?;
        let is_same_problem = old
            .as_ref()
            .is_some_and(|(_, old)| old.problem == entry.problem);
        let upsert = query_scalar(
            "INSERT INTO entries VALUES (NULL, ?1, '', ?2) ON CONFLICT (id) DO UPDATE SET record = ?2, model = iif(?3, model, '') RETURNING number",
        );
        let number: i64 = upsert
            .bind(&entry.id)
            .bind(serde_json::to_string(entry)?)
            .bind(is_same_problem)
            .fetch_one(&mut *self.transaction)
            .await?;
        match old {
            Some((_, old)) if is_same_problem && old.solution == entry.solution => return Ok(()),
            Some(_) => self.unindex(number).await?,
            None => {}
        }
        let [problem, solution] = [
            &entry.problem,
            entry.solution.as_deref().unwrap_or_default(),
        ]
        .map(|part| text::terms(&text::normalized(part)).join(" "));
        self.count([&problem, &solution], 1);
        query("INSERT INTO words (rowid, problem, solution) VALUES (?, ?, ?)")
            .bind(number)
            .bind(problem)
            .bind(solution)
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }

    async fn unindex(&mut self, number: i64) -> Result<()> {
        let old =
            query_as::<_, (String, String)>("SELECT problem, solution FROM words WHERE rowid = ?");
        if let Some((problem, solution)) = old
            .bind(number)
            .fetch_optional(&mut *self.transaction)
            .await?
        {
            self.count([&problem, &solution], -1);
        }
        query("DELETE FROM words WHERE rowid = ?")
            .bind(number)
            .execute(&mut *self.transaction)
            .await?;
        Ok(())
    }

    fn count(&mut self, texts: [&str; 2], step: i64) {
        for term in BTreeSet::from_iter(texts.iter().flat_map(|text| text.split_whitespace())) {
            *self.terms.entry(term.into()).or_default() += step;
        }
    }

    pub async fn commit(mut self) -> Result<()> {
        let count = query(
            "INSERT INTO terms SELECT key, value FROM json_each(?1) WHERE true ON CONFLICT DO UPDATE SET entries = entries + excluded.entries;
             DELETE FROM terms WHERE entries <= 0 AND term IN (SELECT key FROM json_each(?1))",
        );
        count
            .bind(serde_json::to_string(&self.terms)?)
            .execute(&mut *self.transaction)
            .await?;
        Ok(self.transaction.commit().await?)
    }
}

pub(super) async fn get(
    connection: &mut SqliteConnection,
    id: &str,
) -> Result<Option<(i64, MemoryEntry)>> {
    let row =
        query_as::<_, (i64, String)>("SELECT number, record FROM entries WHERE id = ?").bind(id);
    row.fetch_optional(connection)
        .await?
        .map(|(number, record)| Ok((number, parse(&record)?)))
        .transpose()
}

pub(super) fn parse<T: serde::de::DeserializeOwned>(record: &str) -> Result<T> {
    serde_json::from_str(record).context("a record in the memory is damaged")
}
