//! gatework: a build system whose compilers are coding agents that nobody trusts.
//!
//! This package is the program's front: the command line, the daemon's client, the MCP server, the
//! page, the hooks, pull requests, and `init` and `doctor`. `CONTRIBUTING.md` has the map of the whole
//! workspace.

mod cli;
mod client;
mod hooks;
mod mcp;
mod own_program;
mod pull_requests;
mod setup;
mod ui;
mod verification;

fn main() -> std::process::ExitCode {
    cli::main()
}
