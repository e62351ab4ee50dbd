//! The pod of one agent call, as the daemon holds it. The node's `setup` and each start of the agent
//! run in it through a [`PodExec`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use async_trait::async_trait;
use gatework_core::environment::{CERTIFICATES, Environment, PROXIES};
use gatework_core::pipeline::{Adapter, Agent, Isolation};
use gatework_core::sync::lock;

use super::call_files::download_workspace;
use super::cluster::{Cluster, online_without_services};
use super::job::ClusterJob;
use super::manifest::{JobKind, JobManifest, WORK};
use super::pod::Pod;
use super::pod_exec::{BOARD_SOCKET, PodExec, SUBMITTER_VARIABLE};
use crate::agent::isolation::proxy_command;
use crate::agent::{AgentIsolation, ContainerRequest, IsolationVariables, WorkspaceReader};
use crate::layout::HOST_PATH_VARIABLES;
use crate::proxy::REMOTE_SUBCOMMAND;
use crate::retry::RetryBudget;
use crate::{SandboxRequest, TransientError};

/// These variables name the host's files of a login, which a pod doesn't have.
const LOGIN_PATH_VARIABLES: &[&str] = &["CLAUDE_CONFIG_DIR", "CODEX_HOME", "CODEX_CA_CERTIFICATE"];
/// The submitter's whole environment must fit into one variable, so longer values are left out.
const MAX_SUBMITTER_VALUE_BYTES: usize = 8 << 10;

/// The Job is `None` until the pod is opened, and while it is replaced.
type JobSlot = Mutex<Option<ClusterJob>>;

pub struct AgentPod {
    cluster: Arc<Cluster>,
    request: SandboxRequest,
    /// The names of the variables to take from Secrets.
    secrets: Vec<String>,
    /// This lacks only the id of the Job, which changes when the pod is replaced.
    exec: PodExec,
    job: Arc<JobSlot>,
    /// All the pods of the call share one budget.
    retries: tokio::sync::Mutex<RetryBudget>,
}

impl AgentPod {
    /// The pod is not started yet. `secrets` are the names of the variables to take from Secrets.
    pub fn new(cluster: Arc<Cluster>, container: &ContainerRequest, secrets: Vec<String>) -> Self {
        let agent = container.agent;
        let request = online_without_services(container.sandbox).for_agent();
        let mut lent_programs = BTreeMap::new();
        if let Some(program) = container.program_to_lend() {
            lent_programs.insert(program.name, program.file);
        }
        let mut variables = request.command_variables();
        variables.retain(|name, _| !secrets.contains(name));
        let exec = PodExec {
            context: request.spec.kubernetes.context.clone(),
            namespace: cluster.namespace.name.clone(),
            job_uid: String::new(),
            folder: container.folder.0.clone(),
            declared: declared_variables(agent, &variables),
            withheld: withheld_variables(agent, &secrets),
            variables,
            lent_programs,
            board: None,
            can_resume: agent.adapter != Adapter::Script,
        };
        Self {
            cluster,
            secrets,
            exec,
            job: Arc::default(),
            retries: RetryBudget::new(&request).into(),
            request,
        }
    }

    /// Starts a pod, and returns the values that it has from Secrets.
    async fn launch(&self) -> Result<Environment> {
        let folder = &self.exec.folder;
        let mut manifest =
            JobManifest::new(JobKind::Agent, &self.request, folder.display().to_string())?;
        // The call's folder has the same path in the pod, where only root may enter the image's /root.
        manifest.extra_folder = if folder.starts_with("/root") {
            Some("/root".into())
        } else {
            Some(folder.clone())
        };
        manifest.secrets = &self.secrets;
        let job = self.cluster.launch(&manifest).await?;
        let secrets = read_variables(&job.pod, &self.secrets).await?;
        *lock(&self.job) = Some(job);
        Ok(secrets)
    }

