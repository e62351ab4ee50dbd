//! Reads a submission: which goal it means, which files to read for it, and what it builds on.

use std::path::Path;

use gatework_core::pipeline::Definition;
use gatework_core::record::{BRANCH_PREFIX, Digest, GoalId, Oid, Origin};
use gatework_git::Repo;

use crate::blocking::blocking;
use crate::environments::settings_hash;
use crate::wire::Submission;
use crate::{RequestError, locate_pipeline};

impl Submission {
    /// Unless an id is given, a submission with its own objective, params or base is a goal of its own.
    pub fn goal_id(&self, pipeline_name: &str) -> Result<GoalId, RequestError> {
        if let Some(id) = &self.id {
            return GoalId::parse(id).map_err(RequestError::Invalid);
        }
        if self.objective.is_none() && self.params.is_empty() && self.base.is_none() {
            return Ok(GoalId::from_name(pipeline_name, None));
        }
        let params = Digest::of(self.params.iter().flat_map(|(name, value)| [name, value]));
        let variant = Digest::of([Digest::of(&self.objective), params, Digest::of(&self.base)]);
        Ok(GoalId::from_name(pipeline_name, Some(variant)))
    }

    /// Returns a definition that names what to read, and has no texts yet.
    pub fn definition(&self, file: &str) -> Definition {
        Definition {
            file: file.into(),
            objective: self.objective.clone(),
            params: self.params.clone(),
            sentence: self.sentence.clone().map(Into::into),
            ..Definition::default()
        }
    }

    pub fn revision(&self) -> &str {
        self.base.as_deref().unwrap_or("HEAD")
    }

    /// The origin has no base ref yet. That is looked up only for a pipeline that has no mistake.
    /// This blocks.
    pub fn origin(&self, repo: &Repo) -> Result<Origin, RequestError> {
        let pipeline = locate_pipeline(&repo.root, Path::new(&self.pipeline))?;
        let after = self.after.as_deref().map(GoalId::parse).transpose();
        Ok(Origin {
            pipeline,
            worktree: repo.is_linked.then(|| repo.root.clone()),
            base_ref: None,
            after: after.map_err(RequestError::Invalid)?,
            watch: self.watch,
            environment: self.environment.as_ref().map(settings_hash),
            verifies: None,
            issue: self
                .sentence
                .as_ref()
                .and_then(|goal| goal.issue)
                .map(Into::into),
            submitted_on: None,
            is_prefix_taken: repo.has_branch(BRANCH_PREFIX)?,
        })
    }

    /// Returns the base commit, and the ref to follow if there is one. It blocks.
    pub fn resolve_base(&self, repo: &Repo) -> Result<(Oid, Option<String>), RequestError> {
        if let Some(resolved) = repo.resolve(self.revision())? {
            return Ok(resolved);
        }
        Err(RequestError::Invalid(match &self.base {
            Some(base) => format!("the base `{base}` is no branch or commit of this repository"),
            None => "HEAD names a commit that the repository lacks; `git fsck` says more".into(),
        }))
    }

    /// Does `resolve_base` on a thread that may block.
    pub(crate) async fn find_base(
        &self,
        repo: &Repo,
    ) -> Result<(Oid, Option<String>), RequestError> {
        let only_base = Self {
            base: self.base.clone(),
            ..Self::default()
        };
        let repo = repo.clone();
        blocking(move || Ok(only_base.resolve_base(&repo))).await?
    }
}
