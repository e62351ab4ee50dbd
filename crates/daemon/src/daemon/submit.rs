//! Turns a submission into a run.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::confine::isolation_warning;
use super::environment::fingerprint;
use super::project::CurrentInputs;
use super::{Daemon, RequestError, blocking, locate_pipeline};
use gatework_core::engine::{Event, FreshAttempts, Run};
use gatework_core::environment::Environment;
use gatework_core::pipeline::{AdHocGoal, Definition};
use gatework_core::plan::{Overlap, Plan, Subject, overlap};
use gatework_core::record::{Digest, GoalId, GoalRecord, GoalState, NodeName, Oid, Origin};
use gatework_core::text::shell_word;
use gatework_git::{Repo, show_path};

/// How far the search for other goals that own the same files goes.
const RIVAL_GOALS: usize = 20;
const RIVAL_PAIRS: usize = 100_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    /// The pipeline file, from the root of the work tree.
    pub pipeline: String,
    /// A goal of one node. `pipeline` is then the file of its defaults, usually `gatework.yaml`.
    pub sentence: Option<AdHocGoal>,
    /// Replaces the pipeline's objective.
    pub objective: Option<String>,
    /// Each replaces one of the pipeline's params.
    #[serde(default)]
    pub params: BTreeMap<String, String>,
    /// A branch or commit. The default is what is checked out.
    pub base: Option<String>,
    pub id: Option<String>,
    /// A goal to wait for and build on.
    pub after: Option<String>,
    /// Run again whenever the goal goes stale.
    #[serde(default)]
    pub watch: bool,
    /// The absolute path of a linked work tree. The default is the main one.
    #[schema(value_type = Option<String>)]
    pub worktree: Option<PathBuf>,
    /// What agents get their variables from. It is never stored. The default is the daemon's.
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Option<Environment>,
}

impl Submission {
    pub fn goal_id(&self, pipeline_name: &str) -> Result<GoalId, RequestError> {
        if let Some(id) = &self.id {
            return GoalId::parse(id).map_err(RequestError::Invalid);
        }
        let is_plain = self.objective.is_none() && self.params.is_empty() && self.base.is_none();
        let params = Digest::of(self.params.iter().flat_map(|(name, value)| [name, value]));
        let variant = Digest::of([Digest::of(&self.objective), params, Digest::of(&self.base)]);
        Ok(GoalId::from_name(
            pipeline_name,
            (!is_plain).then_some(variant),
        ))
    }

    /// What to read.
    pub fn definition(&self, file: &str) -> Definition {
        Definition {
            file: file.into(),
            objective: self.objective.clone(),
            params: self.params.clone(),
            sentence: self.sentence.clone(),
            ..Definition::default()
        }
    }

    pub fn revision(&self) -> &str {
        self.base.as_deref().unwrap_or("HEAD")
    }

    /// Without its base, which is looked up only for a pipeline that has no mistake.
    pub fn origin(&self, repo: &Repo) -> Result<Origin, RequestError> {
        Ok(Origin {
            pipeline: locate_pipeline(&repo.root, Path::new(&self.pipeline))?,
            worktree: repo.is_linked.then(|| repo.root.clone()),
            base_ref: None,
            after: self
                .after
                .as_deref()
                .map(GoalId::parse)
                .transpose()
                .map_err(RequestError::Invalid)?,
            watch: self.watch,
            environment: self.environment.as_ref().map(fingerprint),
        })
    }

    /// The commit, and the ref to follow if there is one.
    pub fn resolve_base(&self, repo: &Repo) -> Result<(Oid, Option<String>), RequestError> {
        repo.resolve(self.revision())?.ok_or_else(|| {
            RequestError::Invalid(match &self.base {
                Some(base) => {
                    format!("the base `{base}` is no branch or commit of this repository")
                }
                None => {
                    "this branch has no commit yet, and gatework needs one to build on; commit first"
                        .into()
                }
            })
        })
    }
}

