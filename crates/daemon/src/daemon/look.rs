//! What people look at. It is all read from the database, so nothing is shown before it is stored.

use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Daemon, RequestError, blocking};
use crate::report::{self, GraphReport, Report, Stats, Summary, Timeline};
use crate::store::{Damaged, Nodes};
use gatework_core::clock::now;
use gatework_core::plan::Scope;
use gatework_core::record::{
    Cause, Change, GoalId, GoalRecord, GoalState, NodeName, NodeState, Status,
};
use gatework_git::show_path;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct OutputFile {
    pub path: String,
    /// Its content, if that is UTF-8.
    pub text: Option<String>,
    /// Its content otherwise.
    pub base64: Option<String>,
}

impl OutputFile {
    pub fn new(path: &[u8], bytes: Vec<u8>) -> Self {
        let (path, text) = (show_path(path), String::from_utf8(bytes));
        Self {
            path,
            base64: text
                .as_ref()
                .err()
                .map(|error| BASE64_STANDARD.encode(error.as_bytes())),
            text: text.ok(),
        }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.text
            .map(String::into_bytes)
            .or_else(|| BASE64_STANDARD.decode(self.base64?).ok())
            .unwrap_or_default()
    }
}

impl Daemon {
    pub async fn find_goal(&self, text: &str) -> Result<GoalId, RequestError> {
        if let Ok(id) = GoalId::parse(text)
            && self.db.goal(&id).await?.is_some()
        {
            return Ok(id);
        }
        let known = self.db.goal_ids().await?;
        Err(RequestError::not_found(
            "goal",
            text,
            known.iter().map(GoalId::as_str),
        ))
    }

    pub(super) async fn snapshot(
        &self,
        id: &GoalId,
    ) -> Result<(GoalRecord, Arc<Nodes>), RequestError> {
        self.db
            .snapshot(id)
            .await?
            .ok_or_else(|| RequestError::not_found("goal", id.as_str(), []))
    }

    /// Surveys the goal first, so that this is right whether or not the watcher has seen a change.
    pub(super) async fn current(
        &self,
        id: &GoalId,
    ) -> Result<(GoalRecord, Arc<Nodes>), RequestError> {
        let (mut goal, mut nodes) = self.snapshot(id).await?;
        if !matches!(goal.status.state, GoalState::Running | GoalState::Landed) {
            // Records that are held while one is written are all copied.
            drop(nodes);
            let _using = self.objects_in_use.read().await;
            if let Some(after) = &goal.origin.after {
                let _turn = self.turn(after).await;
                self.mark_staleness(after).await?;
            }
            let _turn = self.turn(id).await;
            self.follow_predecessor(id).await?;
            self.mark_staleness(id).await?;
            (goal, nodes) = self.snapshot(id).await?;
        }
        self.show_waits(id, &mut nodes);
        if let Some((node, why)) = self
            .holdups
            .of(id)
            .pop()
            .filter(|_| goal.status.state == GoalState::Running)
        {
            let whose = node.map_or("the assembly".into(), |node| node.to_string());
            goal.status = Status::because(
                GoalState::Running,
                Cause::Environment,
                format!("{whose}: {why}"),
            );
        }
        if let Some(trouble) = self
            .storage_trouble()
            .filter(|_| goal.status.state == GoalState::Running)
        {
            for node in Arc::make_mut(&mut nodes).values_mut().filter(|node| {
                matches!(node.status.state, NodeState::Running | NodeState::Verifying)
            }) {
                node.status = Status::because(NodeState::Error, Cause::Environment, &trouble);
            }
            goal.status = Status::because(GoalState::Error, Cause::Environment, trouble);
        }
        Ok((goal, nodes))
    }

    /// Says which nodes wait for their model's API or their cluster.
    pub(super) fn show_waits(&self, id: &GoalId, nodes: &mut Arc<Nodes>) {
        for (name, why) in self
            .holdups
            .of(id)
            .into_iter()
            .filter_map(|(name, why)| Some((name?, why)))
        {
            if let Some(node) = Arc::make_mut(nodes).get_mut(&name).filter(|node| {
                matches!(
                    node.status.state,
                    NodeState::Waiting | NodeState::Running | NodeState::Verifying
                )
            }) {
                node.status = Status::because(node.status.state, Cause::Environment, why);
            }
        }
        let running = nodes
            .iter()
            .filter(|(_, node)| node.status.state == NodeState::Running);
        for (name, reason) in Vec::from_iter(
            running
                .filter_map(|(name, node)| Some((name.clone(), self.backoff.reason(&node.agent)?))),
        ) {
            let status = Status::because(NodeState::Running, Cause::Environment, reason);
            Arc::make_mut(nodes)
                .entry(name)
                .and_modify(|node| node.status = status);
        }
    }

