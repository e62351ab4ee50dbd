//! The pod of one agent call, as the daemon holds it. `setup` and each start of the agent visit it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};

use super::job::ClusterJob;
use super::manifest::{Blueprint, WORK};
use super::visit::{self, PodExec};
use super::{Cluster, bare, blueprint};
use crate::{OF_THE_HOST, RetryBudget, SandboxRequest, TransientError};
use gatework_core::environment::{CERTIFICATES, Environment};
use gatework_core::pipeline::{Adapter, Agent};
use gatework_core::sync::lock;

/// These name files of the host's, which a pod doesn't have.
const LOGIN_FOLDERS: &[&str] = &["CLAUDE_CONFIG_DIR", "CODEX_HOME", "CODEX_CA_CERTIFICATE"];

pub struct AgentPod {
    cluster: Arc<Cluster>,
    request: SandboxRequest,
    secrets: Vec<String>,
    visit: PodExec,
    job: Arc<Mutex<Option<ClusterJob>>>,
    patience: tokio::sync::Mutex<RetryBudget>,
}

/// Shows the workspace while the agent is at work, and doesn't keep its pod alive.
pub struct WorkspaceReader {
    job: Weak<Mutex<Option<ClusterJob>>>,
    workspace: String,
}

impl WorkspaceReader {
    pub async fn copy_into(&self, folder: PathBuf) -> Result<()> {
        let pod = self
            .job
            .upgrade()
            .and_then(|job| Some(lock(&job).as_ref()?.pod.clone()));
        let unpack = move |files: &mut dyn std::io::Read| visit::unpack_workspace(files, &folder);
        pod.context("the agent has no pod")?
            .pack(&self.workspace, &["."], unpack)
            .await
    }
}

impl AgentPod {
    /// `folder` is the call's, and `secrets` are the variables to take from Secrets.
    pub fn new(
        cluster: Arc<Cluster>,
        request: &SandboxRequest,
        folder: &Path,
        agent: &Agent,
        secrets: Vec<String>,
    ) -> Self {
        let request = SandboxRequest {
            variables: Environment::new(),
            diff: None,
            ..bare(request)
        };
        let of_the_host = [OF_THE_HOST, CERTIFICATES, LOGIN_FOLDERS]
            .concat()
            .into_iter()
            .map(String::from);
        let withheld = of_the_host
            .filter(|name| !agent.env.contains_key(name))
            .chain(secrets.clone());
        let mut variables = request.own_variables();
        variables.retain(|name, _| !secrets.contains(name));
        let declared = variables
            .keys()
            .filter(|name| !agent.pass_env.contains(name));
        let declared = declared.chain(agent.env.keys()).cloned().collect();
        let visit = PodExec {
            context: request.spec.kubernetes.context.clone(),
            namespace: cluster.namespace.name.clone(),
            job: String::new(),
            folder: folder.into(),
            variables,
            declared,
            withheld: withheld.collect(),
            lent: Default::default(),
            board: None,
            resumes: agent.adapter != Adapter::Script,
        };
        Self {
            cluster,
            request,
            secrets,
            visit,
            job: Arc::default(),
            patience: Default::default(),
        }
    }

    /// Lends the host's file of a program, unless the image has one of that name.
    pub fn lend(&mut self, name: &str, file: &Path) {
        self.visit.lent.insert(name.into(), file.into());
    }

    /// Returns where the pod has the socket.
    pub fn relay(&mut self, socket: PathBuf) -> &'static str {
        self.visit.board = Some(socket);
        visit::SOCKET
    }

    /// For the visits, whose own environment is the agent's.
    pub fn access(&self) -> Result<(String, String)> {
        let mut submitter = Environment::clone(&self.request.environment);
        // All of it must fit into one variable.
        submitter.retain(|_, value| value.len() <= 8 << 10);
        Ok((
            visit::SUBMITTER_VARIABLE.into(),
            serde_json::to_string(&submitter)?,
        ))
    }

    pub fn window(&self) -> WorkspaceReader {
        WorkspaceReader {
            job: Arc::downgrade(&self.job),
            workspace: self.visit.path("workspace"),
        }
    }

    pub fn visit(&self) -> Result<PodExec> {
        let job = lock(&self.job)
            .as_ref()
            .context("the agent has no pod")?
            .pod
            .job
            .clone();
        Ok(PodExec {
            job,
            ..self.visit.clone()
        })
    }

    /// Starts the pod. Returns the values that it has from Secrets, so that they can be masked.
    pub async fn open(&self) -> Result<Environment> {
        let (request, mut patience) = (&self.request, self.patience.lock().await);
        request
            .task_context
            .unless_stopped(patience.outlast(request, || self.launch()))
            .await
    }

    /// After a pause, starts another pod in place of one that was lost.
    pub async fn replace(&self, why: &str) -> Result<()> {
        lock(&self.job).take();
        let (request, mut patience) = (&self.request, self.patience.lock().await);
        let resumed = patience.resume(request, TransientError(why.into()), || self.launch());
        request.task_context.unless_stopped(resumed).await.map(drop)
    }

    async fn launch(&self) -> Result<Environment> {
        // The call's folder has the same path there, which an image's own /root would bar.
        let folder = &self.visit.folder;
        let mount = if folder.starts_with("/root") {
            Path::new("/root")
        } else {
            folder
        };
        let blueprint = Blueprint {
            folder: Some(mount.into()),
            secrets: &self.secrets,
            ..blueprint("agent", &self.request, folder.display().to_string())?
        };
        let job = self.cluster.launch(&blueprint).await?;
        let script = String::from_iter(
            self.secrets
                .iter()
                .map(|name| format!(r#"printf '%s\0' "${name}"; "#)),
        );
        let values = job.pod.ask(WORK, &(script + ":"), &[]).await?;
        *lock(&self.job) = Some(job);
        Ok(self
            .secrets
            .iter()
            .cloned()
            .zip(values.split('\0').map(Into::into))
            .collect())
    }
}
