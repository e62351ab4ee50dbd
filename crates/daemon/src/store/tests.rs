mod migration;

use std::fs;
use std::path::PathBuf;

use gatework_core::record::{GoalEvent, GoalId, NodeRecord, Row};
use tempfile::TempDir;

use super::*;

fn goal() -> GoalId {
    GoalId::from_name("goal", None)
}

fn note(text: &str) -> Write {
    Write::Event(GoalEvent::note(&goal(), text.into(), 0))
}

async fn stored_notes(db: &Db) -> Vec<String> {
    let events = db.events_after(None, 0).await.unwrap();
    events.into_iter().filter_map(|note| note.reason).collect()
}

/// Creates a database with these writes, and closes it.
async fn create(file: &Path, writes: &[Write]) {
    let (mut writer, db) = open(file).await.unwrap();
    writer.commit(writes, Durability::Crash).await.unwrap();
    db.close().await;
    writer.close().await.unwrap();
}

async fn run_sql(file: &Path, statements: &'static str) {
    let options = options(file);
    let mut connection = SqliteConnection::connect_with(&options).await.unwrap();
    let script = sqlx::raw_sql(statements);
    script.execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();
}

/// Returns why the database can't be opened, and checks that trying has left it as it was.
async fn refusal(file: &Path) -> String {
    let before = fs::read(file).ok();
    let error = open(file).await.err().unwrap().to_string();
    assert!(fs::read(file).ok() == before, "the file was changed");
    error
}

/// Returns a path for a database that has exactly this many bytes. Its folder exists.
fn path_of_length(parent: &TempDir, bytes: usize) -> PathBuf {
    let mut folder = parent.path().canonicalize().unwrap();
    let missing = |folder: &Path| bytes - folder.join("state.db").as_os_str().len();
    while missing(&folder) > 200 {
        folder.push("x".repeat(100));
    }
    folder.push("x".repeat(missing(&folder) - 1));
    fs::create_dir_all(&folder).unwrap();
    folder.join("state.db")
}

#[tokio::test]
async fn a_database_of_a_newer_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state.db");
    create(&file, &[note("kept")]).await;
    run_sql(&file, "PRAGMA user_version = 99").await;
    let error = refusal(&file).await;
    let expected = "format version 99, from a newer gatework; this one reads up to 2";
    assert!(error.contains(expected), "{error}");
}

#[tokio::test]
async fn a_damaged_database_is_refused_wherever_the_damage_is() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state.db");
    let notes: Vec<Write> = (0..2000).map(|_| note("one of many")).collect();
    create(&file, &notes).await;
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
        assert!(error.contains("state.db is damaged"), "{error}");
        assert!(error.contains("It was kept"), "{error}");
    }
}

#[tokio::test]
async fn a_path_that_is_too_long_gets_an_error_that_says_how_to_move_the_state() {
    let parent = tempfile::tempdir().unwrap();
    let file = path_of_length(&parent, 501);
    let expected = format!(
        "the state folder's path is too long for SQLite: its database would have a path of 501 \
         bytes, and the limit is 500. Move the folder {} to a shorter path, and set GATEWORK_STATE \
         to that",
        file.parent().unwrap().display()
    );
    assert_eq!(refusal(&file).await, expected);
    assert_eq!(Db::open(&file).await.err().unwrap().to_string(), expected);
}

#[tokio::test]
async fn a_short_symlink_does_not_hide_a_path_that_is_too_long() {
    let parent = tempfile::tempdir().unwrap();
    let file = path_of_length(&parent, 600);
    let link = parent.path().join("link");
    std::os::unix::fs::symlink(file.parent().unwrap(), &link).unwrap();
    let error = refusal(&link.join("state.db")).await;
    assert!(error.contains("a path of 600 bytes"), "{error}");
}

#[tokio::test]
async fn the_longest_path_that_is_allowed_works() {
    let parent = tempfile::tempdir().unwrap();
    let file = path_of_length(&parent, 500);
    create(&file, &[note("kept")]).await;
    let db = Db::open(&file).await.unwrap().unwrap();
    assert_eq!(stored_notes(&db).await, ["kept"]);
}

#[tokio::test]
async fn a_path_may_have_characters_that_mean_something_in_a_url() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("file:a b?mode=ro&x=%41#é'\"\n");
    fs::create_dir(&folder).unwrap();
    let file = folder.join("state.db");
    create(&file, &[note("kept")]).await;
    let db = Db::open(&file).await.unwrap().unwrap();
    assert_eq!(stored_notes(&db).await, ["kept"]);
}

#[tokio::test]
async fn a_text_that_looks_like_sql_is_stored_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("state.db");
    let text = "'; DROP TABLE events; --";
    create(&file, &[note(text)]).await;
    let db = Db::open(&file).await.unwrap().unwrap();
    assert_eq!(stored_notes(&db).await, [text]);
}

/// These counts lie on both sides of the number of rows that share a statement.
const ROW_COUNTS: [u32; 5] = [1, 15, 16, 17, 70];

#[tokio::test]
async fn rows_that_share_a_statement_keep_their_order() {
    for count in ROW_COUNTS {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("state.db");
        let texts: Vec<String> = (0..count).map(|number| number.to_string()).collect();
        let notes: Vec<Write> = texts.iter().map(|text| note(text)).collect();
        create(&file, &notes).await;
        let db = Db::open(&file).await.unwrap().unwrap();
        assert_eq!(stored_notes(&db).await, texts);
    }
}

#[tokio::test]
async fn the_last_row_of_a_node_in_a_commit_wins() {
    let node_with = |attempts| {
        let node = NodeRecord {
            attempts,
            ..NodeRecord::default()
        };
        Write::Row(goal(), Row::Node("a".into(), node.into()))
    };
    for count in ROW_COUNTS {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("state.db");
        create(&file, &Vec::from_iter((1..=count).map(node_with))).await;
        let db = Db::open(&file).await.unwrap().unwrap();
        let stored = sqlx::query_scalar::<_, u32>("SELECT record ->> 'attempts' FROM nodes");
        assert_eq!(stored.fetch_all(&db.pool).await.unwrap(), [count]);
    }
}
