//! Runs one of the user's filter drivers over files, by letting git do it.
//!
//! Git works in a scratch repository in which every path has this filter and no other attribute. So
//! no `.gitattributes` of a checkout or a workspace applies, and no line end is converted. The
//! driver's command runs in the user's work tree, as under `git add`. There it finds its key and its
//! scripts, and none of an agent's.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use gatework_core::record::Oid;
use gix::bstr::ByteSlice;
use gix::objs::{FindExt, Kind, Write as _};
use rustix::process::{Pid, Signal, kill_process_group};

use super::known::KnownFilter;
use crate::command::{GIT_IS_MISSING, Git, git_error};
use crate::scratch_repo::ScratchRepo;
use crate::{UserGit, show_path};

/// A driver needs a time limit, since it might wait for a passphrase.
const TIME_LIMIT: Duration = Duration::from_secs(600);
/// A driver may take this much longer once its work is cancelled.
const TIME_TO_STOP: Duration = Duration::from_secs(5);
/// Git adds up to four lines of its own to those of a driver that fails.
const MAX_ERROR_LINES: usize = 7;
/// This variable carries the path of the user's work tree, which then needs no quoting in a command.
const ROOT_VARIABLE: &str = "GATEWORK_WORK_TREE";
/// This goes before each of the driver's commands.
const COMMAND_PREFIX: &str =
    r#"cd "$GATEWORK_WORK_TREE" || exit; unset GIT_DIR GIT_WORK_TREE GIT_PREFIX; "#;
/// The scratch repository has the filter under a longer name, to which no setting of the user's applies.
const ALIAS_SUFFIX: &str = "-by-gatework";

pub(crate) struct FilterDriver<'a> {
    name: &'a str,
    user: &'a UserGit,
}

pub(crate) struct FilterInput<'a> {
    pub path: &'a [u8],
    pub bytes: &'a [u8],
}

impl<'a> FilterDriver<'a> {
    pub fn new(name: &'a str, user: &'a UserGit) -> Self {
        Self { name, user }
    }

    /// Whether files may not be stored as they are. Git skips any other filter.
    pub fn is_needed(&self) -> bool {
        let required = format!("filter.{}.required", self.name);
        self.can_clean()
            || KnownFilter::named(self.name).is_some()
            || self.user.is_enabled(&required)
    }

    pub fn can_clean(&self) -> bool {
        self.has_command_for("clean")
    }

    pub fn can_smudge(&self) -> bool {
        self.has_command_for("smudge")
    }

    /// Returns what git stores for each of these files. The scratch repository is made in `folder`.
    pub fn clean(&self, folder: &Path, files: &[FilterInput]) -> Result<Vec<Vec<u8>>> {
        let Some(first) = files.first() else {
            return Ok(Vec::new());
        };
        if !self.can_clean() {
            return Err(self.not_configured_error(first.path));
        }
        let scratch = ScratchRepo::new(folder)?;
        let prefix = self.path_prefix();
        let mut path_lines = String::new();
        for file in files {
            let path = [prefix.as_bytes(), file.path].concat();
            scratch.write(&path, file.bytes)?;
            // Git reads a path that is quoted in this way.
            path_lines += &show_path(&path);
            path_lines.push('\n');
        }
        let git = self
            .git_with_filter(&scratch)?
            .args(["hash-object", "-w", "--stdin-paths"]);
        let id_lines = self
            .run(git, path_lines.as_bytes(), scratch.path())
            .map_err(|error| anyhow!(format!("{error:#}").replace(&prefix, "")))
            .with_context(|| self.failure_message(files.len(), first.path))?;
        let cleaned = read_blobs(&scratch, &id_lines)?;
        ensure!(
            cleaned.len() == files.len(),
            "git filtered only some of the files"
        );
        Ok(cleaned)
    }

