//! What a backend is told about the sandbox that it should start.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use gatework_core::environment::Environment;
use gatework_core::pipeline::SandboxSpec;
use gatework_core::record::{Oid, SandboxFacts};
use gatework_git::ObjectStore;

use crate::TaskContext;
use crate::layout::{DIFF, HOME};

#[derive(Clone)]
pub struct SandboxRequest {
    pub spec: Arc<SandboxSpec>,
    /// The tree to build the image from, if the spec has a Dockerfile.
    pub context: Option<Oid>,
    /// Variables for the commands. They override those of the spec.
    pub variables: Environment,
    /// The submitter's environment. It serves to find the engine, credentials and `~`, and none of
    /// it enters the sandbox.
    pub environment: Arc<Environment>,
    /// Host folders that must stay out of sight, even if a mounted folder holds them.
    pub secret: Arc<[PathBuf]>,
    pub store: ObjectStore,
    /// The folder that holds layers.
    pub layers: PathBuf,
    /// A blob to show at `$GATEWORK_DIFF`.
    pub diff: Option<Oid>,
    pub task_context: TaskContext,
}

impl SandboxRequest {
    /// Where the spec's `mount` folders are on the host.
    pub fn mounts(&self) -> Result<Vec<PathBuf>> {
        let mounts = self.spec.mounts.iter();
        mounts.map(|mount| self.expand_home(mount)).collect()
    }

    fn expand_home(&self, path: &str) -> Result<PathBuf> {
        let Some(below_home) = path.strip_prefix("~/") else {
            return Ok(path.into());
        };
        let home = self.environment.get("HOME").context("HOME is not set")?;
        Ok(Path::new(home).join(below_home))
    }

    /// The variables that a command gets, beside those of its image.
    pub(crate) fn command_variables(&self) -> Environment {
        let mut variables = Environment::from([("HOME".into(), HOME.into())]);
        variables.extend(self.spec.env.clone());
        variables.extend(self.variables.clone());
        if self.diff.is_some() {
            variables.insert("GATEWORK_DIFF".into(), DIFF.into());
        }
        variables
    }

    /// Whether a command's variable has a value that is written in the pipeline, and so is no secret.
    pub(crate) fn is_declared(&self, variable: &str) -> bool {
        !self.variables.contains_key(variable)
    }

    /// This request without what only checks get.
    pub(crate) fn for_agent(&self) -> Self {
        Self {
            variables: Environment::new(),
            diff: None,
            ..self.clone()
        }
    }

    /// The facts that need no question to the engine. A backend adds the rest.
    pub(crate) fn basic_facts(&self, engine: &str) -> SandboxFacts {
        SandboxFacts {
            engine: engine.into(),
            image: "host".into(),
            network: self.spec.network,
            unhashed_mounts: self.spec.mounts.clone(),
            ..SandboxFacts::default()
        }
    }
}
