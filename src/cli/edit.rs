//! The `edit` command, which opens a work tree on a goal's branch.

use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result};
use gatework_core::environment::{Environment, own_environment, user_folder};
use gatework_core::record::Digest;
use gatework_core::text::shell_word;
use gatework_daemon::report::Summary;
use gatework_daemon::wire::{ClientEnvironment, ErrorKind, Failure};
use gatework_git::Repo;
use serde::Serialize;

use super::{CommandResult, Printer};
use crate::client::{Client, goal_route};

#[derive(Serialize)]
struct EditTree<'a> {
    id: &'a str,
    branch: &'a str,
    path: &'a str,
}

/// Only the path goes to standard output, so that `cd "$(gatework edit GOAL)"` works.
pub async fn run(
    printer: &Printer,
    client: &Client,
    goal: &str,
    folder: Option<PathBuf>,
) -> CommandResult {
    if let Some(folder) = folder.as_deref().filter(|folder| is_taken(folder)) {
        let reason = format!("{} exists, and is no empty folder", folder.display());
        return Err(Failure::new(ErrorKind::Invalid, reason));
    }
    let environment = own_environment();
    let request = ClientEnvironment {
        environment: Some(environment.clone()),
    };
    let goal: Summary = client
        .post(&goal_route(goal, "/edit", &[]), &request)
        .await?;
    let folder = match folder {
        Some(folder) => absolute(folder).context("can't find the present folder")?,
        None => default_folder(&client.repo, &goal.id, &environment)?,
    };
    let root = client
        .repo
        .open_edit_tree(&goal.branch, &folder, &environment)?;
    let path = root.to_string_lossy();
    if !printer.json {
        printer.message(&instructions(&goal, &path));
    }
    let tree = EditTree {
        id: &goal.id,
        branch: &goal.branch,
        path: &path,
    };
    printer.result(&tree, || format!("{path}\n"))
}

fn is_taken(folder: &Path) -> bool {
    match folder.read_dir() {
        Ok(mut entries) => entries.next().is_some(),
        Err(_) => folder.exists(),
    }
}

/// The folder is outside the repository, where no build tool takes it for a part of the project.
fn default_folder(repo: &Repo, goal: &str, environment: &Environment) -> Result<PathBuf> {
    let data = user_folder(environment, "XDG_DATA_HOME", ".local/share")
        .context("HOME is not set, so name a folder for the work tree")?;
    let root = repo.main().root;
    let name = root.file_name().unwrap_or_default().to_string_lossy();
    let hash = Digest::of([repo.common.as_os_str().as_encoded_bytes()]).short();
    Ok(data.join(format!("gatework/edit/{name}-{hash}/{goal}")))
}

fn instructions(goal: &Summary, path: &str) -> String {
    let id = &goal.id;
    let mut text = format!(
        "{} is checked out. Commit there: cd {}\n",
        goal.branch,
        shell_word(path)
    );
    if let Some(base) = goal.base.as_deref().filter(|_| !goal.remote_base) {
        text += &format!(
            "To resolve a conflict, first: git rebase {}\n",
            shell_word(base)
        );
        text += &format!("Then verify and land it: gatework land {id} --refresh\n");
    }
    text + &format!("To verify it, and call its agent if it fails: gatework retry {id}")
}
