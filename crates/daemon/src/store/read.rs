//! Reads records from the database.

use std::sync::Arc;

use anyhow::Result;
use gatework_core::record::{
    Attempt, Charge, Contribution, Digest, Evidence, GoalEvent, GoalEventKind, GoalId, GoalRecord,
    History, Millis, NodeName, Opinion, Provenance, Verdict,
};
use serde::de::DeserializeOwned;
use sqlx::{AssertSqlSafe, SqliteConnection, SqliteExecutor, query_as, query_scalar};

use super::cache::CachedGoal;
use super::{Db, Nodes};

/// The first format version in which evidence can be found by its gate's key.
const FORMAT_WITH_GATE_KEYS: i64 = 2;

/// The end of a query for the open goals, and for some of the others. Its parameter says how many of
/// those, and the ones that ended last are taken.
const LATEST_GOALS: &str = "FROM (SELECT record, id FROM goals WHERE is_open = 1 UNION ALL \
    SELECT * FROM (SELECT record, id FROM goals WHERE is_open = 0 ORDER BY ended DESC LIMIT ?)) \
    ORDER BY id";

/// Some record of one goal can't be read. No other goal is affected.
#[derive(Debug, thiserror::Error)]
#[error(
    "a stored record of the goal {goal} is damaged ({problem}); `gatework gc --forget {goal}` lets \
     it start afresh, and keeps its branch"
)]
pub struct Damaged {
    goal: GoalId,
    problem: String,
}

impl Db {
    /// Lists the goals whose own record can be read. `goal_ids` has the damaged ones too.
    pub async fn goals(&self) -> Result<Vec<GoalRecord>> {
        self.latest_goals(u32::MAX).await
    }

    /// Lists the open goals and at most `closed` others, in the order of their ids.
    pub async fn latest_goals(&self, closed: u32) -> Result<Vec<GoalRecord>> {
        let select =
            query_scalar::<_, Vec<u8>>(AssertSqlSafe(format!("SELECT record {LATEST_GOALS}")));
        let records = select.bind(closed).fetch_all(&self.pool).await?;
        Ok(records
            .iter()
            .filter_map(|record| serde_json::from_slice(record).ok())
            .collect())
    }

    pub async fn goal_ids(&self) -> Result<Vec<GoalId>> {
        self.latest_goal_ids(u32::MAX).await
    }

    pub async fn latest_goal_ids(&self, closed: u32) -> Result<Vec<GoalId>> {
        let select = query_scalar::<_, String>(AssertSqlSafe(format!("SELECT id {LATEST_GOALS}")));
        let ids = select.bind(closed).fetch_all(&self.pool).await?;
        Ok(ids.iter().filter_map(|id| GoalId::parse(id).ok()).collect())
    }

    pub async fn count_goals(&self) -> Result<usize> {
        let count: i64 = query_scalar("SELECT count(*) FROM goals")
            .fetch_one(&self.pool)
            .await?;
        Ok(count as usize)
    }

    /// Returns the goal of that pipeline file, other than this one, whose run ended last.
    pub async fn last_of_pipeline(
        &self,
        file: &str,
        other_than: &GoalId,
    ) -> Result<Option<GoalId>> {
        let sql = "SELECT id FROM goals WHERE pipeline = ? AND id != ? ORDER BY ended DESC LIMIT 1";
        let select = query_scalar::<_, String>(sql)
            .bind(file)
            .bind(other_than.as_str());
        let id = select.fetch_optional(&self.pool).await?;
        Ok(id.and_then(|id| GoalId::parse(&id).ok()))
    }

    /// Returns the few open goals of that pipeline file whose runs ended last, the latest first.
    pub async fn open_goals_of_pipeline(&self, file: &str) -> Result<Vec<GoalId>> {
        let sql =
            "SELECT id FROM goals WHERE pipeline = ? AND is_open = 1 ORDER BY ended DESC LIMIT 4";
        let select = query_scalar::<_, String>(sql).bind(file);
        let ids = select.fetch_all(&self.pool).await?;
        Ok(ids.iter().filter_map(|id| GoalId::parse(id).ok()).collect())
    }

    pub async fn goal(&self, id: &GoalId) -> Result<Option<GoalRecord>> {
        match self.cache.get(id) {
            Ok(cached) => Ok(Some(cached.goal)),
            Err(_) => read_goal(&self.pool, id).await,
        }
    }

