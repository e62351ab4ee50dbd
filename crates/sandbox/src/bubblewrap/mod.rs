//! Sandboxes from bubblewrap: the host's programs in new namespaces, with no daemon and no image.

mod files;
mod floor;

use std::ffi::OsStr;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, chown, fchown};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use floor::LowerDir;
pub use floor::LowerDirs;
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::task::spawn_blocking;

use super::handover::Handover;
use super::{
    Backend, DIFF, End, Fetched, HOME, ProgressCallback, Sandbox, SandboxRequest, USER, VIEW,
    Wanted, host, inheritance, process, wrapped,
};
use crate::log::Output;
use gatework_core::environment::{Environment, locate};
use gatework_core::record::{Oid, SandboxFacts};
use gatework_git::remove_folder;

pub struct Bubblewrap {
    program: PathBuf,
    scratch: PathBuf,
    floors: Arc<LowerDirs>,
}

struct Bubble {
    program: PathBuf,
    folder: PathBuf,
    /// They end with the privileges given up. The variables and the command follow.
    arguments: Vec<std::ffi::OsString>,
    request: SandboxRequest,
    running: Option<Child>,
    floor: Option<Arc<LowerDir>>,
}

impl Bubblewrap {
    pub fn find(environment: &Environment, scratch: &Path, floors: Arc<LowerDirs>) -> Result<Self> {
        let program = locate("bwrap", Path::new("/"), environment)
            .into_iter()
            .next();
        Ok(Self {
            program: program.context("bubblewrap (`bwrap`) is not on the PATH")?,
            scratch: scratch.into(),
            floors,
        })
    }
}

/// Root mapped into a user namespace would still own the host's files and devices. So for root
/// there is no user namespace, and the command really becomes another user.
fn owner() -> Option<u32> {
    // Root of a user namespace with one id is nobody special outside it, and can become no other.
    let has_other_users = || {
        fs::read_to_string("/proc/self/uid_map")
            .is_ok_and(|map| map.lines().any(|range| !range.ends_with(" 1")))
    };
    (geteuid().is_root() && has_other_users()).then_some(USER)
}

#[async_trait]
impl Backend for Bubblewrap {
    async fn prepare(
        &self,
        request: &SandboxRequest,
        _: ProgressCallback<'_>,
    ) -> Result<SandboxFacts> {
        let watched = ["memory", "pids"].map(|limit| format!("{limit} (watched by sampling only)"));
        let unenforced = request
            .spec
            .cpus
            .map(|_| "cpus".to_string())
            .into_iter()
            .chain(watched);
        Ok(SandboxFacts {
            unenforced: unenforced.collect(),
            ..request.facts("bubblewrap")
        })
    }

    async fn start(
        &self,
        request: &SandboxRequest,
        _: &SandboxFacts,
        layer: Option<&str>,
        view: Oid,
    ) -> Result<Box<dyn Sandbox>> {
        let (request, program, scratch) =
            (request.clone(), self.program.clone(), self.scratch.clone());
        let (layer, floors) = (layer.map(|id| request.layers.join(id)), self.floors.clone());
        let bubble = spawn_blocking(move || {
            fs::create_dir_all(&scratch)?;
            let folder = new_folder(&scratch).context("can't make a folder for the sandbox")?;
            for (name, mode) in [
                ("view", 0o755),
                ("home", 0o755),
                ("tmp", 0o1777),
                ("shm", 0o1777),
            ] {
                let path = folder.path().join(name);
                fs::create_dir(&path)?;
                fs::set_permissions(&path, PermissionsExt::from_mode(mode))?;
                chown(&path, owner(), owner())?;
            }
            if let Some(layer) = layer {
                copy(&layer, folder.path())?;
            }
            let diff = request
                .diff
                .map(|blob| request.store.objects().read(blob))
                .transpose()?;
            let files = host::own_etc().map(|(name, text)| (name, text.into_bytes()));
            for (name, text) in files.into_iter().chain(diff.map(|diff| ("diff", diff))) {
                fs::write(folder.path().join(name), text)?;
                fs::set_permissions(folder.path().join(name), PermissionsExt::from_mode(0o644))?;
            }
            let (objects, own) = (request.store.objects(), folder.path().join("view"));
            // A layer is kept as a folder, so what makes one must be a folder too.
            let may_share = request.spec.prepare.is_none() && request.spec.warm.is_none();
            let floor = may_share
                .then(|| floors.under(&objects, view, &program, &scratch))
                .transpose()?
                .flatten();
            match &floor {
                Some(floor) => {
                    fs::create_dir(folder.path().join("work"))?;
                    objects.write_upper(floor.tree, view, &own, owner())?
                }
                None => objects.write_folder(view, &own, owner())?,
            }
            let arguments = arguments(&request, folder.path(), floor.as_deref())?;
            anyhow::Ok(Bubble {
                program,
                folder: folder.keep(),
                arguments,
                request,
                running: None,
                floor,
            })
        });
        Ok(Box::new(bubble.await??))
    }

