//! Everything git: the user's repository, gatework's own object store, and agents' workspaces.
//!
//! Trees are read and written in process, byte for byte, so no attribute, filter or hook can touch
//! them. The git program is run only for the user's refs, settings and checkout, to filter what an
//! agent wrote as `git add` would, and to move packs.
//! All of it blocks.

mod attributes;
mod backup;
mod branch;
mod capture;
mod checkout;
mod commit;
mod discover;
mod driver;
mod durable;
mod edit;
mod filtering;
mod git;
mod history;
mod ignore;
mod import;
mod laid;
mod land;
mod lander;
mod left_out;
mod lfs;
mod merge;
mod merged;
mod objects;
mod patch;
mod present;
mod prune;
mod ref_lock;
mod repair;
mod repo;
mod reverted;
mod scan;
mod stand_in;
mod tenancy;
#[cfg(any(test, feature = "test-support"))]
pub mod test_support;
#[cfg(test)]
mod tests;
mod traces;
mod tree;
mod user;

pub use branch::LeftBehind;
pub use capture::{CaptureRules, Workspace};
pub use checkout::{remove_folder, whiteout};
pub use commit::Identity;
pub use durable::sync_all;
pub use git::LOCATION_VARIABLES;
pub use land::Landing;
pub use lander::LandingProcess;
pub use objects::{Mode, ObjectStore, Objects, TreeEntry};
pub use patch::show_path;
pub use repo::Repo;
pub use tenancy::{PopulatedWorkspace, WorkspaceTrees};
pub use tree::PathChange;
pub use user::UserGit;