    /// Returns a goal and its nodes, as they were at one moment.
    pub async fn snapshot(&self, id: &GoalId) -> Result<Option<(GoalRecord, Arc<Nodes>)>> {
        Ok(self
            .cached(id)
            .await?
            .map(|cached| (cached.goal, cached.nodes)))
    }

    pub async fn history(&self, id: &GoalId) -> Result<Option<History>> {
        let Some(CachedGoal {
            goal,
            nodes,
            charges,
        }) = self.cached(id).await?
        else {
            return Ok(None);
        };
        Ok(Some(History {
            goal,
            nodes: Arc::unwrap_or_clone(nodes),
            attempts: self.attempts(id, None).await?,
            verdicts: self.verdicts(id).await?,
            charges: Arc::unwrap_or_clone(charges),
            opinions: self.opinions(id).await?,
        }))
    }

    /// The oldest comes first.
    pub async fn charges(&self, id: &GoalId) -> Result<Arc<Vec<Charge>>> {
        Ok(self
            .cached(id)
            .await?
            .map(|cached| cached.charges)
            .unwrap_or_default())
    }

    /// The oldest comes first.
    pub async fn contributions(&self, id: &GoalId) -> Result<Vec<Contribution>> {
        let sql = "SELECT record FROM contributions WHERE goal = ? ORDER BY id";
        read_all(&self.pool, sql, id).await
    }

    /// The oldest comes first.
    pub async fn verdicts(&self, id: &GoalId) -> Result<Vec<Verdict>> {
        let sql = "SELECT verdict FROM evidence WHERE goal = ? ORDER BY seq";
        read_all(&self.pool, sql, id).await
    }

    /// Returns the attempts of one node or of all. Each node's oldest comes first.
    pub async fn attempts(
        &self,
        id: &GoalId,
        node: Option<&NodeName>,
    ) -> Result<Vec<(NodeName, Arc<Attempt>)>> {
        let of_one =
            "SELECT node, record FROM attempts WHERE node = ? AND goal = ? ORDER BY number";
        let of_all = "SELECT node, record FROM attempts WHERE goal = ? ORDER BY node, number";
        let select = match node {
            Some(node) => query_as(of_one).bind(node.as_str()),
            None => query_as(of_all),
        };
        let rows: Vec<(String, Vec<u8>)> = select.bind(id.as_str()).fetch_all(&self.pool).await?;
        rows.iter()
            .map(|(node, record)| Ok((node.as_str().into(), parse(id, record)?)))
            .collect()
    }

    pub async fn evidence(&self, goal: &GoalId, id: &str) -> Result<Evidence> {
        let sql = "SELECT record FROM evidence WHERE goal = ? AND id = ?";
        let select = query_scalar::<_, Vec<u8>>(sql).bind(goal.as_str()).bind(id);
        match select.fetch_optional(&self.pool).await? {
            Some(record) => parse(goal, &record),
            None => Err(damaged(goal, format!("the evidence {id} is missing"))),
        }
    }

    /// Returns the latest evidence for a gate's key, from any goal of the repository. If that is
    /// damaged there is none, so that the damage stays with its own goal.
    pub async fn latest_evidence(&self, key: Digest) -> Result<Option<Evidence>> {
        if self.format < FORMAT_WITH_GATE_KEYS {
            return Ok(None);
        }
        let sql = "SELECT record FROM evidence WHERE gate_key = ? ORDER BY seq DESC LIMIT 1";
        let select = query_scalar::<_, Vec<u8>>(sql).bind(key.to_string());
        let record = select.fetch_optional(&self.pool).await?;
        Ok(record.and_then(|record| serde_json::from_slice(&record).ok()))
    }

    /// A goal that was never verified has an empty provenance.
    pub async fn provenance(&self, goal: &GoalId) -> Result<Provenance> {
        let mut records =
            read_all(&self.pool, "SELECT record FROM proofs WHERE goal = ?", goal).await?;
        Ok(records.pop().unwrap_or_default())
    }

    pub async fn document<T: DeserializeOwned>(&self, goal: &GoalId, digest: Digest) -> Result<T> {
        let sql = "SELECT record FROM documents WHERE goal = ? AND digest = ?";
        let select = query_scalar::<_, Vec<u8>>(sql)
            .bind(goal.as_str())
            .bind(digest.to_string());
        match select.fetch_optional(&self.pool).await? {
            Some(record) => parse(goal, &record),
            None => Err(damaged(
                goal,
                format!("the document {} is missing", digest.short()),
            )),
        }
    }

