//! Makes plans: from the files on disk, from what is stored, and with a lead's delegated plan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use gatework_core::pipeline::delegation::{Delegated, Plans};
use gatework_core::pipeline::glob::{PathSet, Pattern};
use gatework_core::pipeline::{DEFAULTS_FILE, Definition, Image, Pipeline};
use gatework_core::plan::{Build, Plan, Resolved, Scope, expand};
use gatework_core::record::{
    Base, Change, Digest, Fault, GoalId, GoalRecord, NodeName, Oid, Origin,
};
use gatework_core::text::decode;
use gatework_git::{Objects, Repo};
use gatework_sandbox::build_context;

use super::Project;
use crate::RequestError;
use crate::blocking::blocking;
use crate::store::{PlanSource, Write};

/// A lead is shown at most this many of the mistakes in its plan.
const MAX_SHOWN_MISTAKES: usize = 30;

/// A plan, with what it was made from.
pub struct LoadedPlan {
    /// The hash of `source`. Records call this the goal's definition.
    pub digest: Digest,
    pub source: PlanSource,
    pub plan: Arc<Plan>,
}

/// A pipeline that was just read from disk, with the texts that it was read from.
pub struct ReadPipeline {
    pub definition: Definition,
    pub pipeline: Pipeline,
}

impl Project {
    /// Returns the plan of the goal's last run.
    pub(crate) async fn plan_of(&self, goal: &GoalRecord) -> Result<Arc<Plan>> {
        Ok(self
            .stored_plan(&goal.id, goal.definition)
            .await?
            .plan
            .clone())
    }

    pub(crate) async fn stored_plan(
        &self,
        goal: &GoalId,
        digest: Digest,
    ) -> Result<Arc<LoadedPlan>> {
        if let Some(loaded) = self.plans.get(&digest) {
            return Ok(loaded);
        }
        // A new daemon's watcher and its first request want the same plan at the same time.
        let _turn = self.plans.loading.take(&digest.to_string()).await;
        if let Some(loaded) = self.plans.get(&digest) {
            return Ok(loaded);
        }
        let mut source: PlanSource = self.db.document(goal, digest).await?;
        let loaded = blocking(move || {
            let (pipeline, _) = expand(&source.definition, &mut source.plans)
                .context("the stored pipeline can't be read")?;
            Ok(LoadedPlan::new(source, pipeline))
        });
        Ok(self.plans.insert(loaded.await?))
    }

    /// Returns the name of a recent plan that was read in this way, without reading the pipeline's files.
    pub(crate) async fn known_plan_name(&self, wanted: &Definition) -> Result<Option<String>> {
        if let Some(name) = self.plans.name_of(wanted) {
            return Ok(Some(name));
        }
        for id in self.db.open_goals_of_pipeline(&wanted.file).await? {
            // The damage of one goal is no concern of a submission that may mean another.
            if let Ok(Some(goal)) = self.db.goal(&id).await
                && let Ok(loaded) = self.stored_plan(&id, goal.definition).await
                && loaded.source.definition.is_asked_as(wanted)
            {
                return Ok(Some(loaded.plan.name.clone()));
            }
        }
        Ok(None)
    }

    /// Makes the plan of `definition` anew, with another delegated plan for `lead` or with none.
    /// The inner error says why the delegated plan can't be used.
    pub(crate) async fn replan(
        &self,
        goal: &GoalId,
        definition: Digest,
        lead: NodeName,
        delegated: Option<Delegated>,
    ) -> Result<Result<Arc<LoadedPlan>, Fault>> {
        let mut source = self.stored_plan(goal, definition).await?.source.clone();
        source
            .plans
            .retain(|other, _| *other != lead && !other.is_below(&lead));
        if let Some(delegated) = delegated {
            source.plans.insert(lead.clone(), delegated);
        }
        let loaded = blocking(move || {
            let (pipeline, mut refused) = expand(&source.definition, &mut source.plans)?;
            let Some(mistakes) = refused.remove(&lead) else {
                return Ok(Ok(LoadedPlan::new(source, pipeline)));
            };
            let shown = mistakes.listed.iter().take(MAX_SHOWN_MISTAKES);
            let details: Vec<&str> = shown.map(|mistake| mistake.rendered.as_str()).collect();
            Ok(Err(Fault::Plan {
                problem: mistakes.to_string(),
                details: details.join("\n\n"),
            }))
        });
        Ok(loaded.await?.map(|loaded| self.plans.insert(loaded)))
    }