    fn submitter_as_json(&self) -> Result<String> {
        let mut submitter = Environment::clone(&self.request.environment);
        submitter.retain(|_, value| value.len() <= MAX_SUBMITTER_VALUE_BYTES);
        Ok(serde_json::to_string(&submitter)?)
    }
}

#[async_trait]
impl AgentIsolation for AgentPod {
    fn kind(&self) -> Isolation {
        Isolation::Container
    }

    fn wrap(&self, argv: Vec<String>) -> Result<Vec<String>> {
        let exec = PodExec {
            job_uid: running_pod(&self.job)?.job_uid,
            ..self.exec.clone()
        };
        proxy_command(REMOTE_SUBCOMMAND, &exec, argv)
    }

    fn let_board_in(&mut self, socket: &Path) -> Result<PathBuf> {
        let program = gatework_platform::running_program()?;
        self.exec.lent_programs.insert("gatework".into(), program);
        self.exec.board = Some(socket.into());
        Ok(BOARD_SOCKET.into())
    }

    async fn open(&self) -> Result<IsolationVariables> {
        let mut retries = self.retries.lock().await;
        let launch = retries.retry(|| self.launch());
        let secrets = self.request.task_context.unless_stopped(launch).await?;
        let for_proxy = Environment::from([(SUBMITTER_VARIABLE.into(), self.submitter_as_json()?)]);
        Ok(IsolationVariables { secrets, for_proxy })
    }

    async fn replace(&self, reason: &str) -> Result<()> {
        *lock(&self.job) = None;
        let mut retries = self.retries.lock().await;
        let launch = retries.retry_after(TransientError(reason.into()), || self.launch());
        self.request.task_context.unless_stopped(launch).await?;
        Ok(())
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn workspace_reader(&self) -> Option<Box<dyn WorkspaceReader>> {
        Some(Box::new(PodWorkspace {
            job: Arc::downgrade(&self.job),
            path: self.exec.call_folder().workspace(),
        }))
    }
}

struct PodWorkspace {
    job: Weak<JobSlot>,
    path: PathBuf,
}

#[async_trait]
impl WorkspaceReader for PodWorkspace {
    async fn copy_into(&self, folder: PathBuf) -> Result<()> {
        let pod = running_pod(&self.job.upgrade().unwrap_or_default())?;
        download_workspace(&pod, &self.path, folder).await
    }
}

fn running_pod(job: &JobSlot) -> Result<Pod> {
    let job = lock(job);
    Ok(job.as_ref().context("the agent has no pod")?.pod.clone())
}

/// The names of the command's variables whose values are written in the pipeline.
fn declared_variables(agent: &Agent, sandbox_variables: &Environment) -> Vec<String> {
    sandbox_variables
        .keys()
        .filter(|name| !agent.pass_env.contains(name))
        .chain(agent.env.keys())
        .cloned()
        .collect()
}

/// The names of the variables whose values on the host must not reach the pod.
fn withheld_variables(agent: &Agent, secrets: &[String]) -> Vec<String> {
    // A plain command in a pod has the cluster's network, and no use for this machine's proxy.
    let proxies = if agent.adapter == Adapter::Script {
        PROXIES
    } else {
        &[]
    };
    [
        HOST_PATH_VARIABLES,
        CERTIFICATES,
        LOGIN_PATH_VARIABLES,
        proxies,
    ]
    .concat()
    .into_iter()
    .filter(|name| !agent.env.contains_key(*name))
    .map(String::from)
    .chain(secrets.iter().cloned())
    .collect()
}

/// Reads the values that these variables have in the pod's work container.
async fn read_variables(pod: &Pod, names: &[String]) -> Result<Environment> {
    let mut script = String::new();
    for name in names {
        script += &format!(r#"printf '%s\0' "${name}"; "#);
    }
    script.push(':');
    let printed = pod.run_script(WORK, &script, &[]).await?;
    let values = printed.split('\0').map(String::from);
    Ok(names.iter().cloned().zip(values).collect())
}
