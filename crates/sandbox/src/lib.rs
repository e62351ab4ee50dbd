//! Runs checks in sandboxes, and agents in isolation.
//!
//! Every error from a sandbox means "could not check". What a command did is never an error.
//!
//! | Modules | Job |
//! |---|---|
//! | `backend`, `sandbox`, `request` | The traits that an engine implements, and what it is asked for |
//! | `backends` | Chooses the engine for a sandbox |
//! | `bubblewrap`, `docker`, `kubernetes` | The engines |
//! | `conformance` | The one suite of tests that every engine must pass |
//! | [`gate`] | Runs a contract's checks in sandboxes, and reads their reports |
//! | [`agent`] | Briefs, starts, isolates and supervises the program of an agent |
//! | [`confinement`], `network` | The files and hosts that an agent is given, and the proxy that it reaches those through |
//! | `virtual_machine`, `relay` | What confinement takes where the engine is in a virtual machine, and sockets over an `exec` |
//! | `build_context` | The files that an image is built from |
//! | `host`, `named_tools`, `fingerprint` | What a sandbox borrows from the host, and whether that changed |
//! | `layout`, `shell`, `carriers`, `archive` | The paths, commands, variables and files in a sandbox |
//! | `task_context`, `retry` | Stopping a task, and trying again after a transient failure |
//! | [`log`], [`disk`], `disk_limit`, [`keyed_mutex`], `signals` | Output, files, locks and signals on the host |

#![cfg_attr(
    not(feature = "kubernetes"),
    allow(
        dead_code,
        unused_imports,
        reason = "some shared code serves only that engine"
    )
)]

pub mod agent;
mod archive;
mod backend;
mod backends;
mod bubblewrap;
mod build_context;
mod carriers;
pub mod confinement;
#[cfg(test)]
mod conformance;
pub mod disk;
mod disk_limit;
mod docker;
mod fingerprint;
pub mod gate;
mod host;
pub mod keyed_mutex;
#[cfg_attr(not(feature = "kubernetes"), path = "kubernetes/left_out.rs")]
mod kubernetes;
mod layout;
pub mod log;
mod named_tools;
mod network;
mod relay;
mod request;
mod retry;
mod sandbox;
mod shell;
mod signals;
mod task_context;
mod virtual_machine;

pub use backend::{Backend, ProgressCallback};
pub use backends::{Backends, ENGINE_VARIABLES, IMAGE_VARIABLE, proxy};
pub use bubblewrap::BubblewrapIsolation;
pub use build_context::build_context;
pub use disk_limit::describe_excess;
pub use docker::Endpoint;
pub use host::BindMount;
pub use layout::USER;
pub use network::Forwarder;
pub use request::SandboxRequest;
pub(crate) use retry::{RetryBudget, TransientError};
pub use sandbox::{Content, End, Fetched, Sandbox, Wanted};
pub use task_context::{Stopped, TaskContext};
pub use virtual_machine::{RelayedSocket, VirtualMachine};
