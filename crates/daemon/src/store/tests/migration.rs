//! Brings rows that an earlier gatework wrote in format 1 into the present format.

use gatework_core::engine::GateOrder;
use gatework_core::plan::Subject;
use gatework_core::record::{Digest, Evidence, GoalState, Toolchain};

use super::*;
use crate::fixture::plan_with_agent;

/// These are the keys of gates in the sample rows.
const PASSED: &str = "f782b796fbea71a88953d8c73def55d3ee64c848f81550617a6ef8d381df07a2";
const FAILED: &str = "e564782b1f26f83dc550574afcbea2db3435b1960b1ecc029379350b4c2d3cc7";
const PASSED_TWICE: &str = "c2a0d37d1d878b57e930b617634f0963b606065b1fd8e4f35fcfa9db22c06b22";

/// The later releases of format 1 stored a toolchain with each verdict. Only such a verdict is shared.
const ADD_TOOLCHAINS: &str = r#"UPDATE evidence SET
    verdict = json_set(verdict, '$.toolchain', json('{"programs": "same"}')),
    record = json_set(record, '$.verdict.toolchain', json('{"programs": "same"}'))"#;

/// Selects all the columns that format 1 has, of every row.
const SELECT_ALL: &str = "
    SELECT json_array('goals', id, pipeline, is_open, ended, record) FROM goals
    UNION ALL SELECT json_array('nodes', goal, name, record) FROM nodes
    UNION ALL SELECT json_array('attempts', goal, node, number, record) FROM attempts
    UNION ALL SELECT json_array('evidence', seq, goal, id, verdict, record) FROM evidence
    UNION ALL SELECT json_array('proofs', goal, record) FROM proofs
    UNION ALL SELECT json_array('documents', goal, digest, record) FROM documents
    UNION ALL SELECT json_array('events', id, goal, record) FROM events
    UNION ALL SELECT json_array('charges', goal, id, record) FROM charges
    UNION ALL SELECT json_array('opinions', goal, digest, record) FROM opinions
    UNION ALL SELECT json_array('contributions', goal, id, record) FROM contributions
    ORDER BY 1";

const SAMPLE_ROWS: &str = include_str!("format_1_rows.sql");

struct OldDatabase {
    file: PathBuf,
    _folder: TempDir,
}

impl OldDatabase {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("state.db");
        let creating = options(&file)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal);
        let mut connection = SqliteConnection::connect_with(&creating).await.unwrap();
        migrator().run_to(1, &mut connection).await.unwrap();
        connection.close().await.unwrap();
        run_sql(&file, "PRAGMA user_version = 1").await;
        run_sql(&file, SAMPLE_ROWS).await;
        Self {
            file,
            _folder: folder,
        }
    }

    /// Opens it as a daemon does.
    async fn migrate(&self) -> Db {
        let (writer, db) = open(&self.file).await.unwrap();
        writer.close().await.unwrap();
        db
    }

    /// Opens it as `gatework plan` does.
    async fn look(&self) -> Db {
        Db::open(&self.file).await.unwrap().unwrap()
    }
}

fn key(text: &str) -> Digest {
    text.parse().unwrap()
}

async fn all_rows(db: &Db) -> Vec<String> {
    let select = sqlx::query_scalar(SELECT_ALL);
    select.fetch_all(&db.pool).await.unwrap()
}

async fn latest_id(db: &Db, gate: &str) -> Option<String> {
    let evidence = db.latest_evidence(key(gate)).await.unwrap();
    evidence.map(|evidence| evidence.verdict.id)
}

/// Returns what a new goal takes over, in place of running the gate with this key.
async fn shared_with_new_goal(db: &Db, gate: &str) -> Option<Evidence> {
    let evidence = db.latest_evidence(key(gate)).await.unwrap().unwrap();
    let order = GateOrder {
        subject: Subject::Node(0),
        view: evidence.view,
        extent: evidence.extent,
        key: key(gate),
        run: 1,
        attempt: Some(1),
        assembled: false,
        toolchain: Toolchain::from_iter([(Toolchain::PROGRAMS.into(), "same".into())]),
    };
    order.adopt(&plan_with_agent("{run: 'true'}"), evidence)
}

