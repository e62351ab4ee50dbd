//! The daemon: the services that carry out the engine's decisions, and the API in front of them.
//!
//! Each service owns its state and is handed the services that it needs. `Daemon` only wires them up
//! and ends them. `docs/architecture.md` shows which service uses which.

mod agents;
pub mod api;
mod blocking;
mod board;
mod environments;
mod error;
#[cfg(test)]
mod fixture;
mod gates;
mod gc;
mod goals;
mod landing;
mod lifecycle;
mod memory;
mod project;
mod queries;
pub mod report;
mod scheduler;
pub mod store;
pub mod wire;

pub use error::RequestError;
pub use goals::VerificationBase;
pub use lifecycle::{Address, AlreadyRunning, Daemon, DaemonInstance};
pub use project::{Forecast, Project, locate_pipeline};
