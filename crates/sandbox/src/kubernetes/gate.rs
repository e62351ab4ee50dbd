//! One pod for one gate. Each check is an `exec` in it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use tokio_util::io::{InspectWriter, StreamReader};

use super::job::ClusterJob;
use super::manifest::{WORK, service_container};
use super::pod::{Line, OutOfMemory};
use super::status::Phase;
use crate::handover::Handover;
use crate::log::Output;
use crate::{
    End, Fetched, HOME, OOM_KILLS, Sandbox, SandboxRequest, VIEW, Wanted, archive, wrapped,
};
use gatework_core::record::{NetworkPolicy, Oid, SandboxFacts};
use gatework_git::Mode;

/// Removes what is in the way of each path on its input, where `d` in front marks a folder.
const CLEAR: &str = r#"cd "$1" && xargs -0 -r sh -c 'for entry; do
    path=./${entry#?}
    case $entry in
        d*) if [ -L "$path" ] || [ -e "$path" -a ! -d "$path" ]; then rm -f "$path"; fi ;;
        *) if [ -d "$path" ]; then rm -rf "$path"; fi ;;
    esac || exit
done' sh"#;

pub struct GatePod {
    pub job: ClusterJob,
    pub request: SandboxRequest,
    pub policy: Option<NetworkPolicy>,
    pub oom_kills: u64,
}

/// A layer is an archive on the daemon's machine, since no registry is at hand to hold an image.
pub fn layer_file(request: &SandboxRequest, id: &str) -> PathBuf {
    request.layers.join(id).join("files.tar")
}

impl GatePod {
    pub async fn populate(&self, layer: Option<&str>, view: Oid) -> Result<()> {
        let (pod, request) = (&self.job.pod, &self.request);
        if let Some(id) = layer {
            pod.unpack(tokio::fs::File::open(layer_file(request, id)).await?, false)
                .await?;
        }
        pod.unpack(
            StreamReader::new(archive::of_view(request.store.clone(), view, request.diff)),
            false,
        )
        .await
    }

    /// Also ends what is left running, and proves that the pod is still alive: a command that died
    /// with its pod has not failed.
    async fn was_out_of_memory(&mut self) -> Result<bool> {
        let script = format!("kill -9 -1 2> /dev/null; {OOM_KILLS}");
        let printed = self.job.pod.ask(WORK, &script, &[]).await?;
        let kills = printed.trim().parse().unwrap_or(self.oom_kills);
        Ok(std::mem::replace(&mut self.oom_kills, kills) < kills)
    }

    async fn check(
        &mut self,
        argv: &[String],
        timeout: Duration,
        output: &mut Output<'_>,
    ) -> Result<End> {
        let variables = Handover::new(&self.request.own_variables(), |name| {
            !self.request.variables.contains_key(name)
        });
        let argv = wrapped(argv);
        let line = Line {
            folder: VIEW,
            variables: &variables,
            argv: &argv,
            input: Some("/dev/null"),
        };
        // The command's own errors are in its output. These are of the shell that starts it.
        let (mut printed, mut errors) = (
            InspectWriter::new(tokio::io::sink(), |bytes| output.push(bytes)),
            Vec::new(),
        );
        let end = match tokio::time::timeout(
            timeout,
            self.job.pod.run(line, None, &mut printed, &mut errors),
        )
        .await
        {
            Ok(code) => End::Exit(code?),
            Err(_) => End::Timeout,
        };
        output.push(&errors);
        Ok(if end != End::Exit(0) && self.was_out_of_memory().await? {
            End::OutOfMemory
        } else {
            end
        })
    }
}

#[async_trait]
impl Sandbox for GatePod {
    fn observe(&self, facts: &mut SandboxFacts) {
        let pod = &self.job.pod;
        facts.image_id = Some(pod.image_id(WORK));
        for (number, name) in self.request.spec.services.keys().enumerate() {
            facts
                .services
                .insert(name.clone(), pod.image_id(&service_container(number)));
        }
        // Hidden checks have a pod of their own, and the worse of the two counts.
        facts.network_policy = facts.network_policy.max(self.policy);
        facts.unenforced.retain(|limit| limit != "network");
        let is_open = facts.network_policy > Some(NetworkPolicy::Enforced);
        facts.unenforced.extend(is_open.then(|| "network".into()));
    }

    async fn run(
        &mut self,
        argv: &[String],
        timeout: Duration,
        output: &mut Output<'_>,
    ) -> Result<End> {
        // A command that never ran has no result.
        anyhow::ensure!(
            self.job.pod.seen.borrow().phase != Phase::OutOfMemory,
            OutOfMemory
        );
        match self.check(argv, timeout, output).await {
            Err(error) if error.is::<OutOfMemory>() => Ok(End::OutOfMemory),
            end => end,
        }
    }

    async fn fetch(&mut self, path: &str, wanted: Wanted, budget: u64) -> Result<Vec<Fetched>> {
        let place = |name: &[u8]| name.strip_prefix(b"./").unwrap_or(name).to_vec();
        let read =
            move |files: &mut dyn std::io::Read| archive::fetched(files, place, &wanted, budget);
        self.job
            .pod
            .pack(VIEW, &[format!("./{path}").trim_end_matches('/')], read)
            .await
    }

    async fn put(&mut self, files: Oid) -> Result<()> {
        let (pod, store) = (&self.job.pod, self.request.store.clone());
        let entries = tokio::task::spawn_blocking(move || {
            let mut entries = Vec::new();
            store.objects().walk(files, &mut |path, entry| {
                let kind = if matches!(entry.mode, Mode::Tree | Mode::Commit) {
                    b"d"
                } else {
                    b"f"
                };
                entries.extend([kind, path, b"\0"].concat());
                Ok(())
            })?;
            anyhow::Ok(entries)
        });
        let entries = entries.await??;
        pod.help(
            &["sh", "-c", CLEAR, "sh", VIEW],
            Some(&mut &entries[..]),
            &mut tokio::io::sink(),
        )
        .await?;
        pod.unpack(
            StreamReader::new(archive::of_view(self.request.store.clone(), files, None)),
            true,
        )
        .await
    }

    async fn keep(&mut self, id: &str) -> Result<()> {
        let folder = self.request.layers.join(id);
        let read = move |files: &mut dyn std::io::Read| {
            std::fs::create_dir_all(&folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            std::io::copy(files, &mut draft)?;
            draft.as_file().sync_all()?;
            Ok(draft)
        };
        let draft = self
            .job
            .pod
            .pack("/", &[&VIEW[1..], &HOME[1..], "tmp"], read)
            .await?;
        Ok(draft.persist(layer_file(&self.request, id)).map(drop)?)
    }

    fn entrance(&self, argv: &[String], on_terminal: bool) -> Vec<String> {
        let (pod, streams) = (&self.job.pod, if on_terminal { "-it" } else { "-i" });
        let context = self
            .request
            .spec
            .kubernetes
            .context
            .iter()
            .map(|name| format!("--context={name}"));
        let exec = [
            "exec",
            streams,
            "--namespace",
            &pod.namespace.name,
            &pod.name(),
            "--container",
            WORK,
            "--",
        ]
        .map(String::from);
        let enter = [
            "/bin/sh",
            "-c",
            r#"umask 022; cd "$0" && exec env -- "$@""#,
            VIEW,
        ]
        .map(String::from);
        let own = ["kubectl".into()]
            .into_iter()
            .chain(context)
            .chain(exec)
            .chain(enter);
        own.chain(self.request.assignments())
            .chain(argv.iter().cloned())
            .collect()
    }

    /// Dropping its Job does that.
    async fn remove(self: Box<Self>) {}
}
