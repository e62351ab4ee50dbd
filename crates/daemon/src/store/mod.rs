//! Where state lives: a folder for each repository, and the SQLite database in it.

mod layout;
mod long_path;
mod prune;
mod read;
mod recent;
#[cfg(test)]
mod tests;
mod write;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
pub use layout::StateLayout;
pub use prune::{StoredRow, Table};
pub use read::Damaged;
use recent::GoalCache;
pub use recent::Nodes;
use sqlx::migrate::Migrator;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{Connection, SqliteConnection, SqlitePool};
pub use write::{Durability, Write, Writer};

static MIGRATOR: Migrator = sqlx::migrate!();

/// Reads what has been committed. Any number may exist, in any process.
#[derive(Clone)]
pub struct Db(SqlitePool, GoalCache);

/// The format of the stored data: the number of the last migration.
pub fn format_version() -> i64 {
    MIGRATOR
        .iter()
        .map(|migration| migration.version)
        .max()
        .unwrap_or(0)
}

/// Opens the database for the one process that may write it, and brings it up to date.
pub async fn open(file: &Path) -> Result<(Writer, Db)> {
    inspect(file).await?;

    let writing = options(file)
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal);
    let writing = writing
        .synchronous(SqliteSynchronous::Full)
        .pragma("journal_size_limit", "4194304");
    let mut writer = SqliteConnection::connect_with(&writing)
        .await
        .map_err(|error| explain(file, error))?;
    MIGRATOR
        .run(&mut writer)
        .await
        .with_context(|| format!("can't set up the database {}", file.display()))?;
    let stamp = format!("PRAGMA user_version = {}", format_version());
    if stored_version(&mut writer).await? != format_version() {
        sqlx::query(sqlx::AssertSqlSafe(stamp))
            .execute(&mut writer)
            .await?;
    }
    let db = Db::lazy(file);
    Ok((
        Writer {
            connection: writer,
            recent: db.1.clone(),
            durability: Durability::PowerCut,
        },
        db,
    ))
}

impl Db {
    /// For a process that only looks. None where there is no database of this format yet.
    pub async fn open(file: &Path) -> Result<Option<Self>> {
        Ok((inspect(file).await? == format_version()).then(|| Self::lazy(file)))
    }

    fn lazy(file: &Path) -> Self {
        let pool = SqlitePoolOptions::new()
            .max_connections(4)
            .idle_timeout(None)
            .max_lifetime(None);
        Self(
            pool.test_before_acquire(false)
                .connect_lazy_with(reading(file)),
            GoalCache::default(),
        )
    }

    /// For a database that was moved while it was open. The connections that exist are still good.
    pub fn follow(&self, file: &Path) {
        self.0.set_connect_options(reading(file));
    }

    pub async fn close(&self) {
        self.0.close().await;
    }
}

fn options(file: &Path) -> SqliteConnectOptions {
    let options = SqliteConnectOptions::new().busy_timeout(Duration::from_secs(10));
    match long_path::detour(file) {
        Some((path, layer)) => options.filename(path).vfs(layer),
        None => options.filename(file),
    }
}

fn reading(file: &Path) -> SqliteConnectOptions {
    options(file).pragma("query_only", "on")
}

async fn stored_version(connection: &mut SqliteConnection) -> sqlx::Result<i64> {
    sqlx::query_scalar("PRAGMA user_version")
        .fetch_one(connection)
        .await
}

/// The format version of a sound database, or 0 where there is none yet. It only reads, so a file
/// that is refused stays as it is.
async fn inspect(file: &Path) -> Result<i64> {
    // Only a database that is still being created has this kind of journal. Whoever opens it for
    // writing rolls that back, which a reader can't.
    if file.with_extension("db-journal").exists() && !file.with_file_name(layout::OBJECTS).exists()
    {
        return Ok(0);
    }
    match file.metadata().map(|metadata| metadata.len()) {
        // SQLite would take an empty file for a new database. The objects are made after it.
        Ok(0) if file.with_file_name(layout::OBJECTS).exists() => {
            return Err(damaged(file, "it is empty"));
        }
        Ok(0) | Err(_) => return Ok(0),
        Ok(_) => {}
    }
    let reader = SqliteConnection::connect_with(&options(file).read_only(true)).await;
    let mut reader = reader.map_err(|error| explain(file, error))?;
    let version = stored_version(&mut reader)
        .await
        .map_err(|error| explain(file, error))?;
    if version > format_version() {
        bail!(
            "the database {} has format version {version}, from a newer gatework; this one reads \
             up to {}. Upgrade gatework. The file was not changed",
            file.display(),
            format_version()
        );
    }
    let check = sqlx::query_scalar::<_, String>("PRAGMA quick_check(1)")
        .fetch_one(&mut reader)
        .await;
    match check.map_err(|error| explain(file, error))?.as_str() {
        "ok" => Ok(reader.close().await.map(|()| version)?),
        problem => Err(damaged(file, &problem.replace('\n', " "))),
    }
}

fn explain(file: &Path, error: sqlx::Error) -> anyhow::Error {
    const CORRUPT: i32 = 11;
    const NOT_A_DATABASE: i32 = 26;
    let Some(error) = error.as_database_error() else {
        return error.into();
    };
    match error
        .code()
        .and_then(|code| code.parse::<i32>().ok())
        .map(|code| code & 0xff)
    {
        Some(CORRUPT | NOT_A_DATABASE) => damaged(file, error.message()),
        _ => anyhow!(
            "can't open the database {}: {}",
            file.display(),
            error.message()
        ),
    }
}

fn damaged(file: &Path, problem: &str) -> anyhow::Error {
    anyhow!(
        "the database {} is damaged ({problem}). It was kept as it is: restore it from a backup, or move it \
         away to start afresh. Your repository and its branches are not affected",
        file.display()
    )
}
