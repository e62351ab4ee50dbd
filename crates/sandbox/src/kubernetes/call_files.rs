//! Copies the files of an agent's call into its pod, and copies back what the agent wrote. The
//! call's folder has the same path in the pod as on the daemon's machine.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use backon::{ExponentialBuilder, Retryable};
use gatework_git::remove_folder;
use rustix::fs::{CWD, RenameFlags};
use tar::EntryType;
use tokio_util::io::StreamReader;

use super::files::FileTimes;
use super::manifest::HELPER;
use super::pod::Pod;
use super::shell_line::ShellLine;
use super::status::PodPhase;
use crate::TransientError;
use crate::agent::CallFolder;
use crate::archive::{self, ArchiveBuilder, entry_name, header};
use crate::carriers::CarriedVariables;
use crate::layout::{BIN, HOME, USER};
use crate::shell::script_command;

/// This file is uploaded last, so a pod that has it has all the call's files.
const UPLOAD_MARKER: &str = "/gatework/furnished";
/// This is more than any exchange file may have, so one that is too long is still seen to be.
const MAX_EXCHANGE_FILE_BYTES: u64 = 32 << 20;
/// The pauses between the tries to download double from one second.
const DOWNLOAD_PAUSES: ExponentialBuilder = ExponentialBuilder::new().with_max_times(5);

/// A program of the host's that the agent may need.
struct LentProgram {
    name: String,
    host_file: PathBuf,
    /// If the image has a program of this name, that one is used.
    path_in_image: Option<PathBuf>,
}

pub async fn are_uploaded(pod: &Pod) -> Result<bool> {
    let script = r#"ls "$1" 2> /dev/null; :"#;
    let listed = pod.run_script(HELPER, script, &[UPLOAD_MARKER]).await?;
    Ok(!listed.is_empty())
}

/// `programs` maps the name of each program to lend to its file on the host. The image is searched
/// for those names with `variables` set.
pub async fn upload(
    pod: &Pod,
    folder: &CallFolder,
    programs: &BTreeMap<String, PathBuf>,
    variables: &CarriedVariables,
) -> Result<()> {
    let programs = look_for_programs(pod, programs, variables).await?;
    let folder = folder.clone();
    let files = archive::stream(move |archive| write_call_files(archive, &folder, &programs));
    pod.upload(StreamReader::new(files), FileTimes::FromArchive)
        .await
}

async fn look_for_programs(
    pod: &Pod,
    programs: &BTreeMap<String, PathBuf>,
    variables: &CarriedVariables,
) -> Result<Vec<LentProgram>> {
    const SCRIPT: &str = r#"for name; do command -v "$name" || echo; done"#;
    let names: Vec<String> = programs.keys().cloned().collect();
    let line = ShellLine {
        folder: "/",
        variables,
        argv: &script_command(SCRIPT, &names),
        input_file: Some("/dev/null"),
    };
    let mut printed = Vec::new();
    pod.run(line, None, &mut printed, &mut tokio::io::stderr())
        .await?;

    let printed = String::from_utf8_lossy(&printed);
    let mut lent = Vec::new();
    for ((name, host_file), found) in programs.iter().zip(printed.split('\n')) {
        lent.push(LentProgram {
            name: name.clone(),
            host_file: host_file.clone(),
            path_in_image: if found.is_empty() {
                None
            } else {
                Some(found.into())
            },
        });
    }
    Ok(lent)
}

