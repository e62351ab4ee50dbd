//! Queries.

use std::sync::Arc;

use anyhow::Result;
use serde::de::DeserializeOwned;
use sqlx::{AssertSqlSafe, SqliteConnection, query_as, query_scalar};

use super::recent::CachedGoal;
use super::{Db, Nodes};
use gatework_core::record::{
    Attempt, Charge, Contribution, Digest, Evidence, GoalEvent, GoalId, GoalRecord, History,
    NodeName, Opinion, Proof, Verdict,
};

/// Some record of one goal can't be read. No other goal is affected.
#[derive(Debug, thiserror::Error)]
#[error(
    "a stored record of the goal {goal} is damaged ({problem}); `gatework gc --forget {goal}` lets it start afresh, \
     and keeps its branch"
)]
pub struct Damaged {
    goal: GoalId,
    problem: String,
}

/// The open goals, and as many of the others as its parameter says, of those that ended last.
const LATEST: &str = "FROM (SELECT record, id FROM goals WHERE is_open = 1 UNION ALL \
    SELECT * FROM (SELECT record, id FROM goals WHERE is_open = 0 ORDER BY ended DESC LIMIT ?)) ORDER BY id";

impl Db {
    /// Those whose own record can be read. `goal_ids` has the others too.
    pub async fn goals(&self) -> Result<Vec<GoalRecord>> {
        self.latest_goals(u32::MAX).await
    }

    /// The same, with only so many of the goals that aren't open. In the order of their ids.
    pub async fn latest_goals(&self, closed: u32) -> Result<Vec<GoalRecord>> {
        let records = query_scalar::<_, Vec<u8>>(AssertSqlSafe(format!("SELECT record {LATEST}")));
        let records = records.bind(closed).fetch_all(&self.0).await?;
        Ok(records
            .iter()
            .filter_map(|record| serde_json::from_slice(record).ok())
            .collect())
    }

    pub async fn goal_ids(&self) -> Result<Vec<GoalId>> {
        self.latest_goal_ids(u32::MAX).await
    }

    pub async fn latest_goal_ids(&self, closed: u32) -> Result<Vec<GoalId>> {
        let ids = query_scalar::<_, String>(AssertSqlSafe(format!("SELECT id {LATEST}")));
        let ids = ids.bind(closed).fetch_all(&self.0).await?;
        Ok(ids.iter().filter_map(|id| GoalId::parse(id).ok()).collect())
    }

    pub async fn count_goals(&self) -> Result<usize> {
        Ok(query_scalar::<_, i64>("SELECT count(*) FROM goals")
            .fetch_one(&self.0)
            .await? as usize)
    }

    pub async fn goal(&self, id: &GoalId) -> Result<Option<GoalRecord>> {
        match self.1.get(id) {
            Ok(held) => Ok(Some(held.goal)),
            Err(_) => goal(&mut *self.0.acquire().await?, id).await,
        }
    }

    /// A goal and its nodes, as they were at one moment.
    pub async fn snapshot(&self, id: &GoalId) -> Result<Option<(GoalRecord, Arc<Nodes>)>> {
        Ok(self.held(id).await?.map(|held| (held.goal, held.nodes)))
    }

    async fn held(&self, id: &GoalId) -> Result<Option<CachedGoal>> {
        let version = match self.1.get(id) {
            Ok(held) => return Ok(Some(held)),
            Err(version) => version,
        };
        let mut transaction = self.0.begin().await?;
        let Some(goal) = goal(&mut transaction, id).await? else {
            return Ok(None);
        };
        let rows =
            query_as::<_, (String, Vec<u8>)>("SELECT name, record FROM nodes WHERE goal = ?");
        let rows = rows.bind(id.as_str()).fetch_all(&mut *transaction).await?;
        let nodes = rows
            .into_iter()
            .map(|(name, record)| Ok((name.as_str().into(), parse(id, &record)?)))
            .collect::<Result<Nodes>>()?;
        let charges = query_scalar("SELECT record FROM charges WHERE goal = ? ORDER BY id");
        let charges = parse_all(
            id,
            charges
                .bind(id.as_str())
                .fetch_all(&mut *transaction)
                .await?,
        )?;
        let held = CachedGoal {
            goal,
            nodes: nodes.into(),
            charges: charges.into(),
        };
        self.1.offer(version, &held);
        Ok(Some(held))
    }

    /// The goal of that file, other than this one, whose run ended last.
    pub async fn last_of_pipeline(
        &self,
        file: &str,
        other_than: &GoalId,
    ) -> Result<Option<GoalId>> {
        let id = query_scalar::<_, String>(
            "SELECT id FROM goals WHERE pipeline = ? AND id != ? ORDER BY ended DESC LIMIT 1",
        );
        Ok(id
            .bind(file)
            .bind(other_than.as_str())
            .fetch_optional(&self.0)
            .await?
            .and_then(|id| GoalId::parse(&id).ok()))
    }

