use std::fs;

use super::*;
use crate::record::{GoalId, News};

async fn database_with_events(file: &Path, count: usize) {
    let (mut writer, db) = open(file).await.unwrap();
    let note = |_| {
        Write::News(News::note(&GoalId::from_name("g", None), "'; DROP TABLE events; --".into(), 0))
    };
    writer.commit(&Vec::from_iter((0..count).map(note))).await.unwrap();
    assert_eq!(
        db.news(Some("g"), count as i64 - 1).await.unwrap()[0].reason.as_deref(),
        Some("'; DROP TABLE events; --")
    );
    db.close().await;
    writer.close().await.unwrap();
}

async fn refusal(file: &Path) -> String {
    let before = fs::read(file).unwrap();
    let error = open(file).await.err().unwrap().to_string();
    assert!(fs::read(file).unwrap() == before, "the file was changed");
    error
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state.db");
    database_with_events(&file, 1).await;
    let mut connection = SqliteConnection::connect_with(&options(&file)).await.unwrap();
    assert_eq!(stored_version(&mut connection).await.unwrap(), 1);
    sqlx::query("PRAGMA user_version = 99").execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();
    assert!(
        refusal(&file)
            .await
            .contains("format version 99, from a newer gatework; this one reads up to 1")
    );
}

#[tokio::test]
async fn a_damaged_database_is_named_and_kept_wherever_the_damage_is() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state.db");
    database_with_events(&file, 2000).await;
    let whole = fs::read(&file).unwrap();
    fs::create_dir(folder.path().join(layout::OBJECTS)).unwrap();
    let half = whole.len() / 8192 * 4096;
    let scribbled = [&whole[..half], &[0xab; 8192], &whole[half + 8192..]].concat();
    for bytes in
        [&b"not a database, whatever its name says".repeat(9)[..], &[], &whole[..half], &scribbled]
    {
        fs::write(&file, bytes).unwrap();
        let error = refusal(&file).await;
        assert!(error.contains("state.db is damaged") && error.contains("It was kept"), "{error}");
    }
}
