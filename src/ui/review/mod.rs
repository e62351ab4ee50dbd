//! Gathers what the page's review shows of one node: its report, and its change file by file.

mod changed_file;
mod renames;

use gatework_core::record::Digest;
use gatework_daemon::report::{NodeReport, Report, Summary};
use gatework_daemon::wire::{ErrorKind, Failure};
use serde::Serialize;

use crate::client::{Client, goal_route};
use changed_file::ChangedFile;

#[derive(Serialize)]
pub(super) struct NodeReview {
    /// It has no history and no patch.
    node: NodeReport,
    files: Vec<VersionedFile>,
    /// This changes whenever a file's version or the node's plan does.
    version: String,
}

#[derive(Serialize)]
struct VersionedFile {
    #[serde(flatten)]
    file: ChangedFile,
    /// A comment belongs to this version of the file's diff, and to no other.
    version: String,
}

impl NodeReview {
    pub async fn fetch(client: &Client, goal: &str, name: &str) -> Result<Self, Failure> {
        let route = goal_route(goal, "/report", &[("node", Some(name))]);
        let report: Report = client.get(&route).await?;
        let Some(mut node) = report.nodes.into_iter().next() else {
            let reason = format!("{name} is no longer a node of {goal}");
            return Err(Failure::new(ErrorKind::NotFound, reason));
        };
        let files = own_files(client, &report.goal, &node).await?;
        node.history.clear();
        node.patch.clear();
        let review = tokio::task::spawn_blocking(move || Self::new(node, files));
        Ok(review.await.map_err(anyhow::Error::from)?)
    }

    fn new(node: NodeReport, files: Vec<ChangedFile>) -> Self {
        let files: Vec<VersionedFile> = renames::join_renamed(files)
            .into_iter()
            .map(|file| VersionedFile {
                version: file.version(node.summary.attempts),
                file,
            })
            .collect();
        let versions = files.iter().map(|file| &file.version);
        Self {
            version: Digest::of(versions.chain(&node.summary.plan)).to_string(),
            node,
            files,
        }
    }
}

/// The diff of a node that delegates repeats the work of the nodes in its plan, which are reviewed
/// apart. Only its fixes of the assembly are its own.
async fn own_files(
    client: &Client,
    goal: &Summary,
    node: &NodeReport,
) -> Result<Vec<ChangedFile>, Failure> {
    if node.summary.plan.is_none() {
        return changed_files(client, &goal.id, &node.name).await;
    }
    if !node.history.iter().any(|attempt| attempt.repair) {
        return Ok(Vec::new());
    }
    let mut files = changed_files(client, &goal.id, &node.name).await?;
    for (name, child) in &goal.nodes {
        if child.parent.as_ref() == Some(&node.name) {
            let delegated = changed_files(client, &goal.id, name).await?;
            files.retain(|file| !delegated.contains(file));
        }
    }
    Ok(files)
}

/// This asks for the whole diff, because the patch in a report may be cut short.
async fn changed_files(
    client: &Client,
    goal: &str,
    node: &str,
) -> Result<Vec<ChangedFile>, Failure> {
    let route = goal_route(goal, "/diff", &[("node", Some(node))]);
    let patch = client.get_bytes(&route).await?;
    Ok(ChangedFile::parse_all(&String::from_utf8_lossy(&patch)))
}
