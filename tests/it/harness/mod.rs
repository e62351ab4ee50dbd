//! What the tests are written with.
//!
//! A test makes a throwaway [`Repo`], commits a pipeline whose agents are shell scripts, runs the
//! real binary there, and looks at what came of it:
//!
//! ```text
//! let repo = Repo::new();
//! repo.commit_one_node("echo hello > a", "test -s a", "");
//! repo.run(0);
//! assert_eq!(repo.goal_file("a"), "hello");
//! ```
//!
//! Every test follows these conventions:
//!
//! - The pipeline is `p.yaml`, so its goal is `p`, and the result is on the branch `gatework/p`.
//! - `$S` is a scratch folder beside the repository. Scripted agents leave their traces there,
//!   which the user's settings allow.
//! - A method that runs gatework takes the exit code that it must end with: 0 for success, 1 for a
//!   rejection or a refusal, 2 for bad input, 3 for an error of the environment, and 4 for a pause.
//! - A test never sleeps to let something happen. It calls [`wait_until`].

mod agents;
mod assertions;
pub mod browser;
mod daemon;
mod docker;
mod pipelines;
mod random_kills;
mod repo;
mod resources;
pub mod scenarios;
pub mod scripted_model;
mod server;

pub use agents::{HOLD, LEAVE_A_PROCESS};
pub use assertions::{Printed, assert_contains, expect_exit, states_of, wait_until};
pub use daemon::EventStream;
pub use docker::{docker_host, on_each_engine};
pub use pipelines::{node_making, scripted_node, with_keys};
pub use random_kills::RandomKills;
pub use repo::{BINARY, REPORT_FORMATS, Repo};
pub use resources::{
    embedding_model, installed_path, project_file, report_skipped, test_agent_folders,
};
pub use server::LoopbackServer;