    async fn has_layer(&self, request: &SandboxRequest, id: &str) -> Result<bool> {
        Ok(request.layers.join(id).is_dir())
    }

    fn is_local(&self) -> bool {
        true
    }
}

/// A default ACL from above would take the place of the umask for all that is made in there.
fn new_folder(scratch: &Path) -> std::io::Result<tempfile::TempDir> {
    let folder = tempfile::tempdir_in(scratch)?;
    // It fails where there is none.
    let _ = rustix::fs::removexattr(folder.path(), "system.posix_acl_default");
    Ok(folder)
}

/// Copies what a command can write, with its time stamps. `cp` shares blocks where the disk can.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let [sources, targets] =
        [from, to].map(|folder| ["view", "home", "tmp"].map(|name| folder.join(name)));
    let mut commands = vec![std::process::Command::new("cp")];
    commands[0]
        .args(["-a", "--reflink=auto"])
        .args(sources)
        .arg(to);
    // A layer may come from a CI cache, which keeps no owners.
    if let Some(owner) = owner() {
        commands.push(std::process::Command::new("chown"));
        commands[1]
            .args(["-hR", &format!("{owner}:{owner}")])
            .args(targets);
    }
    for mut command in commands {
        let output = command.output()?;
        anyhow::ensure!(
            output.status.success(),
            "can't copy the layer: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
    }
    Ok(())
}

