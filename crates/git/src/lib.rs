//! Everything that gatework does with git: it reads the user's repository, keeps an object store of
//! its own, prepares agents' workspaces, captures their work, and lands it.
//!
//! Trees are read and written in process, so no setting or hook of the user's can change them. Only
//! `checked_out` makes a tree differ from what is stored. The git program is run only for the user's refs, settings and checkout, to filter what an
//! agent wrote as `git add` would, and to move packs. Every function in this crate blocks.

mod capture;
mod checked_out;
mod command;
mod filter;
mod folders;
mod identity;
mod landing;
mod lent_repository;
mod paths;
mod repo;
mod scratch_repo;
mod store;
#[cfg(any(test, feature = "test-support"))]
pub mod test_support;
mod user_git;
mod version;
mod workspace;

pub use capture::{CaptureRules, Workspace};
pub use command::LOCATION_VARIABLES;
pub use folders::{remove_folder, sync_all, write_atomically};
pub use identity::Identities;
pub use landing::{Landing, LandingProcess};
pub use lent_repository::{BaseHistory, ViewBase};
pub use paths::{show_first_path, show_path};
pub use repo::{BranchMove, Edits, LeftBehind, NotInWorkTree, Remote, Repo};
pub use store::patch::patch_id;
pub use store::{EarlierWork, Mode, ObjectStore, Objects, PathChange, TreeEntry};
pub use user_git::UserGit;
pub use version::{OLDEST_GIT, check_git_version};
pub use workspace::{PopulatedWorkspace, WorkspaceTrees};