    /// Reads a pipeline's files from disk. `revision` names the commit whose folders a `for_each` sees,
    /// and whose files count for a goal from an issue.
    pub(crate) async fn read_pipeline(
        &self,
        origin: &Origin,
        wanted: Definition,
        revision: String,
    ) -> Result<ReadPipeline, RequestError> {
        let repo = self.repo_at(origin);
        let read = blocking(move || {
            if wanted.is_from_issue() {
                let base = repo.resolve(&revision)?.map(|(commit, _)| commit);
                return Ok(read_from_base(&repo, base, wanted));
            }
            let list_folders = || {
                repo.list(&revision, true)
                    .map_err(|error| error.to_string())
            };
            Ok(wanted
                .read(&repo.root, &list_folders)
                .map_err(RequestError::from))
        });
        let (definition, pipeline) = read.await??;
        Ok(ReadPipeline {
            definition,
            pipeline,
        })
    }

    /// Makes a plan from a pipeline that was just read. If the goal has run before, the plans that
    /// its leads delegated are kept, as far as they still fit.
    pub(crate) async fn make_plan(
        &self,
        origin: &Origin,
        read: ReadPipeline,
        base: Base,
        last_run: Option<&GoalRecord>,
    ) -> Result<Arc<LoadedPlan>, RequestError> {
        let ReadPipeline {
            definition,
            mut pipeline,
        } = read;
        let diffs = self.diffs(origin, &pipeline, base).await?;
        let mut plans = Plans::new();
        if let Some(goal) = last_run
            && pipeline.nodes.iter().any(|node| node.delegate)
        {
            plans = self
                .stored_plan(&goal.id, goal.definition)
                .await?
                .source
                .plans
                .clone();
        }
        let repo = self.repo_at(origin);
        let loaded = self.with_objects(move |objects| {
            if !plans.is_empty() {
                (pipeline, _) = expand(&definition, &mut plans)?;
            }
            let builds = image_builds(objects, &pipeline, base, &repo)?;
            Ok(LoadedPlan::new(
                PlanSource {
                    definition,
                    builds,
                    diffs,
                    plans,
                },
                pipeline,
            ))
        });
        Ok(self.plans.insert(loaded.await?))
    }

    /// Stores the diff of each `diff_from`, and returns the blobs by the name of the ref.
    async fn diffs(
        &self,
        origin: &Origin,
        pipeline: &Pipeline,
        base: Base,
    ) -> Result<BTreeMap<String, Oid>, RequestError> {
        let mut unseen: Vec<PathSet> = hidden_paths(pipeline).into_iter().cloned().collect();
        unseen.push(
            pipeline
                .files
                .iter()
                .map(|path| Pattern::literal(path))
                .collect(),
        );
        let names: BTreeSet<String> = pipeline
            .nodes
            .iter()
            .filter_map(|node| node.diff_from.clone())
            .collect();
        if names.is_empty() {
            return Ok(BTreeMap::new());
        }
        let repo = self.repo_at(origin);
        let diffs = self.with_objects(move |objects| {
            let store = |name: String| {
                Ok((
                    name.clone(),
                    store_diff(objects, &repo, &name, base, &unseen)?,
                ))
            };
            Ok(names.into_iter().map(store).collect())
        });
        diffs.await?
    }

    pub(super) fn repo_at(&self, origin: &Origin) -> Repo {
        Repo {
            root: self.root_of(origin),
            ..self.repo()
        }
    }
}

impl LoadedPlan {
    fn new(source: PlanSource, pipeline: Pipeline) -> Self {
        let resolved = Resolved {
            builds: source.builds.clone(),
            diffs: source.diffs.clone(),
        };
        Self {
            digest: source.digest(),
            plan: Arc::new(Plan::new(pipeline, resolved)),
            source,
        }
    }