fn arguments(
    request: &SandboxRequest,
    folder: &Path,
    floor: Option<&LowerDir>,
) -> Result<Vec<std::ffi::OsString>> {
    let mut arguments = Vec::new();
    let mut add = |words: &[&dyn AsRef<OsStr>]| {
        arguments.extend(words.iter().map(|word| word.as_ref().to_owned()))
    };
    add(&[
        &"--die-with-parent",
        &"--new-session",
        &"--unshare-pid",
        &"--unshare-ipc",
        &"--unshare-cgroup-try",
    ]);
    add(&[
        &"--unshare-uts",
        &"--hostname",
        &"gate",
        &"--cap-drop",
        &"ALL",
        &"--proc",
        &"/proc",
        &"--dev",
        &"/dev",
    ]);
    for (name, target) in [
        ("view", VIEW),
        ("home", HOME),
        ("tmp", "/tmp"),
        ("tmp", "/var/tmp"),
        ("shm", "/dev/shm"),
    ] {
        add(&[&"--dir", &target]);
        match floor.filter(|_| target == VIEW) {
            Some(floor) => add(&[
                &"--overlay-src",
                &floor.folder,
                &"--overlay",
                &folder.join(name),
                &folder.join("work"),
                &target,
            ]),
            None => add(&[&"--bind", &folder.join(name), &target]),
        }
    }
    for (path, target) in host::links() {
        add(&[&"--symlink", &target, &path]);
    }
    if request.diff.is_some() {
        add(&[&"--ro-bind", &folder.join("diff"), &DIFF]);
    }
    add(&[&"--dir", &"/etc"]);
    for (name, _) in host::own_etc() {
        add(&[&"--ro-bind", &folder.join(name), &format!("/etc/{name}")]);
    }
    match request.spec.network {
        true => add(&[
            &"--ro-bind-try",
            &"/etc/resolv.conf",
            &"/etc/resolv.conf",
            &"--ro-bind-try",
            &"/etc/hosts",
            &"/etc/hosts",
        ]),
        false => add(&[&"--unshare-net"]),
    }
    let mounts = host::mounts(request)?;
    for (source, target) in &mounts.binds {
        add(&[
            &"--dir",
            &target.parent().unwrap_or(target),
            &"--ro-bind",
            source,
            target,
        ]);
    }
    for mask in &mounts.masks {
        add(&[&"--tmpfs", mask, &"--remount-ro", mask]);
    }
    add(&[&"--remount-ro", &"/", &"--chdir", &VIEW]);
    let user = USER.to_string();
    if owner().is_some() {
        add(&[
            &"--cap-add",
            &"CAP_SETUID",
            &"--cap-add",
            &"CAP_SETGID",
            &"--cap-add",
            &"CAP_SETPCAP",
        ]);
        add(&[
            &"--",
            &"setpriv",
            &"--reuid",
            &user,
            &"--regid",
            &user,
            &"--clear-groups",
        ]);
        add(&[&"--inh-caps=-all", &"--bounding-set=-all"]);
    } else {
        add(&[&"--unshare-user", &"--uid", &user, &"--gid", &user, &"--"]);
    }
    Ok(arguments)
}

#[async_trait]
impl Sandbox for Bubble {
    async fn run(
        &mut self,
        argv: &[String],
        timeout: Duration,
        output: &mut Output<'_>,
    ) -> Result<End> {
        let (reader, writer) = std::io::pipe()?;
        // So that the command can open /dev/stdout.
        fchown(&writer, owner(), owner())?;
        let mut reader = pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?;
        let handover = Handover::new(&self.request.own_variables(), |name| {
            !self.request.variables.contains_key(name)
        });
        let mut command = Command::new(&self.program);
        inheritance::reset_all(command.as_std_mut());
        let spawned = command
            .args(&self.arguments)
            .args(handover.prefix)
            .args(wrapped(argv))
            .env_clear()
            .envs(handover.carriers)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(writer)
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn();
        // It holds the pipe's other end, and the output ends only once that is closed.
        drop(command);
        let child = self
            .running
            .insert(spawned.context("can't start bubblewrap")?);
        let root = child
            .id()
            .and_then(|id| Pid::from_raw(id as i32))
            .context("bubblewrap has no process id")?;
        let copy = async {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(read @ 1..) = reader.read(&mut buffer).await {
                output.push(&buffer[..read]);
            }
        };
        let wait = async {
            let stopped = tokio::select! {
                _ = child.wait() => None,
                () = tokio::time::sleep(timeout) => Some((End::Timeout, "")),
                end = watch(root, self.request.spec.memory, self.request.spec.pids) => Some(end),
            };
            end(child).await;
            stopped
        };
        let ((), stopped) = tokio::join!(copy, wait);
        let ended = self
            .running
            .take()
            .context("bubblewrap is gone")?
            .wait_with_output()
            .await?;
        // The command's own errors go to its output, so these are bubblewrap's.
        let complaint = String::from_utf8_lossy(&ended.stderr);
        match (stopped, ended.status.code()) {
            (Some((end, note)), _) => {
                output.push(note.as_bytes());
                Ok(end)
            }
            (None, Some(0)) => Ok(End::Exit(0)),
            (None, Some(code)) if complaint.is_empty() => {
                crate::disk::ensure_room(&self.folder).map(|()| End::Exit(code))
            }
            (None, Some(_)) => bail!("the bubblewrap sandbox didn't start: {}", complaint.trim()),
            (None, None) => {
                bail!(
                    "the bubblewrap sandbox was ended from outside ({})",
                    ended.status
                )
            }
        }
    }

