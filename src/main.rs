//! gatework: a build system whose compilers are coding agents that nobody trusts.
//! `docs/architecture.md` has the map of these modules.

mod agent;
mod api;
mod board;
mod cli;
mod client;
mod daemon;
mod engine;
mod environment;
mod gate;
mod mcp;
mod memory;
mod pipeline;
mod plan;
mod record;
mod report;
mod sandbox;
mod setup;
mod store;
mod sync;
mod text;
mod ui;
mod workspace;

fn main() -> std::process::ExitCode {
    cli::main()
}