    /// Returns the next events after the one with this id, of one goal or of all.
    pub async fn events_after(&self, goal: Option<&str>, after: i64) -> Result<Vec<GoalEvent>> {
        let of_one =
            "SELECT id, record FROM events WHERE goal = ? AND id > ? ORDER BY id LIMIT 500";
        let of_all = "SELECT id, record FROM events WHERE id > ? ORDER BY id LIMIT 500";
        let select = match goal {
            Some(goal) => query_as(of_one).bind(goal),
            None => query_as(of_all),
        };
        Ok(parse_events(
            select.bind(after).fetch_all(&self.pool).await?,
        ))
    }

    /// Returns the changes of a goal's nodes from a time on. The oldest comes first.
    pub async fn node_events(&self, goal: &GoalId, from: Millis) -> Result<Vec<GoalEvent>> {
        let select = query_as("SELECT id, record FROM events WHERE goal = ? ORDER BY id");
        let mut events = parse_events(select.bind(goal.as_str()).fetch_all(&self.pool).await?);
        events.retain(|event| event.kind == GoalEventKind::Node && event.time >= from);
        Ok(events)
    }

    pub async fn last_event_id(&self) -> Result<i64> {
        Ok(query_scalar("SELECT coalesce(max(id), 0) FROM events")
            .fetch_one(&self.pool)
            .await?)
    }

    async fn opinions(&self, id: &GoalId) -> Result<Vec<(Digest, Opinion)>> {
        let select =
            query_as::<_, (String, Vec<u8>)>("SELECT digest, record FROM opinions WHERE goal = ?");
        let mut opinions = Vec::new();
        for (key, record) in select.bind(id.as_str()).fetch_all(&self.pool).await? {
            let key = key.parse().map_err(|error| damaged(id, error))?;
            opinions.push((key, parse(id, &record)?));
        }
        Ok(opinions)
    }

    async fn cached(&self, id: &GoalId) -> Result<Option<CachedGoal>> {
        let miss = match self.cache.get(id) {
            Ok(cached) => return Ok(Some(cached)),
            Err(miss) => miss,
        };
        let mut transaction = self.pool.begin().await?;
        let Some(goal) = read_goal(&mut *transaction, id).await? else {
            return Ok(None);
        };
        let nodes = read_nodes(&mut transaction, id).await?;
        let sql = "SELECT record FROM charges WHERE goal = ? ORDER BY id";
        let charges = read_all(&mut *transaction, sql, id).await?;
        let read = CachedGoal {
            goal,
            nodes: Arc::new(nodes),
            charges: Arc::new(charges),
        };
        self.cache.insert(miss, &read);
        Ok(Some(read))
    }
}

async fn read_goal(connection: impl SqliteExecutor<'_>, id: &GoalId) -> Result<Option<GoalRecord>> {
    Ok(
        read_all(connection, "SELECT record FROM goals WHERE id = ?", id)
            .await?
            .pop(),
    )
}

async fn read_nodes(connection: &mut SqliteConnection, id: &GoalId) -> Result<Nodes> {
    let select = query_as::<_, (String, Vec<u8>)>("SELECT name, record FROM nodes WHERE goal = ?");
    let rows = select.bind(id.as_str()).fetch_all(connection).await?;
    rows.into_iter()
        .map(|(name, record)| Ok((name.as_str().into(), parse(id, &record)?)))
        .collect()
}

/// `sql` selects one column of JSON, and its one parameter is the goal.
async fn read_all<T: DeserializeOwned>(
    connection: impl SqliteExecutor<'_>,
    sql: &'static str,
    goal: &GoalId,
) -> Result<Vec<T>> {
    let records: Vec<Vec<u8>> = query_scalar(sql)
        .bind(goal.as_str())
        .fetch_all(connection)
        .await?;
    records.iter().map(|record| parse(goal, record)).collect()
}

/// An event only tells of a change that is stored too, so a damaged one is passed over.
fn parse_events(rows: Vec<(i64, Vec<u8>)>) -> Vec<GoalEvent> {
    let parse_event = |(id, record): (i64, Vec<u8>)| {
        Some(GoalEvent {
            id,
            ..serde_json::from_slice(&record).ok()?
        })
    };
    rows.into_iter().filter_map(parse_event).collect()
}

fn parse<T: DeserializeOwned>(goal: &GoalId, record: &[u8]) -> Result<T> {
    serde_json::from_slice(record).map_err(|error| damaged(goal, error))
}

fn damaged(goal: &GoalId, problem: impl std::fmt::Display) -> anyhow::Error {
    let problem = format!("{:.200}", problem.to_string());
    Damaged {
        goal: goal.clone(),
        problem,
    }
    .into()
}
