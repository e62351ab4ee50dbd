//! gatework: a build system whose compilers are coding agents that nobody trusts.
//! `docs/architecture.md` has the map of these modules.

mod cli;
mod client;
mod mcp;
mod setup;
mod ui;

fn main() -> std::process::ExitCode {
    cli::main()
}