    pub async fn summary(&self, id: &GoalId) -> Result<Summary, RequestError> {
        self.summary_as(id, false).await
    }

    pub async fn summary_as(&self, id: &GoalId, abridged: bool) -> Result<Summary, RequestError> {
        let last_event = self.db.last_news().await?;
        self.summary_of(last_event, self.current(id).await?, abridged)
            .await
    }

    /// With no survey, and so with no wait for the engine.
    pub(super) async fn stored_summary(&self, id: &GoalId) -> Result<Summary, RequestError> {
        self.summary_of(self.db.last_news().await?, self.snapshot(id).await?, false)
            .await
    }

    async fn summary_of(
        &self,
        last_event: i64,
        (goal, nodes): (GoalRecord, Arc<Nodes>),
        abridged: bool,
    ) -> Result<Summary, RequestError> {
        let id = &goal.id;
        let mut summary = Summary {
            last_event,
            ..Summary::new(&goal, &nodes, &self.db.charges(id).await?, abridged)
        };
        let table = self.table(id).await?;
        let board = table.read();
        summary.unread = board.unread(None).count();
        for (node, key) in board.unresolved() {
            if let Some(node) = summary
                .nodes
                .get_mut(node)
                .filter(|node| node.cause == Some(Cause::Question))
            {
                node.once = Some(key.into());
            }
        }
        Ok(summary)
    }

    /// One goal that can't be surveyed, or even read, doesn't hide the others.
    pub async fn summaries(&self, closed: u32) -> Result<Vec<Summary>, RequestError> {
        let mut summaries = Vec::new();
        for id in self.db.latest_goal_ids(closed).await? {
            match self.summary(&id).await {
                Ok(summary) => summaries.push(summary),
                Err(RequestError::NotFound(_)) => {}
                Err(problem) => {
                    let stored = self.stored_summary(&id).await;
                    summaries.push(Summary {
                        state: GoalState::Error,
                        cause: Some(Cause::Environment),
                        reason: Some(problem.to_string()),
                        commit: None,
                        ..stored.unwrap_or_else(|_| Summary::blank(&id))
                    });
                }
            }
        }
        Ok(summaries)
    }

