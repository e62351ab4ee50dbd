//! A repository and its stored state, and from those what a goal's plan and base are now.
//! It changes no record, so `gatework plan` can use it without a daemon.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::location::Location;
use super::{Address, RequestError, blocking, jobs};
use crate::store::{Db, Nodes, StateLayout, Write};
use gatework_core::engine::{Staleness, survey};
use gatework_core::environment::Environment;
use gatework_core::pipeline::delegation::{Delegated, Plans};
use gatework_core::pipeline::glob::Pattern;
use gatework_core::pipeline::{Definition, Image, Pipeline};
use gatework_core::plan::{Build, Plan, Resolved, expand};
use gatework_core::record::{
    Base, Cause, Change, Digest, Fault, GoalId, GoalRecord, GoalState, Oid, Origin, Status,
    Toolchains,
};
use gatework_core::sync::lock;
use gatework_git::{Mode, ObjectStore, PathChange, Repo};
use gatework_sandbox::{Backends, build_context};

/// How many plans are kept in memory, and how many nodes in all but the last two.
const CACHED_PLANS: usize = 32;
const CACHED_NODES: usize = 10_000;
/// Past this many changed files, few nodes are spared a look.
const SHORT_CUT_FILES: usize = 1000;

pub struct Project {
    location: Location,
    pub engines: Backends,
    pub(super) db: Db,
    /// Where the daemon keeps its workspaces and its sockets.
    pub(super) daemon_folders: Vec<PathBuf>,

    plans: Mutex<IndexMap<Digest, Arc<LoadedPlan>>>,
}

/// What is stored of a plan.
#[derive(Clone, Serialize, Deserialize)]
pub struct PlanSource {
    pub definition: Definition,
    pub builds: BTreeMap<String, Build>,
    pub diffs: BTreeMap<String, Oid>,
    pub plans: Plans,
}

pub struct LoadedPlan {
    pub digest: Digest,
    pub source: PlanSource,
    pub plan: Arc<Plan>,
}

/// What a run that began now would work from.
pub struct CurrentInputs {
    pub loaded: Arc<LoadedPlan>,
    pub base: Base,
    pub toolchains: Toolchains,
    /// The goal that this one comes after has no commit to build on yet.
    pub hold: Option<Status<GoalState>>,
}

impl CurrentInputs {
    /// Whether the goal's last run began with all the same.
    pub fn is_what_ran(&self, goal: &GoalRecord) -> bool {
        self.loaded.digest == goal.definition
            && self.base == goal.base
            && self.toolchains == goal.toolchains
    }
}

impl Project {
    pub fn open(
        repo: Repo,
        layout: StateLayout,
        db: Db,
        engines: Backends,
        daemon: Option<&Address>,
    ) -> Result<Self> {
        let daemon_folders = daemon.map(Address::folders).unwrap_or_default();
        let location = Location::open(repo, layout, db.clone())?;
        Ok(Self {
            location,
            engines,
            db,
            daemon_folders,
            plans: Mutex::default(),
        })
    }

    pub fn repo(&self) -> Repo {
        self.location.now().repo.clone()
    }

    pub fn layout(&self) -> StateLayout {
        self.location.now().layout.clone()
    }

    pub fn store(&self) -> ObjectStore {
        self.location.now().store.clone()
    }

    /// After objects were removed, which the open store would go on believing in.
    pub(super) fn reopen_store(&self) -> Result<()> {
        self.location.now().reopen_store()?;
        lock(&self.plans).clear();
        Ok(())
    }

    pub(super) fn root(&self, origin: &Origin) -> PathBuf {
        origin.worktree.clone().unwrap_or_else(|| self.repo().root)
    }

    pub(super) async fn stored(&self, goal: &GoalId, digest: Digest) -> Result<Arc<LoadedPlan>> {
        if let Some(loaded) = lock(&self.plans).get(&digest) {
            return Ok(loaded.clone());
        }
        let mut source: PlanSource = self.db.document(goal, digest).await?;
        let loaded = blocking(move || {
            let (pipeline, _) = expand(&source.definition, &mut source.plans)
                .context("the stored pipeline can't be read")?;
            Ok(LoadedPlan::new(source, pipeline))
        });
        Ok(self.keep(loaded.await?))
    }

