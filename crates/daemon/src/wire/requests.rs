//! Defines the bodies of requests about goals.
//!
//! An `environment` is the client's own. It is used by a goal that has had none since the daemon
//! restarted, and it is never stored.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gatework_core::environment::Environment;
use gatework_core::pipeline::{AdHocGoal, Withheld};
use gatework_core::record::WorkKind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Issue;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    /// The pipeline file, from the root of the work tree.
    pub pipeline: String,
    /// A goal of one node. `pipeline` is then the file of its defaults, usually `gatework.yaml`.
    pub sentence: Option<AdHocRequest>,
    /// Replaces the pipeline's objective.
    pub objective: Option<String>,
    /// Each replaces one of the pipeline's params.
    #[serde(default)]
    pub params: BTreeMap<String, String>,
    /// A branch or commit. The default is what is checked out.
    pub base: Option<String>,
    pub id: Option<String>,
    /// A goal to wait for and build on.
    pub after: Option<String>,
    /// Run again whenever the goal goes stale.
    #[serde(default)]
    pub watch: bool,
    /// The absolute path of a linked work tree. The default is the main one.
    #[schema(value_type = Option<String>)]
    pub worktree: Option<PathBuf>,
    /// What agents get their variables from. It is never stored. The default is the daemon's.
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Option<Environment>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Sentence)]
pub struct AdHocRequest {
    pub task: String,
    /// Commands, in place of the default contract's checks.
    #[serde(default)]
    pub checks: Vec<String>,
    #[serde(default)]
    pub owns: Vec<String>,
    pub agent: Option<String>,
    /// The default is that of `gatework.yaml`, or else `change`.
    pub kind: Option<WorkKind>,
    /// The folder that `checks` and `owns` start in, as a path from the root. The default is the root.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub folder: String,
    /// The task is this issue's text. It is marked as untrusted, and the goal's files come from its base.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issue: Option<Issue>,
}

impl From<AdHocRequest> for AdHocGoal {
    fn from(request: AdHocRequest) -> Self {
        Self {
            task: request.task,
            checks: request.checks,
            owns: request.owns,
            agent: request.agent,
            kind: request.kind,
            folder: request.folder,
            given_work: None,
            issue: request.issue.map(|issue| issue.number),
            withheld: match request.issue {
                Some(_) => Withheld::ForgeToken,
                None => Withheld::Nothing,
            },
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Client)]
pub struct ClientEnvironment {
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Option<Environment>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    pub node: String,
    /// The node's `pending` as you saw it. If another change waits by now, nothing is approved.
    pub pending: Option<String>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Option<Environment>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rejection {
    pub node: String,
    /// It goes into the agent's next brief.
    pub reason: String,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Option<Environment>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Retry)]
pub struct RetryRequest {
    /// Only this node gets fresh attempts.
    pub node: Option<String>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Option<Environment>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Land)]
pub struct LandRequest {
    /// First verify a stale goal again, calling no agent.
    #[serde(default)]
    pub refresh: bool,
    /// The goal lands as one commit with this message.
    pub message: Option<String>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Option<Environment>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Verify)]
pub struct VerifyRequest {
    /// A branch or commit. The default is the files of the work tree, committed or not.
    #[serde(rename = "ref")]
    pub revision: Option<String>,
    /// Whose contract counts. The default is the remote's default branch, or else `main` or `master`.
    pub base: Option<String>,
    /// The default is that of `gatework.yaml`, or else `change`.
    pub kind: Option<WorkKind>,
    /// What to call the work, in place of `ref`.
    pub name: Option<String>,
    /// Which secrets `prepare` and `warm` don't get.
    #[serde(default)]
    pub withheld: Withheld,
    /// The texts of `gatework.yaml` and its contracts, by path. They count only if the base has no `gatework.yaml`.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    /// The absolute path of a linked work tree. The default is the main one.
    #[schema(value_type = Option<String>)]
    pub worktree: Option<PathBuf>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Option<Environment>,
}
