//! Runs one of the user's filter drivers over files, by letting git do it.
//!
//! Git works in a scratch repository in which every path has this filter and no other attribute. So
//! no `.gitattributes` of a checkout or a workspace has a say, and no line end is converted. The
//! driver's command runs in the user's work tree, as under `git add`. There it finds its key and its
//! scripts, and none of an agent's.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Output;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use gix::bstr::ByteSlice;
use gix::objs::{FindExt, Kind, Write as _};
use rustix::process::{Pid, Signal, kill_process_group};

use super::git::{Git, MISSING, ScratchRepo, succeeded};
use super::{UserGit, show_path};
use gatework_core::record::Oid;

/// How long a driver may take, since it might wait for a passphrase.
const TIME_LIMIT: Duration = Duration::from_secs(600);
/// How much longer it may take once its work is cancelled.
const TIME_TO_STOP: Duration = Duration::from_secs(5);
/// Carries the path of the user's work tree, which then needs no quoting in a command.
const ROOT_VARIABLE: &str = "GATEWORK_WORK_TREE";
/// Goes before each of the driver's commands.
const ENTER_ROOT: &str =
    r#"cd "$GATEWORK_WORK_TREE" || exit; unset GIT_DIR GIT_WORK_TREE GIT_PREFIX; "#;
/// The scratch repository has the filter under another name, which no setting of the user's concerns.
const ALIAS_END: &str = "-by-gatework";

pub struct Driver<'a> {
    name: &'a str,
    user: &'a UserGit,
}

/// The filters whose files must never be committed as they were written.
#[derive(Clone, Copy, PartialEq)]
pub enum Known {
    Lfs,
    GitCrypt,
}

impl Known {
    pub fn named(filter: &str) -> Option<Self> {
        match filter {
            "lfs" => Some(Self::Lfs),
            "git-crypt" => Some(Self::GitCrypt),
            // git-crypt adds the name of any key but the default one.
            _ => filter.starts_with("git-crypt-").then_some(Self::GitCrypt),
        }
    }

    /// What each file that it has stored begins with.
    pub fn header(self) -> &'static [u8] {
        match self {
            Self::Lfs => b"version https://git-lfs.github.com/spec/v1",
            Self::GitCrypt => b"\0GITCRYPT\0",
        }
    }

    pub fn by_header(bytes: &[u8]) -> Option<Self> {
        [Self::Lfs, Self::GitCrypt]
            .into_iter()
            .find(|known| bytes.starts_with(known.header()))
    }
}

impl<'a> Driver<'a> {
    pub fn new(name: &'a str, user: &'a UserGit) -> Self {
        Self { name, user }
    }

    /// Whether files may not be stored as they are. Git passes over any other filter.
    pub fn is_needed(&self) -> bool {
        self.can("clean")
            || Known::named(self.name).is_some()
            || self.user.is_on(&format!("filter.{}.required", self.name))
    }

    /// `action` is `clean` or `smudge`.
    pub fn can(&self, action: &str) -> bool {
        let command = self.command("process").or(self.command(action));
        command.is_some_and(|command| !command.is_empty())
    }

    fn command(&self, kind: &str) -> Option<&[u8]> {
        self.user.setting(&format!("filter.{}.{kind}", self.name))
    }

    /// What git stores for each of these paths and contents. The scratch repository is made in `folder`.
    pub fn clean(&self, folder: &Path, files: &[(&[u8], &[u8])]) -> Result<Vec<Vec<u8>>> {
        let Some((first, _)) = files.first() else {
            return Ok(Vec::new());
        };
        if !self.can("clean") {
            let advice = match Known::named(self.name) {
                Some(Known::Lfs) => "run `git lfs install`".into(),
                Some(Known::GitCrypt) => "run `git-crypt unlock`".into(),
                None => format!("set `filter.{}.clean`", self.name),
            };
            bail!(
                "{} needs the filter `{}`, which your git doesn't have configured; {advice}, and retry",
                show_path(first),
                self.name
            );
        }
        let scratch = ScratchRepo::new(folder)?;
        let prefix = self.prefix();
        let mut listed = Vec::new();
        for (path, content) in files {
            let path = [prefix.as_bytes(), path].concat();
            scratch.write(&path, content)?;
            // This quotes as git does.
            listed.extend(format!("{}\n", show_path(&path)).into_bytes());
        }
        let hash = self
            .git(&scratch)?
            .args(["hash-object", "-w", "--stdin-paths"]);
        let ids = self.run(hash, &listed, scratch.path());
        let ids = ids
            .map_err(|error| anyhow!(format!("{error:#}").replace(&prefix, "")))
            .with_context(|| self.failed(files.len(), first))?;

        let objects = gix::odb::at(scratch.path().join(".git/objects"), gix::hash::Kind::Sha1)?;
        let mut cleaned = Vec::new();
        for id in ids.lines() {
            let id: Oid = id.to_str_lossy().parse()?;
            let mut buffer = Vec::new();
            let blob = objects
                .find_blob(&id.0, &mut buffer)
                .map_err(|error| anyhow!("{error}"))?;
            cleaned.push(blob.data.to_vec());
        }
        ensure!(
            cleaned.len() == files.len(),
            "git filtered only some of the files"
        );
        Ok(cleaned)
    }