impl Daemon {
    /// Returns the goal, and warnings for the submitter.
    pub async fn submit(&self, submission: Submission) -> Result<(GoalId, Warnings), RequestError> {
        let _using = self.objects_in_use.read().await;
        let repo = self.work_tree(submission.worktree.clone()).await?;
        let mut origin = submission.origin(&repo)?;
        self.project.engines.doubt_cluster_images();
        // Begun first, since git has to look at every file.
        let its_repo = repo.clone();
        let edited =
            tokio::task::spawn_blocking(move || its_repo.uncommitted().unwrap_or_default());
        if let Some((id, plan)) = self.confirm(&submission, &repo, &origin).await? {
            let warnings = self
                .warnings(&id, &origin, &plan, self.environment(&id))
                .await?;
            return Ok((
                id,
                Warnings {
                    plan,
                    known: warnings,
                    edited,
                },
            ));
        }
        let (mut definition, mut pipeline) = self
            .project
            .read(
                &origin,
                submission.definition(&origin.pipeline),
                submission.revision().into(),
            )
            .await?;
        let id = submission.goal_id(&pipeline.name)?;
        let (its_submission, its_repo) = (submission.clone(), repo.clone());
        let (mut fixed, base_ref) =
            blocking(move || Ok(its_submission.resolve_base(&its_repo))).await??;
        origin.base_ref = base_ref;

        let _turn = self.turn(&id).await;
        let (last, earlier) = (
            self.db.goal(&id).await?,
            self.predecessor(&id, &origin).await?,
        );
        if let Some(earlier) = earlier.as_ref().filter(|_| submission.base.is_none()) {
            (fixed, origin.base_ref) = (earlier.base.commit, earlier.origin.base_ref.clone());
        }
        if let Some(old) = &last {
            // The base that it had may be gone, and then nothing was merged into that.
            if let Ok((old_base, _)) = self.project.base(&old.origin, old.base.commit).await {
                self.record_merges(old, old_base).await?;
            }
            let now = self.db.goal(&id).await?;
            if now.is_some_and(|goal| goal.status.state != GoalState::Landed) {
                same_goal(old, &origin)?;
            }
        }
        let (base, hold) = self.project.base(&origin, fixed).await?;
        if definition.folders.is_some() {
            (definition, pipeline) = self
                .project
                .read(&origin, definition, base.commit.to_string())
                .await?;
        }
        if pipeline.nodes.is_empty() {
            return Err(RequestError::Invalid(format!(
                "{} has no nodes; it is for `gatework do`",
                origin.pipeline
            )));
        }
        let environment: Arc<Environment> = submission
            .environment
            .clone()
            .map_or(self.environments.own(), Into::into);
        let loaded = self
            .project
            .load((&origin, last.as_ref()), (definition, pipeline), base)
            .await?;
        let plan = loaded.plan.clone();
        let toolchains = self
            .project
            .toolchains(&id, &origin, &plan, &environment)
            .await?;
        let mut warnings = self.warnings(&id, &origin, &plan, environment).await?;
        if let Some(earlier) = earlier.filter(|goal| goal.status.state == GoalState::Landed)
            && !self
                .lost_work(&earlier)
                .await
                .is_ok_and(|lost| lost.is_empty())
        {
            warnings.push(format!(
                "{} landed, but its base no longer has that commit",
                earlier.id
            ));
        }

        self.environments.set(&id, submission.environment);
        self.begin(
            &id,
            origin,
            CurrentInputs {
                loaded,
                base,
                toolchains,
                hold,
            },
            FreshAttempts::All,
            false,
        )
        .await?;
        Ok((
            id,
            Warnings {
                plan,
                known: warnings,
                edited,
            },
        ))
    }

    async fn warnings(
        &self,
        id: &GoalId,
        origin: &Origin,
        plan: &Arc<Plan>,
        environment: Arc<Environment>,
    ) -> Result<Vec<String>, RequestError> {
        let (rivals, its_plan) = (self.rivals(id, origin, plan).await?, plan.clone());
        let isolation = blocking(move || Ok(isolation_warning(&its_plan, &environment))).await?;
        Ok(plan
            .warnings
            .iter()
            .cloned()
            .chain(rivals)
            .chain(isolation)
            .collect())
    }

    /// How long the agents took in the last goal of the same pipeline, for nodes with no record of their own.
    async fn durations(
        &self,
        id: &GoalId,
        origin: &Origin,
    ) -> Result<HashMap<NodeName, u64>, RequestError> {
        let mut durations = HashMap::new();
        let Some(earlier) = self.db.last_of_pipeline(&origin.pipeline, id).await? else {
            return Ok(durations);
        };
        // They are only a guess, so damage to that goal is no reason to stop this one.
        for charge in self.db.charges(&earlier).await.unwrap_or_default().iter() {
            if let Some(node) = &charge.node {
                *durations.entry(node.clone()).or_default() += charge.usage.millis;
            }
        }
        Ok(durations)
    }

    /// The caller has the goal's turn.
    pub(super) async fn begin(
        &self,
        id: &GoalId,
        origin: Origin,
        present: CurrentInputs,
        fresh: FreshAttempts,
        refresh: bool,
    ) -> Result<(), RequestError> {
        let CurrentInputs {
            loaded,
            base,
            toolchains,
            hold,
        } = present;
        let reverted = self
            .project
            .to_do_again(id, &loaded.plan, base, &fresh)
            .await?;
        let (store, its_id, its_loaded) = (self.project.store(), id.clone(), loaded.clone());
        let documents = blocking(move || {
            let placeholders = store.objects().placeholders(base.tree)?;
            Ok(whole_views(&its_loaded.plan, &placeholders)
                .and_then(|()| Ok(its_loaded.documents(&its_id)?)))
        });
        let documents = documents.await??;
        let run = Run {
            durations: self.durations(id, &origin).await?,
            origin,
            definition: loaded.digest,
            plan: loaded.plan.clone(),
            base,
            toolchains,
            fresh,
            reverted,
            refresh,
            hold,
        };
        self.tell_with(id, Event::Run(run.into()), documents).await
    }