    pub async fn history(&self, id: &GoalId) -> Result<Option<History>> {
        let Some(CachedGoal {
            goal,
            nodes,
            charges,
        }) = self.held(id).await?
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

    /// Oldest first.
    pub async fn charges(&self, id: &GoalId) -> Result<Arc<Vec<Charge>>> {
        Ok(self
            .held(id)
            .await?
            .map(|held| held.charges)
            .unwrap_or_default())
    }

    /// Oldest first.
    pub async fn contributions(&self, id: &GoalId) -> Result<Vec<Contribution>> {
        let log = query_scalar("SELECT record FROM contributions WHERE goal = ? ORDER BY id");
        parse_all(id, log.bind(id.as_str()).fetch_all(&self.0).await?)
    }

    async fn opinions(&self, id: &GoalId) -> Result<Vec<(Digest, Opinion)>> {
        let rows =
            query_as::<_, (String, Vec<u8>)>("SELECT digest, record FROM opinions WHERE goal = ?");
        let rows = rows.bind(id.as_str()).fetch_all(&self.0).await?;
        rows.iter()
            .map(|(key, record)| {
                Ok((
                    key.parse().map_err(|error| damaged(id, error))?,
                    parse(id, record)?,
                ))
            })
            .collect()
    }

    /// Oldest first.
    pub async fn verdicts(&self, id: &GoalId) -> Result<Vec<Verdict>> {
        let verdicts = query_scalar("SELECT verdict FROM evidence WHERE goal = ? ORDER BY seq")
            .bind(id.as_str());
        parse_all(id, verdicts.fetch_all(&self.0).await?)
    }

    /// Those of one node or of all, oldest first for each node.
    pub async fn attempts(
        &self,
        id: &GoalId,
        node: Option<&NodeName>,
    ) -> Result<Vec<(NodeName, Arc<Attempt>)>> {
        let rows = match node {
            Some(node) => query_as(
                "SELECT node, record FROM attempts WHERE node = ? AND goal = ? ORDER BY number",
            )
            .bind(node.as_str()),
            None => {
                query_as("SELECT node, record FROM attempts WHERE goal = ? ORDER BY node, number")
            }
        };
        let rows: Vec<(String, Vec<u8>)> = rows.bind(id.as_str()).fetch_all(&self.0).await?;
        rows.iter()
            .map(|(node, record)| Ok((node.as_str().into(), parse(id, record)?)))
            .collect()
    }

    pub async fn evidence(&self, goal: &GoalId, id: &str) -> Result<Evidence> {
        let record =
            query_scalar::<_, Vec<u8>>("SELECT record FROM evidence WHERE goal = ? AND id = ?");
        let record = record
            .bind(goal.as_str())
            .bind(id)
            .fetch_optional(&self.0)
            .await?;
        parse(
            goal,
            &record.ok_or_else(|| damaged(goal, format!("the evidence {id} is missing")))?,
        )
    }

    pub async fn proof(&self, goal: &GoalId) -> Result<Proof> {
        let record = query_scalar::<_, Vec<u8>>("SELECT record FROM proofs WHERE goal = ?")
            .bind(goal.as_str());
        record
            .fetch_optional(&self.0)
            .await?
            .map_or(Ok(Proof::default()), |record| parse(goal, &record))
    }

    pub async fn document<T: DeserializeOwned>(&self, goal: &GoalId, digest: Digest) -> Result<T> {
        let record = query_scalar::<_, Vec<u8>>(
            "SELECT record FROM documents WHERE goal = ? AND digest = ?",
        );
        let record = record
            .bind(goal.as_str())
            .bind(digest.to_string())
            .fetch_optional(&self.0)
            .await?;
        let missing = || damaged(goal, format!("the document {} is missing", digest.short()));
        parse(goal, &record.ok_or_else(missing)?)
    }

    /// The next events after the one with this id, of one goal or of all.
    pub async fn news(&self, goal: Option<&str>, after: i64) -> Result<Vec<GoalEvent>> {
        let rows = match goal {
            Some(goal) => query_as(
                "SELECT id, record FROM events WHERE goal = ? AND id > ? ORDER BY id LIMIT 500",
            )
            .bind(goal),
            None => query_as("SELECT id, record FROM events WHERE id > ? ORDER BY id LIMIT 500"),
        };
        let rows: Vec<(i64, Vec<u8>)> = rows.bind(after).fetch_all(&self.0).await?;
        // An event only tells of a change that is stored too, so a damaged one is passed over.
        let read = |(id, record): &(i64, Vec<u8>)| {
            Some(GoalEvent {
                id: *id,
                ..serde_json::from_slice(record).ok()?
            })
        };
        Ok(rows.iter().filter_map(read).collect())
    }

    /// The changes of a goal's nodes from a time on, oldest first.
    pub async fn node_news(&self, goal: &GoalId, from: u64) -> Result<Vec<GoalEvent>> {
        let rows = query_scalar(
            "SELECT record FROM events WHERE goal = ? AND iif(json_valid(record), record ->> 'kind' = 'node' AND record ->> 'time' >= ?, 0) ORDER BY id",
        );
        parse_all(
            goal,
            rows.bind(goal.as_str())
                .bind(from as i64)
                .fetch_all(&self.0)
                .await?,
        )
    }

    pub async fn last_news(&self) -> Result<i64> {
        Ok(query_scalar("SELECT coalesce(max(id), 0) FROM events")
            .fetch_one(&self.0)
            .await?)
    }
}

async fn goal(connection: &mut SqliteConnection, id: &GoalId) -> Result<Option<GoalRecord>> {
    let record =
        query_scalar::<_, Vec<u8>>("SELECT record FROM goals WHERE id = ?").bind(id.as_str());
    record
        .fetch_optional(connection)
        .await?
        .map(|record| parse(id, &record))
        .transpose()
}

fn parse<T: DeserializeOwned>(goal: &GoalId, record: &[u8]) -> Result<T> {
    serde_json::from_slice(record).map_err(|error| damaged(goal, error))
}

fn parse_all<T: DeserializeOwned>(goal: &GoalId, records: Vec<Vec<u8>>) -> Result<Vec<T>> {
    records.iter().map(|record| parse(goal, record)).collect()
}

fn damaged(goal: &GoalId, problem: impl std::fmt::Display) -> anyhow::Error {
    Damaged {
        goal: goal.clone(),
        problem: format!("{:.200}", problem.to_string()),
    }
    .into()
}
