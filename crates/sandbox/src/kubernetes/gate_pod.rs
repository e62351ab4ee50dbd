//! A Kubernetes sandbox: one pod for one gate. Each check is an `exec` in it.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use gatework_core::record::{NetworkPolicy, Oid, SandboxFacts};
use gatework_git::{Mode, ObjectStore};
use tempfile::NamedTempFile;
use tokio_util::io::{InspectWriter, StreamReader};

use super::files::FileTimes;
use super::job::ClusterJob;
use super::manifest::{WORK, service_container};
use super::pod::{OutOfMemory, Pod};
use super::shell_line::ShellLine;
use super::status::PodPhase;
use crate::archive::{self, entry_name};
use crate::carriers::CarriedVariables;
use crate::layout::{HOME, VIEW};
use crate::log::Output;
use crate::shell::{OomKills, assignments, check_command, words};
use crate::{End, Fetched, Sandbox, SandboxRequest, Wanted};

/// This script removes what is in the way of each path on its input. A `d` in front of a path says
/// that a folder goes there.
const CLEAR_SCRIPT: &str = r#"cd "$1" && xargs -0 -r sh -c 'for entry; do
    path=./${entry#?}
    case $entry in
        d*) if [ -L "$path" ] || [ -e "$path" -a ! -d "$path" ]; then rm -f "$path"; fi ;;
        *) if [ -d "$path" ]; then rm -rf "$path"; fi ;;
    esac || exit
done' sh"#;

pub struct GatePod {
    job: ClusterJob,
    request: SandboxRequest,
    /// This is `None` for a sandbox that may use the network.
    network_policy: Option<NetworkPolicy>,
    oom_kills: OomKills,
}

impl GatePod {
    /// The Job's pod must already have its files, from [`populate`].
    pub fn new(
        job: ClusterJob,
        request: SandboxRequest,
        network_policy: Option<NetworkPolicy>,
    ) -> Self {
        Self {
            job,
            request,
            network_policy,
            oom_kills: OomKills::default(),
        }
    }

    async fn run_check(
        &mut self,
        argv: &[String],
        timeout: Duration,
        output: &mut Output<'_>,
    ) -> Result<End> {
        let variables = self.request.command_variables();
        let line = ShellLine {
            folder: VIEW,
            variables: &CarriedVariables::new(&variables, |name| self.request.is_declared(name)),
            argv: &check_command(argv),
            input_file: Some("/dev/null"),
        };
        let mut printed = InspectWriter::new(tokio::io::sink(), |bytes| output.push(bytes));
        // The command's own errors are in its output. These come from the shell that starts it.
        let mut shell_errors = Vec::new();
        let run = self
            .job
            .pod
            .run(line, None, &mut printed, &mut shell_errors);
        let end = match tokio::time::timeout(timeout, run).await {
            Ok(code) => End::Exit(code?),
            Err(_) => End::Timeout,
        };
        output.push(&shell_errors);
        if end != End::Exit(0) && self.was_out_of_memory().await? {
            return Ok(End::OutOfMemory);
        }
        Ok(end)
    }

    /// Returns whether the kernel has killed a process for memory since the last call.
    ///
    /// This also kills what is left running, and fails unless the pod is still alive. A command
    /// that died with its pod has not failed.
    async fn was_out_of_memory(&mut self) -> Result<bool> {
        let script = format!("kill -9 -1 2> /dev/null; {}", OomKills::SCRIPT);
        let printed = self.job.pod.run_script(WORK, &script, &[]).await?;
        Ok(self.oom_kills.update(&printed))
    }
}

#[async_trait]
impl Sandbox for GatePod {
    fn observe(&self, facts: &mut SandboxFacts) {
        let pod = &self.job.pod;
        facts.image_id = Some(pod.image_id(WORK));
        for (number, name) in self.request.spec.services.keys().enumerate() {
            let image_id = pod.image_id(&service_container(number));
            facts.services.insert(name.clone(), image_id);
        }
        // Hidden checks have a pod of their own, and the worse of the two results counts.
        facts.network_policy = facts.network_policy.max(self.network_policy);
        facts.unenforced.retain(|limit| limit != "network");
        if facts.network_policy > Some(NetworkPolicy::Enforced) {
            facts.unenforced.push("network".into());
        }
    }

