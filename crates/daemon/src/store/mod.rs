//! Where state lives: a folder for each repository, and the SQLite database in it.

mod cache;
pub mod closing_stamp;
mod goal_ids;
mod inspect;
mod layout;
mod migrations;
mod plan_source;
mod read;
mod rows;
#[cfg(test)]
mod tests;
mod write;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{AssertSqlSafe, Connection, SqliteConnection, SqlitePool};

use cache::GoalCache;
pub use cache::Nodes;
pub use goal_ids::goal_ids_in;
pub use layout::StateLayout;
use migrations::{migrator, present_format};
pub use plan_source::PlanSource;
pub use read::Damaged;
pub use rows::{Deletion, RowContent, RowId, StoredRow};
pub use write::{Durability, Write, Writer};

const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
const READ_CONNECTIONS: u32 = 4;
/// SQLite cuts its write-ahead log back to this many bytes.
const LOG_SIZE_LIMIT: &str = "4194304";

/// Reads what has been committed. Any number of these may exist, in any process.
#[derive(Clone)]
pub struct Db {
    pool: SqlitePool,
    cache: GoalCache,
    /// Only a daemon migrates, so a process that merely looks may find an older format.
    format: i64,
}

/// Opens the database for the one process that may write it, and brings it up to the present format.
pub async fn open(file: &Path) -> Result<(Writer, Db)> {
    inspect::format_of(file).await?;
    let writing = options(file)
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        .pragma("journal_size_limit", LOG_SIZE_LIMIT);
    let connected = SqliteConnection::connect_with(&writing).await;
    let mut connection = connected.map_err(|error| inspect::explain(file, error))?;
    let migrated = migrator().run(&mut connection).await;
    migrated.with_context(|| format!("can't set up the database {}", file.display()))?;
    if inspect::stored_format(&mut connection).await? != present_format() {
        let stamp = format!("PRAGMA user_version = {}", present_format());
        sqlx::query(AssertSqlSafe(stamp))
            .execute(&mut connection)
            .await?;
    }
    let db = Db::new(file, present_format());
    let writer = Writer {
        connection,
        cache: db.cache.clone(),
        durability: Durability::PowerCut,
    };
    Ok((writer, db))
}

impl Db {
    /// Opens the database for a process that only looks. Returns None if there is none yet.
    pub async fn open(file: &Path) -> Result<Option<Self>> {
        match inspect::format_of(file).await? {
            Some(format) => Ok(Some(Self::new(file, format))),
            None => Ok(None),
        }
    }

    /// Has new connections go to where the database was moved. The ones that exist are still good.
    pub fn follow(&self, file: &Path) {
        self.pool.set_connect_options(reading(file));
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    fn new(file: &Path, format: i64) -> Self {
        let pool = SqlitePoolOptions::new()
            .max_connections(READ_CONNECTIONS)
            .idle_timeout(None)
            .max_lifetime(None)
            .test_before_acquire(false)
            .connect_lazy_with(reading(file));
        Self {
            pool,
            cache: GoalCache::default(),
            format,
        }
    }
}

fn options(file: &Path) -> SqliteConnectOptions {
    SqliteConnectOptions::new()
        .filename(file)
        .busy_timeout(BUSY_TIMEOUT)
}

fn reading(file: &Path) -> SqliteConnectOptions {
    options(file).pragma("query_only", "on")
}
