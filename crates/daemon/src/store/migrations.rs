//! The migrations of the database, which are built into the program.

use sqlx::SqlStr;
use sqlx::migrate::{Migration, MigrationType, Migrator};

/// Each migration's description and SQL, in order. They are listed here by hand, because sqlx's macro
/// for this makes every build compile SQLite a second time.
const MIGRATIONS: &[(&str, &str)] = &[
    ("goals", include_str!("../../migrations/0001_goals.sql")),
    (
        "verdicts by key",
        include_str!("../../migrations/0002_verdicts_by_key.sql"),
    ),
];

pub(super) fn migrator() -> Migrator {
    let mut migrations = Vec::new();
    for (version, (description, sql)) in (1..).zip(MIGRATIONS) {
        let is_outside_a_transaction = false;
        migrations.push(Migration::new(
            version,
            (*description).into(),
            MigrationType::Simple,
            SqlStr::from_static(sql),
            is_outside_a_transaction,
        ));
    }
    Migrator::with_migrations(migrations)
}

/// The format version of the stored data is the number of the last migration.
pub(super) fn present_format() -> i64 {
    MIGRATIONS.len() as i64
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[tokio::test]
    async fn the_list_has_every_file_of_the_folder() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("migrations");
        let summary = |migrator: Migrator| -> Vec<_> {
            let each = migrator.iter().cloned();
            each.map(|it| (it.version, it.description, it.checksum, it.no_tx))
                .collect()
        };
        let in_folder = Migrator::new(folder).await.unwrap();
        assert_eq!(summary(migrator()), summary(in_folder));
    }
}