    async fn run(
        &mut self,
        argv: &[String],
        timeout: Duration,
        output: &mut Output<'_>,
    ) -> Result<End> {
        // An earlier command ended the container. This one can't run, so it has no result.
        if self.job.pod.phase() == PodPhase::OutOfMemory {
            bail!(OutOfMemory);
        }
        match self.run_check(argv, timeout, output).await {
            Err(error) if error.is::<OutOfMemory>() => Ok(End::OutOfMemory),
            result => result,
        }
    }

    async fn fetch(&mut self, path: &str, wanted: Wanted, budget: u64) -> Result<Vec<Fetched>> {
        let path_in_view = |name: &[u8]| name.strip_prefix(b"./").unwrap_or(name).to_vec();
        let read =
            move |files: &mut dyn Read| archive::read_files(files, path_in_view, &wanted, budget);
        let path = format!("./{path}");
        let paths = [path.trim_end_matches('/')];
        self.job.pod.download(VIEW, &paths, read).await
    }

    async fn put(&mut self, files: Oid) -> Result<()> {
        let pod = &self.job.pod;
        let store = self.request.store.clone();
        let paths = tokio::task::spawn_blocking(move || paths_to_clear(&store, files)).await??;
        let clear = ["sh", "-c", CLEAR_SCRIPT, "sh", VIEW];
        pod.run_in_helper(&clear, Some(&mut paths.as_slice()), &mut tokio::io::sink())
            .await?;
        let archive = archive::stream_view(self.request.store.clone(), files, None);
        pod.upload(StreamReader::new(archive), FileTimes::Now).await
    }

    async fn put_git_folder(&mut self, source: &Path) -> Result<()> {
        let archive = StreamReader::new(archive::stream_git_folder(source.into()));
        self.job.pod.upload(archive, FileTimes::Now).await
    }

    async fn keep(&mut self, id: &str) -> Result<()> {
        let folder = self.request.layers.join(id);
        let write_draft = move |files: &mut dyn Read| {
            std::fs::create_dir_all(&folder)?;
            let mut draft = NamedTempFile::new_in(&folder)?;
            std::io::copy(files, &mut draft)?;
            draft.as_file().sync_all()?;
            Ok(draft)
        };
        let paths = [VIEW, HOME, "/tmp"].map(entry_name);
        let draft = self.job.pod.download("/", &paths, write_draft).await?;
        draft.persist(layer_file(&self.request, id))?;
        Ok(())
    }

    fn entrance(&self, argv: &[String], on_terminal: bool) -> Vec<String> {
        const SCRIPT: &str = r#"umask 022; cd "$0" && exec env -- "$@""#;
        let pod = &self.job.pod;
        let streams = if on_terminal { "-it" } else { "-i" };
        let mut command = words(&["kubectl"]);
        if let Some(context) = &self.request.spec.kubernetes.context {
            command.push(format!("--context={context}"));
        }
        command.extend(words(&[
            "exec",
            streams,
            "--namespace",
            &pod.namespace.name,
        ]));
        command.extend(words(&[&pod.name(), "--container", WORK, "--"]));
        command.extend(words(&["/bin/sh", "-c", SCRIPT, VIEW]));
        command.extend(assignments(&self.request.command_variables()));
        command.extend_from_slice(argv);
        command
    }

    /// Dropping the Job removes it, so nothing is left to do.
    async fn remove(self: Box<Self>) {}
}

/// Copies a layer and then the view into a new pod.
pub async fn populate(
    pod: &Pod,
    request: &SandboxRequest,
    layer: Option<&str>,
    view: Oid,
) -> Result<()> {
    if let Some(id) = layer {
        let archive = tokio::fs::File::open(layer_file(request, id)).await?;
        pod.upload(archive, FileTimes::FromArchive).await?;
    }
    let archive = archive::stream_view(request.store.clone(), view, request.diff);
    pod.upload(StreamReader::new(archive), FileTimes::FromArchive)
        .await
}

/// A layer is an archive on the daemon's machine, since there may be no registry to hold an image.
pub fn layer_file(request: &SandboxRequest, id: &str) -> PathBuf {
    request.layers.join(id).join("files.tar")
}

/// Lists the paths of a tree as the input of [`CLEAR_SCRIPT`].
fn paths_to_clear(store: &ObjectStore, tree: Oid) -> Result<Vec<u8>> {
    let mut list = Vec::new();
    store.objects().walk(tree, &mut |path, entry| {
        let is_folder = matches!(entry.mode, Mode::Tree | Mode::Commit);
        list.push(if is_folder { b'd' } else { b'f' });
        list.extend_from_slice(path);
        list.push(0);
        Ok(())
    })?;
    Ok(list)
}