    pub(super) async fn work_tree(&self, path: Option<PathBuf>) -> Result<Repo, RequestError> {
        let Some(path) = path.filter(|path| *path != self.project.repo().root) else {
            return Ok(self.project.repo());
        };
        let invalid = RequestError::Invalid(format!(
            "{} is not a work tree of this repository",
            path.display()
        ));
        let repo = blocking(move || Repo::discover(&path)).await.ok();
        repo.filter(|repo| repo.common == self.project.repo().common)
            .ok_or(invalid)
    }

    async fn rivals(
        &self,
        id: &GoalId,
        origin: &Origin,
        plan: &Plan,
    ) -> Result<Option<String>, RequestError> {
        let mut open = self.db.latest_goals(0).await?;
        open.retain(|goal| goal.id != *id && Some(&goal.id) != origin.after.as_ref());
        open.sort_by_key(|goal| std::cmp::Reverse(goal.started));
        let mut rivals = Vec::new();
        for goal in open.into_iter().take(RIVAL_GOALS) {
            let Ok(theirs) = self.project.stored(&goal.id, goal.definition).await else {
                continue;
            };
            let pairs = plan
                .nodes
                .iter()
                .flat_map(|ours| theirs.plan.nodes.iter().map(move |theirs| (ours, theirs)));
            rivals.extend(pairs.take(RIVAL_PAIRS).find_map(|(ours, theirs)| {
                match overlap(&ours.owns, &theirs.owns) {
                    Overlap::At(path) => {
                        let is_everything = [ours, theirs]
                            .iter()
                            .all(|node| node.owns.patterns() == ["**"]);
                        Some(format!(
                            "the open goal {} also owns {}",
                            goal.id,
                            if is_everything { "every file" } else { &path }
                        ))
                    }
                    _ => None,
                }
            }));
        }
        let advice = "whichever lands later is verified again; --after builds on another goal";
        Ok((!rivals.is_empty()).then(|| format!("{}: {advice}", rivals.join(", "))))
    }

    async fn predecessor(
        &self,
        id: &GoalId,
        origin: &Origin,
    ) -> Result<Option<GoalRecord>, RequestError> {
        let Some(after) = &origin.after else {
            return Ok(None);
        };
        let goals = self.db.goals().await?;
        let find = |id: &GoalId| goals.iter().find(|goal| goal.id == *id);
        let chain = std::iter::successors(Some(after), |link| find(link)?.origin.after.as_ref());
        if chain.take(goals.len() + 1).any(|link| link == id) {
            return Err(RequestError::Invalid(format!(
                "--after {after} would make {id} wait for itself"
            )));
        }
        let missing = || {
            RequestError::not_found(
                "goal",
                after.as_str(),
                goals.iter().map(|goal| goal.id.as_str()),
            )
        };
        self.db.goal(after).await?.ok_or_else(missing).map(Some)
    }
}

fn same_goal(old: &GoalRecord, new: &Origin) -> Result<(), RequestError> {
    let difference = match (old.origin.base_name(), new.base_name()) {
        _ if old.origin.pipeline != new.pipeline => {
            format!("the pipeline {}", shell_word(&old.origin.pipeline))
        }
        (Some(was), Some(is)) if was != is => format!("the base {was}, not {is}"),
        _ => return Ok(()),
    };
    Err(RequestError::Invalid(format!(
        "the goal {} already exists, with {difference}; name this one with --id",
        old.id
    )))
}

/// A gate that got a pointer in place of a file would fail work that isn't wrong.
fn whole_views(plan: &Plan, placeholders: &[(Vec<u8>, &str)]) -> Result<(), RequestError> {
    for (index, node) in plan
        .nodes
        .iter()
        .enumerate()
        .filter(|_| !placeholders.is_empty())
    {
        let (open, full) = plan.view_scopes(Subject::Node(index));
        let scope = full.unwrap_or(open);
        let is_seen = |path: &[u8]| {
            scope.matches(path) || scope.reach(path) == gatework_core::pipeline::glob::Reach::All
        };
        if let Some((path, what)) = placeholders.iter().find(|(path, _)| is_seen(path)) {
            return Err(RequestError::Invalid(format!(
                "{path} is {what}, whose content gatework can't give to node `{}`; leave it out of the node's \
                 `inputs` and `owns`, as in inputs: [\"**\", \"!{path}\"]",
                node.name,
                path = show_path(path),
            )));
        }
    }
    Ok(())
}

/// For the submitter. The last of them is still being looked for.
pub struct Warnings {
    plan: Arc<Plan>,
    known: Vec<String>,
    edited: tokio::task::JoinHandle<Vec<Vec<u8>>>,
}

impl Warnings {
    pub async fn all(mut self) -> Vec<String> {
        let mut edited = self.edited.await.unwrap_or_default();
        edited.retain(|path| !self.plan.own_files.matches(path));
        let more = if edited.len() > 1 {
            format!(" and {} more", edited.len() - 1)
        } else {
            String::new()
        };
        self.known.extend(edited.first().map(|first| {
            format!(
                "uncommitted edits are not part of the base: {}{more}",
                show_path(first)
            )
        }));
        self.known
    }
}
