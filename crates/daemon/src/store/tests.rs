use std::fs;

use super::*;
use gatework_core::record::{GoalEvent, GoalId, NodeRecord, Row};

async fn database_with_events(file: &Path, count: usize) {
    let (mut writer, db) = open(file).await.unwrap();
    let note = |_| {
        Write::Event(GoalEvent::note(
            &GoalId::from_name("g", None),
            "'; DROP TABLE events; --".into(),
            0,
        ))
    };
    writer
        .commit(&Vec::from_iter((0..count).map(note)), Durability::Crash)
        .await
        .unwrap();
    assert_eq!(
        db.events_after(Some("g"), count as i64 - 1).await.unwrap()[0]
            .reason
            .as_deref(),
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
    let mut connection = SqliteConnection::connect_with(&options(&file))
        .await
        .unwrap();
    assert_eq!(inspect::stored_format(&mut connection).await.unwrap(), 2);
    sqlx::query("PRAGMA user_version = 99")
        .execute(&mut connection)
        .await
        .unwrap();
    connection.close().await.unwrap();
    assert!(
        refusal(&file)
            .await
            .contains("format version 99, from a newer gatework; this one reads up to 2")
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
    for bytes in [
        &b"not a database, whatever its name says".repeat(9)[..],
        &[],
        &whole[..half],
        &scribbled,
    ] {
        fs::write(&file, bytes).unwrap();
        let error = refusal(&file).await;
        assert!(
            error.contains("state.db is damaged") && error.contains("It was kept"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn rows_that_share_a_statement_keep_their_order_and_the_last_of_a_node_wins() {
    let goal = GoalId::from_name("g", None);
    for count in [1, 15, 16, 17, 70] {
        let folder = tempfile::tempdir().unwrap();
        let (mut writer, db) = open(&folder.path().join("state.db")).await.unwrap();
        let writes = (0..count).flat_map(|attempts| {
            let node = NodeRecord {
                attempts,
                ..Default::default()
            };
            [
                Write::Event(GoalEvent::note(&goal, attempts.to_string(), 0)),
                Write::Row(goal.clone(), Row::Node("a".into(), node.into())),
            ]
        });
        writer
            .commit(&Vec::from_iter(writes), Durability::Crash)
            .await
            .unwrap();
        let notes = db
            .events_after(None, 0)
            .await
            .unwrap()
            .into_iter()
            .map(|news| news.reason.unwrap());
        assert_eq!(
            Vec::from_iter(notes),
            Vec::from_iter((0..count).map(|at| at.to_string()))
        );
        let stored = sqlx::query_scalar::<_, u32>("SELECT record ->> 'attempts' FROM nodes");
        assert_eq!(stored.fetch_all(&db.pool).await.unwrap(), [count - 1]);
    }
}
