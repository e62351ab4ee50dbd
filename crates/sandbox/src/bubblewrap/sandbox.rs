//! A bubblewrap sandbox. It is a folder on the host, and each command is a new `bwrap` on that folder.

use std::ffi::OsString;
use std::io::PipeWriter;
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use gatework_core::record::Oid;
use gatework_git::remove_folder;
use gatework_platform::inheritance;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::task::spawn_blocking;

use super::folder::{self, file_owner};
use super::limits::{self, ExceededLimit};
use super::underlay::Underlay;
use super::{BubblewrapBackend, arguments, fetch};
use crate::carriers::CarriedVariables;
use crate::disk::ensure_room;
use crate::log::Output;
use crate::shell::{assignments, check_command, words};
use crate::{End, Fetched, Sandbox, SandboxRequest, Wanted, host};

pub struct BubblewrapSandbox {
    program: PathBuf,
    arguments: Vec<OsString>,
    folder: PathBuf,
    underlay: Underlay,
    request: SandboxRequest,
    /// The process is kept here so that `remove` can kill it if `run` was cancelled.
    running: Option<Child>,
}

impl BubblewrapSandbox {
    /// Writes the sandbox's files, which blocks. `layer` is the folder of a saved layer.
    pub fn create(
        backend: BubblewrapBackend,
        request: SandboxRequest,
        layer: Option<&Path>,
        view: Oid,
    ) -> Result<Self> {
        let underlay = Underlay::choose(&backend, &request, layer, view)?;
        let folder = folder::create(&backend.scratch, &request, layer, &underlay)?;
        let objects = request.store.objects();
        let view_folder = folder.path().join("view");
        if let Underlay::Tree(lower_dir) = &underlay {
            objects.write_upper(lower_dir.tree, view, &view_folder, file_owner())?;
        } else {
            objects.write_folder(view, &view_folder, file_owner())?;
        }
        let arguments = arguments::for_sandbox(&request, folder.path(), &underlay)?;
        Ok(Self {
            program: backend.program,
            arguments,
            folder: folder.keep(),
            underlay,
            request,
            running: None,
        })
    }

    /// Starts `bwrap`. This process's copy of `output` is closed on return, so the pipe ends when
    /// the command does.
    fn spawn(&self, argv: &[String], output: PipeWriter) -> Result<Child> {
        let variables = host::command_variables(&self.request);
        let carried = CarriedVariables::new(&variables, |name| self.request.is_declared(name));
        let mut command = Command::new(&self.program);
        inheritance::reset_all(command.as_std_mut());
        command
            .args(&self.arguments)
            .args(carried.prefix)
            .args(check_command(argv))
            .env_clear()
            .envs(carried.carriers)
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(output)
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("can't start bubblewrap")
    }

    /// Tells a command that failed from a sandbox that did.
    fn interpret_exit(&self, exit: &std::process::Output) -> Result<End> {
        // The command's own errors go to its output, so these are bubblewrap's.
        let errors = String::from_utf8_lossy(&exit.stderr);
        match exit.status.code() {
            Some(0) => Ok(End::Exit(0)),
            Some(code) if errors.is_empty() => {
                ensure_room(&self.folder)?;
                Ok(End::Exit(code))
            }
            Some(_) => bail!("the bubblewrap sandbox didn't start: {}", errors.trim()),
            None => bail!(
                "the bubblewrap sandbox was ended from outside ({})",
                exit.status
            ),
        }
    }
}

