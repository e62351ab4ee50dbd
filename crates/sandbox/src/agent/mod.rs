//! Agents: what they are told, how they are run, isolated and ended, and what they hand back.

mod adapter;
mod brief;
mod environment;
mod exchange;
mod folder;
mod handoff;
pub(crate) mod isolation;
mod launch;
mod monitor;
mod order;
mod program;
mod remote_failure;
mod review;
mod spending;
mod supervisor;

pub(crate) use adapter::program_folder;
pub use adapter::{CLAUDE_LOGIN_HINT, Invocation};
pub use brief::{Brief, BriefContext, access_section};
pub use environment::{environment, secret_names, secret_variables, secrets, settings};
pub(crate) use environment::{is_for_program, is_passed};
pub use exchange::{ExchangeFile, note_lost_daemon};
pub use folder::CallFolder;
pub(crate) use folder::read_file;
pub use isolation::{
    AgentIsolation, ContainerRequest, IsolationVariables, NoIsolation, WorkspaceReader,
    connect_board,
};
pub use order::{ProcessEnding, ProcessExit, ProcessOrder, Purpose};
pub use program::{bare_program, why_it_cannot_start};
pub(crate) use remote_failure::RemoteFailure;
pub use review::{ReviewBrief, instructs_agents};
pub use spending::SpendingLedger;
pub use supervisor::{SUBCOMMAND, supervise};

/// Every process of a call has this variable, by which it can be found and killed.
pub const CALL_VARIABLE: &str = "GATEWORK_CALL";
/// This variable gives an agent the path of the board's socket.
pub const SOCKET_VARIABLE: &str = "GATEWORK_SOCKET";
/// This variable gives an agent its token for the board.
pub const TOKEN_VARIABLE: &str = "GATEWORK_TOKEN";