fn write_call_files(
    archive: &mut ArchiveBuilder,
    folder: &CallFolder,
    programs: &[LentProgram],
) -> Result<()> {
    archive.follow_symlinks(false);
    archive.sparse(false);
    let mut home = header(EntryType::Directory, 0o700, USER);
    archive.append_data(&mut home, entry_name(HOME), io::empty())?;

    let workspace = folder.workspace();
    archive.append_dir_all(workspace.strip_prefix("/")?, &workspace)?;
    for entry in fs::read_dir(folder.exchange_folder())?.flatten() {
        let file = entry.path();
        if file.is_file() {
            archive.append_path_with_name(&file, file.strip_prefix("/")?)?;
        }
    }

    for program in programs {
        let path_in_pod = match &program.path_in_image {
            Some(path) => path.clone(),
            None => {
                let path = Path::new(BIN).join(&program.name);
                let mut file = File::open(&program.host_file)?;
                archive.append_file(path.strip_prefix("/")?, &mut file)?;
                path
            }
        };
        let link = folder.program_links().join(&program.name);
        let mut header = header(EntryType::Symlink, 0o777, USER);
        archive.append_link(&mut header, link.strip_prefix("/")?, path_in_pod)?;
    }

    let mut marker = header(EntryType::Regular, 0o644, USER);
    archive.append_data(&mut marker, entry_name(UPLOAD_MARKER), io::empty())?;
    Ok(())
}

/// Replaces the workspace and the exchange files with the pod's. It tries several times, so that
/// finished work isn't given up for one broken connection.
pub async fn download(pod: &Pod, folder: &CallFolder) -> Result<()> {
    let may_pass = |error: &anyhow::Error| {
        error.is::<TransientError>() && !matches!(pod.phase(), PodPhase::Lost(_))
    };
    let download = || download_once(pod, folder);
    download.retry(DOWNLOAD_PAUSES).when(may_pass).await
}

async fn download_once(pod: &Pod, folder: &CallFolder) -> Result<()> {
    let incoming = folder.0.join("incoming");
    remove_folder(&incoming)?;
    fs::create_dir(&incoming)?;
    let workspace = folder.workspace();
    tokio::try_join!(
        download_workspace(pod, &workspace, incoming.clone()),
        download_exchange_files(pod, folder.exchange_folder()),
    )?;
    rustix::fs::renameat_with(CWD, &incoming, CWD, &workspace, RenameFlags::EXCHANGE)?;
    remove_folder(&incoming)?;
    Ok(())
}

/// Copies the pod's workspace into a folder of this machine.
pub async fn download_workspace(pod: &Pod, workspace: &Path, target: PathBuf) -> Result<()> {
    let unpack = move |files: &mut dyn Read| unpack_workspace(files, &target);
    pod.download(&workspace.to_string_lossy(), &["."], unpack)
        .await
}

async fn download_exchange_files(pod: &Pod, folder: PathBuf) -> Result<()> {
    let in_pod = folder.display().to_string();
    let unpack = move |files: &mut dyn Read| unpack_exchange_files(files, &folder);
    pod.download(&in_pod, &["."], unpack).await
}

/// The library lets nothing land outside the folder, whether by `..` or through a link.
fn unpack_workspace(files: &mut dyn Read, folder: &Path) -> Result<()> {
    for entry in tar::Archive::new(files).entries()? {
        let mut entry = entry?;
        let is_ordinary = matches!(
            entry.header().entry_type(),
            EntryType::Regular | EntryType::Directory | EntryType::Symlink | EntryType::Link
        );
        if is_ordinary {
            let unpacked = entry.unpack_in(folder);
            unpacked.context("can't unpack the workspace")?;
        }
    }
    Ok(())
}

/// Takes only the regular files at the top of the archive.
fn unpack_exchange_files(files: &mut dyn Read, folder: &Path) -> Result<()> {
    for entry in tar::Archive::new(files).entries()? {
        let entry = entry?;
        let path = entry.path()?.into_owned();
        let Some(name) = path.file_name() else {
            continue;
        };
        let is_at_top = path == Path::new(".").join(name);
        if is_at_top && name != "bin" && entry.header().entry_type().is_file() {
            let mut file = File::create(folder.join(name))?;
            io::copy(&mut entry.take(MAX_EXCHANGE_FILE_BYTES), &mut file)?;
        }
    }
    Ok(())
}
