//! A process of gatework's that stands in for a command in an agent's pod. It carries the call's
//! files there and back, and passes on input, output and signals. Like any agent, it outlives a
//! daemon that is killed.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::fs::{CWD, RenameFlags};
use serde::{Deserialize, Serialize};
use tar::EntryType;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;
use tokio_util::io::StreamReader;

use super::access::Access;
use super::manifest::{HELPER, WORK};
use super::pod::{Line, OutOfMemory, Pod};
use super::relay;
use super::status::Phase;
use crate::archive::{archive, header};
use crate::handover::Handover;
use crate::{BIN, HOME, TransientError, USER};
use gatework_core::environment::{Environment, own_environment};
use gatework_git::remove_folder;

pub(super) const SOCKET: &str = "/gatework/board.sock";
pub(super) const SUBMITTER_VARIABLE: &str = "GATEWORK_SUBMITTER";
/// It is there once the pod has the call's files.
const FURNISHED: &str = "/gatework/furnished";
/// More than any paper may have, so that one which is too long is still seen to be.
const PAPER_BYTES: u64 = 32 << 20;

/// It holds no value of the submitter's, since it travels as an argument.
#[derive(Clone, Serialize, Deserialize)]
pub struct PodExec {
    pub(super) context: Option<String>,
    pub(super) namespace: String,
    pub(super) job: String,
    /// It holds `workspace` and `papers`.
    pub(super) folder: PathBuf,
    pub(super) variables: Environment,
    /// The names of the variables whose values are written in the pipeline.
    pub(super) declared: Vec<String>,
    /// The variables of this process that the command doesn't get.
    pub(super) withheld: Vec<String>,
    pub(super) lent: BTreeMap<String, PathBuf>,
    pub(super) board: Option<PathBuf>,
    /// Whether the command can go on with work that is half done.
    pub(super) resumes: bool,
}

/// Why a visit says nothing of the agent's work. It is a file, since the agent writes the output,
/// and it is there from the start, since a visit may be killed.
#[derive(Serialize, Deserialize)]
pub struct ExecFailure {
    pub why: String,
    /// Another pod may fare better.
    pub may_pass: bool,
}

impl ExecFailure {
    fn file(folder: &Path) -> PathBuf {
        folder.join("mishap.json")
    }

    pub fn read(folder: &Path) -> Option<Self> {
        let unreadable = |_| Self {
            why: "the disk is full".into(),
            may_pass: false,
        };
        Some(serde_json::from_slice(&fs::read(Self::file(folder)).ok()?).unwrap_or_else(unreadable))
    }

    fn write(&self, folder: &Path) -> Result<()> {
        Ok(fs::write(Self::file(folder), serde_json::to_vec(self)?)?)
    }
}

struct Signals(Signal, Signal);

impl Signals {
    /// Its name, and how long a command gets to end by itself.
    async fn next(&mut self) -> (&'static str, Duration) {
        tokio::select! {
            _ = self.0.recv() => ("INT", Duration::from_secs(8)),
            _ = self.1.recv() => ("TERM", Duration::from_secs(2)),
        }
    }
}

impl PodExec {
    pub const SUBCOMMAND: &str = "visit";

    /// Runs a command there, with this process's variables. Returns its exit code.
    pub async fn run(self, argv: Vec<String>) -> Result<i32> {
        let mut signals = Signals(
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        );
        ExecFailure {
            why: "the files of its pod didn't come back in time".into(),
            may_pass: false,
        }
        .write(&self.folder)?;
        let visit = async {
            let pod = tokio::select! {
                pod = self.arrive() => pod?,
                _ = signals.next() => return Ok(130),
            };
            let ended = self.command(&pod, &argv, &mut signals).await;
            if ended.is_err() && !self.resumes {
                return ended;
            }
            let fetched = self.fetch_back(&pod).await;
            ended.and_then(|code| fetched.map(|()| code))
        };
        match visit.await {
            Ok(code) => Ok(fs::remove_file(ExecFailure::file(&self.folder)).map(|()| code)?),
            Err(error) => ExecFailure {
                why: format!("{error:#}"),
                may_pass: error.is::<TransientError>(),
            }
            .write(&self.folder)
            .map(|()| 1),
        }
    }

    pub(super) fn path(&self, below: &str) -> String {
        self.folder.join(below).display().to_string()
    }