#[async_trait]
impl Sandbox for BubblewrapSandbox {
    async fn run(
        &mut self,
        argv: &[String],
        timeout: Duration,
        output: &mut Output<'_>,
    ) -> Result<End> {
        let (reader, writer) = std::io::pipe()?;
        // The command can open /dev/stdout only if its user owns the pipe.
        let owner = file_owner();
        fchown(&writer, owner, owner)?;
        let mut reader = pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?;
        let child = self.spawn(argv, writer)?;
        let child = self.running.insert(child);
        let root = pid_of(child).context("bubblewrap has no process id")?;

        let copy_output = async {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(read @ 1..) = reader.read(&mut buffer).await {
                output.push(&buffer[..read]);
            }
        };
        let wait_within_limits = async {
            let exceeded = tokio::select! {
                _ = child.wait() => None,
                () = tokio::time::sleep(timeout) => Some(ExceededLimit::Time),
                limit = limits::until_exceeded(root, &self.request.spec, &self.folder) => Some(limit),
            };
            kill_all(child).await;
            exceeded
        };
        let ((), exceeded) = tokio::join!(copy_output, wait_within_limits);

        let child = self.running.take().context("bubblewrap is gone")?;
        let exit = child.wait_with_output().await?;
        match exceeded {
            None => self.interpret_exit(&exit),
            Some(ExceededLimit::Time) => Ok(End::Timeout),
            Some(ExceededLimit::Memory) => Ok(End::OutOfMemory),
            Some(ExceededLimit::Disk(limit)) => Ok(End::OutOfDisk(limit)),
            Some(ExceededLimit::Processes) => {
                output.push(b"\ngatework: stopped for having more processes than `pids` allows\n");
                Ok(End::Exit(137))
            }
        }
    }

    async fn fetch(&mut self, path: &str, wanted: Wanted, budget: u64) -> Result<Vec<Fetched>> {
        let mut view = vec![self.folder.join("view")];
        view.extend(self.underlay.below_view());
        let path = PathBuf::from(path);
        spawn_blocking(move || fetch::fetch(view, &path, &wanted, budget)).await?
    }

    async fn put(&mut self, files: Oid) -> Result<()> {
        let store = self.request.store.clone();
        let view = self.folder.join("view");
        let is_overlay = self.underlay.below_view().is_some();
        let write = move || {
            let objects = store.objects();
            if is_overlay {
                folder::hide_replaced_folders(&objects, files, &view)?;
            }
            objects.write_folder(files, &view, file_owner())
        };
        spawn_blocking(write).await?
    }

    async fn put_git_folder(&mut self, source: &Path) -> Result<()> {
        let source = source.to_path_buf();
        let target = self.folder.join("view/.git");
        spawn_blocking(move || folder::copy_over(&source, &target)).await?
    }

    async fn keep(&mut self, id: &str) -> Result<()> {
        let folder = self.folder.clone();
        let layer = self.request.layers.join(id);
        spawn_blocking(move || folder::save_as_layer(&folder, &layer)).await?
    }

    fn entrance(&self, argv: &[String], on_terminal: bool) -> Vec<String> {
        // The client's own variables stay out of the programs that have privileges.
        let mut command = words(&["/usr/bin/env", "-i"]);
        command.push(self.program.to_string_lossy().into());
        for argument in &self.arguments {
            command.push(argument.to_string_lossy().into());
        }
        // These may be arguments, since a shell has only a check's variables, and none of those is
        // the submitter's.
        command.extend(words(&["/usr/bin/env", "-i", "--"]));
        command.extend(assignments(&host::command_variables(&self.request)));
        if on_terminal {
            command.extend(words(&["/usr/bin/setsid", "-c", "-w"]));
        }
        command.extend_from_slice(argv);
        command
    }

    async fn remove(mut self: Box<Self>) {
        if let Some(child) = &mut self.running {
            kill_all(child).await;
        }
        let removing = spawn_blocking(move || {
            let removed = remove_folder(&self.folder);
            // Dropping the last user of a lower folder removes its files, which blocks too.
            drop(self);
            removed
        });
        if let Ok(Err(error)) = removing.await {
            tracing::warn!("can't remove a sandbox's folder: {error}");
        }
    }
}

/// Returns once no process of the sandbox is left. It kills the namespace's first process rather
/// than bubblewrap, which then exits only once every process in the namespace is gone.
async fn kill_all(bubblewrap: &mut Child) {
    while let Some(root) = pid_of(bubblewrap) {
        if let Some(first) = gatework_platform::descendants(root).first() {
            let _ = kill_process(*first, Signal::KILL);
        }
        let exit = tokio::time::timeout(Duration::from_secs(1), bubblewrap.wait()).await;
        if exit.is_err() {
            let _ = bubblewrap.kill().await;
        }
    }
}

/// A child has no id once it has been waited for.
fn pid_of(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()? as i32)
}