#[tokio::test]
async fn every_row_survives_unchanged() {
    let old = OldDatabase::new().await;
    let before = all_rows(&old.look().await).await;
    assert_eq!(before.len(), SAMPLE_ROWS.matches("INSERT INTO").count());
    assert_eq!(all_rows(&old.migrate().await).await, before);
}

#[tokio::test]
async fn a_migrated_database_says_that_it_has_the_present_format() {
    let old = OldDatabase::new().await;
    old.migrate().await;
    assert_eq!(old.look().await.format, 2);
}

#[tokio::test]
async fn a_pass_of_an_old_goal_is_shared_with_a_new_one() {
    let old = OldDatabase::new().await;
    run_sql(&old.file, ADD_TOOLCHAINS).await;
    let shared = shared_with_new_goal(&old.migrate().await, PASSED).await;
    assert_eq!(shared.unwrap().verdict.id, "56825c234179818f");
}

#[tokio::test]
async fn a_failure_of_an_old_goal_is_not_shared() {
    let old = OldDatabase::new().await;
    run_sql(&old.file, ADD_TOOLCHAINS).await;
    let shared = shared_with_new_goal(&old.migrate().await, FAILED).await;
    assert!(shared.is_none());
}

#[tokio::test]
async fn a_pass_on_an_unknown_toolchain_is_not_shared() {
    let old = OldDatabase::new().await;
    let shared = shared_with_new_goal(&old.migrate().await, PASSED).await;
    assert!(shared.is_none());
}

#[tokio::test]
async fn of_two_goals_with_the_same_gate_the_later_one_is_found() {
    let old = OldDatabase::new().await;
    let found = latest_id(&old.migrate().await, PASSED_TWICE).await;
    assert_eq!(found.unwrap(), "b1717362408746b2");
}

#[tokio::test]
async fn evidence_that_is_stored_after_the_migration_is_found_before_the_old() {
    let old = OldDatabase::new().await;
    let (mut writer, db) = open(&old.file).await.unwrap();
    let mut evidence = db.latest_evidence(key(PASSED)).await.unwrap().unwrap();
    evidence.verdict.id = "new".into();
    let write = Write::Row(goal(), Row::Evidence(Box::new(evidence)));
    writer.commit(&[write], Durability::Crash).await.unwrap();
    assert_eq!(latest_id(&db, PASSED).await.unwrap(), "new");
}

#[tokio::test]
async fn a_damaged_verdict_is_passed_over() {
    let old = OldDatabase::new().await;
    let damage = "UPDATE evidence SET verdict = '{scribble' WHERE goal = 'killed'";
    run_sql(&old.file, damage).await;
    let found = latest_id(&old.migrate().await, PASSED_TWICE).await;
    assert_eq!(found.unwrap(), "f1cb8c00bb69c937");
}

#[tokio::test]
async fn opening_a_second_time_changes_nothing() {
    let old = OldDatabase::new().await;
    old.migrate().await.close().await;
    let after_first = fs::read(&old.file).unwrap();
    old.migrate().await.close().await;
    assert!(fs::read(&old.file).unwrap() == after_first);
}

#[tokio::test]
async fn a_daemon_that_died_before_it_wrote_the_version_leaves_a_usable_database() {
    let old = OldDatabase::new().await;
    old.migrate().await;
    run_sql(&old.file, "PRAGMA user_version = 1").await;
    old.migrate().await;
    let found = latest_id(&old.look().await, PASSED).await;
    assert_eq!(found.unwrap(), "56825c234179818f");
}

#[tokio::test]
async fn a_reader_gets_a_goals_history_without_a_migration() {
    let old = OldDatabase::new().await;
    let db = old.look().await;
    let id = GoalId::from_name("landed", None);
    let history = db.history(&id).await.unwrap().unwrap();
    assert_eq!(history.goal.status.state, GoalState::Landed);
    assert_eq!([history.attempts.len(), history.verdicts.len()], [2, 2]);
    assert_eq!(old.look().await.format, 1);
}

#[tokio::test]
async fn a_reader_finds_no_shared_verdict_before_the_migration() {
    let old = OldDatabase::new().await;
    assert_eq!(latest_id(&old.look().await, PASSED).await, None);
}
