//! Tells whether the database is exactly as a daemon closed it. Checking it for damage reads all of it,
//! which is worth the time only if something else may have happened to the file.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Without the stamp the next start only takes longer, so a failure is ignored.
pub fn write(database: &Path) {
    if let Some(stamp) = present_stamp(database) {
        let _ = fs::write(stamp_file(database), stamp);
    }
}

pub(super) fn matches(database: &Path) -> bool {
    let written = fs::read_to_string(stamp_file(database)).ok();
    written.is_some() && written == present_stamp(database)
}

/// Returns None while the write-ahead log has a part of the content.
fn present_stamp(database: &Path) -> Option<String> {
    let log = database.with_extension("db-wal").metadata();
    if log.is_ok_and(|log| log.len() > 0) {
        return None;
    }
    let file = database.metadata().ok()?;
    let changed = format!("{}.{}", file.ctime(), file.ctime_nsec());
    Some(format!("{} {} {changed}\n", file.ino(), file.len()))
}

fn stamp_file(database: &Path) -> PathBuf {
    database.with_extension("closed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_matches_until_the_database_or_its_log_is_written() {
        let folder = tempfile::tempdir().unwrap();
        let database = folder.path().join("state.db");
        for changed in ["state.db", "state.db-wal"] {
            fs::write(&database, "sound").unwrap();
            write(&database);
            assert!(matches(&database));
            fs::write(folder.path().join(changed), "damaged").unwrap();
            assert!(!matches(&database), "{changed}");
        }
    }
}