    pub async fn stats(&self) -> Result<Stats, RequestError> {
        let mut stats = Stats::default();
        for id in self.db.goal_ids().await? {
            match self.db.snapshot(&id).await {
                Ok(Some((goal, nodes))) => stats.add(&goal, &nodes, &self.db.charges(&id).await?),
                Ok(None) => {}
                Err(error) if error.is::<Damaged>() => stats.damaged.push(id.to_string()),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(stats)
    }

    pub async fn report(&self, id: &GoalId, node: Option<&str>) -> Result<Report, RequestError> {
        let (goal, nodes) = self.current(id).await?;
        let only = node.map(|node| find_node(&nodes, node)).transpose()?;
        let _using = self.objects_in_use.read().await;
        let plan = self.project.stored(id, goal.definition).await?.plan.clone();
        let sources = report::Sources {
            db: &self.db,
            store: self.project.store(),
            plan: &plan,
            goal: &goal,
            nodes: &nodes,
        };
        Ok(sources.report(only.as_ref()).await?)
    }

    pub async fn graph(&self, id: &GoalId) -> Result<GraphReport, RequestError> {
        Ok(GraphReport::new(&self.current_plan(id).await?.1))
    }

    pub async fn timeline(&self, id: &GoalId) -> Result<Timeline, RequestError> {
        let (goal, plan) = self.current_plan(id).await?;
        let ended = goal
            .ended
            .filter(|_| !goal.status.state.is_mid_run())
            .unwrap_or_else(now);
        Ok(Timeline::new(
            &plan,
            (goal.started, ended),
            &self.db.node_news(id, goal.started).await?,
        ))
    }

    /// The goal's verified change, or until there is one what its nodes have delivered. For a node,
    /// its latest work, accepted or not.
    pub async fn diff(&self, id: &GoalId, node: Option<&str>) -> Result<Vec<u8>, RequestError> {
        let _using = self.objects_in_use.read().await;
        let (goal, nodes) = self.snapshot(id).await?;
        let verified = goal.verified_result();
        let changes = match (node, verified) {
            (Some(node), _) => {
                let name = find_node(&nodes, node)?;
                report::changes_of(
                    &goal,
                    &name,
                    &nodes,
                    &self.db.attempts(id, Some(&name)).await?,
                )
            }
            (None, Some(verified)) => vec![Change {
                from: verified.base.tree,
                to: verified.tree,
            }],
            (None, None) => {
                let mut delivered =
                    Vec::from_iter(nodes.values().filter(|node| node.position.is_some()));
                delivered.retain(|node| node.delivered || node.pending.is_some());
                delivered.sort_by_key(|node| node.position);
                delivered
                    .iter()
                    .filter_map(|node| Some(node.acceptance.as_ref()?.change))
                    .collect()
            }
        };
        let store = self.project.store();
        let patch = move || {
            let objects = store.objects();
            let patches = changes
                .iter()
                .map(|change| objects.patch(&objects.diff(*change)?, usize::MAX));
            Ok(patches.collect::<anyhow::Result<Vec<_>>>()?.concat())
        };
        Ok(blocking(patch).await?)
    }

    /// A node's outputs, as they passed its gate.
    pub async fn outputs(&self, id: &GoalId, node: &str) -> Result<Vec<OutputFile>, RequestError> {
        let _using = self.objects_in_use.read().await;
        let (goal, nodes) = self.snapshot(id).await?;
        let (name, plan) = (
            find_node(&nodes, node)?,
            self.project.stored(id, goal.definition).await?.plan.clone(),
        );
        let outputs = plan
            .find(&name)
            .map(|index| plan.nodes[index].outputs.clone())
            .filter(|outputs| !outputs.is_empty());
        let outputs = outputs.ok_or_else(|| {
            RequestError::Invalid(format!(
                "{name} has no `outputs`; `gatework diff` shows its change"
            ))
        })?;
        let record = &nodes[&name];
        let Some(acceptance) = record
            .acceptance
            .as_ref()
            .filter(|_| record.delivered || record.pending.is_some())
        else {
            return Err(RequestError::Refused(format!(
                "{name} is {}; `gatework diff` shows its last try",
                record.status.state.name()
            )));
        };
        let (store, tree) = (self.project.store(), acceptance.change.to);
        let read = move || {
            let objects = store.objects();
            let own = objects.filter(
                tree,
                &Scope {
                    keep: Some(vec![&outputs]),
                    ..Scope::default()
                },
            )?;
            let files = objects
                .diff(Change {
                    from: objects.empty_tree(),
                    to: own,
                })?
                .into_iter();
            files
                .filter_map(|file| Some((file.new?, file.path)))
                .map(|(entry, path)| Ok(OutputFile::new(&path, objects.read(entry.id)?)))
                .collect()
        };
        Ok(blocking(read).await?)
    }

    /// With no node, the log of the assembly's own checks.
    pub async fn log_file(&self, id: &GoalId, node: Option<&str>) -> Result<PathBuf, RequestError> {
        let nodes = self.snapshot(id).await?.1;
        Ok(self.project.layout().log(
            id,
            node.map(|node| find_node(&nodes, node))
                .transpose()?
                .as_ref(),
        ))
    }

    /// Whether the log may still grow by the node's own work.
    pub async fn is_at_work(&self, id: &GoalId, node: Option<&str>) -> Result<bool, RequestError> {
        let (goal, nodes) = self.snapshot(id).await?;
        let state = node
            .and_then(|node| nodes.get(&node.into()))
            .map(|node| node.status.state);
        let has_ended = matches!(
            state,
            Some(
                NodeState::Accepted | NodeState::Rejected | NodeState::Blocked | NodeState::Paused
            )
        );
        Ok(goal.status.state == GoalState::Running && !has_ended)
    }
}

pub fn find_node(nodes: &Nodes, name: &str) -> Result<NodeName, RequestError> {
    let names = nodes
        .iter()
        .filter(|(_, node)| node.position.is_some())
        .map(|(name, _)| name.as_str());
    match names.clone().any(|known| known == name) {
        true => Ok(name.into()),
        false => Err(RequestError::not_found("node", name, names)),
    }
}
