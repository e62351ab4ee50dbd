//! Reads the ids of a repository's goals for a shell that completes one, with no daemon.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use gatework_core::record::GoalId;
use sqlx::{Connection, SqliteConnection, query_scalar};

use super::options;

/// A person is waiting at the keyboard.
const BUSY_TIMEOUT: Duration = Duration::from_millis(200);

/// Lists the open goals first, and then the others from the latest. Unlike `Db::open`, this doesn't check
/// every page of the database first.
pub async fn goal_ids_in(database: &Path) -> Result<Vec<GoalId>> {
    let reading = options(database).read_only(true).busy_timeout(BUSY_TIMEOUT);
    let mut connection = SqliteConnection::connect_with(&reading).await?;
    let sql = "SELECT id FROM goals ORDER BY is_open DESC, ended DESC NULLS FIRST, id";
    let ids: Vec<String> = query_scalar(sql).fetch_all(&mut connection).await?;
    connection.close().await?;
    Ok(ids.iter().filter_map(|id| GoalId::parse(id).ok()).collect())
}