    /// The plan of `definition` with another delegated one for a node of `plan`, or with none.
    pub(super) async fn replan(
        &self,
        goal: &GoalId,
        definition: Digest,
        plan: &Plan,
        node: usize,
        delegated: Option<Delegated>,
    ) -> Result<Result<Arc<LoadedPlan>, Fault>> {
        let mut source = self.stored(goal, definition).await?.source.clone();
        let name = plan.nodes[node].name.clone();
        source
            .plans
            .retain(|other, _| *other != name && !other.is_below(&name));
        source
            .plans
            .extend(delegated.map(|delegated| (name.clone(), delegated)));
        let loaded = blocking(move || {
            let (pipeline, mut refused) = expand(&source.definition, &mut source.plans)?;
            let Some(mistakes) = refused.remove(&name) else {
                return Ok(Ok(LoadedPlan::new(source, pipeline)));
            };
            let details = Vec::from_iter(
                mistakes
                    .listed
                    .iter()
                    .take(30)
                    .map(|mistake| mistake.rendered.as_str()),
            );
            Ok(Err(Fault::Plan {
                problem: mistakes.to_string(),
                details: details.join("\n\n"),
            }))
        });
        Ok(loaded.await?.map(|loaded| self.keep(loaded)))
    }

    fn keep(&self, loaded: LoadedPlan) -> Arc<LoadedPlan> {
        let (mut plans, loaded) = (lock(&self.plans), Arc::new(loaded));
        plans.shift_remove(&loaded.digest);
        let nodes = |plans: &IndexMap<_, Arc<LoadedPlan>>| {
            plans
                .values()
                .rev()
                .skip(1)
                .map(|old| old.plan.nodes.len())
                .sum::<usize>()
        };
        while plans.len() >= CACHED_PLANS || nodes(&plans) >= CACHED_NODES {
            plans.shift_remove_index(0);
        }
        plans.insert(loaded.digest, loaded.clone());
        loaded
    }

    /// Reads the files of a definition anew. `base` names the commit whose folders a `for_each` sees.
    pub async fn read(
        &self,
        origin: &Origin,
        wanted: Definition,
        base: String,
    ) -> Result<(Definition, Pipeline), RequestError> {
        let repo = Repo {
            root: self.root(origin),
            ..self.repo()
        };
        let read = move || {
            Ok(wanted.read(&repo.root, &|| {
                repo.list(&base, true).map_err(|error| error.to_string())
            }))
        };
        Ok(blocking(read).await??)
    }

    /// `fixed` is the base where the origin follows no ref, and else a commit near it.
    pub(super) async fn base(
        &self,
        origin: &Origin,
        fixed: Oid,
    ) -> Result<(Base, Option<Status<GoalState>>), RequestError> {
        let mut hold = None;
        if let Some(after) = &origin.after {
            let earlier = self
                .db
                .goal(after)
                .await?
                .ok_or_else(|| RequestError::Invalid(format!("there is no goal `{after}`")))?;
            match (earlier.status.state, earlier.verified) {
                (GoalState::Landed, _) => {}
                (GoalState::Accepted | GoalState::Stale, Some(verified)) => {
                    return Ok((
                        Base {
                            commit: verified.commit,
                            tree: verified.tree,
                        },
                        None,
                    ));
                }
                (state, _) => {
                    let own = if state == GoalState::Cancelled {
                        GoalState::Rejected
                    } else {
                        state
                    };
                    let reason = format!("it comes after {after}, which is {}", state.name());
                    hold = Some(Status::because(own, Cause::After, reason));
                }
            }
        }
        let (repo, store, name) = (self.repo(), self.store(), origin.base_ref.clone());
        let base = blocking(move || {
            let commit = name
                .as_ref()
                .map_or(Ok(Some(fixed)), |name| repo.tip(name))?;
            commit
                .map(|commit| store.objects().import(&repo, commit, fixed))
                .transpose()
        });
        let gone = || {
            RequestError::Invalid(format!(
                "the base {} no longer exists",
                origin.base_name().unwrap_or_default()
            ))
        };
        Ok((base.await?.ok_or_else(gone)?, hold))
    }

