//! Agents: what they are told, how they are run, confined and ended, and what they hand back.

mod adapter;
mod brief;
mod environment;
mod folder;
mod handoff;
mod isolation;
mod monitor;
mod order;
mod program;
mod review;
mod supervisor;

pub use adapter::{Invocation, own_files};
pub use brief::{Brief, BriefContext};
pub use environment::{environment, is_passed, secret_names, secrets, settings};
pub use folder::{CallFolder, ExchangeFile, note_lost_daemon};
pub use isolation::{AgentIsolation, MountRules, bubblewrap};
pub use order::{ProcessEnding, ProcessExit, ProcessOrder, Purpose};
pub use program::{bare_program, why_it_cannot_start};
pub use review::{ReviewBrief, instructs_agents};
pub use supervisor::{SUBCOMMAND, supervise};

/// Marks every process of a call.
pub const CALL_VARIABLE: &str = "GATEWORK_CALL";
pub const SOCKET_VARIABLE: &str = "GATEWORK_SOCKET";
pub const TOKEN_VARIABLE: &str = "GATEWORK_TOKEN";
