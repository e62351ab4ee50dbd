//! Frees disk. Whatever hash a kept record mentions is kept, so a field added later can't be missed.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::pump::Message;
use super::{Daemon, Problem, blocking};
use crate::agent::CallFolder;
use crate::gate::{listing_file, read_listing};
use crate::record::{Attempt, GoalId, GoalRecord, GoalState, NodeName, NodeRecord, Oid, Recall};
use crate::sandbox::Endpoint;
use crate::store::{Damaged, StoredRow, Table, Writer, now};
use crate::sync::lock;
use crate::workspace::{Objects, remove_folder};

/// What is kept of the end of each log of a goal that hasn't landed.
const LOG_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GcRequest {
    /// Only say what would be freed.
    pub dry_run: bool,
    /// Goals to forget altogether, whatever their state. Their branches stay.
    pub forget: Vec<String>,
    /// Forget every landed, rejected or cancelled goal that ended longer ago than this, as in `30d`.
    pub older_than: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Collected {
    pub dry_run: bool,
    /// The sum of the four below.
    pub bytes: u64,
    pub objects: Freed,
    pub records: Freed,
    pub logs: Freed,
    pub layers: Freed,
    pub forgotten: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Freed {
    pub count: usize,
    pub bytes: u64,
}

/// What one goal no longer needs, and what it still does.
#[derive(Default)]
struct Sifted {
    dead: Vec<StoredRow>,
    /// Those that its other rows mention.
    hashes: HashSet<String>,
    layers: Vec<String>,
    log_bytes: u64,
    /// Such a workspace refers to trees that no record names.
    has_uncollected_call: bool,
}

impl Daemon {
    pub async fn gc(&self, request: GcRequest) -> Result<Collected, Problem> {
        // Waiting in line for the lock would hold up every request behind a long one.
        let mut alone = None;
        for _ in 0..100 {
            alone = self.objects_in_use.try_write().ok();
            if alone.is_some() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.ask(|reply| Message::Collect { request, alone: alone.is_some(), reply }).await?
    }

    /// Runs between the engine's steps. `alone` says that nothing is using the object store.
    pub(super) async fn collect(
        &self,
        writer: &mut Writer,
        request: &GcRequest,
        mut alone: bool,
        is_busy: &(dyn Fn(&GoalId) -> bool + Sync),
    ) -> Result<Collected, Problem> {
        let (ids, goals) = (self.db.goal_ids().await?, self.db.goals().await?);
        let forgotten = to_forget(request, &ids, &goals, is_busy)?;
        let mut collected = Collected { dry_run: request.dry_run, ..Collected::default() };
        let (mut roots, mut layers) = (HashSet::new(), HashSet::new());
        for id in ids.iter().filter(|id| !is_busy(id)) {
            let forget = forgotten.contains(id);
            let sifted = if forget {
                Sifted { dead: self.db.rows(id).await?, ..Sifted::default() }
            } else {
                self.sift_goal(id, &mut collected.notes).await?
            };
            alone &= !sifted.has_uncollected_call;
            roots.extend(sifted.hashes.iter().filter_map(|hash| hash.parse::<Oid>().ok()));
            layers.extend(sifted.layers);
            collected.records.count += sifted.dead.len();
            collected.records.bytes +=
                sifted.dead.iter().map(|row| row.text.len() as u64).sum::<u64>();
            let logs = self.project.layout().logs(id);
            trim_logs(&logs, sifted.log_bytes, request.dry_run, &mut collected.logs)?;
            if forget {
                collected.records.bytes += folder_bytes(&self.project.layout().values(id));
                collected.forgotten.push(id.to_string());
            }
            if !request.dry_run {
                writer.delete(&sifted.dead).await?;
            }
            if forget && !request.dry_run {
                self.remove_files_of(id)?;
            }
        }
        if alone && !ids.iter().any(is_busy) {
            self.prune_layers(&layers, &mut collected).await;
            let kept = goals.into_iter().filter(|goal| !forgotten.contains(&goal.id));
            collected.objects = self.prune_objects(roots, kept.collect(), request.dry_run).await?;
        } else {
            collected
                .notes
                .push("objects and layers are collected only while no goal is at work".into());
        }
        if !request.dry_run && collected.records.count > 0 {
            writer.shrink().await?;
        }
        collected.bytes = collected.objects.bytes
            + collected.records.bytes
            + collected.logs.bytes
            + collected.layers.bytes;
        Ok(collected)
    }

    /// Nothing is taken from a goal whose records are damaged.
    async fn sift_goal(&self, id: &GoalId, notes: &mut Vec<String>) -> Result<Sifted> {
        match self.sift_sound_goal(id).await {
            Err(error) if error.is::<Damaged>() => {
                notes.push(error.to_string());
                let rows = self.db.rows(id).await?;
                let hashes = rows.iter().flat_map(|row| hashes_in(&row.text)).collect();
                Ok(Sifted { hashes, log_bytes: LOG_BYTES, ..Sifted::default() })
            }
            sifted => sifted,
        }
    }

    async fn sift_sound_goal(&self, id: &GoalId) -> Result<Sifted> {
        let (goal, nodes) = self.db.snapshot(id).await?.context("the goal is gone")?;
        let steps = self.db.proof(id).await?.steps;
        let proven = steps.iter().map(|step| format!("{} {}", step.attempt, step.node));
        let landed =
            nodes.iter().filter_map(|(name, node)| Some(format!("{} {name}", node.landed?)));
        let (dead, hashes) = sift(self.db.rows(id).await?, &goal, &proven.chain(landed).collect());
        let state = goal.standing.state;
        Ok(Sifted {
            dead,
            hashes,
            layers: if state.is_open() { self.layers_of(&goal, &nodes).await? } else { Vec::new() },
            log_bytes: if state == GoalState::Landed { 0 } else { LOG_BYTES },
            has_uncollected_call: nodes.values().any(|node| node.call.is_some()),
        })
    }

    /// What a forgotten goal has outside the database and its logs.
    fn remove_files_of(&self, id: &GoalId) -> Result<()> {
        self.environments.forget(id);
        lock(&self.surveyed).remove(id);
        for folder in CallFolder::all(&self.instance.calls()) {
            if folder.order().is_some_and(|order| order.goal == *id) {
                folder.remove();
            }
        }
        Ok(remove_folder(&self.project.layout().values(id))?)
    }

    /// The layers that its nodes' last gates started from. Any other can be made again.
    async fn layers_of(
        &self,
        goal: &GoalRecord,
        nodes: &BTreeMap<NodeName, NodeRecord>,
    ) -> Result<Vec<String>> {
        let own =
            nodes.values().filter_map(|node| Some(node.acceptance.as_ref()?.verdict.id.clone()));
        let mut layers = Vec::new();
        for id in HashSet::<String>::from_iter(own.chain(self.db.proof(&goal.id).await?.evidence)) {
            layers.extend(
                self.db
                    .evidence(&goal.id, &id)
                    .await?
                    .ran_in
                    .layers
                    .into_iter()
                    .map(|layer| layer.id),
            );
        }
        Ok(layers)
    }

    /// A layer that can't be removed stays listed, so that a later `gc` tries again.
    async fn prune_layers(&self, kept: &HashSet<String>, collected: &mut Collected) {
        let listed = fs::read_dir(self.project.layout().layers()).into_iter().flatten().flatten();
        let ids = listed.filter_map(|entry| Some(entry.path().file_stem()?.to_str()?.into()));
        for id in HashSet::<String>::from_iter(ids).difference(kept) {
            match self.remove_layer(id, collected.dry_run).await {
                Ok(bytes) => {
                    collected.layers.count += 1;
                    collected.layers.bytes += bytes;
                }
                Err(error) => collected.notes.push(format!(
                    "the layer {id} can't be removed just now, and is left for a later gc: {error:#}"
                )),
            }
        }
    }

    /// Returns its bytes.
    async fn remove_layer(&self, id: &str, dry_run: bool) -> Result<u64> {
        let layers = self.project.layout().layers();
        let (listing, files) = (listing_file(&layers, id), layers.join(id));
        let bytes = if files.is_dir() {
            folder_bytes(&files)
        } else {
            let endpoint = match read_listing(&listing).await.and_then(|listing| listing.docker) {
                Some(endpoint) => endpoint,
                None => Endpoint::find(&self.environments.own())?,
            };
            self.project.engines.remove_layer(id, dry_run, endpoint).await?
        };
        if !dry_run {
            // Without its listing, what may be left of the folder is never taken for a whole layer.
            if listing.exists() {
                fs::remove_file(listing)?;
            }
            remove_folder(&files)?;
        }
        Ok(bytes)
    }

    async fn prune_objects(
        &self,
        roots: HashSet<Oid>,
        goals: Vec<GoalRecord>,
        dry_run: bool,
    ) -> Result<Freed> {
        let prune = async || {
            let (store, roots, goals) = (self.project.store(), roots.clone(), goals.clone());
            let pruned =
                blocking(move || prune_store(&store.objects(), roots, &goals, dry_run)).await;
            self.project.reopen_store()?;
            pruned
        };
        if let Ok(freed) = prune().await {
            return Ok(freed);
        }
        let store = self.project.store();
        blocking(move || store.objects().set_aside_damaged()).await?;
        self.project.reopen_store()?;
        prune().await
    }
}

fn prune_store(
    objects: &Objects,
    mut roots: HashSet<Oid>,
    goals: &[GoalRecord],
    dry_run: bool,
) -> Result<Freed> {
    for verified in goals.iter().filter_map(|goal| goal.verified.as_ref()) {
        let mut commit = verified.commit;
        while commit != verified.base.commit && objects.has(commit) {
            commit = objects.parent_of(commit)?;
            roots.insert(commit);
        }
    }
    let live = objects.reachable(roots)?;
    let (count, bytes) = objects.garbage(&live)?;
    if !dry_run {
        objects.keep_only(&live)?;
    }
    Ok(Freed { count, bytes })
}

/// `ids` has the goals whose records are damaged too.
fn to_forget(
    request: &GcRequest,
    ids: &[GoalId],
    goals: &[GoalRecord],
    is_busy: &dyn Fn(&GoalId) -> bool,
) -> Result<HashSet<GoalId>, Problem> {
    let mut forgotten = HashSet::new();
    for name in &request.forget {
        let missing = || Problem::not_found("goal", name, ids.iter().map(GoalId::as_str));
        let id = ids.iter().find(|id| id.as_str() == name).ok_or_else(missing)?;
        if is_busy(id) {
            return Err(Problem::Refused(format!("{name} is running; cancel it first")));
        }
        forgotten.insert(id.clone());
    }
    let named = forgotten.clone();
    if let Some(text) = &request.older_than {
        let invalid =
            |_| Problem::Invalid(format!("expected a time with a unit, such as 30d, not `{text}`"));
        let before = now()
            .saturating_sub(humantime::parse_duration(text).map_err(invalid)?.as_millis() as u64);
        let is_old = |goal: &&GoalRecord| {
            !goal.standing.state.is_open() && goal.ended.unwrap_or(goal.started) <= before
        };
        forgotten.extend(goals.iter().filter(is_old).map(|goal| goal.id.clone()));
    }
    // A goal that hasn't landed looks at the one that it comes after.
    let follower = |forgotten: &HashSet<GoalId>| {
        let kept = goals.iter().filter(|goal| {
            goal.standing.state != GoalState::Landed && !forgotten.contains(&goal.id)
        });
        kept.filter_map(|goal| Some((&goal.id, goal.origin.after.as_ref()?)))
            .find(|(_, after)| forgotten.contains(after))
    };
    while let Some((id, after)) = follower(&forgotten) {
        if named.contains(after) {
            return Err(Problem::Refused(format!(
                "{id} comes after {after}, so that can't be forgotten alone"
            )));
        }
        forgotten.remove(after);
    }
    Ok(forgotten)
}

/// Returns the rows to delete, and the hashes that the others mention. A goal that hasn't landed
/// keeps every attempt and all evidence, since any of it may save a call or a gate.
fn sift(
    rows: Vec<StoredRow>,
    goal: &GoalRecord,
    attempts: &HashSet<String>,
) -> (Vec<StoredRow>, HashSet<String>) {
    let has_landed = goal.standing.state == GoalState::Landed;
    let (mut dead, mut mentioned) = (Vec::new(), HashSet::new());
    for row in rows {
        let keep = match row.table {
            Table::Goals
            | Table::Nodes
            | Table::Proofs
            | Table::Charges
            | Table::Opinions
            | Table::Contributions => true,
            Table::Attempts => !has_landed || attempts.contains(&row.key),
            Table::Evidence => !has_landed || mentioned.contains(&row.key),
            Table::Documents => {
                mentioned.contains(&row.key)
                    || !has_landed && !row.text.starts_with(r#"{"definition":"#)
            }
            Table::Events => {
                !has_landed && row.key.parse().is_ok_and(|time: u64| time >= goal.started)
            }
        };
        if !keep {
            dead.push(row);
            continue;
        }
        // The tree that a cure started from has been compared by now.
        let mut text = row.text;
        if has_landed
            && matches!(row.table, Table::Attempts)
            && let Ok(attempt) = serde_json::from_str(&text)
        {
            text = serde_json::to_string(&Attempt { recall: Recall::default(), ..attempt })
                .unwrap_or(text);
        }
        mentioned.extend(hashes_in(&text));
    }
    (dead, mentioned)
}

fn hashes_in(text: &str) -> impl Iterator<Item = String> {
    let is_hash = |word: &&str| {
        matches!(word.len(), 16 | 40 | 64) && word.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    text.split('"').filter(is_hash).map(String::from)
}

fn folder_bytes(folder: &Path) -> u64 {
    let entries = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| Some((entry.metadata().ok()?, entry)));
    entries
        .map(
            |(metadata, entry)| {
                if metadata.is_dir() { folder_bytes(&entry.path()) } else { metadata.len() }
            },
        )
        .sum()
}

fn trim_logs(folder: &Path, keep: u64, dry_run: bool, freed: &mut Freed) -> Result<()> {
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry?.path();
        let extra = fs::metadata(&path)?.len().saturating_sub(keep);
        freed.count += usize::from(extra > 0);
        freed.bytes += extra;
        if extra > 0 && keep > 0 && !dry_run {
            let (mut file, mut tail) = (fs::File::open(&path)?, Vec::new());
            file.seek(SeekFrom::Start(extra))?;
            file.read_to_end(&mut tail)?;
            fs::write(&path, tail)?;
        }
    }
    if keep == 0 && !dry_run {
        remove_folder(folder)?;
    }
    Ok(())
}