    async fn fetch(&mut self, path: &str, wanted: Wanted, budget: u64) -> Result<Vec<Fetched>> {
        let view = [self.folder.join("view")]
            .into_iter()
            .chain(self.floor.as_ref().map(|floor| floor.folder.clone()))
            .collect();
        let path = PathBuf::from(path);
        spawn_blocking(move || files::fetch(view, &path, &wanted, budget)).await?
    }

    async fn put(&mut self, files: Oid) -> Result<()> {
        let (store, view) = (self.request.store.clone(), self.folder.join("view"));
        spawn_blocking(move || store.objects().write_folder(files, &view, owner())).await?
    }

    async fn keep(&mut self, id: &str) -> Result<()> {
        let (folder, layer) = (self.folder.clone(), self.request.layers.join(id));
        let keep = move || {
            remove_folder(&layer)?;
            // That works only within one file system.
            fs::rename(&folder, &layer)
                .or_else(|_| copy(&folder, fs::create_dir(&layer).map(|()| &layer)?))
        };
        spawn_blocking(keep).await?
    }

    fn entrance(&self, argv: &[String], on_terminal: bool) -> Vec<String> {
        let own = [self.program.as_os_str()]
            .into_iter()
            .chain(self.arguments.iter().map(AsRef::as_ref));
        let session = ["/usr/bin/setsid", "-c", "-w"]
            .into_iter()
            .filter(|_| on_terminal);
        // The client's own variables stay out of the programs that have privileges.
        ["/usr/bin/env", "-i"]
            .map(String::from)
            .into_iter()
            .chain(own.map(|word| word.to_string_lossy().into()))
            // A shell has only a check's variables, and none of those is the submitter's.
            .chain(["/usr/bin/env", "-i", "--"].map(String::from))
            .chain(self.request.assignments())
            .chain(session.map(String::from))
            .chain(argv.iter().cloned())
            .collect()
    }

    async fn remove(mut self: Box<Self>) {
        if let Some(child) = &mut self.running {
            end(child).await;
        }
        if let Ok(Err(error)) =
            spawn_blocking(move || (remove_folder(&self.folder), drop(self)).0).await
        {
            tracing::warn!("can't remove a sandbox's folder: {error}");
        }
    }
}

/// Kills the namespace's first process rather than bubblewrap, which then exits only once every
/// process in the namespace is gone.
async fn end(child: &mut Child) {
    while let Some(root) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        if let Some(first) = process::descendants(root).first() {
            let _ = kill_process(*first, Signal::KILL);
        }
        if tokio::time::timeout(Duration::from_secs(1), child.wait())
            .await
            .is_err()
        {
            let _ = child.kill().await;
        }
    }
}

/// Returns when the processes are seen past a limit. Without root there may be no cgroup to use.
async fn watch(root: Pid, memory: u64, pids: u32) -> (End, &'static str) {
    /// bubblewrap's own first process and the wrapper.
    const OWN: u64 = 2;
    let mut pause = Duration::from_millis(10);
    loop {
        tokio::time::sleep(pause).await;
        pause = (pause + Duration::from_millis(1)).min(Duration::from_millis(100));
        let all = process::descendants(root);
        let is_over = |file, fields| process::total(&all, file, fields) << 10 > memory;
        // The quick figure counts a shared page once for each process; the slow one doesn't.
        if is_over("status", &["RssAnon", "RssShmem"])
            && is_over("smaps_rollup", &["Pss_Anon", "Pss_Shmem"])
        {
            return (End::OutOfMemory, "");
        }
        if process::total(&all, "status", &["Threads"]) > u64::from(pids) + OWN {
            return (
                End::Exit(137),
                "\ngatework: stopped for having more processes than `pids` allows\n",
            );
        }
    }
}
