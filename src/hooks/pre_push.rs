//! Adds a block to git's `pre-push` hook, before whatever the user has there.
//!
//! A shell script of the user's stays in place, since many tell from their own name what to do. Any
//! other hook is moved aside, and is started from a new script.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gatework_daemon::wire::{ErrorKind, Failure};
use gatework_git::Repo;
use regex::Regex;

use super::{read_if_there, replace_file};

const FIRST_LINE: &str = "#!/bin/sh\n";
const BLOCK_START: &str =
    "# Begin of gatework's part. `gatework hook remove pre-push` takes it out.\n";
const BLOCK_END: &str = "# End of gatework's part.\n";
const MOVED_SUFFIX: &str = "before-gatework";

pub fn file(repo: &Repo) -> PathBuf {
    repo.common.join("hooks/pre-push")
}

/// Returns whether anything has changed.
pub fn install(repo: &Repo, command: &str) -> Result<bool, Failure> {
    let file = file(repo);
    if let Some(folder) = repo.custom_hooks_folder()?
        && folder.join("pre-push") != file
    {
        return Err(Failure::new(
            ErrorKind::Refused,
            format!(
                "your hooks are in {}, which other people or repositories may share. \
             Add this line to the pre-push hook there: {}",
                folder.display(),
                call_of(command)
            ),
        ));
    }
    let old = match shell_script_at(&file)? {
        Some(script) => script,
        None if file.symlink_metadata().is_ok() => move_aside(&file)?,
        None => FIRST_LINE.into(),
    };
    let own = without_block(&old);
    let (first_line, rest) = own.split_once('\n').unwrap_or((&own, ""));
    let new = format!("{first_line}\n{}{rest}", block(command));
    if new == old {
        return Ok(false);
    }
    replace_file(&file, &new)?;
    if !is_executable(&file) {
        fs::set_permissions(&file, Permissions::from_mode(0o755))
            .context("can't make the hook executable")?;
    }
    Ok(true)
}

/// Returns whether anything has changed.
pub fn remove(repo: &Repo) -> Result<bool> {
    let file = file(repo);
    let Some(old) = shell_script_at(&file)?.filter(|old| old.contains(BLOCK_START)) else {
        return Ok(false);
    };
    let own = without_block(&old);
    let moved = file.with_extension(MOVED_SUFFIX);
    if own == starter_of_moved_hook() && moved.symlink_metadata().is_ok() {
        fs::rename(&moved, &file).context("can't put your own hook back")?;
    } else if own == FIRST_LINE {
        fs::remove_file(&file).context("can't remove the hook")?;
    } else {
        replace_file(&file, &own)?;
    }
    Ok(true)
}

/// Only the exit code 1 stops the push, so a gatework that is gone or in trouble doesn't.
fn call_of(command: &str) -> String {
    format!("{command} || [ $? != 1 ] || exit 1")
}

/// Git lists the refs on standard input, which the rest of the hook must get too.
fn block(command: &str) -> String {
    format!(
        "{BLOCK_START}\
         gatework_refs=$(cat)\n\
         printf '%s\\n' \"$gatework_refs\" | {}\n\
         [ -z \"$gatework_refs\" ] || exec <<END\n$gatework_refs\nEND\n\
         {BLOCK_END}",
        call_of(command)
    )
}

fn without_block(script: &str) -> String {
    if let Some((before, rest)) = script.split_once(BLOCK_START)
        && let Some((_, after)) = rest.split_once(BLOCK_END)
    {
        return format!("{before}{after}");
    }
    script.into()
}

/// A hook that isn't executable is turned off, and one behind a symlink may be shared.
fn shell_script_at(file: &Path) -> Result<Option<String>> {
    if file.is_symlink() || !is_executable(file) {
        return Ok(None);
    }
    let shell = Regex::new(r"\A#!\s*\S*/(env +)?(ba|da|z|k)?sh\b").expect("the pattern is valid");
    let text = read_if_there(file)?.and_then(|bytes| String::from_utf8(bytes).ok());
    Ok(text.filter(|text| shell.is_match(text)))
}

/// Returns the script that takes the hook's place.
fn move_aside(file: &Path) -> Result<String> {
    let moved = file.with_extension(MOVED_SUFFIX);
    anyhow::ensure!(
        moved.symlink_metadata().is_err(),
        "{} is in the way; remove or rename it",
        moved.display()
    );
    fs::rename(file, &moved).context("can't move your own hook aside")?;
    Ok(starter_of_moved_hook())
}

fn starter_of_moved_hook() -> String {
    format!("{FIRST_LINE}[ ! -x \"$0.{MOVED_SUFFIX}\" ] || exec \"$0.{MOVED_SUFFIX}\" \"$@\"\n")
}

fn is_executable(file: &Path) -> bool {
    file.metadata()
        .is_ok_and(|metadata| metadata.permissions().mode() & 0o100 != 0)
}
