//! Turns a request of `gatework verify` into a run of a goal that calls no agent.
//!
//! The contract comes from the tip of the base, so that nobody can choose an older one by where they
//! branch off. The work is compared with the merge base.

use std::sync::Arc;

use gatework_core::engine::FreshAttempts;
use gatework_core::environment::Environment;
use gatework_core::pipeline::{AdHocGoal, DEFAULTS_FILE, Definition, Image, NO_CHECK, UserConfig};
use gatework_core::record::{Base, Change, GivenWork, GoalId, Oid, Origin};
use gatework_core::text::shell_word;
use gatework_git::{Objects, Repo, UserGit};
use tokio_util::sync::CancellationToken;

use super::Goals;
use super::runs::RunKind;
use crate::RequestError;
use crate::environments::settings_hash;
use crate::project::{ReadPipeline, committed_text};
use crate::wire::VerifyRequest;

/// The branch or commit whose contract judges some work.
pub struct VerificationBase {
    /// This is the name as people write it.
    pub name: String,
    pub tip: Oid,
}

/// All that a verification runs on, copied into gatework's object store.
struct Verification {
    work: GivenWork,
    merge_base: Base,
    tip: Base,
    read: ReadPipeline,
    warnings: Vec<String>,
}

impl Goals {
    /// Returns the goal's id and some warnings once the run is stored, without waiting for it.
    pub async fn verify(
        &self,
        request: VerifyRequest,
    ) -> Result<(GoalId, Vec<String>), RequestError> {
        let project = &self.project;
        let _objects = self.use_objects().await;
        let repo = project.work_tree(request.worktree.clone()).await?;
        let environment = self.environments.or_own(request.environment.clone());
        UserConfig::read(&environment)?;
        project.backends.expire_names();
        let gathering = project.with_objects({
            let repo = repo.clone();
            let request = request.clone();
            let environment = environment.clone();
            move |objects| Ok(Verification::gather(objects, &repo, &request, environment))
        });
        let Verification {
            work,
            merge_base,
            tip,
            read,
            mut warnings,
        } = gathering.await??;

        let id = GoalId::from_name(&format!("verify-{}", work.name), None);
        let guard = self.lock(&id).await;
        let last_run = project.db.goal(&id).await?;
        if last_run.is_some_and(|goal| goal.origin.verifies.is_none()) {
            return Err(RequestError::Invalid(format!(
                "another goal has the id {id}; verify the commit by its hash instead"
            )));
        }
        let origin = Origin {
            pipeline: DEFAULTS_FILE.into(),
            worktree: repo.is_linked.then(|| repo.root.clone()),
            environment: request.environment.as_ref().map(settings_hash),
            verifies: Some(work),
            ..Origin::default()
        };
        let loaded = project.make_plan(&origin, read, tip, None).await?;
        warnings.extend(loaded.plan.warnings.iter().cloned());
        let base = project.base(&origin, merge_base.commit).await?;
        let current = project
            .inputs_from(&id, &origin, loaded, base, &environment)
            .await?;
        self.environments.set(&id, request.environment);
        guard
            .begin_run_on_imported(origin, current, RunKind::Requested(FreshAttempts::All))
            .await?;
        Ok((id, warnings))
    }
}

impl VerificationBase {
    /// This blocks.
    pub fn find(repo: &Repo, given: Option<&str>) -> Result<Self, RequestError> {
        let revision = match given {
            Some(given) => given.into(),
            None => repo.default_base()?.ok_or_else(|| {
                RequestError::Invalid(
                    "there is no main, master or default branch of a remote; name the base with --base".into(),
                )
            })?,
        };
        let (tip, name) = resolve(repo, &revision)?;
        Ok(Self { name, tip })
    }

    /// This blocks.
    pub fn has_defaults(&self, repo: &Repo) -> anyhow::Result<bool> {
        Ok(repo.committed_file(self.tip, DEFAULTS_FILE)?.is_some())
    }

    /// The work may build on the local branch of the same name, whose tests would then pass for its own.
    fn warning_of_unpushed_commits(
        &self,
        repo: &Repo,
        work: Oid,
        fork: Oid,
    ) -> anyhow::Result<Option<String>> {
        let Some((_, local)) = self.name.split_once('/') else {
            return Ok(None);
        };
        let Some(tip) = repo
            .tip(&format!("refs/heads/{local}"))?
            .filter(|tip| *tip != work)
        else {
            return Ok(None);
        };
        let shared = repo.merge_base(tip, work)?;
        let is_ahead = shared.is_some_and(|shared| !repo.contains(fork, shared));
        Ok(is_ahead.then(|| {
            format!(
                "the commits of {local} that {} lacks count as part of this work; `--base {local}` leaves them out",
                self.name
            )
        }))
    }