    fn variables(&self) -> Handover {
        let own = own_environment().into_iter();
        let own =
            own.filter(|(name, _)| name != SUBMITTER_VARIABLE && !self.withheld.contains(name));
        let all = self.variables.clone().into_iter().chain(own).collect();
        Handover::new(&all, |name| {
            self.declared.iter().any(|declared| declared == name)
        })
    }

    async fn arrive(&self) -> Result<Pod> {
        let submitter = serde_json::from_str(&std::env::var(SUBMITTER_VARIABLE)?)?;
        let access = Access::find(self.context.as_ref(), Some(&self.namespace), &submitter)?;
        let pod = Pod::follow(access.open().await?, self.job.clone());
        let mut seen = pod.seen.clone();
        let found = tokio::time::timeout(
            Duration::from_secs(15),
            seen.wait_for(|seen| seen.phase != Phase::Absent),
        );
        found
            .await
            .map(drop)
            .map_err(|_| TransientError("the pod is gone".into()))?;
        if pod
            .ask(HELPER, r#"ls "$1" 2> /dev/null; :"#, &[FURNISHED])
            .await?
            .is_empty()
        {
            self.populate(&pod).await?;
        }
        Ok(pod)
    }

    async fn populate(&self, pod: &Pod) -> Result<()> {
        const FIND: &str = r#"for name; do command -v "$name" || echo; done"#;
        let argv = Vec::from_iter(
            ["/bin/sh", "-c", FIND, "sh"]
                .map(String::from)
                .into_iter()
                .chain(self.lent.keys().cloned()),
        );
        let (mut found, variables) = (Vec::new(), self.variables());
        let line = Line {
            folder: "/",
            variables: &variables,
            argv: &argv,
            input: Some("/dev/null"),
        };
        pod.run(line, None, &mut found, &mut tokio::io::stderr())
            .await?;
        let (folder, lent) = (self.folder.clone(), self.lent.clone());
        let files = archive(move |archive| {
            let (inside, empty) = (folder.strip_prefix("/")?, &[][..]);
            archive.follow_symlinks(false);
            archive.sparse(false);
            archive.append_data(
                &mut header(EntryType::Directory, 0o700, USER),
                &HOME[1..],
                empty,
            )?;
            archive.append_dir_all(inside.join("workspace"), folder.join("workspace"))?;
            for paper in fs::read_dir(folder.join("papers"))?
                .flatten()
                .filter(|it| it.path().is_file())
            {
                archive.append_path_with_name(
                    paper.path(),
                    inside.join("papers").join(paper.file_name()),
                )?;
            }
            for ((name, file), own) in lent.iter().zip(String::from_utf8_lossy(&found).split('\n'))
            {
                let place = if own.is_empty() {
                    Path::new(BIN).join(name)
                } else {
                    own.into()
                };
                if own.is_empty() {
                    archive.append_file(place.strip_prefix("/")?, &mut fs::File::open(file)?)?;
                }
                let link = inside.join("papers/bin").join(name);
                archive.append_link(&mut header(EntryType::Symlink, 0o777, USER), link, place)?;
            }
            Ok(archive.append_data(
                &mut header(EntryType::Regular, 0o644, USER),
                &FURNISHED[1..],
                empty,
            )?)
        });
        pod.unpack(StreamReader::new(files), false).await
    }

    async fn command(&self, pod: &Pod, argv: &[String], signals: &mut Signals) -> Result<i32> {
        // An `exec` lasts while any process has its output open, so none may outlive the command.
        let end = "status=$?; kill -9 -1 2> /dev/null; exit $status";
        let start = format!(r#"PATH=$PATH:{BIN}; trap : INT TERM; (exec "$@"); {end}"#);
        let is_relaying = Notify::new();
        let argv = [&["/bin/sh", "-c", &start, "sh"].map(String::from), argv].concat();
        let (variables, workspace, brief) = (
            self.variables(),
            self.path("workspace"),
            self.path("papers/brief.md"),
        );
        let is_brief = rustix::fs::fstat(std::io::stdin())
            .is_ok_and(|it| rustix::fs::FileType::from_raw_mode(it.st_mode).is_file());
        let line = Line {
            folder: &workspace,
            variables: &variables,
            argv: &argv,
            input: is_brief.then_some(&brief),
        };
        let command = async {
            is_relaying.notified().await;
            let mut stdin = tokio::io::stdin();
            let input = (!is_brief).then_some(&mut stdin as _);
            pod.run(
                line,
                input,
                &mut tokio::io::stdout(),
                &mut tokio::io::stderr(),
            )
            .await
        };
        let interruption = async {
            let (name, grace) = signals.next().await;
            let script = format!("kill -{name} -1; :");
            let _ = tokio::time::timeout(grace, pod.ask(WORK, &script, &[])).await;
            tokio::time::sleep(grace).await;
        };
        let ended = tokio::select! {
            ended = command => ended,
            () = interruption => Ok(137),
            never = self.relay(pod, &is_relaying) => match never {},
        };
        // This ends what is left, and proves that the command didn't die with its pod.
        let swept = pod.ask(WORK, "kill -9 -1 2> /dev/null; :", &[]).await;
        match ended.and_then(|code| swept.map(|_| code)) {
            Err(error) if error.is::<OutOfMemory>() => {
                eprintln!("gatework: {error}; its limit is the sandbox's `memory`");
                Ok(137)
            }
            ended => ended,
        }
    }

    /// Brings the board's socket into the pod, again whenever the connection breaks.
    async fn relay(&self, pod: &Pod, is_relaying: &Notify) -> Infallible {
        let program = self.path("papers/bin/gatework");
        let argv = [
            "/bin/sh",
            "-c",
            r#"exec "$@""#,
            "sh",
            &program,
            relay::SUBCOMMAND,
            SOCKET,
        ];
        while let Some(board) = &self.board {
            let (near, far) = tokio::io::duplex(relay::FRAME_BYTES);
            let ((mut from, mut to), mut errors) = (tokio::io::split(far), Vec::new());
            let ended = tokio::select! {
                ended = pod.exec(WORK, &argv, Some(&mut from), &mut to, &mut errors) => ended.ok(),
                _ = relay::pass_on(near, board, is_relaying) => None,
            };
            if let Some(1..=127) = ended {
                let said = String::from_utf8_lossy(&errors);
                eprintln!(
                    "gatework: there is no board here, since the image can't run gatework: {}",
                    said.trim()
                );
                break;
            }
            // Whether the pod is lost is for the command to find.
            is_relaying.notify_one();
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        is_relaying.notify_one();
        std::future::pending().await
    }

    /// Finished work isn't given up for one broken connection.
    async fn fetch_back(&self, pod: &Pod) -> Result<()> {
        for pause in [1, 2, 4, 8, 16] {
            match self.download(pod).await {
                Err(error)
                    if error.is::<TransientError>()
                        && !matches!(pod.seen.borrow().phase, Phase::Lost(_)) =>
                {
                    tokio::time::sleep(Duration::from_secs(pause)).await
                }
                done => return done,
            }
        }
        self.download(pod).await
    }

    async fn download(&self, pod: &Pod) -> Result<()> {
        let (incoming, papers) = (self.folder.join("incoming"), self.folder.join("papers"));
        remove_folder(&incoming)?;
        fs::create_dir(&incoming)?;
        let into = incoming.clone();
        let (workspace, its_papers) = (self.path("workspace"), self.path("papers"));
        tokio::try_join!(
            pod.pack(&workspace, &["."], move |files| unpack_workspace(
                files, &into
            )),
            pod.pack(&its_papers, &["."], move |files| unpack_papers(
                files, &papers
            )),
        )?;
        rustix::fs::renameat_with(CWD, &incoming, CWD, &workspace, RenameFlags::EXCHANGE)?;
        Ok(remove_folder(&incoming)?)
    }
}

/// The library lets nothing land outside the folder, whether by `..` or through a link.
pub(super) fn unpack_workspace(files: &mut dyn Read, folder: &Path) -> Result<()> {
    for entry in tar::Archive::new(files).entries()? {
        let mut entry = entry?;
        if let EntryType::Regular | EntryType::Directory | EntryType::Symlink | EntryType::Link =
            entry.header().entry_type()
        {
            entry
                .unpack_in(folder)
                .context("can't unpack the workspace")?;
        }
    }
    Ok(())
}

fn unpack_papers(files: &mut dyn Read, folder: &Path) -> Result<()> {
    for entry in tar::Archive::new(files).entries()? {
        let entry = entry?;
        let path = entry.path()?.into_owned();
        let name = path
            .file_name()
            .filter(|name| path == Path::new(".").join(name) && *name != "bin");
        if let Some(name) = name.filter(|_| entry.header().entry_type().is_file()) {
            std::io::copy(
                &mut entry.take(PAPER_BYTES),
                &mut fs::File::create(folder.join(name))?,
            )?;
        }
    }
    Ok(())
}