    /// Makes a plan from a pipeline that was just read. The delegated plans of the goal's last run
    /// stay, as far as they still stand.
    pub(super) async fn load(
        &self,
        (origin, last): (&Origin, Option<&GoalRecord>),
        (definition, pipeline): (Definition, Pipeline),
        base: Base,
    ) -> Result<Arc<LoadedPlan>, RequestError> {
        let (store, root) = (self.store(), self.root(origin));
        let diffs = self.diffs(origin, &pipeline, base).await?;
        let mut plans = match last.filter(|_| pipeline.nodes.iter().any(|node| node.delegate)) {
            Some(last) => self
                .stored(&last.id, last.definition)
                .await?
                .source
                .plans
                .clone(),
            None => Plans::new(),
        };
        let loaded = blocking(move || {
            let pipeline = if plans.is_empty() {
                pipeline
            } else {
                expand(&definition, &mut plans)?.0
            };
            let hidden = Vec::from_iter(
                pipeline
                    .contracts()
                    .map(|contract| &contract.hidden)
                    .filter(|set| !set.is_empty()),
            );
            let mut builds = BTreeMap::new();
            for contract in pipeline.contracts() {
                if let Image::Built(path) = &contract.sandbox.image
                    && !builds.contains_key(path)
                {
                    builds.insert(
                        path.clone(),
                        build_context(&store.objects(), base.tree, &root, path, &hidden)?,
                    );
                }
            }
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
        Ok(self.keep(loaded.await?))
    }

    /// For each `diff_from`, the changes from its merge base to the base, less what no agent sees.
    async fn diffs(
        &self,
        origin: &Origin,
        pipeline: &Pipeline,
        base: Base,
    ) -> Result<BTreeMap<String, Oid>, RequestError> {
        let (mut diffs, files) = (
            BTreeMap::new(),
            pipeline.files.iter().map(|path| Pattern::literal(path)),
        );
        let unseen = Vec::from_iter(
            pipeline
                .contracts()
                .map(|contract| contract.hidden.clone())
                .filter(|set| !set.is_empty())
                .chain([files.collect()]),
        );
        for name in BTreeSet::from_iter(
            pipeline
                .nodes
                .iter()
                .filter_map(|node| node.diff_from.clone()),
        ) {
            let (repo, store, unseen, its_name) = (
                Repo {
                    root: self.root(origin),
                    ..self.repo()
                },
                self.store(),
                unseen.clone(),
                name.clone(),
            );
            let diff = blocking(move || {
                let Some((tip, _)) = repo.resolve(&its_name)? else {
                    return Ok(Err("is no branch or commit"));
                };
                let Some(fork) = repo.merge_base(tip, base.commit)? else {
                    return Ok(Err(
                        "has no commit in common with the base; is the clone shallow?",
                    ));
                };
                let objects = store.objects();
                let mut changes = objects.diff(Change {
                    from: objects.import(&repo, fork, base.commit)?.tree,
                    to: base.tree,
                })?;
                changes.retain(|change| !unseen.iter().any(|set| set.matches(&change.path)));
                Ok(Ok(
                    objects.write_blob(&objects.patch(&changes, usize::MAX)?)?
                ))
            });
            let diff = diff.await?.map_err(|problem| {
                RequestError::Invalid(format!("`diff_from` names `{name}`, which {problem}"))
            })?;
            diffs.insert(name, diff);
        }
        Ok(diffs)
    }

    /// With `last_good`, a pipeline that can't be read is replaced by the last one that could, and
    /// the mistake is returned beside it.
    pub(super) async fn present(
        &self,
        goal: &GoalRecord,
        environment: &Arc<Environment>,
        last_good: bool,
    ) -> Result<(CurrentInputs, Option<String>), RequestError> {
        let (base, hold) = self.base(&goal.origin, goal.base.commit).await?;
        let (loaded, broken) = self.present_plan(goal, base, last_good).await?;
        let toolchains = self
            .toolchains(&goal.id, &goal.origin, &loaded.plan, environment)
            .await?;
        Ok((
            CurrentInputs {
                loaded,
                base,
                toolchains,
                hold,
            },
            broken,
        ))
    }

    async fn present_plan(
        &self,
        goal: &GoalRecord,
        base: Base,
        last_good: bool,
    ) -> Result<(Arc<LoadedPlan>, Option<String>), RequestError> {
        let seen = self.stored(&goal.id, goal.seen).await?;
        let (root, known) = (self.root(&goal.origin), seen.clone());
        let is_only_text = seen.source.builds.is_empty()
            && seen.source.diffs.is_empty()
            && seen.source.definition.folders.is_none();
        if is_only_text && blocking(move || Ok(known.source.definition.is_on_disk(&root))).await? {
            return Ok((seen, None));
        }
        let (read, broken) = match self
            .read(
                &goal.origin,
                seen.source.definition.clone(),
                base.commit.to_string(),
            )
            .await
        {
            Ok(read) => (read, None),
            Err(RequestError::Mistakes(mistakes)) if last_good => {
                let definition = seen.source.definition.clone();
                let pipeline = definition.parse()?;
                let problem = match goal.origin.worktree.as_ref().filter(|root| !root.exists()) {
                    Some(root) => format!(
                        "the work tree {}, which its pipeline was read from, is gone",
                        root.display()
                    ),
                    None => mistakes.to_string(),
                };
                (
                    (definition, pipeline),
                    Some(format!("{problem}; the last good pipeline stands")),
                )
            }
            Err(problem) => return Err(problem),
        };
        let loaded = match self.load((&goal.origin, Some(goal)), read, base).await {
            Err(_) if broken.is_some() => seen,
            loaded => loaded?,
        };
        Ok((loaded, broken))
    }

    pub(super) async fn survey(
        &self,
        present: &CurrentInputs,
        goal: &GoalRecord,
        nodes: &Arc<Nodes>,
    ) -> Result<Staleness> {
        let (store, plan, base, goal, nodes) = (
            self.store(),
            present.loaded.plan.clone(),
            present.base,
            goal.clone(),
            nodes.clone(),
        );
        let toolchains = present.toolchains.clone();
        // A refresh that stopped short leaves acceptances of other runs.
        let is_of_one_run = goal.status.state == GoalState::Accepted
            || goal.status.state == GoalState::Stale && !goal.refresh;
        let is_same_plan = is_of_one_run && present.loaded.digest == goal.definition;
        blocking(move || {
            let objects = store.objects();
            let moved = is_same_plan
                .then(|| {
                    objects.diff(Change {
                        from: goal.base.tree,
                        to: base.tree,
                    })
                })
                .transpose()?;
            // Whether an artifact's link leaves the tree depends on the base's links.
            let is_plain = |file: &PathChange| {
                file.old
                    .iter()
                    .chain(&file.new)
                    .all(|entry| entry.mode != Mode::Link)
            };
            let moved =
                moved.filter(|files| files.len() <= SHORT_CUT_FILES && files.iter().all(is_plain));
            let moved = moved.map(|files| Vec::from_iter(files.into_iter().map(|file| file.path)));
            let survey = |moved| {
                survey(&plan, &toolchains, base, moved, &goal, &nodes, |question| {
                    jobs::answer(&objects, &plan, base.tree, question)
                })
            };
            let found = survey(moved.as_deref())?;
            // So every test that makes something stale also tests the short cut.
            debug_assert!(
                moved.is_none() || survey(None)?.agrees_with(&found),
                "the short cut is wrong"
            );
            Ok(found)
        })
        .await
    }

    /// That of a plan in memory which was read from this file, in this way. It may be out of date.
    pub(super) fn name_of(&self, wanted: &Definition) -> Option<String> {
        let plans = lock(&self.plans);
        plans
            .values()
            .rfind(|loaded| loaded.source.definition.is_asked_as(wanted))
            .map(|loaded| loaded.plan.name.clone())
    }
}

impl LoadedPlan {
    fn new(source: PlanSource, pipeline: Pipeline) -> Self {
        let builds = source.builds.iter().map(|(path, build)| {
            Digest::of(
                [path, &build.context.to_string()]
                    .into_iter()
                    .chain(&build.sources),
            )
        });
        let digest = Digest::of(
            [source.definition.digest()]
                .into_iter()
                .chain(builds)
                .chain(
                    source
                        .diffs
                        .values()
                        .map(|diff| Digest::of([diff.to_string()])),
                )
                .chain(source.plans.iter().map(|(name, plan)| {
                    Digest::of([name.as_str(), &plan.attempt.to_string(), &plan.text])
                })),
        );
        let plan = Plan::new(
            pipeline,
            Resolved {
                builds: source.builds.clone(),
                diffs: source.diffs.clone(),
            },
        )
        .into();
        Self {
            digest,
            source,
            plan,
        }
    }

    /// What the hashes of this plan stand for, to store with a goal.
    pub fn documents(&self, goal: &GoalId) -> Result<Vec<Write>> {
        let mut texts = BTreeMap::from([(self.digest, serde_json::to_string(&self.source)?)]);
        for facets in self
            .plan
            .subjects()
            .flat_map(|subject| self.plan.facets(subject))
        {
            texts.insert(facets.digest(), serde_json::to_string(&facets)?);
        }
        Ok(texts
            .into_iter()
            .map(|(digest, text)| Write::Document(goal.clone(), digest, text))
            .collect())
    }
}

/// A pipeline's path as it is stored: from the root if it lies below that, and else absolute.
/// Only its folder is resolved, so that a symlink stays the file that the user named.
pub fn locate_pipeline(root: &Path, path: &Path) -> Result<String> {
    let path = PathBuf::from_iter(
        root.join(path)
            .components()
            .filter(|part| *part != Component::CurDir),
    );
    let real = path
        .parent()
        .and_then(|folder| Some(folder.canonicalize().ok()?.join(path.file_name()?)))
        .unwrap_or(path);
    let text = real
        .strip_prefix(root)
        .unwrap_or(&real)
        .to_str()
        .map(|text| if text.is_empty() { "." } else { text });
    Ok(text
        .ok_or_else(|| anyhow!("the path {} is not UTF-8", real.display()))?
        .into())
}