    /// Returns what a checkout writes for a stored file. The scratch repository is made in `folder`.
    pub fn smudge(&self, folder: &Path, path: &[u8], stored: &[u8]) -> Result<Vec<u8>> {
        if !self.can_smudge() {
            return Ok(stored.to_vec());
        }
        let scratch = ScratchRepo::new(folder)?;
        let objects = scratch.path().join(".git/objects");
        let id = gix::odb::loose::Store::at(objects, gix::hash::Kind::Sha1)
            .write_buf(Kind::Blob, stored)
            .map_err(|error| anyhow!("{error}"))?;
        let git = self
            .git_with_filter(&scratch)?
            .args(["cat-file", "--filters"])
            .arg(OsStr::from_bytes(&[b"--path=", path].concat()))
            .arg(id.to_string());
        self.run(git, b"", scratch.path())
            .with_context(|| self.failure_message(1, path))
    }

    /// As for git, a `process` command takes the place of both the others.
    fn has_command_for(&self, action: &str) -> bool {
        let command = self.command("process").or(self.command(action));
        command.is_some_and(|command| !command.is_empty())
    }

    fn command(&self, kind: &str) -> Option<&[u8]> {
        self.user.setting(&format!("filter.{}.{kind}", self.name))
    }

    /// Git LFS takes a file's size from the file of that name in the work tree, and cuts the content
    /// short if that is a small one. So it is given paths that the user's work tree doesn't have.
    fn path_prefix(&self) -> String {
        let runs_lfs = ["process", "clean"]
            .into_iter()
            .filter_map(|kind| self.command(kind))
            .any(|command| command.contains_str("git-lfs") || command.contains_str("git lfs"));
        if runs_lfs {
            format!("gatework-{:016x}/", fastrand::u64(..))
        } else {
            String::new()
        }
    }

    /// Gives every path of the scratch repository this filter, and prepares a command there.
    fn git_with_filter(&self, scratch: &ScratchRepo) -> Result<Git> {
        let alias = format!("{}{ALIAS_SUFFIX}", self.name);
        let attributes = format!("* filter={alias} -text -ident -working-tree-encoding\n");
        scratch.write(b".git/info/attributes", attributes.as_bytes())?;

        let mut config = b"[filter ".to_vec();
        config.extend(quote_for_config(alias.as_bytes()));
        // Without `required`, git would store the plain text when the filter fails.
        config.extend(b"]\nrequired = true\n");
        for kind in ["process", "clean", "smudge"] {
            if let Some(command) = self.command(kind)
                && !command.is_empty()
            {
                let command = quote_for_config(&[COMMAND_PREFIX.as_bytes(), command].concat());
                config.extend([kind.as_bytes(), b" = ", &command, b"\n"].concat());
            }
        }
        scratch.append_config(&config)?;

        let git = self.user.git_in(scratch.path());
        Ok(git.env(ROOT_VARIABLE, &self.user.root))
    }

    /// Git's streams are nameless files in `folder`, since a process that the driver leaves behind
    /// would hold a pipe open.
    fn run(&self, git: Git, input: &[u8], folder: &Path) -> Result<Vec<u8>> {
        let mut stdin = tempfile::tempfile_in(folder)?;
        stdin.write_all(input)?;
        stdin.rewind()?;
        let stdout = tempfile::tempfile_in(folder)?;
        let stderr = tempfile::tempfile_in(folder)?;
        let child = git
            .into_command()
            .stdin(stdin)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?)
            .process_group(0)
            .spawn()
            .context(GIT_IS_MISSING)?;
        let status = self.wait_or_kill(child)?;
        if !status.success() {
            return Err(filter_error(status, &read_from_start(stderr)?));
        }
        read_from_start(stdout)
    }

    /// Kills git and all that it started at the time limit, or soon after a cancel.
    fn wait_or_kill(&self, mut child: Child) -> Result<ExitStatus> {
        let started = Instant::now();
        let mut deadline = started + TIME_LIMIT;
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            if self.user.stop.is_cancelled() {
                deadline = deadline.min(Instant::now() + TIME_TO_STOP);
            }
            if Instant::now() > deadline {
                kill_process_group(Pid::from_child(&child), Signal::KILL)?;
                child.wait()?;
                let seconds = started.elapsed().as_secs();
                bail!("it had not ended after {seconds} s, and was killed");
            }
            std::thread::sleep(Duration::from_millis(3));
        }
    }

    fn not_configured_error(&self, path: &[u8]) -> anyhow::Error {
        let advice = match KnownFilter::named(self.name) {
            Some(KnownFilter::Lfs) => "run `git lfs install`".into(),
            Some(KnownFilter::GitCrypt) => "run `git-crypt unlock`".into(),
            None => format!("set `filter.{}.clean`", self.name),
        };
        anyhow!(
            "{} needs the filter `{}`, which your git doesn't have configured; {advice}, and retry",
            show_path(path),
            self.name
        )
    }

    fn failure_message(&self, file_count: usize, first_path: &[u8]) -> String {
        let files = if file_count == 1 {
            show_path(first_path)
        } else {
            format!("one of {file_count} files")
        };
        format!("the filter `{}` failed on {files}", self.name)
    }
}

