//! What a backend is told about the sandbox that it should start.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use gatework_core::environment::Environment;
use gatework_core::hosts::HostRule;
use gatework_core::pipeline::{Access, SandboxSpec};
use gatework_core::record::{Oid, SandboxFacts};
use gatework_git::ObjectStore;

use crate::TaskContext;
use crate::host::BindMount;
use crate::layout::{DIFF, HOME, USER_NAME};
use crate::network::{hosts_named_by, is_index_variable};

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
    /// Only the sandbox of `prepare` or `warm` has these, beside the spec's.
    pub recipe_mounts: Vec<BindMount>,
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
        let Some(below_home) = path.strip_prefix('~') else {
            return Ok(path.into());
        };
        let home = self.environment.get("HOME").context("HOME is not set")?;
        Ok(Path::new(&format!("{home}{below_home}"))
            .components()
            .collect())
    }

    /// The mounts for the paths that `access` gives, with the writable ones last. A path that doesn't
    /// exist is left out, since the user's settings and a team's pipeline serve many machines.
    pub(crate) fn given_paths(&self, access: &Access) -> Result<Vec<BindMount>> {
        let mut binds = Vec::new();
        for (paths, is_writable) in [(&access.read, false), (&access.write, true)] {
            for path in paths {
                let target = self.expand_home(path)?;
                if let Ok(source) = target.canonicalize() {
                    ensure!(
                        source.parent().is_some(),
                        "`access` can't give {path}, which is the root folder"
                    );
                    binds.push(BindMount {
                        source,
                        target,
                        is_writable,
                    });
                }
            }
        }
        Ok(binds)
    }

    /// Takes out the paths that don't exist or stay hidden, and returns a sentence about each.
    pub fn drop_unusable_paths(
        &self,
        access: &mut Access,
        is_hidden: impl Fn(&Path) -> bool,
    ) -> Vec<String> {
        let mut sentences = Vec::new();
        for paths in [&mut access.read, &mut access.write] {
            paths.retain(|path| {
                let real = self.expand_home(path).ok().map(|path| path.canonicalize());
                let why = match real {
                    Some(Ok(real)) if !is_hidden(&real) => return true,
                    Some(Ok(_)) => {
                        "no agent may see it; `sandbox.mount` can show a folder of the checkout"
                    }
                    _ => "it doesn't exist",
                };
                sentences.push(format!("{path} is left out of `access`, since {why}"));
                false
            });
        }
        sentences
    }

    /// The package indexes that the submitter's variables or the sandbox's name.
    pub(crate) fn package_index_hosts(&self) -> Vec<HostRule> {
        let mut hosts = Vec::new();
        for variables in [&*self.environment, &self.spec.env] {
            let mut indexes = variables.clone();
            indexes.retain(|name, _| is_index_variable(name));
            hosts.extend(hosts_named_by(&indexes));
        }
        hosts
    }

    /// The variables that a command gets, beside those of its image.
    pub(crate) fn command_variables(&self) -> Environment {
        let mut variables = Environment::from([
            ("HOME".into(), HOME.into()),
            ("USER".into(), USER_NAME.into()),
        ]);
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