    fn read_pipeline(
        &self,
        repo: &Repo,
        request: &VerifyRequest,
        goal: AdHocGoal,
    ) -> Result<ReadPipeline, RequestError> {
        let has_defaults = self.has_defaults(repo)?;
        let name = &self.name;
        if !has_defaults && !request.files.contains_key(DEFAULTS_FILE) {
            return Err(RequestError::Invalid(format!(
                "{name} has no {DEFAULTS_FILE}; commit one there that names a contract"
            )));
        }
        let find = |path: &str| {
            if !has_defaults && let Some(text) = request.files.get(path) {
                return Ok(Some(text.clone()));
            }
            committed_text(repo, self.tip, path)
        };
        let wanted = Definition {
            file: DEFAULTS_FILE.into(),
            sentence: Some(goal),
            ..Definition::default()
        };
        let (definition, pipeline) = match wanted.read_with(&find) {
            // The usual hint for this mistake names a flag that only `do` has.
            Err(mistakes) if mistakes.to_string() == NO_CHECK => {
                return Err(RequestError::Invalid(format!(
                    "the {DEFAULTS_FILE} of {name} has no check; put `contract: FILE` under its `defaults`"
                )));
            }
            read => read?,
        };
        // Other goals would take a Dockerfile that isn't committed from the disk, which is the work here.
        for contract in pipeline.contracts() {
            if let Image::Built(path) = &contract.sandbox.image
                && repo.committed_file(self.tip, path)?.is_none()
            {
                return Err(RequestError::Invalid(format!(
                    "{name} has no {path}, which its sandbox is built from"
                )));
            }
        }
        Ok(ReadPipeline {
            definition,
            pipeline,
        })
    }
}

impl Verification {
    /// This blocks.
    fn gather(
        objects: &Objects,
        repo: &Repo,
        request: &VerifyRequest,
        environment: Arc<Environment>,
    ) -> Result<Self, RequestError> {
        let base = VerificationBase::find(repo, request.base.as_deref())?;
        let (commit, name) = resolve(repo, request.revision.as_deref().unwrap_or("HEAD"))?;
        let name = request.name.clone().unwrap_or(name);
        let Some(fork) = repo.merge_base(base.tip, commit)? else {
            return Err(RequestError::Invalid(format!(
                "{name} has no commit in common with {}; in a shallow clone, run `git fetch --unshallow`",
                base.name
            )));
        };
        let merge_base = objects.import(repo, fork, fork)?;
        let tip = objects.import(repo, base.tip, fork)?;
        let committed = objects.import(repo, commit, fork)?.tree;
        let mut tree = committed;
        objects.import_content(repo, merge_base.tree, &|_| true)?;
        let mut warnings = objects.import_content(repo, tree, &|_| true)?;
        if request.revision.is_none() {
            let user = UserGit::read(repo, environment, CancellationToken::new())?;
            tree = objects.present_files(&user, tree)?;
            warnings.extend(user.warnings_of_edited_submodules()?);
        }
        let change = Change {
            from: merge_base.tree,
            to: tree,
        };
        if change.is_empty() {
            warnings.push(format!(
                "nothing has changed since {}, so only the checks run",
                base.name
            ));
        }

        if request.base.is_none() {
            warnings.extend(base.warning_of_unpushed_commits(repo, commit, fork)?);
        }

        let goal = AdHocGoal {
            // The engine tells one piece of work from another by its task.
            task: format!(
                "Verify {} against {}: the tree {tree}, on the commit {fork}.",
                shell_word(&name),
                shell_word(&base.name)
            ),
            owns: vec!["**".into()],
            // Any agent will do, since it is replaced once the node is read.
            agent: Some("claude".into()),
            kind: request.kind,
            given_work: Some(tree),
            withheld: request.withheld,
            ..AdHocGoal::default()
        };
        Ok(Self {
            read: base.read_pipeline(repo, request, goal)?,
            work: GivenWork {
                name,
                tree,
                commit: (tree == committed).then_some(commit),
            },
            merge_base,
            tip,
            warnings,
        })
    }
}

/// Returns the commit of a revision, and a short name for it.
fn resolve(repo: &Repo, revision: &str) -> Result<(Oid, String), RequestError> {
    let Some((commit, base_ref)) = repo.resolve(revision)? else {
        return Err(RequestError::Invalid(format!(
            "`{revision}` is no branch or commit of this repository"
        )));
    };
    let origin = Origin {
        base_ref,
        ..Origin::default()
    };
    Ok((
        commit,
        origin.base_name().map_or(commit.short(), Into::into),
    ))
}
