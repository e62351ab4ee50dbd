//! Frees disk: the records, logs, layers and objects that nothing needs.

mod layers;
mod objects;
mod records;

use std::collections::HashSet;
use std::fs;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use records::Sifted;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::pump::Message;
use super::{Daemon, RequestError};
use crate::store::Writer;
use gatework_core::clock::now;
use gatework_core::record::{GoalId, GoalRecord, GoalState, Oid};
use gatework_core::sync::lock;
use gatework_git::remove_folder;
use gatework_sandbox::agent::CallFolder;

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
#[schema(as = Collected)]
pub struct GcResult {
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

impl Daemon {
    pub async fn gc(&self, request: GcRequest) -> Result<GcResult, RequestError> {
        // Waiting in line for the lock would hold up every request behind a long one.
        let mut alone = None;
        for _ in 0..100 {
            alone = self.objects_in_use.try_write().ok();
            if alone.is_some() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.ask(|reply| Message::Collect {
            request,
            alone: alone.is_some(),
            reply,
        })
        .await?
    }

    /// Runs between the engine's steps. `alone` says that nothing is using the object store.
    pub(super) async fn collect(
        &self,
        writer: &mut Writer,
        request: &GcRequest,
        mut alone: bool,
        is_busy: &(dyn Fn(&GoalId) -> bool + Sync),
    ) -> Result<GcResult, RequestError> {
        let ids = self.db.goal_ids().await?;
        let goals = self.db.goals().await?;
        let forgotten = to_forget(request, &ids, &goals, is_busy)?;
        let mut collected = GcResult {
            dry_run: request.dry_run,
            ..GcResult::default()
        };
        let (mut roots, mut layers) = (HashSet::new(), HashSet::new());
        for id in ids.iter().filter(|id| !is_busy(id)) {
            let forget = forgotten.contains(id);
            let sifted = if forget {
                Sifted {
                    dead: self.db.rows(id).await?,
                    ..Sifted::default()
                }
            } else {
                self.sift_goal(id, &mut collected.notes).await?
            };
            alone &= !sifted.has_uncollected_call;
            roots.extend(
                sifted
                    .hashes
                    .iter()
                    .filter_map(|hash| hash.parse::<Oid>().ok()),
            );
            layers.extend(sifted.layers);
            collected.records.count += sifted.dead.len();
            collected.records.bytes += sifted
                .dead
                .iter()
                .map(|row| row.text.len() as u64)
                .sum::<u64>();
            let logs = self.project.layout().logs(id);
            trim_logs(
                &logs,
                sifted.log_bytes,
                request.dry_run,
                &mut collected.logs,
            )?;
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
            let kept = goals
                .into_iter()
                .filter(|goal| !forgotten.contains(&goal.id));
            collected.objects = self
                .prune_objects(roots, kept.collect(), request.dry_run)
                .await?;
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
}

/// `ids` has the goals whose records are damaged too.
fn to_forget(
    request: &GcRequest,
    ids: &[GoalId],
    goals: &[GoalRecord],
    is_busy: &dyn Fn(&GoalId) -> bool,
) -> Result<HashSet<GoalId>, RequestError> {
    let mut forgotten = HashSet::new();
    for name in &request.forget {
        let missing = || RequestError::not_found("goal", name, ids.iter().map(GoalId::as_str));
        let id = ids
            .iter()
            .find(|id| id.as_str() == name)
            .ok_or_else(missing)?;
        if is_busy(id) {
            return Err(RequestError::Refused(format!(
                "{name} is running; cancel it first"
            )));
        }
        forgotten.insert(id.clone());
    }
    let named = forgotten.clone();
    if let Some(text) = &request.older_than {
        let invalid = |_| {
            RequestError::Invalid(format!(
                "expected a time with a unit, such as 30d, not `{text}`"
            ))
        };
        let before = now().saturating_sub(
            humantime::parse_duration(text)
                .map_err(invalid)?
                .as_millis() as u64,
        );
        let is_old = |goal: &&GoalRecord| {
            !goal.status.state.is_open() && goal.ended.unwrap_or(goal.started) <= before
        };
        forgotten.extend(goals.iter().filter(is_old).map(|goal| goal.id.clone()));
    }
    // A goal that hasn't landed looks at the one that it comes after.
    let follower = |forgotten: &HashSet<GoalId>| {
        let kept = goals
            .iter()
            .filter(|goal| goal.status.state != GoalState::Landed && !forgotten.contains(&goal.id));
        kept.filter_map(|goal| Some((&goal.id, goal.origin.after.as_ref()?)))
            .find(|(_, after)| forgotten.contains(after))
    };
    while let Some((id, after)) = follower(&forgotten) {
        if named.contains(after) {
            return Err(RequestError::Refused(format!(
                "{id} comes after {after}, so that can't be forgotten alone"
            )));
        }
        forgotten.remove(after);
    }
    Ok(forgotten)
}

fn folder_bytes(folder: &Path) -> u64 {
    let entries = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| Some((entry.metadata().ok()?, entry)));
    entries
        .map(|(metadata, entry)| {
            if metadata.is_dir() {
                folder_bytes(&entry.path())
            } else {
                metadata.len()
            }
        })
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
