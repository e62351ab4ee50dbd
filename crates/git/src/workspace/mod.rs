//! Writes the folder in which an agent works. Reading it back is the job of `capture`.

mod agent_workspace;
pub(crate) mod index_file;
pub(crate) mod stamp;
pub(crate) mod stat_cache;

pub use agent_workspace::{PopulatedWorkspace, WorkspaceTrees};