    /// What a checkout writes for a stored file.
    pub fn smudge(&self, folder: &Path, path: &[u8], stored: &[u8]) -> Result<Vec<u8>> {
        if !self.can("smudge") {
            return Ok(stored.to_vec());
        }
        let scratch = ScratchRepo::new(folder)?;
        let objects =
            gix::odb::loose::Store::at(scratch.path().join(".git/objects"), gix::hash::Kind::Sha1);
        let id = objects
            .write_buf(Kind::Blob, stored)
            .map_err(|error| anyhow!("{error}"))?;
        let show = self
            .git(&scratch)?
            .args(["cat-file", "--filters"])
            .args([OsStr::from_bytes(&[b"--path=", path].concat())])
            .args([id.to_string()]);
        let shown = self.run(show, b"", scratch.path());
        shown.with_context(|| self.failed(1, path))
    }

    /// Git LFS takes a file's size from the file of that name in the work tree, and cuts the content
    /// short if that is a small one. So it is given names that the user's work tree doesn't have.
    fn prefix(&self) -> String {
        let mut commands = ["process", "clean"]
            .into_iter()
            .filter_map(|kind| self.command(kind));
        if commands
            .any(|command| command.contains_str("git-lfs") || command.contains_str("git lfs"))
        {
            format!("gatework-{:016x}/", fastrand::u64(..))
        } else {
            String::new()
        }
    }

    /// The filter is always `required`, since git would otherwise store the plain text when it fails.
    fn git(&self, scratch: &ScratchRepo) -> Result<Git> {
        let alias = format!("{}{ALIAS_END}", self.name);
        let attributes = format!("* filter={alias} -text -ident -working-tree-encoding\n");
        scratch.write(b".git/info/attributes", attributes.as_bytes())?;

        let mut config = [
            b"[filter ",
            &in_quotes(alias.as_bytes())[..],
            b"]\nrequired = true\n",
        ]
        .concat();
        for kind in ["process", "clean", "smudge"] {
            if let Some(command) = self.command(kind).filter(|command| !command.is_empty()) {
                let command = in_quotes(&[ENTER_ROOT.as_bytes(), command].concat());
                config.extend([kind.as_bytes(), b" = ", &command, b"\n"].concat());
            }
        }
        scratch.configure(&config)?;

        let mut git = self.user.git_in(scratch.path());
        git.0.env(ROOT_VARIABLE, &self.user.root);
        Ok(git)
    }

    /// Kills git and all that it started at the time limit, or soon after a cancel. Its streams are
    /// nameless files in `folder`, since a process that it leaves behind would hold a pipe open.
    fn run(&self, mut git: Git, input: &[u8], folder: &Path) -> Result<Vec<u8>> {
        let mut stdin = tempfile::tempfile_in(folder)?;
        stdin.write_all(input)?;
        stdin.rewind()?;
        let stdout = tempfile::tempfile_in(folder)?;
        let stderr = tempfile::tempfile_in(folder)?;
        git.0
            .stdin(stdin)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?);
        let mut child = git.0.process_group(0).spawn().context(MISSING)?;
        let started = Instant::now();
        let mut deadline = started + TIME_LIMIT;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if self.user.stop.is_cancelled() {
                deadline = deadline.min(Instant::now() + TIME_TO_STOP);
            }
            if Instant::now() > deadline {
                kill_process_group(Pid::from_child(&child), Signal::KILL)?;
                child.wait()?;
                bail!(
                    "it had not ended after {} s, and was killed",
                    started.elapsed().as_secs()
                );
            }
            std::thread::sleep(Duration::from_millis(3));
        };
        // The program's last words give the cause, and git's name the file. Git's lines about the
        // program only repeat its command.
        let said = read_back(stderr)?
            .replace(ENTER_ROOT, "")
            .replace(ALIAS_END, "");
        let lines = Vec::from_iter(
            said.lines()
                .filter(|line| !line.starts_with(b"error: external filter")),
        );
        let stderr = lines[lines.len().saturating_sub(4)..].join(&b'\n');
        succeeded(Output {
            status,
            stdout: read_back(stdout)?,
            stderr,
        })
    }

    fn failed(&self, count: usize, first: &[u8]) -> String {
        let files = if count == 1 {
            show_path(first)
        } else {
            format!("one of {count} files")
        };
        format!("the filter `{}` failed on {files}", self.name)
    }
}

fn read_back(mut file: File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// As a configuration file of git's spells a string.
fn in_quotes(text: &[u8]) -> Vec<u8> {
    let escaped = text
        .replace("\\", "\\\\")
        .replace("\"", "\\\"")
        .replace("\n", "\\n");
    [b"\"", &escaped[..], b"\""].concat()
}
