//! Opens and migrates the memory's database, and runs the queries that need no search index.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{AssertSqlSafe, SqlitePool, query, query_as, query_scalar};

use crate::{Memory, MemoryEntry};

/// The format version is the number of these that have been applied.
const MIGRATIONS: &[&str] = &[include_str!("../migrations/0001_entries.sql")];

impl Memory {
    /// Returns `None` where nothing has been stored yet.
    pub async fn open(file: &Path) -> Result<Option<Self>> {
        if !file.exists() {
            return Ok(None);
        }
        Ok(Some(Self::create(file).await?))
    }

    /// Opens the database, and first makes it if it doesn't exist.
    pub async fn create(file: &Path) -> Result<Self> {
        Self::connect(file).await.map_err(|error| {
            let cause = error.root_cause();
            anyhow!("can't open the memory {}: {cause}", file.display())
        })
    }

    async fn connect(file: &Path) -> Result<Self> {
        let folder = file.parent().unwrap_or(file);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let options = SqliteConnectOptions::new()
            .filename(file)
            .create_if_missing(true)
            .busy_timeout(Duration::from_secs(60))
            .synchronous(SqliteSynchronous::Full)
            .pragma("secure_delete", "on")
            .pragma("journal_size_limit", "4194304");
        let pool = new_pool(options.clone());
        let version: u32 = query_scalar("PRAGMA user_version").fetch_one(&pool).await?;
        ensure!(
            version as usize <= MIGRATIONS.len(),
            "it has format version {version}, from a newer gatework, and was not changed"
        );
        if (version as usize) < MIGRATIONS.len() {
            migrate(folder, options).await?;
        }
        Ok(Self {
            pool,
            vectors: Default::default(),
        })
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    pub async fn is_empty(&self) -> Result<bool> {
        let is_empty = query_scalar("SELECT NOT EXISTS (SELECT 1 FROM entries)");
        Ok(is_empty.fetch_one(&self.pool).await?)
    }

    /// Returns the next entries after the one with this number, oldest first, each with its number.
    pub async fn page(&self, after: i64) -> Result<Vec<(i64, MemoryEntry)>> {
        let rows: Vec<(i64, String)> = query_as(
            "SELECT number, record FROM entries WHERE number > ? ORDER BY number LIMIT 1000",
        )
        .bind(after)
        .fetch_all(&self.pool)
        .await?;
        rows.into_iter()
            .map(|(number, record)| Ok((number, parse_json(&record)?)))
            .collect()
    }

    /// Records whether the gate passed after these entries were in an attempt's brief. Only the first
    /// result for an attempt counts.
    pub async fn record_use(&self, entries: &[String], attempt: &str, passed: bool) -> Result<()> {
        query(
            "INSERT OR IGNORE INTO uses
             SELECT id, ?, ? FROM entries WHERE id IN (SELECT value FROM json_each(?))",
        )
        .bind(attempt)
        .bind(passed)
        .bind(serde_json::to_string(entries)?)
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Makes an entry one for all repositories. Returns false if none has this id.
    pub async fn share(&self, id: &str) -> Result<bool> {
        let mut transaction = self.begin_write().await?;
        let Some(mut entry) = transaction.entry(id).await? else {
            return Ok(false);
        };
        entry.share();
        transaction.put(&entry).await?;
        transaction.commit().await?;
        Ok(true)
    }

    /// Removes an entry or a note, and overwrites what the files held of it. Returns false if nothing
    /// has this id.
    pub async fn forget(&self, id: &str) -> Result<bool> {
        let mut transaction = self.begin_write().await?;
        let was_removed = transaction.remove(id).await?;
        transaction.commit().await?;
        // The first column of the answer says whether another process blocked the checkpoint.
        let was_blocked: bool = query_scalar("PRAGMA wal_checkpoint(TRUNCATE)")
            .fetch_one(&self.pool)
            .await?;
        ensure!(
            !was_blocked,
            "it is removed, but another process keeps a copy in the write-ahead log; run this again"
        );
        Ok(was_removed)
    }
}

pub(crate) fn parse_json<T: DeserializeOwned>(record: &str) -> Result<T> {
    serde_json::from_str(record).context("a record in the memory is damaged")
}

fn new_pool(options: SqliteConnectOptions) -> SqlitePool {
    SqlitePoolOptions::new()
        .max_connections(4)
        .acquire_timeout(Duration::from_secs(300))
        .test_before_acquire(false)
        .connect_lazy_with(options)
}

async fn migrate(folder: &Path, options: SqliteConnectOptions) -> Result<()> {
    // SQLite doesn't wait for another process that is turning on its write-ahead log, so a file is
    // locked until the end of this function.
    let file = File::create(folder.join("lock"))?;
    let _lock = tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await??;

    let pool = new_pool(options.journal_mode(SqliteJournalMode::Wal));
    let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
    // Another process may have migrated the database meanwhile.
    let version: u32 = query_scalar("PRAGMA user_version")
        .fetch_one(&mut *transaction)
        .await?;
    for (index, migration) in MIGRATIONS.iter().enumerate().skip(version as usize) {
        let script = format!("{migration}; PRAGMA user_version = {}", index + 1);
        sqlx::raw_sql(AssertSqlSafe(script))
            .execute(&mut *transaction)
            .await?;
    }
    transaction.commit().await?;
    pool.close().await;
    Ok(())
}
