//! Queries.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use sqlx::{SqliteConnection, query_as, query_scalar};

use super::recent::Held;
use super::{Db, Nodes};
use crate::record::{
    Attempt, Charge, Contribution, Digest, Evidence, GoalId, GoalRecord, History, News, NodeName,
    Opinion, Proof, Verdict,
};

impl Db {
    pub async fn goals(&self) -> Result<Vec<GoalRecord>> {
        parse_all(query_scalar("SELECT record FROM goals ORDER BY id").fetch_all(&self.0).await?)
    }

    /// The open goals, and as many of the others, of those that ended last. In the order of their ids.
    pub async fn latest_goals(&self, closed: u32) -> Result<Vec<GoalRecord>> {
        let goals = query_scalar(
            "SELECT record, id FROM goals WHERE is_open = 1 UNION ALL \
             SELECT * FROM (SELECT record, id FROM goals WHERE is_open = 0 ORDER BY ended DESC LIMIT ?) ORDER BY id",
        );
        parse_all(goals.bind(closed).fetch_all(&self.0).await?)
    }

    pub async fn count_goals(&self) -> Result<usize> {
        Ok(query_scalar::<_, i64>("SELECT count(*) FROM goals").fetch_one(&self.0).await? as usize)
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

    async fn held(&self, id: &GoalId) -> Result<Option<Held>> {
        let version = match self.1.get(id) {
            Ok(held) => return Ok(Some(held)),
            Err(version) => version,
        };
        let mut transaction = self.0.begin().await?;
        let Some(goal) = goal(&mut transaction, id).await? else { return Ok(None) };
        let rows = query_as::<_, (String, String)>("SELECT name, record FROM nodes WHERE goal = ?");
        let rows = rows.bind(id.as_str()).fetch_all(&mut *transaction).await?;
        let nodes = rows
            .into_iter()
            .map(|(name, record)| Ok((name.as_str().into(), parse(&record)?)))
            .collect::<Result<Nodes>>()?;
        let charges = query_scalar("SELECT record FROM charges WHERE goal = ? ORDER BY id");
        let charges = parse_all(charges.bind(id.as_str()).fetch_all(&mut *transaction).await?)?;
        let held = Held { goal, nodes: nodes.into(), charges: charges.into() };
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
        let Some(Held { goal, nodes, charges }) = self.held(id).await? else { return Ok(None) };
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
        Ok(self.held(id).await?.map(|held| held.charges).unwrap_or_default())
    }

    /// Oldest first.
    pub async fn contributions(&self, id: &GoalId) -> Result<Vec<Contribution>> {
        let log = query_scalar("SELECT record FROM contributions WHERE goal = ? ORDER BY id");
        parse_all(log.bind(id.as_str()).fetch_all(&self.0).await?)
    }

    async fn opinions(&self, id: &GoalId) -> Result<Vec<(Digest, Opinion)>> {
        let rows =
            query_as::<_, (String, String)>("SELECT digest, record FROM opinions WHERE goal = ?");
        let rows = rows.bind(id.as_str()).fetch_all(&self.0).await?;
        rows.iter().map(|(key, record)| Ok((key.parse()?, parse(record)?))).collect()
    }

    /// Oldest first.
    pub async fn verdicts(&self, id: &GoalId) -> Result<Vec<Verdict>> {
        let verdicts = query_scalar("SELECT verdict FROM evidence WHERE goal = ? ORDER BY seq")
            .bind(id.as_str());
        parse_all(verdicts.fetch_all(&self.0).await?)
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
        let rows: Vec<(String, String)> = rows.bind(id.as_str()).fetch_all(&self.0).await?;
        rows.iter().map(|(node, record)| Ok((node.as_str().into(), parse(record)?))).collect()
    }

    pub async fn evidence(&self, goal: &GoalId, id: &str) -> Result<Evidence> {
        let record =
            query_scalar::<_, String>("SELECT record FROM evidence WHERE goal = ? AND id = ?");
        let record = record.bind(goal.as_str()).bind(id).fetch_optional(&self.0).await?;
        parse(&record.with_context(|| format!("the evidence {id} is not stored"))?)
    }

    pub async fn proof(&self, goal: &GoalId) -> Result<Proof> {
        let record = query_scalar::<_, String>("SELECT record FROM proofs WHERE goal = ?")
            .bind(goal.as_str());
        record.fetch_optional(&self.0).await?.map_or(Ok(Proof::default()), |record| parse(&record))
    }

    pub async fn document<T: DeserializeOwned>(&self, goal: &GoalId, digest: Digest) -> Result<T> {
        let record =
            query_scalar::<_, String>("SELECT record FROM documents WHERE goal = ? AND digest = ?");
        let record =
            record.bind(goal.as_str()).bind(digest.to_string()).fetch_optional(&self.0).await?;
        parse(&record.with_context(|| format!("the document {} is not stored", digest.short()))?)
    }

    /// The next events after the one with this id, of one goal or of all.
    pub async fn news(&self, goal: Option<&str>, after: i64) -> Result<Vec<News>> {
        let rows = match goal {
            Some(goal) => query_as(
                "SELECT id, record FROM events WHERE goal = ? AND id > ? ORDER BY id LIMIT 500",
            )
            .bind(goal),
            None => query_as("SELECT id, record FROM events WHERE id > ? ORDER BY id LIMIT 500"),
        };
        let rows: Vec<(i64, String)> = rows.bind(after).fetch_all(&self.0).await?;
        rows.iter().map(|(id, record)| Ok(News { id: *id, ..parse(record)? })).collect()
    }

    /// The changes of a goal's nodes from a time on, oldest first.
    pub async fn node_news(&self, goal: &GoalId, from: u64) -> Result<Vec<News>> {
        let rows = query_scalar(
            "SELECT record FROM events WHERE goal = ? AND record ->> 'kind' = 'node' AND record ->> 'time' >= ? ORDER BY id",
        );
        parse_all(rows.bind(goal.as_str()).bind(from as i64).fetch_all(&self.0).await?)
    }

    pub async fn last_news(&self) -> Result<i64> {
        Ok(query_scalar("SELECT coalesce(max(id), 0) FROM events").fetch_one(&self.0).await?)
    }
}

async fn goal(connection: &mut SqliteConnection, id: &GoalId) -> Result<Option<GoalRecord>> {
    let record =
        query_scalar::<_, String>("SELECT record FROM goals WHERE id = ?").bind(id.as_str());
    record.fetch_optional(connection).await?.map(|record| parse(&record)).transpose()
}

fn parse<T: DeserializeOwned>(record: &str) -> Result<T> {
    serde_json::from_str(record).context("a record in the database is damaged")
}

fn parse_all<T: DeserializeOwned>(records: Vec<String>) -> Result<Vec<T>> {
    records.iter().map(|record| parse(record)).collect()
}