/// Quotes the last lines, in which the driver gives the cause and git names the file. What gatework
/// added to the driver's command and name is taken out, since the user never wrote it.
fn filter_error(status: ExitStatus, stderr: &[u8]) -> anyhow::Error {
    let printed = String::from_utf8_lossy(stderr)
        .replace(COMMAND_PREFIX, "")
        .replace(ALIAS_SUFFIX, "");
    let skipped = printed.lines().count().saturating_sub(MAX_ERROR_LINES);
    git_error(status, printed.lines().skip(skipped))
}

fn read_blobs(scratch: &ScratchRepo, id_lines: &[u8]) -> Result<Vec<Vec<u8>>> {
    let objects = gix::odb::at(scratch.path().join(".git/objects"), gix::hash::Kind::Sha1)?;
    let mut blobs = Vec::new();
    for line in id_lines.lines() {
        let id: Oid = line.to_str_lossy().parse()?;
        let mut buffer = Vec::new();
        let blob = objects
            .find_blob(&id.0, &mut buffer)
            .map_err(|error| anyhow!("{error}"))?;
        blobs.push(blob.data.to_vec());
    }
    Ok(blobs)
}

fn read_from_start(mut file: File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Spells a string as a configuration file of git's does.
fn quote_for_config(text: &[u8]) -> Vec<u8> {
    let escaped = text
        .replace("\\", "\\\\")
        .replace("\"", "\\\"")
        .replace("\n", "\\n");
    [b"\"", &escaped[..], b"\""].concat()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use gatework_core::environment::Environment;

    use super::*;
    use crate::Repo;
    use crate::test_support::sh;

    /// Returns the error of cleaning the file `notes` with this command as the filter `own`.
    fn clean_error(command: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        let set_up = format!("git init -q; git config filter.own.clean '{command}'");
        sh(folder.path(), &set_up);
        let repo = Repo::discover(folder.path()).unwrap();
        let environment = Environment::from([("GIT_CONFIG_NOSYSTEM".into(), "1".into())]);
        let user = UserGit::read(&repo, Arc::new(environment), Default::default()).unwrap();
        let file = FilterInput {
            path: b"notes",
            bytes: b"text",
        };
        let result = FilterDriver::new("own", &user).clean(folder.path(), &[file]);
        format!("{:#}", result.unwrap_err())
    }

    #[test]
    fn a_failed_filter_is_reported_in_its_own_words() {
        let error = clean_error("echo no key >&2; exit 3");
        assert!(
            error.starts_with("the filter `own` failed on notes: git: no key "),
            "{error}"
        );
    }

    #[test]
    fn a_filters_last_words_need_no_line_end() {
        let error = clean_error(r#"printf "no %s" key >&2; exit 3"#);
        assert!(error.contains("git: no key"), "{error}");
    }

    #[test]
    fn the_shell_may_say_that_a_filter_is_missing() {
        let error = clean_error("no-such-program");
        assert!(error.contains("git: no-such-program: "), "{error}");
    }

    #[test]
    fn an_error_shows_nothing_that_gatework_added_to_the_filter() {
        let error = clean_error("exit 3");
        assert!(!error.contains(ROOT_VARIABLE), "{error}");
        assert!(!error.contains(ALIAS_SUFFIX), "{error}");
    }
}