    /// Returns what each hash of this plan stands for, to be stored with a goal.
    pub fn documents(&self, goal: &GoalId) -> Result<Vec<Write>> {
        let mut texts = BTreeMap::from([(self.digest, serde_json::to_string(&self.source)?)]);
        for values in self
            .plan
            .subjects()
            .flat_map(|subject| self.plan.facets(subject))
        {
            texts.insert(values.digest(), serde_json::to_string(&values)?);
        }
        let as_write = |(digest, text)| Write::Document(goal.clone(), digest, text);
        Ok(texts.into_iter().map(as_write).collect())
    }
}

/// An ad hoc goal needs no file of defaults. A base that doesn't exist is refused later.
fn read_from_base(
    repo: &Repo,
    base: Option<Oid>,
    wanted: Definition,
) -> Result<(Definition, Pipeline), RequestError> {
    let find = |path: &str| {
        Ok(base
            .map(|base| committed_text(repo, base, path))
            .transpose()?
            .flatten())
    };
    let or_empty = |path: &str| {
        find(path).map(|text: Option<String>| {
            text.or_else(|| (path == DEFAULTS_FILE).then(|| "{}".into()))
        })
    };
    match wanted.read_with(&or_empty) {
        Err(_) if find(DEFAULTS_FILE) == Ok::<_, String>(None) => {
            Err(RequestError::Invalid(format!(
                "the base has no {DEFAULTS_FILE}, and work on an issue takes its agent and its contract from \
             there; commit and push the one that `gatework init` writes"
            )))
        }
        read => Ok(read?),
    }
}

/// Reads a file of a commit as a pipeline is read. The error completes "can't read FILE: …".
pub(crate) fn committed_text(
    repo: &Repo,
    commit: Oid,
    path: &str,
) -> Result<Option<String>, String> {
    let bytes = repo
        .committed_file(commit, path)
        .map_err(|error| format!("{error:#}"))?;
    bytes.map(|bytes| decode(&bytes).strict()).transpose()
}

fn hidden_paths(pipeline: &Pipeline) -> Vec<&PathSet> {
    let all = pipeline.contracts().map(|contract| &contract.hidden);
    all.filter(|paths| !paths.is_empty()).collect()
}

/// Stores the context of each Dockerfile that a sandbox is built from.
fn image_builds(
    objects: &Objects,
    pipeline: &Pipeline,
    base: Base,
    repo: &Repo,
) -> Result<BTreeMap<String, Build>> {
    let hidden = hidden_paths(pipeline);
    let mut builds = BTreeMap::new();
    for contract in pipeline.contracts() {
        if let Image::Built(path) = &contract.sandbox.image
            && !builds.contains_key(path)
        {
            // A Dockerfile may copy from a submodule, or a Git LFS file.
            objects.import_local_content(repo, base.tree)?;
            let files = objects.checked_out(base.tree, &Scope::default())?;
            builds.insert(
                path.clone(),
                build_context(objects, files, &repo.root, path, &hidden)?,
            );
        }
    }
    Ok(builds)
}

/// Stores the changes from the merge base of `name` up to the base, less the paths that no agent sees.
fn store_diff(
    objects: &Objects,
    repo: &Repo,
    name: &str,
    base: Base,
    unseen: &[PathSet],
) -> Result<Oid, RequestError> {
    let invalid =
        |problem| RequestError::Invalid(format!("`diff_from` names `{name}`, which {problem}"));
    let Some((tip, _)) = repo.resolve(name)? else {
        return Err(invalid("is no branch or commit"));
    };
    let Some(fork) = repo.merge_base(tip, base.commit)? else {
        return Err(invalid(
            "has no commit in common with the base; is the clone shallow?",
        ));
    };
    let from = objects.import(repo, fork, base.commit)?.tree;
    let mut files = objects.diff(Change {
        from,
        to: base.tree,
    })?;
    files.retain(|file| !unseen.iter().any(|paths| paths.matches(&file.path)));
    objects.import_versions(repo, &files)?;
    Ok(objects.write_blob(&objects.patch(&files, usize::MAX)?)?)
}
