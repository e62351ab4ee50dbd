//! Defines the request and the reply of `gatework gate`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gatework_core::environment::Environment;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CheckResult, SandboxFacts};

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Rehearsal)]
pub struct LocalGateRequest {
    /// The pipeline file, from the root of the work tree.
    pub pipeline: String,
    /// Without one: the assembly's contract, else the only node's, or the default one of `gatework.yaml`.
    pub node: Option<String>,
    pub objective: Option<String>,
    #[serde(default)]
    pub params: BTreeMap<String, String>,
    /// Open the sandbox and run no check. It lasts as long as the connection.
    #[serde(default)]
    pub shell: bool,
    /// Run every test, and list those that fail in place of a verdict.
    #[serde(default)]
    pub known_failures: bool,
    /// For a shell, the `TERM` of the terminal that it will have.
    pub terminal: Option<String>,
    #[schema(value_type = Option<String>)]
    pub worktree: Option<PathBuf>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Option<Environment>,
}

/// One line of the reply.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[schema(as = Scene)]
pub enum LocalGateEvent {
    Log {
        text: String,
    },
    /// A command of this machine's that starts a shell in the sandbox.
    Shell {
        argv: Vec<String>,
    },
    Result(Box<LocalGateResult>),
    Failing(FailingTests),
    Trouble {
        reason: String,
    },
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Rehearsed)]
pub struct LocalGateResult {
    pub passed: bool,
    /// It passed only after failing on the same files.
    pub flaky: bool,
    pub checks: Vec<CheckResult>,
    /// The checks after the first failure, and the reviews, which need an agent.
    pub not_run: Vec<String>,
    /// Checks with `fails_before` that passed. On a base, they would reject the node.
    pub vacuous: Vec<String>,
    /// What the checks did not get, such as a submodule that isn't initialized.
    pub warnings: Vec<String>,
    pub sandbox: SandboxFacts,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct FailingTests {
    /// The id of each test of a visible check that fails.
    pub tests: Vec<String>,
    /// How many tests of hidden checks fail. They have no place in a committed file.
    pub hidden: usize,
}
