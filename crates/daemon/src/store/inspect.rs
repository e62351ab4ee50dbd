//! Finds out whether a database can be used. It only reads, so a file that is refused stays as it is.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use sqlx::{Connection, SqliteConnection, query_scalar};

use super::{closing_stamp, layout, options, present_format};

/// SQLite opens no path of more than 512 bytes, with its symlinks resolved and a journal's suffix added.
const MAX_PATH_BYTES: usize = 500;

/// Returns the format version of a sound database, or None if there is none yet.
pub async fn format_of(file: &Path) -> Result<Option<i64>> {
    check_path_length(file)?;
    // The object store is made after the database, so it shows that the database was once whole.
    let was_ever_whole = file.with_file_name(layout::OBJECTS).exists();
    // Only a database that is still being created has this kind of journal. Whoever opens it for
    // writing rolls that back, which a reader can't.
    if file.with_extension("db-journal").exists() && !was_ever_whole {
        return Ok(None);
    }
    match file.metadata().map(|metadata| metadata.len()) {
        // SQLite would take an empty file for a new database.
        Ok(0) if was_ever_whole => return Err(damaged(file, "it is empty")),
        Ok(0) | Err(_) => return Ok(None),
        Ok(_) => {}
    }

    let is_as_closed = closing_stamp::matches(file);
    let explained = |error| explain(file, error);
    let reading = options(file).read_only(true);
    let mut reader = SqliteConnection::connect_with(&reading)
        .await
        .map_err(explained)?;
    let format = stored_format(&mut reader).await.map_err(explained)?;
    if format > present_format() {
        bail!(
            "the database {} has format version {format}, from a newer gatework; this one reads \
             up to {}. Upgrade gatework. The file was not changed",
            file.display(),
            present_format()
        );
    }
    if !is_as_closed {
        let check = query_scalar::<_, String>("PRAGMA quick_check(1)").fetch_one(&mut reader);
        let finding = check.await.map_err(explained)?;
        if finding != "ok" {
            return Err(damaged(file, &finding.replace('\n', " ")));
        }
    }
    reader.close().await?;
    // The version is 0 until the first migration has been finished.
    Ok(if format == 0 { None } else { Some(format) })
}

pub async fn stored_format(connection: &mut SqliteConnection) -> sqlx::Result<i64> {
    query_scalar("PRAGMA user_version")
        .fetch_one(connection)
        .await
}

pub fn explain(file: &Path, error: sqlx::Error) -> anyhow::Error {
    const CORRUPT: i32 = 11;
    const NOT_A_DATABASE: i32 = 26;
    let Some(cause) = error.as_database_error() else {
        return error.into();
    };
    let extended_code = cause.code().and_then(|code| code.parse::<i32>().ok());
    match extended_code.map(|code| code & 0xff) {
        Some(CORRUPT | NOT_A_DATABASE) => damaged(file, cause.message()),
        _ => anyhow!(
            "can't open the database {}: {}",
            file.display(),
            cause.message()
        ),
    }
}

fn check_path_length(file: &Path) -> Result<()> {
    let Some(folder) = file.parent().and_then(|folder| folder.canonicalize().ok()) else {
        return Ok(());
    };
    let length = folder
        .join(file.file_name().unwrap_or_default())
        .as_os_str()
        .len();
    if length > MAX_PATH_BYTES {
        bail!(
            "the state folder's path is too long for SQLite: its database would have a path of \
             {length} bytes, and the limit is {MAX_PATH_BYTES}. Move the folder {} to a shorter \
             path, and set GATEWORK_STATE to that",
            folder.display()
        );
    }
    Ok(())
}

fn damaged(file: &Path, problem: &str) -> anyhow::Error {
    anyhow!(
        "the database {} is damaged ({problem}). It was kept as it is: restore it from a backup, \
         or move it away to start afresh. Your repository and its branches are not affected",
        file.display()
    )
}
